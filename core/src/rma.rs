//! Puts, gets and signals.

use core::mem::MaybeUninit;

use oxshmem_arch::{
    AtomicOp, Group, IS_GPU, One, Packet, Sweep, Thread, load_shared, store_shared, sweep,
};

use crate::context::Context;
use crate::{Completion, Element, Operation, Result, Sym, Transport};

/// How a signal changes its word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SignalOp {
    /// Replaces it.
    Set,
    /// Adds to it.
    Add,
}

/// An update of a signal word.
#[derive(Clone, Copy, Debug)]
pub struct Signal {
    /// The word.
    pub word: Sym<u64>,
    /// What is done to it.
    pub op: SignalOp,
    /// The operand.
    pub value: u64,
}

impl Signal {
    /// Sets `word` to `value`.
    #[inline(always)]
    pub fn set(word: Sym<u64>, value: u64) -> Self {
        Self { word, op: SignalOp::Set, value }
    }

    /// Adds `value` to `word`.
    #[inline(always)]
    pub fn add(word: Sym<u64>, value: u64) -> Self {
        Self { word, op: SignalOp::Add, value }
    }

    /// The atomic operation that makes the update.
    #[inline(always)]
    pub fn update(self) -> AtomicOp<u64> {
        match self.op {
            SignalOp::Set => AtomicOp::Swap(self.value),
            SignalOp::Add => AtomicOp::Add(self.value),
        }
    }
}

/// The shape of a strided transfer, in elements.
#[derive(Clone, Copy, Debug)]
pub struct Strides {
    /// From the start of one block of the destination to the next.
    pub dest: isize,
    /// From the start of one block of the source to the next.
    pub source: isize,
    /// The length of a block.
    pub block: usize,
    /// The number of blocks.
    pub blocks: usize,
}

impl Strides {
    /// `count` single elements.
    #[inline(always)]
    pub fn elements(dest: isize, source: isize, count: usize) -> Self {
        Self { dest, source, block: 1, blocks: count }
    }

    /// Where block `index` starts in the destination and in the source. Negative offsets wrap.
    #[inline(always)]
    fn starts(self, index: usize) -> (usize, usize) {
        (index.wrapping_mul(self.dest as usize), index.wrapping_mul(self.source as usize))
    }
}

/// Copies single elements between mapped buffers. It is swept in bytes, one to an element.
struct Scatter<E> {
    to: *mut E,
    from: *const E,
    strides: Strides,
}

impl<E: Element> Sweep for Scatter<E> {
    #[inline(always)]
    unsafe fn batch<P: Packet, const N: usize>(&self, first: usize, step: usize) {
        let starts = |index: usize| self.strides.starts(first + index * step);
        // SAFETY: the sweep stays below the number of elements, which the caller vouches for.
        unsafe {
            let elements: [One<E>; N] = core::array::from_fn(|index| {
                One::load(self.from.wrapping_add(starts(index).1).cast())
            });
            for (index, element) in elements.iter().enumerate() {
                element.store(self.to.wrapping_add(starts(index).0).cast());
            }
        }
    }
}

impl<E: Element> Scatter<E> {
    /// By itself, a CPU's loop keeps the strides in registers.
    #[cfg_attr(unix, inline(never))]
    #[cfg_attr(not(unix), inline(always))]
    unsafe fn run(self, group: impl Group) {
        // SAFETY: the caller's promise.
        unsafe { sweep::<u8, 4>(group, 0, self.strides.blocks, &self) }
    }
}

/// Which way a strided transfer goes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    Put,
    Get,
}

impl<T: Transport> Context<T> {
    /// Stores one element on `pe`.
    #[inline(always)]
    pub unsafe fn p<E: Element>(&self, dest: Sym<E>, value: E, pe: u32) -> Result<()> {
        // SAFETY: the caller's promise; a blocking put is done with `value` when it returns.
        unsafe {
            match self.direct(dest, pe) {
                Some(dest) => store_shared(dest, value),
                // Only this path needs the value in memory, so it takes a copy.
                None => self.put(Thread, dest, &{ value }, 1, pe)?,
            }
        }
        Ok(())
    }

    /// Loads one element from `pe`.
    #[inline(always)]
    pub unsafe fn g<E: Element>(&self, source: Sym<E>, pe: u32) -> Result<E> {
        // SAFETY: the caller's promise; a blocking get has filled `value` when it succeeds.
        unsafe {
            if let Some(source) = self.direct(source, pe) {
                return Ok(load_shared(source));
            }
            let mut value = MaybeUninit::uninit();
            self.get(Thread, value.as_mut_ptr(), source, 1, pe)?;
            Ok(value.assume_init())
        }
    }

    /// Copies `count` elements to `pe`. The source may be reused at once; the data has arrived after
    /// the next quiet.
    #[inline(always)]
    pub unsafe fn put<E: Element>(
        &self,
        group: impl Group,
        dest: Sym<E>,
        source: *const E,
        count: usize,
        pe: u32,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.put_with(group, dest, source, count, pe, Completion::Blocking) }
    }

    /// Copies `count` elements from `pe`.
    #[inline(always)]
    pub unsafe fn get<E: Element>(
        &self,
        group: impl Group,
        dest: *mut E,
        source: Sym<E>,
        count: usize,
        pe: u32,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.get_with(group, dest, source, count, pe, Completion::Blocking) }
    }

    /// As [`Context::put`], but the source is in use until the next quiet.
    #[inline(always)]
    pub unsafe fn put_nbi<E: Element>(
        &self,
        group: impl Group,
        dest: Sym<E>,
        source: *const E,
        count: usize,
        pe: u32,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.put_with(group, dest, source, count, pe, Completion::NonBlocking) }
    }

    /// As [`Context::get`], but the destination is filled only after the next quiet.
    #[inline(always)]
    pub unsafe fn get_nbi<E: Element>(
        &self,
        group: impl Group,
        dest: *mut E,
        source: Sym<E>,
        count: usize,
        pe: u32,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.get_with(group, dest, source, count, pe, Completion::NonBlocking) }
    }

    /// [`Context::put`] or [`Context::put_nbi`].
    #[inline(always)]
    pub unsafe fn put_with<E: Element>(
        &self,
        group: impl Group,
        dest: Sym<E>,
        source: *const E,
        count: usize,
        pe: u32,
        completion: Completion,
    ) -> Result<()> {
        let bytes = count * size_of::<E>();
        // SAFETY: the caller's promise.
        in_step(group, || unsafe {
            self.transport.put(group, dest.cast(), source.cast(), bytes, pe, completion)
        })
    }

    /// [`Context::get`] or [`Context::get_nbi`].
    #[inline(always)]
    pub unsafe fn get_with<E: Element>(
        &self,
        group: impl Group,
        dest: *mut E,
        source: Sym<E>,
        count: usize,
        pe: u32,
        completion: Completion,
    ) -> Result<()> {
        let bytes = count * size_of::<E>();
        // SAFETY: the caller's promise.
        in_step(group, || unsafe {
            self.transport.get(group, dest.cast(), source.cast(), bytes, pe, completion)
        })
    }

    /// A put, and then `signal` on the same PE. Whoever sees the signal sees the whole payload.
    #[inline(always)]
    pub unsafe fn put_signal<E: Element>(
        &self,
        group: impl Group,
        dest: Sym<E>,
        source: *const E,
        count: usize,
        signal: Signal,
        pe: u32,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            self.put_signal_with(group, dest, source, count, signal, pe, Completion::Blocking)
        }
    }

    /// [`Context::put_signal`], blocking or not.
    #[allow(clippy::too_many_arguments)]
    #[inline(always)]
    pub unsafe fn put_signal_with<E: Element>(
        &self,
        group: impl Group,
        dest: Sym<E>,
        source: *const E,
        count: usize,
        signal: Signal,
        pe: u32,
        completion: Completion,
    ) -> Result<()> {
        let bytes = count * size_of::<E>();
        group.sync();
        // SAFETY: the caller's promise.
        let sent = unsafe {
            self.transport.put_signal(
                group,
                dest.cast(),
                source.cast(),
                bytes,
                signal,
                pe,
                completion,
            )
        };
        // Stores cannot fail, so there the other lanes need not wait out the leader's fence.
        if T::ALWAYS_DIRECT { sent } else { self.watch.agree(group, Operation::Transfer, sent) }
    }

    /// Updates a signal word on `pe`, with no payload.
    #[inline(always)]
    pub unsafe fn signal(&self, signal: Signal, pe: u32) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.transport.post_atomic(signal.word, signal.update(), pe) }
    }

    /// A blocking put of evenly spaced blocks.
    #[inline(always)]
    pub unsafe fn put_strided<E: Element>(
        &self,
        group: impl Group,
        dest: Sym<E>,
        source: *const E,
        strides: Strides,
        pe: u32,
    ) -> Result<()> {
        // SAFETY: the caller's promise; a put only reads its local side.
        unsafe { self.strided(group, Direction::Put, dest, source.cast_mut(), strides, pe) }
    }

    /// A blocking get of evenly spaced blocks.
    #[inline(always)]
    pub unsafe fn get_strided<E: Element>(
        &self,
        group: impl Group,
        dest: *mut E,
        source: Sym<E>,
        strides: Strides,
        pe: u32,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.strided(group, Direction::Get, source, dest, strides, pe) }
    }

    #[inline]
    unsafe fn strided<E: Element>(
        &self,
        group: impl Group,
        direction: Direction,
        remote: Sym<E>,
        local: *mut E,
        strides: Strides,
        pe: u32,
    ) -> Result<()> {
        let is_one_run = [strides.dest, strides.source] == [strides.block as isize; 2];
        let strides = match is_one_run && !IS_GPU {
            true => Strides {
                block: strides.block * strides.blocks,
                blocks: strides.blocks.min(1),
                ..strides
            },
            false => strides,
        };
        group.sync();
        if let (1, Some(mapped)) = (strides.block, self.direct(remote, pe)) {
            let (to, from) =
                if direction == Direction::Put { (mapped, local) } else { (local, mapped) };
            // SAFETY: the caller's promise.
            unsafe { Scatter { to, from, strides }.run(group) };
            group.sync();
            return Ok(());
        }
        let bytes = strides.block * size_of::<E>();
        let started = group.try_for_each(strides.blocks, |index| {
            let (to, from) = strides.starts(index);
            // SAFETY: the caller's promise; the drain below ends the gets' use of the local buffer.
            unsafe {
                match direction {
                    Direction::Put => self.transport.put(
                        Thread,
                        remote.add(to).cast(),
                        local.wrapping_add(from).cast(),
                        bytes,
                        pe,
                        Completion::Blocking,
                    ),
                    Direction::Get => self.transport.get(
                        Thread,
                        local.wrapping_add(to).cast(),
                        remote.add(from).cast(),
                        bytes,
                        pe,
                        Completion::NonBlocking,
                    ),
                }
            }
        });
        let drained = if direction == Direction::Get { self.drain(group) } else { Ok(()) };
        self.watch.agree(group, Operation::Transfer, started.and(drained))
    }
}

/// Runs a transfer after every lane's earlier accesses and before any lane's later ones, so that
/// one lane's fence or signal covers it all.
#[inline(always)]
fn in_step(group: impl Group, transfer: impl FnOnce() -> Result<()>) -> Result<()> {
    group.sync();
    let result = transfer();
    group.sync();
    result
}
