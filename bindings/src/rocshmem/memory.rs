//! The symmetric heap, and registered buffers.

use std::ptr::{self, NonNull};

use oxshmem::Error;
use oxshmem_abi::code::{ERROR, SUCCESS};

use super::session::{current, holder, session, settled, world};
use crate::call::Call;
use crate::ending;
use crate::memory::{self as host, or_null, refusal};

/// What rocSHMEM aligns every block to.
const ALIGNMENT: usize = 128;

fn allocate(size: usize, align: usize, zeroed: bool, call: Call) -> *mut u8 {
    let device = &session(call.noted()).device;
    if size == 0 {
        settled(call);
        call.expect(world(call).barrier_all());
        return ptr::null_mut();
    }
    // The heap refuses what is not a power of two.
    let align = if align.is_power_of_two() { align.max(ALIGNMENT) } else { align };
    let outcome = match device {
        Some(device) => (device.world.allocate_raw(size, align, zeroed))
            .map(NonNull::as_ptr)
            .map_err(|error| refusal(error, call)),
        None => host::try_allocate(size, align, zeroed, call),
    };
    or_null(outcome, ptr::null_mut(), call)
}

pub fn malloc(size: usize, call: Call) -> *mut u8 {
    allocate(size, ALIGNMENT, false, call)
}

pub fn calloc(count: usize, size: usize, call: Call) -> *mut u8 {
    allocate(count.saturating_mul(size), ALIGNMENT, true, call)
}

pub fn align(alignment: usize, size: usize, call: Call) -> *mut u8 {
    allocate(size, alignment, false, call)
}

pub fn free(block: *mut u8, call: Call) {
    // Destructors free blocks that finalize has already taken back.
    if current().is_none() || ending::is_ending_early() {
        return;
    }
    let Some((gpu, start)) = holder(block, call.noted()).zip(NonNull::new(block)) else {
        return host::free(block, call);
    };
    // SAFETY: every block of this world's heap is a raw one.
    unsafe { gpu.free_raw(start) }.unwrap_or_else(|error| refusal(error, call).fail(block, call));
}

/// The value of `outcome`, or nothing once its error has been told.
fn told<T>(outcome: Result<T, Error>, call: Call) -> Option<T> {
    match outcome {
        Err(error @ Error::Fault(_)) => call.fail_with(error),
        outcome => outcome.inspect_err(|error| ending::say(world(call).my_pe(), call, error)).ok(),
    }
}

fn status(outcome: Result<(), Error>, call: Call) -> i32 {
    told(outcome, call).map_or(ERROR, |()| SUCCESS)
}

/// Without a GPU, any memory can be the local side of a transfer as it is.
pub unsafe fn register_local(start: *mut u8, bytes: usize, call: Call) -> i32 {
    let device = session(call).device.as_ref();
    // SAFETY: the program's promise.
    status(device.map_or(Ok(()), |it| unsafe { it.world.register_local(start, bytes) }), call)
}

pub fn unregister_local(start: *mut u8, call: Call) -> i32 {
    status(
        session(call).device.as_ref().map_or(Ok(()), |it| it.world.unregister_local(start)),
        call,
    )
}

pub fn unregister_all_local(call: Call) {
    session(call).device.iter().for_each(|device| device.world.unregister_all_local());
}

fn without_gpu<T>(start: *mut u8) -> Result<T, Error> {
    Err(Error::Registration { address: start.addr(), why: "this PE has no GPU" })
}

pub fn register_symmetric(start: *mut u8, bytes: usize, call: Call) -> *mut u8 {
    let outcome = match &session(call).device {
        Some(device) => device.world.register_symmetric(start, bytes),
        None => without_gpu(start),
    };
    told(outcome, call).map_or(ptr::null_mut(), NonNull::as_ptr)
}

pub unsafe fn unregister_symmetric(alias: *mut u8, call: Call) -> i32 {
    let outcome = match &session(call).device {
        // SAFETY: the program's promise.
        Some(device) => unsafe { device.world.unregister_symmetric(alias) },
        None => without_gpu(alias),
    };
    status(outcome, call)
}
