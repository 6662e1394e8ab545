//! Reverse offload: the backend for peers that are reached through a network.
//!
//! Each PE has one queue, which packs small operations into [messages](message), one open message
//! for each peer. The target's processor applies them in the order in which they were made. Large
//! transfers use the network's RDMA. A thread that waits drives the network itself; while none
//! does, a proxy thread takes over, and sleeps when there is nothing to do.
//!
//! Without the feature `std` this crate has only what kernels need.
#![cfg_attr(not(feature = "std"), no_std)]

#[cfg(feature = "std")]
mod host;
pub mod message;
#[cfg(feature = "mpi")]
mod mpi;
#[cfg(feature = "ofi")]
mod ofi;
pub mod ring;
#[cfg(feature = "verbs")]
mod verbs;

use core::ffi::c_void;

#[cfg(feature = "std")]
pub use host::{
    Carry, Direction, Endpoint, Error, Event, Flow, HostSpace, Idle, Key, Limits, Lost, Network,
    Relay, Space, Traffic, Transfer, everywhere,
};
#[cfg(feature = "ofi")]
pub use ofi::Ofi;
#[cfg(feature = "verbs")]
pub use {oxshmem_verbs::Wishes, verbs::Verbs};

#[cfg(feature = "mpi")]
pub use self::mpi::Mpi;

/// The space of the host's windows.
pub const HOST_SPACE: u8 = 0;

/// The transport to one space of every PE, through this PE's queue.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Ro {
    queue: *const c_void,
    own_window: *mut u8,
    space: u8,
}

// SAFETY: the queue is made for many threads, and the window is only an address.
unsafe impl Send for Ro {}
// SAFETY: as for `Send`.
unsafe impl Sync for Ro {}
