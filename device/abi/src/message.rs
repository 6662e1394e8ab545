//! Short messages that carry their own flag. A flag of zero ends the kernel.

use oxshmem_kernels::observe::Kind;
use oxshmem_kernels::{Group, Transport};

use crate::{ContextHandle, State};

/// Sends bytes to `slot` on `pe`.
#[inline(always)]
pub unsafe fn send(
    state: &State<impl Transport + Copy>,
    group: impl Group,
    context: ContextHandle,
    slot: *mut u8,
    source: *const u8,
    bytes: usize,
    flag: i32,
    pe: i32,
) {
    // SAFETY: the caller's promise.
    unsafe {
        let (device, pe) = state.aim(context, pe, Kind::Put);
        state.check(device.send(group, state.sym(slot), source, bytes, flag as u32, pe));
    }
    // Last, so that the message does not wait for it. Nobody receives one whose flag is zero.
    assert!(flag != 0);
}

/// Waits for a message in `slot`.
#[inline(always)]
pub unsafe fn receive(
    state: &State<impl Transport>,
    group: impl Group,
    dest: *mut u8,
    slot: *const u8,
    bytes: usize,
    flag: i32,
) {
    assert!(flag != 0);
    // SAFETY: the caller's promise.
    state.check(unsafe { state.device.receive(group, dest, state.sym(slot), bytes, flag as u32) });
}
