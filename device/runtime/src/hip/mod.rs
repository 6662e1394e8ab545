//! AMD's HIP runtime: finding it, opening a GPU, and turning its answers into errors.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_int};
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};

use cubecl_hip_sys as sys;
use libloading::Library;

use crate::{Error, Handle, Properties, Sharing};

/// The runtime's answer to a call, with `$hip`'s GPU current or with none needed. The bindings
/// panic on a missing symbol, so each is looked for first.
macro_rules! ask {
    ($name:ident($($argument:expr),* $(,)?)) => {
        $crate::hip::require(stringify!($name))
            .map(|()| $crate::hip::Answer(stringify!($name), sys::$name($($argument),*)))
    };
    ($hip:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $hip.enter().and_then(|_scope| ask!($name($($argument),*)))
    };
}

/// As [`ask!`], where only success will do.
macro_rules! call {
    ($($call:tt)*) => { ask!($($call)*).and_then($crate::hip::Answer::check) };
}

mod calls;

/// A runtime's major and minor version.
type Version = (c_int, c_int);

/// The major versions whose structs and constants are those of the bindings.
const KNOWN_MAJORS: std::ops::RangeInclusive<c_int> = 6..=7;
/// Earlier ones lack uncached VMM memory, or take descriptors in another way.
const OLDEST_WITH_POSIX: Version = (7, 2);
const OLDEST_WITH_FABRIC: Version = (7, 14);

// The bindings follow the ROCm on the build machine, which may be older than these.
const UNCACHED_ALLOCATION: u32 = 0x4000_0000;
const POSIX_FD: u32 = 1;
const FABRIC: u32 = 8;
const HAS_FABRIC_HANDLES: u32 = 95;
const DMA_BUF_FD: u32 = 1;

/// The library that the bindings use, found as they find it.
static LIBRARY: LazyLock<Option<Library>> = LazyLock::new(|| {
    let roots =
        ["ROCM_PATH", "HIP_PATH"].into_iter().filter_map(std::env::var_os).map(PathBuf::from);
    let folders = roots.flat_map(|root| [root.join("lib"), root]).chain([PathBuf::new()]);
    let mut files = folders
        .flat_map(|folder| ["", ".1", ".0"].map(|end| folder.join(format!("libamdhip64.so{end}"))));
    // SAFETY: loading HIP is harmless.
    sys::is_available().then(|| files.find_map(|file| unsafe { Library::new(&file) }.ok()))?
});

/// # Safety
/// `F` is the function's type, if it is called.
unsafe fn symbol<F: Copy>(name: &'static str) -> Result<F, Error> {
    let why = "cannot load libamdhip64.so and libhiprtc.so; install ROCm, or set ROCM_PATH";
    let library = LIBRARY.as_ref().ok_or_else(|| Error::NoDriver(why.to_owned()))?;
    // SAFETY: the caller's promise, and the library is never unloaded.
    match unsafe { library.get::<F>(name.as_bytes()) } {
        Ok(function) => Ok(*function),
        Err(_) => Err(Error::NoDriver(format!("libamdhip64.so lacks {name}; update ROCm"))),
    }
}

fn require(name: &'static str) -> Result<(), Error> {
    // SAFETY: the symbol is not used.
    unsafe { symbol::<unsafe extern "C" fn()>(name) }.map(drop)
}

/// A call's name and its result.
struct Answer(&'static str, sys::hipError_t);

impl Answer {
    fn check(self) -> Result<(), Error> {
        match self.take() {
            (_, sys::HIP_SUCCESS) => Ok(()),
            (call, sys::hipError_t_hipErrorOutOfMemory) => Err(Error::OutOfMemory { call }),
            (call, code) => Err(Error::Call { call, reason: describe(code) }),
        }
    }

    /// Whether the call succeeded, where the answer `no` is not a failure.
    fn or_no(self, no: sys::hipError_t) -> Result<bool, Error> {
        if self.1 == no { Ok(self.take().1 != no) } else { self.check().map(|()| true) }
    }

    /// Keeps a failure of ours from showing in the program's next `hipGetLastError`.
    fn take(self) -> (&'static str, sys::hipError_t) {
        if ![sys::HIP_SUCCESS, sys::hipError_t_hipErrorNotReady].contains(&self.1) {
            // SAFETY: it has no arguments.
            _ = unsafe { ask!(hipGetLastError()) };
        }
        (self.0, self.1)
    }
}

#[cold]
fn describe(code: sys::hipError_t) -> String {
    // SAFETY: it returns a static C string for any code.
    let text = require("hipGetErrorString")
        .map(|()| unsafe { CStr::from_ptr(sys::hipGetErrorString(code)) });
    format!("{} (HIP error {code})", text.unwrap_or(c"unknown").to_string_lossy())
}

fn version() -> Result<Version, Error> {
    let mut number = 0;
    // SAFETY: it writes only to `number`.
    unsafe { call!(hipRuntimeGetVersion(&raw mut number)) }?;
    Ok((number / 10_000_000, number / 100_000 % 100))
}

pub(crate) fn count() -> Result<usize, Error> {
    let mut count = 0;
    // SAFETY: it writes only to `count`. It comes first because other calls fail without a GPU.
    let found = unsafe { ask!(hipGetDeviceCount(&raw mut count)) }?;
    if !found.or_no(sys::hipError_t_hipErrorNoDevice)? || count == 0 {
        let set = |name| Some(format!(" with {name}=\"{}\"", std::env::var(name).ok()?));
        let hint = ["HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"].into_iter().find_map(set);
        let hint = hint.unwrap_or("; it needs the amdgpu driver and access to /dev/kfd".to_owned());
        return Err(Error::NoDevice(format!("the HIP runtime finds none{hint}")));
    }
    let (major, minor) = version()?;
    if !KNOWN_MAJORS.contains(&major) {
        let (oldest, newest) = KNOWN_MAJORS.into_inner();
        let why = format!(
            "the HIP runtime is version {major}.{minor}, and {oldest}.x to {newest}.x is needed"
        );
        return Err(Error::NoDriver(why));
    }
    Ok(count as usize)
}

pub(crate) fn chosen() -> Result<c_int, Error> {
    let mut device = 0;
    // SAFETY: it writes only to `device`.
    unsafe { call!(hipGetDevice(&raw mut device)) }.map(|()| device)
}

/// `hipMemAllocationProp`, whose fields the bindings name differently in each version.
#[repr(C)]
struct AllocationKind {
    kind: u32,
    handle_type: u32,
    location: sys::hipMemLocation,
    windows_only: usize,
    flags: [u8; 4],
}
const _: () = assert!(size_of::<AllocationKind>() == size_of::<sys::hipMemAllocationProp>());

/// One GPU.
pub(crate) struct Hip {
    device: c_int,
    version: Version,
    properties: Properties,
    /// The runtime may read a module's code for as long as it is loaded.
    images: Mutex<BTreeMap<Handle, Vec<u64>>>,
}

impl Hip {
    /// `ordinal` is below a [`count`] that succeeded.
    pub fn open(ordinal: usize) -> Result<Self, Error> {
        let device = ordinal as c_int;
        // SAFETY: zeros are a valid value of these C structs, and the calls write only to them.
        let (found, uuid) = unsafe {
            let (mut found, mut uuid): (sys::hipDeviceProp_tR0600, [u8; 16]) = std::mem::zeroed();
            call!(hipGetDevicePropertiesR0600(&raw mut found, device))?;
            call!(hipDeviceGetUuid((&raw mut uuid).cast(), device))?;
            (found, uuid)
        };
        // An architecture is followed by its modes, as in `gfx942:sramecc+:xnack-`.
        let [name, architecture] =
            [(found.name, 0), (found.gcnArchName, b':')].map(|(text, end)| {
                text.iter()
                    .map(|&letter| letter as u8)
                    .take_while(|&byte| byte != 0 && byte != end)
                    .map(char::from)
                    .collect()
            });
        let properties = Properties {
            ordinal,
            name,
            architecture,
            multiprocessors: found.multiProcessorCount as u32,
            wave_size: found.warpSize as u32,
            uuid,
            pci_address: format!(
                "{:04x}:{:02x}:{:02x}.0",
                found.pciDomainID, found.pciBusID, found.pciDeviceID
            ),
            hdp_flush_register: Some(found.hdpMemFlushCntl.expose_provenance())
                .filter(|&at| at != 0),
        };
        Ok(Self { device, version: version()?, properties, images: Mutex::default() })
    }

    /// Makes this GPU the thread's until the result is dropped.
    fn enter(&self) -> Result<Option<Restore>, Error> {
        let earlier = chosen()?;
        if earlier == self.device {
            return Ok(None);
        }
        // SAFETY: it takes only a number.
        unsafe { call!(hipSetDevice(self.device)) }.map(|()| Some(Restore(earlier)))
    }

    fn location(&self) -> sys::hipMemLocation {
        sys::hipMemLocation {
            type_: sys::hipMemLocationType_hipMemLocationTypeDevice,
            id: self.device,
        }
    }

    /// Uncached, since VMM memory is otherwise coarse-grained and running kernels would miss stores.
    fn shareable_memory(&self, sharing: Sharing) -> Result<AllocationKind, Error> {
        let (handle_type, oldest) = match sharing {
            Sharing::Posix => (POSIX_FD, OLDEST_WITH_POSIX),
            Sharing::Fabric => (FABRIC, OLDEST_WITH_FABRIC),
        };
        if self.version < oldest {
            let [found, needed] =
                [self.version, oldest].map(|(major, minor)| format!("{major}.{minor}"));
            return Err(Error::Unsupported(format!("it needs ROCm {needed}, and this is {found}")));
        }
        let mut has_fabric = 0;
        if sharing == Sharing::Fabric {
            // SAFETY: it writes only to `has_fabric`.
            unsafe {
                call!(hipDeviceGetAttribute(&raw mut has_fabric, HAS_FABRIC_HANDLES, self.device))
            }?;
            if has_fabric == 0 {
                return Err(Error::Unsupported("this GPU has no fabric handles".to_owned()));
            }
        }
        // The second flag lets a NIC reach the memory.
        let (location, flags) = (self.location(), [0, 1, 0, 0]);
        Ok(AllocationKind {
            kind: UNCACHED_ALLOCATION,
            handle_type,
            location,
            windows_only: 0,
            flags,
        })
    }
}

/// The GPU that the thread had chosen.
struct Restore(c_int);

impl Drop for Restore {
    fn drop(&mut self) {
        // SAFETY: it takes only a number.
        _ = unsafe { call!(hipSetDevice(self.0)) };
    }
}
