//! What a job is told when set-up or a request fails.

use oxshmem::settings::Backend;
use oxshmem::{Cause, Error};
use rstest::rstest;

use crate::machine::{MAKES, Machine, assert_has, get, job, set, settings, unforced};

#[rstest]
fn whichever_call_fails_every_pe_is_told_and_nothing_is_kept(#[values(0, 1, 2)] make: usize) {
    Machine::with(&[MAKES[make]]).run(|panel| {
        let start = || {
            set(&panel.failable_calls, 0);
            let bootstraps = oxshmem_bootstrap::threads_on_nodes(&[0, 1]).unwrap();
            let join =
                |job| std::thread::spawn(|| oxshmem::World::new(job, settings(&[])).map(drop));
            let pes: Vec<_> = bootstraps.into_iter().map(join).collect();
            pes.into_iter().map(|pe| pe.join().unwrap()).collect::<Vec<_>>()
        };
        assert!(start().iter().all(Result::is_ok));
        for call in 1..=get(&panel.failable_calls) {
            set(&panel.failing_call, call);
            for outcome in start() {
                let message = outcome.expect_err("a failure went unnoticed").to_string();
                // A list that cannot be had is what a kernel without RDMA gives.
                if !message.contains("there is no InfiniBand") {
                    assert_has(
                        &message,
                        &[&format!(" failed on {}", MAKES[make]), "Input/output error"],
                    );
                }
                if message.contains("ibv_modify_qp") && message.contains("cannot reach") {
                    assert_eq!(message.matches("(192.0.2.1)").count(), 2, "{message}");
                }
            }
            assert_eq!(get(&panel.live_objects), 0, "after call {call}");
        }
    });
}

#[rstest]
fn a_peer_that_cannot_be_reached_is_found_at_start_up(#[values(0, 1, 2)] make: usize) {
    let ends = [
        &*format!(" on {}:1 (192.0.2.1) cannot reach PE ", MAKES[make]),
        "transport retries exceeded",
    ]
    .map(String::from);
    let ends = ends.each_ref().map(String::as_str);
    let stderr = Machine::with(&[MAKES[make]]).run(|panel| {
        set(&panel.failing_request, 1);
        assert_has(&job(&[0, 1], &settings(&[]), |_| Ok(())).unwrap_err().to_string(), &ends);
        let backend = |world: oxshmem::World| world.barrier_all().map(|()| world.backend());
        assert_eq!(job(&[0, 1], &unforced(), backend).unwrap(), [Some(Backend::Ro); 2]);
    });
    if let Some(stderr) = stderr {
        assert_has(&stderr, &["the host heap cannot use gda, so it tries ro", ends[0], ends[1]]);
        assert_eq!(stderr.lines().count(), 1);
    }
}

#[rstest]
fn an_error_completion_names_both_pes_their_nics_and_the_status(#[values(0, 1, 2)] make: usize) {
    let nics = [MAKES[make], &MAKES[make].replace('0', "1")];
    let stderr = Machine::with(&nics).run(|panel| {
        set(&panel.failing_request, 200);
        let outcome = job(&[0, 1, 1], &settings(&[]), |world| {
            let word = world.alloc::<u64>(1)?;
            if world.my_pe() == 0 {
                (0..200).try_for_each(|_| world.atomic_fetch(word.at(0)?, 2).map(drop))?;
            }
            world.barrier_all()
        });
        assert!(matches!(outcome, Err(Error::Fault(fault)) if fault.cause() == Cause::NicFailed));
    });
    if let Some(stderr) = stderr {
        let [ours, theirs] =
            [format!("PE 0 on {}:1", nics[0]), format!("cannot reach PE 2 on {}:1", nics[1])];
        assert_has(&stderr, &[&ours, &theirs, "transport retries exceeded", "(verbs status 12)"]);
    }
}

#[test]
fn a_registration_that_fails_fails_only_that_allocation() {
    Machine::with(&["ionic_0"]).run(|panel| {
        job(&[0, 1], &settings(&[]), |world| {
            world.barrier_all()?;
            if world.my_pe() == 0 {
                set(&panel.failing_call, get(&panel.failable_calls) + 1);
            }
            world.barrier_all()?;
            let refusal = world.alloc::<u8>(8 << 20).err().unwrap().to_string();
            assert_has(&refusal, &["ibv_reg_mr failed on ionic_0:1"]);
            let values = world.alloc_from(&vec![world.my_pe() as u8; 8 << 20])?;
            assert_eq!(
                world.g(values.at((8 << 20) - 1)?, 1 - world.my_pe())?,
                1 - world.my_pe() as u8
            );
            world.finalize()
        })
        .unwrap();
    });
}
