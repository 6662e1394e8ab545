//! Words and fences that a model of a processor carries out. `tests/model` has the model.

use core::panic::Location;

use crate::{Atomic, AtomicOp, Order, Word};

/// What the model is asked to do. A word is its address and its size.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each is named after the function that asks for it")]
pub enum Access {
    Load(usize, usize, Order),
    Store(usize, usize, u64, Order),
    Update(usize, usize, AtomicOp<u64>),
    Release,
    Sequential,
    /// Comes between two polls.
    Yield,
}

unsafe extern "Rust" {
    safe fn oxshmem_model(access: Access, caller: &'static Location<'static>) -> u64;
}

/// The model learns who asked, so that it can take out one fence at a time.
#[track_caller]
pub(crate) fn ask(access: Access) -> u64 {
    oxshmem_model(access, Location::caller())
}

macro_rules! words {
    ($($word:ty),*) => {$(
        impl Word for $word {
            #[track_caller]
            unsafe fn load(from: *const Self, order: Order) -> Self {
                ask(Access::Load(from.expose_provenance(), size_of::<Self>(), order)) as Self
            }

            #[track_caller]
            unsafe fn store(to: *mut Self, value: Self, order: Order) {
                ask(Access::Store(to.expose_provenance(), size_of::<Self>(), value.into(), order));
            }

            fn from_low_bits(value: u64) -> Self {
                value as Self
            }
        }
    )*};
}
words!(u8, u16, u32, u64);

macro_rules! atomics {
    ($($word:ty),*) => {$(
        impl Atomic for $word {
            #[track_caller]
            unsafe fn apply(word: *mut Self, op: AtomicOp<Self>) -> Self {
                let (address, bytes) = (word.expose_provenance(), size_of::<Self>());
                ask(match op {
                    AtomicOp::Fetch => Access::Load(address, bytes, Order::Ordered),
                    _ => Access::Update(address, bytes, op.map(Self::into)),
                }) as Self
            }
        }
    )*};
}
atomics!(u32, u64);

/// A PE that acquires any later store also sees every earlier one.
#[track_caller]
pub fn fence_release() {
    ask(Access::Release);
}

/// Earlier stores are visible to every PE before any later load or store happens.
#[track_caller]
pub fn fence_sequential() {
    ask(Access::Sequential);
}

/// Comes between two polls.
pub fn pause(_polls: u32) {
    ask(Access::Yield);
}

/// A wait never rests, which would depend on the time.
pub fn polls_between_rests(_crowded: bool) -> u32 {
    u32::MAX
}

/// The same as [`pause`].
pub fn rest(_waited_ns: u64, _crowded: bool) {
    ask(Access::Yield);
}

/// Time stands still, so that each run can be repeated.
pub fn now_ns() -> u64 {
    1
}
