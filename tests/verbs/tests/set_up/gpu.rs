//! GPU heaps, on the test HIP runtime. Host threads call the kernels' link as lanes would.

use oxshmem::gpu::{GpuWorld, Sharing};
use oxshmem::{Cause, Error, Result, SignalOp, World};
use oxshmem_core::{AtomicOp, Completion, Thread, Transport};
use oxshmem_gda::Gda;
use oxshmem_kernels::GDA_LINK_ADDRESS;
use rstest::rstest;

use crate::machine::{MAKES, Machine, assert_has, built, get, job, set, settings, unforced};

const HEAP: &str = "ROCSHMEM_HEAP_ALLOCATOR_TYPE";
const SMALL: (&str, &str) = ("ROCSHMEM_HEAP_SIZE", "32M");

fn with_gpus(machine: Machine) -> Machine {
    for name in ["libamdhip64.so", "libhiprtc.so"] {
        std::os::unix::fs::symlink(built("libtest_hip.so"), machine.root().join(name)).unwrap();
    }
    machine
}

/// A GPU world whose memory this thread can touch, and the link that its kernels would find.
fn open(world: &World) -> Result<(GpuWorld, Gda)> {
    let file = std::env::var("ROCM_PATH").unwrap() + "/libamdhip64.so\0";
    // SAFETY: that is the function's type. The link lives as long as the world.
    unsafe {
        let library = libc::dlopen(file.as_ptr().cast(), libc::RTLD_NOW);
        let function = libc::dlsym(library, c"test_hip_open_to_host".as_ptr());
        std::mem::transmute::<*mut libc::c_void, extern "C" fn()>(function)();
        let gpu = world.gpu()?;
        let link = gpu.device().local(GDA_LINK_ADDRESS).read();
        Ok((gpu, Gda::new(link as _)))
    }
}

#[test]
fn each_gpu_gets_the_nic_on_its_own_switch() {
    let plug = |machine: Machine, gpu| {
        let (switch, address) = (format!("pci0000:00/root{gpu}/up"), format!("0000:1{gpu}:00.0"));
        let machine =
            machine.link(&format!("bus/pci/devices/{address}"), &format!("{switch}/a/{address}"));
        machine.plug(&format!("ionic_{}", 2 - gpu), &format!("{switch}/b/nic"))
    };
    with_gpus((0..3).fold(Machine::with(&[]), plug)).run(|_| {
        let routes = |list| {
            let settings = settings(&[SMALL, ("ROCSHMEM_HCA_LIST", list)]);
            job(&[0, 0, 1], &settings, |world| Ok(world.gpu()?.route_description())).unwrap()
        };
        let route = |nic, distance| format!("ionic_{nic}:1 (ionic, 400 Gb/s, distance {distance})");
        assert_eq!(routes("^none"), [route(2, "PIX"), route(1, "PIX"), route(2, "PIX")]);
        assert_eq!(routes("^ionic_2")[..2], [route(0, "PHB"), route(1, "PIX")]);
    });
}

#[rstest]
#[case(0, "vmm_posix", false)]
#[case(1, "vmm_posix", true)]
#[case(2, "finegrained", false)]
#[case(0, "uncached", true)]
#[case(1, "pinned", false)]
fn lanes_and_the_host_reach_a_growing_heap(
    #[case] make: usize,
    #[case] heap: &str,
    #[case] lacks_peer_memory: bool,
) {
    with_gpus(Machine::with(&[MAKES[make]])).run(|panel| {
        set(&panel.lacks_peer_memory, lacks_peer_memory.into());
        let settings =
            settings(&[SMALL, (HEAP, heap), ("OXSHMEM_GPU", "0"), ("ROCSHMEM_GDA_SQ_SIZE", "8")]);
        job(&[0, 0, 1], &settings, |world| {
            let ((gpu, lanes), me) = (open(&world)?, world.my_pe());
            let (next, previous, counter) = ((me + 1) % 3, (me + 2) % 3, gpu.alloc::<u64>(1)?);
            let mut kept = Vec::new();
            for round in 1..3 {
                let pattern =
                    |pe: usize| (0..400_000).map(|at| (at * round + pe) as u64).collect::<Vec<_>>();
                let (outbox, inbox) = (gpu.alloc_from(&pattern(me))?, gpu.alloc::<u64>(400_000)?);
                let (dest, source) = (inbox.sym().cast(), outbox.as_ptr().cast());
                // SAFETY: both buffers are that long, and outlive the synchronisation.
                unsafe {
                    lanes.put(Thread, dest, source, 3_200_000, next as u32, Completion::NonBlocking)
                }?;
                // Only the host waits for what the lanes have sent.
                gpu.synchronize()?;
                world.barrier_all()?;
                assert!(inbox.to_vec()? == pattern(previous));
                gpu.host().put(outbox.all(), &pattern(me + 7), next)?;
                let mut fetched = vec![0; 400_000];
                gpu.host().get(&mut fetched, inbox.all(), next)?;
                world.barrier_all()?;
                assert!(fetched == pattern(me) && outbox.to_vec()? == pattern(previous + 7));
                kept.push((outbox, inbox));
            }
            for _ in 0..100 {
                // SAFETY: the word is symmetric.
                unsafe { lanes.post_atomic(counter.sym(), AtomicOp::Add(1), 0) }?;
                gpu.host().signal(counter.at(0)?, SignalOp::Add, 1, 0)?;
            }
            gpu.synchronize()?;
            world.barrier_all()?;
            assert_eq!(gpu.host().atomic_fetch(counter.at(0)?, 0)?, 600);
            drop((kept, counter, gpu));
            world.finalize()
        })
        .unwrap();
        assert!(get(&panel.requests) > 600, "an atomic on the node did not go through the NIC");
        assert_eq!(get(&panel.dma_bufs) > 0, lacks_peer_memory);
    });
}

#[test]
fn registered_buffers_are_used_in_place_until_they_are_unregistered() {
    with_gpus(Machine::with(&["bnxt_re0"])).run(|panel| {
        job(&[0, 1], &settings(&[(HEAP, "vmm_posix")]), |world| {
            let ((gpu, lanes), me) = (open(&world)?, world.my_pe());
            let bytes = gpu.gpu().granularity(Sharing::Posix)?;
            let own = gpu.gpu().reserve(bytes)?.map(0, gpu.gpu().create(bytes, Sharing::Posix)?)?;
            let mut private = vec![me as u8 + 1; bytes];
            let live = || {
                world
                    .barrier_all()
                    .map(|()| get(&panel.live_objects))
                    .inspect(|_| _ = world.barrier_all())
            };
            let before = live()?;
            // SAFETY: both buffers outlive their registrations, and the put is complete before those end.
            unsafe {
                let alias = gpu.register_symmetric(own.as_ptr(), bytes)?.as_ptr();
                gpu.register_local(private.as_mut_ptr(), bytes)?;
                assert_eq!(live()?, before + 4);
                let (dest, source) = (gpu.sym_of(alias)?, gpu.for_kernels(private.as_ptr()));
                lanes.put(Thread, dest, source, bytes, 1 - me as u32, Completion::Blocking)?;
                gpu.synchronize()?;
                world.barrier_all()?;
                assert!(
                    std::slice::from_raw_parts(own.as_ptr(), bytes)
                        .iter()
                        .all(|&byte| byte == 2 - me as u8)
                );
                gpu.unregister_local(private.as_mut_ptr())?;
                gpu.unregister_symmetric(alias)?;
            }
            assert_eq!(live()?, before);
            world.finalize()
        })
        .unwrap();
    });
}

#[test]
fn a_heap_that_the_nic_cannot_reach_falls_back_by_itself() {
    let hint = "the NIC cannot reach GPU memory (ibv_reg_mr failed on mlx5_0:1: Bad address";
    let stderr = with_gpus(Machine::with(&["mlx5_0"])).run(|panel| {
        set(&panel.lacks_peer_memory, 1);
        set(&panel.lacks_dma_buf, 1);
        let refusal = |variables| {
            job(&[0, 1], &settings(variables), |world| world.gpu().map(drop))
                .unwrap_err()
                .to_string()
        };
        assert_has(&refusal(&[SMALL]), &[hint, "ibv_reg_dmabuf_mr failed", "nvidia-peermem"]);
        assert_has(
            &refusal(&[SMALL, ("ROCSHMEM_GDA_ENABLE_DMABUF", "0")]),
            &["DMABUF is off, and ibv_reg_mr"],
        );
        assert_has(
            &refusal(&[SMALL, ("ROCSHMEM_GDA_ENABLE_DMABUF", "1")]),
            &["DMABUF is on, and ibv_reg_dmabuf_mr"],
        );

        let mut settings = unforced();
        settings.gpu_heap_cap = Some(32 << 20);
        job(&[0, 1], &settings, |world| {
            let (gpu, me) = (world.gpu()?, world.my_pe());
            assert_eq!(gpu.route_description(), "ofi");
            assert_has(&world.route_description(), &["mlx5_0:1"]);
            let word = gpu.alloc::<u64>(1)?;
            gpu.host().put(word.all(), &[me as u64 + 5], 1 - me)?;
            world.barrier_all()?;
            assert_eq!(word.to_vec()?, [6 - me as u64]);
            world.finalize()
        })
        .unwrap();
    });
    stderr.inspect(|stderr| {
        assert_has(stderr, &["the GPU heap cannot use gda, so it tries ro", hint])
    });
}

#[test]
fn the_host_finds_the_error_completion_that_an_ended_kernel_left() {
    let stderr = with_gpus(Machine::with(&["ionic_0"])).run(|panel| {
        let outcome = job(&[0, 1], &settings(&[SMALL]), |world| {
            // Each pair that is connected from now on lets the start-up's read through.
            world.barrier_all()?;
            set(&panel.failing_request, 2);
            let (gpu, lanes) = open(&world)?;
            let word = gpu.alloc::<u64>(1)?;
            if world.my_pe() == 1 {
                // SAFETY: the word is symmetric.
                (0..2).try_for_each(|_| unsafe {
                    lanes.post_atomic(word.sym(), AtomicOp::Add(1), 0)
                })?;
            }
            gpu.synchronize()?;
            world.barrier_all()
        });
        assert!(matches!(outcome, Err(Error::Fault(fault)) if fault.cause() == Cause::NicFailed));
    });
    stderr.inspect(|stderr| {
        assert_has(stderr, &["PE 1 on ionic_0:1 (192.0.2.1) cannot reach PE 0 on ionic_0:1"])
    });
}
