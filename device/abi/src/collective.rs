//! Collectives.

use oxshmem_kernels::arch::Word;
use oxshmem_kernels::{Block, Element, Group, Result, Team, Transport};

use crate::code::{ERROR, Reduction, SUCCESS};
use crate::{ContextHandle, State, TeamHandle};

/// Runs `collective` on `team`, unless that is the invalid one.
#[inline(always)]
pub(crate) unsafe fn on_team(
    state: &State<impl Transport>,
    team: TeamHandle,
    collective: impl FnOnce(&Team) -> Result<()>,
) -> i32 {
    let Some(index) = team.index() else { return ERROR };
    // SAFETY: the caller's promise.
    state.check(collective(&unsafe { state.team_at(index) }));
    SUCCESS
}

/// Completes a context's operations, and waits for all members.
#[inline(always)]
pub unsafe fn barrier(
    state: &State<impl Transport>,
    group: impl Group,
    _: ContextHandle,
    team: TeamHandle,
) {
    // SAFETY: the caller's promise.
    unsafe { on_team(state, team, |team| state.device.barrier(group, team)) };
}

/// Waits for all members.
#[inline(always)]
pub unsafe fn sync(state: &State<impl Transport>, group: impl Group, team: TeamHandle) {
    // SAFETY: the caller's promise.
    unsafe { on_team(state, team, |team| state.device.sync(group, team)) };
}

macro_rules! movements {
    ($($(#[$doc:meta])* $name:ident($($root:ident)?);)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub unsafe fn $name(
            state: &State<impl Transport>,
            group: impl Group,
            team: TeamHandle,
            dest: *mut u8,
            source: *const u8,
            bytes: usize,
            $($root: i32,)?
        ) -> i32 {
            let (dest, source) = (state.sym::<u8>(dest), state.sym(source));
            // SAFETY: the caller's promise.
            unsafe {
                on_team(state, team, |team| state.device.$name(group, team, dest, source, bytes $(, $root as u32)?))
            }
        }
    )*};
}

movements! {
    /// Copies the root's bytes to every member.
    broadcast(root);
    /// Gathers every member's bytes on every member.
    fcollect();
    /// Sends each member a block of its own.
    alltoall();
}

/// As [`alltoall`], with a length and a place, in elements of `size` bytes, for each block.
#[inline(always)]
pub unsafe fn alltoallv(
    state: &State<impl Transport>,
    group: impl Group,
    team: TeamHandle,
    dest: *mut u8,
    dest_counts: *const usize,
    dest_starts: *const usize,
    source: *const u8,
    source_counts: *const usize,
    source_starts: *const usize,
    size: usize,
) {
    // SAFETY: the caller's promise; each array has an entry for each member.
    unsafe {
        let blocks = |starts: *const usize, counts: *const usize| {
            move |rank: u32| Block {
                start: starts.add(rank as usize).read() * size,
                count: counts.add(rank as usize).read() * size,
            }
        };
        let (received, sent) =
            (blocks(dest_starts, dest_counts), blocks(source_starts, source_counts));
        let (dest, source) = (state.sym::<u8>(dest), state.sym(source));
        on_team(state, team, |team| {
            state.device.alltoallv(group, team, dest, received, source, sent)
        });
    }
}

macro_rules! reductions {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub unsafe fn $name<W: Word + Element>(
            state: &State<impl Transport>,
            group: impl Group,
            team: TeamHandle,
            dest: *mut u8,
            source: *const u8,
            count: usize,
            operator: i32,
            number: i32,
        ) -> i32 {
            let (dest, source) = (state.sym::<W>(dest), state.sym(source));
            let reduction = Reduction { operator, number };
            // SAFETY: the caller's promise.
            unsafe { on_team(state, team, |team| state.device.$name(group, team, reduction, dest, source, count)) }
        }
    )*};
}

reductions! {
    /// Combines every member's elements on every member.
    reduce;
    /// Combines block `i` of every member on rank `i`.
    reduce_scatter;
}
