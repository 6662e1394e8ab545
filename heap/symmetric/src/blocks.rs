//! Which offsets are taken: best fit over two ordered trees, so every call is logarithmic.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::MIN_ALIGNMENT;

/// How many tight holes a request with a large alignment tries before it takes a roomy one.
const TIGHT_TRIES: usize = 8;

pub(crate) struct Blocks {
    start: usize,
    /// The end of the last block.
    top: usize,
    /// Sizes by offset.
    live: BTreeMap<usize, usize>,
    /// The length and offset of each gap below `top`.
    holes: BTreeSet<(usize, usize)>,
}

pub(crate) struct Place {
    pub offset: usize,
    /// The hole that it lies in, unless it is above all blocks.
    hole: Option<(usize, usize)>,
}

/// Where the next block may start. Saturates, so an absurd size lies past every limit.
pub(crate) fn end_of(offset: usize, size: usize) -> usize {
    offset.saturating_add(size.max(1)).saturating_add(MIN_ALIGNMENT - 1) & !(MIN_ALIGNMENT - 1)
}

impl Blocks {
    pub fn new(start: usize) -> Self {
        Self { start, top: start, live: BTreeMap::new(), holes: BTreeSet::new() }
    }

    pub fn find(&self, size: usize, align: usize) -> Place {
        let aligned = |offset: usize| (offset + (align - 1)) & !(align - 1);
        if self.holes.is_empty() {
            return Place { offset: aligned(self.top), hole: None };
        }
        let at_least = |len| self.holes.range((len, 0)..).copied();
        let len = end_of(0, size);
        let hole = at_least(len)
            .take(TIGHT_TRIES)
            .find(|&(room, start)| aligned(start) + len <= start + room)
            .or_else(|| at_least(len.saturating_add(align - MIN_ALIGNMENT)).next());
        Place { offset: aligned(hole.map_or(self.top, |(_, start)| start)), hole }
    }

    pub fn insert(&mut self, &Place { offset, hole }: &Place, size: usize) {
        let end = end_of(offset, size);
        self.live.insert(offset, size);
        if let Some((room, start)) = hole {
            self.holes.remove(&(room, start));
            self.add_hole(start..offset);
            self.add_hole(end..start + room);
        } else {
            self.add_hole(self.top..offset);
            self.top = end;
        }
    }

    /// Returns where the free run that the block becomes part of starts.
    pub fn remove(&mut self, offset: usize) -> Option<usize> {
        // Freeing the newest block is the common case, and needs no search.
        let (size, below) = match self.live.last_entry() {
            Some(last) if *last.key() == offset => (last.remove(), self.live.last_key_value()),
            _ => (self.live.remove(&offset)?, self.live.range(..offset).next_back()),
        };
        let end = end_of(offset, size);
        let from = below.map_or(self.start, |(&offset, &size)| end_of(offset, size));
        self.remove_hole(from..offset);
        self.move_gap_start(offset, end, from);
        Some(from)
    }

    /// The block at `offset` exists, and has room for `size`.
    pub fn resize(&mut self, offset: usize, size: usize) {
        let old = self.live.insert(offset, size).expect("the caller found the block");
        self.move_gap_start(offset, end_of(offset, old), end_of(offset, size));
    }

    /// Makes the gap above `offset`, which starts at `old`, start at `new`.
    fn move_gap_start(&mut self, offset: usize, old: usize, new: usize) {
        if old == self.top {
            self.top = new;
        } else {
            let next = self.next_after(offset).expect("a block ends at the top");
            self.remove_hole(old..next);
            self.add_hole(new..next);
        }
    }

    fn add_hole(&mut self, hole: Range<usize>) {
        if !hole.is_empty() {
            self.holes.insert((hole.len(), hole.start));
        }
    }

    fn remove_hole(&mut self, hole: Range<usize>) {
        if !hole.is_empty() {
            self.holes.remove(&(hole.len(), hole.start));
        }
    }

    pub fn next_after(&self, offset: usize) -> Option<usize> {
        self.live.range(offset + 1..).next().map(|(&next, _)| next)
    }

    pub fn size_of(&self, offset: usize) -> Option<usize> {
        self.live.get(&offset).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = Range<usize>> {
        self.live.iter().map(|(&offset, &size)| offset..offset + size)
    }

    /// The free bytes below `end`, and the longest run of them.
    pub fn free_space(&self, end: usize) -> (usize, usize) {
        let runs = self.holes.iter().map(|&(len, _)| len).chain([end.saturating_sub(self.top)]);
        runs.fold((0, 0), |(total, longest), len| (total + len, longest.max(len)))
    }
}
