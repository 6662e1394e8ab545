//! The host's clock, and how a waiting thread backs off.

use core::time::Duration;
use std::sync::LazyLock;
use std::thread;
use std::time::Instant;

/// Nanoseconds since some moment in the past. Never zero.
pub fn now_ns() -> u64 {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    ORIGIN.elapsed().as_nanos() as u64 + 1
}

/// How often to poll before each [`rest`]. Where PEs share cores, the awaited one may need this core.
#[inline(always)]
pub fn polls_between_rests(crowded: bool) -> u32 {
    if crowded { 1 } else { 256 }
}

/// Comes between two polls. A poll that reaches a cache line just before the peer's store does takes
/// the line away, which costs the store another trip. So polls are few.
#[inline(always)]
pub fn pause(_polls: u32) {
    core::hint::spin_loop();
    // Orders nothing that matters: no answer can come before this thread's own stores have left.
    super::fence_sequential();
}

/// Gives the core away. A long wait sleeps, for so small a part of its length that the delay is
/// lost in it.
pub fn rest(waited_ns: u64, crowded: bool) {
    const LONGEST_NAP_NS: u64 = 1_000_000;
    let sleep_after_ns = if crowded { 2_000_000 } else { 100_000_000 };
    if waited_ns < sleep_after_ns {
        thread::yield_now();
    } else {
        thread::sleep(Duration::from_nanos((waited_ns / 32).min(LONGEST_NAP_NS)));
    }
}
