//! The sending side of a queue pair: reserve, write, ring.
//!
//! Lanes of a wave that post to one queue pair at once form a *cohort*, which takes its tickets with
//! one atomic, gets one completion, and rings at most once. Cohorts write at the same time and
//! publish in the order of their tickets.
//!
//! A cohort that holds tickets waits only for the NIC and for earlier cohorts, and a wave sees one
//! cohort through before the next takes tickets. So lanes that run in step cannot deadlock.

use oxshmem_core::arch::{
    self, Lanes, Order, Quad, Word, fence_device, keep_rolled, store_to_device,
};
use oxshmem_core::{Atomic, AtomicOp, Result};

use crate::counter::{Spot, Wrapped};
use crate::format::{Encoding, Format, Position, SLOT_BYTES};
use crate::lent::Lent;
use crate::link::{RESERVED_PERIOD, Tally};
use crate::queue::Pair;
use crate::{Debt, Queue, Rings, Work};

/// However many cohorts follow each other, the doorbell rings within this many entries.
const MOST_UNANNOUNCED: u64 = 64;

/// What one lane posts.
#[derive(Clone, Copy)]
struct Posting<'a> {
    first: &'a Work,
    then: Option<&'a Work>,
    debt: Debt,
}

/// A queue, with all that posting reads of it at hand.
struct Poster {
    queue: Queue,
    format: Format,
    pair: Pair,
    rings: Rings,
    tally: *mut Tally,
}

impl Queue {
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
        let pair = self.pair();
        let poster = Poster { queue: self, format, pair, rings: pair.rings(), tally: self.tally() };
        let pair = pair.0.addr() as u64;
        Lanes::until_each(|waiting| {
            let is_with_first = waiting.first(pair) == pair;
            let (before, _) = waiting.scan(if is_with_first { entries } else { 0 });
            let joins = is_with_first && before + entries <= poster.rings.depth;
            let cohort = waiting.those(joins);
            // SAFETY: the caller's promise.
            joins.then(|| unsafe { poster.post_as(cohort, Posting { first, then, debt }, entries) })
        })
    }
}

impl Poster {
    #[inline(always)]
    unsafe fn post_as(&self, cohort: Lanes, posting: Posting<'_>, entries: u32) -> Result<u64> {
        let (format, rings) = (self.format, &self.rings);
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
            let completed = self.pair.completed();
            // SAFETY: the counter lives, and is only accessed whole.
            word = unsafe { u64::apply(&raw mut (*self.pair.0).reserved, AtomicOp::Add(taken)) };
            start = Wrapped::of(word, RESERVED_PERIOD).above(completed);
            let needed = (start + u64::from(all_entries)).saturating_sub(u64::from(rings.depth));
            if needed > completed {
                room = self.queue.await_completed(needed);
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
    fn agree(&self, cohort: Lanes, result: Result<()>) -> Result<()> {
        cohort.sync();
        match cohort.any(result.is_err()) {
            true => self.queue.parts().watch.board().fault().map_or(result, Err),
            false => Ok(()),
        }
    }

    /// Writes one entry, and returns its first word.
    #[inline(always)]
    unsafe fn write(&self, work: &Work, position: Position, packet: u32, packets: u32) -> u64 {
        let (format, rings, ticket) = (self.format, &self.rings, position.ticket);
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
    fn publish(&self, start: u64, end: u64, last_header: u64, owes: [bool; 2]) -> Result<()> {
        let (format, rings) = (self.format, &self.rings);
        // SAFETY: the counters and the tally live and are only accessed whole. The registers are
        // mapped, and one cohort at a time has the turn.
        unsafe {
            let published = &raw mut (*self.pair.0).published;
            let is_turn = || (u64::load(published, Order::Ordered) == start).then_some(());
            let mut is_left_to_next = false;
            if is_turn().is_none() {
                // Whoever rings for these entries, they are there first.
                fence_device();
                self.queue.wait(start, is_turn)?;
                // A later cohort that has room is about to publish, and need wait for nothing else.
                let completed = self.pair.completed();
                is_left_to_next = (end + 1..=completed + u64::from(rings.depth))
                    .contains(&self.pair.reserved(completed))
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
            for (column, _) in owes.iter().enumerate().filter(|&(_, &owes)| owes) {
                u64::post(
                    (&raw mut (*self.tally).owed).cast::<u64>().add(column),
                    AtomicOp::Add(1),
                );
            }
        }
        Ok(())
    }
}
