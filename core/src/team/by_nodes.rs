//! How a team that spans nodes meets, sending few messages between them.
//!
//! The members of each node report to its first member. Those leaders meet among themselves in a
//! few rounds, and then each releases its node.

use oxshmem_arch::{Group, fence_release};

use super::Team;
use super::mailbox::{Mailbox, RADIX, Tag};
use crate::context::Context;
use crate::{Result, Transport};

/// The members of a node form a tree with this many children to a parent.
const CHILDREN: u32 = RADIX - 1;
/// Leaders write to one less than this in each round. A message costs about as much as a round.
const LEADER_RADIX: u32 = 4;
const RELEASE_PORT: u32 = CHILDREN;

/// The number of slots that a team above [`RADIX`] needs, on `nodes` nodes.
pub(super) fn ports(nodes: u32) -> u32 {
    RELEASE_PORT + 1 + (nodes.ilog(LEADER_RADIX) + 1) * (LEADER_RADIX - 1)
}

impl<T: Transport> Context<T> {
    /// Meets the other members, who then see all that this PE stored before.
    #[cfg_attr(unix, inline(never))]
    #[cfg_attr(not(unix), inline(always))]
    pub(crate) unsafe fn meet_by_nodes(
        &self,
        group: impl Group,
        team: &Team,
        tag: Tag,
    ) -> Result<()> {
        let mut mailbox = self.open_mailbox(group, team, tag);
        // SAFETY: the caller's promise.
        unsafe {
            if group.is_leader() {
                pass_word(team, &mut mailbox);
            }
            mailbox.close()
        }
    }
}

#[inline(always)]
unsafe fn pass_word<T: Transport, G: Group>(team: &Team, mailbox: &mut Mailbox<'_, T, G>) {
    let (me, size, mates) = (team.rank, team.size(), team.mates());
    // A small team keeps to the slots of its letters, so that a member who is in a collective with
    // letters instead is found out.
    let path = |from: u32, to: u32, port: u32| {
        let distance = if to > from { to - from } else { to + size - from };
        (if size <= RADIX { distance - 1 } else { port }, distance)
    };
    let tell = |mailbox: &mut Mailbox<'_, T, G>, to: u32, port: u32| {
        let (slot, distance) = path(me, to, port);
        // A member that has not heard from all must let nobody through.
        if mailbox.is_sound() {
            // Publishes this PE's stores, and those that it has heard of.
            fence_release();
            // SAFETY: the slot is part of a member's inbox.
            unsafe { mailbox.aim(slot, distance).send(0, 0, 0u32) }
        }
    };
    let hear = |mailbox: &mut Mailbox<'_, T, G>, from: u32, port: u32| {
        let (slot, distance) = path(from, me, port);
        // SAFETY: the slot is part of this PE's inbox.
        unsafe { mailbox.aim(slot, distance).receive::<u32>(0, 0) };
    };

    let place = me % mates;
    let (leader, first_child) = (me - place, place * CHILDREN + 1);
    let children = leader + first_child..leader + mates.min(first_child + CHILDREN);
    children.clone().zip(0..).for_each(|(child, port)| hear(mailbox, child, port));
    if place > 0 {
        let parent = leader + (place - 1) / CHILDREN;
        tell(mailbox, parent, (place - 1) % CHILDREN);
        hear(mailbox, parent, RELEASE_PORT);
    } else {
        let (mut distance, mut first_port) = (mates, RELEASE_PORT + 1);
        while distance < size {
            let peers = (1..LEADER_RADIX).map(|step| step * distance).take_while(|&it| it < size);
            let peers = peers.zip(first_port..);
            peers.clone().for_each(|(away, port)| tell(mailbox, team.rank_after(away), port));
            peers.for_each(|(away, port)| hear(mailbox, team.rank_before(away), port));
            (distance, first_port) = (distance * LEADER_RADIX, first_port + LEADER_RADIX - 1);
        }
    }
    children.for_each(|child| tell(mailbox, child, RELEASE_PORT));
}
