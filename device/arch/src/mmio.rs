//! Stores that a device such as a NIC acts on.

use crate::{Atomic, fence_release};

/// A device sees earlier stores, to memory and to its registers, before later ones.
#[inline(always)]
#[cfg_attr(feature = "model", track_caller)]
pub fn fence_device() {
    fence_release();
    // Registers may be mapped write-combining, which is outside the order of ordinary stores.
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a fence touches no memory, and every x86-64 has this one.
    unsafe {
        core::arch::x86_64::_mm_sfence();
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a fence touches no memory.
    unsafe {
        core::arch::asm!("dsb st", options(nostack));
    }
}

/// Stores `value` whole, once a device can see every earlier store. On a GPU it is an instruction
/// of its own kind, by which `cargo xtask device-check` finds it.
///
/// # Safety
/// `to` is an aligned word of global memory, or a mapped register.
#[inline(always)]
#[cfg_attr(feature = "model", track_caller)]
pub unsafe fn store_to_device<W: Atomic>(to: *mut W, value: W) {
    fence_device();
    // SAFETY: the caller's promise.
    unsafe {
        cfg_select! {
            unix => W::store(to, value, crate::Order::Relaxed),
            _ => crate::processor::store_mmio(to.cast(), value.into(), size_of::<W>()),
        }
    }
}
