//! The states that a queue pair goes through, whichever library made it.

use std::ffi::c_int;

use crate::sys::ibv_qp_state::{IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS};
use crate::sys::{self, ibv_qp_attr, ibv_qp_attr_mask as Mask};
use crate::{Address, Error, Kind, Port};

/// A packet is sent again after 4.096 µs times 2 to this power, about 1 s, up to 7 times.
const ACK_TIMEOUT: u8 = 18;
const RETRIES: u8 = 7;
/// A receiver that has no buffer is tried every 0.64 ms, without end.
const NOT_READY_TIMER: u8 = 12;
const NOT_READY_RETRIES: u8 = 7;

/// The arguments of one `ibv_modify_qp`.
#[derive(Clone, Copy)]
pub struct Transition(pub ibv_qp_attr, pub c_int);

impl Transition {
    fn to(qp_state: u32, attr: ibv_qp_attr, mask: Mask) -> Self {
        Self(ibv_qp_attr { qp_state, ..attr }, (mask | Mask::IBV_QP_STATE).0 as c_int)
    }
}

/// The far end of a connection.
#[derive(Clone, Copy, Debug)]
pub struct Destination<'a> {
    /// Its port.
    pub address: &'a Address,
    /// The number of its queue pair.
    pub number: u32,
    /// The first packet's number, the same at both ends.
    pub sequence: u32,
    /// RoCE's traffic class.
    pub traffic_class: u8,
}

impl Port {
    pub(crate) fn route_to(&self, peer: &Address) -> Result<sys::ibv_ah_attr, Error> {
        let ours = self.address();
        if ours.is_ethernet() != peer.is_ethernet() {
            return Err(Error::MixedLinks);
        }
        let is_global = ours.is_ethernet() || ours.gid.octets()[..8] != peer.gid.octets()[..8];
        let grh = sys::ibv_global_route {
            dgid: sys::ibv_gid { raw: peer.gid.octets() },
            sgid_index: self.gid_index,
            hop_limit: u8::MAX,
            ..Default::default()
        };
        let (is_global, port_num) = (is_global.into(), self.found.number);
        Ok(sys::ibv_ah_attr { grh, dlid: peer.lid, is_global, port_num, ..Default::default() })
    }

    /// What a new pair goes through. One for datagrams is then ready, and any other can connect.
    pub fn preparing(&self, kind: Kind) -> Vec<Transition> {
        let (rights, qp_access_flags, qkey) = match kind {
            Kind::Connected(access) => (Mask::IBV_QP_ACCESS_FLAGS, access.flags(), 0),
            Kind::Datagrams(key) => (Mask::IBV_QP_QKEY, 0, key),
        };
        let attr = ibv_qp_attr {
            port_num: self.found.number,
            qp_access_flags,
            qkey,
            ..Default::default()
        };
        let place = Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT;
        let mut steps = vec![Transition::to(IBV_QPS_INIT, attr, place | rights)];
        if let Kind::Datagrams(_) = kind {
            steps.push(Transition::to(IBV_QPS_RTR, attr, Mask(0)));
            steps.push(Transition::to(IBV_QPS_RTS, attr, Mask::IBV_QP_SQ_PSN));
        }
        steps
    }

    /// What connects a prepared pair to `peer`.
    pub fn connecting(&self, peer: Destination<'_>) -> Result<[Transition; 2], Error> {
        let (ours, theirs) = (self.address(), peer.address);
        let (reads, sequence) = (ours.reads.min(theirs.reads), peer.sequence & 0xff_ffff);
        let mut ah_attr = self.route_to(theirs)?;
        ah_attr.grh.traffic_class = peer.traffic_class;
        let attr = ibv_qp_attr {
            ah_attr,
            path_mtu: ours.mtu.min(theirs.mtu).into(),
            dest_qp_num: peer.number,
            rq_psn: sequence,
            sq_psn: sequence,
            max_dest_rd_atomic: reads,
            max_rd_atomic: reads,
            min_rnr_timer: NOT_READY_TIMER,
            rnr_retry: NOT_READY_RETRIES,
            timeout: ACK_TIMEOUT,
            retry_cnt: RETRIES,
            ..Default::default()
        };
        let to_receive = Mask::IBV_QP_AV
            | Mask::IBV_QP_PATH_MTU
            | Mask::IBV_QP_DEST_QPN
            | Mask::IBV_QP_RQ_PSN
            | Mask::IBV_QP_MAX_DEST_RD_ATOMIC
            | Mask::IBV_QP_MIN_RNR_TIMER;
        let to_send = Mask::IBV_QP_SQ_PSN
            | Mask::IBV_QP_MAX_QP_RD_ATOMIC
            | Mask::IBV_QP_RNR_RETRY
            | Mask::IBV_QP_TIMEOUT
            | Mask::IBV_QP_RETRY_CNT;
        Ok([
            Transition::to(IBV_QPS_RTR, attr, to_receive),
            Transition::to(IBV_QPS_RTS, attr, to_send),
        ])
    }
}
