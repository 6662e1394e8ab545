//! Kernels: the library's own, on a GPU or in the model of the HIP runtime.

use oxshmem::gpu::GpuWorld;
use oxshmem::observe::{Caller, Kind};
use oxshmem::{Cause, Error, Result, World};
use oxshmem_core::Sym;
use rstest::rstest;

use crate::{assert_in_order, job, printed, slices};

/// Enough for several blocks.
const BYTES: usize = 1 << 20;

/// A put, a barrier and a broadcast on the stream, between two barriers of the host.
fn exchange(world: &World, gpu: &GpuWorld) -> Result<()> {
    let (to, from) = (gpu.alloc::<u8>(BYTES)?, gpu.alloc::<u8>(BYTES)?);
    let (stream, team) = (gpu.raw_on(gpu.stream()), gpu.everyone().device());
    world.barrier_all()?;
    // SAFETY: the buffers are that long, and outlive the calls.
    unsafe {
        stream.put(to.sym(), from.as_ptr(), BYTES, 1 - world.my_pe() as u32)?;
        stream.barrier(&team)?;
        stream.broadcast(&team, to.sym(), from.sym(), BYTES, 0)?;
    }
    gpu.synchronize()?;
    world.barrier_all()
}

#[test]
#[cfg_attr(not(feature = "hip"), ignore = "needs a GPU")]
fn kernels_are_counted_traced_and_on_the_hosts_timeline() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("timeline.json");
    let variables =
        [("OXSHMEM_TIMELINE", path.to_str().unwrap()), ("ROCSHMEM_DEBUG_LEVEL", "trace:stats")];
    let text = printed(&variables, || {
        job(|world| {
            let gpu = world.gpu()?;
            assert!(world.profile()?.context(Caller::Kernel, 0).is_none());
            exchange(&world, &gpu)?;
            world.reset_profile()?;
            exchange(&world, &gpu)?;
            let profile = world.profile()?;
            let kernels = profile.context(Caller::Kernel, 0).unwrap();
            for kind in [Kind::Put, Kind::Broadcast] {
                let counts = kernels.calls[&kind];
                assert!((counts.calls, counts.bytes) == (1, BYTES as u64) && counts.time_ns > 0);
            }
            assert_eq!(kernels.peers[&(1 - world.my_pe())].bytes_to, BYTES as u64);
            // The counts outlast the GPU's heap.
            world.barrier_all().map(|()| drop(gpu))?;
            world.finalize()
        })
        .unwrap();
    });
    let lane = "PE 1: workgroup 0, thread 0:";
    let (put, done) = (format!("{lane} put of "), format!("{lane} broadcast took "));
    assert_in_order(
        &text,
        &[&put, " on PE 0\n", &done, "PE 1: kernel calls on context 0", "1048576"],
    );

    // Clocks are compared through a launch, whose delay on a busy machine is the margin.
    const MARGIN: f64 = 20_000.0;
    let barriers = slices(&path, 0, "host", "barrier");
    let broadcast = slices(&path, 0, "kernel", "broadcast").remove(0);
    assert!(barriers[0].end < broadcast.start && broadcast.end < barriers[1].end + MARGIN);
}

#[rstest]
#[case::pe(0, 9, "put: there is no PE 9: the job has 2")]
#[case::address(4090, 1, "put: the 8 bytes at address ADDRESS are not all in the GPU's symmetric")]
#[cfg_attr(not(feature = "hip"), ignore = "needs a GPU")]
fn a_bad_argument_in_a_kernel_ends_the_job_and_is_named(
    #[case] offset: usize,
    #[case] pe: u32,
    #[case] message: &str,
) {
    let text = printed(&[], || {
        let outcome = job(|world| {
            let gpu = world.gpu()?;
            let block = gpu.alloc::<u8>(4096)?;
            if world.my_pe() == 1 {
                eprintln!("address={:p};", block.as_ptr().wrapping_add(offset));
                let dest: Sym<u8> = block.sym().add(offset);
                // SAFETY: the call is refused.
                unsafe { gpu.raw_on(gpu.stream()).put(dest, block.as_ptr(), 8, pe)? };
                gpu.synchronize()?;
            }
            world.barrier_all()
        });
        let Err(Error::Fault(fault)) = outcome else { panic!("{outcome:?}") };
        assert_eq!((fault.cause(), fault.pe()), (Cause::BadArgument, 1));
    });
    let address = text.split_once("address=").unwrap().1.split_once(';').unwrap().0;
    let message = message.replace("ADDRESS", address);
    assert_in_order(&text, &["oxshmem: PE 1: workgroup 0, thread ", &message]);
}
