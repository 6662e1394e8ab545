//! Queue pairs: making, connecting and posting to them.

use std::ptr::null_mut;
use std::sync::Arc;

use crate::call::{Owned, check};
use crate::sys::ibv_wr_opcode::{IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE, IBV_WR_SEND};
use crate::sys::{self, ibv_send_flags as SendFlags};
use crate::{
    Access, Address, CompletionQueue, Destination, Error, Port, SharedReceiveQueue, Span,
    Transition,
};

/// What a work entry of any NIC can hold.
const INLINE_BYTES: u32 = 64;

/// The service of a queue pair.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// Reliable and ordered, to one peer, which has this access.
    Connected(Access),
    /// Datagrams, which may be lost, from anyone who has this key. Its top bit must be clear.
    Datagrams(u32),
}

/// An operation, and its far side.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "the fields are the peer's address or number, and its key")]
pub enum Work<'a> {
    Send,
    Write {
        address: u64,
        key: u32,
    },
    Read {
        address: u64,
        key: u32,
    },
    /// It arrives after [`Path::HEADER_BYTES`] of the receive buffer.
    Datagram {
        path: &'a Path,
        number: u32,
        key: u32,
    },
}

/// The way to a port, for datagrams. It must outlive their completions.
pub struct Path {
    handle: Owned<sys::ibv_ah>,
    _port: Arc<Port>,
}

impl Path {
    /// The room that a datagram's routing header takes.
    pub const HEADER_BYTES: usize = 40;

    /// The way from `port` to `peer`.
    pub fn new(port: &Arc<Port>, peer: &Address) -> Result<Self, Error> {
        let mut route = port.route_to(peer)?;
        // SAFETY: the domain outlives the handle.
        let handle = unsafe {
            let handle = sys::ibv_create_ah(port.domain(), &mut route);
            Owned::new(port.name(), "ibv_create_ah", handle, sys::ibv_destroy_ah)
        };
        Ok(Self { handle: handle?, _port: port.clone() })
    }
}

/// A queue pair. Dropping it ends its operations.
pub struct QueuePair {
    pair: Owned<sys::ibv_qp>,
    completions: Arc<CompletionQueue>,
    _receives: Option<Arc<SharedReceiveQueue>>,
}

impl QueuePair {
    /// A pair for `depth` operations at once. Without `receives` it takes no messages. One for
    /// datagrams is ready, and any other has yet to [connect](Self::connect).
    pub fn new(
        kind: Kind,
        completions: &Arc<CompletionQueue>,
        receives: Option<&Arc<SharedReceiveQueue>>,
        depth: usize,
    ) -> Result<Self, Error> {
        let port = &completions.port;
        let qp_type = match kind {
            Kind::Connected(_) => sys::ibv_qp_type::IBV_QPT_RC,
            Kind::Datagrams(_) => sys::ibv_qp_type::IBV_QPT_UD,
        };
        let mut wanted = sys::ibv_qp_init_attr {
            send_cq: completions.queue.0,
            recv_cq: completions.queue.0,
            srq: receives.map_or(null_mut(), |receives| receives.queue.0),
            cap: sys::ibv_qp_cap {
                max_send_wr: depth as u32,
                max_send_sge: 1,
                max_inline_data: INLINE_BYTES,
                ..Default::default()
            },
            qp_type,
            ..Default::default()
        };
        // SAFETY: the pair keeps the queues and their domain alive.
        let pair = unsafe {
            let pair = sys::ibv_create_qp(port.domain(), &mut wanted);
            Owned::new(port.name(), "ibv_create_qp", pair, sys::ibv_destroy_qp)
        }?;
        let pair = Self { pair, completions: completions.clone(), _receives: receives.cloned() };
        port.preparing(kind).into_iter().try_for_each(|step| pair.enter(step))?;
        Ok(pair)
    }

    fn enter(&self, Transition(mut attr, mask): Transition) -> Result<(), Error> {
        // SAFETY: the pair is live.
        let status = unsafe { sys::ibv_modify_qp(self.pair.0, &mut attr, mask) };
        check(self.completions.port.name(), "ibv_modify_qp", status)
    }

    /// What the peer connects to.
    pub fn number(&self) -> u32 {
        // SAFETY: the pair is live, and its number never changes.
        unsafe { (*self.pair.0).qp_num }
    }

    /// Connects to pair `number` of `peer`. Both ends start from the same `sequence` number, which
    /// should be random, so that packets of an earlier connection do not fit.
    pub fn connect(&self, peer: &Address, number: u32, sequence: u32) -> Result<(), Error> {
        let peer = Destination { address: peer, number, sequence, traffic_class: 0 };
        self.completions.port.connecting(peer)?.into_iter().try_for_each(|step| self.enter(step))
    }

    /// Starts `work`. Unless it `is_signalled`, it gives a completion only if it fails, and keeps
    /// its place in the queue until a later operation has given one.
    ///
    /// # Safety
    /// The NIC may use `local` until the operation is complete or the pair is dropped. `work` suits
    /// the pair's kind.
    pub unsafe fn post(
        &self,
        id: u64,
        work: Work<'_>,
        local: Span,
        is_signalled: bool,
    ) -> Result<(), Error> {
        let mut entry = local.entry();
        let mut request =
            sys::ibv_send_wr { wr_id: id, sg_list: &mut entry, num_sge: 1, ..Default::default() };
        request.opcode = match work {
            Work::Send | Work::Datagram { .. } => IBV_WR_SEND,
            Work::Write { .. } => IBV_WR_RDMA_WRITE,
            Work::Read { .. } => IBV_WR_RDMA_READ,
        };
        match work {
            Work::Send => {}
            Work::Write { address, key } | Work::Read { address, key } => {
                (request.wr.rdma.remote_addr, request.wr.rdma.rkey) = (address, key);
            }
            Work::Datagram { path, number, key } => {
                request.wr.ud.ah = path.handle.0;
                (request.wr.ud.remote_qpn, request.wr.ud.remote_qkey) = (number, key);
            }
        }
        if is_signalled {
            request.send_flags |= SendFlags::IBV_SEND_SIGNALED.0;
        }
        // Only sends: the local side of a write may be a GPU's memory.
        if request.opcode == IBV_WR_SEND && local.bytes <= INLINE_BYTES {
            request.send_flags |= SendFlags::IBV_SEND_INLINE.0;
        }
        let port = &self.completions.port;
        // SAFETY: the caller's promise.
        let status = unsafe {
            let post = (*port.context()).ops.post_send.expect("every provider has it");
            post(self.pair.0, &mut request, &mut null_mut())
        };
        check(port.name(), "ibv_post_send", status)
    }
}
