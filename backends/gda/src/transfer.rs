//! Puts and gets: split where a registration ends and at the NIC's limit, and copied where the
//! local buffer is not registered.

use oxshmem_core::arch::{IS_GPU, Own, Packet, copy, fetch};
use oxshmem_core::{Completion, Group, Result, Signal};

use crate::atomic::Update;
use crate::bounce::{CELL_BYTES, Return, Wish};
use crate::format::Encoding;
use crate::lent::Lent;
use crate::{Action, Debt, Gda, Place, Work};

/// Up to this size, a blocking put is done sooner by copying its source than by waiting for the peer.
const COPIED_BYTES: usize = if IS_GPU { 256 } else { 16 << 10 };

#[derive(Clone, Copy)]
pub(crate) struct Transfer {
    /// In the window of `pe`.
    pub offset: usize,
    pub local: *mut u8,
    pub bytes: usize,
    pub signal: Option<Signal>,
    pub pe: u32,
    pub is_put: bool,
    pub completion: Completion,
}

/// Up to 32 bytes as words, without an array that a GPU would keep in memory.
#[inline(always)]
unsafe fn gather(from: *const u8, bytes: usize) -> [u64; 4] {
    let word = |start: usize| {
        let from = from.wrapping_add(start);
        // SAFETY: the caller vouches for `bytes`, and only those are read.
        unsafe {
            if start + 8 <= bytes && from.addr().is_multiple_of(8) {
                return Own::<u64>::load(from).0;
            }
            let present = 0..bytes.saturating_sub(start).min(8);
            present
                .fold(0, |word, at| word | u64::from(Own::<u8>::load(from.add(at)).0) << (8 * at))
        }
    };
    [word(0), word(8), word(16), word(24)]
}

impl Gda {
    /// The result is the same on every lane.
    #[inline(never)]
    pub(crate) unsafe fn transfer(
        self,
        group: impl Group,
        transfer: Lent<'_, Transfer>,
    ) -> Result<()> {
        let (transfer, mut done) = (transfer.get(), 0);
        loop {
            // SAFETY: the caller's promise.
            done =
                self.on_leader(group, || unsafe { self.send_in_place(transfer, done) })? as usize;
            if done == transfer.bytes {
                return Ok(());
            }
            let bytes = (transfer.bytes - done).min(self.parts().bounce.tray_bytes as usize);
            let wish = if bytes <= CELL_BYTES { Wish::AnyCell } else { Wish::AnyTray };
            let (local, pe) = (transfer.local.wrapping_add(done), transfer.pe);
            // SAFETY: the caller's promise. The piece is the group's until the leader answers, and
            // the NIC's from the send until that is complete.
            self.with_piece(group, wish, |piece| unsafe {
                if transfer.is_put {
                    copy(group, piece.memory, local, bytes);
                    group.sync();
                }
                let count = self.on_leader(group, || {
                    let count = self.send(transfer, done, bytes, Some(piece.place))?;
                    if !transfer.is_put {
                        self.queue_to(pe).await_completed(count)?;
                    }
                    Ok(count)
                })?;
                if transfer.is_put {
                    return Ok(Return::After { pe, count });
                }
                fetch(group, local, piece.memory, bytes);
                group.sync();
                Ok(Return::Now)
            })?;
            done += bytes;
            if done == transfer.bytes {
                return Ok(());
            }
        }
    }

    /// Carries on from `done` until bounce memory is needed, and returns how far it came.
    #[inline(never)]
    unsafe fn send_in_place(self, transfer: &Transfer, mut done: usize) -> Result<u64> {
        let parts = self.parts();
        let may_copy = transfer.is_put && !parts.segments_are_foreign;
        let is_blocking = transfer.completion == Completion::Blocking;
        let mut buffer_is_free_after = None;
        // SAFETY: the caller's promise.
        unsafe {
            if let (0, Some(signal)) = (transfer.bytes, transfer.signal) {
                self.start_update(Lent::from(&Update::of_signal(signal, transfer.pe)))?;
            }
            while done < transfer.bytes {
                let rest = transfer.bytes - done;
                let fits_inline =
                    transfer.is_put && rest <= self.format().abilities().inline_bytes as usize;
                let is_copied = may_copy && (fits_inline || is_blocking && rest <= COPIED_BYTES);
                let registered =
                    if is_copied { None } else { parts.local_place(transfer.local.add(done)) };
                if registered.is_none() && !fits_inline {
                    break;
                }
                let bytes = registered.map_or(rest, |(_, room)| rest.min(room));
                let count = self.send(transfer, done, bytes, registered.map(|(place, _)| place))?;
                if registered.is_some() && is_blocking {
                    buffer_is_free_after = Some(count);
                }
                done += bytes;
            }
        }
        if let Some(count) = buffer_is_free_after {
            self.queue_to(transfer.pe).await_completed(count)?;
        }
        Ok(done as u64)
    }

    /// Posts `bytes` of `transfer` from `start` on, with the local `buffer` or else inline, and the
    /// signal with the last of all. Returns the count of entries that completes them.
    #[inline(never)]
    unsafe fn send(
        self,
        transfer: &Transfer,
        start: usize,
        bytes: usize,
        buffer: Option<Place>,
    ) -> Result<u64> {
        let (pe, mut done) = (transfer.pe, 0);
        loop {
            let (remote, room) = self.remote_place(transfer.offset + start + done, pe)?;
            let piece = (bytes - done).min(room).min(self.parts().max_message as usize);
            let action = match buffer {
                Some(buffer) if transfer.is_put => Action::Write(buffer.add(done)),
                Some(buffer) => Action::Read(buffer.add(done)),
                // SAFETY: the caller's promise.
                None => Action::Inline(unsafe { gather(transfer.local.add(start + done), piece) }),
            };
            done += piece;
            let mut signal = None;
            if let Some(due) = transfer.signal.filter(|_| start + done == transfer.bytes) {
                // Every NIC sets and adds with one request, and a queue pair's writes come first.
                let update = Update::of_signal(due, pe);
                signal = self.request(&update, self.remote_place(update.offset, pe)?.0, None);
            }
            let debt = if signal.is_some() { Debt::Fence } else { Debt::Quiet };
            let work = Work { action, remote, bytes: piece as u32 };
            // SAFETY: the caller's promise.
            let count = unsafe { self.queue_to(pe).post(&work, signal.as_ref(), debt)? };
            if done == bytes {
                return Ok(count);
            }
        }
    }
}

impl Update {
    #[inline(always)]
    fn of_signal(signal: Signal, pe: u32) -> Self {
        Self { offset: signal.word.offset(), op: signal.update(), bytes: 8, pe }
    }
}
