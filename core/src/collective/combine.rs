//! The inner loop of every reduction and scan: rows of elements, combined in order.

use core::marker::PhantomData;
use core::ops::Range;

use oxshmem_arch::{
    Group, IS_GPU, One, Packet, Scope, Sweep, Vectorised, keep_rolled, load_batch, store_batch,
    sweep, vectorise,
};

use super::Scan;
use crate::{Element, Operator};

/// Packets in flight from each row in each lane. A workgroup has the lanes to make do with half,
/// and would spill registers with more.
const DEPTH: usize = 4;

/// `start_of_row`, with its first answers worked out beforehand. On a CPU, routing each row anew
/// for each batch would take longer than the batch.
#[inline(always)]
fn remembered<P: Copy + Default>(rows: u32, start_of_row: impl Fn(u32) -> P) -> impl Fn(u32) -> P {
    let mut first = [P::default(); 16];
    (0..rows).zip(&mut first).for_each(|(row, start)| *start = start_of_row(row));
    // There may be more destinations than rows.
    move |row| if row < rows.min(16) { first[row as usize] } else { start_of_row(row) }
}

/// Where the results of a [`Combine`] go.
#[derive(Clone)]
pub(super) enum Results {
    /// The total goes to the destinations of these rows.
    Total(Range<u32>),
    /// Each row's destination gets the running result.
    Running(Scan),
}

/// Combines `count` elements of `rows` rows. Each element is read from every row that needs it
/// before it is written there, so a destination may be a source.
pub(super) struct Combine<G, E, O, Source, Dest> {
    pub(super) group: G,
    pub(super) operator: O,
    pub(super) rows: u32,
    pub(super) count: usize,
    /// The start of a row. All rows are aligned alike.
    pub(super) source: Source,
    /// The start of a row's destination. All are aligned alike.
    pub(super) dest: Dest,
    pub(super) results: Results,
    pub(super) element: PhantomData<E>,
}

impl<G, E, O, Source, Dest> Combine<G, E, O, Source, Dest>
where
    G: Group,
    E: Element,
    O: Operator<E>,
    Source: Fn(u32) -> *const u8,
    Dest: Fn(u32) -> *mut u8,
{
    /// Does this lane's share.
    #[inline(always)]
    pub(super) unsafe fn apply(self) {
        if IS_GPU {
            // SAFETY: the caller vouches for the rows.
            return unsafe { vectorise::<G, _>(self) };
        }
        let Self { group, operator, rows, count, source, dest, results, element } = self;
        let (source, dest) = (remembered(rows, source), remembered(rows, dest));
        // SAFETY: as above.
        unsafe {
            vectorise::<G, _>(Combine {
                group,
                operator,
                rows,
                count,
                source,
                dest,
                results,
                element,
            })
        }
    }
}

impl<G, E, O, Source, Dest> Vectorised for Combine<G, E, O, Source, Dest>
where
    G: Group,
    E: Element,
    O: Operator<E>,
    Source: Fn(u32) -> *const u8,
    Dest: Fn(u32) -> *mut u8,
{
    type Output = ();

    #[inline(always)]
    unsafe fn run<P: Packet>(self) {
        let bytes = self.count * size_of::<E>();
        let (source, dest) = ((self.source)(0).addr(), (self.dest)(0).addr());
        let head = source.wrapping_neg() % P::ALIGN;
        let packs = size_of::<P>().is_multiple_of(size_of::<E>())
            && head.is_multiple_of(size_of::<E>())
            && (source ^ dest).is_multiple_of(P::ALIGN);
        let start = if packs { head.min(bytes) } else { bytes };
        let end = start + (bytes - start) / size_of::<P>() * size_of::<P>();
        // SAFETY: the packets and the single elements around them cover each row exactly once.
        unsafe {
            match G::SCOPE {
                Scope::Workgroup => sweep::<P, { DEPTH / 2 }>(self.group, start, end, &self),
                _ => sweep::<P, DEPTH>(self.group, start, end, &self),
            }
            self.group.for_each((start + bytes - end) / size_of::<E>(), |index| {
                let offset = index * size_of::<E>();
                self.batch::<One<E>, 1>(
                    if offset < start { offset } else { offset - start + end },
                    0,
                );
            });
        }
    }
}

impl<G, E, O, Source, Dest> Sweep for Combine<G, E, O, Source, Dest>
where
    E: Element,
    O: Operator<E>,
    Source: Fn(u32) -> *const u8,
    Dest: Fn(u32) -> *mut u8,
{
    #[inline(always)]
    unsafe fn batch<P: Packet, const N: usize>(&self, offset: usize, step: usize) {
        // SAFETY: the offsets lie inside every row.
        unsafe {
            let mut so_far: [P; N] = load_batch((self.source)(0).add(offset), step);
            let scan = match &self.results {
                Results::Running(scan) => *scan,
                Results::Total(rows) => {
                    if self.rows > 1 {
                        // A batch is loaded a turn early. Short of registers, ptxas would load
                        // each packet only once it had used the last.
                        let (mut row, mut next) =
                            (1, load_batch((self.source)(1).add(offset), step));
                        loop {
                            row = keep_rolled(row as usize) as u32 + 1;
                            self.operator.apply_to_batch(&mut so_far, next);
                            if row == self.rows {
                                break;
                            }
                            next = load_batch((self.source)(row).add(offset), step);
                        }
                    }
                    for row in rows.clone() {
                        let row = keep_rolled(row as usize) as u32;
                        store_batch(so_far, (self.dest)(row).add(offset), step);
                    }
                    return;
                }
            };
            let mut before: [P; N] = core::mem::zeroed();
            for row in 0..self.rows {
                let row = keep_rolled(row as usize) as u32;
                if row > 0 {
                    before = so_far;
                    self.operator.apply_to_batch(
                        &mut so_far,
                        load_batch((self.source)(row).add(offset), step),
                    );
                }
                let running = if scan == Scan::Inclusive { so_far } else { before };
                store_batch(running, (self.dest)(row).add(offset), step);
            }
        }
    }
}
