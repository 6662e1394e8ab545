//! The lanes' side: kernels put commands into queues in host memory, which a relay empties.
//!
//! Lanes copy data to and from the queues themselves, so a buffer may be in any memory that they can
//! reach, their own local and shared memory too. Long transfers from or to the PE's own window are
//! left to the relay, which has copy engines.

pub(crate) mod layout;
mod transfer;

use layout::{CELLS, Command, Counters, Kind, Slot, Stage, cells_for};
pub use layout::{Link, MOST_QUEUES, Sharing};
use oxshmem_core::arch::{IS_GPU, Order, Word, keep_rolled, pause, polls_between_rests, rest};
use oxshmem_core::{
    Atomic, AtomicOp, Completion, Group, Result, Signal, Sym, Thread, Transport, Watch,
};

use transfer::is_word;

use crate::message::Update;

/// A lane that is not first in line leaves the memory system alone for a few microseconds.
const NAPS_IN_LINE: usize = 32;

/// One caller's transport to every PE, through the relay.
#[derive(Clone, Copy, Debug)]
pub struct Ring {
    link: *mut Link,
    workgroup: u32,
    thread: u32,
}

// SAFETY: the link is made for many threads.
unsafe impl Send for Ring {}
// SAFETY: as for `Send`.
unsafe impl Sync for Ring {}

impl Ring {
    /// The transport of `thread` in `workgroup`.
    ///
    /// # Safety
    /// The link, what it names, and a relay on its queues live while this is used.
    #[inline(always)]
    pub const unsafe fn new(link: *mut Link, workgroup: u32, thread: u32) -> Self {
        Self { link, workgroup, thread }
    }

    #[inline(always)]
    fn watch(&self) -> &Watch {
        // SAFETY: the link lives, and only its counters change.
        unsafe { &(*self.link).watch }
    }

    /// Waits for the relay until `is_done`, or until the job has failed. It has no deadline, since a
    /// slot that was given up on would stop its queue; the relay's own waits have the job's, and
    /// report stalls. That also keeps it short, and a C++ kernel holds a copy for each call.
    #[inline(always)]
    fn await_relay(self, is_done: impl Fn() -> bool) -> Result<()> {
        let mut polls = 0;
        loop {
            polls = keep_rolled(polls as usize) as u32 + 1;
            if is_done() {
                return Ok(());
            }
            pause(polls);
            if polls >= polls_between_rests(true) {
                self.watch().board().fault().map_or(Ok(()), Err)?;
                rest(0, true);
                polls = 0;
            }
        }
    }

    #[inline(always)]
    fn n_queues(self) -> u32 {
        // SAFETY: as in `watch`.
        unsafe { (*self.link).n_queues }
    }

    #[inline(always)]
    fn own_queue(self) -> u32 {
        // SAFETY: as in `watch`.
        let steps = unsafe { ((*self.link).workgroup_step, (*self.link).thread_step) };
        (self.workgroup * steps.0).wrapping_add(self.thread * steps.1) & (self.n_queues() - 1)
    }

    #[inline(always)]
    fn slot(self, queue: u32, ticket: u64) -> Slot {
        // SAFETY: as in `watch`.
        Slot { queue: unsafe { (*self.link).queues }.wrapping_add(queue as usize), ticket }
    }

    #[inline(always)]
    fn counters(self, queue: u32) -> *mut Counters {
        // SAFETY: as in `watch`.
        unsafe { &raw mut (*self.link).counters }.cast::<Counters>().wrapping_add(queue as usize)
    }

    /// Waits until the `cells` of `slot` are free. Only the first lane in line reads host memory, and
    /// tells the others through `known`: a grid's polls would fill the bus that its commands need.
    #[inline(always)]
    fn await_room(self, slot: Slot, cells: u64, known: *mut u64) -> Result<()> {
        // SAFETY: both words live, and are only accessed whole.
        self.await_relay(|| unsafe {
            let limit = u64::load(known, Order::Relaxed) + CELLS;
            if slot.ticket + cells <= limit {
                // Acquires the relay's last use of the cells.
                u64::load(known, Order::Ordered);
                return true;
            }
            if slot.ticket <= limit {
                let freed = u64::load(&raw const (*slot.queue).freed, Order::Ordered);
                if freed + CELLS > limit {
                    Word::store(known, freed, Order::Ordered);
                }
            } else if IS_GPU {
                Thread.for_each(NAPS_IN_LINE, |_| pause(u32::MAX));
            }
            false
        })
    }

    #[inline(always)]
    fn await_answer(self, slot: Slot) -> Result<()> {
        // SAFETY: the queue lives.
        self.await_relay(|| unsafe { slot.has_reached(Stage::Answered) })
    }

    /// Takes room for `bytes` in `queue`, and waits until that is free.
    #[inline(always)]
    fn reserve(self, queue: u32, bytes: usize) -> Result<Slot> {
        let cells = cells_for(bytes);
        // SAFETY: the queue exists, and its counters are only accessed as whole words.
        unsafe {
            let counters = self.counters(queue);
            let next = &raw mut (*counters).next_ticket;
            // A lane that has room may wait for the rest of its wave before it publishes. Their room
            // must not depend on that, so their tickets have to be close to its own.
            let ticket = cfg_select! {
                unix => u64::apply(next, AtomicOp::Add(cells)),
                _ => oxshmem_core::arch::take_in_turn(next, cells as u32),
            };
            let (slot, known) = (self.slot(queue, ticket), &raw mut (*counters).known_freed);
            self.await_room(slot, cells, known).map(|()| slot)
        }
    }

    /// Sends a command whose data is the first of `operands`, or both. Returns the first word of its
    /// answer, if it has one.
    #[inline(always)]
    fn request(self, command: Command, operands: (u64, u64)) -> Result<u64> {
        let slot = self.reserve(self.own_queue(), size_of_val(&operands))?;
        let data = slot.data().cast::<u64>();
        // SAFETY: the cell is this lane's until it publishes, and from the answer until it releases.
        unsafe {
            if command.kind != Kind::Get {
                Word::store(data, operands.0, Order::Relaxed);
            }
            if command.bytes > size_of::<u64>() {
                Word::store(data.add(1), operands.1, Order::Relaxed);
            }
            slot.publish(command);
            if !matches!(command.kind, Kind::Fetch | Kind::Get) {
                return Ok(0);
            }
            self.await_answer(slot)?;
            let earlier = u64::load(data, Order::Relaxed);
            slot.enter(Stage::Released);
            Ok(earlier)
        }
    }

    #[inline(always)]
    fn apply<W: Atomic>(self, kind: Kind, word: Sym<W>, op: AtomicOp<W>, pe: u32) -> Result<u64> {
        let [detail, value, expected] = Update::new(op).encode();
        let (offset, operands) = (word.offset(), (value, expected));
        self.request(Command { kind, pe, offset, bytes: size_of_val(&operands), detail }, operands)
    }

    /// Sends a fence or a quiet to `queue`, and waits for a quiet's end.
    #[inline(always)]
    fn order(self, kind: Kind, queue: u32) -> Result<()> {
        let counters = self.counters(queue);
        // SAFETY: the counters are only accessed as whole words, and the slot is this lane's.
        unsafe {
            let (next, settled) =
                (&raw const (*counters).next_ticket, &raw mut (*counters).settled);
            // Kernels that only talk to mapped PEs never wait for the relay.
            if u64::load(next, Order::Relaxed) == u64::load(settled, Order::Ordered) {
                return Ok(());
            }
            let slot = self.reserve(queue, 0)?;
            slot.publish(Command { kind, pe: 0, offset: 0, bytes: 0, detail: 0 });
            if kind == Kind::Quiet {
                self.await_answer(slot)?;
                // An older quiet may overwrite this, which only costs a later one its trip.
                Word::store(settled, slot.ticket + cells_for(0), Order::Ordered);
            }
        }
        Ok(())
    }
}

// SAFETY: the relay takes each queue's commands in order, without further calls, and hands them to a
// transport that keeps these promises. Only the relay's own copies touch a buffer after its call, and
// they end with the next quiet or with the job.
unsafe impl Transport for Ring {
    #[inline(always)]
    fn local(&self, address: Sym<u8>) -> *mut u8 {
        // SAFETY: as in `watch`.
        unsafe { (*self.link).window }.wrapping_add(address.offset())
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
        // SAFETY: the caller's promise; a put only reads its local side.
        unsafe {
            match is_word(group, source, bytes) {
                true => self.put_word(dest, source, bytes, pe),
                false => {
                    self.transfer::<_, true>(group, dest, source.cast_mut(), bytes, pe, completion)
                }
            }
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
        // SAFETY: the caller's promise.
        unsafe {
            match completion == Completion::Blocking && is_word(group, dest, bytes) {
                true => self.get_word(dest, source, bytes, pe),
                false => self.transfer::<_, false>(group, source, dest, bytes, pe, completion),
            }
        }
    }

    #[inline(always)]
    unsafe fn atomic<W: Atomic>(&self, word: Sym<W>, op: AtomicOp<W>, pe: u32) -> Result<W> {
        self.apply(Kind::Fetch, word, op, pe).map(W::from_low_bits)
    }

    #[inline(always)]
    unsafe fn post_atomic<W: Atomic>(&self, word: Sym<W>, op: AtomicOp<W>, pe: u32) -> Result<()> {
        self.apply(Kind::Post, word, op, pe).map(drop)
    }

    #[inline(always)]
    unsafe fn notify<W: Atomic>(&self, word: Sym<W>, op: AtomicOp<W>, pe: u32) -> Result<()> {
        self.apply(Kind::Notify, word, op, pe).map(drop)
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
        // SAFETY: the caller's promise.
        unsafe { self.put(group, dest, source, bytes, pe, completion)? };
        // The payload went through the leader's queue.
        if group.is_leader() {
            self.apply(Kind::Signal, signal.word, signal.update(), pe)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn fence(&self) -> Result<()> {
        // Queues are not ordered with each other.
        if self.n_queues() == 1 { self.order(Kind::Fence, 0) } else { self.quiet() }
    }

    #[inline(always)]
    fn quiet(&self) -> Result<()> {
        Thread.try_for_each(self.n_queues() as usize, |queue| self.order(Kind::Quiet, queue as u32))
    }
}
