//! `oxshmem info`: what this build has, and how it is set.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use oxshmem::{Settings, backends, features, settings};

/// Prints the report. A bad setting is shown with the others, and is then the error.
pub fn print() -> Result<ExitCode> {
    let mut out = std::io::stdout().lock();
    writeln!(out, "oxshmem {}, OpenSHMEM 1.6\n\nFeatures:", env!("CARGO_PKG_VERSION"))?;
    for feature in features::TABLE {
        let state = if feature.is_on { "on" } else { "off" };
        let define = feature.define.map(|define| format!(" ({define})")).unwrap_or_default();
        writeln!(out, "  {:<22} {state:<4}{}{define}", feature.name, feature.help)?;
    }
    write!(out, "\nBuild configuration:\n{}", crate::configuration::report())?;
    write!(out, "\nSettings:\n{}", settings::report())?;
    print_backends(&mut out, &Settings::from_env()?)?;
    Ok(ExitCode::SUCCESS)
}

/// Prints what each backend would use on this machine, or why it is passed over.
pub fn print_backends(out: &mut dyn Write, settings: &Settings) -> std::io::Result<()> {
    writeln!(out, "\nBackends, in the order in which a job tries them:")?;
    backends::survey(settings).into_iter().try_for_each(|(backend, outcome)| {
        let whom = match backend {
            settings::Backend::Ipc => "the PEs of a node",
            _ => "the PEs that ipc leaves",
        };
        match outcome {
            Ok(means) => writeln!(out, "  {:<4} reaches {whom}, by {means}", backend.to_string()),
            Err(why) => writeln!(out, "  {:<4} is passed over: {why}", backend.to_string()),
        }
    })
}
