//! The host's part: making AMD's queues, and writing the [`Link`] that kernels read.

mod kfd;
mod topology;

use std::string::{String, ToString};
use std::sync::Arc;
use std::vec::Vec;
use std::{format, io};

pub use kfd::{Driver, Kfd};
use oxshmem_bootstrap::{Bootstrap, Complaint, gather_outcomes};
use oxshmem_core::arch::{Order, Word};
use oxshmem_core::{Fault, Watch};

use crate::ring::{NO_RING, Ring, Rings};
use crate::{Link, Thresholds};
use kfd::{Doorbells, OwnedQueue};
use topology::Topology;

/// The size of a ring, as in rocSHMEM.
pub const RING_BYTES: usize = 1 << 20;

/// Why a PE has no queues.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say what the fields are")]
pub enum Error {
    #[error("{0}")]
    Unsuitable(String),
    #[error("cannot {action}: {reason}")]
    Driver { action: String, reason: io::Error },
}

fn failed_to<E: Into<io::Error>>(action: impl ToString) -> impl FnOnce(E) -> Error {
    move |reason| Error::Driver { action: action.to_string(), reason: reason.into() }
}

/// What a PE asks for.
pub struct Plan<'a> {
    /// Its GPU's UUID, as HIP gives it.
    pub uuid: [u8; 16],
    /// Whether it maps a PE's heap.
    pub maps: &'a dyn Fn(usize) -> bool,
    /// The number of queues to each other PE that it maps, from 1.
    pub channels: u32,
    /// The size of each ring: a power of two, from 4096.
    pub ring_bytes: usize,
}

/// One PE's queues.
pub struct Queues {
    all: Vec<OwnedQueue>,
    /// For each PE, the first of its queues.
    first: Vec<u32>,
    channels: u32,
}

impl Queues {
    /// Makes the queues of `plan` on every PE or, with the first PE's reason, on none. Collective,
    /// also for a PE that has no `driver`.
    pub fn connect(
        bootstrap: &dyn Bootstrap,
        driver: Result<Arc<dyn Driver>, Error>,
        plan: &Plan<'_>,
    ) -> Result<Result<Self, String>, oxshmem_bootstrap::Error> {
        let uuids = bootstrap.all_gather(&plan.uuid)?;
        let made = driver.and_then(|driver| Self::make(&driver, plan, bootstrap.rank(), &uuids));
        let mine = made.as_ref().map(|_| Vec::new()).map_err(Error::to_string);
        Ok(match gather_outcomes(bootstrap, mine)? {
            Err(Complaint { pe, message }) => Err(format!("PE {pe}: {message}")),
            Ok(_) => made.map_err(|error| error.to_string()),
        })
    }

    fn make(
        driver: &Arc<dyn Driver>,
        plan: &Plan<'_>,
        me: usize,
        uuids: &[Vec<u8>],
    ) -> Result<Self, Error> {
        let mut topology = Topology::read(driver.topology(), &plan.uuid)?;
        let doorbells = Arc::new(Doorbells::map(driver, topology.gpu_id)?);
        let mut queues = Self { all: Vec::new(), first: Vec::new(), channels: plan.channels };
        for (pe, uuid) in uuids.iter().enumerate() {
            let is_peer = pe != me && (plan.maps)(pe);
            queues.first.push(if is_peer { queues.all.len() as u32 } else { NO_RING });
            for _ in 0..if is_peer { plan.channels } else { 0 } {
                let make = |engine| OwnedQueue::new(&doorbells, engine, plan.ring_bytes);
                queues.all.push(topology.on_best_engine(uuid, make)?);
            }
        }
        Ok(queues)
    }

    /// Waits for all that kernels have posted.
    pub fn drain(&self, watch: &Watch) -> Result<(), Fault> {
        self.all.iter().map(OwnedQueue::place).try_for_each(|queue| {
            // SAFETY: this value keeps the queue.
            unsafe {
                queue
                    .complete(watch, Word::load(&raw const (*queue.pointers).write, Order::Ordered))
            }
        })
    }
}

impl Link {
    /// The room that [`Link::write`] needs.
    pub fn bytes(queues: Option<&Queues>) -> usize {
        let tables =
            |queues: &Queues| queues.all.len() * size_of::<Ring>() + size_of_val(&queues.first[..]);
        size_of::<Self>() + queues.map_or(0, tables)
    }

    /// Writes a link at `place` by calls of `copy(to, from, bytes)`. `watch` is the kernels'. Only
    /// NVIDIA's kernels can use one without `queues`, and those serve one link.
    pub fn write<E>(
        place: *mut Self,
        thresholds: Thresholds,
        watch: Watch,
        queues: Option<&Queues>,
        copy: impl Fn(*mut u8, *const u8, usize) -> Result<(), E>,
    ) -> Result<(), E> {
        let (owned, first, channels) =
            queues.map_or((&[][..], &[][..], 0), |it| (&it.all, &it.first, it.channels));
        let ring = |owned: &OwnedQueue| {
            let queue = owned.place();
            // SAFETY: `queues` keeps the page.
            let start = unsafe { Word::load(&raw const (*queue.pointers).write, Order::Relaxed) };
            Ring { queue, reserved: start, committed: start, read_before: start }
        };
        let all: Vec<_> = owned.iter().map(ring).collect();
        let all_place = place.wrapping_add(1).cast::<Ring>();
        let first_place = all_place.wrapping_add(all.len()).cast::<u32>();
        let rings = Rings {
            watch,
            all: all_place,
            first: first_place,
            count: all.len() as u32,
            channels,
            started: 0,
            completed: 0,
        };
        let link = Self { thresholds, rings };
        copy(all_place.cast(), all.as_ptr().cast(), size_of_val(&all[..]))?;
        copy(first_place.cast(), first.as_ptr().cast(), size_of_val(first))?;
        copy(place.cast(), (&raw const link).cast(), size_of::<Self>())
    }
}
