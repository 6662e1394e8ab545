//! The network over MPI.
//!
//! It uses only two-sided messages, on a communicator of its own. MPI's one-sided calls are avoided:
//! they depend on a component that the user has to choose, and Debian's default one can crash.

mod library;
mod link;

use std::collections::BTreeSet;
use std::sync::Arc;

use library::{SharedLink, lock};
use oxshmem_bootstrap::Bootstrap;

use crate::{Error, Event, Limits, Lost, Network, everywhere};

/// A PE's use of MPI, which must be at `MPI_THREAD_MULTIPLE` because the proxy calls it.
pub struct Mpi {
    link: Arc<SharedLink>,
    my_pe: usize,
}

/// Every PE's rank, if all are different processes of one `group`. Collective.
fn ranks_in(job: &dyn Bootstrap, group: &str, rank: i32) -> Result<Vec<i32>, Error> {
    let all = job.all_gather(&[&rank.to_le_bytes(), group.as_bytes()].concat())?;
    let (mut ranks, mut seen) = (Vec::new(), BTreeSet::new());
    for (pe, part) in all.iter().enumerate() {
        match part.split_first_chunk() {
            Some((&rank, theirs)) if theirs == group.as_bytes() && seen.insert(rank) => {
                ranks.push(i32::from_le_bytes(rank));
            }
            _ => {
                return Err(Error::Network(format!(
                    "PE {pe} is not a process of its own in the same MPI job as the others"
                )));
            }
        }
    }
    Ok(ranks)
}

impl Mpi {
    /// Makes a communicator of the PEs of `job`, which may be any processes of `MPI_COMM_WORLD` in
    /// any order. Collective; it fails on all PEs or on none.
    ///
    /// If the program has not initialised MPI, this does, and finalises it when the process exits.
    pub fn open(job: &dyn Bootstrap) -> Result<Self, Error> {
        // MPI's own collectives would hang on a PE that stays away, so all agree before each.
        let (group, rank) = everywhere(job, library::place(job.size()))?;
        ranks_in(job, &group, rank)?;
        let (group, rank) = everywhere(job, library::start())?;
        let members = ranks_in(job, &group, rank)?;

        let idle = library::claim_idle(&members);
        let offer = [idle.as_ref().map_or(0, |link| link.number), library::new_number()];
        let offers = job.all_gather(offer.map(u32::to_le_bytes).as_flattened())?;
        let number = |pe: usize, which: usize| u32::from_le_bytes(offers[pe].as_chunks().0[which]);
        let link = match idle.filter(|it| (0..job.size()).all(|pe| number(pe, 0) == it.number)) {
            Some(link) => link,
            None => everywhere(job, library::create(members, number(0, 1)))?,
        };
        Ok(Self { link, my_pe: job.rank() })
    }
}

/// [`Lost::code`] once MPI has ended. MPI's own codes are positive.
const FINALIZED: i32 = -1;

// SAFETY: no memory is exposed, and MPI is given only the link's own buffers.
unsafe impl Network for Mpi {
    fn limits(&self) -> Limits {
        Limits { message_bytes: link::MESSAGE_BYTES, transfer_from: usize::MAX }
    }

    fn send(&mut self, pe: u32, message: &[u8]) -> Result<bool, Lost> {
        let sent = lock(&self.link.open).as_mut().map_or(Err(FINALIZED), |it| it.send(pe, message));
        sent.map_err(|code| Lost { pe: (code != FINALIZED).then_some(pe), code })
    }

    fn poll(&mut self, report: &mut dyn FnMut(Event<'_>)) -> Result<(), Lost> {
        let polled = lock(&self.link.open).as_mut().map_or(Ok(()), |link| link.poll(report));
        polled.map_err(|code| Lost { pe: None, code })
    }

    fn explain(&self, Lost { pe, code }: Lost) -> Option<String> {
        let peer = pe.map_or("its peers".into(), |pe| format!("PE {pe}"));
        let cause = match *lock(&self.link.open) {
            Some(_) => link::describe(code),
            None => "the program has called MPI_Finalize; finalize oxshmem first".into(),
        };
        Some(format!("PE {} cannot reach {peer} over MPI: {cause}", self.my_pe))
    }
}
