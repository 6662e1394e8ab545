//! Kernels drive the test NIC, which reaches their heap by copies. `ci/gpu` runs these tests.

#[path = "../../conformance/tests/in_kernels/mod.rs"]
#[allow(dead_code)]
mod in_kernels;

use std::any::Any;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use in_kernels::{SHAPES, conform_as};
use oxshmem::gpu::{Device, Gpu, GpuVec, GpuWorld, Module, Shape, Stream};
use oxshmem::{Error, Result, World};
use oxshmem_core::{Context, NicStatus, Sym};
use oxshmem_gda_tests::{BEFORE_16_BITS, BEFORE_32_BITS, Callers, Net, Rig, Setup};
use oxshmem_ipc::Ipc;
use oxshmem_kernels::GDA_LINK_ADDRESS;
use oxshmem_test_nic::Format::{self, Bnxt, Ionic, Mlx5};
use oxshmem_test_nic::{Memory, Status};
use rstest::rstest;

type Table = &'static [(&'static str, &'static [u8])];

const SUITE: Table = include!(concat!(env!("OUT_DIR"), "/conformance_gda.rs"));
const LANES: Table = include!(concat!(env!("OUT_DIR"), "/lanes.rs"));
const MOST_BYTES: usize = 1 << 20;

/// The NIC's way to a GPU's memory, through pinned memory.
struct Bus {
    stream: Stream,
    pinned: Mutex<usize>,
}

struct Mapping {
    bus: Arc<Bus>,
    start: usize,
}

impl Mapping {
    fn at(&self, offset: usize) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.start + offset)
    }
}

impl Memory for Mapping {
    fn read(&self, offset: usize, to: &mut [u8]) {
        let held = self.bus.pinned.lock().unwrap();
        let pinned = std::ptr::with_exposed_provenance_mut(*held);
        // SAFETY: the NIC has checked the bounds, and no request is longer than the pinned memory.
        unsafe {
            self.bus.stream.copy(pinned, self.at(offset), to.len()).unwrap();
            self.bus.stream.synchronize().unwrap();
            to.as_mut_ptr().copy_from(pinned, to.len());
        }
    }

    fn write(&self, offset: usize, from: &[u8]) {
        let held = self.bus.pinned.lock().unwrap();
        let pinned = std::ptr::with_exposed_provenance_mut::<u8>(*held);
        // SAFETY: as in `read`.
        unsafe {
            pinned.copy_from(from.as_ptr(), from.len());
            self.bus.stream.copy(self.at(offset), pinned, from.len()).unwrap();
        }
        self.bus.stream.synchronize().unwrap();
    }
}

struct Kernels {
    gpu: Gpu,
    bus: Arc<Bus>,
    /// The next free bytes of pinned and of device memory. Freeing would wait for other PEs' kernels.
    next: [*mut u8; 2],
    ends: [*mut u8; 2],
    _memory: Box<dyn Any>,
}

impl Kernels {
    fn new(gpu: &Gpu) -> Result<Self> {
        const BYTES: usize = 8 << 20;
        let (pinned, own) = (gpu.allocate_host(MOST_BYTES + BYTES)?, gpu.allocate(BYTES)?);
        // SAFETY: it is new memory of that size.
        unsafe { pinned.as_ptr().write_bytes(0, MOST_BYTES + BYTES) };
        let bus = Bus {
            stream: gpu.urgent_stream()?,
            pinned: pinned.as_ptr().expose_provenance().into(),
        };
        let next = [pinned.as_ptr().wrapping_add(MOST_BYTES), own.as_ptr()];
        let ends = next.map(|start| start.wrapping_add(BYTES));
        Ok(Self {
            gpu: gpu.clone(),
            bus: Arc::new(bus),
            next,
            ends,
            _memory: Box::new((pinned, own)),
        })
    }

    fn take(&mut self, kind: usize, bytes: usize) -> *mut u8 {
        let start = self.next[kind];
        self.next[kind] = start.wrapping_add(bytes.next_multiple_of(64));
        assert!(self.next[kind] <= self.ends[kind]);
        start
    }

    fn upload<T>(&self, to: *mut T, values: &[T]) {
        self.gpu.make_current().unwrap();
        // SAFETY: callers have room for the values.
        unsafe { self.bus.stream.copy_now(to.cast(), values.as_ptr().cast(), size_of_val(values)) }
            .unwrap();
    }
}

impl Callers for Kernels {
    fn shared(&mut self, bytes: usize) -> *mut u8 {
        self.take(0, bytes)
    }

    fn own<T: Copy>(&mut self, values: &[T]) -> *mut T {
        let copy = self.take(1, size_of_val(values)).cast();
        self.upload(copy, values);
        copy
    }

    fn window(&self, start: usize) -> Arc<dyn Memory> {
        Arc::new(Mapping { bus: self.bus.clone(), start })
    }
}

/// Runs `main` with a handle for kernels that reach other nodes, and all atomics' words, by GDA.
fn run(
    setup: Setup,
    n_pes: usize,
    main: impl Fn(&World, &GpuWorld, Device, &Rig<Kernels>) -> Result<()> + Sync,
) -> Result<()> {
    Net::run(setup, n_pes, |world, net| {
        let gpu = world.gpu()?;
        let (mapped, heap) = (gpu.device(), gpu.alloc::<u64>(1)?.sym().offset());
        let window = mapped.local(Sym::at_offset(0));
        let mut rig = net.link(world, Kernels::new(gpu.gpu())?, *mapped.watch(), window, heap)?;
        let table = rig.callers.own(&rig.windows);
        rig.callers.upload(mapped.local(GDA_LINK_ADDRESS), &[rig.link.expose_provenance()]);
        // SAFETY: the table lives as long as the rig.
        let context = Context::new(
            unsafe { Ipc::over_table(table, window) },
            *mapped.watch(),
            mapped.n_pes(),
        );
        world.barrier_all()?;
        main(world, &gpu, Device { context, ..mapped }, &rig)?;
        world.barrier_all()
    })
}

/// The driver takes minutes over these, so `VARIABLE` may name what `ptxas` made of them.
fn compiled(variable: &str, table: Table) -> Vec<(&'static str, &'static [u8])> {
    let cubin = std::env::var_os(variable).map(|path| &*std::fs::read(path).unwrap().leak());
    cubin.map_or(table.to_vec(), |cubin| vec![("sm_90", cubin)])
}

#[rstest]
#[case::apart(2, BEFORE_16_BITS, 1)]
#[case::two_nodes_of_two(4, BEFORE_32_BITS, 2)]
#[ignore = "needs a GPU"]
fn kernels_conform(
    #[values(Mlx5, Bnxt, Ionic)] format: Format,
    #[case] n_pes: usize,
    #[case] start: u64,
    #[case] node_size: usize,
) {
    let table = compiled("SUITE_CUBIN", SUITE);
    let setup = Setup { node_size, pieces: 16, ..Setup::tight(format, start) };
    // Each scope, and between the two cases each shape.
    let shapes =
        if n_pes == 2 { vec![SHAPES[0], SHAPES[1], SHAPES[4]] } else { vec![SHAPES[2], SHAPES[3]] };
    run(setup, n_pes, |world, gpu, device, rig| {
        conform_as(world, gpu, device, &table, &shapes)?;
        assert!(rig.queues.iter().all(|queue| queue.traffic().requests > 0));
        Ok(())
    })
    .unwrap();
}

fn launch(
    gpu: &GpuWorld,
    module: &Module,
    name: &str,
    shape: Shape,
    arguments: (Device, &GpuVec<u64>, usize),
) -> Result<()> {
    let (device, words, count) = arguments;
    // SAFETY: all kernels have these parameters, and the wait keeps the buffer.
    unsafe { gpu.launch(&module.function(name)?, shape, (device, words.sym(), count))? };
    gpu.synchronize()
}

fn load(gpu: &GpuWorld) -> Result<Module> {
    // SAFETY: the build script made the code.
    unsafe { gpu.load(&compiled("LANES_CUBIN", LANES)) }
}

#[rstest]
#[ignore = "needs a GPU"]
fn lanes_with_one_target_post_together(
    #[values(Mlx5, Bnxt, Ionic)] format: Format,
    #[values(8, 1024)] depth: u32,
) {
    const LANES: usize = 8 * 1024;
    run(Setup { depth, ..Setup::tight(format, BEFORE_16_BITS) }, 2, |world, gpu, device, rig| {
        let (module, words) = (load(gpu)?, gpu.alloc(LANES)?);
        if world.my_pe() == 0 {
            launch(gpu, &module, "scatter", Shape::new(8, 1024), (device, &words, 1))?;
            launch(gpu, &module, "quiet", Shape::new(1, 1), (device, &words, 0))?;
            let traffic = rig.queues[1].traffic();
            assert_eq!(traffic.inline_writes, LANES as u64);
            assert_eq!(traffic.completions, LANES as u64 / u64::from(depth.min(32)));
        }
        world.barrier_all()?;
        assert!(world.my_pe() == 0 || words.to_vec()?.into_iter().eq(0..LANES as u64));
        Ok(())
    })
    .unwrap();
}

/// There are far more lanes than entries, cells or trays.
#[rstest]
#[ignore = "needs a GPU"]
fn lanes_with_different_targets_do_not_deadlock(#[values(Mlx5, Bnxt, Ionic)] format: Format) {
    const LANES: usize = 6 * 128;
    run(Setup::tight(format, BEFORE_32_BITS), 3, |world, gpu, device, _| {
        let (module, words) = (load(gpu)?, gpu.alloc(3 + 12 * 3 * LANES)?);
        launch(gpu, &module, "mingle", Shape::new(6, 128), (device, &words, LANES))?;
        world.barrier_all()?;
        let count = LANES as u64;
        assert_eq!(words.to_vec()?[..3], [count, count, count * (count - 1) / 2]);
        Ok(())
    })
    .unwrap();
}

#[rstest]
#[ignore = "needs a GPU"]
fn an_error_completion_ends_a_whole_grid(#[values(Mlx5, Bnxt, Ionic)] format: Format) {
    let outcome = run(Setup::tight(format, 0), 2, |world, gpu, device, rig| {
        let (module, words) = (load(gpu)?, gpu.alloc(8 * 1024)?);
        rig.queues[1].fail_after(100, Status::RetriesExceeded);
        match world.my_pe() {
            0 => launch(gpu, &module, "scatter", Shape::new(8, 1024), (device, &words, 1)),
            _ => world.barrier_all(),
        }
    });
    let Err(Error::Fault(fault)) = outcome else { panic!("{outcome:?}") };
    assert_eq!((fault.pe(), fault.nic_failure()), (0, Some((1, NicStatus::RetriesExceeded))));
}

/// Prints the figures of docs/gda.md, with `--nocapture`. The ring has room for all that is posted.
#[rstest]
#[ignore = "needs a GPU"]
fn figures(#[values(Mlx5, Bnxt, Ionic)] format: Format) {
    const ENTRIES: usize = 8 * 1024;
    run(Setup { depth: 1 << 14, ..Setup::tight(format, 0) }, 2, |world, gpu, device, _| {
        let (module, words) = (load(gpu)?, gpu.alloc(ENTRIES)?);
        for (blocks, lanes) in
            [(1, 1), (1, 32), (32, 256)].into_iter().filter(|_| world.my_pe() == 0)
        {
            let (shape, rounds) = (Shape::new(blocks, lanes), ENTRIES / (blocks * lanes) as usize);
            let mut times = Vec::new();
            for _ in 0..5 {
                let started = Instant::now();
                launch(gpu, &module, "scatter", shape, (device, &words, rounds))?;
                times.push(started.elapsed().as_nanos() / ENTRIES as u128);
                launch(gpu, &module, "quiet", Shape::new(1, 1), (device, &words, 0))?;
            }
            times.sort();
            println!("{format:?}, {blocks} x {lanes} lanes: {} ns for each p", times[2]);
        }
        Ok(())
    })
    .unwrap();
}
