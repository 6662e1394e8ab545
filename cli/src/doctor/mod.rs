//! `oxshmem doctor`: what this machine has, and whether each backend works on it.

mod inventory;
mod plan;
mod proof;

use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use oxshmem::{Settings, World};
use rustix::process::{Pid, Signal, kill_process};

use plan::Test;
use proof::Verdict;

/// Beyond the limit on each wait, for a driver that hangs.
const TEST_LIMIT: Duration = Duration::from_secs(180);

#[derive(Args)]
pub struct Options {
    /// Run only the tests whose backend or heap is one of these, such as gda, ro-ofi or host
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    only: Vec<String>,
    /// Be a part of the test of this name
    #[arg(long, hide = true)]
    perform: Option<String>,
}

/// Prints the report. It fails if a test does, and not for what is missing.
pub fn run(options: &Options) -> Result<ExitCode> {
    if let Some(name) = &options.perform {
        let test = Test::all().find(|test| test.to_string() == *name).context("no such test")?;
        return perform(test);
    }
    let (settings, tests) = (Settings::from_env()?, Test::named(&options.only)?);
    let job = oxshmem_bootstrap::from_env_with(&settings.bootstrap_options())?;
    let is_job = job.size() > 1;
    let mut out: Box<dyn Write> =
        if job.rank() == 0 { Box::new(std::io::stdout()) } else { Box::new(std::io::sink()) };
    if is_job {
        job.prepare_shared_gpu()?;
    }
    inventory::print(&mut out)?;
    crate::info::print_backends(&mut out, &settings)?;
    match job.n_nodes() {
        _ if !is_job => writeln!(out, "\nTests, each with 2 PEs on this machine:")?,
        1 => writeln!(out, "\nTests, with this job's {} PEs:", job.size())?,
        nodes => writeln!(out, "\nTests, with this job's {} PEs on {nodes} nodes:", job.size())?,
    }

    let (mut passed, mut failed, mut missing) = (0, 0, Vec::new());
    for test in tests {
        // What one PE lacks, all must leave out.
        let obstacle = test.obstacle(&*job)?.map_or(Ok(Vec::new()), Err);
        let verdict = match oxshmem_bootstrap::gather_outcomes(&*job, obstacle)? {
            Err(obstacle) => Verdict::Missing(obstacle.message),
            Ok(_) if is_job => proof::of(test, World::new(job.clone(), test.settings()?)),
            Ok(_) => in_new_job(test)?,
        };
        match verdict {
            Verdict::Passed(_) => passed += 1,
            Verdict::Failed(_) => failed += 1,
            Verdict::Missing(why) => {
                missing.push((test, why));
                continue;
            }
        }
        writeln!(out, "  {:<24} {verdict}", test.to_string())?;
        if is_job && failed > 0 {
            // The other PEs may be anywhere in the test.
            bail!("PE {}: {test} {verdict}", job.rank());
        }
    }
    plan::print_missing(&mut out, &missing)?;
    writeln!(out, "\n{passed} passed, {failed} failed, {} not run.", missing.len())?;
    out.flush()?;
    job.all_gather(&[])?;
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Runs `test` in processes of its own, so that a crash or a hang ends only that test.
fn in_new_job(test: Test) -> Result<Verdict> {
    let mut command = match test.is_networked() {
        true => Command::new(std::env::current_exe()?),
        false => crate::run::command_for_self(2)?,
    };
    command.args(["doctor", "--perform", &test.to_string()]).stdin(Stdio::null());
    // SAFETY: the closure makes one system call.
    unsafe {
        command
            .pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::TERM))?))
    };
    let (mut output, writer) = std::io::pipe()?;
    let mut child = command.stdout(writer.try_clone()?).stderr(writer).spawn()?;
    drop(command);

    let (sender, ended) = mpsc::channel();
    std::thread::spawn(move || {
        let mut bytes = Vec::new();
        _ = output.read_to_end(&mut bytes);
        _ = sender.send(String::from_utf8_lossy(&bytes).into_owned());
    });
    let Ok(text) = ended.recv_timeout(TEST_LIMIT) else {
        kill_process(Pid::from_child(&child), Signal::KILL)?;
        return Ok(Verdict::Failed(format!("it did not end in {} s", TEST_LIMIT.as_secs())));
    };
    let status = child.wait()?;
    let verdicts: Vec<_> = text.lines().filter_map(Verdict::read).collect();
    let failure = verdicts.iter().find(|verdict| matches!(verdict, Verdict::Failed(_)));
    let verdict = failure.or(verdicts.first().filter(|_| status.success())).cloned();
    Ok(verdict.unwrap_or_else(|| Verdict::Failed(format!("{status}\n{}", text.trim_end()))))
}

/// The PEs of a network's test are threads, and those of any other are the launcher's.
fn perform(test: Test) -> Result<ExitCode> {
    let settings = test.settings()?;
    let prove = |job| {
        let verdict = proof::of(test, World::new(job, settings.clone()));
        println!("{verdict}");
        !matches!(verdict, Verdict::Failed(_))
    };
    let is_sound = match test.is_networked() {
        true => std::thread::scope(|scope| {
            let jobs = oxshmem_bootstrap::threads(2)?.into_iter();
            let pes: Vec<_> = jobs.map(|job| scope.spawn(|| prove(job))).collect();
            anyhow::Ok(pes.into_iter().all(|pe| pe.join().unwrap_or(false)))
        })?,
        false => prove(oxshmem_bootstrap::from_env()?),
    };
    ensure!(is_sound, "the test failed");
    Ok(ExitCode::SUCCESS)
}
