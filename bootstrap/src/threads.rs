//! PEs as threads of one process.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::thread;

use oxshmem_core::{Cause, Fault};

use crate::meeting::{Meeting, Offer, Outcome, Step, check_size};
use crate::nodes::Nodes;
use crate::{BoardMapping, Bootstrap, Error, cannot, lock};

/// The links of a job of `n` PEs, one for each thread.
///
/// Dropping a link marks its PE as gone; dropping it in a panic aborts the job.
pub fn threads(n: usize) -> Result<Vec<Arc<dyn Bootstrap>>, Error> {
    check_size(n)?;
    threads_on_nodes(&vec![0; n])
}

/// As [`threads`], for PEs that pretend to be on several nodes: those with equal numbers share one.
pub fn threads_on_nodes(node_of_pe: &[usize]) -> Result<Vec<Arc<dyn Bootstrap>>, Error> {
    let n = node_of_pe.len();
    let job = Arc::new(Meeting::new(n)?);
    let nodes = Arc::new(Nodes::new(node_of_pe));
    let node_meetings = (0..nodes.count())
        .filter(|_| nodes.count() > 1)
        .map(|node| job.of_some(nodes.pes_of(node)).map(Arc::new))
        .collect::<Result<Vec<_>, _>>()?;
    let is_crowded = n > 1 && thread::available_parallelism().is_ok_and(|cpus| n > cpus.get());
    let member = |meeting: &Arc<Meeting>, pe, several_nodes| {
        Ok::<_, Error>(Arc::new(ThreadPe {
            rank: meeting.pes.partition_point(|&other| other < pe),
            is_crowded,
            board: BoardMapping::new(&job.board_file, n)?,
            meeting: Arc::clone(meeting),
            turn: Mutex::new(()),
            several_nodes,
        }))
    };
    (0..n)
        .map(|pe| {
            let node = node_meetings.get(nodes.of(pe)).map(|node| member(node, pe, None));
            Ok(member(&job, pe, node.transpose()?.map(|node| (Arc::clone(&nodes), node)))? as _)
        })
        .collect()
}

struct ThreadPe {
    rank: usize,
    is_crowded: bool,
    board: BoardMapping,
    meeting: Arc<Meeting>,
    turn: Mutex<()>,
    /// The job's nodes, and this PE as a member of its own.
    several_nodes: Option<(Arc<Nodes>, Arc<ThreadPe>)>,
}

impl ThreadPe {
    fn abort(&self, cause: Cause, detail: i32) {
        self.meeting.abort(Fault::new(cause, self.meeting.pes[self.rank] as u32, detail));
    }

    fn exchange(&self, step: Step, bytes: Vec<u8>, fd: Option<OwnedFd>) -> Result<Outcome, Error> {
        let _turn = lock(&self.turn);
        let outcome = self.meeting.exchange(self.rank, Offer { step, bytes, fd })?;
        outcome.dissenter(step).map_or(Ok(outcome), |pe| Err(Error::OutOfStep(pe)))
    }
}

pub(crate) fn copy(fd: BorrowedFd<'_>) -> Result<OwnedFd, Error> {
    fd.try_clone_to_owned().map_err(cannot("copy a descriptor"))
}

impl Bootstrap for ThreadPe {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.meeting.pes.len()
    }

    fn all_gather(&self, mine: &[u8]) -> Result<Vec<Vec<u8>>, Error> {
        Ok(self.exchange(Step::Gather, mine.to_vec(), None)?.parts().map(Vec::from).collect())
    }

    fn broadcast_fd(&self, root: usize, fd: Option<BorrowedFd<'_>>) -> Result<OwnedFd, Error> {
        if self.n_nodes() > 1 {
            return Err(Error::SeveralNodes(self.n_nodes()));
        }
        // A root that cannot copy its descriptor still comes, so that the others do not wait.
        let (offered, copied) = match fd.map(copy).transpose() {
            Ok(offered) => (offered, Ok(())),
            Err(error) => (None, Err(error)),
        };
        let outcome = self.exchange(Step::Broadcast { root }, Vec::new(), offered)?;
        copied?;
        copy(outcome.fd_of(root).ok_or(Error::NoDescriptor(root))?)
    }

    fn node(self: Arc<Self>) -> Arc<dyn Bootstrap> {
        Arc::clone(self.several_nodes.as_ref().map_or(&self, |(_, node)| node)) as _
    }

    fn node_of(&self, pe: usize) -> usize {
        self.several_nodes.as_ref().map_or(0, |(nodes, _)| nodes.of(pe))
    }

    fn n_nodes(&self) -> usize {
        self.several_nodes.as_ref().map_or(1, |(nodes, _)| nodes.count())
    }

    fn secret(&self) -> [u8; 32] {
        self.meeting.secret
    }

    fn board(&self) -> &BoardMapping {
        &self.board
    }

    fn post_notice(&self, notice: &[u8]) -> Result<(), Error> {
        self.meeting.post_notice(self.rank, notice.to_vec());
        Ok(())
    }

    fn notice_of(&self, pe: usize) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.meeting.notice_of(pe))
    }

    fn is_crowded(&self) -> bool {
        self.is_crowded
    }

    fn global_exit(&self, status: i32) {
        self.abort(Cause::GlobalExit, status);
    }
}

impl Drop for ThreadPe {
    fn drop(&mut self) {
        if thread::panicking() {
            self.abort(Cause::Panicked, 0);
        }
        // A PE is there for as long as its link to its node is.
        if self.several_nodes.is_none() {
            self.meeting.mark_gone(self.rank);
        }
    }
}
