//! How PEs find each other: under `oxshmem run`, `mpirun` or `srun`, by unique ID, through MPI, as
//! threads, or alone.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use oxshmem_core::stall::Place;
use rustix::rand::{GetRandomFlags, getrandom};

mod board;
#[cfg(feature = "mpi")]
mod communicator;
mod door;
mod error;
pub mod hub;
mod launched;
mod meeting;
mod net;
mod nodes;
mod outcome;
mod pmix;
mod threads;
mod ticker;
mod wire;

pub use board::{BoardMapping, FoundBoard, find_boards};
#[cfg(feature = "mpi")]
pub use communicator::join_communicator;
pub use error::Error;
#[cfg(feature = "mpi")]
pub use mpi;
pub use net::{CUT_LINK_TIME, Family, Options, UniqueId, join, join_by_broadcast};
pub use outcome::{Complaint, everywhere, exchange, gather_outcomes};
pub use threads::{threads, threads_on_nodes};
pub use ticker::Ticker;

/// The most PEs that one node can hold.
pub const MAX_PES: usize = 4096;
/// The most PEs that a job of several nodes can have.
pub const MAX_JOB_PES: usize = oxshmem_core::MAX_PES as usize;
/// The variable in which the launcher gives a PE its number.
pub const PE_VARIABLE: &str = "OXSHMEM_PE";
/// The variable in which the launcher gives the number of PEs.
pub const N_PES_VARIABLE: &str = "OXSHMEM_N_PES";
/// The variable that tells a PE how to reach the launcher.
pub const LAUNCHER_VARIABLE: &str = "OXSHMEM_LAUNCHER";

/// One PE's link to the others, for set-up.
///
/// Every PE makes the same exchanges in the same order. An exchange never hangs on a PE that has
/// died or ended: it returns an [`Error::Fault`] that names it.
pub trait Bootstrap: Send + Sync {
    /// This PE's number.
    fn rank(&self) -> usize;

    /// The number of PEs.
    fn size(&self) -> usize;

    /// Every PE's bytes, in rank order. Lengths may differ.
    fn all_gather(&self, mine: &[u8]) -> Result<Vec<Vec<u8>>, Error>;

    /// Gives every PE a close-on-exec copy of the descriptor that `root` passes.
    ///
    /// A root that has none passes `None`, and every PE gets [`Error::NoDescriptor`].
    /// Descriptors do not cross nodes: a job of several gets [`Error::SeveralNodes`].
    fn broadcast_fd(&self, root: usize, fd: Option<BorrowedFd<'_>>) -> Result<OwnedFd, Error>;

    /// The PEs that share this PE's node, numbered from 0 in the order of their ranks.
    ///
    /// Its exchanges involve only them. Its board, faults, secret and address are the job's, so
    /// seats and faults keep the job's numbering.
    fn node(self: Arc<Self>) -> Arc<dyn Bootstrap>;

    /// The node of `pe`. Nodes count 0, 1, 2... in the order of their lowest PEs. The PEs of a node
    /// need not be consecutive.
    fn node_of(&self, _pe: usize) -> usize {
        0
    }

    /// The number of nodes.
    fn n_nodes(&self) -> usize {
        1
    }

    /// The ranks of the PEs that share this PE's node, in order.
    fn node_pes(&self) -> Vec<usize> {
        let mine = self.node_of(self.rank());
        (0..self.size()).filter(|&pe| self.node_of(pe) == mine).collect()
    }

    /// Random bytes that all PEs have and nobody else. Never print or send them.
    fn secret(&self) -> [u8; 32];

    /// The address by which other nodes reach this one; loopback in a job of one node.
    fn interface_address(&self) -> IpAddr {
        Ipv4Addr::LOCALHOST.into()
    }

    /// This node's notice board, with a seat for every PE of the job. An abort on any node, and the
    /// end of any PE, reach every board.
    fn board(&self) -> &BoardMapping;

    /// This PE's seat on the board, which must not be used once this link is dropped.
    fn place(&self) -> Place {
        // SAFETY: the board has a seat for every PE of the job.
        unsafe { self.board().get().place(self.rank() as u32) }
    }

    /// Replaces this PE's notice, which starts empty. Notices work even after the job has failed.
    fn post_notice(&self, _notice: &[u8]) -> Result<(), Error> {
        Err(cannot("post a notice")(io::ErrorKind::Unsupported))
    }

    /// The notice of `pe`, a PE of the job, or `None` if it has ended. That of a PE which does not
    /// answer is empty.
    fn notice_of(&self, _pe: usize) -> Result<Option<Vec<u8>>, Error> {
        Err(cannot("read a notice")(io::ErrorKind::Unsupported))
    }

    /// Whether there are more PEs than CPUs, so that waits should yield at once.
    fn is_crowded(&self) -> bool;

    /// Tells the job to end with `status`. The caller then exits.
    fn global_exit(&self, status: i32);

    /// Readies an NVIDIA GPU that PEs share. Each PE calls it before it first initialises CUDA.
    ///
    /// Returns the pipe directory of the job's MPS daemon, which `CUDA_MPS_PIPE_DIRECTORY` already
    /// names, or `None` if the job needs no daemon or cannot have one. Not collective.
    fn prepare_shared_gpu(&self) -> Result<Option<PathBuf>, Error> {
        Ok(None)
    }
}

/// Joins the job that `oxshmem run` or a launcher with PMIx started, or else makes a job of one PE.
///
/// Later calls under a launcher return the same link. A child of a PE gets a job of its own.
pub fn from_env_with(options: &Options) -> Result<Arc<dyn Bootstrap>, Error> {
    let job = if std::env::var_os(LAUNCHER_VARIABLE).is_some() {
        launched::join()?.map(|launched| launched as _)
    } else if pmix::is_offered() {
        pmix::join(options)?
    } else {
        refuse_foreign_launcher()?;
        None
    };
    job.map_or_else(|| Ok(threads(1)?.remove(0)), Ok)
}

/// [`from_env_with`] the default options.
pub fn from_env() -> Result<Arc<dyn Bootstrap>, Error> {
    from_env_with(&Options::default())
}

/// What [`from_env`] gives, if that needs no other PE to call too.
pub fn from_env_without_waiting() -> Option<Arc<dyn Bootstrap>> {
    let is_collective = std::env::var_os(LAUNCHER_VARIABLE).is_none() && pmix::is_offered();
    if is_collective { pmix::joined() } else { from_env().ok() }
}

fn refuse_foreign_launcher() -> Result<(), Error> {
    for variable in ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"] {
        let tasks = std::env::var(variable).ok().and_then(|text| text.trim().parse().ok());
        if let Some(tasks @ 2..) = tasks {
            return Err(Error::ForeignLauncher { variable, tasks });
        }
    }
    Ok(())
}

fn random<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    // Requests of up to 256 bytes are never cut short.
    rustix::io::retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty()))
        .map_err(cannot("get random bytes"))?;
    Ok(bytes)
}

fn cannot<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Error {
    move |reason| Error::System { action, reason: reason.into() }
}

/// A panicking PE must still be able to tell the others, so poison is ignored.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
