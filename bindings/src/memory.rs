//! The symmetric heap.

use std::ptr::{self, NonNull};

use oxshmem::{Error, World};
use oxshmem_heap::Error as HeapError;

use crate::call::Call;
use crate::state::{self, hot};
use crate::{ending, query};

/// Why the heap refused a call, which has then changed nothing.
pub enum Refusal {
    NoRoom(Error),
    OutsideHeap,
    AlreadyFree,
    InsideBlock,
}

pub fn refusal(error: Error, call: Call) -> Refusal {
    match error {
        Error::Heap { error: HeapError::DoubleFree(_), .. } => Refusal::AlreadyFree,
        Error::Heap {
            error: HeapError::InsideBlock { .. } | HeapError::UnknownOffset(_), ..
        } => Refusal::InsideBlock,
        Error::Heap {
            error: HeapError::OutOfMemory { .. } | HeapError::BadAlignment { .. },
            ..
        } => Refusal::NoRoom(error),
        error => call.fail_with(error),
    }
}

impl Refusal {
    /// Ends the job. `block` is what the call was about.
    pub fn fail(self, block: *mut u8, call: Call) -> ! {
        let reason = match self {
            Self::NoRoom(error) => call.fail(format_args!("{error}")),
            Self::OutsideHeap => "is not in the symmetric heap",
            Self::AlreadyFree => "is already free",
            Self::InsideBlock => "is not the start of a block",
        };
        call.fail(format_args!("address {block:p} {reason}"))
    }
}

/// Makes a block of `size` bytes with `allocate`, and lets the checks know if the heap has grown.
#[inline(always)]
fn obtain(
    size: usize,
    call: Call,
    allocate: impl FnOnce(&World) -> Result<NonNull<u8>, Error>,
) -> Result<*mut u8, Refusal> {
    let world = &state::session(call.noted()).world;
    let block = allocate(world).map_err(|error| refusal(error, call))?.as_ptr();
    if hot().heap.find(block).is_none_or(|(_, room)| room < size) {
        hot().heap.grow_to(world.heap_extent().len());
    }
    Ok(block)
}

fn in_heap(block: *mut u8, call: Call) -> Result<NonNull<u8>, Refusal> {
    state::context(call);
    hot().heap.find(block).and(NonNull::new(block)).ok_or(Refusal::OutsideHeap)
}

pub fn try_allocate(
    size: usize,
    align: usize,
    zeroed: bool,
    call: Call,
) -> Result<*mut u8, Refusal> {
    obtain(size, call, |world| world.allocate_raw(size, align, zeroed))
}

pub fn try_reallocate(block: *mut u8, size: usize, call: Call) -> Result<*mut u8, Refusal> {
    let block = in_heap(block, call)?;
    // SAFETY: every block of this world's heap is a raw one.
    obtain(size, call, |world| unsafe { world.reallocate_raw(block, size) })
}

pub fn try_free(block: *mut u8, call: Call) -> Result<(), Refusal> {
    let block = in_heap(block, call)?;
    // SAFETY: every block of this world's heap is a raw one.
    unsafe { state::session(call.noted()).world.free_raw(block) }
        .map_err(|error| refusal(error, call))
}

/// Null where there is no room, of which one PE gives the reason.
pub fn or_null(outcome: Result<*mut u8, Refusal>, block: *mut u8, call: Call) -> *mut u8 {
    outcome.unwrap_or_else(|refusal| {
        let Refusal::NoRoom(error) = refusal else { refusal.fail(block, call) };
        if query::my_pe(call) == 0 {
            ending::say(0, call, error);
        }
        ptr::null_mut()
    })
}

fn allocate(size: usize, align: usize, zeroed: bool, call: Call) -> *mut u8 {
    state::context(call);
    if size == 0 {
        return ptr::null_mut();
    }
    or_null(try_allocate(size, align, zeroed, call), ptr::null_mut(), call)
}

pub fn malloc(size: usize, call: Call) -> *mut u8 {
    allocate(size, 1, false, call)
}

/// All of the heap suits atomics and signals.
pub fn malloc_with_hints(size: usize, _hints: i64, call: Call) -> *mut u8 {
    malloc(size, call)
}

pub fn calloc(count: usize, size: usize, call: Call) -> *mut u8 {
    allocate(count.saturating_mul(size), 1, true, call)
}

pub fn align(alignment: usize, size: usize, call: Call) -> *mut u8 {
    allocate(size, alignment, false, call)
}

pub fn realloc(block: *mut u8, size: usize, call: Call) -> *mut u8 {
    if block.is_null() {
        malloc(size, call)
    } else if size == 0 {
        free(block, call);
        ptr::null_mut()
    } else {
        or_null(try_reallocate(block, size, call), block, call)
    }
}

pub fn free(block: *mut u8, call: Call) {
    // Destructors free blocks that finalize has already taken back.
    let is_over = query::was_ever_initialized() && !state::is_initialized();
    if !block.is_null() && !is_over && !ending::is_ending_early() {
        try_free(block, call).unwrap_or_else(|refusal| refusal.fail(block, call));
    }
}
