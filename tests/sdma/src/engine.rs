//! Runs a queue. It fetches packets in one step and runs them in the next, so the read pointer is
//! always ahead of what is complete.

use std::ptr::with_exposed_provenance_mut as pointer;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::Packet;

/// The packets that a GPU's engines have run.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Work {
    pub nops: usize,
    pub copies: usize,
    pub adds: usize,
}

pub(crate) struct Queue {
    pub(crate) engine: u32,
    pub(crate) ring: u64,
    pub(crate) ring_bytes: u64,
    pub(crate) read_pointer: u64,
    pub(crate) write_pointer: u64,
    pub(crate) doorbell: u64,
    pub(crate) position: u64,
    pub(crate) fetched: Vec<Packet>,
    pub(crate) posts: usize,
}

/// # Safety
/// `address` is a live, aligned word.
pub(crate) unsafe fn word<'a>(address: u64) -> &'a AtomicU64 {
    // SAFETY: the caller's promise.
    unsafe { AtomicU64::from_ptr(pointer(address as usize)) }
}

impl Queue {
    /// # Safety
    /// The queue's memory, and all that its packets name, is live.
    pub(crate) unsafe fn step(&mut self, work: &mut Work) {
        // SAFETY: the caller's promise.
        unsafe {
            self.run_fetched(work);
            let end = word(self.doorbell).load(Acquire);
            assert!(end <= word(self.write_pointer).load(Acquire), "the doorbell came first");
            assert!(end >= self.position, "the doorbell went back");
            assert!(end - self.position < self.ring_bytes, "the ring overflowed");
            while self.position < end {
                let offset = self.position % self.ring_bytes;
                // No packet may wrap, or pass the doorbell.
                let most = (self.ring_bytes - offset).min(end - self.position).min(32);
                let at = |byte| AtomicU32::from_ptr(pointer((self.ring + offset + byte) as usize));
                let words: Vec<_> =
                    (0..most).step_by(4).map(|byte| at(byte).load(Relaxed)).collect();
                let (packet, len) = Packet::decode(&words);
                // So that a word that the next lap fails to write is no packet.
                (0..len as u64).for_each(|index| at(4 * index).store(u32::MAX, Relaxed));
                self.fetched.push(packet);
                self.position += 4 * len as u64;
            }
            word(self.read_pointer).store(self.position, Release);
        }
    }

    unsafe fn run_fetched(&mut self, work: &mut Work) {
        for packet in self.fetched.drain(..) {
            // SAFETY: the caller's promise.
            unsafe {
                match packet {
                    Packet::Nop => work.nops += 1,
                    Packet::Copy { to, from, bytes } => {
                        pointer::<u8>(to as usize)
                            .copy_from(pointer(from as usize), bytes as usize);
                        work.copies += 1;
                    }
                    Packet::Fence { word, value } => {
                        AtomicU32::from_ptr(pointer(word as usize)).store(value, Release);
                        self.posts += 1;
                    }
                    Packet::Add { word: address, amount } => {
                        word(address).fetch_add(amount, AcqRel);
                        work.adds += 1;
                    }
                }
            }
        }
    }
}
