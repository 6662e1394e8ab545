//! Where exchanges happen. PEs that are threads come themselves; the hub comes for processes.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use oxshmem_core::stall::{ExchangeLookout, Place};
use oxshmem_core::{Cause, Fault};

use crate::board::{self, BoardMapping};
use crate::{Error, MAX_PES, cannot, lock, random};

/// A PE that writes the abort word wakes nobody, so sleepers look this often.
pub(crate) const ABORT_CHECK_PERIOD: Duration = Duration::from_millis(20);

/// What a PE believes an exchange is. All must agree.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Step {
    Gather,
    Broadcast { root: usize },
}

pub(crate) struct Offer {
    pub step: Step,
    pub bytes: Vec<u8>,
    pub fd: Option<OwnedFd>,
}

/// Every PE's offer in one exchange. Its descriptors close when the last PE has read it.
pub(crate) struct Outcome(Arc<OnceLock<Vec<Offer>>>);

impl Outcome {
    fn offers(&self) -> &[Offer] {
        self.0.get().expect("an outcome is made only once all have arrived")
    }

    pub fn parts(&self) -> impl Iterator<Item = &[u8]> {
        self.offers().iter().map(|offer| &offer.bytes[..])
    }

    pub fn fd_of(&self, root: usize) -> Option<BorrowedFd<'_>> {
        self.offers().get(root)?.fd.as_ref().map(AsFd::as_fd)
    }

    /// The first PE that came for something other than `step`.
    pub fn dissenter(&self, step: Step) -> Option<usize> {
        self.offers().iter().position(|offer| offer.step != step)
    }
}

struct Round {
    offers: Vec<Option<Offer>>,
    arrived: usize,
    outcome: Arc<OnceLock<Vec<Offer>>>,
}

impl Round {
    fn new(size: usize) -> Self {
        Self { offers: (0..size).map(|_| None).collect(), arrived: 0, outcome: Arc::default() }
    }
}

pub(crate) struct Meeting {
    /// The job's number of each member.
    pub pes: Vec<usize>,
    pub secret: [u8; 32],
    pub board_file: OwnedFd,
    board: BoardMapping,
    round: Mutex<Round>,
    changed: Condvar,
    notices: Mutex<BTreeMap<usize, Vec<u8>>>,
}

pub(crate) fn check_size(size: usize) -> Result<(), Error> {
    if (1..=MAX_PES).contains(&size) { Ok(()) } else { Err(Error::BadSize(size)) }
}

impl Meeting {
    pub fn new(size: usize) -> Result<Self, Error> {
        check_size(size)?;
        Self::on_board(board::create_file(size)?, size, (0..size).collect(), random()?)
    }

    /// A meeting of `pes` alone, which shares this one's board.
    pub fn of_some(&self, pes: Vec<usize>) -> Result<Self, Error> {
        let board_file = self.board_file.try_clone().map_err(cannot("copy a descriptor"))?;
        Self::on_board(board_file, self.pes.len(), pes, self.secret)
    }

    fn on_board(
        board_file: OwnedFd,
        seats: usize,
        pes: Vec<usize>,
        secret: [u8; 32],
    ) -> Result<Self, Error> {
        let board = BoardMapping::new(&board_file, seats)?;
        let round = Mutex::new(Round::new(pes.len()));
        Ok(Self {
            pes,
            secret,
            board_file,
            board,
            round,
            changed: Condvar::new(),
            notices: Mutex::default(),
        })
    }

    /// Waits for every PE's offer. A rank makes one call at a time.
    pub fn exchange(&self, rank: usize, offer: Offer) -> Result<Outcome, Fault> {
        let mut round = lock(&self.round);
        if let Some(fault) = self.fault() {
            return Err(fault);
        }
        let outcome = Arc::clone(&round.outcome);
        round.offers[rank] = Some(offer);
        round.arrived += 1;
        if round.arrived == self.pes.len() {
            let full = std::mem::replace(&mut *round, Round::new(self.pes.len()));
            outcome.get_or_init(|| full.offers.into_iter().flatten().collect());
            self.changed.notify_all();
        }
        let mut lookout = ExchangeLookout::new(self.place(rank));
        while outcome.get().is_none() {
            let late = round.offers.iter().position(Option::is_none).map(|it| self.pes[it] as u32);
            let fault = self.fault().or_else(|| self.absentee(&round));
            if let Some(fault) = fault.or_else(|| lookout.look(late).err()) {
                round.offers[rank] = None;
                round.arrived -= 1;
                return Err(fault);
            }
            let woken = self.changed.wait_timeout(round, ABORT_CHECK_PERIOD);
            round = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        Ok(Outcome(outcome))
    }

    /// A PE that will never arrive. Those who give up on it leave too, so the first to be noticed
    /// goes in the abort word for all to name.
    fn absentee(&self, round: &Round) -> Option<Fault> {
        let board = self.board.get();
        // SAFETY: `pe` is below the job's size.
        let is_gone = |pe: usize| unsafe { board.is_gone(pe as u32) };
        let mut members = self.pes.iter().zip(&round.offers);
        let (&pe, _) = members.find(|&(&pe, offer)| offer.is_none() && is_gone(pe))?;
        Some(board.abort(Fault::new(Cause::Left, pe as u32, 0)))
    }

    pub fn place(&self, rank: usize) -> Place {
        // SAFETY: every member has a seat.
        unsafe { self.board.get().place(self.pes[rank] as u32) }
    }

    pub fn post_notice(&self, rank: usize, notice: Vec<u8>) {
        lock(&self.notices).insert(rank, notice);
    }

    pub fn notice_of(&self, rank: usize) -> Option<Vec<u8>> {
        // SAFETY: every member has a seat.
        let is_gone = unsafe { self.board.get().is_gone(*self.pes.get(rank)? as u32) };
        (!is_gone).then(|| lock(&self.notices).get(&rank).cloned().unwrap_or_default())
    }

    pub fn fault(&self) -> Option<Fault> {
        self.board.get().fault()
    }

    pub fn abort(&self, fault: Fault) {
        let _round = lock(&self.round);
        self.board.get().abort(fault);
        self.changed.notify_all();
    }

    pub fn mark_gone(&self, rank: usize) {
        let pe = self.pes[rank];
        let _round = lock(&self.round);
        // SAFETY: every member has a seat.
        unsafe { self.board.get().mark_gone(pe as u32) };
        self.changed.notify_all();
    }
}
