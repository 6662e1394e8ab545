//! AMD Pensando. Fields are big-endian, but for an entry's own index.

use oxshmem_core::{AtomicOp, NicStatus};

use super::{Abilities, Encoding, Notice, Position, Report, big};
use crate::counter::{Spot, Wrapped};
use crate::{Action, Place, Rings, Work};

const ENTRY_BYTES: u32 = 64;
const WRITE: u32 = 0x21 << 24;
const READ: u32 = 0x02 << 24;
const COMPARE_SWAP: u32 = 0x04 << 24;
const FETCH_ADD: u32 = 0x05 << 24;
const HAS_BUFFER: u32 = 1 << 16;
const IS_INLINE: u32 = 1 << 2;
const WANTS_COMPLETION: u32 = 1 << 3;
const IS_EVEN_LAP: u32 = 1 << 4;

const COLOUR: u32 = 1 << 0;
const HAS_FAILED: u32 = 1 << 1;
/// The kind of completion that counts the messages which the peer has acknowledged.
const MESSAGE_COUNT: u32 = 2;

#[derive(Clone, Copy)]
pub(crate) struct Ionic;

#[inline(always)]
fn spot(rings: &Rings, ticket: u64) -> Spot {
    Spot::of(ticket, rings.send_bytes / ENTRY_BYTES)
}

impl Encoding for Ionic {
    #[inline(always)]
    fn abilities(self) -> Abilities {
        Abilities {
            slots: 4,
            inline_bytes: 32,
            has_every_atomic: false,
            reads_ahead: true,
            has_packet_table: false,
        }
    }

    #[inline(always)]
    fn entry(self, rings: &Rings, work: &Work, position: Position) -> [u64; 8] {
        let (remote, bytes) = (work.remote, work.bytes);
        let buffer = |local: Place| [local.address.to_be(), big(bytes, local.key), 0, 0];
        let (kind, after_key, [a, b, c, d]) = match work.action {
            Action::Write(local) => (WRITE | HAS_BUFFER, bytes, buffer(local)),
            Action::Read(local) => (READ | HAS_BUFFER, bytes, buffer(local)),
            Action::Inline(data) => (WRITE | IS_INLINE, bytes, data),
            Action::Atomic(op, result) => {
                let (kind, value, expected) = match op {
                    AtomicOp::CompareSwap { expected, new } => (COMPARE_SWAP, new, expected),
                    AtomicOp::Add(value) => (FETCH_ADD, value, 0),
                    _ => oxshmem_core::arch::trap(),
                };
                // The operands lie across the words.
                let rest = [
                    big(value as u32, (expected >> 32) as u32),
                    big(expected as u32, result.key),
                    result.address.to_be(),
                    0,
                ];
                (kind | HAS_BUFFER, (value >> 32) as u32, rest)
            }
        };
        let Spot { index, is_odd_lap } = spot(rings, position.ticket);
        let colour = if is_odd_lap { 0 } else { IS_EVEN_LAP };
        let flags = kind | colour | if position.is_signalled { WANTS_COMPLETION } else { 0 };
        [
            index.into(),
            big(flags, 0),
            remote.address.to_be(),
            big(remote.key, after_key),
            a,
            b,
            c,
            d,
        ]
    }

    #[inline(always)]
    fn doorbell(self, rings: &Rings, end: u64, _: u64) -> u64 {
        rings.doorbell_base | u64::from(spot(rings, end).index)
    }

    #[inline(always)]
    fn report_offsets(self, _: &Rings) -> [u32; 2] {
        [24, 0]
    }

    #[inline(always)]
    fn report(self, rings: &Rings, [last, first]: [u64; 2], is_odd_lap: bool) -> Report {
        let (status, flags) = ((u64::from_be(last) >> 32) as u32, u64::from_be(last) as u32);
        if (flags & COLOUR != 0) == is_odd_lap {
            return Report::Nothing;
        }
        if flags & HAS_FAILED == 0 && flags >> 5 & 7 == MESSAGE_COUNT {
            let entries = rings.send_bytes / ENTRY_BYTES;
            return Report::Complete(Wrapped::of(u64::from_be(first), entries.into()));
        }
        Report::Failed(match status {
            _ if flags & HAS_FAILED == 0 => NicStatus::General,
            1 => NicStatus::LocalLength,
            2 => NicStatus::LocalOperation,
            3 => NicStatus::LocalProtection,
            4 => NicStatus::Flushed,
            5 => NicStatus::Bind,
            6 => NicStatus::BadResponse,
            7 => NicStatus::LocalAccess,
            8 => NicStatus::RemoteInvalidRequest,
            9 => NicStatus::RemoteAccess,
            10 => NicStatus::RemoteOperation,
            11 => NicStatus::RetriesExceeded,
            12 => NicStatus::ReceiverNotReady,
            _ => NicStatus::General,
        })
    }

    #[inline(always)]
    fn acknowledgement(self, rings: &Rings, consumed: u64) -> Notice {
        let index = Spot::of(consumed, rings.completion_entries).index;
        Notice::Register(rings.completion_doorbell_base | u64::from(index))
    }
}
