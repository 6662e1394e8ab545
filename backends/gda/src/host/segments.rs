//! Registering memory with the NIC.

use std::os::fd::AsFd;
use std::sync::Arc;

use oxshmem_gpu::Gpu;
use oxshmem_verbs::{Access, Port, Region};

use super::callers::GPU_UNIT;
use super::{DMA_BUF, Error};
use crate::{Place, Segment};

/// Registers memory with one port.
pub(super) struct Registrar {
    pub port: Arc<Port>,
    pub dma_buf: Option<bool>,
}

impl Registrar {
    /// Registers `memory`, which is on `gpu` if there is one.
    ///
    /// # Safety
    /// It stays mapped while the region lives.
    pub unsafe fn register(
        &self,
        memory: *mut [u8],
        access: Access,
        gpu: Option<&Gpu>,
    ) -> Result<Region, Error> {
        // SAFETY: the caller's promise.
        let by_address = || Ok::<_, Error>(unsafe { self.port.register(memory, access) }?);
        // A user's short buffer may share its dma-buf with others, at an offset that HIP does not tell.
        let may_be_shared = access == Access::Local && memory.len() < GPU_UNIT;
        let Some(gpu) = gpu.filter(|_| !may_be_shared) else { return by_address() };
        let as_dma_buf = || {
            let (file, offset) = gpu.export_dma_buf(memory.cast(), memory.len())?;
            // SAFETY: the caller's promise. The kernel keeps the buffer once the file is closed.
            Ok::<_, Error>(unsafe {
                self.port.register_dma_buf(memory, access, file.as_fd(), offset as u64)
            }?)
        };
        let outcome = match self.dma_buf {
            Some(true) => as_dma_buf().map_err(|error| format!("{DMA_BUF} is on, and {error}")),
            Some(false) => by_address().map_err(|error| format!("{DMA_BUF} is off, and {error}")),
            None => by_address()
                .or_else(|first| as_dma_buf().map_err(|second| format!("{first}; {second}"))),
        };
        outcome.map_err(|why| {
            Error::Unusable(format!(
                "the NIC cannot reach GPU memory ({why}); that needs a peer-memory module such as \
                 nvidia-peermem, or a kernel with CONFIG_DMABUF_MOVE_NOTIFY and CONFIG_PCI_P2PDMA"
            ))
        })
    }
}

/// The NIC's name for the start of `region`, in local operations.
pub(super) fn local_place(region: &Region) -> Place {
    Place { address: region.start() as u64, key: region.local_key() }
}

/// A registration, and how each link knows it.
pub(super) struct Registered {
    pub _region: Region,
    /// In the order of the links. One that has no use for it has none.
    pub segments: Vec<Option<Segment>>,
}
