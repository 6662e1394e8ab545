//! Single words that several PEs may access at once.

use core::mem::MaybeUninit;

use bytemuck::Pod;

/// How an access is ordered with its neighbours.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Not at all.
    Relaxed,
    /// A load acquires and a store releases.
    Ordered,
}

/// An unsigned integer that is loaded and stored whole, at system scope.
pub trait Word: Pod + Eq + Into<u64> {
    /// # Safety
    /// `from` is aligned, readable, and on a GPU lies in global memory.
    unsafe fn load(from: *const Self, order: Order) -> Self;

    /// # Safety
    /// `to` is aligned, writable, and on a GPU lies in global memory.
    unsafe fn store(to: *mut Self, value: Self, order: Order);

    /// The low bits of `value`.
    fn from_low_bits(value: u64) -> Self;
}

/// An atomic operation and its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AtomicOp<W> {
    /// Reads the word, and acquires.
    Fetch,
    /// Replaces the word.
    Swap(W),
    /// Replaces the word by `new` if it equals `expected`.
    #[allow(missing_docs)]
    CompareSwap { expected: W, new: W },
    /// Adds, wrapping.
    Add(W),
    /// Bitwise and.
    And(W),
    /// Bitwise or.
    Or(W),
    /// Bitwise exclusive or.
    Xor(W),
}

impl<W> AtomicOp<W> {
    /// The same operation on a word of another size.
    #[inline(always)]
    pub fn map<V>(self, convert: impl Fn(W) -> V) -> AtomicOp<V> {
        match self {
            Self::Fetch => AtomicOp::Fetch,
            Self::Swap(value) => AtomicOp::Swap(convert(value)),
            Self::CompareSwap { expected, new } => {
                AtomicOp::CompareSwap { expected: convert(expected), new: convert(new) }
            }
            Self::Add(value) => AtomicOp::Add(convert(value)),
            Self::And(value) => AtomicOp::And(convert(value)),
            Self::Or(value) => AtomicOp::Or(convert(value)),
            Self::Xor(value) => AtomicOp::Xor(convert(value)),
        }
    }
}

/// A [`Word`] with read-modify-write operations: `u32` and `u64`.
pub trait Atomic: Word {
    /// Applies `op` and returns the earlier value.
    ///
    /// # Safety
    /// As for [`Word::store`].
    unsafe fn apply(word: *mut Self, op: AtomicOp<Self>) -> Self;

    /// Applies `op` without waiting for the earlier value.
    ///
    /// # Safety
    /// As for [`Word::store`].
    #[inline(always)]
    unsafe fn post(word: *mut Self, op: AtomicOp<Self>) {
        // SAFETY: the caller's promise.
        unsafe {
            match op {
                AtomicOp::Swap(value) => Self::store(word, value, Order::Relaxed),
                _ => Self::post_update(word, op),
            }
        }
    }

    /// The part of [`Atomic::post`] for which a processor may have instructions of its own.
    ///
    /// # Safety
    /// As for [`Word::store`].
    #[inline(always)]
    unsafe fn post_update(word: *mut Self, op: AtomicOp<Self>) {
        // SAFETY: the caller's promise.
        unsafe { Self::apply(word, op) };
    }
}

/// Runs `$body` with `$word` naming the widest word that `$element`'s alignment allows.
macro_rules! with_piece {
    ($element:ty, $word:ident => $body:expr) => {
        match align_of::<$element>() {
            1 => {
                type $word = u8;
                $body
            }
            2 => {
                type $word = u16;
                $body
            }
            4 => {
                type $word = u32;
                $body
            }
            _ => {
                type $word = u64;
                $body
            }
        }
    };
}
pub(crate) use with_piece;

/// Builds an element from its pieces.
///
/// # Safety
/// The size of `W` divides that of `E`.
#[inline(always)]
pub(crate) unsafe fn assemble<E: Pod, W>(piece: impl Fn(usize) -> W) -> E {
    let mut element = MaybeUninit::<E>::uninit();
    for index in 0..size_of::<E>() / size_of::<W>() {
        // SAFETY: the piece lies inside `element`.
        unsafe { element.as_mut_ptr().cast::<W>().add(index).write_unaligned(piece(index)) };
    }
    // SAFETY: every byte was written, and any bits are a valid `Pod`.
    unsafe { element.assume_init() }
}

/// Hands out the pieces of an element.
#[inline(always)]
pub(crate) fn take_apart<E: Pod, W: Pod>(element: E, piece: impl Fn(usize, W)) {
    for index in 0..size_of::<E>() / size_of::<W>() {
        // SAFETY: the piece lies inside `element`, which has no padding.
        piece(index, unsafe { (&raw const element).cast::<W>().add(index).read_unaligned() });
    }
}

/// Loads an element of symmetric memory. A primitive of up to 8 bytes is never torn.
///
/// # Safety
/// As for [`Word::load`].
#[inline(always)]
pub unsafe fn load_shared<E: Pod>(from: *const E) -> E {
    // SAFETY: a size is a multiple of the alignment, so the pieces are aligned and fill `E`.
    with_piece!(E, W => unsafe { assemble(|index| <W as Word>::load(from.cast::<W>().add(index), Order::Relaxed)) })
}

/// Stores an element of symmetric memory. A primitive of up to 8 bytes is never torn.
///
/// # Safety
/// As for [`Word::store`].
#[inline(always)]
pub unsafe fn store_shared<E: Pod>(to: *mut E, element: E) {
    with_piece!(E, W => take_apart(element, |index, piece: W| {
        // SAFETY: the piece is an aligned part of `*to`.
        unsafe { Word::store(to.cast::<W>().add(index), piece, Order::Relaxed) }
    }))
}
