//! Setting up reverse offload.

use std::ops::Range;

use oxshmem_bootstrap::Bootstrap;
use oxshmem_ro::{Endpoint, HOST_SPACE, HostSpace, Network};

use super::need_for_network;
use crate::backend::{Backend, Site};
use crate::error::{everywhere, require_same};
use crate::settings::{RO_NETWORK, RoNetwork};
use crate::{Error, Result, Settings};

type Open = fn(&dyn Bootstrap, &Settings) -> Result<Box<dyn Network>, oxshmem_ro::Error>;

/// The networks of this build, in the order in which they are tried.
const NETWORKS: &[(RoNetwork, Open)] = &[
    #[cfg(feature = "ro-ofi")]
    (RoNetwork::Ofi, |job, _| Ok(Box::new(oxshmem_ro::Ofi::open(job, None)?))),
    #[cfg(feature = "ro-verbs")]
    (RoNetwork::Verbs, |job, settings| {
        let wishes =
            oxshmem_ro::Wishes { device: settings.hca.clone(), list: settings.hca_list.clone() };
        Ok(Box::new(oxshmem_ro::Verbs::open(job, &wishes)?))
    }),
    #[cfg(feature = "ro-mpi")]
    (RoNetwork::Mpi, |job, _| Ok(Box::new(oxshmem_ro::Mpi::open(job)?))),
];

fn allowed(settings: &Settings) -> impl Iterator<Item = &'static (RoNetwork, Open)> {
    NETWORKS.iter().filter(|(name, _)| settings.ro_network.is_none_or(|it| it == *name))
}

fn not_built(name: RoNetwork) -> String {
    format!("{RO_NETWORK} is {name}, which this build lacks; add the Cargo feature `ro-{name}`")
}

/// The network that a job of this process alone would use, or why there is none.
pub(super) fn examine(settings: &Settings) -> Result<String, String> {
    let job = oxshmem_bootstrap::threads(1).map_err(|error| error.to_string())?.remove(0);
    let mut refusals = Vec::new();
    for (name, open) in allowed(settings) {
        // Trying MPI would start it, which a process can do only once.
        match (*name != RoNetwork::Mpi).then(|| open(&*job, settings)) {
            Some(Err(error)) => refusals.push(format!("{name}: {error}")),
            Some(Ok(_)) => return Ok(name.to_string()),
            None => return Ok("mpi, under MPI's launcher".into()),
        }
    }
    let lacking = settings.ro_network.unwrap_or(RoNetwork::Ofi);
    match refusals.is_empty() {
        true => Err(format!("this build lacks the Cargo feature `ro-{lacking}`")),
        false => Err(refusals.join("; ")),
    }
}

/// The network that `settings` name, or else the first that works on every PE, with its name.
/// `refusals` are those of the backends that were tried before. Collective.
fn open_network(
    bootstrap: &dyn Bootstrap,
    settings: &Settings,
    mut refusals: Vec<String>,
) -> Result<(Box<dyn Network>, String)> {
    let wanted = settings.ro_network;
    require_same(bootstrap, RO_NETWORK, wanted.map(|network| network as u8))?;
    for (name, open) in allowed(settings) {
        match everywhere(bootstrap, open(bootstrap, settings)) {
            Ok(network) => return Ok((network, name.to_string())),
            Err(oxshmem_ro::Error::Bootstrap(error)) => return Err(error.into()),
            Err(error) => refusals.push(format!("{name}: {error}")),
        }
    }
    let need = need_for_network(bootstrap);
    Err(match wanted {
        Some(name) if allowed(settings).next().is_none() => Error::Network(not_built(name)),
        _ if !refusals.is_empty() => {
            Error::Network(format!("{need}, and no network works ({})", refusals.join("; ")))
        }
        _ => Error::NoNetwork(need),
    })
}

/// Serves this PE's window over `network`, or else over one of this build. Collective.
pub(super) fn connect(
    site: &Site,
    settings: &Settings,
    network: Option<Box<dyn Network>>,
    refusals: Vec<String>,
) -> Result<(Endpoint, String)> {
    let Site { bootstrap, watch, window, first_segment } = site;
    let (network, name) = match network {
        Some(network) => (network, "the program's own network".into()),
        None => open_network(&**bootstrap, settings, refusals)?,
    };
    // SAFETY: the watch is this PE's. The whole window is mapped, and the space keeps it so.
    unsafe {
        let host = Box::new(HostSpace::new(window.start(), std::sync::Arc::new(window.clone())));
        Ok((Endpoint::new(bootstrap.clone(), *watch, network, host, first_segment.clone())?, name))
    }
}

impl Backend for Endpoint {
    unsafe fn add_segment(&self, offsets: Range<usize>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.add_segment(HOST_SPACE, offsets) };
        Ok(())
    }

    fn remove_segment(&self, offsets: Range<usize>) {
        self.remove_segment(HOST_SPACE, offsets.start);
    }

    fn finish(&self) -> Result<()> {
        Ok(self.finish()?)
    }
}

impl From<oxshmem_ro::Error> for Error {
    fn from(error: oxshmem_ro::Error) -> Self {
        match error {
            oxshmem_ro::Error::Bootstrap(error) => error.into(),
            error => Self::Network(error.to_string()),
        }
    }
}
