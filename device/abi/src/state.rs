//! What each module of a program knows of its world.

use oxshmem_kernels::{Device, Mapped, Result, Sym, Team, Transport, arch};

use crate::TeamHandle;

/// The host writes a copy of this to each module's constant memory. To C++ it is plain bytes.
///
/// The same bytes serve every route `R` that kernels have.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct State<R = Mapped> {
    /// The default context and the world team.
    pub device: Device<R>,
    /// In device memory, the team of each [`TeamHandle::index`].
    pub teams: *const Team,
    /// In device memory, the number of contexts in use, and then a flag for each.
    pub pool: *mut u32,
    /// The number of contexts in the pool.
    pub pool_size: u32,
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
        Some(match handle.index()? {
            0 => self.device.world,
            // SAFETY: the host has written the entry of every handle that it gave out.
            index => unsafe { self.teams.add(index).read() },
        })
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
