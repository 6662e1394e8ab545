//! Teams.

use std::sync::{Arc, PoisonError, RwLock};

use oxshmem::gpu::GpuTeam;
use oxshmem::raw::RawTeam;
use oxshmem::{Error, Team};
use oxshmem_abi::TeamHandle;
use oxshmem_abi::code::{ERROR, SUCCESS};

use super::session::{gpu, session, world};
use crate::call::Call;
use crate::ending;

/// The handles of the predefined teams come before those of the table.
const FIRST_MADE: usize = 2;

/// A team, for the length of a call.
#[derive(Clone)]
pub enum Held {
    Predefined(&'static Team),
    OnHost(Arc<Team>),
    OnGpu(Arc<GpuTeam>),
}

impl Held {
    pub fn host(&self) -> &Team {
        match self {
            Self::Predefined(team) => team,
            Self::OnHost(team) => team,
            Self::OnGpu(team) => team.host(),
        }
    }
}

/// The teams that splits have made.
pub struct Teams(RwLock<Vec<Option<Held>>>);

impl Teams {
    pub fn new() -> Self {
        Self(RwLock::default())
    }

    /// The team, or nothing for the invalid handle.
    #[inline]
    pub fn find(&self, handle: TeamHandle, call: Call) -> Option<Held> {
        match handle {
            TeamHandle::WORLD => Some(Held::Predefined(world(call).team())),
            TeamHandle::SHARED => Some(Held::Predefined(world(call).shared_team())),
            _ => {
                let slot = handle.index()? - FIRST_MADE;
                let found =
                    self.0.read().unwrap_or_else(PoisonError::into_inner).get(slot).cloned();
                let gone =
                    || call.fail(format_args!("the team does not exist, or has been destroyed"));
                Some(found.flatten().unwrap_or_else(gone))
            }
        }
    }

    /// The team, for a call that needs one.
    #[inline]
    pub fn needed(&self, handle: TeamHandle, call: Call) -> Held {
        let invalid = || call.fail(format_args!("the team or context is the invalid one"));
        self.find(handle, call).unwrap_or_else(invalid)
    }

    fn insert(&self, team: Held) -> TeamHandle {
        let mut slots = self.0.write().unwrap_or_else(PoisonError::into_inner);
        let slot = slots.iter().position(Option::is_none).unwrap_or(slots.len());
        let length = slots.len().max(slot + 1);
        slots.resize(length, None);
        slots[slot] = Some(team);
        TeamHandle::at(FIRST_MADE + slot)
    }
}

/// The team as stream calls take it, or nothing for the invalid handle.
pub fn on_device(handle: TeamHandle, call: Call) -> Option<RawTeam> {
    let gpu = gpu(call);
    Some(match session(call).teams.find(handle, call)? {
        Held::OnGpu(team) => team.device(),
        _ if handle == TeamHandle::SHARED => gpu.shared_team(),
        _ => gpu.device().world,
    })
}

/// Gives `team` a handle that kernels can use too. Collective over its members.
fn hand_over(team: Team, call: Call) -> TeamHandle {
    let session = session(call);
    let Some(device) = &session.device else {
        return session.teams.insert(Held::OnHost(Arc::new(team)));
    };
    let team = Arc::new(call.expect(device.world.team(team)));
    let handle = session.teams.insert(Held::OnGpu(team.clone()));
    call.expect(device.tables.publish(&device.world, handle, team.device()));
    handle
}

/// Writes the handles of the teams that `split` makes of `parent`, or invalid ones if it fails.
unsafe fn make<const N: usize>(
    parent: TeamHandle,
    handles: [*mut TeamHandle; N],
    split: impl FnOnce(&Team) -> Result<[Option<Team>; N], Error>,
    call: Call,
) -> i32 {
    let made = session(call).teams.find(parent, call.noted()).and_then(|parent| {
        match split(parent.host()) {
            Err(error @ (Error::Split(_) | Error::NoSuchRanks { .. })) => {
                if parent.host().rank() == 0 {
                    ending::say(world(call).my_pe(), call, error);
                }
                None
            }
            made => Some(call.expect(made)),
        }
    });
    let status = if made.is_some() { SUCCESS } else { ERROR };
    for (team, handle) in made.unwrap_or([const { None }; N]).into_iter().zip(handles) {
        // SAFETY: the program vouches for the pointer.
        unsafe { handle.write(team.map_or(TeamHandle::INVALID, |team| hand_over(team, call))) };
    }
    status
}

pub unsafe fn split_strided(
    parent: TeamHandle,
    start: i32,
    stride: i32,
    size: i32,
    made: *mut TeamHandle,
    call: Call,
) -> i32 {
    // Negative numbers become ones that are out of range.
    let split = |parent: &Team| {
        Ok([parent.split_strided(start as usize, stride as isize, size as usize)?])
    };
    // SAFETY: the program's promise.
    unsafe { make(parent, [made], split, call) }
}

pub unsafe fn split_2d(
    parent: TeamHandle,
    width: i32,
    row: *mut TeamHandle,
    column: *mut TeamHandle,
    call: Call,
) -> i32 {
    let split =
        |parent: &Team| Ok(<[Team; 2]>::from(parent.split_2d(width.max(0) as usize)?).map(Some));
    // SAFETY: the program's promise.
    unsafe { make(parent, [row, column], split, call) }
}

pub fn destroy(handle: TeamHandle, call: Call) {
    let Some(slot) = handle.index().and_then(|index| index.checked_sub(FIRST_MADE)) else { return };
    // Destructors destroy teams that finalize has already taken back.
    if super::session::current().is_some() && !ending::is_ending_early() {
        let teams = &session(call).teams;
        teams.needed(handle, call);
        teams.0.write().unwrap_or_else(PoisonError::into_inner)[slot] = None;
    }
}
