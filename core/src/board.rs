//! The job's notice board: the abort word, and what each PE is waiting for.
//!
//! It lies in host memory that the launcher, every PE of the node and their GPUs map. GPUs may lack
//! atomics on host memory, so what kernels use of it is only ever loaded from and stored to.

use oxshmem_arch::{Order, Word};

use crate::fault::Fault;
use crate::stall::Record;

/// A PE that is still at work has presence zero. One that is leaving waits in its last finalize,
/// and takes part in nothing else.
pub(crate) const LEAVING: u64 = 1;
pub(crate) const GONE: u64 = 2;

#[repr(C)]
pub(crate) struct Seat {
    pub presence: u64,
    pub in_kernel: Record,
    pub on_host: Record,
    /// What only host code uses.
    pub desk: [u64; 19],
}

/// A handle on the board's memory.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Board(*mut u64);

// SAFETY: every access to the board is atomic.
unsafe impl Send for Board {}
// SAFETY: as for `Send`.
unsafe impl Sync for Board {}

impl Board {
    /// Keeps the abort word, which every long wait reads, off the lines that waits write.
    #[cfg(unix)]
    const LEDGER_OFFSET: usize = 128;
    const HEADER_BYTES: usize = 256;

    /// The size of the board of a job of `n_pes`.
    pub const fn bytes(n_pes: usize) -> usize {
        Self::HEADER_BYTES + n_pes * size_of::<Seat>()
    }

    /// A handle on `memory`.
    ///
    /// # Safety
    /// `memory` is aligned to 8, started as [`Board::bytes`] zero bytes and outlives every use of the handle.
    pub const unsafe fn from_raw(memory: *mut u8) -> Self {
        Self(memory.cast())
    }

    /// The fault that ended the job, if one has.
    #[inline]
    pub fn fault(self) -> Option<Fault> {
        // SAFETY: the abort word is the board's first.
        Fault::from_bits(unsafe { Word::load(self.0, Order::Ordered) })
    }

    /// Ends the job: every wait returns an error from now on. Returns the fault that stands, which
    /// is an earlier one if there was one.
    #[inline]
    pub fn abort(self, fault: Fault) -> Fault {
        self.fault().unwrap_or_else(|| {
            // SAFETY: the abort word is the board's first.
            unsafe { Word::store(self.0, fault.to_bits(), Order::Ordered) };
            fault
        })
    }

    /// Whether the caller is the first to ask, and so the one PE that says why the job ends.
    /// Only host code calls it, so it may be an atomic update.
    #[cfg(unix)]
    pub fn claim_report(self) -> bool {
        use oxshmem_arch::{Atomic, AtomicOp};
        // SAFETY: the claim is the header's second word.
        unsafe { Atomic::apply(self.0.add(1), AtomicOp::Swap(1)) == 0 }
    }

    /// The part of the header that only host code uses.
    #[cfg(unix)]
    pub(crate) fn ledger_bytes(self) -> *mut u8 {
        self.0.wrapping_byte_add(Self::LEDGER_OFFSET).cast()
    }

    #[inline]
    pub(crate) fn seat(self, pe: u32) -> *mut Seat {
        self.0.wrapping_byte_add(Self::HEADER_BYTES).cast::<Seat>().wrapping_add(pe as usize)
    }

    /// Records that `pe` has ended, so that a wait for it fails instead of hanging.
    ///
    /// # Safety
    /// `pe` is a PE of the job.
    #[cfg(unix)]
    pub unsafe fn mark_gone(self, pe: u32) {
        // SAFETY: the caller names a seat of this board.
        unsafe { self.place(pe) }.depart(GONE);
    }

    /// Whether `pe` has ended. If so, all that it stored is visible.
    ///
    /// # Safety
    /// `pe` is a PE of the job.
    #[inline]
    pub unsafe fn is_gone(self, pe: u32) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.presence(pe) == GONE }
    }

    /// # Safety
    /// `pe` is a PE of the job.
    #[inline]
    pub(crate) unsafe fn presence(self, pe: u32) -> u64 {
        // SAFETY: the caller names a seat of this board.
        unsafe { Word::load(&raw const (*self.seat(pe)).presence, Order::Ordered) }
    }
}
