//! Why a blocking operation gave up.

use core::fmt;
use core::num::NonZeroU64;

use crate::observe::Kind;
use crate::operation::Operation;
use crate::{MAX_PES, NicStatus};

/// Declares [`Cause`] together with its decoder, so that the two cannot disagree.
macro_rules! causes {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// The kind of a [`Fault`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        #[repr(u8)]
        pub enum Cause {
            /// The abort word held a value that this build does not know.
            Unknown = 1,
            $($(#[$doc])* $name,)*
        }

        impl Cause {
            fn decode(code: u8) -> Self {
                [$(Self::$name),*].into_iter().find(|&cause| cause as u8 == code).unwrap_or(Self::Unknown)
            }
        }
    };
}

causes! {
    /// The PE died of the signal in the detail.
    Killed,
    /// The PE exited with the non-zero status in the detail.
    Exited,
    /// The PE ended while another still waited for it.
    Left,
    /// The PE panicked.
    Panicked,
    /// The PE, a thread, returned an error.
    Failed,
    /// The PE asked for the whole job to end with the status in the detail.
    GlobalExit,
    /// The launcher received the signal in the detail.
    Interrupted,
    /// The PE waited for longer than the job allows, in the [`Operation`] in the detail.
    TimedOut,
    /// The caller's own deadline passed in the [`Operation`] in the detail. The job goes on.
    DeadlinePassed,
    /// The PE and a peer called different collectives, or one with different arguments.
    Mismatch,
    /// The backend failed to reach the PE; the detail is the backend's own code.
    Unreachable,
    /// A call to the PE's GPU driver failed.
    GpuFailed,
    /// The PE sent the PE in the detail a request that was malformed or out of bounds.
    Refused,
    /// The PE's NIC failed a request; [`Fault::nic_failure`] has the peer and the status.
    NicFailed,
    /// A kernel of the PE passed a bad PE or address to the [`Kind`] of call in the detail.
    BadArgument,
}

/// A cause, a PE and a detail in one word, so that it fits a register and the job's abort word.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Fault(NonZeroU64);

/// The result of an operation that can block.
pub type Result<T, E = Fault> = core::result::Result<T, E>;

impl Fault {
    /// A fault that concerns `pe`, which must be below 2^24.
    #[inline]
    pub const fn new(cause: Cause, pe: u32, detail: i32) -> Self {
        let bits = cause as u64 | ((pe << 8) as u64) | (detail as u32 as u64) << 32;
        Self(NonZeroU64::new(bits).expect("causes count from 1"))
    }

    /// `pe` called `theirs` where its peer called `ours`.
    #[inline]
    pub(crate) const fn mismatch(pe: u32, theirs: u8, ours: Operation) -> Self {
        Self::new(Cause::Mismatch, pe, theirs as i32 | (ours as i32) << 8)
    }

    /// The NIC of `pe` ended a request to `peer` with `status`.
    #[inline]
    pub const fn nic(pe: u32, peer: u32, status: NicStatus) -> Self {
        Self::new(Cause::NicFailed, pe, (status as u32 * MAX_PES + peer) as i32)
    }

    /// The peer and the status of a [`Cause::NicFailed`].
    pub fn nic_failure(self) -> Option<(u32, NicStatus)> {
        (self.cause() == Cause::NicFailed).then(|| self.peer_and_status())
    }

    fn peer_and_status(self) -> (u32, NicStatus) {
        let detail = self.detail() as u32;
        (detail % MAX_PES, NicStatus::decode((detail / MAX_PES) as u8))
    }

    /// Decodes an abort word; zero means that nothing has failed.
    #[inline]
    pub fn from_bits(bits: u64) -> Option<Self> {
        NonZeroU64::new(bits).map(Self)
    }

    /// The value of the abort word for this fault.
    #[inline]
    pub const fn to_bits(self) -> u64 {
        self.0.get()
    }

    /// The `outcome` of a wait with a deadline, or `None` if that has passed.
    #[inline(always)]
    pub fn in_time<T>(outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(fault) if fault.to_bits() as u8 == Cause::DeadlinePassed as u8 => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// What happened.
    pub fn cause(self) -> Cause {
        Cause::decode(self.to_bits() as u8)
    }

    /// The PE, in the world's numbering, that it happened to.
    pub const fn pe(self) -> u32 {
        self.to_bits() as u32 >> 8
    }

    /// The number that [`Cause`] describes.
    pub const fn detail(self) -> i32 {
        (self.to_bits() >> 32) as i32
    }
}

/// Linux's names for signals 1 to 31.
const SIGNALS: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT \
    CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";

struct Signal(i32);

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match SIGNALS.split(' ').nth((self.0 as usize).wrapping_sub(1)) {
            Some(name) => write!(f, "SIG{name}"),
            None => write!(f, "signal {}", self.0),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (pe, detail) = (self.pe(), self.detail());
        let [first, second] = [detail as u8, (detail >> 8) as u8].map(Operation::name_of);
        match self.cause() {
            Cause::Unknown => write!(f, "the job was aborted with code {:#x}", self.to_bits()),
            Cause::Killed => write!(f, "PE {pe} was killed by {}", Signal(detail)),
            Cause::Exited => write!(f, "PE {pe} exited with status {detail}"),
            Cause::Left => write!(f, "PE {pe} ended while others still needed it"),
            Cause::Panicked => write!(f, "PE {pe} panicked"),
            Cause::Failed => write!(f, "PE {pe} returned an error"),
            Cause::GlobalExit => write!(f, "PE {pe} ended the job with status {detail}"),
            Cause::Interrupted => write!(f, "the job was stopped by {}", Signal(detail)),
            Cause::TimedOut => {
                write!(f, "PE {pe} waited in {first} for longer than OXSHMEM_TIMEOUT")
            }
            Cause::DeadlinePassed => {
                write!(f, "the deadline passed while PE {pe} waited in {first}")
            }
            Cause::Mismatch if first == second => {
                write!(
                    f,
                    "PE {pe} called {first} with a size, buffer, root or operator that differs from a peer's"
                )
            }
            Cause::Mismatch => write!(f, "PE {pe} called {first} where a peer called {second}"),
            Cause::BadArgument => {
                let call = Kind::name_of(detail as u8);
                write!(f, "a kernel of PE {pe} called {call} with a bad PE number or address")
            }
            Cause::GpuFailed => write!(f, "a call to the GPU driver failed on PE {pe}"),
            Cause::Unreachable => write!(f, "PE {pe} cannot be reached (backend code {detail})"),
            Cause::NicFailed => {
                let (peer, status) = self.peer_and_status();
                write!(f, "a request from PE {pe} to PE {peer} failed in the NIC: {status}")
            }
            Cause::Refused => {
                write!(
                    f,
                    "PE {pe} sent PE {detail} a request that is malformed or lies outside symmetric memory"
                )
            }
        }
    }
}

impl fmt::Debug for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl core::error::Error for Fault {}
