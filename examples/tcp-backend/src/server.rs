//! The threads that answer requests.

use std::fs::File;
use std::io::{self, ErrorKind::InvalidData, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use oxshmem::backend::{OwnWindow, Update};

use crate::{ATOMIC, GET, PIECE, PUT, Request};

pub struct Server {
    pub address: SocketAddr,
    /// What a caller must send first. Only the job's PEs learn it. The listener ends with it.
    pub ticket: Arc<[u8; 16]>,
}

impl Server {
    pub fn start(interface: IpAddr, window: OwnWindow) -> io::Result<Self> {
        let (listener, mut ticket) = (TcpListener::bind((interface, 0))?, [0; 16]);
        File::open("/dev/urandom")?.read_exact(&mut ticket)?;
        let server = Self { address: listener.local_addr()?, ticket: ticket.into() };
        let ticket = Arc::downgrade(&server.ticket);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let Some(&ticket) = ticket.upgrade().as_deref() else { return };
                let window = window.clone();
                thread::spawn(move || serve(stream, ticket, &window));
            }
        });
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.ticket = Arc::default();
        _ = TcpStream::connect(self.address);
    }
}

/// Answers until the caller hangs up or sends what it should not.
fn serve(mut stream: TcpStream, ticket: [u8; 16], window: &OwnWindow) -> io::Result<()> {
    let (mut shown, mut request, mut buffer) = ([0; 16], Request::default(), vec![0; PIECE]);
    stream.set_nodelay(true)?;
    stream.read_exact(&mut shown)?;
    (shown == ticket).then_some(()).ok_or(InvalidData)?;
    loop {
        stream.read_exact(bytemuck::bytes_of_mut(&mut request))?;
        let [kind, offset, rest @ ..] = request;
        let (offset, data) = (offset as usize, buffer.get_mut(..rest[0] as usize));
        let answer = match (kind, data, Update::decode(rest)) {
            (GET, Some(data), _) => window.read(offset, data).map(|()| data.to_vec()),
            (PUT, Some(data), _) => {
                stream.read_exact(data)?;
                // SAFETY: only the job's PEs have the ticket.
                unsafe { window.write(offset, data) }.map(|()| vec![0])
            }
            (ATOMIC, _, Some(update)) => {
                // SAFETY: as for a put.
                unsafe { window.update(offset, update) }.map(|old| old.to_ne_bytes().into())
            }
            _ => None,
        };
        stream.write_all(&answer.ok_or(InvalidData)?)?;
    }
}
