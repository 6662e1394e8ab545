#!/usr/bin/env bash
# Start-up from a communicator of Debian's MPICH, whose handles differ from Open MPI's.
# shellcheck source=tests/rocshmem/common.sh
source "$(dirname "$0")/common.sh"

OXSHMEM_CXX=mpicxx.mpich oshc++ -std=c++17 -Wall -Wextra -Werror "$TESTS/host/mpi.cpp" -o mpich
ROCSHMEM_BOOTSTRAP_SOCKET_IFNAME=lo UCX_TLS=self,sm timeout 100 mpirun.mpich -launcher fork -localhost 127.0.0.1 -n 3 ./mpich
echo "start-up from MPICH passed"
