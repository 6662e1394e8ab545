//! Making, using and dropping teams.

use oxshmem::raw::RawTeam;
use oxshmem::raw::core::{ADOPTED_SETS, Thread};
use oxshmem::{MAX_TEAMS, Result, Sum, Team, World};

use crate::{job, message};

fn members(world: &World, team: &Team) -> Vec<usize> {
    (0..team.size()).map(|rank| team.translate(rank, world.team()).unwrap()).collect()
}

#[test]
fn splits_nest_and_run_backwards() {
    job(8, |world| {
        let Some(odd) = world.team().split_strided(7, -2, 4)? else {
            assert_eq!(world.my_pe() % 2, 0);
            return world.finalize();
        };
        assert_eq!(members(&world, &odd), [7, 5, 3, 1]);
        assert_eq!(world.team().translate(2, &odd), None);
        let inner = odd.split_strided(1, 2, 2)?;
        assert_eq!(
            inner.map(|team| members(&world, &team)),
            [5, 1].contains(&world.my_pe()).then(|| vec![5, 1])
        );
        world.finalize()
    })
    .unwrap();
}

#[test]
fn a_grid_may_have_a_short_last_row() {
    let grids = job(5, |world| {
        let (row, column) = world.team().split_2d(3)?;
        Ok((members(&world, &row), members(&world, &column)))
    })
    .unwrap();
    assert_eq!(grids[1], (vec![0, 1, 2], vec![1, 4]));
    assert_eq!(grids[2], (vec![0, 1, 2], vec![2]));
    assert_eq!(grids[3], (vec![3, 4], vec![0, 3]));
}

#[test]
fn a_team_context_counts_in_ranks() {
    job(3, |world| {
        let array = world.alloc::<usize>(1)?;
        let context = world.team().split_strided(2, -1, 3)?.unwrap().context()?;
        context.p(array.at(0)?, context.my_pe(), context.my_pe())?;
        context.quiet()?;
        assert_eq!(array.to_vec(), [2 - world.my_pe()]);
        world.finalize()
    })
    .unwrap();
}

#[test]
fn impossible_and_overlapping_splits_fail_on_every_pe() {
    job(4, |world| {
        let team = world.team();
        for (start, stride, size) in
            [(0, 1, 5), (4, 1, 1), (1, -1, 3), (0, 0, 2), (0, 1, 0), (0, isize::MAX, 3)]
        {
            assert!(
                message(team.split_strided(start, stride, size).map(drop))
                    .contains("not distinct ranks")
            );
        }
        assert!(team.split_2d(0).is_err());
        let overlapping = team.split_strided(world.my_pe().min(2), 1, 2).map(drop);
        assert!(message(overlapping).contains("teams that overlap"));
        world.finalize()
    })
    .unwrap();
}

#[test]
fn teams_run_out_and_dropped_ones_come_back_clean() {
    job(2, |world| {
        let array = world.alloc::<u32>(1)?;
        let split = || world.team().split_strided(0, 1, 2).map(Option::unwrap);
        let mut teams = (2..MAX_TEAMS).map(|_| split()).collect::<Result<Vec<_>>>()?;
        assert_eq!(
            message(split().map(drop)),
            format!("a PE cannot be in more than {MAX_TEAMS} teams at once")
        );
        for round in 1..5 {
            teams.pop();
            teams.push(split()?);
            array.write(&[round])?;
            teams.last().unwrap().reduce(Sum, &array, &array)?;
            assert_eq!(array.to_vec(), [2 * round]);
        }
        world.finalize()
    })
    .unwrap();
}

#[test]
fn threads_split_and_use_their_own_teams_at_once() {
    job(2, |world| {
        let work = (0..3)
            .map(|_| Ok((world.team().split_strided(0, 1, 2)?.unwrap(), world.alloc::<usize>(1)?)));
        let work = work.collect::<Result<Vec<_>>>()?;
        std::thread::scope(|scope| {
            for (thread, (parent, array)) in work.iter().enumerate() {
                scope.spawn(move || {
                    for round in 0..30 {
                        let team = parent.split_strided(0, 1, 2).unwrap().unwrap();
                        array.write(&[100 * thread + round]).unwrap();
                        team.reduce(Sum, array, array).unwrap();
                        assert_eq!(array.to_vec(), [2 * (100 * thread + round)]);
                    }
                });
            }
        });
        world.finalize()
    })
    .unwrap();
}

#[test]
fn active_sets_get_channels_until_a_member_has_none() {
    job(3, |world| {
        let (me, values) = (world.my_pe() as u32, world.alloc::<u32>(1)?);
        let sync_arrays = world.alloc_from(&[u32::MAX; 8])?;
        let mut adopted = [0; 2];
        for first in [0; 40].into_iter().chain([1; 40]) {
            let members = world.team().raw().members().subset(first, 1, 2).unwrap();
            let Some(rank) = members.rank_of(me) else { continue };
            let sync_array = world.sym(&sync_arrays)?.add(4 * first as usize);
            let set = RawTeam::over_sync_array(members, rank, sync_array, &mut [][..]);
            // SAFETY: both members make each call, and are mapped, so they need no work area.
            unsafe {
                let Some(team) = world.adopt_active_set(&set)? else { continue };
                values.write(&[me + 10])?;
                let value = world.sym(&values)?;
                world.raw().reduce(Thread, &team, Sum, value, value, 1)?;
            }
            assert_eq!(values.to_vec(), [21 + 2 * first as u32]);
            adopted[first as usize] += 1;
        }
        world.barrier_all()?;
        let rest = ADOPTED_SETS - 40;
        assert_eq!(adopted, [[40, 0], [40, rest], [0, rest]][me as usize]);
        assert_eq!(sync_arrays.to_vec(), [u32::MAX; 8]);
        world.finalize()
    })
    .unwrap();
}
