# shellcheck shell=bash
# The features profile, debug-trace-host, debug-trace-device and debug-device. They rebuild the
# workspace, so by default they are only linted.
features=profile,debug-trace-host,debug-trace-device,debug-device
shellcheck -x tests/observe/programs/*.sh
cargo clippy -p oxshmem-core -p oxshmem --features "$features" -- -D warnings
$FULL || return 0

need_debian clang-22 g++ gfortran
export OXSHMEM_GPU_TARGETS=gfx942
cargo clippy -p oxshmem-test-observe --all-targets --features hip -- -D warnings
test_with_stand_ins -p oxshmem-test-observe --features hip -- --test-threads=1

# With `cuda`, this also turns every entry point into inline PTX.
work=$CARGO_TARGET_DIR/observe-tests
rm -rf "$work"
OXSHMEM_GPU_TARGETS=sm_90 cargo xtask install --prefix "$work/tree" --features "cuda,$features"
host=$PWD/tests/observe/programs/host.sh
(cd "$work" && PATH=$work/tree/bin:$PATH "$host")
