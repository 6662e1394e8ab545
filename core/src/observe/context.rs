//! The context that programs get when calls are observed.
#![allow(clippy::too_many_arguments, reason = "those of the plain context")]

use core::ops::Deref;

use super::{Call, Kind, Plain};
use crate::{
    Arithmetic, Atomic, AtomicElement, AtomicInteger, AtomicOp, Block, Cmp, Completion, Element,
    Group, Operation, Operator, Result, RootDest, Scalar, Scan, Signal, Strides, Sym, Team, Thread,
    Transport, WaitSet, Watch,
};

/// A [`Plain`] context whose calls are [observed](Plain::observe).
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Observed<T>(Plain<T>);

impl<T> Deref for Observed<T> {
    type Target = Plain<T>;

    #[inline(always)]
    fn deref(&self) -> &Plain<T> {
        &self.0
    }
}

/// Generates methods from their signatures, who calls them, and what they are observed as.
macro_rules! observed {
    ($($name:ident[$($generics:tt)*]($($argument:ident: $type:ty),*) -> $outcome:ty
        = $group:expr, $call:expr;)*) => {$(
        #[doc = concat!("[`Plain::", stringify!($name), "`].")]
        #[inline(always)]
        pub unsafe fn $name<$($generics)*>(&self, $($argument: $type),*) -> $outcome {
            // SAFETY: the caller's promise.
            self.observe($group, || $call, || unsafe { self.0.$name($($argument),*) })
        }
    )*};
}

macro_rules! updates {
    ($($op:ident for $bound:ident: $fetching:ident, $posted:ident, $what:literal;)*) => {
        observed! {$(
            $fetching[E: $bound](dest: Sym<E>, value: E, pe: u32) -> Result<E>
                = Thread, Call::moving(Kind::FetchingAtomic, dest, 1).on(pe);
            $posted[E: $bound](dest: Sym<E>, value: E, pe: u32) -> Result<()>
                = Thread, Call::moving(Kind::Atomic, dest, 1).on(pe);
        )*}
    };
}

macro_rules! on_sets {
    ($($name:ident($($indices:ident)?) -> $outcome:ty = $kind:ident;)*) => {
        observed! {$(
            $name[E: Scalar](group: impl Group, set: &WaitSet<E> $(, $indices: *mut usize)?) -> $outcome
                = group, Call::reading(Kind::$kind, set.elements, set.count);
        )*}
    };
}

/// `count` elements for each member.
#[inline(always)]
fn for_all(team: &Team, count: usize) -> usize {
    count.saturating_mul(team.size() as usize)
}

/// An fcollect or, if not, an alltoall. Only its own PE reads a source, so that may be anywhere.
#[inline(always)]
fn dealing<E>(is_fcollect: bool, team: &Team, dest: Sym<E>, count: usize) -> Call {
    let all = for_all(team, count);
    let (kind, sent) = if is_fcollect { (Kind::Fcollect, count) } else { (Kind::Alltoall, all) };
    Call::moving(kind, dest, all).of_bytes(sent.saturating_mul(size_of::<E>()))
}

impl<T: Transport> Observed<T> {
    /// [`Plain::new`].
    pub fn new(transport: T, watch: Watch, n_pes: u32) -> Self {
        Self(Plain::new(transport, watch, n_pes))
    }

    /// [`Plain::with_deadline`].
    #[inline(always)]
    #[must_use]
    pub fn with_deadline(&self, limit_ns: u64) -> Self
    where
        T: Clone,
    {
        Self(self.0.with_deadline(limit_ns))
    }

    /// [`Plain::numbered`].
    #[inline(always)]
    #[must_use]
    pub fn numbered(&self, number: u32) -> Self
    where
        T: Clone,
    {
        Self(self.0.numbered(number))
    }

    /// [`Plain::fence`].
    #[inline(always)]
    pub fn fence(&self, group: impl Group) -> Result<()> {
        self.observe(group, || Call::new(Kind::Fence), || self.0.fence(group))
    }

    /// [`Plain::quiet`].
    #[inline(always)]
    pub fn quiet(&self, group: impl Group) -> Result<()> {
        self.observe(group, || Call::new(Kind::Quiet), || self.0.quiet(group))
    }

    /// [`Plain::alltoallv`].
    #[inline(always)]
    pub unsafe fn alltoallv<E: Element>(
        &self,
        group: impl Group,
        team: &Team,
        dest: Sym<E>,
        received: impl Fn(u32) -> Block,
        source: Sym<E>,
        sent: impl Fn(u32) -> Block,
    ) -> Result<()> {
        let (kind, mut bytes) = (Kind::Alltoallv, 0);
        for rank in 0..team.size() {
            let (to, from) = (received(rank), sent(rank));
            let blocks = Call::moving(kind, source.add(from.start), from.count);
            self.check(group, blocks.and(dest.add(to.start), to.count))?;
            bytes += blocks.bytes;
        }
        // SAFETY: the caller's promise.
        self.observe(
            group,
            || Call::new(kind).of_bytes(bytes),
            || unsafe { self.0.alltoallv(group, team, dest, received, source, sent) },
        )
    }

    crate::atomic_update_table!(updates);

    on_sets! {
        wait_until_all() -> Result<()> = WaitUntil;
        wait_until_any() -> Result<Option<usize>> = WaitUntil;
        wait_until_some(indices) -> Result<usize> = WaitUntil;
        test_all() -> bool = Test;
        test_any() -> Option<usize> = Test;
        test_some(indices) -> usize = Test;
    }

    observed! {
        p[E: Element](dest: Sym<E>, value: E, pe: u32) -> Result<()>
            = Thread, Call::moving(Kind::P, dest, 1).on(pe);
        send[E: Element](group: impl Group, slot: Sym<u64>, source: *const E, count: usize, flag: u32, pe: u32) -> Result<()>
            = group, Call::moving(Kind::Put, slot, crate::message_words(count * size_of::<E>())).on(pe);
        receive[E: Element](group: impl Group, dest: *mut E, slot: Sym<u64>, count: usize, flag: u32) -> Result<()>
            = group, Call::reading(Kind::WaitUntil, slot, crate::message_words(count * size_of::<E>()));
        g[E: Element](source: Sym<E>, pe: u32) -> Result<E>
            = Thread, Call::moving(Kind::G, source, 1).on(pe);
        put[E: Element](group: impl Group, dest: Sym<E>, source: *const E, count: usize, pe: u32) -> Result<()>
            = group, Call::moving(Kind::Put, dest, count).on(pe);
        put_nbi[E: Element](group: impl Group, dest: Sym<E>, source: *const E, count: usize, pe: u32) -> Result<()>
            = group, Call::moving(Kind::PutNbi, dest, count).on(pe);
        put_with[E: Element](group: impl Group, dest: Sym<E>, source: *const E, count: usize, pe: u32, completion: Completion) -> Result<()>
            = group, Call::moving(Kind::put(completion), dest, count).on(pe);
        get[E: Element](group: impl Group, dest: *mut E, source: Sym<E>, count: usize, pe: u32) -> Result<()>
            = group, Call::moving(Kind::Get, source, count).on(pe);
        get_nbi[E: Element](group: impl Group, dest: *mut E, source: Sym<E>, count: usize, pe: u32) -> Result<()>
            = group, Call::moving(Kind::GetNbi, source, count).on(pe);
        get_with[E: Element](group: impl Group, dest: *mut E, source: Sym<E>, count: usize, pe: u32, completion: Completion) -> Result<()>
            = group, Call::moving(Kind::get(completion), source, count).on(pe);
        put_strided[E: Element](group: impl Group, dest: Sym<E>, source: *const E, strides: Strides, pe: u32) -> Result<()>
            = group, Call::strided(Kind::PutStrided, dest, strides.dest, strides).on(pe);
        get_strided[E: Element](group: impl Group, dest: *mut E, source: Sym<E>, strides: Strides, pe: u32) -> Result<()>
            = group, Call::strided(Kind::GetStrided, source, strides.source, strides).on(pe);
        put_signal[E: Element](group: impl Group, dest: Sym<E>, source: *const E, count: usize, signal: Signal, pe: u32) -> Result<()>
            = group, Call::moving(Kind::PutSignal, dest, count).and(signal.word, 1).on(pe);
        put_signal_with[E: Element](group: impl Group, dest: Sym<E>, source: *const E, count: usize, signal: Signal, pe: u32, completion: Completion) -> Result<()>
            = group, Call::moving(Kind::PutSignal, dest, count).and(signal.word, 1).on(pe);
        signal[](signal: Signal, pe: u32) -> Result<()>
            = Thread, Call::moving(Kind::Signal, signal.word, 1).on(pe);

        update[W: Atomic](word: Sym<W>, op: AtomicOp<W>, pe: u32) -> Result<W>
            = Thread, Call::moving(Kind::FetchingAtomic, word, 1).on(pe);
        post[W: Atomic](word: Sym<W>, op: AtomicOp<W>, pe: u32) -> Result<()>
            = Thread, Call::moving(Kind::Atomic, word, 1).on(pe);
        atomic_fetch[E: AtomicElement](source: Sym<E>, pe: u32) -> Result<E>
            = Thread, Call::moving(Kind::FetchingAtomic, source, 1).on(pe);
        atomic_compare_swap[E: AtomicElement](dest: Sym<E>, expected: E, new: E, pe: u32) -> Result<E>
            = Thread, Call::moving(Kind::FetchingAtomic, dest, 1).on(pe);
        atomic_fetch_inc[E: AtomicInteger](dest: Sym<E>, pe: u32) -> Result<E>
            = Thread, Call::moving(Kind::FetchingAtomic, dest, 1).on(pe);
        atomic_inc[E: AtomicInteger](dest: Sym<E>, pe: u32) -> Result<()>
            = Thread, Call::moving(Kind::Atomic, dest, 1).on(pe);

        wait_until[E: Scalar](group: impl Group, element: Sym<E>, cmp: Cmp, value: E) -> Result<E>
            = group, Call::reading(Kind::WaitUntil, element, 1);
        test[E: Scalar](group: impl Group, element: Sym<E>, cmp: Cmp, value: E) -> bool
            = group, Call::reading(Kind::Test, element, 1);
        set_lock[](group: impl Group, lock: Sym<u32>) -> Result<()>
            = group, Call::reading(Kind::SetLock, lock, 1);
        try_lock[](group: impl Group, lock: Sym<u32>) -> Result<bool>
            = group, Call::reading(Kind::TestLock, lock, 1);
        clear_lock[](group: impl Group, lock: Sym<u32>) -> Result<()>
            = group, Call::reading(Kind::ClearLock, lock, 1);

        sync[](group: impl Group, team: &Team) -> Result<()> = group, Call::new(Kind::Sync);
        barrier[](group: impl Group, team: &Team) -> Result<()> = group, Call::new(Kind::Barrier);
        broadcast[E: Element](group: impl Group, team: &Team, dest: Sym<E>, source: Sym<E>, count: usize, root: u32) -> Result<()>
            = group, Call::moving(Kind::Broadcast, source, count).and(dest, count).naming(root, team.size());
        broadcast_bytes[G: Group](group: G, team: &Team, dest: Sym<u8>, source: Sym<u8>, bytes: usize, root: u32, root_dest: RootDest) -> Result<()>
            = group, Call::moving(Kind::Broadcast, source, bytes).and(dest, bytes).naming(root, team.size());
        fcollect[E: Element](group: impl Group, team: &Team, dest: Sym<E>, source: Sym<E>, count: usize) -> Result<()>
            = group, dealing(true, team, dest, count);
        alltoall[E: Element](group: impl Group, team: &Team, dest: Sym<E>, source: Sym<E>, count: usize) -> Result<()>
            = group, dealing(false, team, dest, count);
        deal[G: Group](group: G, team: &Team, operation: Operation, dest: Sym<u8>, source: Sym<u8>, bytes: usize) -> Result<()>
            = group, dealing(operation != Operation::Alltoall, team, dest, bytes);
        alltoalls[E: Element](group: impl Group, team: &Team, dest: Sym<E>, source: Sym<E>, dest_stride: usize, source_stride: usize, count: usize) -> Result<()>
            = group, {
                let shape = Strides::elements(0, 0, for_all(team, count));
                let spanned = |stride: usize| shape.blocks.saturating_mul(stride).saturating_sub(stride.saturating_sub(1));
                Call::strided(Kind::Alltoall, source, source_stride as isize, shape).and(dest, spanned(dest_stride))
            };
        collect[E: Element](group: impl Group, team: &Team, dest: Sym<E>, capacity: usize, source: Sym<E>, count: usize) -> Result<usize>
            = group, Call::moving(Kind::Collect, source, count).and(dest, count.min(capacity));
        reduce[E: Element](group: impl Group, team: &Team, operator: impl Operator<E>, dest: Sym<E>, source: Sym<E>, count: usize) -> Result<()>
            = group, Call::moving(Kind::Reduce, source, count).and(dest, count);
        reduce_scatter[G: Group, E: Element](group: G, team: &Team, operator: impl Operator<E>, dest: Sym<E>, source: Sym<E>, count: usize) -> Result<()>
            = group, Call::moving(Kind::ReduceScatter, source, for_all(team, count)).and(dest, count);
        scan[E: Arithmetic](group: impl Group, team: &Team, scan: Scan, dest: Sym<E>, source: Sym<E>, count: usize) -> Result<()>
            = group, Call::moving(Kind::Scan, source, count).and(dest, count);
    }
}
