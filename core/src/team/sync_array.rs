//! How an active set meets, in two words of the user's sync array.
//!
//! The members form a tree. Each counts its children's arrivals in one word and is released through
//! the other, and puts a word back to its idle value before anyone can next write to it. So one
//! array serves any number of meetings in a row. A release carries the tag, for the child to compare.

use oxshmem_arch::{AtomicOp, Group, Thread, fence_release};

use super::{Tag, Team};
use crate::context::Context;
use crate::{Fault, Result, Sym, Transport};

const CHILDREN: u32 = 16;
/// `SHMEM_SYNC_VALUE`.
const IDLE: u32 = u32::MAX;

impl<T: Transport> Context<T> {
    /// Meets the other members, who then see all that this PE stored before.
    #[inline]
    pub(crate) unsafe fn meet_on_sync_array(
        &self,
        group: impl Group,
        team: &Team,
        tag: Tag,
    ) -> Result<()> {
        let arrivals = team.state.cast::<u32>();
        let (release, flag) = (arrivals.add(1), tag.flag(0));
        let first_child = team.rank * CHILDREN + 1;
        let children = first_child..team.size().min(first_child + CHILDREN);
        // SAFETY: the caller vouches for the array, and the PEs are members.
        self.on_leader(group, tag.operation, || unsafe {
            if !children.is_empty() {
                let only_child = (children.len() == 1).then(|| team.pe(first_child));
                self.take(arrivals, children.len() as u32, tag, only_child, |_| None)?;
            }
            if team.rank > 0 {
                let parent = team.pe((team.rank - 1) / CHILDREN);
                // Publishes this PE's stores, its children's, and the word just made idle.
                fence_release();
                self.transport.notify(arrivals, AtomicOp::Add(1), parent)?;
                let mismatch =
                    |theirs| (theirs != 0 && theirs != flag).then(|| tag.mismatch(parent, theirs));
                self.take(release, flag, tag, Some(parent), mismatch)?;
            }
            // Passes on what the whole set has published.
            fence_release();
            children.into_iter().try_for_each(|child| {
                self.transport.notify(release, AtomicOp::Add(flag), team.pe(child))
            })?;
            self.transport.progress();
            Ok(())
        })
    }

    /// Waits until `total` has been added to `word`, and makes it idle again. `judge` may find fault
    /// with what has been added so far.
    #[inline(always)]
    unsafe fn take(
        &self,
        word: Sym<u32>,
        total: u32,
        tag: Tag,
        peer: Option<u32>,
        judge: impl Fn(u32) -> Option<Fault>,
    ) -> Result<()> {
        // SAFETY: the caller's promise. The fetching form is complete when it returns.
        unsafe {
            let added = || self.acquire(word).wrapping_sub(IDLE);
            self.watch.wait_unless(
                Thread,
                tag.subject(peer),
                || judge(added()),
                || {
                    self.transport.progress();
                    (added() == total).then_some(())
                },
            )?;
            self.atomic_swap(word, IDLE, self.my_pe()).map(drop)
        }
    }
}
