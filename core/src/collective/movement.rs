//! Collectives that move data without combining it.

use oxshmem_arch::{Group, Own, Packet, Quad, keep_rolled, pin_here, store_shared};

use super::crew::lean;
use super::letters::{Payloads, bits_for};
use super::{Reach, crew, own_part, portion};
use crate::context::Context;
use crate::team::Tag;
use crate::{Completion, Element, Fault, Operation, Result, Strides, Sym, Team, Transport};

const QUAD: usize = size_of::<Quad>();

/// The most that a broadcast's root sends in all, if every member fetches the whole from it.
const FETCH_WHOLE_BYTES: u32 = 512 << 10;

/// Below this, a piece of a broadcast would spend more time in latency than overlap saves.
const LEAST_PIECE_BYTES: usize = 256 << 10;

/// Whether a broadcast writes the root's own destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RootDest {
    /// It does, as for teams.
    Written,
    /// It does not, as for the active sets of OpenSHMEM 1.4.
    Untouched,
}

/// The part of a buffer that an `alltoallv` exchanges with one member, in elements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Block {
    /// Where it starts.
    pub start: usize,
    /// Its length.
    pub count: usize,
}

impl<T: Transport> Context<T> {
    /// Copies `source` on the member of rank `root` to every member's `dest`, which may be `source`.
    #[inline]
    pub unsafe fn broadcast<E: Element>(
        &self,
        group: impl Group,
        team: &Team,
        dest: Sym<E>,
        source: Sym<E>,
        count: usize,
        root: u32,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            self.broadcast_bytes(
                group,
                team,
                dest.cast(),
                source.cast(),
                count * size_of::<E>(),
                root,
                RootDest::Written,
            )
        }
    }

    /// [`Context::broadcast`] of bytes, with a choice about the root's destination.
    #[allow(clippy::too_many_arguments)]
    #[inline]
    pub unsafe fn broadcast_bytes<G: Group>(
        &self,
        group: G,
        team: &Team,
        dest: Sym<u8>,
        source: Sym<u8>,
        bytes: usize,
        root: u32,
        root_dest: RootDest,
    ) -> Result<()> {
        let tag = Tag::new(Operation::Broadcast, bytes, root);
        let receives =
            |rank: u32| rank != root || (root_dest == RootDest::Written && dest != source);
        let me = team.rank();
        if team.fits_letter::<G>(bytes) {
            let [to, from] =
                [dest, source].map(|buffer| Payloads { first: self.local(buffer), step: 0, bytes });
            // SAFETY: the caller's promise.
            return unsafe {
                self.deal_by_letters(group, team, tag, to, from, Some(root), receives(me))
            };
        }
        let spans_nodes = !T::ALWAYS_DIRECT && team.mates() > 0;
        let tag = tag.at(dest).at(source);
        // While the root sends little, or no more than it must, lanes are done soonest this way.
        let is_pair = team.size() == 2 && !spans_nodes;
        let fetches_whole =
            !G::IS_THREAD && (is_pair || team.total_is_within(bytes, FETCH_WHOLE_BYTES));
        let reach = Reach { is_target: !fetches_whole || me == root, writes_peers: !fetches_whole };
        // A root that would get its own bytes back over a network copies them instead.
        let copies_itself = spans_nodes && me == root && receives(me);
        let held = if me == root { source } else { dest };
        // SAFETY: the caller's promise; the part lies inside both buffers.
        unsafe {
            self.between_meetings_with(group, team, tag, reach, || {
                if fetches_whole {
                    if !receives(me) {
                        return Ok(());
                    }
                    let part = portion::<u8>(group, 0..bytes);
                    let (to, from) = (self.local(dest.add(part.start)), source.add(part.start));
                    let (pe, bytes) = (team.pe(root), part.len());
                    return self.transport.get(
                        lean(group),
                        to,
                        from,
                        bytes,
                        pe,
                        Completion::Blocking,
                    );
                }
                // Each member fetches a part and hands it to the others, so the root sends each byte once.
                let part = if spans_nodes && team.size() == 2 {
                    // The other member has nobody to hand a part to, and asking for it would cost a trip.
                    0..if me == root { bytes } else { 0 }
                } else {
                    own_part::<u8>(group, team, pin_here(bytes))
                };
                let (to, from) = (dest.add(part.start), source.add(part.start));
                if part.is_empty() && !copies_itself
                    || self.fan_out(group, team, [to, from], part.len(), root, receives(root))
                {
                    return Ok(());
                }
                let pass_on = |start: usize, bytes: usize| {
                    let (to, from, own) =
                        (dest.add(start), source.add(start), self.local(held.add(start)));
                    if me != root {
                        self.get(lean(group), self.local(to), from, bytes, team.pe(root))?;
                    }
                    self.each_member(team, |rank| {
                        let has_it = if rank == root { spans_nodes } else { rank == me };
                        if has_it || !receives(rank) || !self.spreads_to(team, rank) {
                            return Ok(());
                        }
                        self.transport.put(
                            lean(group),
                            to,
                            own,
                            bytes,
                            team.pe(rank),
                            Completion::NonBlocking,
                        )
                    })
                };
                if !spans_nodes {
                    return pass_on(part.start, part.len());
                }
                // One piece goes out while the next comes in.
                let piece = LEAST_PIECE_BYTES.max(part.len() / 8);
                let mut starts = part.clone().step_by(piece);
                starts.try_for_each(|start| pass_on(start, piece.min(part.end - start)))?;
                if copies_itself {
                    self.transport.progress();
                    self.get(group, self.local(dest), source, bytes, team.pe(me))?;
                }
                Ok(())
            })?;
            if fetches_whole {
                return Ok(());
            }
            let part_of = |rank| crew::part_of::<u8>(0..bytes, rank, team.size());
            self.relay(group, team, tag, dest, held, part_of, |rank| rank != root)
        }
    }

    /// Gathers every member's `count` elements into every member's `dest`, in the order of the
    /// ranks. `source` may be this PE's own place in `dest`.
    #[inline]
    pub unsafe fn fcollect<E: Element>(
        &self,
        group: impl Group,
        team: &Team,
        dest: Sym<E>,
        source: Sym<E>,
        count: usize,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            self.deal(
                group,
                team,
                Operation::Fcollect,
                dest.cast(),
                source.cast(),
                count * size_of::<E>(),
            )
        }
    }

    /// Sends block `j` of `source`, of `count` elements, to rank `j`, where it becomes block `i` of
    /// `dest` if this PE has rank `i`. The buffers do not overlap.
    #[inline]
    pub unsafe fn alltoall<E: Element>(
        &self,
        group: impl Group,
        team: &Team,
        dest: Sym<E>,
        source: Sym<E>,
        count: usize,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            self.deal(
                group,
                team,
                Operation::Alltoall,
                dest.cast(),
                source.cast(),
                count * size_of::<E>(),
            )
        }
    }

    /// [`Context::alltoall`] of bytes if that is the `operation`, and else [`Context::fcollect`].
    #[inline]
    pub unsafe fn deal<G: Group>(
        &self,
        group: G,
        team: &Team,
        operation: Operation,
        dest: Sym<u8>,
        source: Sym<u8>,
        bytes: usize,
    ) -> Result<()> {
        let tag = Tag::new(operation, bytes, 0);
        let step = if operation == Operation::Alltoall { bytes } else { 0 };
        // SAFETY: the caller's promise.
        unsafe {
            if team.fits_letter::<G>(bytes) {
                let to = Payloads { first: self.local(dest), step: bytes, bytes };
                let from = Payloads { first: self.local(source), step, bytes };
                return self.deal_by_letters(group, team, tag, to, from, None, true);
            }
            let to = dest.add(team.rank() as usize * bytes);
            let is_fcollect = operation == Operation::Fcollect;
            self.between_meetings(group, team, tag.at(dest), || {
                let wants = |rank| !is_fcollect || self.spreads_to(team, rank);
                self.put_to_all(group, team, to, source, step, bytes, wants)
            })?;
            if !is_fcollect {
                return Ok(());
            }
            let part_of = |rank: u32| rank as usize * bytes..(rank as usize + 1) * bytes;
            self.relay(group, team, tag, dest, dest, part_of, |_| true)
        }
    }

    /// As [`Context::alltoall`], with `dest_stride` and `source_stride` elements from each element
    /// of those buffers to the next.
    #[allow(clippy::too_many_arguments)]
    #[inline]
    pub unsafe fn alltoalls<E: Element>(
        &self,
        group: impl Group,
        team: &Team,
        dest: Sym<E>,
        source: Sym<E>,
        dest_stride: usize,
        source_stride: usize,
        count: usize,
    ) -> Result<()> {
        let tag = Tag::new(
            Operation::Alltoall,
            count * size_of::<E>(),
            (dest_stride as u32) << 12 ^ source_stride as u32,
        );
        let strides = Strides::elements(dest_stride as isize, source_stride as isize, count);
        let to = dest.add(team.rank() as usize * count * dest_stride);
        // SAFETY: the caller's promise.
        unsafe {
            self.between_meetings(group, team, tag.at(dest), || {
                self.each_member(team, |rank| {
                    let from = self.local(source.add(rank as usize * count * source_stride));
                    self.put_strided(group, to, from, strides, team.pe(rank))
                })
            })
        }
    }

    /// As [`Context::fcollect`], but each member passes its own `count`. Returns the total. If that
    /// is more than `capacity`, the length of `dest`, this PE writes nothing.
    #[inline]
    pub unsafe fn collect<E: Element>(
        &self,
        group: impl Group,
        team: &Team,
        dest: Sym<E>,
        capacity: usize,
        source: Sym<E>,
        count: usize,
    ) -> Result<usize> {
        let note = team.note();
        let write_note = |value: u64| {
            if group.is_leader() {
                // SAFETY: the note is part of the team's state, and peers read it only between meetings.
                unsafe { store_shared(self.local(note), bytemuck::cast(value)) }
            }
        };
        write_note(count as u64);
        let mut total = 0;
        // SAFETY: the caller's promise; nothing is written unless all of it fits.
        unsafe {
            self.between_meetings(
                group,
                team,
                Tag::new(Operation::Collect, size_of::<E>(), 0).at(dest),
                || {
                    let mut before_me = 0;
                    total = self.once(group, || {
                        (0..team.size()).try_fold(0, |sum: u64, rank| {
                            if rank == team.rank() {
                                before_me = sum;
                            }
                            Ok(sum.saturating_add(bytemuck::cast(self.g(note, team.pe(rank))?)))
                        })
                    })? as usize;
                    let to = dest.add(group.share(before_me) as usize);
                    let bytes = if total <= capacity { count * size_of::<E>() } else { 0 };
                    self.put_to_all(group, team, to.cast(), source.cast(), 0, bytes, |_| true)
                },
            )?;
        }
        // A sync array is all ones again.
        write_note(u64::MAX);
        Ok(total)
    }

    /// Sends `sent(j)` of `source` to rank `j`, and receives from it into `received(j)` of `dest`.
    /// Each member passes its own blocks; the two ends of a transfer must agree on its length. The
    /// buffers do not overlap.
    #[inline]
    pub unsafe fn alltoallv<E: Element>(
        &self,
        group: impl Group,
        team: &Team,
        dest: Sym<E>,
        received: impl Fn(u32) -> Block,
        source: Sym<E>,
        sent: impl Fn(u32) -> Block,
    ) -> Result<()> {
        let tag = Tag::new(Operation::Alltoallv, size_of::<E>(), 0);
        // Each member lists where its peers should put their blocks, as many peers at a time as its
        // work area holds.
        let list = team.shared_work(|state| self.local(state)).cast::<[usize; 2]>();
        let at_a_time = team.work().1 / size_of::<[usize; 2]>();
        for nearest in (0..team.size()).step_by(at_a_time) {
            let distances = at_a_time.min((team.size() - nearest) as usize);
            group.for_each(distances, |entry| {
                let block = received(team.rank_before(nearest + entry as u32));
                // SAFETY: the entry is part of the work area, which peers read only between meetings.
                unsafe {
                    store_shared(
                        self.local(list.add(entry)),
                        [dest.add(block.start).offset(), block.count],
                    )
                };
            });
            // SAFETY: the caller's promise, on this PE for the source and on the receiver for the
            // destination that it listed.
            unsafe {
                self.between_meetings(group, team, tag, || {
                    (0..distances).try_for_each(|entry| {
                        let rank = team.rank_after(nearest + entry as u32);
                        let (block, pe) = (sent(rank), team.pe(rank));
                        let to = self.once(group, || match self.g(list.add(entry), pe)? {
                            [to, count] if count == block.count => Ok(to as u64),
                            [_, _count] => {
                                #[cfg(unix)]
                                crate::stall::say(format_args!(
                                    "in alltoallv PE {} sends {} x {} bytes to PE {pe}, which expects {_count}",
                                    self.my_pe(), block.count, size_of::<E>()
                                ));
                                let fault = Fault::mismatch(pe, tag.operation as u8, tag.operation);
                                Err(self.watch.board().abort(fault))
                            }
                        })?;
                        self.put_nbi(
                            group,
                            Sym::at_offset(to as usize),
                            self.local(source.add(block.start)),
                            block.count,
                            pe,
                        )
                    })
                })?;
            }
        }
        Ok(())
    }

    /// Calls `visit` with every rank, starting with this PE's so that no member is everyone's first.
    #[inline(always)]
    pub(super) fn each_member(
        &self,
        team: &Team,
        mut visit: impl FnMut(u32) -> Result<()>,
    ) -> Result<()> {
        (0..team.size()).try_for_each(|distance| visit(team.rank_after(distance)))
    }

    /// Whether a block of `bytes` for each member is more than this PE's caches keep. PEs that take
    /// turns on a core also share its caches.
    #[cfg(unix)]
    #[inline(always)]
    fn floods_caches(&self, team: &Team, bytes: usize) -> bool {
        let share = if self.watch.is_crowded() { 4 } else { 1 };
        bytes.saturating_mul(team.size() as usize) >= oxshmem_arch::STREAMING_BYTES / share
    }

    /// Starts a put of `bytes` to `dest` on every member that `wants` it, from `source + rank * step`.
    #[allow(clippy::too_many_arguments)]
    #[inline(always)]
    unsafe fn put_to_all<G: Group>(
        &self,
        group: G,
        team: &Team,
        dest: Sym<u8>,
        source: Sym<u8>,
        step: usize,
        bytes: usize,
        wants: impl Fn(u32) -> bool,
    ) -> Result<()> {
        let part = portion::<u8>(group, 0..bytes);
        let (dest, source, bytes) = (dest.add(part.start), source.add(part.start), part.len());
        let is_aligned = (dest.offset() | source.offset() | bytes | step).is_multiple_of(QUAD);
        let is_short = bytes.wrapping_sub(1) < group.size() as usize * QUAD;
        if T::ALWAYS_DIRECT && !G::IS_THREAD && is_aligned && is_short {
            // SAFETY: the caller's promise.
            unsafe { self.store_to_all(group, team, dest, source, step, bytes as u32) };
            return Ok(());
        }
        self.each_member(team, |rank| {
            let from = source.add(rank as usize * step);
            if bytes == 0 || !wants(rank) || (rank == team.rank() && from == dest) {
                return Ok(());
            }
            // SAFETY: the caller's promise.
            unsafe {
                #[cfg(unix)]
                if G::IS_THREAD
                    && self.floods_caches(team, bytes)
                    && let Some(to) = self.direct(dest, team.pe(rank))
                {
                    oxshmem_arch::copy_past_caches(to, self.local(from), bytes);
                    return Ok(());
                }
                self.transport.put(
                    lean(group),
                    dest,
                    self.local(from),
                    bytes,
                    team.pe(rank),
                    Completion::NonBlocking,
                )
            }
        })
    }

    /// [`Context::put_to_all`] of a few aligned packets to mapped members. The lanes share out the
    /// members as well, since each would otherwise plan a copy for every one.
    #[inline(always)]
    unsafe fn store_to_all(
        &self,
        group: impl Group,
        team: &Team,
        dest: Sym<u8>,
        source: Sym<u8>,
        step: usize,
        bytes: u32,
    ) {
        let shift = bits_for(bytes);
        let (mut cell, end) = (group.rank() * QUAD as u32, team.size() << shift);
        while cell < end {
            cell = keep_rolled(cell as usize) as u32;
            let (rank, offset) = (team.rank_after(cell >> shift), cell & ((1 << shift) - 1));
            let from = self.local(source.add(rank as usize * step + offset as usize));
            let to = self.direct(dest.add(offset as usize), team.pe(rank)).unwrap_or_default();
            if offset < bytes && to != from {
                // SAFETY: the caller's promise; the packet is aligned and inside both blocks.
                unsafe { Own::<Quad>::load(from).store(to) };
            }
            cell += group.size() * QUAD as u32;
        }
    }
}
