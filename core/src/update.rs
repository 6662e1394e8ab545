//! An atomic operation as a value that can travel.

use oxshmem_arch::{Atomic, AtomicOp};

/// An atomic operation on a word of either width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Update {
    /// The operation. For a narrow word only the low half of each operand counts.
    pub op: AtomicOp<u64>,
    /// Whether the word has 8 bytes, or 4.
    pub is_wide: bool,
}

impl Update {
    /// `op` on a `W`.
    #[inline(always)]
    pub fn new<W: Atomic>(op: AtomicOp<W>) -> Self {
        Self { op: op.map(W::into), is_wide: size_of::<W>() == 8 }
    }

    /// The operation, on a `W` of this update's width.
    #[inline(always)]
    pub fn on<W: Atomic>(self) -> AtomicOp<W> {
        self.op.map(W::from_low_bits)
    }

    /// The size of the word.
    #[inline(always)]
    pub fn bytes(self) -> usize {
        if self.is_wide { 8 } else { 4 }
    }

    /// Three words: the operation's code and the width in the first two bytes, and the operands. Only
    /// a compare-and-swap has a second.
    #[inline(always)]
    pub fn encode(self) -> [u64; 3] {
        let (code, value, expected) = match self.op {
            AtomicOp::Fetch => (0, 0, 0),
            AtomicOp::Swap(value) => (1, value, 0),
            AtomicOp::Add(value) => (2, value, 0),
            AtomicOp::And(value) => (3, value, 0),
            AtomicOp::Or(value) => (4, value, 0),
            AtomicOp::Xor(value) => (5, value, 0),
            AtomicOp::CompareSwap { expected, new } => (6, new, expected),
        };
        [code | (self.bytes() as u64) << 8, value, expected]
    }

    /// The reverse of [`Update::encode`], unless the words are malformed.
    #[inline(always)]
    pub fn decode([what, value, expected]: [u64; 3]) -> Option<Self> {
        let op = match what as u8 {
            0 => AtomicOp::Fetch,
            1 => AtomicOp::Swap(value),
            2 => AtomicOp::Add(value),
            3 => AtomicOp::And(value),
            4 => AtomicOp::Or(value),
            5 => AtomicOp::Xor(value),
            6 => AtomicOp::CompareSwap { expected, new: value },
            _ => return None,
        };
        matches!(what >> 8, 4 | 8).then_some(Self { op, is_wide: what >> 8 == 8 })
    }

    /// Has this processor apply it to `word`, and returns the earlier value.
    ///
    /// # Safety
    /// As for [`Atomic::apply`] on a word of this update's width.
    #[inline(always)]
    pub unsafe fn apply(self, word: *mut u8) -> u64 {
        // SAFETY: the caller's promise.
        unsafe {
            match self.is_wide {
                true => u64::apply(word.cast(), self.on()),
                false => u32::apply(word.cast(), self.on()).into(),
            }
        }
    }
}
