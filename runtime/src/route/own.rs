//! A program's own backend, behind a pointer, so that a `World` need not name its type.

use std::sync::Arc;

use oxshmem_core::arch::Word;
use oxshmem_core::{
    Atomic, AtomicOp, Completion, Group, Operation, Result, Signal, Sym, Thread, Transport, Watch,
};

use crate::backend::{Backend, Site};

pub(crate) type Connect<'a> = Box<dyn FnOnce(Site) -> crate::Result<Arc<dyn Erased>> + 'a>;

#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Fetch,
    Post,
    Notify,
}

/// A call of a [`Transport`] by one thread.
#[derive(Clone, Copy)]
pub(crate) enum Call {
    Put(Sym<u8>, *const u8, usize, Option<Signal>, Completion),
    Get(*mut u8, Sym<u8>, usize, Completion),
    Narrow(Purpose, Sym<u32>, AtomicOp<u32>),
    Wide(Purpose, Sym<u64>, AtomicOp<u64>),
    Fence,
    Quiet,
    HandOver,
    Progress,
}

/// [`Transport`] without its type parameters.
pub(crate) trait Erased: Backend {
    /// Returns the earlier value of an atomic, and otherwise 0.
    ///
    /// # Safety
    /// As for the method that `call` stands for.
    unsafe fn perform(&self, call: Call, pe: u32) -> Result<u64>;

    fn own_copy(&self, address: Sym<u8>) -> *mut u8;
}

/// # Safety
/// As for [`Transport::atomic`].
unsafe fn update<W: Atomic>(
    via: &impl Transport,
    kind: Purpose,
    word: Sym<W>,
    op: AtomicOp<W>,
    pe: u32,
) -> Result<u64> {
    // SAFETY: the caller's promise.
    unsafe {
        match kind {
            Purpose::Fetch => return via.atomic(word, op, pe).map(Into::into),
            Purpose::Post => via.post_atomic(word, op, pe)?,
            Purpose::Notify => via.notify(word, op, pe)?,
        }
    }
    Ok(0)
}

impl<B: Backend + Transport> Erased for B {
    unsafe fn perform(&self, call: Call, pe: u32) -> Result<u64> {
        // SAFETY: the caller's promise.
        unsafe {
            match call {
                Call::Put(dest, source, bytes, None, when) => {
                    self.put(Thread, dest, source, bytes, pe, when)?
                }
                Call::Put(dest, source, bytes, Some(signal), when) => {
                    self.put_signal(Thread, dest, source, bytes, signal, pe, when)?;
                }
                Call::Get(dest, source, bytes, when) => {
                    self.get(Thread, dest, source, bytes, pe, when)?
                }
                Call::Narrow(kind, word, op) => return update(self, kind, word, op, pe),
                Call::Wide(kind, word, op) => return update(self, kind, word, op, pe),
                Call::Fence => self.fence()?,
                Call::Quiet => self.quiet()?,
                Call::HandOver => self.hand_over()?,
                Call::Progress => self.progress(),
            }
        }
        Ok(0)
    }

    fn own_copy(&self, address: Sym<u8>) -> *mut u8 {
        self.local(address)
    }
}

/// The transport of a program's own backend.
#[derive(Clone, Copy, Debug)]
pub struct Own(*const Held);

/// Kept apart, so that every context stays small.
pub(super) struct Held {
    pub(super) backend: Arc<dyn Erased>,
    pub(super) watch: Watch,
}

// SAFETY: a backend is made for many threads.
unsafe impl Send for Own {}
// SAFETY: as for `Send`.
unsafe impl Sync for Own {}

impl Own {
    /// Fills the place of a transport in a job whose PEs are all mapped.
    pub(super) const UNUSED: Self = Self(std::ptr::null());

    /// # Safety
    /// The transport is used only while `held` stays where it is.
    pub(super) unsafe fn new(held: &Held) -> Self {
        Self(held)
    }

    fn held(&self) -> &Held {
        // SAFETY: the promise made to `new`; no router calls `UNUSED`.
        unsafe { &*self.0 }
    }

    /// # Safety
    /// As for [`Erased::perform`].
    unsafe fn on_leader(&self, group: impl Group, call: Call, pe: u32) -> Result<()> {
        let Held { backend, watch } = self.held();
        // SAFETY: the caller's promise.
        let result = if group.is_leader() { unsafe { backend.perform(call, pe) } } else { Ok(0) };
        watch.agree(group, Operation::Transfer, result.map(drop))
    }

    /// # Safety
    /// As for [`Transport::atomic`].
    unsafe fn update<W: Atomic>(
        &self,
        kind: Purpose,
        word: Sym<W>,
        op: AtomicOp<W>,
        pe: u32,
    ) -> Result<W> {
        let call = match size_of::<W>() {
            4 => Call::Narrow(kind, word.cast(), op.map(|value| u32::from_low_bits(value.into()))),
            _ => Call::Wide(kind, word.cast(), op.map(Into::into)),
        };
        // SAFETY: the caller's promise.
        unsafe { self.held().backend.perform(call, pe) }.map(W::from_low_bits)
    }

    fn order(&self, call: Call) -> Result<()> {
        // SAFETY: the calls that order and complete have no conditions.
        unsafe { self.on_leader(Thread, call, 0) }
    }
}

// SAFETY: the backend keeps the promises. Its leader's calls serve a group, whose lanes the context
// synchronises.
unsafe impl Transport for Own {
    fn local(&self, address: Sym<u8>) -> *mut u8 {
        self.held().backend.own_copy(address)
    }

    unsafe fn put(
        &self,
        group: impl Group,
        dest: Sym<u8>,
        source: *const u8,
        bytes: usize,
        pe: u32,
        when: Completion,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.on_leader(group, Call::Put(dest, source, bytes, None, when), pe) }
    }

    unsafe fn get(
        &self,
        group: impl Group,
        dest: *mut u8,
        source: Sym<u8>,
        bytes: usize,
        pe: u32,
        when: Completion,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.on_leader(group, Call::Get(dest, source, bytes, when), pe) }
    }

    unsafe fn atomic<W: Atomic>(&self, word: Sym<W>, op: AtomicOp<W>, pe: u32) -> Result<W> {
        // SAFETY: the caller's promise.
        unsafe { self.update(Purpose::Fetch, word, op, pe) }
    }

    unsafe fn post_atomic<W: Atomic>(&self, word: Sym<W>, op: AtomicOp<W>, pe: u32) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.update(Purpose::Post, word, op, pe) }.map(drop)
    }

    unsafe fn notify<W: Atomic>(&self, word: Sym<W>, op: AtomicOp<W>, pe: u32) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.update(Purpose::Notify, word, op, pe) }.map(drop)
    }

    unsafe fn put_signal(
        &self,
        group: impl Group,
        dest: Sym<u8>,
        source: *const u8,
        bytes: usize,
        signal: Signal,
        pe: u32,
        when: Completion,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.on_leader(group, Call::Put(dest, source, bytes, Some(signal), when), pe) }
    }

    fn fence(&self) -> Result<()> {
        self.order(Call::Fence)
    }

    fn quiet(&self) -> Result<()> {
        self.order(Call::Quiet)
    }

    fn hand_over(&self) -> Result<()> {
        self.order(Call::HandOver)
    }

    fn progress(&self) {
        _ = self.order(Call::Progress);
    }
}
