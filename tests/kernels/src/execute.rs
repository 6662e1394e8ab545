//! Runs steps.

use oxshmem_kernels::arch::{load_shared, store_shared};
use oxshmem_kernels::observe::Plain;
use oxshmem_kernels::{
    And, AtomicInteger, AtomicOp, Block, Context, Group, Max, Min, Operand, Or, Prod, Result,
    Scalar, Signal, Sum, Sym, Team, Transport, WaitSet, Xor,
};

use crate::{Collective, Query, Reduction, Step, Transfer, Width, reduction_table};

/// Flags hold a team's count of meetings modulo twice this. The first of each period wipe the inbox.
const PERIOD: u32 = 2048;

/// Runs `$body` with `$element` naming the type of that width.
macro_rules! with_width {
    ($width:expr, $element:ident => $body:expr) => {
        match $width {
            Width::One => {
                type $element = u8;
                $body
            }
            Width::Two => {
                type $element = i16;
                $body
            }
            Width::Four => {
                type $element = f32;
                $body
            }
            Width::Eight => {
                type $element = i64;
                $body
            }
        }
    };
}

/// One group of one PE.
pub struct Machine<'a, T, G> {
    /// What the steps are called on.
    pub context: &'a Context<T>,
    /// Who calls them.
    pub group: G,
    /// What their offsets count from.
    pub arena: Sym<u8>,
    /// What their team numbers stand for.
    pub teams: &'a [Team],
}

// Each part is a function of its own, which keeps the GPU compilers' work small.
impl<T: Transport, G: Group> Machine<'_, T, G> {
    /// Runs `steps` in order.
    ///
    /// # Safety
    /// Their offsets lie in the arena and are aligned, and every lane and PE runs its part.
    pub unsafe fn run(&self, steps: &[Step]) -> Result<()> {
        // SAFETY: the caller's promise.
        steps.iter().try_for_each(|step| unsafe { self.step(step) })
    }

    fn sym<E>(&self, offset: usize) -> Sym<E> {
        self.arena.add(offset).cast()
    }

    fn local<E>(&self, offset: usize) -> *mut E {
        self.context.local(self.sym(offset))
    }

    /// The last lane records it, so that a result that only the leader has is caught.
    unsafe fn record(&self, result: usize, value: u64) {
        if self.group.rank() == self.group.size() - 1 {
            // SAFETY: the caller's promise.
            unsafe { store_shared(self.local(result), value) };
        }
    }

    #[inline(never)]
    unsafe fn step(&self, step: &Step) -> Result<()> {
        let (context, group) = (self.context, self.group);
        // SAFETY: the caller's promise.
        unsafe {
            match *step {
                Step::Put { transfer: Transfer { dest, source, count }, pe, completion } => context
                    .put_with::<u8>(
                        group,
                        self.sym(dest),
                        self.local(source),
                        count,
                        pe,
                        completion,
                    ),
                Step::Get { transfer: Transfer { dest, source, count }, pe, completion } => context
                    .get_with::<u8>(
                        group,
                        self.local(dest),
                        self.sym(source),
                        count,
                        pe,
                        completion,
                    ),
                Step::PutSignal {
                    transfer: Transfer { dest, source, count },
                    word,
                    op,
                    value,
                    pe,
                    completion,
                } => {
                    let signal = Signal { word: self.sym(word), op, value };
                    context.put_signal_with::<u8>(
                        group,
                        self.sym(dest),
                        self.local(source),
                        count,
                        signal,
                        pe,
                        completion,
                    )
                }
                Step::Signal { word, op, value, pe } => {
                    let signal = Signal { word: self.sym(word), op, value };
                    context.once(group, || context.signal(signal, pe).map(|()| 0)).map(drop)
                }
                Step::Ps { transfer: Transfer { dest, source, count }, width, pe } => {
                    group.sync();
                    with_width!(width, E => group.try_for_each(count, |index| {
                        context.p(self.sym::<E>(dest).add(index), load_shared(self.local::<E>(source).add(index)), pe)
                    }))
                }
                Step::Gs { transfer: Transfer { dest, source, count }, width, pe } => {
                    group.sync();
                    with_width!(width, E => group.try_for_each(count, |index| {
                        let element = context.g(self.sym::<E>(source).add(index), pe)?;
                        store_shared(self.local::<E>(dest).add(index), element);
                        Ok(())
                    }))
                }
                Step::PutStrided { dest, source, width, strides, pe } => {
                    with_width!(width, E => context.put_strided::<E>(group, self.sym(dest), self.local(source), strides, pe))
                }
                Step::GetStrided { dest, source, width, strides, pe } => {
                    with_width!(width, E => context.get_strided::<E>(group, self.local(dest), self.sym(source), strides, pe))
                }
                Step::Fence => context.fence(group),
                Step::Quiet => context.quiet(group),
                Step::Atomic { word, width, op, pe, result } => {
                    let earlier = context.once(group, || match width {
                        Width::Four => self
                            .atomic(word, op, |value| value as u32, pe, result.is_some())
                            .map(u64::from),
                        _ => self.atomic(word, op, |value| value, pe, result.is_some()),
                    })?;
                    result.inspect(|&result| self.record(result, earlier));
                    Ok(())
                }
                Step::Tickets { counter, table, count, pe } => group.try_for_each(count, |_| {
                    let ticket = context.atomic_fetch_inc::<u32>(self.sym(counter), pe)?;
                    context.atomic_inc(self.sym::<u64>(table).add(ticket as usize), pe)
                }),
                Step::Locked { lock, counter, rounds, by_trying, pe } => {
                    (0..rounds).try_for_each(|round| {
                        self.locked(
                            self.sym(lock),
                            self.sym(counter),
                            by_trying && round % 2 == 0,
                            pe,
                        )
                    })
                }
                Step::TryLock { lock, result } => context
                    .try_lock(group, self.sym(lock))
                    .map(|taken| self.record(result, taken.into())),
                Step::ClearLock { lock } => context.clear_lock(group, self.sym(lock)),
                Step::WaitUntil { word, cmp, value, result } => context
                    .wait_until(group, self.sym(word), cmp, value)
                    .map(|seen| self.record(result, seen)),
                Step::Ask {
                    query,
                    width,
                    elements,
                    count,
                    status,
                    cmp,
                    values,
                    is_vector,
                    repeats,
                    result,
                } => {
                    group.sync();
                    with_width!(width, E => {
                        let values = self.local::<E>(values);
                        let operand = if is_vector { Operand::Each(values) } else { Operand::One(load_shared(values)) };
                        let excluded = status.map_or(core::ptr::null_mut(), |status| self.local(status));
                        let set = WaitSet { elements: self.sym(elements), count, excluded, cmp, operand };
                        (0..repeats).try_for_each(|_| self.ask(query, &set, result))
                    })
                }
                Step::SkipMeetings { team } => {
                    let team = &self.teams[team];
                    if !team.runs_ahead() {
                        return context.once(group, || Ok(self.skip_meetings(team))).map(drop);
                    }
                    // Skips go by whole turns of the inbox. Real syncs finish its wiping before
                    // one, and go the last part of the way after it.
                    self.sync_until(team, |into_period| into_period + 1 >= team.rows())?;
                    context.once(group, || Ok(self.skip_meetings(team)))?;
                    self.sync_until(team, |into_period| {
                        into_period == 0 || into_period >= PERIOD - 3
                    })
                }
                Step::Sync { team } => context.sync(group, &self.teams[team]),
                Step::Barrier { team } => context.barrier(group, &self.teams[team]),
                Step::Collective { team, collective, transfer } => {
                    self.collective(&self.teams[team], collective, transfer)
                }
            }
        }
    }

    /// Syncs once, and again until the count of meetings is at a `wanted` place in its period.
    unsafe fn sync_until(&self, team: &Team, wanted: impl Fn(u32) -> bool) -> Result<()> {
        let Some(word) = team.meetings().map(|word| self.context.local(word)) else {
            return Ok(());
        };
        // SAFETY: every member calls, and the word is the team's.
        unsafe {
            loop {
                // These are no calls of the program, so a profile does not count them.
                Plain::sync(self.context, self.group, team)?;
                let count = self.context.once(self.group, || Ok(load_shared(word).into()))?;
                if wanted(count as u32 % PERIOD) {
                    return Ok(());
                }
            }
        }
    }

    /// Leaves the channel as that many syncs would, but for flags that nobody looks for any more.
    unsafe fn skip_meetings(&self, team: &Team) -> u64 {
        let Some(word) = team.meetings().map(|word| self.context.local(word)) else { return 0 };
        // SAFETY: the word is the team's, which the caller has to itself.
        unsafe {
            let count = load_shared(word);
            // Meetings take turns at the rows of the inbox.
            let skipped = match count % PERIOD {
                0 => 0,
                into_period => (PERIOD - 2).saturating_sub(into_period) & !(team.rows() - 1),
            };
            store_shared(word, (count + skipped) | !(2 * PERIOD - 1));
            skipped.into()
        }
    }

    #[inline(never)]
    unsafe fn atomic<E: AtomicInteger>(
        &self,
        word: usize,
        op: AtomicOp<u64>,
        narrow: impl Fn(u64) -> E,
        pe: u32,
        fetching: bool,
    ) -> Result<E> {
        let (context, word) = (self.context, self.sym::<E>(word));
        macro_rules! update {
            ($value:ident, $fetching:ident, $posted:ident) => {
                match fetching {
                    true => context.$fetching(word, narrow($value), pe),
                    false => context.$posted(word, narrow($value), pe).map(|()| narrow(0)),
                }
            };
        }
        // SAFETY: the caller's promise.
        unsafe {
            match op {
                AtomicOp::Fetch => context.atomic_fetch(word, pe),
                AtomicOp::CompareSwap { expected, new } => {
                    context.atomic_compare_swap(word, narrow(expected), narrow(new), pe)
                }
                AtomicOp::Swap(value) => update!(value, atomic_swap, atomic_set),
                AtomicOp::Add(value) => update!(value, atomic_fetch_add, atomic_add),
                AtomicOp::And(value) => update!(value, atomic_fetch_and, atomic_and),
                AtomicOp::Or(value) => update!(value, atomic_fetch_or, atomic_or),
                AtomicOp::Xor(value) => update!(value, atomic_fetch_xor, atomic_xor),
            }
        }
    }

    #[inline(never)]
    unsafe fn locked(
        &self,
        lock: Sym<u32>,
        counter: Sym<u64>,
        try_first: bool,
        pe: u32,
    ) -> Result<()> {
        let (context, group) = (self.context, self.group);
        // SAFETY: the caller's promise.
        unsafe {
            if !(try_first && context.try_lock(group, lock)?) {
                context.set_lock(group, lock)?;
            }
            if group.rank() == group.size() - 1 {
                context.p(counter, context.g(counter, pe)? + 1, pe)?;
            }
            context.clear_lock(group, lock)
        }
    }

    #[inline(never)]
    unsafe fn ask<E: Scalar>(&self, query: Query, set: &WaitSet<E>, result: usize) -> Result<()> {
        let (context, group) = (self.context, self.group);
        let list = result + size_of::<u64>();
        // SAFETY: the caller's promise.
        unsafe {
            let mark = |index: Option<usize>| {
                index
                    .inspect(|index| self.record(list + index * size_of::<u64>(), 1))
                    .is_some()
                    .into()
            };
            let answer: usize = match query {
                Query::WaitAll => context.wait_until_all(group, set).map(|()| 1)?,
                Query::TestAll => context.test_all(group, set).into(),
                Query::WaitAny => mark(context.wait_until_any(group, set)?),
                Query::TestAny => mark(context.test_any(group, set)),
                Query::WaitSome => context.wait_until_some(group, set, self.local(list))?,
                Query::TestSome => context.test_some(group, set, self.local(list)),
            };
            self.record(result, answer as u64);
        }
        Ok(())
    }

    #[inline(never)]
    unsafe fn collective(
        &self,
        team: &Team,
        collective: Collective,
        transfer: Transfer,
    ) -> Result<()> {
        let (context, group, count) = (self.context, self.group, transfer.count);
        let (dest, source) = (self.sym::<u8>(transfer.dest), self.sym::<u8>(transfer.source));
        macro_rules! reduce {
            ([$reduction:ident] $($name:ident $operator:ident $element:ty),*) => {
                match $reduction {
                    $(Reduction::$name => apart(|| context.reduce::<$element>(group, team, $operator, dest.cast(), source.cast(), count)),)*
                }
            };
        }
        // SAFETY: the caller's promise.
        unsafe {
            let block = |list: usize, rank: u32| {
                let [start, count] = load_shared(self.local::<[usize; 2]>(list).add(rank as usize));
                Block { start, count }
            };
            match collective {
                Collective::Broadcast { root, root_dest } => apart(|| {
                    context.broadcast_bytes(group, team, dest, source, count, root, root_dest)
                }),
                Collective::Fcollect => {
                    apart(|| context.fcollect(group, team, dest, source, count))
                }
                Collective::Collect { capacity, result } => apart(|| {
                    context
                        .collect(group, team, dest, capacity, source, count)
                        .map(|total| self.record(result, total as u64))
                }),
                Collective::Alltoall => {
                    apart(|| context.alltoall(group, team, dest, source, count))
                }
                Collective::Alltoalls { dest_stride, source_stride } => apart(|| {
                    context.alltoalls::<u16>(
                        group,
                        team,
                        dest.cast(),
                        source.cast(),
                        dest_stride,
                        source_stride,
                        count,
                    )
                }),
                Collective::Alltoallv { received, sent } => apart(|| {
                    context.alltoallv(
                        group,
                        team,
                        dest,
                        |rank| block(received, rank),
                        source,
                        |rank| block(sent, rank),
                    )
                }),
                Collective::Reduce(reduction) => reduction_table!(reduce reduction),
                Collective::ReduceScatter => apart(|| {
                    context.reduce_scatter::<G, f32>(
                        group,
                        team,
                        Sum,
                        dest.cast(),
                        source.cast(),
                        count,
                    )
                }),
                Collective::Scan(scan) => apart(|| {
                    context.scan::<f32>(group, team, scan, dest.cast(), source.cast(), count)
                }),
            }
        }
    }
}

#[inline(never)]
fn apart(call: impl FnOnce() -> Result<()>) -> Result<()> {
    call()
}
