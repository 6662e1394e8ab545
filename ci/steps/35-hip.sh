# shellcheck shell=bash
# The HIP host code: against the test runtime, and against the real one with no GPU.
need_debian clang-22
need_conda hip-runtime hip-runtime-amd=6.3.3
export OXSHMEM_GPU_TARGETS=gfx942
switches=(--features "hdp-flush,oxshmem/threads,oxshmem/wf-coal")
cargo clippy -p oxshmem-test-hip -p oxshmem-gpu --all-targets "${switches[@]}" -- -D warnings
test_with_stand_ins -p oxshmem-test-hip "${switches[@]}"
ROCM_PATH=$TOOLS/hip-runtime cargo test -p oxshmem-test-hip "${switches[@]}" --test no_gpu -- --ignored
$FULL || return 0

# With 36-sdma's build, each of these switches is seen on and off.
others=one-heap,oxshmem/hdp-flush,oxshmem/shared-ctx
test_with_stand_ins -p oxshmem-test-hip --features $others --test heaps switches

# stores_of_1 FEATURES: how many the library's kernels have. A flush is one.
stores_of_1() {
    cargo test -p oxshmem-test-hip --features "$1" --test heaps --no-run --message-format=json |
        sed -n 's|.*#oxshmem@.*"out_dir":"\([^"]*\)".*|\1/library.gfx942.bc|p' |
        xargs -d '\n' "$LLVM_DIS" -o - | grep -c 'store atomic i32 1,'
}
need_llvm_dis
flushing=$(stores_of_1 $others)
plain=$(stores_of_1 sdma)
((flushing > plain)) || fail "hdp-flush adds no store to the kernels"
