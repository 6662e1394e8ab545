//! The suite in kernels, and the GPU side of the Rust API. `ci/gpu` runs these tests.

mod in_kernels;

use std::time::Duration;

use in_kernels::{SHAPES, conform, run};
use oxshmem::gpu::{GpuWorld, Module};
use oxshmem::{Cause, Cmp, Error, Result, World};
use oxshmem_conformance::settings;
use oxshmem_test_kernels::Step;

const KERNELS: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/conformance.rs"));

fn load(gpu: &GpuWorld) -> Result<Module> {
    // SAFETY: the build script made the code.
    unsafe { gpu.load(KERNELS) }
}

/// Run under `oxshmem run`, this is one PE of the job.
#[test]
#[ignore = "needs a GPU"]
fn kernels_conform() {
    let mut settings = settings();
    settings.gpu_heap_kind = oxshmem::Settings::from_env().unwrap().gpu_heap_kind;
    let world = World::new(oxshmem_bootstrap::from_env().unwrap(), settings).unwrap();
    conform(&world, KERNELS, &SHAPES).unwrap();
}

#[test]
#[ignore = "needs a GPU"]
fn pes_may_be_threads() {
    World::threads_with(3, &settings(), |world| conform(&world, KERNELS, &SHAPES[3..4])).unwrap();
}

#[test]
#[ignore = "needs a GPU"]
fn a_wait_that_times_out_in_a_kernel_is_an_error_on_the_host() {
    let mut settings = settings();
    settings.timeout = Some(Duration::from_millis(200));
    let error = World::threads_with(1, &settings, |world| {
        let gpu = world.gpu()?;
        let (kernel, arena) = (load(&gpu)?.function("run_on_workgroup")?, gpu.alloc(16)?);
        let never = Step::WaitUntil { word: 0, cmp: Cmp::Eq, value: 1, result: 8 };
        run((&gpu, gpu.device()), &kernel, [64, 1, 1], &arena, &[], &[never], 1)
    });
    assert!(
        matches!(error, Err(Error::Fault(fault)) if fault.cause() == Cause::TimedOut),
        "{error:?}"
    );
}

#[test]
#[ignore = "needs a GPU"]
fn the_heap_grows_runs_out_and_is_reused() {
    World::threads_with(2, &settings(), |world| {
        let gpu = world.gpu()?;
        let message = gpu.alloc::<u8>(60 << 30).err().expect("two PEs share the GPU").to_string();
        assert!(message.contains("GPU 0") && message.contains("60.0 GiB"), "{message}");

        let (small, large) = (gpu.alloc_from(&[7u8; 100])?, gpu.alloc::<u8>(5 << 30)?);
        large.write(large.len() - 2, &[1, 2])?;
        assert!(matches!(large.write(large.len() - 1, &[1, 2]), Err(Error::OutOfRange { .. })));
        let place = large.sym();
        drop(large);
        let (again, mut end) = (gpu.alloc::<u8>(5 << 30)?, [9; 2]);
        again.read(again.len() - 2, &mut end)?;
        assert_eq!((again.sym(), end, small.to_vec()?), (place, [0; 2], vec![7; 100]));
        world.finalize()
    })
    .unwrap();
}
