//! The memory of a link's callers, who are the host's threads or a GPU's lanes.

use std::alloc::{Layout, alloc_zeroed, dealloc, handle_alloc_error};
use std::any::Any;
use std::collections::BTreeMap;

use oxshmem_gpu::{Caching, Gpu, HostRegistration, Stream, Vendor};
use rustix::param::page_size;

use super::Error;
use crate::Rings;

/// Small values are placed in blocks of this size.
const BLOCK_BYTES: usize = 256 << 10;
/// GPU drivers give an allocation of such units pages of its own, as a dma-buf needs.
pub(super) const GPU_UNIT: usize = 2 << 20;

/// Whole pages of zeroed host memory.
pub(super) struct Pages(*mut u8, Layout);

impl Pages {
    pub fn new(bytes: usize) -> Self {
        let layout = Layout::from_size_align(bytes.max(1), page_size());
        let layout = layout.expect("rings are small").pad_to_align();
        // SAFETY: the size is not zero.
        match unsafe { alloc_zeroed(layout) } {
            start if start.is_null() => handle_alloc_error(layout),
            start => Self(start, layout),
        }
    }

    pub fn start(&self) -> *mut u8 {
        self.0
    }

    pub fn len(&self) -> usize {
        self.1.size()
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this value owns the allocation.
        unsafe { dealloc(self.0, self.1) };
    }
}

/// Zeroed memory that callers and a NIC can share.
pub(super) struct Shared {
    pub memory: *mut [u8],
    /// The GPU, if the memory is on it.
    pub gpu: Option<Gpu>,
    _owner: Box<dyn Any>,
}

/// Places values where the callers can read them and apply atomics. None moves until this is dropped.
pub(super) struct Callers {
    gpu: Option<(Gpu, Stream)>,
    /// What is unused of the last block.
    spare: *mut [u8],
    blocks: Vec<Box<dyn Any>>,
    /// The host's pages that the GPU has mapped, by their start, with their end.
    mapped: BTreeMap<usize, (usize, HostRegistration)>,
}

fn bytes_at(start: *mut u8, len: usize) -> *mut [u8] {
    std::ptr::slice_from_raw_parts_mut(start, len)
}

impl Callers {
    pub fn new(gpu: Option<&Gpu>) -> Result<Self, Error> {
        let gpu =
            gpu.map(|gpu| gpu.urgent_stream().map(|stream| (gpu.clone(), stream))).transpose()?;
        let spare = bytes_at(std::ptr::null_mut(), 0);
        Ok(Self { gpu, spare, blocks: Vec::new(), mapped: BTreeMap::new() })
    }

    /// Memory for bounced data. It is on the GPU only if a NIC `can_reach_gpu`.
    pub fn shared(&self, bytes: usize, can_reach_gpu: bool) -> Result<Shared, Error> {
        let Some((gpu, stream)) = &self.gpu else {
            let pages = Pages::new(bytes);
            let memory = bytes_at(pages.start(), pages.len());
            return Ok(Shared { memory, gpu: None, _owner: Box::new(pages) });
        };
        let bytes = bytes.next_multiple_of(GPU_UNIT);
        let (start, _owner): (_, Box<dyn Any>) = if can_reach_gpu {
            // A NIC's stores do not reach an AMD GPU's caches.
            let is_amd = gpu.properties().vendor() == Vendor::Amd;
            let caching = if is_amd { Caching::Uncached } else { Caching::CoarseGrained };
            let buffer = gpu.allocate_as(bytes, caching)?;
            // SAFETY: the buffer is new, and lives until the stream has ended.
            unsafe { stream.fill(buffer.as_ptr(), 0, bytes) }.and(stream.synchronize())?;
            (buffer.as_ptr(), Box::new(buffer))
        } else {
            let buffer = gpu.allocate_host(bytes)?;
            // SAFETY: the buffer is new.
            unsafe { buffer.as_ptr().write_bytes(0, bytes) };
            (buffer.as_ptr(), Box::new(buffer))
        };
        Ok(Shared {
            memory: bytes_at(start, bytes),
            gpu: can_reach_gpu.then(|| gpu.clone()),
            _owner,
        })
    }

    /// A copy of `values`, on cache lines of its own.
    pub fn place<T: Copy>(&mut self, values: &[T]) -> Result<*mut T, Error> {
        let bytes = size_of_val(values).next_multiple_of(128);
        if self.spare.len() < bytes {
            let len = bytes.max(BLOCK_BYTES);
            let (start, block): (_, Box<dyn Any>) = match &self.gpu {
                Some((gpu, _)) => {
                    // Running kernels must see a new list of segments.
                    let is_amd = gpu.properties().vendor() == Vendor::Amd;
                    let caching =
                        if is_amd { Caching::FineGrained } else { Caching::CoarseGrained };
                    let buffer = gpu.allocate_as(len, caching)?;
                    (buffer.as_ptr(), Box::new(buffer))
                }
                None => {
                    let pages = Pages::new(len);
                    (pages.start(), Box::new(pages))
                }
            };
            self.blocks.push(block);
            self.spare = bytes_at(start, len);
        }
        let start = self.spare.cast::<u8>();
        self.spare = bytes_at(start.wrapping_add(bytes), self.spare.len() - bytes);
        // SAFETY: the bytes are unused, and as many as the values have.
        unsafe { self.copy(start, values.as_ptr().cast(), size_of_val(values)) }?;
        Ok(start.cast())
    }

    /// Copies to or from placed values.
    ///
    /// # Safety
    /// Both ranges are valid.
    pub unsafe fn copy(&self, to: *mut u8, from: *const u8, bytes: usize) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe {
            match &self.gpu {
                Some((_, stream)) => stream.copy_now(to, from, bytes)?,
                None => to.copy_from_nonoverlapping(from, bytes),
            }
        }
        Ok(())
    }

    /// Stores a placed word in one piece, after all that was placed before.
    ///
    /// # Safety
    /// `word` was placed by this value.
    pub unsafe fn publish(&self, word: *mut u64, value: u64) -> Result<(), Error> {
        use oxshmem_core::arch::{Order, Word};
        // SAFETY: the caller's promise.
        unsafe {
            match &self.gpu {
                Some((_, stream)) => {
                    stream.store(word.cast(), value, true).and(stream.synchronize())?
                }
                None => Word::store(word, value, Order::Ordered),
            }
        }
        Ok(())
    }

    /// `rings` as the callers see them.
    ///
    /// # Safety
    /// The rings outlive this value. No two of them share a page, unless they lie within one.
    pub unsafe fn view(&mut self, rings: Rings) -> Result<Rings, Error> {
        if self.gpu.is_none() {
            return Ok(rings);
        }
        // bnxt's table follows the send ring, and may share its last page.
        let table_end = rings.msn_table.wrapping_add(rings.msn_entries as usize).addr();
        let send_bytes = table_end.saturating_sub(rings.send.addr()).max(rings.send_bytes as usize);
        let completion_bytes = (rings.completion_entries * rings.completion_bytes) as usize;
        // Where there is a record, completions are announced in another.
        let announces_by_register = rings.record.is_null();
        // SAFETY: the caller's promise.
        unsafe {
            Ok(Rings {
                send: self.map(rings.send, send_bytes, false)?,
                msn_table: self.map(rings.msn_table, 8, false)?,
                completions: self.map(rings.completions.cast_mut(), completion_bytes, false)?,
                record: self.map(rings.record, 4, false)?,
                doorbell: self.map(rings.doorbell, 8, true)?,
                completion_doorbell: self.map(
                    rings.completion_doorbell,
                    4,
                    announces_by_register,
                )?,
                ..rings
            })
        }
    }

    unsafe fn map<T>(
        &mut self,
        at: *mut T,
        bytes: usize,
        is_register: bool,
    ) -> Result<*mut T, Error> {
        let Some((gpu, _)) = self.gpu.as_ref().filter(|_| !at.is_null()) else { return Ok(at) };
        let below = self.mapped.range(..=at.addr()).next_back();
        if below.is_none_or(|(_, (end, _))| *end <= at.addr()) {
            let start = at.cast::<u8>().map_addr(|address| address - address % page_size());
            let end = (at.addr() + bytes).next_multiple_of(page_size());
            // SAFETY: the promise made to `view`.
            let pages = unsafe {
                match is_register {
                    true => gpu
                        .register_io(start, end - start.addr())
                        .map_err(|error| no_doorbell(gpu, error))?,
                    false => gpu.register_host(start, end - start.addr())?,
                }
            };
            self.mapped.insert(start.addr(), (end, pages));
        }
        let (start, (_, pages)) =
            self.mapped.range(..=at.addr()).next_back().expect("it is mapped");
        Ok(pages.device_ptr().wrapping_add(at.addr() - start).cast())
    }
}

fn no_doorbell(gpu: &Gpu, error: oxshmem_gpu::Error) -> Error {
    let hint = match gpu.properties().vendor() {
        Vendor::Nvidia => {
            "; load the nvidia module with NVreg_RegistryDwords=\"PeerMappingOverride=1;\""
        }
        Vendor::Amd => "",
    };
    Error::Unusable(format!("the GPU cannot map the NIC's doorbell ({error}){hint}"))
}
