//! Puts GDA in front of another route.

use core::borrow::Borrow;

use oxshmem_core::{Sym, Transport};
use oxshmem_gda::{Gda, Link};
use oxshmem_router::Routes;

use crate::GDA_LINK_ADDRESS;

/// In a job that uses GDA, that for every atomic and for the PEs whose window is null. `Rest` for
/// all else. It finds the link through the PE's window, so it has the bytes of `Rest`.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct GdaRoutes<Rest>(Rest);

/// Its name is [`GDA_MARK`](crate::GDA_MARK).
#[unsafe(no_mangle)]
extern "gpu-kernel" fn oxshmem_can_use_gda() {}

impl<Rest: Transport> GdaRoutes<Rest> {
    #[inline(always)]
    fn link(&self) -> *mut Link {
        // SAFETY: the host fills the word before any kernel runs.
        unsafe { self.0.local(GDA_LINK_ADDRESS.cast()).cast::<*mut Link>().read() }
    }
}

// SAFETY: the table and the link are filled before any kernel runs. GDA has all atomics or none.
unsafe impl<Rest: Transport + Copy> Routes for GdaRoutes<Rest> {
    type Near = Rest;
    type Far = Gda;

    #[inline(always)]
    fn near(&self) -> &Rest {
        &self.0
    }

    #[inline(always)]
    fn near_rank(&self, pe: u32) -> Option<u32> {
        let window = self.0.direct(Sym::at_offset(0), pe).unwrap_or_default();
        (!window.is_null() || !self.has_far()).then_some(pe)
    }

    #[inline(always)]
    fn has_far(&self) -> bool {
        !self.link().is_null()
    }

    #[inline(always)]
    fn far(&self) -> impl Borrow<Gda> {
        // SAFETY: the GPU world keeps the link and its queue pairs.
        unsafe { Gda::new(self.link()) }
    }

    #[inline(always)]
    fn node_size(&self) -> Option<u32> {
        None
    }
}
