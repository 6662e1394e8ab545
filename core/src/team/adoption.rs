//! Channels for active sets. Through its sync array a set takes two trips to meet and cannot send
//! letters, so a short collective takes four times as long as on a channel.

use core::sync::atomic::Ordering::Relaxed;

use oxshmem_arch::{Thread, store_shared};

use super::{Channels, MAX_TEAMS, RADIX, Team};
use crate::context::Context;
use crate::{Operation, Result, Transport};

/// The number of channels, after the [`MAX_TEAMS`] of splits, that [`Channels::adopt`] hands out.
pub const ADOPTED_SETS: usize = u64::BITS as usize;

impl Channels {
    /// A team with the members of the active set `set`, on a channel that it keeps for good. All
    /// members get `None` if no channel is free on them all, or if they are too many for letters.
    ///
    /// # Safety
    /// This is a collective of `set`. No other thread of this PE adopts meanwhile, and the memory of
    /// these channels has room for [`ADOPTED_SETS`] more.
    pub unsafe fn adopt(
        &self,
        context: &Context<impl Transport>,
        set: &Team,
    ) -> Result<Option<Team>> {
        if set.size() > RADIX {
            return Ok(None);
        }
        let mut free = !self.adopted.load(Relaxed);
        // SAFETY: the caller's promise. Peers read the note only between the meetings.
        unsafe {
            store_shared(context.local(set.note()), bytemuck::cast(free));
            context.rendezvous(Thread, set, Operation::Barrier, 0)?;
            for rank in 0..set.size() {
                free &= bytemuck::cast::<_, u64>(context.g(set.note(), set.pe(rank))?);
            }
            context.rendezvous(Thread, set, Operation::Barrier, 0)?;
            // A sync array is all ones again.
            store_shared(context.local(set.note()), [u32::MAX; 2]);
        }
        let Some(index) = free.checked_ilog2() else { return Ok(None) };
        self.adopted.fetch_or(1 << index, Relaxed);
        Ok(self.team(context, MAX_TEAMS + index as usize, set.members()))
    }
}
