//! What each module of a program knows of its world.

use oxshmem_kernels::observe::{CHECKS, Call, Kind};
use oxshmem_kernels::{Context, Device, Mapped, Result, Sym, Team, Thread, Transport, arch};

use crate::far::Network;
use crate::{ContextHandle, TeamHandle};

/// The host writes a copy of this to each module's constant memory. To C++ it is plain bytes.
///
/// The same bytes serve every route `R` that kernels have.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct State<R = Mapped> {
    /// The default context and the world team.
    pub device: Device<R>,
    /// In device memory, the team of each [`TeamHandle::index`]. The entry before the first can be
    /// read too: the CUDA header fetches a team before it looks for the invalid handle.
    pub teams: *const Team,
    /// In device memory, the number of contexts in use, and then a flag for each.
    pub pool: *mut u32,
    /// The number of contexts in the pool.
    pub pool_size: u32,
    /// What needs the network.
    pub network: Network,
}

/// The size of a module's copy, in the header.
const CAPACITY: usize = 256;
const _: () = assert!(size_of::<State>() <= CAPACITY);

impl<R: Transport> State<R> {
    /// The symmetric address of `pointer`.
    #[inline(always)]
    pub(crate) fn sym<E>(&self, pointer: *const u8) -> Sym<E> {
        let window = self.device.local(Sym::<u8>::at_offset(0));
        Sym::at_offset(pointer.addr().wrapping_sub(window.addr()))
    }

    /// The team of `handle`, unless that is the invalid one.
    #[inline(always)]
    pub(crate) unsafe fn team(&self, handle: TeamHandle) -> Option<Team> {
        // SAFETY: the caller's promise.
        handle.index().map(|index| unsafe { self.team_at(index) })
    }

    /// The team at a [`TeamHandle::index`].
    #[inline(always)]
    pub(crate) unsafe fn team_at(&self, index: usize) -> Team {
        // Word by word and without a branch, so that the header can fold it for the world.
        const WORDS: usize = size_of::<Team>() / size_of::<*mut u8>();
        let entry = self.teams.wrapping_add(index).cast::<*mut u8>();
        // SAFETY: a team has no padding, and the host has written the entry of every handle that it
        // gave out.
        unsafe {
            let mut words = core::mem::transmute::<Team, [*mut u8; WORDS]>(self.device.world);
            for (place, word) in words.iter_mut().enumerate() {
                *word = arch::read_constant_if(index != 0, entry.wrapping_add(place), *word);
            }
            core::mem::transmute::<[*mut u8; WORDS], Team>(words)
        }
    }

    /// The value of `result`. A fault ends the kernel with an error, since rocSHMEM's calls cannot
    /// return one and the kernel would go on with data that never came.
    #[inline(always)]
    pub(crate) fn check<T>(&self, result: Result<T>) -> T {
        match result {
            Ok(value) => value,
            Err(fault) => {
                self.device.watch().board().abort(fault);
                // The host finds the cause on the board once the kernel has ended.
                arch::fence_sequential();
                arch::trap()
            }
        }
    }
}

impl<R: Transport + Copy> State<R> {
    /// The core's context for `context`. They differ only in their number in profiles and traces.
    #[inline(always)]
    pub(crate) fn on(&self, context: ContextHandle) -> Context<R> {
        self.device.numbered(context.slot().map_or(0, |slot| slot + 1))
    }

    /// That context, and the world's number for its `pe`, which a call of that `kind` names.
    #[inline(always)]
    pub(crate) unsafe fn aim(
        &self,
        context: ContextHandle,
        pe: i32,
        kind: Kind,
    ) -> (Context<R>, u32) {
        let device = self.on(context);
        if CHECKS && context.team() != TeamHandle::WORLD {
            // SAFETY: the caller's promise.
            let size = unsafe { self.team(context.team()) }.map_or(0, |team| team.size());
            self.check(device.check(Thread, Call::new(kind).naming(pe as u32, size)));
        }
        (device, context.world_pe(pe))
    }
}
