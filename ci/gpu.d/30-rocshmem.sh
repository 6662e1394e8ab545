# shellcheck shell=bash
# rocSHMEM's C++ interface. The programs are compiled where they run, by that machine's nvcc.

pack() {
    cargo xtask install --prefix "$PACK/rocshmem" --features cuda,heap-finegrain,heap-coarsegrain
    cp -r tests/rocshmem "$PACK/rocshmem/tests"
}

run() {
    check 500 env PATH="$PWD/rocshmem/bin:$PATH" rocshmem/tests/gpu.sh
    check 120 env PATH="$PWD/rocshmem/bin:$PATH" rocshmem/tests/faults.sh
}
