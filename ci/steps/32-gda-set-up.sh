# shellcheck shell=bash
# GDA's set-up and `oxshmem doctor`, on the real libmlx5 and on stand-ins for the other vendors'
# libraries. The bindings of libibverbs and the suite take minutes to build.
if $FULL; then
    need_verbs
    need_debian ibverbs-providers libfabric1 clang-22
    export OXSHMEM_GPU_TARGETS=gfx942
    set_up=(-p oxshmem-test-verbs -p oxshmem-cli --features "oxshmem-test-verbs/suite oxshmem-test-verbs/hip")
    cargo clippy "${set_up[@]}" -p oxshmem -p oxshmem-gda --all-targets -- -D warnings
    # Building `reports` builds the command too.
    test_with_stand_ins "${set_up[@]}" --test reports --test set_up -- --include-ignored --test-threads=1
    test_with_stand_ins -p oxshmem-test-verbs --features no-nic --test set_up only_the_makes
fi
