//! Letters as one CPU thread sends them: each in one burst, and only then looked at.
//!
//! Their words are those of `letters`. But a thread that followed its peer word by word would take
//! the cache line away from it for each.

use core::mem::MaybeUninit;

use oxshmem_arch::{Packet, Thread, copy};

use super::letters::Payloads;
use crate::context::Context;
use crate::team::{LINE_WORDS, Mailbox, PIECE_BYTES, RADIX, THREAD_LETTER_BYTES, Tag};
use crate::{Element, Operator, Result, Team, Transport};

/// A payload in this thread's own memory.
type Pieces = [u32; THREAD_LETTER_BYTES / PIECE_BYTES];

impl Payloads {
    #[inline(always)]
    fn of(self, rank: u32) -> *mut u8 {
        self.first.wrapping_add(rank as usize * self.step)
    }

    /// Whether every payload is a whole number of aligned pieces.
    #[inline(always)]
    fn is_in_pieces(self) -> bool {
        (self.first.addr() | self.step | self.bytes).is_multiple_of(PIECE_BYTES)
    }
}

/// The arguments of [`Context::deal_by_letters`].
#[derive(Clone, Copy)]
struct Deal<'a> {
    team: &'a Team,
    dest: Payloads,
    source: Payloads,
    root: Option<u32>,
    keeps_own: bool,
}

impl Deal<'_> {
    /// Writes to every member. Waits for those who have a payload, and for all if it `hears_all`.
    #[inline(always)]
    unsafe fn run(self, mailbox: &mut Mailbox<'_, impl Transport, Thread>, hears_all: bool) {
        let Self { team, dest, source, root, keeps_own } = self;
        let (me, bytes) = (team.rank(), source.bytes);
        let words = bytes.div_ceil(PIECE_BYTES) as u32;
        let has_payload = |rank: u32| root.is_none_or(|root| root == rank);
        let is_in_pieces = dest.is_in_pieces() && source.is_in_pieces();
        let mut spare = MaybeUninit::<Pieces>::uninit();
        let spare = spare.as_mut_ptr().cast::<u8>();
        let piece = |payload: *mut u8, word: u32| payload.wrapping_add(word as usize * PIECE_BYTES);
        // SAFETY: the caller's promise. Payloads that are not in pieces pass through `spare`.
        unsafe {
            for port in 0..team.size() - 1 {
                if !has_payload(me) {
                    mailbox.send(port, 0, 0u32);
                    continue;
                }
                let mut from = source.of(team.rank_after(port + 1));
                if !is_in_pieces {
                    Packet::store(0u32, piece(spare, words - 1));
                    copy(Thread, spare, from, bytes);
                    from = spare;
                }
                // The word that the receiver polls goes last.
                for word in (0..words).rev() {
                    mailbox.send(port, word, <u32 as Packet>::load(piece(from, word)));
                }
            }
            if has_payload(me) && keeps_own {
                copy(Thread, dest.of(me), source.of(me), bytes);
            }
            for port in 0..team.size() - 1 {
                let sender = team.rank_before(port + 1);
                let first = match hears_all {
                    true => mailbox.receive(port, 0),
                    false if has_payload(sender) => mailbox.receive_next(port, 0),
                    false => 0,
                };
                if !has_payload(sender) {
                    continue;
                }
                mailbox.prepare_to_receive(port, LINE_WORDS..words);
                let to = if is_in_pieces { dest.of(sender) } else { spare };
                Packet::store(first, to);
                for word in 1..words {
                    Packet::store(mailbox.receive_next(port, word), piece(to, word));
                }
                if !is_in_pieces {
                    copy(Thread, dest.of(sender), spare, bytes);
                }
            }
            // The next letter is likely to be as long. Closing prepares its first line.
            if words > LINE_WORDS {
                mailbox.prepare_next_letters(LINE_WORDS..words);
            }
        }
    }
}

impl<T: Transport> Context<T> {
    /// [`Context::deal_by_letters`], for payloads of up to [`THREAD_LETTER_BYTES`].
    #[inline(never)]
    pub(super) unsafe fn deal_whole_letters(
        &self,
        team: &Team,
        tag: Tag,
        dest: Payloads,
        source: Payloads,
        root: Option<u32>,
        keeps_own: bool,
    ) -> Result<()> {
        let deal = Deal { team, dest, source, root, keeps_own };
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(root) = root.filter(|_| team.runs_ahead()) {
                return self.exchange_ahead(team, tag, root, |mailbox| deal.run(mailbox, false));
            }
            self.exchange(Thread, team, tag, |mailbox| deal.run(mailbox, true))
        }
    }

    /// [`Context::reduce_by_letters`], for payloads of up to [`THREAD_LETTER_BYTES`].
    #[allow(clippy::too_many_arguments)]
    #[inline(always)]
    pub(super) unsafe fn reduce_whole_letters<E: Element>(
        &self,
        team: &Team,
        tag: Tag,
        operator: impl Operator<E>,
        dest: *mut E,
        source: Payloads,
        ranks: u32,
    ) -> Result<()> {
        let mut rows = MaybeUninit::<[Pieces; RADIX as usize]>::uninit();
        let rows = Payloads { first: rows.as_mut_ptr().cast(), step: source.bytes, ..source };
        // SAFETY: the caller's promise; a team that has letters has a row here for each member.
        unsafe {
            self.deal_whole_letters(team, tag, rows, source, None, true)?;
            let so_far = rows.first.cast::<E>();
            if ranks == 0 {
                rows.first.write_bytes(0, source.bytes);
            }
            for next in (1..ranks).map(|rank| rows.of(rank).cast::<E>()) {
                for index in 0..source.bytes / size_of::<E>() {
                    let [a, b] = [so_far, next].map(|row| row.add(index).read_unaligned());
                    so_far.add(index).write_unaligned(operator.apply(a, b));
                }
            }
            copy(Thread, dest.cast(), rows.first, source.bytes);
        }
        Ok(())
    }
}
