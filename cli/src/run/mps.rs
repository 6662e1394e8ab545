//! A private daemon of NVIDIA's Multi-Process Service.
//!
//! Without one, processes that share a GPU take turns, and a round trip takes milliseconds. PEs are
//! told its directory up front; CUDA ignores a directory in which no daemon listens.

use std::fs::{self, DirBuilder};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, iter};

use anyhow::{Context, Result, bail, ensure};

use super::family::{self, Process};
use super::mps_clients::Daemon;
use super::options::{MpsStart, Options};
use super::signals;

pub const PIPE_VARIABLE: &str = "CUDA_MPS_PIPE_DIRECTORY";
const DEVICES_VARIABLE: &str = "CUDA_VISIBLE_DEVICES";
const CONTROL: &str = "nvidia-cuda-mps-control";
const SYSTEM_PIPES: &str = "/tmp/nvidia-mps";
/// The daemon's sockets go below it, and a socket's whole path has at most 107 bytes.
const LONGEST_TEMP_DIR: usize = 40;
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Mps {
    /// `None` if the job is to have no daemon of its own.
    directory: Option<PathBuf>,
    /// `None` until it has been tried.
    started: Option<bool>,
}

pub fn is_daemon(process: &Process) -> bool {
    process.name == "nvidia-cuda-mps"
}

fn listens_in(pipes: &Path) -> bool {
    pipes.join("control").exists()
}

impl Mps {
    /// Decides whether the job may need a daemon. Creates nothing.
    pub fn plan(options: &Options) -> Self {
        let is_wanted = options.mps != MpsStart::Off
            && env::var_os(PIPE_VARIABLE).is_none()
            && (1..options.n_pes).contains(&count_gpus())
            && !listens_in(SYSTEM_PIPES.as_ref());
        let directory = is_wanted.then(|| {
            let temp = Some(env::temp_dir())
                .filter(|temp| temp.is_absolute() && temp.as_os_str().len() <= LONGEST_TEMP_DIR);
            let unique: String = iter::repeat_with(fastrand::alphanumeric).take(10).collect();
            temp.unwrap_or("/tmp".into()).join(format!("oxshmem-mps-{unique}"))
        });
        Self { directory, started: None }
    }

    pub fn pipe_directory(&self) -> Option<PathBuf> {
        self.directory.as_ref().map(|directory| directory.join("pipe"))
    }

    /// Starts the daemon on the first call, and gives its pipe directory if it runs.
    pub fn start(&mut self) -> Option<PathBuf> {
        let directory = self.directory.as_ref()?;
        let started = *self.started.get_or_insert_with(|| {
            let warn = |error: &anyhow::Error| {
                crate::say(format_args!(
                    "warning: PEs share a GPU without MPS, so each exchange will take \
                     milliseconds: {error:#}"
                ));
            };
            start_daemon(directory).inspect_err(warn).is_ok()
        });
        self.pipe_directory().filter(|_| started)
    }

    /// The daemon that the PEs would use, if it runs: the job's, the user's or the system's.
    pub fn daemon(&self) -> Option<Daemon> {
        let others = || env::var_os(PIPE_VARIABLE).unwrap_or(SYSTEM_PIPES.into()).into();
        let pipes = self.pipe_directory().unwrap_or_else(others);
        listens_in(&pipes).then_some(Daemon { pipes, is_private: self.directory.is_some() })
    }

    /// Stops the daemon, whichever of the launcher's processes started it. Its clients have ended.
    pub fn stop(&mut self) {
        let Some(directory) = self.directory.take().filter(|directory| directory.exists()) else {
            return;
        };
        if control(&directory, &[], "quit\n").is_ok() {
            family::wait_until(PATIENCE, || family::survivors(is_daemon).is_empty());
        }
        family::kill_descendants(is_daemon);
        let _ = fs::remove_dir_all(directory);
    }
}

fn count_gpus() -> usize {
    if let Ok(list) = env::var(DEVICES_VARIABLE) {
        // CUDA stops at the first entry that names no device, such as `-1`.
        let is_device = |name: &&str| name.parse::<u32>().is_ok() || is_uuid(name);
        return list.split(',').map(str::trim).take_while(is_device).count();
    }
    if !Path::new("/dev/nvidiactl").exists() {
        return 0;
    }
    let names = fs::read_dir("/dev").into_iter().flatten().flatten().map(|entry| entry.file_name());
    names.filter_map(|name| name.to_str()?.strip_prefix("nvidia")?.parse::<u32>().ok()).count()
}

fn is_uuid(device: &str) -> bool {
    device.starts_with("GPU-") || device.starts_with("MIG-")
}

fn start_daemon(directory: &Path) -> Result<()> {
    for path in [directory, &directory.join("pipe"), &directory.join("log")] {
        let created = DirBuilder::new().mode(0o700).create(path);
        created.with_context(|| format!("cannot create {}", path.display()))?;
    }
    control(directory, &["-d"], "")
}

fn control(directory: &Path, arguments: &[&str], input: &str) -> Result<()> {
    let mut command = control_command(&directory.join("pipe"));
    command.args(arguments).env("CUDA_MPS_LOG_DIRECTORY", directory.join("log"));
    run_control(command, input, PATIENCE).map(drop)
}

pub fn control_command(pipes: &Path) -> Command {
    let mut command = Command::new(CONTROL);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    command.env(PIPE_VARIABLE, pipes);
    // A daemon that sees only some GPUs renumbers them, and the PEs' numbers would then be wrong.
    if !env::var(DEVICES_VARIABLE).is_ok_and(|list| is_uuid(&list)) {
        command.env_remove(DEVICES_VARIABLE);
    }
    // SAFETY: `unblock_all` is safe between `fork` and `exec`.
    unsafe {
        command.pre_exec(|| {
            signals::unblock_all();
            Ok(())
        })
    };
    command
}

/// Returns the program once it has succeeded.
pub fn run_control(mut command: Command, input: &str, patience: Duration) -> Result<Child> {
    let mut child = command.spawn().with_context(|| format!("cannot run {CONTROL}"))?;
    if let Some(mut stdin) = child.stdin.take() {
        let _ = stdin.write_all(input.as_bytes());
    }
    if !family::wait_until(patience, || !matches!(child.try_wait(), Ok(None))) {
        child.kill()?;
        bail!("{CONTROL} did not answer");
    }
    let status = child.wait()?;
    ensure!(status.success(), "{CONTROL} ended with {status}");
    Ok(child)
}
