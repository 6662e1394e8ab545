//! Puts, gets, signals and atomics.

use oxshmem_kernels::arch::Word;
use oxshmem_kernels::observe::Kind;
use oxshmem_kernels::{Atomic, Element, Group, Signal, Transport};

use crate::code::{atomic_op, completion, signal_op};
use crate::{ContextHandle, State};

/// Copies bytes to `pe`.
#[inline(always)]
pub unsafe fn put(
    state: &State<impl Transport + Copy>,
    group: impl Group,
    context: ContextHandle,
    dest: *mut u8,
    source: *const u8,
    bytes: usize,
    pe: i32,
    nbi: i32,
) {
    // SAFETY: the caller's promise.
    unsafe {
        let (device, pe) = state.aim(context, pe, Kind::put(completion(nbi)));
        state.check(device.put_with(group, state.sym(dest), source, bytes, pe, completion(nbi)));
    }
}

/// Copies bytes from `pe`.
#[inline(always)]
pub unsafe fn get(
    state: &State<impl Transport + Copy>,
    group: impl Group,
    context: ContextHandle,
    dest: *mut u8,
    source: *const u8,
    bytes: usize,
    pe: i32,
    nbi: i32,
) {
    // SAFETY: the caller's promise.
    unsafe {
        let (device, pe) = state.aim(context, pe, Kind::get(completion(nbi)));
        state.check(device.get_with(group, dest, state.sym(source), bytes, pe, completion(nbi)));
    }
}

/// Stores one word on `pe`.
#[inline(always)]
pub unsafe fn p<W: Word + Element>(
    state: &State<impl Transport + Copy>,
    context: ContextHandle,
    dest: *mut u8,
    bits: u64,
    pe: i32,
) {
    // SAFETY: the caller's promise.
    unsafe {
        let (device, pe) = state.aim(context, pe, Kind::P);
        state.check(device.p(state.sym(dest), W::from_low_bits(bits), pe));
    }
}

/// Loads one word from `pe`.
#[inline(always)]
pub unsafe fn g<W: Word + Element>(
    state: &State<impl Transport + Copy>,
    context: ContextHandle,
    source: *const u8,
    pe: i32,
) -> u64 {
    // SAFETY: the caller's promise.
    unsafe {
        let (device, pe) = state.aim(context, pe, Kind::G);
        state.check(device.g::<W>(state.sym(source), pe)).into()
    }
}

#[inline(always)]
fn signal_of(state: &State<impl Transport>, word: *mut u8, value: u64, op: i32) -> Signal {
    Signal { word: state.sym(word), op: signal_op(op).expect("a signal's operation"), value }
}

/// A put, and then a signal.
#[inline(always)]
pub unsafe fn put_signal(
    state: &State<impl Transport + Copy>,
    group: impl Group,
    context: ContextHandle,
    dest: *mut u8,
    source: *const u8,
    bytes: usize,
    word: *mut u8,
    value: u64,
    op: i32,
    pe: i32,
    nbi: i32,
) {
    // SAFETY: the caller's promise.
    unsafe {
        let (device, pe) = state.aim(context, pe, Kind::PutSignal);
        let (dest, signal) = (state.sym(dest), signal_of(state, word, value, op));
        let completion = completion(nbi);
        state.check(device.put_signal_with(group, dest, source, bytes, signal, pe, completion));
    }
}

/// Updates a signal word on `pe`.
#[inline(always)]
pub unsafe fn signal(
    state: &State<impl Transport + Copy>,
    context: ContextHandle,
    word: *mut u8,
    value: u64,
    op: i32,
    pe: i32,
) {
    // SAFETY: the caller's promise.
    unsafe {
        let (device, pe) = state.aim(context, pe, Kind::Signal);
        state.check(device.signal(signal_of(state, word, value, op), pe));
    }
}

/// Applies an atomic operation on `pe`, and returns the earlier value.
#[inline(always)]
pub unsafe fn atomic<W: Atomic>(
    state: &State<impl Transport + Copy>,
    context: ContextHandle,
    word: *const u8,
    op: i32,
    value: u64,
    expected: u64,
    pe: i32,
) -> u64 {
    // SAFETY: the caller's promise.
    unsafe {
        let (device, pe) = state.aim(context, pe, Kind::FetchingAtomic);
        state.check(device.update(state.sym(word), atomic_op::<W>(op, value, expected), pe)).into()
    }
}

/// As [`atomic`], without waiting for the earlier value.
#[inline(always)]
pub unsafe fn post<W: Atomic>(
    state: &State<impl Transport + Copy>,
    context: ContextHandle,
    word: *mut u8,
    op: i32,
    value: u64,
    pe: i32,
) {
    // SAFETY: the caller's promise.
    unsafe {
        let (device, pe) = state.aim(context, pe, Kind::Atomic);
        state.check(device.post(state.sym(word), atomic_op::<W>(op, value, 0), pe));
    }
}

/// The copy of `address` on `pe`, or null if it cannot be loaded from and stored to.
#[inline(always)]
pub fn ptr(state: &State<impl Transport>, address: *const u8, pe: i32) -> *mut u8 {
    let is_pe = (pe as u32) < state.device.n_pes();
    is_pe.then(|| state.device.direct(state.sym(address), pe as u32)).flatten().unwrap_or_default()
}
