//! The address space of the windows.

use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::ptr;

use oxshmem_heap::MAX_ALIGNMENT;
use rustix::io::Errno;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, mmap_anonymous, munmap};
use rustix::process::{Resource, getrlimit};

pub(crate) const HUGE_PAGE: usize = 2 << 20;
/// What all windows should stay under, since PEs that are threads each map them all.
const USUAL_SPAN: usize = 1 << 40;
/// Half of the address space of x86-64.
const MAX_SPAN: usize = 1 << 46;
/// From `linux/mman-common.h`; `libc` has it for glibc only.
const MADV_COLLAPSE: libc::c_int = 25;

/// The stride that this process would like.
pub(crate) fn best_stride(n_pes: usize, at_least: usize) -> usize {
    let machine = rustix::system::sysinfo();
    let ample = 2 * machine.totalram as usize * machine.mem_unit as usize;
    let heap = ample.min(ample.max(USUAL_SPAN) / n_pes);
    let wish = heap.saturating_add(at_least).min(MAX_SPAN).next_multiple_of(MAX_ALIGNMENT);
    let limit = |resource| getrlimit(resource).current.map_or(usize::MAX, |bytes| bytes as usize);
    let hard = MAX_SPAN.min(limit(Resource::Fsize)).min(limit(Resource::As)) / n_pes;
    // The program needs address space too.
    let polite = round_stride(wish.min(limit(Resource::As) / 2 / n_pes));
    polite.max(at_least.min(MAX_SPAN).next_multiple_of(HUGE_PAGE)).min(round_stride(hard))
}

/// Rounds down, giving up at most a quarter for the sake of alignment.
pub(crate) fn round_stride(stride: usize) -> usize {
    let unit = 1 << (stride / 4).clamp(HUGE_PAGE, MAX_ALIGNMENT).ilog2();
    stride / unit * unit
}

/// How the windows lie in the file.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub stride: usize,
    /// That of a PE's own window in its process.
    pub alignment: usize,
}

impl Layout {
    /// Windows of `least` to `round` bytes. Addresses a whole GiB apart evict each other from the
    /// first-level cache of AMD processors, which halves the speed of a reduction; so each window
    /// is a little short of that.
    pub fn new(round: usize, least: usize) -> Self {
        let can_skew = round >= MAX_ALIGNMENT.max(least.saturating_add(HUGE_PAGE));
        let stride = if can_skew { round - HUGE_PAGE } else { round };
        Self { stride, alignment: 1 << (round | MAX_ALIGNMENT).trailing_zeros() }
    }
}

/// The file, mapped inside a reservation that leaves room to align it.
pub(crate) struct Mapping {
    reservation: *mut u8,
    reserved: usize,
    base: *mut u8,
}

// SAFETY: a mapping belongs to the process, and its methods do not read or write its contents.
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub fn new(
        file: BorrowedFd<'_>,
        layout: Layout,
        rank: usize,
        n_pes: usize,
    ) -> Result<Self, Errno> {
        let Layout { stride, alignment } = layout;
        let (len, reserved) = (stride * n_pes, stride * n_pes + alignment);
        let private = MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: the kernel picks an unused address.
        let reservation =
            unsafe { mmap_anonymous(ptr::null_mut(), reserved, ProtFlags::empty(), private) }?;
        let own = rank * stride;
        let base =
            reservation.map_addr(|address| (address + own).next_multiple_of(alignment) - own);
        let mapping = Self { reservation: reservation.cast(), reserved, base: base.cast() };
        let shared = MapFlags::SHARED | MapFlags::NORESERVE | MapFlags::FIXED;
        // SAFETY: this replaces only part of the reservation just made.
        unsafe { mmap(base, len, ProtFlags::READ | ProtFlags::WRITE, shared, file, 0) }?;
        // Dumping core would fill every hole of the file.
        // SAFETY: the advice changes no contents.
        let _ = unsafe { madvise(reservation, reserved, Advice::LinuxDontDump) };
        Ok(mapping)
    }

    pub fn base(&self) -> *mut u8 {
        self.base
    }

    /// Backs and maps `part`. Where a store would raise `SIGBUS`, this returns an error.
    pub fn populate(&self, part: Range<usize>) -> Result<(), Errno> {
        let start = self.base.wrapping_add(part.start).cast();
        // SAFETY: the advice changes no contents.
        unsafe { madvise(start, part.len(), Advice::LinuxPopulateWrite) }
    }

    /// Frees the memory under `part`, which then reads as zeros. It calls the C library, where MPI
    /// and UCX watch for memory that they have registered.
    pub fn release(&self, part: Range<usize>) {
        let start = self.base.wrapping_add(part.start).cast();
        // SAFETY: the part is of this mapping, whose contents nothing takes for granted.
        unsafe { libc::madvise(start, part.len(), libc::MADV_REMOVE) };
    }

    /// Backs what it can of `part` with huge pages, which a `memfd` does not get by default.
    pub fn prefer_huge_pages(&self, part: Range<usize>) {
        let starts = (part.start.next_multiple_of(HUGE_PAGE)..).step_by(HUGE_PAGE);
        for start in starts.take_while(|start| start + HUGE_PAGE <= part.end) {
            // The kernel collapses only a range that has a page already.
            let seeded = self.populate(start..start + 1).is_ok();
            let address = self.base.wrapping_add(start).cast();
            // SAFETY: the advice changes no contents.
            let collapsed =
                seeded && unsafe { libc::madvise(address, HUGE_PAGE, MADV_COLLAPSE) } == 0;
            if !collapsed && std::io::Error::last_os_error().raw_os_error() != Some(libc::EAGAIN) {
                return;
            }
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the reservation that `new` made.
        let _ = unsafe { munmap(self.reservation.cast(), self.reserved) };
    }
}
