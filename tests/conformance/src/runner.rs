//! What every runner needs: teams, an arena, a time limit.

use std::time::Duration;

use oxshmem::raw::RawTeam;
use oxshmem::{Result, Settings, Team, World};
use oxshmem_core::{Fault, Sym};
use oxshmem_test_kernels::Step;

use crate::Program;
use crate::program::{STRANDS, SYNC_ARRAY_BYTES};

/// Settings under which no wait, on the host or in a kernel, can hang a test.
pub fn settings() -> Settings {
    let mut settings = Settings::default();
    settings.timeout = Some(Duration::from_secs(60));
    settings
}

/// The teams that programs use, besides the world.
pub struct Stage {
    /// The even PEs, or the odd ones.
    pub same_parity: Team,
    /// All PEs, backwards.
    pub reversed: Team,
}

impl Stage {
    /// Splits the world. Collective.
    pub fn new(world: &World) -> Result<Self> {
        Self::within(world.team())
    }

    fn within(everyone: &Team) -> Result<Self> {
        let (me, n_pes) = (everyone.rank(), everyone.size());
        let split = |start, stride, size| {
            everyone.split_strided(start, stride, size).map(|team| team.expect("a member"))
        };
        Ok(Self {
            same_parity: split(me % 2, 2, (n_pes - me % 2).div_ceil(2))?,
            reversed: split(n_pes - 1, -1, n_pes)?,
        })
    }

    /// Calls `run` with the teams that steps name, whose active set meets at `sync_array`.
    fn with_teams<R>(
        &self,
        everyone: &Team,
        sync_array: Sym<u8>,
        run: impl FnOnce(&[RawTeam]) -> R,
    ) -> R {
        let mut work = vec![0u128; 200];
        let first = usize::from(everyone.size() > 1);
        let members =
            everyone.raw().members().subset(first as i64, 1, (everyone.size() - first) as i64);
        // A PE that is not in the active set never uses it.
        let (members, rank) =
            (members.expect("a subset"), everyone.rank().saturating_sub(first) as u32);
        let work: &mut [u8] = bytemuck::cast_slice_mut(&mut work);
        let active_set = RawTeam::over_sync_array(members, rank, sync_array.cast(), work);
        run(&[*everyone.raw(), *self.same_parity.raw(), *self.reversed.raw(), active_set])
    }
}

/// Runs this PE's part of each program in the host heap, through `run`, and checks it. Collective.
pub fn on_host(
    world: &World,
    programs: &[(&str, Program)],
    run: impl Fn(Sym<u8>, &[RawTeam], &[Step]) -> Result<(), Fault>,
) -> Result<()> {
    let (stage, me) = (Stage::new(world)?, world.my_pe());
    for (name, program) in programs {
        let arena = world.alloc_from(program.arena(me))?;
        let start = world.sym(&arena)?;
        stage.with_teams(world.team(), start, |teams| run(start, teams, program.steps(me)))?;
        program.check(name, me, &arena.to_vec());
    }
    Ok(())
}

/// As [`on_host`], with a thread for each strand. The threads make their teams side by side too.
pub fn on_host_threads(
    world: &World,
    programs: &[(&str, Program)],
    run: impl Fn(Sym<u8>, &[RawTeam], &[Step]) -> Result<(), Fault> + Sync,
) -> Result<()> {
    let copy_of_world = |_| Ok(world.team().split_strided(0, 1, world.n_pes())?.expect("a member"));
    let parents = (0..STRANDS).map(copy_of_world).collect::<Result<Vec<_>>>()?;
    for (name, program) in programs {
        let arena = world.alloc_from(program.arena(world.my_pe()))?;
        let (start, (strands, rest)) = (world.sym(&arena)?, program.strands(world.my_pe()));
        let run_strand = &|index: usize, steps| -> Result<()> {
            let (everyone, sync_array) = (&parents[index], start.add(index * SYNC_ARRAY_BYTES));
            let stage = Stage::within(everyone)?;
            Ok(stage.with_teams(everyone, sync_array, |teams| run(start, teams, steps))?)
        };
        std::thread::scope(|scope| {
            let spawn = |(index, steps)| scope.spawn(move || run_strand(index, steps));
            let threads: Vec<_> = strands.into_iter().enumerate().map(spawn).collect();
            threads.into_iter().try_for_each(|thread| thread.join().expect("no strand panics"))
        })?;
        run_strand(0, rest)?;
        program.check(name, world.my_pe(), &arena.to_vec());
    }
    Ok(())
}
