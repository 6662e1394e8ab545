//! The program's device code. Each module has a copy of the world's state, which is filled here.

use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use oxshmem::gpu::{Buffer, GpuWorld};
use oxshmem::raw::RawTeam;
use oxshmem::{Error, MAX_TEAMS, Settings};
use oxshmem_abi::code::{ERROR, SUCCESS};
use oxshmem_abi::far::Network;
use oxshmem_abi::{State, TeamHandle};

use super::session::{self, Device, session};
use crate::call::Call;
use crate::ending;

/// The contexts that kernels can hold at once, unless the setting says otherwise.
const POOL_SIZE: usize = 1024;
/// A context's handle has room for more, but no GPU runs that many workgroups.
const LARGEST_POOL: usize = 1 << 24;
/// A null stream means this, each thread's own, to `rocshmem_hipmodule_init`.
const STREAM_PER_THREAD: usize = 2;

unsafe extern "C" {
    /// `cargo xtask install` links in the name of the build, which ends with a digest.
    static oxshmem_build: c_char;
}

/// The header's `fill_t`.
pub type Fill = unsafe extern "C" fn(*const State, usize, *mut u8) -> *const c_char;

struct Module {
    fill: Fill,
    has_network: bool,
    is_filled: bool,
}

static MODULES: Mutex<Vec<Module>> = Mutex::new(Vec::new());
static HAS_LATECOMERS: AtomicBool = AtomicBool::new(false);

/// What kernels read from device memory: a [`State`], the teams, and the pool of contexts.
pub struct Tables {
    state: State,
    memory: Buffer,
}

impl Tables {
    pub fn new(gpu: &GpuWorld, settings: &Settings) -> Result<Self, Error> {
        let pool_size = settings.context_pool.unwrap_or(POOL_SIZE).min(LARGEST_POOL);
        let pool_start = size_of::<State>() + MAX_TEAMS * size_of::<RawTeam>();
        let bytes = pool_start + (1 + pool_size) * size_of::<u32>();
        let memory = gpu.gpu().allocate(bytes)?;
        let state = State {
            device: gpu.device(),
            // The state is the readable memory that must come before the first team.
            teams: memory.as_ptr().wrapping_add(size_of::<State>()).cast(),
            pool: memory.as_ptr().wrapping_add(pool_start).cast(),
            pool_size: pool_size as u32,
            network: match (gpu.nic_carries_all_atomics(), gpu.is_networked()) {
                (true, _) => Network::UnmappedAndAtomics,
                (_, true) => Network::Unmapped,
                _ => Network::Absent,
            },
        };
        // SAFETY: the memory has room for both.
        unsafe {
            gpu.stream().fill(memory.as_ptr(), 0, bytes)?;
            gpu.stream().copy_now(
                memory.as_ptr(),
                (&raw const state).cast(),
                size_of::<State>(),
            )?;
        }
        let tables = Self { state, memory };
        tables.publish(gpu, TeamHandle::SHARED, gpu.shared_team())?;
        Ok(tables)
    }

    /// Lets kernels use `handle` for `team`.
    pub fn publish(&self, gpu: &GpuWorld, handle: TeamHandle, team: RawTeam) -> Result<(), Error> {
        let index =
            handle.index().filter(|&index| index < MAX_TEAMS).expect("a team has a channel");
        let entry = self.state.teams.wrapping_add(index).cast_mut().cast();
        // SAFETY: the table has that entry, and no kernel has its handle yet.
        Ok(unsafe { gpu.stream().copy_now(entry, (&raw const team).cast(), size_of::<RawTeam>()) }?)
    }
}

fn modules() -> MutexGuard<'static, Vec<Module>> {
    MODULES.lock().unwrap_or_else(PoisonError::into_inner)
}

fn own_build() -> &'static str {
    // SAFETY: it is a string literal.
    unsafe { CStr::from_ptr(&raw const oxshmem_build) }.to_str().expect("the name is ASCII")
}

fn mismatch(theirs: &CStr) -> String {
    format!(
        "the device code is from [{}], but the library is [{}]; rebuild the program",
        theirs.to_string_lossy(),
        own_build()
    )
}

/// Whether the program has device code.
pub fn any() -> bool {
    !modules().is_empty()
}

/// Fills the modules that are not yet, and gives the last error.
fn fill_unfilled(Device { tables, world }: &Device) -> Result<(), String> {
    let mut modules = modules();
    let mut outcome = world.gpu().make_current().map_err(|error| error.to_string());
    for module in modules.iter_mut().filter(|module| !module.is_filled) {
        let stream = world.stream().as_raw().cast();
        // SAFETY: a module removes itself before it is unloaded, and the copy ends below.
        let error = unsafe { (module.fill)(&tables.state, size_of::<State>(), stream) };
        module.is_filled = error.is_null();
        if !error.is_null() {
            // SAFETY: the runtimes' messages are string literals.
            outcome = Err(unsafe { CStr::from_ptr(error) }.to_string_lossy().into());
        }
    }
    HAS_LATECOMERS.store(outcome.is_err(), Relaxed);
    outcome.and(world.stream().synchronize().map_err(|error| error.to_string()))
}

/// Ends the PE if the job needs the network and a module was compiled without.
fn require_network(device: &Device, call: Call) {
    if device.world.is_networked() && modules().iter().any(|module| !module.has_network) {
        call.fail(format_args!(
            "the job needs the network, but device code was compiled with OXSHMEM_NO_NETWORK; \
             rebuild the program without that"
        ));
    }
}

/// Gives every module the state of a new world.
pub fn fill_all(device: &Device, call: Call) {
    require_network(device, call);
    modules().iter_mut().for_each(|module| module.is_filled = false);
    if let Err(reason) = fill_unfilled(device) {
        call.fail(format_args!("cannot load the program's device code: {reason}"));
    }
}

/// A library that is opened after init may add its module before the GPU's runtime knows of it.
#[inline(always)]
pub fn fill_latecomers(device: &Device) {
    if HAS_LATECOMERS.load(Relaxed) {
        _ = fill_unfilled(device);
    }
}

pub unsafe fn add(build: *const u8, has_network: i32, fill: Fill, call: Call) {
    // SAFETY: the header passes a string literal.
    let build = unsafe { CStr::from_ptr(build.cast()) };
    if build.to_bytes() != own_build().as_bytes() {
        call.fail(format_args!("{}", mismatch(build)));
    }
    modules().push(Module { fill, has_network: has_network != 0, is_filled: false });
    if let Some(device) = session::current().and_then(|session| session.device.as_ref()) {
        require_network(device, call);
        _ = fill_unfilled(device);
    }
}

pub fn remove(fill: Fill, _: Call) {
    modules().retain(|module| !std::ptr::fn_addr_eq(module.fill, fill));
}

/// The name of a module's state has the build's digest in it. So a module of this build is
/// recognised without waiting for the GPU, which a graph's capture would not allow.
unsafe fn try_fill_loaded(device: &Device, module: *mut u8, stream: *mut u8) -> Result<(), String> {
    let (gpu, text) = (device.world.gpu(), |error: oxshmem::gpu::GpuError| error.to_string());
    let digest = own_build().rsplit(' ').next().unwrap_or_default();
    // SAFETY: the program vouches for the module and the stream, and each variable has room.
    unsafe {
        let Ok((state, _)) = gpu.global_in(module.addr(), &format!("oxshmem_state_{digest}"))
        else {
            let found = gpu.global_in(module.addr(), "oxshmem_module_build");
            let (build, bytes) =
                found.map_err(|_| "the module was not linked with oxshmem's bitcode")?;
            let mut name = vec![0; bytes + 1];
            device.world.stream().copy_now(name.as_mut_ptr(), build, bytes).map_err(text)?;
            return Err(mismatch(CStr::from_bytes_until_nul(&name).expect("it ends with a zero")));
        };
        let stream = if stream.is_null() { stream.with_addr(STREAM_PER_THREAD) } else { stream };
        let from = device.tables.memory.as_ptr();
        gpu.borrow_stream(stream.cast()).copy(state, from, size_of::<State>()).map_err(text)
    }
}

pub unsafe fn fill_loaded(module: *mut u8, stream: *mut u8, call: Call) -> i32 {
    let outcome = match &session(call).device {
        _ if module.is_null() => Err("the module is null".into()),
        // SAFETY: the program's promise.
        Some(device) => unsafe { try_fill_loaded(device, module, stream) },
        None => Err("this PE has no GPU".into()),
    };
    outcome.map(|()| SUCCESS).unwrap_or_else(|reason| {
        ending::say(session::world(call).my_pe(), call, reason);
        ERROR
    })
}
