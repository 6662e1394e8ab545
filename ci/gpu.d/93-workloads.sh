# shellcheck shell=bash
# The workloads in Rust, in C++ and, if it is there, on NVSHMEM, taking turns. Each checks its results.
# Set NVSHMEM_HOME, unless it is Python's package `nvidia.nvshmem`.

pack() {
    cargo build --release -p oxshmem-workloads --features cuda
    install -s "$CARGO_TARGET_DIR"/release/{moe,jacobi} "$PACK"
    [[ -d $PACK/rocshmem ]] || cargo xtask install --prefix "$PACK/rocshmem" --features cuda
    cp benches/{workloads.cu,nvshmem_join.hpp} "$PACK"
}

run() {
    local n_pes most lanes=(128 256 1024) flags=(-O3 -std=c++17 -arch=native workloads.cu)
    local home=${NVSHMEM_HOME:-$(python3 -c 'import nvidia.nvshmem as n; print(n.__path__[0])' 2>/dev/null)}
    check 120 rocshmem/bin/oxshmem cc --language cuda "${flags[@]}" -o workloads
    [[ -z $home ]] || check 120 nvcc "${flags[@]}" -o workloads-peer -DON_NVSHMEM -rdc=true -I"$home/include" \
        -L"$home/lib" -lnvshmem_device -l:libnvshmem_host.so.3 -Xlinker -rpath,"$home/lib"
    for _ in $(seq "${BENCH_ROUNDS:-3}"); do
        for n_pes in ${BENCH_PES:-2 4 8}; do
            check 60 oxshmem run -n "$n_pes" jacobi
            for most in ${MOE_WORKGROUPS:-16}; do
                check 60 oxshmem run -n "$n_pes" moe --workgroups "$most" "${lanes[@]}"
                check 60 oxshmem run -n "$n_pes" workloads - "$most" "${lanes[@]}"
                [[ -z $home ]] || check 90 oxshmem run --mps first -n "$n_pes" workloads-peer "$(mktemp -u)" "$most" "${lanes[@]}"
            done
        done
    done
}
