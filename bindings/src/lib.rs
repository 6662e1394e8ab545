//! `liboxshmem`: OpenSHMEM for C, C++ and Fortran.
//!
//! The exported functions are generated. Each passes its arguments and its name to a body in one of
//! these modules, which checks them and calls the core. A body is unsafe where it relies on a
//! promise that the standard asks of programs and that cannot be checked.
#![allow(clippy::too_many_arguments, reason = "the standard chose them")]

mod active_set;
mod address;
mod atomic;
mod call;
mod collective;
mod context;
mod deadline;
mod ending;
mod fortran;
mod hint;
mod lock;
mod memory;
mod near;
mod number;
mod pool;
mod query;
mod rma;
mod rocshmem;
mod setup;
mod signal;
mod state;
mod team;
mod wait;

#[allow(dead_code, reason = "some matter only to programs")]
mod constants {
    include!(concat!(env!("OUT_DIR"), "/constants.rs"));
}

#[allow(non_snake_case, unused_unsafe, reason = "all functions have one form")]
mod exports {
    use std::ffi::c_char;

    use oxshmem_core::{And, Max, Min, Or, Prod, Sum, Xor};

    use crate::call::Call;
    use crate::context::{ContextHandle, DefaultContext};
    use crate::hint::SessionConfig;
    use crate::number::{Bits128, Complex32, Complex64, LongDouble, Quad};
    use crate::team::{TeamConfig, TeamHandle};
    use crate::*;

    include!(concat!(env!("OUT_DIR"), "/exports.rs"));
}
