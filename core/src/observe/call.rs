//! What is known of a call before it is made.

use crate::{Completion, Strides, Sym};

macro_rules! kinds {
    ($($variant:ident $name:literal,)*) => {
        /// What calls are counted as.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[non_exhaustive]
        #[repr(u8)]
        pub enum Kind {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl Kind {
            /// Every kind, in the order of their codes.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its name in reports.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

kinds! {
    Put "put",
    PutNbi "put_nbi",
    P "p",
    PutStrided "iput",
    PutSignal "put_signal",
    Signal "signal",
    Atomic "atomic",
    Get "get",
    GetNbi "get_nbi",
    G "g",
    GetStrided "iget",
    FetchingAtomic "atomic_fetch",
    Fence "fence",
    Quiet "quiet",
    WaitUntil "wait_until",
    Test "test",
    SetLock "set_lock",
    TestLock "test_lock",
    ClearLock "clear_lock",
    Barrier "barrier",
    Sync "sync",
    Broadcast "broadcast",
    Collect "collect",
    Fcollect "fcollect",
    Alltoall "alltoall",
    Alltoallv "alltoallv",
    Reduce "reduce",
    ReduceScatter "reduce_scatter",
    Scan "scan",
    Waiting "waiting",
}

impl Kind {
    /// The name of the kind whose code is `code`.
    pub fn name_of(code: u8) -> &'static str {
        Self::ALL.get(usize::from(code)).map_or("a call", |kind| kind.name())
    }

    /// The kind of a put.
    #[inline(always)]
    pub fn put(completion: Completion) -> Self {
        if completion == Completion::Blocking { Self::Put } else { Self::PutNbi }
    }

    /// The kind of a get.
    #[inline(always)]
    pub fn get(completion: Completion) -> Self {
        if completion == Completion::Blocking { Self::Get } else { Self::GetNbi }
    }

    /// Whether its bytes come from the peer.
    #[inline(always)]
    pub(super) fn fetches(self) -> bool {
        (Self::Get as u8..=Self::FetchingAtomic as u8).contains(&(self as u8))
    }
}

/// Symmetric memory that a call touches.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Span {
    pub(super) offset: usize,
    pub(super) bytes: usize,
    pub(super) align: usize,
}

impl Span {
    #[inline(always)]
    fn new<E>(start: Sym<E>, count: usize) -> Self {
        let bytes = count.saturating_mul(size_of::<E>());
        Self { offset: start.offset(), bytes, align: align_of::<E>() }
    }
}

/// A call, as far as it is counted and checked.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Call {
    pub(super) kind: Kind,
    pub(super) peer: Option<u32>,
    /// A rank that it names, and the size of that team.
    pub(super) rank: Option<(u32, u32)>,
    pub(super) bytes: usize,
    pub(super) first: Span,
    pub(super) second: Span,
}

impl Call {
    /// A call that names no PE and no memory.
    #[inline(always)]
    pub fn new(kind: Kind) -> Self {
        let none = Span::default();
        Self { kind, peer: None, rank: None, bytes: 0, first: none, second: none }
    }

    /// A call that moves the `count` elements at `start`.
    #[inline(always)]
    pub fn moving<E>(kind: Kind, start: Sym<E>, count: usize) -> Self {
        let first = Span::new(start, count);
        Self { bytes: first.bytes, first, ..Self::new(kind) }
    }

    /// A call that only looks at them.
    #[inline(always)]
    pub fn reading<E>(kind: Kind, start: Sym<E>, count: usize) -> Self {
        Self::moving(kind, start, count).of_bytes(0)
    }

    /// A call that moves blocks which start `stride` elements apart.
    #[inline(always)]
    pub fn strided<E>(kind: Kind, start: Sym<E>, stride: isize, shape: Strides) -> Self {
        let count = shape.block.saturating_mul(shape.blocks);
        let reach = shape.blocks.saturating_sub(1).saturating_mul(stride.unsigned_abs());
        let lowest = if stride < 0 { start.add(reach.wrapping_neg()) } else { start };
        let spanned = if count == 0 { 0 } else { reach.saturating_add(shape.block) };
        Self::moving(kind, lowest, spanned).of_bytes(count.saturating_mul(size_of::<E>()))
    }

    /// With `bytes` as what it moves.
    #[inline(always)]
    pub fn of_bytes(self, bytes: usize) -> Self {
        Self { bytes, ..self }
    }

    /// Aimed at `pe`, in the world's numbering.
    #[inline(always)]
    pub fn on(self, pe: u32) -> Self {
        Self { peer: Some(pe), ..self }
    }

    /// Naming `rank` of a team of `size`.
    #[inline(always)]
    pub fn naming(self, rank: u32, size: u32) -> Self {
        Self { rank: Some((rank, size)), ..self }
    }

    /// Also touching the `count` elements at `start`.
    #[inline(always)]
    pub fn and<E>(self, start: Sym<E>, count: usize) -> Self {
        Self { second: Span::new(start, count), ..self }
    }
}
