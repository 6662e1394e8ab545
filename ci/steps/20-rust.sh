# shellcheck shell=bash
# Multi-PE tests spin, so they run one at a time.
cargo test --workspace -- --test-threads=1
! $FULL || cargo test --workspace --test host -- --ignored --test-threads=1
