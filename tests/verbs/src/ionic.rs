//! `ionic_dv.h`, with rings of the sizes that rdma-core's `ionic_queue_init` gives.

use std::cell::Cell;

use oxshmem_test_nic::QueueLayout;

use crate::device::{Context, Device, Domain};
use crate::*;

const SQ_QTYPE: u8 = 3;
const CQ_QTYPE: u8 = 5;
/// Where a context's registers start in its page.
const REGISTERS: usize = 0x40;
const CQ_GRACE: u32 = 100;

#[repr(C)]
struct ionic_dv_ctx {
    db_page: *mut u8,
    db_ptr: *mut u64,
    sq_qtype: u8,
    rq_qtype: u8,
    cq_qtype: u8,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct ionic_dv_queue {
    ptr: *mut u8,
    size: usize,
    db_val: u64,
    mask: u16,
    depth_log2: u8,
    stride_log2: u8,
}

#[repr(C)]
struct ionic_dv_qp {
    rq: ionic_dv_queue,
    sq: ionic_dv_queue,
}

struct Ring(#[expect(dead_code, reason = "it owns the memory")] Pages, ionic_dv_queue);

impl Ring {
    fn new(depth: u32, stride: u32, id: u32) -> Outcome<Self> {
        require(depth <= 0xffff)?;
        let stride_log2 = stride.next_power_of_two().ilog2() as u8;
        let depth_log2 = (depth.max(1).ilog2() as u8 + 1).max(12 - stride_log2);
        let (size, mask) = (1 << (depth_log2 + stride_log2), ((1u32 << depth_log2) - 1) as u16);
        let (pages, db_val) = (Pages::new(size), u64::from(id) << 24);
        let known = ionic_dv_queue { ptr: pages.0, size, db_val, mask, depth_log2, stride_log2 };
        Ok(Self(pages, known))
    }
}

/// It has a ring for each of two pipelines.
#[repr(C)]
pub(crate) struct CompletionQueue {
    known: ibv_cq,
    rings: [Ring; 2],
}

#[repr(C)]
pub(crate) struct QueuePair {
    known: ibv_qp,
    send: Ring,
    receive: Ring,
    udma_idx: u8,
}

unsafe fn registers(context: *mut ibv_context) -> *mut u64 {
    unsafe { (*context.cast::<Context>()).doorbells.0.add(REGISTERS).cast() }
}

pub(crate) unsafe fn create_queue(
    context: *mut ibv_context,
    entries: c_int,
) -> Outcome<*mut ibv_cq> {
    let ring = |id| Ring::new(entries as u32 + CQ_GRACE, 32, id);
    let known = ibv_cq { context, ..Default::default() };
    Ok(hand_out(CompletionQueue { known, rings: [ring(40)?, ring(41)?] }, &[context.addr()]))
}

pub(crate) unsafe fn create_pair(
    domain: *mut ibv_pd,
    wanted: &ibv_qp_init_attr,
) -> Outcome<*mut ibv_qp> {
    thread_local!(static NEXT_UDMA: Cell<u8> = const { Cell::new(0) });
    let (cap, udma_idx) = (wanted.cap, NEXT_UDMA.replace(NEXT_UDMA.get() ^ 1));
    require(cap.max_recv_sge > 0)?;
    let entry_bytes = 32 + cap.max_inline_data.max(16 * cap.max_send_sge).max(32);
    let (mut send, receive) =
        (Ring::new(cap.max_send_wr, entry_bytes, 0)?, Ring::new(cap.max_recv_wr, 64, 0)?);
    unsafe {
        let (context, queue) = ((*domain).context, &*wanted.send_cq.cast::<CompletionQueue>());
        assert!(
            !(*domain.cast::<Domain>()).uses_controller_memory[0],
            "the NIC reads another ring"
        );
        let completions = queue.rings[usize::from(udma_idx)].1;
        let layout = QueueLayout {
            send: send.1.ptr,
            send_bytes: send.1.size as u32,
            completions: completions.ptr,
            completion_entries: u32::from(completions.mask) + 1,
            ..Default::default()
        };
        let register = registers(context).add(SQ_QTYPE.into()).addr();
        let qp_num = queues::create(Device::of(context), layout, vec![register]);
        send.1.db_val = u64::from(qp_num) << 24;
        let (known, uses) = (
            ibv_qp { context, qp_num, ..Default::default() },
            [domain.addr(), wanted.send_cq.addr()],
        );
        Ok(hand_out(QueuePair { known, send, receive, udma_idx }, &uses))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ionic_dv_qp_get_udma_idx(pair: *mut QueuePair) -> u8 {
    unsafe { (*pair).udma_idx }
}

export! {
    failable ionic_dv_get_ctx(out: *mut ionic_dv_ctx, context: *mut ibv_context) -> c_int {
        let (db_page, db_ptr) = ((*context.cast::<Context>()).doorbells.0, registers(context));
        *out = ionic_dv_ctx { db_page, db_ptr, sq_qtype: SQ_QTYPE, rq_qtype: 4, cq_qtype: CQ_QTYPE };
        Ok(0)
    }

    failable ionic_dv_get_cq(out: *mut ionic_dv_queue, queue: *mut CompletionQueue, udma_idx: u8) -> c_int {
        *out = (*queue).rings.get(usize::from(udma_idx)).ok_or(EINVAL)?.1;
        Ok(0)
    }

    failable ionic_dv_get_qp(out: *mut ionic_dv_qp, pair: *mut QueuePair) -> c_int {
        *out = ionic_dv_qp { rq: (*pair).receive.1, sq: (*pair).send.1 };
        Ok(0)
    }

    failable ionic_dv_pd_set_sqcmb(domain: *mut Domain, enable: bool, _expdb: bool, _require: bool) -> c_int {
        (*domain).uses_controller_memory[0] = enable;
        Ok(0)
    }

    failable ionic_dv_pd_set_rqcmb(domain: *mut Domain, enable: bool, _expdb: bool, _require: bool) -> c_int {
        (*domain).uses_controller_memory[1] = enable;
        Ok(0)
    }
}
