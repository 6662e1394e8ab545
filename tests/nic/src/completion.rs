//! Writes completions.

use crate::Format;

/// Why a request fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Status {
    LocalOperation,
    LocalProtection,
    Flushed,
    RemoteInvalidRequest,
    RemoteAccess,
    RetriesExceeded,
}

impl Status {
    pub(crate) fn code(self, format: Format) -> u8 {
        let by_format = match self {
            Self::LocalOperation => [0x02, 3, 2],
            Self::LocalProtection => [0x04, 4, 3],
            Self::Flushed => [0x05, 11, 4],
            Self::RemoteInvalidRequest => [0x12, 6, 8],
            Self::RemoteAccess => [0x13, 7, 9],
            Self::RetriesExceeded => [0x15, 10, 11],
        };
        by_format[format as usize]
    }
}

/// One entry of a completion ring.
#[derive(Clone, Copy, Debug)]
pub struct Completion {
    /// The queue pair's number.
    pub queue: u32,
    /// The size of its send ring.
    pub send_bytes: u64,
    /// The number of entries before the one that completes.
    pub entry: u64,
    /// The times that the completion ring has been filled.
    pub lap: u64,
    /// The vendor's code, if the request failed.
    pub error: Option<u8>,
}

impl Completion {
    /// Its bytes. The last 8 say that it is there.
    pub fn bytes(self, format: Format) -> Vec<u8> {
        let mut bytes = vec![0; format.completion_bytes()];
        let mut put = |at: usize, field: &[u8]| bytes[at..][..field.len()].copy_from_slice(field);
        let (is_odd, code) = ((self.lap % 2) as u8, self.error.unwrap_or(0));
        match format {
            Format::Mlx5 => {
                put(55, &[code]);
                put(56, &self.queue.to_be_bytes());
                put(60, &(self.entry as u16).to_be_bytes());
                put(63, &[is_odd + if self.error.is_some() { 0xd0 } else { 0 }]);
            }
            Format::Bnxt => {
                put(8, &(((self.entry + 1) % (self.send_bytes / 16)) as u16).to_le_bytes());
                put(24, &[1 - is_odd, code]);
            }
            Format::Ionic => {
                put(5, &((self.entry + 1) as u32).to_be_bytes()[1..]);
                put(27, &[code]);
                put(28, &self.queue.to_be_bytes()[1..]);
                put(31, &[0x40 + 1 - is_odd + if self.error.is_some() { 2 } else { 0 }]);
            }
        }
        bytes
    }
}

impl Format {
    /// The size of a completion.
    pub fn completion_bytes(self) -> usize {
        if self == Self::Mlx5 { 64 } else { 32 }
    }
}
