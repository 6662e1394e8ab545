//! The library's kernels, and the shape that each call is launched in.

use super::{Function, Gpu, GpuError, Shape};

const CODE: &[(&str, &[u8])] = cfg_select! {
    any(feature = "cuda", feature = "hip") => include!(concat!(env!("OUT_DIR"), "/library.rs")),
    _ => &[],
};
const FAR_CODE: &[(&str, &[u8])] = cfg_select! {
    all(feature = "ro", any(feature = "cuda", feature = "hip")) => {
        include!(concat!(env!("OUT_DIR"), "/far_library.rs"))
    }
    _ => &[],
};

/// A block with more lanes would find a place less easily beside a user's kernel.
const MOST_LANES: u32 = 512;
/// Less than this for each block does not pay for the blocks' meeting.
const BYTES_IN_BLOCK: usize = 32 << 10;

pub(super) struct Kernel {
    pub(super) function: Function,
    most_blocks: u32,
}

impl Kernel {
    /// For a call that moves `bytes` at each step. Powers of two leave whole batches to each lane.
    pub(super) fn shape(&self, bytes: usize, ranks: u32) -> Shape {
        let blocks = (bytes / BYTES_IN_BLOCK).clamp(1, self.most_blocks as usize) as u32;
        // Short payloads travel 4 bytes to a lane, to each rank at once.
        let words = (bytes.div_ceil(4) * ranks as usize).min(MOST_LANES as usize) as u32;
        Shape::new(1 << blocks.ilog2(), words.next_power_of_two().max(32))
    }
}

/// One PE's part of `blocks` blocks that wait, on a GPU that `sharers` PEs use.
pub(super) fn share(gpu: &Gpu, blocks: u32, sharers: u32) -> u32 {
    // Blocks spread over all multiprocessors before any gets a second, and nothing promises that
    // another process's blocks can then join them.
    let apart = if sharers > 1 { gpu.properties().multiprocessors - 1 } else { blocks };
    blocks.min(apart) / sharers
}

pub(super) struct Library {
    pub(super) update: Function,
    pub(super) transfer: Kernel,
    pub(super) movement: Kernel,
    /// For elements of 1, 2, 4 and 8 bytes.
    reductions: [Kernel; 4],
}

impl Library {
    /// `sharers` PEs use this GPU.
    pub(super) fn load(gpu: &Gpu, sharers: u32) -> Result<Self, GpuError> {
        Self::load_from(CODE, gpu, sharers, u32::MAX)
    }

    /// The kernels that use the network. One block feeds that, since copy engines move long data.
    pub(super) fn load_far(gpu: &Gpu, sharers: u32) -> Result<Self, GpuError> {
        Self::load_from(FAR_CODE, gpu, sharers, 1)
    }

    fn load_from(
        code: &[(&str, &[u8])],
        gpu: &Gpu,
        sharers: u32,
        limit: u32,
    ) -> Result<Self, GpuError> {
        // SAFETY: the build script made the code.
        let module = unsafe { gpu.load(code) }?;
        let kernel = |name: &str, most_blocks: &dyn Fn(u32) -> u32| {
            let function = module.function(name)?;
            let most_blocks = most_blocks(function.resident_blocks(MOST_LANES, 0)?).clamp(1, limit);
            Ok(Kernel { function, most_blocks })
        };
        // A collective's blocks wait. Half of the GPU leaves room for another on a second stream,
        // which a peer may start first.
        let waiting = |name: &str| kernel(name, &|all| share(gpu, all / 2, sharers));
        let [one, two, four, eight] =
            [1, 2, 4, 8].map(|size| waiting(&format!("oxshmem_reduce_{size}")));
        Ok(Self {
            update: module.function("oxshmem_update")?,
            transfer: kernel("oxshmem_transfer", &|all| all)?,
            movement: waiting("oxshmem_move")?,
            reductions: [one?, two?, four?, eight?],
        })
    }

    /// The kernel that reduces elements of type `E`.
    pub(super) fn reduction<E>(&self) -> &Kernel {
        &self.reductions[size_of::<E>().ilog2() as usize]
    }
}
