#!/usr/bin/env bash
# CUDA kernels, on an NVIDIA GPU.
# shellcheck source=tests/observe/programs/common.sh
source "$(dirname "$0")/common.sh"
export OXSHMEM_TIMEOUT=20

oxshmem cc --language cuda -std=c++17 -O3 -arch=native "$PROGRAMS/kernels.cu" -o kernels
says api:stats 'PE 0: workgroup 0, thread 63: p of 8 B at offset 0x[0-9a-f]+ on PE 1
PE 1: workgroup 0, thread 0: context 1: put of 256 B
PE 0: kernel calls on context 1
^  p +64 +512
^  put +1 +256 ' ./kernels

refuses() {
    if says error "the kernel failed"$'\n'"$2" ./kernels "$1"; then
        echo "error: the mistake '$1' passed" >&2
        exit 1
    fi
}
refuses pe 'PE 0: workgroup 0, thread 37: atomic: there is no PE -3: the job has 2'
refuses address 'thread 37: atomic: the 8 bytes at address 0x1230 are not all in'
refuses team 'context 1: atomic: there is no PE 1: the team has 1'
echo "kernels passed"
