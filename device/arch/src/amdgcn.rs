//! AMD GPUs, at wave 32 and wave 64. What Rust cannot spell on this target is in `amdgcn.ll`.

use core::arch::amdgpu;

pub use core::convert::{identity as keep_rolled, identity as pin_here};

pub use crate::core_atomics::{fence_release, fence_sequential};
pub(crate) use crate::gpu::run_widest;
pub use crate::gpu::{
    Quad, fence_after_reads, pause, polls_between_rests, remember_scan, rest, scan_start,
};
use crate::{Group, Packet, Workgroup};

unsafe extern "C" {
    safe fn oxshmem_fence_wavefront();
    safe fn oxshmem_release_workgroup();
    safe fn oxshmem_acquire_workgroup();
    safe fn oxshmem_store_workgroup_word(value: u64);
    safe fn oxshmem_load_workgroup_word() -> u64;
    safe fn oxshmem_workgroup_size(axis: u32) -> u32;
    safe fn oxshmem_workgroup_count(axis: u32) -> u32;
    safe fn oxshmem_wavefrontsize_log2() -> u32;
    safe fn oxshmem_isa_version() -> u32;
    safe fn oxshmem_steady_counter() -> u64;
    fn oxshmem_store_mmio32(to: *mut u8, value: u32);
    fn oxshmem_store_mmio64(to: *mut u8, value: u64);
    safe fn oxshmem_is_global(address: *const u8) -> u32;
    safe fn oxshmem_trap() -> !;
}

macro_rules! packets {
    ($($packet:ty),*) => {$(
        // SAFETY: integers.
        unsafe impl Packet for $packet {
            #[inline(always)]
            unsafe fn load(from: *const u8) -> Self {
                // SAFETY: the caller's promise. A volatile load would wait for each before the next.
                unsafe { from.cast::<Self>().read() }
            }

            #[inline(always)]
            unsafe fn store(self, to: *mut u8) {
                // SAFETY: the caller's promise.
                unsafe { to.cast::<Self>().write(self) }
            }
        }
    )*};
}
packets!(u8, u16, u32, u64, Quad);

/// Nanoseconds since some moment in the past. Never zero.
#[inline(always)]
pub fn now_ns() -> u64 {
    // The steady counter runs at 25 MHz before gfx940, and at 100 MHz from there on.
    let tick_ns = if oxshmem_isa_version() < 9400 { 40 } else { 10 };
    oxshmem_steady_counter() * tick_ns + 1
}

#[inline(always)]
pub(crate) fn cycles() -> u64 {
    oxshmem_steady_counter()
}

#[inline(always)]
pub(crate) fn nap() {
    amdgpu::s_sleep::<2>();
}

/// Reads a value from constant memory.
///
/// # Safety
/// `from` points to a valid value.
#[inline(always)]
pub unsafe fn load_constant<T: Copy>(from: *const T) -> T {
    // SAFETY: the caller's promise.
    unsafe { from.read() }
}

#[inline(always)]
pub(crate) fn is_global(address: *const u8) -> bool {
    oxshmem_is_global(address) != 0
}

/// Ends the kernel with an error.
#[inline(always)]
pub fn trap() -> ! {
    oxshmem_trap()
}

#[inline(always)]
pub(crate) fn lane_place() -> [u32; 3] {
    [amdgpu::workitem_id_x(), amdgpu::workitem_id_y(), amdgpu::workitem_id_z()]
}

#[inline(always)]
pub(crate) fn workgroup_shape() -> [u32; 3] {
    [0, 1, 2].map(|axis| oxshmem_workgroup_size(axis))
}

#[inline(always)]
pub(crate) fn workgroup_place() -> [u32; 3] {
    [amdgpu::workgroup_id_x(), amdgpu::workgroup_id_y(), amdgpu::workgroup_id_z()]
}

#[inline(always)]
pub(crate) fn grid_shape() -> [u32; 3] {
    [0, 1, 2].map(|axis| oxshmem_workgroup_count(axis))
}

#[inline(always)]
pub(crate) fn wave_size() -> u32 {
    1 << oxshmem_wavefrontsize_log2()
}

#[inline(always)]
pub(crate) fn wave_sync() {
    // Lanes run in step, so only the compiler must keep their accesses on their side of this point.
    oxshmem_fence_wavefront();
    amdgpu::wave_barrier();
    oxshmem_fence_wavefront();
}

#[inline(always)]
pub(crate) fn all_neighbours(vote: bool) -> bool {
    amdgpu::ballot(!vote) == 0
}

#[inline(always)]
pub(crate) fn wave_share(value: u64) -> u64 {
    wave_sync();
    amdgpu::readfirstlane_u64(value)
}

#[inline(always)]
pub(crate) fn shuffle(value: u32, from: u32) -> u32 {
    let first = crate::Wave.rank() / crate::SHUFFLE_LANES * crate::SHUFFLE_LANES;
    // SAFETY: the lane that is read takes part. The instruction numbers lanes in bytes.
    unsafe { amdgpu::ds_bpermute(4 * (first + from), value) }
}

#[inline(always)]
pub(crate) fn workgroup_sync() {
    // The fences make each wave's earlier accesses visible to the others after the barrier.
    oxshmem_release_workgroup();
    amdgpu::s_barrier();
    oxshmem_acquire_workgroup();
}

/// The workgroup's word once every lane has had the chance to store to it.
#[inline(always)]
fn read_workgroup_word() -> u64 {
    workgroup_sync();
    let value = oxshmem_load_workgroup_word();
    // Keeps the next call's store behind this load.
    workgroup_sync();
    value
}

#[inline(always)]
pub(crate) fn workgroup_all(vote: bool) -> bool {
    if Workgroup.is_leader() {
        oxshmem_store_workgroup_word(1);
    }
    workgroup_sync();
    if !vote {
        oxshmem_store_workgroup_word(0);
    }
    read_workgroup_word() != 0
}

#[inline(always)]
pub(crate) fn workgroup_share(value: u64) -> u64 {
    if Workgroup.is_leader() {
        oxshmem_store_workgroup_word(value);
    }
    read_workgroup_word()
}

/// The lanes of this wave that are here together, a bit for each. They run in step, so [`vote`] and
/// [`first_of`] need not name them.
#[inline(always)]
pub(crate) fn active_lanes() -> u64 {
    amdgpu::ballot(true)
}

#[inline(always)]
pub(crate) fn vote(_lanes: u64, vote: bool) -> u64 {
    amdgpu::ballot(vote)
}

#[inline(always)]
pub(crate) fn first_of(_lanes: u64, value: u64) -> u64 {
    amdgpu::readfirstlane_u64(value)
}

#[inline(always)]
pub(crate) fn sync_lanes(_lanes: u64) {
    wave_sync();
}

/// Stores the low `bytes`, 4 or 8, of `value`, never merged with another store.
#[inline(always)]
pub(crate) unsafe fn store_mmio(to: *mut u8, value: u64, bytes: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match bytes {
            4 => oxshmem_store_mmio32(to, value as u32),
            _ => oxshmem_store_mmio64(to, value),
        }
    }
}
