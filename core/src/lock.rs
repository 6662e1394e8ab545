//! First-come, first-served locks in one 32-bit word, which starts as zero.
//!
//! The word on PE 0 holds the next ticket in bits 0 to 14 and the ticket being served in bits 16 to
//! 30. Both wrap by plain addition: bit 15 catches the first's carry until the PE that caused it
//! takes it out, and the second's falls off the top. So up to 32,767 may wait at once.

use oxshmem_arch::{Group, IS_GPU, Order, Thread, Word, fence_release, now_ns, pause, rest};

use crate::context::Context;
use crate::{Awaited, Operation, Result, Sym, Transport};

const HOME: u32 = 0;
const TICKET_MASK: u32 = 0x7fff;
const CARRY: u32 = 0x8000;
const SERVE_NEXT: u32 = 0x1_0000;
/// Beside critical sections that take longer than this, the switches between PEs do not count.
const LONGEST_GIVING_WAY_NS: u64 = 100_000;
/// These take about as long as a switch between PEs.
const POLLS_OF_THE_NEXT: u32 = 64;

#[inline(always)]
fn next_ticket(word: u32) -> u32 {
    word & TICKET_MASK
}

#[inline(always)]
fn being_served(word: u32) -> u32 {
    (word / SERVE_NEXT) & TICKET_MASK
}

impl<T: Transport> Context<T> {
    /// Takes `lock` for the group, and sees all that its earlier holders did.
    #[inline]
    pub unsafe fn set_lock(&self, group: impl Group, lock: Sym<u32>) -> Result<()> {
        // SAFETY: the caller's promise.
        self.on_leader(group, Operation::Lock, || unsafe {
            let word = self.atomic_fetch_inc(lock, HOME)?;
            self.wait_for_turn(lock, word)
        })
    }

    /// Takes `lock` for the group if it is free, and says whether it was.
    #[inline]
    pub unsafe fn try_lock(&self, group: impl Group, lock: Sym<u32>) -> Result<bool> {
        // SAFETY: the caller's promise.
        let taken = self.once(group, || unsafe {
            let word = self.atomic_fetch(lock, HOME)?;
            if next_ticket(word) != being_served(word)
                || self.atomic_compare_swap(lock, word, word + 1, HOME)? != word
            {
                return Ok(0);
            }
            self.wait_for_turn(lock, word).map(|()| 1)
        });
        Ok(taken? != 0)
    }

    /// Completes this context's operations and gives up `lock`, which the group holds.
    #[inline]
    pub unsafe fn clear_lock(&self, group: impl Group, lock: Sym<u32>) -> Result<()> {
        self.on_leader(group, Operation::Lock, || {
            self.transport.quiet()?;
            // The next holder sees all that this one stored.
            fence_release();
            // SAFETY: the caller's promise.
            unsafe { self.atomic_add(lock, SERVE_NEXT, HOME)? };
            self.transport.progress();
            if self.watch.is_crowded() {
                // SAFETY: the caller's promise.
                unsafe { self.make_way(lock) };
            }
            Ok(())
        })
    }

    /// Gives the core away until those who now wait for `lock` have had it, since they may need the
    /// core. A PE that drew its next ticket first would keep the queue full of PEs that are not running.
    #[inline(never)]
    unsafe fn make_way(&self, lock: Sym<u32>) {
        let Some(home) = self.direct(lock, HOME) else { return };
        // SAFETY: the caller's promise.
        let look = || unsafe { Word::load(home, Order::Relaxed) };
        let queue = look();
        let served_since = |ticket: u32| ticket.wrapping_sub(being_served(queue)) & TICKET_MASK;
        let waiting = served_since(next_ticket(queue));
        if waiting > 0 {
            let until_ns = now_ns() + LONGEST_GIVING_WAY_NS;
            while served_since(being_served(look())) < waiting && now_ns() < until_ns {
                rest(0, true);
            }
        }
    }

    /// Polls briefly if the ticket drawn from `word` is the next, and says whether its turn came.
    /// The holder is then likely to be running, and yielding would leave the lock to a PE that is not.
    #[inline(never)]
    unsafe fn follows_at_once(&self, lock: Sym<u32>, word: u32) -> bool {
        let ticket = next_ticket(word);
        let is_next = being_served(word.wrapping_add(SERVE_NEXT)) == ticket;
        let Some(home) = self.direct(lock, HOME).filter(|_| is_next) else { return false };
        (0..POLLS_OF_THE_NEXT).any(|polls| {
            pause(polls);
            // SAFETY: the caller's promise. The load acquires what the last holder released.
            being_served(unsafe { Word::load(home, Order::Ordered) }) == ticket
        })
    }

    /// Waits with the ticket that was drawn from `word`.
    #[inline(always)]
    unsafe fn wait_for_turn(&self, lock: Sym<u32>, word: u32) -> Result<()> {
        let ticket = next_ticket(word);
        if ticket == TICKET_MASK {
            // SAFETY: the caller's promise.
            unsafe { self.atomic_fetch_add(lock, CARRY.wrapping_neg(), HOME)? };
        }
        // On a CPU the draw has acquired, so a free lock costs one trip to its home.
        if !IS_GPU && being_served(word) == ticket {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        if self.watch.is_crowded() && unsafe { self.follows_at_once(lock, word) } {
            return Ok(());
        }
        let awaited = Awaited { operation: Operation::Lock, peer: None, value: ticket.into() };
        // SAFETY: the caller's promise. The fetch acquires what the last holder released.
        self.wait_for(Thread, awaited, || match unsafe { self.atomic_fetch(lock, HOME) } {
            Ok(word) => (being_served(word) == ticket).then_some(Ok(())),
            Err(fault) => Some(Err(fault)),
        })?
    }
}
