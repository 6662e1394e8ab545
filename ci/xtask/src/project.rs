//! The workspace, and running programs in it.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The root of the workspace.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("this crate is in ci/xtask")
}

/// Where build products go.
pub fn target() -> PathBuf {
    root().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// The program that `variable` names, or else `default`.
pub fn tool(variable: &str, default: &str) -> Command {
    Command::new(std::env::var_os(variable).unwrap_or(default.into()))
}

/// Cargo, in the workspace.
pub fn cargo() -> Command {
    let mut cargo = tool("CARGO", "cargo");
    cargo.current_dir(root());
    cargo
}

/// Runs `command`, which must succeed, and returns its standard output.
pub fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} failed with {}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

/// The commit that is checked out, if this is a checkout.
pub fn git_hash() -> Option<String> {
    let head = Command::new("git").args(["rev-parse", "HEAD"]).current_dir(root()).output().ok()?;
    head.status.success().then(|| String::from_utf8_lossy(&head.stdout).trim().into())
}
