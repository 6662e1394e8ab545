//! Teams: who is in them, and how new ones are made.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use oxshmem_core::{Fault, PeSet, SplitError};

use crate::raw::{RawContext, RawTeam};
use crate::world::Shared;
use crate::{Context, Error, Result};

const IDLE: u64 = 0;
const BUSY: u64 = u64::MAX;

/// A set of PEs that run collectives together.
///
/// Every member makes the same collective calls in the same order, with the same buffers; PEs that
/// do not get an error. Different teams may be used by different threads at once.
pub struct Team {
    pub(crate) raw: RawTeam,
    /// The default context, in the team's numbering.
    pub(crate) context: Context,
    /// [`IDLE`], [`BUSY`], or the fault that left the members out of step for good.
    state: AtomicU64,
    owns_channel: bool,
}

impl Team {
    pub(crate) fn predefined(shared: Arc<Shared>, channel: usize, members: PeSet) -> Self {
        let raw =
            shared.channels.team(&shared.context, channel, members).expect("this PE is a member");
        Self::new(shared, raw, false)
    }

    fn new(shared: Arc<Shared>, raw: RawTeam, owns_channel: bool) -> Self {
        Self {
            raw,
            context: Context::new(shared, raw.members()),
            state: AtomicU64::new(IDLE),
            owns_channel,
        }
    }

    /// This PE's number in the team.
    #[inline]
    pub fn rank(&self) -> usize {
        self.raw.rank() as usize
    }

    /// The number of members.
    #[inline]
    pub fn size(&self) -> usize {
        self.raw.size() as usize
    }

    /// The rank in `other` of this team's member of rank `rank`, if it is in both.
    pub fn translate(&self, rank: usize, other: &Self) -> Option<usize> {
        let pe = self.context.target(rank).ok()?;
        Some(other.raw.members().rank_of(pe)? as usize)
    }

    /// A new context whose PE numbers are this team's ranks.
    pub fn context(&self) -> Result<Context> {
        let shared = &self.context.shared;
        Ok(Context::numbered(shared.clone(), self.raw.members(), shared.observer.next_context()))
    }

    /// The team of the `size` members of ranks `start`, `start + stride` and so on, or `None` on the
    /// other members. Collective. Members may name different teams, so long as those are disjoint.
    ///
    /// ```
    /// oxshmem::World::threads(4, |world| {
    ///     let same_parity = world.team().split_strided(world.my_pe() % 2, 2, 2)?.unwrap();
    ///     let pes = world.alloc_from(&[world.my_pe()])?;
    ///     same_parity.reduce(oxshmem::Sum, &pes, &pes)?;
    ///     assert_eq!(pes.to_vec(), [[0 + 2, 1 + 3][world.my_pe() % 2]]);
    ///     world.finalize()
    /// })?;
    /// # Ok::<(), oxshmem::Error>(())
    /// ```
    pub fn split_strided(&self, start: usize, stride: isize, size: usize) -> Result<Option<Self>> {
        let wanted = self.raw.members().subset(start as i64, stride as i64, size as i64);
        let shared = &self.context.shared;
        let made = self.collectively(|context, parent| {
            // SAFETY: every member calls, on the team that `collectively` reserves.
            match unsafe { shared.channels.split(context, parent, wanted) } {
                Err(SplitError::Fault(fault)) => Err(fault),
                made => Ok(made),
            }
        })?;
        wanted.ok_or(Error::NoSuchRanks { start, stride, size, team_size: self.size() })?;
        Ok(made?.map(|raw| Self::new(shared.clone(), raw, true)))
    }

    /// Lays the members out in rows of `width`, and returns this PE's row and its column. The last
    /// row may be short. Collective.
    pub fn split_2d(&self, width: usize) -> Result<(Self, Self)> {
        let width = width.min(self.size());
        let split = |start, stride: usize, size| {
            let team = self.split_strided(start, stride as isize, size)?;
            Ok::<_, Error>(team.expect("a PE is in its own row and column"))
        };
        // A width of 0 makes an empty row, which the split refuses.
        let column = self.rank().checked_rem(width).unwrap_or(0);
        let row_start = self.rank() - column;
        let row = split(row_start, 1, width.min(self.size() - row_start))?;
        Ok((row, split(column, width, (self.size() - column).div_ceil(width))?))
    }

    /// Runs a collective while no other thread uses the team.
    #[inline(always)]
    pub(crate) fn collectively<R>(
        &self,
        collective: impl FnOnce(&RawContext, &RawTeam) -> Result<R, Fault>,
    ) -> Result<R> {
        if let Err(state) = self.state.compare_exchange(IDLE, BUSY, Acquire, Acquire) {
            return Err(Fault::from_bits(state)
                .filter(|_| state != BUSY)
                .map_or(Error::TeamBusy, Error::Fault));
        }
        let result = collective(&self.context.raw, &self.raw);
        self.state.store(result.as_ref().map_or_else(|fault| fault.to_bits(), |_| IDLE), Release);
        Ok(result?)
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        // After a fault letters may still arrive, so the channel is never used again.
        if self.owns_channel && *self.state.get_mut() == IDLE {
            // SAFETY: the team came from a split, and this PE has finished its last collective.
            unsafe { self.context.shared.channels.release(&self.context.raw, self.raw) };
        }
    }
}
