//! Jacobi's iteration on a cylinder, in one kernel that exchanges its own halos.
//!
//! ```sh
//! cargo build --release -p oxshmem-workloads --features cuda
//! oxshmem run -n 8 target/release/jacobi
//! ```

use anyhow::ensure;
use oxshmem::World;
use oxshmem::gpu::Shape;
use oxshmem_workload_kernels::jacobi::{ROWS, STRIP, WIDTH};
use oxshmem_workloads::{noise, report, time};

const KERNELS: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/kernels.rs"));
/// It is even, so the result is in each strip's first copy.
const ITERATIONS: u64 = 400;
const LANES: u32 = 1024;
const MOST_STRIPS: u32 = 16;

/// The same sums in the same order, on the whole grid.
fn solve_serially(mut grid: Vec<f32>) -> Vec<f32> {
    let (height, mut next) = (grid.len() / WIDTH, grid.clone());
    for _ in 0..ITERATIONS {
        for (row, new) in next.chunks_mut(WIDTH).enumerate() {
            let [up, own, down] =
                [height - 1, 0, 1].map(|step| &grid[(row + step) % height * WIDTH..][..WIDTH]);
            for x in 1..WIDTH - 1 {
                new[x] = 0.25 * (up[x] + down[x] + own[x - 1] + own[x + 1]);
            }
        }
        std::mem::swap(&mut grid, &mut next);
    }
    grid
}

fn main() -> anyhow::Result<()> {
    let world = World::init()?;
    let (me, gpu) = (world.my_pe(), world.gpu()?);
    // SAFETY: the build script made the code.
    let kernel = unsafe { gpu.load(KERNELS)? }.function("jacobi")?;
    let shape = Shape::new(MOST_STRIPS.min(gpu.share_of_blocks(&kernel, LANES, 0)?), LANES);
    let strips = shape.grid[0] as usize;

    let cells = world.n_pes() * strips * ROWS * WIDTH;
    let start: Vec<f32> = (0..cells).map(|cell| (noise(0, cell) % 1000) as f32).collect();
    let first_cell = |strip: usize| (me * strips + strip) * ROWS * WIDTH;
    // Each strip twice over, with the rows above and below it.
    let own_cell =
        |index| (first_cell(index / (2 * STRIP)) + cells - WIDTH + index % STRIP) % cells;
    let own_start: Vec<f32> = (0..strips * 2 * STRIP).map(|index| start[own_cell(index)]).collect();
    let solution = solve_serially(start);

    let mut times = Vec::new();
    for _ in 0..7 {
        let (grid, ready) = (gpu.alloc_from(&own_start)?, gpu.alloc::<u64>(2 * strips)?);
        let arguments = (gpu.device(), grid.sym(), ready.sym(), ITERATIONS);
        // SAFETY: these are the kernel's parameters, and `time` waits for it to end.
        let solve = || unsafe { gpu.launch(&kernel, shape, arguments) };
        times.push(time(&world, &gpu, solve)? / ITERATIONS as f64);
        for (strip, found) in grid.to_vec()?.chunks(2 * STRIP).enumerate() {
            let expected = &solution[first_cell(strip)..][..ROWS * WIDTH];
            ensure!(found[WIDTH..STRIP - WIDTH] == *expected, "PE {me} has a wrong strip {strip}");
        }
    }
    report(&world, "jacobi", times);
    Ok(world.finalize()?)
}
