//! Set-up: choosing a NIC, making and connecting queue pairs, and registering memory.
//!
//! An [`Endpoint`] serves one heap through one NIC. It has a link for the host's threads and, for a
//! GPU's heap, another for kernels. libibverbs is linked, and each vendor's direct verbs are loaded
//! at run time.

mod bnxt;
mod callers;
mod choice;
mod end;
mod endpoint;
mod exchange;
mod ionic;
mod mlx5;
mod segments;
mod vendor;

pub use choice::Choice;
pub use endpoint::{Endpoint, Heap, OnGpu};
use oxshmem_bootstrap::Complaint;
pub use oxshmem_verbs::{Driver, Wishes};

use crate::Provider;

/// The setting behind [`Options::provider`].
pub const PROVIDER: &str = "ROCSHMEM_GDA_PROVIDER";
/// The setting behind [`Options::dma_buf`].
pub const DMA_BUF: &str = "ROCSHMEM_GDA_ENABLE_DMABUF";
/// The setting behind [`Options::accepts_old_firmware`].
pub const FIRMWARE_OVERRIDE: &str = "ROCSHMEM_GDA_OVERRIDE_NIC_FIRMWARE_CHECK";

/// What the user asks for.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The ports that may be used.
    pub wishes: Wishes,
    /// The only kind of NIC that may be used.
    pub provider: Option<Provider>,
    /// The most entries under way on one queue pair, from 4 to 2^14.
    pub depth: Option<u32>,
    /// RoCE's traffic class.
    pub traffic_class: u8,
    /// Whether GPU memory is registered as a dma-buf. By default it is if its address is refused.
    pub dma_buf: Option<bool>,
    /// Whether to use a NIC whose firmware its vendor does not support for this.
    pub accepts_old_firmware: bool,
}

/// Why set-up failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what the fields are")]
pub enum Error {
    #[error(transparent)]
    Verbs(#[from] oxshmem_verbs::Error),
    #[error(transparent)]
    Gpu(#[from] oxshmem_gpu::Error),
    #[error(transparent)]
    Bootstrap(#[from] oxshmem_bootstrap::Error),
    #[error("{0}")]
    Unusable(String),
    #[error("on PE {pe}, {message}")]
    OnPeer { pe: usize, message: String },
}

impl From<Complaint> for Error {
    fn from(Complaint { pe, message }: Complaint) -> Self {
        Self::OnPeer { pe, message }
    }
}

impl Error {
    /// Whether this PE has no NIC that is fit for GDA, rather than one that failed.
    pub fn is_for_lack_of_nic(&self) -> bool {
        use oxshmem_verbs::Error::{NoDevice, NoPort};
        matches!(self, Self::Verbs(NoDevice | NoPort(_)))
    }
}
