//! Host processors.

#[cfg(not(feature = "model"))]
mod time;

use core::cell::Cell;
use core::ffi::c_void;

pub use time::{now_ns, pause, polls_between_rests, rest};

pub use core::convert::{identity as keep_rolled, identity as pin_here};

#[cfg(feature = "model")]
use crate::core_atomics as time;
pub use crate::core_atomics::{fence_release, fence_sequential};
use crate::{One, Order, Packet, Word};

cfg_if::cfg_if! {
    if #[cfg(target_arch = "x86_64")] {
        mod x86;
        pub(crate) use x86::run_widest;
        use x86::{move_askew, stream};
    } else {
        /// # Safety
        /// Whatever `work` asks.
        pub(crate) unsafe fn run_widest<V: crate::Vectorised>(work: V) -> V::Output {
            // SAFETY: the caller's promise.
            unsafe { work.run::<Quad>() }
        }
        use {opaque_move as move_askew, opaque_move as stream};
    }
}

macro_rules! word_packets {
    ($($word:ty),*) => {$(
        // SAFETY: an integer.
        unsafe impl Packet for $word {
            #[inline(always)]
            unsafe fn load(from: *const u8) -> Self {
                // SAFETY: the caller's promise.
                unsafe { Word::load(from.cast(), Order::Relaxed) }
            }

            #[inline(always)]
            unsafe fn store(self, to: *mut u8) {
                // SAFETY: the caller's promise.
                unsafe { Word::store(to.cast(), self, Order::Relaxed) }
            }
        }
    )*};
}
word_packets!(u8, u16, u32, u64);

/// The 16 aligned bytes that a GPU lane moves at once.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub struct Quad(One<[u64; 2]>);

// SAFETY: integers.
unsafe impl Packet for Quad {
    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self {
        assert!(from.cast::<Self>().is_aligned(), "a GPU would fault on this load");
        // SAFETY: the caller's promise.
        Self(unsafe { One::load(from) })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u8) {
        assert!(to.cast::<Self>().is_aligned(), "a GPU would fault on this store");
        // SAFETY: the caller's promise.
        unsafe { self.0.store(to) }
    }
}

/// Copies of this size would only flush the caches, so they go around them.
pub const STREAMING_BYTES: usize = 16 << 20;
/// From about this size the C library may use string instructions. Those of AMD's processors are up
/// to 30 times slower between buffers that start at different places in a cache line.
const STRING_BYTES: usize = 2048;
const LINE_BYTES: usize = 64;

/// # Safety
/// Both buffers are valid for `bytes` bytes.
#[inline(always)]
pub(crate) unsafe fn copy(to: *mut u8, from: *const u8, bytes: usize) {
    let distance = || to.addr().abs_diff(from.addr());
    // SAFETY: the caller's promise; only `opaque_move` gets buffers that overlap.
    unsafe {
        if bytes < STRING_BYTES || distance() < bytes {
            opaque_move(to, from, bytes);
        } else if bytes >= STREAMING_BYTES {
            stream(to, from, bytes);
        } else if !distance().is_multiple_of(LINE_BYTES) {
            move_askew(to, from, bytes);
        } else {
            opaque_move(to, from, bytes);
        }
    }
}

/// A copy whose stores bypass the caches, for one of several that would together only flush them.
///
/// # Safety
/// Both buffers are valid for `bytes` bytes.
pub unsafe fn copy_past_caches(to: *mut u8, from: *const u8, bytes: usize) {
    // SAFETY: the caller's promise; only `opaque_move` gets buffers that overlap.
    unsafe {
        if bytes < STRING_BYTES || to.addr().abs_diff(from.addr()) < bytes {
            opaque_move(to, from, bytes);
        } else {
            stream(to, from, bytes);
        }
    }
}

/// The C library's `memmove`, which picks vector instructions at run time. The compiler may assume
/// that nobody races with a `memmove` that it can see. A call through a pointer that it cannot see
/// is foreign code, which behaves as relaxed atomic accesses to each byte.
///
/// # Safety
/// Both buffers are valid for `bytes` bytes.
#[inline(always)]
unsafe fn opaque_move(to: *mut u8, from: *const u8, bytes: usize) {
    type Move = unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void;
    unsafe extern "C" {
        fn memmove(to: *mut c_void, from: *const c_void, bytes: usize) -> *mut c_void;
    }
    static MOVE: Move = memmove;
    // SAFETY: the static is never written; the rest is the caller's promise.
    unsafe { (&raw const MOVE).read_volatile()(to.cast(), from.cast(), bytes) };
}

/// Earlier loads have their values before any later store is visible.
#[inline(always)]
pub fn fence_after_reads() {
    fence_release();
}

std::thread_local! {
    /// The array that this thread last found a ready element in, and the index after that element.
    static LAST_SCAN: Cell<(u64, usize)> = const { Cell::new((u64::MAX, 0)) };
    static SCANS_OF_OTHER_ARRAYS: Cell<u64> = const { Cell::new(0) };
}

/// Where to start looking for a ready element among the `count` at `array`, so that repeated scans
/// reach every one: just past the last hit, or at random if that was in another array.
#[inline]
pub fn scan_start(array: u64, count: usize) -> usize {
    match LAST_SCAN.get() {
        (last, next) if last == array => {
            if next < count {
                next
            } else {
                0
            }
        }
        _ => crate::pick(SCANS_OF_OTHER_ARRAYS.replace(SCANS_OF_OTHER_ARRAYS.get() + 1), count),
    }
}

/// Tells [`scan_start`] that the scan of `array` hit `index`.
#[inline]
pub fn remember_scan(array: u64, index: usize) {
    LAST_SCAN.set((array, index + 1));
}

/// Ends the process at once.
pub fn trap() -> ! {
    std::process::abort()
}

#[cfg(test)]
mod tests {
    use std::vec::Vec;

    use super::*;

    #[test]
    fn copies_agree_with_the_standard_library_around_each_threshold() {
        let sizes = [0, 1, 255, 256, 257].map(|more| STRING_BYTES - 1 + more);
        let pattern: Vec<u8> = (0..3 * STRING_BYTES).map(|at| (at % 251) as u8).collect();
        for bytes in sizes {
            // Near places overlap, and far ones take every alignment.
            for to in (0..3).chain(bytes - 1..bytes + 2 * LINE_BYTES) {
                for (to, from) in [(to, 1), (1, to)] {
                    let mut wanted = pattern.clone();
                    wanted.copy_within(from..from + bytes, to);
                    for copy in [copy, copy_past_caches] {
                        let mut ours = pattern.clone();
                        let buffer = ours.as_mut_ptr();
                        // SAFETY: `copy_within` has checked both ranges.
                        unsafe { copy(buffer.add(to), buffer.add(from), bytes) };
                        assert!(ours == wanted, "{bytes} bytes from {from} to {to}");
                    }
                }
            }
        }
    }
}
