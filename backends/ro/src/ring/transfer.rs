//! Puts and gets, and who copies their data: the lanes, or the relay.

use oxshmem_core::arch::{Order, Own, Packet, Quad, Sweep, Word, load_batch, store_batch, sweep};
use oxshmem_core::{Completion, Group, Operation, Result, Sym, Transport};

use super::layout::{Command, GROUP_PIECE_BYTES, Kind, Stage, THREAD_PIECE_BYTES};
use super::{MOST_QUEUES, Ring};

/// One lane would take longer to copy more than this than a copy engine takes to start.
const MOST_THREAD_PUT_BYTES: usize = 32 << 10;

/// A copy to or from a queue. It has half the loads of a mapped one in flight and fewer cases, since
/// its registers and its code count for every C++ kernel that could need it.
struct Straight {
    to: *mut u8,
    from: *const u8,
}

impl Sweep for Straight {
    #[inline(always)]
    unsafe fn batch<P: Packet, const N: usize>(&self, offset: usize, step: usize) {
        // SAFETY: the offsets lie inside both buffers, and `copy` has checked their alignment.
        unsafe {
            store_batch(
                load_batch::<Own<P>, N>(self.from.add(offset), step),
                self.to.add(offset),
                step,
            )
        }
    }
}

/// # Safety
/// Both buffers are valid for `bytes`.
#[inline(always)]
unsafe fn copy(group: impl Group, to: *mut u8, from: *const u8, bytes: usize) {
    let (straight, alignment) = (Straight { to, from }, to.addr() | from.addr());
    // SAFETY: the caller's promise, and each sweep's packet is aligned.
    unsafe {
        let mut end = 0;
        if alignment.is_multiple_of(size_of::<Quad>()) {
            end = bytes - bytes % size_of::<Quad>();
            sweep::<Quad, 4>(group, 0, end, &straight);
        }
        if alignment.is_multiple_of(size_of::<u32>()) {
            let start = core::mem::replace(&mut end, bytes - bytes % size_of::<u32>());
            sweep::<u32, 1>(group, start, end, &straight);
        }
        sweep::<u8, 1>(group, end, bytes, &straight);
    }
}

/// Whether a thread's transfer is one aligned word. A `p` or a `g` leaves nothing of the other cases.
#[inline(always)]
pub(super) fn is_word<G: Group>(_: G, local: *const u8, bytes: usize) -> bool {
    G::IS_THREAD && matches!(bytes, 1 | 2 | 4 | 8) && local.addr() & (bytes - 1) == 0
}

impl Ring {
    /// A put of what [`is_word`].
    #[inline(always)]
    pub(super) unsafe fn put_word(
        self,
        dest: Sym<u8>,
        source: *const u8,
        bytes: usize,
        pe: u32,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        let value = unsafe {
            match bytes {
                1 => source.read().into(),
                2 => source.cast::<u16>().read().into(),
                4 => source.cast::<u32>().read().into(),
                _ => source.cast::<u64>().read(),
            }
        };
        let command = Command { kind: Kind::Put, pe, offset: dest.offset(), bytes, detail: 0 };
        self.request(command, (value, 0)).map(drop)
    }

    /// A blocking get of what [`is_word`].
    #[inline(always)]
    pub(super) unsafe fn get_word(
        self,
        dest: *mut u8,
        source: Sym<u8>,
        bytes: usize,
        pe: u32,
    ) -> Result<()> {
        let command = Command { kind: Kind::Get, pe, offset: source.offset(), bytes, detail: 0 };
        let value = self.request(command, (0, 0))?;
        // SAFETY: the caller's promise.
        unsafe {
            match bytes {
                1 => dest.write(value as u8),
                2 => dest.cast::<u16>().write(value as u16),
                4 => dest.cast::<u32>().write(value as u32),
                _ => dest.cast::<u64>().write(value),
            }
        }
        Ok(())
    }

    /// A put or a get, a piece at a time. The result is the same on every lane.
    #[inline(always)]
    pub(super) unsafe fn transfer<G: Group, const IS_PUT: bool>(
        self,
        group: G,
        remote: Sym<u8>,
        local: *mut u8,
        bytes: usize,
        pe: u32,
        completion: Completion,
    ) -> Result<()> {
        let is_blocking = completion == Completion::Blocking;
        let place = local.addr().wrapping_sub(self.local(Sym::at_offset(0)).addr());
        // SAFETY: the link lives.
        let is_in_window = place < unsafe { (*self.link).window_bytes };
        let most_unstaged =
            if G::IS_THREAD && IS_PUT { MOST_THREAD_PUT_BYTES } else { GROUP_PIECE_BYTES };
        let is_staged = is_in_window && bytes > most_unstaged;
        let kind = match (IS_PUT, is_staged) {
            (true, true) => Kind::StagedPut,
            (true, false) => Kind::Put,
            (false, true) => Kind::StagedGet,
            // Only what the relay delivers lets the pieces travel together.
            _ if is_in_window && (!is_blocking || bytes > THREAD_PIECE_BYTES) => Kind::GetToWindow,
            _ => Kind::Get,
        };
        let most = if G::IS_THREAD { THREAD_PIECE_BYTES } else { GROUP_PIECE_BYTES };
        let agree = |result| self.watch().agree(group, Operation::Transfer, result);
        let mut done = 0;
        while done < bytes {
            let (piece, local) = (most.min(bytes - done), local.wrapping_add(done));
            let (queue, carried) =
                (self.own_queue(), if is_staged { size_of::<u64>() } else { piece });
            let reserved = match group.is_leader() {
                true => self.reserve(queue, carried).map(|slot| slot.ticket),
                false => Ok(0),
            };
            // Lanes meet here, so the leader's command also publishes the others' stores.
            agree(reserved.map(drop))?;
            let seat = group.share(reserved.unwrap_or(0) * MOST_QUEUES as u64 + u64::from(queue));
            let slot = self.slot((seat % MOST_QUEUES as u64) as u32, seat / MOST_QUEUES as u64);
            let (offset, detail) = (remote.offset() + done, place.wrapping_add(done) as u64);
            done = if is_staged { bytes } else { done + piece };
            // The relay is done with the pieces in their order.
            let waits = kind == Kind::Get || (kind != Kind::Put && is_blocking && done == bytes);
            // SAFETY: the caller's promise. The cells are the group's until it publishes, and from
            // the answer to a get until it releases that.
            unsafe {
                if kind == Kind::Put {
                    copy(group, slot.data(), local, piece);
                    group.sync();
                }
                let mut answer = Ok(());
                if group.is_leader() {
                    if is_staged {
                        Word::store(slot.data().cast(), bytes as u64, Order::Relaxed);
                    }
                    slot.publish(Command { kind, pe, offset, bytes: carried, detail });
                    answer = if waits { self.await_answer(slot) } else { Ok(()) };
                }
                // No lane's next command gets ahead of this one.
                agree(answer)?;
                if kind == Kind::Get {
                    copy(group, local, slot.data(), piece);
                    group.sync();
                    if group.is_leader() {
                        slot.enter(Stage::Released);
                    }
                }
            }
        }
        Ok(())
    }
}
