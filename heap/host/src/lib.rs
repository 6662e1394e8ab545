//! Symmetric host memory.
//!
//! All windows of a node lie in one sparse `memfd`, which every PE maps whole. So the size of
//! `/dev/shm` does not matter, and a killed job leaves nothing behind.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use oxshmem_bootstrap::Bootstrap;
use oxshmem_heap::{Error, Memory, Shortage, Window};
use rustix::fs::{FallocateFlags, MemfdFlags, fallocate, ftruncate, memfd_create};
use rustix::io::Errno;

mod available;
mod mapping;
pub mod statics;

use available::Available;
use mapping::{HUGE_PAGE, Layout, Mapping};

/// Other programs take memory too, so a large commit looks again after this many bytes.
const POPULATE_STEP: usize = 128 << 20;

/// Memory that is wanted back within this time, and four times what taking it costs, is being reused.
const REUSE_TIME: Duration = Duration::from_millis(250);

/// Host memory that all PEs of a node share. Windows are numbered by the PEs' ranks on their node.
/// Their size, and whether they can grow, is the same on all nodes.
///
/// The whole of every window can be read and written, and starts as zeros. Committing a range
/// makes sure that the memory is there before the program relies on it.
pub struct HostMemory {
    bootstrap: Arc<dyn Bootstrap>,
    node: Arc<dyn Bootstrap>,
    file: OwnedFd,
    mapping: Mapping,
    layout: Layout,
    released_at: Mutex<Instant>,
}

impl HostMemory {
    /// Maps a window of `at_least` bytes or more for each PE of this node. Collective over the job.
    pub fn new(bootstrap: Arc<dyn Bootstrap>, at_least: usize) -> Result<Self, Error> {
        let node = bootstrap.clone().node();
        let n_pes = node.size();
        let wishes = gather(&*bootstrap, [mapping::best_stride(n_pes, at_least), at_least])?;
        let (mut stride, least) = wishes.iter().fold((usize::MAX, HUGE_PAGE), |so_far, wish| {
            (so_far.0.min(wish[0]), so_far.1.max(wish[1]))
        });
        let too_small = |stride| Error::Short(Shortage::Window(stride));
        if stride < least {
            return Err(too_small(stride));
        }

        let created = (node.rank() == 0).then(|| create_file(stride * n_pes)).transpose();
        let offered = created.as_ref().ok().and_then(Option::as_ref).map(AsFd::as_fd);
        let file = node.broadcast_fd(0, offered);
        let errno = match (&created, &file) {
            (Err(errno), _) => errno.raw_os_error(),
            (_, Err(oxshmem_bootstrap::Error::System { reason, .. })) => {
                reason.raw_os_error().unwrap_or(0)
            }
            _ => 0,
        };
        let errnos = gather(&*bootstrap, [errno as usize])?;
        if let Some(pe) = errnos.iter().position(|&[errno]| errno != 0) {
            let reason = io::Error::from_raw_os_error(errnos[pe][0] as i32);
            let error = oxshmem_bootstrap::Error::System { action: "open the heap's file", reason };
            return Err(Error::Memory(format!("PE {pe} {error}").into()));
        }
        let file = file?;

        // Valgrind, sanitizers and small address spaces refuse what no limit announces.
        loop {
            let layout = Layout::new(stride, least);
            let mapping = Mapping::new(file.as_fd(), layout, node.rank(), n_pes);
            let all_mapped = !gather(&*bootstrap, [mapping.is_ok().into()])?.contains(&[0]);
            if let (Ok(mapping), true) = (mapping, all_mapped) {
                let released_at = Mutex::new(Instant::now());
                return Ok(Self { bootstrap, node, file, mapping, layout, released_at });
            }
            let smaller = mapping::round_stride(stride / 2).max(least.next_multiple_of(HUGE_PAGE));
            if smaller >= stride {
                return Err(too_small(mapping::round_stride(stride / 2)));
            }
            stride = smaller;
        }
    }

    /// The file behind the windows.
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// Where this PE's window starts in the file.
    pub fn own_offset(&self) -> usize {
        self.node.rank() * self.layout.stride
    }

    /// Backs `part` of the file.
    fn populate(&self, part: Range<usize>) -> Result<(), Errno> {
        let mut from = part.start;
        while from < part.end {
            let step = from..(from + 1).next_multiple_of(POPULATE_STEP).min(part.end);
            if from > part.start && available().bytes < step.len() {
                return Err(Errno::NOMEM);
            }
            self.mapping.prefer_huge_pages(step.clone());
            match self.mapping.populate(step.clone()) {
                // Linux before 5.14.
                Err(Errno::INVAL) => self.fallocate(FallocateFlags::empty(), &step),
                outcome => outcome,
            }?;
            from = step.end;
        }
        Ok(())
    }

    fn fallocate(&self, mode: FallocateFlags, part: &Range<usize>) -> Result<(), Errno> {
        let (start, len) = (part.start as u64, part.len() as u64);
        rustix::io::retry_on_intr(|| fallocate(&self.file, mode, start, len))
    }

    /// Fails on all PEs unless the poorest has room for `len` bytes in every window.
    fn agree_on_room(&self, len: usize) -> Result<(), Error> {
        let mine = available();
        // Limits that cannot be read would seem not to be there.
        let is_blind = self.file.try_clone().is_err().into();
        let own = [len, mine.spare(), mine.is_cgroup.into(), self.node.size(), is_blind];
        let all = gather(&*self.bootstrap, own)?;
        if let Some(pe) = all.iter().position(|&[theirs, ..]| theirs != len) {
            return Err(Error::Mismatch { pe, ours: len, theirs: all[pe][0] });
        }
        if let Some(pe) = all.iter().position(|&[.., is_blind]| is_blind != 0) {
            return Err(Error::Short(Shortage::Descriptors(pe)));
        }
        let poorest = all.iter().min_by_key(|&&[_, spare, _, sharers, _]| spare / sharers.max(1));
        let &[_, spare, is_cgroup, sharers, _] = poorest.expect("a job has a PE");
        let needed = len * sharers;
        if needed > spare { Err(Self::short(needed, spare, is_cgroup != 0)) } else { Ok(()) }
    }

    fn released_at(&self) -> MutexGuard<'_, Instant> {
        self.released_at.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn short(needed: usize, available: usize, is_cgroup: bool) -> Error {
        let pool = if is_cgroup { "the job's cgroup" } else { "the machine" }.into();
        Error::Short(Shortage::Memory { pool, needed, available })
    }
}

impl Memory for HostMemory {
    fn window(&self) -> Window {
        Window { base: self.mapping.base(), stride: self.layout.stride }
    }

    fn alignment(&self) -> usize {
        self.layout.alignment
    }

    fn granularity(&self) -> usize {
        rustix::param::page_size()
    }

    fn commit(&self, range: Range<usize>) -> Result<(), Error> {
        if range.end > self.layout.stride {
            return Err(Error::Short(Shortage::Window(self.layout.stride)));
        }
        self.agree_on_room(range.len())?;
        let window = self.own_offset();
        let mine = window + range.start..window + range.end;
        let populated = self.populate(mine.clone());
        let outcomes = gather(&*self.bootstrap, [populated.is_ok().into()]);
        if outcomes.as_ref().is_ok_and(|outcomes| !outcomes.contains(&[0])) {
            return Ok(());
        }
        let _ = self.fallocate(FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, &mine);
        outcomes?;
        // A smaller request must find the memory that every PE has just given back.
        self.bootstrap.all_gather(&[])?;
        let left = available();
        Err(Self::short(range.len() * self.node.size(), left.spare(), left.is_cgroup))
    }

    fn release(&self, range: Range<usize>) -> bool {
        self.mapping.release(self.own_offset() + range.start..self.own_offset() + range.end);
        *self.released_at() = Instant::now();
        true
    }

    fn take_back(&self, range: Range<usize>) -> Result<bool, Error> {
        let (away, started) = (self.released_at().elapsed(), Instant::now());
        self.commit(range)?;
        let is_soon = away < REUSE_TIME + 4 * started.elapsed();
        Ok(gather(&*self.bootstrap, [is_soon.into()])?.contains(&[1]))
    }
}

fn available() -> Available {
    Available::read(Path::new("/"))
}

fn create_file(len: usize) -> Result<OwnedFd, Errno> {
    let file = memfd_create("oxshmem-heap", MemfdFlags::CLOEXEC)?;
    ftruncate(&file, len as u64)?;
    Ok(file)
}

/// Every PE's `words`.
fn gather<const N: usize>(
    bootstrap: &dyn Bootstrap,
    words: [usize; N],
) -> Result<Vec<[usize; N]>, Error> {
    let parts = bootstrap.all_gather(words.map(usize::to_ne_bytes).as_flattened())?;
    let decode = |(pe, part): (usize, &Vec<u8>)| {
        let words = <[_; N]>::try_from(part.as_chunks().0);
        let words = words.map_err(|_| oxshmem_bootstrap::Error::OutOfStep(pe))?;
        Ok(words.map(usize::from_ne_bytes))
    };
    parts.iter().enumerate().map(decode).collect()
}
