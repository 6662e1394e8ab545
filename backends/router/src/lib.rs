//! The transport that picks a backend for each peer: loads and stores for those that are mapped,
//! and another transport, out of line, for the rest.
#![no_std]

mod routed;

use core::borrow::Borrow;

use oxshmem_core::{PeSet, Transport};
use oxshmem_ipc::Ipc;
pub use routed::{Routed, Routes, out_of_line};

/// The host's transport: the mapped PEs, and `Far`, which reaches the others.
///
/// Atomics on a mapped PE are the caller's own, so `Far` must have the owner's processor apply them,
/// unless it [carries them all](Transport::carries_all_atomics).
pub type Router<Far> = Routed<HostRoutes<Far>>;

/// The routes of a [`Router`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct HostRoutes<Far> {
    /// Reaches the mapped PEs by their ranks in `mapped`.
    near: Ipc,
    /// The mapped PEs are `first..first + consecutive`, unless that is empty.
    first: u32,
    consecutive: u32,
    mapped: PeSet,
    /// Zero if `far` has no PE to reach.
    node_size: u32,
    far_has_atomics: bool,
    far: Far,
}

impl<Far: Transport> Router<Far> {
    /// A router in which `near` reaches the members of `mapped` by their ranks in it. `far` comes
    /// with the job's [`Transport::node_size`], and is never used if that is `None`.
    pub fn new(near: Ipc, mapped: PeSet, far: Far, node_size: Option<u32>) -> Self {
        let (first, size) = (mapped.pe(0), mapped.size());
        let consecutive =
            if mapped.pe(size - 1).wrapping_sub(first) == size - 1 { size } else { 0 };
        Self(HostRoutes {
            near,
            first,
            consecutive,
            mapped,
            node_size: node_size.unwrap_or(0),
            far_has_atomics: node_size.is_some() && far.carries_all_atomics(),
            far,
        })
    }
}

// SAFETY: no field changes, and `Router` states what it asks of `Far`.
unsafe impl<Far: Transport> Routes for HostRoutes<Far> {
    type Near = Ipc;
    type Far = Far;

    #[inline(always)]
    fn near(&self) -> &Ipc {
        &self.near
    }

    #[inline(always)]
    fn near_rank(&self, pe: u32) -> Option<u32> {
        Some(pe.wrapping_sub(self.first)).filter(|&rank| rank < self.consecutive)
    }

    /// Launchers may deal PEs out to the nodes in turn.
    #[inline(always)]
    fn scattered_rank(&self, pe: u32) -> Option<u32> {
        if self.consecutive == 0 { self.mapped.rank_of(pe) } else { None }
    }

    #[inline(always)]
    fn has_far(&self) -> bool {
        self.node_size != 0
    }

    #[inline(always)]
    fn far_has_atomics(&self) -> bool {
        self.far_has_atomics
    }

    #[inline(always)]
    fn far(&self) -> impl Borrow<Far> {
        &self.far
    }

    #[inline(always)]
    fn node_size(&self) -> Option<u32> {
        self.has_far().then_some(self.node_size)
    }
}
