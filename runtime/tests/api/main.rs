//! The safe API, as a program sees it. The conformance suite tests what lies under it.

mod ahead;
mod collectives;
mod failures;
mod memory;
mod messages;
mod refusals;
mod teams;

use std::fmt::Debug;
use std::time::Duration;

use oxshmem::{Result, Settings, World};

/// Settings under which no test can hang.
fn settings() -> Settings {
    let mut settings = Settings::default();
    settings.timeout = Some(Duration::from_secs(30));
    settings
}

fn job<R: Send>(n_pes: usize, main: impl Fn(World) -> Result<R> + Sync) -> Result<Vec<R>> {
    World::threads_with(n_pes, &settings(), main)
}

#[track_caller]
fn message<T: Debug>(result: Result<T>) -> String {
    result.unwrap_err().to_string()
}
