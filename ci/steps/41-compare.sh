# shellcheck shell=bash
# One round of every comparison on the host. Each benchmark verifies its data; no time is judged.
if $FULL; then
    need_debian g++ gfortran openmpi-bin libopenmpi-dev libfabric1
    tables=$(cargo xtask compare --rounds 1)
    for name in calls interfaces types shapes crowded sort; do
        grep -qx "$name" <<<"$tables" || fail "cargo xtask compare made no table '$name'"
    done
fi
