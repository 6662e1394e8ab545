//! Reductions and scans. Elements are combined in the order of the ranks, or by a fixed tree, so a
//! result has the same bits on every PE and on every run.

use core::marker::PhantomData;
use core::ops::Range;

use oxshmem_arch::{
    Group, IS_GPU, Quad, Thread, fence_release, load_shared, pin_here, store_shared,
};

use super::combine::{Combine, Results};
use super::letters::{Payloads, packs_into_pieces};
use super::{Reach, crew, own_part, portion};
use crate::context::Context;
use crate::team::Tag;
use crate::{Arithmetic, Element, Operation, Operator, Result, Sum, Sym, Team, Transport};

/// The most that a member's lanes read in all, if they work out the whole result themselves.
const COMBINE_WHOLE_BYTES: u32 = 128 << 10;

/// Whether a member's own element counts towards its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scan {
    /// It does.
    Inclusive,
    /// It does not, and rank 0 gets zero.
    Exclusive,
}

/// One reduction or scan, as this PE sees it.
pub(super) struct Reduction<'a, E, O> {
    pub(super) team: &'a Team,
    pub(super) operator: O,
    pub(super) operation: Operation,
    pub(super) dest: Sym<E>,
    pub(super) source: Sym<E>,
    pub(super) count: usize,
}

impl<E: Element, O: Operator<E>> Reduction<'_, E, O> {
    #[inline(always)]
    fn tag(&self) -> Tag {
        Tag::new(
            self.operation,
            self.count,
            (size_of::<E>() as u32) << 8 | u32::from(self.operator.code()),
        )
    }
}

impl<T: Transport> Context<T> {
    /// Combines every member's `source` into every member's `dest`, which may be `source`.
    #[inline]
    pub unsafe fn reduce<E: Element>(
        &self,
        group: impl Group,
        team: &Team,
        operator: impl Operator<E>,
        dest: Sym<E>,
        source: Sym<E>,
        count: usize,
    ) -> Result<()> {
        let reduction =
            Reduction { team, operator, operation: Operation::Reduce, dest, source, count };
        // SAFETY: the caller's promise.
        unsafe {
            self.reduce_shared_out(group, &reduction, team.size(), Results::Total(0..team.size()))
        }
    }

    /// Gives each member the sum of `source` over the ranks up to its own. `dest` may be `source`.
    #[inline]
    pub unsafe fn scan<E: Arithmetic>(
        &self,
        group: impl Group,
        team: &Team,
        scan: Scan,
        dest: Sym<E>,
        source: Sym<E>,
        count: usize,
    ) -> Result<()> {
        let (operation, ranks) = match scan {
            Scan::Inclusive => (Operation::InclusiveScan, team.rank() + 1),
            Scan::Exclusive => (Operation::ExclusiveScan, team.rank()),
        };
        let reduction = Reduction { team, operator: Sum, operation, dest, source, count };
        // SAFETY: the caller's promise.
        unsafe { self.reduce_shared_out(group, &reduction, ranks, Results::Running(scan)) }
    }

    /// Combines block `i` of every member's `source`, of `count` elements, into `dest` on rank `i`.
    /// `dest` may be `source`, whose other blocks are then left undefined, or this PE's block of it.
    #[inline]
    pub unsafe fn reduce_scatter<G: Group, E: Element>(
        &self,
        group: G,
        team: &Team,
        operator: impl Operator<E>,
        dest: Sym<E>,
        source: Sym<E>,
        count: usize,
    ) -> Result<()> {
        let reduction =
            Reduction { team, operator, operation: Operation::ReduceScatter, dest, source, count };
        let bytes = count * size_of::<E>();
        let me = team.rank();
        let own_block = source.add(me as usize * count);
        // Rank 0 reads the first block meanwhile, so a result in place waits in this PE's own.
        let first_dest = if dest == source { own_block } else { dest };
        // SAFETY: the caller's promise.
        unsafe {
            if packs_into_pieces::<E>() && team.fits_letter::<G>(bytes) {
                let (to, from) = (
                    self.local(dest),
                    Payloads { first: self.local(source).cast(), step: bytes, bytes },
                );
                return self.reduce_by_letters(
                    group,
                    team,
                    reduction.tag(),
                    operator,
                    to,
                    from,
                    team.size(),
                );
            }
            let reach = Reach { is_target: true, writes_peers: false };
            self.between_meetings_with(group, team, reduction.tag().at(source), reach, || {
                let block = Reduction { dest: first_dest, source: own_block, ..reduction };
                self.combine(group, &block, 0..count, Results::Total(me..me + 1))
            })?;
            if first_dest != dest {
                self.get(group, self.local(dest), first_dest, count, team.pe(me))?;
            }
        }
        Ok(())
    }

    /// Combines up to 32 words of every member on behalf of `operation`, for the library's own
    /// agreements. Like a [`Context::sync`], it publishes this PE's earlier stores.
    pub unsafe fn reduce_words<const N: usize>(
        &self,
        team: &Team,
        operation: Operation,
        operator: impl Operator<u64>,
        words: [u64; N],
    ) -> Result<[u64; N]> {
        let scratch = team.scratch::<N>();
        let (dest, source) = (scratch.cast(), scratch.cast());
        let reduction = Reduction { team, operator, operation, dest, source, count: N };
        // SAFETY: the caller's promise; peers use the scratch area only inside the reduction.
        unsafe {
            store_shared(self.local(scratch), words);
            // Letters carry no fence of their own.
            fence_release();
            self.reduce_shared_out(
                Thread,
                &reduction,
                team.size(),
                Results::Total(0..team.size()),
            )?;
            Ok(load_shared(self.local(scratch)))
        }
    }

    /// Gives this PE the combination of the first `ranks` members' sources. If the data is long,
    /// each member computes a part of everyone's `results` instead.
    #[inline(always)]
    unsafe fn reduce_shared_out<G: Group, E: Element>(
        &self,
        group: G,
        reduction: &Reduction<'_, E, impl Operator<E>>,
        ranks: u32,
        results: Results,
    ) -> Result<()> {
        let &Reduction { team, operator, dest, source, count, .. } = reduction;
        let bytes = count * size_of::<E>();
        // SAFETY: the caller's promise; the part lies inside both buffers.
        unsafe {
            if packs_into_pieces::<E>() && team.fits_letter::<G>(bytes) {
                let (to, from) = (
                    self.local(dest),
                    Payloads { first: self.local(source).cast(), step: 0, bytes },
                );
                return self.reduce_by_letters(
                    group,
                    team,
                    reduction.tag(),
                    operator,
                    to,
                    from,
                    ranks,
                );
            }
            if matches!(results, Results::Total(_)) && self.is_for_tree(reduction) {
                return self.reduce_by_tree(group, reduction, reduction.tag());
            }
            let tag = reduction.tag().at(dest).at(source);
            if matches!(results, Results::Total(_)) && self.is_for_swapping(reduction) {
                return self.reduce_by_swapping(group, reduction, tag);
            }
            // Reading a little more takes lanes less time than the fence after stores to peers.
            let combines_whole = !G::IS_THREAD
                && (T::ALWAYS_DIRECT || team.mates() == 0)
                && matches!(results, Results::Total(_))
                && dest != source
                && team.total_is_within(bytes, COMBINE_WHOLE_BYTES);
            // Lanes without a packet would only hold up the others while they found that out.
            let is_idle = T::ALWAYS_DIRECT
                && combines_whole
                && (dest.offset() | source.offset() | bytes).is_multiple_of(size_of::<Quad>())
                && size_of::<Quad>().is_multiple_of(size_of::<E>())
                && group.rank() >= (bytes / size_of::<Quad>()) as u32;
            let reach = Reach { is_target: true, writes_peers: !combines_whole };
            self.between_meetings_with(group, team, tag, reach, || {
                if is_idle {
                    return Ok(());
                }
                let (count, me) = (pin_here(count), team.rank());
                let (part, results) = match combines_whole {
                    true => (portion::<E>(group, 0..count), Results::Total(me..me + 1)),
                    false => (own_part::<E>(group, team, count), results.clone()),
                };
                self.combine(group, reduction, part, results)
            })?;
            if let Results::Running(_) = results {
                return Ok(());
            }
            let bytes_of = |rank| {
                let Range { start, end } = crew::part_of::<E>(0..count, rank, team.size());
                start * size_of::<E>()..end * size_of::<E>()
            };
            self.relay(group, team, tag, dest.cast(), dest.cast(), bytes_of, |_| true)
        }
    }

    /// Combines the elements `part` of every member's source.
    #[inline(always)]
    unsafe fn combine<E: Element>(
        &self,
        group: impl Group,
        reduction: &Reduction<'_, E, impl Operator<E>>,
        part: Range<usize>,
        results: Results,
    ) -> Result<()> {
        let &Reduction { team, operator, .. } = reduction;
        let (dest, source) = (reduction.dest.add(part.start), reduction.source.add(part.start));
        let mapped = |address: Sym<E>, rank: u32| self.direct(address, team.pe(rank));
        let is_unmapped = |rank| mapped(source, rank).is_none();
        // The first test lets a kernel that is only for such teams leave out the rest.
        if !T::ALWAYS_DIRECT && (IS_GPU && team.spans_nodes() || (0..team.size()).any(is_unmapped))
        {
            // SAFETY: the caller's promise.
            return unsafe {
                self.combine_unmapped(
                    group,
                    &Reduction { dest, source, count: part.len(), ..*reduction },
                    results,
                )
            };
        }
        let row =
            |address: Sym<E>, rank: u32| mapped(address, rank).unwrap_or_default().cast::<u8>();
        let combine = Combine {
            group,
            operator,
            rows: team.size(),
            count: part.len(),
            source: |rank| row(source, rank).cast_const(),
            dest: |rank| row(dest, rank),
            results,
            element: PhantomData,
        };
        // SAFETY: the caller's promise; every member is mapped.
        unsafe { combine.apply() };
        Ok(())
    }
}
