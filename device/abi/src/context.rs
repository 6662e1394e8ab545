//! Contexts, teams and ordering.

use oxshmem_kernels::{Atomic, AtomicOp, Group, Thread, Transport, arch};

use crate::code::{ERROR, SUCCESS};
use crate::{ContextHandle, State, TeamHandle};

/// Takes a free slot of the pool, if there is one.
#[inline(always)]
unsafe fn take_slot(state: &State<impl Transport>) -> Option<u32> {
    // SAFETY: the pool is a count and `pool_size` flags.
    unsafe {
        let ahead = Atomic::apply(state.pool, AtomicOp::Add(1));
        if ahead >= state.pool_size {
            Atomic::post(state.pool, AtomicOp::Add(u32::MAX));
            return None;
        }
        // The count has reserved one, so the search ends.
        let mut slot = ahead;
        while Atomic::apply(state.pool.add(1 + slot as usize), AtomicOp::Swap(1)) != 0 {
            slot = if slot + 1 == state.pool_size { 0 } else { slot + 1 };
        }
        Some(slot)
    }
}

/// Makes a context on `team`. `created` may be the group's or each lane's own.
#[inline(always)]
pub unsafe fn create(
    state: &State<impl Transport>,
    group: impl Group,
    team: TeamHandle,
    created: *mut ContextHandle,
) -> i32 {
    // SAFETY: the caller's promise.
    unsafe {
        let handle = team.index().zip(state.team(team)).and_then(|(index, team)| {
            let taken = if group.is_leader() { take_slot(state) } else { None };
            let slot = u32::try_from(group.share(taken.map_or(u64::MAX, u64::from))).ok()?;
            Some(ContextHandle::new(slot, index, team.members()))
        });
        created.write(handle.unwrap_or(ContextHandle::INVALID));
        group.sync();
        if handle.is_some() { SUCCESS } else { ERROR }
    }
}

/// Completes a context's operations, and returns it to the pool.
#[inline(always)]
pub unsafe fn destroy(
    state: &State<impl Transport + Copy>,
    group: impl Group,
    context: ContextHandle,
) {
    let Some(slot) = context.slot().filter(|&slot| slot < state.pool_size) else { return };
    state.check(state.on(context).quiet(group));
    // SAFETY: the pool is a count and `pool_size` flags.
    unsafe {
        if group.is_leader()
            && Atomic::apply(state.pool.add(1 + slot as usize), AtomicOp::Swap(0)) != 0
        {
            Atomic::apply(state.pool, AtomicOp::Add(u32::MAX));
        }
    }
}

/// The team that numbers a context's PEs.
#[inline(always)]
pub fn team(_: &State<impl Transport>, context: ContextHandle) -> TeamHandle {
    context.team()
}

/// Orders a context's operations.
#[inline(always)]
pub fn fence(state: &State<impl Transport + Copy>, context: ContextHandle) {
    state.check(state.on(context).fence(Thread));
}

/// Completes a context's operations.
#[inline(always)]
pub fn quiet(state: &State<impl Transport + Copy>, context: ContextHandle) {
    state.check(state.on(context).quiet(Thread));
}

/// Orders this thread's own loads and stores for the whole system.
#[inline(always)]
pub fn threadfence_system(_: &State<impl Transport>) {
    arch::fence_sequential();
}

/// This PE's number.
#[inline(always)]
pub fn my_pe(state: &State<impl Transport>) -> i32 {
    state.device.my_pe() as i32
}

/// The number of PEs.
#[inline(always)]
pub fn n_pes(state: &State<impl Transport>) -> i32 {
    state.device.n_pes() as i32
}

/// This PE's rank in `team`, or -1.
#[inline(always)]
pub unsafe fn team_my_pe(state: &State<impl Transport>, team: TeamHandle) -> i32 {
    // SAFETY: the caller's promise.
    unsafe { state.team(team) }.map_or(-1, |team| team.rank() as i32)
}

/// The size of `team`, or -1.
#[inline(always)]
pub unsafe fn team_n_pes(state: &State<impl Transport>, team: TeamHandle) -> i32 {
    // SAFETY: the caller's promise.
    unsafe { state.team(team) }.map_or(-1, |team| team.size() as i32)
}

/// The rank in `to` of the PE that has `rank` in `from`, or -1.
#[inline(always)]
pub unsafe fn translate_pe(
    state: &State<impl Transport>,
    from: TeamHandle,
    rank: i32,
    to: TeamHandle,
) -> i32 {
    // SAFETY: the caller's promise.
    let teams = unsafe { state.team(from).zip(state.team(to)) };
    let found = teams.filter(|(from, _)| (rank as u32) < from.size());
    found
        .and_then(|(from, to)| to.members().rank_of(from.pe(rank as u32)))
        .map_or(-1, |rank| rank as i32)
}
