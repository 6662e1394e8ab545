//! Transfers of 2^31 and 2^32 + 1 bytes, and offsets past 4 GiB, between two PEs. Each takes a
//! little over 4 GiB.
//!
//! The model holds an arena as a few stretches, in each of which a pattern repeats. Its period is a
//! prime, so bytes that land a power of two away from their place are wrong.

use std::collections::BTreeMap;

use oxshmem::raw::RawTeam;
use oxshmem::{Result, World};
use oxshmem_core::Completion::{Blocking, NonBlocking};
use oxshmem_core::{AtomicOp, Cmp, Fault, RootDest, SignalOp, Strides, Sym};
use oxshmem_test_kernels::{Collective, Reduction, Step, Transfer, Width};

const PERIOD: usize = 65_521;
const HALF: usize = 1 << 31;
const LONG: usize = (1 << 32) + 1;
/// Past all that the long transfers touch.
const FAR: usize = (1 << 32) + 4096;
const ARENA_BYTES: usize = FAR + 4096;

/// Each stretch by its start. The byte at an offset is that of its pattern at `offset % PERIOD`.
#[derive(Clone)]
struct Arena(BTreeMap<usize, Vec<u8>>);

impl Arena {
    fn pattern_at(&self, offset: usize) -> Vec<u8> {
        self.0.range(..=offset).next_back().expect("a stretch starts at 0").1.clone()
    }

    fn copy(&mut self, dest: usize, from: &Self, source: usize, bytes: usize) {
        self.0.insert(dest + bytes, self.pattern_at(dest + bytes));
        self.0.retain(|start, _| !(dest..dest + bytes).contains(start));
        let later_starts = from.0.range(source..source + bytes).map(|(&start, _)| start);
        for start in later_starts.chain([source]) {
            let mut pattern = from.pattern_at(start);
            pattern.rotate_right((dest % PERIOD + PERIOD - source % PERIOD) % PERIOD);
            self.0.insert(start - source + dest, pattern);
        }
    }

    fn write(&mut self, dest: usize, value: u64) {
        let mut pattern = value.to_ne_bytes().to_vec();
        pattern.resize(PERIOD, 0);
        self.copy(dest, &Self([(0, pattern)].into()), 0, size_of::<u64>());
    }

    /// Calls `visit` with the offset and the bytes of each piece of the arena.
    fn each_piece(&self, mut visit: impl FnMut(usize, &[u8]) -> Result<()>) -> Result<()> {
        let ends = self.0.keys().copied().skip(1).chain([ARENA_BYTES]);
        for ((&start, pattern), end) in self.0.iter().zip(ends) {
            let twice = pattern.repeat(2);
            for offset in (start..end).step_by(PERIOD) {
                visit(offset, &twice[offset % PERIOD..][..PERIOD.min(end - offset)])?;
            }
        }
        Ok(())
    }
}

/// Has `run` make this PE's calls, and checks its whole arena after each. Collective.
pub fn transfers_past_4_gib(
    world: &World,
    run: impl Fn(Sym<u8>, &[RawTeam], &[Step]) -> Result<(), Fault>,
) -> Result<()> {
    let (me, array) = (world.my_pe(), world.alloc::<u8>(ARENA_BYTES)?);
    let patterns = [0, 1].map(|seed| {
        let mut pattern = vec![0; PERIOD];
        fastrand::Rng::with_seed(seed).fill(&mut pattern);
        pattern
    });
    let mut arenas = patterns.clone().map(|pattern| Arena([(0, pattern)].into()));
    arenas[me].each_piece(|at, bytes| array.slice(at..at + bytes.len())?.write(bytes))?;

    // Runs each PE's `steps`, after `model` has done the same to the arenas from a copy of them.
    let mut check = |steps: [&[Step]; 2], model: &dyn Fn(&mut [Arena; 2], &[Arena; 2])| {
        let before = arenas.clone();
        model(&mut arenas, &before);
        world.barrier_all()?;
        run(world.sym(&array)?, &[*world.team().raw()], steps[me])?;
        world.barrier_all()?;
        if arenas[me].0 == before[me].0 {
            return Ok(());
        }
        let mut seen = vec![0; PERIOD];
        arenas[me].each_piece(|at, expected| {
            let seen = &mut seen[..expected.len()];
            array.slice(at..at + expected.len())?.read(seen)?;
            assert!(seen == expected, "PE {me} has wrong bytes from near {at:#x} after {steps:x?}");
            Ok(())
        })
    };
    let collective = |collective, dest, source, count| {
        [Step::Collective { team: 0, collective, transfer: Transfer { dest, source, count } }]
    };

    let reduce = collective(Collective::Reduce(Reduction::XorU8), 16, 16, LONG);
    let both = patterns[0].iter().zip(&patterns[1]).map(|(ours, theirs)| ours ^ theirs);
    let both = Arena([(0, both.collect())].into());
    check([&reduce; 2], &|arenas, _| {
        arenas.iter_mut().for_each(|it| it.copy(16, &both, 16, LONG))
    })?;

    for (count, dest, source, completion) in [(HALF, 3, 64, Blocking), (LONG, 32, 80, NonBlocking)]
    {
        let transfer = Transfer { dest, source, count };
        let put = [Step::Put { transfer, pe: 1, completion }];
        check([&put, &[]], &|arenas, before| arenas[1].copy(dest, &before[0], source, count))?;
        let get = [Step::Get { transfer, pe: 1, completion }];
        check([&get, &[]], &|arenas, before| arenas[0].copy(dest, &before[1], source, count))?;
    }

    let (transfer, word, value) = (Transfer { dest: 1, source: 9, count: LONG }, FAR, 5);
    let send =
        Step::PutSignal { transfer, word, op: SignalOp::Set, value, pe: 0, completion: Blocking };
    let wait = Step::WaitUntil { word, cmp: Cmp::Eq, value, result: FAR + 8 };
    let last_byte = Transfer { dest: FAR + 16, source: LONG, count: 1 };
    let look = Step::Get { transfer: last_byte, pe: 0, completion: Blocking };
    check([&[wait, look], &[send]], &|arenas, before| {
        arenas[0].copy(1, &before[1], 9, LONG);
        arenas[0].copy(FAR + 16, &before[1], LONG + 8, 1);
        [FAR, FAR + 8].into_iter().for_each(|at| arenas[0].write(at, value));
    })?;

    let block = HALF + 24;
    let [first, second] = [0, block].map(|own| collective(Collective::Fcollect, 0, own, block));
    check([&first, &second], &|arenas, before| {
        arenas[0].copy(block, &before[1], block, block);
        arenas[1].copy(0, &before[0], 0, block);
    })?;

    let (quarter, dest) = (HALF / 2 + 8, HALF + 64);
    check([&collective(Collective::Alltoall, dest, 0, quarter); 2], &|arenas, before| {
        for (to, from) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
            arenas[to].copy(dest + from * quarter, &before[from], to * quarter, quarter);
        }
    })?;

    // It gives the PEs different bytes all over again, for the broadcast.
    let (strides, width, pe) = (Strides::elements(HALF as isize, 1, 3), Width::One, 0);
    let short = |dest, source| Transfer { dest, source, count: 40 };
    let calls = [
        Step::Get {
            transfer: Transfer { dest: 0, source: 700, count: LONG },
            pe,
            completion: Blocking,
        },
        Step::Ps { transfer: short(FAR + 100, FAR + 200), width, pe },
        Step::Gs { transfer: short(FAR + 300, FAR + 400), width, pe },
        Step::PutStrided { dest: 1000, source: FAR + 500, width, strides, pe },
        Step::Atomic { word, width: Width::Eight, op: AtomicOp::Add(2), pe, result: Some(word) },
    ];
    check([&[], &calls], &|arenas, before| {
        arenas[1].copy(0, &before[0], 700, LONG);
        arenas[0].copy(FAR + 100, &before[1], FAR + 200, 40);
        arenas[1].copy(FAR + 300, &before[0], FAR + 400, 40);
        (0..3).for_each(|at| arenas[0].copy(1000 + at * HALF, &before[1], FAR + 500 + at, 1));
        arenas[0].write(word, value + 2);
        arenas[1].write(word, value);
    })?;

    let broadcast = Collective::Broadcast { root: 1, root_dest: RootDest::Untouched };
    check([&collective(broadcast, 48, 48, LONG); 2], &|arenas, before| {
        arenas[0].copy(48, &before[1], 48, LONG);
    })
}
