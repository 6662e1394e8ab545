//! What the vendors' set-ups have in common.

use std::any::Any;
use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::ptr::null_mut;
use std::sync::Arc;

use libloading::Library;
use oxshmem_verbs::{Candidate, Owned, Port, Transition, check, sys};

use super::{Error, Options};
use crate::{Provider, Rings};

/// How one kind of NIC is set up.
pub(super) struct Vendor {
    pub provider: Provider,
    /// As in the names of features.
    pub name: &'static str,
    /// The vendor's numbers in `ibv_device_attr`.
    pub ids: &'static [u32],
    /// Loads the direct verbs, or says why not.
    pub load: fn() -> Result<(), String>,
    /// Why a port of this vendor will not do, once they are loaded.
    pub objection: fn(&Candidate, &Options) -> Option<String>,
    /// Makes so many pairs for about so many entries.
    pub make: MakePairs,
}

type MakePairs = fn(port: &Arc<Port>, count: usize, depth: u32) -> Result<Vec<Pair>, Error>;

/// Declares `api()`, which loads the first of some files and finds its functions.
macro_rules! direct_verbs {
    ($files:expr, $source:literal; $($field:ident = $symbol:literal: fn($($parameter:ty),*) -> $result:ty;)*) => {
        struct Api {
            $($field: unsafe extern "C" fn($($parameter),*) -> $result,)*
        }

        fn api() -> Result<&'static Api, String> {
            static API: std::sync::LazyLock<Result<Api, String>> = std::sync::LazyLock::new(|| {
                let library = $crate::host::vendor::load(&$files, $source)?;
                let lacks = |symbol| format!("{} lacks {symbol}; one that has it {}", $files[0], $source);
                // SAFETY: the types are those of the vendor's header, and the library stays loaded.
                unsafe { Ok(Api { $($field: *library.get($symbol.as_bytes()).map_err(|_| lacks($symbol))?,)* }) }
            });
            API.as_ref().map_err(Clone::clone)
        }
    };
}
pub(super) use direct_verbs;

/// A library that is never unloaded, since libibverbs keeps pointers into it.
pub(super) fn load(files: &[&str], source: &str) -> Result<ManuallyDrop<Library>, String> {
    // SAFETY: loading a provider only makes it known to libibverbs.
    let library = files.iter().find_map(|&file| unsafe { Library::new(file) }.ok());
    library
        .map(ManuallyDrop::new)
        .ok_or_else(|| format!("cannot load {}, which {source}", files[0]))
}

/// A queue pair and its completion queue. The rings have the host's addresses.
pub(super) struct Pair {
    pub rings: Rings,
    pub pair: Owned<sys::ibv_qp>,
    pub modify: Modify,
    /// What the pair uses, in the order in which it is given back.
    pub _parts: Box<dyn Any>,
}

pub(super) type Modify =
    unsafe extern "C" fn(*mut sys::ibv_qp, *mut sys::ibv_qp_attr, c_int) -> c_int;

/// What every vendor's pair is asked for. Only some entries are signalled, or else mlx5 would
/// scatter results into completions.
pub(super) fn reliable(queue: *mut sys::ibv_cq, cap: sys::ibv_qp_cap) -> sys::ibv_qp_init_attr {
    sys::ibv_qp_init_attr {
        send_cq: queue,
        recv_cq: queue,
        cap: sys::ibv_qp_cap { max_send_sge: 1, ..cap },
        qp_type: sys::ibv_qp_type::IBV_QPT_RC,
        sq_sig_all: 0,
        ..Default::default()
    }
}

impl Pair {
    /// A pair that libibverbs makes, and whose rings `find` gets from the direct verbs.
    pub fn ordinary(
        port: &Arc<Port>,
        depth: u32,
        cap: sys::ibv_qp_cap,
        find: impl FnOnce(*mut sys::ibv_qp, *mut sys::ibv_cq) -> Result<Rings, Error>,
    ) -> Result<Self, Error> {
        // SAFETY: each call gets live objects, and each is given back before those that it uses.
        unsafe {
            // Libraries add one, and round up to a power of two.
            let entries = 2 * depth as c_int - 1;
            let queue = sys::ibv_create_cq(port.context(), entries, null_mut(), null_mut(), 0);
            let queue = Owned::new(port.name(), "ibv_create_cq", queue, sys::ibv_destroy_cq)?;
            let pair = sys::ibv_create_qp(port.domain(), &mut reliable(queue.0, cap));
            let pair = Owned::new(port.name(), "ibv_create_qp", pair, sys::ibv_destroy_qp)?;
            let rings = find(pair.0, queue.0)?;
            let _parts = Box::new((queue, port.clone()));
            Self { rings, pair, modify: sys::ibv_modify_qp, _parts }.within(port, depth)
        }
    }

    /// This pair, with no more under way than `depth`, its send ring and its completion ring allow.
    pub fn within(mut self, port: &Port, depth: u32) -> Result<Self, Error> {
        let rings = &mut self.rings;
        // SAFETY: the pair is live.
        rings.number = unsafe { (*self.pair.0).qp_num };
        rings.depth = depth.min(rings.depth).min(rings.completion_entries.saturating_sub(1));
        require(port, rings.depth >= Rings::LEAST_DEPTH, "rings for 4 entries").map(|()| self)
    }

    pub fn enter(
        &self,
        port: &Port,
        Transition(mut attr, mask): Transition,
    ) -> Result<(), oxshmem_verbs::Error> {
        // SAFETY: the pair is live, and this is its library's call.
        check(port.name(), "ibv_modify_qp", unsafe { (self.modify)(self.pair.0, &mut attr, mask) })
    }
}

/// Refuses rings that the engine's formats do not fit.
pub(super) fn require(port: &Port, holds: bool, what: &str) -> Result<(), Error> {
    let refusal = || Error::Unusable(format!("the library of {} did not make {what}", port.name()));
    holds.then_some(()).ok_or_else(refusal)
}

/// The engine builds 4-byte atomics from these NICs' 8-byte ones, which a processor's store to the
/// other half must not slip into.
pub(super) fn lack_of_global_atomics(port: &Candidate) -> Option<String> {
    let has_them = port.limits().atomic_cap == sys::IBV_ATOMIC_GLOB;
    (!has_them).then(|| "it has no PCIe atomics; enable them in its firmware and the BIOS".into())
}
