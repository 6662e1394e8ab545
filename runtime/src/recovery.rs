//! Going on after a PE is lost.
//!
//! Each survivor posts a notice that it is there. The lowest of them then posts who is in the new
//! world, and its unique ID.

use std::thread;
use std::time::{Duration, Instant};

use oxshmem_bootstrap::{self as bootstrap, Bootstrap, Options, UniqueId};

use crate::{Cause, Context, Error, Result, World};

const POLL_PERIOD: Duration = Duration::from_millis(10);
/// The least time that the survivors get to join, once they have been chosen.
const JOIN_PATIENCE: Duration = Duration::from_secs(10);

/// The outcome of [`World::regroup`].
pub struct Regrouped {
    /// The new world, whose heap is empty.
    pub world: World,
    /// The number that each of its PEs had in the old world, in ascending order.
    pub survivors: Vec<usize>,
}

#[derive(Default)]
struct Notice {
    /// How often the PE has begun to regroup.
    attempt: u32,
    plan: Option<(UniqueId, Vec<usize>)>,
}

impl Notice {
    fn post(&self, job: &dyn Bootstrap) -> Result<()> {
        let mut bytes = self.attempt.to_le_bytes().to_vec();
        if let Some((id, survivors)) = &self.plan {
            bytes.extend(id.to_bytes());
            bytes.extend(survivors.iter().flat_map(|&pe| (pe as u32).to_le_bytes()));
        }
        Ok(job.post_notice(&bytes)?)
    }

    /// `None` if `pe` has ended.
    fn of(pe: usize, job: &dyn Bootstrap) -> Result<Option<Self>> {
        Ok(job.notice_of(pe)?.map(|bytes| {
            let Some((attempt, rest)) = bytes.split_first_chunk() else { return Self::default() };
            let plan = rest.split_first_chunk().map(|(id, pes)| {
                let pes = pes.as_chunks().0.iter().map(|&pe| u32::from_le_bytes(pe) as usize);
                (UniqueId::from_bytes(*id), pes.collect())
            });
            Self { attempt: u32::from_le_bytes(*attempt), plan }
        }))
    }
}

struct RollCall<'a> {
    job: &'a dyn Bootstrap,
    attempt: u32,
    /// A PE that lives and has not come by then is left out.
    deadline: Option<Instant>,
}

impl RollCall<'_> {
    /// The notice of `pe`, once it has come to this attempt; `None` if it never does.
    fn await_arrival(&self, pe: usize) -> Result<Option<Notice>> {
        loop {
            match Notice::of(pe, self.job)? {
                Some(notice) if notice.attempt >= self.attempt => return Ok(Some(notice)),
                Some(_) if self.deadline.is_none_or(|it| Instant::now() < it) => {
                    thread::sleep(POLL_PERIOD)
                }
                _ => return Ok(None),
            }
        }
    }

    /// The ID and the members of the new world.
    fn agree(mut self, options: &Options) -> Result<(UniqueId, Vec<usize>)> {
        let me = self.job.rank();
        'attempt: loop {
            Notice { attempt: self.attempt, plan: None }.post(self.job)?;
            let mut survivors = vec![me];
            for pe in (0..self.job.size()).filter(|&pe| pe != me) {
                while let Some(Notice { attempt, plan }) = self.await_arrival(pe)? {
                    if attempt > self.attempt {
                        self.attempt = attempt;
                        continue 'attempt;
                    }
                    if let Some(plan) = plan {
                        return Ok(plan);
                    }
                    if pe > me {
                        survivors.push(pe);
                        break;
                    }
                    // That PE is to make the plan, by a deadline of its own.
                    if self.deadline.is_some_and(|it| it.elapsed() > JOIN_PATIENCE) {
                        return Err(Error::LeftOut);
                    }
                    thread::sleep(POLL_PERIOD);
                }
            }
            let plan = (UniqueId::new(options)?, survivors);
            Notice { attempt: self.attempt, plan: Some(plan.clone()) }.post(self.job)?;
            return Ok(plan);
        }
    }
}

impl World {
    /// Makes a new world of the PEs that call this too, usually after a [lost PE](Error::lost_pe).
    ///
    /// It returns once every PE has called it or ended, and leaves out those that have done neither
    /// within `patience`. This PE's own memory in the old world can still be read. If another PE is
    /// lost meanwhile it fails, and can be called again.
    ///
    /// The launcher must let the survivors run, as `oxshmem run --recover` does. PEs that a cut link
    /// has parted form a world on each side, so check that there are enough survivors.
    ///
    /// ```no_run
    /// # fn work(_: &oxshmem::World) -> oxshmem::Result<()> { Ok(()) }
    /// let mut world = oxshmem::World::init()?;
    /// while let Err(error) = work(&world) {
    ///     let Some(lost) = error.lost_pe() else { return Err(error) };
    ///     eprintln!("going on without PE {lost}");
    ///     world = world.regroup(std::time::Duration::from_secs(30))?.world;
    /// }
    /// world.finalize()?;
    /// # Ok::<(), oxshmem::Error>(())
    /// ```
    pub fn regroup(&self, patience: Duration) -> Result<Regrouped> {
        let (job, settings) = (self.bootstrap(), self.settings());
        let options = Options {
            timeout: Some(patience.max(JOIN_PATIENCE)),
            is_local: job.n_nodes() == 1,
            ..settings.bootstrap_options()
        };
        let attempt = Notice::of(job.rank(), job)?.unwrap_or_default().attempt + 1;
        let roll_call = RollCall { job, attempt, deadline: Instant::now().checked_add(patience) };
        let (id, survivors) = roll_call.agree(&options)?;
        let rank = survivors.binary_search(&job.rank()).map_err(|_| Error::LeftOut)?;
        let new_job = bootstrap::join(&id, rank, survivors.len(), &options)?;
        Ok(Regrouped { world: Self::new(new_job, settings.clone())?, survivors })
    }
}

impl Context {
    /// Fails if the job has. Waits and tests call it themselves; a loop that polls with gets or
    /// atomics, or computes for long, should too.
    #[inline]
    pub fn check_job(&self) -> Result<()> {
        self.raw.watch().board().fault().map_or(Ok(()), |fault| Err(fault.into()))
    }
}

impl Error {
    /// The PE whose death, departure or silence this error is about.
    pub fn lost_pe(&self) -> Option<usize> {
        use Cause::{Exited, Failed, Killed, Left, Panicked, Unreachable};
        let Self::Fault(fault) = self else { return None };
        matches!(fault.cause(), Killed | Exited | Left | Panicked | Failed | Unreachable)
            .then_some(fault.pe() as usize)
    }
}
