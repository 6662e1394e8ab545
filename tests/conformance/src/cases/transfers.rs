//! Puts, gets, signals and their ordering.

use oxshmem_core::Completion::{Blocking, NonBlocking};
use oxshmem_core::{Cmp, SignalOp, Strides};
use oxshmem_test_kernels::{Step, Transfer, Width};

use crate::Program;
use crate::program::WORLD;

pub(super) const WIDTHS: [Width; 4] = [Width::One, Width::Two, Width::Four, Width::Eight];

impl Program {
    pub(super) fn transfer(&mut self, count: usize, element_bytes: usize) -> Transfer {
        let [dest, source] = [(); 2].map(|()| self.region(count * element_bytes, element_bytes));
        Transfer { dest, source, count }
    }

    /// Has `pe` copy its own bytes to a new region, which shows what they were at this point.
    pub(super) fn snapshot(&mut self, pe: usize, dest: usize, source: usize, count: usize) {
        self.push(
            pe,
            Step::Get {
                transfer: Transfer { dest, source, count },
                pe: pe as u32,
                completion: Blocking,
            },
        );
        self.copy((pe, dest), (pe, source), count);
    }

    pub(super) fn wait_for(&mut self, pe: usize, word: usize, value: u64, result: usize) {
        self.push(pe, Step::WaitUntil { word, cmp: Cmp::Eq, value, result });
        self.write(pe, word, &[value]);
        self.write(pe, result, &[value]);
    }
}

pub(super) fn puts_and_gets(program: &mut Program) {
    for count in program.sizes(256 << 10) {
        let (put, get) = (program.transfer(count, 1), program.transfer(count, 1));
        let (completion, seen) = (program.pick(&[Blocking, NonBlocking]), program.region(count, 1));
        for (me, peer) in program.pairs() {
            let pe = peer as u32;
            program.push(me, Step::Put { transfer: put, pe, completion });
            program.push(me, Step::Get { transfer: get, pe, completion });
            program.copy((peer, put.dest), (me, put.source), count);
            program.copy((me, get.dest), (peer, get.source), count);
            if completion == NonBlocking {
                program.push(me, Step::Quiet);
            }
            // Both local buffers are the program's again.
            program.snapshot(me, seen, get.dest, count);
            program.snapshot(me, put.source, get.dest, count);
        }
    }
}

pub(super) fn single_elements(program: &mut Program) {
    for width in WIDTHS {
        let count = program.rng.usize(1..200);
        let (put, get) =
            (program.transfer(count, width as usize), program.transfer(count, width as usize));
        for (me, peer) in program.pairs() {
            program.push(me, Step::Ps { transfer: put, width, pe: peer as u32 });
            program.push(me, Step::Gs { transfer: get, width, pe: peer as u32 });
            program.copy((peer, put.dest), (me, put.source), count * width as usize);
            program.copy((me, get.dest), (peer, get.source), count * width as usize);
        }
    }
}

pub(super) fn strided(program: &mut Program) {
    for blocks in program.sizes(1024) {
        let (width, block) = (program.pick(&WIDTHS), program.pick(&[1, 1, 2, 7]));
        let size = width as usize;
        // A stride, and where its first block starts.
        let [(dest_stride, dest), (source_stride, source)] = [(); 2].map(|()| {
            let gap = block + program.rng.usize(..4);
            let start = program.region(blocks * gap * size, size);
            match program.rng.bool() {
                true => (gap as isize, start),
                false => (-(gap as isize), start + blocks.saturating_sub(1) * gap * size),
            }
        });
        let strides = Strides { dest: dest_stride, source: source_stride, block, blocks };
        let is_put = program.rng.bool();
        for (me, peer) in program.pairs() {
            let pe = peer as u32;
            let (step, to, from) = match is_put {
                true => (Step::PutStrided { dest, source, width, strides, pe }, peer, me),
                false => (Step::GetStrided { dest, source, width, strides, pe }, me, peer),
            };
            program.push(me, step);
            for index in 0..blocks as isize {
                let at = |start: usize, stride: isize| {
                    start.wrapping_add_signed(index * stride * size as isize)
                };
                program.copy(
                    (to, at(dest, dest_stride)),
                    (from, at(source, source_stride)),
                    block * size,
                );
            }
        }
    }
}

/// Each PE sends with `send`, waits for its own signal, and at once takes a snapshot of the payload.
fn payload_then_signal(
    program: &mut Program,
    send: impl Fn(&mut Program, Transfer, usize, SignalOp, u32) -> Vec<Step>,
) {
    for count in program.sizes(64 << 10) {
        let (transfer, seen) = (program.transfer(count, 1), program.region(count, 1));
        let op = program.pick(&[SignalOp::Set, SignalOp::Add]);
        let (word, result) = (program.word(5u64), program.word(0u64));
        for (me, peer) in program.pairs() {
            send(program, transfer, word, op, peer as u32)
                .into_iter()
                .for_each(|step| program.push(me, step));
            program.copy((peer, transfer.dest), (me, transfer.source), count);
        }
        for pe in 0..program.n_pes {
            program.wait_for(
                pe,
                word,
                if op == SignalOp::Set { SIGNAL } else { SIGNAL + 5 },
                result,
            );
            program.snapshot(pe, seen, transfer.dest, count);
        }
    }
}

/// Both halves are set, so that a torn or narrowed signal shows.
const SIGNAL: u64 = 7 << 32 | 9;

pub(super) fn signals_imply_their_payload(program: &mut Program) {
    payload_then_signal(program, |program, transfer, word, op, pe| {
        vec![Step::PutSignal {
            transfer,
            word,
            op,
            value: SIGNAL,
            pe,
            completion: program.pick(&[Blocking, NonBlocking]),
        }]
    });
}

pub(super) fn fence_orders_puts(program: &mut Program) {
    payload_then_signal(program, |program, transfer, word, op, pe| {
        let put = Step::Put { transfer, pe, completion: program.pick(&[Blocking, NonBlocking]) };
        vec![
            put,
            program.pick(&[Step::Fence, Step::Quiet]),
            Step::Signal { word, op, value: SIGNAL, pe },
        ]
    });
}

/// One buffer is written and read over and over, with only a sync or a barrier between.
pub(super) fn sync_publishes(program: &mut Program) {
    const COUNT: usize = 300;
    let shared = program.region(COUNT, 1);
    for round in 0..20 {
        let Transfer { dest: seen, source, .. } = program.transfer(COUNT, 1);
        let by_put = round % 2 == 0;
        for (me, peer) in program.pairs() {
            let (transfer, to) =
                (Transfer { dest: shared, source, count: COUNT }, if by_put { peer } else { me });
            let (width, pe) = (Width::One, to as u32);
            // A sync publishes stores, which `Gs` ends in, but not puts, even to this PE.
            let write = match by_put {
                true => Step::Ps { transfer, width, pe },
                false => Step::Gs { transfer, width, pe },
            };
            program.push(me, write);
            program.copy((to, shared), (me, source), COUNT);
        }
        program.push_everywhere(if by_put {
            Step::Barrier { team: WORLD }
        } else {
            Step::Sync { team: WORLD }
        });
        for (me, peer) in program.pairs() {
            let transfer = Transfer { dest: seen, source: shared, count: COUNT };
            program.push(me, Step::Get { transfer, pe: peer as u32, completion: Blocking });
            program.copy((me, seen), (peer, shared), COUNT);
        }
        program.push_everywhere(Step::Sync { team: WORLD });
    }
}
