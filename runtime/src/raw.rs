//! The unchecked layer under the safe API, for language bindings and tests of backends.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

pub use oxshmem_core as core;
pub use oxshmem_core::Team as RawTeam;
use oxshmem_core::arch::copy;
use oxshmem_core::{Operation, Sym, Thread};
pub use oxshmem_heap_host::statics::{Image, watch_forks};

pub use crate::context::Near;
pub use crate::route::Route;
pub use crate::statics::Statics;
use crate::{Context, Element, Result, SymSlice, Team, World};

/// An unchecked context, whose PE numbers are the world's.
pub type RawContext = oxshmem_core::Context<Route>;
/// An unchecked context that reaches only mapped PEs.
pub type NearContext = oxshmem_core::Context<oxshmem_ipc::Ipc>;

impl Context {
    /// The unchecked form of this context, valid while this lives.
    #[inline]
    pub fn raw(&self) -> &RawContext {
        &self.raw
    }

    /// A short cut to the members whose memory is mapped, valid while this lives.
    #[inline]
    pub fn near(&self) -> &Near {
        &self.near
    }

    /// The symmetric address of `view`.
    pub fn sym<'a, T: Element>(&self, view: impl Into<SymSlice<'a, T>>) -> Result<Sym<T>> {
        self.address(view.into().local)
    }
}

impl Team {
    /// The unchecked form of this team, valid while this lives.
    #[inline]
    pub fn raw(&self) -> &RawTeam {
        &self.raw
    }
}

/// Blocks of the host heap that are freed by hand. These calls are collective, and barriers.
impl World {
    /// A block of `size` bytes, of unknown content unless `zeroed`.
    pub fn allocate_raw(&self, size: usize, align: usize, zeroed: bool) -> Result<NonNull<u8>> {
        let allocation = self.heap.allocate(self.team(), size, align)?;
        if zeroed {
            self.wipe(allocation.dirty)?;
        }
        Ok(self.pointer_to(allocation.offset))
    }

    /// Frees a block.
    ///
    /// # Safety
    /// If `block` is the start of a block, it came from [`World::allocate_raw`].
    pub unsafe fn free_raw(&self, block: NonNull<u8>) -> Result<()> {
        self.heap.free(self.team(), self.address(block.as_ptr())?.offset())
    }

    /// Gives a block a new size, and perhaps a new address. On failure the block is as it was.
    ///
    /// # Safety
    /// As for [`World::free_raw`].
    pub unsafe fn reallocate_raw(&self, block: NonNull<u8>, size: usize) -> Result<NonNull<u8>> {
        let offset = self.address(block.as_ptr())?.offset();
        if self.heap.resize_in_place(self.team(), offset, size)? {
            return Ok(block);
        }
        let kept = self.heap.books().size_of(offset).map_or(0, |old_size| old_size.min(size));
        let moved = self.allocate_raw(size, 1, false)?;
        // SAFETY: both blocks have `kept` bytes; the rest is the caller's promise.
        unsafe {
            copy(Thread, moved.as_ptr(), block.as_ptr(), kept);
            self.free_raw(block)?;
        }
        Ok(moved)
    }

    /// A faster team with the members of the active set `set`, unless its members have too many.
    ///
    /// # Safety
    /// This is a collective of `set`, and no other thread of this PE is in it.
    pub unsafe fn adopt_active_set(&self, set: &RawTeam) -> Result<Option<RawTeam>> {
        // SAFETY: the caller's promise; a window has the channels.
        let team = unsafe { self.shared.channels.adopt(&self.raw, set) }?;
        Ok(team.inspect(|&team| self.shared.ahead.note(team, &Arc::default())))
    }

    /// The offsets of the window that the host heap covers at present.
    pub fn heap_extent(&self) -> Range<usize> {
        self.heap.books().committed()
    }

    /// The memory behind the windows of this node's PEs.
    pub fn host_memory(&self) -> &oxshmem_heap_host::HostMemory {
        &self.shared.memory
    }

    /// This PE's link to the PEs that it has not mapped, if there are any.
    #[cfg(feature = "ro")]
    pub fn endpoint(&self) -> Option<&Arc<oxshmem_ro::Endpoint>> {
        self.shared.remote.endpoint.as_ref()
    }

    /// A quiet that also covers the letters of collectives. Peers stop waiting for a PE that is
    /// finalizing, so none of those may still be on its way.
    pub fn deliver(&self) -> Result<()> {
        self.quiet()?;
        #[cfg(feature = "ro")]
        self.endpoint().map_or(Ok(()), |endpoint| endpoint.deliver())?;
        Ok(())
    }

    /// Does what [`World::finalize`] does, but frees nothing, for a process that is exiting.
    pub fn take_leave(&self) -> Result<()> {
        self.deliver()?;
        self.conclude_reports(|| {
            self.shared.ahead.settle(&self.raw)?;
            // SAFETY: every PE calls, on the team that `collectively` reserves.
            self.team().collectively(|context, team| unsafe {
                context.rendezvous(Thread, team, Operation::Finalize, 0)
            })
        })?;
        self.shared.remote.finish()
    }

    /// The PEs' link for set-up.
    pub fn bootstrap(&self) -> &dyn crate::Bootstrap {
        &*self.shared.bootstrap
    }

    pub(crate) fn pointer_to(&self, offset: usize) -> NonNull<u8> {
        NonNull::new(self.raw.local(Sym::at_offset(offset)))
            .expect("a mapping is never at address 0")
    }

    /// Zeroes part of a new block on every PE, before any PE goes on to use it.
    pub(crate) fn wipe(&self, dirty: Range<usize>) -> Result<()> {
        if dirty.is_empty() {
            return Ok(());
        }
        // SAFETY: the range is part of a block that no peer has before the sync.
        unsafe { self.pointer_to(dirty.start).write_bytes(0, dirty.len()) };
        self.team().sync()
    }
}
