//! Evenly spaced sets of PEs, which is what every team is.

/// The most PEs that a job may have.
pub const MAX_PES: u32 = 1 << 20;

/// The PEs `start`, `start + stride` and so on. A member's place in that order is its rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct PeSet {
    start: u32,
    stride: i32,
    size: u32,
}

impl PeSet {
    /// PEs `0..n_pes`.
    pub const fn world(n_pes: u32) -> Self {
        Self { start: 0, stride: 1, size: n_pes }
    }

    /// The members of ranks `start`, `start + stride` and so on, if those are `size` distinct
    /// members. The stride may be negative.
    #[inline]
    pub fn subset(self, start: i64, stride: i64, size: i64) -> Option<Self> {
        let ranks = 0..i64::from(self.size);
        let stride = if size == 1 { 1 } else { stride };
        let last = size.checked_sub(1)?.checked_mul(stride)?.checked_add(start)?;
        (size > 0 && stride != 0 && ranks.contains(&start) && ranks.contains(&last)).then(|| Self {
            start: self.pe(start as u32),
            stride: if size == 1 { 1 } else { self.stride * stride as i32 },
            size: size as u32,
        })
    }

    /// The number of members.
    #[inline(always)]
    pub const fn size(self) -> u32 {
        self.size
    }

    /// The PE of the member of rank `rank`, which must be below the size.
    #[inline(always)]
    pub const fn pe(self, rank: u32) -> u32 {
        self.start.wrapping_add(rank.wrapping_mul(self.stride as u32))
    }

    /// The rank of `pe`, if it is a member.
    #[inline]
    pub fn rank_of(self, pe: u32) -> Option<u32> {
        let rank = (pe.wrapping_sub(self.start) as i32).checked_div(self.stride)? as u32;
        (rank < self.size && self.pe(rank) == pe).then_some(rank)
    }

    /// With the PEs cut into blocks of `block`, the number of members in each block that has any,
    /// or 1 if that varies. `None` if all are in one.
    pub(crate) fn run_in_blocks(self, block: u32) -> Option<u32> {
        let step = self.stride.unsigned_abs();
        let before =
            if self.stride > 0 { self.start % block } else { block - 1 - self.start % block };
        let run = block / step;
        let is_even = block.is_multiple_of(step) && before < step && self.size.is_multiple_of(run);
        (self.start / block != self.pe(self.size - 1) / block).then_some(if is_even {
            run
        } else {
            1
        })
    }

    /// One word that differs between any two sets.
    pub fn to_bits(self) -> u64 {
        u64::from(self.start) | u64::from(self.pe(self.size - 1)) << 21 | u64::from(self.size) << 42
    }
}
