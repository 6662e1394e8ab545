#!/usr/bin/env bash
# Host programs, built by the system's C++ compiler. They get the GPU's heap if there is a GPU.
# shellcheck source=tests/rocshmem/common.sh
source "$(dirname "$0")/common.sh"
strict=(-std=c++17 -Wall -Wextra -Werror)

cmake -S "$TESTS/cmake" -B cmake -DCMAKE_PREFIX_PATH="$PREFIX" -DCMAKE_CXX_FLAGS="${strict[*]}" >/dev/null
cmake --build cmake >/dev/null
for n_pes in 1 2 3 8; do
    timeout 100 oxshmem run -n "$n_pes" cmake/api
done
ROCSHMEM_BACKEND=ro ROCSHMEM_DISABLE_MIXED_IPC=1 timeout 100 oxshmem run -n 3 cmake/api

oshc++ "${strict[@]}" "$TESTS/host/unique_id.cpp" -o unique_id
ROCSHMEM_BOOTSTRAP_SOCKET_IFNAME=lo ./unique_id

OXSHMEM_CXX=mpicxx oshc++ "${strict[@]}" "$TESTS/host/mpi.cpp" -o mpi
ROCSHMEM_BOOTSTRAP_SOCKET_IFNAME=lo timeout 100 mpirun --allow-run-as-root --oversubscribe --bind-to none \
    --mca btl self,vader -n 3 ./mpi
echo "host programs passed"
