//! GPU heaps that are reached through the network.

mod memory;
mod space;

pub(super) use memory::NodeLocal;
use oxshmem_core::{Atomic, AtomicOp, Completion, Fault, Sym, Thread, Transport};
use oxshmem_gpu::{Buffer, HostBuffer};
use oxshmem_kernels::LINK_ADDRESS;
use oxshmem_ro::ring::{Link, Sharing};
use oxshmem_ro::{Relay, Ro};
use space::GpuSpace;

use super::engine::Engine;
use super::{Gpu, GpuWorld, Shared, everywhere};
use crate::{Error, Result};

const SHARING: Sharing =
    Sharing { threads: cfg!(feature = "threads"), workgroups: cfg!(feature = "shared-ctx") };
/// How much of a host call's local buffer, which may be on the GPU, is bounced at a time.
const BOUNCE_BYTES: usize = 4 << 20;

pub(super) struct Far {
    // Dropped before the memory that it reads.
    pub(super) relay: Relay,
    ro: Ro,
    _queues: HostBuffer,
    _link: Buffer,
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
            Ok((space()?, space()?, queues, link))
        };
        // All PEs add the space or none does, so it has one number.
        let (served, own, queues, link) = everywhere(job, prepare())?;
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
        _ = engine.far.set(Self { relay, ro, _queues: queues, _link: link });
        Ok(())
    }

    /// A put by the host, which is complete when it returns.
    ///
    /// # Safety
    /// As for [`Transport::put`].
    pub(super) unsafe fn put(
        &self,
        engine: &Engine,
        dest: Sym<u8>,
        source: *const u8,
        bytes: usize,
        pe: u32,
    ) -> Result<(), Fault> {
        let mut bounce = vec![0; bytes.min(BOUNCE_BYTES)];
        for start in (0..bytes).step_by(BOUNCE_BYTES) {
            let (len, bounce) = (BOUNCE_BYTES.min(bytes - start), bounce.as_mut_ptr());
            // SAFETY: the caller's promise, and each call is done with the buffer when it returns.
            unsafe {
                engine.copy(bounce, source.wrapping_add(start), len, bounce)?;
                self.ro.put(Thread, dest.add(start), bounce, len, pe, Completion::Blocking)?;
            }
        }
        self.ro.quiet()
    }

    /// A get by the host.
    ///
    /// # Safety
    /// As for [`Transport::get`].
    pub(super) unsafe fn get(
        &self,
        engine: &Engine,
        dest: *mut u8,
        source: Sym<u8>,
        bytes: usize,
        pe: u32,
    ) -> Result<(), Fault> {
        let mut bounce = vec![0; bytes.min(BOUNCE_BYTES)];
        (0..bytes).step_by(BOUNCE_BYTES).try_for_each(|start| {
            let (len, bounce) = (BOUNCE_BYTES.min(bytes - start), bounce.as_mut_ptr());
            // SAFETY: as in `put`.
            unsafe {
                self.ro.get(Thread, bounce, source.add(start), len, pe, Completion::Blocking)?;
                engine.copy(dest.wrapping_add(start), bounce, len, bounce)
            }
        })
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
