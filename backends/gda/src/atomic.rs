//! Every atomic, from those that a NIC has.

use oxshmem_core::arch::{Order, Word};
use oxshmem_core::{AtomicOp, Result, Thread};

use crate::bounce::{Piece, Return, Wish};
use crate::format::Encoding;
use crate::lent::Lent;
use crate::{Action, Debt, Gda, Place, Work};

/// An atomic on the word of `bytes`, 4 or 8, at `offset` in the window of `pe`.
#[derive(Clone, Copy)]
pub(crate) struct Update {
    pub offset: usize,
    pub op: AtomicOp<u64>,
    pub bytes: u32,
    pub pe: u32,
}

impl Update {
    /// Where the word starts in the aligned 8 bytes that hold it.
    #[inline(always)]
    fn shift(&self) -> u32 {
        (self.offset % 8 * 8) as u32
    }

    #[inline(always)]
    fn mask(&self) -> u64 {
        u64::MAX >> (64 - 8 * self.bytes)
    }

    /// The word's value in `whole`, the aligned 8 bytes that hold it.
    #[inline(always)]
    fn value_in(&self, whole: u64) -> u64 {
        whole >> self.shift() & self.mask()
    }

    /// What `whole` becomes.
    #[inline(always)]
    fn applied_to(&self, whole: u64) -> u64 {
        let old = self.value_in(whole);
        let new = match self.op {
            AtomicOp::Swap(value) => value,
            AtomicOp::CompareSwap { expected, new } if old == expected => new,
            AtomicOp::Fetch | AtomicOp::CompareSwap { .. } => old,
            AtomicOp::Add(value) => old.wrapping_add(value),
            AtomicOp::And(value) => old & value,
            AtomicOp::Or(value) => old | value,
            AtomicOp::Xor(value) => old ^ value,
        };
        whole ^ ((old ^ new) & self.mask()) << self.shift()
    }

    #[inline(always)]
    fn on_whole(&self, word: Place, op: AtomicOp<u64>, result: Place) -> Work {
        let remote = Place { address: word.address - (self.offset % 8) as u64, ..word };
        Work { action: Action::Atomic(op, result), remote, bytes: 8 }
    }
}

impl Gda {
    /// The one request that makes `update` at `word`, if there is one. Its result goes to `result`,
    /// if that is wanted.
    #[inline(always)]
    pub(crate) fn request(
        self,
        update: &Update,
        word: Place,
        result: Option<Place>,
    ) -> Option<Work> {
        let place = result.unwrap_or(self.sink());
        let action = match update.op {
            // Unlike adding zero, a read writes nothing back.
            AtomicOp::Fetch => Action::Read(place),
            op if self.format().abilities().has_every_atomic => Action::Atomic(op, place),
            op @ (AtomicOp::Add(_) | AtomicOp::CompareSwap { .. }) if update.bytes == 8 => {
                Action::Atomic(op, place)
            }
            // The upper half's carry leaves the word.
            AtomicOp::Add(value) if update.shift() > 0 => {
                return Some(update.on_whole(word, AtomicOp::Add(value << 32), place));
            }
            // These NICs' atomics are atomic with every store.
            AtomicOp::Swap(value) if result.is_none() => Action::Inline([value, 0, 0, 0]),
            _ => return None,
        };
        Some(Work { action, remote: word, bytes: update.bytes })
    }

    /// Starts `update`. Where the NIC lacks it, it is complete when this returns.
    #[inline(never)]
    pub(crate) unsafe fn start_update(self, update: Lent<'_, Update>) -> Result<()> {
        let update = update.get();
        let (word, _) = self.remote_place(update.offset, update.pe)?;
        // SAFETY: the caller's promise; the sink is always registered.
        unsafe {
            match self.request(update, word, None) {
                Some(work) => self.queue_to(update.pe).post(&work, None, Debt::Fence).map(drop),
                None => self.fetch_update(update.into()).map(drop),
            }
        }
    }

    /// Makes `update`, and returns the word's earlier value.
    #[inline(never)]
    pub(crate) unsafe fn fetch_update(self, update: Lent<'_, Update>) -> Result<u64> {
        let update = update.get();
        let (word, _) = self.remote_place(update.offset, update.pe)?;
        // Of this link's callers, one at a time tries to swap a word. Otherwise each that
        // succeeded would make all the others try again.
        let wish = match self.request(update, word, Some(self.sink())) {
            Some(_) => Wish::AnyCell,
            None => {
                let name = (update.offset / 8) as u64 ^ u64::from(update.pe) << 44;
                Wish::CellFor((name.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 44) as u32)
            }
        };
        let mut earlier = 0;
        self.with_piece(Thread, wish, |cell| {
            // SAFETY: the caller's promise, and the cell is this lane's.
            earlier = unsafe { self.update_through(cell, update, word)? };
            Ok(Return::Now)
        })?;
        Ok(earlier)
    }

    #[inline(always)]
    unsafe fn update_through(self, cell: Piece, update: &Update, word: Place) -> Result<u64> {
        let queue = self.queue_to(update.pe);
        let result = cell.memory.cast::<u64>();
        // SAFETY: the caller's promise. The NIC is done with the cell when its entry is complete.
        let perform = |work: &Work| unsafe {
            queue.await_completed(queue.post(work, None, Debt::None)?)?;
            Ok(u64::load(result, Order::Relaxed))
        };
        if let Some(work) = self.request(update, word, Some(cell.place)) {
            return perform(&work).map(|seen| match (work.action, work.bytes) {
                (Action::Atomic(..), 4) => u32::from_be(seen as u32).into(),
                (_, 4) => seen & update.mask(),
                _ => update.value_in(seen),
            });
        }
        // The cell most likely holds what the last swap of this word left there.
        // SAFETY: the cell is this lane's.
        let mut expected = unsafe { u64::load(result, Order::Relaxed) };
        loop {
            let new = update.applied_to(expected);
            let swap = AtomicOp::CompareSwap { expected, new };
            let seen = perform(&update.on_whole(word, swap, cell.place))?;
            // An update that changes nothing took effect when the word was seen.
            if seen == expected || update.applied_to(seen) == seen {
                // SAFETY: as above.
                unsafe { Word::store(result, update.applied_to(seen), Order::Relaxed) };
                return Ok(update.value_in(seen));
            }
            expected = seen;
        }
    }
}
