//! Queue pairs as the kernel knows them, and the ordinary verbs that make and connect them.

use std::ffi::c_void;

use oxshmem_test_nic::{Queue, QueueLayout, Status};

use crate::device::{BEST_GID_INDEX, Device};
use crate::*;

struct Pair {
    queue: Queue,
    device: &'static Device,
    /// The registers, of which its doorbell is one.
    registers: Vec<usize>,
    state: u32,
    /// What the change to RTR said.
    receiving: ibv_qp_attr,
}

/// By their numbers.
fn pairs() -> MutexGuard<'static, BTreeMap<u32, Pair>> {
    static PAIRS: Mutex<BTreeMap<u32, Pair>> = Mutex::new(BTreeMap::new());
    PAIRS.lock().unwrap()
}

/// Gives the NIC a pair, and returns its number.
pub(crate) unsafe fn create(
    device: &'static Device,
    layout: QueueLayout,
    registers: Vec<usize>,
) -> u32 {
    let queue = unsafe { device.nic.queue(layout) };
    let (number, state) = (queue.number(), ibv_qp_state::IBV_QPS_RESET);
    pairs().insert(number, Pair { queue, device, registers, state, receiving: Default::default() });
    number
}

pub(crate) unsafe fn destroy(pair: *mut ibv_qp) {
    let Pair { queue, registers, .. } = pairs().remove(unsafe { &(*pair).qp_num }).unwrap();
    let traffic = queue.traffic();
    PANEL.requests.fetch_add(traffic.requests as usize, SeqCst);
    PANEL.most_under_way.fetch_max(traffic.most_under_way, SeqCst);
    // Pairs share their register, so the test NIC went by their rings instead.
    let has_rung = registers.iter().any(|&register| unsafe { *(register as *const u64) } != 0);
    assert!(has_rung || traffic.requests == 0, "no doorbell rang");
    assert_eq!(FABRIC.take_violations(), [""; 0]);
}

/// Checks a change of state as the kernel's `ib_modify_qp_is_ok` does, and that it leads somewhere.
pub(crate) unsafe fn modify(pair: *mut ibv_qp, attr: &ibv_qp_attr, mask: c_int) -> Outcome<c_int> {
    use ibv_qp_attr_mask as Mask;
    use ibv_qp_state::*;
    let (mut pairs, number) = (pairs(), unsafe { (*pair).qp_num });
    let needed = match (pairs[&number].state, attr.qp_state) {
        (IBV_QPS_RESET, IBV_QPS_INIT) => {
            require(attr.port_num == 1 && attr.qp_access_flags & 0b1110 == 0b1110)?;
            Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS
        }
        (IBV_QPS_INIT, IBV_QPS_RTR) => {
            let (route, peer) = (attr.ah_attr.grh, pairs.get(&attr.dest_qp_num).ok_or(EINVAL)?);
            require(attr.ah_attr.is_global == 1 && route.sgid_index == BEST_GID_INDEX)?;
            require(
                unsafe { route.dgid.raw } == peer.device.gid() && attr.path_mtu <= IBV_MTU_1024,
            )?;
            require((1..=15).contains(&attr.max_dest_rd_atomic))?;
            PANEL.traffic_class.store(route.traffic_class.into(), SeqCst);
            pairs.get_mut(&number).unwrap().receiving = *attr;
            Mask::IBV_QP_AV
                | Mask::IBV_QP_PATH_MTU
                | Mask::IBV_QP_DEST_QPN
                | Mask::IBV_QP_RQ_PSN
                | Mask::IBV_QP_MAX_DEST_RD_ATOMIC
                | Mask::IBV_QP_MIN_RNR_TIMER
        }
        (IBV_QPS_RTR, IBV_QPS_RTS) => {
            let Pair { queue, receiving, .. } = &pairs[&number];
            if let Some(peer) =
                pairs.get(&receiving.dest_qp_num).filter(|it| it.state >= IBV_QPS_RTR)
            {
                assert_eq!(
                    (peer.receiving.dest_qp_num, peer.receiving.rq_psn),
                    (number, attr.sq_psn)
                );
            }
            queue.connect(receiving.dest_qp_num, 128 << receiving.path_mtu, attr.sq_psn);
            if let Some(sound) = PANEL.failing_request.load(SeqCst).checked_sub(1) {
                queue.fail_after(sound as u64, Status::RetriesExceeded);
            }
            Mask::IBV_QP_SQ_PSN
                | Mask::IBV_QP_TIMEOUT
                | Mask::IBV_QP_RETRY_CNT
                | Mask::IBV_QP_RNR_RETRY
                | Mask::IBV_QP_MAX_QP_RD_ATOMIC
        }
        _ => return Err(EINVAL),
    };
    require(mask as u32 == (needed | Mask::IBV_QP_STATE).0)?;
    pairs.get_mut(&number).unwrap().state = attr.qp_state;
    Ok(0)
}

unsafe fn format_of(context: *mut ibv_context) -> Outcome<Format> {
    let format = unsafe { Device::of(context) }.format;
    format.filter(|&format| format != Format::Bnxt).ok_or(libc::EOPNOTSUPP)
}

export! {
    failable ibv_create_cq(context: *mut ibv_context, entries: c_int, _user: *mut c_void, _channel: *mut c_void, _vector: c_int) -> *mut ibv_cq {
        match format_of(context)? {
            Format::Mlx5 => mlx5::create_queue(context, entries),
            _ => ionic::create_queue(context, entries),
        }
    }

    sure ibv_destroy_cq(queue: *mut ibv_cq) -> c_int {
        match format_of((*queue).context)? {
            Format::Mlx5 => Ok(mlx5::release(c"ibv_destroy_cq", queue)),
            _ => take_back::<ionic::CompletionQueue, _>(queue),
        }
    }

    failable ibv_create_qp(domain: *mut ibv_pd, wanted: *mut ibv_qp_init_attr) -> *mut ibv_qp {
        require((*wanted).qp_type == ibv_qp_type::IBV_QPT_RC && (*wanted).sq_sig_all == 0)?;
        match format_of((*domain).context)? {
            Format::Mlx5 => mlx5::create_pair(domain, wanted),
            _ => ionic::create_pair(domain, &*wanted),
        }
    }

    failable ibv_modify_qp(pair: *mut ibv_qp, attr: *mut ibv_qp_attr, mask: c_int) -> c_int {
        if format_of((*pair).context)? == Format::Mlx5 {
            require(mlx5::real::<unsafe extern "C" fn(_, _, _) -> c_int>(c"ibv_modify_qp")(pair, attr, mask) == 0)?;
        }
        modify(pair, &*attr, mask)
    }

    sure ibv_destroy_qp(pair: *mut ibv_qp) -> c_int {
        destroy(pair);
        match format_of((*pair).context)? {
            Format::Mlx5 => Ok(mlx5::release(c"ibv_destroy_qp", pair)),
            _ => take_back::<ionic::QueuePair, _>(pair),
        }
    }
}
