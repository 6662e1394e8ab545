//! One process's view of the driver: its topology files, and the requests of `linux/kfd_ioctl.h`.

use std::collections::BTreeMap;
use std::path::Path;
use std::ptr::with_exposed_provenance_mut as pointer;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use std::{fs, io, panic, process, thread};

use oxshmem_sdma::host::Driver;
use tempfile::TempDir;

use crate::engine::{Queue, Work, word};

const GPUS: usize = 8;
const ENGINES: u32 = 16;
const PAGE_BYTES: u64 = 4096;
const USER_POINTER: u64 = 1 << 2;
const DOORBELL: u64 = 1 << 3;
const WRITABLE_AND_COHERENT: u64 = 1 << 31 | 1 << 26;

/// What a test chooses about the machine.
#[derive(Clone, Copy)]
pub struct Machine {
    /// As the driver numbers architectures.
    pub architecture: u32,
    /// The queues that each engine has room for.
    pub queues_on_engine: usize,
    /// The request that fails, counted from 1 among those that make something; none if 0.
    pub failing_request: usize,
    /// Where new queues' positions start.
    pub first_position: u64,
}

impl Default for Machine {
    fn default() -> Self {
        Self { architecture: 90402, queues_on_engine: 8, failing_request: 0, first_position: 0 }
    }
}

struct Memory {
    address: u64,
    bytes: u64,
    is_doorbells: bool,
    is_mapped: bool,
}

#[derive(Default)]
struct State {
    requests: usize,
    memory: BTreeMap<u64, Memory>,
    queues: BTreeMap<u64, Queue>,
    work: Work,
    is_paused: bool,
}

/// A machine of eight GPUs, of which this process uses one. Its engines lag behind their doorbells.
pub struct TestDriver {
    machine: Machine,
    gpu_id: u64,
    topology: TempDir,
    state: Mutex<State>,
}

fn unique_id(gpu: usize) -> u64 {
    0x0abc_0000_0000_0000 + gpu as u64
}

fn write_topology(root: &Path, architecture: u32) -> io::Result<()> {
    let write = |folder: String, name: &str, text: String| {
        fs::create_dir_all(root.join(&folder))?;
        fs::write(root.join(folder).join(name), text)
    };
    write("0".into(), "properties", "cpu_cores_count 2\n".into())?;
    for (gpu, node) in (0..GPUS).zip(1..) {
        let properties = format!(
            "gfx_target_version {architecture}\nunique_id {}\nnum_sdma_engines 2\nnum_sdma_xgmi_engines 14\n",
            unique_id(gpu)
        );
        write(format!("{node}"), "properties", properties)?;
        write(format!("{node}"), "gpu_id", format!("{}\n", 5000 + gpu))?;
        for peer in (0..GPUS).filter(|&peer| peer != gpu) {
            let mask = 1 << TestDriver::recommended_engine(gpu, peer);
            let link = format!("node_to {}\nrecommended_sdma_engine_id_mask {mask}\n", peer + 1);
            write(format!("{node}/io_links/{peer}"), "properties", link)?;
        }
    }
    Ok(())
}

impl TestDriver {
    /// Starts the engines of `gpu`, which run until the result is dropped.
    pub fn new(machine: Machine, gpu: usize) -> Arc<Self> {
        let topology = TempDir::new().unwrap();
        write_topology(topology.path(), machine.architecture).unwrap();
        let gpu_id = 5000 + gpu as u64;
        let driver = Arc::new(Self { machine, gpu_id, topology, state: Mutex::default() });
        let weak = Arc::downgrade(&driver);
        let run = move || {
            while weak.upgrade().map(|driver| driver.step()).is_some() {
                thread::sleep(Duration::from_micros(30));
            }
        };
        thread::spawn(|| panic::catch_unwind(run).map_err(|_| process::abort()));
        driver
    }

    /// What HIP calls `gpu`.
    pub fn uuid(gpu: usize) -> [u8; 16] {
        format!("{:016x}", unique_id(gpu)).into_bytes().try_into().unwrap()
    }

    /// The engine that the topology names for a link. Some are odd.
    pub fn recommended_engine(gpu: usize, peer: usize) -> u32 {
        (2 * (gpu ^ peer) + peer % 2) as u32
    }

    /// Stops the engines, or lets them go on.
    pub fn pause(&self, is_paused: bool) {
        self.state().is_paused = is_paused;
    }

    /// What the engines have done.
    pub fn work(&self) -> Work {
        self.state().work
    }

    /// The engine of each queue, oldest first, and the number of posts that it has completed.
    pub fn queues(&self) -> Vec<(u32, usize)> {
        self.state().queues.values().map(|queue| (queue.engine, queue.posts)).collect()
    }

    /// The number of queues and allocations that have not been given back.
    pub fn live_objects(&self) -> usize {
        let state = self.state();
        state.memory.len() + state.queues.len()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn step(&self) {
        if let State { queues, work, is_paused: false, .. } = &mut *self.state() {
            // SAFETY: a queue's memory is live while it is, and users vouch for their packets.
            queues.values_mut().for_each(|queue| unsafe { queue.step(work) });
        }
    }

    fn create_queue(&self, state: &mut State, arguments: Arguments) -> io::Result<()> {
        let [ring, write_pointer, read_pointer] = [0, 8, 16].map(|at| arguments.wide(at));
        let [ring_bytes, gpu_id, kind, percentage, priority, engine] =
            [32, 36, 40, 44, 48, 88].map(|at| arguments.narrow(at));
        assert_eq!((gpu_id, kind), (self.gpu_id, 4));
        assert!(percentage <= 100 && priority <= 15 && ring_bytes.is_power_of_two());
        assert!(engine < ENGINES.into() && engine % 2 == 0, "a kernel may not reach this doorbell");
        let mapped = || state.memory.values().filter(|memory| memory.is_mapped);
        for (address, bytes) in
            [(ring, ring_bytes), (write_pointer, PAGE_BYTES), (read_pointer, PAGE_BYTES)]
        {
            let whole = (address / PAGE_BYTES * PAGE_BYTES, bytes);
            assert!(mapped().any(|memory| (memory.address, memory.bytes) == whole));
        }
        let slot = state.queues.values().filter(|it| u64::from(it.engine) == engine).count();
        if slot == self.machine.queues_on_engine {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        let offset = 8 * (256 + 8 * engine + slot as u64);
        let doorbell = mapped().find(|memory| memory.is_doorbells).unwrap().address + offset;
        let (id, position) = (state.requests as u64, self.machine.first_position);
        // SAFETY: all three lie in mapped memory. The last is as if the queue had done that much.
        unsafe {
            for address in [read_pointer, write_pointer, doorbell, write_pointer + 8] {
                word(address).store(position, Relaxed);
            }
        }
        let (engine, fetched) = (engine as u32, Vec::new());
        let queue = Queue {
            engine,
            ring,
            ring_bytes,
            read_pointer,
            write_pointer,
            doorbell,
            position,
            fetched,
            posts: 0,
        };
        state.queues.insert(id, queue);
        arguments.answer(24, 3 << 62 | gpu_id << 46 | offset);
        arguments.answer(52, id as u32);
        Ok(())
    }

    fn allocate(&self, state: &mut State, arguments: Arguments) {
        let [address, bytes, host_address] = [0, 8, 24].map(|at| arguments.wide(at));
        let flags = arguments.narrow(36);
        assert_eq!(arguments.narrow(32), self.gpu_id);
        assert_eq!(flags & WRITABLE_AND_COHERENT, WRITABLE_AND_COHERENT);
        assert!((address | bytes).is_multiple_of(PAGE_BYTES));
        match flags & 0x1f {
            DOORBELL => assert_eq!(bytes, 8192),
            kind => assert_eq!((kind, host_address), (USER_POINTER, address)),
        }
        let memory =
            Memory { address, bytes, is_doorbells: flags & DOORBELL != 0, is_mapped: false };
        state.memory.insert(state.requests as u64, memory);
        arguments.answer(16, state.requests as u64);
    }

    fn set_mapped(&self, state: &mut State, arguments: Arguments, is_mapped: bool) {
        assert_eq!((arguments.narrow(16), arguments.narrow(20)), (1, 0));
        assert_eq!(Arguments(pointer(arguments.wide(8) as usize)).narrow(0), self.gpu_id);
        let memory = state.memory.get_mut(&arguments.wide(0)).unwrap();
        let range = memory.address..memory.address + memory.bytes;
        let mut in_use =
            state.queues.values().flat_map(|it| [it.ring, it.read_pointer, it.doorbell]);
        assert!(!in_use.any(|address| range.contains(&address)), "a queue uses this memory");
        memory.is_mapped = is_mapped;
    }
}

/// A request's structure, whose fields are named by their offsets.
#[derive(Clone, Copy)]
struct Arguments(*mut u8);

#[allow(clippy::undocumented_unsafe_blocks, reason = "the offsets lie in the caller's structure")]
impl Arguments {
    fn wide(self, at: usize) -> u64 {
        unsafe { self.0.add(at).cast::<u64>().read() }
    }

    fn narrow(self, at: usize) -> u64 {
        unsafe { self.0.add(at).cast::<u32>().read() }.into()
    }

    fn answer<T>(self, at: usize, value: T) {
        unsafe { self.0.add(at).cast::<T>().write(value) }
    }
}

// SAFETY: the host's own pages stand in for the GPU's view of them, and for its doorbells.
unsafe impl Driver for TestDriver {
    fn topology(&self) -> &Path {
        self.topology.path()
    }

    unsafe fn ioctl(&self, request: u32, arguments: *mut u8) -> io::Result<()> {
        const CREATE_QUEUE: u32 = 0xc060_4b02;
        const DESTROY_QUEUE: u32 = 0xc008_4b03;
        const ALLOCATE: u32 = 0xc028_4b16;
        const FREE: u32 = 0x4008_4b17;
        const MAP: u32 = 0xc018_4b18;
        const UNMAP: u32 = 0xc018_4b19;
        let (state, arguments) = (&mut *self.state(), Arguments(arguments));
        if [CREATE_QUEUE, ALLOCATE, MAP].contains(&request) {
            state.requests += 1;
            if state.requests == self.machine.failing_request {
                return Err(io::Error::other("injected failure"));
            }
        }
        match request {
            CREATE_QUEUE => self.create_queue(state, arguments)?,
            DESTROY_QUEUE => assert!(state.queues.remove(&arguments.narrow(0)).is_some()),
            ALLOCATE => self.allocate(state, arguments),
            FREE => assert!(!state.memory.remove(&arguments.wide(0)).unwrap().is_mapped),
            MAP | UNMAP => self.set_mapped(state, arguments, request == MAP),
            _ => panic!("the driver has no request {request:#x}"),
        }
        Ok(())
    }
}
