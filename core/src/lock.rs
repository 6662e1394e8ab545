//! First-come, first-served locks in one 32-bit word, which starts as zero.
//!
//! The word on PE 0 holds the next ticket in bits 0 to 14 and the ticket being served in bits 16 to
//! 30. Both wrap by plain addition: bit 15 catches the first's carry until the PE that caused it
//! takes it out, and the second's falls off the top. So up to 32,767 may wait at once.

use oxshmem_arch::{Group, IS_GPU, Thread, fence_release};

use crate::context::Context;
use crate::{Awaited, Operation, Result, Sym, Transport};

const HOME: u32 = 0;
const TICKET_MASK: u32 = 0x7fff;
const CARRY: u32 = 0x8000;
const SERVE_NEXT: u32 = 0x1_0000;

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
            Ok(())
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
        let awaited = Awaited { operation: Operation::Lock, peer: None, value: ticket.into() };
        // SAFETY: the caller's promise. The fetch acquires what the last holder released.
        self.wait_for(Thread, awaited, || match unsafe { self.atomic_fetch(lock, HOME) } {
            Ok(word) => (being_served(word) == ticket).then_some(Ok(())),
            Err(fault) => Some(Err(fault)),
        })?
    }
}
