#!/usr/bin/env bash
# Builds the CUDA programs and runs them on an NVIDIA GPU. It goes on after a failure.
# shellcheck source=tests/rocshmem/common.sh
source "$(dirname "$0")/common.sh"
nvcc=(oxshmem cc --language cuda -std=c++17 -O3 -arch=native)
programs=$TESTS/programs
export OXSHMEM_TIMEOUT=${OXSHMEM_TIMEOUT:-20} ROCSHMEM_HEAP_SIZE=256M

compile_each whole "${nvcc[@]}" &
compile_each relocatable "${nvcc[@]}" -rdc=true &
"${nvcc[@]}" -shared -Xcompiler -fPIC "$programs/plugin.cu" -o libearly.so &
"${nvcc[@]}" -shared -Xcompiler -fPIC -rdc=true "$programs/plugin.cu" -o liblate.so &
"${nvcc[@]}" "$programs/stuck.cu" -o stuck &
"${nvcc[@]}" "$programs/driver.cu" -lcuda -o driver &
oshc++ -std=c++17 "$programs/opener.cpp" -o opener &
oshc++ -std=c++17 "$TESTS/host/api.cpp" -o api &
wait
"${nvcc[@]}" whole/*.o -o whole/tests
"${nvcc[@]}" -rdc=true relocatable/*.o -o relocatable/tests

for heap in ${HEAPS:-vmm_posix finegrained coarsegrained pinned}; do
    for n_pes in 2 3 8; do
        ROCSHMEM_HEAP_ALLOCATOR_TYPE=$heap passes "$n_pes" whole/tests
    done
    ROCSHMEM_HEAP_ALLOCATOR_TYPE=$heap passes 3 ./api
done
passes 3 relocatable/tests
passes 2 ./opener ./libearly.so ./liblate.so
passes 2 ./driver
passes 2 compute-sanitizer --error-exitcode 1 whole/tests

said=$(OXSHMEM_TIMEOUT=0.5 timeout 30 oxshmem run -n 1 ./stuck 2>&1) && fail "a failed wait passed"
[[ $said == *"waited in wait_until"* && $said != *"for good"* ]] || fail "a failed wait gave: $said"
((failures == 0)) || fail "$failures runs failed"
