//! Puts, gets, signals and atomics.

use oxshmem_abi::ContextHandle;
use oxshmem_abi::code::{atomic_op, completion, signal_op};
use oxshmem_core::arch::Word;
use oxshmem_core::{Atomic, Element, Signal, SignalOp, Thread};

use super::session::{address, explained, holder, near, route};
use crate::address::Pointer;
use crate::call::Call;
use crate::query;

/// Runs `$body` with the transport and the symmetric address of the heap that the `$count` elements
/// at `$pointer` are in, and with the world's number for `$pe`.
macro_rules! on_heap {
    ($handle:ident, $pe:ident, $call:ident, $count:expr, |$context:ident, $pointer:ident: $element:ty| $body:expr) => {
        match near::<$element>($handle, $pointer, $count, $pe) {
            Some(($context, $pointer)) => {
                let $pe = $pe as u32;
                // SAFETY: the remote side is checked, and the program vouches for the local one.
                $call.check(unsafe { $body })
            }
            None => out_of_line(move || {
                on_heap!(@routed $handle, $pe, $call, $count, |$context, $pointer: $element| $body)
            }),
        }
    };
    (@routed $handle:ident, $pe:ident, $call:ident, $count:expr, |$context:ident, $pointer:ident: $element:ty| $body:expr) => {{
        let gpu = holder($pointer, $call);
        let (host, $pe) = route($handle, $pe, $call);
        match gpu {
            Some(gpu) => {
                let ($context, $pointer) =
                    (gpu.raw_host(), address::<$element>(gpu, $pointer, $count, $call));
                // SAFETY: the remote side is checked, and the program vouches for the local one.
                explained(gpu, unsafe { $body }, $call)
            }
            None => {
                let pointer = $pointer.cast::<$element>();
                pointer.check_alignment($call);
                let ($context, $pointer) = (host, pointer.many($count, $call));
                // SAFETY: as above.
                $call.check(unsafe { $body })
            }
        }
    }};
}

/// Inlined, the routed path would make the near one save registers.
#[cold]
#[inline(never)]
fn out_of_line<R>(routed: impl FnOnce() -> R) -> R {
    routed()
}

#[inline(always)]
pub unsafe fn put(
    handle: ContextHandle,
    dest: *mut u8,
    source: *const u8,
    bytes: usize,
    pe: i32,
    nbi: i32,
    call: Call,
) {
    on_heap!(handle, pe, call, bytes, |context, dest: u8| {
        context.put_with(Thread, dest, source, bytes, pe, completion(nbi))
    });
}

#[inline(always)]
pub unsafe fn get(
    handle: ContextHandle,
    dest: *mut u8,
    source: *const u8,
    bytes: usize,
    pe: i32,
    nbi: i32,
    call: Call,
) {
    on_heap!(handle, pe, call, bytes, |context, source: u8| {
        context.get_with(Thread, dest, source, bytes, pe, completion(nbi))
    });
}

pub unsafe fn p<W: Word + Element>(
    handle: ContextHandle,
    dest: *mut u8,
    bits: u64,
    pe: i32,
    call: Call,
) {
    on_heap!(handle, pe, call, 1, |context, dest: W| context.p(dest, W::from_low_bits(bits), pe));
}

pub unsafe fn g<W: Word + Element>(
    handle: ContextHandle,
    source: *const u8,
    pe: i32,
    call: Call,
) -> u64 {
    on_heap!(handle, pe, call, 1, |context, source: W| context.g(source, pe)).into()
}

pub fn checked_signal_op(op: i32, call: Call) -> SignalOp {
    signal_op(op).unwrap_or_else(|| {
        call.fail(format_args!("sig_op is {op}, which is none of the ROCSHMEM_SIGNAL_ constants"))
    })
}

pub unsafe fn signal(
    handle: ContextHandle,
    word: *mut u8,
    value: u64,
    op: i32,
    pe: i32,
    call: Call,
) {
    let op = checked_signal_op(op, call);
    on_heap!(handle, pe, call, 1, |context, word: u64| context
        .signal(Signal { word, op, value }, pe));
}

/// The payload and the word may be in different heaps.
pub unsafe fn put_signal(
    handle: ContextHandle,
    dest: *mut u8,
    source: *const u8,
    bytes: usize,
    word: *mut u8,
    value: u64,
    op: i32,
    pe: i32,
    nbi: i32,
    call: Call,
) {
    // SAFETY: the program's promise.
    unsafe {
        put(handle, dest, source, bytes, pe, nbi, call);
        super::context::quiet(handle, call);
        signal(handle, word, value, op, pe, call);
    }
}

#[inline(always)]
pub unsafe fn atomic<W: Atomic>(
    handle: ContextHandle,
    word: *const u8,
    op: i32,
    value: u64,
    expected: u64,
    pe: i32,
    call: Call,
) -> u64 {
    let op = move || atomic_op::<W>(op, value, expected);
    on_heap!(handle, pe, call, 1, |context, word: W| context.update(word, op(), pe)).into()
}

#[inline(always)]
pub unsafe fn post<W: Atomic>(
    handle: ContextHandle,
    word: *mut u8,
    op: i32,
    value: u64,
    pe: i32,
    call: Call,
) {
    let op = move || atomic_op::<W>(op, value, 0);
    on_heap!(handle, pe, call, 1, |context, word: W| context.post(word, op(), pe));
}

pub fn ptr(pointer: *const u8, pe: i32, call: Call) -> *mut u8 {
    let Some(gpu) = holder(pointer, call) else { return query::ptr(pointer, pe, call) };
    let start = gpu.sym_of(pointer).ok().filter(|&start| gpu.holds(start, 1));
    start.and_then(|start| gpu.ptr(start, pe as usize)).unwrap_or_default()
}
