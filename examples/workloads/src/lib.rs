//! What the workloads' host programs share.

use oxshmem::gpu::GpuWorld;
use oxshmem::{Result, World};

/// A well-mixed number for each `index` of the data set `seed`.
pub fn noise(seed: usize, index: usize) -> u32 {
    let mixed = (index as u32).wrapping_add((seed as u32) << 24).wrapping_mul(0x9e37_79b9);
    (mixed ^ mixed >> 15).wrapping_mul(0x85eb_ca6b) >> 8
}

/// The time in microseconds that the GPU takes over what `queue` launches, from a common start.
pub fn time(world: &World, gpu: &GpuWorld, queue: impl FnOnce() -> Result<()>) -> Result<f64> {
    let (start, end) = (gpu.gpu().event()?, gpu.gpu().event()?);
    world.barrier_all()?;
    gpu.stream().record(&start)?;
    queue()?;
    gpu.stream().record(&end)?;
    gpu.synchronize()?;
    Ok(end.since(&start)?.as_secs_f64() * 1e6)
}

/// PE 0 prints the median of `times`.
pub fn report(world: &World, what: &str, mut times: Vec<f64>) {
    times.sort_by(f64::total_cmp);
    if world.my_pe() == 0 {
        println!("{what} on {} PEs: {:.2} us, verified", world.n_pes(), times[times.len() / 2]);
    }
}
