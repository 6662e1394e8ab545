//! The vector registers of x86-64. Loads and stores are assembly, so that racing with them is defined.

use core::arch::asm;
use core::arch::x86_64::*;
use core::mem::{transmute, transmute_copy};
use std::is_x86_feature_detected;

use super::{LINE_BYTES as LINE, opaque_move};
use crate::{Packet, Vectorised, store_batch};

macro_rules! vectors {
    ($($name:ident($register:ty) $class:ident $features:literal $move:literal $signs:ident $(, $widen:ident $narrow:ident $half:ty)?;)*) => {$(
        /// Exists only inside a function that was entered after its instructions were detected.
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        struct $name($register);

        impl $name {
            #[inline]
            #[target_feature(enable = $features)]
            unsafe fn load_register(from: *const u8) -> Self {
                let value;
                // SAFETY: `from` is readable, by the promise made to `Packet::load`.
                unsafe {
                    asm!(concat!($move, " {}, [{}]"), out($class) value, in(reg) from,
                        options(nostack, preserves_flags, readonly));
                }
                Self(value)
            }

            #[inline]
            #[target_feature(enable = $features)]
            unsafe fn load_registers(from: *const u8) -> [Self; 4] {
                let (a, b, c, d);
                // SAFETY: `from` is readable, by the promise made to `Packet::load_four`.
                unsafe {
                    asm!(concat!($move, " {}, [{from}]"), concat!($move, " {}, [{from} + {size}]"),
                        concat!($move, " {}, [{from} + 2 * {size}]"), concat!($move, " {}, [{from} + 3 * {size}]"),
                        out($class) a, out($class) b, out($class) c, out($class) d,
                        from = in(reg) from, size = const size_of::<Self>(),
                        options(nostack, preserves_flags, readonly));
                }
                [Self(a), Self(b), Self(c), Self(d)]
            }

            #[inline]
            #[target_feature(enable = $features)]
            unsafe fn store_register(self, to: *mut u8) {
                // SAFETY: `to` is writable, by the promise made to `Packet::store`.
                unsafe {
                    asm!(concat!($move, " [{}], {}"), in(reg) to, in($class) self.0,
                        options(nostack, preserves_flags));
                }
            }

            #[inline]
            #[target_feature(enable = $features)]
            unsafe fn store_registers([a, b, c, d]: [Self; 4], to: *mut u8) {
                // SAFETY: `to` is writable, by the promise made to `Packet::store_four`.
                unsafe {
                    asm!(concat!($move, " [{to}], {}"), concat!($move, " [{to} + {size}], {}"),
                        concat!($move, " [{to} + 2 * {size}], {}"), concat!($move, " [{to} + 3 * {size}], {}"),
                        in($class) a.0, in($class) b.0, in($class) c.0, in($class) d.0,
                        to = in(reg) to, size = const size_of::<Self>(),
                        options(nostack, preserves_flags));
                }
            }

            #[inline]
            #[target_feature(enable = $features)]
            unsafe fn pin(mut self) -> Self {
                // SAFETY: there is no instruction.
                unsafe { asm!("/* {} */", inout($class) self.0, options(pure, nomem, nostack, preserves_flags)) };
                self
            }

            #[target_feature(enable = $features)]
            unsafe fn run<V: Vectorised>(work: V) -> V::Output {
                // SAFETY: the promise made to `run_widest`.
                unsafe { work.run::<Self>() }
            }
        }

        // SAFETY: a vector of integers.
        unsafe impl Packet for $name {
            const ALIGN: usize = 1;
            const MOVES_IN_FOURS: bool = true;

            #[inline(always)]
            unsafe fn load(from: *const u8) -> Self {
                // SAFETY: the caller's promise, and the type's.
                unsafe { Self::load_register(from) }
            }

            #[inline(always)]
            unsafe fn store(self, to: *mut u8) {
                // SAFETY: the caller's promise, and the type's.
                unsafe { self.store_register(to) }
            }

            #[inline(always)]
            unsafe fn load_four(from: *const u8) -> [Self; 4] {
                // SAFETY: the caller's promise, and the type's.
                unsafe { Self::load_registers(from) }
            }

            #[inline(always)]
            unsafe fn store_four(packets: [Self; 4], to: *mut u8) {
                // SAFETY: the caller's promise, and the type's.
                unsafe { Self::store_registers(packets, to) }
            }

            #[inline(always)]
            fn in_register(self) -> Self {
                // SAFETY: the type's promise.
                unsafe { self.pin() }
            }

            #[inline(always)]
            fn is_any_set(self) -> bool {
                // SAFETY: the type's promise.
                unsafe { $signs(self.0) != 0 }
            }

            $(#[inline(always)]
            fn zip_halves(self, other: Self, combine: impl Fn(f32, f32) -> f32) -> Option<Self> {
                // SAFETY: the type's promise, and all these vectors are plain bits.
                unsafe {
                    let [mut ours, theirs] = transmute::<[Self; 2], [[$half; 2]; 2]>([self, other]);
                    for part in 0..2 {
                        let a = transmute_copy::<_, Self>(&$widen(ours[part]));
                        let b = transmute_copy::<_, Self>(&$widen(theirs[part]));
                        let combined = transmute_copy(&a.zip(b, &combine));
                        ours[part] = $narrow::<_MM_FROUND_TO_NEAREST_INT>(combined);
                    }
                    Some(transmute::<[$half; 2], Self>(ours))
                }
            })?
        }
    )*};
}

vectors! {
    Sse2(__m128i) xmm_reg "sse2" "movdqu" _mm_movemask_epi8;
    Avx2(__m256i) ymm_reg "avx2,f16c" "vmovdqu" _mm256_movemask_epi8, _mm256_cvtph_ps _mm256_cvtps_ph __m128i;
    Avx512(__m512i) zmm_reg "avx512bw,avx512dq" "vmovdqu64" _mm512_movepi8_mask, _mm512_cvtph_ps _mm512_cvtps_ph __m256i;
}

/// # Safety
/// Whatever `work` asks.
#[inline]
pub(crate) unsafe fn run_widest<V: Vectorised>(work: V) -> V::Output {
    // SAFETY: the caller's promise, and each function's instructions are detected first.
    unsafe {
        if is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512dq") {
            Avx512::run(work)
        } else if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("f16c") {
            Avx2::run(work)
        } else {
            Sse2::run(work)
        }
    }
}

struct Askew {
    to: *mut u8,
    from: *const u8,
    bytes: usize,
}

impl Vectorised for Askew {
    type Output = ();

    #[inline(always)]
    unsafe fn run<P: Packet>(self) {
        let (Self { to, from, bytes }, step) = (self, size_of::<P>());
        let last = bytes - 4 * step;
        // SAFETY: no batch starts after `last`. The first and the last overlap their neighbours, so
        // that all others store to whole lines.
        unsafe {
            store_batch(P::load_four(from), to, step);
            let mut offset = 4 * step - to.addr() % LINE;
            while offset < last {
                store_batch(P::load_four(from.add(offset)), to.add(offset), step);
                offset += 4 * step;
            }
            store_batch(P::load_four(from.add(last)), to.add(last), step);
        }
    }
}

/// Copies through vector registers, at one speed for any alignment.
///
/// # Safety
/// Both buffers are valid for `bytes` bytes, at least four cache lines, and do not overlap.
#[inline(never)]
pub(super) unsafe fn move_askew(to: *mut u8, from: *const u8, bytes: usize) {
    // SAFETY: the caller's promise.
    unsafe { run_widest(Askew { to, from, bytes }) }
}

/// Copies with stores that bypass the caches, which saves reading the destination first.
///
/// # Safety
/// Both buffers are valid for `bytes` bytes, at least a cache line, and do not overlap.
#[inline(never)]
pub(super) unsafe fn stream(to: *mut u8, from: *const u8, bytes: usize) {
    let start = to.addr().wrapping_neg() % LINE;
    let end = start + (bytes - start) / LINE * LINE;
    // SAFETY: the three parts cover `0..bytes`, and the streamed one is aligned at `to`.
    unsafe {
        opaque_move(to, from, start);
        for line in (start..end).step_by(LINE) {
            for (part, value) in Sse2::load_four(from.add(line)).into_iter().enumerate() {
                asm!("movntdq [{}], {}", in(reg) to.add(line + 16 * part), in(xmm_reg) value.0,
                    options(nostack, preserves_flags));
            }
        }
        // Streaming stores are outside the ordering that every other fence relies on. This one
        // brings them back into it.
        _mm_sfence();
        opaque_move(to.add(end), from.add(end), bytes - end);
    }
}
