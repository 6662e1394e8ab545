//! The deprecated collectives, on a set of PEs that their arguments describe.

use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::sync::{Mutex, PoisonError};

use oxshmem_core::{Element, Operator, PeSet, RootDest, Team};

use crate::address::Pointer;
use crate::call::Call;
use crate::collective::{bytes, on};
use crate::constants::THREAD_MULTIPLE;
use crate::state;

/// The part of a `pSync` that a team uses.
const SYNC_WORDS: usize = 4;

struct ActiveSet {
    start: i32,
    log_stride: i32,
    size: i32,
    sync_array: *mut i64,
}

/// Each active set that this PE has used, and its team if it got a channel. Every member of a set
/// makes its first call together, so they all have the same entry.
#[derive(Default)]
pub struct Adopted(Mutex<BTreeMap<u64, Option<Team>>>);

impl Adopted {
    /// The fastest team with the members of `set`.
    ///
    /// # Safety
    /// Every member is starting a collective of `set`, and no other thread is in the library.
    unsafe fn team(&self, set: Team, call: Call) -> Team {
        let mut sets = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the caller's promise.
        let adopt = || call.expect(unsafe { state::session(call).world.adopt_active_set(&set) });
        sets.entry(set.members().to_bits()).or_insert_with(adopt).unwrap_or(set)
    }
}

/// Room for a team that lasts one call.
#[repr(C, align(16))]
struct Scratch {
    work: [u8; 2048],
    team: Team,
}

impl ActiveSet {
    #[inline(always)]
    fn team(self, scratch: &mut MaybeUninit<Scratch>, call: Call) -> &Team {
        let is_world = (self.start, self.log_stride, self.size as u32) == (0, 0, state::n_pes());
        // A team with a channel is faster, but threads tell their collectives apart by their `pSync`.
        if is_world && state::thread_level() != THREAD_MULTIPLE {
            state::world_team(call)
        } else {
            self.over_sync_array(scratch, call)
        }
    }

    #[inline(never)]
    fn over_sync_array(self, scratch: &mut MaybeUninit<Scratch>, call: Call) -> &Team {
        let Self { start, log_stride, size, sync_array } = self;
        let context = state::context(call);
        let stride = if (0..32).contains(&log_stride) { 1 << log_stride } else { 0 };
        let members = PeSet::world(context.n_pes()).subset(start.into(), stride, size.into());
        let refuse = |why: &str| -> ! {
            call.fail(format_args!(
                "the active set with PE_start {start}, logPE_stride {log_stride} and PE_size {size} {why}"
            ))
        };
        let members = members
            .unwrap_or_else(|| refuse(&format!("is not within the job's {} PEs", context.n_pes())));
        let rank = members
            .rank_of(context.my_pe())
            .unwrap_or_else(|| refuse("does not include the caller"));
        let sync_array = sync_array.cast::<u32>();
        sync_array.check_alignment(call);
        let scratch = scratch.as_mut_ptr();
        // SAFETY: both fields lie in the scratch, and the team is written before it is read. All
        // members make this call.
        unsafe {
            let mut team = Team::over_sync_array(
                members,
                rank,
                sync_array.many(SYNC_WORDS, call),
                &raw mut (*scratch).work,
            );
            if state::thread_level() != THREAD_MULTIPLE {
                team = state::session(call).active_sets.team(team, call);
            }
            (&raw mut (*scratch).team).write(team);
            &(*scratch).team
        }
    }
}

macro_rules! on_active_sets {
    ($($name:ident $(<$generic:ident>)? ($($parameter:ident: $type:ty),*) = $body:ident($($argument:expr),*);)*) => {$(
        #[inline(never)]
        pub unsafe fn $name$(<$generic: Element>)?($($parameter: $type,)* start: i32, log_stride: i32, size: i32, sync_array: *mut i64, call: Call) {
            let mut scratch = MaybeUninit::uninit();
            let team = ActiveSet { start, log_stride, size, sync_array }.team(&mut scratch, call);
            // SAFETY: the program's promise.
            unsafe { on::$body(team, $($argument,)* call) }
        }
    )*};
}

on_active_sets! {
    barrier() = barrier();
    sync() = sync();
    broadcast<E>(dest: *mut E, source: *const E, count: usize, root: i32)
        = broadcast(dest.cast(), source.cast(), bytes::<E>(count), root, RootDest::Untouched);
    collect<E>(dest: *mut E, source: *const E, count: usize) = collect(dest.cast(), source.cast(), bytes::<E>(count));
    fcollect<E>(dest: *mut E, source: *const E, count: usize) = fcollect(dest.cast(), source.cast(), bytes::<E>(count));
    alltoall<E>(dest: *mut E, source: *const E, count: usize) = alltoall(dest.cast(), source.cast(), bytes::<E>(count));
    alltoalls<E>(dest: *mut E, source: *const E, dst: isize, sst: isize, count: usize) = alltoalls(dest, source, dst, sst, count);
}

/// `pWrk` is not needed.
#[inline(never)]
pub unsafe fn reduce<E: Element>(
    dest: *mut E,
    source: *const E,
    count: i32,
    start: i32,
    log_stride: i32,
    size: i32,
    _work: *mut E,
    sync_array: *mut i64,
    operator: impl Operator<E>,
    call: Call,
) {
    let mut scratch = MaybeUninit::uninit();
    let team = ActiveSet { start, log_stride, size, sync_array }.team(&mut scratch, call);
    // SAFETY: the program's promise.
    unsafe { on::reduce(team, dest, source, call.count(count), operator, call) }
}
