//! What PEs and the registrar say to each other.

use std::net::SocketAddr;

use oxshmem_core::{Cause, Fault};

use super::codec::{Wire, wire};
use super::id::{Digest, Nonce};
use crate::Error;

wire! {
    /// How to reach a PE.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    struct Contact {
        pe: u32,
        /// Equal for PEs that share a node.
        node: Nonce,
        unix_name: Nonce,
        address: SocketAddr,
    }
}

wire! {
    /// Who takes part in an exchange.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    enum Scope {
        0 Job,
        1 Node,
    }
}

wire! {
    /// How many exchanges a PE has finished in each scope.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    struct Rounds {
        job: u64,
        node: u64,
    }
}

impl Rounds {
    /// Those of a PE that is known to be gone only because it does not answer.
    pub const UNKNOWN: Self = Self { job: u64::MAX, node: u64::MAX };

    pub fn of(self, scope: Scope) -> u64 {
        match scope {
            Scope::Job => self.job,
            Scope::Node => self.node,
        }
    }
}

wire! {
    /// One PE's offer in an exchange.
    #[derive(Clone, Debug, PartialEq, Eq)]
    struct Part {
        rank: u32,
        /// What the PE believes the exchange is.
        step: u64,
        bytes: Vec<u8>,
    }
}

/// The parts in `joined` in rank order, if there is one for each of `size` ranks.
pub(super) fn split_parts(mut joined: &[u8], size: usize) -> Option<Vec<Part>> {
    let mut parts = Vec::new();
    while !joined.is_empty() && parts.len() < size {
        parts.push(Part::take(&mut joined)?);
    }
    parts.sort_unstable_by_key(|part| part.rank);
    (joined.is_empty() && parts.iter().map(|part| part.rank as usize).eq(0..size)).then_some(parts)
}

wire! {
    /// Why the job cannot go on.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    enum Trouble {
        0 Fault { fault: Fault },
        1 DuplicateRank { pe: u32 },
        2 SizesDiffer { pe: u32, size: u32, first_pe: u32, first_size: u32 },
        3 Missing { lowest: u32, count: u32 },
        4 MakerEnded,
        5 TooLarge { pe: u32 },
    }
}

impl Trouble {
    pub fn new(cause: Cause, pe: u32, detail: i32) -> Self {
        Self::Fault { fault: Fault::new(cause, pe, detail) }
    }

    /// Whether a call to a PE failed with `error` because nobody, or a stranger, is at its address.
    pub fn shows_end(error: &std::io::Error) -> bool {
        error.kind() == std::io::ErrorKind::PermissionDenied
            || Self::lost(0, error) == Self::new(Cause::Left, 0, 0)
    }

    /// The connection to `pe` failed with `error`.
    pub fn lost(pe: u32, error: &std::io::Error) -> Self {
        use std::io::ErrorKind::*;
        match error.kind() {
            UnexpectedEof | ConnectionRefused | ConnectionReset | BrokenPipe => {
                Self::new(Cause::Left, pe, 0)
            }
            _ => Self::new(Cause::Unreachable, pe, error.raw_os_error().unwrap_or(0)),
        }
    }
}

impl From<Trouble> for Error {
    fn from(trouble: Trouble) -> Self {
        match trouble {
            Trouble::Fault { fault } => Self::Fault(fault),
            Trouble::DuplicateRank { pe } => Self::DuplicateRank(pe),
            Trouble::SizesDiffer { pe, size, first_pe, first_size } => {
                Self::SizesDiffer { pes: [first_pe, pe], sizes: [first_size, size] }
            }
            Trouble::Missing { lowest, count } => Self::Missing { lowest, count },
            Trouble::MakerEnded => Self::MakerEnded,
            Trouble::TooLarge { .. } => Self::TooLarge,
        }
    }
}

wire! {
    #[derive(Clone, Debug, PartialEq, Eq)]
    enum Message {
        /// A caller's first message.
        0 Hello { nonce: Nonce },
        /// The listener's proof, and its own nonce.
        1 Challenge { nonce: Nonce, proof: Digest },
        /// The caller's proof. Its request follows.
        2 Proof { proof: Digest },

        /// Asks the registrar for a place. A timeout of zero is none.
        3 Register { contact: Contact, size: u32, timeout_ms: u64 },
        /// The caller is the root of the job's tree, and keeps this link until all have come.
        4 First,
        /// The caller's position in the job's tree. It answers once it has reached its parent.
        5 Seat { position: u32, parent: Contact },

        /// Asks to be a child in a tree.
        6 Child { pe: u32, scope: Scope },
        /// Asks for a link of the ring that forms once a PE has left.
        7 Predecessor { pe: u32 },
        /// Confirms a link between PEs, whose ends from now on say when they leave.
        8 Welcome,

        /// The parts of a subtree, one after another. It may carry a descriptor.
        9 Up { parts: Vec<u8> },
        /// The parts of all. It may carry a descriptor.
        10 Down { parts: Vec<u8> },
        11 Gone { pe: u32, rounds: Rounds },
        12 Failed { trouble: Trouble },

        /// Asks for a PE's notice, and hangs up once it has that.
        13 Enquiry { pe: u32 },
        14 Notice { bytes: Vec<u8> },
        /// The PE waits in its last finalize. That holds until the job's exchange `round` ends.
        15 Leaving { pe: u32, round: u64 },
    }
}

#[cfg(test)]
mod tests {
    use super::super::place::Arrival;
    use super::*;

    fn samples() -> Vec<Message> {
        let contact = |address: &str| Contact {
            pe: 3,
            node: [1; 16],
            unix_name: [2; 16],
            address: address.parse().unwrap(),
        };
        let part = |rank| Part { rank, step: 0, bytes: vec![9; rank as usize] }.encode();
        vec![
            Message::Challenge { nonce: [4; 16], proof: [5; 32] },
            Message::Register { contact: contact("127.0.0.1:9"), size: 8, timeout_ms: 7 },
            Message::Seat { position: 2, parent: contact("[::1]:9") },
            Message::Child { pe: 1, scope: Scope::Node },
            Message::Up { parts: [part(1), part(0), part(2)].concat() },
            Message::Gone { pe: 5, rounds: Rounds { job: 1, node: 2 } },
            Message::Failed { trouble: Trouble::new(Cause::Killed, 2, 9) },
            Message::Failed { trouble: Trouble::Missing { lowest: 1, count: 2 } },
        ]
    }

    #[test]
    fn messages_survive_and_their_prefixes_are_refused() {
        for message in samples() {
            let bytes = message.encode();
            assert_eq!(Message::decode(&bytes), Some(message));
            assert!((0..bytes.len()).all(|len| Message::decode(&bytes[..len]).is_none()));
        }
    }

    #[test]
    fn damaged_bytes_are_refused_or_mean_exactly_one_value() {
        let (mut random, samples) = (fastrand::Rng::with_seed(5), samples());
        let mut accepted = 0;
        for _ in 0..50_000 {
            let mut bytes = samples[random.usize(..samples.len())].encode();
            for _ in 0..random.usize(1..4) {
                let at = random.usize(..bytes.len());
                match random.u8(..4) {
                    0 => bytes.insert(at, random.u8(..)),
                    1 => bytes.truncate(at + 1),
                    2 => bytes[at] = 0xff,
                    _ => bytes[at] = random.u8(..16),
                }
            }
            if let Some(arrival) = Arrival::decode(&bytes) {
                assert_eq!(arrival.encode(), bytes);
            }
            let Some(message) = Message::decode(&bytes) else { continue };
            accepted += 1;
            assert_eq!(message.encode(), bytes);
            if let Message::Up { parts } = message {
                assert!(split_parts(&parts, 3).is_none_or(|parts| parts.len() == 3));
            }
        }
        assert!((1000..49_000).contains(&accepted), "{accepted}");
    }
}
