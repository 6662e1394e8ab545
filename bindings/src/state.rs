//! The process's one world, and the copy of it that every call reads.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU32};

use oxshmem::World;
use oxshmem::raw::{Image, Near, RawContext, RawTeam, Statics};
use oxshmem_bootstrap::Ticker;
use oxshmem_core::Sym;

use crate::active_set::Adopted;
use crate::address::Region;
use crate::call::Call;
use crate::constants::THREAD_SINGLE;

/// A variable that changes only in the first init and the last finalize, when the standard allows
/// no other call.
struct Global<T>(UnsafeCell<T>);

// SAFETY: it is only read while it is shared.
unsafe impl<T: Sync> Sync for Global<T> {}

/// All that the fast paths need. Without a world every limit is zero, so their own checks fail.
#[repr(C, align(64))]
pub struct Hot {
    pub heap: Region,
    /// From the program's first variable to its last. A gap stands for offsets that nothing uses.
    pub variables: Region,
    /// Zeros without a world, so that it has no ranks.
    near: MaybeUninit<Near>,
    context: MaybeUninit<RawContext>,
    world_team: MaybeUninit<RawTeam>,
    pub constants: Vec<Region>,
}

/// What lasts from the first init to the last finalize.
pub struct Session {
    pub world: World,
    /// Each run of variables, without the gaps.
    pub variables: Vec<Region>,
    pub active_sets: Adopted,
    statics: Statics,
    _guard: Option<Ticker>,
}

const fn no_world() -> Hot {
    Hot {
        heap: Region::new(0..0, 0),
        variables: Region::new(0..0, 0),
        near: MaybeUninit::zeroed(),
        context: MaybeUninit::uninit(),
        world_team: MaybeUninit::uninit(),
        constants: Vec::new(),
    }
}

static N_PES: AtomicU32 = AtomicU32::new(0);
static THREAD_LEVEL: AtomicI32 = AtomicI32::new(THREAD_SINGLE);
static HOT: Global<Hot> = Global(UnsafeCell::new(no_world()));
static SESSION: Global<Option<Session>> = Global(UnsafeCell::new(None));

/// The number of PEs, or zero when there is no world.
#[inline(always)]
pub fn n_pes() -> u32 {
    N_PES.load(Relaxed)
}

/// Unlike the rest, this may be asked at any time.
pub fn is_initialized() -> bool {
    N_PES.load(Acquire) != 0
}

#[inline(always)]
pub fn hot() -> &'static Hot {
    // SAFETY: see `Global`.
    unsafe { &*HOT.0.get() }
}

/// The default context, if `pe` is a PE.
#[inline(always)]
pub fn context_reaching(pe: u32) -> Option<&'static RawContext> {
    // SAFETY: there are PEs only while there is a context.
    (pe < n_pes()).then(|| unsafe { hot().context.assume_init_ref() })
}

/// The default context's short cut, if that reaches `pe`.
#[inline(always)]
pub fn near_reaching(pe: u32) -> Option<&'static Near> {
    let near = hot().near.as_ptr();
    // SAFETY: the number of ranks is always set, and is zero unless the rest is.
    unsafe { ((pe as usize) < (*near).ranks).then(|| &*near) }
}

/// The default context.
#[inline(always)]
pub fn context(call: Call) -> &'static RawContext {
    context_reaching(0).unwrap_or_else(|| call.needs_world())
}

#[inline(always)]
pub fn world_team(call: Call) -> &'static RawTeam {
    context(call);
    // SAFETY: it is set together with the context.
    unsafe { hot().world_team.assume_init_ref() }
}

pub fn current() -> Option<&'static Session> {
    // SAFETY: see `Global`.
    unsafe { &*SESSION.0.get() }.as_ref()
}

pub fn session(call: Call) -> &'static Session {
    current().unwrap_or_else(|| call.needs_world())
}

/// The highest level that any PE has asked for.
#[inline(always)]
pub fn thread_level() -> i32 {
    THREAD_LEVEL.load(Relaxed)
}

pub fn raise_thread_level(level: i32) {
    THREAD_LEVEL.fetch_max(level, Relaxed);
}

/// Makes `world` the process's.
///
/// # Safety
/// No other thread is in the library.
pub unsafe fn open(world: World, image: &Image, statics: Statics, _guard: Option<Ticker>) {
    let region =
        |pages: &std::ops::Range<usize>| Region::new(pages.clone(), statics.offset_of(pages.start));
    let heap_offset = world.heap_extent().start;
    let heap_start = world.raw().local(Sym::<u8>::at_offset(heap_offset)).addr();
    let hot = Hot {
        heap: Region::new(heap_start..heap_start, heap_offset),
        variables: region(&image.span_of_variables()),
        near: MaybeUninit::new(*world.near()),
        context: MaybeUninit::new(*world.raw()),
        world_team: MaybeUninit::new(*world.team().raw()),
        constants: image.constants().map(region).collect(),
    };
    let n_pes = world.raw().n_pes();
    let variables = image.variables().map(region).collect();
    // SAFETY: the caller's promise.
    unsafe {
        *HOT.0.get() = hot;
        *SESSION.0.get() =
            Some(Session { world, variables, active_sets: Adopted::default(), statics, _guard });
    }
    THREAD_LEVEL.store(THREAD_SINGLE, Relaxed);
    N_PES.store(n_pes, Release);
}

/// Takes the world back.
///
/// # Safety
/// No other thread is in the library.
pub unsafe fn close() -> Option<(World, Statics)> {
    N_PES.store(0, Release);
    // SAFETY: the caller's promise.
    let session = unsafe {
        *HOT.0.get() = no_world();
        (*SESSION.0.get()).take()
    };
    session.map(|session| (session.world, session.statics))
}
