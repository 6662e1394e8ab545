//! The datagram socket through which a program hands the hub one end of a private stream.
//!
//! PEs inherit a descriptor for it, which also works from another network namespace. It has an
//! abstract name too, because wrappers such as Python's `subprocess` close inherited descriptors.
//! Any local process can see that name, so a knock carries a secret from the PE's environment.

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixStream};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::rand::{GetRandomFlags, getrandom};

use crate::{Error, wire};

/// All that a PE needs to find the door.
pub(crate) struct Address {
    fd: RawFd,
    inode: u64,
    name: u128,
    secret: u128,
}

impl Address {
    pub fn encode(&self) -> String {
        let Self { fd, inode, name, secret } = self;
        format!("{:x}:{fd:x}:{inode:x}:{name:x}:{secret:x}", wire::VERSION)
    }

    pub fn decode(text: &str) -> Result<Self, Error> {
        let fields = text.split(':').map(|field| u128::from_str_radix(field, 16).ok());
        match fields.collect::<Option<Vec<_>>>().unwrap_or_default()[..] {
            [version, _, ..] if version != wire::VERSION.into() => {
                Err(Error::LauncherVersion { ours: wire::VERSION, theirs: version as u32 })
            }
            [_, fd, inode, name, secret] => match (fd.try_into(), inode.try_into()) {
                (Ok(fd), Ok(inode)) => Ok(Self { fd, inode, name, secret }),
                _ => Err(Error::BadEnvironment),
            },
            _ => Err(Error::BadEnvironment),
        }
    }

    /// Asks for the seat of `pe`. The answer comes on the stream.
    pub fn knock(&self, pe: usize) -> io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        let knock = [self.secret, pe as u128].map(u128::to_le_bytes);
        let knock = [IoSlice::new(knock.as_flattened())];
        let inherited = std::fs::metadata(format!("/proc/self/fd/{}", self.fd));
        if inherited.is_ok_and(|socket| socket.ino() == self.inode) {
            // SAFETY: the descriptor is open, and is the launcher's, which nothing here closes.
            let inherited = unsafe { BorrowedFd::borrow_raw(self.fd) };
            wire::send_some(inherited, &knock, Some(theirs.as_fd()))?;
        } else {
            wire::send_some(connect(self.name)?, &knock, Some(theirs.as_fd()))?;
        }
        Ok(ours)
    }
}

pub(crate) struct Door {
    inside: UnixDatagram,
    /// Stays open across `exec`, for every PE to inherit.
    _outside: UnixDatagram,
    pub address: Address,
}

impl Door {
    pub fn open() -> io::Result<Self> {
        let mut random = [[0; 16]; 2];
        getrandom(random.as_flattened_mut(), GetRandomFlags::empty())?;
        let [name, secret] = random.map(u128::from_le_bytes);
        let inside = UnixDatagram::bind_addr(&socket_address(name)?)?;
        let outside = connect(name)?;
        fcntl_setfd(&outside, FdFlags::empty())?;
        let inode = rustix::fs::fstat(&outside)?.st_ino;
        let address = Address { fd: outside.as_raw_fd(), inode, name, secret };
        Ok(Self { inside, _outside: outside, address })
    }

    /// Waits for a knock that knows the secret, and returns the seat it asks for and its stream.
    pub fn next_visitor(&self) -> io::Result<(usize, UnixStream)> {
        loop {
            let mut knock = [[0; 16]; 2];
            let (_, stream) = wire::receive_some(&self.inside, knock.as_flattened_mut())?;
            let [secret, pe] = knock.map(u128::from_le_bytes);
            if let Some(stream) = stream.filter(|_| secret == self.address.secret) {
                return Ok((pe as usize, stream.into()));
            }
        }
    }
}

fn socket_address(name: u128) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("oxshmem-{name:x}"))
}

fn connect(name: u128) -> io::Result<UnixDatagram> {
    let socket = UnixDatagram::unbound()?;
    socket.connect_addr(&socket_address(name)?)?;
    Ok(socket)
}
