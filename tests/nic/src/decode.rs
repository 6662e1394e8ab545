//! Reads work entries, by the byte offsets of the vendors' structures.

use crate::Format;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Buffer {
    pub address: u64,
    pub key: u32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Change {
    /// No carry leaves a bit that is set in `boundaries`.
    Add {
        value: u64,
        boundaries: u64,
    },
    Swap {
        new: u64,
        expected: u64,
        swap_mask: u64,
        compare_mask: u64,
    },
}

impl Change {
    fn add(value: u64) -> Self {
        Self::Add { value, boundaries: 0 }
    }

    fn compare_swap(new: u64, expected: u64) -> Self {
        Self::Swap { new, expected, swap_mask: u64::MAX, compare_mask: u64::MAX }
    }

    pub fn apply(self, old: u64) -> u64 {
        match self {
            Self::Add { value, boundaries } => {
                (old & !boundaries).wrapping_add(value & !boundaries) ^ (old ^ value) & boundaries
            }
            Self::Swap { expected, compare_mask, .. } if (old ^ expected) & compare_mask != 0 => {
                old
            }
            Self::Swap { new, swap_mask, .. } => old & !swap_mask | new & swap_mask,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Verb {
    Nothing,
    Write(Buffer),
    Inline(Vec<u8>),
    Read(Buffer),
    Atomic(Change, Buffer),
}

#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub verb: Verb,
    pub remote: Buffer,
    pub bytes: usize,
    pub is_signalled: bool,
    /// What it takes of the ring.
    pub ring_bytes: u64,
}

/// What an entry must say of itself.
pub(crate) struct Expected {
    pub queue: u32,
    /// The bytes of all earlier entries.
    pub position: u64,
    pub ring_bytes: u64,
}

/// Enough bytes for the longest entry, from the start of one.
pub(crate) struct Entry(pub [u8; 128]);

macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err(format!($($message)*));
        }
    };
}
pub(crate) use require;

impl Entry {
    fn big(&self, at: usize, bytes: usize) -> u64 {
        self.0[at..at + bytes].iter().fold(0, |value, &byte| value << 8 | u64::from(byte))
    }

    fn little(&self, at: usize, bytes: usize) -> u64 {
        self.0[at..at + bytes].iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))
    }

    fn inline(&self, at: usize, bytes: u64, end: usize) -> Result<Verb, String> {
        require!(
            at + bytes as usize <= end.min(128),
            "{bytes} bytes of inline data overflow the entry"
        );
        Ok(Verb::Inline(self.0[at..][..bytes as usize].to_vec()))
    }

    pub fn decode(&self, format: Format, expected: &Expected) -> Result<Request, String> {
        match format {
            Format::Mlx5 => self.mlx5(expected),
            Format::Bnxt => self.bnxt(),
            Format::Ionic => self.ionic(expected),
        }
    }

    fn mlx5(&self, expected: &Expected) -> Result<Request, String> {
        let (modifier, index, opcode, segments) = (self.0[0], self.big(1, 2), self.0[3], self.0[7]);
        require!(index == expected.position / 64 % 65536, "the entry has the index {index}");
        require!(self.big(4, 3) == expected.queue.into(), "the entry is another queue's");
        require!(self.big(8, 8) & !(8 << 32) == 0, "the entry has unknown flags");
        let data = |at| {
            (
                Buffer { key: self.big(at + 4, 4) as u32, address: self.big(at + 8, 8) },
                self.big(at, 4),
            )
        };
        let atomic = |change, at, size| {
            require!(data(at).1 == size, "an atomic of {size} bytes has a result of another size");
            Ok((Verb::Atomic(change, data(at).0), size, at + 16))
        };
        let masked_size = if modifier == 8 { 4 } else { 8 };
        let operand = |index: usize| self.big(32 + index * masked_size, masked_size);
        let (verb, bytes, end) = match (opcode, modifier) {
            (0x00, 0) => (Verb::Nothing, 0, 16),
            (0x08, 0) if self.0[32] & 0x80 != 0 => {
                let bytes = self.big(32, 4) - (1 << 31);
                (self.inline(36, bytes, 16 * usize::from(segments))?, bytes, 36 + bytes as usize)
            }
            (0x08, 0) => (Verb::Write(data(32).0), data(32).1, 48),
            (0x10, 0) => (Verb::Read(data(32).0), data(32).1, 48),
            (0x11, 0) => atomic(Change::compare_swap(operand(0), operand(1)), 48, 8)?,
            (0x12, 0) => atomic(Change::add(operand(0)), 48, 8)?,
            (0x14, 8 | 9) => {
                let [new, expected, swap_mask, compare_mask] = [0, 1, 2, 3].map(operand);
                let change = Change::Swap { new, expected, swap_mask, compare_mask };
                atomic(change, 32 + 4 * masked_size, masked_size as u64)?
            }
            (0x15, 8 | 9) => {
                let change = Change::Add { value: operand(0), boundaries: operand(1) };
                atomic(change, 48, masked_size as u64)?
            }
            _ => return Err(format!("the opcode is {opcode:#x}, with modifier {modifier}")),
        };
        require!(end.div_ceil(16) == segments.into(), "{end} bytes are not {segments} segments");
        Ok(Request {
            verb,
            remote: Buffer { address: self.big(16, 8), key: self.big(24, 4) as u32 },
            bytes: bytes as usize,
            is_signalled: self.0[11] & 8 != 0,
            ring_bytes: end.next_multiple_of(64) as u64,
        })
    }

    fn bnxt(&self) -> Result<Request, String> {
        let [opcode, flags, slots, ..] = self.0;
        require!(
            flags & !0x11 == 0 && slots == 3,
            "the entry has flags {flags:#x} and {slots} slots"
        );
        let buffer = |address, key| Buffer {
            address: self.little(address, 8),
            key: self.little(key, 4) as u32,
        };
        let (local, length, operand) = (buffer(32, 40), self.little(8, 8), self.little(16, 8));
        let (verb, remote, bytes) = match (opcode, flags & 0x10 != 0) {
            (0x04, true) => (self.inline(32, length, 48)?, buffer(16, 24), length),
            (0x04, false) => (Verb::Write(local), buffer(16, 24), length),
            (0x06, false) => (Verb::Read(local), buffer(16, 24), length),
            (0x08, false) => (
                Verb::Atomic(Change::compare_swap(operand, self.little(24, 8)), local),
                buffer(8, 4),
                8,
            ),
            (0x0b, false) => (Verb::Atomic(Change::add(operand), local), buffer(8, 4), 8),
            _ => return Err(format!("the opcode is {opcode:#x}, with flags {flags:#x}")),
        };
        require!(flags & 0x10 != 0 || self.little(44, 4) == bytes, "the buffer has another length");
        Ok(Request {
            verb,
            remote,
            bytes: bytes as usize,
            is_signalled: flags & 1 != 0,
            ring_bytes: 48,
        })
    }

    /// Whether this is an ionic entry of the expected lap.
    pub fn has_colour(&self, expected: &Expected) -> bool {
        (self.big(10, 2) & 0x10 != 0) == (expected.position / expected.ring_bytes).is_multiple_of(2)
    }

    fn ionic(&self, expected: &Expected) -> Result<Request, String> {
        let (index, opcode, buffers, flags) =
            (self.little(0, 8), self.0[8], self.0[9], self.big(10, 2));
        require!(
            index == expected.position % expected.ring_bytes / 64,
            "the entry has the index {index}"
        );
        require!(self.has_colour(expected) && flags & !0x1c == 0, "the entry has flags {flags:#x}");
        let buffer =
            |address, key| Buffer { address: self.big(address, 8), key: self.big(key, 4) as u32 };
        let (length, operand) = (self.big(28, 4), self.big(28, 8));
        let is_whole = self.big(40, 4) == length;
        let (verb, bytes) = match (opcode, flags & 4 != 0, buffers) {
            (0x21, true, 0) => (self.inline(32, length, 64)?, length),
            (0x21, false, 1) if is_whole => (Verb::Write(buffer(32, 44)), length),
            (0x02, false, 1) if is_whole => (Verb::Read(buffer(32, 44)), length),
            (0x04, false, 1) => {
                (Verb::Atomic(Change::compare_swap(operand, self.big(36, 8)), buffer(48, 44)), 8)
            }
            (0x05, false, 1) => (Verb::Atomic(Change::add(operand), buffer(48, 44)), 8),
            _ => return Err(format!("the opcode is {opcode:#x}, with {buffers} buffers")),
        };
        let remote = buffer(16, 24);
        Ok(Request {
            verb,
            remote,
            bytes: bytes as usize,
            is_signalled: flags & 8 != 0,
            ring_bytes: 64,
        })
    }
}
