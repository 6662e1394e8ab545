//! All that differs between CPUs, NVIDIA GPUs and AMD GPUs.
//!
//! Each processor has one module with the same items. The rest of this crate, and all code above
//! it, is written once in terms of those items.
//!
//! Atomics and fences here have system scope, since the other side is another PE. Only a
//! [`Group`]'s own synchronisation and [`fence_within_pe`] are narrower.
#![no_std]
#![cfg_attr(target_arch = "nvptx64", feature(asm_experimental_arch, repr_simd, stdarch_nvptx))]
#![cfg_attr(target_arch = "amdgpu", feature(repr_simd, stdarch_amdgpu))]
#![cfg_attr(not(unix), expect(internal_features, reason = "`repr(simd)` makes a packet one load"))]

mod copy;
mod group;
mod lanes;
mod mmio;
mod packet;
mod word;

cfg_if::cfg_if! {
    if #[cfg(target_arch = "nvptx64")] {
        mod gpu;
        mod nvptx;
        use nvptx as processor;
    } else if #[cfg(target_arch = "amdgpu")] {
        mod amdgcn;
        mod core_atomics;
        mod gpu;
        use amdgcn as processor;
    } else {
        // For the scheduler, the clock and the choice of vector instructions.
        extern crate std;
        #[cfg_attr(feature = "model", path = "modelled.rs")]
        mod core_atomics;
        mod cpu;
        use cpu as processor;
    }
}

pub use copy::{copy, fetch};
#[cfg(feature = "model")]
pub use core_atomics::Access;
#[cfg(unix)]
pub use cpu::{STREAMING_BYTES, copy_past_caches};
#[cfg(not(unix))]
pub use gpu::{Wave, Workgroup, grid, take_in_turn};
pub use group::{Group, SHUFFLE_LANES, Scope, Thread};
pub use lanes::Lanes;
pub use mmio::{fence_device, store_to_device};
pub use packet::{One, Own, Packet, Sweep, Vectorised, load_batch, store_batch, sweep, vectorise};
#[cfg(not(unix))]
pub use processor::load_constant;
pub use processor::{
    Quad, fence_after_reads, fence_release, fence_sequential, keep_rolled, now_ns, pause, pin_here,
    polls_between_rests, remember_scan, rest, scan_start, trap,
};
pub use word::{Atomic, AtomicOp, Order, Word, load_shared, store_shared};

/// Whether this code is being compiled for a GPU, or for the model of one.
pub const IS_GPU: bool =
    cfg!(any(target_arch = "nvptx64", target_arch = "amdgpu", feature = "model-gpu"));

/// Whether a model carries out shared accesses. Rings are then short, so that a few calls go round.
pub const IS_MODEL: bool = cfg!(feature = "model");

/// LLVM IR that every AMD code object is linked with, for what Rust cannot spell on that target.
pub const AMDGCN_SUPPORT_IR: &str = include_str!("amdgcn.ll");
/// LLVM IR that gives the support code the controls of AMD's device libraries, `__oclc_*`.
pub const AMDGCN_CONTROLS_IR: &str = include_str!("amdgcn_controls.ll");

/// The pointer at `entry` if it is `wanted`, and else `otherwise`. A kernel's loop that stores to
/// one PE then looks it up once, and has no branch.
///
/// # Safety
/// If it is wanted, `entry` is readable global memory that does not change while a kernel runs.
#[inline(always)]
pub unsafe fn read_constant_if(wanted: bool, entry: *const *mut u8, otherwise: *mut u8) -> *mut u8 {
    // SAFETY: the caller's promise.
    unsafe {
        cfg_select! {
            target_arch = "nvptx64" => nvptx::read_constant_if(wanted, entry, otherwise),
            _ => if wanted { entry.read() } else { otherwise },
        }
    }
}

/// In a kernel that was launched early, waits until the stream's earlier kernels have ended and
/// their stores are visible. Only NVIDIA GPUs from sm_90 on start one early.
#[inline(always)]
pub fn wait_for_earlier_kernels() {
    #[cfg(target_feature = "sm_90")]
    // SAFETY: only waits.
    unsafe {
        core::arch::asm!("griddepcontrol.wait;", options(nostack));
    }
}

/// Asks for the cache line of `address`, for a store that is to come. Any address will do.
#[inline(always)]
pub fn prepare_store(address: *const u8) {
    cfg_select! {
        // SAFETY: a prefetch changes nothing, and never faults.
        target_arch = "x86_64" => unsafe {
            core::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
        },
        _ => _ = address,
    }
}

/// Whether `address` is outside a workgroup's shared memory and a lane's own, which only lanes reach.
#[inline(always)]
pub fn is_global(address: *const u8) -> bool {
    cfg_select! {
        unix => {
            _ = address;
            true
        }
        _ => processor::is_global(address),
    }
}

/// Runs `work` on each calling lane, with no two of a wave in it at once. Lanes that run in step may
/// then wait in it for others to leave it.
#[inline(always)]
pub fn one_lane_at_a_time(mut work: impl FnMut()) {
    cfg_select! {
        unix => work(),
        _ => {
            // Every lane makes every turn, so no compiler can move `work` behind the loop.
            let mut waiting = processor::active_lanes();
            while waiting != 0 {
                if Wave.rank() == waiting.trailing_zeros() {
                    work();
                }
                waiting &= waiting - 1;
                #[cfg(target_arch = "amdgpu")]
                Wave.sync();
            }
        }
    }
}

/// As [`fence_release`], but only other groups of the same PE can acquire it. One that does, and
/// then releases to the system, publishes these stores too.
#[inline(always)]
#[cfg_attr(feature = "model", track_caller)]
pub fn fence_within_pe() {
    cfg_select! {
        target_arch = "nvptx64" => nvptx::fence_within_pe(),
        _ => fence_release(),
    }
}

/// An index below `count`, or 0, spread evenly and without a period however `seed` advances.
#[inline(always)]
fn pick(seed: u64, count: usize) -> usize {
    const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
    let mixed = seed.wrapping_mul(GOLDEN);
    let mixed = (mixed ^ mixed >> 32).wrapping_mul(GOLDEN);
    ((u128::from(mixed) * count as u128) >> 64) as usize
}
