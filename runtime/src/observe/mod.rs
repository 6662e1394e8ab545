//! Profiles, timelines and traces: the host's side of the features `profile`, `debug-trace-host`,
//! `debug-trace-device` and `debug-device`.
//!
//! ```
//! use oxshmem::observe::{Caller, Kind};
//!
//! let world = oxshmem::World::init()?;
//! let words = world.alloc::<u64>(4)?;
//! world.put(&words, &[1, 2, 3, 4], 0)?;
//! // Without the feature `profile` this is an error.
//! if let Ok(profile) = world.profile() {
//!     assert_eq!(profile.context(Caller::Host, 0).unwrap().calls[&Kind::Put].bytes, 32);
//!     print!("{profile}");
//! }
//! # Ok::<(), oxshmem::Error>(())
//! ```

mod kernels;
mod level;
mod profile;
mod report;
mod timeline;

use std::fmt::Display;
use std::io::Write;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub(crate) use kernels::KernelRecorder;
pub use level::{DebugLevel, Listing};
use oxshmem_bootstrap::Bootstrap;
use oxshmem_core::arch::store_shared;
use oxshmem_core::observe::{CONTEXTS, Ledger, Probe, Recorder, Sink, Wants};
pub use oxshmem_core::observe::{CallCounts, Kind, PeerCounts};
use oxshmem_gpu::Gpu;
pub use profile::{Caller, ContextProfile, Profile};
use report::Reporter;
use timeline::Timeline;

use crate::{Error, Result, Settings, World};

const COUNTS: bool = cfg!(feature = "profile");

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Prints in one write, so that other PEs' output cannot split it.
fn print(text: impl Display) {
    _ = std::io::stderr().write_all(text.to_string().as_bytes());
}

fn say(pe: usize, message: impl Display) {
    print(format_args!("oxshmem: PE {pe}: {message}\n"));
}

/// One world's recorders. It outlives every context that has one of their probes.
pub(crate) struct Observer {
    /// That of host calls, which is null if nothing is wanted of them.
    probe: Probe,
    _memory: Vec<u64>,
    gpus: Mutex<Vec<Arc<KernelRecorder>>>,
    n_pes: u32,
    last_context: AtomicU32,
    reporter: Arc<Reporter>,
}

impl Observer {
    /// Collective.
    pub(crate) fn new(job: &dyn Bootstrap, settings: &Settings) -> Result<Self> {
        let (pe, n_pes) = (job.rank(), job.size() as u32);
        let level = settings.debug_level.unwrap_or_default();
        if pe == 0 {
            tell_what_is_not_built(level, settings);
        }
        let timeline = match COUNTS {
            true => Timeline::start(job, settings.timeline.as_deref())?,
            false => None,
        };
        let reporter = Arc::new(Reporter { pe, level, timeline: Mutex::new(timeline) });
        let (wants, sink) =
            (reporter.wants(Caller::Host), NonNull::<dyn Sink>::from_ref(&*reporter));
        let header = Recorder { wants, n_pes, sink: Some(sink), ..Recorder::default() };
        let (mut memory, mut probe) = (Vec::new(), Probe::default());
        if wants != Wants::default() {
            // Only the ledgers that are used take memory.
            memory = vec![0; (header.bytes() + Recorder::ALIGN) / size_of::<u64>()];
            let start = memory.as_mut_ptr().cast::<Recorder>();
            let start = start.map_addr(|address| address.next_multiple_of(Recorder::ALIGN));
            // SAFETY: the memory has room, and this value keeps it and the sink.
            unsafe {
                start.write(header);
                probe = Probe::new(start);
            }
        }
        let (gpus, last_context) = Default::default();
        Ok(Self { probe, _memory: memory, gpus, n_pes, last_context, reporter })
    }

    pub(crate) fn probe(&self) -> Probe {
        self.probe
    }

    /// The number of a new context.
    pub(crate) fn next_context(&self) -> u32 {
        let next = |last: u32| (last + 1).min(CONTEXTS - 1);
        next(self.last_context.update(Relaxed, Relaxed, next))
    }

    /// A recorder for the kernels of a new GPU heap at `window`, if anything is wanted of them.
    pub(crate) fn add_gpu(&self, gpu: &Gpu, window: usize) -> Result<Option<Arc<KernelRecorder>>> {
        if self.reporter.wants(Caller::Kernel) == Wants::default() {
            return Ok(None);
        }
        let recorder =
            Arc::new(KernelRecorder::new(gpu, self.reporter.clone(), self.n_pes, window)?);
        lock(&self.gpus).push(recorder.clone());
        Ok(Some(recorder))
    }

    /// Reports what kernels have logged.
    pub(crate) fn read_logs(&self) {
        if oxshmem_core::observe::IS_ON {
            lock(&self.gpus).iter().for_each(|gpu| gpu.read_log());
        }
    }

    /// Only for a build that counts.
    fn host_contexts(&self) -> Vec<ContextProfile> {
        let ledgers = self.probe.recorder().wrapping_add(1).cast();
        // SAFETY: the ledgers follow the recorder.
        unsafe { ContextProfile::read_all(Caller::Host, ledgers, self.n_pes) }
    }
}

fn tell_what_is_not_built(level: DebugLevel, settings: &Settings) {
    let tell = |is_lacking: bool, what: &str, feature: &str| {
        if is_lacking {
            say(0, format_args!("{what} needs a build with the feature `{feature}`"));
        }
    };
    let (no_counts, traces) =
        (level.errors && !COUNTS, level.warnings && (level.api || level.trace));
    tell(no_counts && settings.timeline.is_some(), "OXSHMEM_TIMELINE", "profile");
    tell(no_counts && level.stats, "ROCSHMEM_DEBUG_LEVEL=stats", "profile");
    tell(traces && !Caller::Host.is_traced(), "a trace of host calls", "debug-trace-host");
    let has_kernels = cfg!(any(feature = "cuda", feature = "hip"));
    let lacks_kernels = has_kernels && !Caller::Kernel.is_traced();
    tell(traces && lacks_kernels, "a trace of kernels' calls", "debug-trace-device");
}

impl World {
    fn counter(&self) -> Result<&Observer> {
        if COUNTS { Ok(&self.shared.observer) } else { Err(Error::NotBuilt("profile")) }
    }

    /// This PE's calls so far, those of its kernels too. It needs the feature `profile`.
    pub fn profile(&self) -> Result<Profile> {
        let observer = self.counter()?;
        let mut contexts = observer.host_contexts();
        for gpu in lock(&observer.gpus).iter() {
            contexts.extend(gpu.contexts()?);
        }
        Ok(Profile { pe: observer.reporter.pe, contexts })
    }

    /// Starts this PE's profile again from zero.
    pub fn reset_profile(&self) -> Result<()> {
        let observer = self.counter()?;
        let words = Ledger::bytes(observer.n_pes) / size_of::<u64>();
        let ledgers = observer.probe.recorder().wrapping_add(1).cast::<u64>();
        for ContextProfile { number, .. } in observer.host_contexts() {
            let first = number as usize * words;
            // SAFETY: the words are those of a ledger.
            (first..first + words).for_each(|word| unsafe { store_shared(ledgers.add(word), 0) });
        }
        lock(&observer.gpus).iter().try_for_each(|gpu| gpu.reset())
    }

    /// Prints this PE's profile to standard error, or why there is none.
    pub fn print_profile(&self) {
        match self.profile() {
            Ok(profile) => print(profile),
            Err(error) => say(self.my_pe(), format_args!("there is no profile: {error}")),
        }
    }

    /// Writes out the trace and the timeline so far, for a process that ends without dropping this.
    pub fn flush_events(&self) {
        let observer = &self.shared.observer;
        observer.read_logs();
        if COUNTS && let Some(timeline) = &mut *lock(&observer.reporter.timeline) {
            timeline.flush();
        }
    }

    /// Makes this PE's last reports, and then runs `meet`, which waits for all PEs.
    pub(crate) fn conclude_reports(&self, meet: impl FnOnce() -> Result<()>) -> Result<()> {
        let Observer { gpus, reporter, .. } = &self.shared.observer;
        self.flush_events();
        let mut timeline = lock(&reporter.timeline).take();
        timeline.iter_mut().for_each(Timeline::flush);
        // A process that is exiting may have lost its GPU already.
        let lost: u64 = lock(gpus).iter().filter_map(|gpu| gpu.lost().ok()).sum();
        if lost > 0 && reporter.level.errors {
            let reason = "kernels made them faster than they could be written";
            say(reporter.pe, format_args!("the trace or timeline lacks {lost} events: {reason}"));
        }
        if COUNTS && reporter.level.stats {
            self.print_profile();
        }
        meet()?;
        timeline.into_iter().for_each(Timeline::close);
        Ok(())
    }
}
