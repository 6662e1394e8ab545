# shellcheck shell=bash
# Jobs in which PEs die, stall or run out of something; `cargo test` has run those that need nothing.
need_debian libfabric1 openmpi-bin
slow=(--skip slow)
! $FULL || slow=(--nocapture)
cargo test --workspace --test faults -- --ignored --test-threads=1 --skip pe::main "${slow[@]}"
