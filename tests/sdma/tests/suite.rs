//! The conformance suite through the test engine.

#[allow(dead_code, reason = "other tests use the rest")]
mod rig;

use oxshmem_conformance::{Scope, programs};
use oxshmem_sdma::Thresholds;
use rstest::rstest;

#[test]
fn several_threads_of_a_pe_conform() {
    rig::job(3, 2, Thresholds { thread: 0, group: 0 }, |pe| {
        Scope::Thread.run_random_over(pe.world, &pe.context, 3)
    });
}

#[rstest]
#[case(Scope::Thread, 2, 1)]
#[case(Scope::Thread, 8, 2)]
#[case(Scope::Wave(64), 3, 1)]
#[case(Scope::Wave(21), 2, 8)]
#[case(Scope::Workgroup(100), 5, 3)]
fn conforms(#[case] scope: Scope, #[case] n_pes: usize, #[case] channels: u32) {
    let programs = programs(&format!("{scope:?} {n_pes}"), n_pes, |_| true);
    rig::job(n_pes, channels, Thresholds { thread: 0, group: 0 }, |pe| {
        scope.run_over(pe.world, &pe.context, &programs)?;
        scope.run_random_over(pe.world, &pe.context, 1)?;
        let work = pe.driver.work();
        assert!(work.copies > 50 && work.nops > 0, "{work:?}");
        Ok(())
    });
}
