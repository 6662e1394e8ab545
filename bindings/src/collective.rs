//! Collectives. Each has one body, on a team, which active sets use too.

use oxshmem_core::{Arithmetic, Element, Operator, RootDest, Scan, Sym, Team, Thread};

use crate::address::Pointer;
use crate::call::Call;
use crate::state::{context, world_team};
use crate::team::TeamHandle;

/// A team routine that returns has succeeded.
const SUCCESS: i32 = 0;

/// Checked collectives on any team.
///
/// # Safety
/// All members make the same call, and one thread of each uses the team at a time.
pub mod on {
    use super::*;

    #[inline(never)]
    pub unsafe fn sync(team: &Team, call: Call) {
        // SAFETY: the program's promise.
        call.check(unsafe { context(call.noted()).sync(Thread, team) });
    }

    #[inline(never)]
    pub unsafe fn barrier(team: &Team, call: Call) {
        // SAFETY: the program's promise.
        call.check(unsafe { context(call.noted()).barrier(Thread, team) });
    }

    #[inline(never)]
    pub unsafe fn broadcast(
        team: &Team,
        dest: *mut u8,
        source: *const u8,
        bytes: usize,
        root: i32,
        root_dest: RootDest,
        call: Call,
    ) {
        if root as u32 >= team.size() {
            let last = team.size() - 1;
            call.fail(format_args!("PE_root is {root}, but the members are numbered 0 to {last}"));
        }
        let (dest, source) = (dest.many(bytes, call), source.many(bytes, call));
        // SAFETY: the program's promise; the root and the buffers are checked.
        call.check(unsafe {
            context(call.noted()).broadcast_bytes(
                Thread,
                team,
                dest,
                source,
                bytes,
                root as u32,
                root_dest,
            )
        });
    }

    #[inline(never)]
    pub unsafe fn collect(team: &Team, dest: *mut u8, source: *const u8, bytes: usize, call: Call) {
        let source = source.many(bytes, call);
        let (to, room) = dest.find().unwrap_or((Sym::at_offset(0), 0));
        // SAFETY: the program's promise; nothing is written unless it fits the room.
        let total = call
            .check(unsafe { context(call.noted()).collect(Thread, team, to, room, source, bytes) });
        dest.many(total, call);
    }

    #[inline(never)]
    pub unsafe fn fcollect(
        team: &Team,
        dest: *mut u8,
        source: *const u8,
        bytes: usize,
        call: Call,
    ) {
        let (dest, source) = (dest.many(for_all(team, bytes), call), source.many(bytes, call));
        // SAFETY: the program's promise; the buffers are checked.
        call.check(unsafe { context(call.noted()).fcollect(Thread, team, dest, source, bytes) });
    }

    #[inline(never)]
    pub unsafe fn alltoall(
        team: &Team,
        dest: *mut u8,
        source: *const u8,
        bytes: usize,
        call: Call,
    ) {
        let total = for_all(team, bytes);
        let (dest, source) = (dest.many(total, call), source.many(total, call));
        // SAFETY: the program's promise; the buffers are checked.
        call.check(unsafe { context(call.noted()).alltoall(Thread, team, dest, source, bytes) });
    }

    #[inline(never)]
    pub unsafe fn alltoalls<E: Element>(
        team: &Team,
        dest: *mut E,
        source: *const E,
        dst: isize,
        sst: isize,
        count: usize,
        call: Call,
    ) {
        if dst < 1 || sst < 1 {
            call.fail(format_args!("the strides are {dst} and {sst}, but must be at least 1"));
        }
        let total = for_all(team, count);
        let (dest, source) =
            (dest.strided(dst, 1, total, call), source.strided(sst, 1, total, call));
        // SAFETY: the program's promise; the buffers are checked.
        call.check(unsafe {
            context(call.noted()).alltoalls(
                Thread,
                team,
                dest,
                source,
                dst as usize,
                sst as usize,
                count,
            )
        });
    }

    #[inline(never)]
    pub unsafe fn reduce<E: Element>(
        team: &Team,
        dest: *mut E,
        source: *const E,
        count: usize,
        operator: impl Operator<E>,
        call: Call,
    ) {
        let (dest, source) = (dest.many(count, call), source.many(count, call));
        // SAFETY: the program's promise; the buffers are checked.
        call.check(unsafe {
            context(call.noted()).reduce(Thread, team, operator, dest, source, count)
        });
    }

    #[inline(never)]
    pub unsafe fn scan<E: Arithmetic>(
        team: &Team,
        dest: *mut E,
        source: *const E,
        count: usize,
        scan: Scan,
        call: Call,
    ) {
        let (dest, source) = (dest.many(count, call), source.many(count, call));
        // SAFETY: the program's promise; the buffers are checked.
        call.check(unsafe { context(call.noted()).scan(Thread, team, scan, dest, source, count) });
    }

    fn for_all(team: &Team, each: usize) -> usize {
        each.saturating_mul(team.size() as usize)
    }
}

/// The size of `count` elements. One that overflows is still too large to pass a check.
#[inline(always)]
pub fn bytes<E>(count: usize) -> usize {
    count.saturating_mul(size_of::<E>())
}

#[inline(always)]
pub unsafe fn barrier_all(call: Call) {
    // SAFETY: the program's promise.
    unsafe { on::barrier(world_team(call), call) }
}

#[inline(always)]
pub unsafe fn sync_all(call: Call) {
    // SAFETY: the program's promise.
    unsafe { on::sync(world_team(call), call) }
}

#[inline(always)]
pub unsafe fn sync(team: TeamHandle, call: Call) -> i32 {
    // SAFETY: the program's promise.
    unsafe { on::sync(team.team(call), call) };
    SUCCESS
}

macro_rules! on_teams {
    ($($name:ident<$bound:ident>($($parameter:ident: $type:ty),*) = $body:ident $(::<$element:ty>)? ($($argument:expr),*);)*) => {$(
        #[inline(always)]
        pub unsafe fn $name<E: $bound>(team: TeamHandle, dest: *mut E, source: *const E, $($parameter: $type,)* call: Call) -> i32 {
            // SAFETY: the program's promise.
            unsafe { on::$body$(::<$element>)?(team.team(call), dest as _, source as _, $($argument,)* call) };
            SUCCESS
        }
    )*};
}

on_teams! {
    broadcast<Element>(count: usize, root: i32) = broadcast(bytes::<E>(count), root, RootDest::Written);
    collect<Element>(count: usize) = collect(bytes::<E>(count));
    fcollect<Element>(count: usize) = fcollect(bytes::<E>(count));
    alltoall<Element>(count: usize) = alltoall(bytes::<E>(count));
    alltoalls<Element>(dst: isize, sst: isize, count: usize) = alltoalls::<E>(dst, sst, count);
    reduce<Element>(count: usize, operator: impl Operator<E>) = reduce::<E>(count, operator);
    inscan<Arithmetic>(count: usize) = scan::<E>(count, Scan::Inclusive);
    exscan<Arithmetic>(count: usize) = scan::<E>(count, Scan::Exclusive);
}
