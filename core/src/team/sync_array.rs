//! How an active set meets, in two words of the user's sync array.
//!
//! The members form a tree. Each counts its children's arrivals in one word and is released through
//! the other, and puts a word back to its idle value before anyone can next write to it. So one
//! array serves any number of meetings in a row.

use oxshmem_arch::{AtomicOp, Group, Thread, fence_release};

use super::Team;
use crate::context::Context;
use crate::{Awaited, Operation, Result, Sym, Transport};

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
        operation: Operation,
    ) -> Result<()> {
        let arrivals = team.state.cast::<u32>();
        let release = arrivals.add(1);
        let first_child = team.rank * CHILDREN + 1;
        let children = first_child..team.size().min(first_child + CHILDREN);
        // SAFETY: the caller vouches for the array, and the PEs are members.
        self.on_leader(group, operation, || unsafe {
            if !children.is_empty() {
                let only_child = (children.len() == 1).then(|| team.pe(first_child));
                self.take_count(arrivals, children.len() as u32, only_child, operation)?;
            }
            if team.rank > 0 {
                let parent = team.pe((team.rank - 1) / CHILDREN);
                // Publishes this PE's stores, its children's, and the word just made idle.
                fence_release();
                self.transport.notify(arrivals, AtomicOp::Add(1), parent)?;
                self.take_count(release, 1, Some(parent), operation)?;
            }
            // Passes on what the whole set has published.
            fence_release();
            children.into_iter().try_for_each(|child| {
                self.transport.notify(release, AtomicOp::Add(1), team.pe(child))
            })?;
            self.transport.progress();
            Ok(())
        })
    }

    /// Waits until `word` has been added to `count` times, and makes it idle again.
    #[inline(always)]
    unsafe fn take_count(
        &self,
        word: Sym<u32>,
        count: u32,
        peer: Option<u32>,
        operation: Operation,
    ) -> Result<()> {
        let full = IDLE.wrapping_add(count);
        let awaited = Awaited { operation, peer, value: full.into() };
        // SAFETY: the caller's promise. The fetching form is complete when it returns.
        unsafe {
            self.wait_for(Thread, awaited, || (self.acquire(word) == full).then_some(()))?;
            self.atomic_swap(word, IDLE, self.my_pe()).map(drop)
        }
    }
}
