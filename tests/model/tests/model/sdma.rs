//! SDMA's ring, with a thread that does what a copy engine would.

#[allow(dead_code)]
#[path = "../../../../backends/sdma/src/packet.rs"]
pub mod packet;
#[allow(dead_code)]
#[path = "../../../../backends/sdma/src/ring.rs"]
mod ring;

use oxshmem_core::arch::{Order, Word, load_shared, pause, store_shared};
use oxshmem_core::{Completion, Thread};
use ring::{Pointers, Queue, Ring, Rings};

use crate::job::watch;
use crate::processor::Ordered::{Load, Store};
use crate::processor::{allocate, check, on_threads, place, require};

/// Room for two posts.
const RING_BYTES: u64 = 128;

/// What the ring's code takes from its crate.
#[derive(Clone, Copy)]
pub struct Job {
    to: *mut u8,
    from: *const u8,
    bytes: usize,
    pe: u32,
    completion: Completion,
    then_add: Option<(*mut u64, u64)>,
}

#[derive(Clone, Copy)]
struct Setup {
    queue: Queue,
    rings: *mut Rings,
    /// Copy `n` goes from word `n` of the first to word `n` of the second.
    buffers: [*mut u64; 2],
}

impl Setup {
    fn new() -> Self {
        let (words, pointers) = (allocate(RING_BYTES as usize), allocate(size_of::<Pointers>()));
        let queue = Queue { words, bytes: RING_BYTES, pointers, doorbell: allocate(8) };
        let all = place(Ring { queue, reserved: 0, committed: 0, read_before: 0 });
        let (watch, first) = (watch(0), place(0));
        let rings = Rings { watch, all, first, count: 1, channels: 1, started: 0, completed: 0 };
        Self { queue, rings: place(rings), buffers: [allocate(64), allocate(64)] }
    }

    fn copy(self, index: usize, completion: Completion) {
        let [from, to] = self.buffers.map(|buffer| buffer.wrapping_add(index));
        let job =
            Job { to: to.cast(), from: from.cast(), bytes: 8, pe: 0, completion, then_add: None };
        // SAFETY: the rings and both words last for the run.
        unsafe {
            store_shared(from, 7);
            assert!(Rings::copy(self.rings, Thread, job).unwrap());
        }
    }

    fn require_copied(self, index: usize) {
        // SAFETY: the word lasts for the run.
        require(unsafe { load_shared(self.buffers[1].add(index)) }, 7);
    }

    /// Does `posts` of a copy and a fence.
    fn be_engine(self, posts: usize) {
        let Queue { words, pointers, doorbell, .. } = self.queue;
        let (mut position, mut announced) = (0, 0);
        // SAFETY: the ring lasts for the run, and an address is followed only if it is a buffer's.
        (0..posts).for_each(|_| unsafe {
            if position == announced {
                while {
                    announced = u64::load(doorbell, Order::Ordered);
                    announced == position
                } {
                    pause(0);
                }
            }
            let mut next = || {
                require(position < announced, true);
                position += 4;
                load_shared(words.add(((position - 4) % RING_BYTES / 4) as usize))
            };
            let first =
                std::iter::repeat_with(&mut next).find(|&word| word != packet::NOP).unwrap();
            let post: Vec<_> =
                [first].into_iter().chain(std::iter::repeat_with(next).take(10)).collect();
            let [from, to] =
                [3, 5].map(|low| u64::from(post[low + 1]) << 32 | u64::from(post[low]));
            let (done, distance) =
                (&raw mut (*pointers).done, self.buffers[1].addr() - self.buffers[0].addr());
            require(&post[..7], &packet::copy(from + distance as u64, from, 8));
            require(&post[7..], &packet::fence(done.addr() as u64, position as u32));
            Word::store(&raw mut (*pointers).read, position, Order::Ordered);
            let [from, to] = [from, to].map(|address| self.buffers[0].with_addr(address as usize));
            store_shared(to, load_shared(from));
            Word::store(done, position as u32, Order::Ordered);
        });
    }
}

#[test]
fn the_engine_finds_whole_packets_of_two_posters_and_they_see_its_work() {
    check(&[("sdma/src/ring.rs", Store), ("sdma/src/ring.rs", Load)], || {
        let setup = Setup::new();
        on_threads(3, move |thread| match thread {
            2 => setup.be_engine(2),
            _ => {
                setup.copy(thread, Completion::Blocking);
                setup.require_copied(thread);
            }
        });
    });
}

#[test]
fn a_drain_completes_copies_that_have_gone_round_the_ring() {
    check(&[("sdma/src/ring.rs", Load)], || {
        let setup = Setup::new();
        on_threads(2, move |thread| match thread {
            1 => setup.be_engine(3),
            _ => {
                (0..3).for_each(|index| setup.copy(index, Completion::NonBlocking));
                // SAFETY: the rings last for the run.
                unsafe { Rings::drain(setup.rings) }.unwrap();
                (0..3).for_each(|index| setup.require_copied(index));
            }
        });
    });
}
