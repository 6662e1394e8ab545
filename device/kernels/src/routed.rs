//! The route of kernels that can use the network.

use core::borrow::Borrow;

use oxshmem_core::arch::{Workgroup, grid};
use oxshmem_core::{Group, Sym, Transport};
use oxshmem_ro::ring::{Link, Ring};
use oxshmem_router::{Routed, Routes};

use crate::{LINK_ADDRESS, Mapped};

pub type Route = Routed<KernelRoutes>;

/// Loads and stores for the PEs that are mapped, and the far transport for those whose window is null.
///
/// It finds that through the PE's window, so the host passes the same bytes to all kernels.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct KernelRoutes(Mapped);

/// Its name is [`NETWORK_MARK`](crate::NETWORK_MARK).
#[unsafe(no_mangle)]
extern "gpu-kernel" fn oxshmem_can_use_network() {}

impl KernelRoutes {
    #[inline(always)]
    fn link(&self) -> *mut Link {
        // SAFETY: the host fills the word before any kernel runs.
        unsafe { self.0.local(LINK_ADDRESS.cast()).cast::<*mut Link>().read() }
    }
}

// SAFETY: the table and the link are filled before any kernel runs. The owner's GPU applies the
// ring's atomics.
unsafe impl Routes for KernelRoutes {
    type Near = Mapped;
    type Far = Ring;

    #[inline(always)]
    fn near(&self) -> &Mapped {
        &self.0
    }

    #[inline(always)]
    fn near_rank(&self, pe: u32) -> Option<u32> {
        self.0.direct(Sym::at_offset(0), pe).is_some_and(|window| !window.is_null()).then_some(pe)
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
}
