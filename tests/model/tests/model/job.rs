//! PEs that map each other's windows.

use oxshmem_core::arch::{Scope, load_shared, pause, store_shared};
use oxshmem_core::{
    Atomic, AtomicOp, Board, ChannelLayout, Completion, Context, Element, Group, PeSet, Result,
    Sym, Team, Transport, Watch,
};
use oxshmem_ipc::Ipc;

use crate::processor::{allocate, on_threads, require};

pub const LAYOUT: ChannelLayout = ChannelLayout::HOST;
const WINDOW_BYTES: usize = LAYOUT.bytes() + 8 * ARRAY_BYTES;
const ARRAY_BYTES: usize = 512;

/// Symmetric array `index`.
pub const fn array<E>(index: usize) -> Sym<E> {
    Sym::at_offset(LAYOUT.bytes() + index * ARRAY_BYTES)
}

pub fn watch(pe: u32) -> Watch {
    // SAFETY: no wait lasts long enough to look at the board.
    unsafe { Watch::new(Board::from_raw(std::ptr::dangling_mut::<u64>().cast()), pe, false, None) }
}

/// One PE.
#[derive(Clone, Copy)]
pub struct Pe<T = Ipc> {
    pub context: Context<T>,
    pub team: Team,
    pub me: u32,
}

impl<T: Transport> Pe<T> {
    pub fn store<E: Element>(&self, place: Sym<E>, value: E) {
        // SAFETY: scenarios name places in the window.
        unsafe { store_shared(self.context.local(place), value) }
    }

    pub fn load<E: Element>(&self, place: Sym<E>) -> E {
        // SAFETY: as above.
        unsafe { load_shared(self.context.local(place)) }
    }

    #[track_caller]
    pub fn require<E: Element + PartialEq + std::fmt::Debug>(&self, place: Sym<E>, expected: E) {
        require(self.load(place), expected);
    }
}

/// The windows of a job.
#[derive(Clone, Copy)]
pub struct Job {
    base: *mut u8,
    pub n_pes: u32,
}

impl Job {
    pub fn new(n_pes: u32) -> Self {
        Self { base: allocate(n_pes as usize * WINDOW_BYTES), n_pes }
    }

    pub fn pe(self, me: u32) -> Pe {
        self.pe_over(me, |ipc| ipc)
    }

    pub fn pe_over<T: Transport>(self, me: u32, wrap: impl FnOnce(Ipc) -> T) -> Pe<T> {
        // SAFETY: the windows last for the run.
        let ipc = unsafe { Ipc::new(self.base, WINDOW_BYTES, me) };
        let (context, channel) =
            (Context::new(wrap(ipc), watch(me), self.n_pes), Sym::at_offset(0));
        let (members, nodes) = (PeSet::world(self.n_pes), context.transport().node_size());
        let team = Team::over_channel(members, me, channel, context.local(channel), LAYOUT, nodes);
        Pe { context, team, me }
    }

    /// Runs `main` on a thread for each PE.
    pub fn run(self, main: impl Fn(Pe) -> Result<()> + Copy + 'static) {
        on_threads(self.n_pes as usize, move |me| main(self.pe(me as u32)).unwrap());
    }
}

/// Says that the PEs are on nodes of two, so that teams meet by nodes.
#[derive(Clone, Copy)]
pub struct InPairs(pub Ipc);

// SAFETY: each operation is that of `Ipc`.
unsafe impl Transport for InPairs {
    fn local(&self, address: Sym<u8>) -> *mut u8 {
        self.0.local(address)
    }

    fn direct(&self, address: Sym<u8>, pe: u32) -> Option<*mut u8> {
        self.0.direct(address, pe)
    }

    unsafe fn put(
        &self,
        group: impl Group,
        dest: Sym<u8>,
        source: *const u8,
        bytes: usize,
        pe: u32,
        completion: Completion,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.0.put(group, dest, source, bytes, pe, completion) }
    }

    unsafe fn get(
        &self,
        group: impl Group,
        dest: *mut u8,
        source: Sym<u8>,
        bytes: usize,
        pe: u32,
        completion: Completion,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.0.get(group, dest, source, bytes, pe, completion) }
    }

    unsafe fn atomic<W: Atomic>(&self, word: Sym<W>, op: AtomicOp<W>, pe: u32) -> Result<W> {
        // SAFETY: the caller's promise.
        unsafe { self.0.atomic(word, op, pe) }
    }

    unsafe fn post_atomic<W: Atomic>(&self, word: Sym<W>, op: AtomicOp<W>, pe: u32) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.0.post_atomic(word, op, pe) }
    }

    fn fence(&self) -> Result<()> {
        Ok(())
    }

    fn quiet(&self) -> Result<()> {
        Ok(())
    }

    fn node_size(&self) -> Option<u32> {
        Some(2)
    }
}

/// A workgroup of one lane, which takes the paths that are meant for lanes.
#[derive(Clone, Copy)]
pub struct OneLane;

impl Group for OneLane {
    const SCOPE: Scope = Scope::Workgroup;

    fn rank(self) -> u32 {
        0
    }

    fn size(self) -> u32 {
        1
    }

    fn sync(self) {}

    fn all(self, vote: bool) -> bool {
        vote
    }

    fn share(self, value: u64) -> u64 {
        value
    }

    fn shuffle(self, value: u32, _: u32) -> u32 {
        value
    }

    /// Lanes that poll in step vote after each poll, and do not pause.
    fn all_neighbours(self, vote: bool) -> bool {
        if !vote {
            pause(0);
        }
        vote
    }
}
