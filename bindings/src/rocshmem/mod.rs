//! The host side of `rocshmem.hpp`.
//!
//! It shares its world with `shmem.h`, and adds a GPU if there is one. A call works on whichever
//! heap its address is in.

mod collective;
mod context;
mod memory;
mod module;
mod mpi;
mod rma;
mod session;
mod setup;
mod stream;
mod team;
mod wait;

#[allow(unused_unsafe, reason = "all functions have one form")]
mod exports {
    use oxshmem_abi::{ContextHandle, TeamHandle};
    use oxshmem_core::{bf16, f16};

    use super::wait::deadline;
    use super::*;
    use crate::call::Call;

    include!(concat!(env!("OUT_DIR"), "/rocshmem.rs"));
}
