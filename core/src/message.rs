//! Short messages whose every word carries a flag, as a collective's letters do.
//!
//! A put with a signal needs a fence between the two, which on a GPU costs more than the trip. A
//! message needs none: each 8-byte word arrives whole, and says by its flag that it is new.

use oxshmem_arch::{Group, IS_GPU, Order, Own, Packet, fence_after_reads, keep_rolled};

use crate::collective::{Payloads, Piece};
use crate::context::Context;
use crate::team::{PIECE_BYTES, flagged, read_unit};
use crate::{Awaited, Element, Operation, Result, Sym, Transport};

/// The pieces that a lane sends, and polls for, together.
const PIECES: usize = 2;
const UNIT_BYTES: usize = PIECES * PIECE_BYTES;
const QUICK_POLLS: usize = 32;

/// The length of a slot that holds a message of `bytes`. An empty message still has its flag.
#[inline(always)]
pub const fn message_words(bytes: usize) -> usize {
    PIECES * if bytes == 0 { 1 } else { bytes.div_ceil(UNIT_BYTES) }
}

#[inline(always)]
fn is_thread<G: Group>(_: G) -> bool {
    G::IS_THREAD
}

/// Up to 8 bytes of a payload. No byte after them is touched.
struct Unit(Payloads);

impl Unit {
    /// Unit `index` of the `bytes` at `start`.
    #[inline(always)]
    fn of(start: *mut u8, bytes: usize, index: usize) -> Self {
        let offset = index * UNIT_BYTES;
        let (first, bytes) = (start.wrapping_add(offset), UNIT_BYTES.min(bytes - offset));
        Self(Payloads { first, step: 0, bytes })
    }

    #[inline(always)]
    fn is_word(&self) -> bool {
        self.0.bytes == UNIT_BYTES && self.0.first.cast::<u64>().is_aligned()
    }

    #[inline(always)]
    fn has(&self, piece: u32) -> bool {
        piece as usize * PIECE_BYTES < self.0.bytes
    }

    #[inline(always)]
    unsafe fn load(&self) -> [u32; PIECES] {
        // SAFETY: the caller names a unit of a payload.
        unsafe {
            if self.is_word() {
                return bytemuck::cast(Own::<u64>::load(self.0.first).0);
            }
            let load = |piece| if self.has(piece) { self.0.load::<Piece>(0, piece).0 } else { 0 };
            [load(0), load(1)]
        }
    }

    #[inline(always)]
    unsafe fn store(&self, pieces: u64) {
        // SAFETY: as in `load`.
        unsafe {
            if self.is_word() {
                return Packet::store(pieces, self.0.first);
            }
            core::hint::cold_path();
            let [first, second]: [u32; PIECES] = bytemuck::cast(pieces);
            if self.has(0) {
                self.0.store(0, 0, Piece(first));
            }
            if self.has(1) {
                self.0.store(0, 1, Piece(second));
            }
        }
    }
}

impl<T: Transport> Context<T> {
    /// Sends `count` elements to `slot` on `pe`, which has [`message_words`] words and started as
    /// zeros. The source may be reused at once. A message orders and publishes nothing else.
    ///
    /// `flag` is not zero, and not that of any message of which the slot still holds a part, so
    /// count up from 1. The slot's last message has been received, as a reply or a barrier shows.
    #[inline(always)]
    pub unsafe fn send<E: Element>(
        &self,
        group: impl Group,
        slot: Sym<u64>,
        source: *const E,
        count: usize,
        flag: u32,
        pe: u32,
    ) -> Result<()> {
        let bytes = count * size_of::<E>();
        // SAFETY: the caller's promise.
        let send = |index: usize, [first, second]: [u32; PIECES]| unsafe {
            self.transport.notify(slot.add(PIECES * index), flagged(flag, first), pe)?;
            self.transport.notify(slot.add(PIECES * index + 1), flagged(flag, second), pe)
        };
        let unit = |index| Unit::of(source.cast_mut().cast(), bytes, index);
        group.sync();
        // SAFETY: the caller's promise.
        let sent = unsafe {
            // On a GPU the loop would add half again to the time of the commonest message.
            if bytes == UNIT_BYTES && unit(0).is_word() {
                if group.is_leader() { send(0, unit(0).load()) } else { Ok(()) }
            } else {
                let units = message_words(bytes) / PIECES;
                group.try_for_each(units, |index| send(index, unit(index).load()))
            }
        };
        self.transport.progress();
        self.watch.agree(group, Operation::Transfer, sent)
    }

    /// Waits for the message with `flag` in this PE's `slot`, and copies its `count` elements to
    /// `dest`. The sender's scope need not be the same.
    #[inline(always)]
    pub unsafe fn receive<E: Element>(
        &self,
        group: impl Group,
        dest: *mut E,
        slot: Sym<u64>,
        count: usize,
        flag: u32,
    ) -> Result<()> {
        let bytes = count * size_of::<E>();
        let awaited = Awaited { operation: Operation::Receive, peer: None, value: flag.into() };
        group.sync();
        let whole = Unit::of(dest.cast(), bytes, 0);
        if IS_GPU && is_thread(group) && bytes == UNIT_BYTES && whole.is_word() {
            // A full wait takes a GPU a fifth of a trip to leave.
            let mut polls = 0;
            while polls < QUICK_POLLS {
                polls = keep_rolled(polls) + 1;
                // SAFETY: the caller's promise.
                unsafe {
                    if let Some(word) = read_unit(self.local(slot), flag, Order::Relaxed).whole() {
                        whole.store(word);
                        return Ok(());
                    }
                }
            }
        }
        let received = group.try_for_each(message_words(bytes) / PIECES, |index| {
            let words = self.local(slot.add(PIECES * index));
            let unit = Unit::of(dest.cast(), bytes, index);
            // SAFETY: the caller's promise.
            unsafe {
                let poll = || read_unit(words, flag, Order::Relaxed).whole();
                unit.store(self.wait_for(group, awaited, poll)?);
            }
            Ok(())
        });
        // The slot is read before a reply lets the sender write it again.
        fence_after_reads();
        self.watch.agree(group, Operation::Receive, received)
    }
}
