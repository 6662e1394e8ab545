//! The free ranges whose memory has gone back to the system.

use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Default)]
pub(crate) struct Released {
    /// Ends by start. No two ranges overlap.
    ranges: BTreeMap<usize, usize>,
    bytes: usize,
}

impl Released {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The released parts of `range`, the last first.
    pub fn within(&self, range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let before_end = self.ranges.range(..range.end).rev();
        let overlapping = before_end.take_while(move |&(_, &end)| end > range.start);
        overlapping.map(move |(&start, &end)| start.max(range.start)..end.min(range.end))
    }

    pub fn insert(&mut self, range: Range<usize>) {
        self.remove(range.clone());
        self.add(range);
    }

    pub fn remove(&mut self, range: Range<usize>) {
        while let Some((&start, &end)) =
            self.ranges.range(..range.end).next_back().filter(|&(_, &end)| end > range.start)
        {
            self.ranges.remove(&start);
            self.bytes -= end - start;
            self.add(start..range.start);
            self.add(range.end..end);
        }
    }

    fn add(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            self.bytes += range.len();
            self.ranges.insert(range.start, range.end);
        }
    }
}
