// rocSHMEM's host calls, beside OpenSHMEM's.
#include <shmem.h>

#include <cstring>

#include "check.hpp"

static_assert(ROCSHMEM_CMP_GE == 3 && ROCSHMEM_CMP_LE == 5 && sizeof(rocshmem_ctx_t) == 16);
static_assert(ROCSHMEM_VENDOR_MAJOR_VERSION == 3 && VERSION[2] == '7' && ROCSHMEM_MINOR_VERSION == 6);

static int me, n, next, previous;

static void information() {
    int major, minor, patch;
    char name[ROCSHMEM_MAX_NAME_LEN];
    rocshmem_info_get_version(&major, &minor);
    REQUIRE(major == 1 && minor == 6);
    rocshmem_vendor_get_version_info(&major, &minor, &patch);
    REQUIRE(major == 3 && minor == 7 && patch == 0);
    rocshmem_info_get_name(name);
    REQUIRE(std::strstr(name, "oxshmem") && std::strstr(name, "IPC"));
    REQUIRE(rocshmem_my_pe() == -1 && rocshmem_n_pes() == -1);
}

// The tests run with all PEs mapped, or with none.
static bool is_networked() { return n > 1 && std::getenv("ROCSHMEM_DISABLE_MIXED_IPC"); }

static void memory() {
    void *small = rocshmem_malloc(1), *aligned = rocshmem_align(1 << 16, 3);
    REQUIRE(small && uintptr_t(small) % 128 == 0 && aligned && uintptr_t(aligned) % (1 << 16) == 0);
    REQUIRE(!rocshmem_malloc(0) && !rocshmem_align(24, 8) && !rocshmem_calloc(SIZE_MAX / 2, 4));
    REQUIRE(rocshmem_ptr(small, me) == small && !rocshmem_ptr(small, next) == is_networked() && !rocshmem_ptr(small, n));
    rocshmem_char_p(static_cast<char *>(small), 7, me);
    rocshmem_free(small);
    rocshmem_free(aligned);
    rocshmem_free(nullptr);
    REQUIRE(holds(static_cast<char *>(rocshmem_calloc(300, 1)), std::vector<char>(300)));
}

static void transfers_and_atomics() {
    short *shorts = symmetric<short>({0, 0, 0, 0}), own[] = {short(-me), 2};
    uint64_t *words = symmetric<uint64_t>({0, 0, 12});
    rocshmem_ctx_t ctx;
    REQUIRE(rocshmem_ctx_create(0, &ctx) == 0 && ctx != ROCSHMEM_CTX_INVALID);
    rocshmem_ctx_short_p(ctx, shorts + 2, -9, next);
    rocshmem_ctx_fence(ctx);
    rocshmem_ctx_short_put_signal(ctx, shorts, own, 2, words, 5, ROCSHMEM_SIGNAL_ADD, next);
    REQUIRE(rocshmem_signal_wait_until(words, ROCSHMEM_CMP_GE, 1) == 5 && rocshmem_signal_fetch(words) == 5);
    REQUIRE(holds<short>(shorts, {short(-previous), 2, -9, 0}) && rocshmem_short_g(shorts + 2, me) == -9);
    rocshmem_ctx_destroy(ctx);

    rocshmem_uint64_atomic_add(words + 1, me + 1, 0);
    REQUIRE(rocshmem_uint64_atomic_fetch_xor(words + 2, 5, next) == 12);
    REQUIRE(rocshmem_uint64_atomic_compare_swap(words + 2, 9, 77, next) == 9);
    float *real = symmetric<float>({1.5f});
    REQUIRE(rocshmem_float_atomic_swap(real, -2.5f, next) == 1.5f && rocshmem_float_atomic_fetch(real, next) == -2.5f);
    REQUIRE(rocshmem_uint64_g(words + 1, 0) == uint64_t(n * (n + 1) / 2) && rocshmem_uint64_g(words + 2, me) == 77);
}

static void waits() {
    long *words = symmetric<long>({0, 0, 0}), each[] = {0, -4, 1};
    const int skip_last[] = {0, 0, 1}, none[] = {1, 1, 1};
    size_t found[3];
    rocshmem_long_p(words + 1, -4, next);
    rocshmem_long_wait_until(words + 1, ROCSHMEM_CMP_LT, 0);
    REQUIRE(rocshmem_long_test(words + 1, ROCSHMEM_CMP_LE, -3) && !rocshmem_long_test(words + 1, ROCSHMEM_CMP_GE, -3));
    rocshmem_long_wait_until_all(words, 3, nullptr, ROCSHMEM_CMP_LE, 0);
    rocshmem_long_wait_until_all_vector(words, 3, skip_last, ROCSHMEM_CMP_EQ, each);
    REQUIRE(rocshmem_long_wait_until_any_vector(words, 3, nullptr, ROCSHMEM_CMP_NE, 0) == 1);
    REQUIRE(rocshmem_long_wait_until_any(words, 3, none, ROCSHMEM_CMP_EQ, 0) == SIZE_MAX);
    REQUIRE(rocshmem_long_wait_until_some(words, 3, found, nullptr, ROCSHMEM_CMP_EQ, 0) == 2 && found[1] == 2);
    const uint64_t brief = 1000000, ample = 60000000000;
    REQUIRE(rocshmem_long_wait_until_timeout(words + 1, ROCSHMEM_CMP_EQ, -4, ample) == 1);
    REQUIRE(rocshmem_long_wait_until_timeout(words + 1, ROCSHMEM_CMP_EQ, 4, brief) == 0);
    REQUIRE(rocshmem_long_wait_until_all_vector_timeout(words, 3, nullptr, ROCSHMEM_CMP_EQ, each, brief) == 0);
    REQUIRE(rocshmem_long_wait_until_any_timeout(words, 3, nullptr, ROCSHMEM_CMP_LT, 0, ample) == 1);
    REQUIRE(rocshmem_long_wait_until_any_vector_timeout(words, 3, nullptr, ROCSHMEM_CMP_GT, 0, brief) == SIZE_MAX);
    REQUIRE(rocshmem_long_wait_until_some_timeout(words, 3, found, nullptr, ROCSHMEM_CMP_GT, 0, brief) == 0);
}

static void teams_and_collectives() {
    const rocshmem_ctx_t ctx = ROCSHMEM_CTX_DEFAULT;
    rocshmem_team_t row, column, bad;
    REQUIRE(rocshmem_team_split_2d(ROCSHMEM_TEAM_WORLD, 2, nullptr, 0, &row, nullptr, 0, &column) == 0);
    REQUIRE(rocshmem_team_my_pe(row) == me % 2 && rocshmem_team_my_pe(column) == me / 2);
    REQUIRE(rocshmem_team_translate_pe(column, 0, ROCSHMEM_TEAM_WORLD) == me % 2);
    REQUIRE(rocshmem_team_split_strided(ROCSHMEM_TEAM_WORLD, 0, 1, n + 1, nullptr, 0, &bad) != 0);
    REQUIRE(bad == ROCSHMEM_TEAM_INVALID && rocshmem_team_n_pes(bad) == -1);
    rocshmem_barrier(bad);
    rocshmem_team_sync(row);

    int *source = symmetric(std::vector<int>(5000, -me)), *dest = symmetric(std::vector<int>(5000, 1));
    rocshmem_ctx_int_broadcast(ctx, column, dest, source, 5000, 0);
    REQUIRE(holds(dest, std::vector<int>(5000, -(me % 2))));
    REQUIRE(rocshmem_ctx_int_min_reduce(ctx, ROCSHMEM_TEAM_WORLD, dest, source, 5000) == 0);
    REQUIRE(holds(dest, std::vector<int>(5000, 1 - n)));
    REQUIRE(rocshmem_ctx_int_sum_reduce_scatter(ctx, is_networked() ? ROCSHMEM_TEAM_WORLD : ROCSHMEM_TEAM_SHARED, dest, source, 2) == 0);
    REQUIRE(holds<int>(dest, {-n * (n - 1) / 2, -n * (n - 1) / 2, 1 - n}));

    // 1.0, as half, on every PE.
    auto *halves = reinterpret_cast<__half *>(symmetric<uint16_t>({0x3c00}));
    rocshmem_ctx_half_sum_reduce(ctx, row, halves, halves, 1);
    REQUIRE(holds<uint16_t>(reinterpret_cast<uint16_t *>(halves), {uint16_t(rocshmem_team_n_pes(row) == 2 ? 0x4000 : 0x3c00)}));

    long *sync = symmetric(std::vector<long>(ROCSHMEM_BCAST_SYNC_SIZE, ROCSHMEM_SYNC_VALUE));
    for (int root = 0; root < n; root++) {
        rocshmem_ctx_int_broadcast(ctx, dest, source, 1, root, 0, 0, n, sync);
        REQUIRE(me == root || holds<int>(dest, {-root}));
    }
    rocshmem_team_destroy(row);
    rocshmem_team_destroy(column);
    rocshmem_team_destroy(ROCSHMEM_TEAM_WORLD);
}

// Either header's init can come first, and each heap serves its own header.
static void with_openshmem() {
    static int variable;
    shmem_init();
    REQUIRE(shmem_my_pe() == me);
    shmem_int_p(&variable, me + 1, next);
    rocshmem_int_wait_until(&variable, ROCSHMEM_CMP_EQ, previous + 1);
    rocshmem_finalize();
    REQUIRE(rocshmem_my_pe() == -1);
    shmem_barrier_all();
    rocshmem_init();
    shmem_finalize();
    REQUIRE(is_world_of(n));
}

int main() {
    information();
    for (int round = 0; round < 2; round++) {
        rocshmem_init();
        me = rocshmem_my_pe(), n = rocshmem_n_pes(), next = (me + 1) % n, previous = (me + n - 1) % n;
        REQUIRE(rocshmem_query_backend_type() == (is_networked() ? BackendType::RO_BACKEND : BackendType::IPC_BACKEND));
        memory();
        transfers_and_atomics();
        waits();
        teams_and_collectives();
        with_openshmem();
        rocshmem_finalize();
    }
}
