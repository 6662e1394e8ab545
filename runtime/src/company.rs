//! The first step of start-up: a PE says who it is, and checks that the others are of its kind.

use oxshmem_bootstrap::Bootstrap;
use oxshmem_core::stall::{Limits, PROTOCOL};

use crate::{Error, Result, Settings, features};

/// What a program calls the library through. The windows of the two differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Interface {
    Rust,
    C,
}

/// Changes with the steps of set-up or the letters of collectives, in which a launcher takes no part.
const SET_UP: u32 = 2;
/// The features that decide how PEs set a network up, by how their names start.
const NETWORK_FEATURES: [&str; 2] = ["ro", "gda"];
const CROWDED: &str = "crowded";

/// Fails on all PEs unless their builds can work together. Says whether any share cores. Collective.
pub(crate) fn introduce(
    job: &dyn Bootstrap,
    settings: &Settings,
    interface: Interface,
) -> Result<bool> {
    let limits = Limits { report_after: settings.stall_report, timeout: settings.timeout };
    job.place().introduce(limits, interface == Interface::C);

    let version = env!("CARGO_PKG_VERSION");
    let order = if cfg!(target_endian = "big") { "big" } else { "little" };
    let for_network = |row: &&features::Feature| {
        row.is_on && NETWORK_FEATURES.iter().any(|start| row.name.starts_with(start))
    };
    let networks: Vec<_> = features::TABLE.iter().filter(for_network).map(|row| row.name).collect();
    // The first line always has to agree, and the second if any PE wants a network.
    let wants_network = job.n_nodes() > 1 || settings.disable_mixed_ipc == Some(true);
    let mine = format!(
        "oxshmem {version} (protocol {PROTOCOL}.{SET_UP}, {order}-endian) for {interface:?}\n\
         with the network features [{}]\n{wants_network} {}",
        networks.join(", "),
        if job.is_crowded() { CROWDED } else { "" }
    );
    let all = job.all_gather(mine.as_bytes())?;
    let all: Vec<_> = all.iter().map(|bytes| String::from_utf8_lossy(bytes)).collect();
    let lines = 1 + usize::from(all.iter().any(|text| text.contains("\ntrue")));
    let build = |pe: usize| all[pe].lines().take(lines).collect::<Vec<_>>().join(" ");
    let first = build(0);
    match (1..all.len()).find(|&pe| build(pe) != first) {
        Some(pe) => Err(Error::UnequalBuilds { first, pe, other: build(pe) }),
        None => Ok(all.iter().any(|text| text.ends_with(CROWDED))),
    }
}
