//! The cases on the host, through the safe Rust API.

use std::time::{Duration, Instant};

use oxshmem::{Cmp, Result, SignalOp, Sum, SymSlice, SymVec, World};
use oxshmem_bench_kernels::slot;

use super::case::Case;
use super::measure::{PLACES_BYTES, Rig, SLOTS_WORDS, flag_before};

pub struct Host<'a> {
    world: &'a World,
    dest: SymVec<u8>,
    source: SymVec<u8>,
    word: SymVec<u64>,
    slots: SymVec<u64>,
}

impl<'a> Host<'a> {
    pub fn new(world: &'a World, room: usize) -> Result<Self> {
        Ok(Self {
            world,
            dest: world.alloc(room)?,
            source: world.alloc(room)?,
            word: world.alloc(PLACES_BYTES / 8)?,
            slots: world.alloc(SLOTS_WORDS)?,
        })
    }
}

/// Times `operation` for each iteration from 1.
#[inline(never)]
fn repeat(iterations: u64, mut operation: impl FnMut(u64) -> Result<()>) -> Result<Duration> {
    let start = Instant::now();
    (1..iterations + 1).try_for_each(&mut operation)?;
    Ok(start.elapsed())
}

/// As a parameter, `world` is known not to change, so its fields need no load for each store.
#[inline(never)]
fn store_in_turn(
    world: &World,
    words: SymSlice<'_, u64>,
    peer: usize,
    iterations: u64,
) -> Result<Duration> {
    let start = Instant::now();
    for iteration in 1..iterations + 1 {
        world.p(words.at(slot(iterations, iteration))?, iteration, peer)?;
    }
    Ok(start.elapsed())
}

impl Rig for Host<'_> {
    fn processor(&self) -> String {
        "the host".into()
    }

    fn write_source(&self, place: usize, bytes: &[u8]) -> Result<()> {
        self.source.slice(place..place + bytes.len())?.write(bytes)
    }

    fn read_dest(&self, place: usize, bytes: &mut [u8]) -> Result<()> {
        self.dest.slice(place..place + bytes.len())?.read(bytes)
    }

    fn take_word(&self, place: usize) -> Result<u64> {
        self.world.atomic_swap(self.word.at(place / 8)?, 0, self.world.my_pe())
    }

    fn time(&self, place: usize, case: Case, bytes: usize, iterations: u64) -> Result<Duration> {
        let (world, team, word) = (self.world, self.world.team(), self.word.at(place / 8)?);
        let room = case.room(bytes, world.n_pes());
        let (dest, source) =
            (self.dest.slice(place..place + room)?, self.source.slice(place..place + room)?);
        let peer = usize::from(world.my_pe() == 0);
        match case {
            Case::P => {
                let words = self.word.slice(place / 8..)?;
                store_in_turn(world, words, peer, iterations)
            }
            Case::PQuiet => repeat(iterations, |iteration| {
                world.p(word, iteration, peer).and_then(|()| world.quiet())
            }),
            Case::FetchAdd => {
                repeat(iterations, |iteration| match world.atomic_fetch_add(word, 1, peer)? + 1 {
                    count if count == iteration => Ok(()),
                    // A wrong earlier value spoils the count.
                    _ => world.atomic_add(word, 1, peer),
                })
            }
            Case::PutSignal => {
                let payload = source.to_vec();
                let send = |iteration| {
                    world.put_signal(dest, &payload, word, SignalOp::Set, iteration, peer)
                };
                let receive = |iteration| world.wait_until(word, Cmp::Eq, iteration).map(drop);
                match world.my_pe() {
                    0 => repeat(iterations, |iteration| {
                        send(iteration).and_then(|()| receive(iteration))
                    }),
                    _ => repeat(iterations, |iteration| {
                        receive(iteration).and_then(|()| send(iteration))
                    }),
                }
            }
            Case::Message => {
                let (slot, before) =
                    (self.slots.slice(place / 8..)?, flag_before(case, iterations));
                let (payload, mut received) = (source.to_vec(), vec![0u8; bytes]);
                let time = repeat(iterations, |iteration| {
                    let flag = before + iteration as u32;
                    if peer == 1 {
                        world.send(slot, &payload, flag, peer)?;
                    }
                    world.receive(&mut received, slot, flag)?;
                    if peer == 0 { world.send(slot, &payload, flag, peer) } else { Ok(()) }
                });
                dest.write(&received).and(time)
            }
            Case::Put | Case::PutWave | Case::PutGrid => repeat(iterations, |_| {
                world.put_from(dest, source, peer).and_then(|()| world.quiet())
            }),
            Case::Get => repeat(iterations, |_| world.get_into(dest, source, peer)),
            Case::Barrier => repeat(iterations, |_| world.barrier_all()),
            Case::Broadcast => repeat(iterations, |_| team.broadcast(dest, source, 0)),
            Case::Allreduce => {
                let (dest, source) = (dest.cast::<f32>()?, source.cast()?);
                repeat(iterations, |_| team.reduce(Sum, dest, source))
            }
            Case::Fcollect => {
                let source = source.slice(..bytes)?;
                repeat(iterations, |_| team.fcollect(dest, source))
            }
            Case::Alltoall => repeat(iterations, |_| team.alltoall(dest, source)),
        }
    }
}
