//! NVIDIA's driver API: finding the driver, opening a GPU, and turning its answers into errors.

use std::ffi::{CStr, c_char, c_int};
use std::ptr::{null, null_mut};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};

use crate::{Error, Properties, Sharing};

/// Calls the driver with `$cuda`'s context current, or with none needed.
macro_rules! call {
    ($name:ident($($argument:expr),* $(,)?)) => {
        $crate::cuda::check(stringify!($name), sys::$name($($argument),*))
    };
    ($cuda:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $cuda.enter().and_then(|_scope| call!($name($($argument),*)))
    };
}

mod calls;

/// The first version that can load a module's functions eagerly. It has every symbol that we
/// use, which matters because cudarc panics on a missing one.
const OLDEST_DRIVER: c_int = 12040;

fn check(call: &'static str, result: CUresult) -> Result<(), Error> {
    if result == CUresult::CUDA_SUCCESS {
        Ok(())
    } else if result == CUresult::CUDA_ERROR_OUT_OF_MEMORY {
        Err(Error::OutOfMemory { call })
    } else {
        Err(Error::Call { call, reason: describe(result) })
    }
}

/// Asks the driver, which may know more codes than the bindings do.
#[cold]
fn describe(result: CUresult) -> String {
    let (mut name, mut text) = (null(), null());
    // SAFETY: each call stores null or a static C string.
    unsafe {
        _ = sys::cuGetErrorName(result, &raw mut name);
        _ = sys::cuGetErrorString(result, &raw mut text);
        if name.is_null() || text.is_null() {
            return format!("CUDA error {}", result as u32);
        }
        let [name, text] = [name, text].map(|string| CStr::from_ptr(string).to_string_lossy());
        format!("{text} ({name})")
    }
}

fn text_in(buffer: &[u8]) -> String {
    let text = buffer.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(text).trim().to_owned()
}

fn version_text(version: c_int) -> String {
    format!("{}.{}", version / 1000, version % 1000 / 10)
}

fn driver_version() -> Result<c_int, Error> {
    let mut version = 0;
    // SAFETY: loading the driver is harmless, and every version has this call and allows it first.
    let result = unsafe {
        if !sys::is_culib_present() {
            let why = "cannot load libcuda.so.1; install the NVIDIA driver, or give the container \
                       access to the GPU";
            return Err(Error::NoDriver(why.to_owned()));
        }
        sys::cuDriverGetVersion(&raw mut version)
    };
    if result == CUresult::CUDA_ERROR_STUB_LIBRARY {
        let why = "libcuda.so is the CUDA toolkit's stub; take its folder off LD_LIBRARY_PATH";
        return Err(Error::NoDriver(why.to_owned()));
    }
    check("cuDriverGetVersion", result).map(|()| version)
}

pub(crate) fn count() -> Result<usize, Error> {
    let version = driver_version()?;
    if version < OLDEST_DRIVER {
        let (found, needed) = (version_text(version), version_text(OLDEST_DRIVER));
        let why = format!("the NVIDIA driver supports CUDA {found}, and {needed} is needed");
        return Err(Error::NoDriver(why));
    }
    let mut count = 0;
    // SAFETY: the driver is loaded, and writes only to `count`.
    unsafe {
        let result = sys::cuInit(0);
        if result != CUresult::CUDA_ERROR_NO_DEVICE {
            check("cuInit", result).map_err(|error| Error::NoDriver(error.to_string()))?;
            call!(cuDeviceGetCount(&raw mut count))?;
        }
    }
    if count == 0 {
        let setting = std::env::var("CUDA_VISIBLE_DEVICES");
        let hint = setting.map(|list| format!(" with CUDA_VISIBLE_DEVICES=\"{list}\""));
        let why = format!("the NVIDIA driver finds none{}", hint.unwrap_or_default());
        return Err(Error::NoDevice(why));
    }
    Ok(count as usize)
}

/// `cudaSetDevice` makes a GPU's context current. [`count`] has succeeded.
pub(crate) fn chosen() -> Result<Option<usize>, Error> {
    let (mut context, mut device) = (null_mut(), 0);
    // SAFETY: the driver is initialised, and writes only to these locals.
    unsafe {
        call!(cuCtxGetCurrent(&raw mut context))?;
        // A context that has been destroyed can still be current.
        let is_live = !context.is_null() && call!(cuCtxGetDevice(&raw mut device)).is_ok();
        Ok(is_live.then_some(device as usize))
    }
}

/// A reference to one GPU's primary context.
pub(crate) struct Cuda {
    device: sys::CUdevice,
    context: sys::CUcontext,
    properties: Properties,
    /// Whether VMM memory is made such that a NIC can reach it.
    is_for_nics: bool,
}

// SAFETY: the driver API is thread-safe, and a context may be current on many threads.
unsafe impl Send for Cuda {}
// SAFETY: as for `Send`.
unsafe impl Sync for Cuda {}

impl Cuda {
    /// `ordinal` is below a [`count`] that succeeded.
    pub fn open(ordinal: usize) -> Result<Self, Error> {
        let (mut device, mut context) = (0, null_mut());
        let (mut name, mut uuid) = ([0u8; 256], sys::CUuuid { bytes: [0; 16] });
        let mut bus = [0u8; 32];
        // SAFETY: the driver is initialised, and writes only to these locals.
        unsafe {
            call!(cuDeviceGet(&raw mut device, ordinal as c_int))?;
            call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int, device))?;
            call!(cuDeviceGetUuid_v2(&raw mut uuid, device))?;
            call!(cuDeviceGetPCIBusId(bus.as_mut_ptr().cast(), bus.len() as c_int, device))?;
        }
        let major = attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let properties = Properties {
            ordinal,
            name: text_in(&name),
            architecture: format!("sm_{major}{minor}"),
            multiprocessors: attribute(
                device,
                Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
            )?,
            wave_size: attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_WARP_SIZE)?,
            uuid: uuid.bytes.map(c_char::to_ne_bytes).map(|[byte]| byte),
            pci_address: text_in(&bus).to_lowercase(),
            hdp_flush_register: None,
        };
        let for_nics = Attribute::CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED;
        let is_for_nics = cfg!(feature = "rdma") && attribute(device, for_nics)? != 0;
        // SAFETY: as above. Last, so that no failure leaks the reference.
        unsafe { call!(cuDevicePrimaryCtxRetain(&raw mut context, device)) }?;
        Ok(Self { device, context, properties, is_for_nics })
    }

    /// Makes the context current until the result is dropped.
    fn enter(&self) -> Result<Option<Pushed>, Error> {
        let mut current = null_mut();
        // SAFETY: this value keeps the context alive.
        unsafe {
            call!(cuCtxGetCurrent(&raw mut current))?;
            if current == self.context {
                return Ok(None);
            }
            call!(cuCtxPushCurrent_v2(self.context))?;
        }
        Ok(Some(Pushed))
    }

    fn location(&self) -> sys::CUmemLocation {
        let type_ = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
        sys::CUmemLocation { type_, id: self.device }
    }

    fn shareable_memory(&self, sharing: Sharing) -> sys::CUmemAllocationProp {
        let mut kind = sys::CUmemAllocationProp {
            type_: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            requestedHandleTypes: if sharing == Sharing::Posix { POSIX_FD } else { FABRIC },
            location: self.location(),
            win32HandleMetaData: null_mut(),
            // SAFETY: the flags are integers, and zero asks for nothing special.
            allocFlags: unsafe { std::mem::zeroed() },
        };
        kind.allocFlags.gpuDirectRDMACapable = self.is_for_nics.into();
        kind
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        // SAFETY: gives back the reference that `open` took.
        _ = unsafe { sys::cuDevicePrimaryCtxRelease_v2(self.device) };
    }
}

const POSIX_FD: sys::CUmemAllocationHandleType =
    sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
const FABRIC: sys::CUmemAllocationHandleType =
    sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_FABRIC;

fn attribute(device: sys::CUdevice, which: Attribute) -> Result<u32, Error> {
    let mut value = 0;
    // SAFETY: the driver is initialised, and writes only to `value`.
    unsafe { call!(cuDeviceGetAttribute(&raw mut value, which, device)) }?;
    Ok(value as u32)
}

/// A context on this thread's stack.
struct Pushed;

impl Drop for Pushed {
    fn drop(&mut self) {
        let mut popped = null_mut();
        // SAFETY: undoes the push that made this value, on the same thread.
        _ = unsafe { sys::cuCtxPopCurrent_v2(&raw mut popped) };
    }
}
