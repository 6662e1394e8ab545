//! Blocks that are freed by hand, addresses, and registered buffers: what language bindings need.

use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::{MutexGuard, PoisonError};

use oxshmem_core::Sym;
use oxshmem_gpu::{HostRegistration, Place};

use super::GpuWorld;
use crate::raw::RawTeam;
use crate::settings::GPU_HEAP_SIZE;
use crate::{Error, Result};

/// Local buffers by address.
pub(super) type Registered = BTreeMap<usize, Local>;

pub(super) struct Local {
    end: usize,
    #[cfg(feature = "gda")]
    _for_nic: Option<super::direct::LocalSegment>,
    pin: Option<HostRegistration>,
}

impl GpuWorld {
    /// A block of `size` bytes, of unknown content unless `zeroed`. Collective, and a barrier.
    pub fn allocate_raw(&self, size: usize, align: usize, zeroed: bool) -> Result<NonNull<u8>> {
        self.complete_kernels()?;
        let allocation = self.heap.allocate(self.everyone.host(), size, align)?;
        self.note_allocation()?;
        if zeroed {
            self.wipe(
                Sym::at_offset(allocation.dirty.start),
                allocation.dirty.len(),
                self.everyone.host(),
            )?;
        }
        Ok(self.pointer_to(allocation.offset))
    }

    /// Frees a block. Collective, and a barrier.
    ///
    /// # Safety
    /// If `block` is the start of a block, it came from [`GpuWorld::allocate_raw`].
    pub unsafe fn free_raw(&self, block: NonNull<u8>) -> Result<()> {
        self.complete_kernels()?;
        self.heap.free(self.everyone.host(), self.sym_of(block.as_ptr())?.offset())
    }

    /// The symmetric address of `local`, a device address in this PE's window.
    #[inline]
    pub fn sym_of<T>(&self, local: *const T) -> Result<Sym<T>> {
        let offset =
            local.addr().wrapping_sub(self.shared.device.local(Sym::<u8>::at_offset(0)).addr());
        match offset < self.engine().memory.window().stride {
            true => Ok(Sym::at_offset(offset)),
            false => Err(Error::Foreign("buffer")),
        }
    }

    /// Whether all of the `bytes` at `start` are in the heap or in a symmetric registration.
    pub fn holds<T>(&self, start: Sym<T>, bytes: usize) -> bool {
        self.engine().memory.holds(start.offset(), bytes)
    }

    /// The device address of the copy of `address` on `pe`, if that is a mapped PE.
    pub fn ptr<T>(&self, address: Sym<T>, pe: usize) -> Option<*mut T> {
        self.engine()
            .windows
            .get(pe)
            .is_some_and(|&window| window != 0)
            .then(|| self.raw_host().transport().on_device(address, pe as u32).cast())
    }

    /// [`World::shared_team`](crate::World::shared_team), for kernels and stream calls.
    pub fn shared_team(&self) -> RawTeam {
        self.mapped
    }

    /// Lets kernels and stream calls use `len` private bytes as the local side of a transfer. Host
    /// memory is pinned, which can wait for running kernels. Where the driver gives it a second
    /// address, the user's own kernels need [`GpuWorld::for_kernels`].
    ///
    /// # Safety
    /// The range stays mapped until it is unregistered or this value is dropped.
    pub unsafe fn register_local(&self, start: *mut u8, len: usize) -> Result<()> {
        let refuse = |why| Error::Registration { address: start.addr(), why };
        let end = start.addr().checked_add(len).filter(|_| len > 0 && !start.is_null());
        let end = end.ok_or(refuse("it is null, empty or too long"))?;
        let mut registered = self.registered();
        if registered.range(..end).next_back().is_some_and(|(_, below)| below.end > start.addr()) {
            return Err(refuse("it overlaps a registered buffer"));
        }
        let is_known = |address| Ok::<_, Error>(self.gpu.place_of(address)? != Place::Pageable);
        let pin = match is_known(start)? && is_known(start.wrapping_add(len - 1))? {
            true => None,
            // SAFETY: the caller's promise.
            false => Some(unsafe { self.gpu.register_host(start, len) }?),
        };
        let local = Local {
            end,
            #[cfg(feature = "gda")]
            _for_nic: self.engine().gda().and_then(|endpoint| {
                let memory = std::ptr::slice_from_raw_parts_mut(start, len);
                let for_kernels = pin.as_ref().map_or(start, HostRegistration::device_ptr);
                // SAFETY: the caller's promise.
                unsafe { super::direct::LocalSegment::new(endpoint, memory, for_kernels) }
            }),
            pin,
        };
        registered.insert(start.addr(), local);
        Ok(())
    }

    /// Where kernels find `local`: the same address, unless it is registered host memory.
    pub fn for_kernels(&self, local: *const u8) -> *mut u8 {
        match self.registered().range(..=local.addr()).next_back() {
            Some((start, Local { end, pin: Some(pin), .. })) if local.addr() < *end => {
                pin.device_ptr().wrapping_add(local.addr() - start)
            }
            _ => local.cast_mut(),
        }
    }

    /// Undoes [`GpuWorld::register_local`].
    pub fn unregister_local(&self, start: *mut u8) -> Result<()> {
        let why = "no registered buffer starts there";
        self.registered()
            .remove(&start.addr())
            .map(drop)
            .ok_or(Error::Registration { address: start.addr(), why })
    }

    /// Undoes every [`GpuWorld::register_local`].
    pub fn unregister_all_local(&self) {
        self.registered().clear();
    }

    /// Makes each PE's own buffer symmetric, and gives a second address of it, which calls must use.
    /// The heap is a VMM one, and the buffer is one whole mapped allocation with the heap's type of
    /// handle, equally long on all PEs. Collective; all PEs get the same outcome.
    pub fn register_symmetric(&self, start: *mut u8, len: usize) -> Result<NonNull<u8>> {
        let offset =
            self.engine().memory.alias(start, len).map_err(Error::of_heap(GPU_HEAP_SIZE))?;
        let mut recorders = self.shared.recorder.iter();
        recorders.try_for_each(|recorder| recorder.allow_registered(offset..offset + len))?;
        Ok(self.pointer_to(offset))
    }

    /// Undoes [`GpuWorld::register_symmetric`], given what that returned. Collective.
    ///
    /// # Safety
    /// This PE's kernels and streams are done with every PE's copy of the buffer.
    pub unsafe fn unregister_symmetric(&self, alias: *mut u8) -> Result<()> {
        self.complete_kernels()?;
        // A PE with a wrong address still takes part, so that the others learn of it.
        let offset = self.sym_of(alias).map_or(usize::MAX, Sym::offset);
        self.engine().memory.unalias(offset).map_err(Error::of_heap(GPU_HEAP_SIZE))
    }

    fn registered(&self) -> MutexGuard<'_, Registered> {
        self.registered.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn pointer_to(&self, offset: usize) -> NonNull<u8> {
        NonNull::new(self.shared.device.local(Sym::at_offset(offset)))
            .expect("a mapping is never at address 0")
    }
}
