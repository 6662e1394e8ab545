//! Hopper's bulk asynchronous copy, which moves aligned bytes between global and shared memory.
//!
//! One lane streams a copy through the block's stage. A block has one stage, since one copy fills
//! its multiprocessor's path to memory. A caller that finds it taken does not wait.

use core::arch::{asm, global_asm};

use oxshmem_core::Group;
use oxshmem_core::arch::{Packet, Scope, keep_rolled};

const ALIGN: usize = 16;
/// A lane takes about 200 ns over each chunk, which shorter ones would not hide.
const CHUNK_BYTES: u32 = 8192;
const CHUNKS: u32 = 4;
/// How far loads run ahead of stores. The chunk after those may still be being stored.
const AHEAD: u32 = CHUNKS - 2;
/// The loop is short of time, so it counts in 32 bits. A whole lap leaves the barriers as it found them.
const LAP_BYTES: usize = 1 << 21;
/// After the chunks come a barrier for each, and the lock.
const BARRIERS: u32 = CHUNKS * CHUNK_BYTES;
const LOCK: u32 = BARRIERS + 8 * CHUNKS;
/// Shared memory starts with any content, so every other value means that the stage is free. If it
/// starts with this one, callers only do without.
const TAKEN: u64 = 0xd1b5_4a32_d192_ed03;

global_asm!(".shared .align 128 .b8 oxshmem_stage[{}];", const LOCK + 8);

#[inline(always)]
fn stage() -> u32 {
    let address;
    // SAFETY: only takes an address.
    unsafe {
        asm!("mov.u32 {}, oxshmem_stage;", out(reg32) address, options(nostack, nomem, pure))
    };
    address
}

/// Whether a group of this kind uses the engine. A block's lanes are as fast without it.
#[inline(always)]
pub fn serves<G: Group>() -> bool {
    // The C++ header says by all ones that a file does without.
    cfg!(target_feature = "sm_90") && G::SCOPE != Scope::Workgroup && stage() != u32::MAX
}

/// Copies `bytes` bytes, unless the sides are aligned differently or the stage is taken. The copy is
/// then complete, and ordered as the leader's own loads and stores are.
///
/// # Safety
/// Both buffers are valid, apart, in global memory, and at least 32 bytes long.
#[inline(always)]
pub unsafe fn copy(group: impl Group, to: *mut u8, from: *const u8, bytes: usize) -> bool {
    if !(to.addr() ^ from.addr()).is_multiple_of(ALIGN) {
        return false;
    }
    let start = to.addr().wrapping_neg() % ALIGN;
    let middle = (bytes - start) / ALIGN * ALIGN;
    // SAFETY: the caller's promise; the middle is aligned, and the rest lies on each side of it.
    unsafe {
        if !group.all(!group.is_leader() || try_stream(to.add(start), from.add(start), middle)) {
            return false;
        }
        group.for_each(bytes - middle, |index| {
            let offset = if index < start { index } else { index + middle };
            <u8 as Packet>::load(from.add(offset)).store(to.add(offset));
        });
    }
    true
}

#[inline(always)]
unsafe fn try_stream(to: *mut u8, from: *const u8, bytes: usize) -> bool {
    let stage = stage();
    let earlier: u64;
    // SAFETY: the caller's promise. The lock makes the stage this lane's.
    unsafe {
        asm!("atom.acquire.cta.shared.exch.b64 {}, [{}], {};",
            out(reg64) earlier, in(reg32) stage + LOCK, in(reg64) TAKEN, options(nostack));
        if earlier == TAKEN {
            return false;
        }
        let barriers = || (0..CHUNKS).map(|slot| stage + BARRIERS + 8 * slot);
        for barrier in barriers() {
            asm!("mbarrier.init.shared::cta.b64 [{}], 1;", in(reg32) barrier, options(nostack));
        }
        // The engine sees the barriers, and all that this lane has stored or acquired.
        asm!("fence.proxy.async.shared::cta; fence.proxy.async.global;", options(nostack));
        for lap in (0..bytes).step_by(LAP_BYTES) {
            stream(stage, to.add(lap), from.add(lap), LAP_BYTES.min(bytes - lap) as u32);
        }
        // The engine's stores are done, and this lane's later accesses and fences follow them.
        asm!("cp.async.bulk.wait_group 0; fence.proxy.async.global;", options(nostack));
        for barrier in barriers() {
            asm!("mbarrier.inval.shared::cta.b64 [{}];", in(reg32) barrier, options(nostack));
        }
        asm!("st.release.cta.shared.b64 [{}], 0;", in(reg32) stage + LOCK, options(nostack));
    }
    true
}

#[inline(always)]
unsafe fn stream(stage: u32, to: *mut u8, from: *const u8, bytes: u32) {
    // The length of the chunk at an offset, and its place and barrier in the stage.
    let chunk = |offset: u32| {
        let place = offset % (CHUNKS * CHUNK_BYTES);
        (CHUNK_BYTES.min(bytes - offset), stage + place, stage + BARRIERS + place / CHUNK_BYTES * 8)
    };
    let mut offset = 0;
    while offset < bytes + AHEAD * CHUNK_BYTES {
        keep_rolled(0);
        if offset < bytes {
            let (len, place, barrier) = chunk(offset);
            // SAFETY: the caller's promise. All stores but the newest have left their places.
            unsafe {
                asm!("cp.async.bulk.wait_group.read 1;",
                    "mbarrier.arrive.expect_tx.shared::cta.b64 _, [{barrier}], {len};",
                    "{{ .reg .b64 %at; cvta.to.global.u64 %at, {from}; \
                    cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [{place}], [%at], {len}, [{barrier}]; }}",
                    barrier = in(reg32) barrier, len = in(reg32) len, place = in(reg32) place,
                    from = in(reg64) from.add(offset as usize), options(nostack));
            }
        }
        if let Some(loaded) = offset.checked_sub(AHEAD * CHUNK_BYTES) {
            let (len, place, barrier) = chunk(loaded);
            // SAFETY: the caller's promise, and the chunk is whole before it is stored.
            unsafe {
                while !has_arrived(barrier, loaded / (CHUNKS * CHUNK_BYTES) % 2) {}
                asm!("{{ .reg .b64 %at; cvta.to.global.u64 %at, {to}; \
                    cp.async.bulk.global.shared::cta.bulk_group [%at], [{place}], {len}; }}",
                    "cp.async.bulk.commit_group;",
                    to = in(reg64) to.add(loaded as usize), place = in(reg32) place, len = in(reg32) len,
                    options(nostack));
            }
        }
        offset += CHUNK_BYTES;
    }
}

/// A load needs no peer's help, so waiting for it cannot hang.
#[inline(always)]
unsafe fn has_arrived(barrier: u32, phase: u32) -> bool {
    let answer: u32;
    // SAFETY: the caller names a live barrier.
    unsafe {
        asm!("{{ .reg .pred %over; mbarrier.try_wait.parity.shared::cta.b64 %over, [{1}], {2}; selp.u32 {0}, 1, 0, %over; }}",
            out(reg32) answer, in(reg32) barrier, in(reg32) phase, options(nostack));
    }
    answer != 0
}
