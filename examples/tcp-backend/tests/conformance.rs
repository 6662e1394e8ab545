//! The conformance suite over this backend.

use oxshmem::World;
use tcp_backend::Tcp;

#[test]
fn the_backend_conforms() {
    oxshmem_conformance::check_backend(|job, settings| {
        World::with_backend(job, settings, Tcp::connect)
    })
    .unwrap();
}
