//! The kernels behind stream calls and the host's atomics, and the arguments that they take.
//!
//! Each is one call into the core. Every GPU world loads them at start-up, so they are kept few.
#![no_std]
#![cfg_attr(not(unix), feature(abi_gpu_kernel))]

#[cfg(not(unix))]
mod kernels;
mod packed;

use oxshmem_kernels::arch::{Order, Word, fence_release};
use oxshmem_kernels::observe::{Call, Kind, Plain};
use oxshmem_kernels::{
    AtomicOp, Cmp, Context, Group, Operation, Result, Signal, Sym, Team, Transport, portion,
};
pub use packed::{BuiltIn, Number, Packed};

/// A stream call that involves no team.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
#[allow(missing_docs, reason = "fields are named as the arguments of the core's calls")]
pub enum Transfer {
    /// Only a crew of one may have a signal.
    Put {
        dest: Sym<u8>,
        source: *const u8,
        bytes: usize,
        pe: u32,
        signal: Option<Signal>,
    },
    Get {
        dest: *mut u8,
        source: Sym<u8>,
        bytes: usize,
        pe: u32,
    },
    WaitUntil {
        word: Sym<u64>,
        cmp: Cmp,
        value: u64,
    },
    Quiet,
}

impl Transfer {
    /// Does this group's portion. The groups do not wait for each other.
    ///
    /// # Safety
    /// As for the core's calls.
    #[inline(always)]
    pub unsafe fn run(self, context: &Context<impl Transport>, group: impl Group) -> Result<()> {
        // SAFETY: the caller's promise; a portion lies inside both buffers.
        unsafe {
            match self {
                Self::Put { dest, source, bytes, pe, signal } => {
                    let part = portion::<u8>(group, 0..bytes);
                    let source = source.wrapping_add(part.start);
                    context.put(group, dest.add(part.start), source, part.len(), pe)?;
                    // The end of a kernel need not publish its stores beyond its own GPU.
                    context.quiet(group)?;
                    match signal {
                        Some(signal) if group.is_leader() => context.signal(signal, pe),
                        _ => Ok(()),
                    }
                }
                Self::Get { dest, source, bytes, pe } => {
                    let part = portion::<u8>(group, 0..bytes);
                    let dest = dest.wrapping_add(part.start);
                    context.get(group, dest, source.add(part.start), part.len(), pe)
                }
                Self::WaitUntil { word, cmp, value } => {
                    context.wait_until(group, word, cmp, value).map(drop)
                }
                Self::Quiet => context.quiet(group),
            }
        }
    }
}

/// A collective that combines nothing.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
#[allow(missing_docs, reason = "fields are named as the arguments of the core's calls")]
pub enum Movement {
    /// Only for a crew of one. With `completes` it is a barrier.
    Sync {
        completes: bool,
    },
    Broadcast {
        dest: Sym<u8>,
        source: Sym<u8>,
        bytes: usize,
        root: u32,
    },
    Fcollect {
        dest: Sym<u8>,
        source: Sym<u8>,
        bytes: usize,
    },
    Alltoall {
        dest: Sym<u8>,
        source: Sym<u8>,
        bytes: usize,
    },
}

impl Movement {
    /// Does this group's portion.
    ///
    /// # Safety
    /// As for the core's calls.
    #[inline(always)]
    pub unsafe fn run(
        self,
        context: &Context<impl Transport>,
        group: impl Group,
        team: &Team,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Sync { completes } => {
                    // Not `barrier`, so that the kernel holds the code of a meeting once.
                    let (context, kind): (&Plain<_>, _) =
                        (context, if completes { Kind::Barrier } else { Kind::Sync });
                    context.observe(
                        group,
                        || Call::new(kind),
                        || {
                            if completes {
                                context.drain(group)?;
                            }
                            context.sync(group, team)
                        },
                    )
                }
                Self::Broadcast { dest, source, bytes, root } => {
                    context.broadcast(group, team, dest, source, bytes, root)
                }
                Self::Fcollect { dest, source, bytes } | Self::Alltoall { dest, source, bytes } => {
                    let is_alltoall = matches!(self, Self::Alltoall { .. });
                    let operation =
                        if is_alltoall { Operation::Alltoall } else { Operation::Fcollect };
                    context.deal(group, team, operation, dest, source, bytes)
                }
            }
        }
    }
}

/// An atomic operation that the host asks for.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Update {
    /// The word's device address.
    pub word: *mut u8,
    /// Where its earlier value goes.
    pub earlier: *mut u64,
    /// What is done to it.
    pub op: AtomicOp<u64>,
    /// Whether it has 8 bytes rather than 4.
    pub is_wide: bool,
}

impl Update {
    /// Applies it.
    ///
    /// # Safety
    /// Both addresses are aligned and writable.
    #[inline(always)]
    pub unsafe fn run(self) {
        let update = oxshmem_kernels::Update { op: self.op, is_wide: self.is_wide };
        // SAFETY: the caller's promise.
        unsafe { Word::store(self.earlier, update.apply(self.word), Order::Relaxed) };
        // The update is visible to every PE by the time the host sees the kernel end.
        fence_release();
    }
}
