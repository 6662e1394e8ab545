//! NVIDIA GPUs, from sm_70.
//!
//! Atomics are assembly because `core`'s read-modify-write operations lose their scope on this
//! target. Barriers are the forms without `.aligned`, which stay right if the compiler copies one
//! into both arms of a branch.

use core::arch::{asm, global_asm, nvptx};

pub(crate) use crate::gpu::run_widest;
pub use crate::gpu::{
    Quad, fence_after_reads, pause, polls_between_rests, remember_scan, rest, scan_start,
};
use crate::{Atomic, AtomicOp, Group, Order, Packet, Word, Workgroup};

/// One instruction on the global-memory address `%at`, which is converted from the first operand.
/// Registers here start with `%` because ptxas crashes on one that has a kernel's name.
macro_rules! on_global {
    ($address:expr, [$($text:expr),*], $($operands:tt)*) => {
        asm!(concat!("{{ .reg .b64 %at; cvta.to.global.u64 %at, {}; ", $($text),*, "; }}"),
            in(reg64) $address, $($operands)* options(nostack))
    };
}

macro_rules! words {
    ($($word:ty: $type:literal in $register:ty, $class:ident;)*) => {$(
        impl Word for $word {
            #[inline(always)]
            unsafe fn load(from: *const Self, order: Order) -> Self {
                let value: $register;
                // SAFETY: the caller's promise.
                unsafe {
                    match order {
                        Order::Relaxed => on_global!(from, ["ld.relaxed.sys.global.", $type, " {}, [%at]"], out($class) value,),
                        Order::Ordered => on_global!(from, ["ld.acquire.sys.global.", $type, " {}, [%at]"], out($class) value,),
                    }
                }
                value as Self
            }

            #[inline(always)]
            unsafe fn store(to: *mut Self, value: Self, order: Order) {
                let value = <$register>::from(value);
                // SAFETY: the caller's promise.
                unsafe {
                    match order {
                        Order::Relaxed => on_global!(to, ["st.relaxed.sys.global.", $type, " [%at], {}"], in($class) value,),
                        Order::Ordered => on_global!(to, ["st.release.sys.global.", $type, " [%at], {}"], in($class) value,),
                    }
                }
            }

            #[inline(always)]
            fn from_low_bits(value: u64) -> Self {
                value as Self
            }
        }

        // SAFETY: an integer.
        unsafe impl Packet for $word {
            #[inline(always)]
            unsafe fn load(from: *const u8) -> Self {
                let value: $register;
                // SAFETY: the caller's promise. `.cg` skips the L1 cache, which peers' stores do not update.
                unsafe { asm!(concat!("ld.cg.", $type, " {}, [{}];"), out($class) value, in(reg64) from, options(nostack, readonly)) };
                value as Self
            }

            #[inline(always)]
            unsafe fn store(self, to: *mut u8) {
                // SAFETY: the caller's promise.
                unsafe { to.cast::<Self>().write(self) }
            }
        }
    )*};
}

words! {
    u8: "u8" in u16, reg16;
    u16: "u16" in u16, reg16;
    u32: "u32" in u32, reg32;
    u64: "u64" in u64, reg64;
}

macro_rules! atomics {
    ($($word:ty: $bits:literal, $class:ident;)*) => {$(
        impl Atomic for $word {
            #[inline(always)]
            unsafe fn apply(word: *mut Self, op: AtomicOp<Self>) -> Self {
                let old;
                macro_rules! atom {
                    ($op:literal, $value:expr) => {
                        on_global!(word, ["atom.relaxed.sys.global.", $op, $bits, " {}, [%at], {}"], out($class) old, in($class) $value,)
                    };
                }
                // SAFETY: the caller's promise.
                unsafe {
                    match op {
                        AtomicOp::Fetch => old = Word::load(word, Order::Ordered),
                        AtomicOp::Swap(value) => atom!("exch.b", value),
                        AtomicOp::CompareSwap { expected, new } => on_global!(
                            word, ["atom.relaxed.sys.global.cas.b", $bits, " {}, [%at], {}, {}"],
                            out($class) old, in($class) expected, in($class) new,
                        ),
                        AtomicOp::Add(value) => atom!("add.u", value),
                        AtomicOp::And(value) => atom!("and.b", value),
                        AtomicOp::Or(value) => atom!("or.b", value),
                        AtomicOp::Xor(value) => atom!("xor.b", value),
                    }
                }
                old
            }

            #[inline(always)]
            unsafe fn post_update(word: *mut Self, op: AtomicOp<Self>) {
                macro_rules! red {
                    ($op:literal, $value:expr) => {
                        on_global!(word, ["red.relaxed.sys.global.", $op, $bits, " [%at], {}"], in($class) $value,)
                    };
                }
                // SAFETY: the caller's promise.
                unsafe {
                    match op {
                        AtomicOp::Add(value) => red!("add.u", value),
                        AtomicOp::And(value) => red!("and.b", value),
                        AtomicOp::Or(value) => red!("or.b", value),
                        AtomicOp::Xor(value) => red!("xor.b", value),
                        _ => _ = Self::apply(word, op),
                    }
                }
            }
        }
    )*};
}

atomics! {
    u32: "32", reg32;
    u64: "64", reg64;
}

// SAFETY: integers.
unsafe impl Packet for Quad {
    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self {
        let (a, b, c, d): (u32, u32, u32, u32);
        // SAFETY: the caller's promise. `.cg` skips the L1 cache, which peers' stores do not update.
        unsafe {
            asm!("ld.cg.v4.u32 {{{}, {}, {}, {}}}, [{}];", out(reg32) a, out(reg32) b, out(reg32) c,
                out(reg32) d, in(reg64) from, options(nostack, readonly));
        }
        Self([a, b, c, d])
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { to.cast::<Self>().write(self) }
    }
}

/// A PE that acquires any later store also sees every earlier one.
#[inline(always)]
pub fn fence_release() {
    // SAFETY: a fence touches no memory.
    unsafe { asm!("fence.acq_rel.sys;", options(nostack)) }
}

#[inline(always)]
pub(crate) fn fence_within_pe() {
    // SAFETY: a fence touches no memory. `cargo xtask device-check` knows this one by its comment.
    unsafe { asm!("fence.acq_rel.gpu; // within one PE", options(nostack)) }
}

/// Earlier stores are visible to every PE before any later load or store happens.
#[inline(always)]
pub fn fence_sequential() {
    // SAFETY: a fence touches no memory.
    unsafe { asm!("fence.sc.sys;", options(nostack)) }
}

/// Nanoseconds since some moment in the past. Never zero.
#[inline(always)]
pub fn now_ns() -> u64 {
    let now;
    // SAFETY: reads a register.
    unsafe { asm!("mov.u64 {}, %globaltimer;", out(reg64) now, options(nostack)) };
    now
}

#[inline(always)]
pub(crate) fn cycles() -> u64 {
    let cycles;
    // SAFETY: reads a register.
    unsafe { asm!("mov.u64 {}, %clock64;", out(reg64) cycles, options(nostack, nomem)) };
    cycles
}

#[inline(always)]
pub(crate) fn nap() {
    // SAFETY: only passes time.
    unsafe { asm!("nanosleep.u32 100;", options(nostack, nomem)) }
}

/// Returns `value` unchanged. What is computed from the result is computed here, and not before the
/// caller's loops, where it would hold registers on paths that never use it.
#[inline(always)]
pub fn pin_here(value: usize) -> usize {
    let pinned;
    // SAFETY: a move, which ptxas removes. The generator of the C++ header knows it by its comment.
    unsafe {
        asm!("mov.b64 {}, {}; // pinned", out(reg64) pinned, in(reg64) value, options(nostack, nomem))
    };
    pinned
}

/// Returns a loop's counter unchanged. As the first thing in the loop's body, it keeps both
/// compilers from unrolling the loop.
#[inline(always)]
pub fn keep_rolled(counter: usize) -> usize {
    // SAFETY: no instruction at all.
    unsafe { asm!(".pragma \"nounroll\";", options(nostack)) };
    pin_here(counter)
}

/// Reads a value of whole 8-byte words from constant memory. Words that nothing uses cost nothing.
///
/// # Safety
/// `from` is the address of a valid value within the constant state space.
#[inline(always)]
pub unsafe fn load_constant<T: Copy>(from: *const T) -> T {
    const { assert!(align_of::<T>() == size_of::<u64>()) };
    // SAFETY: the caller's promise.
    unsafe {
        let mut value = core::mem::MaybeUninit::<T>::uninit();
        for index in 0..size_of::<T>() / size_of::<u64>() {
            let word: u64;
            asm!("ld.const.u64 {}, [{}];", out(reg64) word, in(reg64) from.addr() + 8 * index,
                options(nostack, nomem, pure));
            value.as_mut_ptr().cast::<u64>().add(index).write(word);
        }
        value.assume_init()
    }
}

#[inline(always)]
#[allow(clippy::pointers_in_nomem_asm_block, reason = "what is read never changes")]
pub(crate) unsafe fn read_constant_if(
    wanted: bool,
    entry: *const *mut u8,
    otherwise: *mut u8,
) -> *mut u8 {
    let value;
    // SAFETY: the caller's promise, which also makes the result depend on the operands alone.
    unsafe {
        // The generator of the C++ header knows this text.
        asm!("{{ .reg .pred %wanted; setp.ne.u32 %wanted, {1}, 0; mov.b64 {0}, {3}; @%wanted ld.global.nc.u64 {0}, [{2}]; }}",
            out(reg64) value, in(reg32) u32::from(wanted), in(reg64) entry, in(reg64) otherwise,
            options(nostack, nomem, pure));
    }
    value
}

#[inline(always)]
pub(crate) fn is_global(address: *const u8) -> bool {
    let answer: u32;
    // SAFETY: only looks at the address.
    unsafe {
        asm!("{{ .reg .pred %is; isspacep.global %is, {1}; selp.u32 {0}, 1, 0, %is; }}",
            out(reg32) answer, in(reg64) address.addr(), options(nostack, nomem, pure));
    }
    answer != 0
}

/// Ends the kernel with an error.
#[inline(always)]
pub fn trap() -> ! {
    // SAFETY: never returns.
    unsafe { nvptx::trap() }
}

macro_rules! special_registers {
    ($($name:ident: $($axis:ident)*;)*) => {$(
        #[inline(always)]
        pub(crate) fn $name() -> [u32; 3] {
            // SAFETY: reads registers.
            unsafe { [$(nvptx::$axis() as u32),*] }
        }
    )*};
}

special_registers! {
    lane_place: _thread_idx_x _thread_idx_y _thread_idx_z;
    workgroup_shape: _block_dim_x _block_dim_y _block_dim_z;
    workgroup_place: _block_idx_x _block_idx_y _block_idx_z;
    grid_shape: _grid_dim_x _grid_dim_y _grid_dim_z;
}

#[inline(always)]
pub(crate) fn wave_size() -> u32 {
    32
}

#[inline(always)]
pub(crate) fn wave_sync() {
    // SAFETY: every lane calls; those that a short warp lacks count as exited.
    unsafe { asm!("bar.warp.sync -1;", options(nostack)) }
}

#[inline(always)]
pub(crate) fn all_neighbours(vote: bool) -> bool {
    let against: u32;
    // SAFETY: as in `wave_sync`.
    unsafe {
        asm!("{{ .reg .pred %vote; setp.eq.u32 %vote, {1}, 0; vote.sync.ballot.b32 {0}, %vote, -1; }}",
            out(reg32) against, in(reg32) u32::from(vote), options(nostack));
    }
    against == 0
}

#[inline(always)]
pub(crate) fn wave_share(value: u64) -> u64 {
    wave_sync();
    let [low, high] = [value as u32, (value >> 32) as u32].map(|half| u64::from(shuffle(half, 0)));
    high << 32 | low
}

#[inline(always)]
pub(crate) fn shuffle(mut value: u32, from: u32) -> u32 {
    // SAFETY: as in `wave_sync`.
    unsafe {
        asm!("shfl.sync.idx.b32 {0}, {0}, {1}, 31, -1;", inout(reg32) value, in(reg32) from, options(nostack))
    };
    value
}

#[inline(always)]
pub(crate) fn workgroup_sync() {
    // SAFETY: every lane calls.
    unsafe { asm!("barrier.sync 0;", options(nostack)) }
}

#[inline(always)]
pub(crate) fn workgroup_all(vote: bool) -> bool {
    let all: u32;
    // SAFETY: every lane calls.
    unsafe {
        asm!("{{ .reg .pred %vote; setp.ne.u32 %vote, {1}, 0; barrier.red.and.pred %vote, 0, %vote; selp.u32 {0}, 1, 0, %vote; }}",
            out(reg32) all, in(reg32) u32::from(vote), options(nostack));
    }
    all != 0
}

global_asm!(".shared .align 8 .b64 oxshmem_workgroup_word;");

#[inline(always)]
pub(crate) fn workgroup_share(mut value: u64) -> u64 {
    // SAFETY: the barriers keep the leader's store apart from the loads of this call and the last.
    unsafe {
        if Workgroup.is_leader() {
            asm!("st.shared.b64 [oxshmem_workgroup_word], {};", in(reg64) value, options(nostack));
        }
        workgroup_sync();
        asm!("ld.shared.b64 {}, [oxshmem_workgroup_word];", out(reg64) value, options(nostack));
        workgroup_sync();
    }
    value
}

/// The lanes of this warp that are here together, a bit for each. They must all make the same
/// calls to [`vote`] and [`first_of`] with it.
#[inline(always)]
pub(crate) fn active_lanes() -> u64 {
    let lanes: u32;
    // SAFETY: reads a register.
    unsafe { asm!("activemask.b32 {};", out(reg32) lanes, options(nostack)) };
    lanes.into()
}

#[inline(always)]
pub(crate) fn vote(lanes: u64, vote: bool) -> u64 {
    let ayes: u32;
    // SAFETY: all of `lanes` call.
    unsafe {
        asm!("{{ .reg .pred %vote; setp.ne.u32 %vote, {1}, 0; vote.sync.ballot.b32 {0}, %vote, {2}; }}",
            out(reg32) ayes, in(reg32) u32::from(vote), in(reg32) lanes as u32, options(nostack));
    }
    ayes.into()
}

#[inline(always)]
pub(crate) fn first_of(lanes: u64, value: u64) -> u64 {
    let [low, high] = [value as u32, (value >> 32) as u32].map(|mut half| {
        // SAFETY: all of `lanes` call.
        unsafe {
            asm!("shfl.sync.idx.b32 {0}, {0}, {1}, 31, {2};", inout(reg32) half,
                in(reg32) lanes.trailing_zeros(), in(reg32) lanes as u32, options(nostack));
        }
        u64::from(half)
    });
    high << 32 | low
}

#[inline(always)]
pub(crate) fn sync_lanes(lanes: u64) {
    // SAFETY: all of `lanes` call.
    unsafe { asm!("bar.warp.sync {};", in(reg32) lanes as u32, options(nostack)) }
}

/// Stores the low `bytes`, 4 or 8, of `value`, never merged with another store.
#[inline(always)]
pub(crate) unsafe fn store_mmio(to: *mut u8, value: u64, bytes: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match bytes {
            4 => {
                on_global!(to, ["st.mmio.relaxed.sys.global.u32 [%at], {}"], in(reg32) value as u32,)
            }
            _ => on_global!(to, ["st.mmio.relaxed.sys.global.u64 [%at], {}"], in(reg64) value,),
        }
    }
}
