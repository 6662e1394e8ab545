//! Lends out pieces of a link's bounce memory.
//!
//! A piece is taken before any ticket, and whoever holds one waits for no other.

use oxshmem_core::arch::{Lanes, Order, Word};
use oxshmem_core::{Atomic, AtomicOp, Awaited, Group, MAX_PES, Operation, Result, Thread};

use crate::counter::Wrapped;
use crate::{Gda, Place};

pub(crate) const CELL_BYTES: usize = 64;

/// A piece's state is one of these two, or a lease.
const FREE: u64 = 0;
const HELD: u64 = 1;
/// A lease has this bit, above it a PE, and above that as much of a count as fits.
const LEASED: u64 = 2;
const LEASE_PES: u64 = MAX_PES as u64;
const LEASE_PERIOD: u64 = 1 << (u64::BITS - 2 - LEASE_PES.ilog2());

/// Which piece a caller wants.
#[derive(Clone, Copy)]
pub(crate) enum Wish {
    AnyCell,
    AnyTray,
    /// The cell that everyone with this hash gets.
    CellFor(u32),
}

#[derive(Clone, Copy)]
pub(crate) struct Piece {
    pub memory: *mut u8,
    pub place: Place,
}

/// When a piece may be lent again.
#[derive(Clone, Copy)]
pub(crate) enum Return {
    Now,
    /// Once `count` entries to `pe` are complete.
    After {
        pe: u32,
        count: u64,
    },
}

impl Gda {
    /// Where results go that nobody wants.
    #[inline(always)]
    pub(crate) fn sink(self) -> Place {
        self.parts().bounce.place
    }

    /// Runs `work` on every lane with one piece. Only the leader's answer counts, and no lane may
    /// touch the piece once the leader has answered.
    #[inline(always)]
    pub(crate) fn with_piece<G: Group>(
        self,
        group: G,
        wish: Wish,
        mut work: impl FnMut(Piece) -> Result<Return>,
    ) -> Result<()> {
        let mut attempt = |rivals| {
            let index = match self.on_leader(group, || self.try_take(wish, rivals)) {
                Ok(MISSED) => return None,
                Ok(index) => index as usize,
                Err(fault) => return Some(Err(fault)),
            };
            let answer = work(self.piece(index));
            // After a fault the NIC may still use the piece, so it is never returned.
            Some(self.on_leader(group, || answer.map(|when| self.give_back(index, when))).map(drop))
        };
        if G::IS_THREAD {
            // Lanes that got a piece go on without those that did not.
            return Lanes::until_each(|lanes| attempt(Some(lanes)));
        }
        loop {
            if let Some(result) = attempt(None) {
                return result;
            }
        }
    }

    #[inline(always)]
    fn state(self, index: usize) -> *mut u64 {
        self.parts().bounce.states.wrapping_add(index)
    }

    #[inline(always)]
    fn piece(self, index: usize) -> Piece {
        let bounce = &self.parts().bounce;
        let cells = index.min(bounce.cells as usize);
        let offset = (1 + cells) * CELL_BYTES + (index - cells) * bounce.tray_bytes as usize;
        Piece { memory: bounce.memory.wrapping_add(offset), place: bounce.place.add(offset) }
    }

    #[inline(always)]
    fn give_back(self, index: usize, when: Return) -> u64 {
        let state = match when {
            Return::Now => FREE,
            Return::After { pe, count } => {
                let count = Wrapped::of(count, LEASE_PERIOD).remainder();
                (count * LEASE_PES + u64::from(pe)) << 2 | LEASED
            }
        };
        // SAFETY: the word lives. The store releases this holder's use of the piece.
        unsafe { Word::store(self.state(index), state, Order::Ordered) };
        state
    }

    #[inline(always)]
    fn is_free(self, state: u64) -> Result<bool> {
        if state & LEASED == 0 {
            return Ok(state == FREE);
        }
        let queue = self.queue_to(((state >> 2) % LEASE_PES) as u32);
        let count = Wrapped::of((state >> 2) / LEASE_PES, LEASE_PERIOD);
        let pair = queue.pair();
        let under_way = 1..=u64::from(pair.rings().depth);
        let is_over = |known| !under_way.contains(&(count.above(known) - known));
        Ok(is_over(pair.completed()) || queue.poll().map(|_| is_over(pair.completed()))?)
    }

    /// Waits for a piece to be free, and returns its index, or [`MISSED`] if another caller was faster.
    #[inline(never)]
    fn try_take(self, wish: Wish, rivals: Option<Lanes>) -> Result<u64> {
        let bounce = &self.parts().bounce;
        let is_tray = matches!(wish, Wish::AnyTray);
        let (first, count) = if is_tray { (bounce.cells, bounce.trays) } else { (0, bounce.cells) };
        let (mut guess, step) = match wish {
            Wish::CellFor(hash) => (hash, 0),
            // SAFETY: the counter lives, and is only accessed whole.
            _ => unsafe {
                let next = (&raw mut (*self.link).next_piece).cast::<u32>().add(is_tray.into());
                (u32::apply(next, AtomicOp::Add(1)), 1)
            },
        };
        let awaited = Awaited { operation: Operation::Transfer, peer: None, value: 0 };
        let found = self.parts().watch.wait(Thread, awaited, || {
            let index = (first + (guess & (count - 1))) as usize;
            guess = guess.wrapping_add(step);
            // SAFETY: each piece has a word, which is only accessed whole.
            let seen = unsafe { u64::load(self.state(index), Order::Ordered) };
            self.is_free(seen).map(|is_free| is_free.then_some((index, seen))).transpose()
        });
        // A lane that had a piece could be made to wait for one of its wave that waits for it.
        rivals.inspect(|lanes| lanes.sync());
        let (index, seen) = found??;
        // SAFETY: as above. The load acquires from whoever had the piece since it was seen.
        unsafe {
            let take = AtomicOp::CompareSwap { expected: seen, new: HELD };
            if u64::apply(self.state(index), take) != seen {
                return Ok(MISSED);
            }
            u64::load(self.state(index), Order::Ordered);
        }
        Ok(index as u64)
    }
}

const MISSED: u64 = u64::MAX;
