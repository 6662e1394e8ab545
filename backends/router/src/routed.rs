//! Forwards each operation to one of two transports, on the host and in kernels.

use core::borrow::Borrow;

use oxshmem_core::arch::{IS_GPU, fence_release};
use oxshmem_core::{Atomic, AtomicOp, Completion, Group, Result, Signal, Sym, Transport};

/// Says which of two transports reaches each PE.
///
/// # Safety
/// The answers never change. Atomics through either transport are atomic with the other's, unless
/// [`Routes::far_has_atomics`].
pub unsafe trait Routes {
    /// The transport that is inlined into callers.
    type Near: Transport;
    /// The transport to every PE that has no rank in the near one. It takes the world's numbers.
    type Far: Transport;

    /// The near transport.
    fn near(&self) -> &Self::Near;

    /// The near transport's number for `pe`, if that is quickly found.
    fn near_rank(&self, pe: u32) -> Option<u32>;

    /// The same, for a PE that [`Routes::near_rank`] has no answer for.
    #[inline(always)]
    fn scattered_rank(&self, _pe: u32) -> Option<u32> {
        None
    }

    /// Whether any PE is far.
    fn has_far(&self) -> bool;

    /// Whether the far transport [carries all atomics](Transport::carries_all_atomics). Then it
    /// reaches the near PEs too.
    #[inline(always)]
    fn far_has_atomics(&self) -> bool {
        self.has_far() && self.far().borrow().carries_all_atomics()
    }

    /// The far transport. Only asked for if there is a far PE.
    fn far(&self) -> impl Borrow<Self::Far>;

    /// The job's [`Transport::node_size`].
    fn node_size(&self) -> Option<u32>;

    /// Runs a `path` that the PEs of [`Routes::near_rank`] never take, apart from the caller's code.
    #[inline(always)]
    fn aside<T>(&self, path: impl FnOnce(&Self) -> T) -> T {
        core::hint::cold_path();
        // In a kernel a call costs registers and a stack, so each route says what is worth one.
        if IS_GPU { path(self) } else { out_of_line(move || path(self)) }
    }
}

/// The transport that follows some [`Routes`].
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Routed<R>(pub R);

/// Runs `path` in a function of its own.
#[cold]
#[inline(never)]
pub fn out_of_line<T>(path: impl FnOnce() -> T) -> T {
    path()
}

/// Makes `$call` on the transport that reaches `$pe`, with `$pe` in that transport's numbering.
macro_rules! route {
    ($routed:ident, $pe:ident, $transport:ident => $call:expr) => {
        if let Some($pe) = $routed.0.near_rank($pe) {
            let $transport = $routed.0.near();
            $call
        } else {
            $routed.0.aside(
                #[inline(always)]
                move |routes| match routes.scattered_rank($pe) {
                    Some($pe) => {
                        let $transport = routes.near();
                        $call
                    }
                    None => {
                        let far = routes.far();
                        let $transport: &R::Far = far.borrow();
                        $call
                    }
                },
            )
        }
    };
}

/// As `route`, for an atomic that must be atomic with all others.
macro_rules! route_atomic {
    ($routed:ident, $pe:ident, $transport:ident => $call:expr) => {
        if $routed.0.far_has_atomics() {
            $routed.0.aside(#[inline(always)] move |routes| {
                let far = routes.far();
                let $transport: &R::Far = far.borrow();
                $call
            })
        } else {
            route!($routed, $pe, $transport => $call)
        }
    };
}

impl<R: Routes> Routed<R> {
    #[inline(always)]
    fn if_far(&self, call: impl FnOnce(&R::Far) -> Result<()>) -> Result<()> {
        if self.0.has_far() {
            self.0.aside(
                #[inline(always)]
                |routes| call(routes.far().borrow()),
            )
        } else {
            Ok(())
        }
    }
}

// SAFETY: each PE is reached by one transport only, which keeps the promises for it.
unsafe impl<R: Routes> Transport for Routed<R> {
    #[inline(always)]
    fn local(&self, address: Sym<u8>) -> *mut u8 {
        self.0.near().local(address)
    }

    #[inline(always)]
    fn direct(&self, address: Sym<u8>, pe: u32) -> Option<*mut u8> {
        if let Some(rank) = self.0.near_rank(pe) {
            return self.0.near().direct(address, rank);
        }
        core::hint::cold_path();
        self.0.near().direct(address, self.0.scattered_rank(pe)?)
    }

    #[inline(always)]
    unsafe fn put(
        &self,
        group: impl Group,
        dest: Sym<u8>,
        source: *const u8,
        bytes: usize,
        pe: u32,
        completion: Completion,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { route!(self, pe, via => via.put(group, dest, source, bytes, pe, completion)) }
    }

    #[inline(always)]
    unsafe fn get(
        &self,
        group: impl Group,
        dest: *mut u8,
        source: Sym<u8>,
        bytes: usize,
        pe: u32,
        completion: Completion,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { route!(self, pe, via => via.get(group, dest, source, bytes, pe, completion)) }
    }

    #[inline(always)]
    unsafe fn atomic<W: Atomic>(&self, word: Sym<W>, op: AtomicOp<W>, pe: u32) -> Result<W> {
        // SAFETY: the caller's promise.
        unsafe { route_atomic!(self, pe, via => via.atomic(word, op, pe)) }
    }

    #[inline(always)]
    unsafe fn post_atomic<W: Atomic>(&self, word: Sym<W>, op: AtomicOp<W>, pe: u32) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { route_atomic!(self, pe, via => via.post_atomic(word, op, pe)) }
    }

    #[inline(always)]
    unsafe fn notify<W: Atomic>(&self, word: Sym<W>, op: AtomicOp<W>, pe: u32) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match op {
                AtomicOp::Swap(_) => route!(self, pe, via => via.notify(word, op, pe)),
                _ => route_atomic!(self, pe, via => via.notify(word, op, pe)),
            }
        }
    }

    #[inline(always)]
    unsafe fn put_signal(
        &self,
        group: impl Group,
        dest: Sym<u8>,
        source: *const u8,
        bytes: usize,
        signal: Signal,
        pe: u32,
        completion: Completion,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            if self.0.far_has_atomics()
                && let Some(rank) = self.0.near_rank(pe).or_else(|| self.0.scattered_rank(pe))
            {
                return self.0.aside(
                    #[inline(always)]
                    move |routes| {
                        routes.near().put(group, dest, source, bytes, rank, completion)?;
                        group.sync();
                        if !group.is_leader() {
                            return Ok(());
                        }
                        routes.near().fence()?;
                        // The payload is visible before the far transport is asked for the signal.
                        fence_release();
                        routes.far().borrow().post_atomic(signal.word, signal.update(), pe)
                    },
                );
            }
            route!(self, pe, via => via.put_signal(group, dest, source, bytes, signal, pe, completion))
        }
    }

    #[inline(always)]
    fn fence(&self) -> Result<()> {
        self.0.near().fence()?;
        self.if_far(R::Far::fence)
    }

    #[inline(always)]
    fn quiet(&self) -> Result<()> {
        self.0.near().quiet()?;
        self.if_far(R::Far::quiet)
    }

    #[inline(always)]
    fn hand_over(&self) -> Result<()> {
        self.0.near().hand_over()?;
        self.if_far(R::Far::hand_over)
    }

    #[inline(always)]
    fn progress(&self) {
        self.0.near().progress();
        if self.0.has_far() {
            self.0.aside(|routes| routes.far().borrow().progress());
        }
    }

    #[inline(always)]
    fn sends_unprompted(&self) -> bool {
        self.0.has_far() && self.0.far().borrow().sends_unprompted()
    }

    #[inline(always)]
    fn carries_all_atomics(&self) -> bool {
        self.0.far_has_atomics()
    }

    #[inline(always)]
    fn node_size(&self) -> Option<u32> {
        self.0.node_size()
    }

    #[inline(always)]
    fn staging(&self) -> Option<*mut [u8]> {
        if self.0.has_far() { self.0.far().borrow().staging() } else { None }
    }
}
