//! Teams: who is in them, and how new ones are made.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use oxshmem_core::{Fault, PeSet, SplitError};

use crate::raw::{RawContext, RawTeam};
use crate::world::Shared;
use crate::{Context, Error, Result};

const IDLE: u64 = 0;
const BUSY: u64 = u64::MAX;
/// Busy with the checks of a finalize, which is no mistake of a thread that wants the team.
const SETTLING: u64 = BUSY - 1;

/// The right to use a team: one of the states above, or the fault that left its members out of step.
#[derive(Default)]
pub(crate) struct Turn(AtomicU64);

impl Turn {
    #[inline(always)]
    fn take<R>(&self, taken: u64, work: impl FnOnce() -> Result<R, Fault>) -> Result<R> {
        while let Err(state) = self.0.compare_exchange(IDLE, taken, Acquire, Acquire) {
            if state != SETTLING {
                let fault = Fault::from_bits(state).filter(|_| state != BUSY);
                return Err(fault.map_or(Error::TeamBusy, Error::Fault));
            }
            std::thread::yield_now();
        }
        let result = work();
        self.0.store(result.as_ref().map_or_else(|fault| fault.to_bits(), |_| IDLE), Release);
        Ok(result?)
    }
}

/// The teams that run ahead, whose last broadcasts may be unchecked when the PE finalizes.
#[derive(Default)]
pub(crate) struct TeamsAhead(Mutex<Vec<(RawTeam, Arc<Turn>)>>);

impl TeamsAhead {
    fn teams(&self) -> MutexGuard<'_, Vec<(RawTeam, Arc<Turn>)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn note(&self, team: RawTeam, turn: &Arc<Turn>) {
        if team.runs_ahead() {
            self.teams().push((team, turn.clone()));
        }
    }

    /// Checks them all, but for those that another thread is using.
    pub(crate) fn settle(&self, context: &RawContext) -> Result<()> {
        self.teams().iter().try_for_each(|(team, turn)| {
            // SAFETY: the turn reserves the team.
            match turn.take(SETTLING, || unsafe { context.settle(team) }) {
                Err(Error::TeamBusy) => Ok(()),
                settled => settled,
            }
        })
    }
}

/// A set of PEs that run collectives together.
///
/// Every member makes the same collective calls in the same order, with the same buffers; PEs that
/// do not get an error. Different teams may be used by different threads at once.
///
/// Dropping a team is local. If its last calls were short broadcasts, it waits until the other members
/// have entered those.
pub struct Team {
    pub(crate) raw: RawTeam,
    /// The default context, in the team's numbering.
    pub(crate) context: Context,
    turn: Arc<Turn>,
    owns_channel: bool,
}

impl Team {
    pub(crate) fn predefined(shared: Arc<Shared>, channel: usize, members: PeSet) -> Self {
        let raw =
            shared.channels.team(&shared.context, channel, members).expect("this PE is a member");
        Self::new(shared, raw, false)
    }

    fn new(shared: Arc<Shared>, raw: RawTeam, owns_channel: bool) -> Self {
        let turn = Arc::default();
        shared.ahead.note(raw, &turn);
        Self { raw, context: Context::new(shared, raw.members()), turn, owns_channel }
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
        self.turn.take(BUSY, || collective(&self.context.raw, &self.raw))
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        let Context { shared, raw: context, .. } = &self.context;
        let mut ahead = shared.ahead.teams();
        let listed = ahead.iter().position(|(_, turn)| Arc::ptr_eq(turn, &self.turn));
        listed.inspect(|&index| drop(ahead.swap_remove(index)));
        drop(ahead);
        // SAFETY: `collectively` reserves the team.
        if self.collectively(|context, team| unsafe { context.settle(team) }).is_err() {
            // Letters may still arrive, so the channel is never used again. Finalizing tells the fault.
            shared.ahead.note(self.raw, &self.turn);
        } else if self.owns_channel {
            // SAFETY: the team came from a split, and this PE has settled its last collective.
            unsafe { shared.channels.release(context, self.raw) };
        }
    }
}
