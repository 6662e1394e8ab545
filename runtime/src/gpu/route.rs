//! The host's transport to a GPU heap, over which the core's own logic runs.

use std::ops::Range;
use std::ptr::with_exposed_provenance_mut as pointer;
use std::sync::Arc;

use oxshmem_core::{Atomic, AtomicOp, Completion, Context, Fault, Group, Sym, Transport};

use super::GpuWorld;
use super::engine::Engine;
use super::hdp::Flusher;
use crate::raw::{RawTeam, Route};
use crate::{Error, Result, Team};

/// Addresses from here on stand for the host's window, in which host teams meet.
const HOST_WINDOW: usize = 1 << 63;
/// The most that a reduction combines at a time, twice over.
const WORK_BYTES: usize = 2 << 20;

/// Carries a host thread's puts, gets, signals and atomics to the PEs' GPU heaps. A local buffer may
/// be host or device memory. Each operation is complete when it returns.
///
/// Its `local` addresses are device addresses, so waits and tests need [`GpuWorld::watching`], and
/// collectives need [`GpuWorld::collectively`].
#[derive(Clone)]
pub struct HostRoute {
    pub(super) engine: Arc<Engine>,
    /// Offsets that are read from a copy in host memory, and that copy's address.
    mirror: Option<(Range<usize>, usize)>,
}

fn in_host_window<E>(address: Sym<E>) -> Option<Sym<E>> {
    address.offset().checked_sub(HOST_WINDOW).map(Sym::at_offset)
}

impl HostRoute {
    pub(super) fn new(engine: Arc<Engine>) -> Self {
        Self { engine, mirror: None }
    }

    fn host(&self) -> &Route {
        self.engine.world.context.transport()
    }

    pub(super) fn on_device<E>(&self, address: Sym<E>, pe: u32) -> *mut u8 {
        pointer(self.engine.windows[pe as usize].wrapping_add(address.offset()))
    }

    fn own(&self, offset: usize) -> *mut u8 {
        self.on_device(Sym::<u8>::at_offset(offset), self.engine.world.context.my_pe())
    }
}

// SAFETY: each operation on GPU memory has ended when it returns, and is the GPU's own atomic, or a
// whole aligned word. The rest are the host transport's.
unsafe impl Transport for HostRoute {
    fn local(&self, address: Sym<u8>) -> *mut u8 {
        let offset = address.offset();
        match (in_host_window(address), &self.mirror) {
            (Some(address), _) => self.host().local(address),
            (_, Some((range, copy))) if range.contains(&offset) => {
                pointer(copy + offset - range.start)
            }
            _ => self.own(offset),
        }
    }

    unsafe fn put(
        &self,
        _: impl Group,
        dest: Sym<u8>,
        source: *const u8,
        bytes: usize,
        pe: u32,
        _: Completion,
    ) -> Result<(), Fault> {
        #[cfg(feature = "ro")]
        if let Some(far) = self.engine.far_from(pe) {
            let source = std::ptr::slice_from_raw_parts_mut(source.cast_mut(), bytes);
            // SAFETY: the caller's promise.
            return unsafe { far.transfer(&self.engine, oxshmem_ro::Flow::Out, dest, source, pe) };
        }
        // SAFETY: the caller's promise.
        unsafe { self.engine.copy(self.on_device(dest, pe), source, bytes, source) }
    }

    unsafe fn get(
        &self,
        group: impl Group,
        dest: *mut u8,
        source: Sym<u8>,
        bytes: usize,
        pe: u32,
        completion: Completion,
    ) -> Result<(), Fault> {
        #[cfg(feature = "ro")]
        if let Some(far) = self.engine.far_from(pe)
            && in_host_window(source).is_none()
        {
            let dest = std::ptr::slice_from_raw_parts_mut(dest, bytes);
            // SAFETY: the caller's promise.
            return unsafe { far.transfer(&self.engine, oxshmem_ro::Flow::In, source, dest, pe) };
        }
        // SAFETY: the caller's promise.
        unsafe {
            match in_host_window(source) {
                Some(source) => self.host().get(group, dest, source, bytes, pe, completion),
                None => self.engine.copy(dest, self.on_device(source, pe), bytes, dest),
            }
        }
    }

    unsafe fn atomic<W: Atomic>(&self, word: Sym<W>, op: AtomicOp<W>, pe: u32) -> Result<W, Fault> {
        #[cfg(feature = "ro")]
        if let Some(far) = self.engine.far_for_atomics(pe) {
            // SAFETY: the caller's promise.
            return unsafe { far.atomic(word, op, pe, true) };
        }
        // SAFETY: the caller's promise; `value` has room for the word.
        unsafe {
            if op == AtomicOp::Fetch {
                let mut value = W::from_low_bits(0);
                let to = (&raw mut value).cast();
                return self
                    .engine
                    .copy(to, self.on_device(word, pe), size_of::<W>(), to)
                    .map(|()| value);
            }
            self.engine
                .update(self.on_device(word, pe), op.map(W::into), size_of::<W>() == 8)
                .map(W::from_low_bits)
        }
    }

    unsafe fn post_atomic<W: Atomic>(
        &self,
        word: Sym<W>,
        op: AtomicOp<W>,
        pe: u32,
    ) -> Result<(), Fault> {
        #[cfg(feature = "ro")]
        if let Some(far) = self.engine.far_for_atomics(pe) {
            // SAFETY: the caller's promise.
            return unsafe { far.atomic(word, op, pe, false) }.map(drop);
        }
        // SAFETY: the caller's promise.
        unsafe {
            match op {
                AtomicOp::Swap(value) => {
                    self.engine.store(self.on_device(word, pe), value.into(), size_of::<W>() == 8)
                }
                _ => self.atomic(word, op, pe).map(drop),
            }
        }
    }

    unsafe fn notify<W: Atomic>(
        &self,
        word: Sym<W>,
        op: AtomicOp<W>,
        pe: u32,
    ) -> Result<(), Fault> {
        // SAFETY: the caller's promise.
        unsafe {
            match in_host_window(word) {
                Some(word) => self.host().notify(word, op, pe),
                None => self.post_atomic(word, op, pe),
            }
        }
    }

    fn fence(&self) -> Result<(), Fault> {
        self.engine.flusher.iter().for_each(Flusher::flush);
        Ok(())
    }

    fn quiet(&self) -> Result<(), Fault> {
        self.engine.complete_kernels()?;
        self.fence()
    }

    fn progress(&self) {
        self.host().progress();
        if let Some((range, copy)) = &self.mirror {
            _ = self.fence();
            // SAFETY: `watching` vouches for both sides, and reports a failure from the board.
            _ = unsafe {
                self.engine.copy(pointer(*copy), self.own(range.start), range.len(), pointer(*copy))
            };
        }
    }
}

/// The host as a caller, unchecked. None of this is ordered with any stream.
impl GpuWorld {
    /// The context for puts, gets, signals and atomics, from any thread, at `Thread` scope.
    pub fn raw_host(&self) -> &Context<HostRoute> {
        &self.shared.host
    }

    /// The error that a fault of [`GpuWorld::raw_host`] stands for.
    pub fn explain(&self, fault: Fault) -> Error {
        self.engine().explain(fault)
    }

    /// Runs the core's waits and tests on this PE's `count` elements at `elements`. Each poll reads
    /// a fresh copy of them.
    ///
    /// # Safety
    /// The elements are symmetric memory, and `wait` does not keep the context.
    pub unsafe fn watching<E, R>(
        &self,
        elements: Sym<E>,
        count: usize,
        wait: impl FnOnce(&Context<HostRoute>) -> Result<R, Fault>,
    ) -> Result<R> {
        let (host, bytes) = (self.raw_host(), count * size_of::<E>());
        let mut copy = vec![0u64; bytes.div_ceil(size_of::<u64>())];
        let mirror = Some((
            elements.offset()..elements.offset() + bytes,
            copy.as_mut_ptr().expose_provenance(),
        ));
        let route = HostRoute { mirror, ..host.transport().clone() };
        let outcome = wait(&Context::new(route, *host.watch(), host.n_pes()));
        self.engine().check_job()?;
        Ok(outcome?)
    }

    /// Runs one of the core's collectives, at `Thread` scope, on buffers in the GPU heap. The members
    /// meet on the host, so kernels may use the same team meanwhile.
    pub fn collectively<R>(
        &self,
        team: &Team,
        collective: impl FnOnce(&Context<HostRoute>, &RawTeam) -> Result<R, Fault>,
    ) -> Result<R> {
        self.require_own(team)?;
        let outcome = team.collectively(|_, raw| {
            collective(self.raw_host(), &raw.for_distant_buffers(HOST_WINDOW))
        });
        outcome.map_err(|error| match error {
            Error::Fault(fault) => self.explain(fault),
            error => error,
        })
    }

    /// As [`GpuWorld::collectively`], with room for a reduction or scan of `bytes` to take few steps.
    pub fn reducing<R>(
        &self,
        team: &Team,
        bytes: usize,
        reduction: impl FnOnce(&Context<HostRoute>, &RawTeam) -> Result<R, Fault>,
    ) -> Result<R> {
        let mut work = vec![0u128; bytes.saturating_mul(2).clamp(4096, WORK_BYTES).div_ceil(16)];
        let work: *mut [u8] = bytemuck::cast_slice_mut(&mut work);
        self.collectively(team, |context, raw| reduction(context, &raw.with_work_area(work)))
    }
}
