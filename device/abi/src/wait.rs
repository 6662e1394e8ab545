//! Waits and tests.

use oxshmem_kernels::arch::Word;
use oxshmem_kernels::{Cmp, Group, Operand, Scalar, Thread, Transport, WaitSet};

use crate::State;

#[inline(always)]
fn comparison(code: i32) -> Cmp {
    crate::code::comparison(code).expect("a comparison")
}

/// The element whose bits are the low ones of `bits`.
#[inline(always)]
pub fn element<E: Scalar>(bits: u64) -> E {
    E::from_word(Word::from_low_bits(bits))
}

/// The array `values` or, if that is null, the one value `bits`.
#[inline(always)]
pub fn operand<E: Scalar>(bits: u64, values: *const u8) -> Operand<E> {
    if values.is_null() { Operand::One(element(bits)) } else { Operand::Each(values.cast()) }
}

/// Waits, and returns the bits that ended the wait.
#[inline(always)]
pub unsafe fn until<E: Scalar>(
    state: &State<impl Transport>,
    word: *mut u8,
    cmp: i32,
    bits: u64,
) -> u64 {
    let (word, value) = (state.sym(word), element::<E>(bits));
    // SAFETY: the caller's promise.
    let seen = unsafe { state.device.wait_until(Thread, word, comparison(cmp), value) };
    state.check(seen).to_word().into()
}

/// Whether the comparison holds now.
#[inline(always)]
pub unsafe fn test<E: Scalar>(
    state: &State<impl Transport>,
    word: *mut u8,
    cmp: i32,
    bits: u64,
) -> i32 {
    // SAFETY: the caller's promise.
    unsafe { state.device.test(Thread, state.sym(word), comparison(cmp), element::<E>(bits)) }
        .into()
}

/// This PE's copy of a signal word.
#[inline(always)]
pub unsafe fn signal_fetch(
    state: &State<impl Transport>,
    group: impl Group,
    word: *const u8,
) -> u64 {
    // SAFETY: the caller's promise.
    state.check(state.device.once(group, || Ok(unsafe { state.device.acquire(state.sym(word)) })))
}

/// The `count` elements at `words`, and when one is ready.
#[inline(always)]
pub(crate) fn set_of<E: Scalar>(
    state: &State<impl Transport>,
    words: *mut u8,
    count: usize,
    excluded: *const i32,
    cmp: i32,
    bits: u64,
    values: *const u8,
) -> WaitSet<E> {
    let (elements, cmp, operand) = (state.sym(words), comparison(cmp), operand::<E>(bits, values));
    WaitSet { elements, count, excluded, cmp, operand }
}

macro_rules! on_arrays {
    ($($(#[$doc:meta])* $name:ident($($indices:ident)?) -> $result:ty = $method:ident $(.$convert:ident($or:expr))?;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub unsafe fn $name<E: Scalar>(
            state: &State<impl Transport>,
            words: *mut u8,
            count: usize,
            $($indices: *mut usize,)?
            excluded: *const i32,
            cmp: i32,
            bits: u64,
            values: *const u8,
        ) -> $result {
            let set = set_of::<E>(state, words, count, excluded, cmp, bits, values);
            // SAFETY: the caller's promise.
            state.check(unsafe { state.device.$method(Thread, &set $(, $indices)?) })$(.$convert($or))?
        }
    )*};
}

on_arrays! {
    /// Waits for every element.
    all() -> () = wait_until_all;
    /// Waits for an element, and returns its index.
    any() -> usize = wait_until_any.unwrap_or(usize::MAX);
    /// Waits for an element, and lists all that are ready.
    some(indices) -> usize = wait_until_some;
}
