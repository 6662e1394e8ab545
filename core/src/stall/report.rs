//! Waits in words.

use core::cell::Cell;
use core::ffi::{CStr, c_char};
use core::fmt::{self, Display};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::time::Duration;
use std::io::Write;
use std::string::{String, ToString};
use std::time::SystemTime;
use std::vec::Vec;
use std::{format, thread};

use oxshmem_arch::{Order, Word};

use super::desk::Place;
use super::{Notation, Record, Subject};
use crate::board::GONE;
use crate::{Board, Cause, Fault, Operation, bf16, f16};

/// A large job does not flood its log: a node prints so many reports in so many seconds.
const BURST_REPORTS: u32 = 8;
const BURST_SECONDS: u64 = 30;
/// How long a peer gets to put its side of a mismatch on the board, in milliseconds.
const PEER_PATIENCE_MS: u32 = 300;

std::thread_local! {
    static CALL: Cell<*const c_char> = const { Cell::new(core::ptr::null()) };
}

/// Names the routine in which this thread may next wait for a collective or a value.
///
/// # Safety
/// `name` is a C string that lasts as long as the program.
#[inline(always)]
pub unsafe fn note_call(name: *const c_char) {
    CALL.set(name);
}

/// While it lasts, this thread's waits go by the names of their operations.
pub(crate) struct CallAside(*const c_char);

impl CallAside {
    pub(crate) fn new() -> Self {
        Self(CALL.replace(core::ptr::null()))
    }
}

impl Drop for CallAside {
    fn drop(&mut self) {
        CALL.set(self.0);
    }
}

/// Prints a line in one write, so that other PEs' output cannot split it.
pub(crate) fn say(message: impl Display) {
    _ = std::io::stderr().write_all(format!("oxshmem: {message}\n").as_bytes());
}

/// One wait at one moment.
pub(super) struct Sighting {
    pub place: Place,
    pub waited_ns: u64,
    in_kernel: bool,
    operation: u8,
    form: u8,
    peer: Option<u32>,
    value: u64,
    call: String,
    subject: Option<Subject>,
}

impl Sighting {
    pub fn of_this_thread(place: Place, subject: Subject, waited_ns: u64) -> Self {
        let Subject { awaited, form } = subject;
        let (operation, noted) = (awaited.operation, CALL.get());
        let name = Operation::name_of(operation as u8);
        let is_c = place.desk().is_c.load(Relaxed) != 0;
        let call = match operation {
            // These are too quick to note their names.
            Operation::Transfer | Operation::HostAtomic => name.into(),
            Operation::Lock if is_c => format!("shmem_{name}"),
            Operation::Init if is_c && noted.is_null() => format!("shmem_{name}"),
            _ if noted.is_null() => name.into(),
            // SAFETY: the promise of `note_call`.
            _ => unsafe { CStr::from_ptr(noted) }.to_string_lossy().into_owned(),
        };
        Self {
            place,
            waited_ns,
            in_kernel: false,
            operation: operation as u8,
            form,
            peer: awaited.peer,
            value: awaited.value,
            call,
            subject: Some(subject),
        }
    }

    pub fn on_board(place: Place, in_kernel: bool) -> Option<Self> {
        let record = place.record(in_kernel);
        // SAFETY: the record is the seat's.
        let [summary, value] = unsafe {
            [&raw const (*record).summary, &raw const (*record).value]
                .map(|word| Word::load(word, Order::Ordered))
        };
        let bits = |from: u32, to: u32| summary << (u64::BITS - to) >> (u64::BITS - to + from);
        let operation = Some(bits(0, Record::FORM_SHIFT) as u8).filter(|&code| code != 0)?;
        let letters = place.desk().call.iter().map(|letter| letter.load(Relaxed));
        Some(Self {
            place,
            waited_ns: bits(Record::AGE_SHIFT, u64::BITS) << Record::TICK_SHIFT,
            in_kernel,
            operation,
            form: bits(Record::FORM_SHIFT, Record::PEER_SHIFT) as u8,
            peer: (bits(Record::PEER_SHIFT, Record::AGE_SHIFT) as u32).checked_sub(1),
            value,
            call: match in_kernel {
                true => format!("{} in a kernel", Operation::name_of(operation)),
                false => letters.take_while(|&letter| letter != 0).map(char::from).collect(),
            },
            subject: None,
        })
    }

    /// Makes this thread's wait the PE's record, unless another has waited longer.
    pub fn post(&self) {
        if Self::on_board(self.place, false).is_none_or(|it| it.waited_ns <= self.waited_ns) {
            self.write();
        }
    }

    fn write(&self) {
        let Some(subject) = self.subject else { return };
        let letters = self.call.bytes().chain(core::iter::repeat(0));
        self.place
            .desk()
            .call
            .iter()
            .zip(letters)
            .for_each(|(to, letter)| to.store(letter, Relaxed));
        // SAFETY: the record is the seat's.
        unsafe { Record::write(self.place.record(false), subject, self.waited_ns) };
    }

    /// Whether it waits for a value, a message or a lock.
    fn is_for_anyone(&self) -> bool {
        [Operation::Wait as u8, Operation::Receive as u8, Operation::Lock as u8]
            .contains(&self.operation)
    }

    /// Whether any PE could end it, and no other is left.
    pub fn is_forsaken(&self) -> bool {
        self.is_for_anyone()
            && self.place.board.departed().is_some()
            && self.place.others().all(Place::has_departed)
    }

    pub fn report(&self) {
        let ledger = self.place.board.ledger();
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let start = ledger.burst_start.load(SeqCst);
        if now.abs_diff(start) >= BURST_SECONDS
            && ledger.burst_start.compare_exchange(start, now, SeqCst, SeqCst).is_ok()
        {
            ledger.burst_reports.store(0, SeqCst);
        }
        match ledger.burst_reports.fetch_add(1, SeqCst) {
            0 => self.say_with_context(),
            1..BURST_REPORTS => say(self),
            BURST_REPORTS => say("more PEs are waiting; `oxshmem status` lists them"),
            _ => {}
        }
    }

    /// Adds the PEs of this node that hold the others up, if the wait itself does not name them.
    fn say_with_context(&self) {
        say(self);
        let is_waiting = |pe| [false, true].iter().any(|&it| Self::on_board(pe, it).is_some());
        let is_busy = |&pe: &Place| pe.process().is_some() && !pe.has_departed() && !is_waiting(pe);
        let busy: Vec<_> = self.place.others().filter(is_busy).map(|it| it.pe).collect();
        if self.peer.is_some_and(|peer| busy.iter().any(|&pe| pe != peer)) {
            say(format_args!("not waiting in any call: {}", list(&busy)));
        }
    }

    /// Says what the job's `fault` has no room for, if this wait is its cause.
    pub fn account_for(&self, fault: Fault) {
        let is_own = fault.pe() == self.place.pe;
        let is_cause = match fault.cause() {
            Cause::TimedOut => is_own && fault.detail() == self.operation.into(),
            Cause::Mismatch => !self.in_kernel && !is_own && self.peer == Some(fault.pe()),
            Cause::Left => {
                let departed = self.place.board.departed();
                self.is_for_anyone() && departed.is_some_and(|it| it.pe == fault.pe())
            }
            _ => false,
        };
        if !is_cause || self.place.board.ledger().is_accounted_for.swap(1, SeqCst) != 0 {
            return;
        }
        if fault.cause() != Cause::Mismatch {
            return self.say_with_context();
        }
        let peer = Place { pe: fault.pe(), ..self.place };
        for _ in
            (0..PEER_PATIENCE_MS).take_while(|_| peer.process().is_some() && !peer.has_failed())
        {
            thread::sleep(Duration::from_millis(1));
        }
        let ours = self.arguments();
        // The peer may have gone on from a short broadcast, or as an active set's root from a barrier.
        let is_its_side = |it: &Self| {
            peer.has_failed() && it.operation == fault.detail() as u8 && it.form == self.form
        };
        match Self::on_board(peer, false).filter(is_its_side) {
            Some(theirs) if (&theirs.call, theirs.arguments()) != (&self.call, ours.clone()) => {
                let mut sides = [self, &theirs];
                sides.sort_by_key(|side| side.place.pe);
                let [first, second] = sides
                    .map(|it| format!("PE {} called {}{}", it.place.pe, it.call, it.arguments()));
                say(format_args!("{first}, but {second}"));
            }
            Some(_) => say(format_args!(
                "PEs {} and {} called {}{ours}, but with different buffers, strides or operators",
                self.place.pe.min(peer.pe),
                self.place.pe.max(peer.pe),
                self.call
            )),
            None => say(format_args!("PE {} called {}{ours}", self.place.pe, self.call)),
        }
    }

    /// Those of a collective.
    fn arguments(&self) -> String {
        use Operation::*;
        let size = self.value % (1 << Subject::DETAIL_SHIFT);
        let detail = self.value >> Subject::DETAIL_SHIFT;
        let is_among = |these: &[Operation]| these.iter().any(|&it| it as u8 == self.operation);
        if is_among(&[Broadcast]) {
            format!(" with {size} bytes from root {detail}")
        } else if is_among(&[Fcollect, Alltoall]) {
            format!(" with {size} bytes")
        } else if is_among(&[Collect, Alltoallv]) {
            format!(" with elements of {size} bytes")
        } else if is_among(&[Reduce, ReduceScatter, InclusiveScan, ExclusiveScan]) {
            format!(" with {size} x {} bytes", detail >> 8)
        } else {
            String::new()
        }
    }

    fn awaited_value(&self) -> String {
        let (bits, unused) = (self.value, u64::BITS - (8 << (self.form >> 5 & 3)));
        let is = |notation| self.form >> 3 & 3 == notation as u8;
        match unused {
            _ if is(Notation::Unsigned) => bits.to_string(),
            _ if is(Notation::Signed) => ((bits << unused) as i64 >> unused).to_string(),
            _ if is(Notation::Bfloat) => bf16::from_bits(bits as u16).to_f32().to_string(),
            0 => f64::from_bits(bits).to_string(),
            32 => f32::from_bits(bits as u32).to_string(),
            _ => f16::from_bits(bits as u16).to_f32().to_string(),
        }
    }
}

impl Display for Sighting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tenths = (self.waited_ns + (1 << Record::TICK_SHIFT)) / 100_000_000;
        let seconds = if tenths < 100 { tenths as f64 / 10.0 } else { (tenths / 10) as f64 };
        write!(f, "PE {} has waited {seconds} s in {}", self.place.pe, self.call)?;
        if let Some(peer) = self.peer {
            write!(f, " for PE {peer}")?;
        }
        let comparison = usize::from(self.form & 7).checked_sub(1);
        if let Some(sign) = comparison.and_then(|it| ["==", "!=", ">", ">=", "<", "<="].get(it)) {
            write!(f, " for a value {sign} {}", self.awaited_value())?;
        }
        if self.is_forsaken() {
            f.write_str(", and every other PE has ended or is finalizing")?;
        }
        Ok(())
    }
}

/// `PE 1`, or `PEs 1, 4-7`.
fn list(pes: &[u32]) -> String {
    let runs = pes.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    format!("PE{} {}", if pes.len() > 1 { "s" } else { "" }, runs.collect::<Vec<_>>().join(", "))
}

/// Leaves the wait that `fault` has cut short on the board, and explains the fault if it can.
///
/// # Safety
/// `pe` has a seat on `board`.
pub(crate) unsafe fn account_for(
    fault: Fault,
    board: Board,
    pe: u32,
    subject: Subject,
    waited_ns: u64,
) {
    // SAFETY: the caller's promise.
    let place = unsafe { board.place(pe) };
    if fault.cause() != Cause::DeadlinePassed {
        let sighting = Sighting::of_this_thread(place, subject, waited_ns);
        if !place.has_failed() {
            sighting.write();
            place.desk().has_failed.store(1, SeqCst);
        }
        sighting.account_for(fault);
    }
}

impl Place {
    /// What the PE is doing, in a sentence or two; nothing for one that is at work on another node.
    pub fn describe(self) -> Vec<String> {
        if self.presence() == GONE {
            return [format!("PE {} has ended", self.pe)].into();
        }
        let waits = [false, true].into_iter().filter_map(|it| Sighting::on_board(self, it));
        let mut lines: Vec<_> = waits.map(|wait| wait.to_string()).collect();
        if lines.is_empty() && self.process().is_some() {
            lines.push(format!("PE {} is not waiting in any call", self.pe));
        }
        lines
    }
}

#[test]
fn runs_of_pes_are_joined() {
    assert_eq!([list(&[3]), list(&[1, 4, 5, 6, 9])], ["PE 3", "PEs 1, 4-6, 9"]);
}
