//! NVIDIA ConnectX, by `mlx5dv.h`. libibverbs makes the queues, and the direct verbs tell where.

use std::ffi::c_int;
use std::sync::Arc;

use oxshmem_verbs::{Candidate, Port, check, sys};

use super::vendor::{Pair, Vendor, direct_verbs, require};
use super::{Error, Options};
use crate::{Provider, Rings};

pub(super) const VENDOR: Vendor = Vendor {
    provider: Provider::Mlx5,
    name: "mlx5",
    ids: &[0x02c9, 0x15b3],
    load: || api().map(drop),
    objection,
    make,
};

direct_verbs! {
    ["libmlx5.so.1"], "comes with rdma-core (`apt-get install ibverbs-providers`)";
    is_supported = "mlx5dv_is_supported": fn(*mut sys::ibv_device) -> bool;
    init_obj = "mlx5dv_init_obj": fn(*mut Objects, u64) -> c_int;
}

const PAIR_AND_QUEUE: u64 = 1 | 2;
const ENTRY_BYTES: u32 = 64;
/// The library makes room for requests as long as a window's bind, and each of ours is one entry.
const ENTRIES_PER_REQUEST: u32 = 4;

#[derive(Default)]
#[repr(C)]
struct WorkQueue {
    start: *mut u8,
    entries: u32,
    stride: u32,
}

/// `mlx5dv_qp`.
#[derive(Default)]
#[repr(C)]
struct PairInfo {
    record: *mut u32,
    send: WorkQueue,
    receive: WorkQueue,
    register: *mut u64,
    register_bytes: u32,
    /// The mask, and the fields that it would ask for.
    optional: [u64; 5],
}

/// `mlx5dv_cq`.
#[derive(Default)]
#[repr(C)]
struct QueueInfo {
    start: *mut u8,
    record: *mut u32,
    entries: u32,
    entry_bytes: u32,
    register: *mut u8,
    number: u32,
    mask: u64,
}

/// `mlx5dv_obj`.
#[repr(C)]
struct Objects {
    pair: *mut sys::ibv_qp,
    pair_info: *mut PairInfo,
    queue: *mut sys::ibv_cq,
    queue_info: *mut QueueInfo,
    other_kinds: [usize; 12],
}

fn objection(port: &Candidate, _: &Options) -> Option<String> {
    // SAFETY: the port keeps its device.
    if !unsafe { (api().ok()?.is_supported)(port.raw_device()) } {
        return Some("it is older than ConnectX-4".into());
    }
    (port.limits().atomic_cap == sys::IBV_ATOMIC_NONE).then(|| "it has no atomics".into())
}

fn make(port: &Arc<Port>, count: usize, depth: u32) -> Result<Vec<Pair>, Error> {
    let api = api().map_err(Error::Unusable)?;
    let find = |pair, queue| {
        let (mut of_pair, mut of_queue) = (PairInfo::default(), QueueInfo::default());
        let (pair_info, queue_info) = (&raw mut of_pair, &raw mut of_queue);
        let mut objects = Objects { pair, pair_info, queue, queue_info, other_kinds: [0; 12] };
        // SAFETY: both objects are live and this library's.
        check(port.name(), "mlx5dv_init_obj", unsafe {
            (api.init_obj)(&mut objects, PAIR_AND_QUEUE)
        })?;
        let WorkQueue { start, entries, stride } = of_pair.send;
        require(port, stride == ENTRY_BYTES && entries.is_power_of_two(), "entries of 64 bytes")?;
        Ok(Rings {
            send: start,
            send_bytes: entries * stride,
            depth: entries,
            doorbell: of_pair.register,
            record: of_pair.record.wrapping_add(1),
            completions: of_queue.start,
            completion_entries: of_queue.entries,
            completion_bytes: of_queue.entry_bytes,
            completion_doorbell: of_queue.record.cast(),
            ..Default::default()
        })
    };
    let max_send_wr = depth.div_ceil(ENTRIES_PER_REQUEST);
    let cap = sys::ibv_qp_cap { max_send_wr, max_inline_data: 28, ..Default::default() };
    (0..count).map(|_| Pair::ordinary(port, depth, cap, find)).collect()
}
