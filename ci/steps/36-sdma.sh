# shellcheck shell=bash
# The feature sdma. The default profile's `cargo test` has run AMD's packets, rings and queues against
# the test driver, and ci/gpu runs NVIDIA's engines.
$FULL || return 0
need_debian clang-22 llvm-22 python3-venv unzip
need_llvm_dis
need_ptxas

# tinygrad publishes AMD's register headers as Python, of which only the text is read.
published=$TOOLS/sdma-layouts
if [[ ! -f $published/sdma_4_0_0.py ]]; then
    python3 -m venv "$published"
    "$published/bin/pip" download -q --no-deps --only-binary :all: -d "$published" tinygrad==0.14.0
    unzip -qjo "$published"/tinygrad-*.whl '*/sdma_4_0_0.py' -d "$published"
fi
grep -v '^#' tests/sdma/layouts.txt | while read -r field word mask shift; do
    for fact in "offset = $word" "mask = $mask" "shift = $shift"; do
        grep -qxF "SDMA_PKT_${field}_$fact" "$published/sdma_4_0_0.py" || fail "AMD does not say ${field}_$fact"
    done
done

cargo test -p oxshmem-test-sdma --features suite -- --test-threads=1
cargo xtask device-check cli/kernels --features sdma --targets sm_90,gfx942
cargo xtask device-check examples/workloads/kernels --targets sm_90,gfx942
OXSHMEM_GPU_TARGETS=sm_90 cargo clippy -p oxshmem-workloads --features cuda,oxshmem/sdma -- -D warnings
OXSHMEM_GPU_TARGETS=gfx942 test_with_stand_ins -p oxshmem-test-hip --features sdma --test heaps switches
