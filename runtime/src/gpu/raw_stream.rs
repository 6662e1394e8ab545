//! Stream calls, unchecked.
#![allow(clippy::missing_safety_doc, reason = "stated once, on the type")]

use oxshmem_core::{Cmp, Operator, Signal, Sym};
use oxshmem_library::{BuiltIn, Movement, Number, Packed, Transfer};

use super::library::Library;
use super::{Device, GpuWorld, Stream};
use crate::Result;
use crate::raw::RawTeam;

/// Queues the core's operations on a stream, from [`GpuWorld::raw_on`].
///
/// A call only queues kernels and copies, and all state is on the GPU, so it can be captured in a graph and
/// replayed. A call that fails on the GPU ends the job, which [`GpuWorld::check_job`] then reports.
///
/// # Safety
/// Each call asks what the core's does, until it has run. PE numbers are the world's, pointers are
/// ones that kernels can follow, and teams are those that kernels take.
#[derive(Clone, Copy)]
pub struct RawStream<'a> {
    world: &'a GpuWorld,
    device: &'a Device,
    library: &'a Library,
    stream: &'a Stream,
}

impl GpuWorld {
    /// Unchecked calls on `stream`. [`Gpu::borrow_stream`](super::Gpu::borrow_stream) takes a raw one.
    pub fn raw_on<'a>(&'a self, stream: &'a Stream) -> RawStream<'a> {
        RawStream {
            world: self,
            device: &self.shared.device,
            library: &self.engine().library,
            stream,
        }
    }
}

impl RawStream<'_> {
    /// The kernels that use the network, if the job has one and the call `needs` it.
    fn library_for(&self, needs: bool) -> &Library {
        self.world.engine().far_library.as_ref().filter(|_| needs).unwrap_or(self.library)
    }

    fn is_far(self, pe: u32) -> bool {
        self.world.engine().windows.get(pe as usize) == Some(&0)
    }

    unsafe fn transfer(self, mut transfer: Transfer, bytes: usize) -> Result<()> {
        #[cfg(feature = "sdma")]
        if let Some((to, from)) = self.world.sides_for_copy_engine(transfer) {
            // SAFETY: the caller's promise. The stream goes on once the copy is complete.
            return Ok(unsafe { self.stream.copy(to, from, bytes) }?);
        }
        let needs_network = match transfer {
            Transfer::Put { signal: Some(_), .. } if self.world.nic_carries_all_atomics() => true,
            Transfer::Put { pe, .. } | Transfer::Get { pe, .. } => self.is_far(pe),
            Transfer::WaitUntil { .. } => false,
            Transfer::Quiet => true,
        };
        match &mut transfer {
            Transfer::Put { source, .. } => *source = self.world.for_kernels(*source),
            Transfer::Get { dest, .. } => *dest = self.world.for_kernels(*dest),
            _ => {}
        }
        let kernel = &self.library_for(needs_network).transfer;
        // SAFETY: the caller's promise, and these are the kernel's parameters.
        Ok(unsafe {
            self.stream.launch_early(
                &kernel.function,
                kernel.shape(bytes, 1),
                (*self.device, transfer),
            )
        }?)
    }

    /// `bytes` is what this PE moves to each member.
    unsafe fn movement(self, team: &RawTeam, movement: Movement, bytes: usize) -> Result<()> {
        let kernel = &self.library_for(team.spans_nodes()).movement;
        let shape = kernel.shape(bytes, team.size());
        // SAFETY: as in `transfer`.
        Ok(unsafe {
            self.stream.launch_early(&kernel.function, shape, (*self.device, *team, movement))
        }?)
    }

    /// Completes the operations of earlier kernels.
    pub fn quiet(self) -> Result<()> {
        // SAFETY: it touches no memory.
        unsafe { self.transfer(Transfer::Quiet, 0) }
    }

    /// Copies `bytes` to `pe`.
    pub unsafe fn put(self, dest: Sym<u8>, source: *const u8, bytes: usize, pe: u32) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.transfer(Transfer::Put { dest, source, bytes, pe, signal: None }, bytes) }
    }

    /// Copies `bytes` from `pe`.
    pub unsafe fn get(self, dest: *mut u8, source: Sym<u8>, bytes: usize, pe: u32) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.transfer(Transfer::Get { dest, source, bytes, pe }, bytes) }
    }

    /// A put, and then `signal` on the same PE.
    pub unsafe fn put_signal(
        self,
        dest: Sym<u8>,
        source: *const u8,
        mut bytes: usize,
        signal: Signal,
        pe: u32,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            // The blocks of a put do not wait for each other, so the signal takes a second kernel.
            if self.library_for(self.is_far(pe)).transfer.shape(bytes, 1).grid[0] > 1 {
                self.put(dest, source, std::mem::take(&mut bytes), pe)?;
            }
            self.transfer(Transfer::Put { dest, source, bytes, pe, signal: Some(signal) }, bytes)
        }
    }

    /// Updates a signal word on `pe`.
    pub unsafe fn signal(self, signal: Signal, pe: u32) -> Result<()> {
        // SAFETY: the caller's promise; no bytes are moved.
        unsafe { self.put_signal(signal.word.cast(), std::ptr::null(), 0, signal, pe) }
    }

    /// Holds the stream until this PE's `word` compares so with `value`.
    pub unsafe fn wait_until(self, word: Sym<u64>, cmp: Cmp, value: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.transfer(Transfer::WaitUntil { word, cmp, value }, 0) }
    }

    /// Holds the stream until all members have arrived.
    pub unsafe fn sync(self, team: &RawTeam) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.movement(team, Movement::Sync { completes: false }, 0) }
    }

    /// A quiet and a sync.
    pub unsafe fn barrier(self, team: &RawTeam) -> Result<()> {
        if self.world.is_networked() && !team.spans_nodes() {
            // This team's kernel knows nothing of the network.
            self.quiet()?;
        }
        // SAFETY: the caller's promise.
        unsafe { self.movement(team, Movement::Sync { completes: true }, 0) }
    }

    /// Copies `bytes` of `source` on the member of rank `root` to every member's `dest`.
    pub unsafe fn broadcast(
        self,
        team: &RawTeam,
        dest: Sym<u8>,
        source: Sym<u8>,
        bytes: usize,
        root: u32,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            self.movement(
                team,
                Movement::Broadcast { dest, source, bytes, root },
                own_part(team, bytes),
            )
        }
    }

    /// Gathers every member's `bytes` into every member's `dest`.
    pub unsafe fn fcollect(
        self,
        team: &RawTeam,
        dest: Sym<u8>,
        source: Sym<u8>,
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.movement(team, Movement::Fcollect { dest, source, bytes }, bytes) }
    }

    /// Exchanges a block of `bytes` between each pair of members.
    pub unsafe fn alltoall(
        self,
        team: &RawTeam,
        dest: Sym<u8>,
        source: Sym<u8>,
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.movement(team, Movement::Alltoall { dest, source, bytes }, bytes) }
    }

    /// Combines every member's `source` into every member's `dest`, which may be `source`.
    pub unsafe fn reduce<E: Number, O: BuiltIn + Operator<E>>(
        self,
        team: &RawTeam,
        _: O,
        dest: Sym<E>,
        source: Sym<E>,
        count: usize,
    ) -> Result<()> {
        let kernel = self.library_for(team.spans_nodes()).reduction::<E>();
        let shape = kernel.shape(own_part(team, count * size_of::<E>()), team.size());
        let arguments = (*self.device, *team, Packed::of::<E, O>(), dest, source, count);
        // SAFETY: as in `transfer`.
        Ok(unsafe { self.stream.launch_early(&kernel.function, shape, arguments) }?)
    }
}

/// What each member handles of `bytes`. Short payloads are sent whole, and long ones shared out.
fn own_part(team: &RawTeam, bytes: usize) -> usize {
    (bytes / team.size() as usize).max(bytes.min(4096))
}
