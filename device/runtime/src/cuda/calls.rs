//! [`Driver`] for CUDA.
#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "every block keeps one promise: it passes the driver pointers to its own locals, and \
              handles and addresses that the trait's caller vouches for"
)]

use std::ffi::{CStr, c_int, c_void};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr::null_mut;
use std::time::Duration;

use cudarc::driver::sys::{self, CUjit_option as JitOption, CUresult};

use super::{Cuda, FABRIC, POSIX_FD, check, describe, driver_version, text_in, version_text};
use crate::{Caching, Driver, Error, Handle, MemoryUse, Place, Properties, Shape, Sharing, Token};

const JIT_LOG_BYTES: usize = 16 << 10;

/// Whether a call succeeded, where the answer `no` is not a failure.
fn succeeded(call: &'static str, result: CUresult, no: CUresult) -> Result<bool, Error> {
    if result == no { Ok(false) } else { check(call, result).map(|()| true) }
}

fn load_error(result: CUresult, log: &[u8]) -> Error {
    let mut why = describe(result);
    if result == CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION {
        let version = driver_version().map(version_text).unwrap_or_default();
        why += &format!("; the PTX is too new for this driver (CUDA {version}), so update it");
    }
    Error::Load(format!("{why}\n{}", text_in(log)).trim_end().to_owned())
}

/// Launches in the current context.
unsafe fn launch_with(
    attributes: &mut [sys::CUlaunchAttribute],
    stream: Handle,
    function: Handle,
    Shape { grid, block, shared_bytes }: Shape,
    arguments: &[*const c_void],
) -> Result<(), Error> {
    let launch = sys::CUlaunchConfig {
        gridDimX: grid[0],
        gridDimY: grid[1],
        gridDimZ: grid[2],
        blockDimX: block[0],
        blockDimY: block[1],
        blockDimZ: block[2],
        sharedMemBytes: shared_bytes,
        hStream: stream as _,
        attrs: attributes.as_mut_ptr(),
        numAttrs: attributes.len() as u32,
    };
    // The driver only reads them, and reports a null list if the kernel needs arguments.
    let list = if arguments.is_empty() { null_mut() } else { arguments.as_ptr().cast_mut() };
    unsafe { call!(cuLaunchKernelEx(&raw const launch, function as _, list.cast(), null_mut())) }
}

impl Cuda {
    unsafe fn register(&self, address: usize, size: usize, flags: u32) -> Result<usize, Error> {
        let flags = flags | sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP;
        let mut on_device = 0;
        unsafe {
            call!(self, cuMemHostRegister_v2(address as _, size, flags))?;
            call!(self, cuMemHostGetDevicePointer_v2(&raw mut on_device, address as _, 0))
                .inspect_err(|_| _ = self.unregister_host(address))?;
        }
        Ok(on_device as usize)
    }

    unsafe fn load_functions(&self, module: sys::CUmodule) -> Result<(), Error> {
        let mut count = 0;
        unsafe { call!(self, cuModuleGetFunctionCount(&raw mut count, module)) }?;
        if count == 0 {
            return Ok(());
        }
        let mut all = vec![null_mut(); count as usize];
        unsafe { call!(self, cuModuleEnumerateFunctions(all.as_mut_ptr(), count, module)) }?;
        all.into_iter().try_for_each(|function| unsafe { call!(self, cuFuncLoad(function)) })
    }
}

unsafe impl Driver for Cuda {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn memory(&self) -> Result<MemoryUse, Error> {
        let (mut free, mut total) = (0, 0);
        unsafe { call!(self, cuMemGetInfo_v2(&raw mut free, &raw mut total)) }?;
        Ok(MemoryUse { free, total })
    }

    fn make_current(&self) -> Result<(), Error> {
        unsafe { call!(cuCtxSetCurrent(self.context)) }
    }

    fn synchronize(&self) -> Result<(), Error> {
        unsafe { call!(self, cuCtxSynchronize()) }
    }

    fn allocate(&self, size: usize, caching: Caching) -> Result<usize, Error> {
        // All of an NVIDIA GPU's memory is coherent at system scope, and all of it is cached.
        if caching == Caching::Uncached {
            return Err(Error::Unsupported("NVIDIA GPUs have no uncached memory".to_owned()));
        }
        let mut address = 0;
        unsafe { call!(self, cuMemAlloc_v2(&raw mut address, size)) }?;
        Ok(address as usize)
    }

    unsafe fn free(&self, address: usize) -> Result<(), Error> {
        unsafe { call!(self, cuMemFree_v2(address as _)) }
    }

    unsafe fn share(&self, address: usize) -> Result<Token, Error> {
        let mut token = [0; 64];
        unsafe { call!(self, cuIpcGetMemHandle((&raw mut token).cast(), address as _)) }?;
        Ok(token)
    }

    unsafe fn open_shared(&self, token: &Token) -> Result<usize, Error> {
        let (mut address, flags) = (0, sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
        let handle = sys::CUipcMemHandle { reserved: token.map(|byte| byte as _) };
        unsafe { call!(self, cuIpcOpenMemHandle_v2(&raw mut address, handle, flags as u32)) }?;
        Ok(address as usize)
    }

    unsafe fn close_shared(&self, address: usize) -> Result<(), Error> {
        unsafe { call!(self, cuIpcCloseMemHandle(address as _)) }
    }

    fn enable_peer(&self, ordinal: usize) -> Result<(), Error> {
        let (peer, _scope) = (Self::open(ordinal)?, self.enter()?);
        let result = unsafe { sys::cuCtxEnablePeerAccess(peer.context, 0) };
        let done_before = CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
        succeeded("cuCtxEnablePeerAccess", result, done_before).map(drop)
    }

    fn place_of(&self, address: usize) -> Result<Place, Error> {
        // The plural call answers zero for an unknown address, where the singular one fails.
        let (mut kind, mut which) =
            (0u32, sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
        let mut out = (&raw mut kind).cast();
        unsafe {
            call!(self, cuPointerGetAttributes(1, &raw mut which, &raw mut out, address as _))
        }?;
        Ok(match kind {
            0 => Place::Pageable,
            _ if kind == sys::CUmemorytype::CU_MEMORYTYPE_HOST as u32 => Place::Pinned,
            _ => Place::Device,
        })
    }

    fn allocate_host(&self, size: usize) -> Result<usize, Error> {
        let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
        let mut address = null_mut();
        unsafe { call!(self, cuMemHostAlloc(&raw mut address, size, flags)) }?;
        Ok(address as usize)
    }

    unsafe fn free_host(&self, address: usize) -> Result<(), Error> {
        unsafe { call!(self, cuMemFreeHost(address as _)) }
    }

    unsafe fn register_host(&self, address: usize, size: usize) -> Result<usize, Error> {
        unsafe { self.register(address, size, 0) }
    }

    unsafe fn register_io(&self, address: usize, size: usize) -> Result<usize, Error> {
        unsafe { self.register(address, size, sys::CU_MEMHOSTREGISTER_IOMEMORY) }
    }

    fn export_dma_buf(&self, address: usize, size: usize) -> Result<OwnedFd, Error> {
        let mut fd: c_int = -1;
        let (out, kind) =
            ((&raw mut fd).cast(), sys::CUmemRangeHandleType::CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD);
        unsafe { call!(self, cuMemGetHandleForAddressRange(out, address as _, size, kind, 0)) }?;
        Ok(unsafe { OwnedFd::from_raw_fd(fd) })
    }

    unsafe fn unregister_host(&self, address: usize) -> Result<(), Error> {
        unsafe { call!(self, cuMemHostUnregister(address as _)) }
    }

    fn granularity(&self, sharing: Sharing) -> Result<usize, Error> {
        let (mut bytes, kind) = (0, self.shareable_memory(sharing));
        let which = sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_RECOMMENDED;
        unsafe { call!(self, cuMemGetAllocationGranularity(&raw mut bytes, &kind, which)) }?;
        Ok(bytes)
    }

    fn reserve(&self, size: usize) -> Result<usize, Error> {
        let mut address = 0;
        unsafe { call!(self, cuMemAddressReserve(&raw mut address, size, 0, 0, 0)) }?;
        Ok(address as usize)
    }

    unsafe fn unreserve(&self, address: usize, size: usize) -> Result<(), Error> {
        unsafe { call!(self, cuMemAddressFree(address as _, size)) }
    }

    fn create(&self, size: usize, sharing: Sharing) -> Result<Handle, Error> {
        let (_scope, mut allocation, kind) = (self.enter()?, 0, self.shareable_memory(sharing));
        let result = unsafe { sys::cuMemCreate(&raw mut allocation, size, &kind, 0) };
        let refusals = [CUresult::CUDA_ERROR_NOT_PERMITTED, CUresult::CUDA_ERROR_NOT_SUPPORTED];
        if sharing == Sharing::Fabric && refusals.contains(&result) {
            return Err(Error::Unsupported(format!(
                "fabric handles need a GPU that has them and an IMEX channel in \
                 /dev/nvidia-caps-imex-channels, and the driver says: {}",
                describe(result)
            )));
        }
        check("cuMemCreate", result)?;
        Ok(allocation as Handle)
    }

    unsafe fn export(&self, allocation: Handle) -> Result<OwnedFd, Error> {
        let mut fd: c_int = -1;
        let out = (&raw mut fd).cast();
        unsafe {
            call!(self, cuMemExportToShareableHandle(out, allocation as _, POSIX_FD, 0))?;
            Ok(OwnedFd::from_raw_fd(fd))
        }
    }

    fn import(&self, fd: BorrowedFd<'_>) -> Result<Handle, Error> {
        // Unlike export, this takes the descriptor's number in place of the pointer.
        let (mut handle, fd) = (0, fd.as_raw_fd() as usize as *mut c_void);
        unsafe { call!(self, cuMemImportFromShareableHandle(&raw mut handle, fd, POSIX_FD)) }?;
        Ok(handle as Handle)
    }

    unsafe fn export_to_fabric(&self, allocation: Handle) -> Result<Token, Error> {
        let mut token = [0; 64];
        let out = (&raw mut token).cast();
        unsafe { call!(self, cuMemExportToShareableHandle(out, allocation as _, FABRIC, 0)) }?;
        Ok(token)
    }

    unsafe fn import_from_fabric(&self, token: &Token) -> Result<Handle, Error> {
        let (mut handle, token) = (0, token.as_ptr().cast_mut().cast());
        unsafe { call!(self, cuMemImportFromShareableHandle(&raw mut handle, token, FABRIC)) }?;
        Ok(handle as Handle)
    }

    fn extent(&self, address: usize) -> Result<(usize, usize), Error> {
        let (mut start, mut size) = (0, 0);
        unsafe {
            call!(self, cuMemGetAddressRange_v2(&raw mut start, &raw mut size, address as _))
        }?;
        Ok((start as usize, size))
    }

    unsafe fn retain(&self, address: usize) -> Result<Handle, Error> {
        let mut handle = 0;
        unsafe { call!(self, cuMemRetainAllocationHandle(&raw mut handle, address as _)) }?;
        Ok(handle as Handle)
    }

    unsafe fn release(&self, allocation: Handle) -> Result<(), Error> {
        unsafe { call!(self, cuMemRelease(allocation as _)) }
    }

    unsafe fn map(&self, address: usize, size: usize, allocation: Handle) -> Result<(), Error> {
        unsafe { call!(self, cuMemMap(address as _, size, 0, allocation as _, 0)) }
    }

    unsafe fn grant_access(&self, address: usize, size: usize) -> Result<(), Error> {
        let flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        let access = sys::CUmemAccessDesc { location: self.location(), flags };
        unsafe { call!(self, cuMemSetAccess(address as _, size, &access, 1)) }
    }

    unsafe fn unmap(&self, address: usize, size: usize) -> Result<(), Error> {
        unsafe { call!(self, cuMemUnmap(address as _, size)) }
    }

    unsafe fn load(&self, code: &[u8]) -> Result<Handle, Error> {
        // PTX must end in a zero byte. The copy also aligns a cubin.
        let image = [code, &[0]].concat();
        let mut log = vec![0u8; JIT_LOG_BYTES];
        let mut options =
            [JitOption::CU_JIT_ERROR_LOG_BUFFER, JitOption::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values: [*mut c_void; 2] = [log.as_mut_ptr().cast(), JIT_LOG_BYTES as _];
        let (options, values) = (options.as_mut_ptr(), values.as_mut_ptr());
        let mut module = null_mut();
        let _scope = self.enter()?;
        let result = unsafe {
            sys::cuModuleLoadDataEx(&raw mut module, image.as_ptr().cast(), 2, options, values)
        };
        if result != CUresult::CUDA_SUCCESS {
            return Err(load_error(result, &log));
        }
        unsafe { self.load_functions(module).inspect_err(|_| _ = self.unload(module as Handle)) }?;
        Ok(module as Handle)
    }

    unsafe fn unload(&self, module: Handle) -> Result<(), Error> {
        unsafe { call!(self, cuModuleUnload(module as _)) }
    }

    unsafe fn function(&self, module: Handle, name: &CStr) -> Result<Option<Handle>, Error> {
        let (_scope, mut handle) = (self.enter()?, null_mut());
        let result =
            unsafe { sys::cuModuleGetFunction(&raw mut handle, module as _, name.as_ptr()) };
        let found = succeeded("cuModuleGetFunction", result, CUresult::CUDA_ERROR_NOT_FOUND)?;
        Ok(found.then_some(handle as Handle))
    }

    unsafe fn global(&self, module: Handle, name: &CStr) -> Result<Option<(usize, usize)>, Error> {
        let (_scope, mut address, mut size) = (self.enter()?, 0, 0);
        let result = unsafe {
            sys::cuModuleGetGlobal_v2(&raw mut address, &raw mut size, module as _, name.as_ptr())
        };
        let found = succeeded("cuModuleGetGlobal", result, CUresult::CUDA_ERROR_NOT_FOUND)?;
        Ok(found.then_some((address as usize, size)))
    }

    unsafe fn blocks_per_multiprocessor(
        &self,
        function: Handle,
        threads: u32,
        shared_bytes: u32,
    ) -> Result<u32, Error> {
        let mut blocks = 0;
        unsafe {
            call!(
                self,
                cuOccupancyMaxActiveBlocksPerMultiprocessor(
                    &raw mut blocks,
                    function as _,
                    threads as c_int,
                    shared_bytes as usize,
                )
            )
        }?;
        Ok(blocks as u32)
    }

    fn create_stream(&self, is_urgent: bool) -> Result<Handle, Error> {
        let (mut stream, flags) = (null_mut(), sys::CUstream_flags::CU_STREAM_NON_BLOCKING);
        // The driver clamps a priority to its range, in which less is more urgent.
        let priority = if is_urgent { -100 } else { 0 };
        unsafe {
            call!(self, cuStreamCreateWithPriority(&raw mut stream, flags as u32, priority))
        }?;
        Ok(stream as Handle)
    }

    unsafe fn destroy_stream(&self, stream: Handle) -> Result<(), Error> {
        unsafe { call!(self, cuStreamDestroy_v2(stream as _)) }
    }

    unsafe fn wait_stream(&self, stream: Handle) -> Result<(), Error> {
        unsafe { call!(self, cuStreamSynchronize(stream as _)) }
    }

    unsafe fn is_stream_idle(&self, stream: Handle) -> Result<bool, Error> {
        let _scope = self.enter()?;
        let result = unsafe { sys::cuStreamQuery(stream as _) };
        succeeded("cuStreamQuery", result, CUresult::CUDA_ERROR_NOT_READY)
    }

    unsafe fn copy(
        &self,
        stream: Handle,
        to: usize,
        from: usize,
        size: usize,
    ) -> Result<(), Error> {
        unsafe { call!(self, cuMemcpyAsync(to as _, from as _, size, stream as _)) }
    }

    unsafe fn fill(&self, stream: Handle, to: usize, byte: u8, size: usize) -> Result<(), Error> {
        unsafe { call!(self, cuMemsetD8Async(to as _, byte, size, stream as _)) }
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
                true => call!(self, cuStreamWriteValue64_v2(stream as _, to as _, value, 0)),
                false => {
                    call!(self, cuStreamWriteValue32_v2(stream as _, to as _, value as u32, 0))
                }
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
        let _scope = self.enter()?;
        unsafe { launch_with(&mut [], stream, function, shape, arguments) }
    }

    unsafe fn launch_early(
        &self,
        stream: Handle,
        function: Handle,
        shape: Shape,
        arguments: &[*const c_void],
    ) -> Result<(), Error> {
        use sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_PTX_VERSION;
        use sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        use sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;

        let _scope = self.enter()?;
        let (mut level, mut capture) = (0, CU_STREAM_CAPTURE_STATUS_NONE);
        unsafe {
            call!(cuFuncGetAttribute(
                &raw mut level,
                CU_FUNC_ATTRIBUTE_PTX_VERSION,
                function as _
            ))?;
            call!(cuStreamIsCapturing(stream as _, &raw mut capture))?;
        }
        let mut early = [sys::CUlaunchAttribute {
            id: CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
            pad: [0; 4],
            value: sys::CUlaunchAttributeValue { programmaticStreamSerializationAllowed: 1 },
        }];
        // Older code has no instruction to wait with. A graph would get a kind of edge that
        // `cudaGraphGetEdges` refuses to list.
        let may_be_early = level >= 90 && capture == CU_STREAM_CAPTURE_STATUS_NONE;
        let attributes: &mut [_] = if may_be_early { &mut early } else { &mut [] };
        unsafe { launch_with(attributes, stream, function, shape, arguments) }
    }

    fn create_event(&self) -> Result<Handle, Error> {
        let (mut event, flags) = (null_mut(), sys::CUevent_flags::CU_EVENT_DEFAULT);
        unsafe { call!(self, cuEventCreate(&raw mut event, flags as u32)) }?;
        Ok(event as Handle)
    }

    unsafe fn destroy_event(&self, event: Handle) -> Result<(), Error> {
        unsafe { call!(self, cuEventDestroy_v2(event as _)) }
    }

    unsafe fn record(&self, stream: Handle, event: Handle) -> Result<(), Error> {
        unsafe { call!(self, cuEventRecord(event as _, stream as _)) }
    }

    unsafe fn wait_event(&self, event: Handle) -> Result<(), Error> {
        unsafe { call!(self, cuEventSynchronize(event as _)) }
    }

    unsafe fn elapsed(&self, start: Handle, end: Handle) -> Result<Duration, Error> {
        let mut ms = 0.0;
        unsafe { call!(self, cuEventElapsedTime(&raw mut ms, start as _, end as _)) }?;
        Ok(Duration::from_secs_f64(f64::from(ms.max(0.0)) / 1e3))
    }
}
