//! Contexts, ordering, and the numbers of PEs. On the host, all contexts share one stream of
//! operations and differ only in how they number PEs.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use oxshmem_abi::code::{ERROR, SUCCESS};
use oxshmem_abi::{ContextHandle, TeamHandle};

use super::session::{current, session, settled};
use crate::call::Call;
use crate::context::{self, DefaultContext};

/// Makes handles differ. It lies beyond the slots of the kernels' pool.
static NEXT_SLOT: AtomicU32 = AtomicU32::new(0);
const FIRST_SLOT: u32 = 1 << 30;

pub unsafe fn create(team: TeamHandle, created: *mut ContextHandle, call: Call) -> i32 {
    let made = team.index().zip(session(call).teams.find(team, call)).map(|(index, team)| {
        let slot = FIRST_SLOT + NEXT_SLOT.fetch_add(1, Relaxed) % FIRST_SLOT;
        ContextHandle::new(slot, index, team.host().raw().members())
    });
    // SAFETY: the program vouches for the pointer.
    unsafe { created.write(made.unwrap_or(ContextHandle::INVALID)) };
    if made.is_some() { SUCCESS } else { ERROR }
}

pub fn destroy(context: ContextHandle, call: Call) {
    if current().is_some() {
        quiet(context, call);
    }
}

pub fn team(context: ContextHandle, _: Call) -> TeamHandle {
    context.team()
}

/// Operations on a GPU heap are complete when they return, so this is for kernels and the host heap.
pub fn fence(_: ContextHandle, call: Call) {
    settled(call);
    context::fence(DefaultContext, call);
}

#[inline(always)]
pub fn quiet(_: ContextHandle, call: Call) {
    settled(call);
    context::quiet(DefaultContext, call);
}

pub fn my_pe(call: Call) -> i32 {
    current().map_or(-1, |_| team_my_pe(TeamHandle::WORLD, call))
}

pub fn n_pes(call: Call) -> i32 {
    current().map_or(-1, |_| team_n_pes(TeamHandle::WORLD, call))
}

pub fn team_my_pe(team: TeamHandle, call: Call) -> i32 {
    session(call).teams.find(team, call).map_or(-1, |team| team.host().rank() as i32)
}

pub fn team_n_pes(team: TeamHandle, call: Call) -> i32 {
    session(call).teams.find(team, call).map_or(-1, |team| team.host().size() as i32)
}

pub fn translate_pe(from: TeamHandle, rank: i32, to: TeamHandle, call: Call) -> i32 {
    let teams = &session(call).teams;
    let pair = teams.find(from, call).zip(teams.find(to, call));
    let found = pair.and_then(|(from, to)| from.host().translate(rank as usize, to.host()));
    found.map_or(-1, |rank| rank as i32)
}
