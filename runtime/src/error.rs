//! What can go wrong.

pub(crate) use oxshmem_bootstrap::everywhere;
use oxshmem_bootstrap::{Bootstrap, Complaint};
use oxshmem_core::{Fault, SplitError};

/// The result of this crate's operations.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed. Unless it is a [`Error::Fault`], nothing has changed and the job can go on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what the fields are")]
pub enum Error {
    /// A PE died, left, timed out or called another collective.
    #[error(transparent)]
    Fault(#[from] Fault),
    #[error("there is no PE {pe}: the PEs are 0 to {}", n_pes - 1)]
    NoSuchPe { pe: usize, n_pes: usize },
    #[error("elements {start}..{end} are out of range for a buffer of {len}")]
    OutOfRange { start: i128, end: i128, len: usize },
    #[error("{what} has {len} elements where {expected} are needed")]
    WrongLength { what: &'static str, len: usize, expected: usize },
    #[error("a message's flag cannot be 0, which is what an empty slot holds")]
    ZeroFlag,
    #[error("the source and the destination of {0} overlap")]
    Overlap(&'static str),
    #[error("the {0} belongs to another world")]
    Foreign(&'static str),
    #[error(
        "{bytes} bytes at address {address:#x} are not whole, aligned elements of type {element}"
    )]
    BadCast { bytes: usize, address: usize, element: &'static str },
    #[error("{count} elements of {element_bytes} bytes do not fit the address space")]
    TooLarge { count: usize, element_bytes: usize },
    #[error("PEs asked one allocation for different {what}: {least} and {most}")]
    UnequalAllocation { what: &'static str, least: u64, most: u64 },
    /// A heap refused; `setting` is the one that caps it.
    #[error("{error}{}", cap_hint(error, setting))]
    Heap { error: oxshmem_heap::Error, setting: &'static str },
    #[error(
        "ranks {start}, {start} + {stride}, ... ({size} in all) are not distinct ranks of a team of {team_size}"
    )]
    NoSuchRanks { start: usize, stride: isize, size: usize, team_size: usize },
    #[error(transparent)]
    Split(SplitError),
    #[error("another thread is in a collective of this team")]
    TeamBusy,
    #[error("{name}={value:?} is not {expected}")]
    BadSetting { name: &'static str, value: String, expected: &'static str },
    #[error("{name} differs between PE 0 and PE {pe}; all PEs need the same")]
    UnequalSetting { name: &'static str, pe: usize },
    #[error("PE 0 runs {first}, but PE {pe} runs {other}; all PEs need the same")]
    UnequalBuilds { first: String, pe: usize, other: String },
    #[error("the survivors did not agree on a world with this PE in time")]
    LeftOut,
    #[error("the job spans {nodes} nodes, which ROCSHMEM_BACKEND=ipc cannot reach; unset it")]
    IpcAcrossNodes { nodes: usize },
    #[error("the job has {n_pes} PEs, and this build has no backend; add the Cargo feature `ipc`")]
    NoBackend { n_pes: usize },
    #[error("{0}, and this build has no network; add the Cargo feature `ro-ofi`")]
    NoNetwork(String),
    #[error("{0}")]
    Network(String),
    /// From a backend of the program's own.
    #[error(transparent)]
    Backend(Box<dyn std::error::Error + Send + Sync>),
    #[error("{need}, and {what} cannot use the network")]
    MappedOnly { need: String, what: &'static str },
    #[error("cannot start a thread for PE {pe}: {reason}")]
    NoThread { pe: usize, reason: std::io::Error },
    #[error("cannot make the program's global variables symmetric: {0}")]
    Statics(std::io::Error),
    #[error(
        "cannot make a {kind} heap: {reason}. Values of ROCSHMEM_HEAP_ALLOCATOR_TYPE that work here: {usable}"
    )]
    NoHeap { kind: crate::settings::HeapKind, reason: String, usable: String },
    #[error("cannot make a {kind} heap, which takes all of ROCSHMEM_HEAP_SIZE at once: {shortage}")]
    FixedHeap { kind: crate::settings::HeapKind, shortage: oxshmem_heap::Shortage },
    #[error("cannot change the registration of the buffer at {address:#x}: {why}")]
    Registration { address: usize, why: &'static str },
    #[error("this build lacks the Cargo feature `{0}`")]
    NotBuilt(&'static str),
    #[error("cannot write OXSHMEM_TIMELINE to {}: {reason}", path.display())]
    Timeline { path: std::path::PathBuf, reason: std::io::Error },
    #[error("PE {pe} failed: {message}")]
    OnPeer { pe: usize, message: String },
    #[error(transparent)]
    Gpu(#[from] oxshmem_gpu::Error),
    #[error(transparent)]
    Bootstrap(oxshmem_bootstrap::Error),
}

fn cap_hint(error: &oxshmem_heap::Error, setting: &str) -> String {
    use oxshmem_heap::{Error::OutOfMemory, Shortage::Cap};
    match error {
        OutOfMemory { shortage: Cap(_), .. } => format!("; raise or unset {setting}"),
        OutOfMemory { .. } => format!("; raising {setting} would not help"),
        _ => String::new(),
    }
}

impl Error {
    /// Wraps the error of the heap that `setting` caps.
    pub(crate) fn of_heap(setting: &'static str) -> impl Fn(oxshmem_heap::Error) -> Self {
        move |error| match error {
            oxshmem_heap::Error::Bootstrap(error) => error.into(),
            error => Self::Heap { error, setting },
        }
    }
}

#[cfg(feature = "router")]
impl Error {
    /// This error as that of a heap, the reverse of [`Error::of_heap`].
    pub(crate) fn into_heap(self) -> oxshmem_heap::Error {
        match self {
            Self::Heap { error, .. } => error,
            Self::Fault(fault) => oxshmem_bootstrap::Error::Fault(fault).into(),
            error => oxshmem_heap::Error::Memory(error.into()),
        }
    }
}

impl From<oxshmem_bootstrap::Error> for Error {
    fn from(error: oxshmem_bootstrap::Error) -> Self {
        match error {
            oxshmem_bootstrap::Error::Fault(fault) => Self::Fault(fault),
            error => Self::Bootstrap(error),
        }
    }
}

impl From<Complaint> for Error {
    fn from(Complaint { pe, message }: Complaint) -> Self {
        Self::OnPeer { pe, message }
    }
}

impl From<SplitError> for Error {
    fn from(error: SplitError) -> Self {
        match error {
            SplitError::Fault(fault) => Self::Fault(fault),
            error => Self::Split(error),
        }
    }
}

/// Fails unless `what` has the `expected` length.
#[inline]
pub(crate) fn expect_length(what: &'static str, len: usize, expected: usize) -> Result<()> {
    if len == expected { Ok(()) } else { Err(Error::WrongLength { what, len, expected }) }
}

/// Fails on every PE unless the setting `name` has the same `value` on all. Collective.
pub(crate) fn require_same(
    job: &dyn Bootstrap,
    name: &'static str,
    value: Option<u8>,
) -> Result<()> {
    let all = job.all_gather(value.as_slice())?;
    let other = all.iter().position(|theirs| *theirs != all[0]);
    other.map_or(Ok(()), |pe| Err(Error::UnequalSetting { name, pe }))
}
