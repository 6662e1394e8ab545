//! Short broadcasts in which the members wait only for the root.
//!
//! Where PEs share cores or have a network between them, hearing from everyone costs most of a
//! broadcast. There every member still writes to every other, but may leave the letters of its last
//! few broadcasts unchecked. Their number is at most the team's *lead*, and any other meeting first
//! checks them all.
//!
//! With `n = lead + 1`, the inbox has `2n` rows. A member that writes epoch `e` has had everyone's
//! letter of `e - n`, and its writers had checked `e - 2n`. So the row is free.

use oxshmem_arch::{IS_GPU, Packet, Thread, fence_sequential, rest};

use super::mailbox::{Mailbox, RADIX};
use super::{ChannelLayout, LEAD_SHIFT, TAGS_OFFSET, Tag, Team, UNCHECKED_OFFSET};
use crate::context::Context;
use crate::{Operation, Result, Sym, Transport};

/// The number of broadcasts whose tags a channel's header holds.
const KEPT_TAGS: u32 = 8;
/// A few trips over a network.
const LINGERING_POLLS: u32 = 64;

impl Team {
    /// This team, with as long a lead as its inbox has room for, up to `most`. All members use this
    /// form, from their first collective on, and [`settle`](Context::settle) after their last.
    /// It is for the host only.
    #[must_use]
    pub fn with_lead(self, layout: ChannelLayout, most: u32) -> Self {
        if !(2..=RADIX).contains(&self.size()) {
            return self;
        }
        let room = layout.inbox_bytes / (2 * self.ports() * self.slot_bytes);
        let lead = (1 << room.min(KEPT_TAGS).min(most.saturating_add(1)).ilog2()) - 1;
        Self { letters: self.letter_bytes() | lead << LEAD_SHIFT, ..self }
    }

    /// Whether a member may leave a short broadcast before the others have entered it.
    #[inline(always)]
    pub fn runs_ahead(&self) -> bool {
        self.lead() > 0
    }

    #[inline(always)]
    fn lead(&self) -> u32 {
        if IS_GPU { 0 } else { self.letters >> LEAD_SHIFT }
    }

    /// The number of rows of the inbox, a power of two. Meetings take turns at them.
    #[doc(hidden)]
    #[inline(always)]
    pub fn rows(&self) -> u32 {
        2 * (self.lead() + 1)
    }

    /// The number of the latest meetings, all broadcasts, whose letters are still to be checked.
    fn unchecked(&self) -> Sym<u8> {
        self.state.add(UNCHECKED_OFFSET)
    }

    /// The arguments of the broadcast of `epoch`, while it is unchecked.
    fn kept_tag(&self, epoch: u32) -> Sym<u8> {
        self.state.add(TAGS_OFFSET + (epoch % KEPT_TAGS) as usize * size_of::<u64>())
    }
}

impl<T: Transport> Context<T> {
    /// As [`Context::exchange`], for a broadcast in a team that runs ahead. `correspond` need
    /// receive only the letter of `root`.
    #[inline(always)]
    pub(crate) unsafe fn exchange_ahead(
        &self,
        team: &Team,
        tag: Tag,
        root: u32,
        correspond: impl FnOnce(&mut Mailbox<'_, T, Thread>),
    ) -> Result<()> {
        let mut mailbox = Mailbox::new(self, Thread, team, tag, None);
        // SAFETY: the caller's promise; the ports and the header are the team's.
        unsafe {
            let epoch = mailbox.epoch();
            let allowed = if team.wipes_at(epoch) { 0 } else { team.lead() };
            // Nobody needs the letters of a member that is ahead of the root. Once it has heard the
            // root, they can go with its next message, which halves the messages.
            let holds_back = allowed > 0
                && root != team.rank()
                && team.spans_nodes()
                && self.transport.sends_unprompted()
                && self.linger(&mut mailbox, team.rank_before(root) - 1);
            correspond(&mut mailbox);
            if !holds_back {
                self.transport.progress();
            }
            if root == team.rank() {
                // Any other member has compared its call with its root's. Of two on one node that
                // both take themselves for the root, this fence has one see the other's letter.
                fence_sequential();
                for port in 0..team.ports() {
                    let (theirs, ours) = mailbox.peek(port);
                    if Tag::is_mismatch(ours, theirs) {
                        mailbox.receive::<u32>(port, 0);
                    }
                }
            }
            mailbox.result?;
            Packet::store(tag.arguments, self.local(team.kept_tag(epoch)));
            let unchecked = <u32 as Packet>::load(self.local(team.unchecked())) + 1;
            self.check_letters(team, epoch, unchecked, allowed)?;
            mailbox.close()
        }
    }

    /// Polls briefly for the letter on `port`, and says whether it came meanwhile. A longer wait
    /// must follow this PE's own letters, from which a peer may learn of a mismatch.
    #[inline(never)]
    unsafe fn linger(&self, mailbox: &mut Mailbox<'_, T, Thread>, port: u32) -> bool {
        for polls in 0..LINGERING_POLLS {
            // SAFETY: the caller's promise.
            let (theirs, ours) = unsafe { mailbox.peek(port) };
            if theirs == ours {
                return polls > 0;
            }
            self.transport.progress();
            if self.watch.is_crowded() {
                rest(0, true);
            }
        }
        false
    }

    /// Waits until every member has entered the broadcasts that this PE has left, and fails if one
    /// called anything else. Only a team that [runs ahead](Team::runs_ahead) needs it.
    ///
    /// # Safety
    /// Nothing else of this PE uses the team meanwhile.
    #[inline(never)]
    pub unsafe fn settle(&self, team: &Team) -> Result<()> {
        if !team.runs_ahead() {
            return Ok(());
        }
        // SAFETY: the caller's promise; both words are in the header.
        unsafe {
            match <u32 as Packet>::load(self.local(team.unchecked())) {
                0 => Ok(()),
                unchecked => {
                    self.check_letters(team, Packet::load(self.local(team.state)), unchecked, 0)
                }
            }
        }
    }

    /// Checks the oldest of the `unchecked` broadcasts up to `latest`, until those `allowed` remain.
    unsafe fn check_letters(
        &self,
        team: &Team,
        latest: u32,
        unchecked: u32,
        allowed: u32,
    ) -> Result<()> {
        // A report must not blame the routine that this thread is in by now.
        #[cfg(unix)]
        let _aside = crate::stall::CallAside::new();
        // SAFETY: the caller's promise; the ports and the header are the team's.
        unsafe {
            for age in (allowed..unchecked).rev() {
                let epoch = latest.wrapping_sub(age);
                let arguments = Packet::load(self.local(team.kept_tag(epoch)));
                let tag = Tag::of_arguments(Operation::Broadcast, arguments);
                let mut past = Mailbox::new(self, Thread, team, tag, Some(epoch.wrapping_sub(1)));
                (0..team.ports()).for_each(|port| _ = past.receive_next(port, 0));
                past.result?;
            }
            Packet::store(unchecked.min(allowed), self.local(team.unchecked()));
        }
        Ok(())
    }
}
