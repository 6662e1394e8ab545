//! Counting, logging and checking calls, for the features `profile`, `debug-trace-host`,
//! `debug-trace-device` and `debug-device`.
//!
//! With any of them, [`Context`](crate::Context) is [`Observed`], which describes each call as a
//! [`Call`] and then makes it. The core's own calls go to the plain context, so a collective counts
//! as one call. What is done with a call is up to the [`Recorder`] that the context's [`Probe`]
//! points to. Layouts do not depend on the features, so a host and its kernels may differ in them.

mod call;
mod check;
mod context;
mod log;
mod recorder;

pub use call::{Call, Kind};
pub use context::Observed;
pub use log::{Event, Log, Sink, Stage};
use oxshmem_arch::{self as arch, Group, Thread};
pub use recorder::{CONTEXTS, CallCounts, Ledger, PeerCounts, Probe, Recorder, Wants};

pub use crate::context::Context as Plain;
use crate::{Awaited, Fault, Operation, Result, Transport};

const COUNTS: bool = cfg!(feature = "profile");
const LOGS: bool =
    COUNTS || cfg!(any(feature = "debug-trace-host", feature = "debug-trace-device"));
/// Whether this build checks the arguments of kernels' calls.
pub const CHECKS: bool = cfg!(feature = "debug-device");
/// Whether this build observes calls at all. Without it none of this module is in a call's code.
pub const IS_ON: bool = LOGS || CHECKS;

/// A shorter wait is counted, but is no event.
const LEAST_LOGGED_WAIT_NS: u64 = 10_000;

/// What a call returns.
pub trait Outcome {
    /// The outcome of a call whose arguments were refused.
    fn refused(fault: Fault) -> Self;
}

impl<V> Outcome for Result<V> {
    #[inline(always)]
    fn refused(fault: Fault) -> Self {
        Err(fault)
    }
}

macro_rules! infallible {
    ($($answer:ty),*) => {$(
        /// A test cannot fail, and a kernel that got "not yet" might ask for ever.
        impl Outcome for $answer {
            #[inline(always)]
            fn refused(_: Fault) -> Self {
                if arch::IS_GPU { arch::trap() } else { Self::default() }
            }
        }
    )*};
}
infallible!(bool, usize, Option<usize>);

impl<T: Transport> Plain<T> {
    /// Checks `call`, and counts and logs it as the `work` that `group` then does.
    #[inline(always)]
    pub fn observe<R: Outcome>(
        &self,
        group: impl Group,
        call: impl FnOnce() -> Call,
        work: impl FnOnce() -> R,
    ) -> R {
        if !IS_ON {
            return work();
        }
        let (lane, call) = (Lane::of(group), call());
        let start_ns = self.watch.probe().note_entry(lane, &call);
        if let Err(fault) = self.check(group, call) {
            return R::refused(fault);
        }
        let outcome = work();
        self.watch.probe().note_return(lane, &call, start_ns);
        outcome
    }

    /// This context, with its calls counted and logged as those of context `number`.
    #[inline(always)]
    #[must_use]
    pub fn numbered(&self, number: u32) -> Self
    where
        T: Clone,
    {
        let mut numbered = self.clone();
        if LOGS {
            numbered.watch = self.watch.probed(self.watch.probe().numbered(number));
        }
        numbered
    }
}

/// A caller's place in its group, and that group's in its crew.
#[derive(Clone, Copy)]
struct Lane {
    rank: u32,
    crew_index: u32,
}

impl Lane {
    #[inline(always)]
    fn of(group: impl Group) -> Self {
        Self { rank: group.rank(), crew_index: group.place_in_crew().0 }
    }
}

// On the host the work is out of line, since the C library has thousands of routines. A call would
// give a kernel a stack.
impl Probe {
    /// Returns the time, or zero if this lane has nothing to record.
    #[cfg_attr(unix, inline(never))]
    #[cfg_attr(not(unix), inline(always))]
    fn note_entry(self, lane: Lane, call: &Call) -> u64 {
        let wants = self.wants();
        if lane.rank != 0 || !(wants.counts() || wants.entries() || wants.returns()) {
            return 0;
        }
        let start_ns = arch::now_ns();
        if wants.entries() {
            self.log(Event { start_ns, ..self.event(lane, Stage::Entry, call) });
        }
        start_ns
    }

    #[cfg_attr(unix, inline(never))]
    #[cfg_attr(not(unix), inline(always))]
    fn note_return(self, lane: Lane, call: &Call, start_ns: u64) {
        if !LOGS || start_ns == 0 {
            return;
        }
        let (wants, took_ns) = (self.wants(), arch::now_ns().saturating_sub(start_ns));
        if wants.counts() {
            self.count(call, lane.crew_index == 0, took_ns);
        }
        if wants.returns() && (call.kind != Kind::Waiting || took_ns >= LEAST_LOGGED_WAIT_NS) {
            self.log(Event { start_ns, took_ns, ..self.event(lane, Stage::Return, call) });
        }
    }

    /// Called after each poll that finds nothing. `since_ns` starts as zero.
    #[inline(always)]
    pub(crate) fn note_waiting(self, since_ns: &mut u64) {
        if LOGS && *since_ns == 0 {
            *since_ns = arch::now_ns();
        }
    }

    /// Called at the end of a wait. A backend's own waits are part of the time of its calls.
    #[inline(always)]
    pub(crate) fn note_waited(self, start_ns: u64, awaited: Awaited) {
        if LOGS && start_ns != 0 && awaited.operation != Operation::Transfer {
            let call = Call { peer: awaited.peer, ..Call::new(Kind::Waiting) };
            self.note_return(Lane::of(Thread), &call, start_ns);
        }
    }
}
