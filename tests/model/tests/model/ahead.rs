//! Short broadcasts in which members wait only for the root. Kernels have none.

use oxshmem_core::{Result, Sym, Thread};

use crate::job::{Job, LAYOUT, Pe, array};
use crate::processor::Ordered::Load;
use crate::processor::check;

const DEST: Sym<u32> = array(0);
const SOURCE: Sym<u32> = array(1);

/// With a lead of one, the inbox has four rows.
fn ahead(pe: Pe) -> Pe {
    let team = pe.team.with_lead(LAYOUT, 1);
    assert_eq!(team.rows(), 4);
    Pe { team, ..pe }
}

/// A broadcast from each of `roots` after meeting `first`, and then `end`.
fn broadcasts(n_pes: u32, first: u32, roots: &'static [u32], end: fn(&Pe) -> Result<()>) {
    let (job, value) = (Job::new(n_pes), |round: usize, pe: u32| 10 * round as u32 + pe + 1);
    for pe in (0..n_pes).map(|pe| job.pe(pe)) {
        pe.store(pe.team.meetings().unwrap(), first);
        (0..roots.len()).for_each(|round| pe.store(SOURCE.add(round), value(round, pe.me)));
    }
    job.run(move |pe| {
        let pe = ahead(pe);
        for (round, &root) in roots.iter().enumerate() {
            let (dest, source) = (DEST.add(round), SOURCE.add(round));
            // SAFETY: all places are in the windows, and every PE calls.
            unsafe { pe.context.broadcast(Thread, &pe.team, dest, source, 1, root)? };
            pe.require(dest, value(round, root));
        }
        end(&pe)
    });
}

fn settle(pe: &Pe) -> Result<()> {
    // SAFETY: one thread uses the team.
    unsafe { pe.context.settle(&pe.team) }
}

fn barrier(pe: &Pe) -> Result<()> {
    // SAFETY: every PE calls.
    unsafe { pe.context.barrier(Thread, &pe.team) }
}

#[test]
fn a_root_never_overwrites_a_letter_that_is_still_to_be_read() {
    check(&[], || broadcasts(2, 8, &[0; 5], settle));
    check(&[], || broadcasts(2, 8, &[0, 1, 1, 0, 0], barrier));
    check(&[], || broadcasts(3, 8, &[1], barrier));
}

#[test]
fn wiping_the_rows_as_the_count_wraps_loses_no_letter() {
    check(&[], || broadcasts(2, u32::MAX - 2, &[0; 3], settle));
    // Meeting 3 is the last to wipe its row, which meeting 7 uses again.
    check(&[("mailbox.rs", Load)], || broadcasts(2, 2, &[0; 5], settle));
}

/// The root of the first broadcast goes on without the other member, who is waiting for that.
#[test]
fn a_root_does_not_wait_within_its_lead() {
    check(&[], || {
        // SAFETY: all places are in the windows, and every PE calls.
        Job::new(2).run(|pe| unsafe {
            let (pe, flag) = (ahead(pe), array::<u64>(2));
            pe.store(pe.team.meetings().unwrap(), 8);
            if pe.me == 1 {
                pe.context.wait_until(Thread, flag, oxshmem_core::Cmp::Eq, 1)?;
            }
            pe.context.broadcast(Thread, &pe.team, DEST, SOURCE, 1, 0)?;
            pe.context.p(flag, 1, 1)?;
            settle(&pe)
        });
    });
}
