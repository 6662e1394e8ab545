//! Events, and how those of kernels reach the host.
//!
//! Kernels store them to a circle in host memory, where they outlast a kernel that traps and can be
//! read while one hangs. A kernel never waits for the reader: what finds no room is counted as lost.

use oxshmem_arch::{Atomic, AtomicOp, Order, Word, load_shared, pause, store_shared};

use super::{Call, Lane, Probe};

/// What an [`Event`] tells of its call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Stage {
    /// It has begun.
    Entry,
    /// It has ended.
    Return,
    /// It was refused, since its `pe` is not below its `bytes`, the number of PEs.
    NoSuchPe,
    /// Likewise for a rank and the size of its team.
    NoSuchRank,
    /// It was refused, since the `bytes` at its `offset` are not all symmetric.
    NotSymmetric,
    /// It was refused, since its `offset` is no multiple of its `bytes`.
    Misaligned,
}

/// Something that happened to a call.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Event {
    /// The code of its [`Kind`](super::Kind).
    pub kind: u8,
    /// The code of the [`Stage`].
    pub stage: u8,
    /// The number of its context.
    pub context: u16,
    /// The PE that it names, or [`Event::NO_PE`].
    pub pe: u32,
    /// The caller's workgroup.
    pub workgroup: u32,
    /// The caller's place in that.
    pub thread: u32,
    /// The symmetric address that it names.
    pub offset: u64,
    /// What it moves.
    pub bytes: u64,
    /// When it began, by the caller's clock.
    pub start_ns: u64,
    /// How long it took.
    pub took_ns: u64,
}

// SAFETY: integers.
unsafe impl bytemuck::Zeroable for Event {}
// SAFETY: integers, without padding.
unsafe impl bytemuck::Pod for Event {}

impl Event {
    /// Stands for no PE.
    pub const NO_PE: u32 = u32::MAX;
}

/// What takes the events of host threads.
pub trait Sink: Sync {
    /// Called by the thread that `event` happened to.
    fn take(&self, event: &Event);
}

#[repr(C, align(64))]
struct Slot {
    /// One more than the number of the event that the slot holds.
    stamp: u64,
    event: Event,
}

/// The start of the host's memory. The slots of the circle follow it.
#[repr(C)]
struct Head {
    /// The number of events that the reader is done with.
    read: u64,
    /// The first refusal. It has its own slot, so that it is never lost.
    refusal: Slot,
}

/// The writers' end of the circle. It lives in their own memory, since a GPU may have no atomics on
/// the host's.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Log {
    head: *mut Head,
    capacity: u64,
    /// Events that have found room, and for a moment those that are finding out that there is none.
    admitted: u64,
    numbered: u64,
    refusals: u64,
    /// The number of events that found no room.
    pub lost: u64,
}

// SAFETY: it only holds an address; all access through that is by unsafe methods.
unsafe impl Send for Log {}

impl Log {
    /// The host memory that a log of `capacity` events takes.
    pub const fn bytes(capacity: usize) -> usize {
        size_of::<Head>() + capacity * size_of::<Slot>()
    }

    /// A log in `memory`, which is [`Log::bytes`] zeros aligned to 64. `capacity` is a power of two.
    pub fn new(memory: *mut u8, capacity: usize) -> Self {
        Self { head: memory.cast(), capacity: capacity as u64, ..Self::default() }
    }

    #[inline(always)]
    fn slot(head: *mut Head, capacity: u64, number: u64) -> *mut Slot {
        head.wrapping_add(1).cast::<Slot>().wrapping_add((number & (capacity - 1)) as usize)
    }

    /// Takes the next event, if there is one.
    ///
    /// # Safety
    /// The memory lives, and has one reader at a time.
    pub unsafe fn next(&self) -> Option<Event> {
        // SAFETY: the caller's promise.
        unsafe {
            let read = &raw mut (*self.head).read;
            let number = u64::load(read, Order::Relaxed);
            let event = Slot::read(Self::slot(self.head, self.capacity, number), number)?;
            // The event is read before its slot is offered again.
            Word::store(read, number + 1, Order::Ordered);
            Some(event)
        }
    }

    /// The first call that was refused, if one was.
    ///
    /// # Safety
    /// The memory lives.
    pub unsafe fn refusal(&self) -> Option<Event> {
        // SAFETY: the caller's promise.
        unsafe { Slot::read(&raw const (*self.head).refusal, 0) }
    }
}

impl Slot {
    #[inline(always)]
    unsafe fn write(slot: *mut Self, number: u64, event: Event) {
        // SAFETY: the caller has the slot to itself. The stamp publishes the event.
        unsafe {
            store_shared(&raw mut (*slot).event, event);
            Word::store(&raw mut (*slot).stamp, number + 1, Order::Ordered);
        }
    }

    #[inline(always)]
    unsafe fn read(slot: *const Self, number: u64) -> Option<Event> {
        // SAFETY: the slot lives. The stamp acquires the event.
        unsafe {
            (u64::load(&raw const (*slot).stamp, Order::Ordered) == number + 1)
                .then(|| load_shared(&raw const (*slot).event))
        }
    }
}

impl Probe {
    /// An event of the calling lane, without its times.
    #[inline(always)]
    pub(super) fn event(self, lane: Lane, stage: Stage, call: &Call) -> Event {
        let (workgroup, thread) = (lane.crew_index, lane.rank);
        #[cfg(not(unix))]
        let (_, workgroup, thread) = (
            (workgroup, thread),
            oxshmem_arch::grid::workgroup(),
            oxshmem_arch::Group::rank(oxshmem_arch::Workgroup),
        );
        Event {
            kind: call.kind as u8,
            stage: stage as u8,
            context: self.context() as u16,
            pe: call.peer.unwrap_or(Event::NO_PE),
            workgroup,
            thread,
            offset: call.first.offset as u64,
            bytes: call.bytes as u64,
            ..Event::default()
        }
    }

    /// Hands `event` to the recorder, which has asked for it.
    #[inline(always)]
    pub(super) fn log(self, event: Event) {
        // SAFETY: the recorder lives, and so does its sink or its log. Admitted events never number
        // more than the capacity beyond those read, so the slot of each has been read.
        unsafe {
            #[cfg(unix)]
            if let Some(sink) = (*self.recorder()).sink {
                return sink.as_ref().take(&event);
            }
            let log = &raw mut (*self.recorder()).log;
            let (head, capacity) = ((*log).head, (*log).capacity);
            let ahead = u64::apply(&raw mut (*log).admitted, AtomicOp::Add(1));
            // The first lap needs no trip to the host's memory.
            if ahead >= capacity
                && ahead >= u64::load(&raw const (*head).read, Order::Ordered) + capacity
            {
                u64::post(&raw mut (*log).admitted, AtomicOp::Add(u64::MAX));
                return u64::post(&raw mut (*log).lost, AtomicOp::Add(1));
            }
            let number = u64::apply(&raw mut (*log).numbered, AtomicOp::Add(1));
            Slot::write(Log::slot(head, capacity, number), number, event);
        }
    }

    /// Records `event` if it is the first refusal, and returns once that is written: the caller may
    /// go on to trap, which would stop a lane that is still writing.
    #[inline(always)]
    pub(super) fn log_refusal(self, event: Event) {
        const MOST_POLLS: usize = 1 << 16;
        // SAFETY: the recorder and its log live, and only the first lane writes the slot.
        unsafe {
            let log = &raw mut (*self.recorder()).log;
            let slot = &raw mut (*(*log).head).refusal;
            if u64::apply(&raw mut (*log).refusals, AtomicOp::Add(1)) == 0 {
                Slot::write(slot, 0, event);
            }
            let mut polls = 0;
            while polls < MOST_POLLS && Slot::read(slot, 0).is_none() {
                polls = oxshmem_arch::keep_rolled(polls) + 1;
                pause(u32::MAX);
            }
        }
    }
}
