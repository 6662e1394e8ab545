//! How the members of a team with a channel meet, and pass short payloads as they do.
//!
//! In a team of up to [`RADIX`], each member writes a letter to every other and waits for one from
//! every other: one trip. Larger teams take a few such rounds, without payloads.
//!
//! Each 8-byte word of a letter holds 4 bytes of payload and a flag, so it needs no fence and words
//! may arrive in any order. The flag holds the epoch and a tag that catches mismatched collectives.
//!
//! The inbox has two rows of slots, for even and odd epochs. A member that writes epoch `e + 2` has
//! had everyone's letter of `e + 1`, so everyone has finished reading `e`. A team that
//! [runs ahead](super::ahead) has more rows.

use core::ops::Range;

use oxshmem_arch::{self as arch, AtomicOp, Group, Order, Own, Packet, SHUFFLE_LANES, Scope, Word};

use super::tag::{EPOCH_SHIFT, Tag};
use super::{ChannelLayout, HEADER_BYTES, Team};
use crate::context::Context;
use crate::{Element, Result, Sym, Transport};

/// The most members that meet in one round.
pub(crate) const RADIX: u32 = 32;
/// The bytes of payload in each word of a letter.
pub(crate) const PIECE_BYTES: usize = 4;
/// The longest payload that a CPU thread sends in a letter.
pub(crate) const THREAD_LETTER_BYTES: usize = 128;
/// The words of a letter in each cache line.
pub(crate) const LINE_WORDS: u32 = 8;

/// Each row of the inbox is wiped twice in the epochs that a flag can tell apart, so the tail
/// of an old, long letter is never taken for part of a new one.
const WIPE_PERIOD: u32 = 1 << (u32::BITS - EPOCH_SHIFT - 1);

/// The number of peers written to in the round whose nearest peer is `distance` away.
#[inline(always)]
fn fan_out(size: u32, distance: u32) -> u32 {
    (RADIX - 1).min(if distance == 1 { size - 1 } else { (size - 1) / distance })
}

/// The number of letters that a member receives in one meeting.
pub(super) fn ports(size: u32) -> u32 {
    core::iter::successors(Some(1), |distance| Some(distance * RADIX))
        .take_while(|&distance| distance < size)
        .map(|distance| fan_out(size, distance))
        .sum()
}

/// Slots are whole cache lines, so that no two senders share one.
pub(super) fn slot_bytes(layout: ChannelLayout, ports: u32) -> u32 {
    (2 * layout.letter_bytes).min(layout.inbox_bytes / 2 / ports.max(1) / 64 * 64)
}

pub(super) fn letter_bytes(size: u32, slot_bytes: u32) -> u32 {
    if size <= RADIX { slot_bytes / 2 } else { 0 }
}

impl Team {
    /// The bytes of payload that a slot has room for.
    #[inline(always)]
    pub(crate) fn slot_payload(&self) -> usize {
        self.slot_bytes as usize / size_of::<u64>() * PIECE_BYTES
    }

    /// Whether the meeting `epoch` ends by wiping its row of the inbox.
    #[inline(always)]
    pub(super) fn wipes_at(&self, epoch: u32) -> bool {
        epoch % WIPE_PERIOD < self.rows()
    }

    /// Whether payloads of `bytes` are better sent as letters by a group of type `G`.
    #[inline(always)]
    pub(crate) fn fits_letter<G: Group>(&self, bytes: usize) -> bool {
        // A GPU lane waits for one word at a time, so it should not have many.
        let most_words = match G::SCOPE {
            Scope::Thread if !arch::IS_GPU && bytes <= THREAD_LETTER_BYTES => u32::MAX,
            Scope::Thread if !arch::IS_GPU => return false,
            Scope::Thread => 8,
            Scope::Wave => 128,
            Scope::Workgroup => 2048,
        };
        // Zero wraps, so that it never fits.
        bytes.wrapping_sub(1) < self.letter_bytes() as usize
            && (bytes <= 8 || bytes.div_ceil(PIECE_BYTES) as u32 * self.ports() <= most_words)
    }
}

/// What one look at the words of a unit found.
#[derive(Clone, Copy)]
pub(crate) struct Read<U> {
    unit: U,
    /// Whether every word had the flag of this meeting.
    is_whole: bool,
    first_flag: u32,
}

impl<U> Read<U> {
    #[inline(always)]
    pub(crate) fn whole(self) -> Option<U> {
        self.is_whole.then_some(self.unit)
    }
}

/// The store of one word of a letter or message.
#[inline(always)]
pub(crate) fn flagged(flag: u32, piece: u32) -> AtomicOp<u64> {
    AtomicOp::Swap(u64::from(flag) << 32 | u64::from(piece))
}

/// The first word is loaded in `order`, and the others are relaxed.
#[inline(always)]
pub(crate) unsafe fn read_unit<U: Element>(words: *const u64, flag: u32, order: Order) -> Read<U> {
    let mut read = Read { unit: U::zeroed(), is_whole: true, first_flag: 0 };
    // Backwards, so that the one load that acquires holds up no other.
    for (index, piece) in
        bytemuck::bytes_of_mut(&mut read.unit).as_chunks_mut().0.iter_mut().enumerate().rev()
    {
        let order = if index == 0 { order } else { Order::Relaxed };
        // SAFETY: the caller names words of this PE's inbox.
        let word = unsafe { Word::load(words.add(index), order) };
        (*piece, read.first_flag) = ((word as u32).to_ne_bytes(), (word >> 32) as u32);
        read.is_whole &= read.first_flag == flag;
    }
    read
}

#[inline(always)]
fn prepare_lines(slot: *mut u64, Range { start: mut word, end }: Range<u32>) {
    while word < end {
        arch::prepare_store(slot.wrapping_add(word as usize).cast());
        word += LINE_WORDS;
    }
}

/// One lane's end of a round of a meeting. Port `p` sends to the member `(p + 1) * distance` ranks
/// ahead, and receives from the one that far behind.
pub(crate) struct Mailbox<'a, T, G> {
    context: &'a Context<T>,
    group: G,
    team: &'a Team,
    tag: Tag,
    /// The epoch of the team's last meeting, once this lane has read it.
    last_epoch: Option<u32>,
    first_port: u32,
    distance: u32,
    /// After a fault the lane sends and receives nothing more, but keeps in step with the others.
    pub(super) result: Result<()>,
}

impl<'a, T: Transport, G: Group> Mailbox<'a, T, G> {
    /// The mailbox of the meeting after `last_epoch`, which by default is the team's last.
    #[inline(always)]
    pub(super) fn new(
        context: &'a Context<T>,
        group: G,
        team: &'a Team,
        tag: Tag,
        last_epoch: Option<u32>,
    ) -> Self {
        Self { context, group, team, tag, last_epoch, first_port: 0, distance: 1, result: Ok(()) }
    }

    /// Reads the epoch when it is first needed. So on a GPU idle lanes never do, and the others
    /// wait for it together with their payload.
    #[inline(always)]
    pub(crate) unsafe fn read_epoch(&mut self) -> u32 {
        let channel = self.context.local(self.team.state);
        // SAFETY: a channel starts with the epoch of its last meeting.
        *self.last_epoch.get_or_insert_with(|| unsafe { Own::load(channel) }.0)
    }

    #[inline(always)]
    pub(super) unsafe fn epoch(&mut self) -> u32 {
        // SAFETY: the caller's promise.
        (arch::pin_here(unsafe { self.read_epoch() } as usize) as u32).wrapping_add(1)
    }

    /// Makes port 0 use `slot`, and reach `distance` ranks.
    #[inline(always)]
    pub(crate) fn aim(&mut self, slot: u32, distance: u32) -> &mut Self {
        (self.first_port, self.distance) = (slot, distance);
        self
    }

    /// Whether this lane has had no fault.
    #[inline(always)]
    pub(crate) fn is_sound(&self) -> bool {
        self.result.is_ok()
    }

    /// A word of the inbox, and the flag that it has in this meeting.
    #[inline(always)]
    unsafe fn word(&mut self, port: u32, word: u32) -> (Sym<u64>, u32) {
        // SAFETY: the caller's promise.
        let epoch = unsafe { self.epoch() };
        let slot = (epoch & (self.team.rows() - 1)) * self.team.ports() + self.first_port + port;
        let offset =
            HEADER_BYTES as u32 + slot * self.team.slot_bytes + word * size_of::<u64>() as u32;
        (self.team.state.add(offset as usize).cast(), self.tag.flag(epoch))
    }

    /// Sends `unit`, a whole number of pieces, as the words from `first_word` on.
    #[inline(always)]
    pub(crate) unsafe fn send<U: Element>(&mut self, port: u32, first_word: u32, unit: U) {
        let receiver = self.team.pe(self.team.rank_after((port + 1) * self.distance));
        // SAFETY: the caller names words of the receiver's slot.
        unsafe {
            let (words, flag) = self.word(port, first_word);
            for (index, piece) in bytemuck::bytes_of(&unit).as_chunks().0.iter().enumerate() {
                let packed = flagged(flag, u32::from_ne_bytes(*piece));
                self.result = self.result.and(self.context.transport.notify(
                    words.add(index),
                    packed,
                    receiver,
                ));
            }
        }
    }

    /// Waits for a unit that [`Mailbox::send`] sent, and acquires what its sender has published.
    #[inline(always)]
    pub(crate) unsafe fn receive<U: Element>(&mut self, port: u32, first_word: u32) -> U {
        let (context, tag) = (self.context, self.tag);
        let sender = self.team.pe(self.team.rank_before((port + 1) * self.distance));
        // SAFETY: the caller names words of this PE's slot.
        let (words, flag) = unsafe { self.word(port, first_word) };
        // SAFETY: as above.
        let read = || unsafe { read_unit::<U>(context.local(words), flag, Order::Ordered) };
        let look_for_mismatch = || {
            let theirs = read().first_flag;
            Tag::is_mismatch(flag, theirs).then(|| tag.mismatch(sender, theirs))
        };
        let subject = tag.subject(Some(sender)).in_meeting(flag >> EPOCH_SHIFT);
        let received = self.result.and_then(|()| {
            context.watch.wait_unless(self.group, subject, look_for_mismatch, || {
                context.transport.progress();
                read().whole()
            })
        });
        self.result = received.map(drop);
        received.unwrap_or(U::zeroed())
    }

    /// The flag of the letter on `port`, and that of this meeting.
    #[inline(always)]
    pub(super) unsafe fn peek(&mut self, port: u32) -> (u32, u32) {
        // SAFETY: the caller names one of this PE's slots.
        unsafe {
            let (place, flag) = self.word(port, 0);
            (read_unit::<u32>(self.context.local(place), flag, Order::Relaxed).first_flag, flag)
        }
    }

    /// [`Mailbox::receive`] of a piece that is nearly always there, such as one that was sent before
    /// one that has come.
    #[inline(always)]
    pub(crate) unsafe fn receive_next(&mut self, port: u32, word: u32) -> u32 {
        // SAFETY: the caller names a word of this PE's slot.
        unsafe {
            let (place, flag) = self.word(port, word);
            let read = read_unit(self.context.local(place), flag, Order::Ordered);
            if read.is_whole {
                return read.unit;
            }
            core::hint::cold_path();
            self.receive(port, word)
        }
    }

    /// [`Mailbox::receive`] of the port and word that each lane has `wanted`, if any. Neighbouring
    /// lanes all call, and at first poll in step: once the lanes of an NVIDIA warp have spun apart,
    /// they take turns at everything that follows.
    #[inline(always)]
    pub(crate) unsafe fn receive_in_step<U: Element>(&mut self, wanted: Option<(u32, u32)>) -> U {
        const POLLS_IN_STEP: usize = if arch::IS_GPU { 128 } else { 2 };
        let (port, first_word) = wanted.unwrap_or_default();
        // SAFETY: the caller's promise; every inbox has a first word.
        unsafe {
            let mut polls = 0;
            if !G::IS_THREAD {
                let (words, flag) = self.word(port, first_word);
                while polls < POLLS_IN_STEP {
                    polls = arch::keep_rolled(polls) + 1;
                    self.context.transport.progress();
                    let read = read_unit(self.context.local(words), flag, Order::Ordered);
                    if self.group.all_neighbours(read.is_whole | wanted.is_none()) {
                        return read.unit;
                    }
                }
            }
            if wanted.is_some() {
                self.receive(arch::pin_here(port as usize) as u32, first_word)
            } else {
                U::zeroed()
            }
        }
    }

    /// Calls `send` and `receive` with this lane's share of the cells `0..count`, and `receive`
    /// also with cells beyond those, so that neighbouring lanes call it together.
    ///
    /// One thread sends all before it waits for any. Lanes have few cells each, and save
    /// instructions by doing both in one loop; they go in the same order on every PE, so none
    /// waits for a word that is held up behind it.
    #[inline(always)]
    pub(crate) fn send_and_receive(
        &mut self,
        count: u32,
        send: impl Fn(&mut Self, u32),
        receive: impl Fn(&mut Self, u32),
    ) {
        let group = self.group;
        if G::IS_THREAD {
            group.for_each(count as usize, |cell| send(self, cell as u32));
            return group.for_each(count as usize, |cell| receive(self, cell as u32));
        }
        let (mut cell, end) = (group.rank(), count + group.rank() % SHUFFLE_LANES);
        while cell < end {
            cell = arch::keep_rolled(cell as usize) as u32;
            // SAFETY: whoever opened the mailbox vouches for the team. All lanes load it now, so
            // that none waits for it after its neighbours have waited for their payloads.
            unsafe { self.read_epoch() };
            if cell < count {
                send(self, cell);
            }
            receive(self, cell);
            cell += group.size();
        }
    }

    /// Fetches the lines that hold `words` of this PE's next letters, which takes one of their two
    /// trips out of the next meeting. Once every peer's letter has come, none uses those lines.
    #[inline(always)]
    pub(crate) unsafe fn prepare_next_letters(&mut self, words: Range<u32>) {
        // SAFETY: the caller's promise.
        let mut next = Self { last_epoch: Some(unsafe { self.epoch() }), ..*self };
        for port in 0..self.team.ports() {
            let receiver = self.team.pe(self.team.rank_after(port + 1));
            // SAFETY: as above.
            if let Some(slot) = self.context.direct(unsafe { next.word(port, 0) }.0, receiver) {
                prepare_lines(slot, words.clone());
            }
        }
    }

    /// Fetches the lines that hold `words` of the letter on `port`, all at once.
    #[inline(always)]
    pub(crate) unsafe fn prepare_to_receive(&mut self, port: u32, words: Range<u32>) {
        // SAFETY: the caller's promise.
        prepare_lines(self.context.local(unsafe { self.word(port, 0) }.0), words);
    }

    /// Ends the meeting, for all lanes alike.
    #[inline(always)]
    pub(super) unsafe fn close(mut self) -> Result<()> {
        let Self { context, group, team, result, .. } = self;
        // SAFETY: the caller's promise. The words wiped are this epoch's row of the inbox, which
        // nobody writes before this PE's next letter.
        unsafe {
            let wipe_is_due = group.is_leader() && team.wipes_at(self.epoch());
            if !group.all(result.is_ok() && !wipe_is_due) {
                context.watch.agree(group, self.tag.operation, result)?;
                self.first_port = 0;
                let row = context.local(self.word(0, 0).0);
                let words = (team.ports() * team.slot_bytes) as usize / size_of::<u64>();
                group.for_each(words, |word| Word::store(row.add(word), 0, Order::Relaxed));
                // The zeros land before that letter, and so before what it lets peers write here.
                arch::fence_release();
                group.sync();
            }
            if group.is_leader() {
                Packet::store(self.epoch(), context.local(team.state));
            }
            if const { G::IS_THREAD && !arch::IS_GPU } && team.size() <= RADIX && team.mates() == 0
            {
                self.prepare_next_letters(0..1);
            }
        }
        // This epoch's letters are read before the next one lets peers overwrite them.
        arch::fence_after_reads();
        Ok(())
    }
}

impl<T: Transport> Context<T> {
    #[inline(always)]
    pub(super) unsafe fn open_mailbox<'a, G: Group>(
        &'a self,
        group: G,
        team: &'a Team,
        tag: Tag,
    ) -> Mailbox<'a, T, G> {
        group.sync();
        let mut mailbox = Mailbox::new(self, group, team, tag, None);
        if team.runs_ahead() && group.is_leader() {
            // SAFETY: the caller's promise.
            mailbox.result = unsafe { self.settle(team) };
        }
        mailbox
    }

    /// Meets the other members of a team of one round. Among them the lanes must, in `correspond`,
    /// send and receive word 0 on every port, and receive every word that is sent. It publishes
    /// nothing else.
    #[inline(always)]
    pub(crate) unsafe fn exchange<G: Group>(
        &self,
        group: G,
        team: &Team,
        tag: Tag,
        correspond: impl FnOnce(&mut Mailbox<'_, T, G>),
    ) -> Result<()> {
        if group.place_in_crew().0 != 0 {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe {
            let mut mailbox = self.open_mailbox(group, team, tag);
            mailbox.read_epoch();
            correspond(&mut mailbox);
            mailbox.close()
        }
    }

    /// Meets the other members, who then see all that this PE stored before if `tag` publishes.
    #[inline(always)]
    pub(crate) unsafe fn meet_on_channel(
        &self,
        group: impl Group,
        team: &Team,
        tag: Tag,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            let mut mailbox = self.open_mailbox(group, team, tag);
            let mut ports = fan_out(team.size(), 1);
            mailbox.read_epoch();
            loop {
                if group.rank() < SHUFFLE_LANES {
                    // The lanes that write letters publish the whole group's stores, and those that
                    // earlier rounds have acquired.
                    match tag.publishes || mailbox.distance > 1 {
                        true => arch::fence_release(),
                        false => arch::fence_after_reads(),
                    }
                }
                mailbox.send_and_receive(
                    ports,
                    |mailbox, port| mailbox.send(port, 0, 0u32),
                    |mailbox, port| {
                        _ = mailbox.receive_in_step::<u32>((port < ports).then_some((port, 0)))
                    },
                );
                if mailbox.distance * RADIX >= team.size() {
                    return mailbox.close();
                }
                self.watch.agree(group, tag.operation, mailbox.result)?;
                mailbox.first_port += ports;
                mailbox.distance *= RADIX;
                ports = fan_out(team.size(), mailbox.distance);
            }
        }
    }
}
