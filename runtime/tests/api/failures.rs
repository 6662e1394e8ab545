//! One PE's failure ends the others' waits.

use std::time::Duration;

use oxshmem::{Cause, Cmp, Error, Sum, World};
use rstest::rstest;

use crate::{job, message, settings};

#[test]
fn the_first_error_is_the_one_returned() {
    let outcome = job(3, |world| {
        let flag = world.alloc::<u32>(1)?;
        world.wait_until(flag.at(if world.my_pe() == 2 { 5 } else { 0 })?, Cmp::Eq, 1)
    });
    assert_eq!(message(outcome), "elements 5..6 are out of range for a buffer of 1");
}

#[test]
#[should_panic(expected = "on purpose")]
fn a_panic_ends_the_job() {
    _ = job(2, |world| {
        assert!(world.my_pe() == 0, "on purpose");
        world.barrier_all()
    });
}

#[test]
fn a_pe_that_leaves_is_named() {
    let outcome = job(3, |world| if world.my_pe() == 1 { Ok(()) } else { world.barrier_all() });
    assert_eq!(message(outcome), "PE 1 ended while others still needed it");
}

#[test]
fn different_collectives_are_named_and_the_team_stays_failed() {
    let errors = job(2, |world| {
        let array = world.alloc::<u32>(1)?;
        let call = || {
            if world.my_pe() == 0 {
                world.barrier_all()
            } else {
                world.team().reduce(Sum, &array, &array)
            }
        };
        let error = message(call());
        assert_eq!(message(world.barrier_all()), error);
        Ok(error)
    });
    for error in errors.unwrap() {
        assert!(error.contains("barrier") && error.contains("reduce"), "{error}");
    }
}

#[rstest]
#[case::short([1, 2], 0)]
#[case::short_and_long([1, 900], 0)]
#[case::long([900, 901], 0)]
#[case::other_buffer([900, 900], 8)]
fn different_arguments_are_caught(#[case] counts: [usize; 2], #[case] shift: usize) {
    let outcome = job(2, |world| {
        let array = world.alloc::<u32>(1000)?;
        let part = array.slice(shift * world.my_pe()..)?.slice(..counts[world.my_pe()])?;
        world.team().reduce(Sum, part, part)
    });
    assert!(message(outcome).contains("called reduce with a size, buffer, root or operator"));
}

#[test]
fn the_timeout_ends_the_job_and_a_deadline_does_not() {
    let mut brief = settings();
    brief.timeout = Some(Duration::from_millis(50));
    let outcome = World::threads_with(1, &brief, |world| {
        let flag = world.alloc::<u32>(1)?;
        let missed =
            world.with_deadline(Duration::from_millis(1)).wait_until(flag.at(0)?, Cmp::Eq, 1);
        assert!(
            matches!(missed, Err(Error::Fault(fault)) if fault.cause() == Cause::DeadlinePassed)
        );
        world.wait_until(flag.at(0)?, Cmp::Eq, 1)
    });
    assert_eq!(message(outcome), "PE 0 waited in wait_until for longer than OXSHMEM_TIMEOUT");
}

#[test]
fn a_pe_that_is_too_slow_is_left_out_of_the_new_world() {
    let have_regrouped = std::sync::Barrier::new(3);
    let outcomes = job(3, |world| {
        let regroup = || world.regroup(Duration::from_secs(1)).map(|it| it.survivors);
        let in_time = (world.my_pe() != 0).then(regroup);
        have_regrouped.wait();
        let outcome = in_time.unwrap_or_else(regroup);
        have_regrouped.wait();
        Ok(outcome.ok())
    });
    assert_eq!(outcomes.unwrap(), [None, Some(vec![1, 2]), Some(vec![1, 2])]);
}

#[test]
fn builds_that_differ_are_both_named() {
    let [ours, theirs] = oxshmem_bootstrap::threads(2).unwrap().try_into().ok().unwrap();
    let other = std::thread::spawn(move || theirs.all_gather(b"oxshmem 9.9").map(drop));
    let error = message(World::new(ours, settings()).map(drop));
    let own = concat!("PE 0 runs oxshmem ", env!("CARGO_PKG_VERSION"));
    assert!(error.starts_with(own) && error.contains("but PE 1 runs oxshmem 9.9"), "{error}");
    other.join().unwrap().unwrap();
}

#[test]
fn pes_that_are_threads_notice_that_nobody_can_answer() {
    // Other tests' threads might answer, so this one runs alone.
    if std::env::var_os("ALONE").is_none() {
        let mut rerun = std::process::Command::new(std::env::current_exe().unwrap());
        rerun.args(["nobody_can_answer", "--test-threads=1"]).env("ALONE", "1");
        let report = String::from_utf8(rerun.output().unwrap().stdout).unwrap();
        return assert!(report.contains("ok. 1 passed"), "{report}");
    }
    let outcome = job(3, |world| {
        let flag = world.alloc::<u32>(1)?;
        if world.my_pe() != 2 {
            world.wait_until(flag.at(0)?, Cmp::Eq, 1)?;
        }
        world.finalize()
    });
    assert_eq!(message(outcome), "PE 2 ended while others still needed it");
}
