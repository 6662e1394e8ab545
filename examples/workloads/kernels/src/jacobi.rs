//! Each workgroup relaxes a strip of rows, and trades its edges with the strips above and below,
//! whether those are on this PE or the next. So there is no barrier, within a GPU or between them.

/// The cells in a row, of which the first and the last stay fixed.
pub const WIDTH: usize = 1024;
/// The rows that a strip owns.
pub const ROWS: usize = 8;
/// The cells in a strip, with a halo row above and below.
pub const STRIP: usize = (ROWS + 2) * WIDTH;

#[cfg(not(unix))]
mod kernel {
    use oxshmem_kernels::{Cmp, Device, Group, Signal, Sym, Wave, Workgroup, grid};

    use super::{ROWS, STRIP, WIDTH};

    /// # Safety
    /// `cells` has two copies of each workgroup's strip, and `ready` two zeros. All PEs launch as
    /// many workgroups, of at least two waves, which are resident together.
    #[unsafe(no_mangle)]
    unsafe extern "gpu-kernel" fn jacobi(
        device: Device,
        cells: Sym<f32>,
        ready: Sym<u64>,
        iterations: u64,
    ) {
        let (strip, strips) = (grid::workgroup(), grid::workgroups());
        let copy_of = |strip: u32, iteration: u64| {
            cells.add((2 * strip as usize + iteration as usize % 2) * STRIP)
        };
        // Wave 0 looks after the top edge, and wave 1 the bottom one.
        let side = Workgroup.rank() / grid::wave_size();
        let all = strips * device.n_pes();
        let (step, edge, halo) = if side == 0 { (all - 1, 1, ROWS + 1) } else { (1, ROWS, 0) };
        let neighbour = (device.my_pe() * strips + strip + step) % all;
        let (pe, theirs) = (neighbour / strips, neighbour % strips);

        for iteration in 1..iterations + 1 {
            let (old, new) = (copy_of(strip, iteration - 1), copy_of(strip, iteration));
            let (old, new) = (device.local(old), device.local(new));
            // SAFETY: the caller's promise. A neighbour is at most one iteration ahead, so the halo
            // that it writes is in the copy that this strip does not read.
            unsafe {
                Workgroup.for_each(ROWS * WIDTH, |index| {
                    let at = old.add(WIDTH + index);
                    if (1..WIDTH - 1).contains(&(index % WIDTH)) {
                        *new.add(WIDTH + index) =
                            0.25 * (*at.sub(WIDTH) + *at.add(WIDTH) + *at.sub(1) + *at.add(1));
                    }
                });
                Workgroup.sync();
                let mut traded = Ok(iteration);
                if side < 2 {
                    let dest = copy_of(theirs, iteration).add(halo * WIDTH);
                    let signal =
                        Signal::set(ready.add((2 * theirs + 1 - side) as usize), iteration);
                    let own = ready.add((2 * strip + side) as usize);
                    traded = device
                        .put_signal(Wave, dest, new.add(edge * WIDTH), WIDTH, signal, pe)
                        .and_then(|()| device.wait_until(Wave, own, Cmp::Ge, iteration));
                }
                if !Workgroup.all(traded.is_ok()) {
                    return;
                }
            }
        }
    }
}
