//! The queue as threads share it: the lock, and the waits.

use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

use oxshmem_core::arch::now_ns;
use oxshmem_core::{Awaited, Cause, Fault, Operation, Result, Thread, Watch};
use rustix::event::{EventfdFlags, eventfd};

use super::queue::{Mark, Queue};

/// Polls that follow each other this closely come from a thread that is waiting.
const STEADY_POLLS_NS: u64 = 25_000;
/// A network's failure is mostly the first sign of a PE's death or end. The job gets this long to
/// tell of that, which makes the better message.
const LOSS_GRACE_NS: u64 = 1_000_000_000;

pub(super) struct Engine {
    queue: Mutex<Queue>,
    /// The number of threads that wait for the lock. Pollers would starve them.
    blocked: AtomicU32,
    pub watch: Watch,
    /// When a caller last polled, and when one last did so steadily.
    pub polled_ns: AtomicU64,
    pub driven_ns: AtomicU64,
    /// Changed only under the lock.
    pub proxy_sleeps: AtomicBool,
    pub alarm: OwnedFd,
    pub is_stopping: AtomicBool,
    /// Set once no peer needs this PE, so that the network's failures no longer matter.
    pub is_finished: AtomicBool,
    /// When a signal was last sent ahead of the timer.
    pub signalled_ns: AtomicU64,
}

impl Engine {
    pub fn new(queue: Queue, watch: Watch) -> std::io::Result<Self> {
        Ok(Self {
            queue: Mutex::new(queue),
            blocked: AtomicU32::new(0),
            watch,
            polled_ns: AtomicU64::new(0),
            driven_ns: AtomicU64::new(0),
            proxy_sleeps: AtomicBool::new(false),
            alarm: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            is_stopping: AtomicBool::new(false),
            is_finished: AtomicBool::new(false),
            signalled_ns: AtomicU64::new(0),
        })
    }

    /// The queue, unless another thread has it or wants it.
    #[inline(always)]
    pub fn try_lock(&self) -> Option<MutexGuard<'_, Queue>> {
        if self.blocked.load(Relaxed) > 0 {
            return None;
        }
        match self.queue.try_lock() {
            Ok(queue) => Some(queue),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    #[inline(always)]
    pub fn lock(&self) -> MutexGuard<'_, Queue> {
        self.try_lock().unwrap_or_else(|| self.wait_for_lock())
    }

    #[cold]
    fn wait_for_lock(&self) -> MutexGuard<'_, Queue> {
        self.blocked.fetch_add(1, Relaxed);
        let queue = self.queue.lock().unwrap_or_else(PoisonError::into_inner);
        self.blocked.fetch_sub(1, Relaxed);
        queue
    }

    pub fn wake_proxy(&self) {
        // It fails only if the alarm is already ringing.
        _ = rustix::io::write(&self.alarm, &1u64.to_ne_bytes());
    }

    /// Lets go of the queue. What is left to send becomes the proxy's care.
    #[inline(always)]
    fn leave(&self, queue: MutexGuard<'_, Queue>) {
        let must_wake = self.proxy_sleeps.load(Relaxed) && queue.has_outgoing();
        if must_wake {
            self.proxy_sleeps.store(false, Relaxed);
            drop(queue);
            self.wake_proxy();
        }
    }

    /// One poll, by the proxy or by a caller. Returns whether anything had come.
    pub fn turn(&self, queue: &mut Queue, now_ns: u64) -> bool {
        queue.seal_old(now_ns);
        let has_worked = queue.poll();
        if !queue.losses.is_empty() {
            self.judge_losses(queue, now_ns);
        }
        if let Some(fault) = queue.fault.filter(|_| !self.is_finished.load(Relaxed)) {
            self.watch.board().abort(fault);
        }
        has_worked
    }

    #[cold]
    fn judge_losses(&self, queue: &mut Queue, now_ns: u64) {
        let is_due = |&mut (_, since_ns): &mut _| now_ns.saturating_sub(since_ns) >= LOSS_GRACE_NS;
        for (lost, _) in queue.losses.extract_if(.., is_due).collect::<Vec<_>>() {
            let has_ended = lost.pe.is_some_and(|pe| self.has_ended(queue, pe));
            if !has_ended && !self.is_finished.load(Relaxed) {
                if let Some(account) = queue.network.as_ref().and_then(|it| it.explain(lost)) {
                    eprintln!("oxshmem: {account}");
                }
                let pe = lost.pe.unwrap_or(queue.my_pe);
                queue.shut_down(Fault::new(Cause::Unreachable, pe, lost.code));
            }
        }
    }

    pub fn has_ended(&self, queue: &mut Queue, pe: u32) -> bool {
        // SAFETY: the queue has a peer only for each PE of the job.
        queue.peer(pe).has_left || unsafe { self.watch.board().is_gone(pe) }
    }

    /// A caller's poll.
    #[inline(never)]
    fn drive(&self, queue: &mut Queue) {
        let started_ns = now_ns();
        let is_steady = started_ns.saturating_sub(self.polled_ns.load(Relaxed)) < STEADY_POLLS_NS;
        self.turn(queue, started_ns);
        let ended_ns = now_ns();
        self.polled_ns.store(ended_ns, Relaxed);
        if is_steady {
            self.driven_ns.store(ended_ns, Relaxed);
        }
    }

    /// Sends all that is packed, and polls.
    pub fn progress(&self) {
        if let Some(mut queue) = self.try_lock() {
            queue.seal_all();
            self.drive(&mut queue);
            self.leave(queue);
        }
    }

    /// Calls `attempt`, which concerns `pe`, until it has a value, driving the network meanwhile.
    #[inline(always)]
    pub fn with_queue<T>(
        &self,
        pe: u32,
        mut attempt: impl FnMut(&mut Queue) -> Option<T>,
    ) -> Result<T> {
        let mut queue = self.lock();
        if let Some(fault) = queue.fault {
            return Err(self.watch.board().fault().unwrap_or(fault));
        }
        let value = attempt(&mut queue);
        if queue.has_unsent() {
            // A thread that floods its peers also serves them.
            self.drive(&mut queue);
        }
        self.leave(queue);
        value.map_or_else(|| self.retry(pe, attempt), Ok)
    }

    #[inline(never)]
    fn retry<T>(&self, pe: u32, mut attempt: impl FnMut(&mut Queue) -> Option<T>) -> Result<T> {
        let board = self.watch.board();
        let awaited = Awaited { operation: Operation::Transfer, peer: Some(pe), value: 0 };
        let outcome = self.watch.wait(Thread, awaited, || {
            let mut queue = self.try_lock()?;
            self.drive(&mut queue);
            if let Some(fault) = queue.fault {
                return Some(Err(board.abort(fault)));
            }
            let outcome = match attempt(&mut queue) {
                None if queue.peer(pe).has_left => {
                    Some(Err(board.abort(Fault::new(Cause::Left, pe, 0))))
                }
                value => value.map(Ok),
            };
            queue.send();
            self.leave(queue);
            outcome
        });
        outcome.flatten().inspect_err(|&fault| self.lock().shut_down(fault))
    }

    /// Waits until `mark` has been passed.
    pub fn reach(&self, mark: Mark) -> Result<()> {
        let (Mark::Message { pe, .. } | Mark::Transfers { pe, .. }) = mark;
        self.with_queue(pe, |queue| {
            if let Mark::Message { number, .. } = mark {
                queue.ask_for_receipt(pe, number);
            }
            queue.seal_all();
            queue.has_passed(mark).then_some(())
        })
    }

    /// A fence that waits for the transfers so far, and leaves messages open for what follows.
    pub fn hand_over(&self) -> Result<()> {
        let marks = self.with_queue(self.watch.my_pe(), |queue| {
            queue.fence();
            Some(queue.transfer_marks().collect::<Vec<_>>())
        })?;
        marks.into_iter().try_for_each(|mark| self.reach(mark))
    }

    /// Waits until peers have applied every record so far, also those that a quiet leaves out.
    pub fn deliver(&self) -> Result<()> {
        let marks: Vec<_> = (self.lock().peers.iter().zip(0..))
            .filter_map(|(peer, pe)| {
                let peer = peer.as_ref().filter(|it| it.requested > it.receipted)?;
                Some(Mark::Message { pe, number: peer.requested })
            })
            .collect();
        marks.into_iter().try_for_each(|mark| self.reach(mark))
    }

    /// Completes what has been taken so far, however much other threads add meanwhile.
    pub fn quiet(&self) -> Result<()> {
        let (me, mut marks, mut holds_signals) = (self.watch.my_pe(), Vec::new(), false);
        self.with_queue(me, |queue| {
            queue.settle(&mut marks);
            marks.extend(queue.transfer_marks());
            holds_signals = queue.holds_signals();
            Some(())
        })?;
        marks.drain(..).try_for_each(|mark| self.reach(mark))?;
        if holds_signals {
            // They have become records by now.
            self.lock().settle(&mut marks);
        }
        marks.into_iter().try_for_each(|mark| self.reach(mark))
    }
}
