//! The packets of AMD's SDMA 4 engines, as 32-bit words.

/// The most that one [`copy`] moves. Its count has 22 bits, and this keeps the next part aligned.
pub const MOST_COPY_BYTES: usize = 0x3f_ffe0;
/// A packet of one word that does nothing.
pub const NOP: u32 = 0;

const COPY: u32 = 1;
const FENCE: u32 = 5;
const ATOMIC: u32 = 10;
const ADD_64: u32 = 47 << 25;

#[inline(always)]
const fn high(value: u64) -> u32 {
    (value >> 32) as u32
}

/// A linear copy of 1 to [`MOST_COPY_BYTES`] bytes, at any alignment.
#[inline(always)]
pub const fn copy(to: u64, from: u64, bytes: u32) -> [u32; 7] {
    [COPY, bytes - 1, 0, from as u32, high(from), to as u32, high(to)]
}

/// Stores `value` once all earlier packets are complete.
#[inline(always)]
pub const fn fence(word: u64, value: u32) -> [u32; 4] {
    [FENCE, word as u32, high(word), value]
}

/// Adds to a 64-bit word atomically.
#[inline(always)]
pub const fn add(word: u64, amount: u64) -> [u32; 8] {
    [ATOMIC | ADD_64, word as u32, high(word), amount as u32, high(amount), 0, 0, 0]
}
