use std::ffi::c_void;
use std::time::Duration;

use crate::{Error, Function, Gpu, Handle, Shape};

impl Gpu {
    /// A new stream, which does not wait for the default one.
    pub fn stream(&self) -> Result<Stream, Error> {
        Ok(Stream { handle: self.driver.create_stream(false)?, is_owned: true, gpu: self.clone() })
    }

    /// As [`Gpu::stream`], with kernels that take the next free place on the GPU before others do.
    pub fn urgent_stream(&self) -> Result<Stream, Error> {
        Ok(Stream { handle: self.driver.create_stream(true)?, is_owned: true, gpu: self.clone() })
    }

    /// A stream that the caller owns, such as a `cudaStream_t`. Null is the default stream.
    ///
    /// # Safety
    /// The stream belongs to this GPU and outlives the result.
    pub unsafe fn borrow_stream(&self, raw: *mut c_void) -> Stream {
        Stream { handle: raw.expose_provenance(), is_owned: false, gpu: self.clone() }
    }

    /// A new event, for timing.
    pub fn event(&self) -> Result<Event, Error> {
        Ok(Event { handle: self.driver.create_event()?, gpu: self.clone() })
    }
}

/// A kernel's arguments: a tuple of values, or a slice of pointers to them.
pub trait Arguments {
    /// Calls `launch` with a pointer to each argument.
    fn with_pointers<R>(&self, launch: impl FnOnce(&[*const c_void]) -> R) -> R;
}

impl Arguments for &[*const c_void] {
    fn with_pointers<R>(&self, launch: impl FnOnce(&[*const c_void]) -> R) -> R {
        launch(self)
    }
}

macro_rules! tuples {
    () => { tuples!(@one); };
    ($first:ident $($rest:ident)*) => {
        tuples!(@one $first $($rest)*);
        tuples!($($rest)*);
    };
    (@one $($type:ident)*) => {
        impl<$($type: Copy),*> Arguments for ($($type,)*) {
            #[allow(non_snake_case, reason = "each value borrows its type's name")]
            fn with_pointers<R>(&self, launch: impl FnOnce(&[*const c_void]) -> R) -> R {
                let ($($type,)*) = self;
                launch(&[$(std::ptr::from_ref($type).cast()),*])
            }
        }
    };
}
tuples!(A B C D E F G H I J K L M N O P);

/// A queue of GPU work. Dropping it does not wait for that work.
#[derive(Debug)]
pub struct Stream {
    gpu: Gpu,
    handle: Handle,
    is_owned: bool,
}

impl Stream {
    /// The vendor's handle, such as a `cudaStream_t`.
    pub fn as_raw(&self) -> *mut c_void {
        std::ptr::with_exposed_provenance_mut(self.handle)
    }

    /// Waits for all queued work. A kernel's fault is reported here.
    pub fn synchronize(&self) -> Result<(), Error> {
        // SAFETY: the stream is live.
        unsafe { self.gpu.driver.wait_stream(self.handle) }
    }

    /// Whether all queued work has finished.
    pub fn is_idle(&self) -> Result<bool, Error> {
        // SAFETY: the stream is live.
        unsafe { self.gpu.driver.is_stream_idle(self.handle) }
    }

    /// Queues a kernel. The arguments are copied before this returns.
    ///
    /// # Safety
    /// The arguments match the kernel's parameters in number and layout, and what the kernel does
    /// with them is sound. Its module and memory live until it ends.
    pub unsafe fn launch(
        &self,
        function: &Function,
        shape: Shape,
        arguments: impl Arguments,
    ) -> Result<(), Error> {
        arguments.with_pointers(|pointers| {
            // SAFETY: the caller's promise.
            unsafe { self.gpu.driver.launch(self.handle, function.handle, shape, pointers) }
        })
    }

    /// As [`Stream::launch`], but the GPU may start the kernel while the one before it ends.
    ///
    /// # Safety
    /// As for [`Stream::launch`], and the kernel begins with `oxshmem_arch::wait_for_earlier_kernels`.
    pub unsafe fn launch_early(
        &self,
        function: &Function,
        shape: Shape,
        arguments: impl Arguments,
    ) -> Result<(), Error> {
        arguments.with_pointers(|pointers| {
            // SAFETY: the caller's promise.
            unsafe { self.gpu.driver.launch_early(self.handle, function.handle, shape, pointers) }
        })
    }

    /// Queues a copy. Each side may be host or device memory.
    ///
    /// # Safety
    /// Both ranges are valid and apart, and the host leaves them alone until the copy ends.
    pub unsafe fn copy(&self, to: *mut u8, from: *const u8, size: usize) -> Result<(), Error> {
        if size == 0 {
            return Ok(());
        }
        let (to, from) = (to.expose_provenance(), from.expose_provenance());
        // SAFETY: the caller's promise.
        unsafe { self.gpu.driver.copy(self.handle, to, from, size) }
    }

    /// Copies after all queued work, and waits for the copy.
    ///
    /// # Safety
    /// Both ranges are valid and apart.
    pub unsafe fn copy_now(&self, to: *mut u8, from: *const u8, size: usize) -> Result<(), Error> {
        // A copy of unpinned memory blocks inside the driver, where it could hold up a launch by
        // another thread that the queued work is waiting for.
        self.synchronize()?;
        // SAFETY: the caller's promise, and the copy ends before this returns.
        unsafe { self.copy(to, from, size) }?;
        self.synchronize()
    }

    /// Queues setting `size` bytes of device memory to `byte`.
    ///
    /// # Safety
    /// The range is valid until the work ends.
    pub unsafe fn fill(&self, to: *mut u8, byte: u8, size: usize) -> Result<(), Error> {
        if size == 0 {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe { self.gpu.driver.fill(self.handle, to.expose_provenance(), byte, size) }
    }

    /// Queues storing `value` in one piece, as 8 bytes if `is_wide` and else as 4.
    ///
    /// # Safety
    /// `to` is aligned device memory until the work ends.
    pub unsafe fn store(&self, to: *mut u8, value: u64, is_wide: bool) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { self.gpu.driver.store(self.handle, to.expose_provenance(), value, is_wide) }
    }

    /// Queues `event`, which notes the time when the stream reaches it.
    pub fn record(&self, event: &Event) -> Result<(), Error> {
        // SAFETY: both handles are live.
        unsafe { self.gpu.driver.record(self.handle, event.handle) }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.is_owned {
            // SAFETY: this value owns the handle.
            _ = unsafe { self.gpu.driver.destroy_stream(self.handle) };
        }
    }
}

/// A point in a stream.
#[derive(Debug)]
pub struct Event {
    gpu: Gpu,
    handle: Handle,
}

impl Event {
    /// Waits until its stream reaches it.
    pub fn synchronize(&self) -> Result<(), Error> {
        // SAFETY: the event is live.
        unsafe { self.gpu.driver.wait_event(self.handle) }
    }

    /// Waits for this event, and gives the time from the earlier event `start` to it.
    pub fn since(&self, start: &Self) -> Result<Duration, Error> {
        self.synchronize()?;
        // SAFETY: both events are live.
        unsafe { self.gpu.driver.elapsed(start.handle, self.handle) }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: this value owns the handle.
        _ = unsafe { self.gpu.driver.destroy_event(self.handle) };
    }
}
