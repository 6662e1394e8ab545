//! What kernels run, on CPU lanes.

use oxshmem::observe::{Caller, Kind};
use oxshmem::{Cause, Cmp, Fault, Sum, World};
use oxshmem_conformance::on_lanes;
use oxshmem_core::observe::{Event, Log, Probe, Recorder, Stage, Wants};
use oxshmem_core::{Context, Group, Signal, Strides, Sym, Thread};
use rstest::rstest;

use crate::job;

#[derive(Default)]
#[repr(align(1024))]
pub struct Aligned(pub Recorder);

#[derive(Clone, Default)]
#[repr(align(64))]
pub struct Line(#[expect(dead_code, reason = "only its room is used")] [u64; 8]);

const WORDS: usize = 16;
const CAPACITY: usize = 8;

/// Runs `calls` on the only PE of a job, with a recorder like a GPU's and an array of [`WORDS`].
fn recorded<R>(
    wants: Wants,
    calls: impl FnOnce(&World, &oxshmem::raw::RawContext, Sym<u64>, *mut Recorder) -> R,
) -> R {
    let job = oxshmem_bootstrap::threads(1).unwrap().remove(0);
    let world = World::new(job, oxshmem_conformance::settings()).unwrap();
    let words = world.alloc::<u64>(WORDS).unwrap();
    let (words, raw) = (world.sym(&words).unwrap(), world.raw());
    let mut memory = vec![Line::default(); Log::bytes(CAPACITY).div_ceil(64)];
    let mut recorder = Aligned(Recorder { wants, n_pes: 1, ..Recorder::default() });
    recorder.0.log = Log::new(memory.as_mut_ptr().cast(), CAPACITY);
    recorder.0.symmetric[0] = [words, words.add(WORDS)].map(|end| end.offset() as u64);
    let recorder = &raw mut recorder.0;
    // SAFETY: the recorder is aligned, and it and its log outlive the context.
    let watch = raw.watch().probed(unsafe { Probe::new(recorder) });
    calls(&world, &Context::new(*raw.transport(), watch, 1), words, recorder)
}

#[test]
fn a_group_call_counts_once_and_a_thread_call_for_each_lane() {
    job(|world| {
        let array = world.alloc::<u64>(64)?;
        let (words, context) = (world.sym(&array)?, world.raw().numbered(5));
        // SAFETY: the calls keep to the array.
        let results = on_lanes::<true, _>(40, 1, &|lane| unsafe {
            context.put(lane, words, [0; 64].as_ptr(), 64, 0)?;
            context.p(words.add(lane.rank() as usize), 1, 1)?;
            context.barrier(lane, world.team().raw())
        });
        results.into_iter().collect::<Result<(), _>>()?;
        let profile = world.profile()?;
        let calls = &profile.context(Caller::Host, 5).unwrap().calls;
        let counts =
            [Kind::Put, Kind::P, Kind::Barrier].map(|it| (calls[&it].calls, calls[&it].bytes));
        assert_eq!(counts, [(1, 512), (40, 320), (1, 0)]);
        world.finalize()
    })
    .unwrap();
}

#[test]
fn a_full_log_counts_what_it_loses_and_goes_on_once_it_is_read() {
    // SAFETY: the calls keep to the array, and the log has one reader.
    recorded(Wants::default().with_entries(true), |_, context, words, recorder| unsafe {
        for lap in 1..=3 {
            (0..CAPACITY + 3).for_each(|index| context.p(words.add(index), 0, 0).unwrap());
            let offsets: Vec<_> = std::iter::from_fn(|| (*recorder).log.next()).collect();
            let expected = (0..CAPACITY).map(|index| words.add(index).offset() as u64);
            assert!(offsets.iter().map(|event| event.offset).eq(expected));
            assert_eq!((*recorder).log.lost, 3 * lap);
        }
    });
}

#[derive(Clone, Copy, Debug)]
enum Mistake {
    Pe,
    Root,
    PastTheEnd,
    Overflow,
    BeforeTheStart,
    Misaligned,
    SignalWord,
    Wait,
    Destination,
}

/// The last two values are what the refusal names: a PE or an offset from the array, and a size.
#[rstest]
#[case(Mistake::Pe, Kind::Put, Stage::NoSuchPe, 7, 1)]
#[case(Mistake::Root, Kind::Broadcast, Stage::NoSuchRank, 3, 1)]
#[case(Mistake::PastTheEnd, Kind::Get, Stage::NotSymmetric, 8, 128)]
#[case(Mistake::Overflow, Kind::Put, Stage::NotSymmetric, 0, u64::MAX)]
#[case(Mistake::BeforeTheStart, Kind::PutStrided, Stage::NotSymmetric, -8, 40)]
#[case(Mistake::Misaligned, Kind::Atomic, Stage::Misaligned, 4, 8)]
#[case(Mistake::SignalWord, Kind::PutSignal, Stage::NotSymmetric, 128, 8)]
#[case(Mistake::Wait, Kind::WaitUntil, Stage::NotSymmetric, 128, 8)]
#[case(Mistake::Destination, Kind::Reduce, Stage::NotSymmetric, 120, 16)]
fn a_bad_argument_fails_on_every_lane_and_is_named(
    #[case] mistake: Mistake,
    #[case] kind: Kind,
    #[case] stage: Stage,
    #[case] value: i64,
    #[case] size: u64,
) {
    // SAFETY: every call is refused before it touches memory, which the test goes on to show.
    recorded(Wants::default().with_checks(true), |world, context, words, recorder| unsafe {
        let (team, ones) = (world.team().raw(), [1u64; WORDS]);
        let (own, end) = (ones.as_ptr(), words.add(WORDS));
        let results: Vec<Result<(), Fault>> = on_lanes::<false, _>(32, 1, &|lane| match mistake {
            Mistake::Pe => context.put(lane, words, own, 1, 7),
            Mistake::Root => context.broadcast(lane, team, words, words, 1, 3),
            Mistake::PastTheEnd => context.get(lane, context.local(words), words.add(1), WORDS, 0),
            Mistake::Overflow => context.put(lane, words, own, 1 << 61, 0),
            Mistake::BeforeTheStart => {
                context.put_strided(lane, words.add(3), own, Strides::elements(-2, 1, 3), 0)
            }
            Mistake::Misaligned => context.atomic_add(words.byte_add(4), 1, 0),
            Mistake::SignalWord => context.put_signal(lane, words, own, 1, Signal::set(end, 1), 0),
            Mistake::Wait => context.wait_until(Thread, end, Cmp::Eq, 0).map(drop),
            Mistake::Destination => context.reduce(lane, team, Sum, words.add(15), words, 2),
        });
        assert_eq!(results, [Err(Fault::new(Cause::BadArgument, 0, kind as i32)); 32]);
        assert_eq!(context.local(words.cast::<[u64; WORDS]>()).read(), [0; WORDS]);

        let Event { pe, offset, bytes, stage: code, .. } = (*recorder).log.refusal().unwrap();
        let names_pe = matches!(stage, Stage::NoSuchPe | Stage::NoSuchRank);
        let named = if names_pe { pe.into() } else { offset as i64 - words.offset() as i64 };
        assert_eq!((code, named, bytes), (stage as u8, value, size));
    });
}
