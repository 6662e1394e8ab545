//! The symmetric allocator.
//!
//! A symmetric address is an offset into a PE's window. PEs that make the same calls in the same
//! order get the same offsets. The books are kept in private host memory, so the window may be GPU
//! memory, and a stray put cannot damage them.

use std::ops::Range;
use std::sync::Arc;

mod blocks;
mod error;
mod released;

use blocks::Blocks;
pub use error::{Error, Shortage};
use released::Released;

/// Every block starts at a multiple of this, so no two share a cache line on any processor.
pub const MIN_ALIGNMENT: usize = 128;
/// The largest alignment that a [`Memory`] promises.
pub const MAX_ALIGNMENT: usize = 1 << 30;

/// The heap grows to multiples of a huge page.
const MIN_STEP: usize = 2 << 20;
const MAX_STEP: usize = 64 << 20;
/// A free run that holds this much memory gives it back, until the program is seen to reuse such runs.
const RELEASE_FROM: usize = 32 << 20;

/// Where the PEs' windows lie in this process: that of PE `p` starts at `base + p * stride`.
///
/// `stride` is the same on all PEs.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    /// The start of PE 0's window.
    pub base: *mut u8,
    /// The size of one window.
    pub stride: usize,
}

// SAFETY: a window is only an address, and gives no safe access to what is there.
unsafe impl Send for Window {}
// SAFETY: as for `Send`.
unsafe impl Sync for Window {}

/// A kind of memory that PEs share.
pub trait Memory: Send + Sync {
    /// Where the windows lie.
    fn window(&self) -> Window;

    /// The largest alignment that an offset keeps in each PE's address of its own copy. It is the
    /// same on all PEs.
    fn alignment(&self) -> usize {
        let Window { base, stride } = self.window();
        1 << (base.addr() | stride | MAX_ALIGNMENT).trailing_zeros()
    }

    /// The ends of a committed range are multiples of this.
    fn granularity(&self) -> usize;

    /// Backs `range` of every PE's window. Collective.
    ///
    /// All PEs get the same outcome, and on failure nothing of `range` stays committed. Too little
    /// memory is an [`Error::Short`].
    fn commit(&self, range: Range<usize>) -> Result<(), Error>;

    /// Gives the memory under `range` of this PE's window back to the system, if this kind can. The
    /// answer is the same on all PEs.
    fn release(&self, _range: Range<usize>) -> bool {
        false
    }

    /// As [`Memory::commit`], for a range that was released. Also says whether it was away for so
    /// short a time that releasing it did not pay.
    fn take_back(&self, range: Range<usize>) -> Result<bool, Error> {
        self.commit(range).map(|()| false)
    }
}

/// A heap that grows on demand. Calls that grow it are collective.
pub struct Heap {
    memory: Arc<dyn Memory>,
    window: Window,
    cap: Option<usize>,
    blocks: Blocks,
    committed: Range<usize>,
    /// No block may end above this.
    limit: usize,
    untouched_from: usize,
    released: Released,
    release_from: usize,
    /// The bytes that were taken back soon after their release.
    reused: usize,
}

impl Heap {
    /// An empty heap from `start`, rounded up to the memory's granularity, of at most `cap` bytes.
    pub fn new(memory: Arc<dyn Memory>, start: usize, cap: Option<usize>) -> Self {
        let window = memory.window();
        let start = start.next_multiple_of(memory.granularity().max(MIN_ALIGNMENT));
        let capped = cap.and_then(|cap| cap.checked_next_multiple_of(MIN_ALIGNMENT));
        let limit = capped.map_or(usize::MAX, |cap| start.saturating_add(cap)).min(window.stride);
        let (blocks, committed) = (Blocks::new(start), start..start);
        let (released, release_from) = (Released::default(), RELEASE_FROM);
        Self {
            memory,
            window,
            cap,
            blocks,
            committed,
            limit,
            untouched_from: start,
            released,
            release_from,
            reused: 0,
        }
    }

    /// The offsets of a new block of `size` bytes. An empty block has an offset of its own too.
    ///
    /// `align` is a power of two; less than [`MIN_ALIGNMENT`] counts as that.
    pub fn allocate(&mut self, size: usize, align: usize) -> Result<Range<usize>, Error> {
        let most = self.memory.alignment();
        if !align.is_power_of_two() || align > most {
            return Err(Error::BadAlignment { align, most });
        }
        let place = self.blocks.find(size, align.max(MIN_ALIGNMENT));
        self.reach(place.offset..blocks::end_of(place.offset, size), size)?;
        self.blocks.insert(&place, size);
        Ok(place.offset..place.offset + size)
    }

    /// Frees the block that starts at `offset`. Only a large free run gives its memory back.
    pub fn free(&mut self, offset: usize) -> Result<(), Error> {
        let run_start = self.blocks.remove(offset).ok_or_else(|| self.not_a_block(offset))?;
        self.trim(run_start, offset);
        Ok(())
    }

    /// Releases the free run from `start` to the next block after `offset`, if that is worth it.
    #[inline]
    fn trim(&mut self, start: usize, offset: usize) {
        if self.committed.len() - self.released.bytes() < self.release_from {
            return;
        }
        let end = self.blocks.next_after(offset).unwrap_or(self.committed.end);
        if end - start < self.release_from {
            return;
        }
        let run = start.next_multiple_of(MIN_STEP)..end / MIN_STEP * MIN_STEP;
        let away: usize = self.released.within(run.clone()).map(|part| part.len()).sum();
        if end - start - away < self.release_from {
            return;
        }
        if self.memory.release(run.clone()) {
            self.released.insert(run);
        } else {
            self.release_from = usize::MAX;
        }
    }

    /// Gives the block at `offset` a new size, or returns `false` if it would have to move.
    pub fn resize_in_place(&mut self, offset: usize, size: usize) -> Result<bool, Error> {
        self.size_of(offset).ok_or_else(|| self.not_a_block(offset))?;
        let end = blocks::end_of(offset, size);
        if end > self.blocks.next_after(offset).unwrap_or(self.limit) {
            return Ok(false);
        }
        match self.reach(offset..end, size) {
            Ok(()) => self.blocks.resize(offset, size),
            // A hole further down may still hold it.
            Err(Error::OutOfMemory { .. }) => return Ok(false),
            Err(error) => return Err(error),
        }
        self.trim(end, offset);
        Ok(true)
    }

    /// The size that was asked for the block that starts at `offset`.
    pub fn size_of(&self, offset: usize) -> Option<usize> {
        self.blocks.size_of(offset)
    }

    /// The blocks, in order of offset.
    pub fn live(&self) -> impl Iterator<Item = Range<usize>> {
        self.blocks.iter()
    }

    /// The offsets that the heap has grown over. Memory backs all but large free runs of them.
    pub fn committed(&self) -> Range<usize> {
        self.committed.clone()
    }

    /// Memory at or above this offset was never handed out.
    pub fn untouched_from(&self) -> usize {
        self.untouched_from
    }

    /// Makes the memory of `block` usable, for a request of `asked` bytes.
    fn reach(&mut self, block: Range<usize>, asked: usize) -> Result<(), Error> {
        let end = block.end;
        if end > self.limit {
            let (usable, shortage) = match self.cap {
                Some(cap) if self.limit < self.window.stride => (self.limit, Shortage::Cap(cap)),
                _ => (self.committed.end, Shortage::Window(self.window.stride)),
            };
            return Err(self.out_of_memory(asked, usable, shortage));
        }
        if end > self.committed.end || self.released.within(block.clone()).next().is_some() {
            self.back(block).map_err(|error| match error {
                Error::Short(shortage) => self.out_of_memory(asked, self.committed.end, shortage),
                other => other,
            })?;
        }
        self.untouched_from = self.untouched_from.max(end);
        Ok(())
    }

    /// On failure it holds no more memory than before.
    #[cold]
    fn back(&mut self, block: Range<usize>) -> Result<(), Error> {
        let steps = block.start / MIN_STEP * MIN_STEP..block.end.next_multiple_of(MIN_STEP);
        let parts: Vec<_> = self.released.within(steps.clone()).collect();
        let (mut taken, mut is_reused) = (0, false);
        let mut outcome = parts.iter().try_for_each(|part| {
            is_reused |= self.memory.take_back(part.clone())?;
            taken += 1;
            Ok(())
        });
        if outcome.is_ok() && block.end > self.committed.end {
            outcome = self.grow(block.end);
        }
        if outcome.is_err() {
            parts.into_iter().take(taken).for_each(|part| _ = self.memory.release(part));
            return outcome;
        }
        if is_reused {
            // A loop of allocations pays for its memory twice, and then never again.
            self.reused += parts.iter().map(Range::len).sum::<usize>();
            self.release_from = self.release_from.max(RELEASE_FROM + 2 * self.reused);
        }
        self.released.remove(steps);
        Ok(())
    }

    fn grow(&mut self, end: usize) -> Result<(), Error> {
        let (from, granularity) = (self.committed.end, self.memory.granularity());
        let ahead = from + (self.committed.len() / 4).min(MAX_STEP);
        let ample = end.max(ahead).next_multiple_of(MIN_STEP).min(self.limit);
        let [ample, bare] = [ample, end].map(|to| to.next_multiple_of(granularity));
        self.committed.end = match self.memory.commit(from..ample) {
            Err(Error::Short(_)) if bare < ample => self.memory.commit(from..bare).map(|()| bare),
            outcome => outcome.map(|()| ample),
        }?;
        Ok(())
    }

    #[cold]
    fn out_of_memory(&self, asked: usize, end: usize, shortage: Shortage) -> Error {
        let (free, largest) = self.blocks.free_space(end.min(self.limit));
        Error::OutOfMemory { asked, free, largest, shortage }
    }

    #[cold]
    fn not_a_block(&self, offset: usize) -> Error {
        let was_used = (self.committed.start..self.untouched_from).contains(&offset);
        match self.live().find(|block| block.contains(&offset)) {
            Some(block) => Error::InsideBlock { offset, start: block.start },
            None if was_used && offset.is_multiple_of(MIN_ALIGNMENT) => Error::DoubleFree(offset),
            None => Error::UnknownOffset(offset),
        }
    }
}
