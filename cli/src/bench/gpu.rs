//! The cases in Rust kernels.

use std::time::Duration;

use oxshmem::gpu::{Event, GpuVec, GpuWorld, Module, Shape};
use oxshmem::{Result, World};
use oxshmem_bench_kernels::Batch;

use super::case::Case;
use super::measure::{PLACES_BYTES, Rig, SLOTS_WORDS, flag_before};

const KERNELS: &[(&str, &[u8])] = cfg_select! {
    feature = "cuda" => include!(concat!(env!("OUT_DIR"), "/bench.rs")),
    _ => &[],
};
const FAR_KERNELS: &[(&str, &[u8])] = cfg_select! {
    all(feature = "cuda", feature = "ro") => include!(concat!(env!("OUT_DIR"), "/far_bench.rs")),
    _ => &[],
};
pub const IS_BUILT: bool = !KERNELS.is_empty();

pub struct Gpu {
    gpu: GpuWorld,
    module: Module,
    events: [Event; 2],
    dest: GpuVec<u8>,
    source: GpuVec<u8>,
    word: GpuVec<u64>,
    slots: GpuVec<u64>,
}

impl Gpu {
    pub fn new(world: &World, room: usize, with_network_code: bool) -> Result<Self> {
        let gpu = world.gpu()?;
        let code = if with_network_code || gpu.is_networked() { FAR_KERNELS } else { KERNELS };
        // SAFETY: the build script made the code.
        let module = unsafe { gpu.load(code)? };
        let events = [gpu.gpu().event()?, gpu.gpu().event()?];
        Ok(Self {
            module,
            events,
            dest: gpu.alloc(room)?,
            source: gpu.alloc(room)?,
            word: gpu.alloc(PLACES_BYTES / 8)?,
            slots: gpu.alloc(SLOTS_WORDS)?,
            gpu,
        })
    }
}

/// The kernel of a case, and its launch: a lane for each 16 bytes, within the limits of its scope.
fn plan(case: Case, bytes: usize) -> (String, Shape) {
    let lanes = |bytes: usize| (bytes / 16).next_multiple_of(32).clamp(32, 1024) as u32;
    let name = case.to_string().replace('-', "_");
    match case {
        Case::P | Case::PQuiet | Case::FetchAdd => (name, Shape::new(1, 1)),
        Case::PutSignal if bytes <= 16 => (name + "_thread", Shape::new(1, 1)),
        Case::Message if bytes == 8 => (name + "_word", Shape::new(1, 1)),
        Case::Message => (name, Shape::new(1, lanes(2 * bytes))),
        Case::PutWave => (name, Shape::new(1, 32)),
        Case::PutGrid => {
            let blocks = (bytes / 1024).clamp(1, 256);
            ("put".into(), Shape::new(blocks as u32, lanes(bytes / blocks)))
        }
        // A collective's short payloads are sent 4 bytes to a lane.
        Case::Broadcast | Case::Allreduce | Case::Fcollect | Case::Alltoall => {
            (name, Shape::new(1, lanes(16 * bytes)))
        }
        _ => (name, Shape::new(1, lanes(bytes))),
    }
}

impl Rig for Gpu {
    fn processor(&self) -> String {
        self.gpu.gpu().properties().name.clone()
    }

    fn write_source(&self, place: usize, bytes: &[u8]) -> Result<()> {
        self.source.write(place, bytes)
    }

    fn read_dest(&self, place: usize, bytes: &mut [u8]) -> Result<()> {
        self.dest.read(place, bytes)
    }

    fn take_word(&self, place: usize) -> Result<u64> {
        let mut word = [0];
        self.word.read(place / 8, &mut word)?;
        self.word.write(place / 8, &[0]).map(|()| word[0])
    }

    fn time(&self, place: usize, case: Case, bytes: usize, iterations: u64) -> Result<Duration> {
        let (name, shape) = plan(case, bytes);
        let (kernel, [start, end]) = (self.module.function(&name)?, &self.events);
        let batch = Batch {
            dest: self.dest.sym().byte_add(place),
            source: self.source.sym().byte_add(place),
            word: self.word.sym().byte_add(place),
            slot: self.slots.sym().byte_add(place),
            flag_before: flag_before(case, iterations),
            bytes,
            iterations,
        };
        self.gpu.stream().record(start)?;
        // SAFETY: every kernel takes these, the buffers have room, and the kernel ends below.
        unsafe { self.gpu.launch(&kernel, shape, (self.gpu.device(), batch))? };
        self.gpu.stream().record(end)?;
        self.gpu.synchronize()?;
        Ok(end.since(start)?)
    }
}
