//! Short broadcasts where PEs share a core, and members wait only for the root.

use std::sync::Barrier;

use oxshmem::{Result, Team, World};
use rstest::rstest;
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

use crate::{job, message};

/// Runs `main` with the world's team, or with one that `is_split` from it, and then finalizes.
fn on_one_core(
    n_pes: usize,
    is_split: bool,
    main: impl Fn(&World, &Team) -> Result<()> + Sync,
) -> Result<Vec<()>> {
    let play = |world: World| {
        let own = world.team().split_strided(0, 1, n_pes)?.unwrap();
        // The first meetings of a team wipe its inbox, and wait for everyone.
        let team = if is_split { &own } else { world.team() };
        (0..16).try_for_each(|_| team.sync())?;
        main(&world, team)?;
        world.finalize()
    };
    let pinned = || {
        let mut one = CpuSet::new();
        one.set(sched_getcpu());
        sched_setaffinity(None, &one).unwrap();
        job(n_pes, play)
    };
    std::thread::scope(|scope| scope.spawn(pinned).join().unwrap())
}

#[rstest]
fn a_root_goes_on_before_the_others_have_come(#[values(false, true)] is_split: bool) {
    let root_is_done = Barrier::new(3);
    on_one_core(3, is_split, |world, team| {
        let words = world.alloc_from(&[1, 2, 3].map(|word| word + 10 * world.my_pe()))?;
        let is_root = world.my_pe() == 1;
        _ = (!is_root).then(|| root_is_done.wait());
        for at in 0..3 {
            let word = words.slice(at..=at)?;
            team.broadcast(word, word, 1)?;
        }
        _ = is_root.then(|| root_is_done.wait());
        assert_eq!(words.to_vec(), [11, 12, 13]);
        Ok(())
    })
    .unwrap();
}

/// Each case has every PE's root and length.
#[rstest]
#[case::two_roots([(0, 1), (1, 1), (0, 1)])]
#[case::no_root([(1, 1), (2, 1), (0, 1)])]
#[case::one_follows_another([(0, 1), (0, 1), (1, 1)])]
#[case::other_length([(0, 1), (0, 1), (0, 2)])]
#[case::short_and_long([(0, 1), (0, 1), (0, 900)])]
fn a_mismatch_fails_the_call_itself_on_some_member(#[case] calls: [(usize, usize); 3]) {
    let have_called = Barrier::new(3);
    let failures = std::sync::Mutex::new(Vec::new());
    let outcome = on_one_core(3, false, |world, team| {
        let (array, (root, length)) = (world.alloc::<u32>(900)?, calls[world.my_pe()]);
        let part = array.slice(..length)?;
        let outcome = team.broadcast(part, part, root);
        failures.lock().unwrap().extend(outcome.as_ref().err().map(ToString::to_string));
        have_called.wait();
        outcome
    });
    assert!(message(outcome).contains("called broadcast with a size, buffer, root or operator"));
    assert!(!failures.into_inner().unwrap().is_empty());
}

#[test]
fn a_broadcast_that_a_member_never_makes_fails_the_finalize() {
    let error = message(on_one_core(3, false, |world, team| {
        let word = world.alloc::<u32>(1)?;
        if world.my_pe() < 2 { team.broadcast(&word, &word, 0) } else { Ok(()) }
    }));
    assert!(error.contains("broadcast") && error.contains("finalize"), "{error}");
}

/// A letter that came after its team was dropped would be taken for one of the next team's.
#[test]
fn a_dropped_team_leaves_no_letter_to_the_next_on_its_channel() {
    on_one_core(4, false, |world, team| {
        let word = world.alloc::<usize>(1)?;
        for round in 0..40 {
            let own = team.split_strided(0, 1, 4)?.unwrap();
            for call in 0..20 {
                word.write(&[round * call + world.my_pe()])?;
                own.broadcast(&word, &word, round % 4)?;
                assert_eq!(word.to_vec(), [round * call + round % 4]);
            }
        }
        Ok(())
    })
    .unwrap();
}
