#!/usr/bin/env bash
# Builds the CUDA programs, and checks what needs no GPU. ci/gpu.d runs them.
# shellcheck source=tests/rocshmem/common.sh
source "$(dirname "$0")/common.sh"
nvcc=(oxshmem cc --language cuda -std=c++17 -Werror all-warnings)

compile_each cuda "${nvcc[@]}" -arch=sm_90
"${nvcc[@]}" -arch=sm_90 cuda/*.o -o device-tests
# The library's code is compiled for sm_90, and has to suit older GPUs.
compile_each older "${nvcc[@]}" -arch=sm_75 -DOXSHMEM_NO_NETWORK
"${nvcc[@]}" -arch=sm_75 "$TESTS/programs/minimal.cu" -o minimal

# fits ARGUMENT...: the kernels of registers.cu fit a block of 1024 threads.
fits() {
    "${nvcc[@]}" -arch=sm_90 -cubin -Xptxas -v "$@" "$TESTS/programs/registers.cu" 2>registers.txt
    awk '/Compiling entry/ { name = $7 } /Used [0-9]+ registers/ { seen++; if ($5 > 64) { print name, $5; bad = 1 } }
         END { exit bad || !seen }' registers.txt || fail "these calls do not fit a block of 1024 threads"
}
# The device tests have compiled the network's code under the limit, and for all these it takes minutes.
fits -DOXSHMEM_NO_NETWORK
# Transfers and barriers need no limit, although they have the network's code.
fits -DONLY_SHORT_CALLS -maxrregcount=255

# Device code from another build.
mkdir -p other
cp -r "$PREFIX/include/rocshmem" other
sed -i 's/\(OXSHMEM_BUILD "oxshmem \)[^ ]*/\10.0.0/' other/rocshmem/rocshmem_config.h
"${OXSHMEM_NVCC:-nvcc}" -arch=sm_90 -Iother "$TESTS/programs/minimal.cu" "$PREFIX/lib/librocshmem.a" -o stale
refused 'device code is from \[oxshmem 0\.0\.0 .*library is \[oxshmem [0-9]' ./stale
refused 'no (usable )?GPU' env CUDA_VISIBLE_DEVICES=-1 ./minimal
echo "CUDA programs built"
