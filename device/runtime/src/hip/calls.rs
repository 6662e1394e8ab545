//! [`Driver`] for HIP.
#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "every block keeps one promise: it passes the runtime pointers to its own locals, and \
              handles and addresses that the trait's caller vouches for"
)]

use std::ffi::{CStr, c_int, c_void};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr::null_mut;
use std::sync::PoisonError;
use std::time::Duration;

use cubecl_hip_sys as sys;

use super::{Answer, DMA_BUF_FD, FABRIC, Hip, POSIX_FD, symbol};
use crate::{Caching, Driver, Error, Handle, MemoryUse, Place, Properties, Shape, Sharing, Token};

/// The address or handle that a call stores through its first argument.
macro_rules! obtain {
    ($hip:expr, $name:ident($($argument:expr),*)) => {{
        let mut value = null_mut();
        unsafe { call!($hip, $name(&raw mut value, $($argument),*)) }.map(|()| value as usize)
    }};
}

unsafe impl Driver for Hip {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn memory(&self) -> Result<MemoryUse, Error> {
        let (mut free, mut total) = (0, 0);
        unsafe { call!(self, hipMemGetInfo(&raw mut free, &raw mut total)) }?;
        Ok(MemoryUse { free, total })
    }

    fn make_current(&self) -> Result<(), Error> {
        unsafe { call!(hipSetDevice(self.device)) }
    }

    fn synchronize(&self) -> Result<(), Error> {
        unsafe { call!(self, hipDeviceSynchronize()) }
    }

    fn allocate(&self, size: usize, caching: Caching) -> Result<usize, Error> {
        match caching {
            Caching::CoarseGrained => obtain!(self, hipMalloc(size)),
            Caching::FineGrained => {
                obtain!(self, hipExtMallocWithFlags(size, sys::hipDeviceMallocFinegrained))
            }
            Caching::Uncached => {
                obtain!(self, hipExtMallocWithFlags(size, sys::hipDeviceMallocUncached))
            }
        }
    }

    unsafe fn free(&self, address: usize) -> Result<(), Error> {
        unsafe { call!(self, hipFree(address as _)) }
    }

    unsafe fn share(&self, address: usize) -> Result<Token, Error> {
        let mut token = [0; 64];
        unsafe { call!(self, hipIpcGetMemHandle((&raw mut token).cast(), address as _)) }?;
        Ok(token)
    }

    unsafe fn open_shared(&self, token: &Token) -> Result<usize, Error> {
        let handle = sys::hipIpcMemHandle_t { reserved: token.map(|byte| byte as _) };
        obtain!(self, hipIpcOpenMemHandle(handle, sys::hipIpcMemLazyEnablePeerAccess))
    }

    unsafe fn close_shared(&self, address: usize) -> Result<(), Error> {
        unsafe { call!(self, hipIpcCloseMemHandle(address as _)) }
    }

    fn enable_peer(&self, ordinal: usize) -> Result<(), Error> {
        let answer = unsafe { ask!(self, hipDeviceEnablePeerAccess(ordinal as c_int, 0)) }?;
        answer.or_no(sys::hipError_t_hipErrorPeerAccessAlreadyEnabled).map(drop)
    }

    fn place_of(&self, address: usize) -> Result<Place, Error> {
        let mut found: sys::hipPointerAttribute_t = unsafe { std::mem::zeroed() };
        let answer = unsafe { ask!(self, hipPointerGetAttributes(&raw mut found, address as _)) }?;
        // Some versions fail on an unknown address, and some call it unregistered.
        answer.or_no(sys::hipError_t_hipErrorInvalidValue)?;
        Ok(match found.type_ {
            sys::hipMemoryType_hipMemoryTypeUnregistered => Place::Pageable,
            sys::hipMemoryType_hipMemoryTypeHost => Place::Pinned,
            _ => Place::Device,
        })
    }

    fn allocate_host(&self, size: usize) -> Result<usize, Error> {
        let flags =
            sys::hipHostMallocPortable | sys::hipHostMallocMapped | sys::hipHostMallocCoherent;
        obtain!(self, hipHostMalloc(size, flags))
    }

    unsafe fn free_host(&self, address: usize) -> Result<(), Error> {
        unsafe { call!(self, hipHostFree(address as _)) }
    }

    unsafe fn register_host(&self, address: usize, size: usize) -> Result<usize, Error> {
        let flags = sys::hipHostRegisterPortable | sys::hipHostRegisterMapped;
        unsafe { call!(self, hipHostRegister(address as _, size, flags)) }?;
        obtain!(self, hipHostGetDevicePointer(address as _, 0))
            .inspect_err(|_| _ = unsafe { self.unregister_host(address) })
    }

    unsafe fn register_io(&self, address: usize, size: usize) -> Result<usize, Error> {
        // The driver tells registers from memory by itself.
        unsafe { self.register_host(address, size) }
    }

    fn export_dma_buf(&self, address: usize, size: usize) -> Result<OwnedFd, Error> {
        // Not through the bindings, which lack it if they were built beside ROCm 6.
        const NAME: &str = "hipMemGetHandleForAddressRange";
        type Export = unsafe extern "C" fn(*mut c_int, usize, usize, u32, u64) -> sys::hipError_t;
        let (export, _scope, mut fd) = (unsafe { symbol::<Export>(NAME) }?, self.enter()?, -1);
        Answer(NAME, unsafe { export(&raw mut fd, address, size, DMA_BUF_FD, 0) }).check()?;
        Ok(unsafe { OwnedFd::from_raw_fd(fd) })
    }

    unsafe fn unregister_host(&self, address: usize) -> Result<(), Error> {
        unsafe { call!(self, hipHostUnregister(address as _)) }
    }

    fn granularity(&self, sharing: Sharing) -> Result<usize, Error> {
        let (mut bytes, kind) = (0, self.shareable_memory(sharing)?);
        let which = sys::hipMemAllocationGranularity_flags_hipMemAllocationGranularityRecommended;
        unsafe {
            call!(
                self,
                hipMemGetAllocationGranularity(&raw mut bytes, (&raw const kind).cast(), which)
            )
        }?;
        Ok(bytes)
    }

    fn reserve(&self, size: usize) -> Result<usize, Error> {
        obtain!(self, hipMemAddressReserve(size, 0, null_mut(), 0))
    }

    unsafe fn unreserve(&self, address: usize, size: usize) -> Result<(), Error> {
        unsafe { call!(self, hipMemAddressFree(address as _, size)) }
    }

    fn create(&self, size: usize, sharing: Sharing) -> Result<Handle, Error> {
        let kind = self.shareable_memory(sharing)?;
        obtain!(self, hipMemCreate(size, (&raw const kind).cast(), 0))
    }

    unsafe fn export(&self, allocation: Handle) -> Result<OwnedFd, Error> {
        let mut fd: c_int = -1;
        let out = (&raw mut fd).cast();
        unsafe {
            call!(self, hipMemExportToShareableHandle(out, allocation as _, POSIX_FD, 0))?;
            Ok(OwnedFd::from_raw_fd(fd))
        }
    }

    fn import(&self, fd: BorrowedFd<'_>) -> Result<Handle, Error> {
        // Unlike export, this takes the descriptor's number in place of the pointer.
        obtain!(self, hipMemImportFromShareableHandle(fd.as_raw_fd() as usize as _, POSIX_FD))
    }

    unsafe fn export_to_fabric(&self, allocation: Handle) -> Result<Token, Error> {
        let mut token = [0; 64];
        let out = (&raw mut token).cast();
        unsafe { call!(self, hipMemExportToShareableHandle(out, allocation as _, FABRIC, 0)) }?;
        Ok(token)
    }

    unsafe fn import_from_fabric(&self, token: &Token) -> Result<Handle, Error> {
        obtain!(self, hipMemImportFromShareableHandle(token.as_ptr().cast_mut().cast(), FABRIC))
    }

    fn extent(&self, address: usize) -> Result<(usize, usize), Error> {
        let mut size = 0;
        let start = obtain!(self, hipMemGetAddressRange(&raw mut size, address as _))?;
        Ok((start, size))
    }

    unsafe fn retain(&self, address: usize) -> Result<Handle, Error> {
        obtain!(self, hipMemRetainAllocationHandle(address as _))
    }

    unsafe fn release(&self, allocation: Handle) -> Result<(), Error> {
        unsafe { call!(self, hipMemRelease(allocation as _)) }
    }

    unsafe fn map(&self, address: usize, size: usize, allocation: Handle) -> Result<(), Error> {
        unsafe { call!(self, hipMemMap(address as _, size, 0, allocation as _, 0)) }
    }

    unsafe fn grant_access(&self, address: usize, size: usize) -> Result<(), Error> {
        let flags = sys::hipMemAccessFlags_hipMemAccessFlagsProtReadWrite;
        let access = sys::hipMemAccessDesc { location: self.location(), flags };
        unsafe { call!(self, hipMemSetAccess(address as _, size, &access, 1)) }
    }

    unsafe fn unmap(&self, address: usize, size: usize) -> Result<(), Error> {
        unsafe { call!(self, hipMemUnmap(address as _, size)) }
    }

    unsafe fn load(&self, code: &[u8]) -> Result<Handle, Error> {
        // The copy aligns the ELF headers.
        let mut image = vec![0u64; code.len() / 8 + 1];
        unsafe { image.as_mut_ptr().cast::<u8>().copy_from(code.as_ptr(), code.len()) };
        let module = obtain!(self, hipModuleLoadData(image.as_ptr().cast()))
            .map_err(|error| Error::Load(error.to_string()))?;
        self.images.lock().unwrap_or_else(PoisonError::into_inner).insert(module, image);
        Ok(module)
    }

    unsafe fn unload(&self, module: Handle) -> Result<(), Error> {
        let _image = self.images.lock().unwrap_or_else(PoisonError::into_inner).remove(&module);
        unsafe { call!(self, hipModuleUnload(module as _)) }
    }

    unsafe fn function(&self, module: Handle, name: &CStr) -> Result<Option<Handle>, Error> {
        let mut handle = null_mut();
        let answer = unsafe {
            ask!(self, hipModuleGetFunction(&raw mut handle, module as _, name.as_ptr()))
        }?;
        Ok(answer.or_no(sys::hipError_t_hipErrorNotFound)?.then_some(handle as Handle))
    }

    unsafe fn global(&self, module: Handle, name: &CStr) -> Result<Option<(usize, usize)>, Error> {
        let (mut address, mut size) = (null_mut(), 0);
        let answer = unsafe {
            ask!(
                self,
                hipModuleGetGlobal(&raw mut address, &raw mut size, module as _, name.as_ptr())
            )
        }?;
        Ok(answer.or_no(sys::hipError_t_hipErrorNotFound)?.then_some((address as usize, size)))
    }

    unsafe fn blocks_per_multiprocessor(
        &self,
        function: Handle,
        threads: u32,
        shared_bytes: u32,
    ) -> Result<u32, Error> {
        let (mut blocks, threads, shared) = (0, threads as c_int, shared_bytes as usize);
        unsafe {
            call!(
                self,
                hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(
                    &raw mut blocks,
                    function as _,
                    threads,
                    shared
                )
            )
        }?;
        Ok(blocks as u32)
    }

    fn create_stream(&self, is_urgent: bool) -> Result<Handle, Error> {
        let (mut least, mut greatest) = (0, 0);
        unsafe { call!(self, hipDeviceGetStreamPriorityRange(&raw mut least, &raw mut greatest)) }?;
        let priority = if is_urgent { greatest } else { 0 };
        obtain!(self, hipStreamCreateWithPriority(sys::hipStreamNonBlocking, priority))
    }

    unsafe fn destroy_stream(&self, stream: Handle) -> Result<(), Error> {
        unsafe { call!(self, hipStreamDestroy(stream as _)) }
    }

    unsafe fn wait_stream(&self, stream: Handle) -> Result<(), Error> {
        unsafe { call!(self, hipStreamSynchronize(stream as _)) }
    }

    unsafe fn is_stream_idle(&self, stream: Handle) -> Result<bool, Error> {
        unsafe { ask!(self, hipStreamQuery(stream as _)) }?.or_no(sys::hipError_t_hipErrorNotReady)
    }

    unsafe fn copy(
        &self,
        stream: Handle,
        to: usize,
        from: usize,
        size: usize,
    ) -> Result<(), Error> {
        let by_address = sys::hipMemcpyKind_hipMemcpyDefault;
        unsafe { call!(self, hipMemcpyAsync(to as _, from as _, size, by_address, stream as _)) }
    }

    unsafe fn fill(&self, stream: Handle, to: usize, byte: u8, size: usize) -> Result<(), Error> {
        unsafe { call!(self, hipMemsetAsync(to as _, byte.into(), size, stream as _)) }
    }

    unsafe fn store(
        &self,
        stream: Handle,
        to: usize,
        value: u64,
        is_wide: bool,
    ) -> Result<(), Error> {
        unsafe {
            match is_wide {
                true => call!(self, hipStreamWriteValue64(stream as _, to as _, value, 0)),
                false => call!(self, hipStreamWriteValue32(stream as _, to as _, value as u32, 0)),
            }
        }
    }

    unsafe fn launch(
        &self,
        stream: Handle,
        function: Handle,
        shape: Shape,
        arguments: &[*const c_void],
    ) -> Result<(), Error> {
        let Shape { grid: [x, y, z], block: [width, height, depth], shared_bytes } = shape;
        // The runtime only reads them.
        let list = if arguments.is_empty() { null_mut() } else { arguments.as_ptr().cast_mut() };
        unsafe {
            call!(
                self,
                hipModuleLaunchKernel(
                    function as _,
                    x,
                    y,
                    z,
                    width,
                    height,
                    depth,
                    shared_bytes,
                    stream as _,
                    list.cast(),
                    null_mut()
                )
            )
        }
    }

    fn create_event(&self) -> Result<Handle, Error> {
        obtain!(self, hipEventCreate())
    }

    unsafe fn destroy_event(&self, event: Handle) -> Result<(), Error> {
        unsafe { call!(self, hipEventDestroy(event as _)) }
    }

    unsafe fn record(&self, stream: Handle, event: Handle) -> Result<(), Error> {
        unsafe { call!(self, hipEventRecord(event as _, stream as _)) }
    }

    unsafe fn wait_event(&self, event: Handle) -> Result<(), Error> {
        unsafe { call!(self, hipEventSynchronize(event as _)) }
    }

    unsafe fn elapsed(&self, start: Handle, end: Handle) -> Result<Duration, Error> {
        let mut ms = 0.0;
        unsafe { call!(self, hipEventElapsedTime(&raw mut ms, start as _, end as _)) }?;
        Ok(Duration::from_secs_f64(f64::from(ms.max(0.0)) / 1e3))
    }
}
