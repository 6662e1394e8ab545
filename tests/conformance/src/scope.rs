//! Running the suite on the host, by one thread or by CPU lanes.

use oxshmem::{Result, World};
use oxshmem_core::{Context, Fault, Sym, Team, Thread, Transport};
use oxshmem_test_kernels::{Machine, Step};

use crate::{Program, cases, on_host, on_host_threads, on_lanes};

/// Who runs a PE's steps.
#[derive(Clone, Copy, Debug)]
pub enum Scope {
    /// One thread.
    Thread,
    /// A wave of this many lanes.
    Wave(u32),
    /// A workgroup of this many lanes.
    Workgroup(u32),
}

/// The programs of the `wanted` cases, seeded by the name of the `run`.
pub fn programs(
    run: &str,
    n_pes: usize,
    wanted: impl Fn(&str) -> bool,
) -> Vec<(&'static str, Program)> {
    let seed = run.bytes().fold(0u64, |seed, byte| seed.wrapping_mul(31).wrapping_add(byte.into()));
    let cases = cases::ALL.iter().filter(|(name, _)| wanted(name));
    let programs: Vec<_> =
        cases.map(|&(name, case)| (name, Program::new(case, n_pes, seed))).collect();
    assert!(!programs.is_empty());
    programs
}

/// Runs the whole suite on worlds of threads that `join` makes: as two nodes of two PEs, and with
/// 2 and 3 PEs that map only themselves. Panics at the first wrong byte.
#[cfg(feature = "cpu")]
pub fn check_backend(
    join: impl Fn(std::sync::Arc<dyn oxshmem::Bootstrap>, oxshmem::Settings) -> Result<World> + Sync,
) -> Result<()> {
    let layouts: [(&[usize], _); 3] =
        [(&[0, 1], Scope::Thread), (&[0, 1, 2], Scope::Wave(32)), (&[0, 0, 1, 1], Scope::Thread)];
    for (nodes, scope) in layouts {
        let programs = programs(&format!("{nodes:?}"), nodes.len(), |_| true);
        World::threads_on(
            oxshmem_bootstrap::threads_on_nodes(nodes)?,
            |bootstrap| join(bootstrap, crate::settings()),
            |world| {
                scope.run(&world, &programs)?;
                scope.run_random(&world, 3)?;
                world.finalize()
            },
        )?;
    }
    Ok(())
}

/// Twenty differently seeded programs of one case, for 3 PEs.
pub fn repeated(case: &str) -> Vec<(&'static str, Program)> {
    (0..20).flat_map(|run| programs(&run.to_string(), 3, |name| name == case)).collect()
}

/// Runs `programs` by one thread and leaves their fences out, to show that the suite then fails.
pub fn run_without_fences(
    world: &World,
    context: &Context<impl Transport>,
    programs: &[(&str, Program)],
) -> Result<()> {
    on_host(world, programs, |arena, teams, steps| {
        let unfenced: Vec<_> =
            steps.iter().copied().filter(|it| !matches!(it, Step::Fence)).collect();
        // SAFETY: programs keep to their arena, and every PE runs its part.
        unsafe { Machine { context, group: Thread, arena, teams }.run(&unfenced) }
    })
}

impl Scope {
    /// Runs this PE's part of each program, and checks it. Collective.
    #[cfg(feature = "cpu")]
    pub fn run(self, world: &World, programs: &[(&str, Program)]) -> Result<()> {
        self.run_over(world, world.raw(), programs)
    }

    /// As `run`, over another transport than the world's.
    pub fn run_over(
        self,
        world: &World,
        context: &Context<impl Transport>,
        programs: &[(&str, Program)],
    ) -> Result<()> {
        on_host(world, programs, |arena, teams, steps| self.run_steps(context, arena, teams, steps))
    }

    /// Runs `count` random programs, with several threads on each PE. Collective.
    #[cfg(feature = "cpu")]
    pub fn run_random(self, world: &World, count: u64) -> Result<()> {
        self.run_random_over(world, world.raw(), count)
    }

    /// As `run_random`, over another transport than the world's.
    pub fn run_random_over(
        self,
        world: &World,
        context: &Context<impl Transport + Sync>,
        count: u64,
    ) -> Result<()> {
        (0..count).try_for_each(|seed| {
            let name = format!("random program {seed}");
            let program = (&*name, Program::new(cases::RANDOM, world.n_pes(), seed));
            on_host_threads(world, &[program], |arena, teams, steps| {
                self.run_steps(context, arena, teams, steps)
            })
        })
    }

    fn run_steps(
        self,
        context: &Context<impl Transport>,
        arena: Sym<u8>,
        teams: &[Team],
        steps: &[Step],
    ) -> Result<(), Fault> {
        let seed = context.my_pe().into();
        macro_rules! run {
            ($group:expr) => {
                // SAFETY: programs keep to their arena, and every lane of every PE runs its part.
                unsafe { Machine { context, group: $group, arena, teams }.run(steps) }
            };
        }
        match self {
            Self::Thread => run!(Thread),
            Self::Wave(lanes) => {
                on_lanes::<false, _>(lanes, seed, &|lane| run!(lane)).into_iter().collect()
            }
            Self::Workgroup(lanes) => {
                on_lanes::<true, _>(lanes, seed, &|lane| run!(lane)).into_iter().collect()
            }
        }
    }
}
