//! Runs one job, from the first PE's start to the last line of output.

use std::collections::{HashMap, VecDeque};
use std::io::{self, PipeReader, Read, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use oxshmem_bootstrap::hub::{Hub, Launcher};
use oxshmem_core::{Cause, Fault};
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, kill_process, wait};

use super::cuda_runtime;
use super::family::{self, Process};
use super::mps::{self, Mps};
use super::mps_clients::{Client, Daemon};
use super::options::{MpsStart, Options};
use super::output::{Forwarded, Output};
use super::signals::{Received, STOPPING, Signals};
use super::spawn::Spawner;

/// The time that PEs get between one step of ending a job and the next.
const GRACE: Duration = Duration::from_millis(500);
/// The time that PEs' own handlers get, with the job still working, after a forwarded signal.
const HANDLER_GRACE: Duration = Duration::from_secs(1);

enum Event {
    ChildEnded,
    Signal(Received),
    FrontDied,
    GlobalExit,
    NeedMps(Sender<Option<PathBuf>>),
    Forwarded(Forwarded),
}

/// A step of ending a job.
#[derive(Clone, Copy)]
enum Step {
    /// Fail every wait, so that PEs and their kernels end by themselves and flush their output.
    Abort(Fault),
    Send(Signal),
}

struct HubEvents(Sender<Event>);

impl Launcher for HubEvents {
    fn global_exit_requested(&self) {
        let _ = self.0.send(Event::GlobalExit);
    }

    fn prepare_shared_gpu(&self) -> Option<PathBuf> {
        let (reply, answer) = mpsc::channel();
        self.0.send(Event::NeedMps(reply)).ok()?;
        answer.recv().ok()?
    }
}

/// Why the job ended early.
struct Verdict {
    status: u8,
    message: Option<String>,
}

struct Job {
    hub: Arc<Hub>,
    mps: Mps,
    events: Receiver<Event>,
    running: HashMap<Pid, usize>,
    verdict: Option<Verdict>,
    steps: VecDeque<(Instant, Step)>,
    /// The user wants the job gone, so a stuck reader of its output is not waited for.
    is_unwanted: bool,
    /// PEs go on after another has failed.
    recovers: bool,
}

/// Runs the job and returns its status. `relayed` brings signals from the front process.
pub fn supervise(options: &Options, mps: Mps, mut relayed: PipeReader) -> Result<u8> {
    // This process is about to leave the terminal's foreground group, but still writes to it.
    Signals::block([Signal::TTOU]);
    let spawner = Spawner::new(options, mps.pipe_directory())?;
    let (sender, events) = mpsc::channel();
    let is_crowded = thread::available_parallelism().is_ok_and(|cpus| options.n_pes > cpus.get());
    let hub = Hub::start(options.n_pes, is_crowded, HubEvents(sender.clone()))?;

    let children = Signals::block([Signal::CHILD]);
    watch(&sender, move || {
        children.next();
        Some(Event::ChildEnded)
    })?;
    let mut front_lives = true;
    watch(&sender, move || {
        let mut message = [0; 2];
        if relayed.read_exact(&mut message).is_ok() {
            return Received::decode(message).map(Event::Signal);
        }
        std::mem::take(&mut front_lives).then_some(Event::FrontDied)
    })?;

    let (running, steps) = Default::default();
    let mut job = Job {
        hub,
        mps,
        events,
        running,
        verdict: None,
        steps,
        is_unwanted: false,
        recovers: options.recover,
    };
    let (job_over, job_runs) = io::pipe()?;
    let mut output = Output::new(options.n_pes);
    job.start(options, &spawner, &mut output);
    let forward = move || sender.send(Event::Forwarded(output.forward(job_over)));
    let forwarding = thread::Builder::new().spawn(|| drop(forward()));
    if forwarding.is_ok() {
        job.wait_for_pes();
    }
    job.clean_up();
    forwarding.context("cannot start a thread")?;
    drop(job_runs);
    Ok(job.conclude())
}

/// Sends what `next` returns, from a new thread, until it returns nothing.
fn watch(
    events: &Sender<Event>,
    next: impl FnMut() -> Option<Event> + Send + 'static,
) -> Result<()> {
    let events = events.clone();
    let relay = move || drop(std::iter::from_fn(next).try_for_each(|event| events.send(event)));
    thread::Builder::new().spawn(relay).map(drop).context("cannot start a thread")
}

fn is_of_job(process: &Process) -> bool {
    !mps::is_daemon(process)
}

impl Job {
    fn start(&mut self, options: &Options, spawner: &Spawner<'_>, output: &mut Output) {
        let uses_cuda =
            || self.mps.pipe_directory().is_some() && cuda_runtime::is_in(&options.command);
        if options.mps == MpsStart::First || uses_cuda() {
            self.mps.start();
        }
        for pe in 0..options.n_pes {
            match spawner.spawn(pe, &self.hub, output) {
                Ok(process) => drop(self.running.insert(process, pe)),
                Err(error) => {
                    // A shell's statuses.
                    let status = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
                    let which = if pe > 0 { format!(" as PE {pe}") } else { String::new() };
                    let program = spawner.program().display();
                    let message = Some(format!("cannot run {program}{which}: {error}"));
                    self.verdict = Some(Verdict { status, message });
                    self.end(Fault::new(Cause::Exited, pe as u32, status.into()));
                }
            }
            while let Ok(event) = self.events.try_recv() {
                self.handle(event);
            }
            if self.verdict.is_some() {
                return;
            }
        }
    }

    fn wait_for_pes(&mut self) {
        while !self.running.is_empty() {
            let now = Instant::now();
            match self.steps.pop_front_if(|(at, _)| *at <= now) {
                Some((_, Step::Abort(fault))) => self.hub.abort(fault),
                Some((_, Step::Send(signal))) => self.send_to_all(signal),
                None => {
                    let patience = self.steps.front().map_or(Duration::MAX, |&(at, _)| at - now);
                    if let Ok(event) = self.events.recv_timeout(patience) {
                        self.handle(event);
                    }
                }
            }
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::ChildEnded => {
                while let Ok(Some((process, status))) = wait(WaitOptions::NOHANG) {
                    if let Some(pe) = self.running.remove(&process) {
                        self.pe_ended(pe, status);
                    }
                }
            }
            Event::Signal(received) if STOPPING.contains(&received.signal) => {
                let signal = received.signal;
                if received.from_keyboard {
                    self.interrupt(signal, HANDLER_GRACE);
                } else if self.verdict.is_none() && self.doomed_clients(signal).is_some() {
                    // The job is lost anyway, so its kernels are told to end first.
                    self.interrupt(signal, Duration::ZERO);
                    let at = Instant::now() + GRACE;
                    self.steps.pop_back();
                    self.steps.extend([
                        (at, Step::Send(signal)),
                        (at + HANDLER_GRACE, Step::Send(Signal::KILL)),
                    ]);
                } else {
                    self.send_to_all(signal);
                    self.interrupt(signal, HANDLER_GRACE);
                }
            }
            Event::Signal(Received { signal, .. }) => self.send_to_pes(signal),
            Event::FrontDied => self.interrupt(Signal::KILL, Duration::ZERO),
            Event::GlobalExit => self.check_global_exit(),
            Event::NeedMps(reply) => drop(reply.send(self.mps.start())),
            Event::Forwarded(_) => unreachable!("output is forwarded until the job is over"),
        }
    }

    fn pe_ended(&mut self, pe: usize, status: WaitStatus) {
        self.check_global_exit();
        let (cause, detail, status) = match (status.terminating_signal(), status.exit_status()) {
            (Some(signal), _) => (Cause::Killed, signal, 128 + signal),
            (None, code) => (Cause::Exited, code.unwrap_or(1), code.unwrap_or(1)),
        };
        if status != 0 && self.verdict.is_none() {
            // A PE that gave up on another is not the one to blame.
            let earlier = self.hub.fault_that_ended(pe).filter(|_| !self.recovers);
            let fault = earlier.unwrap_or(Fault::new(cause, pe as u32, detail));
            // As in a shell, `| head` is not worth a message.
            let reader_left = cause == Cause::Killed && detail == Signal::PIPE.as_raw();
            let message = (!reader_left).then(|| fault.to_string());
            if self.recovers && !self.running.is_empty() {
                crate::say(Fault::new(cause, pe as u32, detail));
                self.hub.abort(fault);
            } else {
                self.verdict = Some(Verdict { status: status as u8, message });
                self.end(fault);
            }
        }
        self.hub.mark_gone(pe);
    }

    fn check_global_exit(&mut self) {
        if let Some(fault) = self.hub.global_exit().filter(|_| self.verdict.is_none()) {
            let status = fault.detail() as u8;
            let message = (status != 0).then(|| fault.to_string());
            self.verdict = Some(Verdict { status, message });
            self.end(fault);
        }
    }

    fn end(&mut self, fault: Fault) {
        self.hub.abort(fault);
        let now = Instant::now();
        let [terminate, kill] = [Signal::TERM, Signal::KILL].map(Step::Send);
        self.steps = [(now + GRACE, terminate), (now + 2 * GRACE, kill)].into();
    }

    fn interrupt(&mut self, signal: Signal, delay: Duration) {
        self.is_unwanted = true;
        if self.verdict.is_none() {
            let fault = Fault::new(Cause::Interrupted, 0, signal.as_raw());
            let message = (signal != Signal::KILL).then(|| fault.to_string());
            self.verdict = Some(Verdict { status: 128 + signal.as_raw() as u8, message });
            let at = Instant::now() + delay;
            self.steps = [(at, Step::Abort(fault)), (at + GRACE, Step::Send(Signal::KILL))].into();
        }
    }

    fn send_to_pes(&self, signal: Signal) {
        for &process in self.running.keys() {
            let _ = kill_process(process, signal);
        }
    }

    /// The job's clients of MPS that `signal` would kill, if there are any.
    fn doomed_clients(&self, signal: Signal) -> Option<(Daemon, Vec<Client>)> {
        let daemon = self.mps.daemon()?;
        let doomed = family::descendants(is_of_job).into_iter().filter(|it| it.dies_of(signal));
        let doomed: Vec<_> = doomed.map(|process| process.id).collect();
        let clients = (!doomed.is_empty()).then(|| daemon.clients_among(&doomed))?;
        (!clients.is_empty()).then_some((daemon, clients))
    }

    fn make_safe_for(&self, signal: Signal) {
        if let Some((daemon, clients)) = self.doomed_clients(signal) {
            daemon.terminate(&clients);
        }
    }

    /// Reaches programs inside wrappers too, since a shell passes no signal on.
    fn send_to_all(&self, signal: Signal) {
        self.make_safe_for(signal);
        let is_pe = |process: &Process| self.running.contains_key(&process.id);
        let descendants = family::descendants(is_of_job);
        self.send_to_pes(signal);
        descendants.iter().filter(|other| !is_pe(other)).for_each(|other| other.signal(signal));
    }

    /// Ends what the PEs left behind, after a moment in which a `tee` can finish.
    fn clean_up(&mut self) {
        if !family::wait_until(GRACE, || family::survivors(is_of_job).is_empty()) {
            self.make_safe_for(Signal::KILL);
        }
        family::kill_descendants(is_of_job);
        self.mps.stop();
    }

    /// Waits for the output, and only then says why the job ended, so that this comes last.
    fn conclude(self) -> u8 {
        let mut is_unwanted = self.is_unwanted;
        let Verdict { mut status, message } =
            self.verdict.unwrap_or(Verdict { status: 0, message: None });
        let forwarded = loop {
            match self.events.recv_timeout(if is_unwanted { GRACE } else { Duration::MAX }) {
                Ok(Event::Forwarded(forwarded)) => break forwarded,
                Ok(Event::Signal(Received { signal, .. })) => {
                    is_unwanted |= STOPPING.contains(&signal);
                }
                Ok(Event::FrontDied) => is_unwanted = true,
                Ok(_) => {}
                Err(_) => return status.max(1),
            }
        };
        let lost = forwarded.failure.map(|error| format!("cannot write the job's output: {error}"));
        if lost.is_some() {
            status = status.max(1);
        }
        if forwarded.stderr_ends_in_open_line && message.is_some() {
            let _ = io::stderr().write_all(b"\n");
        }
        message.into_iter().chain(lost).for_each(crate::say);
        status
    }
}
