//! Collective allocation: the PEs check that they ask for the same, and agree on what is garbage.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use oxshmem_bootstrap::Bootstrap;
use oxshmem_core::{Max, Operation};
use oxshmem_heap::{Heap, Memory};

use crate::{Error, Result, Team};

/// A heap of host or GPU memory. `everyone`, in its methods, is the world's team.
pub(crate) struct SymmetricHeap {
    books: Mutex<Heap>,
    /// The blocks that this PE has let go of. Peers may still use them.
    dropped: Mutex<BTreeSet<usize>>,
    setting: &'static str,
}

/// A new block.
pub(crate) struct Allocation {
    pub(crate) offset: usize,
    /// The part of it that has been used before; the rest is zero.
    pub(crate) dirty: Range<usize>,
}

/// A panic leaves the books whole, since each change to them is made last.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The least and the greatest of each of two values over all PEs, after their earlier puts.
fn extremes(everyone: &Team, operation: Operation, [a, b]: [usize; 2]) -> Result<[(u64, u64); 2]> {
    let [a, b] = [a as u64, b as u64];
    let [least_a, most_a, least_b, most_b] = everyone.collectively(|context, team| {
        oxshmem_core::Transport::quiet(context.transport())?;
        // SAFETY: every PE calls, on the team that `collectively` reserves.
        unsafe { context.reduce_words(team, operation, Max, [!a, a, !b, b]) }
    })?;
    Ok([(!least_a, most_a), (!least_b, most_b)])
}

/// A barrier that fails on all PEs unless they pass the same values.
fn require_equal(
    everyone: &Team,
    operation: Operation,
    values: [(&'static str, usize); 2],
) -> Result<()> {
    let ranges = extremes(everyone, operation, values.map(|(_, value)| value))?;
    match values.into_iter().zip(ranges).find(|(_, (least, most))| least != most) {
        Some(((what, _), (least, most))) => Err(Error::UnequalAllocation { what, least, most }),
        None => Ok(()),
    }
}

impl SymmetricHeap {
    /// The heap in `memory` from `start` on. Its cap is the least of the PEs' values of `setting`,
    /// so that they run out together. Collective.
    pub(crate) fn new(
        bootstrap: &dyn Bootstrap,
        memory: Arc<dyn Memory>,
        start: usize,
        cap: Option<usize>,
        setting: &'static str,
    ) -> Result<Arc<Self>> {
        let caps = bootstrap.all_gather(cap.map(usize::to_ne_bytes).as_slice().as_flattened())?;
        let cap =
            caps.iter().filter_map(|cap| Some(usize::from_ne_bytes(*cap.first_chunk()?))).min();
        let books = Mutex::new(Heap::new(memory, start, cap));
        Ok(Arc::new(Self { books, dropped: Mutex::default(), setting }))
    }

    pub(crate) fn books(&self) -> MutexGuard<'_, Heap> {
        lock(&self.books)
    }

    /// A block of `size` bytes. Collective, and a barrier.
    pub(crate) fn allocate(
        &self,
        everyone: &Team,
        size: usize,
        align: usize,
    ) -> Result<Allocation> {
        let mut books = self.books();
        require_equal(everyone, Operation::Allocate, [("sizes", size), ("alignments", align)])?;
        let untouched_from = books.untouched_from();
        let Range { start, end } =
            books.allocate(size, align).map_err(Error::of_heap(self.setting))?;
        Ok(Allocation { offset: start, dirty: start..untouched_from.clamp(start, end) })
    }

    /// Frees a block. Collective, and a barrier.
    pub(crate) fn free(&self, everyone: &Team, offset: usize) -> Result<()> {
        let mut books = self.books();
        require_equal(everyone, Operation::Free, [("blocks, at offsets", offset), ("", 0)])?;
        books.free(offset).map_err(Error::of_heap(self.setting))
    }

    /// Resizes a block, unless it would have to move. Collective, and a barrier.
    pub(crate) fn resize_in_place(
        &self,
        everyone: &Team,
        offset: usize,
        size: usize,
    ) -> Result<bool> {
        let mut books = self.books();
        require_equal(
            everyone,
            Operation::Allocate,
            [("sizes", size), ("blocks, at offsets", offset)],
        )?;
        books.resize_in_place(offset, size).map_err(Error::of_heap(self.setting))
    }

    /// A block for `count` elements of `T`, made after the blocks that every PE has dropped are freed.
    pub(crate) fn allocate_owned<T>(
        self: &Arc<Self>,
        everyone: &Team,
        count: usize,
    ) -> Result<(OwnedBlock, Range<usize>)> {
        const { assert!(size_of::<T>() > 0, "an element takes at least one byte") };
        self.collect_garbage(everyone)?;
        let element_bytes = size_of::<T>();
        let size = count.checked_mul(element_bytes);
        // A PE that asks for too much still takes part, so that the others learn of it.
        let allocation = self.allocate(everyone, size.unwrap_or(usize::MAX), align_of::<T>());
        size.ok_or(Error::TooLarge { count, element_bytes })?;
        let Allocation { offset, dirty } = allocation?;
        Ok((OwnedBlock { heap: self.clone(), offset }, dirty))
    }

    /// Frees the blocks that every PE has dropped, by walking their sorted lists in step.
    pub(crate) fn collect_garbage(&self, everyone: &Team) -> Result<()> {
        let mut books = self.books();
        let mut from = 0;
        loop {
            let next = lock(&self.dropped).range(from..).next().copied().unwrap_or(usize::MAX);
            let [(least, most), _] = extremes(everyone, Operation::Allocate, [next, 0])?;
            if most == u64::MAX {
                return Ok(());
            }
            from = most as usize;
            if least == most {
                lock(&self.dropped).remove(&next);
                books.free(next).map_err(Error::of_heap(self.setting))?;
            }
        }
    }
}

/// A block that is freed at the first allocation after every PE has dropped it.
pub(crate) struct OwnedBlock {
    heap: Arc<SymmetricHeap>,
    pub(crate) offset: usize,
}

impl Drop for OwnedBlock {
    fn drop(&mut self) {
        lock(&self.heap.dropped).insert(self.offset);
    }
}
