//! Short reductions in teams that span nodes, and are too large for each member to write to all.
//!
//! Runs of 4 ranks are combined in their order, then runs of 4 of those, and so on. The total goes
//! back down the same way. The tree depends only on the team's size, so the bits of a result do too.

use oxshmem_arch::{Group, Packet, Thread, copy};

use super::letters::{Payloads, Piece, first_word, packs_into_pieces};
use super::reduce::Reduction;
use crate::context::Context;
use crate::team::{Mailbox, PIECE_BYTES, RADIX, Tag};
use crate::{Element, MAX_PES, Operator, Result, Team, Transport};

/// A parent has a child for each but the first of these at each level.
const BRANCHES: u32 = 4;
/// The port from the parent, after those from the children.
const DOWN_PORT: u32 = MAX_PES.ilog(BRANCHES) * (BRANCHES - 1);
const _: () = assert!(DOWN_PORT < RADIX, "a team above the radix has at least that many ports");
/// Longer payloads are better shared out among the members.
const MOST_BYTES: usize = 256;
/// What a slot of any team holds.
const MOST_ELEMENT_BYTES: usize = 32;

impl<T: Transport> Context<T> {
    /// Whether the team is large, and the payload short and in memory that the caller can load from.
    #[inline(always)]
    pub(super) fn is_for_tree<E>(&self, reduction: &Reduction<'_, E, impl Sized>) -> bool {
        let &Reduction { team, dest, count, .. } = reduction;
        !T::ALWAYS_DIRECT
            && packs_into_pieces::<E>()
            && size_of::<E>() <= MOST_ELEMENT_BYTES
            && team.spans_nodes()
            && team.size() > RADIX
            && (1..=MOST_BYTES).contains(&(count * size_of::<E>()))
            && self.direct(dest, self.my_pe()).is_some()
    }

    /// Combines every member's source into every member's destination.
    #[inline(always)]
    pub(super) unsafe fn reduce_by_tree<E: Element>(
        &self,
        group: impl Group,
        reduction: &Reduction<'_, E, impl Operator<E>>,
        tag: Tag,
    ) -> Result<()> {
        let &Reduction { team, operator, dest, source, count, .. } = reduction;
        let (dest, source) = (self.local(dest).cast::<u8>(), self.local(source).cast());
        let (bytes, unit) = (count * size_of::<E>(), size_of::<E>().max(PIECE_BYTES));
        let at_a_time = team.slot_payload() / unit * unit;
        let apply = |so_far: E, next: E| operator.apply(so_far, next);
        // SAFETY: the caller's promise; each part lies inside the destination, and fits a slot.
        unsafe {
            // A tree's letters could pass a member that is in another collective without meeting it.
            self.meet(group, team, tag)?;
            copy(group, dest, source, bytes);
            (0..bytes).step_by(at_a_time).try_for_each(|start| {
                let bytes = at_a_time.min(bytes - start);
                let part = Payloads { first: dest.add(start), step: 0, bytes };
                self.exchange(group, team, tag, |mailbox| match size_of::<E>() >= PIECE_BYTES {
                    true => up_and_down(group, team, mailbox, part, apply),
                    false => {
                        up_and_down(group, team, mailbox, part, |Piece(so_far), Piece(next)| {
                            Piece(so_far.zip(next, apply))
                        })
                    }
                })
            })
        }
    }
}

/// Replaces `part` with its total. Each lane keeps to its own units.
#[inline(always)]
unsafe fn up_and_down<G: Group, U: Element>(
    group: G,
    team: &Team,
    mailbox: &mut Mailbox<'_, impl Transport, G>,
    part: Payloads,
    combine: impl Fn(U, U) -> U,
) {
    const PORTS_IN_LEVEL: u32 = BRANCHES - 1;
    let distance_of = |port: u32| (port % PORTS_IN_LEVEL + 1) * BRANCHES.pow(port / PORTS_IN_LEVEL);
    let (rank, units) = (team.rank(), part.bytes.div_ceil(size_of::<U>()));
    // The lowest digit of a rank that is not zero tells which child it is, and at which level.
    let levels = if rank == 0 {
        (team.size() - 1).ilog(BRANCHES) + 1
    } else {
        rank.trailing_zeros() / BRANCHES.ilog2()
    };
    let children = levels * PORTS_IN_LEVEL;
    let up_port = (children + rank / BRANCHES.pow(levels) % BRANCHES).wrapping_sub(1);
    // From each child, to the parent, from the parent, and to each child, the largest first.
    Thread.for_each(2 * children as usize + 2, |step| {
        let step = step as u32;
        let (is_down, is_parent) = (step > children, step == children || step == children + 1);
        let port = if is_parent { up_port } else { step.min(2 * children + 1 - step) };
        if if is_parent { rank == 0 } else { rank + distance_of(port) >= team.size() } {
            return;
        }
        // Letters go ahead around the ring.
        let (slot, distance) = match is_down {
            true => (DOWN_PORT, distance_of(port)),
            false => (port, team.size() - distance_of(port)),
        };
        mailbox.aim(slot, distance);
        // SAFETY: the caller's promise.
        group.for_each(units, |unit| unsafe {
            let (unit, word) = (unit as u32, first_word::<U>(unit as u32));
            let own = part.load(0, unit);
            if is_down == is_parent {
                let theirs = mailbox.receive(0, word);
                part.store(0, unit, if is_down { theirs } else { combine(own, theirs) });
            } else if mailbox.is_sound() {
                mailbox.send(0, word, own);
            }
        });
    });
}
