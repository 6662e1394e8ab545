//! A world in which the executable's variables are symmetric too, as C and Fortran expect.

use std::sync::Arc;

use oxshmem_heap_host::statics::{Image, SharedStatics};

use crate::company::{Interface, introduce};
use crate::world::CHANNELS_BYTES;
use crate::{Bootstrap, Error, Result, Settings, World};

/// The heap, which follows the variables, starts at a huge page.
const ROUNDING: usize = 2 << 20;

/// Keeps the variables symmetric. Dropping it empties this PE's heap.
#[derive(Debug)]
pub struct Statics {
    first_address: usize,
    _shared: SharedStatics,
}

impl Statics {
    /// The offset in the window that stands for `address`, which is in the image.
    pub fn offset_of(&self, address: usize) -> usize {
        CHANNELS_BYTES + address.wrapping_sub(self.first_address)
    }
}

impl World {
    /// As [`World::new`], with `image` between the teams' channels and the heap.
    ///
    /// # Safety
    /// This library's own variables are not among those of `image`.
    pub unsafe fn with_statics(
        bootstrap: Arc<dyn Bootstrap>,
        settings: Settings,
        image: Image,
    ) -> Result<(Self, Statics)> {
        introduce(&*bootstrap, &settings, Interface::C)?;
        let span = image.span();
        // PEs may run different programs, and still share a heap.
        let sizes = bootstrap.all_gather(&span.len().to_ne_bytes())?;
        let largest =
            sizes.iter().filter_map(|size| Some(usize::from_ne_bytes(*size.first_chunk()?))).max();
        let world = Self::with_gap(
            bootstrap,
            settings,
            None,
            largest.unwrap_or(0).next_multiple_of(ROUNDING),
        )?;

        let stride = world.shared.window.stride as u64;
        let window = world.host_memory().own_offset() as u64;
        let (file, place) =
            (world.host_memory().fd(), window + CHANNELS_BYTES as u64..window + stride);
        // SAFETY: the gap is unused, and the rest is the caller's promise.
        let shared = unsafe { SharedStatics::new(image, file, place) }.map_err(Error::Statics)?;
        world.team().sync()?;
        Ok((world, Statics { first_address: span.start, _shared: shared }))
    }
}
