# shellcheck shell=bash
# Sourced by the scripts beside it. Each tests the installed tree whose `oxshmem` is first on PATH,
# and builds in the current folder.
set -euo pipefail
TESTS=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
PREFIX=$(dirname "$(dirname "$(command -v oxshmem)")")
export TESTS PREFIX

fail() {
    echo "error: $*" >&2
    exit 1
}

# refused PATTERN COMMAND...: the command must fail, and say so in words that match.
refused() {
    local said
    said=$(timeout 100 "${@:2}" 2>&1) && fail "${*:2} succeeded: $said"
    grep -Eq "$1" <<<"$said" || fail "${*:2} did not say '$1' but: $said"
}

# compile_each FOLDER COMMAND...: makes an object in FOLDER of each device test, side by side.
compile_each() {
    mkdir -p "$1"
    (cd "$1" && printf '%s\0' "$TESTS"/device/*.cu | xargs -0 -n 1 -P "$(nproc)" "${@:2}" -c)
}

failures=0

# passes N_PES PROGRAM...: runs a job, and counts it if it fails.
passes() {
    local started=$SECONDS
    timeout -k 5 "${LIMIT:-90}" oxshmem run -n "$@" || { failures=$((failures + 1)); echo -n "FAILED: "; }
    echo "${ROCSHMEM_HEAP_ALLOCATOR_TYPE:-} $* in $((SECONDS - started)) s"
}
