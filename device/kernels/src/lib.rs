//! What a Rust GPU kernel calls.
//!
//! The host passes a [`Device`] to the kernel by value. It dereferences to a [`Context`], whose
//! operations are the ones that the host runs, compiled for the GPU. Each that takes a group is
//! called by all its lanes: one [`Thread`], a `Wave` or a `Workgroup`.
//!
//! ```ignore
//! #[unsafe(no_mangle)]
//! pub unsafe extern "gpu-kernel" fn total(device: Device, values: Sym<f32>, count: usize) {
//!     _ = unsafe { device.reduce(Workgroup, &device.world, Sum, values, values, count) };
//! }
//! ```
//!
//! An operation fails only when the job has, or a deadline of the kernel's own has passed. The
//! kernel should then return; the host gets the job's error when it next waits for the GPU.
//!
//! Kernels reach other nodes only with this crate's feature `ro` or `gda`, for the job's backend. Each
//! costs them registers, a stack and a check in each call. Their source stays the same, and they
//! also run in a job of one node.
#![no_std]
#![cfg_attr(all(any(feature = "gda", feature = "ro"), not(unix)), feature(abi_gpu_kernel))]

#[cfg(all(feature = "gda", not(unix)))]
mod gda;
#[cfg(all(feature = "ro", not(unix)))]
mod routed;

use core::ops::Deref;

#[cfg(not(unix))]
pub use oxshmem_core::arch::{Wave, Workgroup, grid};
pub use oxshmem_core::*;
pub use oxshmem_ipc::HDP_FLUSH_ADDRESS;
#[cfg(all(feature = "ro", not(unix)))]
pub use routed::{CompactRoute, InlinedRoute};

/// The transport to mapped PEs. The feature `sdma` gives its long copies to the GPU's copy engines.
pub type Mapped = cfg_select! {
    all(feature = "sdma", not(unix)) => oxshmem_sdma::Sdma,
    _ => oxshmem_ipc::Ipc,
};

/// The route `Rest`, and with the feature `gda` that in front of it.
#[cfg(all(feature = "gda", not(unix)))]
pub type WithGda<Rest> = oxshmem_router::Routed<gda::GdaRoutes<Rest>>;
/// The route `Rest`, and with the feature `gda` that in front of it.
#[cfg(not(all(feature = "gda", not(unix))))]
pub type WithGda<Rest> = Rest;

/// The transport that kernels reach PEs with.
pub type Route = WithGda<WithoutGda>;

type WithoutGda = cfg_select! {
    all(feature = "ro", not(unix)) => routed::Route,
    _ => Mapped,
};

/// Holds null, or the address of the kernels' link to the network. It is a word that the first
/// channel of a window leaves unused.
#[doc(hidden)]
pub const LINK_ADDRESS: Sym<usize> = Sym::at_offset(40);
/// An empty kernel that all code built with the feature `ro` has.
#[doc(hidden)]
pub const NETWORK_MARK: &str = "oxshmem_can_use_network";
/// As [`LINK_ADDRESS`], for GDA's link.
#[doc(hidden)]
pub const GDA_LINK_ADDRESS: Sym<usize> = Sym::at_offset(48);
/// An empty kernel that all code built with the feature `gda` has.
#[doc(hidden)]
pub const GDA_MARK: &str = "oxshmem_can_use_gda";

/// A kernel's handle on its world.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Device<R = Route> {
    /// The default context.
    pub context: Context<R>,
    /// The team of all PEs.
    pub world: Team,
}

impl<R> Deref for Device<R> {
    type Target = Context<R>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.context
    }
}
