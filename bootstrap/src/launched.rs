//! A PE that `oxshmem run` started.

use std::ffi::OsString;
use std::net::Shutdown;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::{env, io, process};

use oxshmem_core::{Cause, Fault};
use rustix::io::Errno;

use crate::door::Address;
use crate::wire::{self, Message, Tag};
use crate::{BoardMapping, Bootstrap, Error, LAUNCHER_VARIABLE, PE_VARIABLE, cannot, lock};

const REACH: &str = "reach the launcher";

/// A process keeps its seat until it ends. The process ID tells a forked child that it has none.
static SEAT: Mutex<Option<(u32, Arc<Launched>)>> = Mutex::new(None);

pub(crate) struct Launched {
    rank: usize,
    size: usize,
    is_crowded: bool,
    secret: [u8; 32],
    board: BoardMapping,
    hub: UnixStream,
    turn: Mutex<()>,
}

/// This process's seat, or `None` if it descends from the process that has it.
pub(crate) fn join() -> Result<Option<Arc<Launched>>, Error> {
    let mut seat = lock(&SEAT);
    if let Some((holder, launched)) = &*seat {
        return Ok((*holder == process::id()).then(|| Arc::clone(launched)));
    }
    let address = Address::decode(&env::var(LAUNCHER_VARIABLE).unwrap_or_default())?;
    let rank = env::var(PE_VARIABLE).ok().and_then(|text| text.parse().ok());
    let rank = rank.ok_or(Error::BadEnvironment)?;
    let hub = address.knock(rank).map_err(cannot(REACH))?;
    let answer = wire::receive(&hub).map_err(cannot(REACH))?;
    match answer.tag {
        Tag::Welcome => {}
        Tag::ChildOfPe => return Ok(None),
        Tag::SeatTaken => return Err(Error::SeatTaken { pe: rank, holder: answer.number as u32 }),
        _ => return Err(Error::BadEnvironment),
    }
    let (size, is_crowded) = (answer.number as usize / 2, answer.number % 2 == 1);
    let secret = answer.body[..].try_into().map_err(|_| Error::BadEnvironment)?;
    let board = BoardMapping::new(descriptor_in(answer)?, size)?;
    let launched =
        Arc::new(Launched { rank, size, is_crowded, secret, board, hub, turn: Mutex::new(()) });
    *seat = Some((process::id(), Arc::clone(&launched)));
    Ok(Some(launched))
}

/// The kernel drops a passed descriptor when the receiver has no room for it.
fn descriptor_in(message: Message) -> Result<OwnedFd, Error> {
    message.fd.ok_or(Errno::MFILE).map_err(cannot("receive a descriptor"))
}

impl Launched {
    fn ask(
        &self,
        tag: Tag,
        number: u64,
        body: &[u8],
        fd: Option<BorrowedFd<'_>>,
    ) -> Result<Message, Error> {
        let _turn = lock(&self.turn);
        let answer = wire::send(&self.hub, tag, number, body, fd)
            .and_then(|()| wire::receive(&self.hub))
            .map_err(|lost| self.board.get().fault().map_or(cannot(REACH)(lost), Error::Fault))?;
        match (answer.tag, Fault::from_bits(answer.number)) {
            (Tag::Fault, Some(fault)) => Err(fault.into()),
            (Tag::OutOfStep, _) => Err(Error::OutOfStep(answer.number as usize)),
            _ => Ok(answer),
        }
    }
}

impl Bootstrap for Launched {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn all_gather(&self, mine: &[u8]) -> Result<Vec<Vec<u8>>, Error> {
        let answer = self.ask(Tag::Gather, 0, mine, None)?;
        wire::unpack(&answer.body).ok_or(io::ErrorKind::InvalidData).map_err(cannot(REACH))
    }

    fn broadcast_fd(&self, root: usize, fd: Option<BorrowedFd<'_>>) -> Result<OwnedFd, Error> {
        let answer = self.ask(Tag::Broadcast, root as u64, &[], fd)?;
        if answer.number == 0 { Err(Error::NoDescriptor(root)) } else { descriptor_in(answer) }
    }

    fn node(self: Arc<Self>) -> Arc<dyn Bootstrap> {
        self
    }

    fn secret(&self) -> [u8; 32] {
        self.secret
    }

    fn board(&self) -> &BoardMapping {
        &self.board
    }

    fn post_notice(&self, notice: &[u8]) -> Result<(), Error> {
        self.ask(Tag::Post, 0, notice, None).map(drop)
    }

    fn notice_of(&self, pe: usize) -> Result<Option<Vec<u8>>, Error> {
        let answer = self.ask(Tag::Notice, pe as u64, &[], None)?;
        Ok((answer.number == 1).then_some(answer.body))
    }

    fn is_crowded(&self) -> bool {
        self.is_crowded
    }

    fn global_exit(&self, status: i32) {
        self.board.get().abort(Fault::new(Cause::GlobalExit, self.rank as u32, status));
        // Hanging up wakes the hub, even while another thread is in an exchange.
        let _ = self.hub.shutdown(Shutdown::Both);
    }

    fn prepare_shared_gpu(&self) -> Result<Option<PathBuf>, Error> {
        let path = self.ask(Tag::SharedGpu, 0, &[], None)?.body;
        Ok((!path.is_empty()).then(|| OsString::from_vec(path).into()))
    }
}
