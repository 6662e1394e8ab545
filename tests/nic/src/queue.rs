//! One queue pair: its doorbells, its requests and its completions.

use std::collections::{HashMap, VecDeque};

use oxshmem_arch::{Order, Word};

use crate::decode::{Buffer, Change, Entry, Expected, Request, Verb, require};
use crate::memory::{Registration, transfer};
use crate::{Access, Completion, Format, Memory, Status};

/// Where a queue pair's rings and doorbells are.
///
/// A doorbell is a word of memory that the NIC polls, so it would miss stores to one that several
/// queues share. Leave such a doorbell null. The NIC then goes by mlx5's record, bnxt's MSN table or
/// ionic's colour, and trusts that there is room for completions.
#[derive(Clone, Copy, Debug, Default)]
pub struct QueueLayout {
    /// The send ring.
    pub send: *const u8,
    /// Its size, without the MSN table.
    pub send_bytes: u32,
    /// The completion ring.
    pub completions: *mut u8,
    /// Its length.
    pub completion_entries: u32,
    /// The number of the completion queue, which bnxt's and ionic's doorbells name.
    pub completion_number: u32,
    /// The send queue's doorbell.
    pub doorbell: *const u64,
    /// The completion queue's doorbell, or mlx5's record of it.
    pub completion_doorbell: *mut u8,
    /// mlx5: the send counter of the doorbell record.
    pub record: *const u32,
    /// bnxt: the MSN table.
    pub msn_table: *const u64,
    /// bnxt: its length.
    pub msn_entries: u32,
    /// The number of entries that the queue has had, each with a completion that has been read.
    pub start: u64,
}

// SAFETY: whoever makes a queue vouches for the memory, which is only accessed as racing memory may be.
unsafe impl Send for QueueLayout {}

/// What a queue has done.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs)]
pub struct Traffic {
    pub requests: u64,
    pub inline_writes: u64,
    pub atomics: u64,
    pub completions: u64,
    pub longest_request: usize,
    /// The most requests that had been fetched and were not complete.
    pub most_under_way: usize,
}

struct Fetched {
    request: Request,
    entry: u64,
    failure: Option<Status>,
}

type Regions = HashMap<u32, Registration>;

pub(crate) struct Pair {
    format: Format,
    nic: u32,
    number: u32,
    layout: QueueLayout,
    peer: Option<u32>,
    mtu: u32,
    psn: u64,
    /// Positions in the send ring, in bytes that never wrap.
    announced: u64,
    fetched: u64,
    completed: u64,
    last_doorbell: u64,
    under_way: VecDeque<Fetched>,
    /// Positions in the completion ring.
    written: u64,
    acknowledged: u64,
    /// Whether all further requests are flushed.
    is_in_error: bool,
    is_broken: bool,
    stalled_until: u64,
    pub failure: Option<(u64, Status)>,
    pub is_held: bool,
    pub traffic: Traffic,
}

/// How far it is from `count` to the next one that leaves the remainder `wrapped`.
fn ahead(count: u64, wrapped: u64, period: u64) -> u64 {
    (wrapped % period + period - count % period) % period
}

/// The place that a bnxt doorbell names in two laps of a ring.
fn bnxt_place(doorbell: u64, kind: u64, number: u32, length: u64) -> Result<u64, String> {
    let (index, epoch) = (doorbell & 0xff_ffff, doorbell >> 24 & 0xff);
    let is_sound = doorbell >> 32 == kind << 28 | 1 << 26 | u64::from(number);
    require!(is_sound && index < length && epoch < 2, "a doorbell is {doorbell:#x}");
    Ok(epoch * length + index)
}

fn ionic_place(doorbell: u64, number: u32, length: u64) -> Result<u64, String> {
    let index = doorbell & 0xff_ffff;
    require!(doorbell >> 24 == number.into() && index < length, "a doorbell is {doorbell:#x}");
    Ok(index)
}

impl Pair {
    pub unsafe fn new(format: Format, nic: u32, number: u32, layout: QueueLayout) -> Self {
        let position = layout.start * Self::entry_bytes(format);
        let mut pair = Self {
            format,
            nic,
            number,
            layout,
            peer: None,
            mtu: 0,
            psn: 0,
            announced: position,
            fetched: position,
            completed: position,
            last_doorbell: 0,
            under_way: VecDeque::new(),
            written: layout.start,
            acknowledged: layout.start,
            is_in_error: false,
            is_broken: false,
            stalled_until: 0,
            failure: None,
            is_held: false,
            traffic: Traffic::default(),
        };
        let mut blank = vec![0; format.completion_bytes()];
        if format == Format::Mlx5 {
            blank[63] = 0xf0;
            if !layout.completion_doorbell.is_null() {
                let record = (layout.start as u32 & 0xff_ffff).to_be();
                // SAFETY: the caller's promise.
                unsafe { u32::store(layout.completion_doorbell.cast(), record, Order::Ordered) };
            }
        }
        let entries = u64::from(layout.completion_entries);
        (0..entries).for_each(|index| pair.store_completion(index, &blank));
        pair.written = layout.start.saturating_sub(entries);
        (pair.written..layout.start).for_each(|entry| pair.write_completion(entry, None));
        pair.traffic = Traffic::default();
        pair
    }

    fn entry_bytes(format: Format) -> u64 {
        if format == Format::Bnxt { 48 } else { 64 }
    }

    pub fn connect(&mut self, peer: u32, mtu: u32, first_psn: u32) {
        (self.peer, self.mtu, self.psn) = (Some(peer), mtu, first_psn.into());
    }

    /// Does a little, and says whether it did. After a violation the queue does nothing more.
    pub fn step(
        &mut self,
        regions: &Regions,
        homes: &HashMap<u32, u32>,
        rests: u64,
        rng: &mut fastrand::Rng,
    ) -> Result<bool, String> {
        if self.is_broken || rests < self.stalled_until {
            return Ok(false);
        }
        let target = self.peer.and_then(|peer| homes.get(&peer).copied());
        let mut work = || {
            self.hear_doorbell()?;
            let can_complete = !self.under_way.is_empty() && !self.is_held;
            if self.fetched == self.announced && !can_complete {
                return Ok(false);
            }
            match rng.u8(..16) {
                0 => self.stalled_until = rests + rng.u64(1..4),
                1..10 if self.fetched < self.announced => self.fetch(regions, target)?,
                _ if can_complete => self.complete(regions, target)?,
                _ => {}
            }
            Ok(true)
        };
        let outcome = work();
        if outcome.is_err() {
            self.is_broken = true;
            // Callers then end at once, and not at their time limit.
            self.write_completion(
                self.completed / Self::entry_bytes(self.format),
                Some(Status::LocalOperation),
            );
        }
        outcome
    }

    fn expected(&self) -> Expected {
        Expected {
            queue: self.number,
            position: self.fetched,
            ring_bytes: self.layout.send_bytes.into(),
        }
    }

    fn next_entry(&self) -> Entry {
        let mut entry = Entry([0; 128]);
        for (word, offset) in entry.0.as_chunks_mut().0.iter_mut().zip((self.fetched..).step_by(8))
        {
            let offset = (offset % u64::from(self.layout.send_bytes)) as usize;
            // SAFETY: the word lies in the ring.
            *word = unsafe { u64::load(self.layout.send.add(offset).cast(), Order::Ordered) }
                .to_ne_bytes();
        }
        entry
    }

    /// bnxt's row for the next entry: its slot, its first packet, and the packet after its last.
    fn next_row(&self) -> [u64; 3] {
        let index = self.fetched / 48 % u64::from(self.layout.msn_entries);
        // SAFETY: the row lies in the table.
        let row = unsafe { u64::load(self.layout.msn_table.add(index as usize), Order::Ordered) };
        [row >> 48, row & 0xff_ffff, row >> 24 & 0xff_ffff]
    }

    /// How many bytes mlx5's record has beyond those announced.
    fn recorded(&self) -> u64 {
        // SAFETY: the queue has a record.
        let record = u32::from_be(unsafe { u32::load(self.layout.record, Order::Ordered) });
        64 * ahead(self.announced / 64, record.into(), 1 << 16)
    }

    fn hear_doorbell(&mut self) -> Result<(), String> {
        let ring = u64::from(self.layout.send_bytes);
        if self.layout.doorbell.is_null() {
            self.announced += match self.format {
                Format::Mlx5 => self.recorded(),
                _ if self.announced > self.fetched => 0,
                Format::Bnxt => {
                    let [_, first, end] = self.next_row();
                    48 * u64::from(self.peer.is_some() && first == self.psn && end != first)
                }
                Format::Ionic => 64 * u64::from(self.next_entry().has_colour(&self.expected())),
            };
        } else {
            // SAFETY: the queue has a doorbell.
            let doorbell = unsafe { u64::load(self.layout.doorbell, Order::Ordered) };
            if std::mem::replace(&mut self.last_doorbell, doorbell) == doorbell {
                return Ok(());
            }
            self.announced += match self.format {
                Format::Mlx5 => {
                    let header = u64::from_be(doorbell);
                    let bytes = 64 * ahead(self.announced / 64, (header >> 40) + 1, 1 << 16);
                    require!(header as u32 >> 8 == self.number, "the doorbell is {header:#x}");
                    require!(
                        (bytes..=ring).contains(&self.recorded()),
                        "the record lags the doorbell"
                    );
                    bytes
                }
                Format::Bnxt => ahead(
                    self.announced,
                    16 * bnxt_place(doorbell, 0, self.number, ring / 16)?,
                    2 * ring,
                ),
                Format::Ionic => {
                    ahead(self.announced, 64 * ionic_place(doorbell, self.number, ring / 64)?, ring)
                }
            };
        }
        require!(self.announced - self.completed <= ring, "more is announced than the ring holds");
        Ok(())
    }

    fn fetch(&mut self, regions: &Regions, target: Option<u32>) -> Result<(), String> {
        require!(self.peer.is_some(), "the queue is not connected");
        let request = self.next_entry().decode(self.format, &self.expected())?;
        require!(self.fetched + request.ring_bytes <= self.announced, "half an entry is announced");
        if self.format == Format::Bnxt {
            let slot = self.fetched % u64::from(self.layout.send_bytes) / 16;
            let end = (self.psn + request.bytes.div_ceil(self.mtu as usize) as u64) % (1 << 24);
            let (row, due) = (self.next_row(), [slot, self.psn, end]);
            require!(row == due, "the MSN table has {row:?} for {due:?}");
            self.psn = end;
        }
        let mut failure = match self.failure {
            _ if self.is_in_error => Some(Status::Flushed),
            Some((after, status)) if after == self.traffic.requests => Some(status),
            _ => None,
        };
        if let (None, Verb::Write(_) | Verb::Inline(_)) = (failure, &request.verb) {
            failure = self.execute(&request, regions, target).err();
        }
        self.is_in_error |= failure.is_some();

        let entry = self.fetched / Self::entry_bytes(self.format);
        self.fetched += request.ring_bytes;
        let traffic = &mut self.traffic;
        traffic.requests += 1;
        traffic.inline_writes += u64::from(matches!(request.verb, Verb::Inline(_)));
        traffic.atomics += u64::from(matches!(request.verb, Verb::Atomic(..)));
        traffic.longest_request = traffic.longest_request.max(request.bytes);
        self.under_way.push_back(Fetched { request, entry, failure });
        traffic.most_under_way = traffic.most_under_way.max(self.under_way.len());
        Ok(())
    }

    fn complete(&mut self, regions: &Regions, target: Option<u32>) -> Result<(), String> {
        let Some(Fetched { request, entry, mut failure }) = self.under_way.pop_front() else {
            return Ok(());
        };
        if let (None, Verb::Read(_) | Verb::Atomic(..)) = (failure, &request.verb) {
            failure = self.execute(&request, regions, target).err();
        }
        self.completed += request.ring_bytes;
        if failure.is_some() {
            self.is_in_error = true;
            self.under_way.iter_mut().for_each(|later| later.failure = Some(Status::Flushed));
        }
        if request.is_signalled || failure.is_some() {
            self.check_room()?;
            self.write_completion(entry, failure);
        }
        Ok(())
    }

    fn execute(
        &self,
        request: &Request,
        regions: &Regions,
        target: Option<u32>,
    ) -> Result<(), Status> {
        let reach = |key, nic, access, address| {
            regions.get(&key)?.reach(nic, access, address, request.bytes)
        };
        let local = |buffer: Buffer| {
            reach(buffer.key, self.nic, Access::Local, buffer.address)
                .ok_or(Status::LocalProtection)
        };
        let (target, Buffer { address, key }) =
            (target.ok_or(Status::RetriesExceeded)?, request.remote);
        let remote = reach(!key, target, Access::Remote, address).ok_or(Status::RemoteAccess)?;
        let read = |(memory, offset): (&dyn Memory, usize)| {
            let mut data = vec![0; request.bytes];
            memory.read(offset, &mut data);
            data
        };
        let ((memory, offset), data) = match request.verb {
            Verb::Nothing => return Ok(()),
            Verb::Inline(ref data) => (remote, data.clone()),
            Verb::Write(from) => (remote, read(local(from)?)),
            Verb::Read(to) => (local(to)?, read(remote)),
            Verb::Atomic(..) if !address.is_multiple_of(request.bytes as u64) => {
                return Err(Status::RemoteInvalidRequest);
            }
            Verb::Atomic(change, to) => (local(to)?, self.update(remote, request.bytes, change)),
        };
        memory.write(offset, &data);
        Ok(())
    }

    /// Returns the bytes of the result.
    fn update(
        &self,
        (memory, offset): (&dyn Memory, usize),
        bytes: usize,
        change: Change,
    ) -> Vec<u8> {
        if self.format != Format::Mlx5 {
            return memory.update(offset, &|old| change.apply(old)).to_le_bytes().to_vec();
        }
        let mut old = vec![0; 8];
        memory.read(offset, &mut old[..bytes]);
        if self.completed.is_multiple_of(64 * 16) {
            std::thread::yield_now();
        }
        let new = change.apply(u64::from_le_bytes(old[..].try_into().expect("8 bytes")));
        let new = new.to_le_bytes().to_vec();
        memory.write(offset, &new[..bytes]);
        old.truncate(bytes);
        // Only results of 8 bytes come in the processor's order.
        if bytes == 4 {
            old.reverse();
        }
        old
    }

    fn check_room(&mut self) -> Result<(), String> {
        let QueueLayout { completion_doorbell: doorbell, completion_number: number, .. } =
            self.layout;
        if doorbell.is_null() {
            return Ok(());
        }
        let entries = u64::from(self.layout.completion_entries);
        // SAFETY: the queue has this record or doorbell.
        let value = unsafe {
            match self.format {
                Format::Mlx5 => u32::from_be(u32::load(doorbell.cast(), Order::Ordered)).into(),
                _ => u64::load(doorbell.cast(), Order::Ordered),
            }
        };
        self.acknowledged += match self.format {
            Format::Mlx5 => ahead(self.acknowledged, value, 1 << 24),
            _ if value == 0 => 0,
            Format::Bnxt => {
                ahead(self.acknowledged, bnxt_place(value, 4, number, entries)?, 2 * entries)
            }
            Format::Ionic => {
                ahead(self.acknowledged, ionic_place(value, number, entries)?, entries)
            }
        };
        require!(self.acknowledged <= self.written, "completions are acknowledged out of order");
        require!(self.written - self.acknowledged < entries - 1, "the completion ring overflows");
        Ok(())
    }

    fn write_completion(&mut self, entry: u64, failure: Option<Status>) {
        let entries = u64::from(self.layout.completion_entries);
        let completion = Completion {
            queue: self.number,
            send_bytes: self.layout.send_bytes.into(),
            entry,
            lap: self.written / entries,
            error: failure.map(|status| status.code(self.format)),
        };
        self.store_completion(self.written % entries, &completion.bytes(self.format));
        self.written += 1;
        self.traffic.completions += 1;
    }

    fn store_completion(&self, index: u64, bytes: &[u8]) {
        let (body, seal) = bytes.split_last_chunk().expect("more than a word");
        // SAFETY: the entry lies in the ring.
        unsafe {
            let entry = self.layout.completions.add(index as usize * bytes.len());
            transfer(entry, body.as_ptr(), body.len());
            u64::store(entry.add(body.len()).cast(), u64::from_ne_bytes(*seal), Order::Ordered);
        }
    }
}
