//! What long waits are for, and what is said and done about them.
//!
//! A wait that has lasted 0.1 s keeps a record of itself on the board. A kernel does no more. The
//! host also reports a stall, and ends a wait that provably nobody is left to answer.

cfg_select! {
    unix => {
        mod desk;
        mod lookout;
        mod report;
        mod threads;

        pub use desk::{Enrolment, Limits, PROTOCOL, Place};
        pub(crate) use lookout::Lookout;
        pub use lookout::{ExchangeLookout, KernelLookout};
        pub(crate) use report::{CallAside, account_for, say};
        pub use report::note_call;
        pub use threads::HELPER_PREFIX;
    }
    _ => {
        mod in_kernel;

        pub(crate) use in_kernel::Lookout;
    }
}

use oxshmem_arch::{Order, Word};

use crate::{Cmp, Operation, Scalar};

/// A shorter wait leaves no trace.
const RECORD_AFTER_NS: u64 = 100_000_000;

/// What a wait is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Awaited {
    /// The operation that waits.
    pub operation: Operation,
    /// The one PE that can end the wait, if there is one.
    pub peer: Option<u32>,
    /// The value that is compared with.
    pub value: u64,
}

/// How the bits of a [`Scalar`] are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Notation {
    Unsigned,
    Signed,
    Float,
    Bfloat,
}

impl Notation {
    pub(crate) const fn of_integer(is_signed: bool) -> Self {
        if is_signed { Self::Signed } else { Self::Unsigned }
    }
}

/// An [`Awaited`], and how its value is compared.
#[derive(Clone, Copy, Debug)]
pub struct Subject {
    pub(crate) awaited: Awaited,
    /// From the lowest bits: 3 for the [`Cmp`] plus one, or zero; 2 for the [`Notation`]; and 2 for
    /// the logarithm of the size. A collective has the low bits of its epoch for the last two.
    form: u8,
}

impl From<Awaited> for Subject {
    #[inline(always)]
    fn from(awaited: Awaited) -> Self {
        Self { awaited, form: 0 }
    }
}

impl Subject {
    /// The value of a collective's wait is a size, and above this bit a root or an operator.
    pub(crate) const DETAIL_SHIFT: u32 = 40;

    /// This wait of a collective, told apart from those of the meetings around `epoch`. Only the
    /// host compares its wait with a peer's.
    #[inline(always)]
    pub(crate) fn in_meeting(self, epoch: u32) -> Self {
        if cfg!(unix) { Self { form: (epoch as u8 & 0xf) << 3, ..self } } else { self }
    }

    /// A wait for an element that compares so with `value`.
    #[inline(always)]
    pub(crate) fn comparison<E: Scalar>(cmp: Cmp, value: E) -> Self {
        Self {
            awaited: Awaited {
                operation: Operation::Wait,
                peer: None,
                value: value.to_word().into(),
            },
            form: (cmp as u8 + 1) | (E::NOTATION as u8) << 3 | (size_of::<E>().ilog2() as u8) << 5,
        }
    }
}

/// A wait, as the board holds it. If several of a PE's threads wait, the value may be another's.
#[repr(C)]
pub(crate) struct Record {
    /// Zero, or from the lowest bits: the [`Operation`], the form, the peer plus one, and the age.
    summary: u64,
    value: u64,
}

impl Record {
    const FORM_SHIFT: u32 = 5;
    const PEER_SHIFT: u32 = 12;
    const AGE_SHIFT: u32 = 33;
    /// Ages count in about 17 ms, and so reach a year.
    const TICK_SHIFT: u32 = 24;

    #[inline(always)]
    unsafe fn write(record: *mut Self, Subject { awaited, form }: Subject, waited_ns: u64) {
        let summary = awaited.operation as u64
            | u64::from(form) << Self::FORM_SHIFT
            | awaited.peer.map_or(0, |peer| u64::from(peer) + 1) << Self::PEER_SHIFT
            | (waited_ns >> Self::TICK_SHIFT) << Self::AGE_SHIFT;
        // SAFETY: the caller names a record of the board.
        unsafe {
            Word::store(&raw mut (*record).value, awaited.value, Order::Relaxed);
            Word::store(&raw mut (*record).summary, summary, Order::Relaxed);
        }
    }

    #[inline(always)]
    unsafe fn clear(record: *mut Self) {
        // SAFETY: the caller names a record of the board.
        unsafe { Word::store(&raw mut (*record).summary, 0, Order::Relaxed) }
    }
}
