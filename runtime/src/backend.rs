//! A backend of one's own: a [`Transport`] for the data, and a [`Backend`] for the set-up.
//!
//! The world uses it for the PEs that are not mapped. `docs/own-backend.md` is the guide, and
//! `examples/tcp-backend` a whole one.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{Ordering::SeqCst, fence};

pub use oxshmem_core::arch::{Word, copy};
pub use oxshmem_core::{
    Atomic, AtomicOp, Awaited, Completion, Group, Operation, Signal, Sym, Thread, Transport,
    Update, Watch,
};
use oxshmem_heap::Memory;
use oxshmem_heap_host::HostMemory;

use crate::route::Brought;
use crate::{Bootstrap, Result, Settings, World};

/// What a backend does besides moving data. It stops serving peers when it is dropped.
pub trait Backend: Send + Sync + 'static {
    /// Lets peers use `offsets` of this PE's window, by which the heap has grown. All PEs call, and
    /// none uses the segment before all have returned. An error on any fails the allocation.
    ///
    /// # Safety
    /// Memory backs these bytes, and no other segment has them.
    unsafe fn add_segment(&self, _offsets: Range<usize>) -> Result<()> {
        Ok(())
    }

    /// Takes a segment away, on which no operation is under way.
    fn remove_segment(&self, _offsets: Range<usize>) {}

    /// Called on all PEs at the end of a finalize, whose last messages may still be on their way.
    fn finish(&self) -> Result<()> {
        Ok(())
    }
}

/// What a backend is given to set itself up.
#[non_exhaustive]
pub struct Site {
    /// For exchanging addresses.
    pub bootstrap: Arc<dyn Bootstrap>,
    /// What every wait of the backend goes through. It is valid while `bootstrap` lives.
    pub watch: Watch,
    /// This PE's symmetric memory.
    pub window: OwnWindow,
    /// The offsets that peers use from the start.
    pub first_segment: Range<usize>,
}

/// This PE's symmetric memory, which stays mapped while this lives.
#[derive(Clone)]
pub struct OwnWindow {
    start: usize,
    memory: Arc<HostMemory>,
}

impl OwnWindow {
    pub(crate) fn new(start: *mut u8, memory: Arc<HostMemory>) -> Self {
        Self { start: start.expose_provenance(), memory }
    }

    /// The address of offset 0.
    pub fn start(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.start)
    }

    /// The address of `offset`, if `bytes` from there can be read and written.
    pub fn at(&self, offset: usize, bytes: usize) -> Option<*mut u8> {
        let fits = offset.checked_add(bytes)? <= self.memory.window().stride;
        fits.then(|| self.start().wrapping_add(offset))
    }

    /// Serves a get, unless it leaves the window.
    pub fn read(&self, offset: usize, to: &mut [u8]) -> Option<()> {
        let from = self.at(offset, to.len())?;
        // SAFETY: both sides have that many bytes.
        in_order(|| unsafe { copy(Thread, to.as_mut_ptr(), from, to.len()) })
    }

    /// Serves a put, unless it leaves the window. It is complete when this returns.
    ///
    /// # Safety
    /// A PE of the job has asked for it.
    pub unsafe fn write(&self, offset: usize, from: &[u8]) -> Option<()> {
        let to = self.at(offset, from.len())?;
        // SAFETY: both sides have that many bytes.
        in_order(|| unsafe { copy(Thread, to, from.as_ptr(), from.len()) })
    }

    /// Serves an atomic and returns the earlier value, unless the window has no such word.
    ///
    /// # Safety
    /// As for [`OwnWindow::write`].
    pub unsafe fn update(&self, offset: usize, update: Update) -> Option<u64> {
        let word =
            self.at(offset, update.bytes()).filter(|_| offset.is_multiple_of(update.bytes()))?;
        // SAFETY: the word lies in the window, and is aligned.
        in_order(|| unsafe { update.apply(word) })
    }
}

/// Makes `access` visible after earlier ones, and before its sender can learn that it is complete.
fn in_order<T>(access: impl FnOnce() -> T) -> Option<T> {
    fence(SeqCst);
    let result = access();
    fence(SeqCst);
    Some(result)
}

impl World {
    /// As [`World::init`], with the backend that `connect` makes; see [`World::with_backend`].
    pub fn init_with_backend<B: Backend + Transport>(
        connect: impl FnOnce(Site) -> Result<B>,
    ) -> Result<Self> {
        let settings = Settings::from_env()?;
        let bootstrap = oxshmem_bootstrap::from_env_with(&settings.bootstrap_options())?;
        Self::with_backend(bootstrap, settings, connect)
    }

    /// As [`World::new`], with the backend that `connect` makes. Collective.
    ///
    /// If every PE is mapped, `connect` is not called; `ROCSHMEM_DISABLE_MIXED_IPC=1` leaves only
    /// this PE mapped. An error on any PE is an error on all.
    ///
    /// A mapped PE's atomics are its processor's own, so the backend must have the processor of a
    /// word's owner apply those that it carries. Its groups are always [`Thread`].
    pub fn with_backend<B: Backend + Transport>(
        bootstrap: Arc<dyn Bootstrap>,
        settings: Settings,
        connect: impl FnOnce(Site) -> Result<B>,
    ) -> Result<Self> {
        let brought = Brought::Backend(Box::new(|site| Ok(Arc::new(connect(site)?))));
        Self::with_gap(bootstrap, settings, Some(brought), 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_serves_only_what_lies_in_it() {
        let job = oxshmem_bootstrap::threads(1).unwrap().remove(0);
        let memory = Arc::new(HostMemory::new(job, 4096).unwrap());
        let (start, end) = (memory.window().base, memory.window().stride);
        let (window, mut word) = (OwnWindow::new(start, memory), [0; 8]);
        let add = Update::new(AtomicOp::Add(2u32));
        // SAFETY: nothing else uses the window.
        unsafe {
            assert_eq!(window.write(8, &[1; 8]), Some(()));
            assert_eq!(window.update(12, add), Some(0x0101_0101));
            for offset in [end - 2, end, usize::MAX - 3] {
                assert_eq!((window.write(offset, &word), window.update(offset, add)), (None, None));
                assert_eq!(window.read(offset, &mut word), None);
            }
            assert_eq!(window.update(10, add), None);
        }
        assert_eq!(window.read(8, &mut word), Some(()));
        assert_eq!(bytemuck::cast::<_, [u32; 2]>(word), [0x0101_0101, 0x0101_0103]);
    }
}
