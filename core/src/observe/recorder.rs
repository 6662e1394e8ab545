//! The memory that calls are counted in. It is near the callers: on the GPU, for kernels.

use core::ptr::NonNull;

use oxshmem_arch::{Atomic, AtomicOp, Order, Word};

use super::{CHECKS, COUNTS, Call, IS_ON, Kind, LOGS, Log, Sink};

/// The number of ledgers. Contexts with higher numbers share the last.
pub const CONTEXTS: u32 = Recorder::ALIGN as u32;

/// What a [`Recorder`] is to be told. The callers' build must have the feature too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Wants(u32);

macro_rules! wants {
    ($($bit:literal $with:ident $name:ident if $is_built:ident: $doc:literal;)*) => {
        impl Wants {$(
            #[doc = concat!("With ", $doc, ", if `wanted`.")]
            #[must_use]
            pub const fn $with(self, wanted: bool) -> Self {
                Self(self.0 | (wanted as u32) << $bit)
            }

            #[doc = concat!("Whether it has ", $doc, ".")]
            #[inline(always)]
            pub const fn $name(self) -> bool {
                $is_built && self.0 >> $bit & 1 != 0
            }
        )*}
    };
}

wants! {
    0 with_counts counts if COUNTS: "counts in the ledgers";
    1 with_entries entries if LOGS: "an event at the start of each call";
    2 with_returns returns if LOGS: "an event at the end of each call and long wait";
    3 with_checks checks if CHECKS: "checks of arguments";
}

/// The totals of one kind of call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct CallCounts {
    /// How many have returned. A group's call is one.
    pub calls: u64,
    /// What they moved. For a collective it is the size of this PE's source.
    pub bytes: u64,
    /// How long they took.
    pub time_ns: u64,
}

/// The totals of the calls that named one PE.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct PeerCounts {
    /// How many have returned.
    pub calls: u64,
    /// What they sent there.
    pub bytes_to: u64,
    /// What they fetched from there.
    pub bytes_from: u64,
    /// How long they took.
    pub time_ns: u64,
    /// How long collectives have waited for that PE.
    pub waited_ns: u64,
}

/// One context's totals. A [`PeerCounts`] for each PE follows it.
#[repr(C)]
pub struct Ledger {
    /// By the code of the [`Kind`].
    pub calls: [CallCounts; Kind::ALL.len()],
}

impl Ledger {
    /// The size of one in a world of `n_pes`, with its peers.
    pub const fn bytes(n_pes: u32) -> usize {
        size_of::<Self>() + n_pes as usize * size_of::<PeerCounts>()
    }
}

/// Says what to do with calls. If it wants counts, [`CONTEXTS`] zeroed [`Ledger`]s follow it.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Recorder {
    /// What it is to be told.
    pub wants: Wants,
    /// The number of PEs in the world.
    pub n_pes: u32,
    /// The start and the end of the offsets that the heap has handed out, and of those of registered
    /// buffers.
    pub symmetric: [[u64; 2]; 2],
    /// Where events go, unless there is a sink.
    pub log: Log,
    /// What a host thread gives its events to, at once.
    pub sink: Option<NonNull<dyn Sink>>,
}

impl Recorder {
    /// What its address must be a multiple of.
    pub const ALIGN: usize = 1024;

    /// Its size, with its ledgers.
    pub const fn bytes(&self) -> usize {
        let ledgers = if self.wants.counts() { CONTEXTS as usize } else { 0 };
        size_of::<Self>() + ledgers * Ledger::bytes(self.n_pes)
    }
}

/// The address of a [`Recorder`] or null, with the number of a context in its low bits.
#[derive(Clone, Copy, Debug, Default)]
#[repr(transparent)]
pub struct Probe(*mut Recorder);

// SAFETY: the parts of a recorder that change are only accessed atomically, and a sink is `Sync`.
unsafe impl Send for Probe {}
// SAFETY: as for `Send`.
unsafe impl Sync for Probe {}

impl Probe {
    /// The probe of the default context.
    ///
    /// # Safety
    /// `recorder` is aligned to [`Recorder::ALIGN`]. It and all that it names are as the callers see
    /// them, and outlive their calls.
    pub const unsafe fn new(recorder: *mut Recorder) -> Self {
        Self(recorder)
    }

    /// The recorder, or null.
    #[inline(always)]
    pub fn recorder(self) -> *mut Recorder {
        self.0.map_addr(|address| address & !(Recorder::ALIGN - 1))
    }

    #[inline(always)]
    pub(super) fn context(self) -> usize {
        self.0.addr() % Recorder::ALIGN
    }

    #[inline(always)]
    pub(super) fn numbered(self, context: u32) -> Self {
        Self(self.recorder().wrapping_byte_add(context.min(CONTEXTS - 1) as usize))
    }

    #[inline(always)]
    pub(super) fn wants(self) -> Wants {
        if !IS_ON || self.recorder().is_null() {
            return Wants::default();
        }
        // SAFETY: the recorder lives.
        Wants(unsafe { Word::load(&raw const (*self.recorder()).wants.0, Order::Relaxed) })
    }

    /// Adds `call` to the ledger, which the recorder has. The groups of a crew make one call
    /// together, for which the first stands; only in a transfer has each its own bytes.
    #[inline(always)]
    pub(super) fn count(self, call: &Call, is_first: bool, took_ns: u64) {
        // SAFETY: the recorder and its ledgers live, and the peer is checked.
        unsafe {
            let add = |total: *mut u64, amount: u64| {
                if amount != 0 {
                    Atomic::post(total, AtomicOp::Add(amount));
                }
            };
            let n_pes = u32::load(&raw const (*self.recorder()).n_pes, Order::Relaxed);
            let ledger = self.recorder().add(1).byte_add(self.context() * Ledger::bytes(n_pes));
            let totals = ledger.cast::<CallCounts>().add(call.kind as usize);
            let (calls, time_ns) = if is_first { (1, took_ns) } else { (0, 0) };
            let bytes = if is_first || call.peer.is_some() { call.bytes as u64 } else { 0 };
            add(&raw mut (*totals).calls, calls);
            add(&raw mut (*totals).bytes, bytes);
            add(&raw mut (*totals).time_ns, time_ns);
            let Some(pe) = call.peer.filter(|&pe| pe < n_pes) else { return };
            let peer = ledger.cast::<Ledger>().add(1).cast::<PeerCounts>().add(pe as usize);
            if call.kind == Kind::Waiting {
                return add(&raw mut (*peer).waited_ns, time_ns);
            }
            add(&raw mut (*peer).calls, calls);
            add(&raw mut (*peer).time_ns, time_ns);
            match call.kind.fetches() {
                true => add(&raw mut (*peer).bytes_from, bytes),
                false => add(&raw mut (*peer).bytes_to, bytes),
            }
        }
    }
}
