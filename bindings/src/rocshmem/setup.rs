//! Initialization and finalization.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use oxshmem::gpu::Gpu;
use oxshmem::{Bootstrap, Error, Max, Settings, World};
use oxshmem_abi::code::{ERROR, SUCCESS};
use oxshmem_bootstrap::{Options, UniqueId};
use oxshmem_core::Operation;

use super::module::{self, Tables};
use super::mpi::Communicator;
use super::session::{self, Device, Session, session, world};
use super::team::Teams;
use crate::call::Call;
use crate::constants::THREAD_MULTIPLE;
use crate::{ending, state};

/// How many inits have not been matched by a finalize.
static DEPTH: Mutex<usize> = Mutex::new(0);

fn depth() -> MutexGuard<'static, usize> {
    DEPTH.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether the heap is to be on a GPU. It is on all PEs or on none, so that one which has lost its
/// GPU says why, rather than being handed memory of another kind.
fn wants_gpu(world: &World, call: Call) -> bool {
    // Asking for the count starts the driver, which must come after this.
    call.expect(world.bootstrap().prepare_shared_gpu().map_err(Error::from));
    let is_needed = module::any() || world.settings().gpu_heap_kind.is_some();
    let own = [u64::from(is_needed || Gpu::count().is_ok())];
    // SAFETY: every PE calls.
    call.check(unsafe { world.raw().reduce_words(world.team().raw(), Operation::Init, Max, own) })
        == [1]
}

/// Starts on the world that exists, or else on that of `job` or of the environment.
unsafe fn start(job: Option<Arc<dyn Bootstrap>>, call: Call) {
    // SAFETY: the program's promise.
    unsafe { crate::setup::init_in(job, THREAD_MULTIPLE, call) };
    let mut depth = depth();
    *depth += 1;
    if *depth > 1 {
        return;
    }
    drop(depth);
    let world = world(call);
    let device = wants_gpu(world, call).then(|| {
        let world = call.expect(world.chosen_gpu());
        let tables = call.expect(Tables::new(&world, session::world(call).settings()));
        Device { tables, world }
    });
    session::open(Session { teams: Teams::new(), device });
    if let Some(device) = &session::current().expect("it is open").device {
        module::fill_all(device, call);
        // Loading a module can wait for a kernel, so no PE launches one before all have loaded.
        call.expect(world.team().sync());
    }
}

pub unsafe fn init(call: Call) {
    // SAFETY: the program's promise.
    unsafe { start(None, call) }
}

/// `ERROR` and a message, for a call that has changed nothing.
fn refuse(error: impl std::fmt::Display, call: Call) -> i32 {
    if ending::tells_errors() {
        eprintln!("oxshmem: {call}: {error}");
    }
    ERROR
}

fn options() -> Result<Options, Error> {
    Ok(Settings::from_env()?.bootstrap_options())
}

/// Starts as PE `rank` of the `size` that `join` meets.
unsafe fn start_as(
    rank: usize,
    size: usize,
    join: impl FnOnce(&Options) -> Result<Arc<dyn Bootstrap>, oxshmem_bootstrap::Error>,
    call: Call,
) -> i32 {
    let existing = state::current().map(|it| (it.world.my_pe(), it.world.n_pes()));
    if let Some((pe, n_pes)) = existing.filter(|&place| place != (rank, size)) {
        return refuse(format_args!("this process is already PE {pe} of {n_pes}"), call);
    }
    match options().and_then(|options| Ok(join(&options)?)) {
        // SAFETY: the program's promise.
        Ok(job) => unsafe { start(Some(job), call) },
        Err(error) => return refuse(error, call),
    }
    SUCCESS
}

pub unsafe fn new_id(id: *mut u8, call: Call) -> i32 {
    if id.is_null() {
        return ERROR;
    }
    match options().and_then(|options| Ok(UniqueId::new(&options)?)) {
        // SAFETY: the program vouches for the pointer.
        Ok(made) => unsafe { id.cast::<[u8; UniqueId::BYTES]>().write(made.to_bytes()) },
        Err(error) => return refuse(error, call),
    }
    SUCCESS
}

pub unsafe fn init_with_id(rank: i32, size: i32, id: *const u8, call: Call) -> i32 {
    let (Ok(rank), Ok(size)) = (usize::try_from(rank), usize::try_from(size)) else {
        return refuse(format_args!("there is no rank {rank} of {size}"), call);
    };
    // SAFETY: the program's promise, and the header passes a whole ID.
    unsafe {
        let id = UniqueId::from_bytes(id.cast::<[u8; UniqueId::BYTES]>().read());
        start_as(rank, size, |options| oxshmem_bootstrap::join(&id, rank, size, options), call)
    }
}

pub unsafe fn init_with_mpi(communicator: *const u8, call: Call) -> i32 {
    // SAFETY: the program vouches for the communicator.
    let mpi = match unsafe { Communicator::find(communicator) } {
        Ok(mpi) => mpi,
        Err(reason) => return refuse(reason, call),
    };
    let join = |options: &Options| {
        oxshmem_bootstrap::join_by_broadcast(mpi.rank, mpi.size, options, |id| mpi.broadcast(id))
    };
    // SAFETY: the program's promise.
    unsafe { start_as(mpi.rank, mpi.size, join, call) }
}

pub unsafe fn finalize(call: Call) {
    if ending::is_ending_early() || !crate::setup::is_pe_process() {
        return;
    }
    let Some(left) = depth().checked_sub(1) else { return };
    *depth() = left;
    if left == 0 {
        if let Some(Device { world: gpu, .. }) = &session(call).device {
            // Kernels may still be using the heap, or may have failed unnoticed.
            let finished = gpu.gpu().synchronize();
            call.expect(gpu.check_job().and(finished.map_err(Error::from)));
            call.expect(gpu.complete_kernels());
            // SAFETY: the program's promise.
            unsafe { crate::setup::meet_to_finalize(call) };
        }
        // SAFETY: the program makes no other call during its last finalize.
        drop(unsafe { session::close() });
    }
    // SAFETY: the program's promise.
    unsafe { crate::setup::finalize(call) }
}

pub use crate::setup::global_exit;

/// The header's `BackendType`.
pub fn backend(call: Call) -> i32 {
    session(call);
    match world(call).backend() {
        Some(oxshmem::settings::Backend::Gda) => 0,
        Some(oxshmem::settings::Backend::Ipc) => 2,
        _ => 1,
    }
}

pub fn dump_stats(call: Call) {
    world(call).print_profile();
}

pub fn reset_stats(call: Call) {
    match world(call).reset_profile() {
        Err(Error::NotBuilt(_)) => {}
        outcome => call.expect(outcome),
    }
}
