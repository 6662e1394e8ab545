//! Atomic operations. The non-blocking forms have their result when they return.

use oxshmem_core::{AtomicElement, AtomicInteger};

use crate::address::Pointer;
use crate::call::Call;
use crate::context::Via;
use crate::near::on_one_element;

macro_rules! atomics {
    ($($name:ident $(/ $nbi:ident)? ($($operand:ident),*) on $pointer:ty, $bound:ident -> $result:ty = $method:ident;)*) => {$(
        on_one_element!($name<$bound>($pointer $(, $operand)*) -> $result = $method(word));
        atomics!(@nbi [$($nbi)?] $name ($($operand),*) $pointer, $bound);
    )*};
    (@nbi [] $($rest:tt)*) => {};
    (@nbi [$nbi:ident] $name:ident ($($operand:ident),*) $pointer:ty, $bound:ident) => {
        #[inline(always)]
        pub unsafe fn $nbi<E: $bound>(via: impl Via, fetched: *mut E, word: $pointer, $($operand: E,)* pe: i32, call: Call) {
            // SAFETY: the program vouches for `fetched`.
            unsafe { fetched.write($name(via, word, $($operand,)* pe, call)) }
        }
    };
}

atomics! {
    fetch / fetch_nbi () on *const E, AtomicElement -> E = atomic_fetch;
    swap / swap_nbi (value) on *mut E, AtomicElement -> E = atomic_swap;
    compare_swap / compare_swap_nbi (expected, value) on *mut E, AtomicInteger -> E = atomic_compare_swap;
    fetch_inc / fetch_inc_nbi () on *mut E, AtomicInteger -> E = atomic_fetch_inc;
    fetch_add / fetch_add_nbi (value) on *mut E, AtomicInteger -> E = atomic_fetch_add;
    fetch_and / fetch_and_nbi (value) on *mut E, AtomicInteger -> E = atomic_fetch_and;
    fetch_or / fetch_or_nbi (value) on *mut E, AtomicInteger -> E = atomic_fetch_or;
    fetch_xor / fetch_xor_nbi (value) on *mut E, AtomicInteger -> E = atomic_fetch_xor;
    set (value) on *mut E, AtomicElement -> () = atomic_set;
    inc () on *mut E, AtomicInteger -> () = atomic_inc;
    add (value) on *mut E, AtomicInteger -> () = atomic_add;
    and (value) on *mut E, AtomicInteger -> () = atomic_and;
    or (value) on *mut E, AtomicInteger -> () = atomic_or;
    xor (value) on *mut E, AtomicInteger -> () = atomic_xor;
}
