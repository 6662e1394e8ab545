//! What the host does ten times a second while a wait lasts.

use core::sync::atomic::Ordering::SeqCst;

use oxshmem_arch::now_ns;

use super::desk::Place;
use super::report::Sighting;
use super::{Awaited, RECORD_AFTER_NS, Record, Subject, threads};
use crate::{Board, Cause, Fault, Operation, Result};

const LOOK_PERIOD_NS: u64 = 100_000_000;
/// PEs mostly finalize together, and then there is nothing to announce.
const LEAVING_AFTER_NS: u64 = 300_000_000;
/// A wait that only its own PE could still end is reported this soon.
const FORSAKEN_REPORT_AFTER_NS: u64 = 2_000_000_000;
/// Set-up waits for processes to start and for drivers, so a shorter timeout does not hold for it.
const SHORTEST_EXCHANGE_TIMEOUT_NS: u64 = 2_000_000_000;

/// Empty until the wait is recorded, so that a short one pays a single store.
#[derive(Clone, Copy, Default)]
pub(crate) struct Lookout(Option<Vigil>);

#[derive(Clone, Copy, Default)]
struct Vigil {
    looked_ns: u64,
    has_reported: bool,
    /// What [`threads::sleepers`] last said.
    sleepers: Option<u64>,
    /// The ticks of the first and the latest of the looks that found this thread alone.
    alone: Option<(u64, u64)>,
}

impl Lookout {
    /// A wait `is_endless` unless it has a deadline of its own.
    #[inline]
    pub unsafe fn look(
        &mut self,
        board: Board,
        pe: u32,
        subject: Subject,
        waited_ns: u64,
        is_endless: bool,
    ) -> Result<()> {
        if waited_ns < self.0.map_or(RECORD_AFTER_NS, |it| it.looked_ns + LOOK_PERIOD_NS) {
            return Ok(());
        }
        // SAFETY: the caller names a seat of the board.
        self.0.get_or_insert_default().look(
            unsafe { board.place(pe) },
            subject,
            waited_ns,
            is_endless,
        )
    }

    #[inline(always)]
    pub fn has_recorded(&self) -> bool {
        self.0.is_some()
    }

    #[cold]
    #[inline(never)]
    pub unsafe fn finish(board: Board, pe: u32, operation: Operation) {
        // SAFETY: the caller names a seat of the board.
        let place = unsafe { board.place(pe) };
        if operation == Operation::Finalize {
            place.set_leaving(false);
        }
        if !place.has_failed() {
            // SAFETY: the record is the seat's.
            unsafe { Record::clear(place.record(false)) };
        }
    }
}

impl Vigil {
    fn look(
        &mut self,
        place: Place,
        subject: Subject,
        waited_ns: u64,
        is_endless: bool,
    ) -> Result<()> {
        self.looked_ns = waited_ns;
        let sighting = Sighting::of_this_thread(place, subject, waited_ns);
        sighting.post();
        if !self.has_reported && sighting.is_due() {
            self.has_reported = true;
            sighting.report();
        }
        match subject.awaited.operation {
            _ if !is_endless => Ok(()),
            Operation::Transfer | Operation::HostAtomic | Operation::Exchange => Ok(()),
            Operation::Finalize => {
                self.announce_leaving(place, waited_ns);
                Ok(())
            }
            _ => self.expect_an_answer(place),
        }
    }

    /// Whether no other thread of the PE has run since the last look, or can unless this wakes it.
    fn is_alone(&mut self, place: Place) -> bool {
        let is_another_pe = |thread| {
            let is_its = |other: Place| other.desk().thread.load(SeqCst) == thread;
            place.others().any(|other| is_its(other) && other.process() == place.process())
        };
        let now = threads::sleepers(is_another_pe);
        core::mem::replace(&mut self.sleepers, now) == now && now.is_some()
    }

    /// OpenSHMEM allows no call beside a finalize. In Rust other threads and worlds may go on.
    fn announce_leaving(&mut self, place: Place, waited_ns: u64) {
        let desk = place.desk();
        if !place.has_departed()
            && desk.worlds.load(SeqCst) == 1
            && (desk.is_c.load(SeqCst) != 0 || self.is_alone(place))
            && waited_ns >= LEAVING_AFTER_NS
        {
            place.set_leaving(true);
        }
    }

    /// Fails if a PE has departed, and at one moment all that remain did nothing but wait.
    fn expect_an_answer(&mut self, place: Place) -> Result<()> {
        let (board, desk) = (place.board, place.desk());
        let Some(departed) = board.departed().filter(|_| self.is_alone(place)) else {
            self.alone = None;
            return Ok(());
        };
        let tick = board.tick();
        // A poll has failed since the last look's tick, but none yet since this one's.
        let Some((from, until)) = self.alone else {
            self.alone = Some((tick, tick));
            return Ok(());
        };
        self.alone = Some((from, tick));
        // What a PE has sent through a network may still be on its way while it waits.
        if desk.has_network.load(SeqCst) == 0 {
            desk.idle_from.store(from, SeqCst);
            desk.idle_until.store(until, SeqCst);
        }
        let (from, until) = place.others().fold((from, until), |(from, until), other| {
            // In this order, the ends of two different spells never make a longer one.
            let end =
                if other.has_departed() { u64::MAX } else { other.desk().idle_until.load(SeqCst) };
            (from.max(other.desk().idle_from.load(SeqCst)), until.min(end))
        });
        if from < until {
            Err(board.abort(Fault::new(Cause::Left, departed.pe, 0)))
        } else {
            Ok(())
        }
    }
}

impl Sighting {
    fn is_due(&self) -> bool {
        self.waited_ns >= self.place.report_after_ns()
            || self.waited_ns >= FORSAKEN_REPORT_AFTER_NS && self.is_forsaken()
    }
}

/// Watches one exchange of set-up data, on behalf of a PE that waits in it.
pub struct ExchangeLookout {
    place: Place,
    since_ns: u64,
    lookout: Lookout,
}

impl ExchangeLookout {
    /// For an exchange that starts now.
    pub fn new(place: Place) -> Self {
        Self { place, since_ns: now_ns(), lookout: Lookout::default() }
    }

    /// To be called many times a second. Ends the job when the PE's timeout has passed.
    pub fn look(&mut self, absent: Option<u32>) -> Result<()> {
        let (Place { board, pe }, waited_ns) = (self.place, now_ns() - self.since_ns);
        let has_world = self.place.desk().worlds.load(SeqCst) > 0;
        let operation = if has_world { Operation::Exchange } else { Operation::Init };
        let subject = Awaited { operation, peer: absent, value: 0 }.into();
        let timeout_ns = self.place.timeout_ns().unwrap_or(u64::MAX);
        // SAFETY: they are those of a place.
        unsafe {
            if waited_ns < timeout_ns.max(SHORTEST_EXCHANGE_TIMEOUT_NS) {
                return self.lookout.look(board, pe, subject, waited_ns, false);
            }
            let fault = board.abort(Fault::new(Cause::TimedOut, pe, operation as i32));
            super::account_for(fault, board, pe, subject, waited_ns);
            Err(fault)
        }
    }
}

impl Drop for ExchangeLookout {
    fn drop(&mut self) {
        if self.lookout.has_recorded() {
            // SAFETY: they are those of a place.
            unsafe { Lookout::finish(self.place.board, self.place.pe, Operation::Exchange) };
        }
    }
}

/// Reports the stalls of a PE's kernels, which cannot print.
pub struct KernelLookout {
    place: Place,
    reported_ns: u64,
}

impl KernelLookout {
    /// For the kernels of the PE at `place`.
    pub fn new(place: Place) -> Self {
        Self { place, reported_ns: 0 }
    }

    /// To be called several times a second, and when the job is found to have failed.
    pub fn look(&mut self) {
        let Some(sighting) = Sighting::on_board(self.place, true) else { return };
        let now_ns = now_ns();
        let has_begun_since =
            self.reported_ns == 0 || sighting.waited_ns < now_ns - self.reported_ns;
        match self.place.board.fault() {
            Some(fault) => sighting.account_for(fault),
            None if has_begun_since && sighting.is_due() => {
                self.reported_ns = now_ns;
                sighting.report();
            }
            None => {}
        }
    }
}
