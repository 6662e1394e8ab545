//! Waits and tests.

use oxshmem_abi::code::comparison;
use oxshmem_abi::wait::{element, operand};
use oxshmem_core::{Cmp, Fault, Scalar, Thread, WaitSet};

use super::session::{address, holder};
use crate::address::Pointer;
use crate::call::Call;
use crate::state;

/// Runs `$body` with a context that watches the `$count` elements at `$words`, and their address.
macro_rules! watching {
    ($call:ident, $count:expr, |$context:ident, $words:ident: $element:ty| $body:expr) => {
        match holder($words, $call) {
            Some(gpu) => {
                let $words = address::<$element>(gpu, $words, $count, $call);
                // SAFETY: the elements are checked, and the program vouches for the local arrays.
                $call.expect(unsafe { gpu.watching($words, $count, |$context| $body) })
            }
            None => {
                let words = $words.cast::<$element>();
                words.check_alignment($call);
                let ($context, $words) = (state::context($call), words.many($count, $call));
                // SAFETY: as above.
                $call.check(unsafe { $body })
            }
        }
    };
}

pub fn checked_comparison(cmp: i32, call: Call) -> Cmp {
    comparison(cmp).unwrap_or_else(|| {
        call.fail(format_args!("cmp is {cmp}, which is none of the ROCSHMEM_CMP_ constants"))
    })
}

pub unsafe fn until<E: Scalar>(word: *mut u8, cmp: i32, bits: u64, call: Call) -> u64 {
    let (cmp, value) = (checked_comparison(cmp, call.noted()), element::<E>(bits));
    watching!(call, 1, |context, word: E| context.wait_until(Thread, word, cmp, value))
        .to_word()
        .into()
}

pub unsafe fn test<E: Scalar>(word: *mut u8, cmp: i32, bits: u64, call: Call) -> i32 {
    let (cmp, value) = (checked_comparison(cmp, call), element::<E>(bits));
    watching!(call, 1, |context, word: E| Ok(context.test(Thread, word, cmp, value))).into()
}

pub unsafe fn signal_fetch(word: *const u8, call: Call) -> u64 {
    watching!(call, 1, |context, word: u64| context.wait_until(Thread, word, Cmp::Ge, 0))
}

macro_rules! on_arrays {
    ($($name:ident($($indices:ident)?) $(within $limit:ident)? -> $result:ty = $method:ident $(.$convert:ident($($or:expr)?))*;)*) => {$(
        pub unsafe fn $name<E: Scalar>(
            elements: *mut u8,
            count: usize,
            $($indices: *mut usize,)?
            excluded: *const i32,
            cmp: i32,
            bits: u64,
            values: *const u8,
            $($limit: u64,)?
            call: Call,
        ) -> $result {
            let (cmp, operand) = (checked_comparison(cmp, call.noted()), operand::<E>(bits, values));
            watching!(call, count, |context, elements: E| {
                let set = WaitSet { elements, count, excluded, cmp, operand };
                let waited = context$(.with_deadline($limit))?.$method(Thread, &set $(, $indices)?);
                Fault::in_time(waited)
            })$(.$convert($($or)?))*
        }
    )*};
}

on_arrays! {
    all() -> () = wait_until_all.unwrap_or(());
    any() -> usize = wait_until_any.flatten().unwrap_or(usize::MAX);
    some(indices) -> usize = wait_until_some.unwrap_or(0);
    all_within() within limit_ns -> i32 = wait_until_all.is_some().into();
    any_within() within limit_ns -> usize = wait_until_any.flatten().unwrap_or(usize::MAX);
    some_within(indices) within limit_ns -> usize = wait_until_some.unwrap_or(0);
}

/// The waits that give up after a time, under the names that they have in kernels.
pub mod deadline {
    pub use super::{all_within as all, any_within as any, some_within as some};
}
