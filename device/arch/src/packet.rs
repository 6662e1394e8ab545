//! Bulk data, moved in the widest units that the processor has.

use bytemuck::Pod;

use crate::word::{assemble, take_apart, with_piece};
use crate::{Group, keep_rolled, processor};

/// A unit of bulk data. Loads and stores order nothing, and may tear if another PE writes the same
/// bytes meanwhile. On a CPU such a race is defined: they are atomics or assembly.
///
/// # Safety
/// Any bits are a valid value, and there is no padding.
pub unsafe trait Packet: Copy {
    /// What addresses must be multiples of.
    const ALIGN: usize = align_of::<Self>();
    /// Whether it has a [`Packet::load_four`] and a [`Packet::store_four`] of its own.
    const MOVES_IN_FOURS: bool = false;

    /// # Safety
    /// `from` is a multiple of [`Packet::ALIGN`] and readable for the packet's size.
    unsafe fn load(from: *const u8) -> Self;

    /// # Safety
    /// `to` is a multiple of [`Packet::ALIGN`] and writable for the packet's size.
    unsafe fn store(self, to: *mut u8);

    /// Four packets in a row.
    ///
    /// # Safety
    /// As for [`Packet::load`], at each of them.
    #[inline(always)]
    unsafe fn load_four(from: *const u8) -> [Self; 4] {
        // SAFETY: the caller's promise.
        unsafe { load_batch(from, size_of::<Self>()) }
    }

    /// Stores four packets in a row.
    ///
    /// # Safety
    /// As for [`Packet::store`], at each of them.
    #[inline(always)]
    unsafe fn store_four(packets: [Self; 4], to: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { store_batch(packets, to, size_of::<Self>()) }
    }

    /// [`Packet::zip`] of half-precision numbers, if instructions convert such a packet as a whole.
    #[inline(always)]
    fn zip_halves(self, _other: Self, _combine: impl Fn(f32, f32) -> f32) -> Option<Self> {
        None
    }

    /// This packet, which the compiler must have whole at this point. Without such points it fails to
    /// vectorise some expressions of several steps.
    #[inline(always)]
    fn in_register(self) -> Self {
        self
    }

    /// Whether any byte is all ones, in a packet whose other bytes are zero.
    #[inline(always)]
    fn is_any_set(self) -> bool {
        (0..size_of::<Self>()).any(|index| self.element::<u8>(index) != 0)
    }

    /// Element `index`, when the packet is seen as an array of `E`.
    #[inline(always)]
    fn element<E: Pod>(&self, index: usize) -> E {
        assert!(index < size_of::<Self>() / size_of::<E>());
        // SAFETY: the element lies inside the packet, which has no padding.
        unsafe { (&raw const *self).cast::<E>().add(index).read_unaligned() }
    }

    /// Applies `combine` to each pair of elements.
    #[inline(always)]
    fn zip<E: Pod>(self, other: Self, combine: impl Fn(E, E) -> E) -> Self {
        let mut result = self;
        for index in 0..size_of::<Self>() / size_of::<E>() {
            let element = combine(self.element(index), other.element(index));
            // SAFETY: the element lies inside the packet, for which any bits are valid.
            unsafe { (&raw mut result).cast::<E>().add(index).write_unaligned(element) };
        }
        result
    }
}

/// Loads `N` packets that lie `step` bytes apart.
///
/// # Safety
/// As for [`Packet::load`], at each of them.
#[inline(always)]
pub unsafe fn load_batch<P: Packet, const N: usize>(from: *const u8, step: usize) -> [P; N] {
    // A closure here would be compiled without the vector instructions of the caller.
    // SAFETY: the caller's promise; zero bits are a valid packet.
    unsafe {
        if const { P::MOVES_IN_FOURS && N == 4 } && step == size_of::<P>() {
            return core::mem::transmute_copy(&P::load_four(from));
        }
        let mut packets: [P; N] = core::mem::zeroed();
        for (index, packet) in packets.iter_mut().enumerate() {
            *packet = P::load(from.add(index * step));
        }
        packets
    }
}

/// Stores `N` packets `step` bytes apart.
///
/// # Safety
/// As for [`Packet::store`], at each of them.
#[inline(always)]
pub unsafe fn store_batch<P: Packet, const N: usize>(packets: [P; N], to: *mut u8, step: usize) {
    if const { P::MOVES_IN_FOURS && N == 4 } && step == size_of::<P>() {
        // SAFETY: the caller's promise.
        return unsafe { P::store_four(core::mem::transmute_copy(&packets), to) };
    }
    for (index, packet) in packets.iter().enumerate() {
        // SAFETY: the caller's promise.
        unsafe { packet.store(to.add(index * step)) };
    }
}

/// A single element as a [`Packet`].
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct One<E>(pub E);

// SAFETY: `E` is `Pod`.
unsafe impl<E: Pod> Packet for One<E> {
    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self {
        Self(with_piece!(E, W => {
            // SAFETY: a size is a multiple of the alignment, so the pieces are aligned and fill `E`.
            unsafe { assemble(|index| <W as Packet>::load(from.add(index * size_of::<W>()))) }
        }))
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u8) {
        with_piece!(E, W => take_apart(self.0, |index, piece: W| {
            // SAFETY: the piece is an aligned part of the element at `to`.
            unsafe { Packet::store(piece, to.add(index * size_of::<W>())) }
        }))
    }
}

/// A packet that is loaded from the caller's own memory, so a GPU may find it in its nearest cache.
/// Other loads go past that cache, which peers' stores do not update.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Own<P>(pub P);

// SAFETY: `P` is a packet.
unsafe impl<P: Packet> Packet for Own<P> {
    const ALIGN: usize = P::ALIGN;

    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self {
        // SAFETY: the caller's promise; a GPU's packets have their natural alignment.
        Self(unsafe { if cfg!(not(unix)) { from.cast::<P>().read() } else { P::load(from) } })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { self.0.store(to) }
    }
}

/// A loop that can run on any [`Packet`].
pub trait Vectorised {
    /// What the loop returns.
    type Output;

    /// Runs the loop. Mark it `#[inline(always)]`, so that it is compiled for the instructions of `P`.
    ///
    /// # Safety
    /// Whatever the implementation asks.
    unsafe fn run<P: Packet>(self) -> Self::Output;
}

/// Runs `work` on the widest packet of this processor, which a CPU chooses at run time. CPU lanes
/// get the GPUs' packet, since they stand in for a GPU.
///
/// # Safety
/// Whatever [`Vectorised::run`] asks.
#[inline(always)]
pub unsafe fn vectorise<G: Group, V: Vectorised>(work: V) -> V::Output {
    // SAFETY: the caller's promise.
    unsafe {
        if G::IS_THREAD && !crate::IS_MODEL {
            processor::run_widest(work)
        } else {
            work.run::<processor::Quad>()
        }
    }
}

/// The body of a [`sweep`].
pub trait Sweep {
    /// Handles the `N` packets at `offset`, `offset + step` and so on. It should issue all their
    /// loads before it uses any, so that they are in flight together.
    ///
    /// # Safety
    /// The offsets are those that [`sweep`] was asked for.
    unsafe fn batch<P: Packet, const N: usize>(&self, offset: usize, step: usize);
}

/// Runs `body` over the packets at byte offsets `start..end`, neighbouring lanes on neighbouring
/// packets, up to `DEPTH` at a time in each lane.
///
/// # Safety
/// `end - start` is a multiple of the packet's size, and `body` may handle those offsets.
#[inline(always)]
pub unsafe fn sweep<P: Packet, const DEPTH: usize>(
    group: impl Group,
    mut start: usize,
    end: usize,
    body: &impl Sweep,
) {
    // SAFETY: each part starts where the last one stopped, and stays below `end`.
    unsafe {
        // A batch is no faster than its one lane, so each depth waits for enough work.
        let row = (group.size() * size_of::<P>() as u32) as usize;
        if DEPTH > 1 && end - start > row {
            if DEPTH <= 4 || end - start > 4 * row {
                start = sweep_tiles::<P, DEPTH>(group, start, end, body);
            }
            if DEPTH > 4 && end - start > row {
                start = sweep_tiles::<P, 4>(group, start, end, body);
            }
        }
        let mut offset = start + (group.rank() * size_of::<P>() as u32) as usize;
        while offset < end {
            offset = keep_rolled(offset);
            body.batch::<P, 1>(offset, 0);
            offset += row;
        }
    }
}

/// The lanes that share a tile. It is a constant, so that the addresses of a lane's batch are one
/// register and constant offsets.
#[inline(always)]
fn tile_lanes<G: Group>(_: G) -> u32 {
    if G::IS_THREAD { 1 } else { 32 }
}

/// Sweeps whole tiles of `DEPTH` packets for each lane, and returns the offset after the last.
/// Lanes that do not make up a whole tile's worth sit out.
#[inline(always)]
unsafe fn sweep_tiles<P: Packet, const DEPTH: usize>(
    group: impl Group,
    start: usize,
    end: usize,
    body: &impl Sweep,
) -> usize {
    // Every wave of a workgroup runs these lines, and 32-bit arithmetic halves their number.
    let (lanes, rank, packet) = (tile_lanes(group), group.rank(), size_of::<P>() as u32);
    let (tile, working) = (DEPTH as u32 * lanes * packet, group.size() / lanes * lanes);
    if working == 0 {
        return start;
    }
    let end = end - (end - start) % tile as usize;
    if rank < working {
        let mut offset = start + (rank / lanes * tile + rank % lanes * packet) as usize;
        while offset < end {
            offset = keep_rolled(offset);
            // SAFETY: the tile that `offset` is in ends at or before `end`.
            unsafe { body.batch::<P, DEPTH>(offset, (lanes * packet) as usize) };
            offset += (working / lanes * tile) as usize;
        }
    }
    end
}
