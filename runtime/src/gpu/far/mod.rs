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
use oxshmem_ro::{Flow, Relay, Ro};
use pipeline::Pipeline;
use space::GpuSpace;

use super::engine::Engine;
use super::{Gpu, GpuWorld, Shared, everywhere};
use crate::{Error, Result};

const SHARING: Sharing =
    Sharing { threads: cfg!(feature = "threads"), workgroups: cfg!(feature = "shared-ctx") };

pub(super) struct Far {
    // Dropped before the memory that it reads.
    relay: Relay,
    ro: Ro,
    /// For host calls whose local buffer is on the GPU.
    pipeline: Mutex<Pipeline>,
    _queues: HostBuffer,
    link: Buffer,
}

impl Far {
    /// Serves this PE's heap until its world ends, and connects its kernels. Collective.
    pub(super) fn connect(gpu: &Gpu, Shared { stream, device, host, .. }: &Shared) -> Result<()> {
        let engine = &*host.transport().engine;
        let (job, stride) = (&*engine.world.bootstrap, engine.memory.window().stride);
        let endpoint = crate::route::Remote::endpoint_for_gpu(&engine.world)?;
        let window = device.local(Sym::<u8>::at_offset(0));
        let prepare = || {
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
        _ = engine.far.set(Self { relay, ro, pipeline, _queues: queues, link });
        Ok(())
    }

    /// Completes what kernels have sent so far.
    pub(super) fn complete_kernels(&self, engine: &Engine) -> Result<(), Fault> {
        let mut link = MaybeUninit::<Link>::uninit();
        let copy = link.as_mut_ptr().cast();
        // SAFETY: the buffer holds a link, and lanes change only whole words of it.
        unsafe {
            engine.copy(copy, self.link.as_ptr(), size_of::<Link>(), copy)?;
            self.relay.quiet(link.assume_init_ref())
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
        let (ro, now) = (self.ro, Completion::Blocking);
        // SAFETY: the caller's promise, and each call is done with its piece when it returns.
        let mut carry = |start: usize, piece: *mut [u8]| unsafe {
            match flow {
                Flow::Out => ro.put(Thread, remote.add(start), piece.cast(), piece.len(), pe, now),
                Flow::In => ro.get(Thread, piece.cast(), remote.add(start), piece.len(), pe, now),
            }
        };
        let carried = match engine.gpu.place_of(local.cast()) {
            _ if local.is_empty() => Ok(Ok(())),
            // SAFETY: the caller's promise.
            Ok(Place::Device) => unsafe {
                let mut pipeline = self.pipeline.lock().unwrap_or_else(PoisonError::into_inner);
                pipeline.run(flow, local.cast(), local.len(), &mut carry)
            },
            place => place.map(|_| carry(0, local)),
        };
        carried.map_err(|error| engine.fail(error))??;
        if flow == Flow::Out { ro.quiet() } else { Ok(()) }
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
                return self.ro.atomic(word, op, pe);
            }
            self.ro.post_atomic(word, op, pe)?;
        }
        self.ro.quiet().map(|()| W::truncate(0))
    }
}

impl Engine {
    /// The way to `pe`, if that is the network.
    pub(super) fn far_from(&self, pe: u32) -> Option<&Far> {
        self.far.get().filter(|_| self.windows[pe as usize] == 0)
    }
}

impl GpuWorld {
    /// What kernels have sent through the network, if the job uses one for this heap.
    pub fn traffic(&self) -> Option<oxshmem_ro::Traffic> {
        self.engine().far.get().map(|far| far.relay.traffic())
    }
}
