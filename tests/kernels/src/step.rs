//! The steps. Host and GPU share their layout because one compiler builds both.
#![allow(
    missing_docs,
    reason = "fields are named as the arguments of the calls that they stand for"
)]

use oxshmem_kernels::{AtomicOp, Cmp, Completion, RootDest, Scan, SignalOp, Strides};

/// The size of an element. In waits the types are `u8`, `i16`, `f32` and `i64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    One = 1,
    Two = 2,
    Four = 4,
    Eight = 8,
}

#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    pub dest: usize,
    pub source: usize,
    /// Bytes, unless the step has an element type.
    pub count: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Query {
    WaitAll,
    WaitAny,
    WaitSome,
    TestAll,
    TestAny,
    TestSome,
}

/// Calls `$generate` with each reduction that the suite has: every operator, and every size.
#[macro_export]
macro_rules! reduction_table {
    ($generate:ident $($context:tt)*) => {
        $generate! {
            [$($context)*]
            SumF32 Sum f32, SumI64 Sum i64, ProdF64 Prod f64, ProdU16 Prod u16, MinI8 Min i8,
            MaxF32 Max f32, AndU32 And u32, OrU64 Or u64, XorU8 Xor u8
        }
    };
}

macro_rules! declare {
    ([] $($name:ident $operator:ident $element:ty),*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Reduction {
            $($name,)*
        }

        impl Reduction {
            pub const ALL: &[Self] = &[$(Self::$name),*];

            pub fn element_bytes(self) -> usize {
                match self {
                    $(Self::$name => size_of::<$element>(),)*
                }
            }
        }
    };
}
reduction_table!(declare);

#[derive(Clone, Copy, Debug)]
pub enum Collective {
    Broadcast {
        root: u32,
        root_dest: RootDest,
    },
    Fcollect,
    /// Stores the total at `result`.
    Collect {
        capacity: usize,
        result: usize,
    },
    Alltoall,
    /// Of `u16`.
    Alltoalls {
        dest_stride: usize,
        source_stride: usize,
    },
    /// `received` and `sent` are arrays of blocks in the arena.
    Alltoallv {
        received: usize,
        sent: usize,
    },
    Reduce(Reduction),
    /// A sum of `f32`.
    ReduceScatter,
    /// Of `f32`.
    Scan(Scan),
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Put {
        transfer: Transfer,
        pe: u32,
        completion: Completion,
    },
    Get {
        transfer: Transfer,
        pe: u32,
        completion: Completion,
    },
    PutSignal {
        transfer: Transfer,
        word: usize,
        op: SignalOp,
        value: u64,
        pe: u32,
        completion: Completion,
    },
    Signal {
        word: usize,
        op: SignalOp,
        value: u64,
        pe: u32,
    },
    /// One `p` for each element, shared out among the lanes.
    Ps {
        transfer: Transfer,
        width: Width,
        pe: u32,
    },
    /// One `g` for each element, shared out among the lanes.
    Gs {
        transfer: Transfer,
        width: Width,
        pe: u32,
    },
    PutStrided {
        dest: usize,
        source: usize,
        width: Width,
        strides: Strides,
        pe: u32,
    },
    GetStrided {
        dest: usize,
        source: usize,
        width: Width,
        strides: Strides,
        pe: u32,
    },
    Fence,
    Quiet,
    /// Posted, unless there is a place for the earlier value.
    Atomic {
        word: usize,
        width: Width,
        op: AtomicOp<u64>,
        pe: u32,
        result: Option<usize>,
    },
    /// The lanes draw `count` tickets from the `u32` at `counter`, and add 1 to each one's `u64` in `table`.
    Tickets {
        counter: usize,
        table: usize,
        count: usize,
        pe: u32,
    },
    /// Adds 1 to the `u64` at `counter` with a get and a put, `rounds` times, under the lock.
    Locked {
        lock: usize,
        counter: usize,
        rounds: usize,
        by_trying: bool,
        pe: u32,
    },
    /// Stores whether the lock was taken, and does not give it up.
    TryLock {
        lock: usize,
        result: usize,
    },
    ClearLock {
        lock: usize,
    },
    /// Stores the `u64` that was seen.
    WaitUntil {
        word: usize,
        cmp: Cmp,
        value: u64,
        result: usize,
    },
    /// Asks `repeats` times. Stores the last answer at `result`, and then for each element a `usize`:
    /// the indices for a "some", or 1 for each that an "any" has returned, whose answer is whether
    /// there was one. `values` has one value, or one for each element.
    Ask {
        query: Query,
        width: Width,
        elements: usize,
        count: usize,
        status: Option<usize>,
        cmp: Cmp,
        values: usize,
        is_vector: bool,
        repeats: usize,
        result: usize,
    },
    /// Sets the team's count of meetings to just before its middle or its end, whichever is next.
    SkipMeetings {
        team: usize,
    },
    Sync {
        team: usize,
    },
    Barrier {
        team: usize,
    },
    Collective {
        team: usize,
        collective: Collective,
        transfer: Transfer,
    },
}
