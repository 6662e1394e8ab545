//! The waits of `shmemx.h`, which give up after a time. Each then returns what its test would.

use oxshmem_core::{Fault, Scalar, Thread};

use crate::call::Call;
use crate::state::context;
use crate::wait::{NO_INDEX, Values, checked_set};

macro_rules! with_deadline {
    ($($name:ident($($indices:ident)?) -> $result:ty = |$outcome:ident| $convert:expr;)*) => {$(
        #[inline(never)]
        pub unsafe fn $name<E: Scalar>(
            words: *mut E,
            count: usize,
            $($indices: *mut usize,)?
            excluded: *const i32,
            cmp: i32,
            values: impl Values<E>,
            limit_ns: u64,
            call: Call,
        ) -> $result {
            let set = checked_set(words, count, excluded, cmp, values.operand(), call);
            let context = context(call.noted()).with_deadline(limit_ns);
            // SAFETY: the elements are checked, and the program vouches for the local arrays.
            let waited = unsafe { context.$name(Thread, &set $(, $indices)?) };
            let $outcome = call.check(Fault::in_time(waited));
            $convert
        }
    )*};
}

with_deadline! {
    wait_until_all() -> i32 = |outcome| outcome.is_some().into();
    wait_until_any() -> usize = |outcome| outcome.flatten().unwrap_or(NO_INDEX);
    wait_until_some(indices) -> usize = |outcome| outcome.unwrap_or(0);
}

pub unsafe fn wait_until<E: Scalar>(
    word: *mut E,
    cmp: i32,
    value: E,
    limit_ns: u64,
    call: Call,
) -> i32 {
    // SAFETY: the program's promise.
    unsafe { wait_until_all(word, 1, std::ptr::null(), cmp, value, limit_ns, call) }
}
