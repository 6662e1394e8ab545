//! The C++ memory model, less loads that are passed by later stores, in terms of views.
//!
//! A word keeps every value that it has had, in one order. A thread's view says for each word the
//! oldest value that the thread may still load, and after which its stores must come. Releasing
//! attaches a view to a value, and acquiring adds that view to one's own.

use std::rc::Rc;

/// A value's place in its word's order. There is room between any two.
type Stamp = u64;
const STAMP_STEP: Stamp = 1 << 48;

/// A stamp for each word, by its index. Those beyond its end are 0.
#[derive(Clone, Default)]
struct View(Rc<Vec<Stamp>>);

impl View {
    fn of(&self, word: usize) -> Stamp {
        self.0.get(word).copied().unwrap_or(0)
    }

    fn raise(&mut self, word: usize, stamp: Stamp) {
        if stamp > self.of(word) {
            let stamps = Rc::make_mut(&mut self.0);
            stamps.resize(stamps.len().max(word + 1), 0);
            stamps[word] = stamp;
        }
    }

    fn add(&mut self, other: &Self) {
        other.0.iter().enumerate().for_each(|(word, &stamp)| self.raise(word, stamp));
    }
}

pub struct Value {
    pub bits: u64,
    /// How many values the word had before this one was made.
    pub number: usize,
    stamp: Stamp,
    released: View,
    /// Whether it is an update of the value before it, so that nothing may come between them.
    is_update: bool,
}

/// A word's values, in their order.
pub struct History(pub Vec<Value>);

impl History {
    pub fn new(bits: u64) -> Self {
        Self(vec![Value { bits, number: 0, stamp: 0, released: View::default(), is_update: false }])
    }

    /// Whether a new value may come straight after the one at `place`.
    pub fn has_gap_after(&self, place: usize) -> bool {
        self.0.get(place + 1).is_none_or(|next| !next.is_update)
    }

    pub fn last(&self) -> &Value {
        self.0.last().expect("a word has its first value")
    }
}

/// What one thread knows.
#[derive(Default)]
pub struct Views {
    own: View,
    /// Its own at its last fence, which every later store releases.
    fenced: View,
    /// What its loads would have acquired, and a full fence does.
    pending: View,
}

impl Views {
    /// The places of the values that it may load, or store after.
    pub fn visible(&self, word: usize, history: &History) -> std::ops::Range<usize> {
        history.0.partition_point(|value| value.stamp < self.own.of(word))..history.0.len()
    }

    pub fn load(&mut self, word: usize, value: &Value, acquires: bool) -> u64 {
        self.own.raise(word, value.stamp);
        if acquires { &mut self.own } else { &mut self.pending }.add(&value.released);
        value.bits
    }

    /// Puts `bits` after the value at `place`. An update also passes on what that value released.
    pub fn store(
        &mut self,
        word: usize,
        history: &mut History,
        place: usize,
        bits: u64,
        how: Store,
    ) {
        let (before, next) = (&history.0[place], history.0.get(place + 1));
        let stamp =
            next.map_or(before.stamp + STAMP_STEP, |next| before.stamp.midpoint(next.stamp));
        assert!(stamp > before.stamp);
        self.own.raise(word, stamp);
        let mut released = if how.releases { &self.own } else { &self.fenced }.clone();
        if how.is_update {
            released.add(&before.released);
        }
        let value =
            Value { bits, number: history.0.len(), stamp, released, is_update: how.is_update };
        history.0.insert(place + 1, value);
    }

    pub fn fence_release(&mut self) {
        self.fenced = self.own.clone();
    }

    pub fn fence_acquire(&mut self) {
        self.own.add(&self.pending);
    }
}

#[derive(Clone, Copy)]
pub struct Store {
    pub releases: bool,
    pub is_update: bool,
}
