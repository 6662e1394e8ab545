//! The allocator against a plain list of blocks.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use oxshmem_heap::{Error, Heap, Memory, Shortage, Window};

const START: usize = 1 << 20;
const PAGE: usize = 4096;

/// Records commits, and refuses those past its budget.
struct Ledger {
    budget: usize,
    commits: Mutex<Vec<Range<usize>>>,
}

impl Memory for Ledger {
    fn window(&self) -> Window {
        Window { base: std::ptr::without_provenance_mut(1 << 40), stride: 1 << 40 }
    }

    fn granularity(&self) -> usize {
        PAGE
    }

    fn commit(&self, range: Range<usize>) -> Result<(), Error> {
        let mut commits = self.commits.lock().unwrap();
        assert_eq!(range.start, commits.last().map_or(START, |last| last.end));
        assert!(!range.is_empty() && range.end.is_multiple_of(PAGE));
        let (needed, available) = (range.len(), self.budget - (range.start - START));
        if needed > available {
            return Err(Error::Short(Shortage::Memory {
                pool: "the test".into(),
                needed,
                available,
            }));
        }
        commits.push(range);
        Ok(())
    }
}

fn heap(budget: usize, cap: Option<usize>) -> (Heap, Arc<Ledger>) {
    let ledger = Arc::new(Ledger { budget, commits: Mutex::default() });
    (Heap::new(ledger.clone(), START, cap), ledger)
}

fn padded_end(block: &Range<usize>) -> usize {
    block.end.max(block.start + 1).next_multiple_of(128)
}

#[test]
fn random_calls_match_the_model() {
    const CAP: usize = 4 << 20;
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut heap, _) = heap(usize::MAX, Some(CAP));
        let mut model: Vec<Range<usize>> = Vec::new();
        for _ in 0..1500 {
            let bits = random.usize(..21);
            let size = random.usize(..1 << bits);
            let index = random.usize(..model.len().max(1));
            let next = |index: usize| model.get(index).map_or(START + CAP, |block| block.start);
            match random.u8(..8) {
                0..3 if !model.is_empty() => heap.free(model.remove(index).start).unwrap(),
                3 if !model.is_empty() => {
                    let resized = model[index].start..model[index].start + size;
                    let fits = padded_end(&resized) <= next(index + 1);
                    assert_eq!(heap.resize_in_place(resized.start, size).unwrap(), fits);
                    if fits {
                        model[index] = resized;
                    }
                }
                _ => {
                    let align = 1 << random.usize(..14);
                    let ends = [START].into_iter().chain(model.iter().map(padded_end));
                    let widest = ends.enumerate().map(|(at, end)| next(at) - end).max().unwrap();
                    match heap.allocate(size, align) {
                        Ok(block) => {
                            assert_eq!((block.start % align.max(128), block.len()), (0, size));
                            model.push(block);
                            model.sort_by_key(|block| block.start);
                        }
                        Err(Error::OutOfMemory { largest, .. }) => {
                            assert_eq!(largest, widest);
                            assert!(widest < size.max(1) + align.saturating_sub(128));
                        }
                        Err(error) => panic!("seed {seed}: {error}"),
                    }
                }
            }
            assert!(heap.live().eq(model.iter().cloned()), "seed {seed}");
            assert!(model.windows(2).all(|pair| padded_end(&pair[0]) <= pair[1].start));
            assert!(model.last().map_or(START, padded_end) <= heap.untouched_from());
            assert!(heap.untouched_from() <= heap.committed().end.min(START + CAP));
        }
        model.iter().for_each(|block| heap.free(block.start).unwrap());
        assert_eq!(heap.allocate(CAP, 1).unwrap(), START..START + CAP);
    }
}

#[test]
fn a_cap_holds_one_request_of_its_size_and_is_named() {
    let (mut heap, _) = heap(usize::MAX, Some(1000));
    let error = heap.allocate(5000, 1).unwrap_err().to_string();
    assert!(error.contains("5000 bytes") && error.contains("caps the heap at 1000 B"), "{error}");
    assert_eq!(heap.allocate(1000, 1).unwrap().len(), 1000);
}

#[test]
fn the_last_page_of_memory_can_be_had_after_a_refusal() {
    let (mut heap, _) = heap(100 * PAGE, None);
    let error = heap.allocate(101 * PAGE, 1).unwrap_err().to_string();
    assert!(error.contains("the test has 400.0 KiB"), "{error}");
    assert_eq!(heap.committed(), START..START);
    assert_eq!(heap.allocate(100 * PAGE, 1).unwrap(), heap.committed());
}

#[test]
fn growth_is_geometric_and_starts_small() {
    let (mut heap, ledger) = heap(usize::MAX, None);
    heap.allocate(8, 8).unwrap();
    assert!(heap.committed().len() <= 2 << 20);
    for _ in 0..4096 {
        heap.allocate(64 << 10, 8).unwrap();
    }
    assert!(ledger.commits.lock().unwrap().len() < 25);
}

#[test]
fn sizes_are_64_bit_and_absurd_ones_are_refused() {
    let (mut heap, _) = heap(usize::MAX, None);
    let big = heap.allocate((1 << 32) + 1, 1 << 30).unwrap();
    assert_eq!((big.start, heap.size_of(big.start)), (1 << 30, Some((1 << 32) + 1)));
    for size in [1 << 41, usize::MAX - 200, usize::MAX] {
        assert!(matches!(heap.allocate(size, 4096), Err(Error::OutOfMemory { .. })));
        assert!(!heap.resize_in_place(big.start, size).unwrap());
    }
    for align in [0, 3, 1 << 31] {
        assert!(matches!(heap.allocate(8, align), Err(Error::BadAlignment { .. })));
    }
}

#[test]
fn bad_frees_are_told_apart() {
    let (mut heap, _) = heap(usize::MAX, None);
    let block = heap.allocate(1000, 1).unwrap();
    assert!(matches!(heap.free(block.start + 128), Err(Error::InsideBlock { .. })));
    heap.free(block.start).unwrap();
    assert!(matches!(heap.free(block.start), Err(Error::DoubleFree(START))));
    assert!(matches!(heap.free(usize::MAX), Err(Error::UnknownOffset(_))));
}

const MIB: usize = 1 << 20;

/// Knows which MiB are backed, and refuses to back more than 400.
struct Pages(Mutex<Vec<bool>>);

impl Pages {
    fn set(&self, range: Range<usize>, is_backed: bool) {
        self.0.lock().unwrap()[range.start / MIB..range.end / MIB].fill(is_backed);
    }

    fn backed(&self, range: Range<usize>) -> usize {
        let pages = self.0.lock().unwrap();
        pages[range.start / MIB..range.end.div_ceil(MIB)].iter().filter(|&&it| it).count()
    }
}

impl Memory for Pages {
    fn window(&self) -> Window {
        Window { base: std::ptr::without_provenance_mut(1 << 40), stride: 1 << 30 }
    }

    fn granularity(&self) -> usize {
        MIB
    }

    fn commit(&self, range: Range<usize>) -> Result<(), Error> {
        assert_eq!(self.backed(range.clone()), 0);
        if self.backed(0..1 << 30) + range.len() / MIB > 400 {
            return Err(Error::Short(Shortage::Window(0)));
        }
        self.set(range, true);
        Ok(())
    }

    fn release(&self, range: Range<usize>) -> bool {
        self.set(range, false);
        true
    }
}

#[test]
fn live_blocks_stay_backed_while_free_runs_come_and_go() {
    for seed in 0..10 {
        let mut random = fastrand::Rng::with_seed(seed);
        let pages = Arc::new(Pages(Mutex::new(vec![false; 1024])));
        let mut heap = Heap::new(pages.clone(), 0, None);
        for _ in 0..300 {
            let (live, bits) = (heap.live().collect::<Vec<_>>(), random.usize(22..28));
            let (size, before) = (random.usize(1..1 << bits), pages.backed(0..1 << 30));
            let is_refused = match (random.choice(&live), random.u8(..5)) {
                (Some(block), 0..2) => heap.free(block.start).is_err(),
                (Some(block), 2) => !heap.resize_in_place(block.start, size).unwrap(),
                _ => heap.allocate(size, 8).is_err(),
            };
            assert!(!is_refused || pages.backed(0..1 << 30) == before);
            for block in heap.live() {
                assert_eq!(
                    pages.backed(block.clone()),
                    block.end.div_ceil(MIB) - block.start / MIB
                );
            }
        }
        heap.live().collect::<Vec<_>>().into_iter().for_each(|it| heap.free(it.start).unwrap());
        assert!(pages.backed(0..1 << 30) < 32);
    }
}
