//! Kernels and host calls on GPU heaps that are reached through a network. `ci/gpu` runs these tests.

mod in_kernels;

use std::sync::{Arc, Mutex};
use std::time::Instant;

use in_kernels::{SHAPES, conform};
use oxshmem::gpu::{GpuVec, GpuWorld, Module, Shape};
use oxshmem::settings::Backend;
use oxshmem::{Bootstrap, Result, Sum, World};
use oxshmem_conformance::gpu_calls::{Bench, Caller, atomics_and_waits};
use oxshmem_conformance::{Unruly, settings};
use rstest::rstest;

type Table = &'static [(&'static str, &'static [u8])];

const SUITE: Table = include!(concat!(env!("OUT_DIR"), "/conformance_ro.rs"));
const KERNELS: Table = include!(concat!(env!("OUT_DIR"), "/ring.rs"));
const MAPPED_ONLY: Table = include!(concat!(env!("OUT_DIR"), "/load-kernels.rs"));

#[derive(Clone, Copy)]
enum Job {
    /// This many PEs of one node, with everything forced through libfabric.
    Forced(usize),
    /// PEs on these nodes, over the network that delays and reorders.
    Unruly(&'static [usize]),
}

impl Job {
    fn run(self, main: impl Fn(&World) -> Result<()> + Sync) {
        let main = |world: World| main(&world).and_then(|()| world.finalize());
        let mut settings = settings();
        match self {
            Self::Forced(n_pes) => {
                (settings.backend, settings.disable_mixed_ipc) = (Some(Backend::Ro), Some(true));
                World::threads_with(n_pes, &settings, main).unwrap();
            }
            Self::Unruly(nodes) => {
                let networks = Unruly::for_each_pe(nodes.len(), 1).into_iter().map(Some);
                let networks = Mutex::new(Vec::from_iter(networks));
                let join = |bootstrap: Arc<dyn Bootstrap>| {
                    let network = networks.lock().unwrap()[bootstrap.rank()].take().unwrap();
                    World::with_network(bootstrap, settings.clone(), Box::new(network))
                };
                World::threads_on(oxshmem_bootstrap::threads_on_nodes(nodes).unwrap(), join, main)
                    .unwrap();
            }
        }
    }
}

/// The driver takes minutes over the suite, so `SUITE_CUBIN` may name what `ci/precompile` made of it.
#[rstest]
#[case::forced(Job::Forced(3))]
#[case::two_nodes_of_two(Job::Unruly(&[0, 0, 1, 1]))]
#[case::all_mapped(Job::Unruly(&[0, 0]))]
#[ignore = "needs a GPU"]
fn kernels_conform(#[case] job: Job) {
    let cubin = std::env::var_os("SUITE_CUBIN").map(|path| std::fs::read(path).unwrap());
    let compiled = cubin.as_deref().map(|cubin| [("sm_90", cubin)]);
    job.run(|world| conform(world, compiled.as_ref().map_or(SUITE, |table| table), &SHAPES));
}

fn launch(
    gpu: &GpuWorld,
    module: &Module,
    name: &str,
    shape: Shape,
    words: &GpuVec<u64>,
    count: usize,
) -> Result<()> {
    // SAFETY: every kernel has these parameters, and the wait keeps the buffer.
    unsafe { gpu.launch(&module.function(name)?, shape, (gpu.device(), words.sym(), count))? };
    gpu.synchronize()
}

fn open(world: &World) -> Result<(GpuWorld, Module)> {
    let gpu = world.gpu()?;
    // SAFETY: the build script made the code.
    let module = unsafe { gpu.load(KERNELS) }?;
    Ok((gpu, module))
}

#[test]
#[ignore = "needs a GPU"]
fn buffers_may_be_in_local_and_shared_memory() {
    Job::Unruly(&[0, 1]).run(|world| {
        let (gpu, module) = open(world)?;
        let words = gpu.alloc(1024)?;
        launch(&gpu, &module, "private_buffers", Shape::new(1, 64), &words, 1000)?;
        world.barrier_all()?;
        let of = |pe: u64| {
            (0..512).map(move |at| if at < 256 { 1000 * pe + at } else { !(1000 * pe + at - 256) })
        };
        let me = world.my_pe() as u64;
        assert_eq!(words.to_vec()?, Vec::from_iter(of(1 - me).chain(of(me))));
        world.barrier_all()
    });
}

#[test]
#[ignore = "needs a GPU"]
fn atomics_by_every_route_add_up() {
    Job::Unruly(&[0, 0, 1, 1]).run(|world| {
        let (gpu, module) = open(world)?;
        let word = gpu.alloc(1)?;
        gpu.host().atomic_add(word.at(0)?, 5, 0)?;
        launch(&gpu, &module, "hammer", Shape::new(4, 128), &word, 20)?;
        world.barrier_all()?;
        assert_eq!(gpu.host().atomic_fetch(word.at(0)?, 0)?, 4 * 5 + 512 * 20 * 1003);
        world.barrier_all()
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_flood_is_merged_and_is_complete_once_the_host_has_waited() {
    const WORDS: usize = 200_000;
    Job::Unruly(&[0, 1]).run(|world| {
        let (gpu, module) = open(world)?;
        // The heap grows first.
        let (_large, words) = (gpu.alloc::<u8>(300 << 20)?, gpu.alloc(WORDS)?);
        launch(&gpu, &module, "scatter", Shape::new(32, 1024), &words, WORDS)?;
        world.team().sync()?;
        assert!(words.to_vec()?.into_iter().eq(0..WORDS as u64));
        let traffic = gpu.traffic().unwrap();
        assert_eq!(traffic.commands[0], WORDS as u64);
        assert!(traffic.merged > WORDS as u64 / 2, "{traffic:?}");
        world.barrier_all()
    });
}

/// The lengths travel in letters, through the lanes' queue, and through the copy engines' pipeline.
#[rstest]
#[case::dealt_out(Job::Unruly(&[0, 1, 0]))]
#[case::two_nodes_of_two(Job::Unruly(&[0, 0, 1, 1]))]
#[case::forced(Job::Forced(2))]
#[ignore = "needs a GPU"]
fn hosts_and_streams_reach_other_nodes(#[case] job: Job) {
    job.run(|world| {
        let gpu = world.gpu()?;
        atomics_and_waits(world, &gpu)?;
        let arrays = Bench::new(&gpu, gpu.everyone(), 1_300_003)?;
        for caller in [Caller::Host, Caller::Stream] {
            for bytes in [24, 40_001, 1_300_003] {
                arrays.transfers(caller, bytes, [1, 2])?;
                arrays.collectives(caller, bytes, [1, 2])?;
            }
        }
        // More than a team's work area holds.
        let (count, n_pes) = (1 << 20, world.n_pes() as u64);
        let words =
            gpu.alloc_from(&Vec::from_iter((0..count).map(|at| at + world.my_pe() as u64)))?;
        gpu.on(gpu.stream()).reduce(gpu.everyone(), Sum, words.slice(..)?, words.slice(..)?)?;
        assert!(
            words
                .to_vec()?
                .into_iter()
                .eq((0..count).map(|at| n_pes * at + n_pes * (n_pes - 1) / 2))
        );
        world.barrier_all()
    });
}

#[test]
#[ignore = "needs a GPU"]
fn kernels_that_cannot_use_the_network_are_refused() {
    Job::Unruly(&[0, 1]).run(|world| {
        let gpu = world.gpu()?;
        // SAFETY: the build script made the code.
        let message = unsafe { gpu.load(MAPPED_ONLY) }.unwrap_err().to_string();
        assert!(message.contains("spans 2 nodes") && message.contains("feature `ro`"), "{message}");
        assert_eq!(gpu.ptr(gpu.alloc::<u8>(1)?.sym(), 1 - world.my_pe()), None);
        world.barrier_all()
    });
}

/// Prints the figures of docs/gpu-network.md, with `--nocapture`.
#[test]
#[ignore = "needs a GPU"]
fn figures() {
    Job::Forced(2).run(|world| {
        let (gpu, module) = open(world)?;
        let words = gpu.alloc(4 << 20)?;
        for (name, blocks, lanes, count) in [
            ("fetch_add", 1, 1, 1000),
            ("get_word", 1, 1, 1000),
            ("p_and_quiet", 1, 1, 1000),
            ("barrier", 1, 32, 1000),
            ("scatter", 1, 1, 20_000),
            ("scatter", 32, 1024, 1 << 20),
            ("put_block", 1, 1024, 2 << 20),
            ("get_block", 1, 1024, 2 << 20),
        ] {
            let mut times = Vec::new();
            for _ in 0..5 {
                world.barrier_all()?;
                let started = Instant::now();
                if world.my_pe() == 0 || name == "barrier" {
                    launch(&gpu, &module, name, Shape::new(blocks, lanes), &words, count)?;
                }
                times.push(started.elapsed().as_secs_f64() * 1e9 / count as f64);
            }
            times.sort_by(f64::total_cmp);
            if world.my_pe() == 0 {
                println!(
                    "{name}, {blocks} x {lanes} lanes: {:.1} ns for each of {count}",
                    times[2]
                );
            }
        }
        world.barrier_all()
    });
}
