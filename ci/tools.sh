# shellcheck shell=bash
# Installs what a step needs, unless it is there. Sourced from the repository's root.

export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}
TOOLS=${OXSHMEM_TOOLS:-$CARGO_TARGET_DIR/tools}

fail() {
    echo "error: $*" >&2
    exit 1
}

# need_debian PACKAGE...
need_debian() {
    local package missing=() as_root=()
    command -v dpkg-query >/dev/null || { echo "not a Debian system; assuming these are installed: $*"; return; }
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# need_conda NAME ARGUMENT...: makes "$TOOLS/NAME" from conda-forge's packages.
need_conda() {
    local prefix=$TOOLS/$1 installer
    shift
    [[ $(cat "$prefix/.made-from" 2>/dev/null) != "$*" ]] || return 0
    installer=$(command -v micromamba mamba conda | head -n 1) || true
    [[ $installer ]] || fail "'$*' comes from conda-forge: install micromamba, mamba or conda"
    rm -rf "$prefix"
    "$installer" create -y -q -p "$prefix" --override-channels -c conda-forge "$@"
    echo "$*" >"$prefix/.made-from"
}

# Device code is built from the source of `core`.
need_rust_src() {
    local library=lib/rustlib/src/rust/library version
    [[ -z ${RUST_SRC_PATH:-} && ! -d $(rustc --print sysroot)/$library ]] || return 0
    if [[ ! -d $TOOLS/rust-src ]] && timeout 300 rustup component add rust-src 2>/dev/null; then
        return
    fi
    read -r _ version _ < <(rustc --version)
    need_conda rust-src --no-deps "rust-src=$version"
    export RUST_SRC_PATH=$TOOLS/rust-src/$library
}

# Only an LLVM as new as rustc's can read its bitcode.
need_llvm_dis() {
    [[ -z ${LLVM_DIS:-} ]] || return 0
    LLVM_DIS=$(rustc --print target-libdir)/../bin/llvm-dis
    export LLVM_DIS
    [[ -x $LLVM_DIS ]] || rustup component add llvm-tools || fail "set LLVM_DIS to an llvm-dis as new as rustc's LLVM"
}

need_ptxas() {
    [[ -z ${PTXAS:-} ]] && ! command -v ptxas >/dev/null || return 0
    need_conda ptxas --no-deps cuda-nvcc-tools=13.0
    export PTXAS=$TOOLS/ptxas/bin/ptxas
}

need_verbs() {
    need_debian cmake make pkg-config libibverbs-dev libnl-route-3-dev libclang1-14 libclang-common-14-dev
    export LIBCLANG_PATH=/usr/lib/llvm-14/lib
}

# What builds any mix of features, with one GPU of each vendor as the target.
need_every_feature() {
    need_rust_src
    need_verbs
    need_debian libopenmpi-dev clang-22
    export OXSHMEM_GPU_TARGETS=${OXSHMEM_GPU_TARGETS:-sm_90,gfx942}
}

# test_binary CARGO_TEST_ARGUMENT...: builds one test program and prints its path.
test_binary() {
    cargo test --no-run --message-format=json-render-diagnostics "$@" |
        sed -n '/"test":true},"features"/s/.*"executable":"\([^"]*\)".*/\1/p'
}

# test_with_stand_ins CARGO_TEST_ARGUMENT... [-- TEST_ARGUMENT...]: runs tests that load our stand-ins
# for vendors' libraries. Cargo does not tell a test where it has put those, so BUILT has links.
test_with_stand_ins() {
    local -x BUILT=$CARGO_TARGET_DIR/stand-ins
    mkdir -p "$BUILT"
    cargo test --no-run --message-format=json-render-diagnostics "$@" |
        grep -oE '"/[^"]*/(libtest_[a-z]+\.so|debug/oxshmem)"' | xargs ln -sf -t "$BUILT"
    cargo test "$@"
}
