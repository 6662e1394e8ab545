//! Random programs, in which every kind of call works on the same few buffers.
//!
//! Calls are drawn in one serial order, which the model follows. Where a call would race with an
//! earlier one, one of the weakest synchronisations that orders the two is put between them, and
//! nothing else is. So a backend that orders less than it promises ends with other bytes.

use oxshmem_core::Completion::{Blocking, NonBlocking};
use oxshmem_core::{AtomicOp, RootDest, Scan, SignalOp, Strides};
use oxshmem_test_kernels::{Reduction, Step, Transfer, Width};

use super::reductions::floats;
use super::transfers::WIDTHS;
use crate::Program;
use crate::program::{REVERSED, STRANDS, WORLD};

const BUFFERS: usize = 5;
/// More than the pieces that backends cut transfers into.
const BUFFER_BYTES: usize = 10_000;
const CALLS_IN_STRAND: usize = 70;
/// Any bytes are a number of these types.
const INTEGER_REDUCTIONS: [Reduction; 4] =
    [Reduction::SumI64, Reduction::ProdU16, Reduction::MinI8, Reduction::XorU8];

/// How a call uses a buffer.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    Reads,
    Writes,
    /// Writes as a put or a posted atomic does, so that a fence orders it.
    Sends,
}

struct Access {
    by: usize,
    /// The PE whose copy it is, and the buffer.
    place: (usize, usize),
    how: Use,
    /// For each PE, whether the access is over before that PE's next call.
    is_known: Vec<bool>,
}

/// What one thread of each PE does.
struct Strand<'a> {
    program: &'a mut Program,
    buffers: [usize; BUFFERS],
    /// Each place's last write, and the reads since.
    accesses: Vec<Access>,
}

impl Strand<'_> {
    fn quiet(&mut self, pe: usize) {
        self.program.push(pe, Step::Quiet);
        self.accesses.iter_mut().for_each(|it| it.is_known[pe] |= it.by == pe);
    }

    fn pass_on(&mut self, from: usize, to: usize) {
        self.accesses.iter_mut().for_each(|it| it.is_known[to] |= it.is_known[from]);
    }

    /// Has `to` wait for a signal that `send` makes a step of.
    fn signal(&mut self, from: usize, to: usize, send: impl Fn(usize, SignalOp, u64) -> Step) {
        let (word, result) = (self.program.word(0u64), self.program.word(0u64));
        let (op, value) =
            (self.program.pick(&[SignalOp::Set, SignalOp::Add]), self.program.rng.u64(1..));
        self.program.push(from, send(word, op, value));
        self.program.wait_for(to, word, value, result);
    }

    /// Makes access `index` known to `me`, which is about to use its place as `how`.
    fn order(&mut self, index: usize, me: usize, how: Use) {
        let Access { by, place: (owner, _), how: earlier, .. } = self.accesses[index];
        let signal = |word, op, value| Step::Signal { word, op, value, pe: me as u32 };
        let may_fence = earlier == Use::Sends && self.program.rng.u8(..4) > 0;
        if by == me && may_fence && how == Use::Sends {
            self.program.push(me, Step::Fence);
        } else if by == me {
            self.quiet(me);
        } else if may_fence && owner == me {
            self.program.push(by, Step::Fence);
            self.signal(by, me, signal);
            self.accesses[index].is_known[me] = true;
        } else if self.program.rng.u8(..5) > 0 {
            self.quiet(by);
            self.signal(by, me, signal);
            self.pass_on(by, me);
        } else if self.program.rng.bool() {
            self.quiet(by);
            let team = self.program.pick(&[WORLD, REVERSED]);
            self.program.push_everywhere(Step::Sync { team });
            self.accesses
                .iter_mut()
                .filter(|it| it.is_known[by])
                .for_each(|it| it.is_known.fill(true));
        } else {
            self.program.barrier();
            self.accesses.iter_mut().for_each(|it| it.is_known.fill(true));
        }
    }

    /// Lets a call of `me` use the places. Each use is done by its return, or else by the next quiet.
    fn claim(&mut self, me: usize, uses: &[((usize, usize), Use, bool)]) {
        self.order_earlier(me, uses);
        self.record(me, uses);
    }

    fn order_earlier(&mut self, me: usize, uses: &[((usize, usize), Use, bool)]) {
        for &(place, how, _) in uses {
            for index in 0..self.accesses.len() {
                let earlier = &self.accesses[index];
                let conflicts = how != Use::Reads || earlier.how != Use::Reads;
                if earlier.place == place && conflicts && !earlier.is_known[me] {
                    self.order(index, me, how);
                }
            }
        }
    }

    fn record(&mut self, me: usize, uses: &[((usize, usize), Use, bool)]) {
        for &(place, how, is_done) in uses {
            self.accesses.retain(|earlier| how == Use::Reads || earlier.place != place);
            let is_known = (0..self.program.n_pes).map(|pe| is_done && pe == me).collect();
            self.accesses.push(Access { by: me, place, how, is_known });
        }
    }

    /// A length of up to `most`, with each order of magnitude as likely as another.
    fn length(&mut self, most: usize) -> usize {
        let most = most >> self.program.rng.u32(..=most.ilog2());
        self.program.rng.usize(most / 2..=most).max(1)
    }

    /// Room for `bytes` in `buffer`.
    fn within(&mut self, buffer: usize, bytes: usize, align: usize) -> usize {
        let align = self.program.pick(&[align, 16]);
        self.buffers[buffer] + self.program.rng.usize(..=BUFFER_BYTES - bytes) / align * align
    }

    fn two_buffers(&mut self) -> (usize, usize) {
        let first = self.program.rng.usize(..BUFFERS);
        (first, (first + self.program.rng.usize(1..BUFFERS)) % BUFFERS)
    }

    fn transfer(&mut self, me: usize, peer: usize) {
        let ((to, from), width) = (self.two_buffers(), self.program.pick(&WIDTHS));
        let (form, is_put, pe) = (self.program.rng.u8(..6), self.program.rng.bool(), peer as u32);
        // Forms 0 and 1 go element by element, and form 1 leaves gaps in the destination.
        let (size, gap) = (if form < 2 { width as usize } else { 1 }, 1 + usize::from(form == 1));
        let count = self.length(if form < 2 { 64 } else { BUFFER_BYTES });
        let dest = self.within(to, count * size * gap, size);
        let source = self.within(from, count * size, size);
        let completion =
            if form < 2 { Blocking } else { self.program.pick(&[Blocking, NonBlocking]) };
        let (receiver, sender) = if is_put { (peer, me) } else { (me, peer) };
        let (how, is_done) =
            (if is_put { Use::Sends } else { Use::Writes }, completion == Blocking);
        let write = ((receiver, to), how, is_done && !is_put);
        self.claim(me, &[((sender, from), Use::Reads, is_done), write]);

        let transfer = Transfer { dest, source, count };
        let strides = Strides::elements(gap as isize, 1, count);
        match (form, is_put) {
            (0, true) => self.program.push(me, Step::Ps { transfer, width, pe }),
            (0, false) => self.program.push(me, Step::Gs { transfer, width, pe }),
            (1, true) => {
                self.program.push(me, Step::PutStrided { dest, source, width, strides, pe })
            }
            (1, false) => {
                self.program.push(me, Step::GetStrided { dest, source, width, strides, pe })
            }
            (2 | 3, true) => {
                let send =
                    |word, op, value| Step::PutSignal { transfer, word, op, value, pe, completion };
                self.signal(me, peer, send);
                self.accesses.last_mut().expect("the write").is_known[peer] = true;
            }
            (_, true) => self.program.push(me, Step::Put { transfer, pe, completion }),
            (_, false) => self.program.push(me, Step::Get { transfer, pe, completion }),
        }
        let (pieces, bytes) = if form == 1 { (count, size) } else { (1, count * size) };
        for at in (0..pieces).map(|piece| piece * size) {
            self.program.copy((receiver, dest + at * gap), (sender, source + at), bytes);
        }
    }

    fn atomic(&mut self, me: usize, peer: usize) {
        let width = self.program.pick(&[Width::Four, Width::Eight]);
        let (buffer, size) = (self.program.rng.usize(..BUFFERS), width as usize);
        let (word, mask) = (self.within(buffer, 8, size), u64::MAX >> (64 - 8 * size));
        let earlier = self.program.read::<u64>(peer, word, 1)[0] & mask;
        let value = self.program.rng.u64(..) & mask;
        let (op, later) = self.program.pick(&[
            (AtomicOp::Fetch, earlier),
            (AtomicOp::CompareSwap { expected: earlier, new: value }, value),
            (AtomicOp::Swap(value), value),
            (AtomicOp::Add(value), earlier.wrapping_add(value)),
            (AtomicOp::And(value), earlier & value),
            (AtomicOp::Or(value), earlier | value),
            (AtomicOp::Xor(value), earlier ^ value),
        ]);
        let must_fetch = matches!(op, AtomicOp::Fetch | AtomicOp::CompareSwap { .. });
        let result = (must_fetch || self.program.rng.bool()).then(|| self.program.word(0u64));
        let how = if result.is_some() { Use::Writes } else { Use::Sends };
        self.claim(me, &[((peer, buffer), how, result.is_some())]);
        self.program.push(me, Step::Atomic { word, width, op, pe: peer as u32, result });
        self.program.write(peer, word, &later.to_le_bytes()[..size]);
        result.inspect(|&result| self.program.write(me, result, &[earlier]));
    }

    fn collective(&mut self) {
        let (team, (to, from)) = (self.program.any_team(), self.two_buffers());
        let members = self.program.teams(team).concat();
        let uses = |pe| [((pe, from), Use::Reads, true), ((pe, to), Use::Writes, true)];
        // What is put before the call for one member must not count as following it on another.
        members.iter().for_each(|&pe| self.order_earlier(pe, &uses(pe)));
        members.iter().for_each(|&pe| self.record(pe, &uses(pe)));
        let (form, reduction) = (self.program.rng.u8(..7), self.program.pick(&INTEGER_REDUCTIONS));
        // Each buffer has room for this many of the count.
        let (times, size) = match form {
            0 => (1, 1),
            1..=3 => (self.program.n_pes, 1),
            4 | 5 => (1, reduction.element_bytes()),
            _ => (1, size_of::<f32>()),
        };
        let count = self.length(BUFFER_BYTES / times / size);
        let [dest, source] =
            [to, from].map(|buffer| self.within(buffer, count * times * size, size));
        let (transfer, program) = (Transfer { dest, source, count }, &mut *self.program);
        match form {
            0 => program.broadcast(team, transfer, RootDest::Written),
            1 => program.fcollect(team, transfer, false),
            2 => program.collect(team, transfer, count * times),
            3 => program.alltoall(team, transfer),
            4 | 5 => program.reduce(team, reduction, transfer),
            _ => {
                let source = floats(program, count);
                let scan = program.pick(&[Scan::Inclusive, Scan::Exclusive]);
                program.scan(team, scan, Transfer { source, ..transfer });
            }
        }
    }

    /// Keeps a copy of a buffer, since later calls may overwrite what went wrong in it.
    fn snapshot(&mut self, me: usize) {
        let Some(&Access { place: (owner, buffer), .. }) = self.accesses.last() else { return };
        self.claim(me, &[((owner, buffer), Use::Reads, true)]);
        let (dest, source) = (self.program.region(BUFFER_BYTES, 1), self.buffers[buffer]);
        let transfer = Transfer { dest, source, count: BUFFER_BYTES };
        self.program.push(me, Step::Get { transfer, pe: owner as u32, completion: Blocking });
        self.program.copy((me, dest), (owner, source), BUFFER_BYTES);
    }
}

/// The strands have their own buffers, and all add to the same counters, one of them under a lock.
pub(super) fn random_mix(program: &mut Program) {
    let (lock, locked, added) = (program.word(0u32), program.word(0u64), program.word(0u64));
    let n_pes = program.n_pes;
    let increase = |program: &mut Program, pe, word, amount: u64| {
        program.write(pe, word, &[program.read::<u64>(pe, word, 1)[0].wrapping_add(amount)]);
    };
    for _ in 0..STRANDS {
        let buffers =
            [(); BUFFERS].map(|()| program.region(BUFFER_BYTES + 16, 1).next_multiple_of(16));
        let mut strand = Strand { program, buffers, accesses: Vec::new() };
        for _ in 0..CALLS_IN_STRAND {
            let [me, peer] = [(); 2].map(|()| strand.program.rng.usize(..n_pes));
            let (pe, amount) = (peer as u32, strand.program.rng.u64(..));
            match strand.program.rng.u8(..16) {
                0..=6 => strand.transfer(me, peer),
                7..=8 => strand.atomic(me, peer),
                9..=11 => strand.collective(),
                12..=13 => strand.snapshot(me),
                14 => {
                    let (width, op) = (Width::Eight, AtomicOp::Add(amount));
                    strand
                        .program
                        .push(me, Step::Atomic { word: added, width, op, pe, result: None });
                    increase(strand.program, peer, added, amount);
                }
                _ => {
                    let by_trying = amount % 2 == 0;
                    let step = Step::Locked { lock, counter: locked, rounds: 2, by_trying, pe };
                    strand.program.push(me, step);
                    increase(strand.program, peer, locked, 2);
                }
            }
        }
        program.end_strand();
    }
    program.barrier();
    // What the lock's word now holds is the library's own business.
    let op = AtomicOp::Swap(0);
    program.push(0, Step::Atomic { word: lock, width: Width::Four, op, pe: 0, result: None });
}
