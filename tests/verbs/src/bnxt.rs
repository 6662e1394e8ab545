//! `bnxt_re_dv.h`, with rings laid out as rdma-core lays out those with entries of variable size.

use std::ffi::c_void;

use oxshmem_test_nic::QueueLayout;

use crate::device::Device;
use crate::*;

const CQE_SIZE: u32 = 32;
const OBJ_CQ: u64 = 1 << 1;
/// The handles and the mask that must come back as they were given out.
const CQ_HANDLE: u64 = 0xc0_ffee;
const QP_HANDLE: u64 = 0xfeed;
const COMP_MASK: u64 = 0x10;

#[repr(C)]
struct bnxt_re_dv_cq {
    cqn: u32,
    cqe_size: u32,
    comp_mask: u64,
}

#[repr(C)]
struct bnxt_re_dv_obj {
    qp: [*mut c_void; 2],
    cq_in: *mut CompletionQueue,
    cq_out: *mut bnxt_re_dv_cq,
}

#[repr(C)]
struct bnxt_re_dv_db_region_attr {
    handle: u32,
    dpi: u32,
    umdbr: u64,
    dbr: *mut u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct bnxt_re_dv_umem_reg_attr {
    addr: *mut u8,
    size: usize,
    access_flags: u32,
    pgsz_bitmap: u64,
    comp_mask: u64,
    dmabuf_fd: c_int,
}

#[repr(C)]
struct bnxt_re_dv_cq_init_attr {
    cq_handle: u64,
    umem_handle: *mut bnxt_re_dv_umem_reg_attr,
    cq_umem_offset: u64,
    ncqe: u32,
}

#[repr(C)]
struct bnxt_re_dv_cq_attr {
    ncqe: u32,
    cqe_size: u32,
}

#[repr(C)]
struct bnxt_re_dv_qp_init_attr {
    qp_type: u32,
    max_send_wr: u32,
    max_recv_wr: u32,
    max_send_sge: u32,
    max_recv_sge: u32,
    max_inline_data: u32,
    send_cq: *mut CompletionQueue,
    recv_cq: *mut CompletionQueue,
    srq: *mut c_void,
    qp_handle: u64,
    dbr_handle: *mut bnxt_re_dv_db_region_attr,
    sq_umem_handle: *mut bnxt_re_dv_umem_reg_attr,
    sq_umem_offset: u64,
    sq_len: u32,
    sq_slots: u32,
    rq_umem_handle: *mut bnxt_re_dv_umem_reg_attr,
    rq_umem_offset: u64,
    sq_wqe_sz: u32,
    sq_psn_sz: u32,
    sq_npsn: u32,
    rq_len: u32,
    rq_slots: u32,
    rq_wqe_sz: u32,
    comp_mask: u64,
}

#[derive(Default)]
#[repr(C)]
struct bnxt_re_dv_qp_mem_info {
    qp_handle: u64,
    sq_va: u64,
    sq_len: u32,
    sq_slots: u32,
    sq_wqe_sz: u32,
    sq_psn_sz: u32,
    sq_npsn: u32,
    rq_va: u64,
    rq_len: u32,
    rq_slots: u32,
    rq_wqe_sz: u32,
    comp_mask: u64,
}

#[repr(C)]
struct CompletionQueue {
    known: ibv_cq,
    ring: *mut u8,
    entries: u32,
}

#[repr(C)]
struct DoorbellRegion(bnxt_re_dv_db_region_attr, Pages);

fn sizes(max_send_wr: u32) -> bnxt_re_dv_qp_mem_info {
    let sq_slots = ((max_send_wr + 1) * 4).next_multiple_of(256);
    let sq_npsn = (sq_slots / 2).next_power_of_two();
    bnxt_re_dv_qp_mem_info {
        qp_handle: QP_HANDLE,
        sq_len: sq_slots * 16 + sq_npsn * 8,
        sq_slots,
        sq_wqe_sz: 64,
        sq_psn_sz: 8,
        sq_npsn,
        rq_len: 4096,
        rq_slots: 128,
        rq_wqe_sz: 48,
        comp_mask: COMP_MASK,
        ..Default::default()
    }
}

/// The `len` bytes at `offset` of registered memory.
unsafe fn within(umem: *mut bnxt_re_dv_umem_reg_attr, offset: u64, len: u32) -> Outcome<*mut u8> {
    let umem = unsafe { umem.as_ref() }.ok_or(EINVAL)?;
    require(offset as usize + len as usize <= umem.size)
        .map(|()| umem.addr.wrapping_add(offset as usize))
}

export! {
    failable bnxt_re_dv_alloc_db_region(context: *mut ibv_context) -> *mut DoorbellRegion {
        let page = Pages::new(4096);
        let known = bnxt_re_dv_db_region_attr { handle: 1, dpi: 2, umdbr: 3, dbr: page.0.cast() };
        Ok(hand_out(DoorbellRegion(known, page), &[context.addr()]))
    }

    sure bnxt_re_dv_free_db_region(_context: *mut ibv_context, region: *mut DoorbellRegion) -> c_int {
        take_back::<DoorbellRegion, _>(region)
    }

    failable bnxt_re_dv_umem_reg(context: *mut ibv_context, wanted: *mut bnxt_re_dv_umem_reg_attr) -> *mut c_void {
        let wanted = *wanted;
        require(wanted.addr.addr().is_multiple_of(4096) && wanted.size > 0)?;
        require(wanted.access_flags == 1 && wanted.comp_mask == 0)?;
        Ok(hand_out(wanted, &[context.addr()]))
    }

    sure bnxt_re_dv_umem_dereg(umem: *mut c_void) -> c_int { take_back::<bnxt_re_dv_umem_reg_attr, _>(umem) }

    failable bnxt_re_dv_cq_mem_alloc(_context: *mut ibv_context, entries: c_int, out: *mut bnxt_re_dv_cq_attr) -> *mut c_void {
        *out = bnxt_re_dv_cq_attr { ncqe: (entries as u32 + 1).next_power_of_two(), cqe_size: CQE_SIZE };
        Ok(CQ_HANDLE as _)
    }

    failable bnxt_re_dv_create_cq(context: *mut ibv_context, wanted: *mut bnxt_re_dv_cq_init_attr) -> *mut ibv_cq {
        let wanted = &*wanted;
        require(wanted.cq_handle == CQ_HANDLE)?;
        let ring = within(wanted.umem_handle, wanted.cq_umem_offset, wanted.ncqe * CQE_SIZE)?;
        let known = ibv_cq { context, ..Default::default() };
        Ok(hand_out(CompletionQueue { known, ring, entries: wanted.ncqe }, &[wanted.umem_handle.addr()]))
    }

    sure bnxt_re_dv_destroy_cq(queue: *mut ibv_cq) -> c_int { take_back::<CompletionQueue, _>(queue) }

    failable bnxt_re_dv_init_obj(objects: *mut bnxt_re_dv_obj, kinds: u64) -> c_int {
        require(kinds == OBJ_CQ && (*(*objects).cq_in).entries > 0)?;
        *(*objects).cq_out = bnxt_re_dv_cq { cqn: 40, cqe_size: CQE_SIZE, comp_mask: 0 };
        Ok(0)
    }

    failable bnxt_re_dv_qp_mem_alloc(_domain: *mut ibv_pd, wanted: *mut ibv_qp_init_attr, out: *mut bnxt_re_dv_qp_mem_info) -> c_int {
        require((*wanted).cap.max_send_sge == 1 && (*wanted).cap.max_inline_data <= 32)?;
        *out = sizes((*wanted).cap.max_send_wr);
        Ok(0)
    }

    failable bnxt_re_dv_create_qp(domain: *mut ibv_pd, wanted: *mut bnxt_re_dv_qp_init_attr) -> *mut ibv_qp {
        let (context, it) = ((*domain).context, &*wanted);
        let given = sizes(it.max_send_wr);
        require(it.qp_type == ibv_qp_type::IBV_QPT_RC && it.srq.is_null() && it.max_inline_data >= 16)?;
        require((it.qp_handle, it.comp_mask) == (QP_HANDLE, COMP_MASK))?;
        require(
            [it.sq_len, it.sq_slots, it.sq_wqe_sz, it.sq_psn_sz, it.sq_npsn, it.rq_len, it.rq_slots, it.rq_wqe_sz]
                == [given.sq_len, given.sq_slots, given.sq_wqe_sz, given.sq_psn_sz, given.sq_npsn, given.rq_len, given.rq_slots, given.rq_wqe_sz],
        )?;
        within(it.rq_umem_handle, it.rq_umem_offset, it.rq_len)?;
        let send = within(it.sq_umem_handle, it.sq_umem_offset, it.sq_len)?;
        let layout = QueueLayout {
            send,
            send_bytes: it.sq_slots * 16,
            completions: (*it.send_cq).ring,
            completion_entries: (*it.send_cq).entries,
            msn_table: send.add(it.sq_slots as usize * 16).cast(),
            msn_entries: it.sq_npsn,
            ..Default::default()
        };
        let qp_num = queues::create(Device::of(context), layout, vec![(*it.dbr_handle).dbr.addr()]);
        let uses = [domain.addr(), it.send_cq.addr(), it.recv_cq.addr(), it.dbr_handle.addr(), it.sq_umem_handle.addr(), it.rq_umem_handle.addr()];
        Ok(hand_out(ibv_qp { context, qp_num, ..Default::default() }, &uses))
    }

    failable bnxt_re_dv_modify_qp(pair: *mut ibv_qp, attr: *mut ibv_qp_attr, mask: c_int, kind: u32, value: u32) -> c_int {
        require((kind, value) == (0, 0)).and_then(|()| queues::modify(pair, &*attr, mask))
    }

    sure bnxt_re_dv_destroy_qp(pair: *mut ibv_qp) -> c_int {
        queues::destroy(pair);
        take_back::<ibv_qp, _>(pair)
    }
}
