//! What a network implements.

use std::os::fd::RawFd;

use crate::Error;

/// Carries messages between PEs, and perhaps large transfers too.
///
/// Each message arrives whole and once, in any order; the queue puts them in order and checks who
/// sent them. Calls come from any thread, one at a time, and only [`Network::connect`] may block.
/// Nothing need happen between calls.
///
/// # Safety
/// A transfer touches only the bytes that it names, and none once [`Event::Done`] has told of it or
/// the network has been dropped. Peers reach only memory that is exposed.
pub unsafe trait Network: Send {
    /// What peers need in order to reach this PE, unless its number is enough.
    fn address(&self) -> Vec<u8> {
        Vec::new()
    }

    /// Takes every PE's address, in order. All PEs call it at the same time.
    fn connect(&mut self, _addresses: Vec<Vec<u8>>) -> Result<(), Error> {
        Ok(())
    }

    /// What the network can carry. It is the same on all PEs.
    fn limits(&self) -> Limits;

    /// Sends a copy of `message`, or returns `false` to be asked again after a poll.
    fn send(&mut self, pe: u32, message: &[u8]) -> Result<bool, Lost>;

    /// Makes progress, and reports a bounded number of events.
    fn poll(&mut self, report: &mut dyn FnMut(Event<'_>)) -> Result<(), Lost>;

    /// A sentence on a loss that ends the job, if there is more to tell than its code.
    fn explain(&self, _lost: Lost) -> Option<String> {
        None
    }

    /// How to wait until a poll is worth making. Other threads may call while the proxy waits.
    fn idle(&mut self) -> Idle {
        Idle::Nap
    }

    /// Lets peers' transfers reach `memory`, and readies it as the local side of this PE's. With
    /// `None`, peers use messages for it.
    ///
    /// # Safety
    /// `memory` stays mapped until it is withdrawn or the network is dropped.
    unsafe fn expose(&mut self, _memory: *mut [u8]) -> Option<Key> {
        None
    }

    /// Undoes the [`Network::expose`] of the memory that begins at `start`.
    fn withdraw(&mut self, _start: *mut u8) {}

    /// Starts `transfer`, or returns `false` to be asked again after a poll. Transfers are not
    /// ordered with each other or with messages.
    ///
    /// # Safety
    /// The local bytes, which need not be exposed, are valid until the transfer is done.
    unsafe fn start(&mut self, _transfer: Transfer) -> Result<bool, Lost> {
        unreachable!("a network that exposes no memory is given no transfers")
    }
}

/// What a [`Network`] can carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The longest message: a multiple of 8, and at least 128.
    pub message_bytes: usize,
    /// Puts and gets of this size or more are better made as transfers. `usize::MAX` if none are.
    pub transfer_from: usize,
}

/// What a poll found.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// A message, from anyone.
    Message(&'a [u8]),
    /// The transfer with this ticket is complete: its bytes are in place at the destination.
    Done(u64),
}

/// How the proxy waits for the network.
#[derive(Clone, Copy, Debug)]
pub enum Idle {
    /// Not at all: there is work.
    Busy,
    /// Until this descriptor, which lives as long as the network, can be read.
    Readable(RawFd),
    /// By short sleeps.
    Nap,
}

/// How transfers name exposed memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    /// The network's address for the first byte. Later bytes have the addresses that follow.
    pub address: u64,
    /// What grants access.
    pub key: u64,
}

/// Which way a [`Transfer`] goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// To the peer.
    Write,
    /// From the peer.
    Read,
}

/// A copy between local memory and what a peer has exposed.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    /// Which way it goes.
    pub direction: Direction,
    /// The peer.
    pub pe: u32,
    /// The peer's bytes.
    pub remote: Key,
    /// This PE's bytes.
    pub local: *mut u8,
    /// The length, at most [`Transfer::MAX_BYTES`].
    pub bytes: usize,
    /// Names the transfer in [`Event::Done`].
    pub ticket: u64,
}

impl Transfer {
    /// The longest transfer.
    pub const MAX_BYTES: usize = 256 << 20;
    /// The most that are under way at once.
    pub const MAX_UNDER_WAY: usize = 32;
}

// SAFETY: the pointer is only an address; access through it is by an unsafe method.
unsafe impl Send for Transfer {}

/// A message or transfer has failed. The job ends, unless the peer had left it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lost {
    /// The peer, if the network can tell.
    pub pe: Option<u32>,
    /// The network's own code for the cause.
    pub code: i32,
}
