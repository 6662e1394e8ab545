//! Which calls may need the network.
//!
//! Each entry point that can is compiled twice: for mapped PEs, to be inlined, and over the route that
//! has the network, as a real function. The header picks one by these tests. A job of one node makes
//! only the first, which reads one constant.

use oxshmem_kernels::observe::CHECKS;
use oxshmem_kernels::{Sym, Transport};

use crate::{ContextHandle, State, TeamHandle};

/// What a job's network carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Network {
    /// The job has none.
    Absent,
    /// All operations on PEs that are not mapped.
    Unmapped,
    /// Those, and every atomic.
    UnmappedAndAtomics,
}

/// Whether the job has a network.
#[inline(always)]
pub fn job(state: &State) -> i32 {
    (state.network != Network::Absent).into()
}

/// Whether every atomic and signal needs the network, whatever its target.
#[inline(always)]
pub fn atomics<R>(state: &State<R>) -> i32 {
    (cfg!(feature = "gda") && state.network == Network::UnmappedAndAtomics).into()
}

/// Whether the `pe` of `context` is not mapped.
#[inline(always)]
pub fn pe(state: &State, context: ContextHandle, pe: i32) -> i32 {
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
    unsafe { state.team(team) }.is_some_and(|team| team.spans_nodes()).into()
}
