//! A mixture-of-experts layer, with the sizes of DeepSeek-V3's decoding. Expert `e` lives on PE
//! `e % n_pes`. A *pair* is one token with one of its experts, and one wave moves each.

use oxshmem_kernels::{Sym, bf16};

/// The tokens on each PE.
pub const TOKENS: usize = 128;
/// The values in a token.
pub const HIDDEN: usize = 7168;
/// The experts on all PEs together.
pub const EXPERTS: usize = 256;
/// The experts that a token goes to.
pub const TOP_K: usize = 8;
/// The pairs on each PE.
pub const PAIRS: usize = TOKENS * TOP_K;

/// One round's buffers.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Layer {
    /// The input.
    pub tokens: Sym<bf16>,
    /// Each pair's expert.
    pub choices: Sym<u32>,
    /// Each pair's weight.
    pub weights: Sym<f32>,
    /// For each of this PE's experts, `n_pes * TOKENS` rows, which fill from the first.
    pub inbox: Sym<bf16>,
    /// Where each row came from, as `pe * PAIRS + pair`.
    pub origins: Sym<u32>,
    /// How many rows each expert has. They start as zeros.
    pub counts: Sym<u32>,
    /// Those of the next round, which a peer may start before this PE has ended this one.
    pub next_counts: Sym<u32>,
    /// Each pair's result.
    pub returned: Sym<bf16>,
    /// Each token's weighted sum of those.
    pub output: Sym<bf16>,
    /// How many workgroups, of all PEs and rounds, have dispatched, and how many have combined.
    pub arrivals: Sym<u64>,
    /// What those reach in this round.
    pub awaited: u64,
}

/// In place of a real network, each expert multiplies by this.
#[inline(always)]
pub fn factor(expert: u32) -> f32 {
    (1 + expert % 5) as f32
}

/// All PEs launch as many workgroups, of whole waves, which are resident together.
#[cfg(not(unix))]
#[allow(clippy::undocumented_unsafe_blocks, reason = "all stays within the layer's buffers")]
mod kernels {
    use oxshmem_kernels::arch::{Packet, Quad, load_batch};
    use oxshmem_kernels::{Cmp, Device, Group, Result, Signal, Wave, Workgroup, grid};

    use super::*;

    #[unsafe(no_mangle)]
    unsafe extern "gpu-kernel" fn dispatch(device: Device, layer: Layer) {
        let (n_pes, (wave, waves)) = (device.n_pes(), place_of_wave());
        let send = |pair: usize| unsafe {
            let expert = *device.local(layer.choices.add(pair));
            let (pe, expert) = (expert % n_pes, (expert / n_pes) as usize);
            let row = device.once(Wave, || {
                let taken = device.atomic_fetch_add(layer.counts.add(expert), 1, pe)?;
                let row = expert * n_pes as usize * TOKENS + taken as usize;
                let origin = device.my_pe() * PAIRS as u32 + pair as u32;
                device.p(layer.origins.add(row), origin, pe).map(|()| row as u64)
            })?;
            let token = device.local(layer.tokens.add(pair / TOP_K * HIDDEN));
            device.put_nbi(Wave, layer.inbox.add(row as usize * HIDDEN), token, HIDDEN, pe)
        };
        _ = (wave..PAIRS).step_by(waves).try_for_each(send);
        _ = unsafe { meet(&device, layer.arrivals, layer.awaited) };
    }

    #[unsafe(no_mangle)]
    unsafe extern "gpu-kernel" fn run_experts(device: Device, layer: Layer) {
        _ = unsafe {
            for_each_row(&device, &layer, |expert, row| {
                let values = device.local(layer.inbox.add(row * HIDDEN));
                let factor = factor(expert as u32 * device.n_pes() + device.my_pe());
                Wave.for_each(HIDDEN, |index| {
                    *values.add(index) = bf16::from_f32((*values.add(index)).to_f32() * factor);
                });
                Ok(())
            })
        };
    }

    #[unsafe(no_mangle)]
    unsafe extern "gpu-kernel" fn combine(device: Device, layer: Layer) {
        unsafe {
            if grid::workgroup() == 0 {
                let experts = EXPERTS.div_ceil(device.n_pes() as usize);
                Workgroup.for_each(experts, |it| *device.local(layer.next_counts.add(it)) = 0);
            }
            _ = for_each_row(&device, &layer, |_, row| {
                let origin = *device.local(layer.origins.add(row)) as usize;
                let dest = layer.returned.add(origin % PAIRS * HIDDEN);
                let values = device.local(layer.inbox.add(row * HIDDEN));
                device.put_nbi(Wave, dest, values, HIDDEN, (origin / PAIRS) as u32)
            });
            if meet(&device, layer.arrivals.add(1), layer.awaited).is_ok() {
                sum_results(&device, &layer);
            }
        }
    }

    /// This wave's number in the launch, and how many there are.
    #[inline(always)]
    fn place_of_wave() -> (usize, usize) {
        let [own, each] = [Workgroup.rank(), Workgroup.size()].map(|it| it / grid::wave_size());
        ((grid::workgroup() * each + own) as usize, (grid::workgroups() * each) as usize)
    }

    /// Waits until the puts of every workgroup of every PE have arrived.
    #[inline(always)]
    unsafe fn meet(device: &Device, arrivals: Sym<u64>, awaited: u64) -> Result<u64> {
        device.quiet(Workgroup)?;
        unsafe {
            let tell = |pe| device.signal(Signal::add(arrivals, 1), pe as u32);
            _ = Workgroup.try_for_each(device.n_pes() as usize, tell);
            device.wait_until(Workgroup, arrivals, Cmp::Ge, awaited)
        }
    }

    /// Calls `visit` with the expert and the number of each row that falls to this wave.
    #[inline(always)]
    unsafe fn for_each_row(
        device: &Device,
        layer: &Layer,
        visit: impl Fn(usize, usize) -> Result<()>,
    ) -> Result<()> {
        let (n_pes, (wave, waves)) = (device.n_pes() as usize, place_of_wave());
        let experts = EXPERTS.div_ceil(n_pes);
        let sharers = (waves / experts).max(1);
        for share in (wave..experts * sharers).step_by(waves) {
            let expert = share % experts;
            let count = unsafe { *device.local(layer.counts.add(expert)) };
            for row in (share / experts..count as usize).step_by(sharers) {
                visit(expert, expert * n_pes * TOKENS + row)?;
            }
        }
        Ok(())
    }

    /// Each lane sums 8 neighbouring values at a time.
    #[inline(always)]
    unsafe fn sum_results(device: &Device, layer: &Layer) {
        let lane = (grid::workgroup() * Workgroup.size() + Workgroup.rank()) as usize;
        let lanes = (grid::workgroups() * Workgroup.size()) as usize;
        for start in (8 * lane..TOKENS * HIDDEN).step_by(8 * lanes) {
            let (first_pair, mut sums) = (start / HIDDEN * TOP_K, [0.0; 8]);
            unsafe {
                let first = device.local(layer.returned.add(first_pair * HIDDEN + start % HIDDEN));
                let rows: [Quad; TOP_K] = load_batch(first.cast(), HIDDEN * size_of::<bf16>());
                for (choice, row) in rows.iter().enumerate() {
                    let weight = *device.local(layer.weights.add(first_pair + choice));
                    for (index, sum) in sums.iter_mut().enumerate() {
                        *sum += weight * f32::from_bits(u32::from(row.element::<u16>(index)) << 16);
                    }
                }
                let rounded: Quad = core::mem::transmute(sums.map(bf16::from_f32));
                rounded.store(device.local(layer.output.add(start)).cast());
            }
        }
    }
}
