# shellcheck shell=bash
# Copy engines: the conformance suite in kernels, stream calls and C++ kernels, with all but the
# shortest copies on an engine. Then the times of long copies, with and without.

pack() {
    install -s "$(test_binary --release --features cuda -p oxshmem-test-sdma --test gpu)" "$PACK/test-sdma"
    cargo xtask install --prefix "$PACK/sdma" --features cuda,sdma
    cp -r tests/rocshmem/device "$PACK/sdma/tests"
}

run() {
    local n_pes enabled name tool=sdma/bin/oxshmem
    local nvcc=("$tool" cc --language cuda -std=c++17 -O3 -arch=native)
    for name in main rma engines messages; do
        "${nvcc[@]}" -c "sdma/tests/$name.cu" -o "sdma/$name.o" &
    done
    wait
    check 60 "${nvcc[@]}" sdma/{main,rma,engines,messages}.o -o test-sdma-cpp
    for n_pes in 1 2 3 8; do
        check 120 "$tool" run -n "$n_pes" test-sdma --ignored --quiet --test-threads=1 _conform
        check 60 env ROCSHMEM_SDMA_THRESHOLD=1 OXSHMEM_TIMEOUT=20 "$tool" run -n "$n_pes" test-sdma-cpp
    done
    for _ in $(seq "${BENCH_ROUNDS:-3}"); do
        for enabled in 0 1; do
            check 60 env ROCSHMEM_SDMA_ENABLED=$enabled "$tool" bench --device gpu --cases put-wave --sizes 8,4K,64K,1M,64M
            check 60 env ROCSHMEM_SDMA_ENABLED=$enabled "$tool" run -n 2 test-sdma --ignored --quiet --nocapture timings
        done
    done
}
