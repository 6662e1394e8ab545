//! Teams, and the two ways in which their members meet.

mod adoption;
mod ahead;
mod by_nodes;
mod channels;
mod mailbox;
mod sync_array;
mod tag;

pub use adoption::ADOPTED_SETS;
pub use channels::{Channels, MAX_TEAMS, SplitError};
pub(crate) use mailbox::{
    LINE_WORDS, Mailbox, PIECE_BYTES, RADIX, THREAD_LETTER_BYTES, flagged, read_unit,
};
pub(crate) use tag::Tag;

use crate::{PeSet, Sym};

/// The sizes of the symmetric memory that one team uses, its channel.
///
/// A channel starts as zeros. It is a header (epoch, note, kept tags, scratch), an inbox and a work area.
#[derive(Clone, Copy, Debug)]
pub struct ChannelLayout {
    inbox_bytes: u32,
    work_bytes: u32,
    /// The longest payload that travels through the inbox.
    letter_bytes: u32,
}

const LEAD_SHIFT: u32 = 16;

const UNCHECKED_OFFSET: usize = 8;
const CREW_OFFSET: usize = 64;
const NOTE_OFFSET: usize = 128;
const TAGS_OFFSET: usize = 192;
const SCRATCH_OFFSET: usize = 256;
const HEADER_BYTES: usize = 512;

impl ChannelLayout {
    /// For host memory, where a synchronisation costs about as much as packing 128 bytes.
    pub const HOST: Self = Self {
        inbox_bytes: 16 << 10,
        work_bytes: (16 << 10) - HEADER_BYTES as u32,
        letter_bytes: THREAD_LETTER_BYTES as u32,
    };
    /// For GPU memory, where fences are dear and lanes pack in parallel.
    pub const GPU: Self = Self {
        inbox_bytes: 56 << 10,
        work_bytes: (8 << 10) - HEADER_BYTES as u32,
        letter_bytes: 2048,
    };

    /// The size of one channel.
    pub const fn bytes(self) -> usize {
        HEADER_BYTES + self.inbox_bytes as usize + self.work_bytes as usize
    }
}

/// This PE's handle on a set of PEs that run collectives together.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Team {
    members: PeSet,
    rank: u32,
    /// The channel or, if there are no slots, the user's sync array.
    state: Sym<u8>,
    /// The size of each slot of the inbox.
    slot_bytes: u32,
    /// The number of slots in each row of the inbox.
    ports: u16,
    /// See [`Team::mates`].
    mates: u16,
    /// [`Team::letter_bytes`], and from bit [`LEAD_SHIFT`] the lead of a team that runs [`ahead`].
    letters: u32,
    work_bytes: u32,
    /// Local memory in which data from unmapped peers is combined.
    work: *mut u8,
}

// SAFETY: only unsafe operations use the work area, and they ask for one group at a time.
unsafe impl Send for Team {}
// SAFETY: as for `Send`.
unsafe impl Sync for Team {}

impl Team {
    /// The team of `members` in which this PE has `rank`. Its channel is at `channel`, of which
    /// `local` is this PE's copy, and is zero on every member before any member uses the team.
    /// `node_size` is as [`Transport::node_size`](crate::Transport::node_size) gives it.
    pub fn over_channel(
        members: PeSet,
        rank: u32,
        channel: Sym<u8>,
        local: *mut u8,
        layout: ChannelLayout,
        node_size: Option<u32>,
    ) -> Self {
        let size = members.size();
        let mates = node_size.and_then(|node_size| members.run_in_blocks(node_size));
        let ports = match mates {
            Some(mates) if size > mailbox::RADIX => by_nodes::ports(size / mates),
            _ => mailbox::ports(size),
        };
        let slot_bytes = mailbox::slot_bytes(layout, ports);
        Self {
            members,
            rank,
            state: channel,
            slot_bytes,
            ports: ports as u16,
            mates: mates.unwrap_or(0) as u16,
            letters: mailbox::letter_bytes(size, slot_bytes),
            work_bytes: layout.work_bytes,
            work: local.wrapping_add(HEADER_BYTES + layout.inbox_bytes as usize),
        }
    }

    /// An active set of OpenSHMEM 1.4, which meets through the first 16 bytes of `sync_array`. They
    /// are all ones before and after each collective. `work` is local, at least 256 bytes aligned to
    /// 16, and used only to reduce with unmapped peers. Such a team has no `alltoallv` and no splits,
    /// and is for the host only.
    #[inline]
    pub fn over_sync_array(
        members: PeSet,
        rank: u32,
        sync_array: Sym<u32>,
        work: *mut [u8],
    ) -> Self {
        Self {
            members,
            rank,
            state: sync_array.cast(),
            slot_bytes: 0,
            ports: 0,
            mates: 0,
            letters: 0,
            work_bytes: work.len().min(1 << 30) as u32,
            work: work.cast(),
        }
    }

    /// This team for a caller that cannot load from or store to the buffers, but only transfer
    /// them. Its transport finds the channel `shift` bytes further on. All members use this form.
    #[must_use]
    pub fn for_distant_buffers(self, shift: usize) -> Self {
        Self { state: self.state.add(shift), letters: self.letters - self.letter_bytes(), ..self }
    }

    /// This team with other local memory, aligned to 16, to reduce in. It has no `alltoallv`, unless that
    /// memory is symmetric and lies after the channel.
    #[must_use]
    pub fn with_work_area(self, work: *mut [u8]) -> Self {
        Self { work_bytes: work.len().min(1 << 30) as u32, work: work.cast(), ..self }
    }

    /// The members.
    #[inline(always)]
    pub fn members(&self) -> PeSet {
        self.members
    }

    /// This PE's rank.
    #[inline(always)]
    pub fn rank(&self) -> u32 {
        self.rank
    }

    /// The number of members.
    #[inline(always)]
    pub fn size(&self) -> u32 {
        self.members.size()
    }

    /// The PE of the member of rank `rank`.
    #[inline(always)]
    pub fn pe(&self, rank: u32) -> u32 {
        self.members.pe(rank)
    }

    /// The rank `distance` places after this PE's, around the ring. `distance` is at most the size.
    #[inline(always)]
    pub(crate) fn rank_after(&self, distance: u32) -> u32 {
        let rank = self.rank + distance;
        if rank >= self.size() { rank - self.size() } else { rank }
    }

    /// The rank `distance` places before this PE's, around the ring.
    #[inline(always)]
    pub(crate) fn rank_before(&self, distance: u32) -> u32 {
        self.rank_after(self.size() - distance)
    }

    /// Whether `bytes` for each member come to no more than `limit`.
    #[inline(always)]
    pub(crate) fn total_is_within(&self, bytes: usize, limit: u32) -> bool {
        bytes <= limit as usize && u64::from(bytes as u32) * u64::from(self.size()) <= limit.into()
    }

    #[inline(always)]
    fn ports(&self) -> u32 {
        self.ports.into()
    }

    /// The longest payload that travels in a letter.
    #[inline(always)]
    fn letter_bytes(&self) -> u32 {
        if oxshmem_arch::IS_GPU { self.letters } else { self.letters % (1 << LEAD_SHIFT) }
    }

    /// If the team spans nodes, each run of this many ranks shares one. Otherwise zero.
    #[inline(always)]
    pub(crate) fn mates(&self) -> u32 {
        self.mates.into()
    }

    /// Whether some members have a network between them. All members have the same answer.
    #[inline(always)]
    pub fn spans_nodes(&self) -> bool {
        self.mates > 0
    }

    #[inline(always)]
    pub(crate) fn has_channel(&self) -> bool {
        oxshmem_arch::IS_GPU || self.slot_bytes != 0
    }

    /// Eight bytes that a member fills before a rendezvous for the others to read after it. In a
    /// sync array they may be aligned to only 4.
    #[inline(always)]
    pub(crate) fn note(&self) -> Sym<[u32; 2]> {
        self.state.add(if self.has_channel() { NOTE_OFFSET } else { 8 }).cast()
    }

    /// The count of the team's meetings, unless it is an active set. For tests of its wrapping.
    #[doc(hidden)]
    #[inline(always)]
    pub fn meetings(&self) -> Option<Sym<u32>> {
        self.has_channel().then(|| self.state.cast())
    }

    /// The gate and the counter of a [`Crew`](crate::Crew).
    #[inline(always)]
    pub(crate) fn crew_words(&self) -> Sym<u32> {
        self.state.add(CREW_OFFSET).cast()
    }

    /// Words of a channel for the library's own reductions.
    pub(crate) fn scratch<const N: usize>(&self) -> Sym<[u64; N]> {
        const { assert!(SCRATCH_OFFSET + N * size_of::<u64>() <= HEADER_BYTES) };
        self.state.add(SCRATCH_OFFSET).cast()
    }

    /// The local work area.
    #[inline(always)]
    pub(crate) fn work(&self) -> (*mut u8, usize) {
        (self.work, self.work_bytes as usize)
    }

    /// The work area of a team with a channel, where it is symmetric. `local_state` is this PE's
    /// copy of [`Team::state`].
    #[inline(always)]
    pub(crate) fn shared_work(&self, local_state: impl FnOnce(Sym<u8>) -> *mut u8) -> Sym<u8> {
        self.state.add(self.work.addr() - local_state(self.state).addr())
    }
}
