//! Turns events into lines of a trace, and into the timeline.

use std::fmt::{self, Display};
use std::sync::Mutex;
use std::time::Duration;

use oxshmem_core::observe::{Event, Kind, Sink, Stage, Wants};

use super::timeline::Timeline;
use super::{Caller, DebugLevel, lock, say};

pub(super) struct Reporter {
    pub(super) pe: usize,
    pub(super) level: DebugLevel,
    pub(super) timeline: Mutex<Option<Timeline>>,
}

/// Who made the call of an event, and what it was.
struct Subject<'a>(Caller, &'a Event);

impl Display for Subject<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(caller, &Event { kind, context, workgroup, thread, .. }) = *self;
        if caller == Caller::Kernel {
            write!(f, "workgroup {workgroup}, thread {thread}: ")?;
        }
        if context != 0 {
            write!(f, "context {context}: ")?;
        }
        f.write_str(Kind::name_of(kind))
    }
}

impl Caller {
    /// Whether this build can trace its calls.
    pub(super) fn is_traced(self) -> bool {
        match self {
            Self::Host => cfg!(feature = "debug-trace-host"),
            Self::Kernel => cfg!(feature = "debug-trace-device"),
        }
    }
}

impl Reporter {
    pub(super) fn has_timeline(&self) -> bool {
        lock(&self.timeline).is_some()
    }

    /// What a recorder of `caller` is to be told.
    pub(super) fn wants(&self, caller: Caller) -> Wants {
        Wants::default()
            .with_counts(cfg!(feature = "profile"))
            .with_entries(caller.is_traced() && self.level.api)
            .with_returns(caller.is_traced() && self.level.trace || self.has_timeline())
            .with_checks(caller == Caller::Kernel && cfg!(feature = "debug-device"))
    }

    /// Reports the start or the end of a call.
    pub(super) fn report(&self, caller: Caller, event: &Event) {
        let (subject, &Event { pe, offset, bytes, took_ns, .. }) = (Subject(caller, event), event);
        let part = |is_there: bool, text: fmt::Arguments<'_>| match is_there {
            true => text.to_string(),
            false => String::new(),
        };
        if event.stage == Stage::Entry as u8 {
            let bytes = part(bytes != 0, format_args!(" of {bytes} B"));
            let place = part(offset != 0, format_args!(" at offset {offset:#x}"));
            let peer = part(pe != Event::NO_PE, format_args!(" on PE {pe}"));
            return say(self.pe, format_args!("{subject}{bytes}{place}{peer}"));
        }
        if caller.is_traced() && self.level.trace {
            let is_for_peer = event.kind == Kind::Waiting as u8 && pe != Event::NO_PE;
            let peer = part(is_for_peer, format_args!(" for PE {pe}"));
            let took = Duration::from_nanos(took_ns);
            say(self.pe, format_args!("{subject}{peer} took {took:.1?}"));
        }
        if let Some(timeline) = &mut *lock(&self.timeline) {
            timeline.add(caller, event);
        }
    }

    /// Says why a kernel's call was refused. This PE's window starts at `window` on its GPU.
    pub(super) fn report_refusal(&self, event: &Event, window: usize) {
        let (number, bytes) = (event.pe as i32, event.bytes);
        let address = window.wrapping_add(event.offset as usize);
        let reason = match event.stage {
            stage if stage == Stage::NoSuchPe as u8 => {
                format!("there is no PE {number}: the job has {bytes}")
            }
            stage if stage == Stage::NoSuchRank as u8 => {
                format!("there is no PE {number}: the team has {bytes}")
            }
            stage if stage == Stage::Misaligned as u8 => {
                format!("address {address:#x} is not aligned to {bytes} bytes")
            }
            _ => format!(
                "the {bytes} bytes at address {address:#x} are not all in the GPU's symmetric memory"
            ),
        };
        say(self.pe, format_args!("{}: {reason}", Subject(Caller::Kernel, event)));
    }
}

impl Sink for Reporter {
    fn take(&self, event: &Event) {
        self.report(Caller::Host, event);
    }
}
