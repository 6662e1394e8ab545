#!/usr/bin/env bash
# Builds the CUDA programs, and runs them on an NVIDIA GPU with all traffic through the network.
# shellcheck source=tests/rocshmem/common.sh
source "$(dirname "$0")/common.sh"
nvcc=(oxshmem cc --language cuda -std=c++17 -O3 -arch=native --split-compile 0)
export OXSHMEM_TIMEOUT=${OXSHMEM_TIMEOUT:-20} ROCSHMEM_HEAP_SIZE=256M
export ROCSHMEM_BACKEND=ro ROCSHMEM_DISABLE_MIXED_IPC=1

compile_each network "${nvcc[@]}" &
"${nvcc[@]}" "$TESTS/programs/driver.cu" -lcuda -o network-driver &
"${nvcc[@]}" -DOXSHMEM_NO_NETWORK "$TESTS/programs/minimal.cu" -o no-network &
oshc++ -std=c++17 "$TESTS/host/api.cpp" -o network-api &
wait
"${nvcc[@]}" network/*.o -o network/tests

passes 2 network/tests
passes 3 network/tests
passes 2 ./network-driver
passes 3 ./network-api
refused 'compiled with OXSHMEM_NO_NETWORK' oxshmem run -n 2 ./no-network
((failures == 0)) || fail "$failures runs failed"
