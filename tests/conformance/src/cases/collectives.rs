//! Collectives that move data. None is given a barrier before or after it.

use oxshmem_core::RootDest;
use oxshmem_test_kernels::{Collective, Step, Transfer};

use crate::Program;
use crate::program::{ACTIVE_SET, REVERSED, SAME_PARITY, WORLD};

impl Program {
    pub(super) fn any_team(&mut self) -> usize {
        self.pick(&[WORLD, WORLD, SAME_PARITY, REVERSED, ACTIVE_SET])
    }

    /// Has each team of that kind run a collective. `member` gets the team's PEs and a rank, and
    /// returns that member's call with what it writes on that member, from the model as it was.
    pub(super) fn on_each_member(
        &mut self,
        team: usize,
        member: impl Fn(&Self, &[usize], usize) -> (Collective, Transfer, Vec<(usize, Vec<u8>)>),
    ) {
        for pes in self.teams(team) {
            let calls: Vec<_> = (0..pes.len()).map(|rank| member(self, &pes, rank)).collect();
            for (&pe, (collective, transfer, writes)) in pes.iter().zip(calls) {
                self.push(pe, Step::Collective { team, collective, transfer });
                writes.iter().for_each(|(start, bytes)| self.write(pe, *start, bytes));
            }
        }
    }

    pub(super) fn broadcast(&mut self, team: usize, transfer: Transfer, root_dest: RootDest) {
        let root = self.rng.usize(..);
        self.broadcast_from(root, team, transfer, root_dest);
    }

    fn broadcast_from(
        &mut self,
        root: usize,
        team: usize,
        transfer: Transfer,
        root_dest: RootDest,
    ) {
        self.on_each_member(team, |model, pes, rank| {
            let root = root % pes.len();
            let write = (transfer.dest, model.bytes(pes[root], transfer.source, transfer.count));
            let writes = (rank != root || root_dest == RootDest::Written).then_some(write);
            (
                Collective::Broadcast { root: root as u32, root_dest },
                transfer,
                writes.into_iter().collect(),
            )
        });
    }

    pub(super) fn fcollect(&mut self, team: usize, transfer: Transfer, in_place: bool) {
        let Transfer { dest, source, count } = transfer;
        let source = |rank: usize| if in_place { dest + rank * count } else { source };
        self.on_each_member(team, |model, pes, rank| {
            let all =
                pes.iter().enumerate().flat_map(|(from, &pe)| model.bytes(pe, source(from), count));
            (
                Collective::Fcollect,
                Transfer { source: source(rank), ..transfer },
                vec![(dest, all.collect())],
            )
        });
    }

    pub(super) fn alltoall(&mut self, team: usize, transfer: Transfer) {
        let Transfer { dest, source, count } = transfer;
        self.on_each_member(team, |model, pes, rank| {
            let all = pes.iter().flat_map(|&pe| model.bytes(pe, source + rank * count, count));
            (Collective::Alltoall, transfer, vec![(dest, all.collect())])
        });
    }

    /// Each member gives up to the transfer's count.
    pub(super) fn collect(&mut self, team: usize, transfer: Transfer, capacity: usize) {
        let result = self.word(0u64);
        let counts: Vec<usize> =
            (0..self.n_pes).map(|_| self.rng.usize(..=transfer.count)).collect();
        self.on_each_member(team, |model, pes, rank| {
            let all: Vec<u8> =
                pes.iter().flat_map(|&pe| model.bytes(pe, transfer.source, counts[pe])).collect();
            let mut writes = vec![(result, all.len().to_le_bytes().to_vec())];
            writes.extend((all.len() <= capacity).then_some((transfer.dest, all)));
            (
                Collective::Collect { capacity, result },
                Transfer { count: counts[pes[rank]], ..transfer },
                writes,
            )
        });
    }

    pub(super) fn alltoalls(
        &mut self,
        team: usize,
        transfer: Transfer,
        [dest_stride, source_stride]: [usize; 2],
    ) {
        let count = transfer.count;
        self.on_each_member(team, |model, pes, rank| {
            let element = |at: usize| {
                let from = transfer.source + 2 * source_stride * (rank * count + at % count);
                (transfer.dest + 2 * dest_stride * at, model.bytes(pes[at / count], from, 2))
            };
            (
                Collective::Alltoalls { dest_stride, source_stride },
                transfer,
                (0..count * pes.len()).map(element).collect(),
            )
        });
    }

    /// Of blocks of up to `most` bytes, in new buffers.
    pub(super) fn alltoallv(&mut self, team: usize, most: usize) {
        let (n_pes, transfer) = (self.n_pes, self.blocks(most));
        let counts: Vec<usize> = (0..n_pes * n_pes).map(|_| self.rng.usize(..=most)).collect();
        let count = |from: usize, to: usize| counts[from * n_pes + to];
        // Blocks are sent from places in the order of the PEs, and received in the opposite order.
        let sent_from = |to: usize| to * most;
        let received_at = |from: usize| (n_pes - 1 - from) * most;
        let teams = self.teams(team);
        let mut list = |block: &dyn Fn(usize, usize) -> [usize; 2]| {
            self.region_of(|_, me| {
                let peers =
                    teams.iter().find(|pes| pes.contains(&me)).expect("every PE is in a team");
                (0..n_pes)
                    .map(|rank| peers.get(rank).map_or([0; 2], |&peer| block(me, peer)))
                    .collect()
            })
        };
        let sent = list(&|me, peer| [sent_from(peer), count(me, peer)]);
        let received = list(&|me, peer| [received_at(peer), count(peer, me)]);
        self.on_each_member(team, |model, pes, rank| {
            let me = pes[rank];
            let block = |&from: &usize| {
                (
                    transfer.dest + received_at(from),
                    model.bytes(from, transfer.source + sent_from(me), count(from, me)),
                )
            };
            (Collective::Alltoallv { received, sent }, transfer, pes.iter().map(block).collect())
        });
    }

    /// Buffers with room for a block of `count` bytes for each PE.
    fn blocks(&mut self, count: usize) -> Transfer {
        Transfer { count, ..self.transfer(count * self.n_pes, 1) }
    }
}

pub(super) fn broadcast(program: &mut Program) {
    for count in program.sizes(512 << 10) {
        let (team, mut transfer) = (program.any_team(), program.transfer(count, 1));
        transfer.dest = program.pick(&[transfer.dest, transfer.dest, transfer.source]);
        let root_dest = program.pick(&[RootDest::Written, RootDest::Untouched]);
        program.broadcast(team, transfer, root_dest);
    }
}

pub(super) fn collects(program: &mut Program) {
    for count in program.sizes(8 << 10) {
        let (team, transfer, in_place) =
            (program.any_team(), program.blocks(count), program.rng.bool());
        program.fcollect(team, transfer, in_place);

        let (team, transfer) = (program.any_team(), program.blocks(count));
        let capacity = program.pick(&[count * program.n_pes, count * program.n_pes, count / 2]);
        program.collect(team, transfer, capacity);
    }
}

pub(super) fn alltoall(program: &mut Program) {
    for count in program.sizes(8 << 10) {
        let (team, transfer) = (program.any_team(), program.blocks(count));
        program.alltoall(team, transfer);
    }
    for count in program.sizes(128) {
        let (team, dest_stride, source_stride) =
            (program.any_team(), program.rng.usize(1..4), program.rng.usize(1..4));
        let transfer = Transfer { count, ..program.transfer(3 * count * program.n_pes, 2) };
        program.alltoalls(team, transfer, [dest_stride, source_stride]);
    }
}

pub(super) fn alltoallv(program: &mut Program) {
    for most in program.sizes(1024) {
        let team = program.pick(&[WORLD, SAME_PARITY, REVERSED]);
        program.alltoallv(team, most);
    }
}

/// Random collectives of random teams, each reading what earlier ones wrote and overwriting what they read.
pub(super) fn back_to_back(program: &mut Program) {
    const MOST: usize = 3000;
    let mut pool = [(); 3].map(|()| program.region(MOST * program.n_pes, 1));
    for round in 0..150 {
        program.rng.shuffle(&mut pool);
        let (team, count) = (program.any_team(), program.pick(&[1, 8, 30, 128, 500, MOST]));
        let transfer = Transfer { dest: pool[0], source: pool[1], count };
        match round % 3 {
            0 => program.broadcast(team, transfer, RootDest::Written),
            1 => program.fcollect(team, transfer, false),
            _ => program.alltoall(team, transfer),
        }
        // New data, or the copies would soon make every buffer the same.
        let fresh = program.region(count, 1);
        (0..program.n_pes).for_each(|pe| program.snapshot(pe, pool[2], fresh, count));
    }
}

/// Runs of short broadcasts that go round any inbox several times, and across its wiping. Each has
/// a destination of its own, so a letter that is lost to a later one shows.
pub(super) fn broadcasts_in_a_row(program: &mut Program) {
    for (team, is_wrapping) in
        [(WORLD, true), (SAME_PARITY, true), (REVERSED, false), (WORLD, false)]
    {
        if is_wrapping {
            program.push_everywhere(Step::SkipMeetings { team });
        }
        let mut root = 0;
        for _ in 0..60 {
            // A root that stays can get furthest ahead.
            root += usize::from(program.rng.u8(..12) == 0);
            let count = program.pick(&[1, 4, 8, 30, 128]);
            let transfer = program.transfer(count, 1);
            program.broadcast_from(root, team, transfer, RootDest::Written);
        }
    }
}

/// A letter is followed, exactly when its epoch comes round again, by one with the same tag.
pub(super) fn epochs_wrap(program: &mut Program) {
    const EPOCHS: usize = 4096;
    for syncs_before in [5, EPOCHS - 1] {
        (0..syncs_before).for_each(|_| program.push_everywhere(Step::Sync { team: WORLD }));
        let transfer = program.blocks(8);
        program.alltoall(WORLD, transfer);
    }
}
