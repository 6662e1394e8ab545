//! Broadcom Thor 2, by `bnxt_re_dv.h`. The direct verbs say how large the rings must be, and make
//! the queues in memory of ours.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::rc::Rc;
use std::sync::Arc;

use oxshmem_verbs::sys::{self, ibv_context, ibv_cq, ibv_pd, ibv_qp, ibv_qp_attr};
use oxshmem_verbs::{Candidate, Owned, Port, check};

use super::callers::Pages;
use super::vendor::{Pair, Vendor, direct_verbs, lack_of_global_atomics, reliable, require};
use super::{Error, FIRMWARE_OVERRIDE, Options};
use crate::{Provider, Rings};

pub(super) const VENDOR: Vendor = Vendor {
    provider: Provider::Bnxt,
    name: "bnxt",
    ids: &[0x14e4],
    load: || api().map(drop),
    objection,
    make,
};

direct_verbs! {
    ["libbnxt_re.so", "/usr/local/lib/libbnxt_re.so"], "comes with Broadcom's driver, from 233.2.108.0";
    qp_mem_alloc = "bnxt_re_dv_qp_mem_alloc": fn(*mut ibv_pd, *mut sys::ibv_qp_init_attr, *mut PairSizes) -> c_int;
    create_qp = "bnxt_re_dv_create_qp": fn(*mut ibv_pd, *mut NewPair) -> *mut ibv_qp;
    modify_qp = "bnxt_re_dv_modify_qp": fn(*mut ibv_qp, *mut ibv_qp_attr, c_int, u32, u32) -> c_int;
    destroy_qp = "bnxt_re_dv_destroy_qp": fn(*mut ibv_qp) -> c_int;
    cq_mem_alloc = "bnxt_re_dv_cq_mem_alloc": fn(*mut ibv_context, c_int, *mut QueueSizes) -> *mut c_void;
    create_cq = "bnxt_re_dv_create_cq": fn(*mut ibv_context, *mut NewQueue) -> *mut ibv_cq;
    destroy_cq = "bnxt_re_dv_destroy_cq": fn(*mut ibv_cq) -> c_int;
    init_obj = "bnxt_re_dv_init_obj": fn(*mut Objects, u64) -> c_int;
    umem_reg = "bnxt_re_dv_umem_reg": fn(*mut ibv_context, *mut NewMemory) -> *mut c_void;
    umem_dereg = "bnxt_re_dv_umem_dereg": fn(*mut c_void) -> c_int;
    alloc_db_region = "bnxt_re_dv_alloc_db_region": fn(*mut ibv_context) -> *mut DoorbellRegion;
    free_db_region = "bnxt_re_dv_free_db_region": fn(*mut ibv_context, *mut DoorbellRegion) -> c_int;
}

const THOR_2: u32 = 0x1760;
const OLDEST_FIRMWARE: [u32; 4] = [233, 2, 104, 0];
const OBJECT_QUEUE: u64 = 2;
const SLOT_BYTES: u32 = 16;
const SLOTS_PER_ENTRY: u32 = 3;

/// Declares the header's structs, with our names for their fields.
macro_rules! structs {
    ($($(#[$doc:meta])* $name:ident { $($($field:ident),+: $type:ty;)* })*) => {$(
        $(#[$doc])*
        #[derive(Default)]
        #[repr(C)]
        struct $name { $($($field: $type,)+)* }
    )*};
}

structs! {
    /** `bnxt_re_dv_db_region_attr` */ DoorbellRegion { handle, page: u32; bus_address: u64; register: *mut u64; }
    /** `bnxt_re_dv_umem_reg_attr` */ NewMemory { start: *mut u8; bytes: usize; access: u32; page_sizes, mask: u64; dma_buf: c_int; }
    /** `bnxt_re_dv_cq_attr` */ QueueSizes { entries, entry_bytes: u32; }
    /** `bnxt_re_dv_cq_init_attr` */ NewQueue { handle, memory: *mut c_void; offset: u64; entries: u32; }
    /** `bnxt_re_dv_cq` */ QueueInfo { number, entry_bytes: u32; mask: u64; }
    /** `bnxt_re_dv_obj` */ Objects { pair: [usize; 2]; queue: *mut ibv_cq; queue_info: *mut QueueInfo; other_kinds: [usize; 6]; }
    /** `bnxt_re_dv_qp_mem_info` */ PairSizes {
        handle, send_address: u64;
        send_bytes, send_slots, send_entry_bytes, row_bytes, rows: u32;
        receive_address: u64;
        receive_bytes, receive_slots, receive_entry_bytes: u32;
        mask: u64;
    }
    /** `bnxt_re_dv_qp_init_attr` */ NewPair {
        kind: u32;
        cap: sys::ibv_qp_cap;
        send_queue, receive_queue: *mut ibv_cq;
        shared_receives: *mut c_void;
        handle: u64;
        doorbell: *mut DoorbellRegion;
        send_memory: *mut c_void;
        send_offset: u64;
        send_bytes, send_slots: u32;
        receive_memory: *mut c_void;
        receive_offset: u64;
        send_entry_bytes, row_bytes, rows, receive_bytes, receive_slots, receive_entry_bytes: u32;
        mask: u64;
    }
}

fn objection(port: &Candidate, options: &Options) -> Option<String> {
    let (part, firmware) = (port.limits().vendor_part_id, port.firmware());
    let numbers = firmware.split(|letter: char| !letter.is_ascii_digit());
    let version: Vec<u32> = numbers.map_while(|number| number.parse().ok()).collect();
    if part != THOR_2 {
        Some(format!("it is part {part:#x}, not a Thor 2"))
    } else if version[..] < OLDEST_FIRMWARE[..] && !options.accepts_old_firmware {
        let oldest = OLDEST_FIRMWARE.map(|number| number.to_string()).join(".");
        Some(format!("its firmware {firmware} is older than {oldest}; see {FIRMWARE_OVERRIDE}"))
    } else {
        lack_of_global_atomics(port)
    }
}

/// The doorbell page of a link's pairs. A NIC has too few for each pair to have its own.
struct Doorbell {
    api: &'static Api,
    port: Arc<Port>,
    region: *mut DoorbellRegion,
}

impl Drop for Doorbell {
    fn drop(&mut self) {
        // SAFETY: the region is live, and its pairs are gone.
        unsafe { (self.api.free_db_region)(self.port.context(), self.region) };
    }
}

/// A ring that the driver has pinned.
struct Ring {
    memory: Owned<c_void>,
    pages: Pages,
}

/// The call of ordinary verbs has two arguments fewer.
unsafe extern "C" fn modify(pair: *mut ibv_qp, attr: *mut ibv_qp_attr, mask: c_int) -> c_int {
    // SAFETY: the caller passes a pair of this library, which is therefore loaded.
    unsafe { (api().expect("it made the pair").modify_qp)(pair, attr, mask, 0, 0) }
}

impl Doorbell {
    fn ring(&self, bytes: u32) -> Result<Ring, Error> {
        let (pages, Self { api, port, .. }) = (Pages::new(bytes as usize), self);
        let access = sys::ibv_access_flags::IBV_ACCESS_LOCAL_WRITE.0;
        let mut wanted =
            NewMemory { start: pages.start(), bytes: pages.len(), access, ..Default::default() };
        // SAFETY: the pages outlive their registration.
        let memory = unsafe {
            let memory = (api.umem_reg)(port.context(), &mut wanted);
            Owned::new(port.name(), "bnxt_re_dv_umem_reg", memory, api.umem_dereg)
        }?;
        Ok(Ring { memory, pages })
    }

    /// A completion queue, its ring, and the part of [`Rings`] that tells of it.
    fn queue(&self, entries: u32) -> Result<((Owned<ibv_cq>, Ring), Rings), Error> {
        let (Self { api, port, .. }, name) = (self, self.port.name());
        let (mut sizes, mut info) = (QueueSizes::default(), QueueInfo::default());
        // SAFETY: each call gets live objects, and the queue is given back before its ring.
        unsafe {
            let handle = (api.cq_mem_alloc)(port.context(), entries as c_int, &mut sizes);
            check(name, "bnxt_re_dv_cq_mem_alloc", -c_int::from(handle.is_null()))?;
            require(port, sizes.entry_bytes == 32, "completions of 32 bytes")?;
            let ring = self.ring(sizes.entries * sizes.entry_bytes)?;
            let mut wanted =
                NewQueue { handle, memory: ring.memory.0, offset: 0, entries: sizes.entries };
            let queue = (api.create_cq)(port.context(), &mut wanted);
            let queue = Owned::new(name, "bnxt_re_dv_create_cq", queue, api.destroy_cq)?;
            let mut objects =
                Objects { queue: queue.0, queue_info: &raw mut info, ..Default::default() };
            check(name, "bnxt_re_dv_init_obj", (api.init_obj)(&mut objects, OBJECT_QUEUE))?;
            let rings = Rings {
                completions: ring.pages.start(),
                completion_entries: sizes.entries,
                completion_bytes: sizes.entry_bytes,
                completion_number: info.number,
                completion_doorbell: (*self.region).register.cast(),
                ..Default::default()
            };
            Ok(((queue, ring), rings))
        }
    }

    fn pair(self: &Rc<Self>, depth: u32) -> Result<Pair, Error> {
        let (Self { api, port, region }, name) = (&**self, self.port.name());
        let (queue, rings) = self.queue(2 * depth - 1)?;
        let cap = sys::ibv_qp_cap { max_send_wr: depth, max_inline_data: 16, ..Default::default() };
        let (mut asked, mut sizes) = (reliable(queue.0.0, cap), PairSizes::default());
        // SAFETY: the domain is live.
        let status = unsafe { (api.qp_mem_alloc)(port.domain(), &mut asked, &mut sizes) };
        check(name, "bnxt_re_dv_qp_mem_alloc", status)?;
        // The table ends the send ring's memory.
        let (slots_end, table_bytes) =
            (sizes.send_slots * SLOT_BYTES, sizes.rows * sizes.row_bytes);
        let has_table = sizes.row_bytes == 8 && slots_end + table_bytes <= sizes.send_bytes;
        require(port, has_table, "a send ring with an MSN table")?;
        let (send, receive) = (self.ring(sizes.send_bytes)?, self.ring(sizes.receive_bytes)?);
        let mut wanted = NewPair {
            kind: asked.qp_type,
            cap: asked.cap,
            send_queue: asked.send_cq,
            receive_queue: asked.recv_cq,
            shared_receives: null_mut(),
            handle: sizes.handle,
            doorbell: *region,
            send_memory: send.memory.0,
            send_offset: 0,
            send_bytes: sizes.send_bytes,
            send_slots: sizes.send_slots,
            receive_memory: receive.memory.0,
            receive_offset: 0,
            send_entry_bytes: sizes.send_entry_bytes,
            row_bytes: sizes.row_bytes,
            rows: sizes.rows,
            receive_bytes: sizes.receive_bytes,
            receive_slots: sizes.receive_slots,
            receive_entry_bytes: sizes.receive_entry_bytes,
            mask: sizes.mask,
        };
        // SAFETY: the pair is given back before all that it is made of.
        let pair = unsafe {
            let pair = (api.create_qp)(port.domain(), &mut wanted);
            Owned::new(name, "bnxt_re_dv_create_qp", pair, api.destroy_qp)
        }?;
        let rings = Rings {
            send: send.pages.start(),
            send_bytes: slots_end,
            depth: (sizes.send_slots / SLOTS_PER_ENTRY).min(sizes.rows).saturating_sub(1),
            doorbell: rings.completion_doorbell.cast(),
            msn_table: send
                .pages
                .start()
                .wrapping_add((sizes.send_bytes - table_bytes) as usize)
                .cast(),
            msn_entries: sizes.rows,
            ..rings
        };
        let _parts = Box::new((send, receive, queue, self.clone()));
        Pair { rings, pair, modify, _parts }.within(port, depth)
    }
}

fn make(port: &Arc<Port>, count: usize, depth: u32) -> Result<Vec<Pair>, Error> {
    let api = api().map_err(Error::Unusable)?;
    // SAFETY: the context is live and this library's.
    let region = unsafe { (api.alloc_db_region)(port.context()) };
    check(port.name(), "bnxt_re_dv_alloc_db_region", -c_int::from(region.is_null()))?;
    let doorbell = Rc::new(Doorbell { api, port: port.clone(), region });
    (0..count).map(|_| doorbell.pair(depth)).collect()
}
