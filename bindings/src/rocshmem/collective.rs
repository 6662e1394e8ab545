//! Collectives. The members meet on the host, so kernels may use the same team meanwhile.

use oxshmem::gpu::{BuiltIn, Number, Packed};
use oxshmem_abi::code::{Reduction, SUCCESS};
use oxshmem_abi::{ContextHandle, TeamHandle, typed};
use oxshmem_core::arch::Word;
use oxshmem_core::{Element, Operator, PeSet, RootDest, Thread};

use super::session::{address, holder, session, settled, world};
use super::{rma, wait};
use crate::address::Pointer;
use crate::call::Call;
use crate::collective::on;
use crate::state;

pub unsafe fn barrier(_: ContextHandle, team: TeamHandle, call: Call) {
    if let Some(team) = settled(call).teams.find(team, call) {
        // SAFETY: the program's promise.
        unsafe { on::barrier(team.host().raw(), call) }
    }
}

pub unsafe fn sync(team: TeamHandle, call: Call) {
    if let Some(team) = settled(call).teams.find(team, call) {
        // SAFETY: the program's promise.
        unsafe { on::sync(team.host().raw(), call) }
    }
}

pub fn checked_root(root: i32, size: u32, call: Call) -> u32 {
    if root as u32 >= size {
        call.fail(format_args!(
            "the root is {root}, but the members are numbered 0 to {}",
            size - 1
        ));
    }
    root as u32
}

pub unsafe fn broadcast(
    team: TeamHandle,
    dest: *mut u8,
    source: *const u8,
    bytes: usize,
    root: i32,
    call: Call,
) -> i32 {
    let team = session(call).teams.needed(team, call.noted());
    let team = team.host();
    // SAFETY: the program's promise; the root and the buffers are checked.
    unsafe {
        let Some(gpu) = holder(dest, call) else {
            on::broadcast(team.raw(), dest, source, bytes, root, RootDest::Written, call);
            return SUCCESS;
        };
        let root = checked_root(root, team.raw().size(), call);
        let [dest, source] =
            [dest, source.cast_mut()].map(|it| address::<u8>(gpu, it, bytes, call));
        call.expect(gpu.collectively(team, |context, team| {
            context.broadcast(Thread, team, dest, source, bytes, root)
        }));
    }
    SUCCESS
}

/// The members count themselves in at the root in the first word of `sync_array`, and are released
/// through the second. Both are zero again afterwards, and the root's `dest` is left alone.
pub unsafe fn broadcast_active_set(
    dest: *mut u8,
    source: *const u8,
    bytes: usize,
    root: i32,
    start: i32,
    log_stride: i32,
    size: i32,
    sync_array: *mut u8,
    call: Call,
) {
    let (set, add, equals) = (0, 1, 0);
    let (everyone, me) = (PeSet::world(world(call).n_pes() as u32), world(call).my_pe() as u32);
    let stride = 1i64.checked_shl(log_stride as u32).unwrap_or(0);
    let members = everyone.subset(start.into(), stride, size.into());
    let Some(members) = members.filter(|members| members.rank_of(me).is_some()) else {
        call.fail(format_args!("the active set lies outside the job, or lacks this PE"))
    };
    let root = members.pe(checked_root(root, members.size(), call));
    let (arrivals, release) = (sync_array, sync_array.wrapping_add(size_of::<u64>()));
    let context = ContextHandle::DEFAULT;
    // SAFETY: the program's promise.
    unsafe {
        let take = |word, count: u32| {
            wait::until::<u64>(word, equals, count.into(), call);
            rma::signal(context, word, 0, set, me as i32, call);
            super::context::quiet(context, call);
        };
        if me != root {
            rma::signal(context, arrivals, 1, add, root as i32, call);
            return take(release, 1);
        }
        take(arrivals, members.size() - 1);
        for pe in (0..members.size()).map(|rank| members.pe(rank)).filter(|&pe| pe != root) {
            rma::put_signal(context, dest, source, bytes, release, 1, set, pe as i32, 0, call);
        }
    }
}

/// One operator for every reduction, where memory that is slow to reach sets the pace.
fn packed<W>(reduction: Reduction) -> Packed {
    fn of<E: Number, O: BuiltIn + Operator<E>>(_: O) -> Packed {
        Packed::of::<E, O>()
    }
    typed!(reduction, W, |E, operator| of::<E, _>(operator))
}

pub unsafe fn reduce<W: Word + Element>(
    team: TeamHandle,
    dest: *mut u8,
    source: *const u8,
    count: usize,
    operator: i32,
    number: i32,
    call: Call,
) -> i32 {
    let (team, reduction) =
        (session(call).teams.needed(team, call.noted()), Reduction { operator, number });
    let Some(gpu) = holder(dest, call) else {
        let team = team.host().raw();
        // SAFETY: the program's promise.
        typed!(reduction, W, |E, operator| unsafe {
            on::reduce::<E>(team, dest.cast(), source.cast(), count, operator, call)
        });
        return SUCCESS;
    };
    let [dest, source] = [dest, source.cast_mut()].map(|it| address::<W>(gpu, it, count, call));
    let operator = packed::<W>(reduction);
    // SAFETY: the program's promise; the buffers are checked.
    call.expect(gpu.reducing(team.host(), count * size_of::<W>(), |context, team| unsafe {
        context.reduce(Thread, team, operator, dest, source, count)
    }));
    SUCCESS
}

pub unsafe fn reduce_scatter<W: Word + Element>(
    team: TeamHandle,
    dest: *mut u8,
    source: *const u8,
    count: usize,
    operator: i32,
    number: i32,
    call: Call,
) -> i32 {
    let team = session(call).teams.needed(team, call.noted());
    let (team, total) = (team.host(), count.saturating_mul(team.host().size()));
    let operator = packed::<W>(Reduction { operator, number });
    // SAFETY: the program's promise; the buffers are checked.
    unsafe {
        let Some(gpu) = holder(dest, call) else {
            let (dest, source) =
                (dest.cast::<W>().many(count, call), source.cast::<W>().many(total, call));
            let context = state::context(call);
            call.check(context.reduce_scatter(Thread, team.raw(), operator, dest, source, count));
            return SUCCESS;
        };
        let (dest, source) =
            (address::<W>(gpu, dest, count, call), address(gpu, source, total, call));
        call.expect(gpu.reducing(team, count * size_of::<W>(), |context, team| {
            context.reduce_scatter(Thread, team, operator, dest, source, count)
        }));
    }
    SUCCESS
}
