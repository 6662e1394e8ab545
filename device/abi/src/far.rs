//! Which calls may need the network.
//!
//! Each entry point that can is compiled twice: for mapped PEs, to be inlined, and over the route that
//! has the network, as a real function. The header picks one by these tests, which read only constants
//! in a job of one node, so a compiler can lift them out of loops.

use oxshmem_kernels::observe::CHECKS;
use oxshmem_kernels::{PeSet, Sym, Transport};

use crate::{ContextHandle, State, TeamHandle};

/// The PEs that inlined code reaches.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Near {
    first: u32,
    count: u32,
    /// Not zero if the job has a network.
    has_network: u32,
    /// Not zero if atomics on these PEs need it too.
    nic_has_atomics: u32,
}

impl Near {
    /// For a job that has no network.
    pub const ALL: Self = Self { first: 0, count: u32::MAX, has_network: 0, nic_has_atomics: 0 };

    /// For `my_pe`, which maps the PEs of `mapped`. Only a run of consecutive PEs counts.
    pub fn only(mapped: PeSet, my_pe: u32) -> Self {
        let (first, count) = (mapped.pe(0), mapped.size());
        let is_run = mapped.pe(count - 1).wrapping_sub(first) == count - 1;
        let (first, count) = if is_run { (first, count) } else { (my_pe, 1) };
        Self { first, count, has_network: 1, nic_has_atomics: 0 }
    }

    /// The same PEs, in a job in which every atomic goes through a NIC.
    #[must_use]
    pub fn without_atomics(self) -> Self {
        Self { has_network: 1, nic_has_atomics: 1, ..self }
    }

    /// Whether the job has a network.
    #[inline(always)]
    pub fn has_network(self) -> bool {
        self.has_network != 0
    }

    #[inline(always)]
    fn has(self, pe: u32) -> bool {
        pe.wrapping_sub(self.first) < self.count
    }
}

/// Whether the job has a network.
#[inline(always)]
pub fn job(state: &State) -> i32 {
    state.near.has_network().into()
}

/// Whether every atomic and signal needs the network, whatever its target.
#[inline(always)]
pub fn atomics<R>(state: &State<R>) -> i32 {
    (cfg!(feature = "gda") && state.near.nic_has_atomics != 0).into()
}

/// Whether the `pe` of `context` may not be mapped.
#[inline(always)]
pub fn pe(state: &State, context: ContextHandle, pe: i32) -> i32 {
    (!state.near.has(context.world_pe(pe))).into()
}

/// Whether the `pe` of `context` is not mapped. It reads a table, so it comes after [`pe`].
#[inline(always)]
pub fn window(state: &State, context: ContextHandle, pe: i32) -> i32 {
    state.is_unmapped(context, pe).into()
}

impl<R: Transport> State<R> {
    #[inline(always)]
    pub(crate) fn is_unmapped(&self, context: ContextHandle, pe: i32) -> bool {
        // Under debug-device a wrong number is the call's to report, and must not index the table.
        let pe = context.world_pe(pe);
        let window = || self.device.direct(Sym::<u8>::at_offset(0), pe);
        (!CHECKS || pe < self.device.n_pes()) && window().is_none_or(<*mut u8>::is_null)
    }
}

/// Whether the members of `team` have a network between them.
#[inline(always)]
pub unsafe fn team(state: &State, team: TeamHandle) -> i32 {
    // SAFETY: the caller's promise.
    let spans_nodes = || unsafe { state.team(team) }.is_some_and(|team| team.spans_nodes());
    (state.near.has_network() && spans_nodes()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_pes_that_are_surely_mapped_are_near() {
        let near = |start, stride, me| {
            let near = Near::only(PeSet::world(9).subset(start, stride, 3).unwrap(), me);
            Vec::from_iter((0..9).filter(|&pe| near.has(pe)))
        };
        assert_eq!(near(3, 1, 4), [3, 4, 5]);
        assert_eq!(near(1, 3, 4), [4]);
        assert!((0..9).all(|pe| Near::ALL.has(pe)));
    }

    extern crate std;
    use std::vec::Vec;
}
