//! The lanes that make one call together.

use crate::keep_rolled;

/// The lanes that make a [`Group::shuffle`] together.
pub const SHUFFLE_LANES: u32 = 32;

/// The kinds of [`Group`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// One thread, whatever its neighbours do.
    Thread,
    /// A wavefront or warp.
    Wave,
    /// A workgroup or block.
    Workgroup,
}

/// Lanes that call an operation together, with equal arguments, and share its work.
///
/// [`Group::sync`], [`Group::all`] and [`Group::share`] each wait for every lane, and order the
/// lanes' memory accesses with each other.
pub trait Group: Copy {
    /// What kind of group this is.
    const SCOPE: Scope;
    /// Whether the group is one thread.
    const IS_THREAD: bool = matches!(Self::SCOPE, Scope::Thread);
    /// Whether its copies keep half as many loads in flight, to leave registers for the code around.
    const IS_LEAN: bool = false;

    /// This lane's number, from 0.
    fn rank(self) -> u32;

    /// The number of lanes.
    fn size(self) -> u32;

    /// Waits for every lane.
    fn sync(self);

    /// Whether every lane voted `true`.
    fn all(self, vote: bool) -> bool;

    /// The leader's `value`.
    fn share(self, value: u64) -> u64;

    /// The `value` of lane `from` among [`SHUFFLE_LANES`] neighbours, the first of which has a
    /// multiple of that as its rank. They all call; the group's other lanes need not.
    fn shuffle(self, value: u32, from: u32) -> u32;

    /// Whether all of those neighbours, or as many as the group has, voted `true`. It orders nothing.
    fn all_neighbours(self, vote: bool) -> bool;

    /// Called between the polls of a wait, for lanes that take turns on one thread.
    #[inline(always)]
    fn let_others_run(self) {}

    /// This group's number among those that share its collectives' work, and how many they are.
    #[inline(always)]
    fn place_in_crew(self) -> (u32, u32) {
        (0, 1)
    }

    /// Whether this is lane 0.
    #[inline(always)]
    fn is_leader(self) -> bool {
        self.rank() == 0
    }

    /// Calls `visit` with this lane's share of `0..count`.
    #[inline(always)]
    fn for_each(self, count: usize, mut visit: impl FnMut(usize)) {
        let mut index = self.rank() as usize;
        while index < count {
            index = keep_rolled(index);
            visit(index);
            index += self.size() as usize;
        }
    }

    /// As [`Group::for_each`], stopping at this lane's first error.
    #[inline(always)]
    fn try_for_each<E>(
        self,
        count: usize,
        mut visit: impl FnMut(usize) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut index = self.rank() as usize;
        while index < count {
            index = keep_rolled(index);
            visit(index)?;
            index += self.size() as usize;
        }
        Ok(())
    }
}

/// One thread of the host or of a GPU.
#[derive(Clone, Copy, Debug)]
pub struct Thread;

impl Group for Thread {
    const SCOPE: Scope = Scope::Thread;

    #[inline(always)]
    fn rank(self) -> u32 {
        0
    }

    #[inline(always)]
    fn size(self) -> u32 {
        1
    }

    #[inline(always)]
    fn sync(self) {}

    #[inline(always)]
    fn all(self, vote: bool) -> bool {
        vote
    }

    #[inline(always)]
    fn share(self, value: u64) -> u64 {
        value
    }

    #[inline(always)]
    fn shuffle(self, value: u32, _from: u32) -> u32 {
        value
    }

    #[inline(always)]
    fn all_neighbours(self, vote: bool) -> bool {
        vote
    }
}
