//! Host calls.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use oxshmem::observe::{Caller, Kind};
use oxshmem::{Cmp, Result, World};
use oxshmem_bootstrap::threads_on_nodes;
use oxshmem_conformance::{Unruly, on_host, programs, settings};
use oxshmem_core::observe::{Log, Probe, Recorder, Wants};
use oxshmem_core::{Context, Thread};
use oxshmem_test_kernels::{Collective, Machine, Query, Step};
use rstest::rstest;

use crate::{assert_in_order, job, printed, slices};

const LATE: Duration = Duration::from_millis(100);

#[test]
fn calls_and_bytes_are_counted_by_context_and_peer() {
    job(|world| {
        let (words, peer) = (world.alloc::<u64>(8)?, 1 - world.my_pe());
        let other = world.team().context()?;
        world.reset_profile()?;
        assert_eq!(world.profile()?.contexts, []);

        (0..3).try_for_each(|_| world.put(&words, &[7; 8], peer))?;
        world.g(words.at(0)?, world.my_pe())?;
        other.p(words.at(1)?, 5, peer)?;
        other.atomic_fetch_add(words.at(2)?, 1, peer)?;
        other.quiet()?;

        let profile = world.profile()?;
        let summary = |number| {
            let context = profile.context(Caller::Host, number).unwrap();
            let calls = context.calls.iter().map(|(&kind, it)| (kind, it.calls, it.bytes));
            let peers = context.peers.iter();
            let peers = peers.map(|(&pe, it)| (pe, [it.calls, it.bytes_to, it.bytes_from]));
            (calls.collect::<Vec<_>>(), peers.collect::<BTreeMap<_, _>>())
        };
        let peers = [(peer, [3, 192, 0]), (world.my_pe(), [1, 0, 8])];
        assert_eq!(summary(0), (vec![(Kind::Put, 3, 192), (Kind::G, 1, 8)], peers.into()));
        let calls = vec![(Kind::P, 1, 8), (Kind::FetchingAtomic, 1, 8), (Kind::Quiet, 1, 0)];
        assert_eq!(summary(other.number()), (calls, [(peer, [2, 8, 8])].into()));
        world.finalize()
    })
    .unwrap();
}

/// PE 1 is late for a barrier, and then puts 8 bytes that PE 0 waits for.
fn late_barrier(world: &World) -> Result<()> {
    let flag = world.alloc::<u64>(1)?;
    world.reset_profile()?;
    if world.my_pe() == 1 {
        while world.g(flag.at(0)?, 1)? == 0 {}
        std::thread::sleep(LATE);
    } else {
        world.p(flag.at(0)?, 1, 1)?;
    }
    world.barrier_all()?;
    match world.my_pe() {
        0 => world.wait_until(flag.at(0)?, Cmp::Eq, 2).map(drop),
        _ => world.put(&flag, &[2], 0),
    }
}

#[test]
fn waiting_is_put_down_to_the_pe_that_is_late() {
    let profiles = job(|world| late_barrier(&world).and_then(|()| world.profile())).unwrap();
    let context = profiles[0].context(Caller::Host, 0).unwrap();
    let waited_ns = context.peers[&1].waited_ns;
    assert!(waited_ns >= LATE.as_nanos() as u64 / 2, "{}", profiles[0]);
    assert!(context.calls[&Kind::Barrier].time_ns >= waited_ns);
    assert!(context.calls[&Kind::Waiting].time_ns >= waited_ns);
}

/// What a step is counted as, and how often. Others make calls whose number depends on the run.
fn kind_of(step: &Step) -> Option<(Kind, usize)> {
    let kind = match *step {
        Step::Put { completion, .. } => Kind::put(completion),
        Step::Get { completion, .. } => Kind::get(completion),
        Step::PutSignal { .. } => Kind::PutSignal,
        Step::Signal { .. } => Kind::Signal,
        Step::Ps { transfer, .. } => return Some((Kind::P, transfer.count)),
        Step::Gs { transfer, .. } => return Some((Kind::G, transfer.count)),
        Step::PutStrided { .. } => Kind::PutStrided,
        Step::GetStrided { .. } => Kind::GetStrided,
        Step::Fence => Kind::Fence,
        Step::Quiet => Kind::Quiet,
        Step::Atomic { result: Some(_), .. } => Kind::FetchingAtomic,
        Step::Atomic { .. } => Kind::Atomic,
        Step::TryLock { .. } => Kind::TestLock,
        Step::ClearLock { .. } => Kind::ClearLock,
        Step::WaitUntil { .. } => Kind::WaitUntil,
        Step::Ask { query, repeats, .. } => {
            let waits = [Query::WaitAll, Query::WaitAny, Query::WaitSome].contains(&query);
            return Some((if waits { Kind::WaitUntil } else { Kind::Test }, repeats));
        }
        Step::SkipMeetings { .. } => return Some((Kind::Sync, 0)),
        Step::Sync { .. } => Kind::Sync,
        Step::Barrier { .. } => Kind::Barrier,
        Step::Collective { collective, .. } => match collective {
            Collective::Broadcast { .. } => Kind::Broadcast,
            Collective::Fcollect => Kind::Fcollect,
            Collective::Collect { .. } => Kind::Collect,
            Collective::Alltoall | Collective::Alltoalls { .. } => Kind::Alltoall,
            Collective::Alltoallv { .. } => Kind::Alltoallv,
            Collective::Reduce(_) => Kind::Reduce,
            Collective::ReduceScatter => Kind::ReduceScatter,
            Collective::Scan(_) => Kind::Scan,
        },
        _ => return None,
    };
    Some((kind, 1))
}

/// Runs the conformance suite on a context that `observe` gives for each arena, and `judge` after each.
fn run_suite(
    nodes: &[usize],
    observe: impl Fn(&World, &mut Recorder) -> Probe + Sync,
    judge: impl Fn(&World, &[Step]) + Sync,
) {
    let programs = programs("observed", nodes.len(), |name| name != "epochs_wrap");
    let networks: Vec<_> = Unruly::for_each_pe(nodes.len(), 1).into_iter().map(Some).collect();
    let networks = Mutex::new(networks);
    let join = |job: std::sync::Arc<dyn oxshmem::Bootstrap>| {
        let network = networks.lock().unwrap()[job.rank()].take().unwrap();
        World::with_network(job, settings(), Box::new(network))
    };
    World::threads_on(threads_on_nodes(nodes).unwrap(), join, |world| {
        for program in programs.chunks(1) {
            on_host(&world, program, |arena, teams, steps| {
                let mut recorder = Box::<crate::lanes::Aligned>::default();
                let start = arena.offset() as u64;
                let end = start + program[0].1.arena(world.my_pe()).len() as u64;
                recorder.0.symmetric[0] = [start, end];
                let (raw, probe) = (world.raw(), observe(&world, &mut recorder.0));
                let context =
                    &Context::new(*raw.transport(), raw.watch().probed(probe), raw.n_pes());
                // SAFETY: programs keep to their arena, and every PE runs its part.
                unsafe { Machine { context, group: Thread, arena, teams }.run(steps)? };
                judge(&world, steps);
                Ok(())
            })?;
        }
        world.finalize()
    })
    .unwrap();
}

#[rstest]
fn each_call_counts_once_whatever_it_is_made_of(
    #[values(&[0, 0, 0], &[0, 0, 1, 1])] nodes: &[usize],
) {
    let observe = |world: &World, _: &mut Recorder| {
        world.reset_profile().unwrap();
        world.raw().watch().probe()
    };
    run_suite(nodes, observe, |world, steps| {
        let Some(kinds) = steps.iter().map(kind_of).collect::<Option<Vec<_>>>() else { return };
        let mut expected = BTreeMap::new();
        for (kind, calls) in kinds.into_iter().filter(|&(_, calls)| calls > 0) {
            *expected.entry(kind).or_default() += calls as u64;
        }
        let profile = world.profile().unwrap();
        let calls = profile.contexts[0].calls.iter().filter(|it| *it.0 != Kind::Waiting);
        assert_eq!(calls.map(|(&kind, it)| (kind, it.calls)).collect::<BTreeMap<_, _>>(), expected);
    });
}

#[test]
fn the_checks_refuse_nothing_that_is_right() {
    let observe = |_: &World, recorder: &mut Recorder| {
        let memory = vec![crate::lanes::Line::default(); Log::bytes(1).div_ceil(64)].leak();
        recorder.log = Log::new(memory.as_mut_ptr().cast(), 1);
        recorder.wants = Wants::default().with_checks(true);
        // SAFETY: the recorder is aligned, and outlives the context.
        unsafe { Probe::new(recorder) }
    };
    run_suite(&[0, 0, 0], observe, |_, _| {});
}

fn late_job() {
    job(|world| late_barrier(&world).and_then(|()| world.finalize())).unwrap();
}

#[test]
fn the_timeline_has_every_pe_on_one_clock() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("Time Line.json");
    printed(&[("OXSHMEM_TIMELINE", path.to_str().unwrap())], late_job);
    let [early, late] = [0, 1].map(|pe| slices(&path, pe, "host", "barrier").remove(0));
    assert!(early.start < late.start && late.start < early.end);
    let is_inside = |it: &crate::Slice| early.start <= it.start && it.end <= early.end + 0.01;
    let waits = slices(&path, 0, "host", "waiting");
    assert_eq!(waits.into_iter().find(is_inside).unwrap().arguments["pe"], 1);
    let put = slices(&path, 1, "host", "put").remove(0).arguments;
    assert_eq!((&put["bytes"], &put["pe"]), (&8.into(), &0.into()));
}

#[test]
fn a_timeline_that_cannot_be_written_fails_the_start_on_every_pe() {
    let mut settings = settings();
    settings.timeline = Some("/dev/null/timeline.json".into());
    let bootstraps = oxshmem_bootstrap::threads(2).unwrap();
    std::thread::scope(|scope| {
        for job in bootstraps {
            let settings = settings.clone();
            scope.spawn(move || {
                let message = World::new(job, settings).err().unwrap().to_string();
                assert!(
                    message.contains("OXSHMEM_TIMELINE to /dev/null/timeline.json"),
                    "{message}"
                );
            });
        }
    });
}

#[rstest]
#[case::silent("", &[], &["oxshmem"])]
#[case::env("env", &["ROCSHMEM_DEBUG_LEVEL", "env"], &["OXSHMEM_TIMEOUT", "features"])]
#[case::all("Env:All", &["OXSHMEM_TIMEOUT", "(default: no limit)"], &["Takes"])]
#[case::full("env:full", &["OXSHMEM_TIMEOUT", "Takes"], &["features"])]
#[case::version("version:noenv", &["features: ", "profile"], &["settings", "is process"])]
#[case::info("info", &["PE 1 of 2 is process"], &["barrier"])]
#[case::api("api", &["PE 1: barrier\n", "PE 1: put of 8 B at offset 0x", " on PE 0\n"], &["took"])]
#[case::trace("trace:noapi", &["PE 0: waiting for PE 1 took ", "PE 0: barrier took "], &["offset"])]
#[case::stats(":stats", &["PE 1: host calls on context 0", "  put  ", " 1 ", " 8 ", "PE 0  "], &["took"])]
fn the_debug_level_chooses_what_is_printed(
    #[case] level: &str,
    #[case] wanted: &[&str],
    #[case] unwanted: &[&str],
) {
    let text = printed(&[("ROCSHMEM_DEBUG_LEVEL", level)], late_job);
    assert_in_order(&text, wanted);
    assert!(!unwanted.iter().any(|part| text.contains(part)), "{text}");
}
