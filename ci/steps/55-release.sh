# shellcheck shell=bash
# What leaves the repository: the crates, and a tree with no network in it.
if $FULL; then
    need_conda checkers --no-deps actionlint cargo-machete
    "$TOOLS/checkers/bin/actionlint"
    "$TOOLS/checkers/bin/cargo-machete"

    mapfile -t private < <(git grep -l '^publish = false' -- '*Cargo.toml' | xargs sed -s -n '2s/^name = "\(.*\)"/--exclude=\1/p')
    cargo package --workspace --allow-dirty "${private[@]}"

    tree=$(mktemp -d)
    trap 'rm -rf "$tree"' EXIT
    single=(--no-default-features --features single-node)
    cargo xtask install --prefix "$tree" "${single[@]}"
    crates=$(cargo tree -p oxshmem-cli -p oxshmem-bindings "${single[@]}" --edges normal,build --prefix none)
    symbols=$(nm --demangle "$tree/lib/liboxshmem.a" "$tree/bin/oxshmem")
    [[ $crates == *oxshmem-ipc* && $symbols == *shmem_long_p* && $symbols == *oxshmem_core::* ]] ||
        fail "the listings are empty"
    ! grep -E '^(mpi|ibverbs|oxshmem-(ro|gda|verbs))' <<<"$crates" || fail "a single-node build has these crates"
    ! grep -E ' (P?MPI|ibv|fi)_|oxshmem_(ro|gda|verbs)::' <<<"$symbols" || fail "a single-node build has these symbols"
    grep -q '^#define USE_SINGLE_NODE' "$tree/include/rocshmem/rocshmem_config.h"
fi
