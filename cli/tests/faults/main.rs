//! Jobs of processes in which something goes wrong. The PEs are this executable; see [`pe`].

mod kills;
mod pe;
mod resources;
mod stalls;

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use oxshmem::{Settings, UniqueId};
use tempfile::TempDir;

const OXSHMEM: &str = env!("CARGO_BIN_EXE_oxshmem");
/// A job that takes longer hangs.
const TIME_LIMIT: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Start {
    Launcher,
    /// With `--recover`.
    Recovering,
    UniqueId,
    /// By unique ID, each pair of PEs as a node.
    Nodes,
    Mpirun,
}

/// Processes that are killed, and so end their job, if the test fails.
struct Job {
    children: Vec<Child>,
    folder: TempDir,
}

struct Ended {
    statuses: Vec<Option<i32>>,
    /// All that the job wrote to stderr, on which PEs also give their results.
    log: String,
}

fn eventually(mut holds: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + TIME_LIMIT;
    while !holds() {
        if Instant::now() > deadline {
            return false;
        }
        thread::sleep(Duration::from_millis(2));
    }
    true
}

impl Job {
    /// `n_pes` that play `role`, with `variables` such as `A=1 B=2`.
    fn start(start: Start, n_pes: usize, role: &str, variables: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let log =
            File::options().create(true).append(true).open(folder.path().join("log")).unwrap();
        let command = |launcher: &str, options: &str| {
            let mut command = Command::new(launcher);
            command.args(options.split_whitespace()).arg(env::current_exe().unwrap());
            command.args("--exact pe::main --ignored --nocapture --test-threads=1".split(' '));
            command.env("ROLE", role).env("ROCSHMEM_BOOTSTRAP_SOCKET_IFNAME", "=lo");
            command.envs(variables.split(' ').filter_map(|it| it.split_once('=')));
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log.try_clone().unwrap());
            command
        };
        let mut commands = match start {
            Start::Launcher => vec![command(OXSHMEM, &format!("run -n {n_pes}"))],
            Start::Recovering => vec![command(OXSHMEM, &format!("run --recover -n {n_pes}"))],
            Start::Mpirun => {
                let options = "--allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo";
                vec![command("mpirun", &format!("{options} -n {n_pes}"))]
            }
            Start::UniqueId | Start::Nodes => {
                let mut settings = Settings::default();
                settings.bootstrap_interfaces = Some("=lo".into());
                let id = folder.path().join("id");
                fs::write(&id, UniqueId::with_settings(&settings).unwrap().to_bytes()).unwrap();
                let pe = |rank: usize| {
                    let mut pe = command("env", &format!("RANK={rank} SIZE={n_pes}"));
                    let node = if start == Start::Nodes { rank / 2 } else { 0 };
                    pe.env("ID", &id).env("ROCSHMEM_BOOTSTRAP_HOSTID", node.to_string());
                    pe
                };
                (0..n_pes).map(pe).collect()
            }
        };
        Self { children: commands.iter_mut().map(|it| it.spawn().unwrap()).collect(), folder }
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    #[track_caller]
    fn await_text(&self, text: &str) {
        assert!(eventually(|| self.log().contains(text)), "no {text:?} in:\n{}", self.log());
    }

    #[track_caller]
    fn wait(mut self) -> Ended {
        let has_ended = |child: &mut Child| child.try_wait().unwrap().is_some();
        assert!(eventually(|| self.children.iter_mut().all(has_ended)), "hung:\n{}", self.log());
        let statuses = self.children.iter_mut().map(|it| it.wait().unwrap().code()).collect();
        Ended { statuses, log: self.log() }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        for child in &mut self.children {
            _ = child.kill();
            _ = child.wait();
        }
    }
}

impl Ended {
    /// The rest of each line that starts with `start`.
    fn after(&self, start: &str) -> Vec<&str> {
        self.log.lines().filter_map(|line| line.strip_prefix(start)).collect()
    }

    #[track_caller]
    fn succeeded(self) -> Self {
        assert!(self.statuses.iter().all(|&status| status == Some(0)), "{}", self.log);
        self
    }

    #[track_caller]
    fn failed_with(self, text: &str) -> Self {
        let has_failed = self.statuses.iter().any(|&status| status != Some(0));
        assert!(has_failed && self.log.contains(text), "no {text:?} in:\n{}", self.log);
        self
    }
}

#[track_caller]
fn run(start: Start, n_pes: usize, role: &str, variables: &str) -> Ended {
    Job::start(start, n_pes, role, variables).wait()
}
