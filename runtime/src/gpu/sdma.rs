//! Gives kernels and stream calls the GPU's copy engines.

use oxshmem_core::Fault;
use oxshmem_gpu::{Buffer, Vendor};
use oxshmem_library::Transfer;
use oxshmem_sdma::host::{Error as QueueError, Kfd, Plan, Queues, RING_BYTES};
use oxshmem_sdma::{LEAST_BYTES, LINK_ADDRESS, Link, Thresholds};

use super::engine::Engine;
use super::{Gpu, GpuWorld, Shared, everywhere};
use crate::Result;

/// As in rocSHMEM.
const DEFAULT_THRESHOLD: usize = 1024;

pub(super) struct CopyEngines {
    /// Only AMD's engines have queues.
    queues: Option<Queues>,
    /// The shortest stream call that goes to an engine.
    threshold: usize,
    _link: Buffer,
}

impl CopyEngines {
    /// Switches the engines on, or records why they are off. Collective.
    pub(super) fn connect(gpu: &Gpu, shared: &Shared) -> Result<()> {
        let (engine, properties) = (shared.engine(), gpu.properties());
        let (bootstrap, settings) = (&*engine.world.bootstrap, &engine.world.settings);
        let is_amd = properties.vendor() == Vendor::Amd;
        let is_wanted = settings.sdma.unwrap_or(!is_amd);
        let off = || "ROCSHMEM_SDMA_ENABLED is off".to_owned();

        // Every PE takes part, since settings and GPUs may differ between them.
        let driver =
            if is_amd && is_wanted { Kfd::open() } else { Err(QueueError::Unsuitable(off())) };
        let plan = Plan {
            uuid: properties.uuid,
            maps: &|pe| engine.windows[pe] != 0,
            channels: settings.sdma_channels.unwrap_or(1),
            ring_bytes: RING_BYTES,
        };
        let queues = match Queues::connect(bootstrap, driver, &plan)? {
            _ if !is_wanted => Err(off()),
            queues if is_amd => queues.map(Some),
            _ => Ok(None),
        };
        if let (true, 0, Err(why)) = (is_wanted, bootstrap.rank(), &queues) {
            eprintln!("oxshmem: copies use loads and stores, not SDMA, because of {why}");
        }

        let thread = settings.sdma_threshold.unwrap_or(DEFAULT_THRESHOLD);
        let group = thread.saturating_mul(properties.wave_size as usize).max(LEAST_BYTES);
        let publish = |queues: Option<Queues>| -> Result<_> {
            let link = gpu.allocate(Link::bytes(queues.as_ref()))?;
            let (place, watch) = (link.as_ptr(), *shared.device.watch());
            // SAFETY: the link has room, the word is committed, and no kernel runs yet.
            let copy = |to, from, bytes| unsafe { shared.stream.copy_now(to, from, bytes) };
            Link::write(place.cast(), Thresholds { thread, group }, watch, queues.as_ref(), copy)?;
            let word = shared.device.local(LINK_ADDRESS).cast();
            copy(word, (&raw const place).cast(), size_of_val(&place))?;
            Ok(Self { queues, threshold: group, _link: link })
        };
        let engines = queues.map_or_else(|why| Ok(Err(why)), |queues| publish(queues).map(Ok));
        _ = engine.copy_engines.set(everywhere(bootstrap, engines)?);
        Ok(())
    }
}

impl Engine {
    fn copy_engines(&self) -> Option<&CopyEngines> {
        self.copy_engines.get()?.as_ref().ok()
    }

    /// Completes the copies that kernels have left with an engine.
    pub(super) fn drain_copy_engines(&self) -> Result<(), Fault> {
        let queues = self.copy_engines().and_then(|engines| engines.queues.as_ref());
        queues.map_or(Ok(()), |queues| queues.drain(self.world.context.watch()))
    }
}

impl GpuWorld {
    /// The destination and the source of a stream call that should be the driver's copy.
    pub(super) fn sides_for_copy_engine(&self, call: Transfer) -> Option<(*mut u8, *const u8)> {
        let (engine, route) = (self.engine(), self.raw_host().transport());
        let (to, from, bytes, pe) = match call {
            Transfer::Put { dest, source, bytes, pe, signal: None } => {
                (route.on_device(dest, pe), source, bytes, pe)
            }
            Transfer::Get { dest, source, bytes, pe } => {
                (dest, route.on_device(source, pe).cast_const(), bytes, pe)
            }
            _ => return None,
        };
        let is_mapped = engine.windows[pe as usize] != 0;
        (is_mapped && bytes >= engine.copy_engines()?.threshold && from != to).then_some((to, from))
    }

    /// Why long copies do not go to copy engines, or `None` if they do.
    pub fn why_no_copy_engines(&self) -> Option<&str> {
        self.engine().copy_engines.get()?.as_ref().err().map(String::as_str)
    }
}
