//! Collectives.
//!
//! Short payloads travel in the letters of one meeting. Longer ones take a meeting, after which
//! every member's buffers are ready, then transfers, then a meeting that completes them. So a
//! program needs no barrier of its own before or after a collective.

mod combine;
mod crew;
mod letters;
mod movement;
mod reduce;
mod reduce_unmapped;
mod spread;
mod tree;
mod whole_letters;

use core::ops::Range;

use oxshmem_arch::{Group, keep_rolled};

pub use crew::{Crew, portion};
pub(crate) use letters::{Payloads, Piece};
pub use movement::{Block, RootDest};
pub use reduce::Scan;

use crate::context::Context;
use crate::team::Tag;
use crate::{Operation, Result, Team, Transport};

/// This group's part of `count` elements, when the members share out the work on them.
#[inline(always)]
fn own_part<E>(group: impl Group, team: &Team, count: usize) -> Range<usize> {
    portion::<E>(group, crew::part_of::<E>(0..count, team.rank(), team.size()))
}

/// Whose memory the transfers between two meetings touch.
#[derive(Clone, Copy)]
struct Reach {
    /// Whether peers read or write this PE's.
    is_target: bool,
    /// Whether this PE writes to peers'.
    writes_peers: bool,
}

impl Reach {
    const ANY: Self = Self { is_target: true, writes_peers: true };
}

impl<T: Transport> Context<T> {
    /// Waits for all members, who then see this PE's earlier stores. Puts may still be under way.
    #[inline]
    pub unsafe fn sync(&self, group: impl Group, team: &Team) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.rendezvous(group, team, Operation::Barrier, 0) }
    }

    /// Completes this context's operations, and waits for all members.
    #[inline]
    pub unsafe fn barrier(&self, group: impl Group, team: &Team) -> Result<()> {
        self.drain(group)?;
        // SAFETY: the caller's promise.
        unsafe { self.sync(group, team) }
    }

    /// A [`Context::sync`] on behalf of `operation`, which fails unless all members pass the same
    /// `operation` and, with high probability, the same `argument`.
    #[inline(always)]
    pub unsafe fn rendezvous(
        &self,
        group: impl Group,
        team: &Team,
        operation: Operation,
        argument: usize,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.meet(group, team, Tag::new(operation, argument, 0)) }
    }

    #[inline]
    unsafe fn meet(&self, group: impl Group, team: &Team, tag: Tag) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            if !T::ALWAYS_DIRECT && team.mates() > 0 {
                self.meet_by_nodes(group, team, tag)
            } else if team.has_channel() {
                self.meet_on_channel(group, team, tag)
            } else {
                self.meet_on_sync_array(group, team, tag)
            }
        }
    }

    /// Makes sure that whoever hears from this PE has the data that it has put. A team of two saves
    /// the trip for a receipt, since its letter follows that data to the only other member.
    #[inline(always)]
    fn before_last_meeting(&self, group: impl Group, team: &Team) -> Result<()> {
        if T::ALWAYS_DIRECT || team.size() > 2 {
            return self.drain(group);
        }
        self.on_leader(group, Operation::Transfer, || self.transport.hand_over())
    }

    /// Runs `transfers` once every member has arrived, and returns once every member's are complete.
    #[inline(always)]
    unsafe fn between_meetings(
        &self,
        group: impl Group,
        team: &Team,
        tag: Tag,
        transfers: impl FnMut() -> Result<()>,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.between_meetings_with(group, team, tag, Reach::ANY, transfers) }
    }

    /// [`Context::between_meetings`], with only the fences that transfers of this `reach` need.
    #[inline(always)]
    unsafe fn between_meetings_with(
        &self,
        group: impl Group,
        team: &Team,
        tag: Tag,
        reach: Reach,
        mut transfers: impl FnMut() -> Result<()>,
    ) -> Result<()> {
        // A loop, so that a kernel holds the code of a meeting once.
        let mut meetings = 0;
        loop {
            meetings = keep_rolled(meetings);
            // SAFETY: the caller's promise.
            unsafe {
                if meetings > 0 || group.place_in_crew().0 == 0 {
                    let publishes = if meetings > 0 { reach.writes_peers } else { reach.is_target };
                    self.meet(group, team, tag.publishing(publishes))?;
                }
                if meetings > 0 {
                    return Ok(());
                }
                self.pass_gate(group, team, tag.operation)?;
                transfers().and(self.before_last_meeting(group, team))?;
                if !self.finishes_last(group, team) {
                    return Ok(());
                }
            }
            meetings += 1;
        }
    }
}
