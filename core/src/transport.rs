//! What a backend implements.

use oxshmem_arch::{Atomic, AtomicOp, Group, fence_release};

use crate::{Result, Signal, Sym};

/// When a transfer is done with its local buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    /// When the call returns.
    Blocking,
    /// After the next quiet.
    NonBlocking,
}

/// One context's data path to every PE, itself included.
///
/// [`Context`](crate::Context) synchronises a group's lanes before and after each call, and issues
/// the processor's fences. A transport orders and completes only what it carries in some other way
/// than by the caller's own loads and stores.
///
/// # Safety
/// An implementation moves exactly the bytes named, and keeps the promises of each method. Its
/// operations make progress without the target calling the library, and are sent without a later
/// call other than [`Transport::progress`].
pub unsafe trait Transport {
    /// Whether [`Transport::direct`] never fails, so that other paths can be left out of the build.
    const ALWAYS_DIRECT: bool = false;
    /// Whether every operation is done when its call returns, so that only the processor's fences
    /// are left to complete it.
    const COMPLETES_AT_ONCE: bool = Self::ALWAYS_DIRECT;

    /// This PE's copy of `address`.
    fn local(&self, address: Sym<u8>) -> *mut u8;

    /// Where a PE's copy of an address can be loaded from and stored to, if anywhere. For one
    /// PE, either all addresses have an answer or none has.
    #[inline(always)]
    fn direct(&self, _address: Sym<u8>, _pe: u32) -> Option<*mut u8> {
        None
    }

    /// Copies local bytes to `pe`. The result is the same on every lane.
    unsafe fn put(
        &self,
        group: impl Group,
        dest: Sym<u8>,
        source: *const u8,
        bytes: usize,
        pe: u32,
        completion: Completion,
    ) -> Result<()>;

    /// Copies bytes from `pe`. The result is the same on every lane.
    unsafe fn get(
        &self,
        group: impl Group,
        dest: *mut u8,
        source: Sym<u8>,
        bytes: usize,
        pe: u32,
        completion: Completion,
    ) -> Result<()>;

    /// Applies `op` atomically with respect to every other atomic on that word, by whichever route,
    /// and returns the earlier value.
    unsafe fn atomic<W: Atomic>(&self, word: Sym<W>, op: AtomicOp<W>, pe: u32) -> Result<W>;

    /// As [`Transport::atomic`], without waiting for the earlier value.
    #[inline(always)]
    unsafe fn post_atomic<W: Atomic>(&self, word: Sym<W>, op: AtomicOp<W>, pe: u32) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.atomic(word, op, pe) }.map(drop)
    }

    /// As [`Transport::post_atomic`], for an update that the target waits for. So a quiet need not.
    /// A swap that is sent this way races with no other update, so it may be a store.
    #[inline(always)]
    unsafe fn notify<W: Atomic>(&self, word: Sym<W>, op: AtomicOp<W>, pe: u32) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.post_atomic(word, op, pe) }
    }

    /// A put, and then an update of a word on the same PE that is never visible before the whole
    /// payload. Only the leader's result need tell of the update.
    #[allow(clippy::too_many_arguments)]
    #[inline(always)]
    unsafe fn put_signal(
        &self,
        group: impl Group,
        dest: Sym<u8>,
        source: *const u8,
        bytes: usize,
        signal: Signal,
        pe: u32,
        completion: Completion,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.put(group, dest, source, bytes, pe, completion)? };
        group.sync();
        if group.is_leader() {
            self.fence()?;
            // The payload that the lanes stored themselves is visible before the signal.
            fence_release();
            // SAFETY: the caller's promise.
            unsafe { self.post_atomic(signal.word, signal.update(), pe)? };
        }
        Ok(())
    }

    /// Earlier puts and atomics reach each PE before later ones do, direct stores included.
    #[inline(always)]
    fn fence(&self) -> Result<()> {
        self.quiet()
    }

    /// Waits until all earlier operations are complete at their targets. Even when it fails, it
    /// returns only once no operation will touch a local buffer again.
    fn quiet(&self) -> Result<()>;

    /// A [`Transport::fence`] that also waits until no put needs its local buffer.
    #[inline(always)]
    fn hand_over(&self) -> Result<()> {
        self.quiet()
    }

    /// Called between the polls of every wait, to send what is queued.
    #[inline(always)]
    fn progress(&self) {}

    /// Whether it packs operations into messages, and sends them soon even if no call follows.
    #[inline(always)]
    fn sends_unprompted(&self) -> bool {
        false
    }

    /// Whether its atomics are atomic only with each other, as a NIC's are. Then no atomic may be
    /// applied through [`Transport::direct`], even on this PE, and a fence completes earlier ones.
    #[inline(always)]
    fn carries_all_atomics(&self) -> bool {
        false
    }

    /// `None` if every PE maps all others. Otherwise a number, below 2^16 and the same on all PEs,
    /// such that with the PEs cut into blocks of so many, those of a block map each other.
    #[inline(always)]
    fn node_size(&self) -> Option<u32> {
        None
    }

    /// Local memory, aligned to 16, in which the calling group may combine data from unmapped peers
    /// until its collective returns. Without it the team's small work area serves.
    #[inline(always)]
    fn staging(&self) -> Option<*mut [u8]> {
        None
    }
}
