//! The host's side: set-up, the queue and the proxy.

mod engine;
mod inbound;
mod network;
mod proxy;
mod pump;
mod queue;
mod relay;
mod request;
mod space;
#[cfg(test)]
mod tests;
mod transfer;
mod transport;

use std::hash::Hasher;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::thread::JoinHandle;

use engine::Engine;
pub use network::{Direction, Event, Idle, Key, Limits, Lost, Network, Transfer};
pub use oxshmem_bootstrap::everywhere;
use oxshmem_bootstrap::{Bootstrap, Complaint, exchange};
use oxshmem_core::arch::now_ns;
use oxshmem_core::{Awaited, Cause, Fault, Operation, Thread, Watch};
use queue::Queue;
pub use relay::{Relay, Traffic};
use siphasher::sip128::{Hasher128, SipHasher24};
pub use space::{Carry, Flow, HostSpace, Space};

use crate::Ro;
use crate::message::Place;

/// The longest that a PE which leaves without finalizing waits for its last messages to arrive.
const LINGER_NS: u64 = 1_000_000_000;

/// Why a network could not be set up.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what the fields are")]
pub enum Error {
    /// A network's own account of what failed.
    #[error("{0}")]
    Network(String),
    #[error("PE {pe} could not join the network: {message}")]
    OnPeer { pe: usize, message: String },
    #[error("cannot start the network's proxy: {0}")]
    Proxy(#[from] io::Error),
    #[error(transparent)]
    Bootstrap(#[from] oxshmem_bootstrap::Error),
}

impl From<Complaint> for Error {
    fn from(Complaint { pe, message }: Complaint) -> Self {
        Self::OnPeer { pe, message }
    }
}

/// A PE's queue, its network and its proxy.
pub struct Endpoint {
    engine: Arc<Engine>,
    proxy: Option<JoinHandle<()>>,
    /// Keeps the board mapped.
    bootstrap: Arc<dyn Bootstrap>,
}

/// The key that proves messages. It differs between the worlds of one job.
fn agree_on_key(bootstrap: &dyn Bootstrap) -> Result<[u8; 16], Error> {
    let mut nonce = vec![0; if bootstrap.rank() == 0 { 16 } else { 0 }];
    let flags = rustix::rand::GetRandomFlags::empty();
    let drawn = rustix::rand::getrandom(&mut nonce[..], flags).map_err(io::Error::from);
    let (_, nonces) = exchange(bootstrap, drawn.map_err(Error::from), |_| nonce)?;
    let secret = bootstrap.secret();
    let mut hasher = SipHasher24::new_with_key(&secret.as_chunks().0[0]);
    hasher.write(&secret);
    hasher.write(&nonces[0]);
    Ok(hasher.finish128().as_bytes())
}

impl Endpoint {
    /// Connects the PEs' networks, and serves `segment` of `host`, which becomes
    /// [`HOST_SPACE`](crate::HOST_SPACE). Collective.
    ///
    /// # Safety
    /// `watch` is this PE's, on the board of `bootstrap`. `segment` is as for
    /// [`Endpoint::add_segment`].
    pub unsafe fn new(
        bootstrap: Arc<dyn Bootstrap>,
        watch: Watch,
        mut network: Box<dyn Network>,
        host: Box<dyn Space>,
        segment: Range<usize>,
    ) -> Result<Self, Error> {
        let addresses = bootstrap.all_gather(&network.address())?;
        let key = agree_on_key(&*bootstrap)?;
        let started = network.connect(addresses).and_then(|()| {
            let mut queue = Queue::new(network, watch.my_pe(), bootstrap.size(), key);
            queue.spaces.add(host);
            queue.spaces.add_segment(crate::HOST_SPACE, segment.start as u64..segment.end as u64);
            let engine = Arc::new(Engine::new(queue, watch)?);
            let proxy = Some(proxy::spawn(engine.clone(), bootstrap.is_crowded())?);
            Ok(Self { engine, proxy, bootstrap: bootstrap.clone() })
        });
        everywhere(&*bootstrap, started)
    }

    /// The transport to `space` of every PE. This PE's own window of it starts at `own_window`.
    ///
    /// # Safety
    /// The transport is used only while this endpoint lives.
    pub unsafe fn transport(&self, space: u8, own_window: *mut u8) -> Ro {
        Ro { queue: Arc::as_ptr(&self.engine).cast(), own_window, space }
    }

    /// Serves another window, as yet without segments, and returns its number, or `None` if there
    /// are 256. All PEs add their spaces in the same order.
    pub fn add_space(&self, space: Box<dyn Space>) -> Option<u8> {
        self.engine.lock().spaces.add(space)
    }

    /// Lets peers use `offsets` of `space`. Every PE does so before any uses them.
    ///
    /// # Safety
    /// The space can access these bytes until they are removed, and no other segment has them.
    pub unsafe fn add_segment(&self, space: u8, offsets: Range<usize>) {
        self.engine.lock().spaces.add_segment(space, offsets.start as u64..offsets.end as u64);
    }

    /// Takes away the segment that starts at `offset`. Every PE does so, once all operations on it
    /// are complete.
    pub fn remove_segment(&self, space: u8, offset: usize) {
        self.engine.lock().remove_segment(Place { space, offset: offset as u64 });
    }

    /// Waits until the letters of this PE's collectives have arrived.
    pub fn deliver(&self) -> Result<(), Fault> {
        self.engine.deliver()
    }

    /// Serves the others until all have called, and closes the network. Operations on the transport
    /// fail from then on. Collective.
    pub fn finish(&self) -> Result<(), oxshmem_bootstrap::Error> {
        self.engine.progress();
        self.bootstrap.all_gather(&[])?;
        self.engine.is_finished.store(true, Relaxed);
        self.close();
        Ok(())
    }

    fn close(&self) {
        self.engine.lock().shut_down(Fault::new(Cause::Left, self.engine.watch.my_pe(), 0));
    }

    /// Tells the peers that this PE leaves, and sees its last messages to them delivered: they may
    /// be the letters of a barrier that it has already left.
    fn take_leave(&self) {
        let engine = &*self.engine;
        let mut queue = engine.lock();
        let known = |pe: &u32| queue.peers[*pe as usize].is_some();
        let mut peers: Vec<_> = (0..queue.peers.len() as u32).filter(known).collect();
        peers.retain(|&pe| !engine.has_ended(&mut queue, pe));
        peers.iter().for_each(|&pe| queue.seal_with(pe, true, true));
        let awaited = Awaited { operation: Operation::Finalize, peer: None, value: 0 };
        _ = engine.watch.with_deadline(LINGER_NS).wait(Thread, awaited, || {
            engine.turn(&mut queue, now_ns());
            peers.retain(|&pe| {
                queue.peer(pe).receipted < queue.peer(pe).asked && !engine.has_ended(&mut queue, pe)
            });
            peers.is_empty().then_some(())
        });
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.engine.is_stopping.store(true, Release);
        self.engine.wake_proxy();
        _ = self.proxy.take().map(JoinHandle::join);
        if !self.engine.is_finished.swap(true, Relaxed) && !std::thread::panicking() {
            self.take_leave();
        }
        self.close();
    }
}
