//! Reductions and scans with members whose memory is not mapped.

use core::marker::PhantomData;

use oxshmem_arch::{Group, IS_GPU, copy};

use super::combine::{Combine, Results};
use super::reduce::{Reduction, Scan};
use crate::context::Context;
use crate::team::Tag;
use crate::{Completion, Element, Operator, Result, Transport};

impl<T: Transport> Context<T> {
    /// Whether two PEs with a network between them reduce so little that trips cost most.
    #[inline(always)]
    pub(super) fn is_for_swapping<E>(&self, reduction: &Reduction<'_, E, impl Sized>) -> bool {
        let &Reduction { team, dest, source, count, .. } = reduction;
        // A kernel is better off without the code.
        !T::ALWAYS_DIRECT
            && !IS_GPU
            && team.mates() > 0
            && team.size() == 2
            && dest != source
            && (dest.offset() ^ source.offset()).is_multiple_of(16)
            && count * size_of::<E>() <= 1 << 20
            && self.direct(dest, self.my_pe()).is_some()
    }

    /// Each of two members puts its source into the other's destination, and combines it there.
    #[inline]
    pub(super) unsafe fn reduce_by_swapping<E: Element>(
        &self,
        group: impl Group,
        reduction: &Reduction<'_, E, impl Operator<E>>,
        tag: Tag,
    ) -> Result<()> {
        let &Reduction { team, operator, dest, source, count, .. } = reduction;
        let (ours, theirs) = (self.local(source), self.local(dest));
        let other = team.pe(team.rank_after(1));
        let combine = Combine {
            group,
            operator,
            rows: 2,
            count,
            source: |rank| if rank == team.rank() { ours } else { theirs }.cast_const().cast(),
            dest: |_| theirs.cast(),
            results: Results::Total(0..1),
            element: PhantomData,
        };
        // SAFETY: the caller's promise; after the second meeting both rows are here.
        unsafe {
            self.between_meetings(group, team, tag, || {
                self.put_nbi(group, dest, ours, count, other)
            })?;
            combine.apply();
        }
        group.sync();
        Ok(())
    }

    /// As [`Context::combine`], through local rows: one for the result so far, and one for each
    /// member of a batch, which are fetched together. A total is left for [`Context::relay`].
    #[inline]
    pub(super) unsafe fn combine_unmapped<E: Element>(
        &self,
        group: impl Group,
        reduction: &Reduction<'_, E, impl Operator<E>>,
        results: Results,
    ) -> Result<()> {
        const LEAST_ROW_BYTES: usize = 128;
        let &Reduction { team, operator, dest, source, count, .. } = reduction;
        let (work, work_bytes) =
            self.transport.staging().map_or(team.work(), |staging| (staging.cast(), staging.len()));
        let batch = team.size().min((work_bytes / LEAST_ROW_BYTES - 1) as u32);
        let row_bytes = work_bytes / (batch as usize + 1) / 16 * 16;
        let at_a_time = (row_bytes - 16) / size_of::<E>();
        for start in (0..count).step_by(at_a_time) {
            let (dest, source, count) =
                (dest.add(start), source.add(start), at_a_time.min(count - start));
            // Rows are aligned as the sources are.
            let row = |row: u32| work.wrapping_add(row as usize * row_bytes + source.offset() % 16);
            let own_dest = self.direct(dest.cast(), self.my_pe());
            let (bytes, later) = (count * size_of::<E>(), Completion::NonBlocking);
            // SAFETY: the caller's promise; each row has room for `count` elements, and is not
            // written again before a drain has ended its use.
            unsafe {
                let deliver = |from: *mut u8, rank: u32| {
                    self.transport.put(group, dest.cast(), from, bytes, team.pe(rank), later)
                };
                for first in (0..team.size()).step_by(batch as usize) {
                    let (rows, is_last) =
                        (batch.min(team.size() - first), first + batch >= team.size());
                    let pe_of = |index: u32| team.pe(first + index - 1);
                    let fetched =
                        (1..=rows).try_for_each(|index| match self.direct(source, pe_of(index)) {
                            Some(_) => Ok(()),
                            None => self.transport.get(
                                group,
                                row(index),
                                source.cast(),
                                bytes,
                                pe_of(index),
                                later,
                            ),
                        });
                    fetched.and(self.drain(group))?;
                    // The first batch has no result so far.
                    let skipped = u32::from(first == 0);
                    let is_total = matches!(results, Results::Total(_));
                    let fold = Combine {
                        group,
                        operator,
                        rows: rows + 1 - skipped,
                        count,
                        source: |index| match index + skipped {
                            0 => row(0).cast_const(),
                            index => self
                                .direct(source.cast(), pe_of(index))
                                .unwrap_or(row(index))
                                .cast_const(),
                        },
                        dest: |index| match is_total {
                            true if is_last => own_dest.unwrap_or(row(0)),
                            true => row(0),
                            false => row(index + skipped),
                        },
                        results: if is_total {
                            Results::Total(0..1)
                        } else {
                            Results::Running(Scan::Inclusive)
                        },
                        element: PhantomData,
                    };
                    fold.apply();
                    let Results::Running(scan) = results else { continue };
                    if first == 0 {
                        group.for_each(count, |index| {
                            row(0).cast::<E>().add(index).write(E::zeroed())
                        });
                    }
                    group.sync();
                    let lag = u32::from(scan == Scan::Exclusive);
                    let delivered = (1..=rows)
                        .try_for_each(|index| deliver(row(index - lag), first + index - 1));
                    delivered.and(self.drain(group))?;
                    copy(group, row(0), row(rows), bytes);
                    group.sync();
                }
                group.sync();
                if let Results::Total(ranks) = &results {
                    let delivered = self.each_member(team, |rank| {
                        let has_it = rank == team.rank() && own_dest.is_some();
                        let wants = !has_it && ranks.contains(&rank) && self.spreads_to(team, rank);
                        if wants { deliver(own_dest.unwrap_or(row(0)), rank) } else { Ok(()) }
                    });
                    delivered.and(if own_dest.is_none() { self.drain(group) } else { Ok(()) })?;
                }
            }
        }
        Ok(())
    }
}
