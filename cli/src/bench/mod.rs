//! `oxshmem bench`: a verified table of latency and bandwidth.

mod case;
mod gpu;
mod host;
mod measure;
mod report;

use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use oxshmem::World;
use oxshmem::settings::parse_size;

use case::Case;
use measure::Rig;
use report::Report;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
enum Device {
    /// Calls from host threads, on host memory
    Host,
    /// Calls from inside kernels, on GPU memory
    Gpu,
}

#[derive(Args)]
pub struct Options {
    /// The number of PEs to start
    #[arg(short = 'n', long = "np", default_value_t = 2, value_parser = clap::value_parser!(u32).range(2..))]
    n_pes: u32,
    /// Where the calls are made
    #[arg(long, value_enum, default_value = "host", ignore_case = true)]
    device: Device,
    /// The cases to run, separated by commas [default: all that the device has]
    #[arg(long, visible_alias = "case", value_delimiter = ',', value_parser = Case::parse)]
    cases: Vec<Case>,
    /// Sizes such as 8,4K,1MiB, or powers of two such as 1K..1M; per PE in collectives
    #[arg(long, visible_alias = "size", value_delimiter = ',', value_parser = parse_sizes, default_value = "8,4K,64K,1M,16M")]
    sizes: Vec<Sizes>,
    /// Use the kernels that can reach a network, even if the job has none
    #[arg(long)]
    network_code: bool,
    /// Print one JSON document instead of the table
    #[arg(long)]
    json: bool,
}

#[derive(Clone)]
struct Sizes(Vec<usize>);

fn parse_sizes(text: &str) -> Result<Sizes> {
    let size = |text: &str| {
        let bytes = parse_size(text).filter(|bytes| (1..=1 << 40).contains(bytes));
        bytes.with_context(|| {
            format!("{:?} is not a size from 1 to 1T, such as 4096 or 2MiB", text.trim())
        })
    };
    let (first, last) = text.split_once("..").unwrap_or((text, text));
    let (first, last) = (size(first)?, size(last)?);
    ensure!(first <= last, "the range runs backwards");
    Ok(Sizes(
        std::iter::successors(Some(first), |bytes| Some(2 * bytes))
            .take_while(|&bytes| bytes <= last)
            .collect(),
    ))
}

impl Options {
    /// Each case with each of its sizes.
    fn rows(&self) -> Result<Vec<(Case, usize)>> {
        let is_offered = |case: &Case| self.device == Device::Gpu || !case.needs_gpu();
        if let Some(case) = self.cases.iter().find(|case| !is_offered(case)) {
            anyhow::bail!("the case {case} needs --device gpu");
        }
        ensure!(
            !self.network_code || self.device == Device::Gpu && cfg!(feature = "ro"),
            "--network-code needs --device gpu, and a build with the feature `ro`"
        );
        let cases = if self.cases.is_empty() { Case::value_variants() } else { &self.cases };
        let sizes = || self.sizes.iter().flat_map(|sizes| sizes.0.iter().copied());
        let mut rows: Vec<_> = cases
            .iter()
            .filter(|case| is_offered(case))
            .flat_map(|&case| sizes().map(move |bytes| (case, case.size_for(bytes))))
            .collect();
        rows.dedup();
        Ok(rows)
    }
}

/// Runs as a PE if a launcher started this process, and otherwise becomes the launcher.
pub fn run(options: &Options) -> Result<ExitCode> {
    let rows = options.rows()?;
    let world = World::init()?;
    if world.n_pes() == 1 {
        ensure!(
            std::env::var_os(oxshmem_bootstrap::PE_VARIABLE).is_none(),
            "a benchmark needs 2 PEs or more"
        );
        ensure!(options.device == Device::Host || gpu::IS_BUILT, oxshmem::gpu::GpuError::NotBuilt);
        let mut job = crate::run::command_for_self(options.n_pes as usize)?;
        return Err(job.args(std::env::args_os().skip(1)).exec()).context("cannot start the PEs");
    }
    let room = rows.iter().map(|&(case, bytes)| case.room(bytes, world.n_pes())).max().unwrap_or(0);
    let room = room + measure::PLACES_BYTES;
    let rig: Result<Box<dyn Rig>, _> = match options.device {
        Device::Host => host::Host::new(&world, room).map(|rig| Box::new(rig) as _),
        Device::Gpu => {
            gpu::Gpu::new(&world, room, options.network_code).map(|rig| Box::new(rig) as _)
        }
    };
    let rig = match rig {
        // Every PE has this error, so one says it.
        Err(_) if world.my_pe() > 0 => return Ok(ExitCode::SUCCESS),
        rig => rig?,
    };
    let mut report = (world.my_pe() == 0)
        .then(|| Report::start(options, &*rig, world.n_pes(), rows.len()))
        .transpose()?;
    for (case, bytes) in rows {
        let nanoseconds = measure::median_ns(&world, &*rig, case, bytes)
            .with_context(|| format!("{case} of {bytes} bytes"))?;
        report.as_mut().map(|report| report.add(case, bytes, nanoseconds)).transpose()?;
    }
    report.map(Report::finish).transpose()?;
    world.barrier_all()?;
    Ok(ExitCode::SUCCESS)
}
