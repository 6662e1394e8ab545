//! Start-up: the GPU, its heap, and what kernels and the host reach that by.

use std::sync::Arc;

use oxshmem_core::{Board, Context};
use oxshmem_gpu::Buffer;
use oxshmem_heap_gpu::{GpuMemory, pes_on_gpu};
use oxshmem_ipc::Ipc;

use super::engine::Engine;
use super::hdp::Flusher;
use super::library::Library;
use super::{Device, Gpu, GpuTeam, GpuWorld, HostRoute, KernelTeams, Shared, Stream, everywhere};
use crate::error::require_same;
use crate::heap::SymmetricHeap;
use crate::settings::{GPU_HEAP_KIND, GPU_HEAP_SIZE, HeapKind};
use crate::world::{SHARED_CHANNEL, WORLD_CHANNEL};
use crate::{Error, Result, World};

/// Where each PE's window starts, the kernels' transport to them, and the table that it reads.
fn reach(
    gpu: &Gpu,
    stream: &Stream,
    memory: &dyn GpuMemory,
    my_pe: u32,
    n_pes: usize,
) -> Result<(Vec<usize>, Ipc, Option<Buffer>)> {
    let Some(windows) = memory.scattered_windows() else {
        let window = memory.window();
        let starts = (0..n_pes).map(|pe| window.base.expose_provenance() + pe * window.stride);
        // SAFETY: the engine keeps the memory for every holder of the transport.
        return Ok((
            starts.collect(),
            unsafe { Ipc::new(window.base, window.stride, my_pe) },
            None,
        ));
    };
    let table = gpu.allocate(size_of_val(windows))?;
    let own = std::ptr::with_exposed_provenance_mut(windows[my_pe as usize]);
    // SAFETY: the table has room, and the engine keeps it and the memory.
    unsafe {
        stream.copy_now(table.as_ptr(), windows.as_ptr().cast(), size_of_val(windows))?;
        Ok((windows.to_vec(), Ipc::over_table(table.as_ptr().cast(), own), Some(table)))
    }
}

impl World {
    /// Opens this PE's GPU, and makes a symmetric heap on it. Collective.
    pub fn gpu(&self) -> Result<GpuWorld> {
        self.open_gpu(|| Ok(self.settings().gpu))
    }

    /// As [`World::gpu`], on the GPU that this thread has chosen with `cudaSetDevice` or
    /// `hipSetDevice`, unless `OXSHMEM_GPU` names another. That GPU is this thread's afterwards.
    pub fn chosen_gpu(&self) -> Result<GpuWorld> {
        let world = self.open_gpu(|| Ok(self.settings().gpu.or(Gpu::chosen()?)))?;
        world.gpu().make_current()?;
        Ok(world)
    }

    fn open_gpu(&self, ordinal: impl FnOnce() -> Result<Option<usize>>) -> Result<GpuWorld> {
        let (bootstrap, settings, host) = (&self.shared.bootstrap, self.settings(), self.raw());
        let open = || -> Result<_> {
            bootstrap.prepare_shared_gpu()?;
            let on_node = bootstrap.node_pes().partition_point(|&pe| pe < self.my_pe());
            let gpu = Gpu::open(ordinal()?.unwrap_or(on_node % Gpu::count()?))?;
            Ok((HeapKind::choose(&gpu, settings.gpu_heap_kind)?, gpu))
        };
        let (kind, gpu) = everywhere(&**bootstrap, open())?;
        require_same(&**bootstrap, GPU_HEAP_KIND, Some(kind as u8))?;

        // Fabric handles cross nodes.
        let maps_all = kind == HeapKind::VmmFabric && settings.disable_mixed_ipc != Some(true);
        let is_networked = self.shared_team().size() < self.n_pes() && !maps_all;
        let teams = KernelTeams::new(self, is_networked);

        let of_heap = Error::of_heap(GPU_HEAP_SIZE);
        let obtain = || {
            #[cfg(feature = "ro")]
            if is_networked {
                let on_node = kind.obtain(
                    &gpu,
                    &bootstrap.clone().node(),
                    settings.gpu_heap_cap,
                    teams.bytes(),
                );
                let cap = on_node.as_ref().ok().and_then(|&(_, cap)| cap);
                let (on_node, mapped) =
                    (on_node.map(|(memory, _)| memory), self.shared_team().raw.members());
                let memory = super::far::NodeLocal::new(on_node, bootstrap.clone(), mapped)?;
                return Ok((Arc::new(memory) as Arc<dyn GpuMemory>, cap));
            }
            kind.obtain(&gpu, bootstrap, settings.gpu_heap_cap, teams.bytes())
        };
        let (memory, cap) = obtain().map_err(|error| match error {
            oxshmem_heap::Error::Short(shortage) => Error::FixedHeap { kind, shortage },
            error => of_heap(error),
        })?;
        #[cfg(feature = "gda")]
        let direct = (is_networked && self.backend() == Some(crate::settings::Backend::Gda))
            .then(|| super::direct::Direct::new(memory.clone()));
        #[cfg(feature = "gda")]
        let memory = direct.clone().map_or(memory, |direct| direct as _);
        let heap_start = teams.bytes().next_multiple_of(memory.granularity());
        memory.commit(0..heap_start).map_err(&of_heap)?;
        let sharers = pes_on_gpu(&gpu, &**bootstrap).map_err(&of_heap)? as u32;
        let heap =
            SymmetricHeap::new(&**bootstrap, memory.clone(), heap_start, cap, GPU_HEAP_SIZE)?;

        let equip = || -> Result<_> {
            let stream = gpu.stream()?;
            let (windows, route, table) =
                reach(&gpu, &stream, &*memory, host.my_pe(), self.n_pes())?;
            let board = bootstrap.board().bytes();
            // SAFETY: the engine keeps the bootstrap, and so its board, for longer than the
            // registration, and keeps that for every holder of the context.
            let (watch, board) = unsafe {
                let board = gpu.register_host(board.as_ptr().cast(), board.len())?;
                (host.watch().on_board(Board::from_raw(board.device_ptr())), board)
            };
            let recorder = self.shared.observer.add_gpu(&gpu, windows[self.my_pe()])?;
            let watch = recorder.as_ref().map_or(watch, |recorder| watch.probed(recorder.probe()));
            let context = Context::new(route, watch, host.n_pes());
            let world = teams.team(&context, WORLD_CHANNEL, self.team().raw.members());
            let device = Device { context, world };
            let library = Library::load(&gpu, sharers)?;
            let mut engine =
                Engine::new(&gpu, library, windows, memory, table, board, self.shared.clone())?;
            engine.far_library =
                is_networked.then(|| Library::load_far(&gpu, sharers)).transpose()?;
            engine.flusher = Flusher::start(&gpu, &stream, &device)?;
            let host = Context::new(HostRoute::new(Arc::new(engine)), *host.watch(), host.n_pes());
            Ok(Arc::new(Shared { stream, device, host, recorder }))
        };
        // No PE launches a kernel that waits while another is still in a call that waits for kernels.
        let shared = everywhere(&**bootstrap, equip())?;
        #[cfg(feature = "gda")]
        if let Some(direct) = direct
            && let Some(endpoint) = direct.connect(&gpu, &shared, heap_start)?
        {
            super::far::Far::adopt(shared.engine(), endpoint)?;
        }
        #[cfg(feature = "ro")]
        if is_networked && !shared.engine().uses_gda() {
            super::far::Far::connect(&gpu, &shared)?;
        }
        #[cfg(feature = "sdma")]
        super::sdma::CopyEngines::connect(&gpu, &shared)?;
        let mapped = teams.team(&shared.device, SHARED_CHANNEL, self.shared_team().raw.members());
        let world = GpuWorld {
            everyone: GpuTeam {
                host: self.team.clone(),
                device: shared.device.world,
                shared: shared.clone(),
            },
            mapped,
            registered: Default::default(),
            shared,
            heap,
            teams,
            kind,
            sharers,
            gpu,
        };
        if let Some(recorder) = &world.shared.recorder {
            let stream = world.stream();
            // Without stream calls, the first event of a kernel sets the clocks.
            _ = recorder.compare_clocks(|| {
                world.raw_on(stream).quiet()?;
                Ok(stream.synchronize()?)
            });
        }
        Ok(world)
    }
}
