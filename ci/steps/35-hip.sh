# shellcheck shell=bash
# The HIP host code: against the test runtime, and against the real one with no GPU.
need_debian clang-22
need_conda hip-runtime hip-runtime-amd=6.3.3
export OXSHMEM_GPU_TARGETS=gfx942
switches=(--features "hdp-flush,oxshmem/threads,oxshmem/wf-coal")
cargo clippy -p oxshmem-test-hip -p oxshmem-gpu --all-targets "${switches[@]}" -- -D warnings
cargo test -p oxshmem-test-hip "${switches[@]}"
ROCM_PATH=$TOOLS/hip-runtime cargo test -p oxshmem-test-hip "${switches[@]}" --test no_gpu -- --ignored
# With 36-sdma's build, each of these switches is seen on and off.
! $FULL || cargo test -p oxshmem-test-hip --features one-heap,oxshmem/hdp-flush,oxshmem/shared-ctx --test heaps switches
