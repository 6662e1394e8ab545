//! The backend that hands a kernel's long puts and gets to a copy engine, and does all else by loads
//! and stores.
//!
//! | Processor | Engine | A copy is complete |
//! |---|---|---|
//! | AMD GPUs, and CPUs in tests | SDMA, through a [`ring`] of [packets](packet) | if it is non-blocking, after a fence or quiet |
//! | NVIDIA GPUs from sm_90 | The multiprocessor's bulk copy unit | when the call returns |
#![no_std]
#![cfg_attr(target_arch = "nvptx64", feature(asm_experimental_arch))]

#[cfg(feature = "std")]
extern crate std;

#[cfg(target_arch = "nvptx64")]
mod bulk;
#[cfg(feature = "std")]
pub mod host;
pub mod packet;
pub mod ring;

use oxshmem_core::arch;
use oxshmem_core::{Atomic, AtomicOp, Completion, Group, Result, Signal, SignalOp, Sym, Transport};
use oxshmem_ipc::Ipc;

use ring::Rings;

/// Holds null, or the address of the PE's [`Link`]. It is a word that the first channel of a window
/// leaves unused.
pub const LINK_ADDRESS: Sym<*mut Link> = Sym::at_offset(56);
/// Shorter copies never look for an engine, whatever the thresholds.
pub const LEAST_BYTES: usize = 128;

const HAS_RINGS: bool = cfg!(not(target_arch = "nvptx64"));

/// The shortest copies that go to an engine.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Thresholds {
    /// For a call by one thread.
    pub thread: usize,
    /// For a call by a wave or a workgroup.
    pub group: usize,
}

/// What a PE's kernels know of its engines.
#[repr(C)]
pub struct Link {
    thresholds: Thresholds,
    rings: Rings,
}

/// A copy for an engine.
#[derive(Clone, Copy)]
struct Job {
    to: *mut u8,
    from: *const u8,
    bytes: usize,
    pe: u32,
    completion: Completion,
    /// A word to add to afterwards, and the amount.
    then_add: Option<(*mut u64, u64)>,
}

/// [`Ipc`], with engines. It finds them through the PE's window, so the host passes the same bytes
/// to all kernels.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Sdma(Ipc);

impl Sdma {
    /// Adds the engines that the window names.
    ///
    /// # Safety
    /// The word at [`LINK_ADDRESS`] is null or names a live link, and does not change during a call.
    pub const unsafe fn new(mapped: Ipc) -> Self {
        Self(mapped)
    }

    #[inline(always)]
    fn link(&self) -> *mut Link {
        let word = self.0.local(LINK_ADDRESS.cast()).cast();
        // SAFETY: the host fills the word before any kernel runs.
        unsafe { arch::read_constant_if(true, word, core::ptr::null_mut()).cast() }
    }

    #[inline(always)]
    fn remote<E>(&self, address: Sym<E>, pe: u32) -> *mut E {
        self.0.direct(address.cast(), pe).unwrap_or_default().cast()
    }

    /// Whether an engine took `job`, of which `local` is the caller's side. All lanes get one answer.
    #[inline(always)]
    unsafe fn offer<G: Group>(&self, group: G, job: Job, local: *const u8) -> Result<bool> {
        let has_engine = cfg_select! {
            target_arch = "nvptx64" => bulk::serves::<G>(),
            _ => true,
        };
        if !has_engine || job.bytes < LEAST_BYTES || self.link().is_null() {
            return Ok(false);
        }
        // SAFETY: the caller's promise, and the link is live.
        unsafe {
            let Thresholds { thread, group: of_group } = (*self.link()).thresholds;
            let threshold = if G::IS_THREAD { thread } else { of_group };
            if job.bytes < threshold || job.from == job.to || !arch::is_global(local) {
                return Ok(false);
            }
            // The leader's fence then covers every lane's stores to the buffers.
            group.sync();
            cfg_select! {
                target_arch = "nvptx64" => Ok(bulk::copy(group, job.to, job.from, job.bytes)),
                _ => Rings::copy(&raw mut (*self.link()).rings, group, job),
            }
        }
    }
}

// SAFETY: a copy is the caller's own, or has ended when the call returns, or is in a ring. Fences
// and quiets wait for the rings, and a signal follows its payload in the same ring or waits for it.
unsafe impl Transport for Sdma {
    const ALWAYS_DIRECT: bool = true;
    const COMPLETES_AT_ONCE: bool = !HAS_RINGS;

    #[inline(always)]
    fn local(&self, address: Sym<u8>) -> *mut u8 {
        self.0.local(address)
    }

    #[inline(always)]
    fn direct(&self, address: Sym<u8>, pe: u32) -> Option<*mut u8> {
        self.0.direct(address, pe)
    }

    #[inline(always)]
    unsafe fn put(
        &self,
        group: impl Group,
        dest: Sym<u8>,
        source: *const u8,
        bytes: usize,
        pe: u32,
        completion: Completion,
    ) -> Result<()> {
        let to = self.remote(dest, pe);
        let job = Job { to, from: source, bytes, pe, completion, then_add: None };
        // SAFETY: the caller's promise.
        unsafe {
            if self.offer(group, job, source)? {
                return Ok(());
            }
            self.0.put(group, dest, source, bytes, pe, completion)
        }
    }

    #[inline(always)]
    unsafe fn get(
        &self,
        group: impl Group,
        dest: *mut u8,
        source: Sym<u8>,
        bytes: usize,
        pe: u32,
        completion: Completion,
    ) -> Result<()> {
        let from = self.remote(source, pe);
        let job = Job { to: dest, from, bytes, pe, completion, then_add: None };
        // SAFETY: the caller's promise.
        unsafe {
            if self.offer(group, job, dest)? {
                return Ok(());
            }
            self.0.get(group, dest, source, bytes, pe, completion)
        }
    }

    #[inline(always)]
    unsafe fn atomic<W: Atomic>(&self, word: Sym<W>, op: AtomicOp<W>, pe: u32) -> Result<W> {
        // SAFETY: the caller's promise.
        unsafe { self.0.atomic(word, op, pe) }
    }

    #[inline(always)]
    unsafe fn post_atomic<W: Atomic>(&self, word: Sym<W>, op: AtomicOp<W>, pe: u32) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.0.post_atomic(word, op, pe) }
    }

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
        // An add is the only update of a whole 64-bit word that AMD publishes for these engines.
        let in_ring =
            HAS_RINGS && completion == Completion::NonBlocking && signal.op == SignalOp::Add;
        let job = Job {
            to: self.remote(dest, pe),
            from: source,
            bytes,
            pe,
            completion: if in_ring { completion } else { Completion::Blocking },
            then_add: in_ring.then(|| (self.remote(signal.word, pe), signal.value)),
        };
        // SAFETY: the caller's promise.
        unsafe {
            let left = match self.offer(group, job, source)? {
                true if in_ring => return Ok(()),
                true => 0,
                false => bytes,
            };
            self.0.put_signal(group, dest, source, left, signal, pe, completion)
        }
    }

    #[inline(always)]
    fn fence(&self) -> Result<()> {
        if HAS_RINGS && !self.link().is_null() {
            // SAFETY: the link is live.
            unsafe { Rings::drain(&raw mut (*self.link()).rings)? };
        }
        self.0.fence()
    }

    #[inline(always)]
    fn quiet(&self) -> Result<()> {
        self.fence()
    }

    #[inline(always)]
    fn progress(&self) {
        self.0.progress();
    }
}
