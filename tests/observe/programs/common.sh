# shellcheck shell=bash
# Sourced by the scripts beside it. Each tests the installed tree whose `oxshmem` is first on PATH,
# which has the four features, and builds in the current folder.
set -euo pipefail
PROGRAMS=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
export PROGRAMS

# says LEVEL PATTERNS COMMAND...: run on 2 PEs at that debug level, the command prints a match of each
# line of PATTERNS, and of none that starts with `!`. Returns the job's status.
says() {
    local said status=0 pattern
    said=$(ROCSHMEM_DEBUG_LEVEL=$1 timeout 60 oxshmem run -n 2 "${@:3}" 2>&1) || status=$?
    while read -r pattern; do
        if grep -Eq -- "${pattern#!}" <<<"$said"; then [[ $pattern != !* ]]; else [[ $pattern == !* ]]; fi ||
            { echo "error: ${*:3} does not meet '$pattern': $said" >&2; exit 1; }
    done <<<"$2"
    return "$status"
}
