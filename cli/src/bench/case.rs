//! The cases, and what each must leave behind.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::{Result, anyhow};
use clap::ValueEnum;

pub const MOST_MESSAGE_BYTES: usize = 4096;

/// Point-to-point cases go from PE 0 to PE 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Case {
    /// 8-byte stores back to back, and one quiet.
    P,
    /// An 8-byte store and a quiet.
    PQuiet,
    FetchAdd,
    /// Half a round trip of put-with-signal and wait.
    PutSignal,
    /// Half a round trip of send and receive, of up to 4 KiB.
    Message,
    /// On the host each put has its quiet; in a kernel one workgroup puts, with one quiet at the end.
    Put,
    /// As `put`, by one wave.
    PutWave,
    /// As `put`, by up to 256 workgroups.
    PutGrid,
    Get,
    Barrier,
    Broadcast,
    /// A sum of `f32`.
    Allreduce,
    Fcollect,
    Alltoall,
}

/// The bytes that one PE's source holds: small whole numbers as `f32`, so that sums
/// are exact, and new for each measurement, so that stale data is caught.
#[derive(Clone, Copy)]
pub struct Pattern {
    salt: usize,
}

impl Pattern {
    /// The next pattern, which is the same on every PE.
    pub fn fresh() -> Self {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        Self { salt: 1 + MADE.fetch_add(1, Relaxed) % 1000 }
    }

    fn number(self, pe: usize, index: usize) -> f32 {
        ((index.wrapping_mul(2_654_435_761) >> 7) % 1024 + 3 * pe + self.salt) as f32
    }

    fn encode(start: usize, bytes: usize, number: impl Fn(usize) -> f32) -> Vec<u8> {
        let numbers: Vec<f32> = (start / 4..(start + bytes).div_ceil(4)).map(number).collect();
        bytemuck::cast_slice(&numbers)[start % 4..][..bytes].to_vec()
    }

    pub fn source(self, pe: usize, start: usize, bytes: usize) -> Vec<u8> {
        Self::encode(start, bytes, |index| self.number(pe, index))
    }
}

impl Case {
    /// Reads a name in any letter case, with dashes or underscores.
    pub fn parse(text: &str) -> Result<Self> {
        Self::from_str(&text.trim().replace('_', "-"), true).map_err(|_| {
            let names: Vec<_> = Self::value_variants().iter().map(Self::to_string).collect();
            anyhow!("the cases are {}", names.join(", "))
        })
    }

    pub fn needs_gpu(self) -> bool {
        matches!(self, Self::PutWave | Self::PutGrid)
    }

    /// The size nearest to `bytes` that the case can run.
    pub fn size_for(self, bytes: usize) -> usize {
        match self {
            Self::Barrier => 0,
            Self::P | Self::PQuiet | Self::FetchAdd => 8,
            Self::Message => bytes.min(MOST_MESSAGE_BYTES),
            Self::Allreduce => bytes.next_multiple_of(4),
            _ => bytes,
        }
    }

    /// How long the buffers must be.
    pub fn room(self, bytes: usize, n_pes: usize) -> usize {
        if matches!(self, Self::Fcollect | Self::Alltoall) { bytes * n_pes } else { bytes }
    }

    /// How many PEs, from PE 0 on, make calls.
    pub fn callers(self, n_pes: usize) -> usize {
        match self {
            Self::PutSignal | Self::Message => 2,
            Self::Barrier | Self::Broadcast | Self::Allreduce | Self::Fcollect | Self::Alltoall => {
                n_pes
            }
            _ => 1,
        }
    }

    /// What the word on `pe` holds after a batch.
    pub fn expected_word(self, pe: usize, iterations: u64) -> u64 {
        match (self, pe) {
            (Self::P | Self::PQuiet | Self::FetchAdd, 1) | (Self::PutSignal, 0 | 1) => iterations,
            _ => 0,
        }
    }

    /// What the destination on `pe` starts with after a batch.
    pub fn expected_dest(self, pattern: Pattern, pe: usize, n_pes: usize, bytes: usize) -> Vec<u8> {
        let gathered = |start| {
            (0..n_pes).map(|from| pattern.source(from, start, bytes)).collect::<Vec<_>>().concat()
        };
        match (self, pe) {
            (Self::Put | Self::PutWave | Self::PutGrid | Self::PutSignal | Self::Message, 1)
            | (Self::Broadcast, _) => pattern.source(0, 0, bytes),
            (Self::Get | Self::PutSignal | Self::Message, 0) => pattern.source(1, 0, bytes),
            (Self::Allreduce, _) => Pattern::encode(0, bytes, |index| {
                (0..n_pes).map(|from| pattern.number(from, index)).sum()
            }),
            (Self::Fcollect, _) => gathered(0),
            (Self::Alltoall, _) => gathered(pe * bytes),
            _ => Vec::new(),
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().expect("no case is hidden").get_name())
    }
}
