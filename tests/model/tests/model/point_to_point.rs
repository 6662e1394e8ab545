//! Signals, fences, quiets and locks.

use oxshmem_core::arch::IS_GPU;
use oxshmem_core::{Cmp, Signal, Sym, Thread, WaitSet};

use crate::job::{Job, array};
use crate::processor::Ordered::{Fence, Load};
use crate::processor::{check, require};

const DATA: Sym<u64> = array(0);
const FLAG: Sym<u64> = array(1);
const SEEN: Sym<u64> = array(2);
const LOCK: Sym<u32> = array(3);

#[test]
fn a_signal_implies_its_payload_and_what_its_sender_had_seen() {
    check(&[("transport.rs", Fence), ("wait.rs", Load)], || {
        // SAFETY: all places are in the windows.
        Job::new(3).run(|pe| unsafe {
            let (context, payload) = (pe.context, array::<u64>(4));
            match pe.me {
                0 => {
                    pe.store(payload.cast(), [7u64, 8]);
                    context.put_signal(
                        Thread,
                        DATA,
                        context.local(payload),
                        2,
                        Signal::set(FLAG, 1),
                        1,
                    )
                }
                1 => {
                    context.wait_until(Thread, FLAG, Cmp::Eq, 1)?;
                    context.put_signal(
                        Thread,
                        DATA,
                        context.local(DATA),
                        1,
                        Signal::add(FLAG, 1),
                        2,
                    )
                }
                _ => {
                    context.wait_until_any(Thread, &WaitSet::new(FLAG, 2, Cmp::Eq, 1))?;
                    require([pe.load(DATA), context.g(DATA.add(1), 1)?], [7, 8]);
                    Ok(())
                }
            }
        });
    });
}

#[test]
fn a_fence_orders_puts_and_a_test_that_succeeds_acquires() {
    check(&[("context.rs", Fence), ("wait.rs", Load)], || {
        // SAFETY: all places are in the windows.
        Job::new(2).run(|pe| unsafe {
            if pe.me == 0 {
                pe.context.p(DATA, 7, 1)?;
                pe.context.fence(Thread)?;
                return pe.context.p(FLAG, 1, 1);
            }
            if pe.context.test(Thread, FLAG, Cmp::Eq, 1) {
                pe.require(DATA, 7);
            }
            Ok(())
        });
    });
}

#[test]
fn a_quiet_completes_a_put_before_a_later_get() {
    check(&[("context.rs", Fence)], || {
        let job = Job::new(2);
        // SAFETY: all places are in the windows.
        job.run(|pe| unsafe {
            pe.context.p(FLAG, 1, 1 - pe.me)?;
            pe.context.quiet(Thread)?;
            pe.store(SEEN, pe.context.g(FLAG, pe.me)?);
            Ok(())
        });
        require(job.pe(0).load(SEEN) + job.pe(1).load(SEEN) > 0, true);
    });
}

/// Of 16 bytes: for 8, a GPU first polls many times with no pause, and the model tries each count.
#[test]
fn a_message_is_whole_without_a_fence_and_a_reply_frees_its_slot() {
    check(&[], || {
        Job::new(2).run(|pe| {
            // SAFETY: all places are in the windows.
            (1..=2).try_for_each(|round| unsafe {
                let (payload, inbox) = (pe.context.local(DATA), pe.context.local(SEEN));
                pe.store(DATA, u64::from(round) * 0x1_0000_0001);
                let send = || pe.context.send(Thread, FLAG, payload, 2, round, 1 - pe.me);
                if pe.me == 0 {
                    send()?;
                }
                pe.context.receive(Thread, inbox, FLAG, 2, round)?;
                pe.require(SEEN, pe.load(DATA));
                if pe.me == 0 { Ok(()) } else { send() }
            })
        });
    });
}

/// Each PE adds 1 under the lock, the last after a try. The first ticket is the last before they wrap.
fn count_under_lock(n_pes: u32) {
    let job = Job::new(n_pes);
    job.pe(0).store(LOCK, 0xffff_7fff);
    // SAFETY: all places are in the windows.
    job.run(move |pe| unsafe {
        if !(pe.me == n_pes - 1 && pe.context.try_lock(Thread, LOCK)?) {
            pe.context.set_lock(Thread, LOCK)?;
        }
        pe.context.p(DATA, pe.context.g(DATA, 1)? + 1, 1)?;
        pe.context.clear_lock(Thread, LOCK)
    });
    job.pe(1).require(DATA, n_pes.into());
}

#[test]
fn a_lock_excludes_and_passes_on_what_its_holders_did() {
    // A CPU's atomics release by themselves.
    let release = if IS_GPU { &[("lock.rs", Fence)][..] } else { &[] };
    check(&[&[("ipc/src/lib.rs", Load)], release].concat(), || count_under_lock(2));
    check(&[], || count_under_lock(3));
}
