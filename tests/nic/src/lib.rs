//! A model of mlx5, bnxt and ionic NICs. One thread executes their real rings.
//!
//! It shares no code with the GDA backend, and is as unhelpful as a NIC may be:
//! - It fetches an entry and its data late, and a queue now and then stalls.
//! - Reads and atomics take effect only when they complete, so later writes pass them.
//! - mlx5's atomics are a load and a store, so a processor's update in between is lost.
//! - It checks keys, bounds, indices, colours, doorbells, the MSN table and the room for completions.
//!   A wrong key or bound gets an error completion. Anything else also fails the test, when the
//!   [`Fabric`] is dropped.

mod completion;
mod decode;
mod memory;
mod queue;

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

pub use completion::{Completion, Status};
use memory::Registration;
pub use memory::{Access, HostMemory, Memory};
use queue::Pair;
pub use queue::{QueueLayout, Traffic};

/// The kind of a NIC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Format {
    Mlx5,
    Bnxt,
    Ionic,
}

#[derive(Default)]
struct State {
    /// The last number that a NIC, a key or a queue got.
    serial: u32,
    /// By local key. The remote key is its complement.
    regions: HashMap<u32, Registration>,
    pairs: BTreeMap<u32, Pair>,
    /// The NIC of each queue.
    homes: HashMap<u32, u32>,
    violations: Vec<String>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    /// The number of callers that wait for the state, to whom the thread gives way.
    callers: AtomicU32,
    has_ended: AtomicBool,
}

impl Shared {
    fn run(&self, seed: u64) {
        let (mut rng, mut busy_at) = (fastrand::Rng::with_seed(seed), oxshmem_arch::now_ns());
        let mut rests = 0;
        while !self.has_ended.load(Relaxed) {
            let mut is_busy = false;
            if self.callers.load(Relaxed) == 0 {
                let State { regions, pairs, homes, violations, .. } =
                    &mut *self.state.lock().unwrap();
                for (number, pair) in pairs {
                    match pair.step(regions, homes, rests, &mut rng) {
                        Ok(has_worked) => is_busy |= has_worked,
                        Err(violation) => violations.push(format!("queue {number}: {violation}")),
                    }
                }
            }
            let now = oxshmem_arch::now_ns();
            if is_busy {
                busy_at = now;
            }
            if !is_busy || rng.u8(..) == 0 {
                rests += 1;
                oxshmem_arch::rest(now - busy_at, true);
            }
        }
    }
}

struct Running {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.shared.has_ended.store(true, Relaxed);
        let ended = self.thread.take().map(JoinHandle::join);
        let violations =
            &self.shared.state.lock().unwrap_or_else(PoisonError::into_inner).violations;
        if thread::panicking() {
            violations.iter().for_each(|violation| eprintln!("test NIC: {violation}"));
        } else {
            assert!(
                violations.is_empty() && matches!(ended, Some(Ok(()))),
                "test NIC: {violations:?}"
            );
        }
    }
}

/// NICs that can reach each other.
#[derive(Clone)]
pub struct Fabric(Arc<Running>);

impl Fabric {
    /// A fabric whose delays follow from `seed`.
    pub fn new(seed: u64) -> Self {
        let shared = Arc::new(Shared::default());
        let own = shared.clone();
        Self(Arc::new(Running { shared, thread: Some(thread::spawn(move || own.run(seed))) }))
    }

    /// A new NIC.
    pub fn nic(&self, format: Format) -> Nic {
        Nic { fabric: self.clone(), format, number: self.state().next_serial() }
    }

    /// Takes the list of what callers have done that no NIC allows.
    pub fn take_violations(&self) -> Vec<String> {
        std::mem::take(&mut self.state().violations)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        let Shared { state, callers, .. } = &*self.0.shared;
        callers.fetch_add(1, Relaxed);
        let state = state.lock().unwrap_or_else(PoisonError::into_inner);
        callers.fetch_sub(1, Relaxed);
        state
    }
}

impl State {
    fn next_serial(&mut self) -> u32 {
        self.serial += 1;
        0x1_2300 + self.serial
    }
}

/// One NIC.
#[derive(Clone)]
pub struct Nic {
    fabric: Fabric,
    format: Format,
    number: u32,
}

impl Nic {
    /// Makes `bytes` of `memory` known at `address`.
    pub fn register(
        &self,
        address: u64,
        bytes: usize,
        access: Access,
        memory: Arc<dyn Memory>,
    ) -> Region {
        let mut state = self.fabric.state();
        let lkey = state.next_serial();
        state
            .regions
            .insert(lkey, Registration { nic: self.number, address, bytes, access, memory });
        Region { fabric: self.fabric.clone(), lkey, rkey: !lkey }
    }

    /// A queue pair with its own completion queue, whose ring this fills as the vendor's library would.
    ///
    /// # Safety
    /// All that `layout` names is host memory that outlives the queue. The doorbells start as zero.
    pub unsafe fn queue(&self, layout: QueueLayout) -> Queue {
        let mut state = self.fabric.state();
        let number = state.next_serial();
        state.homes.insert(number, self.number);
        // SAFETY: the caller's promise.
        state.pairs.insert(number, unsafe { Pair::new(self.format, self.number, number, layout) });
        Queue { fabric: self.fabric.clone(), number }
    }
}

/// A registration, which ends when this is dropped.
pub struct Region {
    fabric: Fabric,
    /// The key for its own NIC.
    pub lkey: u32,
    /// The key for peers.
    pub rkey: u32,
}

impl Drop for Region {
    fn drop(&mut self) {
        // The memory's own drop may take long, so it comes after the lock's.
        let removed = self.fabric.state().regions.remove(&self.lkey);
        drop(removed);
    }
}

/// A queue pair, which is destroyed when this is dropped.
pub struct Queue {
    fabric: Fabric,
    number: u32,
}

impl Queue {
    /// Its number, which no other queue of the fabric has.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// Leads it to the NIC of the queue `peer`. Requests fail once that queue is destroyed.
    pub fn connect(&self, peer: u32, mtu: u32, first_psn: u32) {
        self.with(|pair| pair.connect(peer, mtu, first_psn));
    }

    /// Fails the request after the next `requests`, and flushes all later ones.
    pub fn fail_after(&self, requests: u64, status: Status) {
        self.with(|pair| pair.failure = Some((pair.traffic.requests + requests, status)));
    }

    /// Keeps requests from completing, or lets them again.
    pub fn hold(&self, is_held: bool) {
        self.with(|pair| pair.is_held = is_held);
    }

    /// What it has done.
    pub fn traffic(&self) -> Traffic {
        self.with(|pair| pair.traffic)
    }

    fn with<R>(&self, work: impl FnOnce(&mut Pair) -> R) -> R {
        work(self.fabric.state().pairs.get_mut(&self.number).expect("the queue lives"))
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let mut state = self.fabric.state();
        state.pairs.remove(&self.number);
        state.homes.remove(&self.number);
    }
}
