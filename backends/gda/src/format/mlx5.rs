//! NVIDIA ConnectX. Fields are big-endian, and an entry is a chain of 16-byte segments.

use oxshmem_core::{AtomicOp, NicStatus};

use super::{Abilities, Encoding, Notice, Position, Report, big, little};
use crate::counter::Wrapped;
use crate::{Action, Place, Rings, Work};

const NOP: u32 = 0x00;
const WRITE: u32 = 0x08;
const READ: u32 = 0x10;
const COMPARE_SWAP: u32 = 0x11;
const FETCH_ADD: u32 = 0x12;
const MASKED_COMPARE_SWAP: u32 = 0x14;
const MASKED_FETCH_ADD: u32 = 0x15;
/// The opcode modifiers that give a masked atomic's size.
const OF_4_BYTES: u32 = 0x08 << 24;
const OF_8_BYTES: u32 = 0x09 << 24;
const WANTS_COMPLETION: u32 = 0x08;
const IS_INLINE: u32 = 1 << 31;
/// Entries are numbered in 16 bits, and completions in 24.
const ENTRY_PERIOD: u64 = 1 << 16;
const COMPLETION_PERIOD: u64 = 1 << 24;

const REQUEST_DONE: u8 = 0;
const REQUEST_FAILED: u8 = 13;
const NEVER_WRITTEN: u8 = 15;

#[derive(Clone, Copy)]
pub(crate) struct Mlx5;

/// The two forms that between them make every update.
enum Masked {
    /// No carry leaves a bit that is set in `boundaries`.
    Add { value: u64, boundaries: u64 },
    /// If the `compared` bits equal those of `expected`, the `swapped` bits become those of `new`.
    Swap { new: u64, expected: u64, swapped: u64, compared: u64 },
}

impl Masked {
    #[inline(always)]
    fn of(op: AtomicOp<u64>) -> Self {
        let set = |new, swapped| Self::Swap { new, expected: 0, swapped, compared: 0 };
        match op {
            AtomicOp::Fetch => Self::Add { value: 0, boundaries: 0 },
            AtomicOp::Add(value) => Self::Add { value, boundaries: 0 },
            AtomicOp::Xor(value) => Self::Add { value, boundaries: u64::MAX },
            AtomicOp::Swap(value) => set(value, u64::MAX),
            AtomicOp::And(value) => set(value, !value),
            AtomicOp::Or(value) => set(value, value),
            AtomicOp::CompareSwap { expected, new } => {
                Self::Swap { new, expected, swapped: u64::MAX, compared: u64::MAX }
            }
        }
    }
}

#[inline(always)]
fn data_segment(local: Place, bytes: u32) -> [u64; 2] {
    [big(bytes, local.key), local.address.to_be()]
}

/// The opcode, and the one segment of operands, or the first of two.
#[inline(always)]
fn operands(op: AtomicOp<u64>, bytes: u32) -> (u32, [u64; 2]) {
    let narrow = |first: u64, second: u64| big(first as u32, second as u32);
    match (bytes, op, Masked::of(op)) {
        (4, _, Masked::Add { value, boundaries }) => {
            (MASKED_FETCH_ADD | OF_4_BYTES, [narrow(value, boundaries), 0])
        }
        (4, _, Masked::Swap { new, expected, swapped, compared }) => {
            (MASKED_COMPARE_SWAP | OF_4_BYTES, [narrow(new, expected), narrow(swapped, compared)])
        }
        (_, AtomicOp::Add(value), _) => (FETCH_ADD, [value.to_be(), 0]),
        (_, AtomicOp::CompareSwap { expected, new }, _) => {
            (COMPARE_SWAP, [new.to_be(), expected.to_be()])
        }
        (_, _, Masked::Add { value, boundaries }) => {
            (MASKED_FETCH_ADD | OF_8_BYTES, [value.to_be(), boundaries.to_be()])
        }
        (_, _, Masked::Swap { new, expected, .. }) => {
            (MASKED_COMPARE_SWAP | OF_8_BYTES, [new.to_be(), expected.to_be()])
        }
    }
}

impl Encoding for Mlx5 {
    #[inline(always)]
    fn abilities(self) -> Abilities {
        Abilities {
            slots: 4,
            inline_bytes: 28,
            has_every_atomic: true,
            reads_ahead: false,
            has_packet_table: false,
        }
    }

    /// A masked swap of 8 bytes runs on into a second entry. A completion names only the first
    /// entry of its work, so a no-op follows and gets the completion.
    #[inline(always)]
    fn span(self, work: &Work) -> u32 {
        use AtomicOp::{And, Or, Swap};
        match work.action {
            Action::Atomic(Swap(_) | And(_) | Or(_), _) if work.bytes == 8 => 3,
            _ => 1,
        }
    }

    #[inline(always)]
    fn entry(self, rings: &Rings, work: &Work, position: Position) -> [u64; 8] {
        let index = Wrapped::of(position.ticket, ENTRY_PERIOD).remainder() as u32;
        let flags = if position.is_signalled { WANTS_COMPLETION } else { 0 };
        let control = |opcode, segments| {
            [big(opcode | index << 8, rings.number << 8 | segments), big(flags, 0)]
        };
        let (opcode, segments, [a, b], [c, d]) = match work.action {
            Action::Write(local) => (WRITE, 3, data_segment(local, work.bytes), [0; 2]),
            Action::Read(local) => (READ, 3, data_segment(local, work.bytes), [0; 2]),
            Action::Inline(data) => {
                let length = (IS_INLINE | work.bytes).to_be();
                let after = |word: usize| data[word] >> 32 | data[word + 1] << 32;
                let first = [little(length, data[0] as u32), after(0)];
                (WRITE, 2 + (4 + work.bytes).div_ceil(16), first, [after(1), after(2)])
            }
            Action::Atomic(op, result) => {
                let ((opcode, first), data) =
                    (operands(op, work.bytes), data_segment(result, work.bytes));
                match (position.part, Masked::of(op)) {
                    (0, Masked::Swap { swapped, compared, .. }) if self.span(work) > 1 => {
                        (opcode, 5, first, [swapped.to_be(), compared.to_be()])
                    }
                    (0, _) => (opcode, 4, first, data),
                    (1, _) => return [data[0], data[1], 0, 0, 0, 0, 0, 0],
                    _ => return [control(NOP, 1)[0], control(NOP, 1)[1], 0, 0, 0, 0, 0, 0],
                }
            }
        };
        let [header, flags] = control(opcode, segments);
        [header, flags, work.remote.address.to_be(), big(work.remote.key, 0), a, b, c, d]
    }

    #[inline(always)]
    fn record(self, end: u64) -> Option<u32> {
        Some((Wrapped::of(end, ENTRY_PERIOD).remainder() as u32).to_be())
    }

    #[inline(always)]
    fn doorbell(self, _: &Rings, _: u64, last_header: u64) -> u64 {
        last_header
    }

    #[inline(always)]
    fn report_offsets(self, rings: &Rings) -> [u32; 2] {
        [rings.completion_bytes - 8, rings.completion_bytes - 16]
    }

    #[inline(always)]
    fn report(self, _: &Rings, [last, before]: [u64; 2], is_odd_lap: bool) -> Report {
        let ([.., high, low, _, kind], [.., syndrome]) = (last.to_le_bytes(), before.to_le_bytes());
        match kind >> 4 {
            NEVER_WRITTEN => Report::Nothing,
            _ if (kind & 1 == 1) != is_odd_lap => Report::Nothing,
            REQUEST_DONE => {
                let index = u16::from_be_bytes([high, low]);
                Report::Complete(Wrapped::of(u64::from(index) + 1, ENTRY_PERIOD))
            }
            REQUEST_FAILED => Report::Failed(match syndrome {
                0x01 => NicStatus::LocalLength,
                0x02 => NicStatus::LocalOperation,
                0x04 => NicStatus::LocalProtection,
                0x05 => NicStatus::Flushed,
                0x06 => NicStatus::Bind,
                0x10 => NicStatus::BadResponse,
                0x11 => NicStatus::LocalAccess,
                0x12 => NicStatus::RemoteInvalidRequest,
                0x13 => NicStatus::RemoteAccess,
                0x14 => NicStatus::RemoteOperation,
                0x15 => NicStatus::RetriesExceeded,
                0x16 => NicStatus::ReceiverNotReady,
                0x22 => NicStatus::RemoteAbort,
                _ => NicStatus::General,
            }),
            _ => Report::Failed(NicStatus::General),
        }
    }

    #[inline(always)]
    fn acknowledgement(self, _: &Rings, consumed: u64) -> Notice {
        Notice::Record((Wrapped::of(consumed, COMPLETION_PERIOD).remainder() as u32).to_be())
    }
}
