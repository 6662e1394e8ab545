//! Making teams: the members agree on a channel that is free on all of them.

use core::fmt;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use oxshmem_arch::{Thread, store_shared};

use super::{ChannelLayout, HEADER_BYTES, Team};
use crate::context::Context;
use crate::{And, Fault, Operation, PeSet, Sym, Transport};

const BITMAP_WORDS: usize = 15;
/// The most teams that a PE can be in at once, the predefined ones included.
pub const MAX_TEAMS: usize = BITMAP_WORDS * 64;

/// Why a split made no team. Unless it is a fault, every member of the parent gets the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SplitError {
    /// Some PE asked for an impossible set, or for one that overlaps another PE's without equalling it.
    Inconsistent,
    /// No channel is free on all the members.
    TooManyTeams,
    /// A collective failed.
    Fault(Fault),
}

impl From<Fault> for SplitError {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl fmt::Display for SplitError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Inconsistent => {
                f.write_str("the PEs asked for teams that overlap or lie outside the parent team")
            }
            Self::TooManyTeams => {
                write!(f, "a PE cannot be in more than {MAX_TEAMS} teams at once")
            }
            Self::Fault(fault) => fault.fmt(f),
        }
    }
}

impl core::error::Error for SplitError {}

/// An array of [`MAX_TEAMS`] channels, and which of them this PE uses.
#[derive(Debug)]
pub struct Channels {
    first: Sym<u8>,
    layout: ChannelLayout,
    is_crowded: bool,
    used: [AtomicU64; BITMAP_WORDS],
    pub(super) adopted: AtomicU64,
}

impl Channels {
    /// Channels in zeroed symmetric memory at `first`, of which the first `predefined`, at most 63,
    /// are kept for [`Channels::team`].
    pub fn new(first: Sym<u8>, layout: ChannelLayout, predefined: u32) -> Self {
        let used = core::array::from_fn(|word| {
            AtomicU64::new(if word == 0 { (1 << predefined) - 1 } else { 0 })
        });
        Self { first, layout, is_crowded: false, used, adopted: AtomicU64::new(0) }
    }

    /// These channels, in a job where PEs share cores if it `is_crowded`. All PEs say the same.
    #[must_use]
    pub fn crowded(self, is_crowded: bool) -> Self {
        Self { is_crowded, ..self }
    }

    /// The host's team of `members` on channel `index`, if this PE is a member. Members that have
    /// a core each on one node meet fastest in step; others [run ahead](Team::runs_ahead).
    pub fn team(
        &self,
        context: &Context<impl Transport>,
        index: usize,
        members: PeSet,
    ) -> Option<Team> {
        let team = self.team_on_nodes(context, index, members, context.transport().node_size())?;
        let most_lead = if self.is_crowded || team.spans_nodes() { u32::MAX } else { 0 };
        Some(team.with_lead(self.layout, most_lead))
    }

    /// As [`Channels::team`], but always in step, and for another transport than the context's, which has this
    /// [`Transport::node_size`].
    pub fn team_on_nodes(
        &self,
        context: &Context<impl Transport>,
        index: usize,
        members: PeSet,
        node_size: Option<u32>,
    ) -> Option<Team> {
        let channel = self.first.add(index * self.layout.bytes());
        let rank = members.rank_of(context.my_pe())?;
        Some(Team::over_channel(
            members,
            rank,
            channel,
            context.local(channel),
            self.layout,
            node_size,
        ))
    }

    /// The channel that `team`, one of these channels' teams, is on.
    pub fn index_of(&self, team: &Team) -> usize {
        (team.state.offset() - self.first.offset()) / self.layout.bytes()
    }

    /// Makes the team `wanted`, and returns it to its members. This is collective over `parent`, of
    /// which `wanted` is a subset or, if the user's arguments named none, `None`. Members of the
    /// parent may ask for different teams, so long as those are disjoint.
    pub unsafe fn split(
        &self,
        context: &Context<impl Transport>,
        parent: &Team,
        wanted: Option<PeSet>,
    ) -> Result<Option<Team>, SplitError> {
        let rank = wanted.and_then(|set| set.rank_of(context.my_pe()));
        // SAFETY: the caller's promise.
        let consistent = unsafe { neighbour_agrees(context, parent, wanted, rank)? };
        // Splits of other parents may run on other threads, and pick the same channel. They start
        // their search apart, and try again if they do.
        let mut search_from = 0;
        loop {
            let free = core::array::from_fn(|word| match (self.used.get(word), rank) {
                (Some(used), Some(_)) => !used.load(Acquire),
                (Some(_), None) => u64::MAX,
                (None, _) => consistent.into(),
            });
            // SAFETY: the caller's promise.
            let free: [u64; BITMAP_WORDS + 1] =
                unsafe { context.reduce_words(parent, Operation::Split, And, free)? };
            let (Some(members), 1) = (wanted, free[BITMAP_WORDS]) else {
                return Err(SplitError::Inconsistent);
            };
            let index = (search_from..MAX_TEAMS)
                .chain(0..search_from)
                .find(|index| free[index / 64] >> (index % 64) & 1 != 0)
                .ok_or(SplitError::TooManyTeams)?;
            let claimed = rank.is_some() && self.claim(index);
            let content = [u64::from(claimed || rank.is_none())];
            // SAFETY: the caller's promise.
            if unsafe { context.reduce_words(parent, Operation::Split, And, content)? } == [1] {
                return Ok(self.team(context, index, members));
            }
            if claimed {
                self.unclaim(index);
            }
            search_from = (index + 1 + self.index_of(parent)) % MAX_TEAMS;
        }
    }

    /// Frees the channel of a team that [`Channels::split`] made. It is not collective: this PE has
    /// finished the team's last collective and settled it, so every letter to it has arrived.
    pub unsafe fn release(&self, context: &Context<impl Transport>, team: Team) {
        let used_bytes = HEADER_BYTES + (team.rows() * team.ports() * team.slot_bytes) as usize;
        for offset in (0..used_bytes).step_by(size_of::<u64>()) {
            // SAFETY: the word is part of the team's channel.
            unsafe { store_shared(context.local(team.state.add(offset).cast()), 0u64) };
        }
        self.unclaim(self.index_of(&team));
    }

    fn claim(&self, index: usize) -> bool {
        let bit = 1 << (index % 64);
        self.used[index / 64].fetch_or(bit, AcqRel) & bit == 0
    }

    fn unclaim(&self, index: usize) {
        self.used[index / 64].fetch_and(!(1 << (index % 64)), Release);
    }
}

/// Whether the next member of the wanted team wants the same. If that holds on every PE, it holds
/// around each team.
unsafe fn neighbour_agrees(
    context: &Context<impl Transport>,
    parent: &Team,
    wanted: Option<PeSet>,
    rank: Option<u32>,
) -> Result<bool, Fault> {
    let bits = wanted.map_or(0, PeSet::to_bits);
    let note = parent.note().cast::<u64>();
    // SAFETY: the parent has a channel, and the wanted PEs are its members.
    unsafe {
        store_shared(context.local(note), bits);
        context.rendezvous(Thread, parent, Operation::Split, 0)?;
        let Some(set) = wanted else { return Ok(false) };
        Ok(context.g(note, set.pe(rank.map_or(0, |rank| (rank + 1) % set.size())))? == bits)
    }
}
