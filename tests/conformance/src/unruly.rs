//! A network between threads that takes every liberty that the `Network` trait allows.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fastrand::Rng;
use oxshmem::ro::{Direction, Event, Key, Limits, Lost, Network, Transfer};
use oxshmem_core::Thread;
use oxshmem_core::arch::copy;

/// Small, so that short tests split puts, fill windows and start transfers.
const LIMITS: Limits = Limits { message_bytes: 1024, transfer_from: 3000 };

/// What has been sent to one PE, and what it has exposed, as addresses by key.
#[derive(Default)]
struct Port {
    messages: Vec<Vec<u8>>,
    exposed: HashMap<u64, std::ops::Range<usize>>,
}

/// Refuses sends at random, delays and reorders messages and transfers, moves a transfer's bytes
/// backwards in pieces, exposes only some memory, and adds copies and forgeries of messages.
pub struct Unruly {
    ports: Arc<Vec<Mutex<Port>>>,
    pe: usize,
    rng: Rng,
    transfers: Vec<Transfer>,
}

impl Unruly {
    /// The networks of `n_pes`.
    pub fn for_each_pe(n_pes: usize, seed: u64) -> Vec<Self> {
        let ports = Arc::new((0..n_pes).map(|_| Mutex::default()).collect::<Vec<_>>());
        let mut rng = Rng::with_seed(seed);
        let network =
            |pe| Self { ports: ports.clone(), pe, rng: rng.fork(), transfers: Vec::new() };
        (0..n_pes).map(network).collect()
    }

    fn port(&self, pe: usize) -> MutexGuard<'_, Port> {
        self.ports[pe].lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Moves some of the last bytes of a transfer, and returns its ticket if no more are left.
    fn advance(&mut self) -> Result<Option<u64>, Lost> {
        let index = self.rng.usize(..self.transfers.len());
        let Transfer { direction, pe, remote, local, bytes, ticket } = self.transfers[index];
        let left = if self.rng.bool() { 0 } else { self.rng.usize(..bytes) };
        let (port, start) = (self.port(pe as usize), remote.address as usize);
        let allows =
            |range: &&std::ops::Range<usize>| range.start <= start && start + bytes <= range.end;
        port.exposed.get(&remote.key).filter(allows).ok_or(Lost { pe: Some(pe), code: 13 })?;
        let remote = std::ptr::with_exposed_provenance_mut(start);
        let (to, from) =
            if direction == Direction::Write { (remote, local) } else { (local, remote) };
        // SAFETY: the local side is lent, and the remote one stays exposed while its port is locked.
        unsafe { copy(Thread, to.add(left), from.add(left), bytes - left) };
        drop(port);
        self.transfers[index].bytes = left;
        Ok((left == 0).then(|| self.transfers.swap_remove(index)).map(|_| ticket))
    }
}

// SAFETY: a transfer moves only its own bytes, within what is exposed, before it is reported.
unsafe impl Network for Unruly {
    fn limits(&self) -> Limits {
        LIMITS
    }

    fn send(&mut self, pe: u32, message: &[u8]) -> Result<bool, Lost> {
        assert!(message.len() <= LIMITS.message_bytes);
        let mut copies = vec![message.to_vec()];
        match self.rng.u8(..32) {
            0..4 => return Ok(false),
            4 => copies.push(message.to_vec()),
            5 => {
                // A stranger's message: a damaged header, and a body that would be refused.
                let mut forged = message.to_vec();
                forged[self.rng.usize(..32)] ^= 1 << self.rng.u8(..8);
                forged[32..].fill(0xff);
                copies.push(forged);
            }
            _ => {}
        }
        self.port(pe as usize).messages.append(&mut copies);
        Ok(true)
    }

    fn poll(&mut self, report: &mut dyn FnMut(Event<'_>)) -> Result<(), Lost> {
        let mut messages = std::mem::take(&mut self.port(self.pe).messages);
        self.rng.shuffle(&mut messages);
        let due: Vec<_> = messages.extract_if(.., |_| self.rng.u8(..4) > 0).collect();
        self.port(self.pe).messages.append(&mut messages);
        due.iter().for_each(|message| report(Event::Message(message)));
        if !self.transfers.is_empty()
            && self.rng.u8(..3) == 0
            && let Some(ticket) = self.advance()?
        {
            report(Event::Done(ticket));
        }
        Ok(())
    }

    unsafe fn expose(&mut self, memory: *mut [u8]) -> Option<Key> {
        let (start, key) = (memory.expose_provenance(), self.rng.u64(..));
        // One PE in four has memory that its network cannot reach.
        (self.pe % 4 != 3).then(|| {
            self.port(self.pe).exposed.insert(key, start..start + memory.len());
            Key { address: start as u64, key }
        })
    }

    fn withdraw(&mut self, start: *mut u8) {
        self.port(self.pe).exposed.retain(|_, range| range.start != start.addr());
    }

    unsafe fn start(&mut self, transfer: Transfer) -> Result<bool, Lost> {
        let is_taken = self.rng.u8(..4) > 0;
        self.transfers.extend(is_taken.then_some(transfer));
        assert!(self.transfers.len() <= Transfer::MAX_UNDER_WAY);
        Ok(is_taken)
    }
}

impl Drop for Unruly {
    fn drop(&mut self) {
        self.port(self.pe).exposed.clear();
    }
}
