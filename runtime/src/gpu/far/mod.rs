//! GPU heaps that are reached through the network.

mod memory;
mod pipeline;
mod space;

use std::mem::MaybeUninit;
use std::sync::{Mutex, PoisonError};

pub(super) use memory::NodeLocal;
use oxshmem_core::{Atomic, AtomicOp, Completion, Fault, Sym, Thread, Transport};
use oxshmem_gpu::{Buffer, HostBuffer, Place};
use oxshmem_kernels::LINK_ADDRESS;
use oxshmem_ro::ring::{Link, Sharing};
use oxshmem_ro::{Flow, Relay};
use pipeline::Pipeline;
use space::GpuSpace;

use super::engine::Engine;
use super::{Gpu, GpuWorld, Shared, everywhere};
use crate::route::far::Far as Via;
use crate::{Error, Result};

const SHARING: Sharing =
    Sharing { threads: cfg!(feature = "threads"), workgroups: cfg!(feature = "shared-ctx") };

pub(super) struct Far {
    kernels: Kernels,
    /// What host calls go by.
    via: Via,
    /// For host calls whose local buffer is on the GPU.
    pipeline: Mutex<Pipeline>,
}

/// What carries the kernels' traffic.
enum Kernels {
    Relayed {
        // Dropped before the memory that it reads.
        relay: Relay,
        _queues: HostBuffer,
        link: Buffer,
    },
    #[cfg(feature = "gda")]
    Direct(std::sync::Arc<oxshmem_gda::host::Endpoint>),
}

impl Far {
    /// Has host calls go through `endpoint`, which serves this PE's heap. Collective.
    #[cfg(feature = "gda")]
    pub(super) fn adopt(
        engine: &Engine,
        endpoint: std::sync::Arc<oxshmem_gda::host::Endpoint>,
    ) -> Result<()> {
        let pipeline = Pipeline::new(&engine.gpu).map_err(Error::from);
        let pipeline = everywhere(&*engine.world.bootstrap, pipeline)?.into();
        // SAFETY: this value keeps the endpoint.
        let via = Via::Gda(unsafe { endpoint.transport() });
        _ = engine.far.set(Self { kernels: Kernels::Direct(endpoint), via, pipeline });
        Ok(())
    }

    /// Serves this PE's heap until its world ends, and connects its kernels. Collective.
    pub(super) fn connect(gpu: &Gpu, Shared { stream, device, host, .. }: &Shared) -> Result<()> {
        let engine = &*host.transport().engine;
        let (job, stride) = (&*engine.world.bootstrap, engine.memory.window().stride);
        let endpoint = crate::route::Remote::endpoint_for_gpu(&engine.world)?;
        let window = device.local(Sym::<u8>::at_offset(0));
        let prepare = || -> Result<_> {
            let space = || {
                let (update, memory) = (engine.library.update.clone(), engine.memory.clone());
                GpuSpace::new(gpu, update, window.expose_provenance(), memory, *host.watch())
                    .map(Box::new)
            };
            let (queues, link) =
                (gpu.allocate_host(SHARING.bytes())?, gpu.allocate(size_of::<Link>())?);
            let whole = std::ptr::slice_from_raw_parts_mut(window, stride);
            let (state, address) =
                (Link::new(queues.as_ptr(), SHARING, *device.watch(), whole), link.as_ptr());
            // SAFETY: the buffers are new, the word is committed, and no kernel runs yet.
            unsafe {
                queues.as_ptr().write_bytes(0, SHARING.bytes());
                stream.copy_now(address, (&raw const state).cast(), size_of::<Link>())?;
                let word = device.local(LINK_ADDRESS).cast();
                stream.copy_now(word, (&raw const address).cast(), size_of_val(&address))?;
            }
            Ok((space()?, space()?, Mutex::new(Pipeline::new(gpu)?), queues, link))
        };
        // All PEs add the space or none does, so it has one number.
        let (served, own, pipeline, queues, link) = everywhere(job, prepare())?;
        let too_many = || Error::Network("a world can open 255 GPU heaps over a network".into());
        let space = endpoint.add_space(served).ok_or_else(too_many)?;
        // SAFETY: the space itself refuses what is not committed. The engine keeps the world, and so
        // the endpoint, for longer than this value.
        let (ro, relay) = unsafe {
            endpoint.add_segment(space, 0..stride);
            let merges = cfg!(feature = "wf-coal");
            (
                endpoint.transport(space, window),
                endpoint.relay(space, own, queues.as_ptr(), SHARING, merges),
            )
        };
        let relay = everywhere(job, relay.map_err(Error::from))?;
        let kernels = Kernels::Relayed { relay, _queues: queues, link };
        _ = engine.far.set(Self { kernels, via: Via::Ro(ro), pipeline });
        Ok(())
    }

    /// Completes what kernels have sent so far.
    pub(super) fn complete_kernels(&self, engine: &Engine) -> Result<(), Fault> {
        match &self.kernels {
            // SAFETY: the buffer holds a link, and lanes change only whole words of it.
            Kernels::Relayed { relay, link, .. } => unsafe {
                let mut copy = MaybeUninit::<Link>::uninit();
                let to = copy.as_mut_ptr().cast();
                engine.copy(to, link.as_ptr(), size_of::<Link>(), to)?;
                relay.quiet(copy.assume_init_ref())
            },
            #[cfg(feature = "gda")]
            Kernels::Direct(endpoint) => endpoint.complete_kernels(),
        }
    }

    /// A put or a get by the host, which is complete when it returns.
    ///
    /// # Safety
    /// As for [`Transport::put`] and [`Transport::get`].
    pub(super) unsafe fn transfer(
        &self,
        engine: &Engine,
        flow: Flow,
        remote: Sym<u8>,
        local: *mut [u8],
        pe: u32,
    ) -> Result<(), Fault> {
        let (via, now) = (self.via, Completion::Blocking);
        // SAFETY: the caller's promise, and each call is done with its piece when it returns.
        let mut carry = |start: usize, piece: *mut [u8]| unsafe {
            match flow {
                Flow::Out => via.put(Thread, remote.add(start), piece.cast(), piece.len(), pe, now),
                Flow::In => via.get(Thread, piece.cast(), remote.add(start), piece.len(), pe, now),
            }
        };
        let carried = match engine.gpu.place_of(local.cast()) {
            _ if local.is_empty() => Ok(Ok(())),
            _ if engine.nic_reaches(local) => Ok(carry(0, local)),
            // SAFETY: the caller's promise.
            Ok(Place::Device) => unsafe {
                let mut pipeline = self.pipeline.lock().unwrap_or_else(PoisonError::into_inner);
                pipeline.run(flow, local.cast(), local.len(), &mut carry)
            },
            place => place.map(|_| carry(0, local)),
        };
        carried.map_err(|error| engine.fail(error))??;
        if flow == Flow::Out { via.quiet() } else { Ok(()) }
    }

    /// An atomic by the host. Unless `fetches`, the result means nothing.
    ///
    /// # Safety
    /// As for [`Transport::atomic`].
    pub(super) unsafe fn atomic<W: Atomic>(
        &self,
        word: Sym<W>,
        op: AtomicOp<W>,
        pe: u32,
        fetches: bool,
    ) -> Result<W, Fault> {
        // SAFETY: the caller's promise.
        unsafe {
            if fetches {
                return self.via.atomic(word, op, pe);
            }
            self.via.post_atomic(word, op, pe)?;
        }
        self.via.quiet().map(|()| W::from_low_bits(0))
    }
}

impl Engine {
    /// The way to `pe`, if that is the network.
    pub(super) fn far_from(&self, pe: u32) -> Option<&Far> {
        self.far.get().filter(|_| self.windows[pe as usize] == 0)
    }

    /// The way of atomics to `pe`, if that is the network.
    pub(super) fn far_for_atomics(&self, pe: u32) -> Option<&Far> {
        self.far.get().filter(|far| far.via.carries_all_atomics()).or(self.far_from(pe))
    }

    /// The endpoint that serves this heap, if GDA does.
    #[cfg(feature = "gda")]
    pub(super) fn gda(&self) -> Option<&std::sync::Arc<oxshmem_gda::host::Endpoint>> {
        match &self.far.get()?.kernels {
            Kernels::Direct(endpoint) => Some(endpoint),
            Kernels::Relayed { .. } => None,
        }
    }

    /// Whether `local` is a part of this PE's heap that the NIC can use in place.
    fn nic_reaches(&self, local: *mut [u8]) -> bool {
        let offset = local.addr().wrapping_sub(self.windows[self.world.bootstrap.rank()]);
        self.uses_gda()
            && offset < self.memory.window().stride
            && self.memory.holds(offset, local.len())
    }
}

impl GpuWorld {
    /// What kernels have sent through reverse offload, if the job uses that for this heap.
    pub fn traffic(&self) -> Option<oxshmem_ro::Traffic> {
        match &self.engine().far.get()?.kernels {
            Kernels::Relayed { relay, .. } => Some(relay.traffic()),
            #[cfg(feature = "gda")]
            Kernels::Direct(_) => None,
        }
    }
}
