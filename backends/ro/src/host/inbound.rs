//! What comes in from the network: it is checked, put in order and applied.

use oxshmem_core::{Cause, Fault};

use super::queue::{Destination, Queue};
use super::request::{MOST_ASKED_BYTES, awaited_bytes};
use super::space::copy_shared;
use super::transfer::RemoteSegment;
use crate::message::{Header, Place, Record, Update};
use crate::{Event, Flow, Key, Space};

impl Queue {
    /// Sends what is closed, and deals with what has come. Returns whether anything had.
    pub fn poll(&mut self) -> bool {
        self.send();
        let Some(mut network) = self.network.take() else { return false };
        let mut has_worked = false;
        let polled = network.poll(&mut |event| {
            has_worked = true;
            match event {
                Event::Message(message) => self.receive(message),
                Event::Done(ticket) => self.finish_transfer(ticket),
            }
        });
        self.network = Some(network);
        if let Err(lost) = polled {
            self.note_loss(lost);
        }
        if !has_worked || !self.owed.is_empty() {
            self.settle_spaces();
        }
        if has_worked || self.fault.is_some() {
            self.reply();
        }
        has_worked
    }

    fn reply(&mut self) {
        while let Some((pe, place)) = self.to_locate.pop() {
            if self.tell_location(pe, place).is_none() {
                self.refuse(pe);
            }
        }
        if let Some(fault) = self.fault {
            return self.shut_down(fault);
        }
        self.owed.sort_unstable();
        self.owed.dedup();
        while let Some(pe) = self.owed.pop() {
            self.seal(pe, false);
        }
        self.send();
    }

    /// A PE of the job has asked for the impossible. Going on would lose its data without a word.
    fn refuse(&mut self, pe: u32) {
        self.fault.get_or_insert(Fault::new(Cause::Refused, pe, self.my_pe as i32));
    }

    /// Messages from outside the job, and copies of the job's own, are dropped and leave no trace.
    fn receive(&mut self, message: &[u8]) {
        let Some((header, body)) = Header::decode(message) else { return };
        if header.from as usize >= self.peers.len()
            || header.proof != self.proof(header, self.my_pe, message.len())
        {
            return;
        }
        let peer = self.peer(header.from);
        if header.number > peer.applied + 1 {
            peer.early.entry(header.number).or_insert_with(|| message.to_vec());
        } else if header.number > peer.applied {
            self.apply(header, body);
            while let peer = self.peer(header.from)
                && let Some(next) = peer.early.remove(&(peer.applied + 1))
                && let Some((header, body)) = Header::decode(&next)
            {
                self.apply(header, body);
            }
        }
    }

    fn apply(&mut self, header: Header, mut body: &[u8]) {
        let (pe, mut is_owed) = (header.from, header.wants_receipt);
        // So a space's failure is known to be this PE's doing.
        if self.last_served != Some(pe) {
            self.settle_spaces();
        }
        while !body.is_empty() && self.fault.is_none() {
            let applied = Record::decode(body).and_then(|(record, rest)| {
                body = rest;
                is_owed |= matches!(record, Record::Get(..) | Record::Fetch(..));
                self.apply_record(pe, record)
            });
            if applied.is_none() {
                self.refuse(pe);
            }
        }
        self.last_served = Some(pe);
        if self.fault.is_some() || header.receipt > self.peer(pe).sealed {
            return self.refuse(pe);
        }
        // The receipt counts only now, since the answers that it covers were in this message.
        let peer = self.peer(pe);
        peer.applied = header.number;
        peer.receipted = peer.receipted.max(header.receipt);
        peer.has_left |= header.is_last;
        if is_owed {
            self.owed.push(pe);
        }
    }

    #[inline(always)]
    fn apply_record(&mut self, pe: u32, record: Record<&[u8]>) -> Option<()> {
        match record {
            Record::Put(place, data) => {
                let space = self.spaces.holding(place, data.len() as u64)?;
                // SAFETY: the bytes lie in the space's segments.
                unsafe { space.write(place.offset as usize, data) };
            }
            Record::Get(place, bytes) if bytes > self.record_capacity() as u64 => {
                self.answer_at_length(pe, place, bytes)?;
            }
            Record::Get(place, bytes) => {
                let room = &raw mut *self.pack(pe, Record::Answer(bytes as usize));
                // SAFETY: the bytes lie in the space's segments, and the room in the open message,
                // which the spaces do not touch.
                unsafe {
                    self.spaces.holding(place, bytes)?.read(place.offset as usize, &mut *room)
                };
            }
            // SAFETY: the word is aligned, and lies in the space's segments.
            Record::Post(place, update) => unsafe {
                self.space_of(place, update)?.post(place.offset as usize, update);
            },
            Record::Fetch(place, update) => {
                let space = self.space_of(place, update)?;
                // SAFETY: as for a post.
                let earlier = unsafe { space.atomic(place.offset as usize, update) }.to_le_bytes();
                self.pack(pe, Record::Answer(earlier.len())).copy_from_slice(&earlier);
            }
            Record::Answer(data) => {
                let awaiting = &mut self.peer(pe).awaiting_answers;
                let Destination(dest) = awaiting.pop_front()?;
                let left = dest.len().checked_sub(data.len())?;
                if left > 0 {
                    let rest = dest.cast::<u8>().wrapping_add(data.len());
                    awaiting
                        .push_front(Destination(std::ptr::slice_from_raw_parts_mut(rest, left)));
                }
                self.awaited_bytes -= if left > 0 { data.len() } else { awaited_bytes(data.len()) };
                // SAFETY: the buffer is lent until its answer has come, and has room.
                unsafe { copy_shared(dest.cast(), data.as_ptr(), data.len()) };
            }
            Record::Locate(place) => self.to_locate.push((pe, place)),
            Record::Located(Place { space, offset }, bytes, key) => {
                let (peer, offsets) = (self.peer(pe), offset..offset.checked_add(bytes)?);
                std::mem::take(&mut peer.is_locating).then_some(())?;
                let key = key.map(|[address, key]| Key { address, key });
                peer.segments.push(RemoteSegment { space, offsets, key });
            }
        }
        Some(())
    }

    /// Answers a get that one record cannot hold.
    #[cold]
    fn answer_at_length(&mut self, pe: u32, place: Place, bytes: u64) -> Option<()> {
        (bytes <= MOST_ASKED_BYTES as u64).then_some(())?;
        // Messages are sealed below, while the spaces are out of the queue's reach.
        self.settle_spaces();
        let (mut spaces, capacity) = (std::mem::take(&mut self.spaces), self.record_capacity());
        let mut carry = |_, piece: *mut [u8]| {
            for start in (0..piece.len()).step_by(capacity) {
                let room = self.pack(pe, Record::Answer(capacity.min(piece.len() - start)));
                // SAFETY: the piece is readable, and this is a part of it.
                unsafe {
                    copy_shared(room.as_mut_ptr(), piece.cast::<u8>().add(start), room.len())
                };
            }
            Ok(())
        };
        // SAFETY: the bytes lie in the space's segments.
        let read = spaces.holding(place, bytes).and_then(|space| unsafe {
            space.stream(Flow::Out, place.offset as usize, bytes as usize, &mut carry).ok()
        });
        self.spaces = spaces;
        read
    }

    /// Completes the requests that have been applied, before a message tells of them. Until then a
    /// GPU's copy engine works on one message while the network brings the next.
    #[inline(always)]
    pub fn settle_spaces(&mut self) {
        let Some(pe) = self.last_served.take() else { return };
        match self.spaces.settle() {
            Ok(()) => {}
            Err(Cause::Refused) => self.refuse(pe),
            Err(cause) => _ = self.fault.get_or_insert(Fault::new(cause, self.my_pe, 0)),
        }
    }

    #[inline(always)]
    fn space_of(&mut self, word: Place, update: Update) -> Option<&mut dyn Space> {
        let bytes = update.bytes() as u64;
        self.spaces.holding(word, bytes).filter(|_| word.offset & (bytes - 1) == 0)
    }
}
