# shellcheck shell=bash
# Reverse offload over MPI. The feature builds the suite again.
$FULL || return 0
need_debian openmpi-bin libopenmpi-dev libclang-dev libfabric1 iproute2
cargo test -p oxshmem-conformance --features ro-mpi --test networked mpi:: -- --ignored --test-threads=1
cargo clippy -p oxshmem-conformance -p oxshmem-ro --all-targets --features oxshmem-conformance/ro-mpi -- -D warnings
