//! AMD Pensando, by `ionic_dv.h`. libibverbs makes the queues, and the direct verbs tell where.

use std::ffi::c_int;
use std::sync::Arc;

use oxshmem_verbs::{Port, check, sys};

use super::Error;
use super::vendor::{Pair, Vendor, direct_verbs, lack_of_global_atomics, require};
use crate::{Provider, Rings};

pub(super) const VENDOR: Vendor = Vendor {
    provider: Provider::Ionic,
    name: "ionic",
    ids: &[0x1dd8],
    load: || api().map(drop),
    objection: |port, _| lack_of_global_atomics(port),
    make,
};

direct_verbs! {
    ["libionic.so", "/usr/local/lib/libionic.so", "libionic.so.1"], "comes with AMD's AI NIC software";
    get_ctx = "ionic_dv_get_ctx": fn(*mut Doorbells, *mut sys::ibv_context) -> c_int;
    get_cq = "ionic_dv_get_cq": fn(*mut Ring, *mut sys::ibv_cq, u8) -> c_int;
    get_qp = "ionic_dv_get_qp": fn(*mut [Ring; 2], *mut sys::ibv_qp) -> c_int;
    pipeline_of = "ionic_dv_qp_get_udma_idx": fn(*mut sys::ibv_qp) -> u8;
    set_sqcmb = "ionic_dv_pd_set_sqcmb": fn(*mut sys::ibv_pd, bool, bool, bool) -> c_int;
    set_rqcmb = "ionic_dv_pd_set_rqcmb": fn(*mut sys::ibv_pd, bool, bool, bool) -> c_int;
}

/// `ionic_dv_ctx`. Each type of queue has a register.
#[derive(Default)]
#[repr(C)]
struct Doorbells {
    page: *mut u8,
    registers: *mut u64,
    send_type: u8,
    receive_type: u8,
    completion_type: u8,
}

/// `ionic_dv_queue`.
#[derive(Default)]
#[repr(C)]
struct Ring {
    start: *mut u8,
    bytes: usize,
    doorbell_base: u64,
    mask: u16,
    depth_log2: u8,
    stride_log2: u8,
}

fn make(port: &Arc<Port>, count: usize, depth: u32) -> Result<Vec<Pair>, Error> {
    let (api, name) = (api().map_err(Error::Unusable)?, port.name());
    let mut doorbells = Doorbells::default();
    // SAFETY: the port's objects are live and this library's.
    unsafe {
        check(name, "ionic_dv_get_ctx", (api.get_ctx)(&mut doorbells, port.context()))?;
        // Otherwise the NIC may read a copy of the ring in its own memory, which the library keeps up.
        check(name, "ionic_dv_pd_set_sqcmb", (api.set_sqcmb)(port.domain(), false, false, false))?;
        check(name, "ionic_dv_pd_set_rqcmb", (api.set_rqcmb)(port.domain(), false, false, false))?;
    }
    let find = |pair, queue| {
        let (mut of_pair, mut completions) = (<[Ring; 2]>::default(), Ring::default());
        // SAFETY: as above.
        unsafe {
            check(name, "ionic_dv_get_qp", (api.get_qp)(&mut of_pair, pair))?;
            // The driver deals pairs out to the NIC's pipelines, and a queue has a ring for each.
            let pipeline = (api.pipeline_of)(pair);
            check(name, "ionic_dv_get_cq", (api.get_cq)(&mut completions, queue, pipeline))?;
        }
        let [_, send] = of_pair;
        let strides = (send.stride_log2, completions.stride_log2);
        require(port, strides == (6, 5), "entries of 64 bytes and completions of 32")?;
        Ok(Rings {
            send: send.start,
            send_bytes: (u32::from(send.mask) + 1) * 64,
            depth: send.mask.into(),
            doorbell: doorbells.registers.wrapping_add(doorbells.send_type.into()),
            doorbell_base: send.doorbell_base,
            completions: completions.start,
            completion_entries: u32::from(completions.mask) + 1,
            completion_bytes: 32,
            completion_doorbell: doorbells
                .registers
                .wrapping_add(doorbells.completion_type.into())
                .cast(),
            completion_doorbell_base: completions.doorbell_base,
            ..Default::default()
        })
    };
    // The driver refuses a receive queue without a buffer for each entry, though we never use one.
    let cap = sys::ibv_qp_cap {
        max_send_wr: depth,
        max_recv_sge: 1,
        max_inline_data: 32,
        ..Default::default()
    };
    (0..count).map(|_| Pair::ordinary(port, depth, cap, find)).collect()
}
