//! The queues that queue pairs share: completions and receives.
//!
//! `verbs.h` makes the data path's calls inline, through the device's table. So do these.

use std::ffi::CStr;
use std::os::fd::{BorrowedFd, RawFd};
use std::ptr::null_mut;
use std::sync::Arc;

use crate::call::{Owned, check};
use crate::{Error, Port, sys};

/// Registered bytes of this PE.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    /// The first.
    pub start: *mut u8,
    /// How many.
    pub bytes: u32,
    /// Their region's local key.
    pub key: u32,
}

impl Span {
    pub(crate) fn entry(self) -> sys::ibv_sge {
        sys::ibv_sge {
            addr: self.start.expose_provenance() as u64,
            length: self.bytes,
            lkey: self.key,
        }
    }
}

/// The end of an operation.
#[derive(Clone, Copy, Debug, Default)]
#[repr(transparent)]
pub struct Completion(sys::ibv_wc);

impl Completion {
    /// What the operation was posted with.
    pub fn id(&self) -> u64 {
        self.0.wr_id()
    }

    /// The number of the queue pair.
    pub fn queue_pair(&self) -> u32 {
        self.0.qp_num
    }

    /// The bytes that a receive got, or why the operation failed.
    pub fn outcome(&self) -> Result<usize, Error> {
        let Some((status, vendor)) = self.0.error() else { return Ok(self.0.len()) };
        // SAFETY: there is a static text for any status.
        let meaning = unsafe { CStr::from_ptr(sys::ibv_wc_status_str(status)) };
        Err(Error::Completion { status, meaning: meaning.to_string_lossy().into(), vendor })
    }
}

/// A completion queue that a thread can sleep on.
pub struct CompletionQueue {
    pub(crate) queue: Owned<sys::ibv_cq>,
    channel: Owned<sys::ibv_comp_channel>,
    pub(crate) port: Arc<Port>,
}

impl CompletionQueue {
    /// A queue with room for `depth` completions.
    pub fn new(port: &Arc<Port>, depth: usize) -> Result<Arc<Self>, Error> {
        let (name, context) = (port.name(), port.context());
        // SAFETY: each call gets live objects, and the fields are dropped in order.
        unsafe {
            let channel = sys::ibv_create_comp_channel(context);
            let channel = Owned::new(
                name,
                "ibv_create_comp_channel",
                channel,
                sys::ibv_destroy_comp_channel,
            )?;
            let set = rustix::io::ioctl_fionbio(BorrowedFd::borrow_raw((*channel.0).fd), true);
            check(name, "ioctl", set.err().map_or(0, |errno| errno.raw_os_error()))?;
            let queue = sys::ibv_create_cq(context, depth as _, null_mut(), channel.0, 0);
            let queue = Owned::new(name, "ibv_create_cq", queue, sys::ibv_destroy_cq)?;
            Ok(Arc::new(Self { queue, channel, port: port.clone() }))
        }
    }

    /// Adds at most `most` completions to `found`.
    pub fn poll(&self, found: &mut Vec<Completion>, most: usize) -> Result<(), Error> {
        found.reserve(most);
        // SAFETY: there is room for `most`, and the provider fills as many as it says.
        unsafe {
            let poll = (*self.port.context()).ops.poll_cq.expect("every provider has it");
            let count =
                poll(self.queue.0, most as _, found.spare_capacity_mut().as_mut_ptr().cast());
            check(self.port.name(), "ibv_poll_cq", count.min(0))?;
            found.set_len(found.len() + count as usize);
        }
        Ok(())
    }

    /// A descriptor that the next completion makes readable. Those that came before this call do
    /// not, so poll once more before sleeping.
    pub fn arm(&self) -> Result<RawFd, Error> {
        let (mut queue, mut user) = (null_mut(), null_mut());
        // SAFETY: the objects are live, and the channel does not block.
        unsafe {
            while sys::ibv_get_cq_event(self.channel.0, &mut queue, &mut user) == 0 {
                sys::ibv_ack_cq_events(queue, 1);
            }
            let notify = (*self.port.context()).ops.req_notify_cq.expect("every provider has it");
            check(self.port.name(), "ibv_req_notify_cq", notify(self.queue.0, 0))?;
            Ok((*self.channel.0).fd)
        }
    }
}

/// One set of receive buffers for any number of queue pairs.
pub struct SharedReceiveQueue {
    pub(crate) queue: Owned<sys::ibv_srq>,
    port: Arc<Port>,
}

impl SharedReceiveQueue {
    /// A queue with room for `depth` buffers.
    pub fn new(port: &Arc<Port>, depth: usize) -> Result<Arc<Self>, Error> {
        let attr = sys::ibv_srq_attr { max_wr: depth as u32, max_sge: 1, srq_limit: 0 };
        let mut wanted = sys::ibv_srq_init_attr { srq_context: null_mut(), attr };
        // SAFETY: the domain outlives the queue.
        let queue = unsafe {
            let queue = sys::ibv_create_srq(port.domain(), &mut wanted);
            Owned::new(port.name(), "ibv_create_srq", queue, sys::ibv_destroy_srq)
        };
        Ok(Arc::new(Self { queue: queue?, port: port.clone() }))
    }

    /// Offers `buffer` for one message.
    ///
    /// # Safety
    /// The NIC may write `buffer` until `id` completes or the queue is dropped.
    pub unsafe fn post(&self, id: u64, buffer: Span) -> Result<(), Error> {
        let mut entry = buffer.entry();
        let mut request =
            sys::ibv_recv_wr { wr_id: id, next: null_mut(), sg_list: &mut entry, num_sge: 1 };
        // SAFETY: the caller's promise. Having made the queue, the provider has the call.
        let status = unsafe {
            let post = (*self.port.context()).ops.post_srq_recv.expect("the provider has it");
            post(self.queue.0, &mut request, &mut null_mut())
        };
        check(self.port.name(), "ibv_post_srq_recv", status)
    }
}
