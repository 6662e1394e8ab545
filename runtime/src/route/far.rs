//! The transports to unmapped PEs, of which a job uses one.

use oxshmem_core::{Atomic, AtomicOp, Completion, Group, Result, Signal, Sym, Transport};

use super::own::Own;

/// The transport to a job's unmapped PEs.
#[derive(Clone, Copy, Debug)]
pub enum Far {
    #[cfg(feature = "ro")]
    Ro(oxshmem_ro::Ro),
    #[cfg(feature = "gda")]
    Gda(oxshmem_gda::Gda),
    Own(Own),
}

/// Defines each method as a call of the same on the variant's transport.
macro_rules! forward {
    ($($($qualifier:ident)+ $(<$word:ident>)? ($($argument:ident: $kind:ty),*) $(-> $result:ty)? = $name:ident;)*) => {$(
        #[inline(always)]
        #[allow(unused_unsafe)]
        $($qualifier)+ $(<$word: Atomic>)? (&self, $($argument: $kind),*) $(-> $result)? {
            // SAFETY: the caller's promise.
            unsafe {
                match self {
                    #[cfg(feature = "ro")]
                    Self::Ro(via) => via.$name($($argument),*),
                    #[cfg(feature = "gda")]
                    Self::Gda(via) => via.$name($($argument),*),
                    Self::Own(via) => via.$name($($argument),*),
                }
            }
        }
    )*};
}

// SAFETY: the variant's transport keeps the promises.
unsafe impl Transport for Far {
    forward! {
        fn local(address: Sym<u8>) -> *mut u8 = local;
        fn direct(address: Sym<u8>, pe: u32) -> Option<*mut u8> = direct;
        unsafe fn put(
            group: impl Group, dest: Sym<u8>, source: *const u8, bytes: usize, pe: u32,
            completion: Completion
        ) -> Result<()> = put;
        unsafe fn get(
            group: impl Group, dest: *mut u8, source: Sym<u8>, bytes: usize, pe: u32,
            completion: Completion
        ) -> Result<()> = get;
        unsafe fn atomic<W>(word: Sym<W>, op: AtomicOp<W>, pe: u32) -> Result<W> = atomic;
        unsafe fn post_atomic<W>(word: Sym<W>, op: AtomicOp<W>, pe: u32) -> Result<()> = post_atomic;
        unsafe fn notify<W>(word: Sym<W>, op: AtomicOp<W>, pe: u32) -> Result<()> = notify;
        unsafe fn put_signal(
            group: impl Group, dest: Sym<u8>, source: *const u8, bytes: usize, signal: Signal,
            pe: u32, completion: Completion
        ) -> Result<()> = put_signal;
        fn fence() -> Result<()> = fence;
        fn quiet() -> Result<()> = quiet;
        fn hand_over() -> Result<()> = hand_over;
        fn carries_all_atomics() -> bool = carries_all_atomics;
        fn progress() = progress;
        fn sends_unprompted() -> bool = sends_unprompted;
        fn staging() -> Option<*mut [u8]> = staging;
    }
}
