# shellcheck shell=bash
# Profiles, traces and checks of Rust and CUDA kernels; and transfers past 4 GiB, under those checks.

pack() {
    install -s "$(test_binary --features cuda -p oxshmem-test-observe --test observe)" "$PACK/test-observe"
    cargo xtask install --prefix "$PACK/observed" --features cuda,profile,debug-trace-host,debug-trace-device,debug-device
    rm "$PACK"/observed/lib/*.a
    cp -r tests/observe/programs "$PACK/observed"
    cp tests/rocshmem/programs/large.cu "$PACK/observed/programs"
}

run() {
    check 60 observed/bin/oxshmem cc --language cuda -std=c++17 -O3 -arch=native observed/programs/large.cu -o large
    check 60 observed/bin/oxshmem run -n 2 ./large
    check 60 env PATH="$PWD/observed/bin:$PATH" observed/programs/gpu.sh
    check 60 test-observe --ignored --test-threads=1
}
