//! Messages between a PE and the hub: a header of three words, a body, and at most one descriptor.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

/// That of the messages too.
pub(crate) const VERSION: u32 = oxshmem_core::stall::PROTOCOL;

const WORD: usize = size_of::<u64>();
const HEADER: usize = 3 * WORD;

macro_rules! tags {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Tag {
            $($(#[$doc])* $name,)*
        }
        const TAGS: &[Tag] = &[$(Tag::$name),*];
    };
}

tags! {
    /// The seat is yours. The number is the job's size times two, plus one if it is crowded; the
    /// body is the secret, and the descriptor is the board.
    Welcome,
    /// Your ancestor has the seat.
    ChildOfPe,
    /// The process in the number has the seat.
    SeatTaken,
    /// Asks with one PE's bytes; answers with those of all, [`pack`]ed.
    Gather,
    /// Asks for the descriptor of the root in the number. The answer's number is 1 if it had one.
    Broadcast,
    /// Asks for the MPS daemon; answers with its directory, or nothing.
    SharedGpu,
    /// The exchange failed with the fault in the number.
    Fault,
    /// The PE in the number made another exchange.
    OutOfStep,
    /// Replaces the PE's notice by the body.
    Post,
    /// Asks for the notice of the PE in the number. The answer's number is 1 unless that has ended.
    Notice,
}

pub(crate) struct Message {
    pub tag: Tag,
    pub number: u64,
    pub body: Vec<u8>,
    pub fd: Option<OwnedFd>,
}

pub(crate) fn send(
    stream: &UnixStream,
    tag: Tag,
    number: u64,
    body: &[u8],
    mut fd: Option<BorrowedFd<'_>>,
) -> io::Result<()> {
    let header = [tag as u64, number, body.len() as u64].map(u64::to_le_bytes);
    let mut unsent = &mut [IoSlice::new(header.as_flattened()), IoSlice::new(body)][..];
    while !unsent.is_empty() {
        let sent = send_some(stream, unsent, fd.take())?;
        IoSlice::advance_slices(&mut unsent, sent);
    }
    Ok(())
}

pub(crate) fn receive(mut stream: &UnixStream) -> io::Result<Message> {
    let mut header = [[0; WORD]; 3];
    let (received, fd) = receive_some(stream, header.as_flattened_mut())?;
    stream.read_exact(&mut header.as_flattened_mut()[received..HEADER])?;
    let [tag, number, len] = header.map(u64::from_le_bytes);
    let tag = *TAGS.get(tag as usize).ok_or(io::ErrorKind::InvalidData)?;
    let mut body = Vec::new();
    if stream.take(len).read_to_end(&mut body)? as u64 != len {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(Message { tag, number, body, fd })
}

/// Sends without raising `SIGPIPE`, which would kill a C program before it could name the cause.
pub(crate) fn send_some(
    socket: impl AsFd,
    bytes: &[IoSlice<'_>],
    fd: Option<BorrowedFd<'_>>,
) -> Result<usize, Errno> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if fd.is_some() {
        control.push(SendAncillaryMessage::ScmRights(fd.as_slice()));
    }
    retry_on_intr(|| sendmsg(&socket, bytes, &mut control, SendFlags::NOSIGNAL))
}

pub(crate) fn receive_some(
    socket: impl AsFd,
    bytes: &mut [u8],
) -> Result<(usize, Option<OwnedFd>), Errno> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut slices = [IoSliceMut::new(bytes)];
    let received =
        retry_on_intr(|| recvmsg(&socket, &mut slices, &mut control, RecvFlags::CMSG_CLOEXEC))?;
    let fd = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
        _ => None,
    });
    Ok((received.bytes, fd))
}

/// Joins `parts`, each after its length.
pub(crate) fn pack<'a>(parts: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut packed = Vec::new();
    for part in parts {
        packed.extend((part.len() as u64).to_le_bytes());
        packed.extend(part);
    }
    packed
}

pub(crate) fn unpack(mut packed: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut parts = Vec::new();
    while !packed.is_empty() {
        let (len, rest) = packed.split_first_chunk()?;
        let (part, rest) = rest.split_at_checked(u64::from_le_bytes(*len) as usize)?;
        parts.push(part.to_vec());
        packed = rest;
    }
    Some(parts)
}
