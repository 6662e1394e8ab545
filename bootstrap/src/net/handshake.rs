//! Both ends of a new link prove that they know the job's secret, without sending it.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::io::Errno;

use super::id::{Nonce, Secret};
use super::link::{self, Address, Link, SHORT};
use super::message::Message;
use super::process::Socket;
use crate::random;

/// The registrar's name in proofs. A PE's is its rank.
pub(super) const REGISTRAR: u32 = u32::MAX;

const MAX_VISITORS: usize = 128;
/// When the porch is full, a visitor that has had this long makes room for the next.
const GRACE: Duration = Duration::from_millis(100);
/// How often a caller that was sent away tries again.
const ATTEMPTS: u32 = 30;
const CANCEL_CHECK_PERIOD: Duration = Duration::from_millis(10);

/// What the proofs of one handshake sign. It names the listener, so that a proof cannot be passed
/// on to another.
struct Transcript {
    listener: u32,
    nonces: [Nonce; 2],
}

impl Transcript {
    fn of(&self, speaker: &str) -> Vec<u8> {
        [speaker.as_bytes(), &self.listener.to_le_bytes(), self.nonces.as_flattened()].concat()
    }
}

fn nonce() -> io::Result<Nonce> {
    random().map_err(io::Error::other)
}

/// A call to a listener.
pub(super) struct Call<'a> {
    pub address: Address,
    pub listener: u32,
    pub secret: Secret,
    pub is_cancelled: &'a dyn Fn() -> bool,
}

impl Call<'_> {
    /// The link, and the answer to `request`. A listener that lacks the secret is
    /// `PermissionDenied`, and cancellation is `TimedOut`.
    pub fn make(&self, request: &Message) -> io::Result<(Link, Message)> {
        use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof, WouldBlock};
        let mut attempts = 1;
        loop {
            let outcome = self.attempt(request);
            let kind = outcome.as_ref().err().map(io::Error::kind);
            let was_sent_away =
                matches!(kind, Some(UnexpectedEof | ConnectionReset | BrokenPipe | WouldBlock));
            if !was_sent_away || attempts == ATTEMPTS || (self.is_cancelled)() {
                return outcome;
            }
            thread::sleep(Duration::from_millis(attempts.into()));
            attempts += 1;
        }
    }

    fn attempt(&self, request: &Message) -> io::Result<(Link, Message)> {
        let mut link = Link::connect(self.address)?;
        let ours = nonce()?;
        link.send(&Message::Hello { nonce: ours });
        let (nonce, proof) = match self.answer(&mut link) {
            Ok(Message::Challenge { nonce, proof }) => (nonce, proof),
            Err(error) if error.kind() != ErrorKind::InvalidData => return Err(error),
            _ => return Err(ErrorKind::PermissionDenied.into()),
        };
        let transcript = Transcript { listener: self.listener, nonces: [ours, nonce] };
        if !self.secret.has_signed(&transcript.of("listener"), &proof) {
            return Err(ErrorKind::PermissionDenied.into());
        }
        link.send(&Message::Proof { proof: self.secret.sign(&transcript.of("caller")) });
        link.send(request);
        // The listener has proved itself, so it may say more than a stranger.
        let answer = self.answer_within(&mut link, link::LONG)?;
        Ok((link, answer))
    }

    pub fn answer(&self, link: &mut Link) -> io::Result<Message> {
        self.answer_within(link, SHORT)
    }

    fn answer_within(&self, link: &mut Link, limit: usize) -> io::Result<Message> {
        loop {
            if let Some(message) = link.receive(limit)? {
                return Ok(message);
            }
            if (self.is_cancelled)() {
                return Err(ErrorKind::TimedOut.into());
            }
            link::wait([link.interest()], [Some(CANCEL_CHECK_PERIOD)]);
        }
    }
}

enum Stage {
    New,
    Challenged(Transcript),
    Proved,
}

struct Visitor {
    link: Link,
    stage: Stage,
    since: Instant,
}

/// Listeners, and the callers that have yet to prove themselves. None of them can hold up another.
pub(super) struct Porch {
    pub listeners: Vec<Socket>,
    name: u32,
    secret: Secret,
    visitors: VecDeque<Visitor>,
    is_full: bool,
}

impl Porch {
    pub fn new(listeners: Vec<Socket>, name: u32, secret: Secret) -> Self {
        Self { listeners, name, secret, visitors: VecDeque::new(), is_full: false }
    }

    pub fn close(&mut self) {
        self.listeners.clear();
        self.visitors.clear();
    }

    /// The callers that have now proved themselves, with their requests.
    pub fn admit(&mut self) -> Vec<(Link, Message)> {
        self.accept();
        let mut admitted = Vec::new();
        for mut visitor in std::mem::take(&mut self.visitors) {
            match self.question(&mut visitor) {
                Ok(Some(request)) => admitted.push((visitor.link, request)),
                Ok(None) => {
                    self.visitors.push_back(visitor);
                    continue;
                }
                Err(_) => {}
            }
            self.is_full = false;
        }
        admitted
    }

    fn accept(&mut self) {
        self.is_full = false;
        for listener in &self.listeners {
            for _ in 0..MAX_VISITORS {
                let is_full = self.visitors.len() >= MAX_VISITORS;
                let is_stale = |visitor: &mut Visitor| visitor.since.elapsed() >= GRACE;
                if is_full && !self.visitors.front_mut().is_some_and(is_stale) {
                    self.is_full = true;
                    break;
                }
                match Link::accept(listener) {
                    Ok(link) => {
                        self.visitors.pop_front_if(|_| is_full);
                        let (stage, since) = (Stage::New, Instant::now());
                        self.visitors.push_back(Visitor { link, stage, since });
                    }
                    Err(Errno::AGAIN) => break,
                    // Most likely the process has run out of descriptors.
                    Err(_) if self.visitors.pop_front_if(is_stale).is_some() => {}
                    Err(_) => {
                        self.is_full = true;
                        break;
                    }
                }
            }
        }
    }

    fn question(&self, visitor: &mut Visitor) -> io::Result<Option<Message>> {
        while let Some(message) = visitor.link.receive(SHORT)? {
            visitor.stage = match (&visitor.stage, message) {
                (Stage::New, Message::Hello { nonce: theirs }) => {
                    let nonce = nonce()?;
                    let transcript = Transcript { listener: self.name, nonces: [theirs, nonce] };
                    let proof = self.secret.sign(&transcript.of("listener"));
                    visitor.link.send(&Message::Challenge { nonce, proof });
                    Stage::Challenged(transcript)
                }
                (Stage::Challenged(transcript), Message::Proof { proof })
                    if self.secret.has_signed(&transcript.of("caller"), &proof) =>
                {
                    Stage::Proved
                }
                (Stage::Proved, request) => return Ok(Some(request)),
                _ => return Err(ErrorKind::PermissionDenied.into()),
            };
        }
        Ok(None)
    }

    pub fn interests(&self) -> impl Iterator<Item = (BorrowedFd<'_>, PollFlags)> {
        let listeners = self.listeners.iter().filter(|_| !self.is_full);
        let listeners = listeners.map(|listener| (listener.as_fd(), PollFlags::IN));
        listeners.chain(self.visitors.iter().map(|visitor| visitor.link.interest()))
    }

    /// How soon [`Porch::admit`] is due even if no socket is ready.
    pub fn due_in(&self) -> Option<Duration> {
        self.is_full.then_some(GRACE / 4)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{Ipv4Addr, TcpStream};

    use super::super::codec::Wire;
    use super::super::id::Contents;
    use super::super::message::Contact;
    use super::super::registrar;
    use super::*;
    use crate::{Options, join};

    fn job() -> Contents {
        let secret = Secret::random().unwrap();
        Contents { secret, address: registrar::start(Ipv4Addr::LOCALHOST.into(), secret).unwrap() }
    }

    fn join_alone(job: &Contents) -> Result<usize, String> {
        let options = Options { timeout: Some(Duration::from_secs(60)), ..Options::default() };
        join(&job.seal(), 0, 1, &options).map(|link| link.size()).map_err(|error| error.to_string())
    }

    #[test]
    fn a_listener_with_another_secret_is_refused() {
        let job = job();
        let other = Contents { secret: Secret::random().unwrap(), address: job.address };
        assert!(join_alone(&other).unwrap_err().contains("does not know the ID's secret"));
        assert_eq!(join_alone(&job), Ok(1));
    }

    #[test]
    fn a_caller_without_the_secret_is_not_heard() {
        let job = job();
        for echoes in [false, true] {
            let mut stream = TcpStream::connect(job.address).unwrap();
            stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
            stream.write_all(&Message::Hello { nonce: [0; 16] }.encode().encode()).unwrap();
            let mut challenge = [0; 4 + 1 + 16 + 32];
            stream.read_exact(&mut challenge).unwrap();
            let proof = if echoes { *challenge.last_chunk().unwrap() } else { [0; 32] };
            let contact =
                Contact { pe: 0, node: [0; 16], unix_name: [0; 16], address: job.address };
            let said =
                [Message::Proof { proof }, Message::Register { contact, size: 2, timeout_ms: 0 }];
            stream.write_all(&said.map(|message| message.encode().encode()).concat()).unwrap();
            assert_eq!(stream.read(&mut challenge).unwrap(), 0);
        }
        assert_eq!(join_alone(&job), Ok(1));
    }

    #[test]
    fn silent_and_garbled_callers_do_not_hold_up_the_job() {
        let (job, mut random) = (job(), fastrand::Rng::with_seed(6));
        let strays = (0..MAX_VISITORS * 3).map(|index| {
            let mut stream = TcpStream::connect(job.address).unwrap();
            let noise: Vec<_> = (0..random.usize(..40)).map(|_| random.u8(..)).collect();
            let bytes = match index % 6 {
                0 => noise,
                1 => noise.encode(),
                2 => u32::MAX.encode(),
                3 => Message::Hello { nonce: [0; 16] }.encode().encode(),
                _ => Vec::new(),
            };
            stream.write_all(&bytes).unwrap();
            stream
        });
        let _strays: Vec<_> = strays.collect();
        assert_eq!(join_alone(&job), Ok(1));
    }
}
