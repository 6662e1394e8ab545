//! The thread that empties kernels' queues into the PE's own.
//!
//! A kernel cannot wake a thread. So the relay spins for a while after each command, and then sleeps
//! for longer the longer it has been idle.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use oxshmem_core::arch::now_ns;
use oxshmem_core::{Awaited, Operation, Result, Thread, Transport, Watch};

use super::pump::Pump;
use super::{Endpoint, Error, Space, proxy};
use crate::ring::{Link, MOST_QUEUES, Sharing};

const SPIN_NS: u64 = 500_000;
const SHORTEST_NAP_NS: u64 = 10_000;
const LONGEST_NAP_NS: u64 = 1_000_000;
/// A nap lasts this fraction of the time without work, which bounds the delay that it adds.
const IDLE_TO_NAP: u64 = 8;

/// What a [`Relay`] has carried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Traffic {
    /// The commands that it took from each queue.
    pub commands: [u64; MOST_QUEUES],
    /// How many of them it merged into the one before.
    pub merged: u64,
}

#[derive(Default)]
pub(super) struct Tally {
    pub commands: [AtomicU64; MOST_QUEUES],
    pub merged: AtomicU64,
}

#[derive(Default)]
struct Control {
    tally: Tally,
    /// For each queue, the ticket before which the host waits for all commands to be complete, and
    /// the one before which they are.
    wanted: [AtomicU64; MOST_QUEUES],
    settled: [AtomicU64; MOST_QUEUES],
    is_stopping: AtomicBool,
}

impl Control {
    fn has_settled(&self, tickets: [u64; MOST_QUEUES]) -> bool {
        self.settled.iter().zip(tickets).all(|(settled, ticket)| settled.load(Acquire) >= ticket)
    }
}

/// Carries the commands of [`Ring`](crate::ring::Ring)s until it is dropped.
pub struct Relay {
    control: Arc<Control>,
    watch: Watch,
    thread: Option<JoinHandle<()>>,
}

impl Endpoint {
    /// Starts a relay from `queues` to `space` of every PE. `own` is this PE's window of that space.
    /// With `merges`, short puts or gets that follow each other in a queue, and continue each other
    /// on one PE, travel as one.
    ///
    /// # Safety
    /// `queues` is [`Sharing::bytes`] zeros, aligned to 64. It and this endpoint outlive the relay.
    pub unsafe fn relay(
        &self,
        space: u8,
        own: Box<dyn Space>,
        queues: *mut u8,
        sharing: Sharing,
        merges: bool,
    ) -> Result<Relay, Error> {
        // SAFETY: the caller's promise. The pump never asks for a local address.
        let mut pump = unsafe {
            let ro = self.transport(space, std::ptr::null_mut());
            Pump::new(self.engine.clone(), ro, own, queues, sharing, merges)
        };
        let (control, watch) = (Arc::<Control>::default(), self.engine.watch);
        let (shared, is_crowded) = (control.clone(), self.bootstrap.is_crowded());
        let thread = proxy::spawn_deaf("oxshmem relay", move || {
            if let Err(fault) = run(&mut pump, &shared, if is_crowded { 0 } else { SPIN_NS }) {
                pump.give_up(fault);
            }
        });
        Ok(Relay { control, watch, thread: Some(thread?) })
    }
}

fn run(pump: &mut Pump, control: &Control, spin_ns: u64) -> Result<()> {
    let mut worked_ns = now_ns();
    loop {
        // Read first, so that the last pass sees all that was published before the request.
        let is_last = control.is_stopping.load(Acquire);
        let is_awaited = !control.has_settled(control.wanted.each_ref().map(|it| it.load(Relaxed)));
        let has_worked = pump.pass(&control.tally, is_awaited)?;
        for (settled, ticket) in control.settled.iter().zip(pump.settled()) {
            settled.store(ticket, Release);
        }
        if is_last {
            return Ok(());
        }
        if has_worked || is_awaited {
            worked_ns = now_ns();
            continue;
        }
        let idle_ns = now_ns().saturating_sub(worked_ns);
        if idle_ns < spin_ns {
            // The kernel most likely waits for a peer's message.
            pump.ro.progress();
            thread::yield_now();
        } else {
            let nap_ns = (idle_ns / IDLE_TO_NAP).clamp(SHORTEST_NAP_NS, LONGEST_NAP_NS);
            thread::park_timeout(Duration::from_nanos(nap_ns));
        }
    }
}

impl Relay {
    /// Completes the commands that lanes had begun when `link`, a copy of theirs, was made.
    pub fn quiet(&self, link: &Link) -> Result<()> {
        let tickets = link.counters.map(|counters| counters.next_ticket);
        if self.control.has_settled(tickets) {
            return Ok(());
        }
        for (wanted, ticket) in self.control.wanted.iter().zip(tickets) {
            wanted.fetch_max(ticket, Relaxed);
        }
        self.thread.iter().for_each(|thread| thread.thread().unpark());
        let awaited = Awaited { operation: Operation::Transfer, peer: None, value: tickets[0] };
        self.watch.wait(Thread, awaited, || self.control.has_settled(tickets).then_some(()))
    }

    /// What it has carried so far.
    pub fn traffic(&self) -> Traffic {
        let Tally { commands, merged } = &self.control.tally;
        Traffic {
            commands: commands.each_ref().map(|count| count.load(Relaxed)),
            merged: merged.load(Relaxed),
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.control.is_stopping.store(true, Release);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            _ = thread.join();
        }
    }
}
