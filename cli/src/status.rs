//! `oxshmem status`: what the PEs of running jobs are waiting for.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Result, ensure};
use oxshmem_bootstrap::{FoundBoard, find_boards};
use oxshmem_core::Board;
use oxshmem_core::stall::PROTOCOL;

/// A wait that ends clears its PE's record, which the PE's other waits renew within this time.
const RENEWAL: Duration = Duration::from_millis(120);

#[derive(clap::Args)]
pub struct Options {
    /// A process of the job, be it a PE or its launcher [default: all your jobs on this machine]
    #[arg(value_name = "PID")]
    process: Option<u32>,
}

pub fn print(&Options { process }: &Options) -> Result<ExitCode> {
    let mut jobs = find_boards();
    jobs.retain(|job| process.is_none_or(|process| belongs(process, job)));
    ensure!(
        !jobs.is_empty(),
        process.map_or("you have no job running on this machine".into(), |process| {
            format!("process {process} is not part of a job of yours that has started")
        })
    );
    let first_looks: Vec<_> = jobs.iter().map(describe_pes).collect();
    thread::sleep(RENEWAL);
    let mut text = String::new();
    for (job, first_look) in jobs.iter().zip(first_looks) {
        let Some(board) = board_of(job) else {
            let (process, theirs) = (job.holders[0], job.board.as_ref().err().unwrap_or(&0));
            text += &format!(
                "Process {process} has a job of protocol {theirs}, and this command reads {PROTOCOL}\n"
            );
            continue;
        };
        let first = pes_of(job).next().unwrap_or(job.holders[0]);
        let name = fs::read_to_string(format!("/proc/{first}/comm")).unwrap_or_default();
        text += &format!("Job of {} PEs: {}\n", board.places().count(), name.trim_end());
        text.extend(board.fault().map(|fault| format!("  It has failed: {fault}\n")));
        for (place, looks) in board.places().zip(first_look.into_iter().zip(describe_pes(job))) {
            let shows_waits =
                |lines: &Vec<String>| lines.iter().filter(|it| it.contains("waited")).count();
            let lines = std::cmp::max_by_key(looks.0, looks.1, shows_waits);
            let process = place.process().map(|id| format!(" (process {id})")).unwrap_or_default();
            text.extend(lines.iter().map(|line| format!("  {line}{process}\n")));
        }
    }
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

fn board_of(job: &FoundBoard) -> Option<Board> {
    Some(job.board.as_ref().ok()?.get())
}

fn describe_pes(job: &FoundBoard) -> Vec<Vec<String>> {
    board_of(job).into_iter().flat_map(Board::places).map(|place| place.describe()).collect()
}

fn pes_of(job: &FoundBoard) -> impl Iterator<Item = u32> {
    board_of(job).into_iter().flat_map(Board::places).filter_map(|place| place.process())
}

/// A launcher holds the board in a child, or its PEs do.
fn belongs(process: u32, job: &FoundBoard) -> bool {
    let mut members = job.holders.iter().copied().chain(pes_of(job));
    members.any(|member| member == process || crate::run::parent_of(member) == Some(process))
}
