//! Reductions and scans, against a fold in the order of the ranks.

use bytemuck::Pod;
use oxshmem_core::Scan;
use oxshmem_test_kernels::{Collective, Reduction, Transfer};

use crate::Program;

/// `count` elements at `start`, folded over runs of `run` of `pes`, then over runs of those, and so
/// on. No PEs give zeros.
fn fold<E: Pod>(
    model: &Program,
    (pes, run): (&[usize], usize),
    start: usize,
    count: usize,
    combine: fn(E, E) -> E,
) -> Vec<u8> {
    let mut rows: Vec<_> = pes.iter().map(|&pe| model.read::<E>(pe, start, count)).collect();
    let zip =
        |so_far: Vec<E>, row| so_far.into_iter().zip(row).map(|(a, b)| combine(a, b)).collect();
    while rows.len() > 1 {
        rows = rows.chunks(run).filter_map(|run| run.iter().cloned().reduce(zip)).collect();
    }
    bytemuck::cast_slice(&rows.pop().unwrap_or(vec![E::zeroed(); count])).to_vec()
}

/// One run, however many PEs there are.
const IN_ORDER: usize = usize::MAX;

fn reference(
    reduction: Reduction,
    model: &Program,
    pes: (&[usize], usize),
    start: usize,
    count: usize,
) -> Vec<u8> {
    match reduction {
        Reduction::SumF32 => fold::<f32>(model, pes, start, count, |a, b| a + b),
        Reduction::SumI64 => fold(model, pes, start, count, i64::wrapping_add),
        Reduction::ProdF64 => fold::<f64>(model, pes, start, count, |a, b| a * b),
        Reduction::ProdU16 => fold(model, pes, start, count, u16::wrapping_mul),
        Reduction::MinI8 => fold(model, pes, start, count, i8::min),
        Reduction::MaxF32 => fold(model, pes, start, count, f32::max),
        Reduction::AndU32 => fold::<u32>(model, pes, start, count, |a, b| a & b),
        Reduction::OrU64 => fold::<u64>(model, pes, start, count, |a, b| a | b),
        Reduction::XorU8 => fold::<u8>(model, pes, start, count, |a, b| a ^ b),
    }
}

/// Floats differ enough in size that any other order of summation would round otherwise.
fn number(rng: &mut fastrand::Rng) -> f64 {
    (rng.f64() - 0.5) * f64::from(1 << rng.u32(..12))
}

/// A new region of `count` of those, as `f32`.
pub(super) fn floats(program: &mut Program, count: usize) -> usize {
    program.region_of(|rng, _| (0..count).map(|_| number(rng) as f32).collect())
}

/// Buffers of `count` elements, the same one now and then.
fn buffers(program: &mut Program, reduction: Reduction, count: usize) -> Transfer {
    let size = reduction.element_bytes();
    let source = match reduction {
        Reduction::SumF32 | Reduction::MaxF32 => floats(program, count),
        Reduction::ProdF64 => program.region_of(|rng, _| (0..count).map(|_| number(rng)).collect()),
        _ => program.region(count * size, size),
    };
    let dest =
        if program.rng.usize(..3) == 0 { source } else { program.region(count * size, size) };
    Transfer { dest, source, count }
}

impl Program {
    pub(super) fn reduce(&mut self, team: usize, reduction: Reduction, transfer: Transfer) {
        let count = transfer.count;
        self.on_each_member(team, |model, pes, _| {
            let is_short = count * reduction.element_bytes() <= 256;
            let run = if model.spans_nodes && pes.len() > 32 && is_short { 4 } else { IN_ORDER };
            let total = reference(reduction, model, (pes, run), transfer.source, count);
            (Collective::Reduce(reduction), transfer, vec![(transfer.dest, total)])
        });
    }

    pub(super) fn reduce_scatter(&mut self, team: usize, transfer: Transfer, in_own_block: bool) {
        let Transfer { dest, source, count } = transfer;
        self.on_each_member(team, |model, pes, rank| {
            let own_block = source + 4 * rank * count;
            let dest = if in_own_block { own_block } else { dest };
            let total = reference(Reduction::SumF32, model, (pes, IN_ORDER), own_block, count);
            (Collective::ReduceScatter, Transfer { dest, source, count }, vec![(dest, total)])
        });
    }

    pub(super) fn scan(&mut self, team: usize, scan: Scan, transfer: Transfer) {
        let count = transfer.count;
        self.on_each_member(team, |model, pes, rank| {
            let ranks = rank + usize::from(scan == Scan::Inclusive);
            let sum = reference(
                Reduction::SumF32,
                model,
                (&pes[..ranks], IN_ORDER),
                transfer.source,
                count,
            );
            (Collective::Scan(scan), transfer, vec![(transfer.dest, sum)])
        });
    }
}

pub(super) fn reduce(program: &mut Program) {
    for &reduction in Reduction::ALL {
        let mut counts = program.sizes(256);
        counts.extend([
            program.rng.usize(300..3000),
            program.rng.usize(30_000..70_000) / reduction.element_bytes(),
        ]);
        for count in counts {
            let (team, transfer) = (program.any_team(), buffers(program, reduction, count));
            program.reduce(team, reduction, transfer);
        }
    }
}

pub(super) fn reduce_scatter(program: &mut Program) {
    for count in program.sizes(4096) {
        let (team, room) = (program.any_team(), count * program.n_pes);
        let Transfer { dest, source, .. } = buffers(program, Reduction::SumF32, room);
        let in_own_block = program.rng.usize(..4) == 0;
        program.reduce_scatter(team, Transfer { dest, source, count }, in_own_block);
        // In place, what lies behind the result is undefined.
        if dest == source && !in_own_block {
            let fresh = program.region(4 * (room - count), 4);
            (0..program.n_pes)
                .for_each(|pe| program.snapshot(pe, source + 4 * count, fresh, 4 * (room - count)));
        }
    }
}

pub(super) fn scan(program: &mut Program) {
    for scan in [Scan::Inclusive, Scan::Exclusive] {
        for count in program.sizes(8192) {
            let (team, transfer) = (program.any_team(), buffers(program, Reduction::SumF32, count));
            program.scan(team, scan, transfer);
        }
    }
}
