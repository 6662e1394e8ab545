//! The transport over a link. The work is in functions that are not inlined, since a kernel would
//! otherwise hold a copy for each call.

use oxshmem_core::arch::{self, IS_GPU, Order, Own, Word, now_ns};
use oxshmem_core::{
    Atomic, AtomicOp, Cause, Completion, Fault, Group, Operation, Result, Signal, Sym, Transport,
};

use crate::atomic::Update;
use crate::format::Format;
use crate::lent::Lent;
use crate::transfer::Transfer;
use crate::{Action, Debt, Link, Parts, Place, Queue, Work};

/// The transport to every PE, this one included, through a NIC.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Gda {
    pub(crate) link: *mut Link,
}

// SAFETY: the link is made for many threads.
unsafe impl Send for Gda {}
// SAFETY: as for `Send`.
unsafe impl Sync for Gda {}

impl Gda {
    /// The transport over `link`.
    ///
    /// # Safety
    /// While this is used, the link and all that it names live, and its queue pairs are connected.
    /// Segments and bounce memory stay mapped until the queue pairs are destroyed. Every queue pair
    /// of the job that leads to one PE ends on the same NIC.
    #[inline(always)]
    pub const unsafe fn new(link: *mut Link) -> Self {
        Self { link }
    }

    /// The queue pair to `pe`, if there is such a PE.
    pub fn queue(self, pe: u32) -> Option<Queue> {
        (pe < self.parts().n_pes).then(|| self.queue_to(pe))
    }

    /// Waits for all that has been posted, even what no quiet waits for. Call it before any PE
    /// destroys its queue pairs.
    pub fn drain(self) -> Result<()> {
        (0..self.parts().n_pes).try_for_each(|pe| self.queue_to(pe).await_all())
    }

    #[inline(always)]
    pub(crate) fn parts(&self) -> &Parts {
        // SAFETY: the link lives, and its parts never change.
        unsafe { &(*self.link).parts }
    }

    #[inline(always)]
    pub(crate) fn format(self) -> Format {
        Format::of(self.parts().provider)
    }

    #[inline(always)]
    pub(crate) fn queue_to(self, pe: u32) -> Queue {
        Queue { link: self.link, pe }
    }

    /// Ends the job if there is no such PE, or no segment has `offset`.
    #[inline(always)]
    pub(crate) fn remote_place(self, offset: usize, pe: u32) -> Result<(Place, usize)> {
        let watch = &self.parts().watch;
        let refuse = || watch.board().abort(Fault::new(Cause::Refused, watch.my_pe(), pe as i32));
        self.parts().remote_place(offset, pe).ok_or_else(refuse)
    }

    /// Runs `work` on the leader, and gives every lane its result.
    #[inline(always)]
    pub(crate) fn on_leader(
        self,
        group: impl Group,
        work: impl FnOnce() -> Result<u64>,
    ) -> Result<u64> {
        let result = if group.is_leader() { work() } else { Ok(0) };
        self.parts().watch.agree(group, Operation::Transfer, result.map(drop))?;
        Ok(group.share(result.unwrap_or(0)))
    }

    /// Waits for the earlier operations that had `debt`, and for others in their blocks of PEs.
    #[inline(never)]
    fn settle(self, debt: Debt) -> Result<()> {
        // SAFETY: the link lives, and its tallies are only accessed as whole words.
        unsafe {
            let (n_pes, block) = (self.parts().n_pes, 1 << (*self.link).tally_shift);
            let mut first = 0;
            while first < n_pes {
                let tally = self.queue_to(first).tally();
                let [owed, settled] = [&raw mut (*tally).owed, &raw mut (*tally).settled]
                    .map(|columns| columns.cast::<u64>().add(debt.column()));
                // Acquires the tickets of all that it counts.
                let owed = u64::load(owed, Order::Ordered);
                if u64::load(settled, Order::Ordered) < owed {
                    (first..n_pes.min(first + block))
                        .try_for_each(|pe| self.queue_to(pe).await_all())?;
                    // It may replace a later count, which only costs another look.
                    Word::store(settled, owed, Order::Ordered);
                }
                first += block;
            }
        }
        Ok(())
    }

    /// Stores an aligned word, which no segment ends in.
    #[inline(never)]
    unsafe fn store(
        self,
        offset: usize,
        value: u64,
        bytes: u32,
        pe: u32,
        debt: Debt,
    ) -> Result<()> {
        let (remote, _) = self.remote_place(offset, pe)?;
        let work = Work { action: Action::Inline([value, 0, 0, 0]), remote, bytes };
        // SAFETY: every NIC takes 8 bytes inline.
        unsafe { self.queue_to(pe).post(&work, None, debt) }.map(drop)
    }

    #[inline(always)]
    fn update<W: Atomic>(word: Sym<W>, op: AtomicOp<W>, pe: u32) -> Update {
        Update { offset: word.offset(), op: op.map(W::into), bytes: size_of::<W>() as u32, pe }
    }
}

#[inline(always)]
fn is_thread<G: Group>(_: G) -> bool {
    G::IS_THREAD
}

// SAFETY: a reliable queue pair keeps its writes in order with all that follows them, and a fence
// waits for atomics, which later writes and direct stores could pass. A failure ends the job, and
// the NIC only touches memory that stays mapped while it can.
unsafe impl Transport for Gda {
    #[inline(always)]
    fn local(&self, address: Sym<u8>) -> *mut u8 {
        self.parts().window.wrapping_add(address.offset())
    }

    #[inline(always)]
    unsafe fn put(
        &self,
        group: impl Group,
        dest: Sym<u8>,
        source: *const u8,
        bytes: usize,
        pe: u32,
        completion: Completion,
    ) -> Result<()> {
        let is_word = matches!(bytes, 4 | 8) && (dest.offset() | source.addr()) & (bytes - 1) == 0;
        if is_thread(group) && is_word && (IS_GPU || !self.parts().segments_are_foreign) {
            // SAFETY: the caller's promise, and the word is aligned.
            return unsafe {
                let value = match bytes {
                    4 => <Own<u32> as arch::Packet>::load(source).0.into(),
                    _ => <Own<u64> as arch::Packet>::load(source).0,
                };
                self.store(dest.offset(), value, bytes as u32, pe, Debt::Quiet)
            };
        }
        let (offset, local) = (dest.offset(), source.cast_mut());
        let transfer =
            Transfer { offset, local, bytes, signal: None, pe, is_put: true, completion };
        // SAFETY: the caller's promise; a put only reads its local side.
        unsafe { self.transfer(group, Lent::from(&transfer)) }
    }

    #[inline(always)]
    unsafe fn get(
        &self,
        group: impl Group,
        dest: *mut u8,
        source: Sym<u8>,
        bytes: usize,
        pe: u32,
        completion: Completion,
    ) -> Result<()> {
        let (offset, local) = (source.offset(), dest);
        let transfer =
            Transfer { offset, local, bytes, signal: None, pe, is_put: false, completion };
        // SAFETY: the caller's promise.
        unsafe { self.transfer(group, Lent::from(&transfer)) }
    }

    #[inline(always)]
    unsafe fn atomic<W: Atomic>(&self, word: Sym<W>, op: AtomicOp<W>, pe: u32) -> Result<W> {
        // SAFETY: the caller's promise.
        unsafe { self.fetch_update(Lent::from(&Self::update(word, op, pe))) }.map(W::from_low_bits)
    }

    #[inline(always)]
    unsafe fn post_atomic<W: Atomic>(&self, word: Sym<W>, op: AtomicOp<W>, pe: u32) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.start_update(Lent::from(&Self::update(word, op, pe))) }
    }

    #[inline(always)]
    unsafe fn notify<W: Atomic>(&self, word: Sym<W>, op: AtomicOp<W>, pe: u32) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match op {
                AtomicOp::Swap(value) => {
                    self.store(word.offset(), value.into(), size_of::<W>() as u32, pe, Debt::None)
                }
                _ => self.post_atomic(word, op, pe),
            }
        }
    }

    #[inline(always)]
    unsafe fn put_signal(
        &self,
        group: impl Group,
        dest: Sym<u8>,
        source: *const u8,
        bytes: usize,
        signal: Signal,
        pe: u32,
        completion: Completion,
    ) -> Result<()> {
        let (offset, local, signal) = (dest.offset(), source.cast_mut(), Some(signal));
        let transfer = Transfer { offset, local, bytes, signal, pe, is_put: true, completion };
        // SAFETY: the caller's promise; a put only reads its local side.
        unsafe { self.transfer(group, Lent::from(&transfer)) }
    }

    #[inline(always)]
    fn fence(&self) -> Result<()> {
        self.settle(Debt::Fence)
    }

    #[inline(always)]
    fn quiet(&self) -> Result<()> {
        self.settle(Debt::Quiet)
    }

    /// Nothing is ever left to send. But a PE that waits for an answer to what has failed would
    /// never hear of it, so in one microsecond of 32 this polls the queue pair that the clock picks.
    #[inline(always)]
    fn progress(&self) {
        let tick = (now_ns() >> 10) as u32;
        if tick.is_multiple_of(32) {
            let pe =
                (u64::from(tick.wrapping_mul(0x9e37_79b9)) * u64::from(self.parts().n_pes)) >> 32;
            // A failure goes on the board, where the wait finds it.
            _ = self.queue_to(pe as u32).poll();
        }
    }

    #[inline(always)]
    fn carries_all_atomics(&self) -> bool {
        true
    }

    #[inline(always)]
    fn node_size(&self) -> Option<u32> {
        Some(1)
    }
}
