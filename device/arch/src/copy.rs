//! Copies of any size and alignment, shared among the lanes of a group.

use crate::{
    Group, Own, Packet, Quad, SHUFFLE_LANES, Scope, Sweep, load_batch, pin_here, store_batch, sweep,
};

/// Packets in flight in each lane. One warp needs 8 to cover the latency of device memory.
const DEPTH: usize = 8;
/// Up to this size, whole words beat finding an aligned middle.
const SHORT_BYTES: usize = 128;
const QUAD: u32 = size_of::<Quad>() as u32;
const WAVE_ROW: u32 = SHUFFLE_LANES * QUAD;

#[derive(Clone, Copy)]
struct Straight<const FROM_OWN: bool> {
    to: *mut u8,
    from: *const u8,
}

impl<const FROM_OWN: bool> Sweep for Straight<FROM_OWN> {
    #[inline(always)]
    unsafe fn batch<P: Packet, const N: usize>(&self, offset: usize, step: usize) {
        // SAFETY: the offsets lie inside both buffers, and `copy` has checked their alignment.
        unsafe {
            let (to, from) = (self.to.add(offset), self.from.add(offset));
            match FROM_OWN {
                true => store_batch(load_batch::<Own<P>, N>(from, step), to, step),
                false => store_batch(load_batch::<P, N>(from, step), to, step),
            }
        }
    }
}

impl<const FROM_OWN: bool> Straight<FROM_OWN> {
    /// Copies the first `end` bytes, which are aligned and at most a tile of `ROWS` for each wave.
    #[inline(always)]
    unsafe fn tiles<const ROWS: usize>(self, rank: u32, end: u32) {
        let offset = rank / SHUFFLE_LANES * WAVE_ROW * ROWS as u32 + rank % SHUFFLE_LANES * QUAD;
        let is_inside = |row: usize| offset + row as u32 * WAVE_ROW < end;
        let place = |row: usize| offset as usize + row * WAVE_ROW as usize;
        // SAFETY: the caller's promise; zero bits are a valid packet.
        unsafe {
            if is_inside(ROWS - 1) {
                return self.batch::<Quad, ROWS>(place(0), WAVE_ROW as usize);
            }
            if !is_inside(0) {
                return;
            }
            let mut held: [Quad; ROWS] = core::mem::zeroed();
            for (row, packet) in held[..ROWS - 1].iter_mut().enumerate() {
                if is_inside(row) {
                    let from = self.from.add(place(row));
                    *packet = if FROM_OWN { Own::load(from).0 } else { Quad::load(from) };
                }
            }
            for (row, packet) in held[..ROWS - 1].iter().enumerate() {
                if is_inside(row) {
                    packet.store(self.to.add(place(row)));
                }
            }
        }
    }
}

/// Stores aligned [`Quad`]s from a source that is aligned otherwise, by shifting its aligned words.
/// It reads up to 3 bytes before and 4 bytes after what it copies.
struct Shifted<const FROM_OWN: bool>(Straight<FROM_OWN>);

impl<const FROM_OWN: bool> Sweep for Shifted<FROM_OWN> {
    #[inline(always)]
    unsafe fn batch<P: Packet, const N: usize>(&self, offset: usize, step: usize) {
        let Straight { to, from } = self.0;
        let skew = (from.addr() + offset) % 4;
        // SAFETY: `copy` leaves a margin at both ends of the source, and aligns the destination.
        unsafe {
            let rows: [[u32; 5]; N] = core::array::from_fn(|row| {
                let first = from.add(offset + row * step).sub(skew);
                match FROM_OWN {
                    true => load_batch::<Own<u32>, 5>(first, 4).map(|word| word.0),
                    false => load_batch(first, 4),
                }
            });
            // A loop over the array by value would keep it in local memory.
            for (row, words) in rows.iter().enumerate() {
                let shifted: [u32; 4] = core::array::from_fn(|word| {
                    ((u64::from(words[word + 1]) << 32 | u64::from(words[word])) >> (8 * skew))
                        as u32
                });
                core::mem::transmute::<[u32; 4], Quad>(shifted).store(to.add(offset + row * step));
            }
        }
    }
}

/// Copies `bytes` bytes of the caller's own. Each lane returns when its own share is done.
///
/// # Safety
/// Both buffers are valid for `bytes` bytes, and are the same or do not overlap.
#[inline(always)]
pub unsafe fn copy<G: Group>(group: G, to: *mut u8, from: *const u8, bytes: usize) {
    // SAFETY: the caller's promise.
    unsafe { copy_by(group, Straight::<true> { to, from }, bytes) }
}

/// As [`copy`], from memory that a peer may have changed since the caller last acquired.
///
/// # Safety
/// As for [`copy`].
#[inline(always)]
pub unsafe fn fetch<G: Group>(group: G, to: *mut u8, from: *const u8, bytes: usize) {
    // SAFETY: the caller's promise.
    unsafe { copy_by(group, Straight::<false> { to, from }, bytes) }
}

#[inline(always)]
unsafe fn copy_by<G: Group, const FROM_OWN: bool>(
    group: G,
    straight: Straight<FROM_OWN>,
    bytes: usize,
) {
    let Straight { to, from } = straight;
    let alignment = to.addr() | from.addr() | bytes;
    if bytes == 8 && alignment.is_multiple_of(8) {
        if group.is_leader() {
            // SAFETY: the caller's promise, and the word is aligned.
            unsafe { straight.batch::<u64, 1>(0, 0) };
        }
        return;
    }
    #[cfg(unix)]
    if G::IS_THREAD && !crate::IS_MODEL {
        // SAFETY: the caller's promise.
        return unsafe { crate::cpu::copy(to, from, bytes) };
    }
    let (rank, row) = (group.rank(), group.size() * QUAD);
    if alignment.is_multiple_of(16) && bytes <= row as usize {
        if rank * QUAD < bytes as u32 {
            // SAFETY: the caller's promise, and the packet is aligned.
            unsafe { straight.batch::<Quad, 1>((rank * QUAD) as usize, 0) };
        }
        return;
    }
    // The general case would take longer to plan a few rows than to copy them.
    let rows = if G::SCOPE == Scope::Wave { DEPTH } else { 4 };
    let is_one_tile = bytes <= (group.size() / SHUFFLE_LANES * WAVE_ROW) as usize * rows;
    if !G::IS_THREAD && !G::IS_LEAN && alignment.is_multiple_of(16) && is_one_tile {
        // SAFETY: the caller's promise, and the packets are aligned.
        return unsafe {
            match rows {
                DEPTH => straight.tiles::<DEPTH>(rank, bytes as u32),
                _ => straight.tiles::<4>(rank, bytes as u32),
            }
        };
    }
    let (to, from, bytes) = (to.map_addr(pin_here), from.map_addr(pin_here), pin_here(bytes));
    let (straight, alignment) =
        (Straight::<FROM_OWN> { to, from }, to.addr() | from.addr() | bytes);
    // SAFETY: each sweep covers a part of `0..bytes` at which its packet is aligned.
    unsafe {
        if bytes <= SHORT_BYTES && alignment % 16 == 8 {
            sweep::<u64, 1>(group, 0, bytes, &straight);
        } else if bytes <= SHORT_BYTES && alignment % 8 == 4 {
            sweep::<u32, 1>(group, 0, bytes, &straight);
        } else {
            let (mut start, mut end) = (0, bytes);
            if !alignment.is_multiple_of(16) {
                let shifted = !(to.addr() ^ from.addr()).is_multiple_of(16);
                let margin = if shifted { 4 } else { 0 };
                start = bytes.min(margin + (to.addr() + margin).wrapping_neg() % 16);
                end = start + (bytes - start).saturating_sub(margin) / 16 * 16;
                group.for_each(start + bytes - end, |index| {
                    straight
                        .batch::<u8, 1>(if index < start { index } else { index - start + end }, 0);
                });
                if shifted {
                    return match G::IS_LEAN {
                        true => sweep::<Quad, 2>(group, start, end, &Shifted(straight)),
                        false => sweep::<Quad, 4>(group, start, end, &Shifted(straight)),
                    };
                }
            }
            match G::IS_LEAN {
                true => sweep::<Quad, 4>(group, start, end, &straight),
                false => sweep::<Quad, DEPTH>(group, start, end, &straight),
            }
        }
    }
}
