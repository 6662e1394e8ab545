//! AMD's packets, rings and queues, against the test driver.

mod rig;

use std::thread;

use oxshmem::Cmp;
use oxshmem_conformance::on_lanes;
use oxshmem_core::Completion::NonBlocking;
use oxshmem_core::{Signal, Thread};
use oxshmem_sdma::{Thresholds, packet};
use oxshmem_test_sdma::{Machine, Packet, TestDriver};
use rig::{Pe, connect, job};
use rstest::rstest;

const THRESHOLDS: Thresholds = Thresholds { thread: 1024, group: 4096 };

#[test]
fn packets_have_the_published_layouts() {
    let whole = |words: &[u32], packet| assert_eq!(Packet::decode(words), (packet, words.len()));
    let mut rng = fastrand::Rng::with_seed(1);
    let most = packet::MOST_COPY_BYTES as u32;
    whole(&[packet::NOP], Packet::Nop);
    for round in 0..500 {
        let (to, from, value) = (rng.u64(..), rng.u64(..), rng.u32(..));
        let bytes = [1, most, rng.u32(1..most)][round % 3];
        whole(&packet::copy(to, from, bytes), Packet::Copy { to, from, bytes: bytes.into() });
        whole(&packet::fence(to, value), Packet::Fence { word: to, value });
        whole(&packet::add(to, from), Packet::Add { word: to, amount: from });
    }
}

/// What each of three PEs gets, as the engines of its queues, when PE 1 is on `machine`.
fn outcomes(machine: Machine, channels: u32) -> Vec<Result<Vec<u32>, String>> {
    let as_pe = |bootstrap: &dyn oxshmem::Bootstrap| {
        let me = bootstrap.rank();
        let driver = TestDriver::new(if me == 1 { machine } else { Machine::default() }, me);
        let engines = |_queues| driver.queues().iter().map(|&(engine, _)| engine).collect();
        let outcome = connect(bootstrap, &driver, channels).map(engines);
        assert_eq!(driver.live_objects(), 0);
        outcome
    };
    let bootstraps = oxshmem_bootstrap::threads(3).unwrap();
    thread::scope(|scope| {
        let pes: Vec<_> = bootstraps.iter().map(|it| scope.spawn(|| as_pe(&**it))).collect();
        pes.into_iter().map(|pe| pe.join().unwrap()).collect()
    })
}

#[test]
fn a_queue_takes_the_even_engine_of_its_link_or_else_the_least_used() {
    assert_eq!([1, 2].map(|peer| TestDriver::recommended_engine(0, peer)), [3, 4]);
    let found = outcomes(Machine { queues_on_engine: 1, ..Machine::default() }, 2);
    assert_eq!(found[..2], [Ok(vec![2, 2, 4, 4]), Ok(vec![2, 0, 6, 4])]);
}

#[rstest]
#[case(Machine { architecture: 90010, ..Machine::default() }, "needs gfx942 or gfx950")]
#[case(Machine { queues_on_engine: 1, ..Machine::default() }, "no engine has room after 8 queues")]
#[case(Machine { failing_request: 1, ..Machine::default() }, "doorbells: injected failure")]
#[case(Machine { failing_request: 2, ..Machine::default() }, "doorbells: injected failure")]
fn all_pes_do_without_if_one_must(#[case] machine: Machine, #[case] reason: &str) {
    for said in outcomes(machine, 5).into_iter().map(Result::unwrap_err) {
        assert!(said.starts_with("PE 1: ") && said.contains(reason), "{said}");
    }
}

#[test]
fn a_queue_that_fails_is_given_back_and_made_on_another_engine() {
    for failing_request in 3..=7 {
        let found = outcomes(Machine { failing_request, ..Machine::default() }, 1);
        assert_eq!(found[1], Ok(vec![0, 6]));
    }
}

#[test]
fn only_long_copies_to_other_pes_go_to_an_engine() {
    job(2, 1, THRESHOLDS, |Pe { world, context, driver, .. }| {
        let (buffer, me) = (world.alloc::<u8>(4096)?, world.my_pe() as u32);
        let (dest, source) = (world.sym(&buffer)?, [7; 4096]);
        let by_thread = |bytes, pe| {
            // SAFETY: both buffers have room.
            unsafe { context.put(Thread, dest, source.as_ptr(), bytes, pe) }.unwrap();
            driver.work().copies
        };
        let by_wave = |bytes| {
            let results = on_lanes::<false, _>(4, 0, &|lane| {
                // SAFETY: as above.
                unsafe { context.put(lane, dest, source.as_ptr(), bytes, 1 - me) }
            });
            assert!(results.iter().all(Result::is_ok));
            driver.work().copies
        };
        let by_threads = [by_thread(1023, 1 - me), by_thread(4096, me), by_thread(1024, 1 - me)];
        assert_eq!((by_threads, [4095, 4096].map(by_wave)), ([0, 0, 1], [1, 2]));
        world.barrier_all()
    });
}

#[test]
fn a_long_put_and_its_signal_are_left_with_the_engine() {
    const BYTES: usize = 2 * packet::MOST_COPY_BYTES + 1;
    job(2, 1, THRESHOLDS, |Pe { world, context, driver, queues }| {
        let (buffer, word) = (world.alloc::<u8>(BYTES)?, world.alloc::<u64>(1)?);
        let source = (1..=251).collect::<Vec<u8>>().repeat(BYTES / 251 + 1);
        let (dest, signal) = (world.sym(&buffer)?, Signal::add(world.sym(&word)?, 1 << 40 | 1));
        let peer = 1 - context.my_pe();
        driver.pause(true);
        // SAFETY: both buffers have room, and outlive the drain.
        unsafe {
            context.put_signal_with(
                Thread,
                dest,
                source.as_ptr(),
                BYTES,
                signal,
                peer,
                NonBlocking,
            )?
        };
        world.barrier_all()?;
        assert_eq!((word.to_vec(), buffer.at(0)?.load()), (vec![0], 0));
        world.barrier_all()?;
        driver.pause(false);
        queues.drain(context.watch())?;
        assert_eq!((driver.work().copies, driver.work().adds), (3, 1));
        world.wait_until(word.at(0)?, Cmp::Eq, signal.value)?;
        assert!(buffer.to_vec() == source[..BYTES]);
        Ok(())
    });
}

/// Each thread posts more than a ring holds before it waits.
#[rstest]
fn threads_share_full_rings_and_each_quiet_completes_its_own(#[values(1, 3)] channels: u32) {
    const THREADS: usize = 4;
    const PUTS: usize = 120;
    const BYTES: usize = 1024;
    job(2, channels, THRESHOLDS, |Pe { world, context, driver, .. }| {
        let buffer = world.alloc::<u8>(THREADS * PUTS * BYTES)?;
        let (start, peer) = (world.sym(&buffer)?, 1 - context.my_pe());
        let work = |thread: usize| {
            for round in 1..=5 {
                let (source, mut seen) = ([round; BYTES], 0);
                let places = || (0..PUTS).map(|put| start.add((thread * PUTS + put) * BYTES));
                // SAFETY: the places are in the buffer, and the source outlives the quiet.
                unsafe {
                    for dest in places() {
                        context.put_nbi(Thread, dest, source.as_ptr(), BYTES, peer).unwrap();
                    }
                    context.quiet(Thread).unwrap();
                    for dest in places().rev() {
                        seen += usize::from(context.g(dest.add(BYTES - 1), peer) == Ok(round));
                    }
                }
                assert_eq!(seen, PUTS);
            }
        };
        thread::scope(|scope| (0..THREADS).for_each(|it| _ = scope.spawn(move || work(it))));
        assert_eq!(driver.work().copies, 5 * THREADS * PUTS);
        assert!(driver.queues().iter().all(|&(_, posts)| posts > 0), "a channel was idle");
        world.barrier_all()
    });
}
