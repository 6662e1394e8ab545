//! The whole conformance suite through the test NIC, at depth 8, by threads and by CPU lanes.

use oxshmem_conformance::{Scope, programs};
use oxshmem_gda_tests::{BEFORE_16_BITS, BEFORE_32_BITS, Net, Setup};
use oxshmem_test_nic::Format;
use rstest::rstest;

#[rstest]
#[case::threads(Scope::Thread, 3, BEFORE_16_BITS, 1, true)]
#[case::waves_in_two_nodes(Scope::Wave(32), 4, BEFORE_32_BITS, 2, true)]
#[case::workgroups_that_bounce(Scope::Workgroup(40), 2, BEFORE_32_BITS, 1, false)]
fn conforms(
    #[values(Format::Mlx5, Format::Bnxt, Format::Ionic)] format: Format,
    #[case] scope: Scope,
    #[case] n_pes: usize,
    #[case] start: u64,
    #[case] node_size: usize,
    #[case] finds_buffers: bool,
) {
    let programs = programs(&format!("{format:?} {scope:?}"), n_pes, |_| true);
    let setup = Setup { node_size, finds_buffers, ..Setup::tight(format, start) };
    Net::run_on_host(setup, n_pes, |world, context, rig| {
        scope.run_over(world, context, &programs)?;
        scope.run_random_over(world, context, 1)?;
        let far = rig.queues[(world.my_pe() + node_size) % n_pes].traffic();
        assert!(far.completions > 1000, "{far:?}");
        Ok(())
    })
    .unwrap();
}
