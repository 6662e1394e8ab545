# shellcheck shell=bash
# rocSHMEM's C++ interface against an installed tree: host programs run and, in full, kernels are
# compiled, linked and inspected for both vendors. ci/gpu runs the kernels.
need_debian libfabric1 g++ cmake make openmpi-bin libopenmpi-dev

tests=$PWD/tests/rocshmem
work=$CARGO_TARGET_DIR/rocshmem-tests
export PATH=$work/tree/bin:$PATH

rm -rf "$work"
cargo xtask install --prefix "$work/tree"
(cd "$work" && "$tests/host.sh")
$FULL || return 0

need_debian mpich libmpich-dev
(cd "$work" && "$tests/mpich.sh")

need_debian clang-22 clang-tools-22 lld-22 llvm-22 libamdhip64-dev
need_conda rocm-device-libs --no-deps rocm-device-libs=6.4.3
need_conda nvcc --no-deps cuda-{nvcc-tools,nvcc-impl,nvvm-tools,nvvm-impl,crt-tools}=13.0 \
    cuda-{nvcc-dev,crt-dev,cudart-dev,cudart-static,cccl}_linux-64=13.0
# The package that makes this link would bring a host compiler too.
ln -sfn ../../nvvm "$TOOLS/nvcc/targets/x86_64-linux/nvvm"
export OXSHMEM_NVCC=$TOOLS/nvcc/bin/nvcc DEVICE_LIBS=$TOOLS/rocm-device-libs/lib/amdgcn/bitcode
# These trees' host code only has to link and refuse, and other steps build the library's own kernels.
export OXSHMEM_GPU_TARGETS=sm_90 CARGO_PROFILE_DIST_OPT_LEVEL=0 CARGO_PROFILE_DIST_LTO=off

cargo xtask install --prefix "$work/tree" --features cuda,hip
(cd "$work" && "$tests/cuda.sh" && "$tests/hip.sh" gfx90a gfx942 gfx950 gfx1100 gfx1201)

cargo xtask install --prefix "$work/tree" --features cuda,hip,func-call
(cd "$work" && "$tests/cuda.sh" && "$tests/hip.sh")
