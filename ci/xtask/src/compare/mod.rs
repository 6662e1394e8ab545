//! `cargo xtask compare`: times oxshmem and its peers in turns, and makes the tables and plots of
//! `docs/performance.md`.
//!
//! Running makes a log, and the tables are made from logs alone. So they can be made again, and from
//! the log of another machine.

mod gpu_tables;
mod jobs;
mod plot;
mod samples;
mod tables;

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::project::{cargo, output, root, target};
use jobs::{Job, Programs};
use samples::Samples;

/// What is compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Part {
    /// shmem_bench.c, beside plain C, OSHMEM and MPI
    Calls,
    /// Rust, C, Fortran and rocSHMEM's C++
    Interfaces,
    /// 1 byte to 256 MiB
    Sizes,
    /// Element types, unaligned buffers, small teams and threads
    Shapes,
    /// Collectives of 4 and 8 PEs
    Crowded,
    /// The bucket sort, over shared memory and TCP
    Sort,
    /// Kernels and streams beside NVSHMEM, which needs an NVIDIA GPU and nvcc
    Gpu,
}

/// Time oxshmem beside Open MPI and NVSHMEM, and print the tables of docs/performance.md
#[derive(Debug, clap::Args)]
pub struct Compare {
    /// What to run, separated by commas [default: all but gpu, or nothing with --from]
    #[arg(value_enum, value_delimiter = ',', ignore_case = true)]
    parts: Vec<Part>,
    /// How many turns each program gets
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Also read this log: an earlier run's, or the output of `oxshmem-gpu/run bench`
    #[arg(long, value_name = "FILE")]
    from: Vec<PathBuf>,
    /// Where the log of this run goes [default: target/compare/log]
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Time this installed tree, instead of installing one
    #[arg(long, value_name = "DIR")]
    prefix: Option<PathBuf>,
    /// The folder that has Open MPI's bin/oshcc and bin/mpicc
    #[arg(long, value_name = "DIR", default_value = "/usr")]
    open_mpi: PathBuf,
    /// Words to put before each timed command, such as "nice -n -20"
    #[arg(long, value_name = "COMMAND", default_value = "", hide_default_value = true)]
    under: String,
    /// Put the tables into docs/performance.md, and the plots beside it
    #[arg(long)]
    write: bool,
}

/// No job takes this many seconds.
const TIME_LIMIT: &str = "600";

impl Compare {
    pub fn run(mut self) -> Result<()> {
        let mut samples = Samples::default();
        for path in &self.from {
            let log = fs::read_to_string(path);
            let rows =
                samples.read(&log.with_context(|| format!("cannot read {}", path.display()))?);
            ensure!(rows > 0, "{} has no timings under a line `== COMMAND`", path.display());
        }
        if self.parts.is_empty() && self.from.is_empty() {
            self.parts.extend(Part::value_variants().iter().filter(|&&part| part != Part::Gpu));
        }
        if !self.parts.is_empty() {
            samples.read(&self.measure()?);
        }

        let tables = tables::all(&samples);
        tables.iter().for_each(|(name, table)| println!("{name}\n\n{table}"));
        if self.write {
            let page = root().join("docs/performance.md");
            let text = tables.iter().fold(fs::read_to_string(&page)?, |text, (name, table)| {
                replace_table(&text, name, table).unwrap_or(text)
            });
            fs::write(page, text)?;
            if let Some(plot) = plot::sizes(&samples) {
                fs::write(root().join("docs/performance-sizes.svg"), plot)?;
            }
        }
        Ok(())
    }

    /// Runs the parts, and returns their log.
    fn measure(&self) -> Result<String> {
        let folder = target().join("compare");
        fs::create_dir_all(&folder)?;
        let path = self.log.clone().unwrap_or(folder.join("log"));
        let mut log =
            File::create(&path).with_context(|| format!("cannot write {}", path.display()))?;
        if self.parts.iter().any(|&part| part != Part::Gpu) {
            let prefix = self.prefix.clone().unwrap_or(folder.join("tree"));
            if self.prefix.is_none() {
                output(cargo().args(["xtask", "install", "--prefix"]).arg(&prefix))?;
            }
            let programs = Programs::new(&prefix, &self.open_mpi, &folder)?;
            for &part in &self.parts {
                let jobs = programs.jobs(part)?;
                for round in 1..=self.rounds {
                    jobs.iter().try_for_each(|job| self.time(job, round, &mut log))?;
                }
            }
        }
        if self.parts.contains(&Part::Gpu) {
            output(Command::new(root().join("ci/gpu")).arg("bench"))?;
            let mut run = Command::new(target().join("oxshmem-gpu/run"));
            run.arg("bench").env("BENCH_ROUNDS", self.rounds.to_string()).stdout(log);
            ensure!(run.status()?.success(), "a GPU benchmark failed; see {}", path.display());
        }
        eprintln!("The log is {}", path.display());
        Ok(fs::read_to_string(path)?)
    }

    /// A peer that fails keeps the rows that it has printed.
    fn time(&self, job: &Job, round: u32, log: &mut File) -> Result<()> {
        let Job { label, n_pes, words } = job;
        eprintln!("round {round} of {}: {label}, {n_pes} PEs", self.rounds);
        writeln!(log, "== [{label}] -n {n_pes}")?;
        let mut command = Command::new("timeout");
        command.args(["-k5", TIME_LIMIT]).args(self.under.split_whitespace()).args(words);
        let status = command.stdin(Stdio::null()).stdout(log.try_clone()?).status();
        let status = status.context("cannot run timeout")?;
        if !status.success() {
            ensure!(job.is_peers(), "{label} failed with {status}");
            eprintln!("warning: {label} failed with {status}");
        }
        Ok(())
    }
}

/// `page` with `table` in place of the table that follows the line `<!-- compare: NAME -->`.
fn replace_table(page: &str, name: &str, table: &str) -> Option<String> {
    let mark = format!("<!-- compare: {name} -->\n");
    let (before, after) = page.split_once(&mark)?;
    let rest: String =
        after.split_inclusive('\n').skip_while(|line| line.starts_with('|')).collect();
    Some([before, &mark, table, &rest].concat())
}

#[cfg(test)]
mod tests {
    use super::replace_table;

    #[test]
    fn only_the_marked_table_is_replaced() {
        let page = "<!-- compare: a -->\n| 1 |\n| 2 |\n\n<!-- compare: b -->\n| 3 |\n";
        let new = replace_table(page, "a", "| 9 |\n").unwrap();
        assert_eq!(new, "<!-- compare: a -->\n| 9 |\n\n<!-- compare: b -->\n| 3 |\n");
        assert_eq!(replace_table(page, "c", "| 9 |\n"), None);
    }
}
