//! The HIP host code on all five heaps, against the test runtime.

mod switches;

use std::process::Command;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use libloading::Library;
use oxshmem::gpu::{Gpu, GpuWorld, HeapKind, Sharing};
use oxshmem::{Result, Settings, World};
use oxshmem_bootstrap::{Options, UniqueId};
use oxshmem_conformance::gpu_calls::{self, Bench, Caller};
use rstest::rstest;
use test_hip::{Machine, Report};

const PES: usize = 3;
const CAP: usize = 16 << 20;
const KINDS: [HeapKind; 5] = [
    HeapKind::FineGrained,
    HeapKind::CoarseGrained,
    HeapKind::Uncached,
    HeapKind::VmmPosix,
    HeapKind::VmmFabric,
];

/// The test runtime, under HIP's names in a folder that only these tests point `ROCM_PATH` at.
static RUNTIME: LazyLock<Library> = LazyLock::new(|| {
    let built = std::env::var("BUILT").expect("ci/test sets BUILT") + "/libtest_hip.so";
    let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("test-hip");
    std::fs::create_dir_all(&folder).unwrap();
    for name in ["libamdhip64.so", "libhiprtc.so"] {
        _ = std::os::unix::fs::symlink(&built, folder.join(name));
    }
    // SAFETY: every test starts with `machine`, so no other thread reads the environment yet.
    unsafe {
        std::env::set_var("ROCM_PATH", &folder);
        Library::new(&built).unwrap()
    }
});

/// One test's use of the runtime. At its end, all must have been given back.
struct InUse(#[expect(dead_code, reason = "held for its lock")] MutexGuard<'static, ()>);

fn machine(machine: Machine) -> InUse {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    // SAFETY: that is the function's type.
    unsafe { RUNTIME.get::<extern "C" fn(Machine)>(b"test_hip_choose") }.unwrap()(machine);
    InUse(turn)
}

fn report() -> Report {
    let mut report = std::mem::MaybeUninit::uninit();
    // SAFETY: that is the function's type, and it fills the report.
    unsafe {
        RUNTIME.get::<unsafe extern "C" fn(*mut Report)>(b"test_hip_report").unwrap()(
            report.as_mut_ptr(),
        );
        report.assume_init()
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        assert!(std::thread::panicking() || report().live_objects == 0, "{:?}", report());
    }
}

fn settings(kind: HeapKind) -> Settings {
    let mut settings = oxshmem_conformance::settings();
    (settings.gpu_heap_kind, settings.gpu_heap_cap) = (Some(kind), Some(CAP));
    settings
}

/// What each PE is told when it asks for a GPU heap.
fn outcomes(settings: &Settings) -> Vec<Result<(), String>> {
    World::threads_with(PES, settings, |world| {
        let outcome = world.gpu().map(drop).map_err(|error| error.to_string());
        assert_eq!(report().last_error, 0, "the program would see our error as its own");
        world.finalize().map(|()| outcome)
    })
    .unwrap()
}

#[track_caller]
fn assert_refused(settings: &Settings, parts: &[&str]) {
    for message in outcomes(settings).into_iter().map(Result::unwrap_err) {
        assert!(parts.iter().all(|part| message.contains(part)), "{message}");
    }
}

fn exercise(world: &World, gpu: &GpuWorld) -> Result<()> {
    let bench = Bench::new(gpu, gpu.everyone(), 400_001)?;
    for caller in [Caller::Host, Caller::Stream] {
        for bytes in [0, 5, 2049, 400_001] {
            bench.collectives(caller, bytes, [3, 6])?;
            bench.transfers(caller, bytes, [16, 1])?;
        }
    }
    gpu_calls::sums(gpu, 60_001)?;
    gpu_calls::atomics_and_waits(world, gpu)?;
    gpu_calls::raw_blocks(world, gpu)?;
    match gpu.heap_kind() {
        HeapKind::VmmPosix => gpu_calls::symmetric_registration(world, gpu, Sharing::Posix)?,
        HeapKind::VmmFabric => gpu_calls::symmetric_registration(world, gpu, Sharing::Fabric)?,
        _ => assert!(
            gpu.register_symmetric(bench_address(gpu)?, 1)
                .unwrap_err()
                .to_string()
                .contains("vmm_posix")
        ),
    }
    let message = gpu.alloc::<u8>(CAP).err().expect("past the cap").to_string();
    assert!(message.contains("ROCSHMEM_HEAP_SIZE"), "{message}");
    world.barrier_all()
}

fn bench_address(gpu: &GpuWorld) -> Result<*mut u8> {
    Ok(gpu.allocate_raw(1, 1, false)?.as_ptr())
}

#[rstest]
fn threads_use_every_call(#[values(0, 1, 2, 3, 4)] index: usize) {
    let _machine = machine(Machine::default());
    World::threads_with(PES, &settings(KINDS[index]), |world| exercise(&world, &world.gpu()?))
        .unwrap();
    let Report { largest_allocation: (flags, size), most_blocks, .. } = report();
    assert_eq!((size > CAP).then_some(flags), [Some(1), Some(0), Some(3), None, None][index]);
    assert!(most_blocks > 1);
}

#[test]
fn processes_use_every_call() {
    let _machine = machine(Machine::default());
    let options = Options { is_local: true, ..Options::default() };
    if let Ok(seat) = std::env::var("TEST_SEAT") {
        let (rank, file) = seat.split_once(' ').unwrap();
        let id = UniqueId::from_bytes(std::fs::read(file).unwrap().try_into().unwrap());
        let bootstrap = oxshmem_bootstrap::join(&id, rank.parse().unwrap(), 2, &options).unwrap();
        for kind in KINDS {
            let world = World::new(bootstrap.clone(), settings(kind)).unwrap();
            exercise(&world, &world.gpu().unwrap()).and_then(|()| world.finalize()).unwrap();
        }
        return;
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, UniqueId::new(&options).unwrap().to_bytes()).unwrap();
    let pes = [0, 1].map(|rank| {
        let mut pe = Command::new(std::env::current_exe().unwrap());
        pe.args(["--exact", "processes_use_every_call", "--nocapture", "--quiet"]);
        pe.env("TEST_SEAT", format!("{rank} {}", file.path().display())).spawn().unwrap()
    });
    assert_eq!(pes.map(|mut pe| pe.wait().unwrap().success()), [true; 2]);
}

#[test]
fn every_type_and_operator_reduces() {
    let _machine = machine(Machine::default());
    World::threads_with(PES, &settings(HeapKind::FineGrained), |world| {
        let gpu = world.gpu()?;
        [3, 2100].into_iter().try_for_each(|count| gpu_calls::reductions(&gpu, count))
    })
    .unwrap();
}

#[rstest]
fn any_call_of_start_up_may_fail_on_one_pe(#[values(0, 3, 4)] index: usize) {
    for failing_call in 1.. {
        let _machine = machine(Machine { failing_call, ..Machine::default() });
        let outcomes = outcomes(&settings(KINDS[index]));
        if report().failable_calls < failing_call {
            assert!(outcomes.iter().all(Result::is_ok) && failing_call > 20, "{outcomes:?}");
            break;
        }
        // Address space that is refused is asked for again, and smaller.
        let names_the_call = |outcome: &Result<(), String>| {
            outcome.as_ref().is_err_and(|why| why.contains("injected failure"))
        };
        assert!(
            outcomes.iter().all(names_the_call) || outcomes.iter().all(Result::is_ok),
            "{outcomes:?}"
        );
    }
}

#[test]
fn a_failed_copy_ends_the_job_in_the_runtimes_words() {
    let _machine = machine(Machine::default());
    let error = World::threads_with(2, &settings(HeapKind::FineGrained), |world| {
        let gpu = world.gpu()?;
        let word = gpu.alloc::<u64>(1)?;
        if world.my_pe() == 0 {
            return gpu.host().wait_until(word.at(0)?, oxshmem::Cmp::Eq, 1).map(drop);
        }
        // SAFETY: that is the function's type.
        let choose = unsafe { RUNTIME.get::<extern "C" fn(Machine)>(b"test_hip_choose") }.unwrap();
        choose(Machine { failing_call: 2, ..Machine::default() });
        let error = gpu.host().put(word.all(), &[1], 0).unwrap_err();
        assert!(error.to_string().contains("hipMemcpyAsync failed: injected failure"), "{error}");
        Ok(())
    });
    assert_eq!(error.unwrap_err().to_string(), "a call to the GPU driver failed on PE 1");
}

#[rstest]
fn a_shortage_names_the_gpu(#[values(0, 1, 2, 3, 4)] index: usize) {
    let _machine = machine(Machine { free_on_gpu_1: 8 << 20, ..Machine::default() });
    assert_refused(&settings(KINDS[index]), &["GPU 1 (PE 1) has 8.0 MiB"]);
}

#[test]
fn the_default_is_a_fine_grained_gibibyte() {
    let _machine = machine(Machine { free_on_gpu_1: 1 << 30, ..Machine::default() });
    let mut settings = oxshmem_conformance::settings();
    settings.gpu = Some(1);
    assert_refused(&settings, &["need 3.2 GiB", "ROCSHMEM_HEAP_SIZE"]);
    settings.gpu_heap_cap = Some(1 << 20);
    World::threads_with(1, &settings, |world| {
        world.gpu().map(|gpu| assert_eq!(gpu.heap_kind(), HeapKind::FineGrained))
    })
    .unwrap();
}

#[rstest]
#[case(
    60_342_134,
    true,
    HeapKind::VmmPosix,
    "needs ROCm 7.2, and this is 6.3",
    ": finegrained, uncached, coarsegrained"
)]
#[case(70_253_211, true, HeapKind::VmmFabric, "needs ROCm 7.14", "vmm_posix")]
#[case(71_460_850, false, HeapKind::VmmFabric, "no fabric handles", "vmm_posix")]
#[case(50_221_153, true, HeapKind::FineGrained, "is version 5.2", "6.x to 7.x")]
fn what_a_runtime_lacks_is_named(
    #[case] version: i32,
    #[case] has_fabric: bool,
    #[case] kind: HeapKind,
    #[case] cause: &str,
    #[case] remedy: &str,
) {
    let _machine = machine(Machine { version, has_fabric, ..Machine::default() });
    assert_refused(&settings(kind), &[cause, remedy]);
}

#[test]
fn pes_must_agree_on_the_kind() {
    let _machine = machine(Machine::default());
    let join = |link: std::sync::Arc<dyn oxshmem::Bootstrap>| {
        World::new(link.clone(), settings(KINDS[link.rank()]))
    };
    let error = World::threads_on(oxshmem_bootstrap::threads(2).unwrap(), join, |world| {
        world.gpu().map(drop)
    });
    assert!(error.unwrap_err().to_string().contains("ROCSHMEM_HEAP_ALLOCATOR_TYPE differs"));
}

#[test]
fn the_threads_choice_of_gpu_is_used_and_kept() {
    let _machine = machine(Machine::default());
    World::threads_with(2, &settings(HeapKind::VmmPosix), |world| {
        let choice = 3 - world.my_pe();
        Gpu::open(choice)?.make_current()?;
        assert_eq!(world.gpu()?.gpu().properties().ordinal, world.my_pe());
        assert_eq!(Gpu::chosen()?, Some(choice));
        assert_eq!(world.chosen_gpu()?.gpu().properties().ordinal, choice);
        world.finalize()
    })
    .unwrap();
}
