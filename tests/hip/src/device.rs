//! The GPUs and the runtime itself.

use std::ffi::{c_char, c_int};

use cubecl_hip_sys as sys;

use crate::*;

pub(crate) fn gpu(number: c_int) -> Outcome<usize> {
    usize::try_from(number).ok().filter(|&number| number < GPUS).ok_or(INVALID_DEVICE)
}

fn text(text: &str) -> [c_char; 256] {
    std::array::from_fn(|index| text.as_bytes().get(index).map_or(0, |&byte| byte as c_char))
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorString(code: u32) -> *const c_char {
    if code == UNKNOWN { c"injected failure" } else { c"refused by the test runtime" }.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn hipGetLastError() -> u32 {
    LAST_ERROR.take()
}

export! {
    sure hipRuntimeGetVersion(out: *mut c_int) { give(out, state().machine.version) }
    sure hipGetDeviceCount(out: *mut c_int) { give(out, GPUS as c_int) }
    sure hipGetDevice(out: *mut c_int) { give(out, DEVICE.get() as c_int) }
    sure hipSetDevice(device: c_int) { gpu(device).map(|device| DEVICE.set(device)) }
    sure hipDeviceGetUuid(out: *mut [u8; 16], device: c_int) { give(out, [gpu(device)? as u8; 16]) }

    sure hipGetDevicePropertiesR0600(out: *mut sys::hipDeviceProp_tR0600, device: c_int) {
        let properties = sys::hipDeviceProp_tR0600 {
            name: text("Test GPU"),
            gcnArchName: text("gfx942:sramecc+:xnack-"),
            multiProcessorCount: 4,
            warpSize: 64,
            pciBusID: 0x10 + device,
            hdpMemFlushCntl: HDP_REGISTERS[gpu(device)?].as_ptr(),
            ..std::mem::zeroed()
        };
        give(out, properties)
    }

    failable hipDeviceGetAttribute(out: *mut c_int, attribute: u32, device: c_int) {
        gpu(device)?;
        require(attribute == 95, INVALID_VALUE)?;
        give(out, state().machine.has_fabric.into())
    }

    failable hipMemGetInfo(free: *mut usize, total: *mut usize) {
        give(free, state().free_bytes(DEVICE.get())).and(give(total, TOTAL_BYTES))
    }

    failable hipDeviceEnablePeerAccess(peer: c_int, flags: u32) {
        require(flags == 0, INVALID_VALUE)?;
        require(gpu(peer)? != DEVICE.get(), INVALID_DEVICE)?;
        let is_new = state().peers.insert((DEVICE.get(), gpu(peer)?));
        require(is_new, sys::hipError_t_hipErrorPeerAccessAlreadyEnabled)
    }
}
