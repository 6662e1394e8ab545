//! A mixture-of-experts layer: tokens go to the PEs of their experts, and the results come back.
//!
//! ```sh
//! cargo build --release -p oxshmem-workloads --features cuda
//! oxshmem run -n 8 target/release/moe
//! ```

use anyhow::ensure;
use clap::Parser;
use oxshmem::gpu::{Function, Shape};
use oxshmem::{World, bf16};
use oxshmem_workload_kernels::moe::{EXPERTS, HIDDEN, Layer, PAIRS, TOKENS, TOP_K, factor};
use oxshmem_workloads::{noise, report, time};

const KERNELS: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/kernels.rs"));
const ROUNDS: usize = 50;

/// Checks a mixture-of-experts layer, and times its dispatch and combine
#[derive(Parser)]
struct Options {
    /// The lanes of a workgroup; each number is a run
    #[arg(default_value = "1024", value_parser = ["64", "128", "256", "512", "1024"])]
    lanes: Vec<String>,
    /// The most workgroups on each PE; never more than its share of the GPU
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u32).range(1..))]
    workgroups: u32,
}

/// One PE's tokens, each token's different experts, and their weights. Sums of them are exact.
fn inputs(seed: usize) -> (Vec<bf16>, Vec<u32>, Vec<f32>) {
    let value = |index| bf16::from_f32((noise(seed, index) % 17) as f32 - 8.0);
    let choice = |pair: usize| {
        let [first, stride] = [0, TOKENS].map(|skip| noise(seed, skip + pair / TOP_K));
        (first + (pair % TOP_K) as u32 * (stride | 1)) % EXPERTS as u32
    };
    let weight = |pair| (1 + noise(seed, PAIRS + pair) % 8) as f32 / 16.0;
    let tokens = (0..TOKENS * HIDDEN).map(value).collect();
    (tokens, (0..PAIRS).map(choice).collect(), (0..PAIRS).map(weight).collect())
}

fn expected_output(tokens: &[bf16], choices: &[u32], weights: &[f32]) -> Vec<bf16> {
    let gains: Vec<f32> = choices.iter().zip(weights).map(|(&it, w)| factor(it) * w).collect();
    let gains = gains.chunks(TOP_K).map(|gains| gains.iter().sum::<f32>());
    let scale = |(token, gain): (&[bf16], f32)| -> Vec<_> {
        token.iter().map(|value| bf16::from_f32(value.to_f32() * gain)).collect()
    };
    tokens.chunks(HIDDEN).zip(gains).flat_map(scale).collect()
}

fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    let world = World::init()?;
    let (me, n_pes, gpu) = (world.my_pe(), world.n_pes(), world.gpu()?);
    // SAFETY: the build script made the code.
    let module = unsafe { gpu.load(KERNELS)? };
    let (dispatch, experts) = (module.function("dispatch")?, module.function("run_experts")?);
    let combine = module.function("combine")?;

    // Each expert has room for every token of every PE.
    let own_experts = EXPERTS.div_ceil(n_pes);
    let rows = own_experts * n_pes * TOKENS;
    let (tokens, output) = (gpu.alloc(TOKENS * HIDDEN)?, gpu.alloc(TOKENS * HIDDEN)?);
    let (choices, weights) = (gpu.alloc(PAIRS)?, gpu.alloc(PAIRS)?);
    let (inbox, origins) = (gpu.alloc(rows * HIDDEN)?, gpu.alloc(rows)?);
    let (counts, next_counts) = (gpu.alloc(own_experts)?, gpu.alloc(own_experts)?);
    let (returned, arrivals) = (gpu.alloc(PAIRS * HIDDEN)?, gpu.alloc(2)?);
    let mut layer = Layer {
        tokens: tokens.sym(),
        choices: choices.sym(),
        weights: weights.sym(),
        inbox: inbox.sym(),
        origins: origins.sym(),
        counts: counts.sym(),
        next_counts: next_counts.sym(),
        returned: returned.sym(),
        output: output.sym(),
        arrivals: arrivals.sym(),
        awaited: 0,
    };

    for (run, lanes) in options.lanes.iter().enumerate() {
        let lanes = lanes.parse()?;
        let workgroups = options.workgroups.min(gpu.share_of_blocks(&combine, lanes, 0)?);
        let mut round = |kernels: &[&Function]| {
            (layer.counts, layer.next_counts) = (layer.next_counts, layer.counts);
            layer.awaited += u64::from(workgroups) * n_pes as u64;
            let (shape, arguments) = (Shape::new(workgroups, lanes), (gpu.device(), layer));
            // SAFETY: these are the kernels' parameters, and the buffers outlive them.
            kernels.iter().try_for_each(|kernel| unsafe { gpu.launch(kernel, shape, arguments) })
        };
        let mut times = Vec::new();
        for batch in 0..5 {
            let (values, chosen, weighted) = inputs((run * 5 + batch) * n_pes + me);
            tokens.write(0, &values)?;
            choices.write(0, &chosen)?;
            weights.write(0, &weighted)?;
            round(&[&dispatch, &experts, &combine])?;
            let is_right = output.to_vec()? == expected_output(&values, &chosen, &weighted);
            ensure!(is_right, "PE {me} has a wrong output");
            let rounds = || (0..ROUNDS).try_for_each(|_| round(&[&dispatch, &combine]));
            times.push(time(&world, &gpu, rounds)? / ROUNDS as f64);
        }
        report(&world, &format!("moe {workgroups}x{lanes}"), times);
    }
    Ok(world.finalize()?)
}
