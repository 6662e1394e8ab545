//! Words and fences through `core`, whose atomics have system scope on CPUs and AMD GPUs.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering, fence};

use crate::{Atomic, AtomicOp, IS_GPU, Order, Word};

/// OpenSHMEM's atomics order nothing. Host programs build locks from them all the same, and on a CPU
/// the ordering is free or nearly so. On a GPU it would write back the cache.
const UPDATE: Ordering = if IS_GPU { Relaxed } else { AcqRel };
const FAILED_UPDATE: Ordering = if IS_GPU { Relaxed } else { Acquire };

macro_rules! words {
    ($($word:ty: $atomic:ty),*) => {$(
        impl Word for $word {
            #[inline(always)]
            unsafe fn load(from: *const Self, order: Order) -> Self {
                // SAFETY: the caller's promise.
                let word = unsafe { <$atomic>::from_ptr(from.cast_mut()) };
                match order {
                    Order::Relaxed => word.load(Relaxed),
                    Order::Ordered => word.load(Acquire),
                }
            }

            #[inline(always)]
            unsafe fn store(to: *mut Self, value: Self, order: Order) {
                // SAFETY: the caller's promise.
                let word = unsafe { <$atomic>::from_ptr(to) };
                match order {
                    Order::Relaxed => word.store(value, Relaxed),
                    Order::Ordered => word.store(value, Release),
                }
            }

            #[inline(always)]
            fn from_low_bits(value: u64) -> Self {
                value as Self
            }
        }
    )*};
}
words!(u8: AtomicU8, u16: AtomicU16, u32: AtomicU32, u64: AtomicU64);

macro_rules! atomics {
    ($($word:ty: $atomic:ty),*) => {$(
        impl Atomic for $word {
            #[inline(always)]
            unsafe fn apply(word: *mut Self, op: AtomicOp<Self>) -> Self {
                // SAFETY: the caller's promise.
                let word = unsafe { <$atomic>::from_ptr(word) };
                match op {
                    AtomicOp::Fetch => word.load(Acquire),
                    AtomicOp::Swap(value) => word.swap(value, UPDATE),
                    AtomicOp::CompareSwap { expected, new } => {
                        word.compare_exchange(expected, new, UPDATE, FAILED_UPDATE).unwrap_or_else(|seen| seen)
                    }
                    AtomicOp::Add(value) => word.fetch_add(value, UPDATE),
                    AtomicOp::And(value) => word.fetch_and(value, UPDATE),
                    AtomicOp::Or(value) => word.fetch_or(value, UPDATE),
                    AtomicOp::Xor(value) => word.fetch_xor(value, UPDATE),
                }
            }
        }
    )*};
}
atomics!(u32: AtomicU32, u64: AtomicU64);

/// A PE that acquires any later store also sees every earlier one.
#[inline(always)]
pub fn fence_release() {
    fence(Release);
}

/// Earlier stores are visible to every PE before any later load or store happens.
#[inline(always)]
pub fn fence_sequential() {
    fence(SeqCst);
}
