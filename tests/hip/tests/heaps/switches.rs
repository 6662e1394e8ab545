//! What each build switch does, and that a build without it does not. CI runs these in several builds.

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use oxshmem::gpu::{GpuWorld, HeapKind};
use oxshmem::ro::ring::{Link, Ring};
use oxshmem::{Bootstrap, Result, World};
use oxshmem_conformance::Unruly;
use oxshmem_kernels::{Awaited, Context, HDP_FLUSH_ADDRESS, LINK_ADDRESS, Operation, Thread};
use test_hip::Machine;

use crate::{KINDS, machine, outcomes, settings};

fn is_on(feature: &str) -> bool {
    oxshmem::features::TABLE.iter().find(|row| row.name == feature).unwrap().is_on
}

/// # Safety
/// `from` is a device address that holds a `T`.
unsafe fn download<T>(gpu: &GpuWorld, from: *const T) -> Result<T> {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the caller's promise.
    unsafe {
        gpu.stream().copy_now(value.as_mut_ptr().cast(), from.cast(), size_of::<T>())?;
        Ok(value.assume_init())
    }
}

#[test]
fn only_the_heaps_that_are_built_can_be_made() {
    let _machine = machine(Machine::default());
    let names = ["finegrain", "coarsegrain", "uncached", "vmm-posix", "vmm-fabric"];
    for (kind, feature) in KINDS.into_iter().zip(names.map(|name| format!("heap-{name}"))) {
        for outcome in outcomes(&settings(kind)) {
            assert_eq!(outcome.is_ok(), is_on(&feature), "{kind}: {outcome:?}");
            assert!(outcome.err().is_none_or(|why| why.contains(&format!("feature `{feature}`"))));
        }
    }
}

#[test]
fn kernels_are_observed_only_in_a_build_that_observes() {
    let _machine = machine(Machine::default());
    World::threads_with(1, &settings(HeapKind::FineGrained), |world| {
        let is_observed = !world.gpu()?.device().watch().probe().recorder().is_null();
        assert_eq!(is_observed, is_on("profile") || is_on("debug-device"));
        world.finalize()
    })
    .unwrap();
}

#[test]
fn the_host_data_path_is_flushed_by_nobody_by_kernels_or_for_them() {
    let _machine = machine(Machine::default());
    World::threads_with(1, &settings(HeapKind::FineGrained), |world| {
        let gpu = world.gpu()?;
        // SAFETY: the test runtime's register is a static, and the word is in every window.
        let (register, kernels_target) = unsafe {
            let register = gpu.gpu().properties().hdp_flush_register.unwrap();
            let target = download(&gpu, gpu.device().local(HDP_FLUSH_ADDRESS))?;
            (AtomicU32::from_ptr(register as _), target)
        };
        std::thread::sleep(std::time::Duration::from_millis(50));
        register.store(0, SeqCst);
        gpu.raw_host().quiet(Thread)?;
        assert_eq!(register.swap(0, SeqCst) == 1, is_on("hdp-flush"));
        assert_eq!(!kernels_target.is_null(), is_on("hdp-flush"));
        if is_on("hdp-flush") {
            assert_eq!(kernels_target != register.as_ptr(), is_on("hdp-flush-host-side"));
            // SAFETY: it is the register, or the world's host memory.
            unsafe { AtomicU32::from_ptr(kernels_target) }.store(1, SeqCst);
            let awaited = Awaited { operation: Operation::Wait, peer: None, value: 1 };
            let is_flushed = || (register.load(SeqCst) == 1).then_some(());
            world.raw().watch().wait(Thread, awaited, is_flushed)?;
        }
        world.finalize()
    })
    .unwrap();
}

/// The host stands in for 2 workgroups of 3 threads, on a copy of the link that kernels would find.
#[test]
fn lanes_share_queues_and_are_merged_as_built() {
    const WORDS: usize = 4000;
    let _machine = machine(Machine::default());
    let networks = Mutex::new(Vec::from_iter(Unruly::for_each_pe(2, 1).into_iter().map(Some)));
    let join = |job: Arc<dyn Bootstrap>| {
        let network = networks.lock().unwrap()[job.rank()].take().unwrap();
        World::with_network(job, settings(HeapKind::FineGrained), Box::new(network))
    };
    World::threads_on(oxshmem_bootstrap::threads_on_nodes(&[0, 1]).unwrap(), join, |world| {
        let (gpu, other) = (world.gpu()?, 1 - world.my_pe() as u32);
        let words = gpu.alloc::<u64>(6 * WORDS)?;
        // SAFETY: the link's queues live as long as the world, and each caller has its own words.
        unsafe {
            let link = download(&gpu, gpu.device().local(LINK_ADDRESS))? as *const Link;
            let mut link = download(&gpu, link)?;
            let mut lane = |caller: u32| {
                let ring = Ring::new(&raw mut link, caller / 3, caller % 3);
                Context::new(ring, *world.raw().watch(), 2)
            };
            for index in 0..6 * WORDS {
                lane((index / WORDS) as u32).p(words.sym().add(index), index as u64, other)?;
            }
            let traffic = lane(0).quiet(Thread).map(|()| gpu.traffic().unwrap())?;
            // The quiet itself is at most one command for each queue.
            let used = traffic.commands.iter().filter(|&&count| count > 1).count();
            let expected = match (is_on("threads"), is_on("shared-ctx")) {
                (true, true) => 1,
                (true, false) => 2,
                (false, true) => 3,
                (false, false) => 4,
            };
            assert_eq!((used, traffic.merged > 0), (expected, is_on("wf-coal")), "{traffic:?}");
        }
        world.barrier_all()?;
        assert!(words.to_vec()?.into_iter().eq(0..6 * WORDS as u64));
        world.finalize()
    })
    .unwrap();
}

/// No kernel driver knows the test runtime's GPUs.
#[cfg(feature = "sdma")]
#[rstest::rstest]
#[case::unasked(None, "ROCSHMEM_SDMA_ENABLED is off")]
#[case::asked(Some(true), "PE 0: ")]
fn a_job_without_sdma_queues_works(#[case] sdma: Option<bool>, #[case] why: &str) {
    use oxshmem_conformance::gpu_calls::{Bench, Caller};
    let (_machine, mut settings) = (machine(Machine::default()), settings(HeapKind::FineGrained));
    settings.sdma = sdma;
    World::threads_with(crate::PES, &settings, |world| {
        let gpu = world.gpu()?;
        assert!(gpu.why_no_copy_engines().is_some_and(|said| said.starts_with(why)));
        Bench::new(&gpu, gpu.everyone(), 400_001)?.transfers(Caller::Stream, 400_001, [16, 1])?;
        world.finalize()
    })
    .unwrap();
}
