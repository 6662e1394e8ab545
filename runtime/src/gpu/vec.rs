//! Symmetric GPU arrays, and views of them.

use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;

use oxshmem_core::Sym;

use super::{GpuWorld, Shared};
use crate::heap::OwnedBlock;
use crate::symmetric::indices;
use crate::{Element, Result};

impl GpuWorld {
    /// A symmetric array of `len` zeros. Collective; every PE passes the same length.
    pub fn alloc<T: Element>(&self, len: usize) -> Result<GpuVec<T>> {
        let (block, dirty) = self.heap.allocate_owned::<T>(self.everyone.host(), len)?;
        self.note_allocation()?;
        self.wipe(Sym::at_offset(dirty.start), dirty.len(), self.everyone.host())?;
        Ok(GpuVec { block, len, shared: self.shared.clone(), element: PhantomData })
    }

    /// A symmetric array that starts as each PE's own `values`, all of one length. Collective.
    pub fn alloc_from<T: Element>(&self, values: &[T]) -> Result<GpuVec<T>> {
        let array = self.alloc(values.len())?;
        array.write(0, values)?;
        self.everyone.host().sync()?;
        Ok(array)
    }
}

/// An array that every PE has a copy of on its GPU, from [`GpuWorld::alloc`].
///
/// Dropping it waits for nobody. Its memory is reused once every PE has dropped its own.
pub struct GpuVec<T> {
    block: OwnedBlock,
    len: usize,
    shared: Arc<Shared>,
    element: PhantomData<T>,
}

impl<T: Element> GpuVec<T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// What a kernel takes as the array's symmetric address.
    pub fn sym(&self) -> Sym<T> {
        Sym::at_offset(self.block.offset)
    }

    /// The device address of this PE's copy.
    pub fn as_ptr(&self) -> *mut T {
        self.shared.device.local(self.sym())
    }

    /// The whole array.
    pub fn all(&self) -> GpuSlice<'_, T> {
        GpuSlice { start: self.as_ptr().expose_provenance(), len: self.len, owner: PhantomData }
    }

    /// The elements in `range`.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<GpuSlice<'_, T>> {
        let (all, range) = (self.all(), indices(range, self.len)?);
        Ok(GpuSlice { start: all.start + range.start * size_of::<T>(), len: range.len(), ..all })
    }

    /// The element at `index`.
    pub fn at(&self, index: usize) -> Result<GpuCell<'_, T>> {
        self.slice(index..=index).map(GpuCell)
    }

    /// Replaces this PE's elements from `start` on by `values`, after the queued kernels.
    pub fn write(&self, start: usize, values: &[T]) -> Result<()> {
        let to = self.bytes_from(start, values.len())?;
        // SAFETY: the range is checked, and one side is on the GPU.
        Ok(unsafe { self.shared.stream.copy_now(to, values.as_ptr().cast(), size_of_val(values)) }?)
    }

    /// Copies this PE's elements from `start` on to `values`, after the queued kernels. Fails if
    /// the job has.
    pub fn read(&self, start: usize, values: &mut [T]) -> Result<()> {
        let from = self.bytes_from(start, values.len())?;
        // SAFETY: as in `write`.
        let copied = self.shared.stream.synchronize().and_then(|()| unsafe {
            _ = self.shared.engine().complete_kernels();
            self.shared.stream.copy_now(values.as_mut_ptr().cast(), from, size_of_val(values))
        });
        self.shared.engine().check_job()?;
        Ok(copied?)
    }

    /// This PE's copy, as for [`GpuVec::read`].
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); self.len];
        self.read(0, &mut values).map(|()| values)
    }

    fn bytes_from(&self, start: usize, count: usize) -> Result<*mut u8> {
        Ok(self
            .as_ptr()
            .wrapping_add(indices(start..start.saturating_add(count), self.len)?.start)
            .cast())
    }
}

/// A range of a [`GpuVec`].
#[derive(Clone, Copy)]
pub struct GpuSlice<'a, T> {
    start: usize,
    len: usize,
    owner: PhantomData<&'a T>,
}

/// One element of a [`GpuVec`].
#[derive(Clone, Copy)]
pub struct GpuCell<'a, T>(pub(super) GpuSlice<'a, T>);

impl<T: Element> GpuSlice<'_, T> {
    /// The number of elements.
    pub fn len(self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// The device address of this PE's copy.
    pub fn as_ptr(self) -> *mut T {
        std::ptr::with_exposed_provenance_mut(self.start)
    }

    pub(super) fn overlaps(self, other: Self) -> bool {
        let end = |slice: Self| slice.start + slice.len * size_of::<T>();
        self.start.max(other.start) < end(self).min(end(other))
    }
}
