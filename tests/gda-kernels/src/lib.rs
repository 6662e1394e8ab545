//! Kernels that test what only lanes in step do on GDA. A fault reaches the host through the board.
#![no_std]
#![cfg(not(unix))]
#![feature(abi_gpu_kernel)]

use oxshmem_kernels::{Device, Group, Result, Signal, Sym, Thread, Workgroup, grid};

fn lane() -> usize {
    (grid::workgroup() * Workgroup.size() + Workgroup.rank()) as usize
}

/// Every lane stores its number to that word of PE 1, `rounds` times.
#[unsafe(no_mangle)]
unsafe extern "gpu-kernel" fn scatter(device: Device, words: Sym<u64>, rounds: usize) {
    // SAFETY: the test has a word for each lane.
    _ = (0..rounds).try_for_each(|_| unsafe { device.p(words.add(lane()), lane() as u64, 1) });
}

/// Completes what an earlier kernel has sent.
#[unsafe(no_mangle)]
extern "gpu-kernel" fn quiet(device: Device, _words: Sym<u64>, _count: usize) {
    _ = device.quiet(Thread);
}

/// Neighbouring lanes have different targets. Each sends 12 words from its own stack with a signal,
/// and gets them back. If they are right it draws a ticket from the 4 bytes after the signal, and
/// adds that to the next word.
#[unsafe(no_mangle)]
unsafe extern "gpu-kernel" fn mingle(device: Device, words: Sym<u64>, lanes: usize) {
    let (pe, name) = (lane() as u32 % device.n_pes(), device.my_pe() as usize * lanes + lane());
    let sent: [u64; 12] = core::array::from_fn(|index| (12 * name + index) as u64);
    let (mut back, part) = ([0; 12], words.add(3 + 12 * name));
    let mut run = || -> Result<()> {
        // SAFETY: the test has 3 words, and 12 for each lane of the job.
        unsafe {
            device.put_signal(Thread, part, sent.as_ptr(), 12, Signal::add(words, 1), pe)?;
            device.quiet(Thread)?;
            device.get(Thread, back.as_mut_ptr(), part, 12, pe)?;
            if back.iter().eq(&sent) {
                let ticket = device.atomic_fetch_inc(words.add(1).cast::<u32>(), pe)?;
                device.atomic_add(words.add(2), ticket.into(), pe)?;
            }
            device.quiet(Thread)
        }
    };
    _ = run();
}
