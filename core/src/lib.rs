//! OpenSHMEM's operations, written once for CPUs and GPUs.
//!
//! A backend implements [`Transport`], a narrow trait on bytes. A [`Context`] wraps one and adds
//! types, signals, waits and locks; with a [`Team`] it adds collectives.
//!
//! # Groups
//! Operations that take a [`Group`] are called by all its lanes with equal arguments, cover every
//! lane's earlier stores, and succeed or fail for all lanes alike. The others are called by one
//! thread; [`Context::once`] runs one of those for a whole group.
//!
//! # Safety
//! Nothing is checked here, since this is what kernels call. Every `unsafe` operation asks that:
//! - PE numbers are below [`Context::n_pes`], in the world's numbering, and ranks below the team's size;
//! - each [`Sym`] is aligned, and names symmetric memory of this world for the whole length used;
//! - each pointer is aligned, and valid for the whole length used until the operation is complete;
//! - for a collective, every member of the team calls, at the same scope and with equal arguments
//!   unless its documentation says otherwise, and one group of a PE uses the team at a time.
#![no_std]
#![cfg_attr(not(unix), feature(f16))]
// The one contract that all unsafe operations share is stated above.
#![allow(clippy::missing_safety_doc)]

#[cfg(unix)]
extern crate std;

mod atomic;
mod board;
mod collective;
mod context;
mod element;
mod fault;
mod lock;
mod message;
#[cfg(unix)]
mod narrow;
mod nic_status;
pub mod observe;
mod operation;
mod pe_set;
mod rma;
pub mod stall;
mod sym;
mod team;
mod transport;
mod update;
mod wait;
mod watch;

pub use board::Board;
pub use collective::{Block, Crew, RootDest, Scan, portion};
pub use element::{
    And, Arithmetic, AtomicElement, AtomicInteger, Bitwise, Element, Max, Min, Operator, Or, Prod,
    Scalar, Sum, Xor,
};
pub use fault::{Cause, Fault, Result};
pub use half::{bf16, f16};
pub use message::message_words;
pub use nic_status::NicStatus;
pub use operation::Operation;
pub use oxshmem_arch::{self as arch, Atomic, AtomicOp, Group, Thread};
pub use pe_set::{MAX_PES, PeSet};
pub use rma::{Signal, SignalOp, Strides};
pub use stall::Awaited;
pub use sym::Sym;
pub use team::{ADOPTED_SETS, ChannelLayout, Channels, MAX_TEAMS, SplitError, Team};
pub use transport::{Completion, Transport};
pub use update::Update;
pub use wait::{Cmp, Operand, WaitSet};
pub use watch::Watch;

cfg_select! {
    any(
        feature = "profile",
        feature = "debug-trace-host",
        feature = "debug-trace-device",
        feature = "debug-device"
    ) => { pub use observe::Observed as Context; }
    _ => { pub use context::Context; }
}
