//! Meetings, letters, and the transfers between meetings.

use oxshmem_core::arch::IS_GPU;
use oxshmem_core::{Crew, Result, Scan, Sum, Sym, Team, Thread, Transport};

use crate::job::{InPairs, Job, OneLane, Pe, array};
use crate::processor::Ordered::{Fence, Load};
use crate::processor::{check, on_threads, require};

const DEST: Sym<u64> = array(0);
const SOURCE: Sym<u64> = array(1);

/// In each round every PE stores a word, and after a barrier reads that of the PE before it.
fn barriers(pe: &Pe<impl Transport>, rounds: usize) -> Result<()> {
    let before = (pe.me + pe.team.size() - 1) % pe.team.size();
    // SAFETY: all places are in the windows, and every PE calls.
    (0..rounds).try_for_each(|round| unsafe {
        pe.store(DEST.add(round), 7);
        pe.context.barrier(Thread, &pe.team)?;
        require(pe.context.g(DEST.add(round), before)?, 7);
        Ok(())
    })
}

#[test]
fn a_barrier_publishes_and_uses_its_inbox_again() {
    let needs = [("mailbox.rs", Fence), ("mailbox.rs", Load)];
    check(&needs, || Job::new(2).run(|pe| barriers(&pe, 4)));
    check(&needs, || Job::new(3).run(|pe| barriers(&pe, 3)));
}

#[test]
fn a_barrier_by_nodes_passes_on_what_it_has_heard() {
    check(&[("by_nodes.rs", Fence), ("mailbox.rs", Load)], || {
        let job = Job::new(4);
        on_threads(4, move |me| barriers(&job.pe_over(me as u32, InPairs), 2).unwrap());
    });
}

/// Kernels have no active sets.
#[cfg(not(feature = "gpu"))]
#[test]
fn an_active_set_meets_in_one_sync_array_again_and_again() {
    fn meet(n_pes: u32, rounds: usize) {
        let (job, words) = (Job::new(n_pes), array::<u32>(2));
        (0..n_pes).for_each(|pe| job.pe(pe).store(words.cast(), [u32::MAX; 2]));
        job.run(move |pe| {
            let team = Team::over_sync_array(pe.team.members(), pe.me, words, &mut []);
            barriers(&Pe { team, ..pe }, rounds)
        });
        (0..n_pes).for_each(|pe| job.pe(pe).require(words.cast(), [u32::MAX; 2]));
    }
    // No one ordering can be missed, since the atomics beside each acquire and release too.
    check(&[], || meet(2, 3));
    check(&[], || meet(3, 2));
}

/// Sums of two words in a letter, of which `rounds` follow meeting `first`.
fn sums(first: u32, rounds: usize) {
    let (job, both_halves) = (Job::new(2), |round: usize| (round as u64 + 1) * 0x1_0000_0001);
    for pe in (0..2).map(|pe| job.pe(pe)) {
        pe.store(pe.team.meetings().unwrap(), first);
        (0..rounds).for_each(|round| pe.store(SOURCE.add(round), both_halves(round) << pe.me));
    }
    job.run(move |pe| {
        // SAFETY: all places are in the windows, and every PE calls.
        (0..rounds).try_for_each(|round| unsafe {
            pe.context.reduce(Thread, &pe.team, Sum, DEST.add(round), SOURCE.add(round), 1)
        })
    });
    for pe in (0..2).map(|pe| job.pe(pe)) {
        (0..rounds).for_each(|round| pe.require(DEST.add(round), 3 * both_halves(round)));
    }
}

#[test]
fn letters_need_no_fence() {
    check(&[], || sums(2, 3));
}

#[test]
fn wiping_the_inbox_as_the_count_wraps_loses_no_letter() {
    // On a CPU the fence that ends every meeting covers the wipe too.
    check(if IS_GPU { &[("mailbox.rs", Fence)] } else { &[] }, || sums(u32::MAX, 3));
}

/// Runs `collective` between meetings, and not in letters. Its buffers are written just before it,
/// and its source again just after. PE `n` starts with `10 * n + 1` and the next two numbers.
fn long(expected: &'static [&'static [u64]], collective: fn(&Pe, &Team) -> Result<()>) {
    Job::new(expected.len() as u32).run(move |pe| {
        pe.store(SOURCE.cast(), [1, 2, 3].map(|word| 10 * u64::from(pe.me) + word));
        pe.store(DEST.cast(), [99u64; 3]);
        collective(&pe, &pe.team.for_distant_buffers(0))?;
        pe.store(SOURCE.cast(), [0u64; 3]);
        (0..).zip(expected[pe.me as usize]).for_each(|(at, &word)| pe.require(DEST.add(at), word));
        Ok(())
    });
}

/// Generates a test of each collective, with each PE's result.
macro_rules! long_collectives {
    ($($name:ident: $method:ident($($argument:expr),*) => $results:expr;)*) => {$(
        #[test]
        fn $name() {
            let needs = [("mailbox.rs", Fence), ("mailbox.rs", Load)];
            // On a CPU the fence that ends one meeting may stand in for that of the next.
            let needs = if IS_GPU { &needs } else { &needs[1..] };
            // SAFETY: all places are in the windows, and every PE calls.
            check(needs, || long(&$results, |pe, team| unsafe { pe.context.$method(Thread, team, $($argument),*).map(drop) }));
            // SAFETY: as above.
            check(needs, || long(&$results, |pe, team| unsafe { pe.context.$method(OneLane, team, $($argument),*).map(drop) }));
        }
    )*};
}

long_collectives! {
    a_long_broadcast_needs_no_barrier: broadcast(DEST, SOURCE, 2, 1) => [&[11, 12], &[11, 12], &[11, 12]];
    a_long_fcollect_needs_no_barrier: fcollect(DEST, SOURCE, 1) => [&[1, 11, 21], &[1, 11, 21], &[1, 11, 21]];
    a_long_collect_needs_no_barrier: collect(DEST, 3, SOURCE, 1) => [&[1, 11], &[1, 11]];
    a_long_alltoall_needs_no_barrier: alltoall(DEST, SOURCE, 1) => [&[1, 11, 21], &[2, 12, 22], &[3, 13, 23]];
    a_long_reduction_needs_no_barrier: reduce(Sum, DEST, SOURCE, 2) => [&[33, 36], &[33, 36], &[33, 36]];
    a_long_reduce_scatter_needs_no_barrier: reduce_scatter(Sum, DEST, SOURCE, 1) => [&[33], &[36], &[39]];
    a_long_scan_needs_no_barrier: scan(Scan::Inclusive, DEST, SOURCE, 1) => [&[1], &[12], &[33]];
}

/// Two groups of PE 0 each put a part of their block to PE 1.
#[test]
fn a_crew_passes_on_what_its_first_group_hears_and_all_that_its_groups_do() {
    const WORDS: usize = 18;
    let needs =
        if IS_GPU { &[("crew.rs", Fence), ("crew.rs", Load)][..] } else { &[("crew.rs", Load)] };
    check(needs, || {
        let job = Job::new(2);
        job.pe(0).store(SOURCE.cast(), [7u64; WORDS]);
        on_threads(3, move |thread| {
            let (pe, index) = (job.pe(thread as u32 / 2), thread as u32 % 2);
            let (crew, team) =
                (Crew { group: Thread, index, count: 2 - pe.me }, pe.team.for_distant_buffers(0));
            let ends = [DEST, DEST.add(WORDS - 1)];
            if pe.me == 1 {
                ends.into_iter().for_each(|end| pe.store(end, 99));
            }
            // SAFETY: all places are in the windows, and every group calls.
            unsafe { pe.context.fcollect(crew, &team, DEST, SOURCE, WORDS) }.unwrap();
            if pe.me == 1 {
                ends.into_iter().for_each(|end| pe.require(end, 7));
            }
        });
    });
}
