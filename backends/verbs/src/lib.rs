//! Connection set-up for InfiniBand and RoCE, for the backends that use verbs.
//!
//! A backend lists the `Candidate` ports that the user's [`Wishes`] allow, and opens one as a
//! `Port`. Queues, queue pairs and regions are made on that, and each keeps alive what it uses. How
//! PEs exchange their [`Address`]es and queue pair numbers is up to the backend.
//!
//! Without the feature `ibverbs`, which links libibverbs, this crate has only the rules of choice.

mod address;
#[cfg(feature = "ibverbs")]
mod call;
#[cfg(feature = "ibverbs")]
mod candidate;
mod choice;
#[cfg(feature = "ibverbs")]
mod connection;
#[cfg(feature = "ibverbs")]
mod port;
#[cfg(feature = "ibverbs")]
mod queue_pair;
#[cfg(feature = "ibverbs")]
mod queues;
mod topology;

use std::fmt::Display;
use std::io;

pub use address::Address;
pub use choice::{Gid, GidKind, HCA_LIST, USE_HCA, Wishes};
pub use topology::{Distance, Driver};
#[cfg(feature = "ibverbs")]
pub use {
    call::{Owned, check},
    candidate::Candidate,
    connection::{Destination, Transition},
    ibverbs_sys as sys,
    port::{Access, Port, Region},
    queue_pair::{Kind, Path, QueuePair, Work},
    queues::{Completion, CompletionQueue, SharedReceiveQueue, Span},
};

/// Why set-up or an operation failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what the fields are")]
pub enum Error {
    #[error("there is no InfiniBand or RoCE device; see `ibv_devinfo`")]
    NoDevice,
    #[error("no port can be used ({0})")]
    NoPort(String),
    #[error("{port} has no GID; give its network interface an address")]
    NoGid { port: String },
    #[error("{call} failed on {port}: {reason}{}", hint(reason))]
    Call { call: &'static str, port: String, reason: io::Error },
    #[error("an operation failed with status {status} ({meaning}), vendor code {vendor:#x}")]
    Completion { status: u32, meaning: String, vendor: u32 },
    #[error("one port is InfiniBand and the other RoCE; set {HCA_LIST}")]
    MixedLinks,
    #[error("no answer came in {seconds} s; if the ports are on different fabrics, set {HCA_LIST}")]
    NoAnswer { seconds: u64 },
}

fn hint(reason: &io::Error) -> &'static str {
    if reason.kind() == io::ErrorKind::OutOfMemory { "; see `ulimit -l`" } else { "" }
}

impl Error {
    /// The completion's status, or else the system's error number negated, or else zero.
    pub fn code(&self) -> i32 {
        match self {
            Self::Completion { status, .. } => *status as i32,
            Self::Call { reason, .. } => -reason.raw_os_error().unwrap_or(0),
            _ => 0,
        }
    }

    /// The error as a sentence that names the PE and the port at each end.
    pub fn between(&self, ours: (u32, &Address), theirs: (u32, &Address)) -> String {
        unreachable(ours, theirs, self)
    }
}

/// A sentence that names the PE and the port at each end, and says `why` one cannot reach the other.
pub fn unreachable(ours: (u32, &Address), theirs: (u32, &Address), why: &dyn Display) -> String {
    format!("PE {} on {} cannot reach PE {} on {}: {why}", ours.0, ours.1, theirs.0, theirs.1)
}
