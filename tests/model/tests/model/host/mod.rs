//! The relay's pump as it is, with one PE's memory in place of the network behind it.

#[allow(dead_code)]
#[path = "../../../../../backends/ro/src/host/pump.rs"]
mod pump;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use oxshmem_core::arch::{copy, store_shared};
use oxshmem_core::{Atomic, Cause, Fault, Result, Sym, Thread, Transport, Watch};
use oxshmem_ipc::Ipc;
use pump::Pump;

use crate::job::Pe;
use crate::message::{Place, Record, Update};
use crate::ring::{MOST_QUEUES, Sharing};

mod engine {
    pub(super) use super::Engine;
}

mod relay {
    pub(super) use super::Tally;
}

#[derive(Default)]
struct Tally {
    commands: [AtomicU64; MOST_QUEUES],
    merged: AtomicU64,
}

/// Every transfer is complete at once.
#[derive(Clone, Copy)]
pub struct Ro {
    ipc: Ipc,
    space: u8,
}

impl std::ops::Deref for Ro {
    type Target = Ipc;

    fn deref(&self) -> &Ipc {
        &self.ipc
    }
}

struct Engine {
    ipc: Ipc,
    watch: Watch,
    is_finished: AtomicBool,
    peers: [(); 2],
}

impl Engine {
    fn lock(&self) -> &Self {
        self
    }

    fn with_queue<R>(&self, _pe: u32, request: impl FnOnce(&Self) -> R) -> Result<R> {
        Ok(request(self))
    }

    fn shut_down(&self, _: Fault) {}

    fn fence(&self) {}

    fn apply(&self, pe: u32, word: Place, update: Update) -> u64 {
        let word = self.ipc.direct(Sym::at_offset(word.offset as usize), pe).unwrap();
        // SAFETY: scenarios name 8-byte words in the window.
        unsafe { u64::apply(word.cast(), update.on()) }
    }

    fn post(&self, pe: u32, word: Place, update: Update) {
        self.apply(pe, word, update);
    }

    fn notify(&self, pe: u32, word: Place, update: Update) {
        self.apply(pe, word, update);
    }

    fn question(&self, pe: u32, record: Record<usize>, answer: *mut [u8; 8]) {
        let Record::Fetch(word, update) = record else {
            unreachable!("the pump asks nothing else")
        };
        // SAFETY: the pump lends an aligned cell.
        unsafe { store_shared(answer.cast(), self.apply(pe, word, update)) };
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Flow {
    Out,
    In,
}

type Carry<'a> = &'a mut dyn FnMut(usize, *mut [u8]) -> Result<()>;

/// The lanes' own window.
trait Space {
    fn start(&self) -> *mut u8;

    unsafe fn write(&mut self, offset: usize, from: &[u8]) {
        // SAFETY: the pump names a part of the window.
        unsafe { copy(Thread, self.start().add(offset), from.as_ptr(), from.len()) }
    }

    unsafe fn stream(
        &mut self,
        _: Flow,
        offset: usize,
        bytes: usize,
        carry: Carry<'_>,
    ) -> Result<()> {
        carry(0, std::ptr::slice_from_raw_parts_mut(self.start().wrapping_add(offset), bytes))
    }

    fn settle(&mut self) -> Result<(), Cause> {
        Ok(())
    }
}

impl Space for Ipc {
    fn start(&self) -> *mut u8 {
        self.local(Sym::at_offset(0))
    }
}

/// Carries the commands in `queues` for `pe`.
pub fn relay(pe: &Pe, queues: *mut u8, sharing: Sharing) -> ! {
    let (ipc, watch) = (*pe.context.transport(), *pe.context.watch());
    let engine = Arc::new(Engine { ipc, watch, is_finished: false.into(), peers: [(); 2] });
    // SAFETY: the queues last for the run.
    let mut pump =
        unsafe { Pump::new(engine, Ro { ipc, space: 0 }, Box::new(ipc), queues, sharing, false) };
    crate::processor::serve(|| pump.pass(&Tally::default(), false).unwrap())
}
