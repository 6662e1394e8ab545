//! Mutual exclusion between PEs.

use oxshmem_core::{Sym, Thread};

use crate::{Context, Result, SymVec};

/// A first-come, first-served lock that all PEs and their threads share, from
/// [`World::lock`](crate::World::lock).
///
/// ```
/// oxshmem::World::threads(4, |world| {
///     let (lock, counter) = (world.lock()?, world.alloc::<u32>(1)?);
///     {
///         let _held = lock.acquire()?;
///         world.p(counter.at(0)?, world.g(counter.at(0)?, 0)? + 1, 0)?;
///     }
///     world.barrier_all()?;
///     assert_eq!(world.g(counter.at(0)?, 0)?, 4);
///     world.finalize()
/// })?;
/// # Ok::<(), oxshmem::Error>(())
/// ```
pub struct Lock {
    context: Context,
    word: SymVec<u32>,
}

/// Holds a [`Lock`]. Dropping it completes the default context's operations and frees the lock.
#[must_use = "the lock is free again as soon as this is dropped"]
pub struct LockGuard<'a> {
    context: &'a Context,
    word: Sym<u32>,
}

impl Lock {
    pub(crate) fn new(context: Context, word: SymVec<u32>) -> Self {
        Self { context, word }
    }

    /// Waits for the lock.
    #[inline]
    pub fn acquire(&self) -> Result<LockGuard<'_>> {
        let word = self.context.address(self.word.all().local)?;
        // SAFETY: the word is symmetric, and used as nothing but this lock.
        unsafe { self.context.raw.set_lock(Thread, word)? };
        Ok(LockGuard { context: &self.context, word })
    }

    /// Takes the lock if it is free.
    pub fn try_acquire(&self) -> Result<Option<LockGuard<'_>>> {
        let word = self.context.address(self.word.all().local)?;
        // SAFETY: as in `acquire`.
        let taken =
            self.context.unless_failed(unsafe { self.context.raw.try_lock(Thread, word)? })?;
        Ok(taken.then(|| LockGuard { context: &self.context, word }))
    }
}

impl Drop for LockGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the guard holds the lock. A failure has ended the job, which the next wait reports.
        _ = unsafe { self.context.raw.clear_lock(Thread, self.word) };
    }
}
