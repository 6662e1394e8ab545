//! How a host thread reads, writes and updates GPU memory, whatever kernels are running.
//!
//! Reads and writes go through the GPU's copy engines, which need no multiprocessor. An update that
//! depends on the earlier value is a kernel of one thread, since a GPU's atomics are atomic only
//! with each other. Each call has ended when it returns.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use oxshmem_core::{AtomicOp, Awaited, Cause, Fault, Operation, Thread};
use oxshmem_gpu::{Buffer, HostBuffer, HostRegistration, Place};
use oxshmem_heap_gpu::GpuMemory;
use oxshmem_library::Update;

use super::hdp::Flusher;
use super::library::Library;
use super::stalls::Stalls;
use super::{Gpu, GpuError, Shape, Stream};
use crate::world;

const BOUNCE_BYTES: usize = 4 << 20;

pub(super) struct Engine {
    /// Set at start-up if any PE is not mapped.
    #[cfg(feature = "ro")]
    pub(super) far: OnceLock<super::far::Far>,
    /// Set at start-up, if only to why there are none.
    #[cfg(feature = "sdma")]
    pub(super) copy_engines: OnceLock<Result<super::sdma::CopyEngines, String>>,
    pub(super) gpu: Gpu,
    copies: Stream,
    bounce: Mutex<HostBuffer>,
    /// Apart from the copies, since an update may have to wait for a place on the GPU. The buffer
    /// gets the earlier value.
    updates: Mutex<(Stream, HostBuffer)>,
    /// The driver's error that ended the job.
    failure: OnceLock<GpuError>,
    stalls: Stalls,
    pub(super) flusher: Option<Flusher>,
    pub(super) library: Library,
    /// The kernels for PEs and teams that are not mapped, if there are any.
    pub(super) far_library: Option<Library>,
    /// Where each PE's window starts, or zero if it is not mapped.
    pub(super) windows: Vec<usize>,
    pub(super) memory: Arc<dyn GpuMemory>,
    _table: Option<Buffer>,
    // Dropped before the world, whose memory it pins.
    _board: HostRegistration,
    pub(super) world: Arc<world::Shared>,
}

impl Engine {
    pub(super) fn new(
        gpu: &Gpu,
        library: Library,
        windows: Vec<usize>,
        memory: Arc<dyn GpuMemory>,
        table: Option<Buffer>,
        board: HostRegistration,
        world: Arc<world::Shared>,
    ) -> crate::Result<Self> {
        Ok(Self {
            #[cfg(feature = "ro")]
            far: OnceLock::new(),
            #[cfg(feature = "sdma")]
            copy_engines: OnceLock::new(),
            gpu: gpu.clone(),
            copies: gpu.urgent_stream()?,
            bounce: Mutex::new(gpu.allocate_host(BOUNCE_BYTES)?),
            updates: Mutex::new((gpu.urgent_stream()?, gpu.allocate_host(size_of::<u64>())?)),
            failure: OnceLock::new(),
            stalls: Stalls::watch(&world.bootstrap)?,
            flusher: None,
            library,
            far_library: None,
            windows,
            memory,
            _table: table,
            _board: board,
            world,
        })
    }

    /// Fails if the job has, with the driver's own words if it was the cause.
    pub(super) fn check_job(&self) -> crate::Result<()> {
        self.world.context.watch().board().fault().map_or(Ok(()), |fault| Err(self.explain(fault)))
    }

    /// Whether GDA serves this heap, and so carries every atomic on it.
    pub(super) fn uses_gda(&self) -> bool {
        cfg_select! {
            feature = "gda" => self.gda().is_some(),
            _ => false,
        }
    }

    /// Refuses `what` in a job that needs the network.
    pub(super) fn require_mapped(&self, what: &'static str) -> crate::Result<()> {
        #[cfg(feature = "ro")]
        if self.far.get().is_some() {
            let need = crate::route::need_for_network(&*self.world.bootstrap);
            return Err(crate::Error::MappedOnly { need, what });
        }
        _ = what;
        Ok(())
    }

    /// Completes what kernels that have ended left with a copy engine or the network. A failure is the job's.
    pub(super) fn complete_kernels(&self) -> Result<(), Fault> {
        #[cfg(feature = "sdma")]
        self.drain_copy_engines()?;
        #[cfg(feature = "ro")]
        if let Some(far) = self.far.get() {
            return far.complete_kernels(self);
        }
        Ok(())
    }

    pub(super) fn explain(&self, fault: Fault) -> crate::Error {
        // A kernel's last events, and why its call was refused, come before the error.
        self.world.observer.read_logs();
        self.stalls.look_now();
        self.failure.get().map_or(fault.into(), |error| error.clone().into())
    }

    /// Ends the job, since peers may be waiting for what could not be done.
    pub(super) fn fail(&self, error: GpuError) -> Fault {
        _ = self.failure.set(error);
        let context = &self.world.context;
        context.watch().board().abort(Fault::new(Cause::GpuFailed, context.my_pe(), 0))
    }

    /// Copies between device memory and `local`, which is the other of `to` and `from`.
    ///
    /// # Safety
    /// Both ranges are valid, and the same or apart.
    pub(super) unsafe fn copy(
        &self,
        to: *mut u8,
        from: *const u8,
        bytes: usize,
        local: *const u8,
    ) -> Result<(), Fault> {
        if bytes == 0 || from == to {
            return Ok(());
        }
        let copy = || {
            if self.gpu.place_of(local)? != Place::Device {
                // SAFETY: the caller's promise, and the copy ends below.
                unsafe { self.copies.copy(to, from, bytes)? };
                return self.copies.synchronize();
            }
            // A driver copies from device to device with a kernel, which a full GPU never runs.
            let bounce = self.bounce.lock().unwrap_or_else(PoisonError::into_inner);
            let queued = (0..bytes).step_by(BOUNCE_BYTES).try_for_each(|start| {
                let len = BOUNCE_BYTES.min(bytes - start);
                // SAFETY: as above; the stream runs the copies in order.
                unsafe {
                    self.copies.copy(bounce.as_ptr(), from.wrapping_add(start), len)?;
                    self.copies.copy(to.wrapping_add(start), bounce.as_ptr(), len)
                }
            });
            queued.and(self.copies.synchronize())
        };
        copy().map_err(|error| self.fail(error))
    }

    /// Stores a word in one piece.
    ///
    /// # Safety
    /// `word` is aligned device memory.
    pub(super) unsafe fn store(
        &self,
        word: *mut u8,
        value: u64,
        is_wide: bool,
    ) -> Result<(), Fault> {
        // SAFETY: the caller's promise.
        let queued = unsafe { self.copies.store(word, value, is_wide) };
        queued.and_then(|()| self.copies.synchronize()).map_err(|error| self.fail(error))
    }

    /// Applies `op` to a word, and returns its earlier value.
    ///
    /// # Safety
    /// `word` is aligned device memory.
    pub(super) unsafe fn update(
        &self,
        word: *mut u8,
        op: AtomicOp<u64>,
        is_wide: bool,
    ) -> Result<u64, Fault> {
        let (stream, result) = &*self.updates.lock().unwrap_or_else(PoisonError::into_inner);
        let update = Update { word, earlier: result.as_ptr().cast(), op, is_wide };
        // SAFETY: the caller's promise, and this is the kernel's parameter.
        unsafe { stream.launch(&self.library.update, Shape::new(1, 1), (update,)) }
            .map_err(|error| self.fail(error))?;
        let awaited = Awaited { operation: Operation::HostAtomic, peer: None, value: 0 };
        let has_ended = || stream.is_idle().map(|is_idle| is_idle.then_some(())).transpose();
        let ended = self.world.context.watch().wait(Thread, awaited, has_ended)?;
        ended.map_err(|error| self.fail(error))?;
        // SAFETY: the kernel has written it, and ended.
        Ok(unsafe { update.earlier.read_volatile() })
    }
}
