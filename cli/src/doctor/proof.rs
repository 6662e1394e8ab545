//! The test itself: every kind of operation, with every result checked.

use std::fmt;

use anyhow::{Result, ensure};
use oxshmem::gpu::GpuWorld;
use oxshmem::{Cmp, Error, SignalOp, Sum, World};

use super::plan::{Test, Way};

/// Inline, odd, and longer than both a bounce buffer and a step of the heap's growth.
const SIZES: [usize; 3] = [8, 1001, (5 << 20) + 3];
const ADDS: u64 = 50;

/// How a test ended.
#[derive(Clone)]
pub enum Verdict {
    /// With what it ran on.
    Passed(String),
    Failed(String),
    Missing(String),
}

impl Verdict {
    /// The verdict that was printed as `line`.
    pub fn read(line: &str) -> Option<Self> {
        let (word, rest) = line.split_once(' ')?;
        let rest = rest.trim().to_owned();
        match word {
            "passed" => Some(Self::Passed(rest)),
            "FAILED" => Some(Self::Failed(rest)),
            "missing" => Some(Self::Missing(rest)),
            _ => None,
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Passed(on) => write!(f, "passed  {on}"),
            Self::Failed(why) => write!(f, "FAILED  {why}"),
            Self::Missing(why) => write!(f, "missing {why}"),
        }
    }
}

/// Runs `test` as a PE of `world`, which has its settings.
pub fn of(test: Test, world: oxshmem::Result<World>) -> Verdict {
    let run = || {
        let world = world?;
        let verdict = match test.heap.map(|_| world.gpu()) {
            None => on_host(&world).map(|()| Verdict::Passed(world.route_description()))?,
            Some(Err(Error::NoHeap { reason, .. })) => Verdict::Missing(reason),
            Some(gpu) => {
                let gpu = gpu?;
                match lack_of_engines(&gpu).filter(|_| test.way == Way::Sdma) {
                    Some(why) => {
                        Verdict::Missing(format!("there are no copy engines because of {why}"))
                    }
                    None => on_gpu(&world, &gpu)?,
                }
            }
        };
        world.finalize()?;
        anyhow::Ok(verdict)
    };
    run().unwrap_or_else(|error| Verdict::Failed(error.to_string()))
}

/// Why SDMA has fallen back to loads and stores, which would prove nothing of it.
fn lack_of_engines(_gpu: &GpuWorld) -> Option<&str> {
    cfg_select! {
        feature = "sdma" => _gpu.why_no_copy_engines(),
        _ => None,
    }
}

fn pattern(pe: usize, bytes: usize) -> Vec<u8> {
    let mut pattern = vec![0; bytes];
    fastrand::Rng::with_seed((pe * bytes) as u64 + 1).fill(&mut pattern);
    pattern
}

/// This PE, the one that it sends to, and the one that it receives from.
fn neighbours(world: &World) -> [usize; 3] {
    [0, 1, world.n_pes() - 1].map(|step| (world.my_pe() + step) % world.n_pes())
}

fn on_host(world: &World) -> Result<()> {
    let ([me, next, previous], n_pes) = (neighbours(world), world.n_pes() as u64);
    let (words, halves) = (world.alloc::<u64>(2)?, world.alloc::<u32>(2)?);
    for (round, bytes) in (1..).zip(SIZES) {
        let (inbox, mine) = (world.alloc::<u8>(bytes)?, pattern(me, bytes));
        world.put_signal(&inbox, &mine, words.at(0)?, SignalOp::Add, 1, next)?;
        world.wait_until(words.at(0)?, Cmp::Eq, round)?;
        ensure!(inbox.to_vec() == pattern(previous, bytes), "a put of {bytes} bytes was wrong");
        world.barrier_all()?;
        let mut fetched = vec![0; bytes];
        world.get(&mut fetched, &inbox, next)?;
        ensure!(fetched == mine, "a get of {bytes} bytes was wrong");
        world.barrier_all()?;
    }

    // PE 0's own updates race with the others', which may come by another route.
    let tickets = world.alloc::<u64>(1)?;
    for _ in 0..ADDS {
        let ticket = world.atomic_fetch_add(words.at(1)?, 1, 0)?;
        tickets.write(&[tickets.at(0)?.load() + ticket])?;
        world.atomic_add(halves.at(me % 2)?, 1, 0)?;
    }
    world.barrier_all()?;
    world.team().reduce(Sum, &tickets, &tickets)?;
    let mut counts = [0; 2];
    world.get(&mut counts, &halves, 0)?;
    let expected = [n_pes.div_ceil(2), n_pes / 2].map(|pes| (pes * ADDS) as u32);
    ensure!(counts == expected, "32-bit atomic adds gave {counts:?}, not {expected:?}");
    ensure!(tickets.at(0)?.load() == (0..n_pes * ADDS).sum::<u64>(), "fetch-adds were not atomic");
    Ok(())
}

/// Stream calls are the library's own kernels, which take the route that a user's would.
fn on_gpu(world: &World, gpu: &GpuWorld) -> Result<Verdict> {
    let ([me, next, previous], n_pes) = (neighbours(world), world.n_pes() as u64);
    let (on_stream, host, words) = (gpu.on(gpu.stream()), gpu.host(), gpu.alloc::<u64>(2)?);
    for (round, bytes) in (1..).zip(SIZES) {
        let mine = pattern(me, bytes);
        let (outbox, inbox) = (gpu.alloc_from(&mine)?, gpu.alloc::<u8>(bytes)?);
        let fetched = gpu.alloc::<u8>(bytes)?;
        on_stream.put_signal(inbox.all(), outbox.all(), words.at(0)?, SignalOp::Add, 1, next)?;
        on_stream.wait_until(words.at(0)?, Cmp::Eq, round)?;
        on_stream.barrier(gpu.everyone())?;
        on_stream.get(fetched.all(), inbox.all(), next)?;
        on_stream.barrier(gpu.everyone())?;
        gpu.synchronize()?;
        let theirs = pattern(previous, bytes);
        ensure!(inbox.to_vec()? == theirs, "a stream's put of {bytes} bytes was wrong");
        ensure!(fetched.to_vec()? == mine, "a stream's get of {bytes} bytes was wrong");

        host.put(outbox.all(), &mine, next)?;
        let mut read_back = vec![0; bytes];
        host.get(&mut read_back, outbox.all(), next)?;
        world.barrier_all()?;
        ensure!(outbox.to_vec()? == theirs, "the host's put of {bytes} bytes was wrong");
        ensure!(read_back == mine, "the host's get of {bytes} bytes was wrong");
    }

    let total = gpu.alloc_from(&[me as u64 + 1])?;
    for _ in 0..ADDS {
        on_stream.signal(words.at(1)?, SignalOp::Add, 1, 0)?;
        host.atomic_fetch_add(words.at(1)?, 1, 0)?;
    }
    on_stream.reduce(gpu.everyone(), Sum, total.all(), total.all())?;
    on_stream.barrier(gpu.everyone())?;
    gpu.synchronize()?;
    world.barrier_all()?;
    ensure!(total.to_vec()? == [(1..=n_pes).sum::<u64>()], "a kernel's reduction was wrong");
    let count = host.atomic_fetch(words.at(1)?, 0)?;
    ensure!(count == 2 * n_pes * ADDS, "adds from kernels and the host were not atomic");
    world.barrier_all()?;
    Ok(Verdict::Passed(format!("{}, {}", gpu.gpu().properties().name, gpu.route_description())))
}
