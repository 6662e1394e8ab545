//! Waits that give up after `limit_ns`. Each then returns what its test would.

use oxshmem_kernels::{Fault, Scalar, Thread, Transport};

use crate::State;
use crate::wait::set_of;

macro_rules! with_deadline {
    ($($(#[$doc:meta])* $name:ident($($indices:ident)?) -> $result:ty = $method:ident $(.$convert:ident($($or:expr)?))*;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub unsafe fn $name<E: Scalar>(
            state: &State<impl Transport + Clone>,
            words: *mut u8,
            count: usize,
            $($indices: *mut usize,)?
            excluded: *const i32,
            cmp: i32,
            bits: u64,
            values: *const u8,
            limit_ns: u64,
        ) -> $result {
            let set = set_of::<E>(state, words, count, excluded, cmp, bits, values);
            // SAFETY: the caller's promise.
            let waited = unsafe { state.device.with_deadline(limit_ns).$method(Thread, &set $(, $indices)?) };
            state.check(Fault::in_time(waited))$(.$convert($($or)?))*
        }
    )*};
}

with_deadline! {
    /// Whether every element has been ready.
    all() -> i32 = wait_until_all.is_some().into();
    /// The index of a ready element.
    any() -> usize = wait_until_any.flatten().unwrap_or(usize::MAX);
    /// The number of ready elements, which it lists.
    some(indices) -> usize = wait_until_some.unwrap_or(0);
}
