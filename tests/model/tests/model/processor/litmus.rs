//! Tests of the processor itself: short programs whose outcomes under the C++ model are well known.

use std::cell::RefCell;
use std::collections::BTreeSet;

use oxshmem_arch::Order::{self, Ordered, Relaxed};
use oxshmem_arch::{Atomic, AtomicOp, Word, fence_release, fence_sequential, pause};

use super::{allocate, explore, on_threads, with};

#[derive(Clone, Copy)]
enum Do {
    Store(usize, u64, Order),
    /// Adds a digit to the outcome.
    Load(usize, Order),
    Increment(usize),
    Await(usize, u64),
    Release,
    Full,
}
use Do::*;

type Program = &'static [&'static [Do]];

thread_local! {
    static TEST: RefCell<(Program, BTreeSet<String>)> = RefCell::default();
}

/// Every outcome: what the threads load, in their order, and the last values of words 0 and 1.
fn outcomes(program: Program) -> Result<String, String> {
    TEST.set((program, BTreeSet::new()));
    let scenario = || {
        let program = TEST.with_borrow(|test| test.0);
        let (words, loaded) = (allocate::<u64>(64), allocate::<[u8; 32]>(32));
        // SAFETY: the programs keep to the words, and have at most 4 threads of 8 steps.
        on_threads(program.len(), move |thread| unsafe {
            for (index, &step) in program[thread].iter().enumerate() {
                match step {
                    Store(word, value, order) => Word::store(words.add(word), value, order),
                    Load(word, order) => {
                        (*loaded)[8 * thread + index] =
                            b'0' + u64::load(words.add(word), order) as u8;
                    }
                    Increment(word) => _ = u64::apply(words.add(word), AtomicOp::Add(1)),
                    Await(word, value) => {
                        while u64::load(words.add(word), Relaxed) != value {
                            pause(0);
                        }
                    }
                    Release => fence_release(),
                    Full => fence_sequential(),
                }
            }
        });
        // SAFETY: the threads have ended.
        let (loaded, [x, y]) = unsafe { (*loaded, *words.cast::<[u64; 2]>()) };
        let loaded: String =
            loaded.into_iter().filter(|&digit| digit != 0).map(char::from).collect();
        if !with(|state| state.is_void) {
            TEST.with_borrow_mut(|test| test.1.insert(format!("{loaded}/{x}{y}")));
        }
    };
    explore(scenario, None)?;
    Ok(Vec::from_iter(TEST.take().1).join(" "))
}

#[test]
fn a_message_passes_only_with_a_release_and_an_acquire() {
    const ACQUIRING: &[Do] = &[Load(1, Ordered), Load(0, Relaxed)];
    const FENCED: &[Do] = &[Store(0, 1, Relaxed), Release, Store(1, 1, Relaxed)];
    let (weak, strong) = ("00/11 01/11 10/11 11/11", "00/11 01/11 11/11");
    assert_eq!(
        outcomes(&[ACQUIRING, &[Store(0, 1, Relaxed), Store(1, 1, Relaxed)]]).unwrap(),
        weak
    );
    assert_eq!(outcomes(&[&[Load(1, Relaxed), Load(0, Relaxed)], FENCED]).unwrap(), weak);
    assert_eq!(outcomes(&[ACQUIRING, FENCED]).unwrap(), strong);
    assert_eq!(
        outcomes(&[&[Store(0, 1, Relaxed), Store(1, 1, Ordered)], ACQUIRING]).unwrap(),
        strong
    );
}

#[test]
fn only_a_full_fence_keeps_a_store_before_a_load() {
    let found = outcomes(&[
        &[Store(0, 1, Ordered), Release, Load(1, Ordered)],
        &[Store(1, 1, Ordered), Release, Load(0, Ordered)],
    ]);
    assert_eq!(found.unwrap(), "00/11 01/11 10/11 11/11");
    let found = outcomes(&[
        &[Store(0, 1, Relaxed), Full, Load(1, Relaxed)],
        &[Store(1, 1, Relaxed), Full, Load(0, Relaxed)],
    ]);
    assert_eq!(found.unwrap(), "01/11 10/11 11/11");
}

#[test]
fn each_word_has_one_order_but_words_have_none_in_common() {
    const TWICE: &[Do] = &[Store(0, 1, Relaxed), Store(0, 2, Relaxed)];
    let found = outcomes(&[&[Load(0, Relaxed), Load(0, Relaxed)], TWICE]);
    assert_eq!(found.unwrap(), "00/20 01/20 02/20 11/20 12/20 22/20");
    let found = outcomes(&[
        &[Store(0, 1, Relaxed), Store(1, 2, Relaxed)],
        &[Store(1, 1, Relaxed), Store(0, 2, Relaxed)],
    ]);
    assert_eq!(found.unwrap(), "/11 /12 /21 /22");
    let readers_disagree = outcomes(&[
        &[Load(0, Ordered), Load(1, Ordered)],
        &[Load(1, Ordered), Load(0, Ordered)],
        &[Store(0, 1, Ordered)],
        &[Store(1, 1, Ordered)],
    ]);
    assert_eq!(readers_disagree.unwrap().split(' ').count(), 16);
}

#[test]
fn updates_are_atomic_and_pass_a_release_on() {
    let found = outcomes(&[&[Increment(0)], &[Increment(0)], &[Store(0, 5, Relaxed)]]);
    assert_eq!(found.unwrap(), "/50 /60 /70");
    let found = outcomes(&[
        &[Load(1, Ordered), Load(0, Relaxed)],
        &[Await(1, 1), Increment(1)],
        &[Store(0, 1, Relaxed), Store(1, 1, Ordered)],
    ]);
    assert_eq!(found.unwrap(), "00/12 01/12 11/12 21/12");
}

#[test]
fn a_wait_that_may_never_end_is_found() {
    let found = outcomes(&[&[Await(0, 1)], &[Store(0, 1, Relaxed)], &[Store(0, 2, Relaxed)]]);
    assert_eq!(found.unwrap_err(), "thread 0 waits for ever");
}
