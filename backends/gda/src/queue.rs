//! The engine: reserve, write, ring, poll.
//!
//! Lanes of a wave that post to one queue pair at once form a *cohort*, which takes its tickets with
//! one atomic, gets one completion, and rings at most once. Cohorts write at the same time and
//! publish in the order of their tickets.
//!
//! A cohort that holds tickets waits only for the NIC and for earlier cohorts, and a wave sees one
//! cohort through before the next takes tickets. So lanes that run in step cannot deadlock.

use oxshmem_core::arch::{
    self, Lanes, Order, Quad, Word, fence_device, fence_release, keep_rolled, store_to_device,
};
use oxshmem_core::{Atomic, AtomicOp, Awaited, Fault, Operation, Result, Thread};

use crate::counter::{Spot, Wrapped};
use crate::format::{Encoding, Format, Notice, Position, Report, SLOT_BYTES};
use crate::lent::Lent;
use crate::link::{RESERVED_PERIOD, Tally};
use crate::{Link, Parts, QueuePair, Rings, Work};

/// However many cohorts follow each other, the doorbell rings within this many entries.
const MOST_UNANNOUNCED: u64 = 64;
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

/// What one lane posts.
#[derive(Clone, Copy)]
struct Posting<'a> {
    first: &'a Work,
    then: Option<&'a Work>,
    debt: Debt,
}

impl Queue {
    #[inline(always)]
    fn parts(&self) -> &Parts {
        // SAFETY: the link lives, and its parts never change.
        unsafe { &(*self.link).parts }
    }

    #[inline(always)]
    fn pair(self) -> *mut QueuePair {
        self.parts().queue_pairs.wrapping_add(self.pe as usize)
    }

    #[inline(always)]
    fn rings(&self) -> &Rings {
        // SAFETY: the queue pair lives, and only its counters change.
        unsafe { &(*self.pair()).rings }
    }

    #[inline(always)]
    fn format(self) -> Format {
        Format::of(self.parts().provider)
    }

    #[inline(always)]
    pub(crate) fn depth(self) -> u64 {
        self.rings().depth.into()
    }

    /// The number of entries that are known to be complete. It acquires what they stored.
    #[inline(always)]
    pub(crate) fn completed(self) -> u64 {
        // SAFETY: the counter lives, and is only accessed whole.
        unsafe { u64::load(&raw const (*self.pair()).completed, Order::Ordered) }
    }

    /// The number of tickets that have been taken, given an earlier [`Queue::completed`].
    #[inline(always)]
    fn reserved(self, completed: u64) -> u64 {
        // SAFETY: as in `completed`.
        let word = unsafe { u64::load(&raw const (*self.pair()).reserved, Order::Relaxed) };
        Wrapped::of(word, RESERVED_PERIOD).above(completed)
    }

    #[inline(always)]
    fn wait<T>(self, value: u64, poll: impl FnMut() -> Option<T>) -> Result<T> {
        let awaited = Awaited { operation: Operation::Transfer, peer: Some(self.pe), value };
        self.parts().watch.wait(Thread, awaited, poll)
    }

    /// Sends `first`, and after it `then`. Both are complete once as many entries are as it returns.
    ///
    /// # Safety
    /// The NIC has both actions, and their local places stay registered until they are complete.
    #[inline(always)]
    pub unsafe fn post(self, first: &Work, then: Option<&Work>, debt: Debt) -> Result<u64> {
        // SAFETY: the caller's promise.
        unsafe { self.post_in_cohorts(first.into(), then.map(Lent::from), debt) }
    }

    #[inline(never)]
    unsafe fn post_in_cohorts(
        self,
        first: Lent<'_, Work>,
        then: Option<Lent<'_, Work>>,
        debt: Debt,
    ) -> Result<u64> {
        let (format, first, then) = (self.format(), first.get(), then.map(Lent::get));
        let entries = format.span(first) + then.map_or(0, |work| format.span(work));
        let pair = self.pair().addr() as u64;
        Lanes::until_each(|waiting| {
            let is_with_first = waiting.first(pair) == pair;
            let (before, _) = waiting.scan(if is_with_first { entries } else { 0 });
            let joins = is_with_first && before + entries <= self.rings().depth;
            let cohort = waiting.those(joins);
            // SAFETY: the caller's promise.
            joins.then(|| unsafe { self.post_as(cohort, Posting { first, then, debt }, entries) })
        })
    }

    #[inline(always)]
    unsafe fn post_as(self, cohort: Lanes, posting: Posting<'_>, entries: u32) -> Result<u64> {
        let (format, rings) = (self.format(), self.rings());
        let packets = |work: &Work| match format.abilities().has_packet_table {
            true => ((work.bytes - 1) >> rings.mtu.trailing_zeros()) + 1,
            false => 0,
        };
        let (entries_before, all_entries) = cohort.scan(entries);
        let (packets_before, all_packets) =
            cohort.scan(packets(posting.first) + posting.then.map_or(0, packets));

        let (mut word, mut start, mut room) = (0, 0, Ok(()));
        if cohort.am_first() {
            let taken =
                u64::from(all_packets).wrapping_mul(RESERVED_PERIOD) + u64::from(all_entries);
            let completed = self.completed();
            // SAFETY: as in `completed`.
            word = unsafe { u64::apply(&raw mut (*self.pair()).reserved, AtomicOp::Add(taken)) };
            start = Wrapped::of(word, RESERVED_PERIOD).above(completed);
            let needed = (start + u64::from(all_entries)).saturating_sub(self.depth());
            if needed > completed {
                room = self.await_completed(needed);
            }
        }
        self.agree(cohort, room)?;
        let (word, start) = (cohort.first(word), cohort.first(start));
        let end = start + u64::from(all_entries);

        let (mut work, mut part, mut header) = (posting.first, 0, 0);
        let mut packet = (word.wrapping_sub(start) / RESERVED_PERIOD) as u32 + packets_before;
        let mut index = 0;
        while index < entries {
            index = keep_rolled(index as usize) as u32;
            let ticket = start + u64::from(entries_before + index);
            let position = Position { ticket, part, is_signalled: ticket + 1 == end };
            // SAFETY: the ticket is this lane's, and the entry that had its place is complete.
            header = unsafe { self.write(work, position, packet, packets(work)) };
            (index, part) = (index + 1, part + 1);
            if part == format.span(work) {
                (packet, part) = (packet + packets(work), 0);
                work = posting.then.unwrap_or(work);
            }
        }

        let owes = [Debt::Quiet, Debt::Fence].map(|debt| cohort.any(posting.debt >= debt));
        // The last lane's fences then cover all the entries.
        cohort.sync();
        let published =
            if cohort.am_last() { self.publish(start, end, header, owes) } else { Ok(()) };
        self.agree(cohort, published).map(|()| end)
    }

    /// Waits for all of `cohort`, and fails on all if one has. Every fault here is the job's.
    #[inline(always)]
    fn agree(self, cohort: Lanes, result: Result<()>) -> Result<()> {
        cohort.sync();
        match cohort.any(result.is_err()) {
            true => self.parts().watch.board().fault().map_or(result, Err),
            false => Ok(()),
        }
    }

    /// Writes one entry, and returns its first word.
    #[inline(always)]
    unsafe fn write(self, work: &Work, position: Position, packet: u32, packets: u32) -> u64 {
        let (format, rings, ticket) = (self.format(), self.rings(), position.ticket);
        let (words, abilities) = (format.entry(rings, work, position), format.abilities());
        let slots = rings.send_bytes / SLOT_BYTES;
        let first = Spot::of(ticket * u64::from(abilities.slots), slots).index;
        let store = |slot: u32, pair: [u64; 2]| {
            let index = if first + slot < slots { first + slot } else { first + slot - slots };
            // SAFETY: the caller's promise. Any 16 bytes are a quad.
            unsafe {
                let quad = core::mem::transmute::<[u64; 2], Quad>(pair);
                arch::Packet::store(quad, rings.send.add((index * SLOT_BYTES) as usize));
            }
        };
        store(1, [words[2], words[3]]);
        store(2, [words[4], words[5]]);
        if abilities.slots > 3 {
            store(3, [words[6], words[7]]);
        }
        if abilities.reads_ahead {
            // The rest of the entry, and its data, are there before its first slot says so.
            fence_device();
        }
        store(0, [words[0], words[1]]);
        if abilities.has_packet_table {
            let row = Spot::of(ticket, rings.msn_entries).index as usize;
            let value = format.packet_row(rings, ticket, packet, packets);
            // SAFETY: the table has a row for every entry that is under way.
            unsafe { Word::store(rings.msn_table.add(row), value, Order::Relaxed) };
        }
        words[0]
    }

    /// Hands the written entries `start..end` to the NIC, in their turn.
    #[inline(always)]
    fn publish(self, start: u64, end: u64, last_header: u64, owes: [bool; 2]) -> Result<()> {
        let (format, rings) = (self.format(), self.rings());
        // SAFETY: the counters and the tally live and are only accessed whole. The registers are
        // mapped, and one cohort at a time has the turn.
        unsafe {
            let published = &raw mut (*self.pair()).published;
            let is_turn = || (u64::load(published, Order::Ordered) == start).then_some(());
            let mut is_left_to_next = false;
            if is_turn().is_none() {
                // Whoever rings for these entries, they are there first.
                fence_device();
                self.wait(start, is_turn)?;
                // A later cohort that has room is about to publish, and need wait for nothing else.
                let completed = self.completed();
                is_left_to_next = (end + 1..=completed + self.depth())
                    .contains(&self.reserved(completed))
                    && start / MOST_UNANNOUNCED == end / MOST_UNANNOUNCED;
            }
            if !is_left_to_next {
                if let Some(count) = format.record(end) {
                    store_to_device(rings.record, count);
                }
                store_to_device(rings.doorbell, format.doorbell(rings, end, last_header));
                // The doorbell has left this processor before the next cohort's can.
                fence_device();
            }
            // An update, so that the next cohort also acquires from those before this one.
            u64::post(published, AtomicOp::Add(end - start));
            let tally = self.tally();
            for (column, _) in owes.into_iter().enumerate().filter(|&(_, owes)| owes) {
                u64::post((&raw mut (*tally).owed).cast::<u64>().add(column), AtomicOp::Add(1));
            }
        }
        Ok(())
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
        let (format, rings, pair) = (self.format(), self.rings(), self.pair());
        // SAFETY: the counters and the ring live, and are only accessed as whole words.
        unsafe {
            let (consumed, completed) = (&raw mut (*pair).consumed, &raw mut (*pair).completed);
            let first = u64::load(consumed, Order::Ordered);
            let (mut next, mut latest) = (first, None);
            while first & ACKNOWLEDGING == 0 && next - first < self.depth() {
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
            let mut known = self.completed();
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
                self.acknowledge(next);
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
    unsafe fn acknowledge(self, consumed: u64) {
        let rings = self.rings();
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
        self.wait(count, || match self.completed() {
            known if known >= count => Some(Ok(())),
            // Those at the front of the line poll. A whole grid would fill the bus.
            known if count - known > self.depth() => None,
            _ => self.poll().map(|known| (known >= count).then_some(())).transpose(),
        })?
    }

    /// Waits for every entry that has a ticket.
    #[inline(always)]
    pub(crate) fn await_all(self) -> Result<()> {
        let completed = self.completed();
        let reserved = self.reserved(completed);
        if reserved == completed { Ok(()) } else { self.await_completed(reserved) }
    }
}
