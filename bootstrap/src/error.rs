//! Why PEs could not meet.

use std::io;
use std::net::SocketAddr;

use oxshmem_core::Fault;

use crate::{LAUNCHER_VARIABLE, MAX_JOB_PES, MAX_PES, PE_VARIABLE, UniqueId};

/// Why PEs could not meet.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A PE died or ended, or the job was aborted.
    #[error(transparent)]
    Fault(#[from] Fault),
    /// A system call failed.
    #[error("cannot {action}: {reason}{}", hint(reason))]
    System {
        /// What was being done.
        action: &'static str,
        /// The system's answer.
        reason: io::Error,
    },
    /// The number of PEs is out of range.
    #[error("a job has 1 to {MAX_PES} PEs on a node, not {0}")]
    BadSize(usize),
    /// The root of a broadcast had nothing to share.
    #[error("PE {0} had no descriptor to share")]
    NoDescriptor(usize),
    /// A descriptor was to go to PEs on other nodes.
    #[error("the job spans {0} nodes, and only PEs of one node can share a descriptor")]
    SeveralNodes(usize),
    /// PEs made different exchanges.
    #[error("PE {0} is at a different step of set-up than this PE")]
    OutOfStep(usize),
    /// Two programs ran at once as one PE.
    #[error("process {holder} is already PE {pe}; a PE runs one SHMEM program at a time")]
    SeatTaken {
        /// The PE.
        pe: usize,
        /// The process that came first.
        holder: u32,
    },
    /// The launcher's variables are damaged.
    #[error(
        "{LAUNCHER_VARIABLE} and {PE_VARIABLE} were not set by a launcher that matches this \
         library; start the program with the `oxshmem run` of the same version"
    )]
    BadEnvironment,
    /// The launcher speaks another protocol.
    #[error(
        "the launcher speaks protocol {theirs}, and this program's oxshmem speaks {ours}; start it \
         with the `oxshmem run` of the same version"
    )]
    LauncherVersion {
        /// This library's protocol.
        ours: u32,
        /// The launcher's.
        theirs: u32,
    },
    /// A rank or size given for joining is out of range.
    #[error(
        "cannot be PE {rank} of {size}: ranks count from 0, and a job has 1 to {MAX_JOB_PES} PEs"
    )]
    BadRank {
        /// The rank.
        rank: usize,
        /// The size.
        size: usize,
    },
    /// The bytes are not those of a [`UniqueId`].
    #[error("this is not a unique ID, or not all of its {} bytes arrived", UniqueId::BYTES)]
    BadId,
    /// The ID comes from a library that speaks another protocol.
    #[error("the unique ID is of protocol {theirs}, and this build of oxshmem speaks {ours}")]
    IdVersion {
        /// This library's protocol.
        ours: u32,
        /// The ID's.
        theirs: u32,
    },
    /// A broadcast brought no ID.
    #[error("PE 0 could not make a unique ID, or the broadcast did not deliver it")]
    NoId,
    /// The settings allow none of the interfaces, which are listed.
    #[error(
        "no network interface fits ROCSHMEM_BOOTSTRAP_SOCKET_IFNAME and \
         ROCSHMEM_BOOTSTRAP_SOCKET_FAMILY; those that are up: {0}"
    )]
    NoInterface(String),
    /// The process that made the ID does not answer.
    #[error(
        "cannot reach the maker of the unique ID at {address}: {reason}; an ID serves one start-up, \
         its maker must still run, and ROCSHMEM_BOOTSTRAP_SOCKET_IFNAME there picks the address"
    )]
    NoMaker {
        /// The address in the ID.
        address: SocketAddr,
        /// The system's answer.
        reason: io::Error,
    },
    /// Something else listens at the ID's address.
    #[error("the process at {0} does not know the ID's secret; an ID serves one start-up")]
    Stranger(SocketAddr),
    /// The process that made the ID ended too early.
    #[error("the process that made the unique ID ended or was cut off before all PEs had joined")]
    MakerEnded,
    /// Two processes joined with one rank.
    #[error("two processes joined as PE {0}")]
    DuplicateRank(u32),
    /// Two PEs joined with different sizes.
    #[error("PE {} joined a job of {} PEs, but PE {} one of {}", pes[0], sizes[0], pes[1], sizes[1])]
    SizesDiffer {
        /// The PEs.
        pes: [u32; 2],
        /// The size that each gave.
        sizes: [u32; 2],
    },
    /// The time for joining ran out.
    #[error("PE {lowest} did not join within ROCSHMEM_BOOTSTRAP_TIMEOUT ({count} missing in all)")]
    Missing {
        /// The lowest PE that did not come.
        lowest: u32,
        /// How many did not.
        count: u32,
    },
    /// The parts of an exchange are too long together.
    #[error("an exchange during set-up is limited to 1 GiB")]
    TooLarge,
    /// Another launcher started several tasks.
    #[error(
        "another launcher started this program as one of {tasks} tasks ({variable}={tasks}), and \
         offers no PMIx; start it with `oxshmem run -n {tasks}` or `srun --mpi=pmix`, or join by \
         unique ID"
    )]
    ForeignLauncher {
        /// The variable that shows it.
        variable: &'static str,
        /// Its value.
        tasks: usize,
    },
}

fn hint(reason: &io::Error) -> &'static str {
    if reason.raw_os_error() == Some(libc::EMFILE) { "; raise `ulimit -n`" } else { "" }
}
