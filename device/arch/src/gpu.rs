//! What NVIDIA and AMD GPUs have in common.

use crate::{Atomic, AtomicOp, Group, Scope, Vectorised, processor};

/// The 16 aligned bytes that a lane moves at once.
#[derive(Clone, Copy)]
#[repr(simd)]
pub struct Quad(pub(crate) [u32; 4]);

/// The lanes of one wavefront or warp. A workgroup's last wave may be short.
#[derive(Clone, Copy, Debug)]
pub struct Wave;

/// The lanes of one workgroup or block, of any shape.
#[derive(Clone, Copy, Debug)]
pub struct Workgroup;

macro_rules! group {
    ($group:ident { $($place:item)* }, $sync:ident, $all:path, $share:ident) => {
        impl Group for $group {
            const SCOPE: Scope = Scope::$group;

            $(#[inline(always)] $place)*

            #[inline(always)]
            fn sync(self) {
                processor::$sync();
            }

            #[inline(always)]
            fn all(self, vote: bool) -> bool {
                $all(vote)
            }

            #[inline(always)]
            fn share(self, value: u64) -> u64 {
                processor::$share(value)
            }

            #[inline(always)]
            fn shuffle(self, value: u32, from: u32) -> u32 {
                processor::shuffle(value, from)
            }

            #[inline(always)]
            fn all_neighbours(self, vote: bool) -> bool {
                processor::all_neighbours(vote)
            }
        }
    };
}

group!(Wave {
    fn rank(self) -> u32 {
        Workgroup.rank() % processor::wave_size()
    }
    fn size(self) -> u32 {
        processor::wave_size().min(Workgroup.size() - (Workgroup.rank() - self.rank()))
    }
}, wave_sync, wave_all, wave_share);

group!(Workgroup {
    fn rank(self) -> u32 {
        flatten(processor::lane_place(), processor::workgroup_shape())
    }
    fn size(self) -> u32 {
        volume(processor::workgroup_shape())
    }
}, workgroup_sync, processor::workgroup_all, workgroup_share);

#[inline(always)]
fn wave_all(vote: bool) -> bool {
    processor::wave_sync();
    processor::all_neighbours(vote)
}

#[inline(always)]
fn flatten([x, y, z]: [u32; 3], [width, height, _]: [u32; 3]) -> u32 {
    (z * height + y) * width + x
}

#[inline(always)]
fn volume([width, height, depth]: [u32; 3]) -> u32 {
    width * height * depth
}

/// Where this lane is in its launch. Shapes are flattened, x fastest.
pub mod grid {
    use super::{flatten, processor, volume};

    /// This workgroup's number, from 0.
    #[inline(always)]
    pub fn workgroup() -> u32 {
        flatten(processor::workgroup_place(), processor::grid_shape())
    }

    /// The number of workgroups.
    #[inline(always)]
    pub fn workgroups() -> u32 {
        volume(processor::grid_shape())
    }

    /// The number of lanes in a full wave.
    #[inline(always)]
    pub fn wave_size() -> u32 {
        processor::wave_size()
    }
}

/// # Safety
/// Whatever `work` asks.
#[inline(always)]
pub(crate) unsafe fn run_widest<V: Vectorised>(work: V) -> V::Output {
    // SAFETY: the caller's promise.
    unsafe { work.run::<Quad>() }
}

/// How often to poll before each [`rest`]: about a millisecond's worth, since what follows a rest
/// reads host memory.
#[inline(always)]
pub fn polls_between_rests(_crowded: bool) -> u32 {
    4096
}

/// Comes between two polls. A wait that has gone on for a while leaves the memory system to others.
#[inline(always)]
pub fn pause(polls: u32) {
    if polls > 128 {
        processor::nap();
    }
}

/// A lane has no core to give away, so this is one more pause.
#[inline(always)]
pub fn rest(_waited_ns: u64, _crowded: bool) {
    processor::nap();
}

/// Earlier loads whose values have been stored are complete before any later store is visible. A
/// GPU issues in order and never speculates, so this takes no instruction.
#[inline(always)]
pub fn fence_after_reads() {}

/// Where to start looking for a ready element among `count`, so that repeated scans reach every one.
#[inline(always)]
pub fn scan_start(_array: u64, count: usize) -> usize {
    crate::pick(processor::cycles(), count)
}

/// A lane has nowhere to remember a hit, so its scans start at random.
#[inline(always)]
pub fn remember_scan(_array: u64, _index: usize) {}

/// Adds `count`, which is below 4096, to `counter`, and returns the earlier value. Lanes of a wave
/// that call together on one counter get one unbroken range, in their order.
///
/// # Safety
/// As for [`Atomic::apply`].
#[inline(always)]
pub unsafe fn take_in_turn(counter: *mut u64, count: u32) -> u64 {
    let lanes = processor::active_lanes();
    let address = counter.addr() as u64;
    let is_together = processor::vote(lanes, processor::first_of(lanes, address) != address) == 0;
    let below = (1 << Wave.rank()) - 1;
    let (mut before, mut total) = (0, count);
    if is_together {
        total = 0;
        let mut bit = 0;
        while processor::vote(lanes, count >> bit != 0) != 0 {
            bit = processor::keep_rolled(bit);
            let have_it = processor::vote(lanes, count >> bit & 1 != 0);
            before += (have_it & below).count_ones() << bit;
            total += have_it.count_ones() << bit;
            bit += 1;
        }
    }
    let adds = !is_together || lanes & below == 0;
    // SAFETY: the caller's promise.
    let start = if adds { unsafe { u64::apply(counter, AtomicOp::Add(total.into())) } } else { 0 };
    let shared = processor::first_of(lanes, start);
    if is_together { shared + u64::from(before) } else { start }
}
