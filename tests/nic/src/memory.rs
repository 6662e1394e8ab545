//! The memory behind registrations.

use std::sync::Arc;

use oxshmem_arch::{Atomic, AtomicOp, Order, Thread, Word, copy, fence_sequential};

/// How a NIC reaches registered bytes, by their offsets. Each call is complete when it returns.
pub trait Memory: Send + Sync {
    /// Fills `to`.
    fn read(&self, offset: usize, to: &mut [u8]);

    /// Stores `from`. An aligned word is stored whole.
    fn write(&self, offset: usize, from: &[u8]);

    /// Updates an aligned word as a PCIe atomic does, and returns its earlier value. Where there are
    /// no atomics, writing only the halves that change is the next best.
    fn update(&self, offset: usize, change: &dyn Fn(u64) -> u64) -> u64 {
        let mut old = [0; 8];
        self.read(offset, &mut old);
        let new = change(u64::from_le_bytes(old)).to_le_bytes();
        let start = if new[..4] == old[..4] { 4 } else { 0 };
        let end = if new[4..] == old[4..] { 4 } else { 8 };
        if start < end {
            self.write(offset + start, &new[start..end]);
        }
        u64::from_le_bytes(old)
    }
}

/// Memory of this process.
pub struct HostMemory(usize);

impl HostMemory {
    /// # Safety
    /// The memory from `start` on is valid for as much and as long as is registered.
    pub unsafe fn at(start: *mut u8) -> Arc<Self> {
        Arc::new(Self(start.expose_provenance()))
    }

    fn byte(&self, offset: usize) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.0 + offset)
    }
}

/// The C library may store 4 bytes twice, which would undo a store in between.
pub(crate) unsafe fn transfer(to: *mut u8, from: *const u8, bytes: usize) {
    // SAFETY: the caller vouches for both buffers.
    unsafe {
        match bytes {
            4 if (to.addr() | from.addr()).is_multiple_of(4) => {
                u32::store(to.cast(), u32::load(from.cast(), Order::Relaxed), Order::Relaxed);
            }
            _ => copy(Thread, to, from, bytes),
        }
    }
    fence_sequential();
}

impl Memory for HostMemory {
    fn read(&self, offset: usize, to: &mut [u8]) {
        // SAFETY: the bounds of the registration have been checked.
        unsafe { transfer(to.as_mut_ptr(), self.byte(offset), to.len()) }
    }

    fn write(&self, offset: usize, from: &[u8]) {
        // SAFETY: as in `read`.
        unsafe { transfer(self.byte(offset), from.as_ptr(), from.len()) }
    }

    fn update(&self, offset: usize, change: &dyn Fn(u64) -> u64) -> u64 {
        let (word, mut expected) = (self.byte(offset).cast(), 0);
        loop {
            // SAFETY: as in `read`, and so has the alignment.
            match unsafe {
                u64::apply(word, AtomicOp::CompareSwap { expected, new: change(expected) })
            } {
                seen if seen == expected => return seen,
                seen => expected = seen,
            }
        }
    }
}

/// Who may use a registration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    /// Its own NIC, to read and write.
    Local,
    /// Also peers, to read, write and update.
    Remote,
}

pub(crate) struct Registration {
    pub nic: u32,
    pub address: u64,
    pub bytes: usize,
    pub access: Access,
    pub memory: Arc<dyn Memory>,
}

impl Registration {
    /// The memory and offset of `bytes` at `address`, if `nic` may use them so.
    pub fn reach(
        &self,
        nic: u32,
        access: Access,
        address: u64,
        bytes: usize,
    ) -> Option<(&dyn Memory, usize)> {
        let offset = address.checked_sub(self.address)? as usize;
        let is_allowed = nic == self.nic && access <= self.access;
        (is_allowed && offset.checked_add(bytes)? <= self.bytes).then_some((&*self.memory, offset))
    }
}
