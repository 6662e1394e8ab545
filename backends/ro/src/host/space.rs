//! The memory that requests are applied to.

use std::ops::Range;
use std::sync::Arc;

use oxshmem_core::arch::{Order, Word, copy};
use oxshmem_core::{Cause, Fault, Thread};

use crate::message::{Place, Update};
use crate::{Key, Network};

/// Which way [`Space::stream`] moves data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// From the window to the network.
    Out,
    /// From the network to the window.
    In,
}

/// Sends or fills a piece in host memory, given its distance from the start of the whole.
pub type Carry<'a> = &'a mut dyn FnMut(usize, *mut [u8]) -> Result<(), Fault>;

/// One of this PE's windows. Whoever sees the effect of a call sees those of all earlier ones.
///
/// Each method's caller promises that the bytes lie in the window's segments, and that a word is
/// aligned.
#[allow(clippy::missing_safety_doc)]
pub trait Space: Send {
    /// Copies from the window.
    unsafe fn read(&mut self, offset: usize, to: &mut [u8]);

    /// Copies to the window. An aligned word is stored in one piece.
    unsafe fn write(&mut self, offset: usize, from: &[u8]);

    /// Moves `bytes` at `offset` through `carry`, in pieces and in their order, until that fails.
    /// [`Space::settle`] completes it, and tells of the space's own failure.
    unsafe fn stream(
        &mut self,
        flow: Flow,
        offset: usize,
        bytes: usize,
        carry: Carry<'_>,
    ) -> Result<(), Fault> {
        if let Some(window) = self.direct() {
            return carry(
                0,
                std::ptr::slice_from_raw_parts_mut(window.wrapping_add(offset), bytes),
            );
        }
        let mut copy = vec![0; bytes];
        // SAFETY: the caller's promise.
        unsafe {
            if flow == Flow::Out {
                self.read(offset, &mut copy);
            }
            carry(0, &raw mut *copy)?;
            if flow == Flow::In {
                self.write(offset, &copy);
            }
        }
        Ok(())
    }

    /// Applies `update` atomically with respect to every other atomic, and returns the earlier value.
    unsafe fn atomic(&mut self, offset: usize, update: Update) -> u64;

    /// As [`Space::atomic`], without the earlier value.
    unsafe fn post(&mut self, offset: usize, update: Update) {
        // SAFETY: the caller's promise.
        unsafe { self.atomic(offset, update) };
    }

    /// Completes the writes and posts so far, and tells whether any call has failed. A space that
    /// finds its bytes missing gives [`Cause::Refused`].
    fn settle(&mut self) -> Result<(), Cause> {
        Ok(())
    }

    /// The start of the window, if a network can be given its memory.
    fn direct(&self) -> Option<*mut u8>;
}

/// A window in host memory.
pub struct HostSpace {
    window: *mut u8,
    _owner: Arc<dyn Send + Sync>,
}

// SAFETY: the window is shared memory, which every thread may access.
unsafe impl Send for HostSpace {}

impl HostSpace {
    /// The window that starts at `window`.
    ///
    /// # Safety
    /// `window` is aligned to 8, and `owner` keeps each of its segments mapped.
    pub unsafe fn new(window: *mut u8, owner: Arc<dyn Send + Sync>) -> Self {
        Self { window, _owner: owner }
    }
}

/// Copies between buffers that others may use meanwhile. A word that is aligned on either side is
/// accessed once there, which `memmove` does not promise.
#[inline(always)]
pub(super) unsafe fn copy_shared(to: *mut u8, from: *const u8, bytes: usize) {
    #[inline(always)]
    unsafe fn word<W: Word>(to: *mut W, from: *const W) {
        // SAFETY: the caller's promise.
        unsafe {
            let value = if from.is_aligned() {
                W::load(from, Order::Ordered)
            } else {
                from.read_unaligned()
            };
            if to.is_aligned() {
                W::store(to, value, Order::Ordered)
            } else {
                to.write_unaligned(value)
            }
        }
    }
    // SAFETY: the caller vouches for both buffers.
    unsafe {
        match bytes {
            8 => word::<u64>(to.cast(), from.cast()),
            4 => word::<u32>(to.cast(), from.cast()),
            2 => word::<u16>(to.cast(), from.cast()),
            1 => word::<u8>(to, from),
            _ => copy(Thread, to, from, bytes),
        }
    }
}

impl Space for HostSpace {
    unsafe fn read(&mut self, offset: usize, to: &mut [u8]) {
        // SAFETY: the caller's promise.
        unsafe { copy_shared(to.as_mut_ptr(), self.window.add(offset), to.len()) }
    }

    unsafe fn write(&mut self, offset: usize, from: &[u8]) {
        // Earlier requests are visible first, which is all that a peer's fence needs here.
        oxshmem_core::arch::fence_release();
        // SAFETY: the caller's promise.
        unsafe { copy_shared(self.window.add(offset), from.as_ptr(), from.len()) }
    }

    unsafe fn atomic(&mut self, offset: usize, update: Update) -> u64 {
        // SAFETY: the caller's promise.
        unsafe { update.apply(self.window.add(offset)) }
    }

    fn direct(&self) -> Option<*mut u8> {
        Some(self.window)
    }
}

struct Segment {
    offsets: Range<u64>,
    /// What the network answered, once it has been asked to expose the segment.
    exposure: Option<Option<Key>>,
}

struct Window {
    space: Box<dyn Space>,
    segments: Vec<Segment>,
    /// The segments, with neighbours joined.
    reachable: Vec<Range<u64>>,
}

impl Window {
    fn join_segments(&mut self) {
        self.segments.sort_by_key(|segment| segment.offsets.start);
        self.reachable.clear();
        for Segment { offsets, .. } in &self.segments {
            match self.reachable.last_mut() {
                Some(last) if last.end == offsets.start => last.end = offsets.end,
                _ => self.reachable.push(offsets.clone()),
            }
        }
    }
}

/// This PE's spaces, and the parts of them that peers may use.
#[derive(Default)]
pub(super) struct Spaces(Vec<Window>);

impl Spaces {
    pub fn add(&mut self, space: Box<dyn Space>) -> Option<u8> {
        let number = self.0.len().try_into().ok()?;
        self.0.push(Window { space, segments: Vec::new(), reachable: Vec::new() });
        Some(number)
    }

    pub fn add_segment(&mut self, space: u8, offsets: Range<u64>) {
        let window = &mut self.0[usize::from(space)];
        window.segments.push(Segment { offsets, exposure: None });
        window.join_segments();
    }

    /// Returns the address of the segment, if the network has to withdraw it.
    pub fn remove_segment(&mut self, start: Place) -> Option<*mut u8> {
        let window = &mut self.0[usize::from(start.space)];
        let index = window.segments.iter().position(|it| it.offsets.start == start.offset)?;
        let removed = window.segments.remove(index);
        window.join_segments();
        removed.exposure??;
        Some(window.space.direct()?.wrapping_add(start.offset as usize))
    }

    pub fn settle(&mut self) -> Result<(), Cause> {
        self.0.iter_mut().try_for_each(|window| window.space.settle())
    }

    /// The space of `place`, if `bytes` from there lie in its segments.
    #[inline(always)]
    pub fn holding(&mut self, place: Place, bytes: u64) -> Option<&mut dyn Space> {
        let (window, end) =
            (self.0.get_mut(usize::from(place.space))?, place.offset.checked_add(bytes)?);
        let holds = |range: &Range<u64>| range.start <= place.offset && end <= range.end;
        window.reachable.iter().any(holds).then_some(&mut *window.space)
    }

    /// The segment that holds `place`, and its key. Memory is exposed only once a transfer needs it.
    pub fn expose(
        &mut self,
        place: Place,
        network: &mut dyn Network,
    ) -> Option<(Range<u64>, Option<Key>)> {
        let Window { space, segments, .. } = self.0.get_mut(usize::from(place.space))?;
        let Segment { offsets, exposure } =
            segments.iter_mut().find(|segment| segment.offsets.contains(&place.offset))?;
        let key = exposure.get_or_insert_with(|| {
            let start = space.direct()?.wrapping_add(offsets.start as usize);
            let bytes = (offsets.end - offsets.start) as usize;
            // SAFETY: a segment is mapped until it is removed, and the network is dropped first.
            unsafe { network.expose(std::ptr::slice_from_raw_parts_mut(start, bytes)) }
        });
        Some((offsets.clone(), *key))
    }

    /// If `local` lies in a segment, exposes that, and returns how many of its bytes are left.
    pub fn expose_around(&mut self, local: *mut u8, network: &mut dyn Network) -> Option<usize> {
        (0..self.0.len()).find_map(|space| {
            let offset = local.addr().checked_sub(self.0[space].space.direct()?.addr())? as u64;
            let (segment, _) = self.expose(Place { space: space as u8, offset }, network)?;
            Some((segment.end - offset) as usize)
        })
    }
}
