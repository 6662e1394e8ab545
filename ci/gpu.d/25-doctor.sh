# shellcheck shell=bash
# What `oxshmem doctor` finds, and its test of each heap. `ci/gpu` packs the command itself.

pack() { :; }

run() {
    check 120 oxshmem doctor --only ipc
}
