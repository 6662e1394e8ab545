//! Device memory, its IPC handles, and pinned host memory.
//!
//! A device address is never mapped. The bytes behind it lie [`SPACE_BYTES`] further on.

use std::alloc::{Layout, alloc, dealloc};
use std::fs::File;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::fs::FileExt;
use std::ptr::null_mut;

use cubecl_hip_sys as sys;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous};

use crate::*;

pub(crate) const PAGE: usize = 4096;
pub(crate) const SPACE_BYTES: usize = 1 << 44;
const UNUSED: MapFlags = MapFlags::PRIVATE.union(MapFlags::NORESERVE);

static SPACE: LazyLock<usize> = LazyLock::new(|| {
    unsafe { mmap_anonymous(null_mut(), 2 * SPACE_BYTES, ProtFlags::empty(), UNUSED) }.unwrap()
        as usize
});

pub(crate) fn is_on_device(address: usize) -> bool {
    (*SPACE..*SPACE + SPACE_BYTES).contains(&address)
}

/// Physical memory.
pub(crate) struct Backing {
    pub file: File,
    pub len: usize,
    pub device: usize,
    pub handle_type: u32,
    /// The descriptor that it was imported from, which HIP reads when access is granted.
    pub imported_from: Option<i32>,
}

/// The 64 bytes of an IPC or a fabric handle.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Token {
    process: usize,
    fd: usize,
    device: usize,
    unused: [usize; 5],
}

impl Backing {
    pub fn new(state: &State, len: usize, device: usize, handle_type: u32) -> Outcome<Self> {
        require(len <= state.free_bytes(device), OUT_OF_MEMORY)?;
        let file = File::from(memfd_create("test-hip", MemfdFlags::CLOEXEC).unwrap());
        file.set_len(len as u64).unwrap();
        // New memory is not cleared.
        for offset in (0..len).step_by(1 << 20) {
            file.write_all_at(&[0xAB; PAGE], offset as u64).unwrap();
        }
        Ok(Self { file, len, device, handle_type, imported_from: None })
    }

    pub fn open(path: String, device: usize) -> Outcome<Self> {
        let file = File::options().read(true).write(true).open(path).or(Err(INVALID_VALUE))?;
        let len = file.metadata().unwrap().len() as usize;
        Ok(Self { file, len, device, handle_type: 0, imported_from: None })
    }

    pub fn token(&self) -> Token {
        let (process, fd) = (std::process::id() as usize, self.file.as_raw_fd() as usize);
        Token { process, fd, device: self.device, unused: [0; 5] }
    }

    pub fn of(token: Token) -> Outcome<Self> {
        Self::open(format!("/proc/{}/fd/{}", token.process, token.fd), token.device)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    Allocated,
    Opened,
    Mapped,
}

/// Physical memory at a device address.
pub(crate) struct Region {
    pub backing: Arc<Backing>,
    pub origin: Origin,
    /// The GPUs that may use it, besides the peers of an allocation's own.
    pub users: BTreeSet<usize>,
}

pub(crate) struct Pinned {
    len: usize,
    is_allocated: bool,
}

impl State {
    /// New device addresses, aligned to a page and no more.
    pub(crate) fn addresses(&mut self, len: usize) -> usize {
        self.handed_out += len.next_multiple_of(PAGE) + PAGE;
        assert!(self.handed_out < SPACE_BYTES);
        *SPACE + self.handed_out - len.next_multiple_of(PAGE)
    }

    /// Where the CPU finds the memory at `start`.
    fn views(&self, start: usize) -> impl Iterator<Item = usize> + use<> {
        [start + SPACE_BYTES].into_iter().chain(self.is_open_to_host.then_some(start))
    }

    pub(crate) fn place(&mut self, start: usize, backing: Arc<Backing>, origin: Origin) {
        let (access, flags) =
            (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::FIXED);
        for view in self.views(start) {
            unsafe { mmap(view as _, backing.len, access, flags, &backing.file, 0) }.unwrap();
        }
        let users = (origin != Origin::Mapped).then_some(DEVICE.get()).into_iter().collect();
        self.regions.insert(start, Region { backing, origin, users });
    }

    pub(crate) fn remove(&mut self, start: usize, origin: Origin) -> Outcome {
        let region = self.regions.remove(&start).filter(|region| region.origin == origin);
        let len = region.expect("memory is given back once, in the way that it came").backing.len;
        let flags = UNUSED | MapFlags::FIXED;
        for view in self.views(start) {
            unsafe { mmap_anonymous(view as _, len, ProtFlags::empty(), flags) }.unwrap();
        }
        Ok(())
    }

    pub(crate) fn region_at(&self, address: usize) -> Option<(usize, &Region)> {
        let (&start, region) = self.regions.range(..=address).next_back()?;
        (address < start + region.backing.len).then_some((start, region))
    }

    pub(crate) fn is_pinned(&self, address: usize) -> bool {
        self.pinned
            .range(..=address)
            .next_back()
            .is_some_and(|(start, pinned)| address < start + pinned.len)
    }

    /// Where the CPU finds the bytes that `device` accesses at `address`.
    pub(crate) fn behind(&self, device: usize, address: usize, len: usize) -> usize {
        if !is_on_device(address) {
            return address;
        }
        let mut reached = address;
        while reached < address + len {
            let (start, region) = self.region_at(reached).expect("a GPU uses only mapped memory");
            let is_peer = region.origin == Origin::Allocated
                && self.peers.contains(&(device, region.backing.device));
            assert!(is_peer || region.users.contains(&device), "GPU {device} has no access");
            reached = start + region.backing.len;
        }
        address + SPACE_BYTES
    }
}

unsafe fn allocate(out: *mut usize, len: usize, flags: u32) -> Outcome {
    require(
        [0, sys::hipDeviceMallocFinegrained, sys::hipDeviceMallocUncached].contains(&flags),
        INVALID_VALUE,
    )?;
    let mut state = state();
    let backing = Backing::new(&state, len.next_multiple_of(PAGE), DEVICE.get(), 0)?;
    if len > state.largest_allocation.1 {
        state.largest_allocation = (flags, len);
    }
    let start = state.addresses(len);
    state.place(start, backing.into(), Origin::Allocated);
    unsafe { give(out, start) }
}

fn unpin(start: usize, is_allocated: bool) -> usize {
    let pinned = state().pinned.remove(&start).filter(|pinned| pinned.is_allocated == is_allocated);
    pinned.expect("pinned memory is given back once, in the way that it came").len
}

/// Lets the host follow the addresses of later allocations, so that its threads can stand in for lanes.
#[unsafe(no_mangle)]
extern "C" fn test_hip_open_to_host() {
    state().is_open_to_host = true;
}

/// Where a NIC finds the bytes at `address`, as a peer-memory module would tell it.
#[unsafe(no_mangle)]
extern "C" fn test_hip_behind(address: usize, len: usize) -> usize {
    let state = state();
    let owner = state.region_at(address).map_or(0, |(_, region)| region.backing.device);
    state.behind(owner, address, len)
}

export! {
    failable hipMalloc(out: *mut usize, len: usize) { allocate(out, len, 0) }
    failable hipExtMallocWithFlags(out: *mut usize, len: usize, flags: u32) { allocate(out, len, flags) }
    sure hipFree(start: usize) { state().remove(start, Origin::Allocated) }

    failable hipIpcGetMemHandle(out: *mut Token, start: usize) {
        let state = state();
        let region = state.regions.get(&start).filter(|region| region.origin == Origin::Allocated);
        give(out, region.ok_or(INVALID_VALUE)?.backing.token())
    }

    failable hipIpcOpenMemHandle(out: *mut usize, token: Token, flags: u32) {
        require(flags == sys::hipIpcMemLazyEnablePeerAccess, INVALID_VALUE)?;
        require(token.process != std::process::id() as usize, INVALID_CONTEXT)?;
        let (backing, mut state) = (Backing::of(token)?, state());
        let start = state.addresses(backing.len);
        state.place(start, backing.into(), Origin::Opened);
        give(out, start)
    }

    sure hipIpcCloseMemHandle(start: usize) { state().remove(start, Origin::Opened) }

    failable hipMemGetAddressRange(start: *mut usize, len: *mut usize, address: usize) {
        let state = state();
        let (found, region) = state.region_at(address).ok_or(sys::hipError_t_hipErrorNotFound)?;
        give(start, found).and(give(len, region.backing.len))
    }

    failable hipMemGetHandleForAddressRange(out: *mut i32, start: usize, len: usize, kind: u32, flags: u64) {
        require(kind == 1 && flags == 0, INVALID_VALUE)?;
        let state = state();
        let (found, region) = state.region_at(start).ok_or(INVALID_VALUE)?;
        assert!(found == start && len <= region.backing.len, "a dma-buf is a whole allocation");
        give(out, region.backing.file.try_clone().unwrap().into_raw_fd())
    }

    failable hipPointerGetAttributes(out: *mut sys::hipPointerAttribute_t, address: usize) {
        let state = state();
        let type_ = match state.region_at(address) {
            Some(_) => sys::hipMemoryType_hipMemoryTypeDevice,
            None if state.is_pinned(address) => sys::hipMemoryType_hipMemoryTypeHost,
            None => return Err(INVALID_VALUE),
        };
        give(out, sys::hipPointerAttribute_t { type_, ..std::mem::zeroed() })
    }

    failable hipHostMalloc(out: *mut usize, len: usize, flags: u32) {
        assert!(flags & sys::hipHostMallocCoherent != 0, "a running kernel would miss the host's stores");
        let start = alloc(Layout::from_size_align(len, PAGE).unwrap()) as usize;
        state().pinned.insert(start, Pinned { len, is_allocated: true });
        give(out, start)
    }

    sure hipHostFree(start: usize) {
        dealloc(start as _, Layout::from_size_align(unpin(start, true), PAGE).unwrap());
        Ok(())
    }

    failable hipHostRegister(start: usize, len: usize, _flags: u32) {
        let mut state = state();
        require(start != 0 && len != 0, INVALID_VALUE)?;
        require(!state.is_pinned(start), sys::hipError_t_hipErrorHostMemoryAlreadyRegistered)?;
        state.pinned.insert(start, Pinned { len, is_allocated: false });
        Ok(())
    }

    failable hipHostGetDevicePointer(out: *mut usize, address: usize, flags: u32) {
        require(flags == 0 && state().is_pinned(address), INVALID_VALUE).and(give(out, address))
    }

    sure hipHostUnregister(start: usize) {
        unpin(start, false);
        Ok(())
    }
}
