//! The kernels' way to the network, run by CPU lanes on the host heap.

use std::sync::Arc;
use std::thread;

use oxshmem::ro::ring::{Link, Ring, Sharing};
use oxshmem::ro::{HOST_SPACE, HostSpace, Relay};
use oxshmem::{Cause, Error, Result, World};
use oxshmem_conformance::{Scope, programs};
use oxshmem_core::{Completion, Context, Sym, Thread};
use rstest::rstest;

use crate::Over;

const SHARED: Sharing = Sharing { threads: true, workgroups: true };
/// Longer than the heaps of these tests, and too short to reach any other memory.
const WINDOW_BYTES: usize = 64 << 20;

#[derive(Clone)]
#[repr(align(64))]
struct Line(#[allow(dead_code)] [u8; 64]);

/// A PE's queues before their relay starts.
struct Lanes<'a> {
    world: &'a World,
    sharing: Sharing,
    queues: *mut u8,
    link: *mut Link,
}

impl Lanes<'_> {
    fn context(&self, workgroup: u32, thread: u32) -> Context<Ring> {
        let host = self.world.raw();
        // SAFETY: `with_lanes` keeps the link and the queues, and each test starts a relay.
        Context::new(
            unsafe { Ring::new(self.link, workgroup, thread) },
            *host.watch(),
            host.n_pes(),
        )
    }

    /// The host's quiet, once no lane runs.
    fn complete(&self, relay: &Relay) -> Result<()> {
        // SAFETY: `with_lanes` keeps the link.
        Ok(relay.quiet(unsafe { &*self.link })?)
    }

    fn relay(&self, merges: bool) -> Result<Relay> {
        let (endpoint, window) =
            (self.world.endpoint().unwrap(), self.world.raw().local(Sym::at_offset(0)));
        // SAFETY: the world and the queues outlive each test's relay.
        Ok(unsafe {
            let own = Box::new(HostSpace::new(window, Arc::new(())));
            endpoint.relay(HOST_SPACE, own, self.queues, self.sharing, merges)
        }?)
    }
}

/// Runs `main` on `n_pes` PEs, each a node.
fn with_lanes(
    n_pes: usize,
    sharing: Sharing,
    main: impl Fn(&World, Lanes<'_>) -> Result<()> + Sync,
) -> Result<()> {
    let run = |world: World| {
        let mut queues = vec![Line([0; 64]); sharing.bytes() / 64];
        let window =
            std::ptr::slice_from_raw_parts_mut(world.raw().local(Sym::at_offset(0)), WINDOW_BYTES);
        let queues = queues.as_mut_ptr().cast();
        let mut link = Link::new(queues, sharing, *world.raw().watch(), window);
        main(&world, Lanes { world: &world, sharing, queues, link: &raw mut link })?;
        world.finalize()
    };
    Over::Unruly.run(&Vec::from_iter(0..n_pes), run).map(drop)
}

#[rstest]
#[case::threads(Scope::Thread, 3, false)]
#[case::merging_waves(Scope::Wave(32), 2, true)]
#[ignore = "slow"]
#[case::slow_workgroups(Scope::Workgroup(100), 3, false)]
fn conforms(#[case] scope: Scope, #[case] n_pes: usize, #[case] merges: bool) {
    let programs = programs(&format!("ring {scope:?}"), n_pes, |name| name != "epochs_wrap");
    with_lanes(n_pes, SHARED, |world, lanes| {
        let _relay = lanes.relay(merges)?;
        scope.run_over(world, &lanes.context(0, 0), &programs)?;
        scope.run_random_over(world, &lanes.context(0, 0), 1)
    })
    .unwrap();
}

#[rstest]
fn neighbours_are_merged_only_if_asked(#[values(false, true)] merges: bool) {
    with_lanes(2, SHARED, |world, lanes| {
        let (words, other) = (world.alloc::<u64>(66)?, 1 - world.my_pe() as u32);
        let (start, context) = (world.sym(&words)?, lanes.context(0, 0));
        // All are in the queue before the relay looks. The gap at word 16 starts a second run.
        for index in (0..33).filter(|&index| index != 16) {
            // SAFETY: the words exist.
            unsafe { context.p(start.add(index), index as u64 + 1, other)? };
        }
        for index in 0..33 {
            // SAFETY: as above, and the quiet below ends the gets.
            unsafe {
                context.get_nbi(
                    Thread,
                    context.local(start.add(33 + index)),
                    start.add(index),
                    1,
                    other,
                )?
            };
        }
        let relay = lanes.relay(merges)?;
        lanes.complete(&relay)?;
        assert_eq!(relay.traffic().merged, if merges { 30 + 32 } else { 0 });
        world.barrier_all()?;
        let expected =
            (0..66).map(|index| index % 33).map(|index| if index == 16 { 0 } else { index + 1 });
        assert_eq!(words.to_vec(), Vec::from_iter(expected));
        Ok(())
    })
    .unwrap();
}

/// Two workgroups of three threads each put more than a queue holds.
#[rstest]
#[case(true, true, 1)]
#[case(true, false, 2)]
#[case(false, true, 3)]
#[case(false, false, 4)]
fn callers_share_queues_as_built(
    #[case] threads: bool,
    #[case] workgroups: bool,
    #[case] used: usize,
) {
    const WORDS: usize = 150_000;
    with_lanes(2, Sharing { threads, workgroups }, |world, lanes| {
        let (words, relay) = (world.alloc::<u64>(6 * WORDS)?, lanes.relay(false)?);
        let (start, values) = (world.sym(&words)?, Vec::from_iter(0..6 * WORDS as u64));
        if world.my_pe() == 0 {
            thread::scope(|scope| {
                for (caller, part) in values.chunks(WORDS).enumerate() {
                    let context = lanes.context(caller as u32 / 3, caller as u32 % 3);
                    // SAFETY: each caller has its own part of both arrays.
                    scope.spawn(move || unsafe {
                        context
                            .put(Thread, start.add(caller * WORDS), part.as_ptr(), WORDS, 1)
                            .unwrap();
                    });
                }
            });
            let (context, mut back) = (lanes.context(0, 0), vec![0; 6 * WORDS]);
            lanes.complete(&relay)?;
            assert_eq!(relay.traffic().commands.iter().filter(|&&count| count > 0).count(), used);
            // SAFETY: both arrays have this length.
            unsafe { context.get(Thread, back.as_mut_ptr(), start, back.len(), 1)? };
            assert!(back == values);
            context.quiet(Thread)?;
            let before = relay.traffic();
            context.quiet(Thread)?;
            assert_eq!(relay.traffic(), before, "a quiet with nothing to complete makes no trip");
        }
        world.barrier_all()
    })
    .unwrap();
}

/// Each length is more than a queue holds, and no multiple of anything.
#[rstest]
fn long_transfers_in_the_window_are_one_command(#[values(false, true)] blocks: bool) {
    const BYTES: usize = (3 << 20) + 13;
    with_lanes(2, SHARED, |world, lanes| {
        let of = |pe: usize| (0..BYTES).map(move |at| (at % 251 + pe) as u8);
        let (me, other) = (world.my_pe(), 1 - world.my_pe());
        let mut thirds = Vec::from_iter(of(me));
        thirds.resize(3 * BYTES, 0);
        let (bytes, relay) = (world.alloc_from(&thirds)?, lanes.relay(false)?);
        let (own, context) = (world.sym(&bytes)?, lanes.context(0, 0));
        let (put, got, pe) = (own.add(BYTES), own.add(2 * BYTES), other as u32);
        let completion = if blocks { Completion::Blocking } else { Completion::NonBlocking };
        // SAFETY: the three parts exist, and nobody writes the first.
        unsafe {
            context.put_with(Thread, put, context.local(own), BYTES, pe, completion)?;
            context.get_with(Thread, context.local(got), own, BYTES, pe, completion)?;
        }
        if blocks {
            assert!(bytes.to_vec().into_iter().skip(2 * BYTES).eq(of(other)));
        }
        lanes.complete(&relay)?;
        assert_eq!(relay.traffic().commands[0], 2);
        world.barrier_all()?;
        assert!(bytes.to_vec().into_iter().eq(of(me).chain(of(other)).chain(of(other))));
        Ok(())
    })
    .unwrap();
}

#[test]
fn a_pe_that_does_not_exist_ends_the_job() {
    let outcome = with_lanes(2, SHARED, |world, lanes| {
        let (word, _relay) = (world.alloc::<u64>(1)?, lanes.relay(false)?);
        // SAFETY: the ring itself touches nothing of that PE's.
        unsafe { lanes.context(0, 0).g(world.sym(&word)?, 2)? };
        Ok(())
    });
    assert!(
        matches!(outcome, Err(Error::Fault(fault)) if fault.cause() == Cause::Refused),
        "{outcome:?}"
    );
}
