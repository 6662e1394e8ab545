# shellcheck shell=bash
# The benchmark in kernels, taking turns with the same cases from C++ and, if it is there, on NVSHMEM.
# Set NVSHMEM_HOME, unless it is Python's package `nvidia.nvshmem`.

pack() {
    [[ -d $PACK/rocshmem ]] || cargo xtask install --prefix "$PACK/rocshmem" --features cuda
    cp benches/{nvshmem.cu,nvshmem_join.hpp,rocshmem.cu,gpu_cases.hpp,gpu_floor.hpp} "$PACK"
}

run() {
    local home=${NVSHMEM_HOME:-$(python3 -c 'import nvidia.nvshmem as n; print(n.__path__[0])' 2>/dev/null)}
    local n_pes flags=(-O3 -std=c++17 -arch=native) sizes=${BENCH_SIZES:-8,1024,4096,65536,1048576,16777216}
    check 120 rocshmem/bin/oxshmem cc "${flags[@]}" rocshmem.cu -o rocshmem-bench
    check 120 rocshmem/bin/oxshmem cc "${flags[@]}" -DOXSHMEM_NO_NETWORK rocshmem.cu -o rocshmem-one-node
    if [[ $home ]]; then
        check 120 nvcc "${flags[@]}" -rdc=true -I"$home/include" nvshmem.cu -o nvshmem-bench \
            -L"$home/lib" -lnvshmem_device -l:libnvshmem_host.so.3 -Xlinker -rpath,"$home/lib"
    else
        echo "NVSHMEM was not found, so it is left out"
    fi
    for _ in $(seq "${BENCH_ROUNDS:-3}"); do
        for n_pes in ${BENCH_PES:-2 4 8}; do
            check 60 oxshmem bench --device gpu -n "$n_pes" --sizes "$sizes"
            check 60 oxshmem run -n "$n_pes" rocshmem-one-node "$sizes"
            check 60 oxshmem bench --device gpu -n "$n_pes" --sizes "$sizes" --network-code
            check 60 oxshmem run -n "$n_pes" rocshmem-bench "$sizes"
            [[ -z $home ]] || check 90 oxshmem run --mps first -n "$n_pes" nvshmem-bench "$sizes" "$(mktemp -u)"
        done
    done
}
