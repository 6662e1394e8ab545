//! OpenSHMEM for Rust. Processes or threads, called PEs, put, get, signal and do atomics on each
//! other's memory, from host code or from inside a GPU kernel.
//!
//! ```
//! use oxshmem::{Cmp, Sum, World};
//!
//! // `World::init()` joins the job of `oxshmem run -n 4 PROGRAM` instead.
//! World::threads(4, |world| {
//!     let (me, n_pes) = (world.my_pe(), world.n_pes());
//!     let inbox = world.alloc::<u64>(1)?;
//!
//!     world.p(inbox.at(0)?, 100 + me as u64, (me + 1) % n_pes)?;
//!     let received = world.wait_until(inbox.at(0)?, Cmp::Ne, 0)?;
//!     assert_eq!(received, 100 + ((me + n_pes - 1) % n_pes) as u64);
//!
//!     world.team().reduce(Sum, &inbox, &inbox)?;
//!     assert_eq!(inbox.to_vec(), [406]);
//!     world.finalize()
//! })?;
//! # Ok::<(), oxshmem::Error>(())
//! ```
//!
//! | Type | Job |
//! |---|---|
//! | [`World`] | One PE's part in a job; allocates symmetric memory, and is the default context |
//! | [`SymVec`], [`SymSlice`], [`SymCell`] | Symmetric memory: an array that every PE has a copy of |
//! | [`Context`] | Puts, gets, signals, atomics, waits, and their ordering |
//! | [`Team`] | Collectives |
//! | [`Lock`] | Mutual exclusion between PEs |
//! | [`gpu::GpuWorld`] | Symmetric GPU memory, and kernels that communicate |
//!
//! # Why this is safe
//! Peers may write symmetric memory at any time, so safe code never gets a reference to it. It gets
//! copies. Those are made by relaxed atomic accesses, by assembly, or by foreign code that the
//! compiler cannot see into, all of which behave as relaxed atomic accesses to each byte. So a copy
//! that races with a put is defined: it holds some mix of old and new bytes, which is a valid value
//! of any [`Element`]. Signals, waits and barriers are how a program gets the new ones.
//!
//! PE numbers and ranges are checked. A non-blocking transfer borrows its buffer until its
//! [scope](Context::nonblocking) ends. Dropping a value never waits for another PE to make a call.

mod atomic;
#[cfg(feature = "router")]
pub mod backend;
mod collective;
mod company;
mod context;
mod error;
pub mod features;
pub mod gpu;
mod heap;
mod lock;
mod message;
pub mod observe;
pub mod raw;
mod recovery;
mod rma;
mod route;
pub mod settings;
mod startup;
mod statics;
mod symmetric;
mod team;
mod wait;
mod world;

pub use context::Context;
pub use error::{Error, Result};
pub use lock::{Lock, LockGuard};
#[cfg(feature = "mpi")]
pub use oxshmem_bootstrap::mpi;
pub use oxshmem_bootstrap::{Bootstrap, Family};
pub use oxshmem_core::{
    And, Arithmetic, AtomicElement, AtomicInteger, Bitwise, Block, Cause, Cmp, Element, Fault,
    MAX_TEAMS, Max, Min, Operator, Or, Prod, Scalar, Scan, SignalOp, Strides, Sum, Xor, bf16, f16,
    message_words,
};
#[cfg(feature = "ro")]
pub use oxshmem_ro as ro;
pub use recovery::Regrouped;
pub use rma::NonBlocking;
pub use route::survey as backends;
pub use settings::Settings;
pub use startup::UniqueId;
pub use symmetric::{SymCell, SymSlice, SymVec};
pub use team::Team;
pub use wait::Condition;
pub use world::World;
