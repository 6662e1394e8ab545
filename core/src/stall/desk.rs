//! The parts of the board that only host code uses, with atomic updates.

use core::mem::offset_of;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};
use core::time::Duration;

use super::{Record, threads};
use crate::Board;
use crate::board::{LEAVING, Seat};

/// Changes whenever the board's layout or the launcher's messages do.
pub const PROTOCOL: u32 = 3;
const USUAL_REPORT_AFTER: Duration = Duration::from_secs(60);

/// What concerns the whole job.
#[repr(C)]
pub(super) struct Ledger {
    protocol: AtomicU32,
    n_pes: AtomicU32,
    /// Orders departures and the looks of idle waits.
    clock: AtomicU64,
    /// One more than a PE that has departed, the first if possible; or zero.
    departed: AtomicU32,
    /// Whether a PE has explained the job's end.
    pub is_accounted_for: AtomicU32,
    /// When the latest burst of stall reports began, in seconds, and how many it has.
    pub burst_start: AtomicU64,
    pub burst_reports: AtomicU32,
}

/// What concerns one PE.
#[repr(C)]
pub(super) struct Desk {
    /// Zero for a PE of another node, or one that has not started.
    pub process: AtomicU32,
    /// The thread that last made a world.
    pub thread: AtomicU32,
    pub worlds: AtomicU32,
    /// Whether operations may still be under way when its calls have returned.
    pub has_network: AtomicU8,
    /// Whether it calls through the C interfaces.
    pub is_c: AtomicU8,
    /// Whether its record is that of the wait that the job's end cut short.
    pub has_failed: AtomicU8,
    /// Zero stands for the default of each.
    report_after_ns: AtomicU64,
    timeout_ns: AtomicU64,
    /// Between these ticks of the clock it only waited. `idle_from` also dates its departure.
    pub idle_from: AtomicU64,
    pub idle_until: AtomicU64,
    /// The routine of its record, padded with zeros.
    pub call: [AtomicU8; 64],
}

const _: () = assert!(size_of::<Ledger>() <= 128);
const _: () = assert!(offset_of!(Seat, desk) + size_of::<Desk>() <= size_of::<Seat>());

/// How long a PE waits before something happens. `None` is the default.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    /// Until a report.
    pub report_after: Option<Duration>,
    /// Until the job fails.
    pub timeout: Option<Duration>,
}

/// A handle on one PE's seat.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub(super) board: Board,
    pub(super) pe: u32,
}

/// Counts a world of a PE for as long as it lives.
#[derive(Debug)]
pub struct Enrolment(Place);

impl Drop for Enrolment {
    fn drop(&mut self) {
        self.0.desk().worlds.fetch_sub(1, SeqCst);
    }
}

impl Board {
    /// Says what the board is, for those who come upon it.
    ///
    /// # Safety
    /// It has `n_pes` seats.
    pub unsafe fn inscribe(self, n_pes: u32) {
        self.ledger().n_pes.store(n_pes, SeqCst);
        self.ledger().protocol.store(PROTOCOL, SeqCst);
    }

    /// The protocol and the number of PEs that it was inscribed with.
    pub fn inscription(self) -> (u32, u32) {
        (self.ledger().protocol.load(SeqCst), self.ledger().n_pes.load(SeqCst))
    }

    /// The seat of `pe`.
    ///
    /// # Safety
    /// `pe` is a PE of the job, and the board outlives every use of the result.
    pub unsafe fn place(self, pe: u32) -> Place {
        Place { board: self, pe }
    }

    /// Every PE's seat, if the board is inscribed.
    pub fn places(self) -> impl Iterator<Item = Place> {
        (0..self.inscription().1).map(move |pe| Place { board: self, pe })
    }

    pub(super) fn ledger(&self) -> &Ledger {
        // SAFETY: the header has room, zeros are a valid ledger, and all its fields are atomic.
        unsafe { &*self.ledger_bytes().cast() }
    }

    pub(super) fn tick(self) -> u64 {
        self.ledger().clock.fetch_add(1, SeqCst) + 1
    }

    /// A PE that has ended or is leaving.
    pub(super) fn departed(self) -> Option<Place> {
        let pe = self.ledger().departed.load(SeqCst).checked_sub(1)?;
        Some(Place { board: self, pe }).filter(|place| place.has_departed())
    }
}

impl Place {
    /// Tells the job who this PE is, as it starts to make a world.
    pub fn introduce(self, limits: Limits, is_c: bool) {
        let nanos = |time: Duration| time.as_nanos().try_into().unwrap_or(u64::MAX);
        let desk = self.desk();
        desk.process.store(std::process::id(), SeqCst);
        desk.thread.store(threads::own_id().unwrap_or(0), SeqCst);
        desk.is_c.fetch_or(is_c.into(), SeqCst);
        desk.report_after_ns.store(limits.report_after.map_or(0, nanos), SeqCst);
        desk.timeout_ns.store(limits.timeout.map_or(0, nanos), SeqCst);
    }

    /// Counts a world that has been made. It `has_network` unless it maps every PE.
    pub fn enrol(self, has_network: bool) -> Enrolment {
        self.desk().has_network.fetch_or(has_network.into(), SeqCst);
        self.desk().worlds.fetch_add(1, SeqCst);
        Enrolment(self)
    }

    /// The PE's process, if it has started on this node.
    pub fn process(self) -> Option<u32> {
        Some(self.desk().process.load(Relaxed)).filter(|&process| process != 0)
    }

    pub(super) fn desk(&self) -> &Desk {
        // SAFETY: the seat has room, zeros are a valid desk, and all its fields are atomic.
        unsafe { &*(&raw const (*self.board.seat(self.pe)).desk).cast() }
    }

    pub(super) fn record(self, in_kernel: bool) -> *mut Record {
        let seat = self.board.seat(self.pe);
        // SAFETY: the seat is part of the board.
        unsafe { if in_kernel { &raw mut (*seat).in_kernel } else { &raw mut (*seat).on_host } }
    }

    pub(super) fn report_after_ns(self) -> u64 {
        match self.desk().report_after_ns.load(Relaxed) {
            0 => USUAL_REPORT_AFTER.as_nanos() as u64,
            set => set,
        }
    }

    pub(super) fn timeout_ns(self) -> Option<u64> {
        Some(self.desk().timeout_ns.load(Relaxed)).filter(|&set| set != 0)
    }

    pub(super) fn presence(self) -> u64 {
        // SAFETY: the seat is part of the board.
        unsafe { self.board.presence(self.pe) }
    }

    pub(super) fn has_departed(self) -> bool {
        self.presence() >= LEAVING
    }

    pub(super) fn others(self) -> impl Iterator<Item = Self> {
        self.board.places().filter(move |other| other.pe != self.pe)
    }

    fn presence_word(&self) -> &AtomicU64 {
        // SAFETY: the word is aligned, part of the board, and only accessed whole.
        unsafe { AtomicU64::from_ptr(&raw mut (*self.board.seat(self.pe)).presence) }
    }

    pub(crate) fn depart(self, presence: u64) {
        if self.presence() < presence {
            self.desk().idle_from.store(self.board.tick(), SeqCst);
            self.presence_word().fetch_max(presence, SeqCst);
            if self.board.departed().is_none() {
                self.board.ledger().departed.store(self.pe + 1, SeqCst);
            }
        }
    }

    /// Whether the job's end has cut one of the PE's waits short.
    pub fn has_failed(self) -> bool {
        self.desk().has_failed.load(SeqCst) != 0
    }

    /// Whether the PE waits in its last finalize, and takes part in nothing else.
    pub fn is_leaving(self) -> bool {
        self.presence() == LEAVING
    }

    /// Records that the PE is leaving, or that it has finalized and may make another world.
    pub fn set_leaving(self, is_leaving: bool) {
        if is_leaving {
            self.depart(LEAVING);
        } else {
            _ = self.presence_word().compare_exchange(LEAVING, 0, SeqCst, SeqCst);
        }
    }
}
