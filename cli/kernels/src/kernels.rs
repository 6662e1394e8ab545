use oxshmem_kernels::{
    Cmp, Device, Group, Operation, Result, Signal, Sum, Thread, Wave, Workgroup, grid,
};

use crate::{Batch, slot};

/// Declares kernels that run `$body` once for each iteration, from 1, and then `$after`.
macro_rules! kernels {
    ($device:ident, $batch:ident, $iteration:ident; $($name:ident: $body:expr $(, then $after:expr)?;)*) => {$(
        /// # Safety
        /// The buffers have room for the case, and the launch has the shape that it asks for.
        #[unsafe(no_mangle)]
        unsafe extern "gpu-kernel" fn $name($device: Device, $batch: Batch) {
            #[allow(unused_variables)]
            for $iteration in 1..$batch.iterations + 1 {
                // SAFETY: the caller's promise.
                if unsafe { $body }.is_err() {
                    return;
                }
            }
            $(_ = $after;)?
        }
    )*};
}

kernels! {
    device, batch, iteration;
    p_quiet: device.p(batch.word, iteration, 1).and(device.quiet(Thread));
    fetch_add: count_up(&device, &batch, iteration);
    put_signal_thread: round_trip(&device, Thread, &batch, iteration);
    put_signal: round_trip(&device, Workgroup, &batch, iteration);
    message_word: exchange_messages(&device, Thread, &Batch { bytes: 8, ..batch }, iteration);
    message: exchange_messages(&device, Workgroup, &batch, iteration);
    put_wave: device.put_nbi(Wave, batch.dest, device.local(batch.source), batch.bytes, 1), then device.quiet(Wave);
    put: put_share(&device, &batch), then device.quiet(Workgroup);
    get: device.get(Workgroup, device.local(batch.dest), batch.source, batch.bytes, 1);
    barrier: device.barrier(Workgroup, &device.world);
    broadcast: device.broadcast(Workgroup, &device.world, batch.dest, batch.source, batch.bytes, 0);
    allreduce: device.reduce::<f32>(Workgroup, &device.world, Sum, batch.dest.cast(), batch.source.cast(), batch.bytes / 4);
    fcollect: device.fcollect(Workgroup, &device.world, batch.dest, batch.source, batch.bytes);
    alltoall: device.alltoall(Workgroup, &device.world, batch.dest, batch.source, batch.bytes);
}

/// Stores eight to a turn, since the loop would cost as much as the calls.
///
/// # Safety
/// As for the other kernels.
#[unsafe(no_mangle)]
unsafe extern "gpu-kernel" fn p(device: Device, Batch { word, iterations, .. }: Batch) {
    // SAFETY: the caller's promise.
    let store = |place, value| unsafe { device.p(word.add(place), value, 1) };
    let turn = |first: u64| {
        let row = slot(iterations, first + 7);
        (0..8).try_for_each(|next| store(row + 7 - next, first + next as u64))
    };
    _ = (0..iterations / 8)
        .try_for_each(|index| turn(8 * index + 1))
        .and_then(|()| {
            (iterations / 8 * 8 + 1..iterations + 1)
                .try_for_each(|it| store(slot(iterations, it), it))
        })
        .and(device.quiet(Thread));
}

/// Each add waits for the one before, and a wrong earlier value spoils the count.
#[inline(always)]
unsafe fn count_up(device: &Device, batch: &Batch, iteration: u64) -> Result<()> {
    // SAFETY: the kernel's promise.
    unsafe {
        match device.atomic_fetch_add(batch.word, 1, 1)? + 1 == iteration {
            true => Ok(()),
            false => device.atomic_add(batch.word, 1, 1),
        }
    }
}

#[inline(always)]
unsafe fn round_trip(
    device: &Device,
    group: impl Group,
    batch: &Batch,
    iteration: u64,
) -> Result<()> {
    let (source, signal) = (device.local(batch.source), Signal::set(batch.word, iteration));
    // SAFETY: the kernel's promise.
    unsafe {
        if device.my_pe() == 0 {
            device.put_signal(group, batch.dest, source, batch.bytes, signal, 1)?;
        }
        let seen = match group.is_leader() {
            true => device.wait_until(Thread, batch.word, Cmp::Eq, iteration).map(drop),
            false => Ok(()),
        };
        device.watch().agree(group, Operation::Wait, seen)?;
        if device.my_pe() == 1 {
            device.put_signal(group, batch.dest, source, batch.bytes, signal, 0)?;
        }
    }
    Ok(())
}

#[inline(always)]
unsafe fn exchange_messages(
    device: &Device,
    group: impl Group,
    batch: &Batch,
    iteration: u64,
) -> Result<()> {
    let (dest, source) = (device.local(batch.dest), device.local(batch.source));
    let flag = batch.flag_before + iteration as u32;
    // SAFETY: the kernel's promise.
    unsafe {
        if device.my_pe() == 0 {
            device.send(group, batch.slot, source, batch.bytes, flag, 1)?;
            device.receive(group, dest, batch.slot, batch.bytes, flag)
        } else {
            device.receive(group, dest, batch.slot, batch.bytes, flag)?;
            device.send(group, batch.slot, source, batch.bytes, flag, 0)
        }
    }
}

/// Puts this workgroup's share of the buffer.
#[inline(always)]
unsafe fn put_share(device: &Device, batch: &Batch) -> Result<()> {
    let share = batch.bytes.div_ceil(grid::workgroups() as usize).next_multiple_of(128);
    let start = batch.bytes.min(share * grid::workgroup() as usize);
    let source = device.local(batch.source.add(start));
    // SAFETY: the kernel's promise.
    unsafe {
        device.put_nbi(Workgroup, batch.dest.add(start), source, share.min(batch.bytes - start), 1)
    }
}
