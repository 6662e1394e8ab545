//! Waits and tests on this PE's own symmetric memory. Each one that succeeds acquires.

use core::ops::Range;

use oxshmem_arch::{self as arch, Group, One, Order, Packet, Thread, Vectorised, Word, vectorise};

use crate::context::Context;
use crate::stall::Subject;
use crate::{Operation, Result, Scalar, Sym, Transport};

macro_rules! comparisons {
    ($($name:ident $operator:tt),*) => {
        /// How an element, on the left, is compared with a value.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Cmp {
            $(#[doc = concat!("`", stringify!($operator), "`")] $name,)*
        }

        impl Cmp {
            /// Whether `element` compares so with `value`.
            #[inline(always)]
            pub fn holds<E: PartialOrd>(self, element: E, value: E) -> bool {
                match self {
                    $(Self::$name => element $operator value,)*
                }
            }

            /// Runs `search` with this comparison fixed, so that its loop has no branch on it.
            #[inline(always)]
            unsafe fn skip_with<E: Scalar, P: Packet>(self, search: &Skip<E>) -> usize {
                // SAFETY: the caller's promise.
                unsafe {
                    match self {
                        $(Self::$name => search.past_misses::<P>(|element, value| element $operator value),)*
                    }
                }
            }
        }
    };
}
comparisons!(Eq ==, Ne !=, Gt >, Ge >=, Lt <, Le <=);

/// What the elements of a [`WaitSet`] are compared with.
#[derive(Clone, Copy, Debug)]
pub enum Operand<E> {
    /// One value for all.
    One(E),
    /// An array with a value for each.
    Each(*const E),
}

/// An array of symmetric elements, and the condition under which one is ready.
#[derive(Clone, Copy, Debug)]
pub struct WaitSet<E> {
    /// The first element.
    pub elements: Sym<E>,
    /// The number of elements.
    pub count: usize,
    /// Null, or an array in which a non-zero entry leaves that element out.
    pub excluded: *const i32,
    /// The comparison.
    pub cmp: Cmp,
    /// Its right side.
    pub operand: Operand<E>,
}

impl<E: Scalar> WaitSet<E> {
    /// All of `count` elements, compared with one value.
    #[inline(always)]
    pub fn new(elements: Sym<E>, count: usize, cmp: Cmp, value: E) -> Self {
        Self { elements, count, excluded: core::ptr::null(), cmp, operand: Operand::One(value) }
    }

    #[inline(always)]
    unsafe fn includes(&self, index: usize) -> bool {
        // SAFETY: a mask has an entry for each element.
        self.excluded.is_null() || unsafe { self.excluded.add(index).read() } == 0
    }

    #[inline(always)]
    unsafe fn is_empty(&self) -> bool {
        // SAFETY: the indices are those of elements.
        !(0..self.count).any(|index| unsafe { self.includes(index) })
    }

    #[inline(always)]
    unsafe fn value(&self, index: usize) -> E {
        match self.operand {
            Operand::One(value) => value,
            // SAFETY: there is a value for each element.
            Operand::Each(values) => unsafe { values.add(index).read() },
        }
    }
}

/// Finds how far an array surely has no ready element, a block of packets at a time.
struct Skip<E> {
    elements: *const E,
    range: Range<usize>,
    cmp: Cmp,
    operand: Operand<E>,
}

impl<E: Scalar> Skip<E> {
    const PACKETS_IN_BLOCK: usize = 4;
    /// The blocks that one test passes over, in a long search for one value.
    const STRIDE: usize = 4;

    #[inline(always)]
    unsafe fn past_misses<P: Packet>(&self, holds: impl Fn(E, E) -> bool) -> usize {
        // SAFETY: the caller's promise; there is a value for each element.
        unsafe {
            match self.operand {
                Operand::One(value) => {
                    let blank: P = core::mem::zeroed();
                    let values = blank.zip(blank, |_, _| value);
                    let mut start = self.range.start;
                    if P::ALIGN == 1 {
                        start = self.past_blocks(start, Self::STRIDE, &holds, |_| values);
                    }
                    start = self.past_blocks(start, 1, &holds, |_| values);
                    self.past_elements(start, holds, |_| value)
                }
                Operand::Each(values) => {
                    let values_from = |index| values.add(index).cast::<P>().read_unaligned();
                    let start = self.past_blocks(self.range.start, 1, &holds, values_from);
                    self.past_elements(start, holds, |index| values.add(index).read())
                }
            }
        }
    }

    /// Goes on from `start`, so many `blocks` at a time.
    #[inline(always)]
    unsafe fn past_blocks<P: Packet>(
        &self,
        mut start: usize,
        blocks: usize,
        holds: &impl Fn(E, E) -> bool,
        values_from: impl Fn(usize) -> P,
    ) -> usize {
        let in_packet = size_of::<P>() / size_of::<E>();
        let in_block = Self::PACKETS_IN_BLOCK * in_packet;
        let all_or_none =
            |a, b| E::from_word(Word::from_low_bits(u64::from(holds(a, b)).wrapping_neg()));
        let either = |a: E::Bits, b: E::Bits| Word::from_low_bits(a.into() | b.into());
        while start + blocks * in_block <= self.range.end {
            // SAFETY: zero bits are a valid packet.
            let mut hits: P = unsafe { core::mem::zeroed() };
            // Merging whole packets leaves one test for all the blocks.
            for block in 0..blocks {
                let first = start + block * in_block;
                // SAFETY: the block lies inside the array, and a host's packets need no alignment.
                let block = unsafe { P::load_four(self.elements.add(first).cast()) };
                for (index, packet) in block.iter().enumerate() {
                    let own = packet.zip(values_from(first + index * in_packet), all_or_none);
                    hits = hits.zip(own.in_register(), either).in_register();
                }
            }
            if hits.is_any_set() {
                break;
            }
            start += blocks * in_block;
        }
        start
    }

    #[inline(always)]
    unsafe fn past_elements(
        &self,
        start: usize,
        holds: impl Fn(E, E) -> bool,
        value_at: impl Fn(usize) -> E,
    ) -> usize {
        // SAFETY: the index is that of an element.
        let element = |index| unsafe { One::<E>::load(self.elements.add(index).cast()) }.0;
        (start..self.range.end)
            .find(|&at| holds(element(at), value_at(at)))
            .unwrap_or(self.range.end)
    }
}

impl<E: Scalar> Vectorised for &Skip<E> {
    type Output = usize;

    #[inline(always)]
    unsafe fn run<P: Packet>(self) -> usize {
        // SAFETY: the caller's promise.
        unsafe {
            if P::ALIGN == 1 {
                self.cmp.skip_with::<E, P>(self)
            } else {
                self.cmp.skip_with::<E, One<E>>(self)
            }
        }
    }
}

/// How many elements are looked at singly between two vector searches: at least a block's worth.
const SINGLY_BYTES: usize = 256;

/// Stands for "no index" where a group shares one word.
const NOT_FOUND: u64 = u64::MAX;

impl<T: Transport> Context<T> {
    /// This PE's copy of `element`, with acquire ordering.
    #[inline(always)]
    pub unsafe fn acquire<E: Scalar>(&self, element: Sym<E>) -> E {
        // SAFETY: the caller's promise.
        E::from_word(unsafe { Word::load(self.local(element).cast(), Order::Ordered) })
    }

    #[inline(always)]
    unsafe fn is_ready<E: Scalar>(&self, set: &WaitSet<E>, index: usize) -> bool {
        // SAFETY: the caller names an element of the set.
        unsafe { set.cmp.holds(self.acquire(set.elements.add(index)), set.value(index)) }
    }

    /// Calls `found` with each ready index in `range`, until it returns `false`.
    #[inline(always)]
    unsafe fn each_ready<E: Scalar>(
        &self,
        set: &WaitSet<E>,
        range: Range<usize>,
        mut found: impl FnMut(usize) -> bool,
    ) {
        let singly = SINGLY_BYTES / size_of::<E>();
        let mut start = range.start;
        while start < range.end {
            if !arch::IS_GPU && range.end - start >= singly {
                let (elements, cmp, operand) = (self.local(set.elements), set.cmp, set.operand);
                let skip = Skip { elements, range: start..range.end, cmp, operand };
                // SAFETY: the range lies inside the set.
                start = unsafe { vectorise::<Thread, _>(&skip) };
            }
            let end = range.end.min(start + singly);
            // SAFETY: as above.
            if (start..end).any(|index| unsafe { self.is_ready(set, index) && set.includes(index) } && !found(index)) {
                return;
            }
            start = end;
        }
    }

    #[inline(always)]
    unsafe fn find_any<E: Scalar>(&self, set: &WaitSet<E>) -> Option<usize> {
        let array = set.elements.offset() as u64;
        let (mut lowest, mut from) = (None, 0);
        // Most scans find nothing, and one from the beginning finds that out soonest. A hit that
        // lies before this scan's turn counts only if there is none after it.
        let hit = loop {
            let mut hit = None;
            // SAFETY: the range lies inside the set.
            unsafe { self.each_ready(set, from..set.count, |index| hit.replace(index).is_some()) };
            if lowest.is_some() {
                break hit.or(lowest)?;
            }
            let index = hit?;
            (lowest, from) = (hit, arch::scan_start(array, set.count));
            if index >= from {
                break index;
            }
        };
        arch::remember_scan(array, hit);
        Some(hit)
    }

    /// As [`Context::find_any`], for a scan that is likely to hit: it starts where its turn does.
    #[inline(always)]
    unsafe fn find_next<E: Scalar>(&self, set: &WaitSet<E>) -> Option<usize> {
        let array = set.elements.offset() as u64;
        let from = arch::scan_start(array, set.count);
        let hit = [from..set.count, 0..from].into_iter().find_map(|range| {
            let mut hit = None;
            // SAFETY: the range lies inside the set.
            unsafe { self.each_ready(set, range, |index| hit.replace(index).is_some()) };
            hit
        })?;
        arch::remember_scan(array, hit);
        Some(hit)
    }

    #[inline(always)]
    unsafe fn find_some<E: Scalar>(&self, set: &WaitSet<E>, indices: *mut usize) -> usize {
        let mut count = 0;
        // SAFETY: `indices` has room for every element of the set.
        unsafe {
            self.each_ready(set, 0..set.count, |index| {
                indices.add(count).write(index);
                count += 1;
                true
            });
        }
        count
    }

    /// Waits until `element` compares so with `value`, and returns what it then was.
    #[inline(always)]
    pub unsafe fn wait_until<E: Scalar>(
        &self,
        group: impl Group,
        element: Sym<E>,
        cmp: Cmp,
        value: E,
    ) -> Result<E> {
        let seen = self.once(group, || {
            self.wait_for(Thread, Subject::comparison(cmp, value), || {
                // SAFETY: the caller's promise.
                let seen = unsafe { self.acquire(element) };
                cmp.holds(seen, value).then(|| seen.to_word().into())
            })
        });
        Ok(E::from_word(Word::from_low_bits(seen?)))
    }

    /// Whether `element` compares so with `value` now.
    #[inline(always)]
    pub unsafe fn test<E: Scalar>(
        &self,
        group: impl Group,
        element: Sym<E>,
        cmp: Cmp,
        value: E,
    ) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.test_all(group, &WaitSet::new(element, 1, cmp, value)) }
    }

    /// Waits until each element of `set` has been ready.
    #[inline(always)]
    pub unsafe fn wait_until_all<E: Scalar>(
        &self,
        group: impl Group,
        set: &WaitSet<E>,
    ) -> Result<()> {
        group.sync();
        // SAFETY: the indices are those of elements.
        let waited = group.try_for_each(set.count, |index| unsafe {
            if !set.includes(index) {
                return Ok(());
            }
            self.wait_for(group, Subject::comparison(set.cmp, set.value(index)), || {
                self.is_ready(set, index).then_some(())
            })
        });
        self.watch.agree(group, Operation::Wait, waited)
    }

    /// Whether every element of `set` is ready, as it is in an empty set.
    #[inline(always)]
    pub unsafe fn test_all<E: Scalar>(&self, group: impl Group, set: &WaitSet<E>) -> bool {
        self.transport.progress();
        group.sync();
        let tested = group.try_for_each(set.count, |index| {
            // SAFETY: the indices are those of elements.
            if unsafe { !set.includes(index) || self.is_ready(set, index) } {
                Ok(())
            } else {
                Err(())
            }
        });
        group.all(tested.is_ok())
    }

    /// Waits for a ready element and returns its index, or `None` at once for an empty set.
    /// Repeated calls return every ready index in the end.
    #[inline]
    pub unsafe fn wait_until_any<E: Scalar>(
        &self,
        group: impl Group,
        set: &WaitSet<E>,
    ) -> Result<Option<usize>> {
        // SAFETY: the caller's promise.
        let index = self.once(group, || unsafe {
            if set.is_empty() {
                return Ok(NOT_FOUND);
            }
            self.wait_for(Thread, Subject::comparison(set.cmp, set.value(0)), || {
                let found = if arch::IS_GPU { self.find_any(set) } else { self.find_next(set) };
                found.map(|index| index as u64)
            })
        })?;
        Ok((index != NOT_FOUND).then_some(index as usize))
    }

    /// The index of a ready element, if there is one. Repeated calls return every one in the end.
    #[inline]
    pub unsafe fn test_any<E: Scalar>(&self, group: impl Group, set: &WaitSet<E>) -> Option<usize> {
        self.transport.progress();
        let index = self.once(group, || {
            // SAFETY: the caller's promise.
            Ok(unsafe { self.find_any(set) }.map_or(NOT_FOUND, |index| index as u64))
        });
        index.ok().filter(|&index| index != NOT_FOUND).map(|index| index as usize)
    }

    /// Waits for a ready element, writes the indices of all that are ready to `indices` and returns
    /// their number, which is 0 only for an empty set. `indices` has room for the whole set.
    #[inline]
    pub unsafe fn wait_until_some<E: Scalar>(
        &self,
        group: impl Group,
        set: &WaitSet<E>,
        indices: *mut usize,
    ) -> Result<usize> {
        // SAFETY: the caller's promise.
        let count = self.once(group, || unsafe {
            if set.is_empty() {
                return Ok(0);
            }
            self.wait_for(Thread, Subject::comparison(set.cmp, set.value(0)), || {
                Some(self.find_some(set, indices) as u64).filter(|&count| count > 0)
            })
        });
        Ok(count? as usize)
    }

    /// As [`Context::wait_until_some`], without waiting.
    #[inline]
    pub unsafe fn test_some<E: Scalar>(
        &self,
        group: impl Group,
        set: &WaitSet<E>,
        indices: *mut usize,
    ) -> usize {
        self.transport.progress();
        // SAFETY: the caller's promise.
        self.once(group, || Ok(unsafe { self.find_some(set, indices) } as u64)).unwrap_or(0)
            as usize
    }
}
