//! One run of a scenario's threads.
//!
//! A thread goes on for as long as it can, since an early store only gives others more to choose
//! from. At a load it either takes one of the values that there are, or stands back until the word
//! has a new one. So the runs differ in what they load, not merely in whose turn it is.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::Location;

use oxshmem_arch::{AtomicOp, IS_GPU};

use super::memory::{History, Store, Views};

/// A load in the product's code, and its address.
type LoadSite = (&'static Location<'static>, usize);

/// What earlier runs have shown. The search starts again whenever it grows.
#[derive(Default)]
pub struct Lore {
    /// The threads that store to each address, a bit for each.
    writers: BTreeMap<usize, u32>,
    /// The loads with which polls begin.
    poll_starts: BTreeSet<LoadSite>,
    pub has_grown: bool,
}

/// The choices that make up a run, each with the number of options that it had.
#[derive(Default)]
pub struct Path {
    choices: Vec<(usize, usize)>,
    made: usize,
}

impl Path {
    fn choose(&mut self, options: usize) -> usize {
        if options == 1 {
            return 0;
        }
        if self.made == self.choices.len() {
            self.choices.push((0, options));
        }
        let (choice, earlier_options) = self.choices[self.made];
        assert_eq!(options, earlier_options, "a scenario must do the same when it loads the same");
        self.made += 1;
        choice
    }

    /// Turns this into the next path, if there is one.
    pub fn advance(&mut self) -> bool {
        self.made = 0;
        while self.choices.pop_if(|(choice, options)| *choice + 1 == *options).is_some() {}
        self.choices.last_mut().map(|(choice, _)| *choice += 1).is_some()
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Status {
    #[default]
    Ready,
    /// It will load from this word, once that has had more values than this.
    StandsBack(usize, usize),
    /// A poll has failed and changed nothing. Its later polls are those of runs in which it stood back.
    Stuck,
    Done,
}

#[derive(Default)]
pub struct Thread {
    pub status: Status,
    views: Views,
    /// Each word that its poll has loaded and the value's number, unless the poll has changed a word.
    poll: Option<Vec<(usize, usize)>>,
    has_just_paused: bool,
    /// Whether it says itself where its polls begin.
    pub marks_polls: bool,
}

struct Word {
    address: usize,
    bytes: usize,
    history: History,
}

/// Stands for the order of the full fences.
const FENCES: usize = 0;

#[derive(Default)]
pub struct Run {
    pub lore: Lore,
    pub path: Path,
    pub threads: Vec<Thread>,
    pub current: usize,
    words: Vec<Word>,
    indices: BTreeMap<usize, usize>,
}

pub fn read_memory(address: usize, bytes: usize) -> u64 {
    let (mut value, from) = ([0; 8], std::ptr::with_exposed_provenance(address));
    // SAFETY: the product's code has named the word.
    unsafe { value.as_mut_ptr().copy_from(from, bytes) };
    u64::from_le_bytes(value)
}

/// The real memory has each word's last value, for set-up and for the checks after a run.
pub fn write_memory(address: usize, bytes: usize, bits: u64) {
    let to = std::ptr::with_exposed_provenance_mut::<u8>(address);
    // SAFETY: as above.
    unsafe { to.copy_from(bits.to_le_bytes().as_ptr(), bytes) };
}

/// What `op` makes of `earlier`, unless it only loads.
fn updated(op: AtomicOp<u64>, earlier: u64, bytes: usize) -> Option<u64> {
    let later = match op {
        AtomicOp::Fetch => None,
        AtomicOp::Swap(value) => Some(value),
        AtomicOp::CompareSwap { expected, new } => (earlier == expected).then_some(new),
        AtomicOp::Add(value) => Some(earlier.wrapping_add(value)),
        AtomicOp::And(value) => Some(earlier & value),
        AtomicOp::Or(value) => Some(earlier | value),
        AtomicOp::Xor(value) => Some(earlier ^ value),
    };
    later.map(|later| later & u64::MAX >> (64 - 8 * bytes))
}

impl Run {
    pub fn start(&mut self, threads: usize) {
        self.threads = (0..threads).map(|_| Thread::default()).collect();
        self.words = vec![Word { address: 0, bytes: 8, history: History::new(0) }];
        self.indices.clear();
    }

    /// Whether a thread has been seen to store to any of these bytes, or to a word just before them.
    pub fn may_change(&self, address: usize, bytes: usize) -> bool {
        self.lore.writers.range(address & !7..address + bytes).next().is_some()
    }

    pub fn size_at(&self, address: usize) -> Option<usize> {
        self.indices.get(&address).map(|&word| self.words[word].bytes)
    }

    pub fn word(&mut self, address: usize, bytes: usize) -> usize {
        if let Some((&start, &word)) = self.indices.range(..address + bytes).next_back()
            && start + self.words[word].bytes > address
        {
            assert!(
                (start, self.words[word].bytes) == (address, bytes),
                "a word has one size here"
            );
            return word;
        }
        self.words.push(Word {
            address,
            bytes,
            history: History::new(read_memory(address, bytes)),
        });
        self.indices.insert(address, self.words.len() - 1);
        self.words.len() - 1
    }

    fn write(&mut self, word: usize, place: usize, bits: u64, how: Store) {
        let (Word { address, bytes, history }, thread) =
            (&mut self.words[word], &mut self.threads[self.current]);
        let writers = self.lore.writers.entry(*address).or_default();
        self.lore.has_grown |= *writers >> self.current & 1 == 0;
        *writers |= 1 << self.current;
        // A poll may store what a word holds already.
        if bits != history.0[thread.views.visible(word, history).start].bits {
            thread.poll = None;
        }
        let loads = thread.poll.iter_mut().flatten().filter(|load| load.0 == word);
        loads.for_each(|load| load.1 = history.0.len());
        thread.views.store(word, history, place, bits, how);
        if word != FENCES {
            write_memory(*address, *bytes, history.last().bits);
        }
    }

    pub fn store(&mut self, word: usize, bits: u64, releases: bool) {
        let history = &self.words[word].history;
        let visible = self.threads[self.current].views.visible(word, history);
        let places: Vec<_> = visible.filter(|&place| history.has_gap_after(place)).collect();
        let place = places[self.path.choose(places.len())];
        self.write(word, place, bits, Store { releases, is_update: false });
    }

    /// Loads or updates a word, unless the thread stands back and is to try again when it is resumed.
    pub fn access(&mut self, word: usize, op: AtomicOp<u64>, is_ordered: bool) -> Option<u64> {
        let Word { address, bytes, ref history } = self.words[word];
        let writers = self.lore.writers.get(&address).copied().unwrap_or(0) & !(1 << self.current);
        let may_yet_write = |(index, thread): (usize, &Thread)| {
            writers >> index & 1 != 0 && !matches!(thread.status, Status::Done | Status::Stuck)
        };
        let may_stand_back = self.threads.iter().enumerate().any(may_yet_write);
        let thread = &mut self.threads[self.current];
        let declined = if let Status::StandsBack(_, values) = thread.status { values } else { 0 };
        let later = |place: usize| updated(op, history.0[place].bits, bytes);
        let is_open = |&place: &usize| {
            history.0[place].number >= declined
                && (later(place).is_none() || history.has_gap_after(place))
        };
        let places: Vec<_> = thread.views.visible(word, history).filter(is_open).collect();
        let choice = self.path.choose((places.len() + usize::from(may_stand_back)).max(1));
        let Some(&place) = places.get(choice) else {
            thread.status = Status::StandsBack(word, history.0.len());
            return None;
        };
        thread.status = Status::Ready;
        let earlier = thread.views.load(word, &history.0[place], is_ordered);
        thread.poll.iter_mut().for_each(|poll| poll.push((word, history.0[place].number)));
        if let Some(bits) = later(place) {
            self.write(word, place, bits, Store { releases: is_ordered, is_update: true });
        }
        Some(earlier)
    }

    /// On a CPU an update acquires and releases, and on a GPU it does neither.
    pub fn update(&mut self, word: usize, op: AtomicOp<u64>) -> Option<u64> {
        self.access(word, op, !IS_GPU)
    }

    pub fn fence_release(&mut self) {
        self.threads[self.current].views.fence_release();
    }

    pub fn fence_sequential(&mut self) -> Option<u64> {
        self.threads[self.current].views.fence_acquire();
        self.access(FENCES, AtomicOp::Add(1), true).inspect(|_| self.fence_release())
    }

    pub fn begin_poll(&mut self) {
        self.threads[self.current].poll = Some(Vec::new());
    }

    /// Called before each load. The one that follows a pause shows where polls begin.
    pub fn note_load(&mut self, site: LoadSite) {
        let thread = &mut self.threads[self.current];
        if thread.marks_polls {
            return;
        }
        if std::mem::take(&mut thread.has_just_paused) {
            self.lore.has_grown |= self.lore.poll_starts.insert(site);
        }
        if thread.poll.is_none() && self.lore.poll_starts.contains(&site) {
            self.begin_poll();
        }
    }

    /// Ends a poll that has failed, and returns whether the thread goes on.
    pub fn pause(&mut self) -> bool {
        let thread = &mut self.threads[self.current];
        if thread.poll.is_some() {
            thread.status = Status::Stuck;
            return false;
        }
        thread.has_just_paused = true;
        self.begin_poll();
        true
    }

    /// Whether a thread is stuck on a value that is not the last, which it would get past in the end.
    pub fn is_unfair(&self) -> bool {
        let stuck = self.threads.iter().filter(|thread| thread.status == Status::Stuck);
        let mut loads = stuck.flat_map(|thread| thread.poll.iter().flatten());
        loads.any(|&(word, number)| self.words[word].history.last().number != number)
    }

    pub fn next_thread(&self) -> Option<usize> {
        self.threads.iter().position(|thread| match thread.status {
            Status::Ready => true,
            Status::StandsBack(word, values) => self.words[word].history.0.len() > values,
            Status::Stuck | Status::Done => false,
        })
    }
}
