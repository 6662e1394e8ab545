# shellcheck shell=bash
# Device code is compiled and inspected here; ci/gpu runs it.
need_debian clang-22 llvm-22
need_llvm_dis
need_ptxas
if $FULL; then
    cargo xtask device-check
else
    cargo xtask device-check cli/kernels tests/gda-kernels --targets sm_90,gfx942
fi
cargo test -p oxshmem-build -- --include-ignored
cargo test -p oxshmem-gpu --features cuda

# Code for GPUs is hidden from the host's clippy. Structs as kernel arguments are sound, since
# they have C's layout.
lint_for() {
    RUSTC_BOOTSTRAP=1 RUSTFLAGS=-Ctarget-cpu=$2 \
        __CARGO_TESTS_ONLY_SRC_ROOT=${RUST_SRC_PATH:-$(rustc --print sysroot)/lib/rustlib/src/rust/library} \
        cargo clippy -Zbuild-std=core --target "$1" "${@:3}" -- -D warnings -A improper_gpu_kernel_arg
}
kernel_crates=(-p oxshmem-test-kernels -p oxshmem-bench-kernels -p oxshmem-library -p oxshmem-load-kernels -p oxshmem-workload-kernels)
lint_for nvptx64-nvidia-cuda sm_90 "${kernel_crates[@]}"
lint_for amdgcn-amd-amdhsa gfx942 "${kernel_crates[@]}"
# Apart, since its feature would hide the others' mapped-only route.
lint_for nvptx64-nvidia-cuda sm_90 -p oxshmem-ring-kernels
if $FULL; then
    lint_for nvptx64-nvidia-cuda sm_90 -p oxshmem-gda-kernels
    lint_for amdgcn-amd-amdhsa gfx942 -p oxshmem-gda-kernels
fi
