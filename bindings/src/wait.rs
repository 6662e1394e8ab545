//! Waits and tests.

use oxshmem_core::{Cmp, Operand, Scalar, Sym, Thread, WaitSet, observe};

use crate::address::Pointer;
use crate::call::Call;
use crate::constants::{CMP_EQ, CMP_GE, CMP_GT, CMP_LE, CMP_LT, CMP_NE};
use crate::state::context;

/// What the `_any` routines return when there is no index.
pub const NO_INDEX: usize = usize::MAX;

#[inline(always)]
fn comparison(cmp: i32, call: Call) -> Cmp {
    match cmp {
        CMP_EQ => Cmp::Eq,
        CMP_NE => Cmp::Ne,
        CMP_GT => Cmp::Gt,
        CMP_GE => Cmp::Ge,
        CMP_LT => Cmp::Lt,
        CMP_LE => Cmp::Le,
        _ => unknown_comparison(cmp, call),
    }
}

#[cold]
fn unknown_comparison(cmp: i32, call: Call) -> ! {
    call.fail(format_args!("cmp is {cmp}, which is none of the SHMEM_CMP_ constants"))
}

/// Waits, and returns the value that ended the wait.
#[inline(never)]
pub unsafe fn until<E: Scalar>(word: *mut E, cmp: i32, value: E, call: Call) -> E {
    let (context, word, cmp) = (context(call), word.word(call), comparison(cmp, call));
    // SAFETY: the address is checked.
    match unsafe { context.acquire(word) } {
        seen if cmp.holds(seen, value) && !observe::IS_ON => seen,
        // SAFETY: as above.
        _ => unsafe { after_a_miss(word, cmp, value, call) },
    }
}

#[inline(never)]
unsafe fn after_a_miss<E: Scalar>(word: Sym<E>, cmp: Cmp, value: E, call: Call) -> E {
    // SAFETY: the caller's promise.
    call.check(unsafe { context(call.noted()).wait_until(Thread, word, cmp, value) })
}

#[inline(always)]
pub unsafe fn wait_until<E: Scalar>(word: *mut E, cmp: i32, value: E, call: Call) {
    // SAFETY: the program's promise.
    unsafe { until(word, cmp, value, call) };
}

#[inline(always)]
pub unsafe fn wait_for_change<E: Scalar>(word: *mut E, value: E, call: Call) {
    // SAFETY: the program's promise.
    unsafe { until(word, CMP_NE, value, call) };
}

#[inline(never)]
pub unsafe fn test<E: Scalar>(word: *mut E, cmp: i32, value: E, call: Call) -> i32 {
    // SAFETY: the address is checked.
    unsafe { context(call).test(Thread, word.word(call), comparison(cmp, call), value) }.into()
}

/// The last argument of a routine on arrays: one value, or for its `_vector` form an array of them.
pub trait Values<E> {
    fn operand(self) -> Operand<E>;
}

impl<E: Scalar> Values<E> for E {
    #[inline(always)]
    fn operand(self) -> Operand<E> {
        Operand::One(self)
    }
}

impl<E> Values<E> for *const E {
    #[inline(always)]
    fn operand(self) -> Operand<E> {
        Operand::Each(self)
    }
}

#[inline(always)]
pub fn checked_set<E: Scalar>(
    words: *mut E,
    count: usize,
    excluded: *const i32,
    cmp: i32,
    operand: Operand<E>,
    call: Call,
) -> WaitSet<E> {
    words.check_alignment(call);
    let (elements, cmp) = (words.many(count, call), comparison(cmp, call));
    WaitSet { elements, count, excluded, cmp, operand }
}

macro_rules! on_arrays {
    ($($name:ident($($indices:ident)?) -> $result:ty $(, $noted:ident)? = |$outcome:ident, $call:ident| $convert:expr;)*) => {$(
        #[inline(always)]
        pub unsafe fn $name<E: Scalar>(
            words: *mut E,
            count: usize,
            $($indices: *mut usize,)?
            excluded: *const i32,
            cmp: i32,
            values: impl Values<E>,
            call: Call,
        ) -> $result {
            /// Both forms share it.
            #[inline(never)]
            unsafe fn body<E: Scalar>(
                words: *mut E,
                count: usize,
                $($indices: *mut usize,)?
                excluded: *const i32,
                cmp: i32,
                operand: Operand<E>,
                $call: Call,
            ) -> $result {
                $(let $call = $call.$noted();)?
                let set = checked_set(words, count, excluded, cmp, operand, $call);
                // SAFETY: the elements are checked, and the program vouches for the local arrays.
                let $outcome = unsafe { context($call).$name(Thread, &set $(, $indices)?) };
                $convert
            }
            // SAFETY: the program's promise.
            unsafe { body(words, count, $($indices,)? excluded, cmp, values.operand(), call) }
        }
    )*};
}

on_arrays! {
    wait_until_all() -> (), noted = |outcome, call| call.check(outcome);
    wait_until_any() -> usize, noted = |outcome, call| call.check(outcome).unwrap_or(NO_INDEX);
    wait_until_some(indices) -> usize, noted = |outcome, call| call.check(outcome);
    test_all() -> i32 = |all, call| all.into();
    test_any() -> usize = |index, call| index.unwrap_or(NO_INDEX);
    test_some(indices) -> usize = |count, call| count;
}
