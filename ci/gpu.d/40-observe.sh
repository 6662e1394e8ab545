# shellcheck shell=bash
# Profiles, traces and checks of Rust and CUDA kernels.

pack() {
    install -s "$(test_binary --features cuda -p oxshmem-test-observe --test observe)" "$PACK/test-observe"
    cargo xtask install --prefix "$PACK/observed" --features cuda,profile,debug-trace-host,debug-trace-device,debug-device
    rm "$PACK"/observed/lib/*.a
    cp -r tests/observe/programs "$PACK/observed"
}

run() {
    check 90 test-observe --ignored --test-threads=1
    check 90 env PATH="$PWD/observed/bin:$PATH" observed/programs/gpu.sh
}
