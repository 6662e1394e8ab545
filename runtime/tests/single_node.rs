//! The build without a network: `cargo test -p oxshmem --no-default-features -F single-node`.
#![cfg(not(feature = "router"))]

use oxshmem::World;
use oxshmem::raw::Route;
use oxshmem::raw::core::Transport;

const _: () = assert!(Route::ALWAYS_DIRECT);

#[test]
#[cfg(not(feature = "ipc"))]
fn without_a_backend_a_job_has_one_pe() {
    World::threads(1, World::finalize).unwrap();
    assert_eq!(
        World::threads(2, World::finalize).unwrap_err().to_string(),
        "the job has 2 PEs, and this build has no backend; add the Cargo feature `ipc`"
    );
}

#[test]
#[cfg(feature = "ipc")]
fn a_job_of_two_nodes_is_refused_with_the_feature_to_add() {
    let nodes = oxshmem_bootstrap::threads_on_nodes(&[0, 1]).unwrap();
    let outcome =
        World::threads_on(nodes, |pe| World::new(pe, Default::default()), World::finalize);
    assert_eq!(
        outcome.unwrap_err().to_string(),
        "the job spans 2 nodes, and this build has no network; add the Cargo feature `ro-ofi`"
    );
}
