//! The host as a caller on a GPU heap, checked.

use std::time::Duration;

use oxshmem_core::{Context, Fault, Signal, Thread, WaitSet};

use super::checked::Pattern;
use super::{GpuCell, GpuSlice, GpuWorld, HostRoute};
use crate::error::expect_length;
use crate::{AtomicElement, AtomicInteger, Cmp, Element, Operator, Result, Scalar, SignalOp, Team};

/// Calls that a host thread makes on the PEs' GPU heaps, from [`GpuWorld::host`].
///
/// Each is complete when it returns, and waits for no stream, so a running kernel can wait for it.
/// Only atomics other than fetch and set need a place on the GPU, for one thread.
#[derive(Clone, Copy)]
pub struct Host<'a>(&'a GpuWorld, Option<Duration>);

impl GpuWorld {
    /// Calls from the host.
    pub fn host(&self) -> Host<'_> {
        Host(self, None)
    }
}

macro_rules! updates {
    ($($op:ident for $bound:ident: $fetching:ident, $posted:ident, $what:literal;)*) => {$(
        #[doc = concat!($what, " on `pe`, and returns the earlier value.")]
        pub fn $fetching<T: $bound>(self, dest: GpuCell<'_, T>, value: T, pe: usize) -> Result<T> {
            let dest = self.0.word(dest)?;
            // SAFETY: the address and the PE are checked.
            self.call(pe, |raw, pe| unsafe { raw.$fetching(dest, value, pe) })
        }

        #[doc = concat!($what, " on `pe`.")]
        pub fn $posted<T: $bound>(self, dest: GpuCell<'_, T>, value: T, pe: usize) -> Result<()> {
            let dest = self.0.word(dest)?;
            // SAFETY: the address and the PE are checked.
            self.call(pe, |raw, pe| unsafe { raw.$posted(dest, value, pe) })
        }
    )*};
}

impl Host<'_> {
    /// These calls, with waits for elements that give up after `limit`, as those of
    /// [`Context::with_deadline`](crate::Context::with_deadline) do.
    #[must_use]
    pub fn with_deadline(self, limit: Duration) -> Self {
        Self(self.0, Some(limit))
    }

    fn call<R>(
        self,
        pe: usize,
        call: impl FnOnce(&Context<HostRoute>, u32) -> Result<R, Fault>,
    ) -> Result<R> {
        call(self.0.raw_host(), self.0.target(pe)?).map_err(|fault| self.0.explain(fault))
    }

    fn watch<T: Scalar, R>(
        self,
        elements: GpuSlice<'_, T>,
        cmp: Cmp,
        value: T,
        wait: impl FnOnce(&Context<HostRoute>, &WaitSet<T>) -> Result<R, Fault>,
    ) -> Result<R> {
        let set = WaitSet::new(self.0.address(elements)?, elements.len(), cmp, value);
        let wait = |raw: &Context<HostRoute>| match self.1 {
            Some(limit) => wait(&raw.with_deadline(crate::context::nanoseconds(limit)), &set),
            None => wait(raw, &set),
        };
        // SAFETY: the elements are checked.
        unsafe { self.0.watching(set.elements, set.count, wait) }
    }

    /// Copies `source` to `dest` on `pe`, which has the same length.
    pub fn put<T: Element>(self, dest: GpuSlice<'_, T>, source: &[T], pe: usize) -> Result<()> {
        expect_length("the source", source.len(), dest.len())?;
        let dest = self.0.address(dest)?;
        // SAFETY: the buffers and the PE are checked.
        self.call(pe, |raw, pe| unsafe { raw.put(Thread, dest, source.as_ptr(), source.len(), pe) })
    }

    /// Copies `source` on `pe` to `dest`, which has the same length.
    pub fn get<T: Element>(self, dest: &mut [T], source: GpuSlice<'_, T>, pe: usize) -> Result<()> {
        expect_length("the destination", dest.len(), source.len())?;
        let source = self.0.address(source)?;
        // SAFETY: as in `put`.
        self.call(pe, |raw, pe| unsafe {
            raw.get(Thread, dest.as_mut_ptr(), source, dest.len(), pe)
        })
    }

    /// Updates `word` on `pe`. Whoever sees that sees this thread's earlier puts.
    pub fn signal(self, word: GpuCell<'_, u64>, op: SignalOp, value: u64, pe: usize) -> Result<()> {
        let signal = Signal { word: self.0.word(word)?, op, value };
        // SAFETY: the address and the PE are checked.
        self.call(pe, |raw, pe| unsafe { raw.signal(signal, pe) })
    }

    /// Reads `source` on `pe` atomically.
    pub fn atomic_fetch<T: AtomicElement>(self, source: GpuCell<'_, T>, pe: usize) -> Result<T> {
        let source = self.0.word(source)?;
        // SAFETY: the address and the PE are checked.
        self.call(pe, |raw, pe| unsafe { raw.atomic_fetch(source, pe) })
    }

    /// Replaces `dest` on `pe` by `new` if it has the bits of `expected`, and returns the earlier value.
    pub fn atomic_compare_swap<T: AtomicElement>(
        self,
        dest: GpuCell<'_, T>,
        expected: T,
        new: T,
        pe: usize,
    ) -> Result<T> {
        let dest = self.0.word(dest)?;
        // SAFETY: the address and the PE are checked.
        self.call(pe, |raw, pe| unsafe { raw.atomic_compare_swap(dest, expected, new, pe) })
    }

    oxshmem_core::atomic_update_table!(updates);

    /// Waits until this PE's `element` compares so with `value`, and returns what it then was.
    pub fn wait_until<T: Scalar>(self, element: GpuCell<'_, T>, cmp: Cmp, value: T) -> Result<T> {
        // SAFETY: the set is checked.
        self.watch(element.0, cmp, value, |raw, set| unsafe {
            raw.wait_until(Thread, set.elements, cmp, value)
        })
    }

    /// Waits until each of this PE's `elements` has compared so with `value`.
    pub fn wait_until_all<T: Scalar>(
        self,
        elements: GpuSlice<'_, T>,
        cmp: Cmp,
        value: T,
    ) -> Result<()> {
        // SAFETY: the set is checked.
        self.watch(elements, cmp, value, |raw, set| unsafe { raw.wait_until_all(Thread, set) })
    }

    /// Waits for an element that compares so with `value`, and returns its index; `None` if there
    /// are no elements.
    pub fn wait_until_any<T: Scalar>(
        self,
        elements: GpuSlice<'_, T>,
        cmp: Cmp,
        value: T,
    ) -> Result<Option<usize>> {
        // SAFETY: the set is checked.
        self.watch(elements, cmp, value, |raw, set| unsafe { raw.wait_until_any(Thread, set) })
    }

    /// Whether all of this PE's `elements` compare so with `value` now.
    pub fn test_all<T: Scalar>(
        self,
        elements: GpuSlice<'_, T>,
        cmp: Cmp,
        value: T,
    ) -> Result<bool> {
        // SAFETY: the set is checked.
        self.watch(elements, cmp, value, |raw, set| Ok(unsafe { raw.test_all(Thread, set) }))
    }

    /// The index of an element that compares so with `value` now, if there is one.
    pub fn test_any<T: Scalar>(
        self,
        elements: GpuSlice<'_, T>,
        cmp: Cmp,
        value: T,
    ) -> Result<Option<usize>> {
        // SAFETY: the set is checked.
        self.watch(elements, cmp, value, |raw, set| Ok(unsafe { raw.test_any(Thread, set) }))
    }

    /// As [`Team::broadcast`].
    pub fn broadcast<T: Element>(
        self,
        team: &Team,
        dest: GpuSlice<'_, T>,
        source: GpuSlice<'_, T>,
        root: usize,
    ) -> Result<()> {
        let (dest, source, count) =
            self.0.buffers(team, Pattern::Alike("a broadcast"), dest, source)?;
        let root = team.context.rank(root)?;
        // SAFETY: the buffers and the root are checked, and `collectively` reserves the team.
        self.0.collectively(team, |raw, team| unsafe {
            raw.broadcast(Thread, team, dest, source, count, root)
        })
    }

    /// As [`Team::fcollect`].
    pub fn fcollect<T: Element>(
        self,
        team: &Team,
        dest: GpuSlice<'_, T>,
        source: GpuSlice<'_, T>,
    ) -> Result<()> {
        let (dest, source, count) = self.0.buffers(team, Pattern::Fcollect, dest, source)?;
        // SAFETY: as in `broadcast`.
        self.0.collectively(team, |raw, team| unsafe {
            raw.fcollect(Thread, team, dest, source, count)
        })
    }

    /// As [`Team::alltoall`].
    pub fn alltoall<T: Element>(
        self,
        team: &Team,
        dest: GpuSlice<'_, T>,
        source: GpuSlice<'_, T>,
    ) -> Result<()> {
        let (dest, source, count) = self.0.buffers(team, Pattern::Alltoall, dest, source)?;
        // SAFETY: as in `broadcast`.
        self.0.collectively(team, |raw, team| unsafe {
            raw.alltoall(Thread, team, dest, source, count)
        })
    }

    /// As [`Team::reduce`].
    pub fn reduce<T: Element>(
        self,
        team: &Team,
        operator: impl Operator<T>,
        dest: GpuSlice<'_, T>,
        source: GpuSlice<'_, T>,
    ) -> Result<()> {
        let (dest, source, count) =
            self.0.buffers(team, Pattern::Alike("a reduction"), dest, source)?;
        // SAFETY: as in `broadcast`.
        self.0.reducing(team, count.max(16) * size_of::<T>(), |raw, team| unsafe {
            raw.reduce(Thread, team, operator, dest, source, count)
        })
    }
}
