//! Reverse offload's ring between lanes and the relay. In the model a queue has two cells.

use oxshmem_core::{Context, Result, Sym, Thread};

use crate::host::relay;
use crate::job::{Job, array, watch};
use crate::processor::Ordered::{Load, Store};
use crate::processor::{allocate, check, on_threads, place, require};
use crate::ring::{Link, Ring, Sharing};

const SHARING: Sharing = Sharing { threads: true, workgroups: true };
const REMOTE: Sym<[u64; 2]> = array(0);
const LOCAL: Sym<[u64; 2]> = array(1);
const COUNTER: Sym<u64> = array(2);

/// Runs `main` on `lanes` threads of PE 0, beside its relay. The lanes' memory is symmetric.
fn with_relay(
    job: Job,
    lanes: usize,
    main: impl Fn(Context<Ring>, usize) -> Result<()> + Copy + 'static,
) {
    let (queues, window) =
        (allocate::<u8>(SHARING.bytes()), job.pe(0).context.local(Sym::<u8>::at_offset(0)));
    let window = std::ptr::slice_from_raw_parts_mut(window, COUNTER.offset());
    let link = place(Link::new(queues, SHARING, watch(0), window));
    on_threads(lanes + 1, move |lane| {
        if lane == lanes {
            relay(&job.pe(0), queues, SHARING);
        }
        // SAFETY: the link and its relay outlast the lanes.
        let ring = unsafe { Ring::new(link, 0, lane as u32) };
        main(Context::new(ring, watch(0), 2), lane).unwrap();
    });
}

#[test]
fn commands_and_answers_are_whole_as_cells_are_used_again() {
    check(&[("ring/layout.rs", Store), ("ring/layout.rs", Load)], || {
        let job = Job::new(2);
        // SAFETY: all places are in the windows.
        with_relay(job, 1, move |context, _| unsafe {
            job.pe(0).store(LOCAL, [7, 8]);
            context.put(Thread, REMOTE, context.local(LOCAL), 1, 1)?;
            context.get(Thread, context.local(LOCAL.add(1)), REMOTE, 1, 1)?;
            job.pe(0).require(LOCAL.add(1), [7, 8]);
            context.get_nbi(Thread, context.local(LOCAL.add(2)), REMOTE, 1, 1)?;
            context.quiet(Thread)?;
            job.pe(0).require(LOCAL.add(2), [7, 8]);
            Ok(())
        });
    });
}

#[test]
fn lanes_that_wait_for_room_lose_no_command() {
    check(&[("ring/layout.rs", Store), ("ring/layout.rs", Load)], || {
        let job = Job::new(2);
        // SAFETY: all places are in the windows.
        with_relay(job, 2, move |context, lane| unsafe {
            context.atomic_add(COUNTER, 1 << lane, 1)?;
            require(context.atomic_fetch_add(COUNTER, 4, 1)? >> lane & 1, 1);
            Ok(())
        });
        job.pe(1).require(COUNTER, 11);
    });
}
