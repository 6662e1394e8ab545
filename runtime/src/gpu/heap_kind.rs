//! Which kinds of memory a GPU can have, and how each is obtained.

use std::sync::Arc;

use oxshmem_bootstrap::Bootstrap;
use oxshmem_gpu::{Caching, Sharing, Vendor};
use oxshmem_heap_gpu::GpuMemory;

use super::Gpu;
use super::pinned::PinnedMemory;
use crate::settings::HeapKind;
use crate::{Error, Result};

/// The heap of a kind that cannot grow, unless the setting says otherwise.
const FIXED_HEAP_BYTES: usize = 1 << 30;

enum Recipe {
    Fixed(Caching),
    Growing(Sharing),
    Pinned,
}

impl HeapKind {
    /// The kinds of device memory, in the order in which AMD GPUs prefer them.
    pub const ON_DEVICE: [Self; 5] =
        [Self::FineGrained, Self::Uncached, Self::VmmPosix, Self::CoarseGrained, Self::VmmFabric];

    fn recipe(self) -> Recipe {
        match self {
            Self::FineGrained => Recipe::Fixed(Caching::FineGrained),
            Self::CoarseGrained => Recipe::Fixed(Caching::CoarseGrained),
            Self::Uncached => Recipe::Fixed(Caching::Uncached),
            Self::VmmPosix => Recipe::Growing(Sharing::Posix),
            Self::VmmFabric => Recipe::Growing(Sharing::Fabric),
            Self::Pinned => Recipe::Pinned,
        }
    }

    fn feature(self) -> &'static str {
        match self {
            Self::FineGrained => "heap-finegrain",
            Self::CoarseGrained => "heap-coarsegrain",
            Self::Uncached => "heap-uncached",
            Self::VmmPosix => "heap-vmm-posix",
            Self::VmmFabric => "heap-vmm-fabric",
            Self::Pinned => "ipc",
        }
    }

    fn is_built(self) -> bool {
        crate::features::TABLE.iter().any(|row| row.is_on && row.name == self.feature())
    }

    /// Why this build or this GPU cannot have this kind, found by asking for a little of it.
    fn obstacle(self, gpu: &Gpu) -> Option<String> {
        if !self.is_built() {
            return Some(format!("this build lacks the Cargo feature `{}`", self.feature()));
        }
        let trial = match self.recipe() {
            Recipe::Fixed(caching) => gpu.allocate_as(1, caching).map(drop),
            Recipe::Growing(sharing) => {
                gpu.granularity(sharing).and_then(|unit| gpu.create(unit, sharing)).map(drop)
            }
            Recipe::Pinned => Ok(()),
        };
        // A shortage is better explained by the real allocation.
        let is_shortage = matches!(trial, Err(super::GpuError::OutOfMemory { .. }));
        trial.err().filter(|_| !is_shortage).map(|error| error.to_string())
    }

    pub(super) fn choose(gpu: &Gpu, asked: Option<Self>) -> Result<Self> {
        let kind = asked.unwrap_or(match gpu.properties().vendor() {
            Vendor::Nvidia => Self::VmmPosix,
            Vendor::Amd => Self::FineGrained,
        });
        let Some(reason) = kind.obstacle(gpu) else { return Ok(kind) };
        let usable = Self::ON_DEVICE.into_iter().filter(|kind| kind.obstacle(gpu).is_none());
        let usable: Vec<_> = usable.map(|kind| kind.to_string()).collect();
        let usable = if usable.is_empty() { "none".to_owned() } else { usable.join(", ") };
        Err(Error::NoHeap { kind, reason, usable })
    }

    /// This kind of memory, and the cap on its heap, which starts after `reserved` bytes. Collective.
    #[allow(unused_variables, reason = "a build may lack either family")]
    pub(super) fn obtain(
        self,
        gpu: &Gpu,
        bootstrap: &Arc<dyn Bootstrap>,
        cap: Option<usize>,
        reserved: usize,
    ) -> Result<(Arc<dyn GpuMemory>, Option<usize>), oxshmem_heap::Error> {
        match self.recipe() {
            Recipe::Fixed(caching) => {
                let cap = cap.unwrap_or(FIXED_HEAP_BYTES);
                let size = cap.saturating_add(reserved);
                cfg_select! {
                    any(feature = "heap-finegrain", feature = "heap-coarsegrain", feature = "heap-uncached") => {
                        let memory = oxshmem_heap_device::DeviceMemory::new(gpu, &**bootstrap, caching, size)?;
                        Ok((Arc::new(memory), Some(cap)))
                    }
                    _ => unreachable!("only a kind that is built is chosen"),
                }
            }
            Recipe::Pinned => {
                let cap = cap.unwrap_or(FIXED_HEAP_BYTES);
                let memory = PinnedMemory::new(gpu, bootstrap, cap.saturating_add(reserved))?;
                Ok((Arc::new(memory), Some(cap)))
            }
            Recipe::Growing(sharing) => cfg_select! {
                any(feature = "heap-vmm-posix", feature = "heap-vmm-fabric") => {{
                    let memory = oxshmem_heap_vmm::VmmMemory::new(gpu.clone(), bootstrap.clone(), sharing)?;
                    Ok((Arc::new(memory), cap))
                }}
                _ => unreachable!("only a kind that is built is chosen"),
            },
        }
    }
}
