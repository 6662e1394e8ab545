//! A backend on TCP sockets. Each operation is a request and its answer, so nothing is ever under
//! way, and a quiet has nothing to do.

mod server;

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::Mutex;

use oxshmem::backend::*;
use oxshmem::{Cause, Error, Fault};
use server::Server;

/// The kind and the offset. Then the number of bytes, or an [`Update`].
type Request = [u64; 5];
const PUT: u64 = 0;
const GET: u64 = 1;
const ATOMIC: u64 = 2;
/// The most bytes in one request.
const PIECE: usize = 1 << 16;

/// One PE's connections to all PEs.
pub struct Tcp {
    peers: Vec<Mutex<TcpStream>>,
    site: Site,
    _server: Server,
}

impl Tcp {
    /// Listens, and connects to every PE. Collective.
    pub fn connect(site: Site) -> oxshmem::Result<Self> {
        let failed = |error: io::Error| Error::Backend(error.into());
        let interface = site.bootstrap.interface_address();
        let server = Server::start(interface, site.window.clone()).map_err(failed)?;
        let card = [&server.ticket[..], server.address.to_string().as_bytes()].concat();
        let cards = site.bootstrap.all_gather(&card)?;
        let dial = |card: &Vec<u8>| {
            let (ticket, address) = card.split_at(server.ticket.len());
            let mut stream = TcpStream::connect(&*String::from_utf8_lossy(address))?;
            stream.set_nodelay(true)?;
            stream.write_all(ticket).map(|()| Mutex::new(stream))
        };
        let peers = cards.iter().map(dial).collect::<io::Result<_>>().map_err(failed)?;
        Ok(Self { peers, site, _server: server })
    }

    fn ask(&self, pe: u32, request: Request, data: &[u8], answer: &mut [u8]) -> Result<(), Fault> {
        let mut stream = self.peers[pe as usize].lock().expect("no holder panics");
        let sent = stream.write_all(&[bytemuck::bytes_of(&request), data].concat());
        sent.and_then(|()| stream.read_exact(answer)).map_err(|error| {
            let fault = Fault::new(Cause::Unreachable, pe, error.raw_os_error().unwrap_or(0));
            // Ends the other PEs' waits too.
            self.site.watch.board().abort(fault)
        })
    }
}

impl Backend for Tcp {
    fn finish(&self) -> oxshmem::Result<()> {
        // A PE may still need this one's answer to its last letter.
        Ok(self.site.bootstrap.all_gather(&[]).map(drop)?)
    }
}

// SAFETY: each operation is complete at its target when it returns, and a thread of the target
// applies it, whatever the program there does.
unsafe impl Transport for Tcp {
    fn local(&self, address: Sym<u8>) -> *mut u8 {
        self.site.window.start().wrapping_add(address.offset())
    }

    unsafe fn put(
        &self,
        _: impl Group,
        dest: Sym<u8>,
        source: *const u8,
        bytes: usize,
        pe: u32,
        _: Completion,
    ) -> Result<(), Fault> {
        (0..bytes).step_by(PIECE).try_for_each(|done| {
            let mut piece = vec![0; PIECE.min(bytes - done)];
            // SAFETY: the caller's promise. Peers may write the source, so it is never borrowed.
            unsafe { copy(Thread, piece.as_mut_ptr(), source.add(done), piece.len()) };
            let request = [PUT, dest.add(done).offset() as u64, piece.len() as u64, 0, 0];
            self.ask(pe, request, &piece, &mut [0])
        })
    }

    unsafe fn get(
        &self,
        _: impl Group,
        dest: *mut u8,
        source: Sym<u8>,
        bytes: usize,
        pe: u32,
        _: Completion,
    ) -> Result<(), Fault> {
        (0..bytes).step_by(PIECE).try_for_each(|done| {
            let mut piece = vec![0; PIECE.min(bytes - done)];
            let request = [GET, source.add(done).offset() as u64, piece.len() as u64, 0, 0];
            self.ask(pe, request, &[], &mut piece)?;
            // SAFETY: the caller's promise.
            unsafe { copy(Thread, dest.add(done), piece.as_ptr(), piece.len()) };
            Ok(())
        })
    }

    unsafe fn atomic<W: Atomic>(&self, word: Sym<W>, op: AtomicOp<W>, pe: u32) -> Result<W, Fault> {
        let ([what, value, expected], mut earlier) = (Update::new(op).encode(), [0; 8]);
        self.ask(pe, [ATOMIC, word.offset() as u64, what, value, expected], &[], &mut earlier)?;
        Ok(W::from_low_bits(u64::from_ne_bytes(earlier)))
    }

    fn quiet(&self) -> Result<(), Fault> {
        Ok(())
    }
}
