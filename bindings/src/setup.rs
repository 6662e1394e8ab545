//! Initialization and finalization.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};
use std::{process, ptr};

use oxshmem::raw::{Image, watch_forks};
use oxshmem::{Bootstrap, Error, Max, Settings, World};
use oxshmem_core::{Operation, Thread};

use crate::call::Call;
use crate::constants::{THREAD_MULTIPLE, THREAD_SERIALIZED, THREAD_SINGLE};
use crate::{collective, context, ending, query, state, team};

unsafe extern "C" {
    /// The linker marks the ends of the section that `link/merge.ld` makes.
    static __start_oxshmem_state: u8;
    static __stop_oxshmem_state: u8;

    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// How many inits have not been matched by a finalize.
static DEPTH: Mutex<usize> = Mutex::new(0);
/// The process that is the PE, as opposed to a child forked from it.
static PE_PROCESS: AtomicU32 = AtomicU32::new(0);
/// The process that has called `exit` with status zero.
static SUCCEEDED: AtomicU32 = AtomicU32::new(0);

fn depth() -> MutexGuard<'static, usize> {
    DEPTH.lock().unwrap_or_else(PoisonError::into_inner)
}

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

extern "C" fn on_load() {
    watch_forks();
}

extern "C" fn note_status(status: c_int, _: *mut c_void) {
    ending::note_exit();
    if status & 0xff == 0 {
        SUCCEEDED.store(process::id(), SeqCst);
    }
}

/// Runs after the program's exit handlers and destructors, which may still call the library.
#[used]
#[unsafe(link_section = ".fini_array")]
static ON_UNLOAD: extern "C" fn() = finalize_implicitly;

/// A PE that fails does not wait for the others. Nothing is unmapped, as other threads still run.
extern "C" fn finalize_implicitly() {
    let succeeded = [&SUCCEEDED, &PE_PROCESS].iter().all(|id| id.load(SeqCst) == process::id());
    if succeeded && state::is_initialized() && !ending::is_ending_early() {
        let call = Call::new(c"exit").noted();
        ending::flush_c_streams();
        call.expect(state::session(call).world.take_leave());
    } else if let Some(session) = state::current().filter(|_| is_pe_process()) {
        session.world.flush_events();
    }
}

unsafe fn open(job: Option<Arc<dyn Bootstrap>>) -> Result<(), Error> {
    let own_variables =
        (&raw const __start_oxshmem_state).addr()..(&raw const __stop_oxshmem_state).addr();
    let image = Image::of_executable(own_variables);
    let settings = Settings::from_env()?;
    let job =
        job.map_or_else(|| oxshmem_bootstrap::from_env_with(&settings.bootstrap_options()), Ok)?;
    // SAFETY: the image leaves out this library's variables, and the caller is its only thread.
    unsafe {
        let (world, statics) = World::with_statics(job.clone(), settings, image.clone())?;
        query::remember(&world);
        state::open(world, &image, statics, ending::guard(job)?);
    }
    PE_PROCESS.store(process::id(), SeqCst);
    static WATCHING_EXIT: Once = Once::new();
    // SAFETY: the handler ignores its argument, and the library is never unloaded.
    WATCHING_EXIT.call_once(|| _ = unsafe { on_exit(note_status, ptr::null_mut()) });
    Ok(())
}

/// Whether this process is the one that was last a PE, as opposed to a child of it.
pub fn is_pe_process() -> bool {
    PE_PROCESS.load(SeqCst) == process::id()
}

/// The first init makes a world of `job`, or else of the job that the environment names.
#[inline(never)]
pub unsafe fn init_in(job: Option<Arc<dyn Bootstrap>>, level: i32, call: Call) {
    if !(THREAD_SINGLE..=THREAD_MULTIPLE).contains(&level) {
        call.fail(format_args!(
            "the level is {level}, which is none of the SHMEM_THREAD_ constants"
        ));
    }
    call.noted();
    let is_first = {
        let mut depth = depth();
        *depth += 1;
        *depth == 1
    };
    // SAFETY: the program makes no other call before its first init has returned, and every PE calls.
    let [highest] = unsafe {
        if is_first {
            call.expect(open(job));
        }
        let (context, team) = (state::context(call), state::world_team(call));
        call.check(context.reduce_words(team, Operation::Init, Max, [level as u64]))
    };
    // All PEs have the same level, because it decides how active sets meet.
    state::raise_thread_level(highest as i32);
}

pub unsafe fn init(call: Call) {
    // SAFETY: the program's promise.
    unsafe { init_in(None, THREAD_SERIALIZED, call) }
}

pub unsafe fn init_thread(requested: i32, provided: *mut i32, call: Call) -> i32 {
    // SAFETY: the program's promise.
    unsafe {
        init_in(None, requested, call);
        if let Some(provided) = provided.as_mut() {
            *provided = state::thread_level();
        }
    }
    0
}

pub unsafe fn start_pes(_unused: i32, call: Call) {
    if !state::is_initialized() {
        // SAFETY: the program's promise.
        unsafe { init(call) }
    }
}

/// A barrier before a finalize. If that is the last, PEs that wait for anything else learn of it.
pub unsafe fn meet_to_finalize(call: Call) {
    let operation = if *depth() == 1 { Operation::Finalize } else { Operation::Barrier };
    let (context, team) = (state::context(call.noted()), state::world_team(call));
    call.expect(state::session(call).world.deliver());
    // SAFETY: every PE calls.
    call.check(unsafe { context.rendezvous(Thread, team, operation, 0) });
}

pub unsafe fn finalize(call: Call) {
    // An exit handler may call it once more, or after the job has failed.
    let is_over = query::was_ever_initialized() && !state::is_initialized();
    let is_child = query::was_ever_initialized() && !is_pe_process();
    if is_over || is_child || ending::is_ending_early() {
        return;
    }
    state::context(call.noted());
    let is_last = {
        let mut depth = depth();
        *depth -= 1;
        *depth == 0
    };
    if !is_last {
        // SAFETY: every PE calls.
        return unsafe { collective::barrier_all(call) };
    }
    context::destroy_all(call);
    team::destroy_all();
    // SAFETY: the program makes no other call during its last finalize.
    let (world, statics) = unsafe { state::close() }.expect("there is a world");
    call.expect(world.finalize());
    drop(statics);
}

pub fn global_exit(status: i32, _: Call) {
    ending::global_exit(status)
}
