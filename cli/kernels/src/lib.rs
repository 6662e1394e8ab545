//! The kernels of `oxshmem bench`. Each runs one case in a loop.
#![no_std]
#![cfg_attr(not(unix), feature(abi_gpu_kernel))]

use oxshmem_kernels::Sym;

#[cfg(not(unix))]
mod kernels;

/// What every kernel takes after its `Device`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Batch {
    /// Where data goes.
    pub dest: Sym<u8>,
    /// Where it comes from.
    pub source: Sym<u8>,
    /// A signal or counter, which starts as zero.
    pub word: Sym<u64>,
    /// Where messages go.
    pub slot: Sym<u64>,
    /// Their flags count up from this.
    pub flag_before: u32,
    /// The size of one operation.
    pub bytes: usize,
    /// How many to do.
    pub iterations: u64,
}

/// Which of 64 words a store goes to, so that no compiler can merge stores. The last goes to the first.
#[inline(always)]
pub fn slot(iterations: u64, iteration: u64) -> usize {
    (iterations - iteration) as usize % 64
}
