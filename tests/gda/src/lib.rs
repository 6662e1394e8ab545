//! Puts GDA links on the test NIC without a vendor's library, so that tests choose every size and
//! where the counters start.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use oxshmem::{Result, Settings, World};
use oxshmem_core::{Context, Sym, Transport, Watch};
use oxshmem_gda::{Bounce, Gda, Link, Parts, Place, Provider, QueuePair, Rings, Segment};
use oxshmem_ipc::Ipc;
use oxshmem_router::Router;
use oxshmem_test_nic::{Access, Fabric, Format, HostMemory, Memory, Queue, QueueLayout, Region};

/// Counters that pass 2^16 after a few entries.
pub const BEFORE_16_BITS: u64 = (1 << 16) - 5;
/// Counters that pass 2^32, and with it 2^24.
pub const BEFORE_32_BITS: u64 = (1 << 32) - 5;
/// Counters that pass 2^40, where the engine's own word of tickets and packets wraps.
pub const BEFORE_40_BITS: u64 = (1 << 40) - 5;

const MTU: u32 = 1024;
const FIRST_PSN: u32 = (1 << 24) - 9;
/// More than any test's heap.
const HEAP_BYTES: usize = 1 << 30;

/// The choices of one test.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    /// The kind of every NIC.
    pub format: Format,
    /// The entries that a queue pair has had.
    pub start: u64,
    /// The most under way.
    pub depth: u32,
    /// PEs in one block of this many map each other.
    pub node_size: usize,
    /// Whether local buffers in the heap are found in a segment. If not, all data bounces.
    pub finds_buffers: bool,
    /// The NIC's limit.
    pub max_message: u32,
    /// The number of cells, and of trays.
    pub pieces: u32,
    /// The size of a tray.
    pub tray_bytes: u32,
}

impl Setup {
    /// Sizes so small that everything wraps, splits and runs short.
    pub fn tight(format: Format, start: u64) -> Self {
        Self {
            format,
            start,
            depth: 8,
            node_size: 1,
            finds_buffers: true,
            max_message: 40_000,
            pieces: 4,
            tray_bytes: 4096,
        }
    }
}

/// The provider whose formats the NIC has.
pub fn provider(format: Format) -> Provider {
    match format {
        Format::Mlx5 => Provider::Mlx5,
        Format::Bnxt => Provider::Bnxt,
        Format::Ionic => Provider::Ionic,
    }
}

/// The memory of a link's callers. All of it lives as long as this does.
pub trait Callers {
    /// Zeroed bytes, aligned to 64, that callers and the NIC find at one address.
    fn shared(&mut self, bytes: usize) -> *mut u8;

    /// A copy of `values` on which callers have atomics.
    fn own<T: Copy>(&mut self, values: &[T]) -> *mut T;

    /// How the NIC reaches the window from the address `start` on.
    fn window(&self, start: usize) -> Arc<dyn Memory>;
}

#[derive(Clone)]
#[repr(align(64))]
struct Line(#[allow(dead_code)] [u8; 64]);

/// The host's threads.
#[derive(Default)]
pub struct Threads(Vec<Vec<Line>>);

impl Callers for Threads {
    fn shared(&mut self, bytes: usize) -> *mut u8 {
        self.0.push_mut(vec![Line([0; 64]); bytes.div_ceil(64)]).as_mut_ptr().cast()
    }

    fn own<T: Copy>(&mut self, values: &[T]) -> *mut T {
        let copy = self.shared(size_of_val(values)).cast::<T>();
        // SAFETY: the memory is new, aligned and large enough.
        unsafe { copy.copy_from(values.as_ptr(), values.len()) };
        copy
    }

    fn window(&self, start: usize) -> Arc<dyn Memory> {
        // SAFETY: the whole window is mapped while its world lives, and rigs end before that.
        unsafe { HostMemory::at(std::ptr::with_exposed_provenance_mut(start)) }
    }
}

/// What each PE tells the others.
#[derive(Clone, Default)]
struct Card {
    window: usize,
    places: Vec<Place>,
    queues: Vec<u32>,
}

/// One test's network.
pub struct Net {
    /// Its choices.
    pub setup: Setup,
    /// Its NICs.
    pub fabric: Fabric,
    cards: Mutex<Vec<Card>>,
}

/// One PE's link.
pub struct Rig<C> {
    /// The NIC's end of the queue pair to each PE.
    pub queues: Vec<Queue>,
    _regions: Vec<Region>,
    /// The link, at the callers' address.
    pub link: *mut Link,
    /// Each PE's window, or null if this PE does not map it.
    pub windows: Vec<*mut u8>,
    /// The link's memory.
    pub callers: C,
}

impl Net {
    /// Runs `main` on `n_pes` threads.
    pub fn run(
        setup: Setup,
        n_pes: usize,
        main: impl Fn(&World, &Self) -> Result<()> + Sync,
    ) -> Result<()> {
        let cards = Mutex::new(vec![Card::default(); n_pes]);
        let net = Self { setup, fabric: Fabric::new(setup.start), cards };
        let mut settings = Settings::default();
        settings.timeout = Some(Duration::from_secs(60));
        World::threads_with(n_pes, &settings, |world| {
            main(&world, &net).and_then(|()| world.finalize())
        })
        .map(drop)
    }

    /// Runs `main` with a link for each PE's threads, and a context that routes to it.
    pub fn run_on_host(
        setup: Setup,
        n_pes: usize,
        main: impl Fn(&World, &Context<Router<Gda>>, &Rig<Threads>) -> Result<()> + Sync,
    ) -> Result<()> {
        Self::run(setup, n_pes, |world, net| {
            let (host, heap) = (world.raw(), world.sym(&world.alloc::<u64>(1)?)?.offset());
            let window = host.local(Sym::at_offset(0));
            let rig = net.link(world, Threads::default(), *host.watch(), window, heap)?;
            let (size, me) = (setup.node_size, world.my_pe());
            let first = me / size * size;
            let mapped =
                world.team().raw().members().subset(first as i64, 1, size as i64).expect("a node");
            let stride =
                rig.windows[first + size - 1].addr().wrapping_sub(rig.windows[first].addr());
            // SAFETY: a node's windows are evenly spaced, and the rig outlives the context.
            let (near, gda) = unsafe {
                let near =
                    Ipc::new(rig.windows[first], stride / (size - 1).max(1), (me - first) as u32);
                (near, Gda::new(rig.link))
            };
            let router = Router::new(near, mapped, gda, Some(size as u32));
            assert!(router.carries_all_atomics());
            main(world, &Context::new(router, *host.watch(), host.n_pes()), &rig)?;
            gda.drain()?;
            world.barrier_all()
        })
    }

    /// Makes this PE's link. The heap starts at the offset `heap` of `window`. Collective.
    pub fn link<C: Callers>(
        &self,
        world: &World,
        mut callers: C,
        watch: Watch,
        window: *mut u8,
        heap: usize,
    ) -> Result<Rig<C>> {
        let Setup { format, start, node_size, pieces, tray_bytes, .. } = self.setup;
        let (nic, me, n_pes) = (self.fabric.nic(format), world.my_pe(), world.n_pes());
        let mut card = Card { window: window.expose_provenance(), ..Card::default() };
        let (mut segments, mut regions) = (Vec::new(), Vec::new());

        // Segments end at odd places, and no two have their addresses in line.
        let steps = std::iter::successors(Some(1000), |bytes| Some(bytes / 8 * 16 + 8));
        let mut offset = 0;
        for end in steps.take_while(|&bytes| bytes < HEAP_BYTES).map(|bytes| heap + bytes) {
            let (first, bytes) = (window.wrapping_add(offset), end - offset);
            let address = (me as u64 + 1) << 48 | (segments.len() as u64) << 40;
            let region = nic.register(address, bytes, Access::Remote, callers.window(first.addr()));
            let local = Place { address, key: region.lkey };
            let start = first.addr() | usize::from(!self.setup.finds_buffers) << 62;
            segments.push(Segment { bytes, start, local, offset, ..Segment::END });
            card.places.push(Place { address, key: region.rkey });
            regions.push(region);
            offset = end;
        }
        let bytes = Bounce::bytes(pieces, pieces, tray_bytes);
        let memory = callers.shared(bytes);
        // SAFETY: the callers outlive the region.
        let region = nic.register(64, bytes, Access::Local, unsafe { HostMemory::at(memory) });
        let (place, states) =
            (Place { address: 64, key: region.lkey }, callers.own(&vec![0; 2 * pieces as usize]));
        let bounce = Bounce { memory, place, states, cells: pieces, trays: pieces, tray_bytes };
        regions.push(region);

        let (mut queues, mut pairs) = (Vec::new(), Vec::new());
        for _ in 0..n_pes {
            let mut rings = self.rings(&mut callers);
            // SAFETY: the callers outlive the queue.
            let queue = unsafe { nic.queue(layout(&rings, start)) };
            (rings.number, rings.doorbell_base) = (queue.number(), u64::from(queue.number()) << 24);
            card.queues.push(queue.number());
            pairs.push(QueuePair::after(rings, start));
            queues.push(queue);
        }

        self.cards.lock().unwrap()[me] = card;
        world.barrier_all()?;
        let cards = self.cards.lock().unwrap().clone();
        queues
            .iter()
            .zip(&cards)
            .for_each(|(queue, peer)| queue.connect(peer.queues[me], MTU, FIRST_PSN));
        for (index, segment) in segments.iter_mut().enumerate() {
            segment.remote =
                callers.own(&Vec::from_iter(cards.iter().map(|card| card.places[index])));
        }
        segments.push(Segment::END);
        let list = callers.own(&segments).cast_const();
        let parts = Parts {
            watch,
            window,
            queue_pairs: callers.own(&pairs),
            segments: callers.own(&[list]),
            bounce,
            n_pes: n_pes as u32,
            max_message: self.setup.max_message,
            provider: provider(format),
            segments_are_foreign: false,
        };
        let mapped =
            |pe: usize| if pe / node_size == me / node_size { cards[pe].window } else { 0 };
        let windows = (0..n_pes).map(mapped).map(std::ptr::with_exposed_provenance_mut).collect();
        world.barrier_all()?;
        Ok(Rig {
            queues,
            _regions: regions,
            link: callers.own(&[Link::new(parts)]),
            windows,
            callers,
        })
    }

    /// The smallest rings that hold the depth. bnxt's have lengths that are no powers of two, and
    /// its entries wrap around the end.
    fn rings(&self, callers: &mut impl Callers) -> Rings {
        let Setup { format, depth, .. } = self.setup;
        let (send_bytes, completion_entries) = match format {
            Format::Mlx5 => (64 * depth, 2 * depth),
            Format::Bnxt => (48 * (depth + 1) + 16, depth + 5),
            Format::Ionic => (128 * depth, 2 * depth),
        };
        let completion_bytes = format.completion_bytes() as u32;
        let mut shared = |bytes: u32| callers.shared(bytes as usize);
        Rings {
            send: shared(send_bytes),
            completions: shared(completion_entries * completion_bytes),
            doorbell: shared(8).cast(),
            completion_doorbell: shared(8),
            record: shared(4).cast(),
            msn_table: shared(16 * depth).cast(),
            completion_doorbell_base: 77 << 24,
            send_bytes,
            depth,
            completion_entries,
            completion_bytes,
            completion_number: 77,
            msn_entries: 2 * depth,
            mtu: MTU,
            first_psn: FIRST_PSN,
            ..Rings::default()
        }
    }
}

fn layout(rings: &Rings, start: u64) -> QueueLayout {
    QueueLayout {
        send: rings.send,
        send_bytes: rings.send_bytes,
        completions: rings.completions.cast_mut(),
        completion_entries: rings.completion_entries,
        completion_number: rings.completion_number,
        doorbell: rings.doorbell,
        completion_doorbell: rings.completion_doorbell,
        record: rings.record,
        msn_table: rings.msn_table,
        msn_entries: rings.msn_entries,
        start,
    }
}
