//! Collectives whose payloads are short enough to travel in the letters of one meeting.

use oxshmem_arch::{Group, IS_GPU, One, Own, Packet, SHUFFLE_LANES, Thread, keep_rolled};

use crate::context::Context;
use crate::team::{Mailbox, PIECE_BYTES, Tag};
use crate::{Element, Operator, Result, Team, Transport};

/// Four bytes of a payload, which may be unaligned in memory or cut short by its end.
#[derive(Clone, Copy)]
#[repr(C, packed)]
pub(crate) struct Piece(pub(crate) u32);

// SAFETY: an integer.
unsafe impl bytemuck::Zeroable for Piece {}
// SAFETY: an integer.
unsafe impl bytemuck::Pod for Piece {}

/// Local memory with a payload for, or from, each rank.
#[derive(Clone, Copy)]
pub(crate) struct Payloads {
    pub(crate) first: *mut u8,
    /// From one rank's payload to the next; zero if they are the same.
    pub(crate) step: usize,
    pub(crate) bytes: usize,
}

impl Payloads {
    /// Where unit `index` of the payload of `rank` lies, and how much of it is payload.
    #[inline(always)]
    fn place<U>(self, rank: u32, index: u32) -> (*mut u8, u32) {
        let start = index * size_of::<U>() as u32;
        let offset = rank * self.step as u32 + start;
        (self.first.wrapping_add(offset as usize), self.bytes as u32 - start)
    }

    /// A unit is an element or a [`Piece`].
    #[inline(always)]
    pub(crate) unsafe fn load<U: Element>(self, rank: u32, index: u32) -> U {
        let (from, left) = self.place::<U>(rank, index);
        // SAFETY: the caller names a unit of a payload, and no byte after its end is read.
        unsafe {
            if size_of::<U>() != PIECE_BYTES || align_of::<U>() == PIECE_BYTES {
                return Own::<One<U>>::load(from).0.0;
            }
            if left >= PIECE_BYTES as u32 && from.cast::<u32>().is_aligned() {
                return core::mem::transmute_copy(&Own::<u32>::load(from));
            }
            let mut piece = 0u32;
            for byte in 0..left.min(PIECE_BYTES as u32) as usize {
                piece |= u32::from(<u8 as Packet>::load(from.add(keep_rolled(byte)))) << (8 * byte);
            }
            core::mem::transmute_copy(&piece.to_le())
        }
    }

    #[inline(always)]
    pub(crate) unsafe fn store<U: Element>(self, rank: u32, index: u32, unit: U) {
        let (to, left) = self.place::<U>(rank, index);
        // SAFETY: as in `load`.
        unsafe {
            if size_of::<U>() != PIECE_BYTES || align_of::<U>() == PIECE_BYTES {
                return One(unit).store(to);
            }
            if left >= PIECE_BYTES as u32 && to.cast::<u32>().is_aligned() {
                return Packet::store(core::mem::transmute_copy::<U, u32>(&unit), to);
            }
            let piece = u32::from_le(core::mem::transmute_copy(&unit));
            for byte in 0..left.min(PIECE_BYTES as u32) as usize {
                Packet::store((piece >> (8 * byte)) as u8, to.add(keep_rolled(byte)));
            }
        }
    }
}

/// The bits that number `count` things. Tables are padded to that, which saves each lane a division.
#[inline(always)]
pub(super) fn bits_for(count: u32) -> u32 {
    u32::BITS - (count - 1).leading_zeros()
}

/// Whether elements of type `E` can be reduced in letters: they fill pieces, or share them evenly.
pub(super) const fn packs_into_pieces<E>() -> bool {
    size_of::<E>().is_multiple_of(PIECE_BYTES) || PIECE_BYTES.is_multiple_of(size_of::<E>())
}

impl<T: Transport> Context<T> {
    /// Sends each member its payload of `source`, and puts theirs into `dest`. With a `root`, only
    /// that rank's letters have payloads. This PE copies its own if `keeps_own`.
    #[allow(clippy::too_many_arguments)]
    #[inline(always)]
    pub(super) unsafe fn deal_by_letters<G: Group>(
        &self,
        group: G,
        team: &Team,
        tag: Tag,
        dest: Payloads,
        source: Payloads,
        root: Option<u32>,
        keeps_own: bool,
    ) -> Result<()> {
        if const { G::IS_THREAD && !IS_GPU } {
            if group.place_in_crew().0 != 0 {
                return Ok(());
            }
            // SAFETY: the caller's promise.
            return unsafe { self.deal_whole_letters(team, tag, dest, source, root, keeps_own) };
        }
        let (me, words) = (team.rank(), source.bytes.div_ceil(PIECE_BYTES) as u32);
        let has_payload = |rank: u32| root.is_none_or(|root| root == rank);
        let shift = bits_for(words);
        // The word of a cell, if the letter from `sender` has it.
        let word_of = |cell: u32, sender: u32| {
            Some(cell & ((1 << shift) - 1))
                .filter(|&word| word < if has_payload(sender) { words } else { 1 })
        };
        // SAFETY: the caller's promise; the words are those of the payloads.
        unsafe {
            let send = |mailbox: &mut Mailbox<'_, T, G>, cell: u32| {
                let (distance, Some(word)) = (cell >> shift, word_of(cell, me)) else { return };
                let piece = if has_payload(me) {
                    source.load(team.rank_after(distance), word)
                } else {
                    Piece(0)
                };
                if distance > 0 {
                    mailbox.send(distance - 1, word, piece);
                } else if has_payload(me) && keeps_own {
                    dest.store(me, word, piece);
                }
            };
            let receive = |mailbox: &mut Mailbox<'_, T, G>, cell: u32| {
                let distance = team.size().min(cell >> shift);
                let sender = team.rank_before(distance);
                let word = word_of(cell, sender).filter(|_| sender != me);
                let piece: Piece = mailbox.receive_in_step(word.map(|word| (distance - 1, word)));
                if let Some(word) = word.filter(|_| has_payload(sender)) {
                    dest.store(sender, word, piece);
                }
            };
            self.exchange(group, team, tag, |mailbox| {
                mailbox.send_and_receive(team.size() << shift, send, receive)
            })
        }
    }

    /// Sends each member its payload of `source`, and combines those of the first `ranks` members
    /// into `dest`, or zeroes it if there are none.
    #[allow(clippy::too_many_arguments)]
    #[inline(always)]
    pub(super) unsafe fn reduce_by_letters<G: Group, E: Element>(
        &self,
        group: G,
        team: &Team,
        tag: Tag,
        operator: impl Operator<E>,
        dest: *mut E,
        source: Payloads,
        ranks: u32,
    ) -> Result<()> {
        if const { G::IS_THREAD && !IS_GPU } {
            if group.place_in_crew().0 != 0 {
                return Ok(());
            }
            // SAFETY: the caller's promise.
            return unsafe { self.reduce_whole_letters(team, tag, operator, dest, source, ranks) };
        }
        let dest = Payloads { first: dest.cast(), step: 0, ..source };
        let apply = |so_far: E, next: E| operator.apply(so_far, next);
        let fold = Fold { group, team, dest, source, ranks };
        // SAFETY: the caller's promise.
        unsafe {
            self.exchange(group, team, tag, |mailbox| match size_of::<E>() >= PIECE_BYTES {
                true => fold.run(mailbox, apply),
                false => {
                    fold.run(mailbox, |Piece(so_far), Piece(next)| Piece(so_far.zip(next, apply)))
                }
            })
        }
    }
}

/// A reduction by letters. A unit is read for every member before its result is written, so `dest`
/// may be `source`.
struct Fold<'a, G> {
    group: G,
    team: &'a Team,
    dest: Payloads,
    source: Payloads,
    ranks: u32,
}

#[inline(always)]
pub(super) fn first_word<U>(unit: u32) -> u32 {
    unit * (size_of::<U>() / PIECE_BYTES) as u32
}

impl<G: Group> Fold<'_, G> {
    #[inline(always)]
    unsafe fn run<U: Element>(
        &self,
        mailbox: &mut Mailbox<'_, impl Transport, G>,
        combine: impl Fn(U, U) -> U,
    ) {
        let units = self.source.bytes.div_ceil(size_of::<U>()) as u32;
        // SAFETY: the caller's promise.
        unsafe {
            match self.group.size() >= SHUFFLE_LANES {
                true => self.across_lanes(mailbox, units, combine),
                false => self.in_each_lane(mailbox, units, combine),
            }
        }
    }

    /// Neighbouring lanes each swap a unit with one member, and then combine what they got.
    #[inline(always)]
    unsafe fn across_lanes<U: Element>(
        &self,
        mailbox: &mut Mailbox<'_, impl Transport, G>,
        units: u32,
        combine: impl Fn(U, U) -> U,
    ) {
        let Self { group, team, dest, source, ranks } = *self;
        let (shift, lanes) = (bits_for(team.size()), group.size() / SHUFFLE_LANES * SHUFFLE_LANES);
        let cells =
            if group.rank() < lanes { (units << shift).next_multiple_of(SHUFFLE_LANES) } else { 0 };
        let mut cell = group.rank();
        while cell < cells {
            cell = keep_rolled(cell as usize) as u32;
            let (unit, sender) = (cell >> shift, cell & ((1 << shift) - 1));
            // Spare lanes stand in for this PE, and so neither send nor receive.
            let distance =
                if unit < units && sender < team.size() { team.rank_before(sender) } else { 0 };
            let wanted = distance.checked_sub(1).map(|port| (port, first_word::<U>(unit)));
            // SAFETY: the caller's promise; the unit is one of the payloads'.
            let value = unsafe {
                let own: U = source.load(team.rank_after(distance), unit.min(units - 1));
                mailbox.read_epoch();
                wanted.inspect(|&(port, word)| mailbox.send(port, word, own));
                let theirs = mailbox.receive_in_step(wanted);
                if wanted.is_some() { theirs } else { own }
            };
            let of_rank = |rank: u32| {
                let (from, mut theirs) = ((cell - sender) % SHUFFLE_LANES + rank, value);
                for piece in bytemuck::bytes_of_mut(&mut theirs).as_chunks_mut().0 {
                    *piece = group.shuffle(u32::from_ne_bytes(*piece), from).to_ne_bytes();
                }
                theirs
            };
            let (mut so_far, mut rank) = (of_rank(0), 1);
            while rank < ranks {
                rank = keep_rolled(rank as usize) as u32;
                so_far = combine(so_far, of_rank(rank));
                rank += 1;
            }
            let so_far = if ranks == 0 { U::zeroed() } else { so_far };
            if unit < units && sender == 0 {
                // SAFETY: as above. The shuffles came after every lane's load of this unit.
                unsafe { dest.store(0, unit, so_far) };
            }
            cell += lanes;
        }
    }

    /// One lane sends a unit to every member, and combines theirs.
    #[inline(always)]
    unsafe fn in_each_lane<U: Element>(
        &self,
        mailbox: &mut Mailbox<'_, impl Transport, G>,
        units: u32,
        combine: impl Fn(U, U) -> U,
    ) {
        let Self { team, dest, source, .. } = *self;
        // SAFETY: the caller's promise; the units are those of the payloads.
        unsafe {
            let send = |mailbox: &mut Mailbox<'_, _, G>, unit: u32| {
                Thread.for_each(team.size() as usize - 1, |port| {
                    let outgoing: U = source.load(team.rank_after(port as u32 + 1), unit);
                    mailbox.send(port as u32, first_word::<U>(unit), outgoing);
                });
            };
            let receive = |mailbox: &mut Mailbox<'_, _, G>, unit: u32| {
                if unit >= units {
                    return;
                }
                let mut so_far = U::zeroed();
                Thread.for_each(team.size() as usize, |rank| {
                    let next = match team.rank_before(rank as u32) {
                        0 => source.load(rank as u32, unit),
                        distance => mailbox.receive(distance - 1, first_word::<U>(unit)),
                    };
                    so_far = match rank as u32 {
                        rank if rank >= self.ranks => so_far,
                        0 => next,
                        _ => combine(so_far, next),
                    };
                });
                dest.store(0, unit, so_far);
            };
            mailbox.send_and_receive(units, send, receive);
        }
    }
}
