//! The parts that PEs play.

use std::fs::{self, File};
use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{env, process, thread};

use oxshmem::{Bootstrap, Cmp, Result, Settings, SignalOp, Sum, World};
use rustix::process::{Resource, Rlimit, Signal, getpid, getrlimit, kill_process, setrlimit};

/// The number of moments in a cycle of [`work`] at which a PE can be doomed.
pub const STEPS: usize = 9;

fn say(line: impl std::fmt::Display) {
    std::io::stderr().write_all(format!("{line}\n").as_bytes()).unwrap();
}

fn number(variable: &str) -> Option<usize> {
    env::var(variable).ok()?.parse().ok()
}

fn die() {
    say(format_args!("dying at {}", SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros()));
    kill_process(getpid(), Signal::KILL).unwrap();
}

fn join() -> Result<Arc<dyn Bootstrap>> {
    let options = Settings::from_env()?.bootstrap_options();
    let Ok(id) = env::var("ID") else { return Ok(oxshmem_bootstrap::from_env_with(&options)?) };
    let id = oxshmem_bootstrap::UniqueId::from_bytes(fs::read(id).unwrap().try_into().unwrap());
    Ok(oxshmem_bootstrap::join(&id, number("RANK").unwrap(), number("SIZE").unwrap(), &options)?)
}

fn init() -> Result<World> {
    World::new(join()?, Settings::from_env()?)
}

fn rank() -> usize {
    ["RANK", "OXSHMEM_PE", "PMIX_RANK"].into_iter().find_map(number).unwrap()
}

#[test]
#[ignore = "not a test: the program that the tests run as a PE"]
fn main() {
    let Ok(role) = env::var("ROLE") else { return };
    say(format_args!("process {}", process::id()));
    let Err(error) = play(&role) else { process::exit(0) };
    // One write, since `mpirun` may kill this PE at any moment.
    let lost = error.lost_pe().map(|pe| format!("lost {pe}\n")).unwrap_or_default();
    say(format_args!("{lost}error: {error}"));
    process::exit(1);
}

fn play(role: &str) -> Result<()> {
    match role {
        "doomed" => return doomed(),
        "slow again" => return slow_again(),
        "cycles" => return cycles(),
        "no descriptors" => return without_descriptors(),
        "late" if rank() == 1 => thread::sleep(Duration::MAX),
        _ => {}
    }
    let world = init()?;
    let (me, flag) = (world.my_pe(), world.alloc::<i32>(1)?);
    match role {
        "work" => work(&world, &mut || {})?,
        "survive" => return survive(world),
        "exhaust" => exhaust(&world)?,
        "leave" if me == 1 => return Ok(()),
        "leave" => _ = world.wait_until(flag.at(0)?, Cmp::Le, -5)?,
        "finalize" if me != 1 => _ = world.wait_until(flag.at(0)?, Cmp::Le, -5)?,
        "finalize afar" if me == 2 => _ = world.wait_until(flag.at(0)?, Cmp::Le, -5)?,
        "leave locked" if me == 1 => {
            std::mem::forget(world.lock()?.acquire()?);
            return world.barrier_all();
        }
        "leave locked" => {
            let lock = world.lock()?;
            world.barrier_all()?;
            drop(lock.acquire()?);
        }
        "skip a team" => {
            let team = world.team().split_strided(0, 1, 2)?;
            team.filter(|_| me == 0).map_or(Ok(()), |team| team.barrier())?;
        }
        "answered by a thread" if me == 0 => thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(Duration::from_millis(2500));
                world.atomic_set(flag.at(0)?, 1, 0)
            });
            world.wait_until(flag.at(0)?, Cmp::Eq, 1).map(drop)
        })?,
        "answered by a third" if me == 0 => _ = world.wait_until(flag.at(0)?, Cmp::Eq, 1)?,
        "answered by a third" if me == 2 => {
            thread::sleep(Duration::from_millis(1500));
            world.atomic_set(flag.at(0)?, 1, 0)?;
        }
        "stuck" if me == 1 => thread::sleep(Duration::MAX),
        "stuck" if me == 2 => _ = world.wait_until(flag.at(0)?, Cmp::Gt, 41)?,
        "stuck" => world.barrier_all()?,
        "slow" if me == 1 => thread::sleep(Duration::from_millis(1500)),
        "poll" if me == 1 => die(),
        "poll" => while !world.test(flag.at(0)?, Cmp::Eq, 1)? {},
        "two roots" | "no root" | "skip a broadcast" => return broadcast_amiss(role, world),
        "other counts" => {
            let array = world.alloc::<u32>(9)?;
            let part = array.slice(..3 + me)?;
            world.team().reduce(Sum, part, part)?;
        }
        _ => {}
    }
    world.finalize()
}

/// The last call of a team that outlives the finalize is a short broadcast, and is wrong.
fn broadcast_amiss(role: &str, world: World) -> Result<()> {
    let (me, word) = (world.my_pe(), world.alloc::<u64>(1)?);
    let team = world.team().split_strided(0, 1, world.n_pes())?.unwrap();
    // The first meetings of a team wait for everyone.
    (0..16).try_for_each(|_| team.sync())?;
    match role {
        "two roots" => team.broadcast(&word, &word, me.min(1))?,
        "no root" => team.broadcast(&word, &word, (me + 1) % world.n_pes())?,
        _ if me != 1 => team.broadcast(&word, &word, 0)?,
        _ => {}
    }
    world.finalize()
}

/// A little of everything, checked. `step` is called between its parts.
fn work(world: &World, step: &mut dyn FnMut()) -> Result<()> {
    let (me, n_pes) = (world.my_pe(), world.n_pes());
    let (next, previous) = ((me + 1) % n_pes, (me + n_pes - 1) % n_pes);
    let (data, words, lock) =
        (world.alloc::<usize>(20_000)?, world.alloc::<u64>(2)?, world.lock()?);
    step();
    world.put_signal(&data, &vec![me; data.len()], words.at(0)?, SignalOp::Set, 1, next)?;
    world.wait_until(words.at(0)?, Cmp::Eq, 1)?;
    assert!(data.to_vec().iter().all(|&sender| sender == previous));
    step();
    for _ in 0..3 {
        let _held = lock.acquire()?;
        world.p(words.at(1)?, world.g(words.at(1)?, 0)? + 1, 0)?;
    }
    step();
    world.barrier_all()?;
    assert_eq!(world.atomic_fetch(words.at(1)?, 0)?, 3 * n_pes as u64);
    step();
    world.team().reduce(Sum, &data, &data)?;
    assert!(data.to_vec().iter().all(|&sum| sum == n_pes * (n_pes - 1) / 2));
    step();
    let (row, column) = world.team().split_2d(2)?;
    row.barrier().and(column.barrier())
}

/// Makes and ends worlds until `VICTIM` dies, `DELAY` microseconds after its `STEP`.
fn doomed() -> Result<()> {
    let mut steps_left = number("STEP").filter(|_| number("VICTIM") == Some(rank()));
    let mut step = || {
        if steps_left == Some(0) {
            thread::spawn(|| {
                thread::sleep(Duration::from_micros(number("DELAY").unwrap() as u64));
                die();
            });
        }
        steps_left = steps_left.and_then(|left| left.checked_sub(1));
    };
    step();
    let job = join()?;
    loop {
        step();
        let world = World::new(job.clone(), Settings::from_env()?)?;
        step();
        work(&world, &mut step)?;
        step();
        world.finalize()?;
        step();
    }
}

/// PE 0 dies, and then the PE that was 2. The others go on each time.
fn survive(mut world: World) -> Result<()> {
    let first_number = world.my_pe();
    let mut members: Vec<_> = (0..world.n_pes()).collect();
    for victim in [0, 2] {
        let kept = world.alloc_from(&[first_number])?;
        world.barrier_all()?;
        if first_number == victim {
            thread::sleep(Duration::from_millis(50));
            die();
        }
        let lost = work(&world, &mut || {}).unwrap_err().lost_pe().unwrap();
        assert_eq!(members.remove(lost), victim);
        let regrouped = world.regroup(Duration::from_secs(60))?;
        assert!(
            regrouped.survivors.iter().copied().eq((0..world.n_pes()).filter(|&pe| pe != lost))
        );
        assert_eq!(kept.to_vec(), [first_number]);
        world = regrouped.world;
        work(&world, &mut || {})?;
    }
    say(format_args!("survivor {first_number} is PE {} of {}", world.my_pe(), world.n_pes()));
    world.finalize()
}

/// PE 2 is late to finalize, so the others are leaving. In the next world it waits for them.
fn slow_again() -> Result<()> {
    let job = join()?;
    for late in [2, 0] {
        let world = World::new(job.clone(), Settings::from_env()?)?;
        if world.my_pe() == late {
            thread::sleep(Duration::from_secs(1));
        }
        if late == 0 {
            world.barrier_all()?;
        }
        world.finalize()?;
    }
    Ok(())
}

fn status_field(name: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    status.split_whitespace().skip_while(|&word| word != name).nth(1).unwrap().parse().unwrap()
}

/// Prints its descriptors, mappings, threads and resident KiB, early and after `CYCLES` more.
fn cycles() -> Result<()> {
    let job = join()?;
    for count in [20, number("CYCLES").unwrap()] {
        for _ in 0..count {
            let world = World::new(job.clone(), Settings::from_env()?)?;
            let word = world.alloc::<u32>(1)?;
            world.atomic_add(word.at(0)?, 1, 0)?;
            world.finalize()?;
        }
        let descriptors = fs::read_dir("/proc/self/fd").unwrap().count();
        let mappings = fs::read_to_string("/proc/self/maps").unwrap().lines().count();
        let [threads, memory] = ["Threads:", "VmRSS:"].map(status_field);
        say(format_args!("usage {} {descriptors} {mappings} {threads} {memory}", job.rank()));
    }
    Ok(())
}

/// Asks for 1 GiB, which it does not have, and then for less.
fn exhaust(world: &World) -> Result<()> {
    say(format_args!("refused: {}", world.alloc::<u8>(1 << 30).err().unwrap()));
    work(world, &mut || {})
}

/// PE 1 has no descriptor left, first for a world and then for its heap to grow.
fn without_descriptors() -> Result<()> {
    let job = join()?;
    setrlimit(Resource::Nofile, Rlimit { current: Some(64), ..getrlimit(Resource::Nofile) })
        .unwrap();
    let hoard = || -> Vec<_> {
        std::iter::from_fn(|| File::open("/").ok().filter(|_| job.rank() == 1)).collect()
    };
    let all = hoard();
    say(format_args!(
        "no world: {}",
        World::new(job.clone(), Settings::from_env()?).err().unwrap()
    ));
    drop(all);
    let world = World::new(job.clone(), Settings::from_env()?)?;
    let all = hoard();
    say(format_args!("no growth: {}", world.alloc::<u8>(1).err().unwrap()));
    drop(all);
    work(&world, &mut || {})?;
    world.finalize()
}
