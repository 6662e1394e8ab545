//! What a NIC is asked to do, in no vendor's terms.

use oxshmem_core::AtomicOp;

/// An address as a NIC knows it, and the key of its registration in the processor's byte order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Place {
    /// The address.
    pub address: u64,
    /// The local key if the memory is this PE's, and else the remote one.
    pub key: u32,
}

impl Place {
    #[inline(always)]
    pub(crate) fn add(self, bytes: usize) -> Self {
        Self { address: self.address.wrapping_add(bytes as u64), ..self }
    }
}

/// What is done at a remote place.
#[derive(Clone, Copy, Debug)]
pub enum Action {
    /// Copies from this local place.
    Write(Place),
    /// Stores these bytes, of which the unused are zero. mlx5 takes 28, bnxt 16 and ionic 32.
    Inline([u64; 4]),
    /// Copies to this local place.
    Read(Place),
    /// Updates a word, and stores its earlier value at this local place. Every NIC can add and
    /// compare-swap 8 bytes.
    Atomic(AtomicOp<u64>, Place),
}

/// One request to a NIC.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    /// What is done.
    pub action: Action,
    /// Where.
    pub remote: Place,
    /// To how many bytes, at least 1.
    pub bytes: u32,
}
