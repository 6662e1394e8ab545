//! Operations enter the queue here. Each call takes what it can at once; when it takes nothing, the
//! caller polls and calls again.
//!
//! Records to one peer are applied in order, so a fence matters only around RDMA transfers: what
//! follows a fence waits for what came before it and took the other way.

use super::queue::{Destination, Mark, Queue};
use super::space::copy_shared;
use crate::Direction;
use crate::message::{HEADER_BYTES, Place, RECORD_BYTES, Record, Update};

/// Bounds what peers hold in answers for this PE.
const MOST_AWAITED_BYTES: usize = 1 << 20;
/// The longest get in one record. Its target reads it in one go, and answers in as many as it takes.
pub(super) const MOST_ASKED_BYTES: usize = 512 << 10;

/// What a call took of a put or a get.
pub(super) struct Taken {
    pub bytes: usize,
    /// When the local buffer is free, if it is not yet.
    pub until: Option<Mark>,
}

/// What an answer of `bytes` counts for in [`Queue::awaited_bytes`].
pub(super) fn awaited_bytes(bytes: usize) -> usize {
    RECORD_BYTES + bytes
}

impl Queue {
    /// The most data that one record carries.
    #[inline(always)]
    pub fn record_capacity(&self) -> usize {
        self.limits.message_bytes - HEADER_BYTES - RECORD_BYTES
    }

    /// Whether a record for `pe` may go out now.
    #[inline(always)]
    pub fn admits(&mut self, pe: u32) -> bool {
        let (era, peer) = (self.era, self.peer(pe));
        (peer.writes_under_way == 0 || peer.era == era) && self.has_credit(pe)
    }

    /// Notes that the open message to `pe` has a request, and returns its number.
    #[inline(always)]
    pub fn note_request(&mut self, pe: u32) -> u64 {
        let peer = self.peer(pe);
        peer.requested = peer.sealed + 1;
        peer.requested
    }

    /// As [`Queue::note_request`], for one that a fence orders and a quiet completes.
    #[inline(always)]
    pub fn track(&mut self, pe: u32) -> Mark {
        self.note_era(pe);
        let number = self.note_request(pe);
        let peer = self.peer(pe);
        peer.to_complete = number;
        if !std::mem::replace(&mut peer.is_listed_unsettled, true) {
            self.unsettled.push(pe);
        }
        Mark::Message { pe, number }
    }

    /// Call before an operation to `pe` counts as incomplete.
    #[inline(always)]
    pub fn note_era(&mut self, pe: u32) {
        let (era, peer) = (self.era, self.peer(pe));
        if peer.writes_under_way == 0 && peer.to_complete <= peer.receipted {
            peer.era = era;
        }
    }

    /// # Safety
    /// `source` is readable for `bytes`, until the returned mark if there is one.
    #[inline(always)]
    pub unsafe fn put(
        &mut self,
        pe: u32,
        dest: Place,
        source: *const u8,
        mut bytes: usize,
    ) -> Option<Taken> {
        if bytes >= self.limits.transfer_from {
            // SAFETY: the caller's promise; a write only reads its local side.
            let started =
                unsafe { self.transfer(Direction::Write, pe, dest, source.cast_mut(), bytes) };
            if let Some(taken) = started? {
                return Some(taken);
            }
        }
        self.admits(pe).then_some(())?;
        bytes = bytes.min(self.record_capacity());
        // SAFETY: the caller's promise, and the record has room for `bytes`.
        unsafe { copy_shared(self.pack(pe, Record::Put(dest, bytes)).as_mut_ptr(), source, bytes) };
        self.track(pe);
        Some(Taken { bytes, until: None })
    }

    /// # Safety
    /// `dest` is writable for `bytes`, until the returned mark.
    pub unsafe fn get(
        &mut self,
        pe: u32,
        dest: *mut u8,
        source: Place,
        mut bytes: usize,
    ) -> Option<Taken> {
        if bytes >= self.limits.transfer_from {
            // SAFETY: the caller's promise.
            if let Some(taken) = unsafe { self.transfer(Direction::Read, pe, source, dest, bytes) }?
            {
                return Some(taken);
            }
        }
        bytes = bytes.min(MOST_ASKED_BYTES);
        let dest = std::ptr::slice_from_raw_parts_mut(dest, bytes);
        // SAFETY: the caller's promise.
        let mark = unsafe { self.question(pe, Record::Get(source, bytes as u64), dest) }?;
        Some(Taken { bytes, until: Some(mark) })
    }

    /// Sends a request whose answer goes to `dest`.
    ///
    /// # Safety
    /// `dest` is writable until the returned mark.
    pub unsafe fn question(
        &mut self,
        pe: u32,
        record: Record<usize>,
        dest: *mut [u8],
    ) -> Option<Mark> {
        if self.awaited_bytes >= MOST_AWAITED_BYTES {
            self.seal_all();
            return None;
        }
        self.admits(pe).then_some(())?;
        self.pack(pe, record);
        self.awaited_bytes += awaited_bytes(dest.len());
        self.peer(pe).awaiting_answers.push_back(Destination(dest));
        Some(self.track(pe))
    }

    #[inline(always)]
    pub fn post(&mut self, pe: u32, word: Place, update: Update) -> Option<()> {
        self.admits(pe).then(|| {
            self.pack(pe, Record::Post(word, update));
            self.track(pe);
        })
    }

    /// As [`Queue::post`], but no quiet waits for it.
    pub fn notify(&mut self, pe: u32, word: Place, update: Update) -> Option<()> {
        self.admits(pe).then(|| {
            self.pack(pe, Record::Post(word, update));
            self.note_request(pe);
        })
    }

    /// As [`Queue::post`] after a fence, without making the caller wait for a transfer.
    pub fn signal(&mut self, pe: u32, word: Place, update: Update) -> Option<()> {
        let peer = self.peer(pe);
        if peer.writes_under_way > 0 && peer.held.is_none() {
            peer.held = Some((word, update));
            return Some(());
        }
        self.post(pe, word, update)
    }

    /// Orders what follows after what has been taken.
    #[inline(always)]
    pub fn fence(&mut self) {
        self.era += 1;
    }

    /// Asks for the receipts that complete every record so far, and lists their marks.
    pub fn settle(&mut self, marks: &mut Vec<Mark>) {
        let mut unsettled = std::mem::take(&mut self.unsettled);
        unsettled.retain(|&pe| {
            let peer = self.peer(pe);
            let (number, is_unsettled) = (peer.to_complete, peer.to_complete > peer.receipted);
            peer.is_listed_unsettled = is_unsettled;
            if is_unsettled {
                self.ask_for_receipt(pe, number);
                marks.push(Mark::Message { pe, number });
            }
            is_unsettled
        });
        self.unsettled = unsettled;
        self.seal_all();
    }
}
