//! Collectives while their team's count of meetings wraps.

use oxshmem_core::{RootDest, Scan};
use oxshmem_test_kernels::{Reduction, Step, Transfer};

use super::reductions::floats;
use crate::Program;
use crate::program::{REVERSED, SAME_PARITY, WORLD};

/// Enough to pass the end of the count, and the wiping of the first rows of the inbox after it.
const CALLS_AFTER_SKIP: usize = 5;

/// Each collective, in letters and too long for them, across the middle and across the end of the count.
pub(super) fn every_collective_wraps(program: &mut Program) {
    for (collective, count) in (0..10).flat_map(|collective| [(collective, 2), (collective, 600)]) {
        // What has a block for each PE is too long for letters of any size with fewer elements.
        let count = if program.n_pes > 8 { count.min(40) } else { count };
        let team = program.pick(&[WORLD, SAME_PARITY, REVERSED]);
        let source = floats(program, count * program.n_pes);
        for call in 0..2 * CALLS_AFTER_SKIP {
            if call % CALLS_AFTER_SKIP == 0 {
                program.push_everywhere(Step::SkipMeetings { team });
            }
            // A call that took the last one's letters for its own would get other bytes.
            let (count, source) = (count - call % 2, source + 4 * (call % 2));
            let blocks = if (1..=4).contains(&collective) { program.n_pes } else { 1 };
            let dest = program.region(4 * count * blocks, 4);
            let elements = Transfer { dest, source, count };
            let bytes = Transfer { count: 4 * count, ..elements };
            match collective {
                0 => program.broadcast(team, bytes, RootDest::Written),
                1 => program.fcollect(team, bytes, false),
                2 => program.collect(team, bytes, bytes.count * blocks),
                3 => program.alltoall(team, bytes),
                4 => program.alltoalls(team, elements, [2, 1]),
                5 => program.alltoallv(team, count / 8 + 1),
                6 => program.reduce(team, Reduction::SumF32, elements),
                7 => program.reduce_scatter(team, elements, false),
                8 => program.scan(team, [Scan::Inclusive, Scan::Exclusive][call % 2], elements),
                _ => {
                    for (me, peer) in program.pairs() {
                        let completion = oxshmem_core::Completion::NonBlocking;
                        program
                            .push(me, Step::Put { transfer: bytes, pe: peer as u32, completion });
                        program.copy((peer, dest), (me, source), bytes.count);
                    }
                    if call % CALLS_AFTER_SKIP == 0 {
                        program.push_everywhere(Step::SkipMeetings { team: WORLD });
                    }
                    program.barrier();
                    let seen = program.region(bytes.count, 1);
                    (0..program.n_pes).for_each(|pe| program.snapshot(pe, seen, dest, bytes.count));
                }
            }
        }
    }
}
