//! The one way to wait.

use oxshmem_arch::{self as arch, Group};

use crate::board::{GONE, LEAVING};
use crate::observe::Probe;
use crate::stall::{Lookout, Subject};
use crate::{Board, Cause, Fault, Operation, Result};

/// What every wait keeps an eye on: the job's abort word, the PE it waits for, and the clock.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Watch {
    board: Board,
    probe: Probe,
    /// A wait that lasts this long fails.
    limit_ns: u64,
    my_pe: u32,
    /// Whether [`Watch::limit_ns`] is the job's, so that passing it ends the job.
    limit_is_fatal: bool,
    crowded: bool,
}

/// What a wait remembers from one rest to the next.
#[derive(Clone, Copy, Default)]
struct Stall {
    since_ns: u64,
    lookout: Lookout,
    peer_was_gone: bool,
}

impl Watch {
    /// The watch of `my_pe`. `crowded` says that PEs share cores. A wait that outlasts `timeout_ns`
    /// ends the job.
    ///
    /// # Safety
    /// `my_pe` and every peer that is waited for have a seat on `board`.
    pub unsafe fn new(board: Board, my_pe: u32, crowded: bool, timeout_ns: Option<u64>) -> Self {
        Self {
            board,
            probe: Probe::default(),
            limit_ns: timeout_ns.unwrap_or(u64::MAX),
            my_pe,
            limit_is_fatal: true,
            crowded,
        }
    }

    /// A watch whose waits give up after `limit_ns` with [`Cause::DeadlinePassed`].
    #[inline]
    #[must_use]
    pub fn with_deadline(self, limit_ns: u64) -> Self {
        Self { limit_ns, limit_is_fatal: false, ..self }
    }

    /// This watch for a processor that has the same board at another address. It has no probe.
    ///
    /// # Safety
    /// As for [`Watch::new`].
    #[must_use]
    pub unsafe fn on_board(self, board: Board) -> Self {
        Self { board, probe: Probe::default(), ..self }
    }

    /// This watch, for contexts whose calls and waits are to reach `probe`.
    #[inline(always)]
    #[must_use]
    pub fn probed(self, probe: Probe) -> Self {
        Self { probe, ..self }
    }

    /// What calls and waits are told to.
    #[inline(always)]
    pub fn probe(&self) -> Probe {
        self.probe
    }

    /// The job's board.
    #[inline(always)]
    pub fn board(&self) -> Board {
        self.board
    }

    /// The PE that waits.
    #[inline(always)]
    pub fn my_pe(&self) -> u32 {
        self.my_pe
    }

    /// Whether PEs share this host's cores.
    #[inline(always)]
    pub(crate) fn is_crowded(&self) -> bool {
        !arch::IS_GPU && self.crowded
    }

    /// Calls `poll` until it has a value, backing off. Each lane waits by itself.
    #[inline(always)]
    pub fn wait<T>(
        &self,
        group: impl Group,
        awaited: impl Into<Subject>,
        poll: impl FnMut() -> Option<T>,
    ) -> Result<T> {
        self.wait_unless(group, awaited.into(), || None, poll)
    }

    /// As [`Watch::wait`]. Now and then it asks `is_hopeless`, whose fault ends the job.
    #[inline(always)]
    pub(crate) fn wait_unless<T>(
        &self,
        group: impl Group,
        subject: Subject,
        is_hopeless: impl Fn() -> Option<Fault>,
        mut poll: impl FnMut() -> Option<T>,
    ) -> Result<T> {
        let mut stall = Stall::default();
        let mut polls = 0;
        let mut waiting_since_ns = 0;
        let outcome = loop {
            polls = arch::keep_rolled(polls as usize) as u32;
            if let Some(value) = poll() {
                break Ok(value);
            }
            self.probe.note_waiting(&mut waiting_since_ns);
            group.let_others_run();
            polls += 1;
            if polls < arch::polls_between_rests(self.crowded) {
                arch::pause(polls);
                continue;
            }
            polls = 0;
            if let Err(fault) = self.pinned().rest(&mut stall, subject, is_hopeless()) {
                break Err(fault);
            }
        };
        self.probe.note_waited(waiting_since_ns, subject.awaited);
        // The record of a wait that the job's end cut short stays, to explain that end.
        if stall.lookout.has_recorded() && (outcome.is_ok() || !self.limit_is_fatal) {
            // SAFETY: this PE has a seat.
            unsafe { Lookout::finish(self.board, self.pinned().my_pe, subject.awaited.operation) };
        }
        outcome
    }

    /// Keeps the arithmetic of a long wait out of the registers of a short one.
    #[inline(always)]
    fn pinned(&self) -> Self {
        Self { my_pe: arch::pin_here(self.my_pe as usize) as u32, ..*self }
    }

    /// Checks on the job, and lets others have the processor.
    #[cfg_attr(unix, cold, inline(never))]
    // A call would cost a kernel its registers and give it a stack.
    #[cfg_attr(not(unix), inline(always))]
    fn rest(&self, stall: &mut Stall, mut subject: Subject, hopeless: Option<Fault>) -> Result<()> {
        subject.awaited.peer = subject.awaited.peer.map(|it| arch::pin_here(it as usize) as u32);
        let checked = match hopeless {
            Some(fault) => Err(self.board.abort(fault)),
            None => self.check(stall, subject),
        };
        #[cfg(unix)]
        if let Err(fault) = checked {
            let waited_ns = if stall.since_ns == 0 { 0 } else { arch::now_ns() - stall.since_ns };
            // SAFETY: this PE has a seat, and so has the one that a mismatch names.
            unsafe { crate::stall::account_for(fault, self.board, self.my_pe, subject, waited_ns) };
        }
        arch::rest(checked?, self.crowded);
        Ok(())
    }

    /// How long the wait has lasted, if it is to go on.
    #[inline(always)]
    fn check(&self, stall: &mut Stall, subject: Subject) -> Result<u64> {
        if let Some(fault) = self.board.fault() {
            return Err(fault);
        }
        let operation = subject.awaited.operation;
        if let Some(peer) = subject.awaited.peer {
            // What the peer sent before it ended is seen by the poll after its end was.
            if stall.peer_was_gone {
                return Err(self.board.abort(Fault::new(Cause::Left, peer, 0)));
            }
            let is_served_to_the_end =
                matches!(operation, Operation::Finalize | Operation::Transfer);
            let useless = if is_served_to_the_end { GONE } else { LEAVING };
            // SAFETY: every peer has a seat.
            stall.peer_was_gone = unsafe { self.board.presence(peer) } >= useless;
        }
        let now_ns = arch::now_ns();
        if stall.since_ns == 0 {
            stall.since_ns = now_ns;
        }
        let waited_ns = now_ns.saturating_sub(stall.since_ns);
        if waited_ns >= self.limit_ns {
            return Err(self.out_of_time(operation));
        }
        // SAFETY: this PE has a seat.
        unsafe {
            stall.lookout.look(self.board, self.my_pe, subject, waited_ns, self.limit_is_fatal)?
        };
        Ok(waited_ns)
    }

    #[inline(always)]
    fn out_of_time(&self, operation: Operation) -> Fault {
        if self.limit_is_fatal {
            self.board.abort(Fault::new(Cause::TimedOut, self.my_pe, operation as i32))
        } else {
            Fault::new(Cause::DeadlinePassed, self.my_pe, operation as i32)
        }
    }

    /// Waits for every lane, and fails on all of them if `result` is an error on any.
    #[inline(always)]
    pub fn agree(&self, group: impl Group, operation: Operation, result: Result<()>) -> Result<()> {
        if group.all(result.is_ok()) {
            return Ok(());
        }
        result?;
        // Another lane's fault is on the board, unless it was the caller's own deadline.
        Err(self.board.fault().unwrap_or(Fault::new(
            Cause::DeadlinePassed,
            self.my_pe,
            operation as i32,
        )))
    }
}
