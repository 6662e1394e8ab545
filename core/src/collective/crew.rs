//! Several groups of one PE that share the work of a collective.
//!
//! The first group meets the other members and then opens a gate for the rest. Each group moves its
//! portion, and the last to finish meets the members again. Both words are back at zero by then, so
//! the host keeps no state, and a captured launch can be replayed.

use core::marker::PhantomData;
use core::ops::Range;

use oxshmem_arch::{Atomic, AtomicOp, Group, Order, Scope, Thread, Word, fence_within_pe};

use super::combine::{Combine, Results};
use crate::context::Context;
use crate::{Awaited, Operation, Or, Result, Sym, Team, Transport};

/// Group `index` of `count` that all call one broadcast, fcollect, alltoall, reduction or scan, on
/// a team with a channel whose members are all mapped. The call is complete when all have returned.
///
/// They wait for group 0, so it must get to run while they do.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Crew<G> {
    pub group: G,
    pub index: u32,
    pub count: u32,
}

/// `group`, for the copies inside a collective.
#[inline(always)]
pub(super) fn lean<G: Group>(group: G) -> Crew<G> {
    let (index, count) = group.place_in_crew();
    Crew { group, index, count }
}

impl<G: Group> Group for Crew<G> {
    const SCOPE: Scope = G::SCOPE;
    // A workgroup has the lanes to make up for it, and would otherwise spill registers.
    const IS_LEAN: bool = matches!(G::SCOPE, Scope::Workgroup);

    #[inline(always)]
    fn rank(self) -> u32 {
        self.group.rank()
    }

    #[inline(always)]
    fn size(self) -> u32 {
        self.group.size()
    }

    #[inline(always)]
    fn sync(self) {
        self.group.sync();
    }

    #[inline(always)]
    fn all(self, vote: bool) -> bool {
        self.group.all(vote)
    }

    #[inline(always)]
    fn share(self, value: u64) -> u64 {
        self.group.share(value)
    }

    #[inline(always)]
    fn shuffle(self, value: u32, from: u32) -> u32 {
        self.group.shuffle(value, from)
    }

    #[inline(always)]
    fn all_neighbours(self, vote: bool) -> bool {
        self.group.all_neighbours(vote)
    }

    #[inline(always)]
    fn let_others_run(self) {
        self.group.let_others_run();
    }

    #[inline(always)]
    fn place_in_crew(self) -> (u32, u32) {
        (self.index, self.count)
    }
}

/// Part `index` of `parts` of a range of elements. Parts start at multiples of 128 bytes from the
/// range's start, where the size of an element allows.
#[inline(always)]
pub(super) fn part_of<E>(range: Range<usize>, index: u32, parts: u32) -> Range<usize> {
    let unit = (128 / size_of::<E>().max(1)).max(1);
    let part = (range.end - range.start).div_ceil(parts as usize).next_multiple_of(unit);
    let start = range.end.min(range.start + part * index as usize);
    start..range.end.min(start + part)
}

/// This group's share of a range of elements that its crew works on.
#[inline(always)]
pub fn portion<E>(group: impl Group, range: Range<usize>) -> Range<usize> {
    match group.place_in_crew() {
        (_, 1) => range,
        (index, count) => part_of::<E>(range, index, count),
    }
}

impl<T: Transport> Context<T> {
    /// Loads `bytes` of `source` on `root` once, and stores them to `dest` on the other members, and
    /// on the root if `to_root`. Returns `false` instead where plain transfers do as well.
    #[inline(always)]
    pub(super) unsafe fn fan_out(
        &self,
        group: impl Group,
        team: &Team,
        [dest, source]: [Sym<u8>; 2],
        bytes: usize,
        root: u32,
        to_root: bool,
    ) -> bool {
        // Only a crew is bound by the memory's bandwidth, and the code would weigh on other kernels.
        if group.place_in_crew().1 == 1 || !(dest.offset() ^ source.offset()).is_multiple_of(16) {
            return false;
        }
        let row = |address, rank| self.direct::<u8>(address, team.pe(rank)).unwrap_or_default();
        let after_root = |index| match root + 1 + index {
            rank if rank >= team.size() => rank - team.size(),
            rank => rank,
        };
        let copies = Combine {
            group,
            operator: Or,
            rows: 1,
            count: bytes,
            source: |_| row(source, root).cast_const(),
            dest: |index| row(dest, after_root(index)),
            results: Results::Total(0..team.size() - u32::from(!to_root)),
            element: PhantomData::<u8>,
        };
        // SAFETY: the caller's promise; a crew's members are all mapped.
        unsafe { copies.apply() };
        true
    }

    /// Holds the other groups until the first arrives here. They then see all that it has seen.
    #[inline(always)]
    pub(super) unsafe fn pass_gate(
        &self,
        group: impl Group,
        team: &Team,
        operation: Operation,
    ) -> Result<()> {
        let (index, count) = group.place_in_crew();
        if count == 1 {
            return Ok(());
        }
        let gate = self.local(team.crew_words());
        // SAFETY: the gate is part of the team's channel.
        self.on_leader(group, operation, || unsafe {
            if index == 0 {
                // Passes on what this group has acquired from the members.
                fence_within_pe();
                Word::store(gate, 1, Order::Relaxed);
                return Ok(());
            }
            self.wait_for(Thread, Awaited { operation, peer: None, value: 1 }, || {
                (Word::load(gate, Order::Ordered) != 0).then_some(())
            })
        })
    }

    /// Whether this is the crew's last group to arrive here, which then sees the stores of all.
    #[inline(always)]
    pub(super) unsafe fn finishes_last(&self, group: impl Group, team: &Team) -> bool {
        let (_, count) = group.place_in_crew();
        if count == 1 {
            return true;
        }
        let gate = self.local(team.crew_words());
        group.sync();
        // SAFETY: the counter follows the gate, and no other group is left to use either.
        let is_last = group.is_leader()
            && unsafe {
                // Publishes the group's stores to the last one, whose meeting passes them on.
                fence_within_pe();
                let is_last = Atomic::apply(gate.add(1), AtomicOp::Add(1)) == count - 1;
                if is_last {
                    // Acquires what the others published.
                    Word::load(gate.add(1), Order::Ordered);
                    Word::store(gate.cast::<u64>(), 0, Order::Relaxed);
                }
                is_last
            };
        !group.all(!is_last)
    }
}
