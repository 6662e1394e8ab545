# shellcheck shell=bash
# GDA's data path: beside rdma-core's own providers, and the whole suite through the test NIC.
need_conda rdma-core rdma-core=65
RDMA_CORE=$TOOLS/rdma-core cargo test --workspace --test oracle -- --ignored
if $FULL; then
    for provider in mlx5 bnxt ionic; do
        cargo clippy -p oxshmem-gda --features $provider -- -D warnings
    done
    cargo clippy -p oxshmem-gda-tests --features suite --all-targets -- -D warnings
    cargo test -p oxshmem-gda-tests --features suite --test suite -- --test-threads=1
fi
