# shellcheck shell=bash
need_debian shellcheck
shellcheck -x .ci/run ci/test ci/gpu ci/soft-roce ci/*.sh ci/*/*.sh tests/rocshmem/*.sh
cargo fmt --all --check
cargo fmt --all --check --manifest-path examples/gpu/Cargo.toml
OXSHMEM_GPU_TARGETS=none cargo clippy --workspace --all-targets --features cuda -- -D warnings
RUSTDOCFLAGS="-D warnings" cargo doc --workspace --no-deps
