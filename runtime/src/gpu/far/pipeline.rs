//! Long copies between GPU memory and the network, through two halves of a pinned buffer: a copy
//! engine works on one while the network has the other.

use oxshmem_gpu::HostBuffer;
use oxshmem_ro::{Carry, Flow};

use crate::gpu::{Gpu, GpuError, Stream};

/// Long enough to hide a copy's start, and short enough to stay in the cache.
const HALF_BYTES: usize = 512 << 10;

pub(super) struct Pipeline {
    stream: Stream,
    halves: HostBuffer,
}

impl Pipeline {
    pub(super) fn new(gpu: &Gpu) -> Result<Self, GpuError> {
        Ok(Self { stream: gpu.urgent_stream()?, halves: gpu.allocate_host(2 * HALF_BYTES)? })
    }

    /// As [`Space::stream`](oxshmem_ro::Space::stream), for the `bytes` at `address`. The inner error
    /// is that of `carry`.
    ///
    /// # Safety
    /// The bytes are valid.
    pub(super) unsafe fn run(
        &mut self,
        flow: Flow,
        address: *mut u8,
        bytes: usize,
        carry: Carry<'_>,
    ) -> Result<oxshmem_core::Result<()>, GpuError> {
        let half = |start: usize| {
            let first = self.halves.as_ptr().wrapping_add(start % (2 * HALF_BYTES));
            std::ptr::slice_from_raw_parts_mut(first, HALF_BYTES.min(bytes.saturating_sub(start)))
        };
        let copy = |start: usize| {
            let (there, here) = (address.wrapping_add(start), half(start));
            let (to, from) =
                if flow == Flow::Out { (here.cast(), there) } else { (there, here.cast()) };
            // SAFETY: the caller's promise. Each copy ends before its half is used again.
            unsafe { self.stream.copy(to, from, here.len()) }
        };
        let mut carried = Ok(());
        if flow == Flow::Out {
            copy(0)?;
        }
        for start in (0..bytes).step_by(HALF_BYTES) {
            if flow == Flow::Out {
                self.stream.synchronize()?;
                copy(start + HALF_BYTES)?;
            }
            carried = carry(start, half(start));
            if carried.is_err() {
                break;
            }
            if flow == Flow::In {
                self.stream.synchronize()?;
                copy(start)?;
            }
        }
        self.stream.synchronize().map(|()| carried)
    }
}
