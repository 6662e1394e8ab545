//! The recorder of a GPU's kernels, and the thread that reads their log.

use std::mem::offset_of;
use std::ops::Range;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use oxshmem_core::arch::now_ns;
use oxshmem_core::observe::{Event, Log, Probe, Recorder, Stage};
use oxshmem_gpu::{Buffer, Gpu, HostBuffer};

use super::report::Reporter;
use super::{Caller, ContextProfile, lock};
use crate::{Error, Result};

/// The events that may be unread at once, in 16 MiB.
const LOG_CAPACITY: usize = 1 << 18;
const READ_EVERY: Duration = Duration::from_millis(2);

struct Reader {
    log: Log,
    _memory: HostBuffer,
    reporter: Arc<Reporter>,
    window: usize,
    /// How far the host's clock is ahead of the GPU's, at most.
    clock_ahead_ns: Option<i64>,
    has_told_refusal: bool,
}

impl Reader {
    fn next(&mut self) -> Option<Event> {
        // SAFETY: this value keeps the memory, and is its one reader.
        unsafe { self.log.next() }
    }

    /// The host's clock less the GPU's at the end of `event`, which has just been read.
    fn delay_ns(event: &Event) -> i64 {
        now_ns().wrapping_sub(event.start_ns + event.took_ns) as i64
    }

    fn read(&mut self) {
        // Looked for first, so that all events from before it are in the log.
        // SAFETY: this value keeps the memory.
        let refusal = unsafe { self.log.refusal() };
        // A kernel that keeps the log full must not keep the caller here.
        for _ in 0..LOG_CAPACITY {
            let Some(mut event) = self.next() else { break };
            if event.stage == Stage::Return as u8 {
                let ahead_ns = self.clock_ahead_ns.get_or_insert_with(|| Self::delay_ns(&event));
                event.start_ns = event.start_ns.wrapping_add_signed(*ahead_ns);
            }
            self.reporter.report(Caller::Kernel, &event);
        }
        if let Some(event) = refusal.filter(|_| !self.has_told_refusal) {
            self.has_told_refusal = true;
            self.reporter.report_refusal(&event, self.window);
        }
    }
}

pub(crate) struct KernelRecorder {
    gpu: Gpu,
    /// What the GPU's copy started as.
    header: Recorder,
    probe: Probe,
    reader: Arc<Mutex<Reader>>,
    /// Dropping the sender stops the thread.
    thread: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
    _memory: Buffer,
}

// SAFETY: the header is never changed, and has no sink.
unsafe impl Send for KernelRecorder {}
// SAFETY: as for `Send`.
unsafe impl Sync for KernelRecorder {}

impl KernelRecorder {
    /// The recorder for a world of `n_pes`, in which this PE's window starts at `window`.
    pub(super) fn new(
        gpu: &Gpu,
        reporter: Arc<Reporter>,
        n_pes: u32,
        window: usize,
    ) -> Result<Self> {
        let wants = reporter.wants(Caller::Kernel);
        let capacity = if wants.entries() || wants.returns() { LOG_CAPACITY } else { 1 };
        let log_memory = gpu.allocate_host(Log::bytes(capacity))?;
        let log = Log::new(log_memory.as_ptr(), capacity);
        let header = Recorder { wants, n_pes, log, ..Recorder::default() };
        let memory = gpu.allocate(header.bytes() + Recorder::ALIGN)?;
        let start = memory.as_ptr().map_addr(|address| address.next_multiple_of(Recorder::ALIGN));
        let stream = gpu.stream()?;
        // SAFETY: both buffers are new and have room, and the world keeps this value for its kernels.
        let probe = unsafe {
            log_memory.as_ptr().write_bytes(0, Log::bytes(capacity));
            stream.fill(start, 0, header.bytes())?;
            stream.copy_now(start, (&raw const header).cast(), size_of::<Recorder>())?;
            Probe::new(start.cast())
        };
        let pe = reporter.pe;
        let reader = Arc::new(Mutex::new(Reader {
            log,
            _memory: log_memory,
            reporter,
            window,
            clock_ahead_ns: None,
            has_told_refusal: false,
        }));
        let ((stop, stopped), shared) = (mpsc::channel(), reader.clone());
        let read = move || {
            while stopped.recv_timeout(READ_EVERY) == Err(RecvTimeoutError::Timeout) {
                lock(&shared).read();
            }
            lock(&shared).read();
        };
        let start_thread = || thread::Builder::new().name("oxshmem log".into()).spawn(read);
        let thread = (capacity > 1 || wants.checks()).then(start_thread).transpose();
        let thread = thread.map_err(|reason| Error::NoThread { pe, reason })?.map(|it| (stop, it));
        Ok(Self { gpu: gpu.clone(), header, probe, reader, thread, _memory: memory })
    }

    pub(crate) fn probe(&self) -> Probe {
        self.probe
    }

    /// The device address of a field of the recorder, or of what follows it.
    fn at(&self, offset: usize) -> *mut u8 {
        self.probe.recorder().cast::<u8>().wrapping_add(offset)
    }

    fn fetch(&self, part: Range<usize>) -> Result<Vec<u64>> {
        let mut words = vec![0u64; part.len() / size_of::<u64>()];
        // SAFETY: callers name a part of the recorder. A stream of its own waits for no kernel.
        unsafe {
            self.gpu.stream()?.copy_now(
                words.as_mut_ptr().cast(),
                self.at(part.start),
                part.len(),
            )?
        };
        Ok(words)
    }

    fn ledgers(&self) -> Range<usize> {
        size_of::<Recorder>()..self.header.bytes()
    }

    /// Reports what kernels have logged.
    pub(super) fn read_log(&self) {
        lock(&self.reader).read();
    }

    /// The number of events that the log had no room for.
    pub(super) fn lost(&self) -> Result<u64> {
        let start = offset_of!(Recorder, log.lost);
        Ok(self.fetch(start..start + size_of::<u64>())?[0])
    }

    /// Only for a build that counts.
    pub(super) fn contexts(&self) -> Result<Vec<ContextProfile>> {
        let ledgers = self.fetch(self.ledgers())?;
        // SAFETY: it is a copy of all of them.
        Ok(unsafe {
            ContextProfile::read_all(Caller::Kernel, ledgers.as_ptr().cast(), self.header.n_pes)
        })
    }

    pub(super) fn reset(&self) -> Result<()> {
        let (stream, ledgers) = (self.gpu.stream()?, self.ledgers());
        // SAFETY: the range is part of the recorder, and the fill ends below.
        unsafe { stream.fill(self.at(ledgers.start), 0, ledgers.len())? };
        Ok(stream.synchronize()?)
    }

    /// Sets the GPU's clock against the host's, by a few runs of `call`, which makes one call in a
    /// kernel and waits for it. Those calls are not reported.
    pub(crate) fn compare_clocks(&self, call: impl Fn() -> Result<()>) -> Result<()> {
        let mut reader = lock(&self.reader);
        if !reader.reporter.has_timeline() {
            return Ok(());
        }
        for _ in 0..4 {
            call()?;
            while let Some(event) = reader.next() {
                let delay_ns =
                    (event.stage == Stage::Return as u8).then(|| Reader::delay_ns(&event));
                reader.clock_ahead_ns = reader.clock_ahead_ns.into_iter().chain(delay_ns).min();
            }
        }
        self.reset()
    }

    /// Lets kernels' calls name the offsets that the heap has handed out.
    pub(crate) fn allow_heap(&self, offsets: Range<usize>) -> Result<()> {
        self.allow(0, offsets)
    }

    /// Lets them name a registered buffer. Those lie together, at the end of the window.
    pub(crate) fn allow_registered(&self, offsets: Range<usize>) -> Result<()> {
        let start = offset_of!(Recorder, symmetric) + size_of::<[u64; 2]>();
        match self.fetch(start..start + size_of::<[u64; 2]>())?[..] {
            [start, end] if start < end => {
                self.allow(1, offsets.start.min(start as usize)..offsets.end.max(end as usize))
            }
            _ => self.allow(1, offsets),
        }
    }

    fn allow(&self, index: usize, Range { start, end }: Range<usize>) -> Result<()> {
        if !self.header.wants.checks() {
            return Ok(());
        }
        let pair = self.at(offset_of!(Recorder, symmetric) + index * size_of::<[u64; 2]>());
        let stream = self.gpu.stream()?;
        // SAFETY: both words are the recorder's. Each is stored whole, since kernels may be running.
        unsafe {
            stream.store(pair, start as u64, true)?;
            stream.store(pair.wrapping_add(size_of::<u64>()), end as u64, true)?;
        }
        Ok(stream.synchronize()?)
    }
}

impl Drop for KernelRecorder {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            _ = thread.join();
        }
    }
}
