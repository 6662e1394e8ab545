use std::ffi::{CStr, c_void};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use crate::Error;

/// A driver's name for a stream, event, module, function or allocation.
pub type Handle = usize;

/// What does not change about a GPU.
#[derive(Clone, Debug, Default)]
pub struct Properties {
    /// Its number in this process.
    pub ordinal: usize,
    /// Its product name.
    pub name: String,
    /// Such as `sm_90` or `gfx942`.
    pub architecture: String,
    /// Its streaming multiprocessors or compute units.
    pub multiprocessors: u32,
    /// The lanes of a wave.
    pub wave_size: u32,
    /// The same in every process that sees this GPU.
    pub uuid: [u8; 16],
    /// Where it is plugged in, as in `0000:1b:00.0`.
    pub pci_address: String,
    /// The address of the register that flushes an AMD GPU's host data path, for host and kernels.
    pub hdp_flush_register: Option<usize>,
}

/// Who makes a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    /// Driven by CUDA.
    Nvidia,
    /// Driven by HIP.
    Amd,
}

impl Properties {
    /// Who makes it.
    pub fn vendor(&self) -> Vendor {
        if self.architecture.starts_with("gfx") { Vendor::Amd } else { Vendor::Nvidia }
    }
}

/// How a GPU caches memory from [`Gpu::allocate_as`](crate::Gpu::allocate_as).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caching {
    /// Ordinary memory. On AMD, other GPUs are sure to see stores only between kernels.
    CoarseGrained,
    /// Coherent with other GPUs at system-scope fences and atomics.
    FineGrained,
    /// Never held in the GPU's caches.
    Uncached,
}

/// How an [`Allocation`](crate::Allocation) can reach other processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// As a file descriptor, within a node.
    Posix,
    /// As a [`Token`], within a fabric of GPUs.
    Fabric,
}

/// The bytes by which another process finds device memory.
pub type Token = [u8; 64];

/// Where an address lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// In device or managed memory.
    Device,
    /// In host memory that kernels can reach.
    Pinned,
    /// In memory that the driver does not know.
    Pageable,
}

/// A GPU's memory, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct MemoryUse {
    /// What no process has taken.
    pub free: usize,
    /// All of it.
    pub total: usize,
}

/// The shape of a launch.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// Blocks along each axis.
    pub grid: [u32; 3],
    /// Threads of a block along each axis.
    pub block: [u32; 3],
    /// Dynamic shared memory for each block.
    pub shared_bytes: u32,
}

impl Shape {
    /// One row of `blocks` blocks, of `threads` threads each.
    pub fn new(blocks: u32, threads: u32) -> Self {
        Self { grid: [blocks, 1, 1], block: [threads, 1, 1], shared_bytes: 0 }
    }
}

/// One open GPU, as a vendor's driver presents it. Every method works on any thread.
///
/// The types of this crate document the operations of the same names.
///
/// # Safety
/// An implementation does what the CUDA driver call of the same meaning does. The caller of an
/// unsafe method passes only live handles and addresses of the right kind from this driver, and
/// releases each once.
#[allow(missing_docs, clippy::missing_safety_doc, reason = "stated once, above")]
pub unsafe trait Driver: Send + Sync {
    fn properties(&self) -> &Properties;
    fn memory(&self) -> Result<MemoryUse, Error>;
    fn make_current(&self) -> Result<(), Error>;
    fn synchronize(&self) -> Result<(), Error>;

    fn allocate(&self, size: usize, caching: Caching) -> Result<usize, Error>;
    unsafe fn free(&self, address: usize) -> Result<(), Error>;
    unsafe fn share(&self, address: usize) -> Result<Token, Error>;
    unsafe fn open_shared(&self, token: &Token) -> Result<usize, Error>;
    unsafe fn close_shared(&self, address: usize) -> Result<(), Error>;
    fn enable_peer(&self, ordinal: usize) -> Result<(), Error>;
    fn place_of(&self, address: usize) -> Result<Place, Error>;
    /// Gives memory that has the same address on the host and on the device.
    fn allocate_host(&self, size: usize) -> Result<usize, Error>;
    unsafe fn free_host(&self, address: usize) -> Result<(), Error>;
    /// Gives the range's address on the device.
    unsafe fn register_host(&self, address: usize, size: usize) -> Result<usize, Error>;
    unsafe fn unregister_host(&self, address: usize) -> Result<(), Error>;
    /// As `register_host`, for another device's registers.
    unsafe fn register_io(&self, _address: usize, _size: usize) -> Result<usize, Error> {
        Err(Error::Unsupported("this GPU cannot map another device's registers".into()))
    }
    fn export_dma_buf(&self, _address: usize, _size: usize) -> Result<OwnedFd, Error> {
        Err(Error::Unsupported("this GPU cannot export a dma-buf".into()))
    }

    fn granularity(&self, sharing: Sharing) -> Result<usize, Error>;
    fn reserve(&self, size: usize) -> Result<usize, Error>;
    unsafe fn unreserve(&self, address: usize, size: usize) -> Result<(), Error>;
    fn create(&self, size: usize, sharing: Sharing) -> Result<Handle, Error>;
    unsafe fn export(&self, allocation: Handle) -> Result<OwnedFd, Error>;
    fn import(&self, fd: BorrowedFd<'_>) -> Result<Handle, Error>;
    unsafe fn export_to_fabric(&self, allocation: Handle) -> Result<Token, Error>;
    unsafe fn import_from_fabric(&self, token: &Token) -> Result<Handle, Error>;
    /// Gives the start and the size of the mapping that holds `address`.
    fn extent(&self, address: usize) -> Result<(usize, usize), Error>;
    /// Gives a new reference to the allocation that is mapped at `address`.
    unsafe fn retain(&self, address: usize) -> Result<Handle, Error>;
    unsafe fn release(&self, allocation: Handle) -> Result<(), Error>;
    unsafe fn map(&self, address: usize, size: usize, allocation: Handle) -> Result<(), Error>;
    /// Lets this GPU read and write a mapped range.
    unsafe fn grant_access(&self, address: usize, size: usize) -> Result<(), Error>;
    unsafe fn unmap(&self, address: usize, size: usize) -> Result<(), Error>;

    /// Loads every function of the module at once.
    unsafe fn load(&self, code: &[u8]) -> Result<Handle, Error>;
    unsafe fn unload(&self, module: Handle) -> Result<(), Error>;
    unsafe fn function(&self, module: Handle, name: &CStr) -> Result<Option<Handle>, Error>;
    /// Gives a variable's address and size.
    unsafe fn global(&self, module: Handle, name: &CStr) -> Result<Option<(usize, usize)>, Error>;
    unsafe fn blocks_per_multiprocessor(
        &self,
        function: Handle,
        threads: u32,
        shared_bytes: u32,
    ) -> Result<u32, Error>;

    /// Makes a stream that does not wait for the default one.
    fn create_stream(&self, is_urgent: bool) -> Result<Handle, Error>;
    unsafe fn destroy_stream(&self, stream: Handle) -> Result<(), Error>;
    unsafe fn wait_stream(&self, stream: Handle) -> Result<(), Error>;
    unsafe fn is_stream_idle(&self, stream: Handle) -> Result<bool, Error>;
    unsafe fn copy(&self, stream: Handle, to: usize, from: usize, size: usize)
    -> Result<(), Error>;
    unsafe fn fill(&self, stream: Handle, to: usize, byte: u8, size: usize) -> Result<(), Error>;
    unsafe fn store(
        &self,
        stream: Handle,
        to: usize,
        value: u64,
        is_wide: bool,
    ) -> Result<(), Error>;
    unsafe fn launch(
        &self,
        stream: Handle,
        function: Handle,
        shape: Shape,
        arguments: &[*const c_void],
    ) -> Result<(), Error>;
    unsafe fn launch_early(
        &self,
        stream: Handle,
        function: Handle,
        shape: Shape,
        arguments: &[*const c_void],
    ) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { self.launch(stream, function, shape, arguments) }
    }

    fn create_event(&self) -> Result<Handle, Error>;
    unsafe fn destroy_event(&self, event: Handle) -> Result<(), Error>;
    unsafe fn record(&self, stream: Handle, event: Handle) -> Result<(), Error>;
    unsafe fn wait_event(&self, event: Handle) -> Result<(), Error>;
    unsafe fn elapsed(&self, start: Handle, end: Handle) -> Result<Duration, Error>;
}
