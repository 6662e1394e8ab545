//! The route of a build without a network backend.

use std::sync::Arc;

use oxshmem_bootstrap::Bootstrap;
use oxshmem_core::Watch;
use oxshmem_heap::Memory;
use oxshmem_heap_host::HostMemory;

use super::{Mapped, need_for_network};
use crate::{Error, Result, Settings};

/// The transport that this build reaches PEs with.
pub type Route = oxshmem_ipc::Ipc;

/// No way to unmapped PEs can be brought.
pub(crate) type Brought<'a> = &'a std::convert::Infallible;

/// The link to the PEs that are not mapped, of which there are none.
pub(crate) struct Remote;

impl Remote {
    /// # Safety
    /// The route is used only while `memory` lives.
    pub(crate) unsafe fn connect(
        bootstrap: &Arc<dyn Bootstrap>,
        _: &Settings,
        _: Option<Brought<'_>>,
        _: Watch,
        mapped: &Mapped,
        memory: &Arc<HostMemory>,
        _heap_start: usize,
    ) -> Result<(Self, Route)> {
        if (mapped.pes.size() as usize) < bootstrap.size() {
            return Err(Error::NoNetwork(need_for_network(&**bootstrap)));
        }
        // SAFETY: the caller's promise.
        Ok((Self, unsafe { mapped.transport(memory.window()) }))
    }

    pub(crate) fn serving(
        &self,
        _: &Arc<dyn Bootstrap>,
        memory: Arc<HostMemory>,
    ) -> Arc<dyn Memory> {
        memory
    }

    pub(crate) fn chosen(&self) -> (Option<crate::settings::Backend>, &str) {
        super::ALL_MAPPED
    }

    pub(crate) fn finish(&self) -> Result<()> {
        Ok(())
    }
}
