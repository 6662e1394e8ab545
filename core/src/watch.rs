//! The one way to wait.

use oxshmem_arch::{self as arch, Group};

use crate::observe::Probe;
use crate::{Awaited, Board, Cause, Fault, Operation, Result};

/// A wait that has lasted this long is recorded on the board.
const RECORD_AFTER_NS: u64 = 1_000_000;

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
    recorded: bool,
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

    /// Calls `poll` until it has a value, backing off. Each lane waits by itself.
    #[inline(always)]
    pub fn wait<T>(
        &self,
        group: impl Group,
        awaited: Awaited,
        poll: impl FnMut() -> Option<T>,
    ) -> Result<T> {
        self.wait_unless(group, awaited, || None, poll)
    }

    /// As [`Watch::wait`]. Now and then it asks `is_hopeless`, whose fault ends the job.
    #[inline(always)]
    pub(crate) fn wait_unless<T>(
        &self,
        group: impl Group,
        awaited: Awaited,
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
            if let Some(fault) = is_hopeless() {
                break Err(self.board.abort(fault));
            }
            if let Err(fault) = self.pinned().rest(&mut stall, awaited) {
                break Err(fault);
            }
        };
        self.probe.note_waited(waiting_since_ns, awaited);
        if stall.recorded {
            // SAFETY: this PE has a seat.
            unsafe { self.board.record_wait(self.pinned().my_pe, None) };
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
    fn rest(&self, stall: &mut Stall, awaited: Awaited) -> Result<()> {
        if let Some(fault) = self.board.fault() {
            return Err(fault);
        }
        let awaited = Awaited {
            peer: awaited.peer.map(|peer| arch::pin_here(peer as usize) as u32),
            ..awaited
        };
        if let Some(peer) = awaited.peer {
            // What the peer sent before it ended is seen by the poll after its end was.
            if stall.peer_was_gone {
                return Err(self.board.abort(Fault::new(Cause::Left, peer, 0)));
            }
            // SAFETY: every peer has a seat.
            stall.peer_was_gone = unsafe { self.board.is_gone(peer) };
        }
        let now_ns = arch::now_ns();
        if stall.since_ns == 0 {
            stall.since_ns = now_ns;
        }
        let waited_ns = now_ns.saturating_sub(stall.since_ns);
        if waited_ns >= self.limit_ns {
            return Err(self.out_of_time(awaited.operation));
        }
        if waited_ns >= RECORD_AFTER_NS && !stall.recorded {
            stall.recorded = true;
            // SAFETY: this PE has a seat.
            unsafe { self.board.record_wait(self.my_pe, Some(awaited)) };
        }
        arch::rest(waited_ns, self.crowded);
        Ok(())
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
