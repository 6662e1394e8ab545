# shellcheck shell=bash
# Reverse offload over libfabric, in namespaces; and the build that has no network.
need_debian libfabric1 iproute2
slow=(--skip slow)
! $FULL || slow=()
cargo test --workspace --test networked -- --ignored --test-threads=1 --skip processes::a_pe "${slow[@]}"
cargo test --package oxshmem --no-default-features --features single-node --test single_node
! $FULL || cargo test --package oxshmem --no-default-features --test single_node
