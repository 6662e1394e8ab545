//! The state of a PE's queue, and how messages are packed and sent. Nothing here blocks.
//!
//! Messages to a peer are numbered, and each says how many of the peer's have been applied. That
//! one count is the completion of puts and gets, and the credit for sending more.

use std::collections::{BTreeMap, VecDeque};
use std::hash::Hasher;

use oxshmem_core::Fault;
use oxshmem_core::arch::now_ns;
use siphasher::sip::SipHasher24;

use super::space::Spaces;
use super::transfer::{RemoteSegment, UnderWay};
use crate::message::{HEADER_BYTES, Header, Place, Record, Update};
use crate::{Limits, Lost, Network};

/// The most messages with requests that may be on their way to one peer.
const WINDOW: u64 = 32;
/// No request is taken while the network has refused this many messages.
const MOST_UNSENT: usize = 256;
const MOST_SPARE_BUFFERS: usize = 64;
/// How long a message stays open for more records, and the allowance for each other open one, since
/// sending them all takes time too.
const PACKING_NS: u64 = 50_000;
const PACKING_NS_PER_PEER: u64 = 10_000;
const MOST_PACKING_NS: u64 = 4_000_000;

/// A local buffer that waits for an answer.
pub(super) struct Destination(pub *mut [u8]);

// SAFETY: the operation's caller lends the buffer until it is complete.
unsafe impl Send for Destination {}

/// What is kept for a peer, from the first message to or from it.
#[derive(Default)]
pub(super) struct Peer {
    /// The message being packed, with room for its header, or nothing. Its number is `sealed + 1`.
    open: Vec<u8>,
    /// Whether the peer is in [`Queue::open`], and in [`Queue::unsettled`].
    is_listed_open: bool,
    pub is_listed_unsettled: bool,
    /// These are numbers of messages to the peer: the last that was closed, the last with a
    /// request, the last that a quiet covers, the last that asked for a receipt, and the last
    /// that the peer has applied.
    pub sealed: u64,
    pub requested: u64,
    pub to_complete: u64,
    pub asked: u64,
    pub receipted: u64,
    /// The number of the peer's messages that have been applied, and those that came too soon.
    pub applied: u64,
    pub early: BTreeMap<u64, Vec<u8>>,
    pub awaiting_answers: VecDeque<Destination>,
    /// The number of fences before the oldest operation that is not complete.
    pub era: u64,
    pub writes_under_way: u32,
    /// A signal that goes out when those writes are done.
    pub held: Option<(Place, Update)>,
    pub segments: Vec<RemoteSegment>,
    pub is_locating: bool,
    pub has_left: bool,
}

/// A point in the traffic to one peer.
#[derive(Clone, Copy)]
pub(super) enum Mark {
    Message {
        pe: u32,
        number: u64,
    },
    /// The transfers whose tickets are at most this.
    Transfers {
        pe: u32,
        ticket: u64,
    },
}

pub(super) struct Queue {
    /// Taken away for the length of a poll, and for good when the job fails.
    pub network: Option<Box<dyn Network>>,
    pub limits: Limits,
    pub spaces: Spaces,
    pub my_pe: u32,
    key: [u8; 16],
    pub peers: Vec<Option<Box<Peer>>>,
    /// The peers that may have an open message, and since when there has been one.
    open: Vec<u32>,
    open_since_ns: u64,
    unsent: VecDeque<(u32, Vec<u8>)>,
    spare: Vec<Vec<u8>>,
    /// The peers that a quiet may have to wait for.
    pub unsettled: Vec<u32>,
    /// The peers to which a message goes at the end of this poll.
    pub owed: Vec<u32>,
    /// The sender of the requests that the spaces may not have completed.
    pub last_served: Option<u32>,
    pub to_locate: Vec<(u32, Place)>,
    /// What the answers that are still to come will take in messages.
    pub awaited_bytes: usize,
    pub under_way: Vec<UnderWay>,
    pub last_ticket: u64,
    pub era: u64,
    /// The network's failures, each with its time.
    pub losses: Vec<(Lost, u64)>,
    pub fault: Option<Fault>,
}

impl Queue {
    pub fn new(network: Box<dyn Network>, my_pe: u32, n_pes: usize, key: [u8; 16]) -> Self {
        Self {
            limits: network.limits(),
            network: Some(network),
            spaces: Spaces::default(),
            my_pe,
            key,
            peers: std::iter::repeat_with(|| None).take(n_pes).collect(),
            open: Vec::new(),
            open_since_ns: 0,
            unsent: VecDeque::new(),
            spare: Vec::new(),
            unsettled: Vec::new(),
            owed: Vec::new(),
            last_served: None,
            to_locate: Vec::new(),
            awaited_bytes: 0,
            under_way: Vec::new(),
            last_ticket: 0,
            era: 0,
            losses: Vec::new(),
            fault: None,
        }
    }

    #[inline(always)]
    pub fn peer(&mut self, pe: u32) -> &mut Peer {
        self.peers[pe as usize].get_or_insert_default()
    }

    /// What [`Header::proof`] must be in a message of `bytes` to `to`. The number makes each proof
    /// good for one message.
    pub fn proof(&self, header: Header, to: u32, bytes: usize) -> u64 {
        let mut hasher = SipHasher24::new_with_key(&self.key);
        hasher.write(&Header { proof: u64::from(to) | (bytes as u64) << 32, ..header }.encode());
        hasher.finish()
    }

    /// Adds `record` to the open message to `pe`, and returns the room for its data.
    #[inline(always)]
    pub fn pack(&mut self, pe: u32, record: Record<usize>) -> &mut [u8] {
        let (bytes, used) = (record.bytes(), self.peer(pe).open.len());
        if used == 0 || used + bytes > self.limits.message_bytes {
            self.open_message(pe);
        }
        let message = &mut self.peer(pe).open;
        let start = message.len();
        message.resize(start + bytes, 0);
        record.encode(&mut message[start..])
    }

    #[cold]
    fn open_message(&mut self, pe: u32) {
        if self.has_open(pe) {
            self.seal(pe, false);
        }
        let mut message = self.spare.pop().unwrap_or_default();
        message.resize(HEADER_BYTES, 0);
        let peer = self.peer(pe);
        peer.open = message;
        if !std::mem::replace(&mut peer.is_listed_open, true) {
            if self.open.is_empty() {
                self.open_since_ns = now_ns();
            }
            self.open.push(pe);
        }
    }

    pub fn has_open(&mut self, pe: u32) -> bool {
        !self.peer(pe).open.is_empty()
    }

    /// Closes the open message to `pe`, or an empty one, and puts it in line for the network.
    pub fn seal(&mut self, pe: u32, wants_receipt: bool) {
        self.seal_with(pe, wants_receipt, false);
    }

    pub fn seal_with(&mut self, pe: u32, wants_receipt: bool, is_last: bool) {
        self.settle_spaces();
        if !self.has_open(pe) {
            self.peer(pe).open = self.spare.pop().unwrap_or_default();
            self.peer(pe).open.resize(HEADER_BYTES, 0);
        }
        let (from, peer) = (self.my_pe, self.peer(pe));
        let mut message = std::mem::take(&mut peer.open);
        peer.sealed += 1;
        // Asking at half the window brings credit back before it runs out. Only requests ask, or
        // receipts would call for each other without end.
        let unconfirmed = peer.sealed - peer.asked.max(peer.receipted);
        let wants_receipt =
            wants_receipt || (peer.requested == peer.sealed && unconfirmed >= WINDOW / 2);
        if wants_receipt {
            peer.asked = peer.sealed;
        }
        let (number, receipt) = (peer.sealed, peer.applied);
        let header = Header { proof: 0, from, wants_receipt, is_last, number, receipt };
        let header = Header { proof: self.proof(header, pe, message.len()), ..header };
        message[..HEADER_BYTES].copy_from_slice(&header.encode());
        self.unsent.push_back((pe, message));
    }

    /// Makes sure that a receipt for message `number` to `pe` will come.
    pub fn ask_for_receipt(&mut self, pe: u32, number: u64) {
        let peer = self.peer(pe);
        if peer.asked.max(peer.receipted) < number {
            self.seal(pe, true);
        }
    }

    /// Whether `pe` may be sent another request. If not, that will change without further calls.
    #[inline(always)]
    pub fn has_credit(&mut self, pe: u32) -> bool {
        let peer = self.peer(pe);
        if peer.sealed - peer.receipted >= WINDOW {
            let needed = peer.sealed - WINDOW + 1;
            self.ask_for_receipt(pe, needed);
            return false;
        }
        self.unsent.len() < MOST_UNSENT
    }

    /// Closes every open message.
    pub fn seal_all(&mut self) {
        while let Some(pe) = self.open.pop() {
            self.peer(pe).is_listed_open = false;
            if self.has_open(pe) {
                self.seal(pe, false);
            }
        }
    }

    /// Closes the open messages if they have waited long enough.
    pub fn seal_old(&mut self, now_ns: u64) {
        let allowed = PACKING_NS + PACKING_NS_PER_PEER * self.open.len() as u64;
        if now_ns.saturating_sub(self.open_since_ns) >= allowed.min(MOST_PACKING_NS) {
            self.seal_all();
        }
    }

    #[inline(always)]
    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// Whether something is waiting for the clock or for room in the network.
    #[inline(always)]
    pub fn has_outgoing(&self) -> bool {
        !self.open.is_empty() || self.has_unsent()
    }

    /// Offers the network each closed message. One peer's refusal does not hold up the others.
    pub fn send(&mut self) {
        if self.fault.is_some() {
            // A message could tell of requests that have failed.
            return;
        }
        let mut refusing = None;
        for _ in 0..self.unsent.len() {
            let (Some(network), Some((pe, mut message))) =
                (&mut self.network, self.unsent.pop_front())
            else {
                return;
            };
            match if refusing == Some(pe) { Ok(false) } else { network.send(pe, &message) } {
                Ok(true) => {}
                Ok(false) => {
                    refusing = Some(pe);
                    self.unsent.push_back((pe, message));
                    continue;
                }
                Err(lost) => self.note_loss(lost),
            }
            if self.spare.len() < MOST_SPARE_BUFFERS {
                message.clear();
                self.spare.push(message);
            }
        }
    }

    pub fn note_loss(&mut self, lost: Lost) {
        if self.losses.iter().all(|(earlier, _)| earlier.pe != lost.pe) {
            self.losses.push((lost, now_ns()));
        }
    }

    pub fn has_passed(&mut self, mark: Mark) -> bool {
        match mark {
            Mark::Message { pe, number } => self.peer(pe).receipted >= number,
            Mark::Transfers { pe, ticket } => {
                !self.under_way.iter().any(|it| it.pe == pe && it.ticket <= ticket)
            }
        }
    }

    /// Stops for good, so that no operation touches a local buffer again.
    pub fn shut_down(&mut self, fault: Fault) {
        self.fault.get_or_insert(fault);
        self.network = None;
        self.unsent.clear();
    }
}
