//! The checks of `debug-device`. The host's interfaces make their own, in every build.

use oxshmem_arch::{Group, fence_sequential, load_shared};

use super::call::Span;
use super::{Call, Event, Lane, Plain, Stage};
use crate::{Cause, Fault, Result, Transport, Watch};

/// The stage of a refusal, and the PE, the offset and the bytes that it names.
type Objection = (Stage, u32, usize, usize);

impl Span {
    #[inline(always)]
    fn objection(self, [heap, registered]: [[u64; 2]; 2]) -> Option<Objection> {
        let Self { offset, bytes, align } = self;
        let lies_in = |[start, end]: [u64; 2]| {
            (start..end).contains(&(offset as u64)) && bytes as u64 <= end - offset as u64
        };
        if bytes == 0 {
            None
        } else if !(lies_in(heap) || lies_in(registered)) {
            Some((Stage::NotSymmetric, 0, offset, bytes))
        } else {
            (offset & (align - 1) != 0).then_some((Stage::Misaligned, 0, offset, align))
        }
    }
}

#[inline(always)]
fn below(stage: Stage, number: u32, limit: u32) -> Option<Objection> {
    (number >= limit).then_some((stage, number, 0, limit as usize))
}

impl<T: Transport> Plain<T> {
    /// Ends the job if the recorder wants checks, and `call` names a PE or memory that it may not.
    /// The lanes of a group have equal arguments, so they agree without a word.
    #[inline(always)]
    pub fn check(&self, group: impl Group, call: Call) -> Result<()> {
        if !self.watch.probe().wants().checks() {
            return Ok(());
        }
        self.watch.check_call(Lane::of(group), &call, self.n_pes())
    }
}

impl Watch {
    #[cfg_attr(unix, inline(never))]
    #[cfg_attr(not(unix), inline(always))]
    fn check_call(&self, lane: Lane, call: &Call, n_pes: u32) -> Result<()> {
        let probe = self.probe();
        // SAFETY: the recorder lives.
        let symmetric = unsafe { load_shared(&raw const (*probe.recorder()).symmetric) };
        let objection = (call.rank.and_then(|(rank, size)| below(Stage::NoSuchRank, rank, size)))
            .or(call.peer.and_then(|pe| below(Stage::NoSuchPe, pe, n_pes)))
            .or(call.first.objection(symmetric))
            .or(call.second.objection(symmetric));
        let Some((stage, pe, offset, bytes)) = objection else { return Ok(()) };
        let (offset, bytes) = (offset as u64, bytes as u64);
        probe.log_refusal(Event { pe, offset, bytes, ..probe.event(lane, stage, call) });
        let fault = Fault::new(Cause::BadArgument, self.my_pe(), call.kind as i32);
        let fault = self.board().abort(fault);
        // The host finds both, even if the caller traps next.
        fence_sequential();
        Err(fault)
    }
}
