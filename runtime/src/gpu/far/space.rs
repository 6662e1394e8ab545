//! A GPU heap as what the network's requests are applied to.
//!
//! Requests go onto one stream in their order. Copies and stores need no multiprocessor. Any other
//! atomic is a kernel of one thread, since a GPU's atomics are atomic only with each other.

use std::sync::Arc;

use oxshmem_core::{AtomicOp, Awaited, Cause, Fault, Operation, Thread, Watch};
use oxshmem_gpu::HostBuffer;
use oxshmem_heap_gpu::GpuMemory;
use oxshmem_ro::message::Update;
use oxshmem_ro::{Carry, Flow, Space};

use super::pipeline::Pipeline;
use crate::gpu::{Function, Gpu, GpuError, Shape, Stream};

const STAGING_BYTES: usize = 1 << 20;

pub(super) struct GpuSpace {
    stream: Stream,
    /// What the stream's work reads and writes, up to `used`.
    staging: HostBuffer,
    used: usize,
    pipeline: Pipeline,
    is_busy: bool,
    failure: Option<Cause>,
    update: Function,
    window: usize,
    memory: Arc<dyn GpuMemory>,
    watch: Watch,
}

impl GpuSpace {
    pub(super) fn new(
        gpu: &Gpu,
        update: Function,
        window: usize,
        memory: Arc<dyn GpuMemory>,
        watch: Watch,
    ) -> Result<Self, GpuError> {
        let (stream, staging) = (gpu.urgent_stream()?, gpu.allocate_host(STAGING_BYTES)?);
        Ok(Self {
            stream,
            staging,
            used: 0,
            pipeline: Pipeline::new(gpu)?,
            is_busy: false,
            failure: None,
            update,
            window,
            memory,
            watch,
        })
    }

    /// Has `work` queue an access to `bytes` at `offset`, given their address and as many of staging.
    /// Returns that staging, unless this space has failed.
    fn queue(
        &mut self,
        offset: usize,
        bytes: usize,
        work: impl FnOnce(&Self, *mut u8, *mut u8) -> Result<(), GpuError>,
    ) -> Option<*mut u8> {
        if !self.memory.holds(offset, bytes) {
            self.failure.get_or_insert(Cause::Refused);
        }
        if self.used + bytes > STAGING_BYTES || self.failure.is_some() {
            self.settle().ok()?;
        }
        let staged = self.staging.as_ptr().wrapping_add(self.used);
        (self.used, self.is_busy) = ((self.used + bytes).next_multiple_of(16), true);
        let address = std::ptr::with_exposed_provenance_mut(self.window + offset);
        self.failure = work(self, address, staged).err().map(|_| Cause::GpuFailed);
        self.failure.is_none().then_some(staged)
    }

    /// Queues `update`, and returns where its earlier value will be.
    ///
    /// # Safety
    /// The word is aligned.
    unsafe fn launch(&mut self, offset: usize, update: Update) -> Option<*mut u8> {
        // `used` is a multiple of 16, so the staging has room for 8 bytes whatever the word's size.
        self.queue(offset, update.bytes(), |space, word, earlier| {
            let Update { op, is_wide } = update;
            let update = oxshmem_library::Update { word, earlier: earlier.cast(), op, is_wide };
            // SAFETY: this is the kernel's parameter, and both addresses are checked.
            unsafe { space.stream.launch(&space.update, Shape::new(1, 1), (update,)) }
        })
    }
}

// In each method, `queue` has checked the GPU's side and keeps the staging until the work has ended.
impl Space for GpuSpace {
    unsafe fn read(&mut self, offset: usize, to: &mut [u8]) {
        for (to, offset) in to.chunks_mut(STAGING_BYTES).zip((offset..).step_by(STAGING_BYTES)) {
            let bytes = to.len();
            // SAFETY: as above.
            let staged = self.queue(offset, bytes, |space, from, staged| unsafe {
                space.stream.copy(staged, from, bytes)
            });
            if let (Some(staged), Ok(())) = (staged, self.settle()) {
                // SAFETY: the copy has ended.
                unsafe { to.as_mut_ptr().copy_from_nonoverlapping(staged, bytes) };
            }
        }
    }

    unsafe fn write(&mut self, offset: usize, from: &[u8]) {
        for (from, offset) in from.chunks(STAGING_BYTES).zip((offset..).step_by(STAGING_BYTES)) {
            // SAFETY: as above.
            self.queue(offset, from.len(), |space, to, staged| unsafe {
                staged.copy_from_nonoverlapping(from.as_ptr(), from.len());
                space.stream.copy(to, staged, from.len())
            });
        }
    }

    unsafe fn stream(
        &mut self,
        flow: Flow,
        offset: usize,
        bytes: usize,
        carry: Carry<'_>,
    ) -> Result<(), Fault> {
        if !self.memory.holds(offset, bytes) {
            self.failure.get_or_insert(Cause::Refused);
        }
        if self.settle().is_err() {
            return Ok(());
        }
        let address = std::ptr::with_exposed_provenance_mut(self.window + offset);
        // SAFETY: the heap holds the bytes.
        unsafe { self.pipeline.run(flow, address, bytes, carry) }.unwrap_or_else(|_| {
            self.failure = Some(Cause::GpuFailed);
            Ok(())
        })
    }

    unsafe fn atomic(&mut self, offset: usize, update: Update) -> u64 {
        let mut earlier = [0; 8];
        // SAFETY: the caller's promise; the kernel has ended when its result is read.
        unsafe {
            if update.op == AtomicOp::Fetch {
                self.read(offset, &mut earlier[..update.bytes()]);
            } else if let (Some(result), Ok(())) = (self.launch(offset, update), self.settle()) {
                earlier = result.cast::<[u8; 8]>().read();
            }
        }
        u64::from_le_bytes(earlier)
    }

    unsafe fn post(&mut self, offset: usize, update: Update) {
        // SAFETY: the caller's promise, and as above.
        unsafe {
            match update.op {
                AtomicOp::Swap(value) => self.queue(offset, update.bytes(), |space, word, _| {
                    space.stream.store(word, value, update.is_wide)
                }),
                _ => self.launch(offset, update),
            }
        };
    }

    fn settle(&mut self) -> Result<(), Cause> {
        if self.is_busy && self.failure.is_none() {
            let awaited = Awaited { operation: Operation::HostAtomic, peer: None, value: 0 };
            let has_ended =
                || self.stream.is_idle().map(|is_idle| is_idle.then_some(())).transpose();
            self.failure = match self.watch.wait(Thread, awaited, has_ended) {
                Ok(ended) => ended.err().map(|_| Cause::GpuFailed),
                Err(fault) => Some(fault.cause()),
            };
            (self.used, self.is_busy) = (0, false);
        }
        self.failure.map_or(Ok(()), Err)
    }

    fn direct(&self) -> Option<*mut u8> {
        None
    }
}
