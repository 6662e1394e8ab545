//! This process's descendants. It is a subreaper, so orphans stay among them.

use std::collections::HashMap;
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitOptions};
use rustix::process::{getpid, kill_process, wait, waitid};

const POLL_PERIOD: Duration = Duration::from_millis(2);
/// A process that is stuck in a driver does not hold the launcher for longer than this.
const KILL_PATIENCE: Duration = Duration::from_secs(5);

pub struct Process {
    pub id: Pid,
    /// The first 15 bytes of its program's name.
    pub name: String,
}

impl Process {
    /// Whether it neither handles nor ignores `signal`.
    pub fn dies_of(&self, signal: Signal) -> bool {
        let status = fs::read(format!("/proc/{}/status", self.id)).unwrap_or_default();
        !String::from_utf8_lossy(&status).lines().any(|line| {
            let mask = line.strip_prefix("SigCgt:").or(line.strip_prefix("SigIgn:"));
            let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
            mask.is_some_and(|mask| mask >> (signal.as_raw() - 1) & 1 != 0)
        })
    }

    pub fn signal(&self, signal: Signal) {
        let _ = kill_process(self.id, signal);
    }
}

pub fn has_children() -> bool {
    let look = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    waitid(WaitId::All, look).is_ok()
}

/// Parents come before their children. A process that is not `wanted` hides its own descendants.
pub fn descendants(wanted: impl Fn(&Process) -> bool) -> Vec<Process> {
    let mut children = HashMap::<Pid, Vec<Process>>::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let id = entry.file_name().to_str().and_then(parse_id);
        if let Some((parent, process)) = id.and_then(describe).filter(|(_, found)| wanted(found)) {
            children.entry(parent).or_default().push(process);
        }
    }
    let mut found = children.remove(&getpid()).unwrap_or_default();
    let mut visited = 0;
    while let Some(parent) = found.get(visited) {
        found.extend(children.remove(&parent.id).unwrap_or_default());
        visited += 1;
    }
    found
}

pub fn parse_id(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok()?)
}

/// A process and its parent, from a line such as `12 (name) S 1 ...`.
pub fn describe(id: Pid) -> Option<(Pid, Process)> {
    let line = fs::read(format!("/proc/{}/stat", id.as_raw_pid())).ok()?;
    let line = String::from_utf8_lossy(&line);
    let (name, fields) = line.split_once('(')?.1.rsplit_once(") ")?;
    Some((parse_id(fields.split(' ').nth(1)?)?, Process { id, name: name.into() }))
}

pub fn parent_of(process: u32) -> Option<u32> {
    Some(describe(Pid::from_raw(process.try_into().ok()?)?)?.0.as_raw_pid() as u32)
}

/// Asks `is_done` until it agrees or `patience` runs out, and returns its last answer.
pub fn wait_until(patience: Duration, mut is_done: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + patience;
    while !is_done() {
        if Instant::now() >= deadline {
            return false;
        }
        thread::sleep(POLL_PERIOD);
    }
    true
}

/// Reaps the dead, and lists the `wanted` that remain.
pub fn survivors(wanted: impl Fn(&Process) -> bool) -> Vec<Process> {
    while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
    if has_children() { descendants(wanted) } else { Vec::new() }
}

pub fn kill_descendants(wanted: impl Fn(&Process) -> bool) {
    wait_until(KILL_PATIENCE, || {
        let survivors = survivors(&wanted);
        survivors.iter().for_each(|process| process.signal(Signal::KILL));
        survivors.is_empty()
    });
}
