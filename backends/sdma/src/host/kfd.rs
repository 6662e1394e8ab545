//! Queues and their memory, from the kernel's driver by the calls of `linux/kfd_ioctl.h`.
//!
//! ROCm ships the library that wraps these only as a static archive. The driver keeps one address
//! space for a process, so what is mapped here is visible to HIP's kernels, and HIP's to the engines.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::Arc;
use std::{format, io};

use rustix::ioctl::opcode;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use super::{Error, failed_to};
use crate::ring::{Pointers, Queue};

/// AMD's compute driver.
///
/// # Safety
/// Each request does what the kernel's does.
pub unsafe trait Driver: Send + Sync {
    /// The folder that has one for each CPU and GPU.
    fn topology(&self) -> &Path;

    /// Makes a request.
    ///
    /// # Safety
    /// `arguments` is the request's structure, and what that names is valid.
    unsafe fn ioctl(&self, request: u32, arguments: *mut u8) -> io::Result<()>;
}

/// The real driver.
pub struct Kfd(File);

impl Kfd {
    /// Opens it. HIP must have opened the GPU before.
    pub fn open() -> Result<Arc<dyn Driver>, Error> {
        let file = File::options().read(true).write(true).open("/dev/kfd");
        Ok(Arc::new(Self(file.map_err(failed_to("open /dev/kfd"))?)))
    }
}

// SAFETY: it is the kernel's.
unsafe impl Driver for Kfd {
    fn topology(&self) -> &Path {
        Path::new("/sys/devices/virtual/kfd/kfd/topology/nodes")
    }

    unsafe fn ioctl(&self, request: u32, arguments: *mut u8) -> io::Result<()> {
        // SAFETY: the caller's promise.
        while unsafe { libc::ioctl(self.0.as_raw_fd(), request as _, arguments) } < 0 {
            let error = io::Error::last_os_error();
            if !matches!(error.kind(), io::ErrorKind::Interrupted | io::ErrorKind::WouldBlock) {
                return Err(error);
            }
        }
        Ok(())
    }
}

/// Declares each request's structure, with a method that makes the request and returns the answer.
macro_rules! requests {
    ($($name:ident = $direction:ident $number:literal { $($field:ident: $type:ty),* })*) => {$(
        #[derive(Default)]
        #[repr(C)]
        struct $name { $($field: $type),* }

        impl $name {
            unsafe fn ask(mut self, driver: &dyn Driver) -> io::Result<Self> {
                let request = opcode::$direction::<Self>(b'K', $number);
                // SAFETY: the caller's promise, and this is the request's structure.
                unsafe { driver.ioctl(request as _, (&raw mut self).cast()) }.map(|()| self)
            }
        }
    )*};
}

requests! {
    CreateQueue = read_write 0x02 {
        ring: u64, write_pointer: u64, read_pointer: u64, doorbell_offset: u64, ring_bytes: u32,
        gpu_id: u32, kind: u32, percentage: u32, priority: u32, id: u32, for_compute: [u64; 4],
        engine: u32, pad: u32
    }
    DestroyQueue = read_write 0x03 { id: u32, pad: u32 }
    Allocate = read_write 0x16 {
        address: u64, bytes: u64, handle: u64, host_address: u64, gpu_id: u32, flags: u32
    }
    Free = write 0x17 { handle: u64 }
    Map = read_write 0x18 { handle: u64, gpu_ids: u64, gpus: u32, done: u32 }
    Unmap = read_write 0x19 { handle: u64, gpu_ids: u64, gpus: u32, done: u32 }
}

const SDMA_BY_ENGINE: u32 = 4;
const NORMAL_PRIORITY: u32 = 7;

const USER_POINTER: u32 = 1 << 2;
const DOORBELL: u32 = 1 << 3;
const UNCACHED: u32 = 1 << 25;
const COHERENT: u32 = 1 << 26;
const EXECUTABLE: u32 = 1 << 30;
const WRITABLE: u32 = 1 << 31;

/// A process has 1024 doorbells of 8 bytes on each GPU.
const DOORBELLS_BYTES: usize = 8192;

/// Addresses of this process that a GPU maps too.
struct Mapping {
    driver: Arc<dyn Driver>,
    gpu_id: u32,
    address: usize,
    bytes: usize,
    handle: Option<u64>,
}

impl Mapping {
    /// The GPU finds the host's zeroed pages there or, with [`DOORBELL`], its own registers.
    fn new(driver: &Arc<dyn Driver>, gpu_id: u32, bytes: usize, kind: u32) -> io::Result<Self> {
        let (anywhere, access) = (std::ptr::null_mut(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the pages are new, and the value that owns them outlives the GPU's use of them.
        unsafe {
            let start = mm::mmap_anonymous(anywhere, bytes, access, MapFlags::PRIVATE)?;
            let address = start.expose_provenance();
            let mut mapping = Self { driver: driver.clone(), gpu_id, address, bytes, handle: None };
            // A fork would otherwise make the driver stop this process's queues.
            mm::madvise(start, bytes, Advice::LinuxDontFork)?;
            let (address, bytes) = (address as u64, bytes as u64);
            let host_address = if kind & USER_POINTER == 0 { 0 } else { address };
            let flags = kind | COHERENT | WRITABLE;
            let allocate = Allocate { address, bytes, handle: 0, host_address, gpu_id, flags };
            let handle = *mapping.handle.insert(allocate.ask(&**driver)?.handle);
            let gpu_ids = (&raw const gpu_id).expose_provenance() as u64;
            Map { handle, gpu_ids, gpus: 1, done: 0 }.ask(&**driver)?;
            Ok(mapping)
        }
    }

    fn at<T>(&self, offset: usize) -> *mut T {
        std::ptr::with_exposed_provenance_mut(self.address + offset)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let gpu_ids = (&raw const self.gpu_id).expose_provenance() as u64;
        // SAFETY: this value owns the handle and the pages, which no queue uses any more.
        unsafe {
            if let Some(handle) = self.handle {
                _ = Unmap { handle, gpu_ids, gpus: 1, done: 0 }.ask(&*self.driver);
                _ = Free { handle }.ask(&*self.driver);
            }
            _ = mm::munmap(self.at(0), self.bytes);
        }
    }
}

/// This process's doorbells on one GPU, where its kernels can ring them.
pub(super) struct Doorbells(Mapping);

impl Doorbells {
    pub(super) fn map(driver: &Arc<dyn Driver>, gpu_id: u32) -> Result<Self, Error> {
        let bytes = DOORBELLS_BYTES.max(rustix::param::page_size());
        let mapping = Mapping::new(driver, gpu_id, bytes, DOORBELL);
        mapping.map(Self).map_err(failed_to("map the GPU's doorbells"))
    }
}

pub(super) struct OwnedQueue {
    id: u32,
    doorbell_offset: usize,
    ring: Mapping,
    pointers: Mapping,
    doorbells: Arc<Doorbells>,
}

impl OwnedQueue {
    pub(super) fn new(
        doorbells: &Arc<Doorbells>,
        engine: u32,
        ring_bytes: usize,
    ) -> Result<Self, Error> {
        let &Mapping { ref driver, gpu_id, bytes: all_doorbells, .. } = &doorbells.0;
        // The driver wants the ring, and the page of the pointers, each to be a whole mapping.
        let map = |bytes| {
            Mapping::new(driver, gpu_id, bytes, USER_POINTER | UNCACHED | EXECUTABLE)
                .map_err(failed_to("map a queue's memory for the GPU"))
        };
        let (ring, pointers) = (map(ring_bytes)?, map(rustix::param::page_size())?);
        let create = CreateQueue {
            ring: ring.address as u64,
            write_pointer: (pointers.address + std::mem::offset_of!(Pointers, write)) as u64,
            read_pointer: (pointers.address + std::mem::offset_of!(Pointers, read)) as u64,
            ring_bytes: ring_bytes as u32,
            gpu_id,
            kind: SDMA_BY_ENGINE,
            percentage: 100,
            priority: NORMAL_PRIORITY,
            engine,
            ..CreateQueue::default()
        };
        // SAFETY: the result keeps the memory for as long as the queue.
        let made = unsafe { create.ask(&**driver) }
            .map_err(failed_to(format!("make a queue on SDMA engine {engine}")))?;
        // The higher bits tell `mmap` which GPU's doorbells are meant.
        let doorbell_offset = made.doorbell_offset as usize % all_doorbells;
        Ok(Self { id: made.id, doorbell_offset, ring, pointers, doorbells: doorbells.clone() })
    }

    pub(super) fn place(&self) -> Queue {
        Queue {
            words: self.ring.at(0),
            bytes: self.ring.bytes as u64,
            pointers: self.pointers.at(0),
            doorbell: self.doorbells.0.at(self.doorbell_offset),
        }
    }
}

impl Drop for OwnedQueue {
    fn drop(&mut self) {
        // SAFETY: this value owns the queue, whose memory is dropped after this.
        _ = unsafe { DestroyQueue { id: self.id, pad: 0 }.ask(&*self.ring.driver) };
    }
}
