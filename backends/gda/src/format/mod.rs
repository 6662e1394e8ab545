//! Each vendor's work entries, doorbells and completions, as pure functions on 8-byte words.

#[cfg(feature = "bnxt")]
mod bnxt;
#[cfg(feature = "ionic")]
mod ionic;
#[cfg(feature = "mlx5")]
mod mlx5;

use enum_dispatch::enum_dispatch;
use oxshmem_core::NicStatus;

use crate::counter::Wrapped;
use crate::{Provider, Rings, Work};

/// Send rings are written in slots of this size.
pub(crate) const SLOT_BYTES: u32 = 16;

/// What the engine needs to know of a format.
#[derive(Clone, Copy)]
pub(crate) struct Abilities {
    /// The slots of an entry, up to 4.
    pub slots: u32,
    pub inline_bytes: u32,
    /// Whether the NIC has every update, on 4 and on 8 bytes, and returns 4 bytes big-endian. If
    /// not, its atomics must be atomic with processors' stores too.
    pub has_every_atomic: bool,
    /// Whether the NIC may take an entry as whole once it sees the first slot, doorbell or not.
    pub reads_ahead: bool,
    /// Whether the NIC finds what to send again in a table of each entry's packets.
    pub has_packet_table: bool,
}

/// One entry's place in its queue.
#[derive(Clone, Copy)]
pub(crate) struct Position {
    pub ticket: u64,
    /// Its number among the entries of its work.
    pub part: u32,
    /// Whether it is to get a completion.
    pub is_signalled: bool,
}

/// What an entry of the completion ring says.
pub(crate) enum Report {
    /// The NIC has not written it in this lap.
    Nothing,
    /// So many entries are complete.
    Complete(Wrapped),
    Failed(NicStatus),
}

/// A value for the NIC.
pub(crate) enum Notice {
    Record(u32),
    Register(u64),
}

#[enum_dispatch]
pub(crate) trait Encoding: Sized {
    fn abilities(self) -> Abilities;

    /// The number of entries that `work` takes.
    #[inline(always)]
    fn span(self, work: &Work) -> u32 {
        _ = work;
        1
    }

    fn entry(self, rings: &Rings, work: &Work, position: Position) -> [u64; 8];

    /// The word of the packet table for the entry that has `packets` from `first_packet` on.
    #[inline(always)]
    fn packet_row(self, rings: &Rings, ticket: u64, first_packet: u32, packets: u32) -> u64 {
        _ = (rings, ticket, first_packet, packets);
        0
    }

    /// What the doorbell record must hold before the entries up to `end` are announced, if there is one.
    #[inline(always)]
    fn record(self, end: u64) -> Option<u32> {
        _ = end;
        None
    }

    /// What announces the entries up to `end`, the last of which starts with `last_header`.
    fn doorbell(self, rings: &Rings, end: u64, last_header: u64) -> u64;

    /// The offsets of the two words of a completion that matter. The first tells if it is written.
    fn report_offsets(self, rings: &Rings) -> [u32; 2];

    fn report(self, rings: &Rings, words: [u64; 2], is_odd_lap: bool) -> Report;

    /// What lets the NIC write over the first `consumed` completions.
    fn acknowledgement(self, rings: &Rings, consumed: u64) -> Notice;
}

#[enum_dispatch(Encoding)]
#[derive(Clone, Copy)]
pub(crate) enum Format {
    #[cfg(feature = "mlx5")]
    Mlx5(mlx5::Mlx5),
    #[cfg(feature = "bnxt")]
    Bnxt(bnxt::Bnxt),
    #[cfg(feature = "ionic")]
    Ionic(ionic::Ionic),
}

impl Format {
    /// A link is only made for a provider that [is built](Provider::is_built).
    #[inline(always)]
    pub fn of(provider: Provider) -> Self {
        match provider {
            #[cfg(feature = "mlx5")]
            Provider::Mlx5 => mlx5::Mlx5.into(),
            #[cfg(feature = "bnxt")]
            Provider::Bnxt => bnxt::Bnxt.into(),
            #[cfg(feature = "ionic")]
            Provider::Ionic => ionic::Ionic.into(),
            #[allow(unreachable_patterns)]
            _ => oxshmem_core::arch::trap(),
        }
    }
}

/// The word that has `first` and then `second` in memory, both little-endian.
#[inline(always)]
fn little(first: u32, second: u32) -> u64 {
    u64::from(second) << 32 | u64::from(first)
}

/// The same, both big-endian.
#[inline(always)]
fn big(first: u32, second: u32) -> u64 {
    little(first.to_be(), second.to_be())
}
