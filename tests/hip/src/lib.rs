//! A stand-in for `libamdhip64.so`, with four GPUs. It checks the rules that HIP's headers and
//! source state: a call that HIP would refuse gets HIP's error, and one whose effect HIP leaves
//! undefined ends the process.
//!
//! The host cannot follow a device address. Work on a stream runs only once it is waited for. The
//! library's kernels run as the same Rust on the CPU, with a thread for each block.
#![cfg(feature = "one-heap")]
#![allow(non_snake_case, reason = "the functions are HIP's")]
#![allow(clippy::undocumented_unsafe_blocks, reason = "callers pass what HIP's headers ask for")]

/// Exports calls whose bodies give a `Result`. Those marked `failable` can be made to fail.
macro_rules! export {
    ($($class:ident $name:ident($($parameter:ident: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe, clippy::redundant_closure_call)]
        unsafe extern "C" fn $name($($parameter: $type),*) -> u32 {
            let injected = if stringify!($class) == "failable" { $crate::state().inject() } else { Ok(()) };
            let outcome: $crate::Outcome = injected.and_then(|()| (|| unsafe { $body })());
            outcome.err().inspect(|&code| $crate::LAST_ERROR.set(code)).unwrap_or(0)
        }
    )*};
}

mod device;
mod kernels;
mod memory;
mod stream;
mod vmm;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

const GPUS: usize = 4;
const TOTAL_BYTES: usize = 4 << 30;

type Outcome<T = ()> = Result<T, u32>;
const INVALID_VALUE: u32 = 1;
const OUT_OF_MEMORY: u32 = 2;
const INVALID_DEVICE: u32 = 101;
const INVALID_CONTEXT: u32 = 201;
const INVALID_HANDLE: u32 = 400;
const NOT_SUPPORTED: u32 = 801;
const UNKNOWN: u32 = 999;

thread_local! {
    static DEVICE: Cell<usize> = const { Cell::new(0) };
    static LAST_ERROR: Cell<u32> = const { Cell::new(0) };
}

static HDP_REGISTERS: [AtomicU32; GPUS] = [const { AtomicU32::new(0) }; GPUS];

/// What a test chooses about the machine.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Machine {
    /// As `hipRuntimeGetVersion` gives it.
    pub version: i32,
    /// Whether the GPUs have fabric handles.
    pub has_fabric: bool,
    /// The most that one allocation on GPU 1 can get.
    pub free_on_gpu_1: usize,
    /// The call on GPU 1 that fails, counted from 1; none if 0.
    pub failing_call: usize,
}

impl Default for Machine {
    fn default() -> Self {
        Self { version: 71_460_850, has_fabric: true, free_on_gpu_1: TOTAL_BYTES, failing_call: 0 }
    }
}

/// What has happened since the machine was chosen.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Report {
    /// Allocations, mappings, streams and modules that have not been given back.
    pub live_objects: usize,
    /// Calls on GPU 1 that could have been made to fail.
    pub failable_calls: usize,
    /// The flags of the largest `hipMalloc` or `hipExtMallocWithFlags`, and its size.
    pub largest_allocation: (u32, usize),
    /// The most blocks in a launch.
    pub most_blocks: u32,
    /// What `hipGetLastError` would tell this thread.
    pub last_error: u32,
}

#[derive(Default)]
struct State {
    machine: Machine,
    failable_calls: usize,
    largest_allocation: (u32, usize),
    most_blocks: u32,
    is_open_to_host: bool,
    /// Addresses and handles are never used again, so that a stale one is caught.
    handed_out: usize,
    regions: BTreeMap<usize, memory::Region>,
    pinned: BTreeMap<usize, memory::Pinned>,
    peers: BTreeSet<(usize, usize)>,
    reservations: BTreeMap<usize, usize>,
    allocations: BTreeMap<usize, Arc<memory::Backing>>,
    streams: BTreeMap<usize, Arc<stream::Stream>>,
    modules: BTreeMap<usize, stream::Module>,
}

fn state() -> MutexGuard<'static, State> {
    static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);
    STATE.lock().unwrap()
}

impl State {
    fn inject(&mut self) -> Outcome {
        if DEVICE.get() != 1 {
            return Ok(());
        }
        self.failable_calls += 1;
        require(self.failable_calls != self.machine.failing_call, UNKNOWN)
    }

    fn free_bytes(&self, device: usize) -> usize {
        if device == 1 { self.machine.free_on_gpu_1 } else { TOTAL_BYTES }
    }
}

fn require(condition: bool, code: u32) -> Outcome {
    if condition { Ok(()) } else { Err(code) }
}

/// Stores a call's result.
unsafe fn give<T>(out: *mut T, value: T) -> Outcome {
    require(!out.is_null(), INVALID_VALUE).map(|()| unsafe { out.write_unaligned(value) })
}

#[unsafe(no_mangle)]
extern "C" fn test_hip_choose(machine: Machine) {
    let state = &mut *state();
    (state.machine, state.failable_calls) = (machine, 0);
    (state.largest_allocation, state.most_blocks) = ((0, 0), 0);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn test_hip_report(out: *mut Report) {
    let state = state();
    let memory = state.regions.len() + state.pinned.len() + state.reservations.len();
    let report = Report {
        live_objects: memory + state.allocations.len() + state.streams.len() + state.modules.len(),
        failable_calls: state.failable_calls,
        largest_allocation: state.largest_allocation,
        most_blocks: state.most_blocks,
        last_error: LAST_ERROR.get(),
    };
    unsafe { out.write(report) };
}
