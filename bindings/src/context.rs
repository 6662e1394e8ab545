//! Contexts, and ordering.

use oxshmem::Context;
use oxshmem::raw::{Near, RawContext};
use oxshmem_core::{PeSet, Thread};

use crate::call::Call;
use crate::constants::{CTX_DEFAULT, CTX_INVALID};
use crate::pool::Pool;
use crate::state;
use crate::team::TeamHandle;

struct Entry {
    context: Context,
    members: PeSet,
    team: TeamHandle,
}

static CONTEXTS: Pool<Entry> = Pool::new();

/// `shmem_ctx_t`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct ContextHandle(usize);

/// The context of the routines that take none.
#[derive(Clone, Copy)]
pub struct DefaultContext;

/// A context, as a routine is given it.
pub trait Via: Copy {
    fn handle(self) -> ContextHandle;

    /// The context, and the world's number for its PE `pe`.
    fn route(self, pe: i32, call: Call) -> (&'static RawContext, u32);

    /// The context's short cut, if that reaches its PE `pe`.
    fn near(self, pe: i32) -> Option<&'static Near>;
}

impl Via for DefaultContext {
    #[inline(always)]
    fn handle(self) -> ContextHandle {
        ContextHandle::DEFAULT
    }

    #[inline(always)]
    fn route(self, pe: i32, call: Call) -> (&'static RawContext, u32) {
        match state::context_reaching(pe as u32) {
            Some(context) => (context, pe as u32),
            None => no_such_pe(pe, self.handle(), call),
        }
    }

    #[inline(always)]
    fn near(self, pe: i32) -> Option<&'static Near> {
        state::near_reaching(pe as u32)
    }
}

impl Via for ContextHandle {
    #[inline(always)]
    fn handle(self) -> Self {
        self
    }

    #[inline(always)]
    fn route(self, pe: i32, call: Call) -> (&'static RawContext, u32) {
        if self == Self::DEFAULT {
            return DefaultContext.route(pe, call);
        }
        match self.created() {
            Some(entry) if (pe as u32) < entry.members.size() => {
                (entry.context.raw(), entry.members.pe(pe as u32))
            }
            _ => no_such_pe(pe, self, call),
        }
    }

    #[inline(always)]
    fn near(self, pe: i32) -> Option<&'static Near> {
        if self == Self::DEFAULT {
            return DefaultContext.near(pe);
        }
        Some(self.created()?.context.near()).filter(|near| (pe as u32 as usize) < near.ranks)
    }
}

impl ContextHandle {
    const DEFAULT: Self = Self(CTX_DEFAULT);
    const INVALID: Self = Self(CTX_INVALID);

    /// What a handle other than the default stands for.
    #[inline(always)]
    fn created(self) -> Option<&'static Entry> {
        // SAFETY: programs have no other handles than ours, and the invalid one is null.
        unsafe { CONTEXTS.get(self.0) }
    }

    /// The context and its team, or nothing for the invalid handle.
    #[inline(always)]
    fn resolve(self, call: Call) -> Option<(&'static RawContext, TeamHandle)> {
        match self {
            Self::DEFAULT => Some((state::context(call), TeamHandle::WORLD)),
            Self::INVALID => None,
            _ => Some(
                self.created()
                    .map_or_else(|| destroyed(self, call), |it| (it.context.raw(), it.team)),
            ),
        }
    }
}

#[cold]
fn destroyed(handle: ContextHandle, call: Call) -> ! {
    state::context(call);
    call.fail(format_args!("context {:#x} has been destroyed", handle.0))
}

#[cold]
#[inline(never)]
fn no_such_pe(pe: i32, handle: ContextHandle, call: Call) -> ! {
    let Some((_, team)) = handle.resolve(call) else {
        call.fail(format_args!("the context is SHMEM_CTX_INVALID"))
    };
    let whose = if team == TeamHandle::WORLD { "job" } else { "context's team" };
    let last = team.team(call).size() - 1;
    call.fail(format_args!("there is no PE {pe}: the {whose} has PEs 0 to {last}"))
}

#[inline(always)]
pub fn fence(via: impl Via, call: Call) {
    if let Some((context, _)) = via.handle().resolve(call) {
        call.check(context.fence(Thread));
    }
}

#[inline(always)]
pub fn quiet(via: impl Via, call: Call) {
    if let Some((context, _)) = via.handle().resolve(call) {
        call.check(context.quiet(Thread));
    }
}

pub unsafe fn pe_quiet(via: impl Via, pes: *const i32, count: usize, call: Call) {
    if via.handle() != ContextHandle::INVALID && count != 0 {
        // SAFETY: the program vouches for the array.
        for &pe in unsafe { std::slice::from_raw_parts(pes, count) } {
            via.route(pe, call);
        }
        quiet(via, call);
    }
}

pub unsafe fn create(options: i64, created: *mut ContextHandle, call: Call) -> i32 {
    // SAFETY: the program's promise.
    unsafe { create_on_team(TeamHandle::WORLD, options, created, call) }
}

/// Every context can do what any option allows.
pub unsafe fn create_on_team(
    team: TeamHandle,
    _options: i64,
    created: *mut ContextHandle,
    call: Call,
) -> i32 {
    let entry = team.resolve(call).and_then(|owner| {
        Some(Entry { context: owner.context().ok()?, members: owner.raw().members(), team })
    });
    let handle =
        entry.map_or(ContextHandle::INVALID, |entry| ContextHandle(CONTEXTS.insert(entry)));
    // SAFETY: the program vouches for the pointer.
    unsafe { created.write(handle) };
    (handle == ContextHandle::INVALID).into()
}

pub unsafe fn get_team(handle: ContextHandle, team: *mut TeamHandle, call: Call) -> i32 {
    let found = handle.resolve(call).map(|(_, team)| team);
    // SAFETY: the program vouches for the pointer.
    unsafe { team.write(found.unwrap_or(TeamHandle::INVALID)) };
    found.is_none().into()
}

fn destroy_where(unwanted: impl Fn(usize, &Entry) -> bool, call: Call) {
    CONTEXTS.remove(unwanted).into_iter().for_each(|entry| call.expect(entry.context.quiet()));
}

pub fn destroy(handle: ContextHandle, call: Call) {
    if handle == ContextHandle::DEFAULT {
        call.fail(format_args!("SHMEM_CTX_DEFAULT cannot be destroyed"));
    }
    if handle.resolve(call).is_some() {
        destroy_where(|other, _| other == handle.0, call);
    }
}

pub fn destroy_on_team(team: TeamHandle, call: Call) {
    destroy_where(|_, entry| entry.team == team, call);
}

pub fn destroy_all(call: Call) {
    destroy_where(|_, _| true, call);
}
