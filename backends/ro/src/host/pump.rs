//! One pass of the relay: it takes what is published, sends it, and answers what waits.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use oxshmem_core::arch::{Order, Word};
use oxshmem_core::{Cause, Completion, Fault, Result, Sym, Thread, Transport};

use super::engine::Engine;
use super::relay::Tally;
use super::{Flow, Space};
use crate::Ro;
use crate::message::{Place, Record, Update};
use crate::ring::Sharing;
use crate::ring::layout::{CELL_BYTES, CELLS, Command, Kind, Queue, Slot, Stage, cells_for};

/// Longer commands gain nothing from being merged.
const MOST_MERGED_BYTES: usize = 256;

/// The next command to take from a queue, and the next to free.
struct Cursor {
    taken: Slot,
    freed: Slot,
}

pub(super) struct Pump {
    engine: Arc<Engine>,
    pub ro: Ro,
    own: Box<dyn Space>,
    n_pes: usize,
    cursors: Vec<Cursor>,
    /// The commands that the pass's quiet completes, each with the place that its data comes to.
    waiting: Vec<(Slot, Command, *mut u8)>,
    /// Holds the data of a pass's merged commands, up to `used`. Empty if none are merged.
    scratch: Vec<u8>,
    used: usize,
    /// The merged command that is not sent yet. Its data ends at `used`.
    run: Option<Command>,
    /// Whether a command has been taken since the last quiet.
    is_unsettled: bool,
}

// SAFETY: the pointers are to the queues and the scratch, which belong to no thread.
unsafe impl Send for Pump {}

impl Pump {
    /// # Safety
    /// As for [`Endpoint::relay`](super::Endpoint::relay).
    pub unsafe fn new(
        engine: Arc<Engine>,
        ro: Ro,
        own: Box<dyn Space>,
        queues: *mut u8,
        sharing: Sharing,
        merges: bool,
    ) -> Self {
        let start = |index| Slot { queue: queues.cast::<Queue>().wrapping_add(index), ticket: 0 };
        let cursors =
            (0..sharing.queues()).map(start).map(|slot| Cursor { taken: slot, freed: slot });
        let in_pass = sharing.queues() * (CELLS as usize * CELL_BYTES + MOST_MERGED_BYTES);
        let scratch = vec![0; if merges { in_pass } else { 0 }];
        let (n_pes, cursors) = (engine.lock().peers.len(), cursors.collect());
        Self {
            engine,
            ro,
            own,
            n_pes,
            cursors,
            waiting: Vec::new(),
            scratch,
            used: 0,
            run: None,
            is_unsettled: false,
        }
    }

    /// Ends the job, and the network's use of the queues.
    pub fn give_up(&self, fault: Fault) {
        self.engine.lock().shut_down(self.engine.watch.board().abort(fault));
    }

    fn fault(&self, cause: Cause) -> Fault {
        let me = self.engine.watch.my_pe();
        Fault::new(cause, me, me as i32)
    }

    /// Takes up to one lap of each queue. Returns whether there was anything.
    pub fn pass(&mut self, tally: &Tally, must_complete: bool) -> Result<bool> {
        let mut has_worked = false;
        for index in 0..self.cursors.len() {
            let (end, mut count) = (self.cursors[index].taken.ticket + CELLS, 0);
            // SAFETY: the queue lives, and a published slot is the relay's.
            unsafe {
                while let slot = self.cursors[index].taken
                    && slot.ticket < end
                    && slot.has_reached(Stage::Published)
                {
                    let command =
                        slot.command().filter(|command| (command.pe as usize) < self.n_pes);
                    let command = command.ok_or(self.fault(Cause::Refused))?;
                    self.take(slot, command, tally)?;
                    self.cursors[index].taken.ticket += cells_for(command.bytes);
                    self.free(index);
                    count += 1;
                }
            }
            tally.commands[index].fetch_add(count, Relaxed);
            has_worked |= count > 0;
        }
        self.send_run()?;
        self.is_unsettled |= has_worked;
        // Finalizing closes the network, and buffers may still be read after that.
        self.is_unsettled &= !self.engine.is_finished.load(Relaxed);
        if (must_complete && self.is_unsettled) || !self.waiting.is_empty() {
            self.is_unsettled = false;
            self.ro.quiet()?;
            self.answer()?;
        } else if has_worked {
            self.ro.progress();
        }
        self.used = 0;
        (0..self.cursors.len()).for_each(|index| self.free(index));
        Ok(has_worked)
    }

    /// For each queue, the ticket before which all commands are complete. Nothing if some are not.
    pub fn settled(&self) -> impl Iterator<Item = u64> {
        self.cursors.iter().filter(|_| !self.is_unsettled).map(|cursor| cursor.taken.ticket)
    }

    /// Lets lanes reuse the released commands at the head of a queue.
    fn free(&mut self, index: usize) {
        let Cursor { taken, freed } = &mut self.cursors[index];
        // SAFETY: the queue lives, and no lane writes a header again before it is freed.
        unsafe {
            while freed.ticket < taken.ticket
                && freed.has_reached(Stage::Released)
                && let Some(command) = freed.command()
            {
                freed.ticket += cells_for(command.bytes);
                Word::store(&raw mut (*freed.queue).freed, freed.ticket, Order::Ordered);
            }
        }
    }

    /// # Safety
    /// `command` is published in `slot`.
    unsafe fn take(&mut self, slot: Slot, command: Command, tally: &Tally) -> Result<()> {
        let Command { kind, pe, offset, bytes, .. } = command;
        let is_transfer = matches!(kind, Kind::Put | Kind::Get | Kind::GetToWindow);
        let mut data = slot.data();
        // SAFETY: the cells are the relay's until it moves the slot on, and the scratch has room for
        // the short commands of a whole pass.
        unsafe {
            if is_transfer && bytes <= MOST_MERGED_BYTES && !self.scratch.is_empty() {
                match &mut self.run {
                    Some(run)
                        if (run.kind, run.pe, run.offset + run.bytes) == (kind, pe, offset) =>
                    {
                        run.bytes += bytes;
                        tally.merged.fetch_add(1, Relaxed);
                    }
                    _ => {
                        self.send_run()?;
                        self.run = Some(command);
                    }
                }
                data = self.scratch.as_mut_ptr().add(self.used);
                self.used += bytes;
                if kind == Kind::Put {
                    data.copy_from_nonoverlapping(slot.data(), bytes);
                }
            } else {
                self.send_run()?;
                match kind {
                    Kind::StagedPut => self.stream(Flow::Out, command, data)?,
                    Kind::StagedGet => self.stream(Flow::In, command, data)?,
                    _ => self.send(command, data)?,
                }
            }
            match kind {
                Kind::Get | Kind::GetToWindow | Kind::Fetch | Kind::Quiet => {
                    self.waiting.push((slot, command, data));
                }
                _ => slot.enter(Stage::Released),
            }
        }
        Ok(())
    }

    /// Does a whole transfer from or to this PE's window.
    ///
    /// # Safety
    /// `data` is that of a staged command. A lane stages only what starts in its PE's window.
    unsafe fn stream(&mut self, flow: Flow, command: Command, data: *mut u8) -> Result<()> {
        let (ro, pe, now) = (self.ro, command.pe, Completion::Blocking);
        // SAFETY: the caller's promise, and each call is done with its piece when it returns.
        unsafe {
            let mut carry = |start: usize, piece: *mut [u8]| {
                let remote = Sym::at_offset(command.offset + start);
                match flow {
                    Flow::Out => ro.put(Thread, remote, piece.cast(), piece.len(), pe, now),
                    Flow::In => ro.get(Thread, piece.cast(), remote, piece.len(), pe, now),
                }
            };
            let bytes = data.cast::<u64>().read() as usize;
            self.own.stream(flow, command.detail as usize, bytes, &mut carry)?;
        }
        self.own.settle().map_err(|cause| self.fault(cause))
    }

    fn send_run(&mut self) -> Result<()> {
        let Some(run) = self.run.take() else { return Ok(()) };
        // SAFETY: the run's data is the end of what is used, which is left alone during the pass.
        unsafe {
            let data = self.scratch.as_mut_ptr().add(self.used - run.bytes);
            self.send(run, data)
        }
    }

    /// # Safety
    /// `data` is the command's, until the pass's quiet if it has an answer.
    unsafe fn send(
        &self,
        Command { kind, pe, offset, bytes, detail }: Command,
        data: *mut u8,
    ) -> Result<()> {
        let (remote, word) =
            (Sym::at_offset(offset), Place { space: self.ro.space, offset: offset as u64 });
        let engine = &*self.engine;
        let update = || {
            // SAFETY: a cell is aligned, and has room for both operands.
            let [value, expected] = unsafe { data.cast::<[u64; 2]>().read() };
            Update::decode([detail, value, expected]).ok_or(self.fault(Cause::Refused))
        };
        if matches!(kind, Kind::Fence | Kind::Signal) {
            engine.lock().fence();
        }
        // SAFETY: the caller's promise.
        unsafe {
            match kind {
                Kind::Put => self.ro.put(Thread, remote, data, bytes, pe, Completion::Blocking),
                Kind::Get | Kind::GetToWindow => {
                    self.ro.get(Thread, data, remote, bytes, pe, Completion::NonBlocking)
                }
                Kind::Post | Kind::Signal => {
                    let update = update()?;
                    engine.with_queue(pe, |queue| queue.post(pe, word, update))
                }
                Kind::Notify => {
                    let update = update()?;
                    engine.with_queue(pe, |queue| queue.notify(pe, word, update))
                }
                Kind::Fetch => {
                    let (record, earlier) =
                        (Record::Fetch(word, update()?), data.cast::<[u8; 8]>());
                    engine.with_queue(pe, |queue| queue.question(pe, record, earlier)).map(drop)
                }
                Kind::Fence | Kind::Quiet | Kind::StagedPut | Kind::StagedGet => Ok(()),
            }
        }
    }

    /// Hands over what a quiet has brought.
    fn answer(&mut self) -> Result<()> {
        // SAFETY: each slot is the relay's, and its data has come. A lane asks for delivery only to
        // its PE's window.
        unsafe {
            for &(_, Command { kind, bytes, detail, .. }, data) in &self.waiting {
                if kind == Kind::GetToWindow {
                    self.own.write(detail as usize, std::slice::from_raw_parts(data, bytes));
                }
            }
            // The deliveries are complete before a quiet that follows them is answered.
            self.own.settle().map_err(|cause| self.fault(cause))?;
            for (slot, Command { kind, bytes, .. }, data) in self.waiting.drain(..) {
                if kind == Kind::Get && data != slot.data() {
                    slot.data().copy_from_nonoverlapping(data, bytes);
                }
                let has_data = matches!(kind, Kind::Get | Kind::Fetch);
                slot.enter(if has_data { Stage::Answered } else { Stage::Released });
            }
        }
        Ok(())
    }
}
