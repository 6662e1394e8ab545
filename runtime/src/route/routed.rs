//! The route of a build that can reach unmapped PEs.

use std::ops::Range;
use std::sync::{Arc, Weak};

use oxshmem_bootstrap::Bootstrap;
use oxshmem_core::{Sym, Transport, Watch};
use oxshmem_heap::{Memory, Window};
use oxshmem_heap_host::HostMemory;
use oxshmem_router::Router;

use super::Mapped;
use super::far::Far;
use super::own::{Connect, Held, Own};
use crate::backend::{Backend, OwnWindow, Site};
use crate::error::everywhere;
use crate::{Result, Settings, settings};

/// The transport that this build reaches PEs with.
pub type Route = Router<Far>;

/// The program's own way to the unmapped PEs.
pub(crate) enum Brought<'a> {
    #[cfg(feature = "ro")]
    Network(Box<dyn oxshmem_ro::Network>),
    Backend(Connect<'a>),
}

/// The link to the PEs that are not mapped, if there are any.
#[derive(Default)]
pub(crate) struct Remote {
    backend: Option<Arc<dyn Backend>>,
    _held: Option<Arc<Held>>,
    /// The backend again, if it is reverse offload.
    #[cfg(feature = "ro")]
    pub(crate) endpoint: Option<Arc<oxshmem_ro::Endpoint>>,
    #[cfg(feature = "gda")]
    pub(crate) gda: super::gda::Endpoints,
    /// The built-in backend, and what it runs on.
    built_in: Option<(settings::Backend, String)>,
}

/// The number of PEs on each node, if the nodes take them in equal blocks and map them. Otherwise 1.
fn node_size(bootstrap: &dyn Bootstrap, mapped: &Mapped) -> u32 {
    let (n_pes, size) = (bootstrap.size(), bootstrap.size() / bootstrap.n_nodes());
    let in_blocks = n_pes % size == 0 && (0..n_pes).all(|pe| bootstrap.node_of(pe) == pe / size);
    if in_blocks { mapped.pes.size() } else { 1 }
}

impl Remote {
    /// Serves this PE's window up to `heap_start`, if any PE is not mapped. Collective.
    ///
    /// # Safety
    /// `watch` is this PE's. The route is used only while this and `memory` live.
    pub(crate) unsafe fn connect(
        bootstrap: &Arc<dyn Bootstrap>,
        settings: &Settings,
        brought: Option<Brought<'_>>,
        watch: Watch,
        mapped: &Mapped,
        memory: &Arc<HostMemory>,
        heap_start: usize,
    ) -> Result<(Self, Route)> {
        // SAFETY: the caller's promise.
        let near = unsafe { mapped.transport(memory.window()) };
        if mapped.pes.size() as usize == bootstrap.size() {
            return Ok((
                Self::default(),
                Router::new(near, mapped.pes, Far::Own(Own::UNUSED), None),
            ));
        }
        let window = OwnWindow::new(near.local(Sym::at_offset(0)), memory.clone());
        let site =
            Site { bootstrap: bootstrap.clone(), watch, window, first_segment: 0..heap_start };
        // SAFETY: the caller's promise.
        let (remote, far) = unsafe { Self::choose(site, settings, brought)? };
        Ok((remote, Router::new(near, mapped.pes, far, Some(node_size(&**bootstrap, mapped)))))
    }

    /// # Safety
    /// The transport is used only while the link lives.
    #[allow(clippy::needless_update, reason = "the fields depend on the features")]
    unsafe fn choose(
        site: Site,
        settings: &Settings,
        brought: Option<Brought<'_>>,
    ) -> Result<(Self, Far)> {
        let network = match brought {
            Some(Brought::Backend(connect)) => {
                let (bootstrap, watch) = (site.bootstrap.clone(), site.watch);
                let backend = everywhere(&*bootstrap, connect(site))?;
                let held = Arc::new(Held { backend: backend.clone(), watch });
                // SAFETY: the caller's promise.
                let far = Far::Own(unsafe { Own::new(&held) });
                return Ok((
                    Self { backend: Some(backend), _held: Some(held), ..Self::default() },
                    far,
                ));
            }
            #[cfg(feature = "ro")]
            Some(Brought::Network(network)) => Some(network),
            None => None,
        };
        #[allow(unused_mut, unused_variables, reason = "it depends on the features")]
        let mut passed_over: Vec<String> = Vec::new();
        #[cfg(feature = "gda")]
        if network.is_none() && settings.backend != Some(settings::Backend::Ro) {
            let Site { bootstrap, watch, window, first_segment } = &site;
            let heap = oxshmem_gda::host::Heap {
                window: window.start(),
                first_bytes: first_segment.end,
                watch: *watch,
                gpu: None,
                owner: Box::new(window.clone()),
            };
            // SAFETY: the watch is this PE's, and all of a host window can be touched.
            match unsafe { super::gda::connect(bootstrap, settings, heap) }? {
                Ok(endpoint) => {
                    // SAFETY: the caller's promise.
                    let far = Far::Gda(unsafe { endpoint.transport() });
                    let built_in = Some((settings::Backend::Gda, endpoint.description().into()));
                    let gda = super::gda::Endpoints::of(endpoint.clone());
                    return Ok((
                        Self { backend: Some(endpoint), gda, built_in, ..Self::default() },
                        far,
                    ));
                }
                Err(why) => passed_over.push(format!("gda: {why}")),
            }
        }
        cfg_select! {
            feature = "ro" => {
                let (endpoint, name) = super::ro::connect(&site, settings, network, passed_over)?;
                let (endpoint, built_in) = (Arc::new(endpoint), Some((settings::Backend::Ro, name)));
                // SAFETY: the caller's promise.
                let far = unsafe { endpoint.transport(oxshmem_ro::HOST_SPACE, site.window.start()) };
                let backend = Some(endpoint.clone() as _);
                Ok((Self { backend, endpoint: Some(endpoint), built_in, ..Self::default() }, Far::Ro(far)))
            }
            _ => {
                let _: (_, Option<()>) = (settings, network);
                Err(crate::Error::NoNetwork(super::need_for_network(&*site.bootstrap)))
            }
        }
    }

    /// `memory`, each step of whose growth peers can reach.
    pub(crate) fn serving(
        &self,
        bootstrap: &Arc<dyn Bootstrap>,
        memory: Arc<HostMemory>,
    ) -> Arc<dyn Memory> {
        match self.backend.as_ref().map(Arc::downgrade) {
            Some(backend) => Arc::new(Served { memory, backend, bootstrap: bootstrap.clone() }),
            None => memory,
        }
    }

    pub(crate) fn chosen(&self) -> (Option<settings::Backend>, &str) {
        match (&self.built_in, &self.backend) {
            (Some((backend, description)), _) => (Some(*backend), description),
            (None, Some(_)) => (None, "the program's own backend"),
            (None, None) => super::ALL_MAPPED,
        }
    }

    /// The endpoint over which reverse offload serves GPU heaps. Collective.
    #[cfg(feature = "ro")]
    pub(crate) fn endpoint_for_gpu(world: &crate::world::Shared) -> Result<&oxshmem_ro::Endpoint> {
        #[cfg(feature = "gda")]
        if world.remote.chosen().0 == Some(settings::Backend::Gda) {
            return world.remote.gda.fallback(world);
        }
        world.remote.endpoint.as_deref().ok_or(crate::Error::MappedOnly {
            need: "the job has a backend of its own".into(),
            what: "a GPU heap",
        })
    }

    /// Serves the other PEs until none needs this one. Collective.
    pub(crate) fn finish(&self) -> Result<()> {
        #[cfg(feature = "gda")]
        self.gda.finish()?;
        self.backend.as_ref().map_or(Ok(()), |backend| backend.finish())
    }
}

struct Served {
    memory: Arc<HostMemory>,
    backend: Weak<dyn Backend>,
    bootstrap: Arc<dyn Bootstrap>,
}

impl Memory for Served {
    fn window(&self) -> Window {
        self.memory.window()
    }

    fn alignment(&self) -> usize {
        self.memory.alignment()
    }

    fn granularity(&self) -> usize {
        self.memory.granularity()
    }

    fn commit(&self, range: Range<usize>) -> Result<(), oxshmem_heap::Error> {
        self.memory.commit(range.clone())?;
        let Some(backend) = self.backend.upgrade() else { return Ok(()) };
        // SAFETY: the range is a new part of the window, and committed.
        let added = unsafe { backend.add_segment(range.clone()) };
        let was_added = added.is_ok();
        // No PE goes on before all have the segment.
        everywhere(&*self.bootstrap, added).map_err(|error| {
            if was_added {
                backend.remove_segment(range);
            }
            error.into_heap()
        })
    }
}
