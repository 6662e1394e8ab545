# shellcheck shell=bash
# Kernels drive the test NIC in each of GDA's formats.

pack() {
    install -s "$(test_binary --release --features cuda -p oxshmem-gda-tests --test gpu)" "$PACK/test-gda"
}

run() {
    # The driver takes minutes to compile the suite.
    check 1800 test-gda --ignored --test-threads=1 --nocapture
}
