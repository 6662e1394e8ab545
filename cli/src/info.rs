//! `oxshmem info`: what this build has, and how it is set.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use oxshmem::{Settings, features, settings};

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
    Settings::from_env()?;
    Ok(ExitCode::SUCCESS)
}
