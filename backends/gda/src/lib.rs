//! GDA: the backend in which callers, on the host or in a kernel, write a NIC's work entries, ring
//! its doorbell and poll its completions themselves.
//!
//! A [`Link`] has one reliable [`QueuePair`] to each PE, its own included. One engine, [`Queue`],
//! serves every NIC; a [`Provider`] only has its formats. [`Gda`] builds the transport on that.
//!
//! Without the feature `std` this crate has only what kernels need.
#![cfg_attr(not(feature = "std"), no_std)]
#![cfg_attr(not(all(feature = "bnxt", feature = "ionic", feature = "mlx5")), allow(unused))]

mod atomic;
mod bounce;
mod counter;
mod format;
#[cfg(feature = "std")]
pub mod host;
mod lent;
mod link;
mod post;
mod queue;
mod transfer;
mod transport;
mod work;

pub use link::{Bounce, Link, Parts, Provider, QueuePair, Rings, Segment};
pub use queue::{Debt, Queue};
pub use transport::Gda;
pub use work::{Action, Place, Work};

const _: () =
    assert!(cfg!(target_endian = "little"), "the formats are built from little-endian words");
