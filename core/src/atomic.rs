//! Atomic operations on typed elements.

use oxshmem_arch::{Atomic, AtomicOp, Word};

use crate::context::Context;
use crate::{AtomicElement, AtomicInteger, Result, Sym, Transport};

/// Generates the fetching and the posted form of each operation that has one operand.
macro_rules! updates {
    ($($op:ident for $bound:ident: $fetching:ident, $posted:ident, $what:literal;)*) => {$(
        #[doc = concat!($what, " on `pe`, and returns the earlier value.")]
        #[inline(always)]
        pub unsafe fn $fetching<E: $bound>(&self, dest: Sym<E>, value: E, pe: u32) -> Result<E> {
            // SAFETY: the caller's promise.
            unsafe { self.atomic(dest, AtomicOp::$op(value.to_word()), pe) }
        }

        #[doc = concat!($what, " on `pe`. It is complete after the next quiet.")]
        #[inline(always)]
        pub unsafe fn $posted<E: $bound>(&self, dest: Sym<E>, value: E, pe: u32) -> Result<()> {
            // SAFETY: the caller's promise.
            unsafe { self.transport.post_atomic(dest.cast(), AtomicOp::$op(value.to_word()), pe) }
        }
    )*};
}

/// The table of atomic updates, for a macro `$generate` that makes one API's methods from it.
#[doc(hidden)]
#[macro_export]
macro_rules! atomic_update_table {
    ($generate:ident) => {
        $generate! {
            Swap for AtomicElement: atomic_swap, atomic_set, "Replaces `dest` by `value`";
            Add for AtomicInteger: atomic_fetch_add, atomic_add, "Adds `value` to `dest`";
            And for AtomicInteger: atomic_fetch_and, atomic_and, "Ands `value` into `dest`";
            Or for AtomicInteger: atomic_fetch_or, atomic_or, "Ors `value` into `dest`";
            Xor for AtomicInteger: atomic_fetch_xor, atomic_xor, "Xors `value` into `dest`";
        }
    };
}

impl<T: Transport> Context<T> {
    #[inline(always)]
    unsafe fn atomic<E: AtomicElement>(
        &self,
        dest: Sym<E>,
        op: AtomicOp<E::Bits>,
        pe: u32,
    ) -> Result<E> {
        // SAFETY: the caller's promise.
        unsafe { self.transport.atomic(dest.cast(), op, pe) }.map(E::from_word)
    }

    /// Applies `op` to `word` on `pe`, and returns the earlier value.
    #[inline(always)]
    pub unsafe fn update<W: Atomic>(&self, word: Sym<W>, op: AtomicOp<W>, pe: u32) -> Result<W> {
        // SAFETY: the caller's promise.
        unsafe { self.transport.atomic(word, op, pe) }
    }

    /// Applies `op` to `word` on `pe`. It is complete after the next quiet.
    #[inline(always)]
    pub unsafe fn post<W: Atomic>(&self, word: Sym<W>, op: AtomicOp<W>, pe: u32) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.transport.post_atomic(word, op, pe) }
    }

    /// Reads `source` on `pe`.
    #[inline(always)]
    pub unsafe fn atomic_fetch<E: AtomicElement>(&self, source: Sym<E>, pe: u32) -> Result<E> {
        // SAFETY: the caller's promise.
        unsafe { self.atomic(source, AtomicOp::Fetch, pe) }
    }

    /// Replaces `dest` on `pe` by `new` if it has the bits of `expected`, and returns the earlier value.
    #[inline(always)]
    pub unsafe fn atomic_compare_swap<E: AtomicElement>(
        &self,
        dest: Sym<E>,
        expected: E,
        new: E,
        pe: u32,
    ) -> Result<E> {
        let op = AtomicOp::CompareSwap { expected: expected.to_word(), new: new.to_word() };
        // SAFETY: the caller's promise.
        unsafe { self.atomic(dest, op, pe) }
    }

    /// Adds 1 to `dest` on `pe`, and returns the earlier value.
    #[inline(always)]
    pub unsafe fn atomic_fetch_inc<E: AtomicInteger>(&self, dest: Sym<E>, pe: u32) -> Result<E> {
        // SAFETY: the caller's promise.
        unsafe { self.atomic_fetch_add(dest, E::from_word(Word::from_low_bits(1)), pe) }
    }

    /// Adds 1 to `dest` on `pe`. It is complete after the next quiet.
    #[inline(always)]
    pub unsafe fn atomic_inc<E: AtomicInteger>(&self, dest: Sym<E>, pe: u32) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.atomic_add(dest, E::from_word(Word::from_low_bits(1)), pe) }
    }

    atomic_update_table!(updates);
}
