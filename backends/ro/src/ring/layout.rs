//! What lanes and the relay share.
//!
//! A queue is a circle of cells in host memory. A command takes a run of them for its data, and the
//! header of the first. Its ticket counts the cells taken before it, and never wraps. Data that would
//! pass the end of the circle runs on into a margin, so it is always in one piece.

use oxshmem_core::Watch;
use oxshmem_core::arch::{Order, Word};

pub(crate) const CELL_BYTES: usize = 64;
pub(crate) const CELLS: u64 = if oxshmem_core::arch::IS_MODEL { 2 } else { 1 << 14 };
/// The most data in a group's command.
pub(crate) const GROUP_PIECE_BYTES: usize = 128 << 10;
/// The most in a thread's. Lanes that run in step must all find room at once.
pub(crate) const THREAD_PIECE_BYTES: usize = 8 << 10;
/// The number of queues, unless all lanes share one.
pub const MOST_QUEUES: usize = 8;

#[repr(C, align(64))]
pub(crate) struct Queue {
    /// The cells before this ticket are free. Only the relay writes it.
    pub freed: u64,
    _rest_of_line: [u64; 7],
    headers: [[u64; 4]; CELLS as usize],
    data: [u8; CELLS as usize * CELL_BYTES + GROUP_PIECE_BYTES],
}

/// Who shares a queue. Callers that do not are dealt out to [`MOST_QUEUES`], where none waits behind
/// another's commands, but a fence or a quiet waits for every queue.
#[derive(Clone, Copy, Debug)]
pub struct Sharing {
    /// Whether the threads of a workgroup do.
    pub threads: bool,
    /// Whether workgroups do.
    pub workgroups: bool,
}

impl Sharing {
    /// The number of queues.
    pub const fn queues(self) -> usize {
        if self.threads && self.workgroups { 1 } else { MOST_QUEUES }
    }

    /// The host memory that they take.
    pub const fn bytes(self) -> usize {
        self.queues() * size_of::<Queue>()
    }
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct Counters {
    pub next_ticket: u64,
    /// An earlier value of [`Queue::freed`], which saves most reads of host memory.
    pub known_freed: u64,
    /// The commands before this ticket are complete.
    pub settled: u64,
}

/// The lanes' end of the queues. It lives in their own memory, since a GPU may have no atomics on
/// the host's.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Link {
    pub(crate) counters: [Counters; MOST_QUEUES],
    pub(crate) queues: *mut Queue,
    pub(crate) watch: Watch,
    pub(crate) window: *mut u8,
    pub(crate) window_bytes: usize,
    pub(crate) n_queues: u32,
    pub(crate) workgroup_step: u32,
    pub(crate) thread_step: u32,
}

impl Link {
    /// The link to the queues at `queues`, for lanes that wait by `watch` and whose PE has `window`.
    /// All three are as those lanes see them.
    pub fn new(queues: *mut u8, sharing: Sharing, watch: Watch, window: *mut [u8]) -> Self {
        Self {
            counters: Default::default(),
            queues: queues.cast(),
            watch,
            window: window.cast(),
            window_bytes: window.len(),
            n_queues: sharing.queues() as u32,
            workgroup_step: (!sharing.workgroups).into(),
            thread_step: (!sharing.threads).into(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Put,
    /// The lane takes the data from the cells.
    Get,
    /// The relay passes the data on to this PE's window, at the offset in the detail.
    GetToWindow,
    /// An atomic. The detail is its operation and width, and the data its operands.
    Post,
    Notify,
    /// A post after a fence.
    Signal,
    Fetch,
    Fence,
    Quiet,
    /// The relay moves the data from this PE's window, at the offset in the detail. The command's own
    /// data is the length.
    StagedPut,
    /// The same, to the window.
    StagedGet,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Command {
    pub kind: Kind,
    pub pe: u32,
    pub offset: usize,
    pub bytes: usize,
    pub detail: u64,
}

#[inline(always)]
pub(crate) fn cells_for(bytes: usize) -> u64 {
    bytes.div_ceil(CELL_BYTES).max(1) as u64
}

#[derive(Clone, Copy)]
pub(crate) enum Stage {
    Published = 1,
    #[cfg_attr(not(feature = "std"), allow(dead_code))]
    Answered,
    Released,
}

/// The place of one command. Its methods ask that the queue lives, and that it is the caller's turn.
#[derive(Clone, Copy)]
pub(crate) struct Slot {
    pub queue: *mut Queue,
    pub ticket: u64,
}

impl Slot {
    #[inline(always)]
    fn header(self, word: usize) -> *mut u64 {
        let headers = self.queue.wrapping_byte_add(core::mem::offset_of!(Queue, headers));
        headers.cast::<u64>().wrapping_add((self.ticket % CELLS) as usize * 4 + word)
    }

    #[inline(always)]
    pub fn data(self) -> *mut u8 {
        let data = self.queue.wrapping_byte_add(core::mem::offset_of!(Queue, data));
        data.cast::<u8>().wrapping_add((self.ticket % CELLS) as usize * CELL_BYTES)
    }

    /// Hands the slot on, with all that the caller wrote to it.
    #[inline(always)]
    pub unsafe fn enter(self, stage: Stage) {
        // SAFETY: the caller's promise.
        unsafe { Word::store(self.header(0), self.ticket * 4 + stage as u64, Order::Ordered) }
    }

    /// A header's stamp only grows, so this stays true when a later command has the header.
    #[inline(always)]
    pub unsafe fn has_reached(self, stage: Stage) -> bool {
        // SAFETY: the caller's promise.
        unsafe { u64::load(self.header(0), Order::Ordered) >= self.ticket * 4 + stage as u64 }
    }

    #[inline(always)]
    pub unsafe fn publish(self, Command { kind, pe, offset, bytes, detail }: Command) {
        let summary = u64::from(pe) << 32 | (kind as u64) << 24 | bytes as u64;
        // SAFETY: the caller's promise.
        unsafe {
            Word::store(self.header(1), summary, Order::Relaxed);
            Word::store(self.header(2), offset as u64, Order::Relaxed);
            Word::store(self.header(3), detail, Order::Relaxed);
            self.enter(Stage::Published);
        }
    }

    /// What was published, unless a stray store has ruined it.
    #[cfg(feature = "std")]
    pub unsafe fn command(self) -> Option<Command> {
        use Kind::*;
        // SAFETY: the caller's promise.
        let [summary, offset, detail] =
            [1, 2, 3].map(|word| unsafe { u64::load(self.header(word), Order::Relaxed) });
        let kinds = [
            Put,
            Get,
            GetToWindow,
            Post,
            Notify,
            Signal,
            Fetch,
            Fence,
            Quiet,
            StagedPut,
            StagedGet,
        ];
        let kind = *kinds.get(usize::from((summary >> 24) as u8))?;
        let (pe, offset, bytes) =
            ((summary >> 32) as u32, offset as usize, summary as usize & 0xff_ffff);
        (bytes <= GROUP_PIECE_BYTES).then_some(Command { kind, pe, offset, bytes, detail })
    }
}
