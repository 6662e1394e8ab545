//! Setting up GDA.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use oxshmem_bootstrap::Bootstrap;
use oxshmem_gda::Provider;
use oxshmem_gda::host::{self, Choice, Driver, Endpoint, Heap, Options, Wishes};

use super::need_for_network;
use crate::backend::{Backend, OwnWindow, Site};
use crate::settings::{self, BACKEND, GdaProvider};
use crate::world::Shared;
use crate::{Error, Result, Settings};

fn options(settings: &Settings) -> Options {
    Options {
        wishes: Wishes { device: settings.hca.clone(), list: settings.hca_list.clone() },
        provider: settings.gda_provider.map(|provider| match provider {
            GdaProvider::Mlx5 => Provider::Mlx5,
            GdaProvider::Bnxt => Provider::Bnxt,
            GdaProvider::Ionic => Provider::Ionic,
        }),
        depth: settings.gda_queue_depth,
        traffic_class: settings.gda_traffic_class.unwrap_or(0),
        dma_buf: settings.gda_dma_buf,
        accepts_old_firmware: settings.gda_accepts_old_firmware == Some(true),
    }
}

/// The NIC that this thread would use, or why there is none.
pub(super) fn examine(settings: &Settings) -> Result<String, String> {
    let choice = Choice::make(&options(settings), &Driver::this_cpu(), 0);
    choice.map(|choice| choice.to_string()).map_err(|error| error.to_string())
}

/// Serves `heap`, or else says why GDA is passed over. Collective.
///
/// # Safety
/// As for [`Endpoint::connect`].
pub(crate) unsafe fn connect(
    job: &Arc<dyn Bootstrap>,
    settings: &Settings,
    heap: Heap,
) -> Result<Result<Arc<Endpoint>, String>> {
    let whose = if heap.gpu.is_some() { "GPU" } else { "host" };
    // SAFETY: the caller's promise.
    match unsafe { Endpoint::connect(job.clone(), &options(settings), heap) } {
        Ok(endpoint) => Ok(Ok(Arc::new(endpoint))),
        Err(host::Error::Bootstrap(error)) => Err(error.into()),
        Err(error) if settings.backend == Some(settings::Backend::Gda) => Err(Error::Network(
            format!("{} and {BACKEND} is gda, but {error}", need_for_network(&**job)),
        )),
        Err(error) => {
            // Whoever has the NIC for it would want to know why the job is slower.
            if job.rank() == 0 && !error.is_for_lack_of_nic() {
                eprintln!("oxshmem: the {whose} heap cannot use gda, so it tries ro: {error}");
            }
            Ok(Err(error.to_string()))
        }
    }
}

/// What serves the heaps of a world whose backend is GDA, until the world ends.
#[derive(Default)]
pub(crate) struct Endpoints {
    /// The host heap's, and then the GPU heaps'.
    all: Mutex<Vec<Arc<Endpoint>>>,
    /// For GPU heaps that the NIC cannot serve, with the name of its network.
    fallback: OnceLock<(oxshmem_ro::Endpoint, String)>,
}

impl Endpoints {
    pub(super) fn of(host: Arc<Endpoint>) -> Self {
        Self { all: vec![host].into(), ..Self::default() }
    }

    pub(crate) fn all(&self) -> MutexGuard<'_, Vec<Arc<Endpoint>>> {
        self.all.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Reverse offload, which is started when it is first asked for. Collective.
    pub(super) fn fallback(&self, world: &Shared) -> Result<&oxshmem_ro::Endpoint> {
        if let Some((endpoint, _)) = self.fallback.get() {
            return Ok(endpoint);
        }
        let start = world.context.local(oxshmem_core::Sym::at_offset(0));
        let site = Site {
            bootstrap: world.bootstrap.clone(),
            watch: *world.context.watch(),
            window: OwnWindow::new(start, world.memory.clone()),
            // It serves nothing of the host's heap.
            first_segment: 0..0,
        };
        let started = super::ro::connect(&site, &world.settings, None, Vec::new())?;
        Ok(&self.fallback.get_or_init(|| started).0)
    }

    pub(super) fn fallback_network(&self) -> Option<&str> {
        Some(&self.fallback.get()?.1)
    }

    /// Collective.
    pub(super) fn finish(&self) -> Result<()> {
        let all = self.all().clone();
        all.iter().try_for_each(|endpoint| endpoint.finish())?;
        Ok(self.fallback.get().map_or(Ok(()), |(endpoint, _)| endpoint.finish())?)
    }
}

impl Backend for Endpoint {
    unsafe fn add_segment(&self, offsets: Range<usize>) -> Result<()> {
        // SAFETY: the caller's promise.
        Ok(unsafe { self.add_segment(offsets) }?)
    }

    fn remove_segment(&self, offsets: Range<usize>) {
        // Only a GPU can fail at this.
        _ = self.remove_segment(offsets.start);
    }
}

impl From<host::Error> for Error {
    fn from(error: host::Error) -> Self {
        match error {
            host::Error::Bootstrap(error) => error.into(),
            error => Self::Network(error.to_string()),
        }
    }
}
