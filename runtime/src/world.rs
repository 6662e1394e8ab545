//! One PE's part in a job.

use std::ops::Deref;
use std::sync::Arc;
use std::{panic, thread};

use oxshmem_bootstrap::Bootstrap;
use oxshmem_core::stall::Enrolment;
use oxshmem_core::{
    ADOPTED_SETS, Cause, ChannelLayout, Channels, Fault, MAX_TEAMS, PeSet, Sym, Transport, Watch,
};
use oxshmem_heap::{Memory, Window};
use oxshmem_heap_host::HostMemory;

use crate::company::{Interface, introduce};
use crate::heap::SymmetricHeap;
use crate::observe::{Listing, Observer};
use crate::raw::RawContext;
use crate::route::{Brought, Mapped, Remote};
use crate::settings::{self, HOST_HEAP_SIZE};
use crate::team::TeamsAhead;
use crate::{Context, Element, Error, Lock, Result, Settings, SymVec, Team};

/// A window starts with every team's channel. Only those in use take memory.
pub(crate) const CHANNELS_BYTES: usize = (MAX_TEAMS + ADOPTED_SETS) * ChannelLayout::HOST.bytes();
pub(crate) const WORLD_CHANNEL: usize = 0;
pub(crate) const SHARED_CHANNEL: usize = 1;

/// What a world's contexts, teams and buffers keep alive.
pub(crate) struct Shared {
    pub(crate) remote: Remote,
    /// Dropped before the bootstrap, on whose board it is.
    _enrolment: Enrolment,
    pub(crate) bootstrap: Arc<dyn Bootstrap>,
    pub(crate) memory: Arc<HostMemory>,
    pub(crate) window: Window,
    pub(crate) context: RawContext,
    pub(crate) channels: Channels,
    pub(crate) ahead: TeamsAhead,
    pub(crate) settings: Settings,
    // Dropped after all that may call it.
    pub(crate) observer: Observer,
}

/// One PE's part in a job. It dereferences to the default [`Context`].
///
/// A world is a plain value: a process may have several, end them and make new ones.
pub struct World {
    pub(crate) shared: Arc<Shared>,
    pub(crate) heap: Arc<SymmetricHeap>,
    context: Context,
    pub(crate) team: Arc<Team>,
    /// Boxed so that nothing in a `World` itself changes, and callers' loops can keep it in registers.
    shared_team: Box<Team>,
}

impl World {
    /// Joins the job that `oxshmem run`, `mpirun` or `srun` started. A program started by itself is
    /// a job of one PE. Settings come from the environment. Collective.
    pub fn init() -> Result<Self> {
        let settings = Settings::from_env()?;
        Self::new(oxshmem_bootstrap::from_env_with(&settings.bootstrap_options())?, settings)
    }

    /// Joins the PEs of `bootstrap`. Collective.
    pub fn new(bootstrap: Arc<dyn Bootstrap>, settings: Settings) -> Result<Self> {
        Self::with_gap(bootstrap, settings, None, 0)
    }

    /// As [`World::new`], over a network of the caller's own. Collective.
    #[cfg(feature = "ro")]
    pub fn with_network(
        bootstrap: Arc<dyn Bootstrap>,
        settings: Settings,
        network: Box<dyn oxshmem_ro::Network>,
    ) -> Result<Self> {
        Self::with_gap(bootstrap, settings, Some(Brought::Network(network)), 0)
    }

    /// Leaves `gap` bytes of each window unused, between the channels and the heap.
    pub(crate) fn with_gap(
        bootstrap: Arc<dyn Bootstrap>,
        settings: Settings,
        brought: Option<Brought<'_>>,
        gap: usize,
    ) -> Result<Self> {
        let (my_pe, n_pes) = (bootstrap.rank() as u32, bootstrap.size() as u32);
        let is_crowded = introduce(&*bootstrap, &settings, Interface::Rust)?;
        let observer = Observer::new(&*bootstrap, &settings)?;
        let mapped = Mapped::choose(&*bootstrap, &settings)?;
        let memory = HostMemory::new(bootstrap.clone(), 2 * CHANNELS_BYTES + gap);
        let memory = Arc::new(memory.map_err(Error::of_heap(HOST_HEAP_SIZE))?);
        let window = memory.window();
        let timeout_ns = settings.timeout.map(crate::context::nanoseconds);
        let heap_start = CHANNELS_BYTES + gap;
        // SAFETY: the board has a seat for each PE, and `Shared` keeps it, the memory and the link
        // to remote PEs for everything that holds the context.
        let (remote, context) = unsafe {
            let watch =
                Watch::new(bootstrap.board().get(), my_pe, bootstrap.is_crowded(), timeout_ns);
            let (remote, route) = Remote::connect(
                &bootstrap, &settings, brought, watch, &mapped, &memory, heap_start,
            )?;
            (remote, RawContext::new(route, watch.probed(observer.probe()), n_pes))
        };
        let heap = SymmetricHeap::new(
            &*bootstrap,
            remote.serving(&bootstrap, memory.clone()),
            heap_start,
            settings.host_heap_cap,
            HOST_HEAP_SIZE,
        )?;
        let channels = Channels::new(Sym::at_offset(0), ChannelLayout::HOST, 2).crowded(is_crowded);
        let is_direct = mapped.pes.size() == n_pes && !context.transport().carries_all_atomics();
        let _enrolment = bootstrap.place().enrol(!is_direct);
        let shared = Arc::new(Shared {
            remote,
            _enrolment,
            bootstrap,
            memory,
            window,
            context,
            channels,
            ahead: TeamsAhead::default(),
            settings,
            observer,
        });
        let everyone = PeSet::world(n_pes);
        let world = Self {
            context: Context::new(shared.clone(), everyone),
            team: Arc::new(Team::predefined(shared.clone(), WORLD_CHANNEL, everyone)),
            shared_team: Box::new(Team::predefined(shared.clone(), SHARED_CHANNEL, mapped.pes)),
            heap,
            shared,
        };
        world.announce();
        Ok(world)
    }

    /// Runs `main` on `n_pes` threads, each a PE of a new job, and returns their results in order.
    ///
    /// If one fails or panics, the others' waits fail too, and the first failure is the one returned.
    pub fn threads<R: Send, E: Send + From<Error>>(
        n_pes: usize,
        main: impl Fn(Self) -> Result<R, E> + Sync,
    ) -> Result<Vec<R>, E> {
        Self::threads_with(n_pes, &Settings::from_env()?, main)
    }

    /// As [`World::threads`], with `settings` instead of the environment's.
    pub fn threads_with<R: Send, E: Send + From<Error>>(
        n_pes: usize,
        settings: &Settings,
        main: impl Fn(Self) -> Result<R, E> + Sync,
    ) -> Result<Vec<R>, E> {
        let bootstraps = oxshmem_bootstrap::threads(n_pes).map_err(Error::from)?;
        Self::threads_on(bootstraps, |bootstrap| Self::new(bootstrap, settings.clone()), main)
    }

    /// As [`World::threads`], with a thread for each of `bootstraps`, whose world `join` makes.
    pub fn threads_on<R: Send, E: Send + From<Error>>(
        bootstraps: Vec<Arc<dyn Bootstrap>>,
        join: impl Fn(Arc<dyn Bootstrap>) -> Result<Self> + Sync,
        main: impl Fn(Self) -> Result<R, E> + Sync,
    ) -> Result<Vec<R>, E> {
        let run = |bootstrap: Arc<dyn Bootstrap>| {
            let (board, pe) = (bootstrap.board().get(), bootstrap.rank() as u32);
            let world = join(bootstrap.clone());
            world.map_err(E::from).and_then(&main).map_err(|error| {
                let first = board.abort(Fault::new(Cause::Failed, pe, 0));
                (first.cause() == Cause::Failed && first.pe() == pe, error)
            })
        };
        let outcomes: Vec<_> = thread::scope(|scope| {
            let start = |(pe, bootstrap)| {
                let builder = thread::Builder::new().name(format!("PE {pe}"));
                builder
                    .spawn_scoped(scope, || run(bootstrap))
                    .map_err(|reason| Error::NoThread { pe, reason })
            };
            let threads: Vec<_> = bootstraps.into_iter().enumerate().map(start).collect();
            threads
                .into_iter()
                .map(|thread| match thread {
                    Ok(thread) => {
                        thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
                    }
                    Err(error) => Err((true, error.into())),
                })
                .collect()
        });
        let (mut results, mut errors) = (Vec::new(), Vec::new());
        for outcome in outcomes {
            match outcome {
                Ok(result) => results.push(result),
                Err(error) => errors.push(error),
            }
        }
        let first_failure = errors.into_iter().min_by_key(|&(is_first, _)| !is_first);
        first_failure.map_or(Ok(results), |(_, error)| Err(error))
    }

    fn announce(&self) {
        let Settings { print_version, print_info, debug, debug_level, .. } = self.shared.settings;
        let level = debug_level.unwrap_or_default();
        if self.my_pe() == 0 && (print_version == Some(true) || level.version) {
            println!("oxshmem {}, OpenSHMEM 1.6", env!("CARGO_PKG_VERSION"));
        }
        if self.my_pe() == 0 && level.version {
            let built = crate::features::TABLE.iter().filter(|feature| feature.is_on);
            println!("features: {}", built.map(|it| it.name).collect::<Vec<_>>().join(", "));
        }
        let listing = if print_info == Some(true) { Some(Listing::Full) } else { level.settings };
        if let Some(listing) = listing.filter(|_| self.my_pe() == 0) {
            print!("oxshmem settings:\n{}", settings::list(listing));
        }
        if debug == Some(true) || level.info {
            let Window { base, stride } = self.shared.window;
            eprintln!(
                "oxshmem: PE {} of {} is process {}; windows of {stride} bytes from {base:p}; uses {}",
                self.my_pe(),
                self.n_pes(),
                std::process::id(),
                self.route_description()
            );
        }
    }

    /// The settings that the world was made with.
    pub fn settings(&self) -> &Settings {
        &self.shared.settings
    }

    /// The team of all PEs.
    pub fn team(&self) -> &Team {
        &self.team
    }

    /// The team of the PEs whose memory this PE has mapped.
    pub fn shared_team(&self) -> &Team {
        &self.shared_team
    }

    /// Completes the default context's operations, and waits for all PEs.
    #[inline]
    pub fn barrier_all(&self) -> Result<()> {
        self.team.barrier()
    }

    /// A symmetric array of `len` zeros. Collective; every PE passes the same length.
    ///
    /// The heap grows as needed. If memory is short, every PE gets the error.
    pub fn alloc<T: Element>(&self, len: usize) -> Result<SymVec<T>> {
        SymVec::new(self, len)
    }

    /// A symmetric array that starts as each PE's own `values`, all of one length. Collective.
    pub fn alloc_from<T: Element>(&self, values: &[T]) -> Result<SymVec<T>> {
        let array = self.alloc(values.len())?;
        array.write(values)?;
        self.team.sync()?;
        Ok(array)
    }

    /// Frees the arrays that every PE has dropped, as each allocation does first. Large ones give
    /// their memory back to the system. Collective.
    pub fn reclaim(&self) -> Result<()> {
        self.heap.collect_garbage(&self.team)
    }

    /// A lock that is free. Collective.
    pub fn lock(&self) -> Result<Lock> {
        Ok(Lock::new(Context::new(self.shared.clone(), self.team.raw.members()), self.alloc(1)?))
    }

    /// Completes the default context's operations, waits for all PEs and ends this PE's part.
    ///
    /// Merely dropping a world is safe too, but a PE that then waits for this one gets an error.
    pub fn finalize(self) -> Result<()> {
        self.take_leave()
    }

    /// Ends the whole job with `status`.
    pub fn global_exit(&self, status: i32) -> ! {
        self.shared.bootstrap.global_exit(status);
        std::process::exit(status)
    }
}

impl Deref for World {
    type Target = Context;

    #[inline]
    fn deref(&self) -> &Context {
        &self.context
    }
}
