//! Which backend reaches which PE.

#[cfg_attr(feature = "router", path = "routed.rs")]
#[cfg_attr(not(feature = "router"), path = "mapped_only.rs")]
mod build;
#[cfg(feature = "router")]
pub(crate) mod far;
#[cfg(feature = "gda")]
pub(crate) mod gda;
#[cfg(feature = "router")]
mod own;
#[cfg(feature = "ro")]
mod ro;
pub mod survey;

use std::ops::Range;

pub use build::Route;
pub(crate) use build::{Brought, Remote};
use oxshmem_bootstrap::Bootstrap;
use oxshmem_core::PeSet;
use oxshmem_heap::Window;
use oxshmem_ipc::Ipc;

use crate::error::require_same;
use crate::settings::{BACKEND, Backend, DISABLE_MIXED_IPC};
use crate::{Error, Result, Settings, World};

/// The PEs that this PE reaches by loads and stores.
pub(crate) struct Mapped {
    pub(crate) pes: PeSet,
    /// The places of the first of them and of this PE among the PEs of the node.
    first_on_node: usize,
    rank: u32,
}

impl Mapped {
    /// Collective. All PEs get the same error.
    pub(crate) fn choose(bootstrap: &dyn Bootstrap, settings: &Settings) -> Result<Self> {
        if !cfg!(feature = "ipc") && bootstrap.size() > 1 {
            return Err(Error::NoBackend { n_pes: bootstrap.size() });
        }
        let only_ipc = settings.backend == Some(Backend::Ipc);
        let only_network = settings.disable_mixed_ipc == Some(true) && !only_ipc;
        require_same(bootstrap, BACKEND, settings.backend.map(|backend| backend as u8))?;
        require_same(bootstrap, DISABLE_MIXED_IPC, Some(only_network.into()))?;
        let nodes = bootstrap.n_nodes();
        if only_ipc && nodes > 1 {
            return Err(Error::IpcAcrossNodes { nodes });
        }
        if !cfg!(feature = "ro") && settings.backend == Some(Backend::Ro) {
            return Err(Error::NoNetwork(format!("{BACKEND} is ro")));
        }
        if !cfg!(feature = "gda") && settings.backend == Some(Backend::Gda) {
            let why = survey::examine(Backend::Gda, settings).unwrap_or_else(|why| why);
            return Err(Error::Network(format!("{BACKEND} is gda, but {why}")));
        }
        let (me, node) = (bootstrap.rank(), bootstrap.node_pes());
        let on_node = node.partition_point(|&pe| pe < me);
        let run = if only_network { on_node..on_node + 1 } else { even_run(&node, on_node) };
        let stride = if run.len() > 1 { node[run.start + 1] - node[run.start] } else { 1 };
        let pes = PeSet::world(bootstrap.size() as u32)
            .subset(node[run.start] as i64, stride as i64, run.len() as i64)
            .expect("the PEs of a node are PEs of the job");
        Ok(Self { pes, first_on_node: run.start, rank: (on_node - run.start) as u32 })
    }

    /// The transport to these PEs, by their ranks among them.
    ///
    /// # Safety
    /// `node` is the windows of this node's PEs, which are mapped while the transport is used.
    unsafe fn transport(&self, node: Window) -> Ipc {
        let base = node.base.wrapping_add(self.first_on_node * node.stride);
        // SAFETY: the caller's promise; the mapped PEs' windows follow each other.
        unsafe { Ipc::new(base, node.stride, self.rank) }
    }
}

impl World {
    /// The backend that reaches the PEs that are not mapped: IPC if there are none, and `None` if
    /// it is the program's own.
    pub fn backend(&self) -> Option<Backend> {
        self.shared.remote.chosen().0
    }

    /// What that backend runs on, for people.
    pub fn route_description(&self) -> String {
        self.shared.remote.chosen().1.into()
    }

    /// If one of this PE's NICs ended the job, says so once on stderr, naming the NICs at both ends.
    /// Dropping the world does the same.
    pub fn report_nic_failure(&self) {
        #[cfg(feature = "gda")]
        self.shared.remote.gda.all().iter().for_each(|endpoint| endpoint.report_failure());
    }
}

/// What a GPU heap that GDA does not serve runs on.
pub(crate) fn describe_for_gpu(world: &crate::world::Shared, is_networked: bool) -> &str {
    #[cfg(feature = "gda")]
    if let Some(network) = world.remote.gda.fallback_network().filter(|_| is_networked) {
        return network;
    }
    if is_networked { world.remote.chosen().1 } else { ALL_MAPPED.1 }
}

/// What [`World::backend`] and [`World::route_description`] say of a job whose PEs are all mapped.
const ALL_MAPPED: (Option<Backend>, &str) = (Some(Backend::Ipc), "loads and stores");

/// Why a job with unmapped PEs has them, to begin a sentence.
pub(crate) fn need_for_network(bootstrap: &dyn Bootstrap) -> String {
    match bootstrap.n_nodes() {
        1 => format!("{DISABLE_MIXED_IPC} is on"),
        nodes => format!("the job spans {nodes} nodes"),
    }
}

/// Cuts `pes` into evenly spaced runs, since a team is one, and returns the run that holds `index`.
/// Launchers place PEs so that there is only one.
fn even_run(pes: &[usize], index: usize) -> Range<usize> {
    let mut start = 0;
    loop {
        let mut steps = pes[start..].windows(2).map(|pair| pair[1] - pair[0]).peekable();
        let first = steps.peek().copied();
        let end = start + 1 + steps.take_while(|&step| Some(step) == first).count();
        if index < end {
            return start..end;
        }
        start = end;
    }
}
