//! Jobs that go through the real set-up and then the test NIC.

use oxshmem::{Cmp, SignalOp};
use rstest::rstest;

use crate::machine::{MAKES, Machine, get, job, settings};

#[rstest]
fn transfers_cross_the_steps_of_a_growing_heap(#[values(0, 1, 2)] make: usize) {
    Machine::with(&[MAKES[make]]).run(|panel| {
        let variables = [("ROCSHMEM_GDA_SQ_SIZE", "8"), ("ROCSHMEM_GDA_TRAFFIC_CLASS", "106")];
        job(&[0, 0, 1], &settings(&variables), |world| {
            let (me, next) = (world.my_pe(), (world.my_pe() + 1) % 3);
            let (words, mut kept) = (world.alloc::<u64>(2)?, Vec::new());
            for round in 1..4 {
                // Each starts in one registration and ends in a new one.
                let pattern =
                    |pe: usize| (0..400_000).map(|at| (at * round + pe) as u64).collect::<Vec<_>>();
                let (inbox, copy) = (world.alloc(400_000)?, world.alloc(400_000)?);
                world.put_signal(&inbox, &pattern(me), words.at(0)?, SignalOp::Add, 1, next)?;
                world.wait_until(words.at(0)?, Cmp::Eq, round as u64)?;
                world.barrier_all()?;
                world.get_into(&copy, &inbox, next)?;
                assert!(inbox.to_vec() == pattern((me + 2) % 3) && copy.to_vec() == pattern(me));
                kept.push((inbox, copy));
            }
            // The test NIC loses an update that the processor makes during one of mlx5's.
            (0..1000).try_for_each(|_| world.atomic_add(words.at(1)?, 1, 0))?;
            world.barrier_all()?;
            assert_eq!(world.atomic_fetch(words.at(1)?, 0)?, 3000);
            world.finalize()
        })
        .unwrap();
        assert!(get(&panel.requests) > 3000, "an atomic on the node did not go through the NIC");
        assert_eq!((get(&panel.most_under_way), get(&panel.traffic_class)), (8, 106));
    });
}

#[rstest]
fn worlds_that_are_only_dropped_end_cleanly(#[values(0, 1, 2)] make: usize) {
    Machine::with(&[MAKES[make]]).run(|_| {
        for _ in 0..10 {
            job(&[0, 1, 2], &settings(&[]), |world| world.barrier_all()).unwrap();
        }
    });
}

#[cfg(feature = "suite")]
#[rstest]
fn the_suite_passes(
    #[values(0, 1, 2)] make: usize,
    #[values(oxshmem_conformance::Scope::Thread, oxshmem_conformance::Scope::Wave(32))]
    scope: oxshmem_conformance::Scope,
) {
    Machine::with(&[MAKES[make], &MAKES[make].replace('0', "1")]).run(|panel| {
        let nodes = [0, 0, 1];
        let programs =
            oxshmem_conformance::programs(&format!("{make} {scope:?}"), nodes.len(), |_| true);
        let settings = settings(&[("ROCSHMEM_GDA_SQ_SIZE", "8")]);
        job(&nodes, &settings, |world| {
            scope.run(&world, &programs).and_then(|()| world.finalize())
        })
        .unwrap();
        assert!(get(&panel.requests) > 1000);
    });
}
