//! The format of messages, as pure functions.
//!
//! A message is a [`Header`] and then [`Record`]s, all in little-endian 8-byte words. A record is
//!
//! | Word | Content |
//! |---|---|
//! | 0 | Bytes 0 to 3: the kind, the space, an atomic's operation and its width. Bytes 4 to 7: the length of the data |
//! | 1 | The offset in the space |
//! | 2... | The data, padded to whole words |

use oxshmem_core::AtomicOp;
pub use oxshmem_core::Update;

const WORD: usize = 8;
/// The size of a [`Header`].
pub const HEADER_BYTES: usize = 4 * WORD;
/// The size of a [`Record`] without its data.
pub const RECORD_BYTES: usize = 2 * WORD;

/// The start of every message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// Shows that the sender has the job's secret.
    pub proof: u64,
    /// The sender.
    pub from: u32,
    /// Whether the sender waits to hear that this message has been applied.
    pub wants_receipt: bool,
    /// Whether the sender is leaving the job.
    pub is_last: bool,
    /// Counts the sender's messages to this receiver, from 1.
    pub number: u64,
    /// How many of the receiver's messages the sender has applied and answered.
    pub receipt: u64,
}

impl Header {
    /// The bytes of this header.
    #[inline]
    pub fn encode(&self) -> [u8; HEADER_BYTES] {
        let flags = u64::from(self.wants_receipt) | u64::from(self.is_last) << 1;
        let mut bytes = [0; HEADER_BYTES];
        write_words(
            &mut bytes,
            [self.proof, u64::from(self.from) | flags << 32, self.number, self.receipt],
        );
        bytes
    }

    /// The header of `message`, and the rest of it.
    #[inline]
    pub fn decode(message: &[u8]) -> Option<(Self, &[u8])> {
        let ([proof, sender, number, receipt], body) = read_words(message)?;
        let (from, flags) = (sender as u32, sender >> 32);
        let (wants_receipt, is_last) = (flags & 1 != 0, flags & 2 != 0);
        (flags < 4).then_some((Self { proof, from, wants_receipt, is_last, number, receipt }, body))
    }
}

/// An address on a PE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// Which of the PE's windows: the host's, or a GPU's.
    pub space: u8,
    /// The distance from the start of that window.
    pub offset: u64,
}

impl Place {
    /// The place `bytes` further on.
    #[inline(always)]
    #[must_use]
    pub fn byte_add(self, bytes: usize) -> Self {
        Self { offset: self.offset.wrapping_add(bytes as u64), ..self }
    }
}

/// The size of an update's operands in a record.
#[inline(always)]
fn operand_bytes(update: Update) -> usize {
    if matches!(update.op, AtomicOp::CompareSwap { .. }) { 2 * WORD } else { WORD }
}

#[inline(always)]
fn read_update(code_and_width: [u8; 2], data: &[u8]) -> Option<Update> {
    let ([value], rest) = read_words(data)?;
    let [expected] = exactly(rest).unwrap_or_default();
    let update = Update::decode([u16::from_le_bytes(code_and_width).into(), value, expected])?;
    (data.len() == operand_bytes(update)).then_some(update)
}

/// A request or an answer. `Data` is the bytes that it carries: when decoded, a slice of the
/// message; for encoding, their number, since the sender copies them in from wherever they lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record<Data> {
    /// Write these bytes.
    Put(Place, Data),
    /// Answer with this many bytes.
    Get(Place, u64),
    /// Apply this update.
    Post(Place, Update),
    /// Apply this update, and answer with the earlier value as 8 bytes.
    Fetch(Place, Update),
    /// The next bytes of the answer to the oldest get or fetch that lacks some.
    Answer(Data),
    /// Say how RDMA reaches the segment that holds this place.
    Locate(Place),
    /// A segment's start, its length, and the network's address and key for it if it has them.
    Located(Place, u64, Option<[u64; 2]>),
}

impl Record<usize> {
    /// The size of the encoded record, with its data.
    #[inline(always)]
    pub fn bytes(&self) -> usize {
        RECORD_BYTES + self.data_bytes().next_multiple_of(WORD)
    }

    #[inline(always)]
    fn data_bytes(&self) -> usize {
        match *self {
            Self::Put(_, bytes) | Self::Answer(bytes) => bytes,
            Self::Post(_, update) | Self::Fetch(_, update) => operand_bytes(update),
            Self::Locate(_) => 0,
            Self::Get(..) | Self::Located(_, _, None) => WORD,
            Self::Located(_, _, Some(_)) => 3 * WORD,
        }
    }

    /// Writes the record to `out`, which has [`Record::bytes`] bytes, and returns the part of it
    /// that is for the data of a put or an answer.
    #[inline(always)]
    pub fn encode<'a>(&self, out: &'a mut [u8]) -> &'a mut [u8] {
        let (head, data) = out.split_at_mut(RECORD_BYTES);
        let mut atomic = |kind, place, update: Update| {
            let [code_and_width, operands @ ..] = update.encode();
            write_words(data, operands);
            (kind, place, (code_and_width as u16).to_le_bytes())
        };
        let (kind, place, [code, width]) = match *self {
            Self::Put(place, _) => (1, place, [0; 2]),
            Self::Get(place, bytes) => {
                write_words(data, [bytes]);
                (2, place, [0; 2])
            }
            Self::Post(place, update) => atomic(3, place, update),
            Self::Fetch(place, update) => atomic(4, place, update),
            Self::Answer(_) => (5, Place { space: 0, offset: 0 }, [0; 2]),
            Self::Locate(place) => (6, place, [0; 2]),
            Self::Located(place, bytes, key) => {
                let [address, key] = key.unwrap_or_default();
                write_words(data, [bytes, address, key]);
                (7, place, [0; 2])
            }
        };
        let what = u32::from_le_bytes([kind, place.space, code, width]);
        write_words(head, [u64::from(what) | (self.data_bytes() as u64) << 32, place.offset]);
        &mut data[..self.data_bytes()]
    }
}

impl<'a> Record<&'a [u8]> {
    /// The first record of `body` and the rest of it, unless it is malformed.
    #[inline(always)]
    pub fn decode(body: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let ([what, offset], rest) = read_words(body)?;
        let ([kind, space, code, width], bytes) = ((what as u32).to_le_bytes(), what >> 32);
        let (padded, rest) = rest.split_at_checked((bytes as usize).next_multiple_of(WORD))?;
        let (place, data) = (Place { space, offset }, &padded[..bytes as usize]);
        let record = match kind {
            1 => Self::Put(place, data),
            2 => Self::Get(place, exactly::<1>(data)?[0]),
            3 => Self::Post(place, read_update([code, width], data)?),
            4 => Self::Fetch(place, read_update([code, width], data)?),
            5 => Self::Answer(data),
            6 => Self::Locate(place),
            7 => match read_words(data)? {
                ([bytes], []) => Self::Located(place, bytes, None),
                ([bytes], key) => Self::Located(place, bytes, Some(exactly(key)?)),
            },
            _ => return None,
        };
        Some((record, rest))
    }
}

/// Writes as many of `words` as fit.
#[inline(always)]
fn write_words<const N: usize>(out: &mut [u8], words: [u64; N]) {
    for (slot, word) in out.as_chunks_mut().0.iter_mut().zip(words) {
        *slot = word.to_le_bytes();
    }
}

#[inline(always)]
fn read_words<const N: usize>(bytes: &[u8]) -> Option<([u64; N], &[u8])> {
    let (head, rest) = bytes.split_at_checked(N * WORD)?;
    Some((head.as_chunks().0.first_chunk()?.map(u64::from_le_bytes), rest))
}

#[inline(always)]
fn exactly<const N: usize>(bytes: &[u8]) -> Option<[u64; N]> {
    read_words(bytes).and_then(|(words, rest)| rest.is_empty().then_some(words))
}
