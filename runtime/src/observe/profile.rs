//! What the feature `profile` has counted.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use oxshmem_core::arch::load_shared;
use oxshmem_core::observe::{CONTEXTS, CallCounts, Kind, Ledger, PeerCounts};

/// Who made a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    /// A host thread, on either heap.
    Host,
    /// A kernel, or a call on a stream.
    Kernel,
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Host { "host" } else { "kernel" })
    }
}

/// The calls on one context.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ContextProfile {
    /// Who made them.
    pub caller: Caller,
    /// The context's [number](crate::Context::number).
    pub number: u32,
    /// Each kind that was called. [`Kind::Waiting`] is the part of the other kinds' time that was
    /// spent waiting for other PEs.
    pub calls: BTreeMap<Kind, CallCounts>,
    /// Each PE that was named or waited for, in the world's numbering.
    pub peers: BTreeMap<usize, PeerCounts>,
}

/// One PE's calls, from [`World::profile`](crate::World::profile). It is shown as a table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Profile {
    /// The PE.
    pub pe: usize,
    /// Each context that has had a call, whether or not it still exists.
    pub contexts: Vec<ContextProfile>,
}

impl Profile {
    /// The context of that number, if it has had a call.
    pub fn context(&self, caller: Caller, number: u32) -> Option<&ContextProfile> {
        self.contexts.iter().find(|context| (context.caller, context.number) == (caller, number))
    }
}

impl ContextProfile {
    /// The ledgers that have had a call, of those at `first`.
    ///
    /// # Safety
    /// `first` is aligned, and is followed by all the ledgers of a world of `n_pes`.
    pub(super) unsafe fn read_all(caller: Caller, first: *const u8, n_pes: u32) -> Vec<Self> {
        let read = |number: u32| {
            // SAFETY: the caller's promise; counts are arrays of words.
            unsafe {
                let ledger = first.add(number as usize * Ledger::bytes(n_pes)).cast::<Ledger>();
                let of_kind = |&kind: &Kind| {
                    let [calls, bytes, time_ns] =
                        load_shared(ledger.cast::<[u64; 3]>().add(kind as usize));
                    (calls > 0).then_some((kind, CallCounts { calls, bytes, time_ns }))
                };
                let of_peer = |pe: usize| {
                    let [calls, bytes_to, bytes_from, time_ns, waited_ns] =
                        load_shared(ledger.add(1).cast::<[u64; 5]>().add(pe));
                    let counts = PeerCounts { calls, bytes_to, bytes_from, time_ns, waited_ns };
                    (counts != PeerCounts::default()).then_some((pe, counts))
                };
                let calls: BTreeMap<_, _> = Kind::ALL.iter().filter_map(of_kind).collect();
                (!calls.is_empty()).then(|| {
                    let peers = (0..n_pes as usize).filter_map(of_peer).collect();
                    Self { caller, number, calls, peers }
                })
            }
        };
        (0..CONTEXTS).filter_map(read).collect()
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = |ns| format!("{:.1?}", Duration::from_nanos(ns));
        if self.contexts.is_empty() {
            writeln!(f, "oxshmem: PE {}: no calls", self.pe)?;
        }
        for ContextProfile { caller, number, calls, peers } in &self.contexts {
            writeln!(f, "oxshmem: PE {}: {caller} calls on context {number}", self.pe)?;
            writeln!(f, "  {:<14} {:>12} {:>16} {:>10}", "call", "calls", "bytes", "time")?;
            for (kind, &CallCounts { calls, bytes, time_ns }) in calls {
                writeln!(f, "  {:<14} {calls:>12} {bytes:>16} {:>10}", kind.name(), time(time_ns))?;
            }
            let mut row = |[peer, calls, to, from, time, waited]: [&dyn fmt::Display; 6]| {
                writeln!(f, "  {peer:<14} {calls:>12} {to:>16} {from:>16} {time:>10} {waited:>10}")
            };
            if !peers.is_empty() {
                row([&"peer", &"calls", &"bytes to", &"bytes from", &"time", &"waited"])?;
            }
            for (pe, &PeerCounts { calls, bytes_to, bytes_from, time_ns, waited_ns }) in peers {
                let pe = format!("PE {pe}");
                row([&pe, &calls, &bytes_to, &bytes_from, &time(time_ns), &time(waited_ns)])?;
            }
        }
        Ok(())
    }
}
