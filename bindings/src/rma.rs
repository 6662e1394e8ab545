//! Puts and gets.

use oxshmem_core::{Completion, Element, Strides, Thread};

use crate::address::Pointer;
use crate::call::Call;
use crate::context::{ContextHandle, Via};
use crate::near::on_one_element;
use crate::number::Bits128;

on_one_element!(p<Element>(*mut E, value) -> () = p(one));
on_one_element!(g<Element>(*const E) -> E = g(one));

#[unsafe(no_mangle)]
unsafe extern "C" fn oxshmem_long_double_p(
    via: ContextHandle,
    dest: *mut Bits128,
    value: &Bits128,
    pe: i32,
    call: Call,
) {
    // SAFETY: the program's promise.
    unsafe { p(via, dest, *value, pe, call) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn oxshmem_long_double_g(
    via: ContextHandle,
    value: *mut Bits128,
    source: *const Bits128,
    pe: i32,
    call: Call,
) {
    // SAFETY: the program's promise, and `wide.c` has room for the value.
    unsafe { value.write(g(via, source, pe, call)) }
}

macro_rules! contiguous {
    ($put:ident, $get:ident, $completion:expr) => {
        #[inline(never)]
        pub unsafe fn $put<E: Element>(
            via: impl Via,
            dest: *mut E,
            source: *const E,
            count: usize,
            pe: i32,
            call: Call,
        ) {
            let (context, pe) = via.route(pe, call);
            let dest = dest.many(count, call);
            if count != 0 {
                // SAFETY: the remote side is checked, and the program vouches for the local one.
                call.check(unsafe {
                    context.put_with(Thread, dest, source, count, pe, $completion)
                });
            }
        }

        #[inline(never)]
        pub unsafe fn $get<E: Element>(
            via: impl Via,
            dest: *mut E,
            source: *const E,
            count: usize,
            pe: i32,
            call: Call,
        ) {
            let (context, pe) = via.route(pe, call);
            let source = source.many(count, call);
            if count != 0 {
                // SAFETY: the remote side is checked, and the program vouches for the local one.
                call.check(unsafe {
                    context.get_with(Thread, dest, source, count, pe, $completion)
                });
            }
        }
    };
}
contiguous!(put, get, Completion::Blocking);
contiguous!(put_nbi, get_nbi, Completion::NonBlocking);

#[inline(never)]
unsafe fn put_strided<E: Element>(
    via: ContextHandle,
    dest: *mut E,
    source: *const E,
    strides: Strides,
    pe: i32,
    call: Call,
) {
    let (context, pe) = via.route(pe, call);
    let dest = dest.strided(strides.dest, strides.block, strides.blocks, call);
    if strides.block != 0 {
        // SAFETY: the remote side is checked, and the program vouches for the local one.
        call.check(unsafe { context.put_strided(Thread, dest, source, strides, pe) });
    }
}

#[inline(never)]
unsafe fn get_strided<E: Element>(
    via: ContextHandle,
    dest: *mut E,
    source: *const E,
    strides: Strides,
    pe: i32,
    call: Call,
) {
    let (context, pe) = via.route(pe, call);
    let source = source.strided(strides.source, strides.block, strides.blocks, call);
    if strides.block != 0 {
        // SAFETY: the remote side is checked, and the program vouches for the local one.
        call.check(unsafe { context.get_strided(Thread, dest, source, strides, pe) });
    }
}

macro_rules! strided {
    ($name:ident, $transfer:ident $(, $block:ident)?) => {
        #[inline(always)]
        pub unsafe fn $name<E: Element>(
            via: impl Via,
            dest: *mut E,
            source: *const E,
            dest_stride: isize,
            source_stride: isize,
            $($block: usize,)?
            count: usize,
            pe: i32,
            call: Call,
        ) {
            let strides = Strides { $($block,)? ..Strides::elements(dest_stride, source_stride, count) };
            // SAFETY: the program's promise.
            unsafe { $transfer(via.handle(), dest, source, strides, pe, call) }
        }
    };
}
strided!(iput, put_strided);
strided!(iget, get_strided);
strided!(ibput, put_strided, block);
strided!(ibget, get_strided, block);
