//! The suite and stream calls on a real GPU's engines. `ci/gpu` runs each test as a job.

#[path = "../../conformance/tests/in_kernels/mod.rs"]
mod in_kernels;

use std::time::Instant;

use in_kernels::{SHAPES, conform};
use oxshmem::{Result, Settings, World};
use oxshmem_conformance::gpu_calls::{Bench, Caller};

const KERNELS: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/conformance.rs"));

/// A world in which all but the shortest copies go to an engine.
fn eager_world() -> Result<World> {
    let mut settings = Settings::from_env()?;
    (settings.sdma, settings.sdma_threshold) = (Some(true), Some(1));
    settings.timeout = oxshmem_conformance::settings().timeout;
    World::new(oxshmem_bootstrap::from_env()?, settings)
}

/// The driver takes a minute over the suite, so `SUITE_CUBIN` may name what `ptxas` made of it.
#[test]
#[ignore = "needs a GPU"]
fn kernels_conform() -> Result<()> {
    let cubin = std::env::var_os("SUITE_CUBIN").map(|path| std::fs::read(path).unwrap());
    let compiled = cubin.as_deref().map(|cubin| [("sm_90", cubin)]);
    conform(&eager_world()?, compiled.as_ref().map_or(KERNELS, |table| table), &SHAPES)
}

#[test]
#[ignore = "needs a GPU"]
fn stream_calls_conform() -> Result<()> {
    let world = eager_world()?;
    let gpu = world.gpu()?;
    assert_eq!(gpu.why_no_copy_engines(), None);
    let bench = Bench::new(&gpu, gpu.everyone(), 3 << 20)?;
    for bytes in [0, 127, 128, 65_537, 3 << 20] {
        for skews in [[0, 0], [16, 1]] {
            bench.transfers(Caller::Stream, bytes, skews)?;
        }
    }
    world.barrier_all()
}

/// Prints the times of PE 0's stream puts, under the environment's settings.
#[test]
#[ignore = "needs a GPU"]
fn timings() -> Result<()> {
    let world = World::init()?;
    let gpu = world.gpu()?;
    let (dest, source) = (gpu.alloc::<u8>(64 << 20)?, gpu.alloc::<u8>(64 << 20)?);
    for bytes in [4 << 10, 64 << 10, 1 << 20, 16 << 20, 64 << 20] {
        let (dest, source) = (dest.slice(..bytes)?, source.slice(..bytes)?);
        let batch = |_| {
            let start = Instant::now();
            (0..100).try_for_each(|_| gpu.on(gpu.stream()).put(dest, source, 1))?;
            gpu.synchronize().map(|()| start.elapsed() / 100)
        };
        if world.my_pe() == 0 {
            let mut times = (0..7).map(batch).collect::<Result<Vec<_>>>()?;
            times.sort();
            println!("stream-put {bytes:>9} B {:>8.1} us", times[3].as_secs_f64() * 1e6);
        }
    }
    world.barrier_all()
}
