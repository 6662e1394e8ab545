//! How a team that spans nodes meets, sending few messages between them.
//!
//! The members of each node report to its first member. Those leaders meet among themselves in a
//! few rounds, and then each releases its node.

use oxshmem_arch::{Group, Thread, fence_release, keep_rolled};

use super::mailbox::{Mailbox, RADIX};
use super::{Tag, Team};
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
        // SAFETY: the caller's promise.
        unsafe {
            let mut mailbox = self.open_mailbox(group, team, tag);
            if group.is_leader() {
                pass_word(team, &mut mailbox);
            }
            mailbox.close()
        }
    }
}

/// A run of letters that a member writes or waits for.
#[derive(Clone, Copy)]
struct Round {
    is_telling: bool,
    count: u32,
    /// The first peer is this many ranks ahead, around the ring, and each further one `step` more.
    ahead: u32,
    step: u32,
    first_port: u32,
    port_step: u32,
}

/// Round `index` of this member's part in a meeting: it hears its children, exchanges letters with
/// its parent or with other leaders, and releases its children.
#[inline(always)]
fn round(team: &Team, index: u32) -> Option<Round> {
    let (size, mates) = (team.size(), team.mates());
    let (place, nodes) = (team.rank % mates, size / mates);
    let exchanges = if place > 0 { 1 } else { (nodes - 1).ilog(LEADER_RADIX) + 1 };
    let first_child = place * CHILDREN + 1;
    let from_children = Round {
        is_telling: false,
        count: mates.saturating_sub(first_child).min(CHILDREN),
        ahead: first_child - place,
        step: 1,
        first_port: 0,
        port_step: 1,
    };
    let (exchange, is_telling) = (index.wrapping_sub(1) / 2, index % 2 == 1);
    Some(if index == 0 {
        from_children
    } else if exchange >= exchanges {
        is_telling.then_some(Round {
            is_telling,
            first_port: RELEASE_PORT,
            port_step: 0,
            ..from_children
        })?
    } else if place > 0 {
        let first_port = if is_telling { (place - 1) % CHILDREN } else { RELEASE_PORT };
        let ahead = size - (place - (place - 1) / CHILDREN);
        Round { is_telling, count: 1, ahead, first_port, ..from_children }
    } else {
        let distance = mates << (LEADER_RADIX.ilog2() * exchange);
        let step = if is_telling { distance } else { size - distance };
        let count = ((size - 1) / distance).min(LEADER_RADIX - 1);
        let first_port = RELEASE_PORT + 1 + exchange * (LEADER_RADIX - 1);
        Round { is_telling, count, ahead: step, step, first_port, port_step: 1 }
    })
}

/// One loop, so that a kernel holds the code of a letter and of a wait once.
#[inline(always)]
unsafe fn pass_word<T: Transport, G: Group>(team: &Team, mailbox: &mut Mailbox<'_, T, G>) {
    let (size, mut index) = (team.size(), 0);
    while let Some(round) = round(team, keep_rolled(index) as u32) {
        let mut ahead = round.ahead;
        Thread.for_each(round.count as usize, |peer| {
            let distance = if round.is_telling { ahead } else { size - ahead };
            // A small team keeps to the slots of its letters, so that a member who is in a collective
            // with letters instead is found out.
            let port = round.first_port + peer as u32 * round.port_step;
            mailbox.aim(if size <= RADIX { distance - 1 } else { port }, distance);
            // SAFETY: the slot is part of each member's inbox.
            unsafe {
                if !round.is_telling {
                    mailbox.receive::<u32>(0, 0);
                } else if mailbox.is_sound() {
                    // A member that has heard from all publishes its stores, and those it has heard of.
                    fence_release();
                    mailbox.send(0, 0, 0u32);
                }
            }
            ahead += round.step;
            ahead -= if ahead >= size { size } else { 0 };
        });
        index += 1;
    }
}
