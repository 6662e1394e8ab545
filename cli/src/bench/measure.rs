//! Times a case in batches, and verifies what it moved.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use anyhow::ensure;
use oxshmem::{Max, Result, World};

use super::case::{Case, MOST_MESSAGE_BYTES, Pattern};

/// A batch grows until it lasts about this long.
const BATCH: Duration = Duration::from_millis(5);
const BATCHES: usize = 9;
/// A slow case stops after this much time in batches, if it has three.
const PATIENCE: Duration = Duration::from_millis(100);

/// Latency depends on which part of the cache an address falls in, so the batches of a small case
/// each work at another place in the buffers.
const PLACE_STEP: usize = 33 << 10;
const SMALL_BYTES: usize = 64 << 10;
/// The room that the buffers need for that, in bytes.
pub const PLACES_BYTES: usize = BATCHES * PLACE_STEP;

/// The slots of messages, in words: one for each place.
pub const SLOTS_WORDS: usize = PLACES_BYTES / 8 + oxshmem::message_words(MOST_MESSAGE_BYTES);

/// The flag before those of a batch of messages, which no earlier batch has used.
pub fn flag_before(case: Case, iterations: u64) -> u32 {
    static SENT: AtomicU32 = AtomicU32::new(0);
    SENT.fetch_add(if case == Case::Message { iterations as u32 } else { 0 }, Relaxed)
}

/// A source, a destination and words of symmetric memory, and a way to run cases on them. `place`
/// is an offset in bytes into each.
pub trait Rig {
    /// What the report calls the processor.
    fn processor(&self) -> String;
    fn write_source(&self, place: usize, bytes: &[u8]) -> Result<()>;
    fn read_dest(&self, place: usize, bytes: &mut [u8]) -> Result<()>;
    /// Returns the word, and makes it zero.
    fn take_word(&self, place: usize) -> Result<u64>;
    /// Makes this PE's calls, and returns how long they took.
    fn time(&self, place: usize, case: Case, bytes: usize, iterations: u64) -> Result<Duration>;
}

/// The time of one operation: the median over batches of the slowest PE's. Collective.
pub fn median_ns(world: &World, rig: &dyn Rig, case: Case, bytes: usize) -> anyhow::Result<f64> {
    let (me, n_pes) = (world.my_pe(), world.n_pes());
    let slowest_ns = world.alloc::<u64>(1)?;
    let run_batch = |place: usize, iterations: u64| {
        world.barrier_all()?;
        let calls = me < case.callers(n_pes);
        let time = if calls { rig.time(place, case, bytes, iterations)? } else { Duration::ZERO };
        world.quiet()?;
        slowest_ns.write(&[time.as_nanos() as u64])?;
        world.team().reduce(Max, &slowest_ns, &slowest_ns)?;
        let word = rig.take_word(place)?;
        ensure!(word == case.expected_word(me, iterations), "PE {me} has a wrong signal or count");
        Ok(Duration::from_nanos(slowest_ns.at(0)?.load().max(1)))
    };

    let (mut iterations, mut samples) = (1, Vec::new());
    for round in 0..if bytes <= SMALL_BYTES { BATCHES } else { 1 } {
        let (place, pattern) = (round * PLACE_STEP, Pattern::fresh());
        rig.write_source(place, &pattern.source(me, 0, case.room(bytes, n_pes)))?;
        run_batch(place, 1)?;
        let is_enough = |samples: &[Duration]| match samples.len() {
            count if bytes <= SMALL_BYTES => count > round,
            count => {
                count == BATCHES || (count >= 3 && samples.iter().sum::<Duration>() > PATIENCE)
            }
        };
        while !is_enough(&samples) {
            let time = run_batch(place, iterations)?;
            if samples.is_empty() && time < BATCH / 2 {
                iterations = (iterations as f64 * BATCH.div_duration_f64(time).min(16.0)) as u64;
            } else {
                samples.push(time);
            }
        }
        let expected = case.expected_dest(pattern, me, n_pes, bytes);
        let mut received = vec![0; expected.len()];
        rig.read_dest(place, &mut received)?;
        ensure!(received == expected, "PE {me} has wrong data");
    }

    samples.sort();
    let operations =
        if matches!(case, Case::PutSignal | Case::Message) { 2 * iterations } else { iterations };
    Ok(samples[samples.len() / 2].as_nanos() as f64 / operations as f64)
}
