//! How a PE ends early: with one message for the whole job, and its output flushed.

use std::fmt::Display;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};
use std::time::Duration;

use oxshmem::{Bootstrap, Error};
use oxshmem_bootstrap::Ticker;
use oxshmem_core::stall::HELPER_PREFIX;
use oxshmem_core::{Cause, Fault};

use crate::call::Call;
use crate::state;

const FAILURE: i32 = 1;
/// How long a PE that has nothing to add lets another finish its message, in milliseconds.
const SPEAKER_PATIENCE_MS: u32 = 1000;

/// The tenths of a second that a PE gets to notice by itself that the job has failed.
const GUARD_PATIENCE: u32 = 5;

unsafe extern "C" {
    static stdout: *mut libc::FILE;
    fn ftrylockfile(stream: *mut libc::FILE) -> i32;
}

/// Whether `exit` has been called, by us or by the program.
static IS_EXITING: AtomicBool = AtomicBool::new(false);
/// The status that this PE ends with early, or a negative number.
static EARLY_STATUS: AtomicI32 = AtomicI32::new(-1);

/// Whether `ROCSHMEM_DEBUG_LEVEL` lets the library say why a call failed that does not end the job.
pub fn tells_errors() -> bool {
    let level = match state::current() {
        Some(session) => session.world.settings().debug_level,
        None => oxshmem::Settings::from_env().ok().and_then(|settings| settings.debug_level),
    };
    level.unwrap_or_default().errors
}

/// Says why a call failed that the program can go on from.
pub fn say(pe: usize, call: Call, message: impl Display) {
    if tells_errors() {
        print(pe, call, message);
    }
}

/// Prints a line in one write, so that other PEs' output cannot split it.
fn print(pe: usize, call: Call, message: impl Display) {
    let _ =
        std::io::stderr().write_all(format!("oxshmem: PE {pe}: {call}: {message}\n").as_bytes());
}

/// Records that the program's exit handlers are running.
pub fn note_exit() {
    IS_EXITING.store(true, SeqCst);
}

pub fn is_ending_early() -> bool {
    EARLY_STATUS.load(SeqCst) >= 0
}

pub fn flush_c_streams() {
    // SAFETY: null stands for every stream.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}

/// Exits, running the program's handlers unless one of them, or another thread, is the caller.
fn exit(status: i32) -> ! {
    let status = status & 0xff;
    let status = EARLY_STATUS
        .compare_exchange(-1, status, SeqCst, SeqCst)
        .map_or_else(|first| first, |_| status);
    if !IS_EXITING.swap(true, SeqCst) {
        // SAFETY: this is the only call of `exit` that the library makes.
        unsafe { libc::exit(status) }
    }
    flush_c_streams();
    // SAFETY: it may be called at any time.
    unsafe { libc::_exit(status) }
}

/// Calls `action` with the link to the job, which a PE has even before init and after finalize.
fn with_job<R>(action: impl FnOnce(&dyn Bootstrap) -> R) -> Option<R> {
    match state::current() {
        Some(session) => Some(action(session.world.bootstrap())),
        None => oxshmem_bootstrap::from_env_without_waiting().map(|job| action(&*job)),
    }
}

pub fn global_exit(status: i32) -> ! {
    // The launcher is about to hurry the PEs.
    flush_c_streams();
    with_job(|job| job.global_exit(status));
    exit(status)
}

#[cold]
pub fn after_misuse(call: Call, reason: impl Display) -> ! {
    let told = with_job(|job| {
        let board = job.board().get();
        if board.fault().is_none() && board.claim_report() {
            print(job.rank(), call, &reason);
            board.abort(Fault::new(Cause::Exited, job.rank() as u32, FAILURE));
        }
        for _ in (0..SPEAKER_PATIENCE_MS).take_while(|_| board.fault().is_none()) {
            std::thread::sleep(Duration::from_millis(1));
        }
    });
    if told.is_none() {
        eprintln!("oxshmem: {call}: {reason}");
    }
    exit(FAILURE)
}

#[cold]
#[inline(never)]
pub fn after_fault(call: Call, fault: Fault) -> ! {
    state::current().inspect(|session| session.world.report_nic_failure());
    match fault.cause() {
        Cause::GlobalExit => exit(fault.detail()),
        Cause::Killed | Cause::Exited | Cause::Left | Cause::Interrupted if is_launched() => {}
        _ => drop(with_job(|job| {
            job.board().get().claim_report().then(|| print(job.rank(), call, fault))
        })),
    }
    exit(FAILURE)
}

fn is_launched() -> bool {
    std::env::var_os(oxshmem_bootstrap::LAUNCHER_VARIABLE).is_some()
}

/// Does for a PE that computes or polls what `oxshmem run` would: ends it once the job has failed.
pub fn guard(job: Arc<dyn Bootstrap>) -> Result<Option<Ticker>, Error> {
    if is_launched() || job.size() == 1 {
        return Ok(None);
    }
    let mut patience = GUARD_PATIENCE;
    let look = move || {
        let board = job.board().get();
        let Some(fault) = board.fault().filter(|_| !IS_EXITING.load(SeqCst)) else { return };
        patience -= 1;
        if patience > 0 {
            return;
        }
        let is_asked_for = fault.cause() == Cause::GlobalExit;
        if !is_asked_for && board.claim_report() {
            let line = format!("oxshmem: PE {}: {fault}\n", job.rank());
            _ = std::io::stderr().write_all(line.as_bytes());
        }
        // SAFETY: these may be called at any time. The program's exit handlers may not, while its
        // own threads run; and one of those may hold any stream's lock for good.
        unsafe {
            if ftrylockfile(stdout) == 0 {
                libc::fflush(stdout);
            }
            libc::_exit(if is_asked_for { fault.detail() } else { FAILURE })
        }
    };
    Ok(Some(Ticker::start(&format!("{HELPER_PREFIX}guard"), look)?))
}
