#!/usr/bin/env bash
# Kernels whose peer is slow, dies or leaves, on an NVIDIA GPU. It goes on after a failure.
# shellcheck source=tests/rocshmem/common.sh
source "$(dirname "$0")/common.sh"
export OXSHMEM_TIMEOUT=15 OXSHMEM_STALL_REPORT=0.4 ROCSHMEM_HEAP_SIZE=64M
oxshmem cc --language cuda -std=c++17 -O3 -arch=native "$TESTS/programs/faults.cu" -o faults
failures=0

# judge NAME WANTED_STATUS PATTERN: on $status and $said. Only a job that succeeds has good kernels.
judge() {
    echo "$1 ended after $(((${EPOCHREALTIME/./} - started) / 1000)) ms: $said"
    [[ $status == "$2" && $said =~ $3 && ($2 == 0 || $said != *"kernel passed"*) ]] && return
    echo "FAILED: $1, with status $status"
    failures=$((failures + 1))
}

# ends HOW STATUS PATTERN
ends() {
    started=${EPOCHREALTIME/./} status=0
    said=$(timeout -k 5 25 oxshmem run -n 2 ./faults "$1" 2>&1) || status=$?
    judge "$@"
}

# stopped SIGNAL STATUS: the launcher gets the signal while a kernel waits.
stopped() {
    oxshmem run -n 2 ./faults stuck >log 2>&1 &
    local launcher=$! family
    for _ in {1..200}; do
        grep -q 'has waited' log && break
        sleep 0.1
    done
    said=$(oxshmem status "$launcher") status=0
    family=$(grep -oP '\(process \K[0-9]+' <<<"$said")
    started=${EPOCHREALTIME/./}
    kill -s "$1" "$launcher"
    wait "$launcher" || status=$?
    for process in $family; do
        timeout 10 tail --pid="$process" --sleep-interval=0.05 -f /dev/null || status=orphan
    done
    judge "SIG$1" "$2" 'PE 0 has waited [0-9.]+ s in wait_until in a kernel for a value <= -7'
}

ends deadlines 0 'the kernel passed'
ends slow 0 'PE 0 has waited [0-9.]+ s in barrier in a kernel for PE 1'
ends killed 137 'PE 1 was killed by SIGKILL'
ends leaves 1 'PE 1 ended while others still needed it'
ends computing 3 'PE 1 exited with status 3'
stopped TERM 143
stopped KILL 137
((failures == 0)) || fail "$failures runs failed"
