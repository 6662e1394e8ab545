//! The host's calls into the queue.

use std::cell::OnceCell;
use std::sync::atomic::Ordering::Relaxed;

use oxshmem_core::arch::now_ns;
use oxshmem_core::{
    Atomic, AtomicOp, Completion, Group, Operation, Result, Signal, Sym, Transport,
};

use super::engine::Engine;
use super::queue::Queue;
use super::request::Taken;
use crate::Ro;
use crate::message::{Place, Record, Update};

/// A signal goes out at once, unless it follows another this closely; then it is packed.
const SIGNAL_GAP_NS: u64 = 20_000;
/// Large enough to hide the network's latency, and small enough to stay in the cache.
const STAGING_BYTES: usize = 1 << 20;

thread_local! {
    static STAGING: OnceCell<Box<[std::cell::Cell<u128>]>> = const { OnceCell::new() };
}

impl Ro {
    #[inline(always)]
    fn engine(&self) -> &Engine {
        // SAFETY: the promise made to `Endpoint::transport`.
        unsafe { &*self.queue.cast() }
    }

    #[inline(always)]
    fn place<E>(&self, address: Sym<E>) -> Place {
        Place { space: self.space, offset: address.offset() as u64 }
    }

    /// The group's leader makes the call for all.
    #[inline(always)]
    fn on_leader<G: Group>(&self, group: G, call: impl FnOnce() -> Result<()>) -> Result<()> {
        if G::IS_THREAD {
            return call();
        }
        let result = if group.is_leader() { call() } else { Ok(()) };
        self.engine().watch.agree(group, Operation::Transfer, result)
    }

    /// Calls `take` with the number of bytes done, until that is `bytes`.
    #[inline(always)]
    fn in_pieces(
        &self,
        pe: u32,
        bytes: usize,
        completion: Completion,
        take: impl Fn(&mut Queue, usize) -> Option<Taken>,
    ) -> Result<()> {
        // The last mark of each kind covers the earlier ones.
        let (mut done, mut marks) = (0, [None; 2]);
        while done < bytes {
            let taken = self.engine().with_queue(pe, |queue| take(queue, done))?;
            done += taken.bytes;
            if let (Some(mark), Completion::Blocking) = (taken.until, completion) {
                marks[usize::from(matches!(mark, super::queue::Mark::Message { .. }))] = Some(mark);
            }
        }
        marks.into_iter().flatten().try_for_each(|mark| self.engine().reach(mark))
    }

    #[inline(never)]
    unsafe fn put_bytes(
        &self,
        dest: Sym<u8>,
        source: *const u8,
        bytes: usize,
        pe: u32,
        completion: Completion,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        self.in_pieces(pe, bytes, completion, |queue, done| unsafe {
            queue.put(pe, self.place(dest.add(done)), source.add(done), bytes - done)
        })
    }

    #[inline(never)]
    unsafe fn get_bytes(
        &self,
        dest: *mut u8,
        source: Sym<u8>,
        bytes: usize,
        pe: u32,
        completion: Completion,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        self.in_pieces(pe, bytes, completion, |queue, done| unsafe {
            queue.get(pe, dest.add(done), self.place(source.add(done)), bytes - done)
        })
    }

    #[inline(never)]
    fn fetch(&self, word: Place, update: Update, pe: u32) -> Result<u64> {
        let mut earlier = [0; 8];
        let dest = &raw mut earlier;
        // SAFETY: `earlier` lives until the mark is reached, or the queue has stopped for good.
        let ask =
            |queue: &mut Queue| unsafe { queue.question(pe, Record::Fetch(word, update), dest) };
        self.engine().reach(self.engine().with_queue(pe, ask)?)?;
        Ok(u64::from_le_bytes(earlier))
    }

    #[inline(never)]
    fn post(&self, word: Place, update: Update, pe: u32) -> Result<()> {
        self.engine().with_queue(pe, |queue| queue.post(pe, word, update))
    }

    #[inline(never)]
    fn send_signal(&self, signal: Signal, pe: u32) -> Result<()> {
        let (engine, now_ns) = (self.engine(), now_ns());
        let is_alone =
            now_ns.saturating_sub(engine.signalled_ns.swap(now_ns, Relaxed)) > SIGNAL_GAP_NS;
        let mut is_fenced = false;
        engine.with_queue(pe, |queue| {
            if !std::mem::replace(&mut is_fenced, true) {
                queue.fence();
            }
            queue.signal(pe, self.place(signal.word), Update::new(signal.update()))?;
            if is_alone && queue.has_open(pe) {
                queue.seal(pe, false);
            }
            Some(())
        })
    }
}

// SAFETY: the queue keeps each peer's records in order and holds back what a fence puts after a
// transfer. The proxy sends and serves when callers do not. A failed wait drops the network.
unsafe impl Transport for Ro {
    #[inline(always)]
    fn local(&self, address: Sym<u8>) -> *mut u8 {
        self.own_window.wrapping_add(address.offset())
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
        // SAFETY: the caller's promise.
        self.on_leader(group, || unsafe { self.put_bytes(dest, source, bytes, pe, completion) })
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
        self.on_leader(group, || unsafe { self.get_bytes(dest, source, bytes, pe, completion) })
    }

    #[inline(always)]
    unsafe fn atomic<W: Atomic>(&self, word: Sym<W>, op: AtomicOp<W>, pe: u32) -> Result<W> {
        self.fetch(self.place(word), Update::new(op), pe).map(W::from_low_bits)
    }

    #[inline(always)]
    unsafe fn post_atomic<W: Atomic>(&self, word: Sym<W>, op: AtomicOp<W>, pe: u32) -> Result<()> {
        self.post(self.place(word), Update::new(op), pe)
    }

    #[inline]
    unsafe fn notify<W: Atomic>(&self, word: Sym<W>, op: AtomicOp<W>, pe: u32) -> Result<()> {
        self.engine().with_queue(pe, |queue| queue.notify(pe, self.place(word), Update::new(op)))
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
        self.on_leader(group, || {
            // SAFETY: the caller's promise.
            unsafe { self.put_bytes(dest, source, bytes, pe, completion)? };
            self.send_signal(signal, pe)
        })
    }

    fn fence(&self) -> Result<()> {
        self.engine().with_queue(self.engine().watch.my_pe(), |queue| {
            queue.fence();
            queue.seal_all();
            Some(())
        })
    }

    fn quiet(&self) -> Result<()> {
        self.engine().quiet()
    }

    fn hand_over(&self) -> Result<()> {
        self.engine().hand_over()
    }

    fn progress(&self) {
        self.engine().progress();
    }

    fn sends_unprompted(&self) -> bool {
        true
    }

    fn staging(&self) -> Option<*mut [u8]> {
        // A thread that is ending has no variables left, and does without.
        let staging = STAGING.try_with(|staging| {
            let cells = staging.get_or_init(|| vec![0.into(); STAGING_BYTES / 16].into());
            std::ptr::slice_from_raw_parts_mut(cells.as_ptr().cast_mut().cast(), STAGING_BYTES)
        });
        staging.ok()
    }
}
