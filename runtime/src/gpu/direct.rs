//! GPU heaps that GDA reaches.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use oxshmem_core::Sym;
use oxshmem_gda::host::{Endpoint, Heap, OnGpu};
use oxshmem_heap::{Memory, Window};
use oxshmem_heap_gpu::GpuMemory;
use oxshmem_kernels::GDA_LINK_ADDRESS;

use super::{Gpu, Shared, everywhere};
use crate::route::gda;
use crate::{Error, Result};

/// GPU memory that a NIC keeps up with, once it is connected.
pub(super) struct Direct {
    memory: Arc<dyn GpuMemory>,
    /// With the end of what was registered from the start.
    served: OnceLock<(Arc<Endpoint>, usize)>,
}

fn of_nic(error: oxshmem_gda::host::Error) -> oxshmem_heap::Error {
    Error::from(error).into_heap()
}

impl Direct {
    pub(super) fn new(memory: Arc<dyn GpuMemory>) -> Arc<Self> {
        Arc::new(Self { memory, served: OnceLock::new() })
    }

    /// Serves this PE's heap until its world ends, and connects its kernels, unless GDA is passed
    /// over. The window is committed up to `heap_start`. Collective.
    pub(super) fn connect(
        &self,
        gpu: &Gpu,
        Shared { stream, device, host, .. }: &Shared,
        heap_start: usize,
    ) -> Result<Option<Arc<Endpoint>>> {
        let (world, stride) = (&host.transport().engine.world, self.window().stride);
        // A heap that cannot grow is one allocation, and a dma-buf is a whole one.
        let first_bytes = if self.holds(0, stride) { stride } else { heap_start };
        let heap = Heap {
            window: device.local(Sym::<u8>::at_offset(0)),
            first_bytes,
            watch: *world.context.watch(),
            gpu: Some(OnGpu { gpu: gpu.clone(), watch: *device.watch() }),
            owner: Box::new(self.memory.clone()),
        };
        // SAFETY: the watches are this PE's, and the bytes are committed.
        let Ok(endpoint) = (unsafe { gda::connect(&world.bootstrap, &world.settings, heap) })?
        else {
            return Ok(None);
        };
        let (word, link) = (device.local(GDA_LINK_ADDRESS).cast(), endpoint.link_for_kernels());
        let link = link.expect("the heap has kernels");
        // SAFETY: the word is committed, and no kernel runs yet.
        let stored = unsafe { stream.copy_now(word, (&raw const link).cast(), size_of_val(&link)) };
        everywhere(&*world.bootstrap, stored.map_err(Error::from))?;
        world.remote.gda.all().push(endpoint.clone());
        _ = self.served.set((endpoint.clone(), first_bytes));
        Ok(Some(endpoint))
    }

    /// Collective.
    fn register(&self, range: Range<usize>) -> Result<(), oxshmem_heap::Error> {
        match self.served.get().filter(|(_, end)| range.end > *end) {
            // SAFETY: memory backs the range, which is new.
            Some((endpoint, _)) => unsafe { endpoint.add_segment(range) }.map_err(of_nic),
            None => Ok(()),
        }
    }
}

impl Memory for Direct {
    fn window(&self) -> Window {
        self.memory.window()
    }

    fn alignment(&self) -> usize {
        self.memory.alignment()
    }

    fn granularity(&self) -> usize {
        self.memory.granularity()
    }

    fn commit(&self, range: Range<usize>) -> Result<(), oxshmem_heap::Error> {
        self.memory.commit(range.clone()).and_then(|()| self.register(range))
    }
}

impl GpuMemory for Direct {
    fn scattered_windows(&self) -> Option<&[usize]> {
        self.memory.scattered_windows()
    }

    fn alias(&self, start: *mut u8, len: usize) -> Result<usize, oxshmem_heap::Error> {
        let offset = self.memory.alias(start, len)?;
        let registered = self.register(offset..offset + len);
        registered.inspect_err(|_| _ = self.memory.unalias(offset)).map(|()| offset)
    }

    fn unalias(&self, offset: usize) -> Result<(), oxshmem_heap::Error> {
        self.memory.unalias(offset)?;
        self.served
            .get()
            .map_or(Ok(()), |(endpoint, _)| endpoint.remove_segment(offset))
            .map_err(of_nic)
    }

    fn holds(&self, offset: usize, len: usize) -> bool {
        self.memory.holds(offset, len)
    }
}

/// A private buffer that kernels' NIC can use in place, until this is dropped.
pub(super) struct LocalSegment(Arc<Endpoint>, usize);

impl LocalSegment {
    /// There is none if the NIC refuses the buffer, whose data is then bounced.
    ///
    /// # Safety
    /// As for [`Endpoint::add_local`].
    pub(super) unsafe fn new(
        endpoint: &Arc<Endpoint>,
        memory: *mut [u8],
        for_kernels: *mut u8,
    ) -> Option<Self> {
        // SAFETY: the caller's promise.
        unsafe { endpoint.add_local(memory, for_kernels) }.ok()?;
        Some(Self(endpoint.clone(), for_kernels.addr()))
    }
}

impl Drop for LocalSegment {
    fn drop(&mut self) {
        _ = self.0.remove_local(std::ptr::without_provenance_mut(self.1));
    }
}
