//! Symmetric GPU memory, and kernels that communicate through it.
//!
//! This needs the `cuda` or the `hip` feature. A kernel is Rust, in a crate of its own that calls
//! `oxshmem-kernels`; `oxshmem-build` compiles it from `build.rs`.
//!
//! ```no_run
//! use oxshmem::gpu::Shape;
//! # const KERNELS: &[(&str, &[u8])] = &[];
//!
//! let world = oxshmem::World::init()?;
//! let gpu = world.gpu()?;
//! let values = gpu.alloc_from(&[world.my_pe() as f32; 1024])?;
//! // SAFETY: the build script made the code, and the arguments are those of its kernel `total`.
//! unsafe {
//!     let total = gpu.load(KERNELS)?.function("total")?;
//!     gpu.launch(&total, Shape::new(1, 256), (gpu.device(), values.sym(), values.len()))?;
//! }
//! println!("{}", values.to_vec()?[0]);
//! # Ok::<(), oxshmem::Error>(())
//! ```

mod checked;
#[cfg(feature = "gda")]
mod direct;
mod engine;
#[cfg(feature = "ro")]
mod far;
mod hdp;
mod heap_kind;
mod host;
mod library;
mod open;
mod pinned;
mod raw;
mod raw_stream;
mod route;
#[cfg(feature = "sdma")]
mod sdma;
mod stalls;
mod stream;
mod teams;
mod vec;

use std::sync::{Arc, Mutex};

pub use host::Host;
use oxshmem_core::{Context, Sym};
pub use oxshmem_gpu::{
    Arguments, Buffer, Error as GpuError, Event, Function, Gpu, Module, Shape, Sharing, Stream,
    Vendor,
};
pub use oxshmem_kernels::Device;
use oxshmem_kernels::{GDA_MARK, NETWORK_MARK};
pub use oxshmem_library::{BuiltIn, Number, Packed};
pub use raw_stream::RawStream;
pub use route::HostRoute;
pub use stream::OnStream;
pub use vec::{GpuCell, GpuSlice, GpuVec};

use crate::error::everywhere;
use crate::heap::SymmetricHeap;
use crate::observe::KernelRecorder;
use crate::raw::RawTeam;
pub use crate::settings::HeapKind;
use crate::{Error, Result, Team};
use engine::Engine;
use teams::{KernelTeams, LAYOUT};

/// What a GPU world's buffers keep alive.
struct Shared {
    stream: Stream,
    device: Device,
    host: Context<HostRoute>,
    recorder: Option<Arc<KernelRecorder>>,
}

impl Shared {
    fn engine(&self) -> &Engine {
        &self.host.transport().engine
    }
}

/// One PE's GPU: a symmetric heap on it, and a stream for its kernels. From
/// [`World::gpu`](crate::World::gpu).
pub struct GpuWorld {
    shared: Arc<Shared>,
    heap: Arc<SymmetricHeap>,
    kind: HeapKind,
    teams: KernelTeams,
    everyone: GpuTeam,
    mapped: RawTeam,
    registered: Mutex<raw::Registered>,
    /// The PEs that use this GPU.
    sharers: u32,
    gpu: Gpu,
}

impl GpuWorld {
    /// What a kernel takes, by value, in order to communicate.
    pub fn device(&self) -> Device {
        self.shared.device
    }

    /// The GPU itself.
    pub fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    /// The stream that [`GpuWorld::launch`] and the copies of a [`GpuVec`] run on, in order.
    pub fn stream(&self) -> &Stream {
        &self.shared.stream
    }

    /// The kind of memory that the heap is.
    pub fn heap_kind(&self) -> HeapKind {
        self.kind
    }

    /// Whether kernels reach this heap on some PE through a network.
    pub fn is_networked(&self) -> bool {
        self.engine().far_library.is_some()
    }

    /// Whether every atomic and signal on this heap goes through a NIC, even to this PE.
    pub fn nic_carries_all_atomics(&self) -> bool {
        self.engine().uses_gda()
    }

    /// As [`World::route_description`](crate::World::route_description), for this heap.
    pub fn route_description(&self) -> String {
        #[cfg(feature = "gda")]
        if let Some(endpoint) = self.engine().gda() {
            return endpoint.description().into();
        }
        crate::route::describe_for_gpu(&self.engine().world, self.is_networked()).into()
    }

    /// The team of all PEs.
    pub fn everyone(&self) -> &GpuTeam {
        &self.everyone
    }

    /// How many blocks of `kernel` this PE may have waiting at once: its share of the GPU, less one
    /// multiprocessor for the host's atomics and for stream calls.
    pub fn share_of_blocks(
        &self,
        kernel: &Function,
        threads: u32,
        shared_bytes: u32,
    ) -> Result<u32> {
        let resident = kernel.resident_blocks(threads, shared_bytes)?;
        // Room beside a waiting block is not enough: another kernel may need the whole
        // multiprocessor, and blocks spread over all of them before any gets a second.
        let leaving_one_idle = resident.min(self.gpu.properties().multiprocessors - 1);
        Ok(library::share(&self.gpu, leaving_one_idle, self.sharers))
    }

    /// Fails if the job has, as it does when a wait in a kernel or in a stream call fails.
    pub fn check_job(&self) -> Result<()> {
        self.engine().check_job()
    }

    /// Makes `team` usable in kernels. Collective over its members.
    pub fn team(&self, team: Team) -> Result<GpuTeam> {
        self.require_own(&team)?;
        let index = team.context.shared.channels.index_of(&team.raw);
        self.wipe(Sym::at_offset(index * LAYOUT.bytes()), LAYOUT.bytes(), &team)?;
        Ok(GpuTeam {
            device: self.teams.team(&self.shared.device, index, team.raw.members()),
            host: Arc::new(team),
            shared: self.shared.clone(),
        })
    }

    /// Loads the entry of `table`, which `oxshmem-build` writes, that suits this GPU. Collective,
    /// since loading can wait for a running kernel that in turn waits for this PE. A job that needs
    /// the network refuses code without the feature of `oxshmem-kernels` for its backend, `ro` or `gda`.
    ///
    /// # Safety
    /// The code is whole and well formed.
    pub unsafe fn load(&self, table: &[(&str, &[u8])]) -> Result<Module> {
        // SAFETY: the caller's promise.
        let module = unsafe { self.gpu.load(table) }.map_err(Error::from).and_then(|module| {
            let (mark, what) = match self.engine().uses_gda() {
                true => (GDA_MARK, "kernels built without the feature `gda` of `oxshmem-kernels`"),
                false => {
                    (NETWORK_MARK, "kernels built without the feature `ro` of `oxshmem-kernels`")
                }
            };
            if module.function(mark).is_err() {
                self.engine().require_mapped(what)?;
            }
            Ok(module)
        });
        everywhere(&*self.engine().world.bootstrap, module)
    }

    /// Queues a kernel.
    ///
    /// # Safety
    /// The arguments match the kernel's parameters, and what it does with them is sound. This
    /// value, the module, and the buffers and teams that the kernel uses live until it ends.
    pub unsafe fn launch(
        &self,
        kernel: &Function,
        shape: Shape,
        arguments: impl Arguments,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        Ok(unsafe { self.stream().launch(kernel, shape, arguments) }?)
    }

    /// Waits for the queued kernels and all that they sent. Fails if the job has, which also ends their waits.
    pub fn synchronize(&self) -> Result<()> {
        let finished = self.stream().synchronize();
        _ = self.engine().complete_kernels();
        self.engine().world.observer.read_logs();
        self.check_job()?;
        // Peers may be waiting for what a kernel that crashed was to send.
        Ok(finished.inspect_err(|error| _ = self.engine().fail(error.clone()))?)
    }

    /// Completes what kernels have sent through the network so far, without waiting for them to end.
    pub fn complete_kernels(&self) -> Result<()> {
        self.engine().complete_kernels().map_err(|fault| self.engine().explain(fault))
    }

    fn engine(&self) -> &Engine {
        self.shared.engine()
    }

    /// Tells the checks of `debug-device` how far the heap has been handed out.
    fn note_allocation(&self) -> Result<()> {
        let Some(recorder) = &self.shared.recorder else { return Ok(()) };
        let books = self.heap.books();
        recorder.allow_heap(books.committed().start..books.untouched_from())
    }

    /// Zeroes `bytes` at `start` on every member of `team`, before any goes on to use them.
    fn wipe(&self, start: Sym<u8>, bytes: usize, team: &Team) -> Result<()> {
        if bytes > 0 {
            // SAFETY: the range is committed, and nothing else uses it before the sync.
            unsafe { self.stream().fill(self.shared.device.local(start), 0, bytes)? };
            self.synchronize()?;
        }
        team.sync()
    }
}

/// A team that kernels can use as well as the host.
pub struct GpuTeam {
    host: Arc<Team>,
    device: RawTeam,
    shared: Arc<Shared>,
}

impl GpuTeam {
    /// The team on the host.
    pub fn host(&self) -> &Team {
        &self.host
    }

    /// What a kernel takes, by value, as an `oxshmem_kernels::Team`.
    pub fn device(&self) -> RawTeam {
        self.device
    }
}
