//! The suite on the host: by threads and by CPU lanes, over IPC and over the model of a network.

use oxshmem::World;
use oxshmem_conformance::{Lazy, Scope, programs, repeated, run_without_fences, settings};
use oxshmem_core::Context;
use rstest::rstest;

#[derive(Clone, Copy, Debug)]
enum Backend {
    Ipc,
    Lazy,
}

fn conform(backend: Backend, scope: Scope, n_pes: usize, wanted: impl Fn(&str) -> bool) {
    let programs = programs(&format!("{backend:?} {scope:?} {n_pes}"), n_pes, wanted);
    World::threads_with(n_pes, &settings(), |world| {
        let ipc = world.raw();
        match backend {
            Backend::Ipc => scope.run(&world, &programs)?,
            Backend::Lazy => {
                let lazy = Lazy::new(*ipc.transport(), ipc.my_pe());
                scope.run_over(
                    &world,
                    &Context::new(lazy, *ipc.watch(), ipc.n_pes()),
                    &programs,
                )?;
            }
        }
        world.finalize()
    })
    .unwrap();
}

#[rstest]
fn conforms(
    #[values(Backend::Ipc, Backend::Lazy)] backend: Backend,
    #[values(
        Scope::Thread,
        Scope::Wave(21),
        Scope::Wave(32),
        Scope::Wave(64),
        Scope::Workgroup(100)
    )]
    scope: Scope,
    #[values(1, 2, 3)] n_pes: usize,
) {
    conform(backend, scope, n_pes, |_| true);
}

#[rstest]
#[case(Scope::Thread)]
#[ignore = "slow"]
#[case::slow(Scope::Wave(21))]
#[ignore = "slow"]
#[case::slow(Scope::Wave(32))]
#[ignore = "slow"]
#[case::slow(Scope::Wave(64))]
#[ignore = "slow"]
#[case::slow(Scope::Workgroup(100))]
fn more_pes_conform(
    #[case] scope: Scope,
    #[values(Backend::Ipc, Backend::Lazy)] backend: Backend,
    #[values(5, 8)] n_pes: usize,
) {
    conform(backend, scope, n_pes, |_| true);
}

#[test]
#[should_panic(expected = "random_mix: PE")]
fn random_programs_fail_without_their_fences() {
    let programs = repeated("random_mix");
    _ = World::threads_with(3, &settings(), |world| {
        let ipc = world.raw();
        let lazy = Context::new(Lazy::new(*ipc.transport(), ipc.my_pe()), *ipc.watch(), 3);
        run_without_fences(&world, &lazy, &programs)
    });
}

/// Where PEs share cores, these teams have inboxes of 16, 8 and 4 rows.
#[rstest]
fn short_broadcasts_run_ahead(
    #[values(Backend::Ipc, Backend::Lazy)] backend: Backend,
    #[values(4, 9, 17)] n_pes: usize,
) {
    conform(backend, Scope::Thread, n_pes, |name| name == "broadcasts_in_a_row");
}

/// Above 32 PEs a meeting takes two rounds, and an active set's tree has two levels.
#[rstest]
fn large_teams_conform(
    #[values(Backend::Ipc, Backend::Lazy)] backend: Backend,
    #[values(32, 33, 67)] n_pes: usize,
) {
    conform(backend, Scope::Thread, n_pes, |name| {
        ["sync_publishes", "back_to_back", "scan", "locks", "alltoallv"].contains(&name)
    });
}

#[rstest]
fn every_collective_of_a_large_team_wraps(#[values(Backend::Ipc, Backend::Lazy)] backend: Backend) {
    conform(backend, Scope::Thread, 33, |name| name == "every_collective_wraps");
}

#[rstest]
#[case(Scope::Thread, 2, 20)]
#[case(Scope::Thread, 5, 10)]
#[case(Scope::Wave(32), 3, 3)]
#[ignore = "slow"]
#[case::slow_many(Scope::Thread, 4, 300)]
fn random_programs_of_several_threads_conform(
    #[case] scope: Scope,
    #[case] n_pes: usize,
    #[case] count: u64,
) {
    let main = |world: World| scope.run_random(&world, count).and_then(|()| world.finalize());
    World::threads_with(n_pes, &settings(), main).unwrap();
}
