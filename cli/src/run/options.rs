//! The command line of `oxshmem run`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use clap::{Args, ValueEnum};
use oxshmem_bootstrap::MAX_PES;

#[derive(Args)]
#[command(args_override_self = true)]
pub struct Options {
    /// Number of PEs (also -np)
    #[arg(short = 'n', long = "np", alias = "n", value_name = "N", value_parser = count_of_pes)]
    pub n_pes: usize,

    /// Set a variable in every PE; the rest of the environment is passed on anyway
    #[arg(short = 'x', value_name = "NAME[=VALUE]")]
    exports: Vec<OsString>,

    /// Do not pin PEs to CPUs
    #[arg(long)]
    no_pin: bool,

    /// Let the other PEs go on when one fails; the job's status is that of the last to end
    #[arg(long)]
    pub recover: bool,

    /// When to start a private MPS daemon for PEs that share an NVIDIA GPU
    #[arg(long, value_name = "WHEN", default_value = "on-demand", ignore_case = true)]
    pub mps: MpsStart,

    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,

    #[command(flatten)]
    mpirun: MpirunFlags,
}

/// What scripts written for `mpirun` pass. Only `--bind-to none` has an effect.
#[derive(Args)]
struct MpirunFlags {
    #[arg(long, hide = true)]
    oversubscribe: bool,
    #[arg(long, hide = true)]
    allow_run_as_root: bool,
    #[arg(long, hide = true)]
    use_hwthread_cpus: bool,
    #[arg(long, hide = true)]
    bind_to: Option<String>,
    #[arg(long, hide = true)]
    map_by: Option<String>,
    #[arg(long, hide = true, num_args = 2, allow_hyphen_values = true)]
    mca: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum MpsStart {
    /// When a PE first needs the GPU, or first if the program links a CUDA runtime
    #[value(alias = "on_demand")]
    OnDemand,
    /// Before the PEs start, for scripts that load CUDA before they initialise SHMEM
    First,
    /// Never
    Off,
}

/// Scripts compute the count, and leave spaces and carriage returns around it.
fn count_of_pes(text: &str) -> Result<usize, String> {
    let count = text.trim().parse().ok().filter(|count| (1..=MAX_PES).contains(count));
    count.ok_or(format!("it is not a number from 1 to {MAX_PES}"))
}

impl Options {
    pub fn pins(&self) -> bool {
        let unbound =
            self.mpirun.bind_to.as_ref().is_some_and(|to| to.eq_ignore_ascii_case("none"));
        !self.no_pin && !unbound
    }

    /// The variables that `-x` gives a value.
    pub fn exports(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.exports.iter().filter_map(|export| {
            let bytes = export.as_bytes();
            let equals = bytes.iter().position(|&byte| byte == b'=').filter(|&at| at > 0)?;
            Some((OsStr::from_bytes(&bytes[..equals]), OsStr::from_bytes(&bytes[equals + 1..])))
        })
    }
}

/// Turns `-np` into `--np`, and so on, among the words before the program.
pub fn double_dashes(words: &mut [OsString]) {
    let mut run = Options::augment_args(clap::Command::new("run"));
    run.build();
    let mut words = words.iter_mut();
    while let Some(word) = words.next() {
        let text = word.to_string_lossy().into_owned();
        let Some(flag) = text.strip_prefix('-').filter(|&flag| flag != "-") else { return };
        let spelled = flag.trim_start_matches('-');
        let name = spelled.split('=').next().unwrap_or_default();
        let is_short =
            |option: &clap::Arg| option.get_short().is_some_and(|c| name.chars().eq([c]));
        let option = run.get_arguments().find(|o| o.get_long() == Some(name) || is_short(o));
        let Some(option) = option else { continue };
        if name.len() > 1 && !flag.starts_with('-') {
            *word = format!("-{text}").into();
        }
        if name == spelled {
            let values = option.get_num_args().map_or(0, |range| range.min_values());
            words.by_ref().take(values).for_each(drop);
        }
    }
}
