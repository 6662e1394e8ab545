//! A PE that joined by unique ID.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{env, mem, process};

use oxshmem_core::Cause;
use rustix::io::Errno;

use super::codec::Wire;
use super::handshake::{Call, Porch, REGISTRAR};
use super::id::Contents;
use super::link::{self, Address};
use super::mesh::{Batch, Mesh, Role};
use super::message::{Contact, Message, Part, Scope, Trouble, split_parts};
use super::place::{self, Arrival, Cpus};
use super::service::{Service, Tree};
use super::{Options, interface, parent_of};
use crate::nodes::Nodes;
use crate::threads::copy;
use crate::{
    BoardMapping, Bootstrap, Error, LAUNCHER_VARIABLE, board, cannot, launched, lock, random,
};

/// How long a registrar that has taken the connection may take to answer, if no timeout is set.
const ANSWER_PATIENCE: Duration = Duration::from_secs(120);
/// The step of a gather. That of a broadcast is its root.
const GATHER: u64 = u64::MAX;

/// This PE's presence in the job. Dropping it leaves.
struct Presence {
    service: Arc<Service>,
    thread: Option<JoinHandle<()>>,
    process: u32,
}

impl Drop for Presence {
    fn drop(&mut self) {
        if self.process != process::id() {
            // A forked child has neither the thread nor the links.
            return mem::forget(self.thread.take());
        }
        if thread::panicking() {
            self.service.abort(Cause::Panicked, 0);
        }
        self.service.update(Mesh::leave);
        self.thread.take().map(JoinHandle::join);
    }
}

/// Every member's bytes, and the descriptor if one was offered.
type Outcome = (Vec<Vec<u8>>, Option<Arc<OwnedFd>>);

/// The PEs of one scope.
struct Circle {
    service: Arc<Service>,
    tree: Tree,
    rank: usize,
    turn: Mutex<()>,
}

impl Circle {
    fn new(service: &Arc<Service>, tree: Tree) -> Self {
        let rank = tree.pes.partition_point(|&pe| pe < service.contact.pe as usize);
        Self { service: Arc::clone(service), tree, rank, turn: Mutex::new(()) }
    }

    fn exchange(&self, step: u64, bytes: Vec<u8>, fd: Option<OwnedFd>) -> Result<Outcome, Error> {
        let _turn = lock(&self.turn);
        let parts = Part { rank: self.rank as u32, step, bytes }.encode();
        let whole = self.service.exchange(&self.tree, Batch { parts, fd: fd.map(Arc::new) })?;
        let parts = split_parts(&whole.parts, self.tree.pes.len()).ok_or_else(garbled)?;
        match parts.iter().position(|part| part.step != step) {
            Some(rank) => Err(Error::OutOfStep(rank)),
            None => Ok((parts.into_iter().map(|part| part.bytes).collect(), whole.fd)),
        }
    }

    fn all_gather(&self, mine: &[u8]) -> Result<Vec<Vec<u8>>, Error> {
        Ok(self.exchange(GATHER, mine.to_vec(), None)?.0)
    }

    fn broadcast_fd(&self, root: usize, fd: Option<BorrowedFd<'_>>) -> Result<OwnedFd, Error> {
        // A root that cannot copy its descriptor still comes, so that the others do not wait.
        let (offered, copied) = match fd.filter(|_| root == self.rank).map(copy).transpose() {
            Ok(offered) => (offered, Ok(())),
            Err(error) => (None, Err(error)),
        };
        let (offers, fd) = self.exchange(root as u64, vec![offered.is_some().into()], offered)?;
        copied?;
        if offers.get(root).is_none_or(|offer| offer != &[1]) {
            return Err(Error::NoDescriptor(root));
        }
        // The kernel drops a passed descriptor when the receiver has no room for it.
        let fd = fd.ok_or(Errno::MFILE).map_err(cannot("receive a descriptor"))?;
        Arc::try_unwrap(fd).or_else(|shared| copy(shared.as_fd()))
    }
}

fn garbled() -> Error {
    cannot("read a peer's message")(ErrorKind::InvalidData)
}

struct Job {
    everyone: Circle,
    /// Only in a job of several nodes.
    neighbours: Option<Circle>,
    nodes: Nodes,
    contacts: Vec<Contact>,
    board: Arc<BoardMapping>,
    /// By which `oxshmem status` finds the job.
    _board_file: OwnedFd,
    is_crowded: bool,
    presence: Presence,
}

pub(super) fn join(
    id: &Contents,
    rank: usize,
    size: usize,
    options: &Options,
) -> Result<Arc<dyn Bootstrap>, Error> {
    let presence = listen(id, rank as u32, size as u32, options)?;
    let service = &presence.service;
    let position = register(service, id, size as u32, options)?;
    let tree = Tree { scope: Scope::Job, position: position as usize, pes: (0..size).collect() };
    let everyone = Circle::new(service, tree);

    let mine = Arrival { contact: service.contact, cpus: Cpus::of_this_thread() };
    let arrivals = everyone.all_gather(&mine.encode())?;
    let arrivals: Option<Vec<_>> = arrivals.iter().map(|bytes| Arrival::decode(bytes)).collect();
    let arrivals = arrivals.ok_or_else(garbled)?;
    let nodes = Nodes::new(arrivals.iter().map(|arrival| arrival.contact.node));
    let cpus = arrivals.iter().map(|arrival| &arrival.cpus);
    let is_crowded = place::is_crowded(cpus.filter(|cpus| cpus.machine == mine.cpus.machine));
    let ring = arrivals[rank + 1..].iter().chain(&arrivals[..rank]).rev();
    service.update(|mesh| {
        mesh.ring = ring.map(|arrival| arrival.contact).collect();
        mesh.spans_nodes = Some(nodes.count() > 1);
    });

    let neighbours = (nodes.count() > 1)
        .then(|| link_node(service, nodes.pes_of(nodes.of(rank)), &arrivals))
        .transpose()?;
    let (board, _board_file) = share_board(neighbours.as_ref().unwrap_or(&everyone), size)?;
    service.update(|mesh| {
        mesh.board = Some(Arc::clone(&board));
        mesh.post_trouble();
    });
    let contacts = arrivals.iter().map(|arrival| arrival.contact).collect();
    let job = Arc::new(Job {
        everyone,
        neighbours,
        nodes,
        contacts,
        board,
        _board_file,
        is_crowded,
        presence,
    });
    Ok(Arc::new(Member { job, scope: Scope::Job }))
}

fn listen(id: &Contents, pe: u32, size: u32, options: &Options) -> Result<Presence, Error> {
    let ip = match &options.interfaces {
        Some(list) if !id.address.ip().is_loopback() => {
            interface::choose(Some(list), options.family)?
        }
        _ => interface::facing(id.address).map_err(|reason| no_registrar(id, reason))?,
    };
    let (node, unix_name) = (place::node_key(options.host_id.as_deref()), random()?);
    let start = || {
        let (unix, (tcp, address)) = (Address::Unix(unix_name).listen()?, link::listen_on(ip)?);
        let porch = Porch::new(vec![unix, tcp], pe, id.secret);
        Service::start(Contact { pe, node, unix_name, address }, size, id.secret, porch)
    };
    let (service, thread) = start().map_err(cannot("listen for other PEs"))?;
    Ok(Presence { service, thread: Some(thread), process: process::id() })
}

fn no_registrar(id: &Contents, reason: io::Error) -> Error {
    let address = id.address;
    match reason.kind() {
        ErrorKind::PermissionDenied if reason.raw_os_error().is_none() => Error::Stranger(address),
        _ => Error::NoMaker { address, reason },
    }
}

/// Takes a place in the job's tree, and returns its position.
fn register(service: &Service, id: &Contents, size: u32, options: &Options) -> Result<u32, Error> {
    let millis = |limit: Duration| limit.as_millis().clamp(1, u64::MAX.into()) as u64;
    let timeout_ms = options.timeout.map_or(0, millis);
    let request = Message::Register { contact: service.contact, size, timeout_ms };
    let (start, patience) = (Instant::now(), options.timeout.unwrap_or(ANSWER_PATIENCE));
    let (address, is_cancelled) = (Address::Tcp(id.address), &|| start.elapsed() > patience);
    let call = Call { address, listener: REGISTRAR, secret: id.secret, is_cancelled };
    match call.make(&request).map_err(|reason| no_registrar(id, reason))? {
        (link, Message::First) => {
            service.update(|mesh| mesh.attach(link, REGISTRAR, Role::Registrar));
            Ok(0)
        }
        (mut link, Message::Seat { position, parent }) => {
            let Err(lost) = link_to_parent(service, &parent, Scope::Job) else {
                link.send(&Message::Welcome);
                return Ok(position);
            };
            // The parent may have given up over something that the registrar knows of.
            link.send(&Message::Failed { trouble: lost });
            let trouble = match call.answer(&mut link) {
                Ok(Message::Failed { trouble }) => trouble,
                _ => lost,
            };
            Err(service.update(|mesh| mesh.fail(trouble)).into())
        }
        (_, Message::Failed { trouble }) => Err(trouble.into()),
        _ => Err(garbled()),
    }
}

fn link_to_parent(service: &Service, parent: &Contact, scope: Scope) -> Result<(), Trouble> {
    let request = Message::Child { pe: service.contact.pe, scope };
    let link = service.call(parent, &request).map_err(|error| Trouble::lost(parent.pe, &error))?;
    service.update(|mesh| mesh.attach(link, parent.pe, Role::Parent(scope)));
    Ok(())
}

fn link_node(service: &Arc<Service>, pes: Vec<usize>, all: &[Arrival]) -> Result<Circle, Error> {
    let position = pes.partition_point(|&pe| pe < service.contact.pe as usize);
    if let Some(parent) = parent_of(position) {
        link_to_parent(service, &all[pes[parent]].contact, Scope::Node)
            .map_err(|lost| service.update(|mesh| mesh.fail(lost)))?;
    }
    Ok(Circle::new(service, Tree { scope: Scope::Node, position, pes }))
}

fn share_board(node: &Circle, size: usize) -> Result<(Arc<BoardMapping>, OwnedFd), Error> {
    let created = (node.rank == 0).then(|| board::create_file(size)).transpose()?;
    let file = node.broadcast_fd(0, created.as_ref().map(AsFd::as_fd))?;
    Ok((Arc::new(BoardMapping::new(&file, size)?), file))
}

/// The job, or this PE's node.
struct Member {
    job: Arc<Job>,
    scope: Scope,
}

impl Member {
    fn circle(&self) -> &Circle {
        let neighbours = self.job.neighbours.as_ref().filter(|_| self.scope == Scope::Node);
        neighbours.unwrap_or(&self.job.everyone)
    }

    fn service(&self) -> &Service {
        &self.job.presence.service
    }
}

impl Bootstrap for Member {
    fn rank(&self) -> usize {
        self.circle().rank
    }

    fn size(&self) -> usize {
        self.circle().tree.pes.len()
    }

    fn all_gather(&self, mine: &[u8]) -> Result<Vec<Vec<u8>>, Error> {
        self.circle().all_gather(mine)
    }

    fn broadcast_fd(&self, root: usize, fd: Option<BorrowedFd<'_>>) -> Result<OwnedFd, Error> {
        match self.n_nodes() {
            1 => self.circle().broadcast_fd(root, fd),
            several => Err(Error::SeveralNodes(several)),
        }
    }

    fn node(self: Arc<Self>) -> Arc<dyn Bootstrap> {
        Arc::new(Self { job: Arc::clone(&self.job), scope: Scope::Node })
    }

    fn node_of(&self, pe: usize) -> usize {
        if self.scope == Scope::Job { self.job.nodes.of(pe) } else { 0 }
    }

    fn n_nodes(&self) -> usize {
        if self.scope == Scope::Job { self.job.nodes.count() } else { 1 }
    }

    fn secret(&self) -> [u8; 32] {
        // Whatever a backend does with it says nothing of the ID's.
        self.service().secret.sign(b"backends")
    }

    fn interface_address(&self) -> IpAddr {
        match self.job.nodes.count() {
            1 => Ipv4Addr::LOCALHOST.into(),
            _ => self.service().contact.address.ip(),
        }
    }

    fn board(&self) -> &BoardMapping {
        &self.job.board
    }

    fn post_notice(&self, notice: &[u8]) -> Result<(), Error> {
        self.service().update(|mesh| mesh.notice = notice.to_vec());
        Ok(())
    }

    fn notice_of(&self, pe: usize) -> Result<Option<Vec<u8>>, Error> {
        let Some(contact) = self.job.contacts.get(pe) else { return Ok(None) };
        self.service().enquire(contact).map_err(cannot("ask another PE"))
    }

    fn is_crowded(&self) -> bool {
        self.job.is_crowded
    }

    fn global_exit(&self, status: i32) {
        if self.job.presence.process == process::id() {
            self.service().abort(Cause::GlobalExit, status);
        }
    }

    /// Only `oxshmem run` keeps an MPS daemon.
    fn prepare_shared_gpu(&self) -> Result<Option<PathBuf>, Error> {
        let seat = env::var_os(LAUNCHER_VARIABLE).and_then(|_| launched::join().ok()?);
        seat.map_or(Ok(None), |seat| seat.prepare_shared_gpu())
    }
}
