//! What the conformance suite cannot see: which route an operation takes, races, and failures.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use oxshmem::{Error, Result};
use oxshmem_core::arch::{load_shared, store_shared};
use oxshmem_core::{AtomicOp, Cause, Cmp, NicStatus, Signal, Sym, Thread, Transport};
use oxshmem_gda_tests::{BEFORE_16_BITS, BEFORE_32_BITS, BEFORE_40_BITS, Net, Setup};
use oxshmem_test_nic::Format::{self, Bnxt, Ionic, Mlx5};
use oxshmem_test_nic::Status;
use rstest::rstest;

/// Threads share one queue pair for puts of all sizes, from the heap and from private memory, and
/// get them back to both.
#[rstest]
fn threads_share_a_queue_pair(
    #[values(Mlx5, Bnxt, Ionic)] format: Format,
    #[values(0, BEFORE_16_BITS, BEFORE_32_BITS, BEFORE_40_BITS)] start: u64,
) {
    const PART: usize = 100_000;
    let setup = Setup::tight(format, start);
    Net::run_on_host(setup, 2, |world, context, rig| {
        let (local, remote) = (world.alloc::<u8>(4 * PART)?, world.alloc::<u8>(4 * PART)?);
        let (local, remote, other) = (world.sym(&local)?, world.sym(&remote)?, 1 - context.my_pe());
        let work = |thread: usize| {
            let mut rng = fastrand::Rng::with_seed(start + thread as u64);
            for round in 0..24 {
                let bytes = rng.usize(1..[40, 200, 20_000, PART][round % 4]);
                let at = thread * PART + rng.usize(..=PART - bytes);
                let mut sent = vec![0; bytes];
                rng.fill(&mut sent);
                let (mut private, in_heap) = (sent.clone(), context.local(local.add(at)));
                let [from, to] =
                    [0; 2].map(|_| if rng.bool() { in_heap } else { private.as_mut_ptr() });
                // SAFETY: each thread has its own part of both arrays.
                unsafe {
                    in_heap.copy_from(sent.as_ptr(), bytes);
                    context.put(Thread, remote.add(at), from, bytes, other).unwrap();
                    from.write_bytes(0, bytes);
                    to.write_bytes(0, bytes);
                    context.get_nbi(Thread, to, remote.add(at), bytes, other).unwrap();
                    context.quiet(Thread).unwrap();
                    assert!(std::slice::from_raw_parts(to, bytes) == sent);
                }
            }
        };
        thread::scope(|scope| (0..4).for_each(|thread| _ = scope.spawn(move || work(thread))));
        let traffic = rig.queues[other as usize].traffic();
        assert_eq!(traffic.longest_request, setup.max_message as usize);
        assert!(traffic.inline_writes > 0 && traffic.most_under_way <= 8, "{traffic:?}");
        world.barrier_all()
    })
    .unwrap();
}

/// A processor counts in one half of a word by plain stores, while the NIC updates the other.
#[rstest]
fn a_store_to_the_neighbouring_4_bytes_survives(
    #[values(Mlx5, Bnxt, Ionic)] format: Format,
    #[values(0, 1)] half: usize,
) {
    let is_done = AtomicBool::new(false);
    Net::run_on_host(Setup::tight(format, 0), 2, |world, context, _| {
        let pair = world.alloc::<u64>(1)?;
        let halves = world.sym(&pair)?.cast::<u32>();
        let (word, neighbour) = (halves.add(half), context.local(halves.add(1 - half)));
        let (mut count, mut value, mut rng) = (0u32, 0u32, fastrand::Rng::with_seed(7));
        // SAFETY: the word exists, and only PE 0 stores to its own neighbour.
        unsafe {
            while world.my_pe() == 0 && !is_done.load(SeqCst) {
                assert_eq!(load_shared(neighbour), count);
                count += 1;
                store_shared(neighbour, count);
                thread::yield_now();
            }
            for round in (0..360).filter(|_| world.my_pe() == 1) {
                let operand = rng.u32(..);
                let (op, next) = match round % 6 {
                    0 => (AtomicOp::Add(operand), value.wrapping_add(operand)),
                    1 => (AtomicOp::And(operand), value & operand),
                    2 => (AtomicOp::Or(operand), value | operand),
                    3 => (AtomicOp::Xor(operand), value ^ operand),
                    4 => (AtomicOp::Swap(operand), operand),
                    _ => (AtomicOp::CompareSwap { expected: value, new: operand }, operand),
                };
                if rng.bool() {
                    assert_eq!(context.transport().atomic(word, op, 0)?, value);
                } else {
                    context.transport().post_atomic(word, op, 0)?;
                    context.fence(Thread)?;
                }
                value = next;
            }
            context.quiet(Thread)?;
            is_done.store(true, SeqCst);
            assert_eq!(load_shared(neighbour), count);
        }
        world.barrier_all()
    })
    .unwrap();
}

#[rstest]
fn atomics_on_mapped_pes_go_through_the_nic(#[values(Mlx5, Bnxt, Ionic)] format: Format) {
    let setup = Setup { node_size: 2, ..Setup::tight(format, 0) };
    Net::run_on_host(setup, 4, |world, context, rig| {
        let words = world.alloc::<u64>(10)?;
        let (sum, me) = (world.sym(&words)?, context.my_pe());
        // SAFETY: the words exist, and each PE puts to its own.
        unsafe {
            for _ in 0..50 {
                context.atomic_fetch_add(sum, 1, 0)?;
                context.atomic_add(sum, 1, 0)?;
                context.put_signal(
                    Thread,
                    sum.add(2 + me as usize),
                    &7,
                    1,
                    Signal::add(sum, 1),
                    0,
                )?;
            }
            context.quiet(Thread)?;
            let traffic = rig.queues[0].traffic();
            assert_eq!(
                (traffic.atomics, traffic.inline_writes),
                (150, if me < 2 { 0 } else { 50 })
            );
            context.set_lock(Thread, sum.add(1).cast())?;
            context.clear_lock(Thread, sum.add(1).cast())?;
            assert!(rig.queues[0].traffic().atomics > 150);
            world.barrier_all()?;
            assert_eq!(context.atomic_fetch(sum, 0)?, 600);
        }
        world.barrier_all()
    })
    .unwrap();
}

#[rstest]
fn a_fence_waits_for_atomics_and_not_for_puts(#[values(Mlx5, Bnxt, Ionic)] format: Format) {
    Net::run_on_host(Setup::tight(format, 0), 2, |world, context, rig| {
        let words = world.alloc::<u64>(2)?;
        let (word, is_released) = (world.sym(&words)?, AtomicBool::new(false));
        let (other, queue) = (1 - context.my_pe(), &rig.queues[1 - world.my_pe()]);
        queue.hold(true);
        // SAFETY: the words exist.
        unsafe {
            context.p(word, 1, other)?;
            context.fence(Thread)?;
            context.atomic_add(word.add(1), 1, other)?;
        }
        thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(Duration::from_millis(20));
                is_released.store(true, SeqCst);
                queue.hold(false);
            });
            context.fence(Thread).inspect(|()| assert!(is_released.load(SeqCst)))
        })?;
        world.barrier_all()
    })
    .unwrap();
}

#[rstest]
fn a_put_and_its_signal_share_a_completion(#[values(Mlx5, Bnxt, Ionic)] format: Format) {
    Net::run_on_host(Setup::tight(format, 0), 2, |world, context, rig| {
        let words = world.alloc::<u64>(2)?;
        let (word, other) = (world.sym(&words)?, 1 - context.my_pe());
        // SAFETY: the words exist.
        unsafe { context.put_signal(Thread, word, &5, 1, Signal::set(word.add(1), 9), other)? };
        context.quiet(Thread)?;
        assert_eq!(rig.queues[other as usize].traffic().completions, 1);
        world.barrier_all()?;
        assert_eq!(words.to_vec(), [5, 9]);
        Ok(())
    })
    .unwrap();
}

fn fault(outcome: Result<()>) -> oxshmem_core::Fault {
    match outcome {
        Err(Error::Fault(fault)) => fault,
        other => panic!("{other:?}"),
    }
}

#[derive(Clone, Copy, Debug)]
enum Then {
    Quiet,
    Get,
    /// Only waits for an answer, and so never for a completion.
    Wait,
    Flood,
}

#[rstest]
#[case(Then::Quiet, Status::RemoteAccess, NicStatus::RemoteAccess, "remote access error")]
#[case(Then::Get, Status::LocalProtection, NicStatus::LocalProtection, "local protection error")]
#[case(Then::Wait, Status::RetriesExceeded, NicStatus::RetriesExceeded, "retries exceeded")]
#[case(
    Then::Flood,
    Status::RemoteInvalidRequest,
    NicStatus::RemoteInvalidRequest,
    "invalid request"
)]
fn an_error_completion_ends_the_job_and_names_both_pes(
    #[values(Mlx5, Bnxt, Ionic)] format: Format,
    #[case] then: Then,
    #[case] injected: Status,
    #[case] status: NicStatus,
    #[case] text: &str,
) {
    let fault =
        fault(Net::run_on_host(Setup::tight(format, BEFORE_16_BITS), 3, |world, context, rig| {
            let words = world.alloc::<u64>(2)?;
            let word = world.sym(&words)?;
            if world.my_pe() == 2 {
                rig.queues[1].fail_after(6, injected);
                // SAFETY: the words exist.
                unsafe {
                    (0..7).try_for_each(|_| context.p(word, 1, 1))?;
                    match then {
                        Then::Quiet => context.quiet(Thread)?,
                        Then::Get => _ = context.g(word, 1)?,
                        Then::Wait => _ = context.wait_until(Thread, word.add(1), Cmp::Eq, 1)?,
                        Then::Flood => (0..100).try_for_each(|_| context.p(word, 1, 1))?,
                    }
                }
                panic!("the failure went unnoticed");
            }
            world.barrier_all()
        }));
    assert_eq!(
        (fault.cause(), fault.pe(), fault.nic_failure()),
        (Cause::NicFailed, 2, Some((1, status)))
    );
    let message = fault.to_string();
    assert!(message.contains("from PE 2 to PE 1") && message.contains(text), "{message}");
}

#[rstest]
#[case::past_the_last_segment(1 << 40, 1)]
#[case::no_such_pe(0, 2)]
fn a_target_that_does_not_exist_is_refused(#[case] offset: usize, #[case] pe: u32) {
    let fault = fault(Net::run_on_host(Setup::tight(Mlx5, 0), 2, |world, context, _| {
        if world.my_pe() == 0 {
            // SAFETY: the transport touches nothing of such a target's.
            unsafe { context.g(Sym::<u64>::at_offset(offset), pe)? };
        }
        world.barrier_all()
    }));
    assert_eq!((fault.cause(), fault.detail()), (Cause::Refused, pe as i32));
}
