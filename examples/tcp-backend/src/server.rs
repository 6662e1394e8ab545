//! The threads that answer requests.

use std::fs::File;
use std::io::{self, ErrorKind::InvalidData, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{Ordering::SeqCst, fence};
use std::thread;

use oxshmem::backend::{Atomic, AtomicOp, OwnWindow, Thread, copy};

use crate::{ADD, AND, COMPARE_SWAP, FETCH, GET, OR, PIECE, PUT, Request, SWAP, XOR};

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
        let [kind, offset, bytes, ..] = request;
        let place = window.at(offset as usize, bytes as usize).ok_or(InvalidData)?;
        let data = buffer.get_mut(..bytes as usize).ok_or(InvalidData)?;
        // What earlier requests stored is visible before what this one stores.
        fence(SeqCst);
        // SAFETY: `place` and `data` have that many bytes.
        unsafe {
            match (kind, bytes) {
                (PUT, _) => {
                    stream.read_exact(data)?;
                    copy(Thread, place, data.as_ptr(), data.len());
                    // The put is visible before its sender learns that it is complete.
                    fence(SeqCst);
                    stream.write_all(&[0])?;
                }
                (GET, _) => {
                    copy(Thread, data.as_mut_ptr(), place, data.len());
                    stream.write_all(data)?;
                }
                (_, 4) => stream.write_all(&apply::<u32>(place.cast(), request)?)?,
                (_, 8) => stream.write_all(&apply::<u64>(place.cast(), request)?)?,
                _ => return Err(InvalidData.into()),
            }
        }
    }
}

/// # Safety
/// `word` lies in the window.
unsafe fn apply<W: Atomic>(
    word: *mut W,
    [kind, _, _, value, expected]: Request,
) -> io::Result<[u8; 8]> {
    let op = match kind {
        _ if !word.is_aligned() => return Err(InvalidData.into()),
        FETCH => AtomicOp::Fetch,
        SWAP => AtomicOp::Swap(value),
        COMPARE_SWAP => AtomicOp::CompareSwap { expected, new: value },
        ADD => AtomicOp::Add(value),
        AND => AtomicOp::And(value),
        OR => AtomicOp::Or(value),
        XOR => AtomicOp::Xor(value),
        _ => return Err(InvalidData.into()),
    };
    // SAFETY: the caller's promise, and the word is aligned.
    Ok(unsafe { W::apply(word, op.map(W::truncate)) }.into().to_ne_bytes())
}
