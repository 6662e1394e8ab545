//! Ends processes' GPU work through their MPS server.
//!
//! NVIDIA does not support killing a client whose kernels run: that may leave the server, and so
//! its other clients, in an undefined state. `terminate_client` first makes it safe.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use rustix::process::Pid;

use super::{family, mps};

/// A server that does not answer must not keep the job from ending.
const PATIENCE: Duration = Duration::from_secs(2);
/// A server ends a client in milliseconds, but does not answer once a kernel has trapped. The job's
/// own server is about to go anyway.
const PRIVATE_PATIENCE: Duration = Duration::from_millis(500);

/// An MPS daemon that the job's processes may be clients of.
pub struct Daemon {
    pub pipes: PathBuf,
    pub is_private: bool,
}

/// A process of the job, and its server.
pub struct Client {
    server: Pid,
    process: Pid,
}

impl Daemon {
    /// Those of `processes` that are clients.
    pub fn clients_among(&self, processes: &[Pid]) -> Vec<Client> {
        let list = |order: &str| {
            let answer = ask(&self.pipes, order, PATIENCE).unwrap_or_default();
            answer.lines().filter_map(|line| family::parse_id(line.trim())).collect::<Vec<_>>()
        };
        // A daemon in another PID namespace lists numbers that mean other processes here.
        let is_visible = |&server: &Pid| {
            self.is_private || family::describe(server).is_some_and(|(_, it)| mps::is_daemon(&it))
        };
        let servers = list("get_server_list").into_iter().filter(is_visible);
        let clients = servers.flat_map(|server| {
            let clients = list(&format!("get_client_list {server}"));
            clients.into_iter().map(move |process| Client { server, process })
        });
        clients.filter(|client| processes.contains(&client.process)).collect()
    }

    /// Returns once `clients` can be signalled.
    pub fn terminate(&self, clients: &[Client]) {
        let patience = if self.is_private { PRIVATE_PATIENCE } else { PATIENCE };
        thread::scope(|scope| {
            for Client { server, process } in clients {
                let order = format!("terminate_client {server} {process}");
                // Without a thread the client is merely signalled.
                _ = thread::Builder::new()
                    .spawn_scoped(scope, move || ask(&self.pipes, &order, patience));
            }
        });
    }
}

fn ask(pipes: &Path, order: &str, patience: Duration) -> Option<String> {
    let mut command = mps::control_command(pipes);
    command.stdout(std::process::Stdio::piped());
    let mut child = mps::run_control(command, &format!("{order}\n"), patience).ok()?;
    let mut answer = String::new();
    child.stdout.take()?.read_to_string(&mut answer).ok()?;
    Some(answer)
}
