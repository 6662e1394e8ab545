//! An open port, and the memory that is registered with it.

use std::ffi::c_int;
use std::net::IpAddr;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;

use crate::sys::{self, ibv_access_flags as Flags};
use crate::{Address, Candidate, Error, Gid, Owned, Span};

impl Candidate {
    /// Chooses a GID, for a node that the job knows as `interface`, and makes a protection domain.
    pub fn open(self, interface: IpAddr) -> Result<Arc<Port>, Error> {
        let name = self.name();
        let gid = Gid::best(self.gids(&name)?, interface);
        let gid = gid.ok_or_else(|| Error::NoGid { port: name.clone() })?;
        // SAFETY: the context is open, and the port drops the domain first.
        let domain = unsafe {
            Owned::new(
                &name,
                "ibv_alloc_pd",
                sys::ibv_alloc_pd(self.context.0),
                sys::ibv_dealloc_pd,
            )
        }?;
        let address = Address {
            name,
            gid: gid.value,
            lid: if self.is_ethernet() { 0 } else { self.state.lid },
            mtu: self.state.active_mtu as u8,
            reads: self.limits().max_qp_rd_atom.min(self.limits().max_qp_init_rd_atom).min(16)
                as u8,
        };
        Ok(Arc::new(Port { domain, found: self, gid_index: gid.index, address }))
    }
}

/// An open port with a protection domain.
pub struct Port {
    domain: Owned<sys::ibv_pd>,
    pub(crate) found: Candidate,
    pub(crate) gid_index: u8,
    address: Address,
}

/// What may be done with a [`Region`]. Each allows those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// This port reads it, so it may be read-only memory.
    Source,
    /// This port writes it.
    Local,
    /// Peers read and write it.
    Remote,
    /// Peers apply the NIC's atomics to it.
    Atomic,
}

impl Access {
    pub(crate) fn flags(self) -> u32 {
        match self {
            Self::Source => 0,
            Self::Local => Flags::IBV_ACCESS_LOCAL_WRITE.0,
            Self::Remote => {
                Self::Local.flags()
                    | (Flags::IBV_ACCESS_REMOTE_READ | Flags::IBV_ACCESS_REMOTE_WRITE).0
            }
            Self::Atomic => Self::Remote.flags() | Flags::IBV_ACCESS_REMOTE_ATOMIC.0,
        }
    }
}

impl Port {
    /// What peers need in order to connect.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// The device and the port's number, as in `mlx5_0:1`.
    pub fn name(&self) -> &str {
        &self.address.name
    }

    /// The most bytes in one operation.
    pub fn longest_operation(&self) -> usize {
        self.found.state.max_msg_sz as usize
    }

    /// The device, for a vendor's direct verbs.
    pub fn context(&self) -> *mut sys::ibv_context {
        self.found.context.0
    }

    /// The protection domain, for a vendor's direct verbs.
    pub fn domain(&self) -> *mut sys::ibv_pd {
        self.domain.0
    }

    /// Pins `memory`, and lets the NIC use it at the addresses that it has here.
    ///
    /// # Safety
    /// `memory` is mapped, and may be accessed as `access` says, while the region lives.
    pub unsafe fn register(
        self: &Arc<Self>,
        memory: *mut [u8],
        access: Access,
    ) -> Result<Region, Error> {
        let flags = access.flags() as c_int;
        // SAFETY: the caller's promise.
        unsafe {
            let region = sys::ibv_reg_mr(self.domain(), memory.cast(), memory.len(), flags);
            self.region("ibv_reg_mr", region, memory)
        }
    }

    /// As [`Port::register`], where the kernel finds the pages at `offset` in the dma-buf `file`.
    ///
    /// # Safety
    /// As for [`Port::register`].
    pub unsafe fn register_dma_buf(
        self: &Arc<Self>,
        memory: *mut [u8],
        access: Access,
        file: BorrowedFd<'_>,
        offset: u64,
    ) -> Result<Region, Error> {
        let (address, file, flags) =
            (memory.addr() as u64, file.as_raw_fd(), access.flags() as c_int);
        // SAFETY: the caller's promise.
        unsafe {
            let region =
                sys::ibv_reg_dmabuf_mr(self.domain(), offset, memory.len(), address, file, flags);
            self.region("ibv_reg_dmabuf_mr", region, memory)
        }
    }

    unsafe fn region(
        self: &Arc<Self>,
        call: &'static str,
        region: *mut sys::ibv_mr,
        memory: *mut [u8],
    ) -> Result<Region, Error> {
        // SAFETY: the caller passes what `call` has just returned.
        let region = unsafe { Owned::new(self.name(), call, region, sys::ibv_dereg_mr) }?;
        Ok(Region { region, start: memory.addr(), _port: self.clone() })
    }
}

/// Registered memory.
pub struct Region {
    region: Owned<sys::ibv_mr>,
    start: usize,
    _port: Arc<Port>,
}

impl Region {
    fn fields(&self) -> &sys::ibv_mr {
        // SAFETY: the region is live, and never changes.
        unsafe { &*self.region.0 }
    }

    /// The address of the first byte.
    pub fn start(&self) -> usize {
        self.start
    }

    /// What grants this port access.
    pub fn local_key(&self) -> u32 {
        self.fields().lkey
    }

    /// What grants peers access.
    pub fn remote_key(&self) -> u32 {
        self.fields().rkey
    }

    /// The local side of an operation on `bytes` from `start`, if they lie in the region.
    pub fn span(&self, start: *mut u8, bytes: usize) -> Option<Span> {
        let end = start.addr().checked_sub(self.start())?.checked_add(bytes)?;
        let span = Span { start, bytes: bytes.try_into().ok()?, key: self.local_key() };
        (end <= self.fields().length).then_some(span)
    }
}
