//! Giving each member's part of a buffer to all the others, so that it enters each node once.
//!
//! A member puts its part to its own node, and on every other to its counterpart, the member at the
//! same place there. After a meeting the counterparts pass it on.

use core::ops::Range;

use oxshmem_arch::Group;

use crate::context::Context;
use crate::team::Tag;
use crate::{Completion, Result, Sym, Team, Transport};

impl<T: Transport> Context<T> {
    /// Whether this PE puts its part to `rank` itself.
    #[inline(always)]
    pub(super) fn spreads_to(&self, team: &Team, rank: u32) -> bool {
        let (me, mates) = (team.rank(), team.mates());
        T::ALWAYS_DIRECT || mates < 2 || rank / mates == me / mates || rank % mates == me % mates
    }

    /// Passes the parts of this PE's counterparts, which it holds in `held`, on to the `dest` of the
    /// other members of its node that `receive`, and meets them.
    #[allow(clippy::too_many_arguments)]
    #[inline(always)]
    pub(super) unsafe fn relay(
        &self,
        group: impl Group,
        team: &Team,
        tag: Tag,
        dest: Sym<u8>,
        held: Sym<u8>,
        part_of: impl Fn(u32) -> Range<usize>,
        receives: impl Fn(u32) -> bool,
    ) -> Result<()> {
        let (me, mates) = (team.rank(), team.mates());
        if T::ALWAYS_DIRECT || mates < 2 {
            return Ok(());
        }
        let leader = me - me % mates;
        for distance in (mates..team.size()).step_by(mates as usize) {
            let part = part_of(team.rank_after(distance));
            let (to, from) = (dest.add(part.start), self.local(held.add(part.start)));
            for mate in (leader..leader + mates).filter(|&mate| mate != me && receives(mate)) {
                // SAFETY: the caller's promise. The members of a node are mapped, so this is a copy.
                unsafe {
                    self.transport.put(
                        group,
                        to,
                        from,
                        part.len(),
                        team.pe(mate),
                        Completion::Blocking,
                    )?
                };
            }
        }
        // SAFETY: the caller's promise.
        unsafe { self.meet(group, team, tag) }
    }
}
