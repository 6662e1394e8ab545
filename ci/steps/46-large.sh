# shellcheck shell=bash
# Transfers past 4 GiB, over IPC and over TCP. They take 8 GiB, and an optimised library.
$FULL || return 0
need_debian libfabric1 iproute2
work=$CARGO_TARGET_DIR/large-tests
export PATH=$work/bin:$PATH

rm -rf "$work"
cargo xtask install --prefix "$work"
oshcc -O2 -Wall -Wextra -Werror tests/openshmem/c/large.c -o "$work/bin/large"
timeout 600 oshrun -np 2 large
ROCSHMEM_BACKEND=ro ROCSHMEM_DISABLE_MIXED_IPC=1 \
    timeout 600 unshare --map-root-user --net sh -c 'ip link set lo up && exec oshrun -np 2 large'
