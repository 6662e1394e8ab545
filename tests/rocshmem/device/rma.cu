// Puts, gets and signals.
#include "check.hpp"

// Whether `bytes` of `from`'s pattern, from `skip` on, lie at `start` of b, with zeros around them.
// Clears them again.
__device__ __noinline__ static bool arrived(Arena arena, size_t start, size_t bytes, int from, size_t skip) {
    bool is_right = true;
    EACH(index, start + bytes + 64) {
        bool is_inside = index >= start && index < start + bytes;
        is_right &= arena.b[index] == (is_inside ? pattern(from, index - start + skip) : 0);
        arena.b[index] = 0;
    }
    return is_right;
}

#define TRANSFERS(S)                                                                              \
    KERNEL transfers##S(Arena arena) {                                                            \
        const size_t sizes[] = {0, 1, 7, 24, 129, 1040, 4096, 4099, 20496, 70001};                                   \
        const size_t offsets[][2] = {{0, 0}, {3, 3}, {1, 6}, {8, 16}};                            \
        EACH(index, 80000) arena.a[index] = pattern(rocshmem_my_pe(), index);                     \
        uint64_t signals = 0;                                                                     \
        for (size_t bytes : sizes)                                                                \
            for (auto [to, from] : offsets)                                                       \
                for (int form = 0; form < 6; form++) {                                            \
                    if (bytes > 5000 * size_t(lanes())) continue;                                 \
                    unsigned char *dest = arena.b + to, *source = arena.a + from;                 \
                    meet();                                                                       \
                    if (calls##S()) {                                                             \
                        if (form == 0) rocshmem_putmem##S(dest, source, bytes, next_pe());        \
                        if (form == 1) rocshmem_ctx_uchar_put_nbi##S(ROCSHMEM_CTX_DEFAULT, dest, source, bytes, next_pe()); \
                        if (form == 2) rocshmem_getmem##S(dest, source, bytes, previous_pe());    \
                        if (form == 3) rocshmem_uint8_get_nbi##S(dest, source, bytes, previous_pe()); \
                        if (form == 3) rocshmem_quiet();                                          \
                        if (form == 4) rocshmem_putmem_signal##S(dest, source, bytes, arena.words, signals + 5, ROCSHMEM_SIGNAL_SET, next_pe()); \
                        if (form == 5) rocshmem_uchar_put_signal_nbi##S(dest, source, bytes, arena.words, 5, ROCSHMEM_SIGNAL_ADD, next_pe()); \
                    }                                                                             \
                    if (form < 2) meet();                                                         \
                    if (form >= 4) {                                                              \
                        signals += 5;                                                             \
                        CHECK(rocshmem_signal_wait_until(arena.words, ROCSHMEM_CMP_GE, signals) == signals); \
                        if (calls##S()) CHECK(rocshmem_signal_fetch##S(arena.words) == signals);  \
                    }                                                                             \
                    __syncthreads();                                                              \
                    CHECK(arrived(arena, to, bytes, previous_pe(), from));                        \
                }                                                                                 \
    }                                                                                             \
    TEST(bytes_at_any_size_and_alignment##S) {                                                    \
        for (dim3 shape : SHAPES) LAUNCH(transfers##S, 1, shape);                                 \
    }
TRANSFERS()
TRANSFERS(_wave)
TRANSFERS(_wg)

// Neighbouring lanes take different calls, to different PEs.
#define TYPED(name, T)                                                                      \
    KERNEL typed_##name(Arena arena) {                                                      \
        T *source = reinterpret_cast<T *>(arena.a), *dest = reinterpret_cast<T *>(arena.b); \
        int me = rocshmem_my_pe(), n = rocshmem_n_pes(), at = lane();                       \
        int to = (me + at) % n, from = (me + n - at % n) % n;                               \
        source[at] = number<T>(me + at + 1);                                                \
        meet();                                                                             \
        if (at % 2) rocshmem_##name##_p(dest + at, source[at], to);                         \
        else rocshmem_##name##_put(dest + at, source + at, 1, to);                          \
        CHECK(same(rocshmem_##name##_g(source + at, to), number<T>(to + at + 1)));          \
        meet();                                                                             \
        CHECK(same(dest[at], number<T>(from + at + 1)) && same(dest[lanes()], number<T>(0))); \
        rocshmem_##name##_get_wg(dest, source, 3, next_pe());                               \
        CHECK(same(dest[at], number<T>((at < 3 ? next_pe() : from) + at + 1)));             \
    }
EACH_KIND(TYPED)

TEST(typed_calls_in_divergent_lanes) {
#define CALL(name, T) LAUNCH(typed_##name, 1, 77);
    EACH_KIND(CALL)
}

KERNEL ordering(Arena arena) {
    uint64_t *data = arena.words + 4 * lane(), *flag = data + 1, *answer = data + 2;
    int next = next_pe();
    for (uint64_t round = 1; round <= 100; round++) {
        rocshmem_uint64_p(data, round, next);
        if (round % 4 == 0) rocshmem_fence();
        if (round % 4 == 1) rocshmem_fence(next);
        if (round % 4 == 2) rocshmem_pe_quiet(&next, 1);
        if (round % 4 == 3) rocshmem_threadfence_system();
        rocshmem_signal_set(flag, round, next);
        rocshmem_uint64_wait_until(flag, ROCSHMEM_CMP_EQ, round);
        CHECK(*data == round);
        rocshmem_signal_add(answer, 1, previous_pe());
        rocshmem_uint64_wait_until(answer, ROCSHMEM_CMP_EQ, round);
    }
    auto *theirs = static_cast<uint64_t *>(rocshmem_ptr(data, next));
    CHECK(!theirs == (rocshmem_team_translate_pe(ROCSHMEM_TEAM_WORLD, next, ROCSHMEM_TEAM_SHARED) < 0));
    if (theirs) *theirs = 777;
    else rocshmem_uint64_p(data, 777, next);
    CHECK(rocshmem_ptr(data, rocshmem_my_pe()) == data && !rocshmem_ptr(data, rocshmem_n_pes()));
    meet();
    CHECK(*data == 777);
}

TEST(fences_order_and_pointers_reach) { LAUNCH(ordering, 1, 45); }
