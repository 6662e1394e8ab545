//! Launches, describes and benchmarks oxshmem jobs.

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

mod bench;
mod cc;
mod configuration;
mod doctor;
mod info;
mod run;
mod status;

/// Launches, describes and benchmarks oxshmem jobs.
#[derive(Parser)]
#[command(name = "oxshmem", bin_name = "oxshmem", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a program as a job of several PEs on this machine
    Run(run::Options),
    /// Show what the PEs of running jobs are waiting for
    Status(status::Options),
    /// Compile and link an OpenSHMEM program; also called oshcc, oshc++ and oshfort
    Cc(cc::Arguments),
    /// Print this build's features, the backends that it can use here, and the settings
    Info {
        /// What scripts pass to `rocshmem_info`. The report has all that either asks for
        #[arg(long = "env:all", alias = "env:full", hide = true, overrides_with = "_all")]
        _all: bool,
    },
    /// Find GPUs, NICs and their libraries, and test every backend and heap that they allow
    Doctor(doctor::Options),
    /// Measure latency and bandwidth between PEs, and verify every result
    Bench(bench::Options),
}

fn main() -> ExitCode {
    let outcome = match Cli::parse_from(arguments()).command {
        Command::Run(options) => run::launch(&options),
        Command::Status(options) => status::print(&options),
        Command::Cc(arguments) => cc::run(arguments),
        Command::Info { .. } => info::print(),
        Command::Doctor(options) => doctor::run(&options),
        Command::Bench(options) => bench::run(&options),
    };
    outcome.unwrap_or_else(|error| {
        say(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}

/// The names that this program is installed under, and the arguments that each stands for.
const OTHER_NAMES: &[(&str, &str)] = &[
    ("oshrun", "run"),
    ("oshcc", "cc --"),
    ("oshc++", "cc --language=c++ --"),
    ("oshcxx", "cc --language=c++ --"),
    ("oshfort", "cc --language=fortran --"),
    ("rocshmem_info", "info"),
];

/// The command line, with our other names and `mpirun`'s spellings turned into ours.
fn arguments() -> Vec<OsString> {
    let mut words: Vec<_> = std::env::args_os().collect();
    let called = Path::new(words.first().map_or("".as_ref(), OsString::as_os_str));
    if let Some((_, meaning)) = OTHER_NAMES.iter().find(|(name, _)| called.ends_with(name)) {
        words.splice(1..1, meaning.split(' ').map(OsString::from));
    }
    if words.get(1).is_some_and(|subcommand| subcommand == "run") {
        run::double_dashes(&mut words[2..]);
    }
    words
}

/// Prints a line on stderr in one write, so that PEs' output cannot split it.
fn say(message: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("oxshmem: {message}\n").as_bytes());
}
