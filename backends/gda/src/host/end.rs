//! One link, and all that it is made of.

use oxshmem_core::{Awaited, Board, Cause, Fault, Operation, Thread, Watch};
use oxshmem_gpu::Gpu;
use oxshmem_verbs::{Access, Destination, Kind, Port, Region};

use super::Error;
use super::callers::{Callers, Pages, Shared};
use super::segments::{Registrar, local_place};
use super::vendor::{Pair, Vendor};
use crate::{Action, Bounce, Debt, Gda, Link, Parts, QueuePair, Rings, Segment, Work};

/// How much a link has for its callers.
#[derive(Clone, Copy)]
pub(super) struct Sizes {
    pub depth: u32,
    cells: u32,
    trays: u32,
    tray_bytes: u32,
}

impl Sizes {
    pub const HOST: Self = Self { depth: 256, cells: 64, trays: 16, tray_bytes: 64 << 10 };
    pub const GPU: Self = Self { depth: 1024, cells: 4096, trays: 128, tray_bytes: 16 << 10 };
}

/// Longer than the NIC's own retries, so that its status is the one that is reported.
const ASIDE_LIMIT_NS: u64 = 30_000_000_000;

/// Who calls a link, and what they see.
#[derive(Clone, Copy)]
pub(super) struct Users<'a> {
    pub gpu: Option<&'a Gpu>,
    pub watch: Watch,
    pub sizes: Sizes,
    pub window: *mut u8,
    /// Whether the heap is device memory.
    pub heap_is_on_gpu: bool,
}

pub(super) struct Progress {
    /// The entries that callers have handed to the NIC.
    published: u64,
    pub completed: Result<u64, Fault>,
}

// The fields are dropped in this order: the GPU's view of the rings, then the pairs, and then the
// memory that the NIC could touch until they were gone.
pub(super) struct End {
    pub callers: Callers,
    pub pairs: Vec<Pair>,
    _bounce: (Region, Shared),
    parts: Parts,
    /// Null until the pairs are connected.
    pub link: *mut Link,
}

impl End {
    pub fn new(
        registrar: &Registrar,
        vendor: &Vendor,
        users: Users<'_>,
        n_pes: usize,
    ) -> Result<Self, Error> {
        let Sizes { depth, cells, trays, tray_bytes } = users.sizes;
        let (port, mut callers) = (&registrar.port, Callers::new(users.gpu)?);
        let memory =
            callers.shared(Bounce::bytes(cells, trays, tray_bytes), users.heap_is_on_gpu)?;
        // SAFETY: the memory outlives the region.
        let region =
            unsafe { registrar.register(memory.memory, Access::Local, memory.gpu.as_ref()) }?;
        let pairs = (vendor.make)(port, n_pes, depth)?;
        for step in port.preparing(Kind::Connected(Access::Atomic)) {
            pairs.iter().try_for_each(|pair| pair.enter(port, step))?;
        }
        let states = callers.place(&vec![0u64; (cells + trays) as usize])?;
        let place = local_place(&region);
        let no_segments = callers.place(&[Segment::END])?.cast_const();
        let parts = Parts {
            watch: users.watch,
            window: users.window,
            queue_pairs: std::ptr::null_mut(),
            segments: callers.place(&[no_segments])?,
            bounce: Bounce {
                memory: memory.memory.cast(),
                place,
                states,
                cells,
                trays,
                tray_bytes,
            },
            n_pes: n_pes as u32,
            max_message: port.longest_operation().clamp(64, 1 << 30) as u32,
            provider: vendor.provider,
            segments_are_foreign: users.heap_is_on_gpu && users.gpu.is_none(),
        };
        Ok(Self { callers, pairs, _bounce: (region, memory), parts, link: std::ptr::null_mut() })
    }

    pub fn connect(
        &mut self,
        port: &Port,
        pe: usize,
        peer: Destination<'_>,
    ) -> Result<(), oxshmem_verbs::Error> {
        let (pair, steps) = (&mut self.pairs[pe], port.connecting(peer)?);
        let agreed = &steps[0].0;
        (pair.rings.mtu, pair.rings.first_psn) = (128 << agreed.path_mtu, agreed.sq_psn);
        steps.into_iter().try_for_each(|step| pair.enter(port, step))
    }

    /// Makes the link, once every pair is connected.
    pub fn open(&mut self) -> Result<(), Error> {
        // SAFETY: the pairs outlive the callers, and libraries give each ring pages of its own.
        let view = |pair: &Pair| unsafe { self.callers.view(pair.rings) }.map(QueuePair::new);
        let pairs = self.pairs.iter().map(view).collect::<Result<Vec<_>, _>>()?;
        self.parts.queue_pairs = self.callers.place(&pairs)?;
        self.link = self.callers.place(&[Link::new(self.parts)])?;
        Ok(())
    }

    /// Replaces the list of segments. Callers search it from the start, so the largest come first.
    pub fn publish(&mut self, mut segments: Vec<Segment>) -> Result<(), Error> {
        segments.sort_by_key(|segment| std::cmp::Reverse(segment.bytes));
        segments.push(Segment::END);
        let list = self.callers.place(&segments)?.expose_provenance() as u64;
        // SAFETY: `new` placed the word.
        unsafe { self.callers.publish(self.parts.segments.cast_mut().cast(), list) }
    }

    /// Runs `work` with a watch whose failures are not the job's, and that ignores PEs that have ended.
    pub fn aside<R>(&self, work: impl FnOnce(Watch) -> R) -> R {
        let Parts { n_pes, watch, .. } = self.parts;
        let board = Pages::new(Board::bytes(n_pes as usize));
        // SAFETY: the board is new, and outlives the work.
        work(unsafe {
            Watch::new(Board::from_raw(board.start()), watch.my_pe(), true, Some(ASIDE_LIMIT_NS))
        })
    }

    /// Runs `work` on the pairs of the host's link, while nothing else does.
    fn borrow<R>(&self, watch: Watch, work: impl FnOnce(Gda) -> R) -> R {
        let mut link = Link::new(Parts { watch, ..self.parts });
        // SAFETY: the link has the real one's parts, and outlives the work.
        work(unsafe { Gda::new(&raw mut link) })
    }

    /// Reads the first word of every PE's window through the host's link.
    pub fn probe(&self, watch: Watch) -> Result<(), (u32, Fault)> {
        self.borrow(watch, |gda| {
            let read = |pe| {
                let (action, remote) = (Action::Read(gda.sink()), gda.remote_place(0, pe)?.0);
                // SAFETY: the sink is registered.
                unsafe {
                    gda.queue_to(pe).post(&Work { action, remote, bytes: 8 }, None, Debt::None)
                }
            };
            let mut pes = 0..self.parts.n_pes;
            pes.clone().try_for_each(|pe| read(pe).map(drop).map_err(|fault| (pe, fault)))?;
            pes.try_for_each(|pe| gda.queue_to(pe).await_all().map_err(|fault| (pe, fault)))
        })
    }

    /// Waits for all that the host's link has sent, even what no quiet waits for.
    pub fn drain(&self, watch: Watch) -> Result<(), Fault> {
        self.borrow(watch, Gda::drain)
    }

    /// How far each pair of the kernels' link has come.
    ///
    /// The host cannot update a GPU's counters, so it polls a copy, and tells the NIC nothing. A
    /// completion that it reads there is a true one however old the copy is. An error completion
    /// ends the job of `watch`.
    pub fn peek(&self, watch: Watch) -> Result<Vec<Progress>, Error> {
        let mut unheard = 0u64;
        let mut pairs: Vec<_> = self.pairs.iter().map(|pair| QueuePair::new(pair.rings)).collect();
        // SAFETY: both sides are a pair for each PE. The copy has the host's view of the rings, and
        // polling writes only to it and to `unheard`.
        unsafe {
            let (to, bytes) = (pairs.as_mut_ptr().cast(), size_of_val(&pairs[..]));
            self.callers.copy(to, self.parts.queue_pairs.cast(), bytes)?;
            for (copy, pair) in pairs.iter_mut().zip(&self.pairs) {
                copy.rings = Rings { completion_doorbell: (&raw mut unheard).cast(), ..pair.rings };
            }
            let published: Vec<_> = pairs.iter().map(|pair| pair.published).collect();
            let mut link =
                Link::new(Parts { watch, queue_pairs: pairs.as_mut_ptr(), ..self.parts });
            let gda = Gda::new(&raw mut link);
            let progress =
                |(pe, published)| Progress { published, completed: gda.queue_to(pe).poll() };
            Ok((0..).zip(published).map(progress).collect())
        }
    }

    /// Waits on the host for all that kernels have handed to the NIC so far.
    pub fn complete_from_host(&self, watch: Watch) -> Result<(), Fault> {
        let gpu_failed = |_| watch.board().abort(Fault::new(Cause::GpuFailed, watch.my_pe(), 0));
        let mut goals: Option<Vec<u64>> = None;
        let mut is_complete = || {
            let pairs = self.peek(watch).map_err(gpu_failed)?;
            let goals = goals.get_or_insert_with(|| pairs.iter().map(|it| it.published).collect());
            let mut pairs = pairs.into_iter().zip(goals);
            pairs.try_fold(true, |all, (pair, goal)| Ok(all & (pair.completed? >= *goal)))
        };
        let awaited = Awaited { operation: Operation::Transfer, peer: None, value: 0 };
        watch.wait(Thread, awaited, || is_complete().map(|is| is.then_some(())).transpose())?
    }
}
