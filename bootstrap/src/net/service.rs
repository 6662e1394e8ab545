//! The thread that serves a PE's links, and the exchanges that run over them.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use oxshmem_core::Cause;
use oxshmem_core::stall::ExchangeLookout;
use rustix::event::{EventfdFlags, PollFlags, eventfd};

use super::handshake::{Call, Porch};
use super::id::Secret;
use super::link::{self, Address, Frame, LONG, Link, SHORT};
use super::mesh::{Batch, Mesh, Role};
use super::message::{Contact, Message, Scope, Trouble};
use super::{n_children, process};
use crate::lock;
use crate::meeting::ABORT_CHECK_PERIOD;

/// How long a leaving PE lets a stopped or cut-off peer take to hang up.
const GOODBYE_PATIENCE: Duration = Duration::from_secs(2);

/// A PE that takes longer to show its notice is stopped or cut off.
const ENQUIRY_PATIENCE: Duration = Duration::from_secs(2);

/// A PE's place in one scope.
pub(super) struct Tree {
    pub scope: Scope,
    pub position: usize,
    /// The job's number of each member, in order.
    pub pes: Vec<usize>,
}

pub(super) struct Service {
    pub contact: Contact,
    pub secret: Secret,
    mesh: Mutex<Mesh>,
    changed: Condvar,
    alarm: OwnedFd,
}

impl Service {
    /// The last of `porch`'s listeners is for other nodes.
    pub fn start(
        contact: Contact,
        size: u32,
        secret: Secret,
        porch: Porch,
    ) -> io::Result<(Arc<Self>, JoinHandle<()>)> {
        let alarm = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let (mesh, changed) = (Mutex::new(Mesh::new(contact.pe, size)), Condvar::new());
        let service = Arc::new(Self { contact, secret, mesh, changed, alarm });
        let served = Arc::clone(&service);
        let thread = process::spawn(move || served.serve(porch))?;
        process::leave_at_exit(&service);
        Ok((service, thread))
    }

    /// Changes the mesh, and has the thread look at it again.
    pub fn update<R>(&self, change: impl FnOnce(&mut Mesh) -> R) -> R {
        let result = change(&mut lock(&self.mesh));
        self.wake();
        result
    }

    fn wake(&self) {
        let _ = rustix::io::write(&self.alarm, &1_u64.to_ne_bytes());
    }

    fn serve(self: Arc<Self>, mut porch: Porch) {
        let mut mender: Option<JoinHandle<()>> = None;
        loop {
            let _ = rustix::io::read(&self.alarm, &mut [0; 8]);
            let mut mesh = lock(&self.mesh);
            if mesh.left_at.is_some() {
                porch.close();
            } else if mesh.spans_nodes == Some(false) {
                porch.listeners.truncate(1);
            }
            porch.admit().into_iter().for_each(|(link, request)| mesh.admit(link, request));
            mesh.hear();
            let board_due = mesh.keep_board();
            let goodbye_due = mesh.left_at.map(|at| GOODBYE_PATIENCE.saturating_sub(at.elapsed()));
            if goodbye_due.is_some_and(|due| due.is_zero() || mesh.peers.is_empty()) {
                mesh.peers.clear();
                mesh.is_closed = true;
                self.changed.notify_all();
                break;
            }
            if mesh.mend_in().is_some_and(|due| due.is_zero())
                && let Some(successor) = mesh.successor()
            {
                // The last one has reported its outcome, so it is ending.
                mender.take().map(JoinHandle::join);
                let service = Arc::clone(&self);
                match process::spawn(move || service.mend(successor)) {
                    Ok(thread) => mender = Some(thread),
                    Err(error) => mesh.mend(successor.pe, Err(error)),
                }
            }
            let limits = [board_due, goodbye_due, mesh.mend_in(), porch.due_in()];
            let links = mesh.peers.iter().map(|peer| peer.link.interest());
            // SAFETY: only this thread closes a peer's socket, and not while it waits.
            let links =
                links.map(|(fd, on)| (unsafe { BorrowedFd::borrow_raw(fd.as_raw_fd()) }, on));
            let links: Vec<_> = links.chain([(self.alarm.as_fd(), PollFlags::IN)]).collect();
            drop(mesh);
            self.changed.notify_all();
            link::wait(links.into_iter().chain(porch.interests()), limits);
        }
        mender.map(JoinHandle::join);
    }

    fn mend(&self, successor: Contact) {
        let outcome = self.call(&successor, &Message::Predecessor { pe: self.contact.pe });
        self.update(|mesh| mesh.mend(successor.pe, outcome));
    }

    fn dial(
        &self,
        peer: &Contact,
        request: &Message,
        is_cancelled: &dyn Fn() -> bool,
    ) -> io::Result<(Link, Message)> {
        let address = match peer.node == self.contact.node {
            true => Address::Unix(peer.unix_name),
            false => Address::Tcp(peer.address),
        };
        Call { address, listener: peer.pe, secret: self.secret, is_cancelled }.make(request)
    }

    /// Opens a link to another PE. Gives up if the job ends meanwhile.
    pub fn call(&self, peer: &Contact, request: &Message) -> io::Result<Link> {
        let is_cancelled = &|| {
            let mut mesh = lock(&self.mesh);
            mesh.left_at.is_some() || mesh.trouble().is_some()
        };
        match self.dial(peer, request, is_cancelled)? {
            (link, Message::Welcome) => Ok(link),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }

    /// The notice of `peer`, or `None` if it has ended.
    pub fn enquire(&self, peer: &Contact) -> io::Result<Option<Vec<u8>>> {
        use io::ErrorKind::{HostUnreachable, NetworkUnreachable, TimedOut};
        let (started, request) = (Instant::now(), Message::Enquiry { pe: self.contact.pe });
        match self.dial(peer, &request, &|| started.elapsed() > ENQUIRY_PATIENCE) {
            Ok((_, Message::Notice { bytes })) => Ok(Some(bytes)),
            Ok(_) => Err(io::ErrorKind::InvalidData.into()),
            Err(error) if Trouble::shows_end(&error) => Ok(None),
            Err(error)
                if matches!(error.kind(), TimedOut | HostUnreachable | NetworkUnreachable) =>
            {
                Ok(Some(Vec::new()))
            }
            Err(error) => Err(error),
        }
    }

    /// Joins `mine` with the batches of all other members of `tree`. One call at a time for a tree.
    pub fn exchange(&self, tree: &Tree, mut mine: Batch) -> Result<Batch, Trouble> {
        let (scope, inbox) = (tree.scope, tree.scope as usize);
        let expected = n_children(tree.position, tree.pes.len());
        let mut mesh = lock(&self.mesh);
        mesh.trouble().map_or(Ok(()), Err)?;
        mesh = self.wait(mesh, tree, |mesh| mesh.inboxes[inbox].from_children.len() >= expected)?;
        for batch in mesh.inboxes[inbox].from_children.drain(..) {
            mine.parts.extend(batch.parts);
            mine.fd = mine.fd.or(batch.fd);
        }
        if mine.parts.len() > LONG - SHORT {
            return Err(mesh.fail(Trouble::TooLarge { pe: self.contact.pe }));
        }
        if tree.position > 0 {
            let Batch { parts, fd } = mine;
            self.send(&mut mesh, Role::Parent(scope), &Frame::new(&Message::Up { parts }, fd));
            mesh = self.wait(mesh, tree, |mesh| mesh.inboxes[inbox].from_parent.is_some())?;
            mine = mesh.inboxes[inbox].from_parent.take().unwrap_or_default();
        }
        if expected > 0 {
            let whole = Frame::new(&Message::Down { parts: mine.parts.clone() }, mine.fd.clone());
            self.send(&mut mesh, Role::Child(scope), &whole);
        }
        mesh.end_round(scope);
        Ok(mine)
    }

    fn send(&self, mesh: &mut Mesh, role: Role, frame: &Frame) {
        mesh.send_to(role, frame);
        if mesh.peers.iter().any(|peer| peer.link.has_output()) {
            self.wake();
        }
    }

    /// Waits until `is_ready`, or until the exchange can never finish.
    fn wait<'a>(
        &self,
        mut mesh: MutexGuard<'a, Mesh>,
        tree: &Tree,
        is_ready: impl Fn(&Mesh) -> bool,
    ) -> Result<MutexGuard<'a, Mesh>, Trouble> {
        let mut lookout = mesh.place(self.contact.pe).map(ExchangeLookout::new);
        while !is_ready(&mesh) {
            // A failure is on the board.
            lookout.iter_mut().for_each(|lookout| _ = lookout.look(None));
            mesh.trouble().map_or(Ok(()), Err)?;
            let round = mesh.rounds.of(tree.scope);
            let absentee = mesh.gone.iter().find(|&(&pe, rounds)| {
                rounds.of(tree.scope) <= round && tree.pes.binary_search(&(pe as usize)).is_ok()
            });
            if let Some((&pe, _)) = absentee {
                return Err(mesh.fail(Trouble::new(Cause::Left, pe, 0)));
            }
            let woken = self.changed.wait_timeout(mesh, ABORT_CHECK_PERIOD);
            mesh = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        Ok(mesh)
    }

    pub fn abort(&self, cause: Cause, detail: i32) {
        self.update(|mesh| mesh.fail(Trouble::new(cause, self.contact.pe, detail)));
    }

    /// Leaves the job because the process is exiting with `status`.
    pub fn exit(&self, status: i32) {
        self.update(|mesh| {
            if status != 0 && mesh.left_at.is_none() {
                mesh.fail(Trouble::new(Cause::Exited, self.contact.pe, status));
            }
            mesh.leave();
        });
    }

    pub fn wait_until_closed(&self) {
        let is_open = |mesh: &mut Mesh| !mesh.is_closed;
        drop(self.changed.wait_timeout_while(lock(&self.mesh), GOODBYE_PATIENCE, is_open));
    }
}
