//! A processor with weak memory, which runs a scenario once for every way in which its loads can go.
//!
//! It does what loom does, but it needs no bound on preemptions, and any number of threads may spin.
//! In loom two threads that spin at once multiply the runs beyond reach.

mod litmus;
mod memory;
mod run;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::panic::{Location, catch_unwind, resume_unwind};

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, Yielder};
use oxshmem_arch::{Access, AtomicOp, IS_GPU, Order};
use run::{Run, Status, read_memory, write_memory};

const MEMORY_BYTES: usize = 1 << 20;
const STACK_BYTES: usize = 1 << 20;
const MOST_ACCESSES: usize = 20_000;

/// What orders accesses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ordered {
    Fence,
    Load,
    Store,
}

/// A line of the product's code that orders accesses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Site(u32, Ordered, &'static str);

#[derive(Default)]
struct State {
    run: Run,
    /// What suspends each thread. There are none before and after the threads run.
    yielders: Vec<*const Yielder<(), ()>>,
    stacks: Vec<DefaultStack>,
    /// The start of the scenarios' memory, and how much of it this run has taken.
    memory: usize,
    taken: usize,
    accesses: usize,
    /// Whether the run was given up, since others cover it.
    is_void: bool,
    sites: BTreeSet<Site>,
    taken_out: Option<Site>,
}

thread_local! {
    /// A scenario's threads are coroutines, so they share it.
    static STATE: RefCell<State> = RefCell::default();
}

fn with<R>(action: impl FnOnce(&mut State) -> R) -> R {
    STATE.with_borrow_mut(action)
}

fn fail(reason: String) -> ! {
    resume_unwind(Box::new(reason))
}

/// Fails the scenario unless `seen` is `expected`.
#[track_caller]
pub fn require<T: PartialEq + std::fmt::Debug>(seen: T, expected: T) {
    if seen != expected && !with(|state| state.is_void) {
        fail(format!("{} has {seen:?}, not {expected:?}", Location::caller()));
    }
}

/// Zeroed memory, aligned to 64, which lasts for this run and has the same address in each.
pub fn allocate<T>(bytes: usize) -> *mut T {
    with(|state| {
        if state.memory == 0 {
            let memory = vec![0u8; MEMORY_BYTES + 64].leak().as_mut_ptr();
            state.memory = memory.expose_provenance().next_multiple_of(64);
        }
        let start = std::ptr::with_exposed_provenance_mut::<u8>(state.memory + state.taken);
        state.taken += bytes.next_multiple_of(64);
        assert!(state.taken <= MEMORY_BYTES);
        // SAFETY: the bytes are part of the memory, and the run that last had them is over.
        unsafe { start.write_bytes(0, bytes) };
        start.cast()
    })
}

/// `value`, in such memory.
pub fn place<T>(value: T) -> *mut T {
    let place = allocate::<T>(size_of::<T>());
    // SAFETY: it has room.
    unsafe { place.write(value) };
    place
}

/// Runs `main` on `count` threads, with the memory as it has been set up. Fails if they hang.
pub fn on_threads(count: usize, main: impl Fn(usize) + Copy + 'static) {
    let start = |index| {
        let stack = with(|state| state.stacks.pop());
        let stack = stack.unwrap_or_else(|| DefaultStack::new(STACK_BYTES).unwrap());
        Coroutine::with_stack(stack, move |yielder: &Yielder<(), ()>, ()| {
            with(|state| state.yielders[index] = std::ptr::from_ref(yielder));
            main(index);
            with(|state| state.run.threads[index].status = Status::Done);
        })
    };
    let mut threads: Vec<_> = (0..count).map(start).collect();
    with(|state| {
        state.run.start(count);
        state.yielders = vec![std::ptr::null(); count];
    });
    let is_covered = |run: &Run| run.lore.has_grown || run.is_unfair();
    while let Some(next) = with(|state| state.run.next_thread().filter(|_| !is_covered(&state.run)))
    {
        with(|state| state.run.current = next);
        threads[next].resume(());
    }
    for (index, mut thread) in threads.into_iter().enumerate() {
        match with(|state| state.run.threads[index].marks_polls) {
            true => thread.force_unwind(),
            // SAFETY: only a server has anything to drop, and nothing points into a stack.
            false => unsafe { thread.force_reset() },
        }
        with(|state| state.stacks.push(thread.into_stack()));
    }
    let hung = with(|State { run, is_void, yielders, .. }| {
        yielders.clear();
        let stands_back = run.threads.iter().any(|it| matches!(it.status, Status::StandsBack(..)));
        *is_void = stands_back || is_covered(run);
        run.threads.iter().position(|it| it.status == Status::Stuck && !it.marks_polls && !*is_void)
    });
    hung.inspect(|thread| fail(format!("thread {thread} waits for ever")));
}

/// Calls `serve` for ever, which says whether it found work. The run ends without this thread.
pub fn serve(mut serve: impl FnMut() -> bool) -> ! {
    with(|State { run, .. }| run.threads[run.current].marks_polls = true);
    loop {
        with(|state| state.run.begin_poll());
        if !serve() {
            oxshmem_arch::pause(0);
        }
    }
}

/// Tries `step` until it has an answer, and lets the other threads run in between.
fn until<R>(step: impl Fn(&mut Run) -> Option<R>) -> R {
    loop {
        if let Some(answer) = with(|state| step(&mut state.run)) {
            return answer;
        }
        // SAFETY: it is the yielder of the thread that is running.
        unsafe { &*with(|state| state.yielders[state.run.current]) }.suspend(());
    }
}

#[unsafe(no_mangle)]
fn oxshmem_model(access: Access, caller: &'static Location<'static>) -> u64 {
    let is_kept = |kind| {
        let site = Site(caller.line(), kind, caller.file());
        with(|state| {
            state.sites.insert(site);
            state.taken_out != Some(site)
        })
    };
    let (has_threads, accesses) = with(|state| {
        state.accesses += 1;
        (!state.yielders.is_empty(), state.accesses)
    });
    if accesses > MOST_ACCESSES {
        fail("it never ends".into());
    }
    // What lies outside the scenario's memory is on a thread's own stack.
    let is_shared = |address: usize| {
        has_threads && with(|state| address.wrapping_sub(state.memory) < state.taken)
    };
    match access {
        Access::Load(address, bytes, _) if !is_shared(address) => {
            return read_memory(address, bytes);
        }
        Access::Store(address, bytes, bits, _) if !is_shared(address) => {
            write_memory(address, bytes, bits)
        }
        Access::Load(address, bytes, order) => {
            let acquires = order == Order::Ordered && is_kept(Ordered::Load);
            with(|state| state.run.note_load((caller, address)));
            // What never changes may be loaded in pieces of any size.
            if !with(|state| state.run.may_change(address, bytes)) {
                return read_memory(address, bytes);
            }
            let word = with(|state| state.run.word(address, bytes));
            return until(|run| run.access(word, AtomicOp::Fetch, acquires));
        }
        Access::Store(address, bytes, bits, order) => {
            let releases = order == Order::Ordered && is_kept(Ordered::Store);
            with(|State { run, .. }| {
                // A crew clears two words at once.
                let size = run.size_at(address).unwrap_or(bytes).min(bytes);
                for start in (0..bytes).step_by(size) {
                    let word = run.word(address + start, size);
                    run.store(word, bits >> (8 * start) & u64::MAX >> (64 - 8 * size), releases);
                }
            });
        }
        Access::Update(address, bytes, op) => {
            let word = with(|state| state.run.word(address, bytes));
            return until(|run| run.update(word, op));
        }
        // That is `fence_after_reads`, which takes no instruction on a GPU.
        Access::Release if IS_GPU && caller.file().ends_with("cpu/mod.rs") => {}
        Access::Release if is_kept(Ordered::Fence) => with(|state| state.run.fence_release()),
        Access::Sequential if is_kept(Ordered::Fence) => _ = until(Run::fence_sequential),
        Access::Release | Access::Sequential => {}
        Access::Yield => until(|run| run.pause().then_some(())),
    }
    0
}

/// Runs `scenario` in every way, and returns the number of those that run to their end.
fn explore(scenario: fn(), taken_out: Option<Site>) -> Result<usize, String> {
    with(|state| (state.run, state.taken_out) = (Run::default(), taken_out));
    let mut whole_runs = 0;
    loop {
        with(|state| {
            (state.taken, state.accesses, state.is_void) = (0, 0, false);
            state.yielders.clear();
        });
        catch_unwind(scenario).map_err(|reason| match reason.downcast::<String>() {
            Ok(text) => *text,
            Err(other) => resume_unwind(other),
        })?;
        let has_more = with(|State { run, is_void, .. }| {
            whole_runs += usize::from(!*is_void);
            if std::mem::take(&mut run.lore.has_grown) {
                (run.path, whole_runs) = Default::default();
                return true;
            }
            run.path.advance()
        });
        if !has_more {
            assert!(whole_runs > 0, "no run came to its end");
            return Ok(whole_runs);
        }
    }
}

/// Checks that `scenario` holds, and for each of `needs`, that it fails once that file is without
/// one of its sites of that kind.
pub fn check(needs: &[(&str, Ordered)], scenario: fn()) {
    with(|state| state.sites.clear());
    let runs = explore(scenario, None).unwrap_or_else(|reason| panic!("{reason}"));
    println!("holds in all {runs} runs");
    let sites = with(|state| state.sites.clone());
    for &(file, kind) in needs {
        let mut candidates = sites.iter().filter(|site| site.2.ends_with(file) && site.1 == kind);
        let failure =
            candidates.find_map(|&site| Some((site.0, explore(scenario, Some(site)).err()?)));
        let (line, reason) =
            failure.unwrap_or_else(|| panic!("it needs no {kind:?} of {file}: {sites:?}"));
        println!("without the {kind:?} at {file}:{line}, {reason}");
    }
}
