# shellcheck shell=bash
# Kernels, stream calls and host calls on GPU heaps through reverse offload, from Rust and from C++.
# The machine needs libfabric and nvcc.

pack() {
    local messages=$PACK/network-build.json
    local build=(--release --no-default-features --features cuda -p oxshmem-conformance --test gpu_network)
    install -s "$(test_binary "${build[@]}")" "$PACK/test-network"
    cargo test --no-run --message-format=json "${build[@]}" >"$messages"
    cp "$(sed -n 's|.*#oxshmem-conformance@.*"out_dir":"\([^"]*\)".*|\1|p' "$messages")/conformance_ro.ptx" "$PACK"
    rm "$messages"
    install ci/precompile "$PACK"
    cargo xtask install --prefix "$PACK/network" --features cuda
    cp -r tests/rocshmem "$PACK/network/tests"
}

run() {
    local capability
    capability=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader --id=0)
    check 600 precompile conformance_ro.ptx "sm_${capability/./}" conformance_ro.cubin
    check 300 env SUITE_CUBIN="$PWD/conformance_ro.cubin" test-network --ignored --test-threads=1 --nocapture
    check 600 env PATH="$PWD/network/bin:$PATH" network/tests/network.sh
}
