//! What set-up fills in. Every pointer is as the link's callers see it: a kernel's, or the host's.

use oxshmem_core::Watch;
use oxshmem_core::arch::{Order, Word};

use crate::Place;
use crate::bounce::CELL_BYTES;

/// A kind of NIC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Provider {
    /// NVIDIA ConnectX.
    Mlx5,
    /// Broadcom Thor, with entries of variable size and the MSN table.
    Bnxt,
    /// AMD Pensando, with version 2 of its firmware interface.
    Ionic,
}

impl Provider {
    /// Whether this build has the provider's formats.
    pub const fn is_built(self) -> bool {
        match self {
            Self::Mlx5 => cfg!(feature = "mlx5"),
            Self::Bnxt => cfg!(feature = "bnxt"),
            Self::Ionic => cfg!(feature = "ionic"),
        }
    }
}

/// The memory and registers of one queue pair and of its own completion queue, as the vendor's
/// library made them. Fields of other providers stay at their defaults.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Rings {
    /// The send ring, aligned to 16. mlx5 and ionic have a power of two of 64-byte entries in it.
    pub send: *mut u8,
    /// The completion ring.
    pub completions: *const u8,
    /// The register that announces entries. Queue pairs may share it.
    pub doorbell: *mut u64,
    /// Where read completions are announced: mlx5's 32-bit record, or the others' 64-bit register.
    pub completion_doorbell: *mut u8,
    /// mlx5: the send counter of the doorbell record, which is its second word.
    pub record: *mut u32,
    /// bnxt: the MSN table.
    pub msn_table: *mut u64,
    /// ionic: the bits of a doorbell's value that name the send queue.
    pub doorbell_base: u64,
    /// ionic: those that name the completion queue.
    pub completion_doorbell_base: u64,
    /// The size of the send ring. bnxt's, without its MSN table, is at most 1 MiB.
    pub send_bytes: u32,
    /// The most entries under way at once, from [`Rings::LEAST_DEPTH`] to 2^15. The send ring has
    /// room for at least one more, unless it is mlx5's.
    pub depth: u32,
    /// The number of entries in the completion ring. It is above the depth, and best twice that.
    pub completion_entries: u32,
    /// The size of each: 32, or for mlx5 64 or 128.
    pub completion_bytes: u32,
    /// mlx5 and bnxt: the queue pair's number.
    pub number: u32,
    /// bnxt: the completion queue's number.
    pub completion_number: u32,
    /// bnxt: the number of entries in the MSN table.
    pub msn_entries: u32,
    /// bnxt: the path's MTU in bytes.
    pub mtu: u32,
    /// bnxt: the sequence number of the first packet.
    pub first_psn: u32,
}

impl Rings {
    /// The entries that one put with a signal can take.
    pub const LEAST_DEPTH: u32 = 4;
}

/// Rings and their counters, in memory on which the callers have atomics.
///
/// Entries are counted from the queue pair's first, in 64 bits, and an entry's count is its *ticket*.
#[derive(Clone, Copy, Debug)]
#[repr(C, align(64))]
pub struct QueuePair {
    pub(crate) rings: Rings,
    /// The next ticket, plus the next packet's number times [`RESERVED_PERIOD`].
    pub(crate) reserved: u64,
    /// The entries before this one are written.
    pub(crate) published: u64,
    /// The entries before this one are known to be complete.
    pub(crate) completed: u64,
    /// The number of completions that have been read.
    pub(crate) consumed: u64,
}

/// Leaves 24 bits for a packet's sequence number, so that one atomic takes tickets and packets.
pub(crate) const RESERVED_PERIOD: u64 = 1 << 40;

impl QueuePair {
    /// A queue pair that nothing has used.
    pub fn new(rings: Rings) -> Self {
        Self::after(rings, 0)
    }

    /// A queue pair that has had `count` entries, and has read a completion for each.
    pub fn after(rings: Rings, count: u64) -> Self {
        assert!((Rings::LEAST_DEPTH..=1 << 15).contains(&rings.depth));
        assert!(rings.completion_entries > rings.depth);
        let reserved = count.wrapping_add(u64::from(rings.first_psn).wrapping_mul(RESERVED_PERIOD));
        Self { rings, reserved, published: count, completed: count, consumed: count }
    }
}

/// One registration of this PE's memory.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Segment {
    /// Its size. A symmetric one starts and ends at multiples of 8.
    pub bytes: usize,
    /// Its address, as callers name it.
    pub start: usize,
    /// Its address for this PE's NIC, and its local key.
    pub local: Place,
    /// Its offset in the window, if it is symmetric.
    pub offset: usize,
    /// The address and remote key of each PE's copy, or null if it is not symmetric.
    pub remote: *const Place,
}

impl Segment {
    /// Ends a list.
    pub const END: Self = Self {
        bytes: 0,
        start: 0,
        local: Place { address: 0, key: 0 },
        offset: 0,
        remote: core::ptr::null(),
    };
}

/// Registered memory for the results of atomics, and for the data of buffers that are in no segment.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Bounce {
    /// [`Bounce::bytes`] bytes, aligned to 64.
    pub memory: *mut u8,
    /// Their address for the NIC, and their local key.
    pub place: Place,
    /// A zeroed word for each cell and each tray, in memory on which the callers have atomics.
    pub states: *mut u64,
    /// The number of 64-byte cells, a power of two. Each fetching atomic under way has one.
    pub cells: u32,
    /// The number of trays, a power of two.
    pub trays: u32,
    /// The size of a tray, a multiple of 64.
    pub tray_bytes: u32,
}

impl Bounce {
    /// The size of the memory. One more cell takes the results that nobody wants.
    pub const fn bytes(cells: u32, trays: u32, tray_bytes: u32) -> usize {
        (cells as usize + 1) * CELL_BYTES + trays as usize * tray_bytes as usize
    }
}

/// What a [`Link`] is made of.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Parts {
    /// The job's watch. A caller's deadline never applies: a ticket that was given up on would stop
    /// its queue.
    pub watch: Watch,
    /// This PE's window.
    pub window: *mut u8,
    /// One for each PE.
    pub queue_pairs: *mut QueuePair,
    /// A word with the address of a list that ends with [`Segment::END`]. A list never changes:
    /// set-up stores the address of a new one, and keeps the old while a call may be reading it.
    pub segments: *const *const Segment,
    /// The link's own bounce memory.
    pub bounce: Bounce,
    /// The number of PEs.
    pub n_pes: u32,
    /// The most bytes in one entry, from 64 to 2^30.
    pub max_message: u32,
    /// The kind of this PE's NIC.
    pub provider: Provider,
    /// Whether callers cannot load from the segments, as the host cannot from a GPU's heap.
    pub segments_are_foreign: bool,
}

/// For a block of PEs, how often operations were posted that a quiet and that a fence waits for,
/// and how many of those are known to be complete. So neither looks at the queues of idle blocks.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct Tally {
    pub owed: [u64; 2],
    pub settled: [u64; 2],
}

const MOST_TALLIES: usize = 64;

/// One context's end of the network, in memory on which its callers have atomics.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Link {
    pub(crate) parts: Parts,
    /// A PE's tally is its number shifted by this.
    pub(crate) tally_shift: u32,
    /// Where the next search for a cell and for a tray starts.
    pub(crate) next_piece: [u32; 2],
    pub(crate) tallies: [Tally; MOST_TALLIES],
}

impl Link {
    /// A link that nothing has used. It reads nothing through the pointers.
    pub fn new(parts: Parts) -> Self {
        let Bounce { cells, trays, tray_bytes, .. } = parts.bounce;
        assert!(parts.provider.is_built() && (64..=1 << 30).contains(&parts.max_message));
        assert!(cells.is_power_of_two() && trays.is_power_of_two());
        assert!(tray_bytes > 0 && tray_bytes.is_multiple_of(CELL_BYTES as u32));
        // As many blocks as PEs in each, so that a quiet after one put looks at the fewest words.
        let bits = parts.n_pes.next_power_of_two().ilog2();
        let tally_shift = bits.div_ceil(2).max(bits.saturating_sub(MOST_TALLIES.ilog2()));
        Self { parts, tally_shift, next_piece: [0; 2], tallies: [Tally::default(); MOST_TALLIES] }
    }
}

impl Parts {
    /// The first answer that `look` has for a segment.
    #[inline(always)]
    fn search<T>(&self, look: impl Fn(&Segment) -> Option<T>) -> Option<T> {
        // SAFETY: the link's user vouches for the word and its lists. The load acquires the list.
        unsafe {
            let list = u64::load(self.segments.cast(), Order::Ordered);
            let mut next = core::ptr::with_exposed_provenance::<Segment>(list as usize);
            while (*next).bytes != 0 {
                if let Some(found) = look(&*next) {
                    return Some(found);
                }
                next = next.add(1);
            }
        }
        None
    }

    /// The NIC's name for a local address, and how many bytes its registration has from there on.
    #[inline(always)]
    pub(crate) fn local_place(&self, address: *const u8) -> Option<(Place, usize)> {
        self.search(|segment| {
            let inside = address.addr().wrapping_sub(segment.start);
            (inside < segment.bytes).then(|| (segment.local.add(inside), segment.bytes - inside))
        })
    }

    /// The same for `offset` in the window of `pe`.
    #[inline(always)]
    pub(crate) fn remote_place(&self, offset: usize, pe: u32) -> Option<(Place, usize)> {
        self.search(|segment| {
            let inside = offset.wrapping_sub(segment.offset);
            (inside < segment.bytes && !segment.remote.is_null() && pe < self.n_pes).then(|| {
                // SAFETY: a symmetric segment has a place for each PE.
                (unsafe { *segment.remote.add(pe as usize) }.add(inside), segment.bytes - inside)
            })
        })
    }
}
