//! The memory behind the job's notice board.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::ptr::{self, NonNull};

use oxshmem_core::Board;
use rustix::fs::{MemfdFlags, ftruncate, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

use crate::{Error, cannot};

const FILE_NAME: &str = "oxshmem-board";

/// One mapping of the job's [`Board`].
#[derive(Debug)]
pub struct BoardMapping(NonNull<[u8]>);

// SAFETY: the mapping is reached only through `Board`, whose accesses are atomic.
unsafe impl Send for BoardMapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for BoardMapping {}

fn mapped_bytes(n_pes: usize) -> usize {
    Board::bytes(n_pes).next_multiple_of(rustix::param::page_size())
}

/// A blank board for `n_pes`.
pub(crate) fn create_file(n_pes: usize) -> Result<OwnedFd, Error> {
    let file = memfd_create(FILE_NAME, MemfdFlags::CLOEXEC)
        .and_then(|file| ftruncate(&file, mapped_bytes(n_pes) as u64).map(|()| file))
        .map_err(cannot("create the job's board"))?;
    // SAFETY: the file has that many seats.
    unsafe { BoardMapping::new(&file, n_pes)?.get().inscribe(n_pes as u32) };
    Ok(file)
}

/// A board that a process of this machine holds open.
pub struct FoundBoard {
    /// The processes that hold it, in order: a launcher, or else the PEs.
    pub holders: Vec<u32>,
    /// The board, or the protocol of one that this build cannot read.
    pub board: Result<BoardMapping, u32>,
}

/// The boards of the running jobs that this user may inspect.
pub fn find_boards() -> Vec<FoundBoard> {
    let mut found = BTreeMap::<_, FoundBoard>::new();
    let names = fs::read_dir("/proc").into_iter().flatten().flatten().map(|it| it.file_name());
    for process in names.filter_map(|name| name.to_str()?.parse::<u32>().ok()) {
        let links = fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
        for (inode, board) in links.filter_map(|link| open_board(&link.path())) {
            let holders =
                &mut found.entry(inode).or_insert(FoundBoard { holders: vec![], board }).holders;
            if holders.last() != Some(&process) {
                holders.push(process);
            }
        }
    }
    found.into_values().collect()
}

fn open_board(link: &Path) -> Option<(u64, Result<BoardMapping, u32>)> {
    let target = fs::read_link(link).ok()?;
    target.to_str()?.strip_prefix("/memfd:")?.strip_prefix(FILE_NAME)?;
    let file = File::options().read(true).write(true).open(link).ok()?;
    let metadata = file.metadata().ok()?;
    // Reading past the end of the file would raise SIGBUS.
    let map = |n_pes| {
        let is_whole = metadata.len() >= mapped_bytes(n_pes) as u64;
        is_whole.then(|| BoardMapping::new(&file, n_pes).ok())?
    };
    let board = match map(0)?.get().inscription() {
        (oxshmem_core::stall::PROTOCOL, n_pes) => Ok(map(n_pes as usize)?),
        (other, _) => Err(other),
    };
    Some((metadata.ino(), board))
}

impl BoardMapping {
    pub(crate) fn new(file: impl AsFd, n_pes: usize) -> Result<Self, Error> {
        let len = mapped_bytes(n_pes);
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks an unused address.
        let start = unsafe { mmap(ptr::null_mut(), len, access, MapFlags::SHARED, file, 0) }
            .map_err(cannot("map the job's board"))?;
        let start = NonNull::new(start.cast()).expect("mmap does not pick address zero");
        Ok(Self(NonNull::slice_from_raw_parts(start, len)))
    }

    /// The board. The handle must not be used once this mapping is dropped.
    #[inline]
    pub fn get(&self) -> Board {
        // SAFETY: the file started as zeros of the board's size, and is mapped at a page boundary.
        unsafe { Board::from_raw(self.0.as_ptr().cast()) }
    }

    /// The whole pages that hold the board, for registration with a GPU.
    pub fn bytes(&self) -> NonNull<[u8]> {
        self.0
    }
}

impl Drop for BoardMapping {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made.
        let _ = unsafe { munmap(self.0.as_ptr().cast(), self.0.len()) };
    }
}
