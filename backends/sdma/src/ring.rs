//! The rings through which any number of lanes give packets to AMD's SDMA engines.
//!
//! A post is a copy, perhaps an add, and a fence packet that records the post's end. Positions count
//! bytes from the queue's making, as the engine's own pointers do.
#![cfg_attr(target_arch = "nvptx64", allow(dead_code, reason = "only the layout is used"))]

use oxshmem_core::arch::{self, Order, Word, fence_release};
use oxshmem_core::{
    Atomic, AtomicOp, Awaited, Completion, Group, Operation, Result, Thread, Watch,
};

use crate::{Job, packet};

/// In [`Rings::first`], a PE that has no ring.
pub(crate) const NO_RING: u32 = u32::MAX;

/// The low half of a position, which is what a fence packet can store.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mark(pub(crate) u32);

impl Mark {
    /// Rings are far shorter than the 2 GiB that this can look back or ahead.
    #[inline(always)]
    pub(crate) fn has_reached(self, position: u64) -> bool {
        self.0.wrapping_sub(position as u32) as i32 >= 0
    }
}

/// The page of host memory that a queue's engine and its users share.
#[repr(C)]
pub(crate) struct Pointers {
    /// The engine has fetched all before this.
    pub(crate) read: u64,
    /// It may fetch all before this.
    pub(crate) write: u64,
    /// All before this [`Mark`] is complete.
    pub(crate) done: u32,
}

/// Where one queue lies.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Queue {
    pub(crate) words: *mut u32,
    /// A power of two.
    pub(crate) bytes: u64,
    pub(crate) pointers: *mut Pointers,
    pub(crate) doorbell: *mut u64,
}

/// A queue, and the positions that only kernels use.
#[repr(C)]
pub(crate) struct Ring {
    pub(crate) queue: Queue,
    /// The end of the room that lanes have taken.
    pub(crate) reserved: u64,
    /// The end of what the engine has been told of.
    pub(crate) committed: u64,
    /// A value that [`Pointers::read`] has had, which saves a trip to the host.
    pub(crate) read_before: u64,
}

/// All rings of a PE.
#[repr(C)]
pub(crate) struct Rings {
    pub(crate) watch: Watch,
    pub(crate) all: *mut Ring,
    /// For each PE, the first of its `channels` rings.
    pub(crate) first: *const u32,
    pub(crate) count: u32,
    pub(crate) channels: u32,
    /// The number of non-blocking copies that have been committed.
    pub(crate) started: u64,
    /// A value of `started` all of whose copies are complete.
    pub(crate) completed: u64,
}

#[inline(always)]
pub(crate) fn wait<T>(watch: &Watch, position: u64, poll: impl FnMut() -> Option<T>) -> Result<T> {
    watch.wait(
        Thread,
        Awaited { operation: Operation::Transfer, peer: None, value: position },
        poll,
    )
}

impl Queue {
    /// Waits until all before `position` is complete, and acquires what the engine wrote.
    #[inline(always)]
    pub(crate) unsafe fn complete(self, watch: &Watch, position: u64) -> Result<()> {
        // SAFETY: the caller names a live queue.
        let done = || Mark(unsafe { Word::load(&raw const (*self.pointers).done, Order::Ordered) });
        wait(watch, position, || done().has_reached(position).then_some(()))
    }

    /// Writes `words` at `position`, and returns the position after them.
    #[inline(always)]
    unsafe fn write<const N: usize>(self, position: u64, words: [u32; N]) -> u64 {
        let first = (position & (self.bytes - 1)) as usize / size_of::<u32>();
        for (index, &word) in words.iter().enumerate() {
            // SAFETY: the caller has reserved them, before the ring's end.
            unsafe { Word::store(self.words.add(first + index), word, Order::Relaxed) };
        }
        position + size_of_val(&words) as u64
    }
}

impl Ring {
    /// Takes room for `len` bytes that do not wrap, and returns where the room and they start.
    #[inline(always)]
    unsafe fn try_reserve(ring: *mut Self, len: u64) -> Option<(u64, u64)> {
        // SAFETY: the caller names a live ring.
        unsafe {
            let Queue { bytes, pointers, .. } = (*ring).queue;
            let room = Word::load(&raw const (*ring).reserved, Order::Relaxed);
            let to_end = bytes - (room & (bytes - 1));
            let start = if len > to_end { room + to_end } else { room };
            // A ring that was quite full would look empty to the engine.
            let fits = |read: u64| start + len < read + bytes;
            if !fits(Word::load(&raw const (*ring).read_before, Order::Ordered)) {
                let read = Word::load(&raw const (*pointers).read, Order::Ordered);
                Word::store(&raw mut (*ring).read_before, read, Order::Ordered);
                if !fits(read) {
                    return None;
                }
            }
            let take = AtomicOp::CompareSwap { expected: room, new: start + len };
            (u64::apply(&raw mut (*ring).reserved, take) == room).then_some((room, start))
        }
    }

    /// Gives the engine one post, and returns its end.
    #[inline(always)]
    unsafe fn post(
        ring: *mut Self,
        watch: &Watch,
        copy: [u32; 7],
        add: Option<(u64, u64)>,
    ) -> Result<u64> {
        let len = size_of_val(&copy)
            + add.map_or(0, |_| size_of_val(&packet::add(0, 0)))
            + size_of_val(&packet::fence(0, 0));
        // SAFETY: the caller names a live ring, and only reserved room is written.
        unsafe {
            let queue = (*ring).queue;
            let (room, start) = wait(watch, 0, || Self::try_reserve(ring, len as u64))?;
            let (mut position, end) = (room, start + len as u64);
            while position < start {
                position = queue.write(position, [packet::NOP]);
            }
            position = queue.write(position, copy);
            if let Some((word, amount)) = add {
                position = queue.write(position, packet::add(word, amount));
            }
            let done = (&raw const (*queue.pointers).done).expose_provenance() as u64;
            queue.write(position, packet::fence(done, end as u32));

            let committed = &raw mut (*ring).committed;
            wait(watch, room, || (Word::load(committed, Order::Ordered) == room).then_some(()))?;
            // Each store releases: the engine finds the packets and their source behind the pointer,
            // and the pointer behind the doorbell, and the next lane's doorbell follows this one.
            Word::store(&raw mut (*queue.pointers).write, end, Order::Ordered);
            arch::store_to_device(queue.doorbell, end);
            Word::store(committed, end, Order::Ordered);
            Ok(end)
        }
    }

    /// Posts all of `job`, and returns its end.
    #[inline(always)]
    unsafe fn start(ring: *mut Self, watch: &Watch, job: Job) -> Result<u64> {
        let address = |pointer: *const u8| pointer.expose_provenance() as u64;
        let (mut offset, mut end) = (0, 0);
        while offset < job.bytes {
            let len = packet::MOST_COPY_BYTES.min(job.bytes - offset);
            let (to, from) = (job.to.wrapping_add(offset), job.from.wrapping_add(offset));
            let copy = packet::copy(address(to), address(from), len as u32);
            offset += len;
            let add = job.then_add.filter(|_| offset == job.bytes);
            let add = add.map(|(word, amount)| (address(word.cast()), amount));
            // SAFETY: the caller's promise.
            end = unsafe { Self::post(ring, watch, copy, add) }?;
        }
        Ok(end)
    }
}

/// A number that differs between the waves that are likely to call at once.
#[inline(always)]
fn caller() -> u32 {
    cfg_select! {
        unix => arch::now_ns() as u32 >> 10,
        _ => arch::grid::workgroup() + arch::Workgroup.rank() / arch::grid::wave_size(),
    }
}

impl Rings {
    /// Gives `job` to an engine, if its PE has a ring.
    #[inline(always)]
    pub(crate) unsafe fn copy(rings: *mut Self, group: impl Group, job: Job) -> Result<bool> {
        // SAFETY: the caller names live rings, and vouches for the job.
        unsafe {
            let (watch, first) = ((*rings).watch, (*rings).first.add(job.pe as usize).read());
            if first == NO_RING {
                return Ok(false);
            }
            let mut result = Ok(());
            if group.is_leader() {
                let ring = (*rings).all.add((first + caller() % (*rings).channels) as usize);
                // A post waits for earlier ones, which a lane of the same wave could never finish.
                let mut end = Ok(0);
                arch::one_lane_at_a_time(|| end = Ring::start(ring, &watch, job));
                result = end.and_then(|end| match job.completion {
                    Completion::Blocking => (*ring).queue.complete(&watch, end),
                    Completion::NonBlocking => {
                        // Whoever sees the count sees the commit.
                        fence_release();
                        u64::apply(&raw mut (*rings).started, AtomicOp::Add(1));
                        Ok(())
                    }
                });
            }
            watch.agree(group, Operation::Transfer, result).map(|()| true)
        }
    }

    /// Completes every non-blocking copy that any lane has started.
    #[inline(always)]
    pub(crate) unsafe fn drain(rings: *mut Self) -> Result<()> {
        // SAFETY: the caller names live rings.
        unsafe {
            let started = Word::load(&raw const (*rings).started, Order::Ordered);
            if Word::load(&raw const (*rings).completed, Order::Ordered) >= started {
                return Ok(());
            }
            let watch = (*rings).watch;
            Thread.try_for_each((*rings).count as usize, |index| {
                let ring = (*rings).all.add(index);
                let committed = Word::load(&raw const (*ring).committed, Order::Relaxed);
                (*ring).queue.complete(&watch, committed)
            })?;
            // A slower lane may put a lower value back, which only costs a later one this search.
            Word::store(&raw mut (*rings).completed, started, Order::Ordered);
        }
        Ok(())
    }
}
