//! One heap's place on the network.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};
use std::time::UNIX_EPOCH;

use oxshmem_bootstrap::{Bootstrap, everywhere, exchange};
use oxshmem_core::{Fault, Watch};
use oxshmem_gpu::{Gpu, Place as Whereabouts};
use oxshmem_verbs::{Access, Address, Destination, Driver, unreachable};

use super::end::{End, Sizes, Users};
use super::exchange::{Card, decode_all};
use super::segments::{Registered, Registrar, local_place};
use super::{Choice, Error, Options, PROVIDER};
use crate::{Gda, Link, Place, Segment};

/// The links, by their place in [`Books::ends`].
const HOST: usize = 0;
const KERNELS: usize = 1;

/// The heap that an [`Endpoint`] serves.
pub struct Heap {
    /// This PE's window.
    pub window: *mut u8,
    /// How much of it, from its start, peers use at once.
    pub first_bytes: usize,
    /// The watch of this PE's threads.
    pub watch: Watch,
    /// Set if kernels use it.
    pub gpu: Option<OnGpu>,
    /// Keeps the window mapped.
    pub owner: Box<dyn Send + Sync>,
}

/// The kernels of a [`Heap`].
pub struct OnGpu {
    /// Where they run.
    pub gpu: Gpu,
    /// Their watch.
    pub watch: Watch,
}

// The pairs are destroyed before the regions.
struct Books {
    ends: Vec<End>,
    registered: Vec<Registered>,
}

/// Queue pairs to every PE, and the registered parts of a heap.
pub struct Endpoint {
    books: Mutex<Books>,
    host: Gda,
    registrar: Registrar,
    heap: Heap,
    /// The GPU, if the heap is its memory.
    holder: Option<Gpu>,
    description: String,
    addresses: Vec<Address>,
    report: Once,
    job: Arc<dyn Bootstrap>,
}

// SAFETY: the libraries' objects and the links may be used from any thread, and the rest is locked.
unsafe impl Send for Endpoint {}
// SAFETY: as for `Send`.
unsafe impl Sync for Endpoint {}

/// A PE's part before it knows of the others.
struct Alone {
    ends: Vec<End>,
    registrar: Registrar,
    holder: Option<Gpu>,
    description: String,
    card: Card,
}

impl Alone {
    fn new(job: &dyn Bootstrap, options: &Options, heap: &Heap) -> Result<Self, Error> {
        let gpu = heap.gpu.as_ref().map(|kernels| &kernels.gpu);
        let driver = gpu
            .map_or_else(Driver::this_cpu, |gpu| Driver::Gpu(gpu.properties().pci_address.clone()));
        let choice =
            Choice::make(options, &driver, job.node_pes().partition_point(|&pe| pe < job.rank()))?;
        let (description, vendor) = (choice.to_string(), choice.vendor);
        let port = choice.port.open(job.interface_address())?;
        let registrar = Registrar { port, dma_buf: options.dma_buf };

        let place = gpu.map(|gpu| gpu.place_of(heap.window)).transpose()?;
        let holder = gpu.filter(|_| place == Some(Whereabouts::Device)).cloned();
        let users = |gpu, watch, mut sizes: Sizes| {
            sizes.depth = options.depth.unwrap_or(sizes.depth);
            Users { gpu, watch, sizes, window: heap.window, heap_is_on_gpu: holder.is_some() }
        };
        let kernels = heap.gpu.as_ref().map(|it| users(Some(&it.gpu), it.watch, Sizes::GPU));
        let ends = [users(None, heap.watch, Sizes::HOST)].into_iter().chain(kernels);
        let ends = ends.map(|users| End::new(&registrar, vendor, users, job.size()));
        let ends = ends.collect::<Result<Vec<_>, _>>()?;
        let card = Card {
            provider: vendor.provider as u32,
            // So that the packets of an earlier job's connection do not fit.
            seed: UNIX_EPOCH.elapsed().map_or(0, |time| time.subsec_nanos()),
            numbers: ends.iter().flat_map(|end| &end.pairs).map(|pair| pair.rings.number).collect(),
            address: registrar.port.address().clone(),
        };
        Ok(Self { ends, registrar, holder, description, card })
    }

    fn connect(&mut self, me: usize, cards: &[Card], traffic_class: u8) -> Result<(), Error> {
        for (pe, card) in cards.iter().enumerate() {
            let failed = |why: &dyn std::fmt::Display| {
                Error::Unusable(unreachable(
                    (me as u32, &self.card.address),
                    (pe as u32, &card.address),
                    why,
                ))
            };
            if card.provider != self.card.provider {
                // mlx5's masked atomics are its own.
                return Err(failed(&format_args!(
                    "the NICs are of different makes; set {PROVIDER}"
                )));
            }
            for (end, &number) in self.ends.iter_mut().zip(&card.numbers) {
                let sequence = self.card.seed.wrapping_add(card.seed);
                let peer = Destination { address: &card.address, number, sequence, traffic_class };
                end.connect(&self.registrar.port, pe, peer).map_err(|error| failed(&error))?;
            }
        }
        self.ends.iter_mut().try_for_each(End::open)
    }
}

impl Books {
    fn complete_kernels(&self, watch: Watch) -> Result<(), Fault> {
        self.ends.get(KERNELS).map_or(Ok(()), |end| end.complete_from_host(watch))
    }

    fn drain(&self, watch: Watch) -> Result<(), Fault> {
        self.ends[HOST].drain(watch).and_then(|()| self.complete_kernels(watch))
    }

    fn publish(&mut self) -> Result<(), Error> {
        self.ends.iter_mut().enumerate().try_for_each(|(link, end)| {
            end.publish(self.registered.iter().filter_map(|it| it.segments[link]).collect())
        })
    }

    /// Takes away the registration that `is_it`, if there is one.
    fn remove(&mut self, is_it: impl Fn(&Segment) -> bool) -> Result<(), Error> {
        let found = self.registered.iter().position(|it| it.segments.iter().flatten().any(&is_it));
        found
            .map(|index| self.registered.swap_remove(index))
            .map_or(Ok(()), |_removed| self.publish())
    }
}

impl Endpoint {
    /// Connects every PE to every other, and reads a word of each to show that it can be reached.
    /// Collective. If any PE fails, all do, and the job can go on with another backend.
    ///
    /// # Safety
    /// The watches are this PE's, on the board of `job`. Memory backs the heap's first bytes.
    pub unsafe fn connect(
        job: Arc<dyn Bootstrap>,
        options: &Options,
        heap: Heap,
    ) -> Result<Self, Error> {
        let (me, n_pes) = (job.rank(), job.size());
        let (mut alone, cards) =
            exchange(&*job, Alone::new(&*job, options, &heap), |it| it.card.encode())?;
        let links = alone.ends.len();
        let cards = decode_all(&cards, |bytes| Card::decode(bytes, links, n_pes, me))?;
        everywhere(&*job, alone.connect(me, &cards, options.traffic_class))?;

        let Alone { ends, registrar, holder, description, .. } = alone;
        let endpoint = Self {
            // SAFETY: the link is open, and lives as long as this value.
            host: unsafe { Gda::new(ends[HOST].link) },
            books: Mutex::new(Books { ends, registered: Vec::new() }),
            addresses: cards.into_iter().map(|card| card.address).collect(),
            report: Once::new(),
            registrar,
            heap,
            holder,
            description,
            job,
        };
        // SAFETY: the caller's promise.
        unsafe { endpoint.add_segment(0..endpoint.heap.first_bytes) }?;
        let probed = {
            let host = &endpoint.books().ends[HOST];
            host.aside(|watch| host.probe(watch))
        };
        let probed = probed.map_err(|(pe, fault)| Error::Unusable(endpoint.explain(pe, fault)));
        everywhere(&*endpoint.job, probed).map(|()| endpoint)
    }

    fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The NIC, for people.
    pub fn description(&self) -> &str {
        &self.description
    }

    /// The transport of the host's threads.
    ///
    /// # Safety
    /// It is used only while this lives.
    pub unsafe fn transport(&self) -> Gda {
        self.host
    }

    /// The device address of the kernels' link, if the heap has kernels.
    pub fn link_for_kernels(&self) -> Option<*mut Link> {
        self.books().ends.get(KERNELS).map(|end| end.link)
    }

    /// Lets every PE use `offsets` of the others' windows. Collective; all get the same outcome.
    ///
    /// # Safety
    /// Memory backs them until they are removed, and no other segment has them.
    pub unsafe fn add_segment(&self, offsets: Range<usize>) -> Result<(), Error> {
        let (offset, bytes) = (offsets.start, offsets.len());
        let memory =
            std::ptr::slice_from_raw_parts_mut(self.heap.window.wrapping_add(offset), bytes);
        // SAFETY: the caller's promise.
        let region =
            unsafe { self.registrar.register(memory, Access::Atomic, self.holder.as_ref()) };
        let (region, places) = exchange(&*self.job, region, |region| {
            Place { key: region.remote_key(), ..local_place(region) }.encode()
        })?;
        let places = decode_all(&places, Place::decode)?;
        let add = || {
            let (books, local) = (&mut *self.books(), local_place(&region));
            let describe = |end: &mut End| {
                let remote = end.callers.place(&places)?.cast_const();
                Ok(Some(Segment { bytes, start: memory.addr(), local, offset, remote }))
            };
            let segments = books.ends.iter_mut().map(describe).collect::<Result<_, Error>>()?;
            books.registered.push(Registered { _region: region, segments });
            books.publish()
        };
        everywhere(&*self.job, add()).inspect_err(|_| _ = self.remove_segment(offset))
    }

    /// Takes away the segment that starts at `offset`, on which no PE has an operation under way.
    pub fn remove_segment(&self, offset: usize) -> Result<(), Error> {
        self.books().remove(|segment| !segment.remote.is_null() && segment.offset == offset)
    }

    /// Lets kernels send from and receive into `memory` without a copy. They name it `for_kernels`.
    ///
    /// # Safety
    /// It stays mapped until it is removed.
    pub unsafe fn add_local(&self, memory: *mut [u8], for_kernels: *mut u8) -> Result<(), Error> {
        let Some(OnGpu { gpu, .. }) = &self.heap.gpu else { return Ok(()) };
        let holder = (gpu.place_of(memory.cast())? == Whereabouts::Device).then_some(gpu);
        // SAFETY: the caller's promise.
        let region = unsafe { self.registrar.register(memory, Access::Local, holder) }?;
        let (bytes, start, local) = (memory.len(), for_kernels.addr(), local_place(&region));
        let segments = vec![None, Some(Segment { bytes, start, local, ..Segment::END })];
        let mut books = self.books();
        books.registered.push(Registered { _region: region, segments });
        books.publish()
    }

    /// Undoes [`Endpoint::add_local`], if it succeeded, once no operation uses the memory.
    pub fn remove_local(&self, for_kernels: *mut u8) -> Result<(), Error> {
        self.books()
            .remove(|segment| segment.remote.is_null() && segment.start == for_kernels.addr())
    }

    /// Waits for all that kernels have sent so far. It needs no place on the GPU.
    pub fn complete_kernels(&self) -> Result<(), Fault> {
        self.books().complete_kernels(self.heap.watch)
    }

    /// Waits until no PE has anything under way, so that each can drop its own. Collective.
    pub fn finish(&self) -> Result<(), Error> {
        self.books().drain(self.heap.watch).map_err(oxshmem_bootstrap::Error::Fault)?;
        Ok(self.job.all_gather(&[]).map(drop)?)
    }

    fn explain(&self, pe: u32, fault: Fault) -> String {
        let end = |pe: u32| (pe, &self.addresses[pe as usize]);
        let why =
            fault.nic_failure().map_or("no answer came".into(), |(_, status)| status.to_string());
        unreachable(end(self.heap.watch.my_pe()), end(pe), &why)
    }

    /// If one of these queue pairs ended the job, says so once on stderr, with the NICs at both ends.
    pub fn report_failure(&self) {
        let watch = self.heap.watch;
        let Some(fault) = watch.board().fault().filter(|fault| fault.pe() == watch.my_pe()) else {
            return;
        };
        let Some((pe, _)) = fault.nic_failure() else { return };
        let in_kernels =
            |end: &End| end.peek(watch).is_ok_and(|counts| counts[pe as usize].completed.is_err());
        if self.host.queue_to(pe).poll().is_err()
            || self.books().ends.get(KERNELS).is_some_and(in_kernels)
        {
            self.report.call_once(|| eprintln!("oxshmem: {}", self.explain(pe, fault)));
        }
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        if self.heap.watch.board().fault().is_some() {
            return self.report_failure();
        }
        // A peer may still be waiting for this PE's last message.
        let books = self.books();
        _ = books.ends[HOST].aside(|watch| books.drain(watch));
    }
}
