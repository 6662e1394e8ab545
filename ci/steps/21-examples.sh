# shellcheck shell=bash
# The examples under the launcher and, in full, oxshmem as a newcomer gets it from a git URL.
export OXSHMEM_TIMEOUT=60
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# check_ring LAUNCHER PROGRAM
check_ring() {
    diff <("$1" run -n 4 "$2" | sort) <(printf 'PE %s of 4 received %s\n' 0 6 1 0 2 1 3 3)
}

cargo build --workspace --examples --bin oxshmem --bin tcp-backend
built=$CARGO_TARGET_DIR/debug
check_ring "$built/oxshmem" "$built/examples/ring"
printf 'abracadabra' >"$scratch/a word"
diff <("$built/oxshmem" run -n 3 "$built/examples/histogram" "$scratch/a word" | awk '{print $1, $2}') \
    <(printf '%s\n' "'a' 5" "'b' 2" "'c' 1" "'d' 1" "'r' 2" "11 bytes")

diff <(ROCSHMEM_DISABLE_MIXED_IPC=1 "$built/oxshmem" run -n 3 "$built/tcp-backend" | sort) \
    <(printf 'PE %s counts 3 PEs\n' 0 1 2)

if $FULL; then
    cargo clippy --manifest-path examples/gpu/Cargo.toml -- -D warnings
    cargo install --git "file://$PWD" --root "$scratch" oxshmem-cli
    "$scratch/bin/oxshmem" bench
    cargo new --vcs none "$scratch/outside"
    cp examples/ring.rs "$scratch/outside/src/main.rs"
    (repository=$PWD && cd "$scratch/outside" && cargo add anyhow && cargo add --git "file://$repository" oxshmem && cargo build)
    check_ring "$scratch/bin/oxshmem" "$built/outside"
fi
