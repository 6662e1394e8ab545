//! Finding the ports, and choosing one.

use std::cmp::Reverse;
use std::ffi::{CStr, c_int};
use std::path::PathBuf;
use std::sync::Arc;

use crate::{Distance, Driver, Error, Gid, GidKind, Owned, Wishes, check, sys};

/// An active port that the user allows.
pub struct Candidate {
    /// The device's name, which is also that of its folder in `/sys/class/infiniband`.
    pub device: String,
    /// The port's number, from 1.
    pub number: u8,
    folder: PathBuf,
    pub(crate) context: Arc<Owned<sys::ibv_context>>,
    limits: sys::ibv_device_attr,
    pub(crate) state: sys::ibv_port_attr,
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

    pub(crate) fn gids(&self, name: &str) -> Result<Vec<Gid>, Error> {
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
}
