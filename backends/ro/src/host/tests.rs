//! The parser and the queue against hostile bytes, and the queue against a peer that never answers.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use oxshmem_core::{AtomicOp, Cause};

use super::queue::Queue;
use crate::message::{Header, Place, Record, Update};
use crate::{Event, Limits, Lost, Network, Space};

const SEGMENTS: [Range<u64>; 3] = [64..512, 512..1024, 2048..4096];

/// Hands over what a test puts in, and counts what is sent.
#[derive(Clone, Default)]
struct Wire {
    arriving: Arc<Mutex<Vec<Vec<u8>>>>,
    sent_bytes: Arc<AtomicUsize>,
    accesses: Arc<AtomicUsize>,
}

// SAFETY: it has no transfers.
unsafe impl Network for Wire {
    fn limits(&self) -> Limits {
        Limits { message_bytes: 1024, transfer_from: usize::MAX }
    }

    fn send(&mut self, _: u32, message: &[u8]) -> Result<bool, Lost> {
        assert!(message.len() <= self.limits().message_bytes);
        self.sent_bytes.fetch_add(message.len(), Relaxed);
        Ok(true)
    }

    fn poll(&mut self, report: &mut dyn FnMut(Event<'_>)) -> Result<(), Lost> {
        self.arriving.lock().unwrap().drain(..).for_each(|it| report(Event::Message(&it)));
        Ok(())
    }
}

impl Wire {
    fn access(&self, offset: usize, bytes: usize) {
        let is_inside = |(start, end)| start <= offset && offset + bytes <= end;
        assert!([(64, 1024), (2048, 4096)].into_iter().any(is_inside), "{bytes} at {offset}");
        self.accesses.fetch_add(1, Relaxed);
    }

    /// The queue of PE 0 of 3, with this as its network and its memory.
    fn queue(&self, key: u8) -> Queue {
        let mut queue = Queue::new(Box::new(self.clone()), 0, 3, [key; 16]);
        queue.spaces.add(Box::new(self.clone()));
        SEGMENTS.into_iter().for_each(|segment| queue.spaces.add_segment(0, segment));
        queue
    }

    fn deliver(&self, queue: &mut Queue, message: Vec<u8>) {
        self.arriving.lock().unwrap().push(message);
        queue.poll();
    }
}

impl Space for Wire {
    unsafe fn read(&mut self, offset: usize, to: &mut [u8]) {
        self.access(offset, to.len());
    }

    unsafe fn write(&mut self, offset: usize, from: &[u8]) {
        self.access(offset, from.len());
    }

    unsafe fn atomic(&mut self, offset: usize, update: Update) -> u64 {
        assert!(offset.is_multiple_of(update.bytes()));
        self.access(offset, update.bytes());
        0
    }

    fn direct(&self) -> Option<*mut u8> {
        None
    }
}

fn any_record(rng: &mut Rng) -> Record<usize> {
    let edge = rng.choice([0, 64, 512, 512, 1024, 2048, 3000, 3000, 4096, u64::MAX]).unwrap();
    let offset = edge.wrapping_add_signed(4 * rng.i64(-4..4) + i64::from(rng.u8(..8) == 0));
    let place = Place { space: if rng.u8(..16) == 0 { rng.u8(..) } else { 0 }, offset };
    let (a, b) = (rng.u64(..), rng.u64(..));
    let swap = AtomicOp::CompareSwap { expected: a, new: b };
    let ops = [AtomicOp::Swap, AtomicOp::Add, AtomicOp::And, AtomicOp::Or, AtomicOp::Xor];
    let op = rng.choice([&ops.map(|op| op(a))[..], &[AtomicOp::Fetch, swap]].concat()).unwrap();
    let update = Update { op, is_wide: rng.bool() };
    match rng.u8(..12) {
        0..3 => Record::Put(place, rng.usize(..40)),
        3..5 => Record::Get(place, rng.choice([0, 8, 33, 976, 977, a, u64::MAX]).unwrap()),
        5..7 => Record::Post(place, update),
        7..9 => Record::Fetch(place, update),
        9 => Record::Answer(rng.usize(..20)),
        10 => Record::Locate(place),
        _ => Record::Located(place, a, rng.bool().then_some([b, a])),
    }
}

fn encode(record: Record<usize>) -> Vec<u8> {
    let mut bytes = vec![0; record.bytes()];
    let data = record.encode(&mut bytes);
    if let Record::Put(..) | Record::Answer(_) = record {
        data.fill(0xab);
    }
    bytes
}

/// The first message from PE 1, as `signer` would prove it.
fn message(signer: &Queue, body: &[u8]) -> Vec<u8> {
    let header =
        Header { proof: 0, from: 1, wants_receipt: true, is_last: false, number: 1, receipt: 0 };
    let proof = signer.proof(header, 0, header.encode().len() + body.len());
    [&Header { proof, ..header }.encode(), body].concat()
}

#[test]
fn a_put_has_these_bytes() {
    let bytes = encode(Record::Put(Place { space: 2, offset: 0x0304 }, 3));
    let words =
        [[1, 2, 0, 0, 3, 0, 0, 0], [4, 3, 0, 0, 0, 0, 0, 0], [0xab, 0xab, 0xab, 0, 0, 0, 0, 0]];
    assert_eq!(bytes, words.as_flattened());
}

#[test]
fn records_survive_encoding_and_no_prefix_passes_for_one() {
    let mut rng = Rng::with_seed(1);
    for record in std::iter::repeat_with(|| any_record(&mut rng)).take(2000) {
        let bytes = encode(record);
        let (decoded, rest) = Record::decode(&bytes).unwrap();
        let decoded = match decoded {
            Record::Put(place, data) => Record::Put(place, data.len()),
            Record::Answer(data) => Record::Answer(data.len()),
            Record::Get(place, bytes) => Record::Get(place, bytes),
            Record::Post(place, update) => Record::Post(place, update),
            Record::Fetch(place, update) => Record::Fetch(place, update),
            Record::Locate(place) => Record::Locate(place),
            Record::Located(place, bytes, key) => Record::Located(place, bytes, key),
        };
        assert_eq!((decoded, rest), (record, &[][..]));
        assert!((0..bytes.len()).all(|len| Record::decode(&bytes[..len]).is_none()));
    }
}

#[test]
fn no_request_from_the_job_reaches_outside_the_segments() {
    let (mut rng, wire, mut refusals) = (Rng::with_seed(2), Wire::default(), 0);
    for _ in 0..50_000 {
        let mut body: Vec<_> =
            (0..rng.u8(1..4)).flat_map(|_| encode(any_record(&mut rng))).collect();
        for _ in 0..rng.u8(..3) {
            let at = rng.usize(..body.len());
            body[at] = rng.choice([0, 1, 4, 8, 0xff, body[at] ^ 0x10]).unwrap();
        }
        body.truncate(body.len() - if rng.u8(..8) == 0 { rng.usize(..16) } else { 0 });
        let mut queue = wire.queue(7);
        let message = message(&queue, &body);
        wire.deliver(&mut queue, message);
        // A message is either applied in full, or refused by its sender's name.
        match queue.fault {
            Some(fault) => assert_eq!((fault.cause(), fault.pe()), (Cause::Refused, 1)),
            None => assert_eq!(queue.peer(1).applied, 1),
        }
        refusals += usize::from(queue.fault.is_some());
    }
    assert!(wire.accesses.load(Relaxed) > 5000 && (5000..49_000).contains(&refusals));
}

#[test]
fn messages_without_the_secret_leave_no_trace() {
    let (mut rng, wire) = (Rng::with_seed(3), Wire::default());
    let (mut queue, put) = (wire.queue(7), encode(Record::Put(Place { space: 0, offset: 64 }, 8)));
    let genuine = message(&queue, &put);
    wire.deliver(&mut queue, message(&wire.queue(8), &put));
    wire.deliver(&mut queue, [&genuine[..], &put].concat());
    for bit in 0..8 * crate::message::HEADER_BYTES {
        let mut forged = genuine.clone();
        forged[bit / 8] ^= 1 << (bit % 8);
        wire.deliver(&mut queue, forged);
    }
    for len in (0..5000).map(|round| round % 100) {
        wire.deliver(&mut queue, std::iter::repeat_with(|| rng.u8(..3)).take(len).collect());
    }
    assert!(queue.fault.is_none() && queue.peers.iter().all(Option::is_none));
    assert_eq!((wire.accesses.load(Relaxed), wire.sent_bytes.load(Relaxed)), (0, 0));

    wire.deliver(&mut queue, genuine.clone());
    wire.deliver(&mut queue, genuine);
    assert_eq!(wire.accesses.load(Relaxed), 1, "the message counts, and its replay does not");
}

#[test]
fn a_peer_that_does_not_answer_stops_a_flood() {
    let wire = Wire::default();
    let (mut queue, place, word) = (wire.queue(7), Place { space: 0, offset: 64 }, [0; 8]);
    let mut put = |pe| {
        queue.poll();
        // SAFETY: a packed put copies its source at once.
        unsafe { queue.put(pe, place, word.as_ptr(), word.len()) }.is_some()
    };
    let taken = (0..100_000).filter(|_| put(1)).count();
    assert!((1000..2000).contains(&taken), "{taken}");
    assert!(wire.sent_bytes.load(Relaxed) < 40 << 10);
    assert!(put(2), "other peers have their own credit");
}
