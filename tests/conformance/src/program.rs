//! A program under construction, and its serial model.

use bytemuck::Pod;
use fastrand::Rng;
use oxshmem_test_kernels::Step;

/// The teams that steps may name. Each PE is in one team of each kind, except that PE 0 of several
/// is not in the active set.
pub(crate) const WORLD: usize = 0;
pub(crate) const SAME_PARITY: usize = 1;
pub(crate) const REVERSED: usize = 2;
pub(crate) const ACTIVE_SET: usize = 3;
/// The arena starts with a sync array of the active set for each strand.
pub(crate) const SYNC_ARRAY_BYTES: usize = 16;
/// The number of strands in a program that has any.
pub(crate) const STRANDS: usize = 3;

/// Steps for each PE, and the arenas before and after them.
///
/// The steps may begin with strands, which never wait for each other. A runner may run those one
/// after the other, or each on a thread and with teams of its own.
pub struct Program {
    pub(crate) n_pes: usize,
    pub(crate) spans_nodes: bool,
    pub(crate) rng: Rng,
    steps: Vec<Vec<Step>>,
    /// For each strand, how many steps each PE has up to its end.
    strand_ends: Vec<Vec<usize>>,
    before: Vec<Vec<u8>>,
    after: Vec<Vec<u8>>,
}

impl Program {
    /// The program that `case` writes for `n_pes`. Equal arguments give equal programs.
    pub fn new(case: fn(&mut Self), n_pes: usize, seed: u64) -> Self {
        Self::written(case, n_pes, seed, false)
    }

    /// As [`Program::new`], for a job of several nodes, whose large teams reduce by a tree.
    pub fn across_nodes(case: fn(&mut Self), n_pes: usize, seed: u64) -> Self {
        Self::written(case, n_pes, seed, true)
    }

    fn written(case: fn(&mut Self), n_pes: usize, seed: u64, spans_nodes: bool) -> Self {
        let arenas = vec![vec![u8::MAX; STRANDS * SYNC_ARRAY_BYTES]; n_pes];
        let steps = vec![Vec::new(); n_pes];
        let mut program = Self {
            n_pes,
            spans_nodes,
            rng: Rng::with_seed(seed),
            steps,
            strand_ends: Vec::new(),
            before: arenas.clone(),
            after: arenas,
        };
        case(&mut program);
        program.barrier();
        program
    }

    /// The steps of `pe`.
    pub fn steps(&self, pe: usize) -> &[Step] {
        &self.steps[pe]
    }

    /// The steps of `pe` in each strand, and those that follow them all.
    pub fn strands(&self, pe: usize) -> (Vec<&[Step]>, &[Step]) {
        let mut start = 0;
        let strand =
            |ends: &Vec<usize>| &self.steps[pe][std::mem::replace(&mut start, ends[pe])..ends[pe]];
        (self.strand_ends.iter().map(strand).collect(), &self.steps[pe][start..])
    }

    /// Makes a strand of the steps since the last one.
    pub(crate) fn end_strand(&mut self) {
        self.strand_ends.push(self.steps.iter().map(Vec::len).collect());
    }

    /// What the arena of `pe` starts as.
    pub fn arena(&self, pe: usize) -> &[u8] {
        &self.before[pe]
    }

    /// Panics unless `arena` is what the model gives for `pe`.
    pub fn check(&self, name: &str, pe: usize, arena: &[u8]) {
        let expected = &self.after[pe];
        if arena != expected {
            let at = arena
                .iter()
                .zip(expected)
                .position(|(seen, expected)| seen != expected)
                .expect("equal lengths");
            let around = at..expected.len().min(at + 16);
            panic!(
                "{name}: PE {pe} of {} has {:x?} at offset {at}, not {:x?} (at first {:x?})",
                self.n_pes,
                &arena[around.clone()],
                &expected[around.clone()],
                &self.before[pe][around]
            );
        }
    }

    /// The PEs of each team of that kind, in the order of their ranks.
    pub(crate) fn teams(&self, kind: usize) -> Vec<Vec<usize>> {
        let pes = 0..self.n_pes;
        match kind {
            WORLD => vec![pes.collect()],
            SAME_PARITY => (0..self.n_pes.min(2))
                .map(|first| pes.clone().skip(first).step_by(2).collect())
                .collect(),
            REVERSED => vec![pes.rev().collect()],
            _ => vec![pes.skip(usize::from(self.n_pes > 1)).collect()],
        }
    }

    /// New random bytes on every PE, at a multiple of `align` that is often, but not always, one of 16.
    pub(crate) fn region(&mut self, bytes: usize, align: usize) -> usize {
        let skew = if self.rng.bool() { 0 } else { self.rng.usize(..16) / align * align };
        let end_of_last = self.before[0].len();
        let start = (end_of_last + 1).next_multiple_of(16) + skew;
        for (before, after) in self.before.iter_mut().zip(&mut self.after) {
            before.resize(start + bytes + 8, 0);
            self.rng.fill(&mut before[end_of_last..]);
            after.extend_from_slice(&before[end_of_last..]);
        }
        start
    }

    /// A new region that starts as `values(pe)`, which are equally many on every PE.
    pub(crate) fn region_of<E: Pod>(
        &mut self,
        mut values: impl FnMut(&mut Rng, usize) -> Vec<E>,
    ) -> usize {
        let values: Vec<_> = (0..self.n_pes).map(|pe| values(&mut self.rng, pe)).collect();
        let start = self.region(size_of_val(&values[0][..]), align_of::<E>());
        for (pe, values) in values.iter().enumerate() {
            let bytes: &[u8] = bytemuck::cast_slice(values);
            self.before[pe][start..][..bytes.len()].copy_from_slice(bytes);
            self.write(pe, start, bytes);
        }
        start
    }

    /// A new element that starts as `value` everywhere.
    pub(crate) fn word<E: Pod>(&mut self, value: E) -> usize {
        self.region_of(|_, _| vec![value])
    }

    /// The model's elements on `pe` at this point of the program.
    pub(crate) fn read<E: Pod>(&self, pe: usize, start: usize, count: usize) -> Vec<E> {
        let bytes = &self.after[pe][start..][..count * size_of::<E>()];
        bytes.chunks(size_of::<E>()).map(bytemuck::pod_read_unaligned).collect()
    }

    pub(crate) fn bytes(&self, pe: usize, start: usize, count: usize) -> Vec<u8> {
        self.after[pe][start..][..count].to_vec()
    }

    /// Changes the model.
    pub(crate) fn write<E: Pod>(&mut self, pe: usize, start: usize, values: &[E]) {
        self.after[pe][start..][..size_of_val(values)]
            .copy_from_slice(bytemuck::cast_slice(values));
    }

    /// Copies bytes in the model, from one PE and offset to another.
    pub(crate) fn copy(&mut self, to: (usize, usize), from: (usize, usize), bytes: usize) {
        let bytes = self.bytes(from.0, from.1, bytes);
        self.write(to.0, to.1, &bytes);
    }

    pub(crate) fn push(&mut self, pe: usize, step: Step) {
        self.steps[pe].push(step);
    }

    pub(crate) fn push_everywhere(&mut self, step: Step) {
        self.steps.iter_mut().for_each(|steps| steps.push(step));
    }

    pub(crate) fn barrier(&mut self) {
        self.push_everywhere(Step::Barrier { team: WORLD });
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    /// Each PE with a peer, such that no two have the same one. A peer may be the PE itself.
    pub(crate) fn pairs(&mut self) -> Vec<(usize, usize)> {
        let mut peers: Vec<usize> = (0..self.n_pes).collect();
        self.rng.shuffle(&mut peers);
        peers.into_iter().enumerate().collect()
    }

    /// Sizes up to about `most`: the small ones, those around each power of two, and a few at random.
    pub(crate) fn sizes(&mut self, most: usize) -> Vec<usize> {
        let mut sizes = vec![0, 1, 2, 3];
        for power in (2..=most.ilog2()).map(|bits| 1 << bits) {
            sizes.extend([
                power,
                self.pick(&[power - 1, power + 1, power + 4]),
                self.rng.usize(power / 2..power),
            ]);
        }
        sizes
    }
}
