//! Finding and opening a port, and registering memory with it.

use std::cmp::Reverse;
use std::ffi::{CStr, c_int};
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::PathBuf;
use std::sync::Arc;

use crate::sys::{self, ibv_access_flags as Flags};
use crate::{Address, Distance, Driver, Error, Gid, GidKind, Span, Wishes};

/// An object of libibverbs, and the call that frees it.
pub struct Owned<T>(pub *mut T, unsafe extern "C" fn(*mut T) -> c_int);

// SAFETY: libibverbs lets any thread use its objects, also at once.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// Takes what `call` has just returned.
    ///
    /// # Safety
    /// `object` is null, or new and freed by `free`.
    pub unsafe fn new(
        port: &str,
        call: &'static str,
        object: *mut T,
        free: unsafe extern "C" fn(*mut T) -> c_int,
    ) -> Result<Self, Error> {
        check(port, call, if object.is_null() { -1 } else { 0 }).map(|()| Self(object, free))
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object is live, and owners drop children before parents.
        unsafe { (self.1)(self.0) };
    }
}

/// Calls return an error number, or else -1 and set `errno`.
pub fn check(port: &str, call: &'static str, status: c_int) -> Result<(), Error> {
    let reason = match status {
        0 => return Ok(()),
        -1 => io::Error::last_os_error(),
        _ => io::Error::from_raw_os_error(status.abs()),
    };
    Err(Error::Call { call, port: port.into(), reason })
}

/// An active port that the user allows.
pub struct Candidate {
    /// The device's name, which is also that of its folder in `/sys/class/infiniband`.
    pub device: String,
    /// The port's number, from 1.
    pub number: u8,
    folder: PathBuf,
    context: Arc<Owned<sys::ibv_context>>,
    limits: sys::ibv_device_attr,
    state: sys::ibv_port_attr,
    /// The size of the GID tables of all the device's ports.
    gid_places: usize,
}

impl Candidate {
    /// All of them, in the order of their names. If there are none, the error says why for each port.
    pub fn list(wishes: &Wishes) -> Result<Vec<Self>, Error> {
        let (mut found, mut refusals, mut count) = (Vec::new(), Vec::new(), 0);
        // SAFETY: the list has `count` devices, and those that have been opened outlive it.
        unsafe {
            let devices = sys::ibv_get_device_list(&mut count);
            if devices.is_null() {
                return Err(Error::NoDevice);
            }
            for &device in std::slice::from_raw_parts(devices, count as usize) {
                // iWARP and EFA connect in other ways.
                if (*device).transport_type == sys::IBV_TRANSPORT_IB {
                    match Self::ports_of(device) {
                        Ok(ports) => found.extend(ports),
                        Err(error) => refusals.push(error.to_string()),
                    }
                }
            }
            sys::ibv_free_device_list(devices);
        }
        found.sort_by_key(|port| (port.device.clone(), port.number));
        found.retain(|Self { device, number, state, .. }| {
            let refusal = match wishes.objection(device, *number) {
                Some(setting) => format!("{setting} rules out {device}:{number}"),
                None if state.state == sys::ibv_port_state::IBV_PORT_ACTIVE => return true,
                None => format!("{device}:{number} is not active"),
            };
            refusals.push(refusal);
            false
        });
        match (found.is_empty(), refusals.is_empty()) {
            (false, _) => Ok(found),
            (true, true) => Err(Error::NoDevice),
            (true, false) => Err(Error::NoPort(refusals.join("; "))),
        }
    }

    unsafe fn ports_of(device: *mut sys::ibv_device) -> Result<Vec<Self>, Error> {
        // SAFETY: the caller passes a listed device, and each query gets the struct that it fills.
        unsafe {
            let name = CStr::from_ptr(sys::ibv_get_device_name(device)).to_string_lossy();
            let opened = sys::ibv_open_device(device);
            let context = Owned::new(&name, "ibv_open_device", opened, sys::ibv_close_device)?;
            let (context, mut limits) = (Arc::new(context), sys::ibv_device_attr::default());
            check(&name, "ibv_query_device", sys::ibv_query_device(context.0, &mut limits))?;
            let query = |number| {
                let mut state = sys::ibv_port_attr::default();
                let status = sys::ibv_query_port(context.0, number, (&raw mut state).cast());
                check(&name, "ibv_query_port", status).map(|()| (number, state))
            };
            let ports = (1..=limits.phys_port_cnt).map(query).collect::<Result<Vec<_>, _>>()?;
            let gid_places = ports.iter().map(|(_, state)| state.gid_tbl_len as usize).sum();
            let folder = CStr::from_ptr((*device).ibdev_path.as_ptr()).to_string_lossy();
            let candidate = |(number, state)| {
                let (device, context) = (name.to_string(), context.clone());
                Self {
                    device,
                    number,
                    folder: (*folder).into(),
                    context,
                    limits,
                    state,
                    gid_places,
                }
            };
            Ok(ports.into_iter().map(candidate).collect())
        }
    }

    /// The `index`th of the best ports, counting round: InfiniBand before RoCE, then the fastest.
    /// So the PEs of a node spread over equal ports.
    pub fn choose(wishes: &Wishes, index: usize) -> Result<Self, Error> {
        Ok(Self::best(Self::list(wishes)?, None, index).expect("a list is never empty"))
    }

    /// As [`Candidate::choose`], among `ports`. Nearness to a `driver` counts before speed.
    pub fn best(mut ports: Vec<Self>, driver: Option<&Driver>, index: usize) -> Option<Self> {
        let merit = |port: &Self| {
            let distance = driver.map(|driver| port.distance_from(driver));
            (!port.is_ethernet(), Reverse(distance), port.gigabits())
        };
        let best = ports.iter().map(merit).max();
        ports.retain(|port| Some(merit(port)) == best);
        index.checked_rem(ports.len()).map(|index| ports.swap_remove(index))
    }

    /// What lies between it and `driver`.
    pub fn distance_from(&self, driver: &Driver) -> Distance {
        driver.distance_to(&self.folder)
    }

    /// The device and the port's number, as in `mlx5_0:1`.
    pub fn name(&self) -> String {
        format!("{}:{}", self.device, self.number)
    }

    /// The device, for a vendor's direct verbs.
    pub fn raw_device(&self) -> *mut sys::ibv_device {
        // SAFETY: the context is open.
        unsafe { (*self.context.0).device }
    }

    /// What the device says of itself.
    pub fn limits(&self) -> &sys::ibv_device_attr {
        &self.limits
    }

    /// The version of the device's firmware.
    pub fn firmware(&self) -> String {
        let letters = self.limits.fw_ver.iter().map(|&letter| letter as u8 as char);
        letters.take_while(|&letter| letter != '\0').collect()
    }

    /// Whether the port is RoCE.
    pub fn is_ethernet(&self) -> bool {
        u32::from(self.state.link_layer) == sys::IBV_LINK_LAYER_ETHERNET
    }

    /// Its speed, roughly.
    pub fn gigabits(&self) -> u32 {
        // Width and speed are each one bit, from 1x and from SDR.
        let of = |bit: u8, values: &[u32]| *values.get(bit.trailing_zeros() as usize).unwrap_or(&1);
        of(self.state.active_width, &[1, 4, 8, 12, 2])
            * of(self.state.active_speed, &[2, 5, 10, 10, 14, 25, 50, 100])
    }

    fn gids(&self, name: &str) -> Result<Vec<Gid>, Error> {
        let mut entries = vec![sys::ibv_gid_entry::default(); self.gid_places];
        let (start, size) = (entries.as_mut_ptr(), size_of::<sys::ibv_gid_entry>());
        // SAFETY: there is room for that many entries of that size.
        let count =
            unsafe { sys::_ibv_query_gid_table(self.context.0, start, entries.len(), 0, size) };
        check(name, "ibv_query_gid_table", count.min(0) as c_int)?;
        let gid = |entry: &sys::ibv_gid_entry| {
            let kind = match entry.gid_type {
                sys::IBV_GID_TYPE_ROCE_V2 => GidKind::RoceV2,
                _ if self.is_ethernet() => GidKind::RoceV1,
                _ => GidKind::InfiniBand,
            };
            // SAFETY: both members of the union are plain bytes.
            let value = unsafe { entry.gid.raw }.into();
            Some(Gid { index: entry.gid_index.try_into().ok()?, kind, value })
        };
        let ours = entries[..count as usize].iter().filter(|it| it.port_num == self.number.into());
        Ok(ours.filter_map(gid).collect())
    }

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
            reads: self.limits.max_qp_rd_atom.min(self.limits.max_qp_init_rd_atom).min(16) as u8,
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
