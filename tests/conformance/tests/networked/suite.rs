//! The conformance suite, with PEs as threads.

use oxshmem::{Max, Sum};
use oxshmem_conformance::{Program, Scope, cases, programs, repeated, run_without_fences};
use rstest::rstest;

use crate::Over;

fn conform(over: Over, scope: Scope, nodes: &[usize], wanted: impl Fn(&str) -> bool) {
    let programs = programs(&format!("{over:?} {scope:?} {nodes:?}"), nodes.len(), wanted);
    over.run(nodes, |world| scope.run(&world, &programs).and_then(|()| world.finalize())).unwrap();
}

#[rstest]
#[case::two_nodes(Over::Unruly, Scope::Thread, &[0, 1])]
#[case::a_node_each(Over::Unruly, Scope::Thread, &[0, 1, 2, 3, 4])]
#[case::in_blocks(Over::Unruly, Scope::Thread, &[0, 0, 1, 1, 2, 2])]
#[case::dealt_unevenly(Over::Unruly, Scope::Thread, &[0, 1, 0, 1, 1])]
#[case::waves(Over::Unruly, Scope::Wave(32), &[0, 0, 1, 1])]
#[ignore = "slow"]
#[case::slow_workgroups(Over::Unruly, Scope::Workgroup(100), &[0, 1, 1])]
fn conforms(#[case] over: Over, #[case] scope: Scope, #[case] nodes: &[usize]) {
    conform(over, scope, nodes, |_| true);
}

#[rstest]
#[case::one_to_a_node(33, 1)]
#[case::two_levels_in_a_node(68, 34)]
#[ignore = "slow"]
#[case::slow_many_nodes(70, 2)]
fn large_teams_conform(#[case] n_pes: usize, #[case] on_each_node: usize) {
    let nodes: Vec<_> = (0..n_pes).map(|pe| pe / on_each_node).collect();
    conform(Over::Unruly, Scope::Thread, &nodes, |name| name == "sync_publishes");
}

#[test]
#[ignore = "slow"]
fn slow_every_collective_of_a_large_team_wraps() {
    let nodes: Vec<_> = (0..34).map(|pe| pe / 2).collect();
    let &(name, case) = cases::ALL.iter().find(|it| it.0 == "every_collective_wraps").unwrap();
    let programs = [(name, Program::across_nodes(case, nodes.len(), 1))];
    Over::Unruly
        .run(&nodes, |world| Scope::Thread.run(&world, &programs).and_then(|()| world.finalize()))
        .unwrap();
}

#[rstest]
#[case::two_nodes(Over::Unruly, Scope::Thread, &[0, 1], 10)]
#[case::in_blocks(Over::Unruly, Scope::Thread, &[0, 0, 1, 1], 5)]
#[ignore = "slow"]
#[case::slow_many(Over::Unruly, Scope::Thread, &[0, 1, 1, 2], 100)]
#[ignore = "slow"]
#[case::slow_waves(Over::Unruly, Scope::Wave(32), &[0, 1, 1], 10)]
#[ignore = "needs libfabric"]
#[case::tcp(Over::Ofi("tcp"), Scope::Thread, &[0, 1, 1], 5)]
fn random_programs_of_several_threads_conform(
    #[case] over: Over,
    #[case] scope: Scope,
    #[case] nodes: &[usize],
    #[case] count: u64,
) {
    over.run(nodes, |world| scope.run_random(&world, count).and_then(|()| world.finalize()))
        .unwrap();
}

/// Short reductions take a tree there, whose last level is full, nearly empty, or in between.
#[rstest]
#[case::one_to_a_node(33, 1)]
#[ignore = "slow"]
#[case::slow_full(64, 8)]
#[ignore = "slow"]
#[case::slow_one_more(65, 13)]
fn large_teams_reduce(#[case] n_pes: usize, #[case] on_each_node: usize) {
    let nodes: Vec<_> = (0..n_pes).map(|pe| pe / on_each_node).collect();
    let totals = Over::Unruly.run(&nodes, |world| {
        let (me, team) = (world.my_pe(), world.team());
        // More words than a slot holds, and bytes that end inside a word.
        let words = world.alloc_from(&Vec::from_iter((1..=31).map(|at| at * me as u64)))?;
        let (bytes, most) = (world.alloc_from(&[me as u8; 7])?, world.alloc::<u8>(8)?);
        let fraction = world.alloc_from(&[1.0 / (1 + me) as f32])?;
        team.reduce(Sum, &words, &words)?;
        team.reduce(Max, most.slice(..7)?, &bytes)?;
        team.reduce(Sum, &fraction, &fraction)?;
        let totals = (words.to_vec(), most.to_vec(), fraction.to_vec()[0]);
        world.finalize().map(|()| totals)
    });
    let words = Vec::from_iter((1..=31).map(|at| at * (n_pes * (n_pes - 1) / 2) as u64));
    let most = [[n_pes as u8 - 1; 7].as_slice(), &[0]].concat();
    let mut fractions = Vec::from_iter((1..=n_pes).map(|it| 1.0 / it as f32));
    while fractions.len() > 1 {
        fractions = fractions.chunks(4).map(|run| run.iter().sum()).collect();
    }
    assert_eq!(totals.unwrap(), vec![(words, most, fractions[0]); n_pes]);
}

#[test]
#[should_panic(expected = "fence_orders_puts: PE")]
fn the_suite_fails_without_its_fences() {
    let programs = repeated("fence_orders_puts");
    _ = Over::Unruly.run(&[0, 1, 2], |world| run_without_fences(&world, world.raw(), &programs));
}
