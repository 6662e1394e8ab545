//! The private MPS daemon, against a stand-in for its control program.

use std::fs;

use tempfile::TempDir;

use super::*;

struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// A job on one GPU.
    fn job(&self, options: &str, script: &str) -> Command {
        let stand_in = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stand-in");
        let mut command = shell(options, script);
        command.env("PATH", format!("{stand_in}:{}", std::env::var("PATH").unwrap()));
        command.env("CALLS", self.0.path().join("calls")).env("CUDA_VISIBLE_DEVICES", "0");
        command.env_remove("CUDA_MPS_PIPE_DIRECTORY");
        command
    }

    fn calls(&self) -> String {
        fs::read_to_string(self.0.path().join("calls")).unwrap_or_default()
    }
}

#[test]
fn the_daemon_starts_once_on_demand_and_is_removed() {
    let machine = Machine::new();
    let long_temp = format!("/{}", "t".repeat(100));
    let mut job = machine.job("-n 3", "pe gpu; echo $CUDA_MPS_PIPE_DIRECTORY");
    let ended = run(job.env("TMPDIR", long_temp)).succeeded();
    let lines = ended.sorted_lines();
    let pipes = lines[0];
    assert_eq!(lines[3..], [&format!("Some({pipes:?})"); 3]);
    assert_eq!(machine.calls(), format!("start {pipes}\nquit {pipes}\n"));
    assert!(pipes.len() < 70 && !Path::new(pipes).parent().unwrap().exists());
}

#[test]
fn no_daemon_starts_unless_it_is_needed() {
    let machine = Machine::new();
    run(&mut machine.job("-n 2", "pe gather")).succeeded();
    for options in ["-x CUDA_VISIBLE_DEVICES=0,1", "-x CUDA_MPS_PIPE_DIRECTORY=/own", "--mps off"] {
        let ended = run(&mut machine.job(&format!("-n 2 {options}"), "pe gpu")).succeeded();
        assert_eq!(ended.sorted_lines(), ["None"; 2]);
    }
    assert_eq!(machine.calls(), "");
}

#[test]
fn a_daemon_that_cannot_start_gives_one_warning() {
    let ended = run(Machine::new().job("-n 3", "pe gpu").env("BROKEN", "1"));
    assert_eq!((ended.status, ended.sorted_lines()), (Some(0), vec!["None"; 3]));
    assert_eq!(ended.stderr.matches("without MPS").count(), 1);
}

#[test]
fn the_daemon_stops_when_the_launcher_is_killed() {
    let machine = Machine::new();
    let script = "echo $CUDA_MPS_PIPE_DIRECTORY; exec sleep 600";
    let mut job = Job::start(&mut machine.job("-n 2 --mps first", script));
    let pipes = job.read(1, b'\n').remove(0);
    assert!(Path::new(&pipes).exists());
    job.signal(Signal::KILL);
    eventually("the daemon's directory went", || !Path::new(&pipes).exists());
    assert_eq!(machine.calls(), format!("start {pipes}\nquit {pipes}\n"));
}

/// PE 0 is a client that never ends by itself, and PE 1 is `other`.
fn job_with_client(machine: &Machine, other: &str) -> (Job, String) {
    let script = format!(
        "if [ $OXSHMEM_PE = 0 ]; then printf '%s\\n' 1 $$ >$CALLS.clients; echo $$; exec sleep 600; fi
        until [ -s $CALLS.clients ]; do sleep 0.01; done; {other}"
    );
    let mut job = Job::start(&mut machine.job("-n 2 --mps first", &script));
    let client = job.read(1, b'\n').remove(0);
    (job, client)
}

#[test]
fn clients_are_ended_through_their_server_before_any_signal() {
    let endings = [("exit 3", None, 3), ("exec sleep 600", Some(Signal::TERM), 143)];
    for (other, signal, status) in endings {
        let machine = Machine::new();
        let (job, client) = job_with_client(&machine, other);
        signal.into_iter().for_each(|signal| job.signal(signal));
        assert_eq!(job.wait().status, Some(status));
        // Process 1 is a client too, but not the job's.
        let calls = machine.calls();
        let calls: Vec<_> = calls.lines().collect();
        assert_eq!(calls[1..calls.len() - 1], [format!("terminate_client 77 {client}")]);
    }
}
