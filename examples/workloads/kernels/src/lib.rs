//! The kernels of the GPU workloads, and what their hosts must know of them. A kernel whose job has
//! failed returns, and the host gets the error.
#![no_std]
#![cfg_attr(not(unix), feature(abi_gpu_kernel))]

pub mod jacobi;
pub mod moe;
