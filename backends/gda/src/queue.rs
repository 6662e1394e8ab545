//! One queue pair's counters and completions. `post` has the sending side.

use oxshmem_core::arch::{
    Lanes, Order, Word, fence_device, fence_release, keep_rolled, store_to_device,
};
use oxshmem_core::{Atomic, AtomicOp, Awaited, Fault, Operation, Result, Thread};

use crate::counter::{Spot, Wrapped};
use crate::format::{Encoding, Format, Notice, Report};
use crate::link::{RESERVED_PERIOD, Tally};
use crate::{Link, Parts, QueuePair, Rings};

/// Set in the count of read completions while one caller tells the NIC of them.
const ACKNOWLEDGING: u64 = 1 << 63;

/// What must wait for an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Debt {
    /// Nothing.
    None,
    /// A quiet.
    Quiet,
    /// A quiet or a fence.
    Fence,
}

impl Debt {
    /// Its place in a [`Tally`].
    #[inline(always)]
    pub(crate) fn column(self) -> usize {
        usize::from(self == Self::Fence)
    }
}

/// One queue pair of a link.
#[derive(Clone, Copy, Debug)]
pub struct Queue {
    pub(crate) link: *mut Link,
    pub(crate) pe: u32,
}

/// The address of a live queue pair. On a GPU each acquire empties the cache, so callers find this,
/// and copy what they need of the rings, before their first.
#[derive(Clone, Copy)]
pub(crate) struct Pair(pub *mut QueuePair);

impl Pair {
    #[inline(always)]
    pub fn rings(self) -> Rings {
        // SAFETY: only the counters change.
        unsafe { (*self.0).rings }
    }

    /// The number of entries that are known to be complete. It acquires what they stored.
    #[inline(always)]
    pub fn completed(self) -> u64 {
        // SAFETY: the counter lives, and is only accessed whole.
        unsafe { u64::load(&raw const (*self.0).completed, Order::Ordered) }
    }

    /// The number of tickets that have been taken, given an earlier [`Pair::completed`].
    #[inline(always)]
    pub fn reserved(self, completed: u64) -> u64 {
        // SAFETY: as in `completed`.
        let word = unsafe { u64::load(&raw const (*self.0).reserved, Order::Relaxed) };
        Wrapped::of(word, RESERVED_PERIOD).above(completed)
    }
}

impl Queue {
    #[inline(always)]
    pub(crate) fn parts(&self) -> &Parts {
        // SAFETY: the link lives, and its parts never change.
        unsafe { &(*self.link).parts }
    }

    #[inline(always)]
    pub(crate) fn pair(self) -> Pair {
        Pair(self.parts().queue_pairs.wrapping_add(self.pe as usize))
    }

    #[inline(always)]
    pub(crate) fn format(self) -> Format {
        Format::of(self.parts().provider)
    }

    #[inline(always)]
    pub(crate) fn wait<T>(self, value: u64, poll: impl FnMut() -> Option<T>) -> Result<T> {
        let awaited = Awaited { operation: Operation::Transfer, peer: Some(self.pe), value };
        self.parts().watch.wait(Thread, awaited, poll)
    }

    #[inline(always)]
    pub(crate) fn tally(self) -> *mut Tally {
        // SAFETY: the link lives, and has a tally for each of its PEs.
        unsafe {
            let index = self.pe >> (*self.link).tally_shift;
            (&raw mut (*self.link).tallies).cast::<Tally>().add(index as usize)
        }
    }

    /// Reads the completions that have come, and returns how many entries are complete. An error
    /// completion ends the job, and stays in the ring for every later caller to find.
    #[inline(never)]
    pub fn poll(self) -> Result<u64> {
        let (format, pair) = (self.format(), self.pair());
        let rings = &pair.rings();
        // SAFETY: the counters and the ring live, and are only accessed as whole words.
        unsafe {
            let (consumed, completed) = (&raw mut (*pair.0).consumed, &raw mut (*pair.0).completed);
            let first = u64::load(consumed, Order::Ordered);
            let (mut next, mut latest) = (first, None);
            while first & ACKNOWLEDGING == 0 && next - first < rings.depth.into() {
                next = keep_rolled(next as usize) as u64;
                let spot = Spot::of(next, rings.completion_entries);
                let entry = rings.completions.add((spot.index * rings.completion_bytes) as usize);
                let [header, detail] =
                    format.report_offsets(rings).map(|offset| entry.add(offset as usize).cast());
                // Acquires the rest of the completion, and what the NIC stored before it.
                let words = [u64::load(header, Order::Ordered), u64::load(detail, Order::Relaxed)];
                match format.report(rings, words, spot.is_odd_lap) {
                    Report::Nothing => break,
                    Report::Complete(count) => (next, latest) = (next + 1, Some(count)),
                    Report::Failed(status) => {
                        let watch = &self.parts().watch;
                        return Err(watch.board().abort(Fault::nic(
                            watch.my_pe(),
                            self.pe,
                            status,
                        )));
                    }
                }
            }
            // If the swap below succeeds, nobody has read these completions or later ones. Then this
            // is neither above their count, nor more than the depth below it.
            let mut known = pair.completed();
            let Some(count) = latest.map(|count| count.above(known)) else { return Ok(known) };

            // Passes on what the completions brought, and is done with them before the NIC may be.
            fence_release();
            let batch = (rings.completion_entries - rings.depth).div_ceil(2).ilog2();
            let acknowledges = first >> batch != next >> batch;
            let new = if acknowledges { first | ACKNOWLEDGING } else { next };
            if u64::apply(consumed, AtomicOp::CompareSwap { expected: first, new }) != first {
                return Ok(known);
            }
            if acknowledges {
                self.acknowledge(rings, next);
                Word::store(consumed, next, Order::Ordered);
            }
            while known < count {
                let seen =
                    u64::apply(completed, AtomicOp::CompareSwap { expected: known, new: count });
                known = if seen == known { count } else { seen };
            }
            Ok(count)
        }
    }

    #[inline(always)]
    unsafe fn acknowledge(self, rings: &Rings, consumed: u64) {
        // Queues may share the register, and a GPU merges a wave's stores to one address.
        Lanes::until_each(|waiting| {
            // SAFETY: the record or register is mapped.
            waiting.am_first().then(|| unsafe {
                match self.format().acknowledgement(rings, consumed) {
                    Notice::Record(value) => {
                        store_to_device(rings.completion_doorbell.cast(), value)
                    }
                    Notice::Register(value) => {
                        store_to_device(rings.completion_doorbell.cast(), value)
                    }
                }
            })
        });
        // The NIC hears of the room before it gets the entries that need it.
        fence_device();
    }

    /// Waits until `count` entries are complete.
    #[inline(never)]
    pub fn await_completed(self, count: u64) -> Result<()> {
        let pair = self.pair();
        let depth = pair.rings().depth.into();
        self.wait(count, || match pair.completed() {
            known if known >= count => Some(Ok(())),
            // Those at the front of the line poll. A whole grid would fill the bus.
            known if count - known > depth => None,
            _ => self.poll().map(|known| (known >= count).then_some(())).transpose(),
        })?
    }

    /// Waits for every entry that has a ticket.
    #[inline(always)]
    pub(crate) fn await_all(self) -> Result<()> {
        let pair = self.pair();
        let completed = pair.completed();
        let reserved = pair.reserved(completed);
        if reserved == completed { Ok(()) } else { self.await_completed(reserved) }
    }
}
