# shellcheck shell=bash
# The protocols on the model of a CPU's weak memory, and on that of a GPU's. Each rebuilds the core.
$FULL || return 0
for processor in cpu gpu; do
    cargo clippy -p oxshmem-test-model --all-targets --features "$processor" -- -D warnings
    cargo test -p oxshmem-test-model --features "$processor"
done
