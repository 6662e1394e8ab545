//! What HIP and CUDA kernels call: the few entry points that `rocshmem.hpp` spells its names with.
//!
//! They work on bytes and widths. An operator, a comparison or a kind of number is an argument,
//! which is constant in the caller and folds away once the entry point is inlined.
//!
//! # Safety
//! Every operation asks what the operation of `oxshmem-core` that it calls does, and that its
//! [`State`] and handles come from a live world.
#![no_std]
#![allow(clippy::missing_safety_doc, reason = "stated once, above")]
#![allow(clippy::too_many_arguments, reason = "rocSHMEM chose them")]

pub mod code;
pub mod collective;
pub mod context;
pub mod deadline;
pub mod far;
mod handle;
pub mod message;
pub mod rma;
mod state;
pub mod tile;
pub mod wait;

pub use handle::{ContextHandle, TeamHandle};
#[doc(hidden)]
pub use oxshmem_kernels as core;
pub use state::State;

#[cfg(not(unix))]
#[allow(unused_unsafe, reason = "all functions have one form")]
mod exports {
    use oxshmem_kernels::arch::load_constant;
    use oxshmem_kernels::{Thread, Wave, Workgroup, bf16, f16};

    use crate::*;

    include!(concat!(env!("OUT_DIR"), "/exports.rs"));
}
