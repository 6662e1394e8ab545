//! Devices, their ports, protection domains and registrations.
//!
//! A device's make follows from its name. Its port is RoCE, and its best GID lies beyond a gap.

use std::ffi::{CStr, c_char, c_void};
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;

use oxshmem_test_nic::{Access, HostMemory, Nic, Region};

use crate::*;

pub(crate) const BEST_GID_INDEX: u8 = 7;

pub(crate) struct Device {
    name: String,
    folder: PathBuf,
    number: u8,
    pub format: Option<Format>,
    pub nic: Nic,
}

static DEVICES: LazyLock<Vec<Device>> = LazyLock::new(|| {
    let class = PathBuf::from(std::env::var_os("SYSFS_PATH").unwrap()).join("class/infiniband");
    let device = |(number, entry): (u8, std::io::Result<std::fs::DirEntry>)| {
        let (folder, makes) = (entry.unwrap().path(), [Format::Mlx5, Format::Bnxt, Format::Ionic]);
        let name = folder.file_name().unwrap().to_str().unwrap().to_owned();
        let format =
            makes.into_iter().find(|it| name.starts_with(&format!("{it:?}").to_lowercase()));
        Device { name, folder, number, format, nic: FABRIC.nic(format.unwrap_or(Format::Mlx5)) }
    };
    (1..).zip(std::fs::read_dir(class).into_iter().flatten()).map(device).collect()
});

fn fill(to: &mut [c_char], text: &str) {
    to.iter_mut().zip(text.bytes()).for_each(|(to, byte)| *to = byte as c_char);
}

impl Device {
    unsafe fn named(device: *mut ibv_device) -> &'static Self {
        let name = unsafe { CStr::from_ptr((*device).name.as_ptr()) }.to_str().unwrap();
        DEVICES.iter().find(|device| device.name == name).unwrap()
    }

    pub unsafe fn of(context: *mut ibv_context) -> &'static Self {
        unsafe { Self::named((*context).device) }
    }

    pub fn gid(&self) -> [u8; 16] {
        Ipv4Addr::new(192, 0, 2, self.number).to_ipv6_mapped().octets()
    }

    pub fn describe(&self, device: &mut ibv_device) {
        fill(&mut device.name, &self.name);
        fill(&mut device.ibdev_path, self.folder.to_str().unwrap());
        device.transport_type = IBV_TRANSPORT_IB;
    }

    fn file(&self, name: &str) -> Option<String> {
        Some(std::fs::read_to_string(self.folder.join(name)).ok()?.trim().into())
    }
}

/// The context of a device other than mlx5.
#[repr(C)]
pub(crate) struct Context {
    known: ibv_context,
    device: Box<ibv_device>,
    /// ionic's.
    pub doorbells: Pages,
}

#[repr(C)]
pub(crate) struct Domain {
    known: ibv_pd,
    /// ionic's, for send and receive queues.
    pub uses_controller_memory: [bool; 2],
}

#[repr(C)]
struct Registration {
    known: ibv_mr,
    _region: Region,
    _view: Option<Pages>,
}

unsafe fn register(
    domain: *mut ibv_pd,
    address: u64,
    bytes: Result<*mut u8, Pages>,
    length: usize,
    flags: c_int,
) -> *mut ibv_mr {
    let every_right = 0b1111;
    assert!([1, every_right].contains(&flags), "the test NIC has no other kinds of access");
    let access = if flags == every_right { Access::Remote } else { Access::Local };
    let memory: Arc<_> = unsafe { HostMemory::at(*bytes.as_ref().unwrap_or_else(|view| &view.0)) };
    let region =
        unsafe { Device::of((*domain).context) }.nic.register(address, length, access, memory);
    // For a dma-buf, `addr` is the offset into it.
    let addr = if bytes.is_ok() { address as _ } else { std::ptr::null_mut() };
    let known = ibv_mr {
        pd: domain,
        addr,
        length,
        lkey: region.lkey,
        rkey: region.rkey,
        ..Default::default()
    };
    hand_out(Registration { known, _region: region, _view: bytes.err() }, &[domain.addr()])
}

/// Where the bytes at `address` are, which differs for the memory of the test HIP runtime.
fn behind(address: usize, length: usize) -> usize {
    let runtime = std::env::var("ROCM_PATH").ok().map(|path| path + "/libamdhip64.so\0");
    runtime.map_or(address, |file| unsafe {
        let library = libc::dlopen(file.as_ptr().cast(), libc::RTLD_NOW);
        let function = libc::dlsym(library, c"test_hip_behind".as_ptr());
        std::mem::transmute::<*mut c_void, extern "C" fn(usize, usize) -> usize>(function)(
            address, length,
        )
    })
}

/// That library would pass our devices to functions of the real libibverbs.
fn is_called_from_libfabric() -> bool {
    let mut frames = [std::ptr::null_mut(); 32];
    let count = unsafe { libc::backtrace(frames.as_mut_ptr(), 32) };
    frames[..count as usize].iter().any(|&frame| unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(frame, &mut found) != 0
            && CStr::from_ptr(found.dli_fname).to_string_lossy().contains("libfabric")
    })
}

export! {
    failable ibv_get_device_list(count: *mut c_int) -> *mut *mut ibv_device {
        let new = |device: &Device| {
            let mut known = Box::<ibv_device>::default();
            device.describe(&mut known);
            Box::into_raw(known)
        };
        if is_called_from_libfabric() {
            return Err(libc::ENOSYS);
        }
        *count = DEVICES.len() as c_int;
        let list: Box<[_]> = DEVICES.iter().map(new).chain([std::ptr::null_mut()]).collect();
        Ok(note(Box::into_raw(list).cast(), &[]))
    }

    sure ibv_free_device_list(list: *mut *mut ibv_device) -> c_int {
        forget(list);
        let list = Box::from_raw(std::ptr::slice_from_raw_parts_mut(list, DEVICES.len() + 1));
        list[..DEVICES.len()].iter().for_each(|&device| drop(Box::from_raw(device)));
        Ok(0)
    }

    sure ibv_get_device_name(device: *mut ibv_device) -> *mut c_char { Ok((*device).name.as_mut_ptr()) }

    failable ibv_open_device(listed: *mut ibv_device) -> *mut ibv_context {
        if Device::named(listed).format == Some(Format::Mlx5) {
            return Ok(note(mlx5::open(Device::named(listed)), &[]));
        }
        let mut device = Box::new(*listed);
        let known = ibv_context { device: &raw mut *device, ..Default::default() };
        Ok(hand_out(Context { known, device, doorbells: Pages::new(4096) }, &[]))
    }

    sure ibv_close_device(context: *mut ibv_context) -> c_int {
        if mlx5::owns(context) {
            return Ok(mlx5::release(c"ibv_close_device", context));
        }
        take_back::<Context, _>(context)
    }

    failable ibv_query_device(context: *mut ibv_context, out: *mut ibv_device_attr) -> c_int {
        let device = Device::of(context);
        let (vendor_id, vendor_part_id, atomic_cap) = match device.format {
            Some(Format::Mlx5) => (0x02c9, 4129, IBV_ATOMIC_HCA),
            Some(Format::Bnxt) => (0x14e4, 0x1760, IBV_ATOMIC_GLOB),
            Some(Format::Ionic) => (0x1dd8, 0x1002, IBV_ATOMIC_GLOB),
            None => (0xff_ffff, 0, IBV_ATOMIC_HCA),
        };
        *out = ibv_device_attr {
            vendor_id,
            vendor_part_id,
            atomic_cap: if device.file("lacks_atomics").is_some() { IBV_ATOMIC_NONE } else { atomic_cap },
            phys_port_cnt: 1,
            max_qp_rd_atom: 15,
            max_qp_init_rd_atom: 15,
            ..Default::default()
        };
        fill(&mut (*out).fw_ver, &device.file("fw_ver").unwrap_or_default());
        Ok(0)
    }

    sure ibv_query_port(context: *mut ibv_context, port: u8, out: *mut ibv_port_attr) -> c_int {
        require(port == 1)?;
        let state = Device::of(context).file("ports/1/state").unwrap();
        (*out).state = state[..1].parse().unwrap();
        (*out).link_layer = IBV_LINK_LAYER_ETHERNET as u8;
        ((*out).active_mtu, (*out).active_width, (*out).active_speed) = (IBV_MTU_1024, 2, 128);
        // Short, so that transfers are split.
        ((*out).max_msg_sz, (*out).gid_tbl_len) = (1 << 20, 16);
        Ok(0)
    }

    failable _ibv_query_gid_table(context: *mut ibv_context, out: *mut ibv_gid_entry, room: usize, _flags: u32, _size: usize) -> isize {
        let (best, local) = (Device::of(context).gid(), (0xfe80u128 << 112 | 1).to_be_bytes());
        let table = [(0, IBV_GID_TYPE_ROCE_V1, local), (1, IBV_GID_TYPE_ROCE_V2, local), (6, IBV_GID_TYPE_ROCE_V1, best), (BEST_GID_INDEX, IBV_GID_TYPE_ROCE_V2, best)];
        require(room >= table.len())?;
        for (row, (index, gid_type, raw)) in table.into_iter().enumerate() {
            *out.add(row) = ibv_gid_entry { gid: ibv_gid { raw }, gid_index: index.into(), port_num: 1, gid_type, ndev_ifindex: 0 };
        }
        Ok(table.len() as isize)
    }

    failable ibv_alloc_pd(context: *mut ibv_context) -> *mut ibv_pd {
        if mlx5::owns(context) {
            return Ok(note(mlx5::real::<unsafe extern "C" fn(_) -> _>(c"ibv_alloc_pd")(context), &[context.addr()]));
        }
        let known = ibv_pd { context, handle: 0 };
        Ok(hand_out(Domain { known, uses_controller_memory: [true; 2] }, &[context.addr()]))
    }

    sure ibv_dealloc_pd(domain: *mut ibv_pd) -> c_int {
        if mlx5::owns((*domain).context) {
            return Ok(mlx5::release(c"ibv_dealloc_pd", domain));
        }
        take_back::<Domain, _>(domain)
    }

    failable ibv_reg_mr(domain: *mut ibv_pd, address: usize, length: usize, flags: c_int) -> *mut ibv_mr {
        match behind(address, length) {
            bytes if bytes != address && PANEL.lacks_peer_memory.load(SeqCst) != 0 => Err(libc::EFAULT),
            bytes => Ok(register(domain, address as u64, Ok(bytes as _), length, flags)),
        }
    }

    failable ibv_reg_dmabuf_mr(domain: *mut ibv_pd, offset: i64, length: usize, address: u64, file: c_int, flags: c_int) -> *mut ibv_mr {
        if PANEL.lacks_dma_buf.load(SeqCst) != 0 {
            return Err(libc::EOPNOTSUPP);
        }
        require(offset + length as i64 <= libc::lseek(file, 0, libc::SEEK_END) && (address - offset as u64).is_multiple_of(4096))?;
        let view = libc::mmap(std::ptr::null_mut(), length, libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED, file, offset);
        PANEL.dma_bufs.fetch_add(1, SeqCst);
        Ok(register(domain, address, Err(Pages(view.cast(), length)), length, flags))
    }

    sure ibv_dereg_mr(region: *mut ibv_mr) -> c_int { take_back::<Registration, _>(region) }
}
