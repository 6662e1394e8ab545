//! Contexts, the checks that their operations share, and ordering.

use std::sync::Arc;
use std::time::Duration;

use oxshmem_core::{PeSet, Sym, Thread, Transport};

use oxshmem_ipc::Ipc;

use crate::raw::{NearContext, RawContext};
use crate::world::Shared;
use crate::{Error, Result};

/// A stream of puts, gets and atomics that are ordered and completed together.
///
/// A [`World`](crate::World) is the default context; [`Team::context`](crate::Team::context) makes
/// more. PE numbers are ranks in that team. Any number of threads may use one context.
pub struct Context {
    pub(crate) raw: RawContext,
    pub(crate) near: Near,
    members: PeSet,
    rank: usize,
    number: u32,
    window_bytes: usize,
    pub(crate) shared: Arc<Shared>,
}

/// A short cut to the members whose memory is mapped, by their ranks, for operations on one element.
/// Those take so little time that translating and routing the PE would double it.
#[derive(Clone, Copy)]
pub struct Near {
    /// Its PE numbers are ranks.
    pub context: NearContext,
    /// It reaches the ranks below this.
    pub ranks: usize,
}

impl Near {
    fn new(raw: &RawContext, members: PeSet, own_rank: u32) -> Self {
        let window = |rank| raw.direct(Sym::<u8>::at_offset(0), members.pe(rank));
        let first = window(0).unwrap_or_default();
        let stride = window(1 % members.size()).unwrap_or(first).addr().wrapping_sub(first.addr());
        let is_in_line = |&rank: &u32| {
            window(rank) == Some(first.wrapping_add(stride.wrapping_mul(rank as usize)))
        };
        // It would apply atomics itself.
        let usable = if raw.transport().carries_all_atomics() { 0 } else { members.size() };
        // SAFETY: it is used only for the ranks whose windows are found there.
        let ipc = unsafe { Ipc::new(first, stride, own_rank) };
        Self {
            context: oxshmem_core::Context::new(ipc, *raw.watch(), members.size()),
            ranks: (0..usable).take_while(is_in_line).count(),
        }
    }
}

/// Evaluates `$call`, an operation of the core on one element, with `$raw` as a context that reaches
/// `$pe`, `$pe` in that context's numbering, and `$cell` as its symmetric address.
macro_rules! on_element {
    ($context:ident, $cell:ident, $pe:ident, |$raw:ident| $call:expr) => {{
        let $cell = $context.address($cell.local)?;
        // SAFETY: the address and the PE are checked.
        unsafe {
            if $pe < $context.near.ranks {
                let ($raw, $pe) = (&$context.near.context, $pe as u32);
                Ok($call?)
            } else {
                Ok($crate::context::out_of_line(move || {
                    let ($raw, $pe) = (&$context.raw, $context.target($pe)?);
                    Ok($call?)
                })?)
            }
        }
    }};
}
pub(crate) use on_element;

/// Inlined, the routed path is merged with the near one, which then cannot leave a caller's loop.
#[cold]
#[inline(never)]
pub(crate) fn out_of_line<T>(routed: impl FnOnce() -> Result<T>) -> Result<T> {
    routed()
}

pub(crate) fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl Context {
    pub(crate) fn new(shared: Arc<Shared>, members: PeSet) -> Self {
        Self::numbered(shared, members, 0)
    }

    pub(crate) fn numbered(shared: Arc<Shared>, members: PeSet, number: u32) -> Self {
        let raw = shared.context.numbered(number);
        let rank = members.rank_of(raw.my_pe()).expect("only members have a team") as usize;
        let near = Near::new(&raw, members, rank as u32);
        Self { raw, near, members, rank, number, window_bytes: shared.window.stride, shared }
    }

    /// This PE's number.
    #[inline]
    pub fn my_pe(&self) -> usize {
        self.rank
    }

    /// The number of PEs.
    #[inline]
    pub fn n_pes(&self) -> usize {
        self.members.size() as usize
    }

    /// Its number in [profiles](crate::World::profile) and traces: 0 for the default context, and
    /// then in the order of creation. All from the 1023rd on share that number.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// A handle on this context whose waits give up after `limit`, with
    /// [`Cause::DeadlinePassed`](crate::Cause::DeadlinePassed). The job goes on.
    ///
    /// ```
    /// # use std::time::Duration;
    /// let world = oxshmem::World::init()?;
    /// let flag = world.alloc::<u32>(1)?;
    /// let impatient = world.with_deadline(Duration::from_millis(5));
    /// assert!(impatient.wait_until(flag.at(0)?, oxshmem::Cmp::Eq, 1).is_err());
    /// # Ok::<(), oxshmem::Error>(())
    /// ```
    #[must_use]
    pub fn with_deadline(&self, limit: Duration) -> Self {
        let raw = self.raw.with_deadline(nanoseconds(limit));
        Self { raw, shared: self.shared.clone(), ..*self }
    }

    /// Earlier puts and atomics reach each PE before later ones do.
    #[inline]
    pub fn fence(&self) -> Result<()> {
        Ok(self.raw.fence(Thread)?)
    }

    /// Waits until all earlier puts and atomics are complete and visible to every PE.
    #[inline]
    pub fn quiet(&self) -> Result<()> {
        Ok(self.raw.quiet(Thread)?)
    }

    /// `pe`, if there is such a PE.
    #[inline(always)]
    pub(crate) fn rank(&self, pe: usize) -> Result<u32> {
        let n_pes = self.n_pes();
        if pe < n_pes { Ok(pe as u32) } else { Err(Error::NoSuchPe { pe, n_pes }) }
    }

    /// The world's number for `pe`.
    #[inline(always)]
    pub(crate) fn target(&self, pe: usize) -> Result<u32> {
        Ok(self.members.pe(self.rank(pe)?))
    }

    /// The symmetric address of a view that starts at `local`, if it is one of this world's.
    #[inline(always)]
    pub(crate) fn address<T>(&self, local: *mut T) -> Result<Sym<T>> {
        let offset = local.addr().wrapping_sub(self.raw.local(Sym::<u8>::at_offset(0)).addr());
        if offset < self.window_bytes {
            Ok(Sym::at_offset(offset))
        } else {
            Err(Error::Foreign("buffer"))
        }
    }
}
