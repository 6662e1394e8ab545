//! The route of kernels that can use the network.

use core::borrow::Borrow;

use oxshmem_core::arch::{Workgroup, grid};
use oxshmem_core::{Group, Sym, Transport};
use oxshmem_ro::ring::{Link, Ring};
use oxshmem_router::{Routed, Routes, out_of_line};

use crate::{LINK_ADDRESS, Mapped};

/// Has the code for mapped PEs in the caller, and calls that for the others.
pub type Route = Routed<KernelRoutes<true, false>>;
/// As [`Route`](crate::Route), with all code in the caller. A call costs NVIDIA kernels registers.
pub type InlinedRoute = Routed<KernelRoutes<true, true>>;
/// As [`Route`](crate::Route), with all transfers as calls, for code that has many.
pub type CompactRoute = Routed<KernelRoutes<false, false>>;

/// Loads and stores for the PEs that are mapped, and the far transport for those whose window is null.
///
/// It finds that through the PE's window, so the host passes the same bytes to all kernels.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct KernelRoutes<const INLINES_NEAR: bool, const INLINES_FAR: bool>(Mapped);

/// Its name is [`NETWORK_MARK`](crate::NETWORK_MARK).
#[unsafe(no_mangle)]
extern "gpu-kernel" fn oxshmem_can_use_network() {}

impl<const INLINES_NEAR: bool, const INLINES_FAR: bool> KernelRoutes<INLINES_NEAR, INLINES_FAR> {
    #[inline(always)]
    fn is_mapped(&self, pe: u32) -> bool {
        self.0.direct(Sym::at_offset(0), pe).is_some_and(|window| !window.is_null())
    }

    #[inline(always)]
    fn link(&self) -> *mut Link {
        // SAFETY: the host fills the word before any kernel runs.
        unsafe { self.0.local(LINK_ADDRESS.cast()).cast::<*mut Link>().read() }
    }
}

// SAFETY: the table and the link are filled before any kernel runs. The owner's GPU applies the
// ring's atomics.
unsafe impl<const INLINES_NEAR: bool, const INLINES_FAR: bool> Routes
    for KernelRoutes<INLINES_NEAR, INLINES_FAR>
{
    type Near = Mapped;
    type Far = Ring;

    #[inline(always)]
    fn near(&self) -> &Mapped {
        &self.0
    }

    #[inline(always)]
    fn near_rank(&self, pe: u32) -> Option<u32> {
        (INLINES_NEAR && self.is_mapped(pe)).then_some(pe)
    }

    #[inline(always)]
    fn scattered_rank(&self, pe: u32) -> Option<u32> {
        (!INLINES_NEAR && self.is_mapped(pe)).then_some(pe)
    }

    #[inline(always)]
    fn has_far(&self) -> bool {
        !self.link().is_null()
    }

    /// The one place where kernels, in any language, choose their far transport.
    #[inline(always)]
    fn far(&self) -> impl Borrow<Ring> {
        // SAFETY: the GPU world keeps the link and its relay.
        unsafe { Ring::new(self.link(), grid::workgroup(), Workgroup.rank()) }
    }

    #[inline(always)]
    fn node_size(&self) -> Option<u32> {
        None
    }

    #[inline(always)]
    fn aside<T>(&self, path: impl FnOnce(&Self) -> T) -> T {
        // A copy, since an address would move the caller's whole context from registers to its stack.
        let routes = *self;
        if INLINES_FAR { path(self) } else { out_of_line(move || path(&routes)) }
    }
}
