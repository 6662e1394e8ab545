//! GDA's queue pair, with a thread that does what an mlx5 NIC would.

use oxshmem_core::Transport;
use oxshmem_core::arch::{IS_GPU, Order, Word, load_shared, pause, store_shared};
use oxshmem_gda::{
    Action, Bounce, Debt, Gda, Link, Parts, Place, Provider, QueuePair, Rings, Work,
};

use crate::job::watch;
use crate::processor::Ordered::{Fence, Load};
use crate::processor::{allocate, check, on_threads, place, require};

const DEPTH: usize = Rings::LEAST_DEPTH as usize;
const COMPLETIONS: usize = 2 * DEPTH;
/// The last word of a completion that the NIC has never written.
const NEVER_WRITTEN: u64 = 0xf0 << 56;

#[derive(Clone, Copy)]
struct Setup {
    link: *mut Link,
    rings: Rings,
    /// Entry `n` copies word `n` of the first to word `n` of the second.
    buffers: [*mut u64; 2],
}

impl Setup {
    fn new() -> Self {
        let completions = place([[NEVER_WRITTEN; 8]; COMPLETIONS]);
        let rings = Rings {
            send: allocate(64 * DEPTH),
            completions: completions.cast(),
            doorbell: allocate(8),
            completion_doorbell: allocate(4),
            record: allocate(4),
            send_bytes: 64 * DEPTH as u32,
            depth: DEPTH as u32,
            completion_entries: COMPLETIONS as u32,
            completion_bytes: 64,
            ..Rings::default()
        };
        let (memory, states) = (std::ptr::null_mut(), std::ptr::null_mut());
        let bounce =
            Bounce { memory, place: Place::default(), states, cells: 1, trays: 1, tray_bytes: 64 };
        let link = place(Link::new(Parts {
            watch: watch(0),
            window: memory,
            queue_pairs: place(QueuePair::new(rings)),
            segments: std::ptr::null(),
            bounce,
            n_pes: 1,
            max_message: 64,
            provider: Provider::Mlx5,
            segments_are_foreign: false,
        }));
        Self { link, rings, buffers: [allocate(64), allocate(64)] }
    }

    fn gda(self) -> Gda {
        // SAFETY: the link and its rings last for the run.
        unsafe { Gda::new(self.link) }
    }

    /// Fills word `index` of the source, and posts its write.
    fn post(self, index: usize) {
        let [source, dest] = self.buffers.map(|buffer| buffer.wrapping_add(index));
        let at = |word: *mut u64| Place { address: word.expose_provenance() as u64, key: 1 };
        let work = Work { action: Action::Write(at(source)), remote: at(dest), bytes: 8 };
        // SAFETY: both words last for the run.
        unsafe {
            store_shared(source, 7);
            self.gda().queue(0).unwrap().post(&work, None, Debt::Quiet).unwrap();
        }
    }

    fn require_written(self, index: usize) {
        // SAFETY: the word lasts for the run.
        require(unsafe { load_shared(self.buffers[1].add(index)) }, 7);
    }

    /// Does `count` entries, each once the doorbell has named it or a later one.
    fn be_nic(self, count: usize) {
        let Rings { send, completions, doorbell, record, .. } = self.rings;
        let mut announced = 0;
        // SAFETY: the rings last for the run, and an address is followed only if it is a buffer's.
        (0..count).for_each(|number| unsafe {
            while announced <= number {
                let rung = u64::from_be(u64::load(doorbell, Order::Ordered));
                announced = if rung == 0 { 0 } else { (rung >> 40) as usize + 1 };
                if announced <= number {
                    pause(0);
                } else {
                    require(u32::from_be(load_shared(record)) as usize >= announced, true);
                }
            }
            let entry = send.cast::<u64>().add(8 * (number % DEPTH));
            let [control, dest, source] =
                [0, 2, 5].map(|word| u64::from_be(load_shared(entry.add(word))));
            let distance = self.buffers[1].addr() - self.buffers[0].addr();
            require((control >> 40, dest.wrapping_sub(source)), (number as u64, distance as u64));
            let [source, dest] =
                [source, dest].map(|address| self.buffers[0].with_addr(address as usize));
            store_shared(dest, load_shared(source));
            let last_word = completions.cast::<u64>().cast_mut().add(8 * number + 7);
            Word::store(last_word, u64::from((number as u16).to_be()) << 32, Order::Ordered);
        });
    }
}

#[test]
fn the_nic_finds_whole_entries_whichever_poster_rings_for_them() {
    check(&[("gda/src/post.rs", Fence)], || {
        let setup = Setup::new();
        on_threads(3, move |thread| if thread == 2 { setup.be_nic(2) } else { setup.post(thread) });
        (0..2).for_each(|index| setup.require_written(index));
    });
}

#[test]
fn a_quiet_sees_what_the_nic_did_whichever_thread_reads_the_completion() {
    // A CPU's updates release by themselves.
    let needs = [("gda/src/queue.rs", Load), ("gda/src/queue.rs", Fence)];
    check(&needs[..1 + usize::from(IS_GPU)], || {
        let setup = Setup::new();
        on_threads(3, move |thread| match thread {
            0 => setup.gda().queue(0).unwrap().await_completed(1).unwrap(),
            1 => {
                setup.post(0);
                setup.gda().quiet().unwrap();
                setup.require_written(0);
            }
            _ => setup.be_nic(1),
        });
    });
}

#[test]
fn an_entry_is_written_again_only_once_it_is_complete() {
    check(&[("gda/src/post.rs", Fence)], || {
        let setup = Setup::new();
        on_threads(2, move |thread| match thread {
            0 => (0..=DEPTH).for_each(|index| setup.post(index)),
            _ => setup.be_nic(DEPTH + 1),
        });
        (0..=DEPTH).for_each(|index| setup.require_written(index));
    });
}
