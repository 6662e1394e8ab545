//! Broadcom Thor. Fields are little-endian. The ring has any number of slots, so an entry's three
//! may wrap around its end.

use oxshmem_core::{AtomicOp, NicStatus};

use super::{Abilities, Encoding, Notice, Position, Report, SLOT_BYTES, little};
use crate::counter::{Spot, Wrapped};
use crate::{Action, Place, Rings, Work};

const SLOTS: u32 = 3;
const WRITE: u32 = 0x04;
const READ: u32 = 0x06;
const COMPARE_SWAP: u32 = 0x08;
const FETCH_ADD: u32 = 0x0b;
const WANTS_COMPLETION: u32 = 0x01 << 8;
const IS_INLINE: u32 = 0x10 << 8;
const PSN_PERIOD: u64 = 1 << 24;

const SEND_QUEUE: u32 = 0 << 28;
const COMPLETION_QUEUE: u32 = 4 << 28;
const DOORBELL_IS_VALID: u32 = 1 << 26;

const REQUEST: u8 = 0x0;
const TERMINAL: u8 = 0xe;

#[derive(Clone, Copy)]
pub(crate) struct Bnxt;

#[inline(always)]
fn first_slot(rings: &Rings, ticket: u64) -> Spot {
    Spot::of(ticket * u64::from(SLOTS), rings.send_bytes / SLOT_BYTES)
}

#[inline(always)]
fn doorbell(kind: u32, number: u32, spot: Spot) -> u64 {
    little(
        spot.index | u32::from(spot.is_odd_lap) << 24,
        kind | DOORBELL_IS_VALID | number & 0xf_ffff,
    )
}

impl Encoding for Bnxt {
    #[inline(always)]
    fn abilities(self) -> Abilities {
        Abilities {
            slots: SLOTS,
            inline_bytes: SLOT_BYTES,
            has_every_atomic: false,
            reads_ahead: false,
            has_packet_table: true,
        }
    }

    #[inline(always)]
    fn entry(self, _: &Rings, work: &Work, position: Position) -> [u64; 8] {
        let common = SLOTS << 16 | if position.is_signalled { WANTS_COMPLETION } else { 0 };
        let (remote, bytes) = (work.remote, work.bytes);
        let buffer = |local: Place| [local.address, little(local.key, bytes)];
        let (kind, [a, b]) = match work.action {
            Action::Write(local) => (WRITE, buffer(local)),
            Action::Read(local) => (READ, buffer(local)),
            Action::Inline([a, b, ..]) => (WRITE | IS_INLINE, [a, b]),
            Action::Atomic(op, result) => {
                let (kind, value, expected) = match op {
                    AtomicOp::CompareSwap { expected, new } => (COMPARE_SWAP, new, expected),
                    AtomicOp::Add(value) => (FETCH_ADD, value, 0),
                    _ => oxshmem_core::arch::trap(),
                };
                let [a, b] = buffer(result);
                return [
                    little(common | kind, remote.key),
                    remote.address,
                    value,
                    expected,
                    a,
                    b,
                    0,
                    0,
                ];
            }
        };
        [(common | kind).into(), bytes.into(), remote.address, remote.key.into(), a, b, 0, 0]
    }

    #[inline(always)]
    fn packet_row(self, rings: &Rings, ticket: u64, first_packet: u32, packets: u32) -> u64 {
        let psn = |packet: u32| Wrapped::of(packet.into(), PSN_PERIOD).remainder();
        u64::from(first_slot(rings, ticket).index) << 48
            | psn(first_packet.wrapping_add(packets)) << 24
            | psn(first_packet)
    }

    #[inline(always)]
    fn doorbell(self, rings: &Rings, end: u64, _: u64) -> u64 {
        doorbell(SEND_QUEUE, rings.number, first_slot(rings, end))
    }

    #[inline(always)]
    fn report_offsets(self, _: &Rings) -> [u32; 2] {
        [24, 8]
    }

    #[inline(always)]
    fn report(self, rings: &Rings, [header, count]: [u64; 2], is_odd_lap: bool) -> Report {
        let [flags, status, ..] = header.to_le_bytes();
        if (flags & 1 == 1) == is_odd_lap {
            return Report::Nothing;
        }
        Report::Failed(match (flags >> 1 & 0xf, status) {
            // It counts entries, but wraps at the number of slots.
            (REQUEST, 0x00) => {
                let slots = rings.send_bytes / SLOT_BYTES;
                return Report::Complete(Wrapped::of(count & 0xffff, slots.into()));
            }
            (REQUEST, 0x01) => NicStatus::BadResponse,
            (REQUEST, 0x02) => NicStatus::LocalLength,
            (REQUEST, 0x03) => NicStatus::LocalOperation,
            (REQUEST, 0x04) => NicStatus::LocalProtection,
            (REQUEST, 0x05) => NicStatus::Bind,
            (REQUEST, 0x06) => NicStatus::RemoteInvalidRequest,
            (REQUEST, 0x07) => NicStatus::RemoteAccess,
            (REQUEST, 0x08) => NicStatus::RemoteOperation,
            (REQUEST, 0x09) => NicStatus::ReceiverNotReady,
            (REQUEST, 0x0a) => NicStatus::RetriesExceeded,
            (REQUEST, 0x0b) | (TERMINAL, _) => NicStatus::Flushed,
            _ => NicStatus::General,
        })
    }

    #[inline(always)]
    fn acknowledgement(self, rings: &Rings, consumed: u64) -> Notice {
        let spot = Spot::of(consumed, rings.completion_entries);
        Notice::Register(doorbell(COMPLETION_QUEUE, rings.completion_number, spot))
    }
}
