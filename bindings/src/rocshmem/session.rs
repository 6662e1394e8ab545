//! What lasts from `rocshmem_init` to `rocshmem_finalize`, and the checks that every call makes.

use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use oxshmem::gpu::GpuWorld;
use oxshmem::raw::{NearContext, RawContext};
use oxshmem_abi::ContextHandle;
use oxshmem_core::{Fault, Sym};

use super::module::{self, Tables};
use super::team::Teams;
use crate::call::Call;
use crate::context::{DefaultContext, Via};
use crate::state;

pub struct Session {
    pub teams: Teams,
    pub device: Option<Device>,
}

/// This PE's GPU.
pub struct Device {
    pub tables: Tables,
    pub world: GpuWorld,
}

static SESSION: AtomicPtr<Session> = AtomicPtr::new(std::ptr::null_mut());

pub fn open(session: Session) {
    SESSION.store(Box::into_raw(Box::new(session)), Release);
}

/// Takes the session back.
///
/// # Safety
/// No other thread is in the library.
pub unsafe fn close() -> Option<Session> {
    let session = SESSION.swap(std::ptr::null_mut(), AcqRel);
    // SAFETY: `open` made it, and by the caller's promise nothing borrows it.
    (!session.is_null()).then(|| *unsafe { Box::from_raw(session) })
}

#[inline(always)]
pub fn current() -> Option<&'static Session> {
    // SAFETY: it is freed only by the last finalize, when the program makes no other call.
    unsafe { SESSION.load(Acquire).as_ref() }
}

/// The session. If a kernel has failed, this ends the PE with the cause.
#[inline(always)]
pub fn session(call: Call) -> &'static Session {
    let session = current().unwrap_or_else(|| {
        call.fail(format_args!("called before rocshmem_init, or after rocshmem_finalize"))
    });
    if let Some(device) = &session.device {
        call.expect(device.world.check_job());
        module::fill_latecomers(device);
    }
    session
}

/// The session, once all that kernels have sent is complete. In a job of one node it is when they
/// end, and programs count on that.
#[inline(always)]
pub fn settled(call: Call) -> &'static Session {
    #[cold]
    #[inline(never)]
    fn with_gpu(call: Call) -> &'static Session {
        let session = session(call);
        session.device.iter().for_each(|device| call.expect(device.world.complete_kernels()));
        session
    }
    current().filter(|session| session.device.is_none()).unwrap_or_else(|| with_gpu(call))
}

/// The GPU, for a call that needs one.
pub fn gpu(call: Call) -> &'static GpuWorld {
    match &session(call).device {
        Some(device) => &device.world,
        None => call.fail(format_args!("it needs a GPU, and this PE has none")),
    }
}

/// The host's context, and the world's number for the `pe` of `context`.
#[inline(always)]
pub fn route(context: ContextHandle, pe: i32, call: Call) -> (&'static RawContext, u32) {
    let team = context.team();
    if team != oxshmem_abi::TeamHandle::WORLD {
        let size = session(call).teams.needed(team, call).host().size();
        if pe as usize >= size {
            call.fail(format_args!("there is no PE {pe}: the context's team has {size}"));
        }
    }
    DefaultContext.route(context.world_pe(pe) as i32, call)
}

/// The short cut to `pe` and the symmetric address of `count` elements, if a PE without a GPU reaches
/// into a mapped PE's heap on the world's team.
#[inline(always)]
pub fn near<E>(
    context: ContextHandle,
    pointer: *const u8,
    count: usize,
    pe: i32,
) -> Option<(&'static NearContext, Sym<E>)> {
    if current()?.device.is_some() || context.team() != oxshmem_abi::TeamHandle::WORLD {
        return None;
    }
    let (near, pointer) = (DefaultContext.near(pe)?, pointer.cast::<E>());
    let (address, room) = state::hot().heap.find(pointer)?;
    (pointer.is_aligned() && count <= room / size_of::<E>()).then_some((&near.context, address))
}

/// The symmetric address of `count` elements of `gpu`'s heap. For none, any pointer will do.
pub fn address<E>(gpu: &GpuWorld, pointer: *const u8, count: usize, call: Call) -> Sym<E> {
    let bytes = count.saturating_mul(size_of::<E>());
    if !pointer.cast::<E>().is_aligned() {
        call.fail(format_args!("address {pointer:p} is not aligned to {} bytes", align_of::<E>()));
    }
    match gpu.sym_of(pointer.cast()) {
        Ok(start) if gpu.holds(start, bytes) => start,
        _ if count == 0 => Sym::at_offset(0),
        _ => call.fail(format_args!(
            "the {bytes} bytes at address {pointer:p} are not all in the GPU's symmetric memory, \
             which comes from rocshmem_malloc"
        )),
    }
}

/// The GPU, if `pointer` is in its window. Any other address is the host heap's to check.
#[inline(always)]
pub fn holder(pointer: *const u8, call: Call) -> Option<&'static GpuWorld> {
    let gpu = &session(call).device.as_ref()?.world;
    gpu.sym_of(pointer).is_ok().then_some(gpu)
}

/// The value of `result`, which came from the host's context on `gpu`. A fault ends the PE.
pub fn explained<T>(gpu: &GpuWorld, result: Result<T, Fault>, call: Call) -> T {
    call.expect(result.map_err(|fault| gpu.explain(fault)))
}

/// The host's world.
pub fn world(call: Call) -> &'static oxshmem::World {
    &state::session(call).world
}
