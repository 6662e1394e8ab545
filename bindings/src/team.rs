//! Teams.

use std::ptr;

use oxshmem::raw::RawTeam;
use oxshmem::{Error, Team};

use crate::call::Call;
use crate::constants::{TEAM_INVALID, TEAM_NUM_CONTEXTS, TEAM_SHARED, TEAM_WORLD};
use crate::pool::Pool;
use crate::{context, ending, query, state};

/// `shmem_team_config_t`. Contexts are not reserved, so it is only kept to be read back.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct TeamConfig {
    num_contexts: i32,
}

struct Entry {
    team: Team,
    config: TeamConfig,
}

static TEAMS: Pool<Entry> = Pool::new();

/// `shmem_team_t`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct TeamHandle(usize);

impl TeamHandle {
    pub const INVALID: Self = Self(TEAM_INVALID);
    pub const WORLD: Self = Self(TEAM_WORLD);
    const SHARED: Self = Self(TEAM_SHARED);

    /// The entry of a team that a split made.
    fn created(self, call: Call) -> Option<&'static Entry> {
        state::context(call);
        if [Self::INVALID, Self::WORLD, Self::SHARED].contains(&self) {
            return None;
        }
        // SAFETY: programs have no other handles than ours.
        let entry = unsafe { TEAMS.get(self.0) };
        Some(
            entry.unwrap_or_else(|| {
                call.fail(format_args!("team {:#x} has been destroyed", self.0))
            }),
        )
    }

    /// The team, or nothing for the invalid handle.
    pub fn resolve(self, call: Call) -> Option<&'static Team> {
        match self {
            Self::WORLD => Some(state::session(call).world.team()),
            Self::SHARED => Some(state::session(call).world.shared_team()),
            _ => self.created(call).map(|entry| &entry.team),
        }
    }

    /// The team, for a routine that needs one.
    #[inline(always)]
    pub fn team(self, call: Call) -> &'static RawTeam {
        if self == Self::WORLD { state::world_team(call) } else { self.other_team(call) }
    }

    #[inline(never)]
    fn other_team(self, call: Call) -> &'static RawTeam {
        self.resolve(call)
            .unwrap_or_else(|| call.fail(format_args!("the team is SHMEM_TEAM_INVALID")))
            .raw()
    }
}

fn has_contexts(mask: i64) -> bool {
    mask & i64::from(TEAM_NUM_CONTEXTS) != 0
}

/// Gives the program a handle on `team`.
unsafe fn hand_over(
    team: Option<Team>,
    config: *const TeamConfig,
    mask: i64,
    handle: *mut TeamHandle,
) {
    // SAFETY: the program vouches for the pointers.
    unsafe {
        let config =
            if has_contexts(mask) { config.as_ref().copied() } else { None }.unwrap_or_default();
        handle.write(
            team.map_or(TeamHandle::INVALID, |team| {
                TeamHandle(TEAMS.insert(Entry { team, config }))
            }),
        );
    }
}

/// The result of `split` on `parent`, or nothing if the program is to be told that it failed.
fn attempt<T>(
    parent: TeamHandle,
    call: Call,
    split: impl FnOnce(&Team) -> Result<T, Error>,
) -> Option<T> {
    let parent = parent.resolve(call.noted())?;
    match split(parent) {
        Ok(made) => Some(made),
        Err(error @ (Error::Split(_) | Error::NoSuchRanks { .. })) => {
            if parent.rank() == 0 {
                ending::say(query::my_pe(call) as usize, call, error);
            }
            None
        }
        Err(error) => call.fail_with(error),
    }
}

pub unsafe fn split_strided(
    parent: TeamHandle,
    start: i32,
    stride: i32,
    size: i32,
    config: *const TeamConfig,
    mask: i64,
    handle: *mut TeamHandle,
    call: Call,
) -> i32 {
    // Negative numbers become ones that are out of range.
    let made = attempt(parent, call, |parent| {
        parent.split_strided(start as usize, stride as isize, size as usize)
    });
    let status = made.is_none().into();
    // SAFETY: the program's promise.
    unsafe { hand_over(made.flatten(), config, mask, handle) };
    status
}

pub unsafe fn split_2d(
    parent: TeamHandle,
    width: i32,
    row_config: *const TeamConfig,
    row_mask: i64,
    row_handle: *mut TeamHandle,
    column_config: *const TeamConfig,
    column_mask: i64,
    column_handle: *mut TeamHandle,
    call: Call,
) -> i32 {
    let (row, column) =
        attempt(parent, call, |parent| parent.split_2d(width.max(0) as usize)).unzip();
    let status = row.is_none().into();
    // SAFETY: the program's promise.
    unsafe {
        hand_over(row, row_config, row_mask, row_handle);
        hand_over(column, column_config, column_mask, column_handle);
    }
    status
}

pub fn destroy(handle: TeamHandle, call: Call) {
    if let Some(entry) = handle.created(call) {
        // SAFETY: the program makes no other call on a team that it destroys.
        call.check(unsafe { state::context(call).settle(entry.team.raw()) });
        context::destroy_on_team(handle, call);
        TEAMS.remove(|other, _| other == handle.0);
    } else if handle != TeamHandle::INVALID {
        call.fail(format_args!("SHMEM_TEAM_WORLD and SHMEM_TEAM_SHARED cannot be destroyed"));
    }
}

pub fn destroy_all() {
    TEAMS.remove(|_, _| true);
}

fn or_minus_one(number: Option<usize>) -> i32 {
    number.map_or(-1, |number| number as i32)
}

pub fn my_pe(team: TeamHandle, call: Call) -> i32 {
    or_minus_one(team.resolve(call).map(Team::rank))
}

pub fn n_pes(team: TeamHandle, call: Call) -> i32 {
    or_minus_one(team.resolve(call).map(Team::size))
}

pub fn translate_pe(from: TeamHandle, pe: i32, to: TeamHandle, call: Call) -> i32 {
    let teams = from.resolve(call).zip(to.resolve(call));
    or_minus_one(teams.and_then(|(from, to)| from.translate(pe as usize, to)))
}

pub fn ptr(team: TeamHandle, pointer: *const u8, pe: i32, call: Call) -> *mut u8 {
    match translate_pe(team, pe, TeamHandle::WORLD, call) {
        -1 => ptr::null_mut(),
        pe => query::ptr(pointer, pe, call),
    }
}

pub unsafe fn get_config(team: TeamHandle, mask: i64, config: *mut TeamConfig, call: Call) -> i32 {
    let known = team.created(call).map(|entry| entry.config).unwrap_or_default();
    if team == TeamHandle::INVALID || (has_contexts(mask) && config.is_null()) {
        return 1;
    }
    if has_contexts(mask) {
        // SAFETY: the program vouches for the pointer.
        unsafe { config.write(known) };
    }
    0
}
