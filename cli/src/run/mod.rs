//! `oxshmem run`.
//!
//! The launcher is two processes, so that either can clean up when the other is killed. The front
//! one is what the user started; it only relays signals. Its child, the supervisor, runs the job.

use std::io::{self, Write};
use std::process::{self, Command, ExitCode};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, WaitOptions, getpid, set_child_subreaper, waitpid};

mod cuda_runtime;
mod family;
mod lines;
mod mps;
mod mps_clients;
mod options;
mod output;
mod pinning;
mod signals;
mod spawn;
mod supervisor;

pub use family::parent_of;
use mps::Mps;
pub use options::{Options, double_dashes};
use signals::{Received, Signals};

/// A command that runs this executable as `n_pes` PEs; add their arguments to it.
pub fn command_for_self(n_pes: usize) -> io::Result<Command> {
    let this = std::env::current_exe()?;
    let mut command = Command::new(&this);
    command.args(["run", "-n", &n_pes.to_string(), "--"]).arg(this);
    Ok(command)
}

/// Runs the job and returns its status. Only `main` calls this, while it is the only thread.
pub fn launch(options: &Options) -> Result<ExitCode> {
    for (name, value) in options.exports() {
        // SAFETY: there is no other thread.
        unsafe { std::env::set_var(name, value) };
    }
    let mut mps = Mps::plan(options);
    let signals = Signals::block_for_relay();
    let (relayed, mut relay) = io::pipe()?;
    // A shell that became the launcher through `exec` may have left children, which are not ours.
    let owns_all_children = !family::has_children();
    set_child_subreaper(Some(getpid()))?;

    // SAFETY: there is no other thread, so the child may do anything.
    let supervisor = match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error()).context("cannot start the supervisor"),
        0 => {
            drop(relay);
            let status = supervisor::supervise(options, mps, relayed).unwrap_or_else(|error| {
                crate::say(format_args!("{error:#}"));
                1
            });
            process::exit(status.into())
        }
        child => Pid::from_raw(child),
    };
    drop(relayed);

    let mut saw_control_c = false;
    let ended = loop {
        let received = signals.next();
        if received.signal != Signal::CHILD {
            saw_control_c |= received == Received { signal: Signal::INT, from_keyboard: true };
            let _ = relay.write_all(&received.encode());
        } else if let Some((_, ended)) = waitpid(supervisor, WaitOptions::NOHANG)? {
            break ended;
        }
    };
    if let Some(signal) = ended.terminating_signal() {
        if owns_all_children {
            family::kill_descendants(|process| !mps::is_daemon(process));
        }
        mps.stop();
        crate::say(format_args!("the job's supervisor was killed by signal {signal}"));
        return Ok(ExitCode::from(128 + signal as u8));
    }
    if saw_control_c {
        // A shell leaves its loop only if the command died of the signal.
        signals::die_of(Signal::INT);
    }
    Ok(ExitCode::from(ended.exit_status().unwrap_or(1) as u8))
}
