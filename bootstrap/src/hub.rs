//! The launcher's side of the protocol.
//!
//! A PE may be a script that runs several programs in turn. The n-th programs of all PEs meet each
//! other, with a board of their own.

use std::collections::BTreeMap;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, iter, thread};

use oxshmem_core::{Cause, Fault};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::sockopt::socket_peercred;
use rustix::process::{Pid, test_kill_process};

use crate::door::Door;
use crate::meeting::{self, Meeting, Offer, Step};
use crate::wire::{self, Message, Tag};
use crate::{Error, LAUNCHER_VARIABLE, N_PES_VARIABLE, PE_VARIABLE, cannot, lock};

/// A program's stream closes just before its exit status is known. Waiting this long lets its
/// peers hear "killed by SIGSEGV" instead of a bare "ended".
const STATUS_DELAY: Duration = Duration::from_millis(100);
const STACK_BYTES: usize = 128 << 10;

/// What the hub needs from the launcher. It is called on the hub's threads.
pub trait Launcher: Send + Sync + 'static {
    /// A PE asked for the job to end; [`Hub::global_exit`] has the status.
    fn global_exit_requested(&self);

    /// Starts the job's MPS daemon if it is needed and not yet running, and gives its directory.
    fn prepare_shared_gpu(&self) -> Option<PathBuf>;
}

/// Serves the PEs of one job, on threads that last as long as the process.
pub struct Hub {
    size: usize,
    is_crowded: bool,
    door: Door,
    launcher: Box<dyn Launcher>,
    state: Mutex<State>,
}

struct State {
    seats: Vec<Seat>,
    /// By the number of programs that each PE ran before.
    meetings: BTreeMap<usize, Arc<Meeting>>,
    fault: Option<Fault>,
}

#[derive(Default)]
struct Seat {
    programs: usize,
    holder: Option<Arc<Program>>,
    has_ended: bool,
}

struct Program {
    pe: usize,
    process: Pid,
    stream: UnixStream,
    meeting: Arc<Meeting>,
}

impl Program {
    /// The stream alone does not tell, since a forked child may keep it open.
    fn is_running(&self) -> bool {
        let mut hang_up = [PollFd::new(&self.stream, PollFlags::RDHUP)];
        poll(&mut hang_up, Some(&Timespec::default())) == Ok(0)
            && test_kill_process(self.process) != Err(rustix::io::Errno::SRCH)
    }
}

impl Hub {
    /// Opens a hub for `size` PEs. Processes started from now on inherit its socket.
    pub fn start(
        size: usize,
        is_crowded: bool,
        launcher: impl Launcher,
    ) -> Result<Arc<Self>, Error> {
        meeting::check_size(size)?;
        let door = Door::open().map_err(cannot("open the launcher's socket"))?;
        let seats = iter::repeat_with(Seat::default).take(size).collect();
        let state = Mutex::new(State { seats, meetings: BTreeMap::new(), fault: None });
        let hub = Arc::new(Self { size, is_crowded, door, launcher: Box::new(launcher), state });
        hub.spawn(|hub| {
            while let Ok((pe, stream)) = hub.door.next_visitor() {
                // A visitor that cannot be admitted sees its stream close, and reports that.
                let _ = hub.admit(pe, stream);
            }
        })?;
        Ok(hub)
    }

    /// The variables that make a process PE `pe`.
    pub fn environment(&self, pe: usize) -> [(&'static str, String); 3] {
        [
            (LAUNCHER_VARIABLE, self.door.address.encode()),
            (PE_VARIABLE, pe.to_string()),
            (N_PES_VARIABLE, self.size.to_string()),
        ]
    }

    /// Fails every exchange and wait, now and in later programs.
    pub fn abort(&self, fault: Fault) {
        let mut state = lock(&self.state);
        state.fault.get_or_insert(fault);
        state.meetings.values().for_each(|meeting| meeting.abort(fault));
    }

    /// Records that `pe` has ended, so that nobody waits for it.
    pub fn mark_gone(&self, pe: usize) {
        let mut state = lock(&self.state);
        state.seats[pe].has_ended = true;
        state.meetings.values().for_each(|meeting| meeting.mark_gone(pe));
    }

    /// The request to end the job, if a PE has made one.
    pub fn global_exit(&self) -> Option<Fault> {
        let state = lock(&self.state);
        let mut faults = state.meetings.values().filter_map(|meeting| meeting.fault());
        faults.find(|fault| fault.cause() == Cause::GlobalExit)
    }

    /// The fault over which the latest program of `pe` gave up, unless its own end is the fault.
    pub fn fault_that_ended(&self, pe: usize) -> Option<Fault> {
        let meeting = Arc::clone(&lock(&self.state).seats[pe].holder.as_ref()?.meeting);
        // A PE that finalized too soon is still there, and fails with the others.
        let was_leaving =
            |fault: &Fault| fault.cause() == Cause::Left && meeting.place(pe).has_failed();
        meeting.fault().filter(|fault| fault.pe() != pe as u32 || was_leaving(fault))
    }

    fn spawn(self: &Arc<Self>, work: impl FnOnce(Arc<Self>) + Send + 'static) -> Result<(), Error> {
        let hub = Arc::clone(self);
        let thread = thread::Builder::new().stack_size(STACK_BYTES).spawn(|| work(hub));
        thread.map(drop).map_err(cannot("start a thread"))
    }

    fn admit(self: &Arc<Self>, pe: usize, stream: UnixStream) -> Result<(), Error> {
        let process = socket_peercred(&stream).map_err(cannot("identify a PE"))?.pid;
        let refuse =
            |tag, number| wire::send(&stream, tag, number, &[], None).map_err(cannot("answer"));
        let mut state = lock(&self.state);
        let Some(seat) = state.seats.get(pe) else { return refuse(Tag::OutOfStep, 0) };
        if let Some(holder) = &seat.holder {
            if !holder.is_running() {
                holder.meeting.mark_gone(pe);
                let _ = holder.stream.shutdown(Shutdown::Both);
            } else if ancestors(process).any(|ancestor| ancestor == holder.process) {
                return refuse(Tag::ChildOfPe, 0);
            } else {
                return refuse(Tag::SeatTaken, holder.process.as_raw_pid() as u64);
            }
        }
        let meeting = state.next_meeting(pe)?;
        let program = Arc::new(Program { pe, process, stream, meeting });
        let served = Arc::clone(&program);
        self.spawn(move |hub| hub.attend(&served))?;
        state.seats[pe].holder = Some(program);
        state.seats[pe].programs += 1;
        Ok(())
    }

    fn attend(&self, program: &Program) {
        let _hung_up = self.serve(program);
        let _ = program.stream.shutdown(Shutdown::Both);
        if program.meeting.fault().is_some_and(|fault| fault.cause() == Cause::GlobalExit) {
            self.launcher.global_exit_requested();
        }
        thread::sleep(STATUS_DELAY);
        program.meeting.mark_gone(program.pe);
    }

    fn serve(&self, Program { pe, stream, meeting, .. }: &Program) -> io::Result<()> {
        let answer = |tag, number, body: &[u8]| wire::send(stream, tag, number, body, None);
        let job = self.size as u64 * 2 + u64::from(self.is_crowded);
        wire::send(stream, Tag::Welcome, job, &meeting.secret, Some(meeting.board_file.as_fd()))?;
        loop {
            let Message { tag, number, body, fd } = wire::receive(stream)?;
            let step = match tag {
                Tag::Gather => Step::Gather,
                Tag::Broadcast => Step::Broadcast { root: number as usize },
                Tag::SharedGpu => {
                    let directory = self.launcher.prepare_shared_gpu().unwrap_or_default();
                    answer(tag, 0, directory.as_os_str().as_bytes())?;
                    continue;
                }
                Tag::Post => {
                    meeting.post_notice(*pe, body);
                    answer(tag, 0, &[])?;
                    continue;
                }
                Tag::Notice => {
                    let notice = meeting.notice_of(number as usize);
                    answer(tag, notice.is_some().into(), &notice.unwrap_or_default())?;
                    continue;
                }
                _ => return Err(io::ErrorKind::InvalidData.into()),
            };
            match meeting.exchange(*pe, Offer { step, bytes: body, fd }) {
                Err(fault) => answer(Tag::Fault, fault.to_bits(), &[]),
                Ok(outcome) => match (outcome.dissenter(step), step) {
                    (Some(other), _) => answer(Tag::OutOfStep, other as u64, &[]),
                    (None, Step::Gather) => answer(tag, 0, &wire::pack(outcome.parts())),
                    (None, Step::Broadcast { root }) => {
                        let fd = outcome.fd_of(root);
                        wire::send(stream, tag, fd.is_some().into(), &[], fd)
                    }
                },
            }?;
        }
    }
}

impl State {
    /// The meeting of the next program of `pe`.
    fn next_meeting(&mut self, pe: usize) -> Result<Arc<Meeting>, Error> {
        let index = self.seats[pe].programs;
        if let Some(meeting) = self.meetings.get(&index) {
            return Ok(Arc::clone(meeting));
        }
        let meeting = Arc::new(Meeting::new(self.seats.len())?);
        if let Some(fault) = self.fault {
            meeting.abort(fault);
        }
        let mut slowest = index;
        for (pe, seat) in self.seats.iter().enumerate() {
            if seat.has_ended {
                meeting.mark_gone(pe);
            } else {
                slowest = slowest.min(seat.programs);
            }
        }
        self.meetings.retain(|&earlier, _| earlier + 1 >= slowest);
        self.meetings.insert(index, Arc::clone(&meeting));
        Ok(meeting)
    }
}

pub(crate) fn ancestors(process: Pid) -> impl Iterator<Item = Pid> {
    let parent = |child: &Pid| {
        let status = std::fs::read(format!("/proc/{}/status", child.as_raw_pid())).ok()?;
        let status = String::from_utf8_lossy(&status);
        let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
        Pid::from_raw(parent.trim().parse().ok()?)
    };
    iter::successors(parent(&process), parent)
}
