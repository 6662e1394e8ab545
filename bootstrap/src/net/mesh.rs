//! One PE's links, and what it has heard on them.
//!
//! Failures and departures are passed on to every link, and each PE passes each on once. Departures
//! break the tree, so after the first one each PE also links to its successor: the next PE, round
//! and round, that is still there. That ring keeps those who stay connected and watched.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use oxshmem_core::stall::Place;
use oxshmem_core::{Cause, Fault};

use super::link::{Frame, LONG, Link};
use super::message::{Contact, Message, Rounds, Scope, Trouble};
use crate::BoardMapping;

/// News of a departure must not overtake the PE's last data, which travels by another network.
const GONE_DELAY: Duration = Duration::from_millis(500);
/// PEs mostly leave together, and then nothing needs mending.
const MEND_DELAY: Duration = Duration::from_millis(50);
/// A write to the abort word wakes nobody, and other nodes must hear of it.
const ABORT_CHECK_PERIOD: Duration = Duration::from_millis(50);

/// What the other end of a link is to this PE.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Registrar,
    Parent(Scope),
    Child(Scope),
    Successor,
    Predecessor,
    /// An enquirer, or a predecessor that has yet to confirm. It may hang up without a word.
    Applicant,
}

pub(super) struct Peer {
    pub link: Link,
    pe: u32,
    role: Role,
}

/// Parts of an exchange, one after another.
#[derive(Default)]
pub(super) struct Batch {
    pub parts: Vec<u8>,
    pub fd: Option<Arc<OwnedFd>>,
}

#[derive(Default)]
pub(super) struct Inbox {
    pub from_children: Vec<Batch>,
    pub from_parent: Option<Batch>,
}

#[derive(Default)]
pub(super) struct Mesh {
    pub pe: u32,
    pub size: u32,
    /// Only the service's thread removes one.
    pub peers: Vec<Peer>,
    pub inboxes: [Inbox; 2],
    pub rounds: Rounds,
    pub gone: BTreeMap<u32, Rounds>,
    /// The other PEs, the successor last, less some that have left.
    pub ring: Vec<Contact>,
    /// Unknown until the first exchange.
    pub spans_nodes: Option<bool>,
    pub board: Option<Arc<BoardMapping>>,
    pub left_at: Option<Instant>,
    pub is_closed: bool,
    pub notice: Vec<u8>,
    trouble: Option<Trouble>,
    /// Departures that the board does not show yet, and when it should.
    unposted: VecDeque<(Instant, u32)>,
    /// The PEs that are finalizing, each with the job's exchange that ends that.
    leaving: BTreeMap<u32, u64>,
    first_departure: Option<Instant>,
    is_mending: bool,
}

impl Mesh {
    pub fn new(pe: u32, size: u32) -> Self {
        Self { pe, size, ..Self::default() }
    }

    /// Takes on a link, and tells it the news so far.
    pub fn attach(&mut self, mut link: Link, pe: u32, role: Role) {
        if !matches!(role, Role::Registrar | Role::Parent(_)) {
            link.send(&Message::Welcome);
        }
        if let Some(trouble) = self.trouble {
            link.send(&Message::Failed { trouble });
        }
        for (&pe, &rounds) in &self.gone {
            link.send(&Message::Gone { pe, rounds });
        }
        self.peers.push(Peer { link, pe, role });
    }

    pub fn admit(&mut self, mut link: Link, request: Message) {
        match request {
            Message::Child { pe, scope } => self.attach(link, pe, Role::Child(scope)),
            Message::Predecessor { pe } => self.attach(link, pe, Role::Applicant),
            Message::Enquiry { pe } => {
                link.send(&Message::Notice { bytes: self.notice.clone() });
                self.peers.push(Peer { link, pe, role: Role::Applicant });
            }
            _ => {}
        }
    }

    pub fn send_to(&mut self, role: Role, frame: &Frame) {
        for peer in self.peers.iter_mut().filter(|peer| peer.role == role) {
            peer.link.send_frame(frame.clone());
        }
    }

    fn tell_all(&mut self, message: &Message) {
        let frame = Frame::new(message, None);
        self.peers.iter_mut().for_each(|peer| peer.link.send_frame(frame.clone()));
    }

    /// Ends the job, and returns the trouble that stands.
    pub fn fail(&mut self, mut trouble: Trouble) -> Trouble {
        if let Some(first) = self.trouble {
            return first;
        }
        if let Some(fault) = self.board.as_ref().and_then(|board| board.get().fault()) {
            trouble = Trouble::Fault { fault };
        }
        self.trouble = Some(trouble);
        self.post_trouble();
        self.tell_all(&Message::Failed { trouble });
        trouble
    }

    /// What has ended the job, be it only on this node's board so far.
    pub fn trouble(&mut self) -> Option<Trouble> {
        let posted = self.board.as_ref().and_then(|board| board.get().fault());
        posted.map(|fault| self.fail(Trouble::Fault { fault })).or(self.trouble)
    }

    pub fn post_trouble(&self) {
        let Some((board, trouble)) = self.board.as_ref().zip(self.trouble) else { return };
        board.get().abort(match trouble {
            Trouble::Fault { fault } => fault,
            Trouble::TooLarge { pe } => Fault::new(Cause::Failed, pe, 0),
            _ => Fault::new(Cause::Failed, self.pe, 0),
        });
    }

    pub fn note_gone(&mut self, pe: u32, rounds: Rounds) {
        let known = self.gone.get(&pe);
        let is_news = known.is_none_or(|&known| known == Rounds::UNKNOWN && rounds != known);
        if is_news && pe < self.size && pe != self.pe {
            self.gone.insert(pe, rounds);
            self.first_departure.get_or_insert_with(Instant::now);
            self.unposted.push_back((Instant::now() + GONE_DELAY, pe));
            self.tell_all(&Message::Gone { pe, rounds });
        }
    }

    /// The seat of `pe`, once there is a board.
    pub fn place(&self, pe: u32) -> Option<Place> {
        // SAFETY: the board has a seat for each PE, and the mesh keeps a board once it has one.
        self.board.as_ref().filter(|_| pe < self.size).map(|it| unsafe { it.get().place(pe) })
    }

    fn post_gone(&self, pe: u32) {
        if let Some(board) = &self.board {
            // SAFETY: only this PE and those that `note_gone` has checked come here.
            unsafe { board.get().mark_gone(pe) };
        }
    }

    fn note_leaving(&mut self, pe: u32, round: u64) {
        let is_news = round >= self.rounds.job && self.leaving.get(&pe) < Some(&round);
        if let Some(place) = self.place(pe).filter(|_| is_news) {
            self.leaving.insert(pe, round);
            place.set_leaving(true);
            self.tell_all(&Message::Leaving { pe, round });
        }
    }

    /// Counts an exchange that has ended.
    pub fn end_round(&mut self, scope: Scope) {
        match scope {
            Scope::Job => self.rounds.job += 1,
            Scope::Node => self.rounds.node += 1,
        }
        let is_over = |_: &u32, round: &mut u64| *round < self.rounds.job;
        let returned: Vec<_> = self.leaving.extract_if(.., is_over).collect();
        returned.iter().filter_map(|&(pe, _)| self.place(pe)).for_each(|it| it.set_leaving(false));
    }

    /// Says goodbye. Each peer then hangs up, which shows that it has read everything.
    pub fn leave(&mut self) {
        if self.left_at.is_none() {
            self.trouble();
            self.post_gone(self.pe);
            self.tell_all(&Message::Gone { pe: self.pe, rounds: self.rounds });
            self.left_at = Some(Instant::now());
        }
    }

    /// Handles all that has arrived.
    pub fn hear(&mut self) {
        // Backwards, so that removal does not move those still to come.
        for index in (0..self.peers.len()).rev() {
            let heard = self.hear_peer(index);
            if matches!(heard, Ok(true)) {
                continue;
            }
            let Peer { pe, role, .. } = self.peers.swap_remove(index);
            let has_left = self.gone.get(&pe).is_some_and(|&rounds| rounds != Rounds::UNKNOWN);
            let is_excused = has_left || role == Role::Applicant || self.left_at.is_some();
            match heard {
                Err(_) if is_excused => {}
                Err(_) if role == Role::Registrar => _ = self.fail(Trouble::MakerEnded),
                Err(error) => _ = self.fail(Trouble::lost(pe, &error)),
                Ok(_) => {}
            }
        }
    }

    /// Whether the link is still in use.
    fn hear_peer(&mut self, index: usize) -> io::Result<bool> {
        // After the first exchange, the ID's maker is free to go.
        if self.peers[index].role == Role::Registrar && self.rounds.job > 0 {
            return Ok(false);
        }
        while let Some(message) = self.peers[index].link.receive(LONG)? {
            let peer = &mut self.peers[index];
            let mut batch = |parts| Batch { parts, fd: peer.link.received_fd.take().map(Arc::new) };
            match (message, peer.role) {
                (Message::Up { parts }, Role::Child(scope)) => {
                    self.inboxes[scope as usize].from_children.push(batch(parts));
                }
                (Message::Down { parts }, Role::Parent(scope)) => {
                    self.inboxes[scope as usize].from_parent = Some(batch(parts));
                }
                (Message::Welcome, Role::Applicant) => peer.role = Role::Predecessor,
                (Message::Failed { trouble }, _) => _ = self.fail(trouble),
                (Message::Leaving { pe, round }, _) => self.note_leaving(pe, round),
                (Message::Gone { pe, rounds }, _) => {
                    let is_goodbye = pe == peer.pe;
                    self.note_gone(pe, rounds);
                    if is_goodbye {
                        return Ok(false);
                    }
                }
                _ => return Err(io::ErrorKind::InvalidData.into()),
            }
        }
        Ok(true)
    }

    /// Brings the board and the other nodes up to date. Returns when that is next due.
    pub fn keep_board(&mut self) -> Option<Duration> {
        self.trouble();
        self.board.as_ref()?;
        let now = Instant::now();
        while let Some((_, pe)) = self.unposted.pop_front_if(|&mut (due, _)| due <= now) {
            self.post_gone(pe);
        }
        let must_forward = self.spans_nodes == Some(true) && self.trouble.is_none();
        if must_forward && self.place(self.pe).is_some_and(Place::is_leaving) {
            self.note_leaving(self.pe, self.rounds.job);
        }
        let next = self.unposted.front().map(|&(due, _)| due - now);
        next.into_iter().chain(must_forward.then_some(ABORT_CHECK_PERIOD)).min()
    }

    /// How soon this PE should link to its successor, if it needs to.
    pub fn mend_in(&self) -> Option<Duration> {
        let is_running = self.board.is_some() && self.trouble.is_none() && self.left_at.is_none();
        let is_linked =
            self.is_mending || self.peers.iter().any(|peer| peer.role == Role::Successor);
        let since =
            self.first_departure.filter(|_| is_running && !is_linked && !self.ring.is_empty());
        Some(MEND_DELAY.saturating_sub(since?.elapsed()))
    }

    /// The PE to call. [`Mesh::mend`] must follow.
    pub fn successor(&mut self) -> Option<Contact> {
        while self.ring.pop_if(|next| self.gone.contains_key(&next.pe)).is_some() {}
        self.is_mending = !self.ring.is_empty();
        self.ring.last().copied()
    }

    /// Takes the outcome of calling the successor `pe`.
    pub fn mend(&mut self, pe: u32, outcome: io::Result<Link>) {
        self.is_mending = false;
        match outcome {
            _ if self.left_at.is_some() => {}
            Ok(link) => self.attach(link, pe, Role::Successor),
            // Its own goodbye may have been lost between two PEs that both left.
            Err(error) if Trouble::shows_end(&error) => {
                self.note_gone(pe, Rounds::UNKNOWN);
            }
            Err(error) => _ = self.fail(Trouble::lost(pe, &error)),
        }
    }
}
