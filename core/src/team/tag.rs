//! What members compare as they meet, so that mismatched collectives are caught.

use crate::stall::Subject;
use crate::{Awaited, Fault, Operation, Sym};

const OPERATION_MASK: u32 = 0x1f;
/// A flag has the low bits of its epoch from this bit up.
pub(super) const EPOCH_SHIFT: u32 = 20;

/// What all members of one meeting must agree on.
#[derive(Clone, Copy)]
pub(crate) struct Tag {
    pub(crate) operation: Operation,
    /// Sizes, roots and operators, of which 15 bits of a hash are compared.
    pub(super) arguments: u64,
    /// The arguments without the buffers, for reports.
    #[cfg(unix)]
    shown: u64,
    /// Whether the others are to see this PE's earlier stores. Members may differ in this.
    pub(super) publishes: bool,
}

impl Tag {
    #[inline(always)]
    pub(crate) fn new(operation: Operation, size: usize, detail: u32) -> Self {
        Self::of_arguments(operation, size as u64 ^ u64::from(detail) << Subject::DETAIL_SHIFT)
    }

    /// The tag that has these [`Tag::arguments`].
    #[inline(always)]
    pub(super) fn of_arguments(operation: Operation, arguments: u64) -> Self {
        Self {
            operation,
            arguments,
            #[cfg(unix)]
            shown: arguments,
            publishes: true,
        }
    }

    /// Also compares `buffer`, for a collective in which members reach into each other's.
    #[inline(always)]
    pub(crate) fn at<E>(self, buffer: Sym<E>) -> Self {
        let mixed = self.arguments.wrapping_mul(0x2545_f491_4f6c_dd1d);
        Self { arguments: mixed ^ buffer.offset() as u64, ..self }
    }

    /// For a meeting that, unless it `publishes`, only says that this PE has arrived and has done
    /// its reading. That saves a fence, which on a GPU takes longer than the trip.
    #[inline(always)]
    pub(crate) fn publishing(self, publishes: bool) -> Self {
        Self { publishes, ..self }
    }

    /// A wait for `peer` in this meeting.
    #[inline(always)]
    pub(super) fn subject(self, peer: Option<u32>) -> Subject {
        let value = cfg_select! { unix => self.shown, _ => 0 };
        Awaited { operation: self.operation, peer, value }.into()
    }

    /// The fault when `sender` has sent the flag `theirs` instead of this tag's.
    #[inline(always)]
    pub(super) fn mismatch(self, sender: u32, theirs: u32) -> Fault {
        Fault::mismatch(sender, (theirs & OPERATION_MASK) as u8, self.operation)
    }

    /// Whether `theirs` is the flag of another tag, in the same meeting as `ours`.
    #[inline(always)]
    pub(super) fn is_mismatch(ours: u32, theirs: u32) -> bool {
        // No operation has code 0, which tells a wiped word from one of epoch 0.
        theirs != ours && theirs != 0 && (theirs ^ ours) >> EPOCH_SHIFT == 0
    }

    /// Never zero.
    #[inline(always)]
    pub(super) fn flag(self, epoch: u32) -> u32 {
        let digest = (self.arguments.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 49) as u32;
        epoch << EPOCH_SHIFT | digest << 5 | self.operation as u32
    }
}
