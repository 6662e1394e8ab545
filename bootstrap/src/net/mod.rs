//! Start-up from a unique ID, with no launcher.
//!
//! The ID names a [`registrar`], which numbers PEs as they arrive and tells each its parent in a
//! tree. So nobody holds more than a few connections, and a PE is watched from its arrival. Parts of
//! an exchange go up the tree and the whole comes down. In a job of several nodes, the PEs of each
//! node form a second tree, of Unix sockets, which carries descriptors.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use crate::{Bootstrap, Error, MAX_JOB_PES, cannot};

mod codec;
mod handshake;
mod id;
mod interface;
mod link;
mod member;
mod mesh;
mod message;
mod place;
mod process;
mod registrar;
mod service;

pub use id::UniqueId;
pub(crate) use id::fingerprint;
pub use interface::Family;
pub use link::CUT_LINK_TIME;
pub(crate) use process::{on_exit, spawn_named};

/// The most children that a PE has in a tree.
const FAN_OUT: usize = 8;

fn parent_of(position: usize) -> Option<usize> {
    Some(position.checked_sub(1)? / FAN_OUT)
}

fn n_children(position: usize, size: usize) -> usize {
    size.saturating_sub(position * FAN_OUT + 1).min(FAN_OUT)
}

/// How PEs meet when `oxshmem run` does not introduce them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// Replaces the host name in the node's identity.
    pub host_id: Option<String>,
    /// The interfaces to listen on: name prefixes between commas. A leading `^` excludes them, and
    /// a leading `=` asks for whole names.
    pub interfaces: Option<String>,
    /// The kind of address to listen on.
    pub family: Option<Family>,
    /// How long this PE waits for the others to arrive.
    pub timeout: Option<Duration>,
    /// The whole job is known to be on this machine, so it listens only on loopback.
    pub is_local: bool,
}

impl UniqueId {
    /// Makes the ID of a new job, and serves it from a thread until the job's PEs have joined. This
    /// process must last that long, but need not be one of them.
    pub fn new(options: &Options) -> Result<Self, Error> {
        let ip = match options.is_local {
            true => Ipv4Addr::LOCALHOST.into(),
            false => interface::choose(options.interfaces.as_deref(), options.family)?,
        };
        let secret = id::Secret::random()?;
        let address = registrar::start(ip, secret)?;
        Ok(id::Contents { secret, address }.seal())
    }
}

/// Joins the job of `id` as PE `rank` of `size`. Returns once all have joined.
pub fn join(
    id: &UniqueId,
    rank: usize,
    size: usize,
    options: &Options,
) -> Result<Arc<dyn Bootstrap>, Error> {
    check_rank(rank, size)?;
    member::join(&id.open()?, rank, size, options)
}

/// Joins a job whose PEs already have a way to talk, such as an MPI communicator.
///
/// `broadcast` is called once, and must replace every PE's bytes with those of PE 0.
pub fn join_by_broadcast(
    rank: usize,
    size: usize,
    options: &Options,
    broadcast: impl FnOnce(&mut [u8]) -> io::Result<()>,
) -> Result<Arc<dyn Bootstrap>, Error> {
    check_rank(rank, size)?;
    // PE 0 broadcasts even when it has no ID, so that the others do not wait.
    let made = (rank == 0).then(|| UniqueId::new(options)).transpose();
    let offered = made.as_ref().ok().and_then(Option::as_ref);
    let mut bytes = offered.map_or([0; UniqueId::BYTES], UniqueId::to_bytes);
    broadcast(&mut bytes).map_err(cannot("broadcast the job's unique ID"))?;
    made?;
    if bytes == [0; UniqueId::BYTES] {
        return Err(Error::NoId);
    }
    join(&UniqueId::from_bytes(bytes), rank, size, options)
}

fn check_rank(rank: usize, size: usize) -> Result<(), Error> {
    if rank < size && size <= MAX_JOB_PES { Ok(()) } else { Err(Error::BadRank { rank, size }) }
}
