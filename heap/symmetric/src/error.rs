//! Why a heap call failed.

use bytesize::ByteSize;

fn bytes(count: &usize) -> ByteSize {
    ByteSize(*count as u64)
}

/// Why a heap call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The heap cannot hold a request. A smaller one may succeed.
    #[error(
        "cannot allocate {asked} bytes ({}) of symmetric memory: {shortage}; the heap has {} free, \
         {} of it in one piece",
        bytes(asked),
        bytes(free),
        bytes(largest)
    )]
    OutOfMemory {
        /// The size of the request.
        asked: usize,
        /// The heap's free bytes.
        free: usize,
        /// The longest run of them.
        largest: usize,
        /// What keeps the heap from growing.
        shortage: Shortage,
    },
    /// A [`Memory`](crate::Memory) has too little to give.
    #[error("cannot obtain symmetric memory: {0}")]
    Short(Shortage),
    /// The alignment cannot be honoured.
    #[error("alignment {align} is not a power of two of at most {}", bytes(most))]
    BadAlignment {
        /// What was asked.
        align: usize,
        /// The largest that the heap can give.
        most: usize,
    },
    /// The offset was handed out once, and is free now.
    #[error("the symmetric memory at offset {0:#x} is already free (a double free?)")]
    DoubleFree(usize),
    /// The offset is inside a block.
    #[error("offset {offset:#x} is {} bytes into a symmetric block, not its start", offset - start)]
    InsideBlock {
        /// What was passed.
        offset: usize,
        /// Where the block starts.
        start: usize,
    },
    /// The offset never came from the heap.
    #[error("offset {0:#x} did not come from the symmetric heap")]
    UnknownOffset(usize),
    /// PEs asked for different sizes.
    #[error(
        "PEs allocated different sizes: this PE grows its heap by {ours} bytes, PE {pe} by {theirs}"
    )]
    Mismatch {
        /// The first PE that differs from this one.
        pe: usize,
        /// This PE's growth.
        ours: usize,
        /// That PE's growth.
        theirs: usize,
    },
    /// The PEs could not meet.
    #[error(transparent)]
    Bootstrap(#[from] oxshmem_bootstrap::Error),
    /// A failure that is particular to a kind of memory.
    #[error(transparent)]
    Memory(Box<dyn std::error::Error + Send + Sync>),
}

/// What keeps a heap from growing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Shortage {
    /// The size setting.
    #[error("its size setting caps the heap at {}", bytes(.0))]
    Cap(usize),
    /// The end of the window, whose size is given.
    #[error(
        "each PE has {} of address space, which the machine's memory, `ulimit -v` and `ulimit -f` \
         bound",
        bytes(.0)
    )]
    Window(usize),
    /// The PE cannot find out how much memory it may take.
    #[error(
        "PE {0} is out of file descriptors (`ulimit -n`), and so cannot read its memory limits"
    )]
    Descriptors(usize),
    /// The memory itself.
    #[error("the PEs need {} more, and {pool} has {} to give", bytes(needed), bytes(available))]
    Memory {
        /// What ran short, such as "the machine" or "GPU 0".
        pool: String,
        /// The bytes needed from it.
        needed: usize,
        /// The bytes that it has.
        available: usize,
    },
}
