// Barriers and the collectives that move data, on the world and on a team.
#include "check.hpp"

#define BARRIERS(S)                                                             \
    KERNEL barriers##S(Arena arena, rocshmem_team_t copy) {                     \
        if (!calls##S()) return;                                                \
        for (uint64_t round = 1; round <= 60; round++) {                        \
            uint64_t *word = arena.words + round % 2;                           \
            if (calls()) rocshmem_uint64_p(word, round, next_pe());             \
            if (round % 5 >= 3) rocshmem_quiet();                               \
            if (round % 5 == 0) rocshmem_barrier_all##S();                      \
            if (round % 5 == 1) rocshmem_barrier##S();                          \
            if (round % 5 == 2) rocshmem_ctx_barrier##S(ROCSHMEM_CTX_DEFAULT, copy); \
            if (round % 5 == 3) rocshmem_sync_all##S();                         \
            if (round % 5 == 4) rocshmem_ctx_sync##S(ROCSHMEM_CTX_DEFAULT, ROCSHMEM_TEAM_SHARED); \
            if (round % 5 == 4 && rocshmem_team_n_pes(ROCSHMEM_TEAM_SHARED) < rocshmem_n_pes()) \
                rocshmem_ctx_sync##S(ROCSHMEM_CTX_DEFAULT, copy);               \
            CHECK(*word == round);                                              \
        }                                                                       \
    }
BARRIERS()
BARRIERS(_wave)
BARRIERS(_wg)

// Every PE, the last one first.
static rocshmem_team_t reversed() {
    rocshmem_team_t team;
    int n = rocshmem_n_pes();
    REQUIRE(rocshmem_team_split_strided(ROCSHMEM_TEAM_WORLD, n - 1, -1, n, nullptr, 0, &team) == 0);
    return team;
}

TEST(barriers_at_each_scope) {
    rocshmem_team_t team = reversed();
    for (auto kernel : {barriers, barriers_wave, barriers_wg})
        for (dim3 shape : SHAPES) LAUNCH(kernel, 1, shape, team);
    rocshmem_team_destroy(team);
}

#define MOVES(S)                                                                                  \
    KERNEL moves##S(Arena arena, rocshmem_team_t team) {                                          \
        const size_t counts[] = {0, 1, 3, 100, 4099};                                             \
        int me = rocshmem_team_my_pe(team), n = rocshmem_team_n_pes(team), root = n - 1;          \
        short *source = reinterpret_cast<short *>(arena.a) + 1, *dest = reinterpret_cast<short *>(arena.b) + 2; \
        for (size_t count : counts)                                                               \
            for (int form = 0; form < 3; form++) {                                                \
                if (count > 200 * size_t(lanes())) continue;                                      \
                EACH(index, n * count + 1) source[index] = pattern(me, index), dest[index] = -1;  \
                __syncthreads();                                                                  \
                if (calls##S()) {                                                                 \
                    if (form == 0) rocshmem_short_broadcast##S(team, dest, source, count, root);  \
                    if (form == 1) rocshmem_ctx_fcollectmem##S(ROCSHMEM_CTX_DEFAULT, team, dest, source, 2 * count); \
                    if (form == 2) rocshmem_ctx_short_alltoall##S(ROCSHMEM_CTX_DEFAULT, team, dest, source, count); \
                }                                                                                 \
                __syncthreads();                                                                  \
                size_t total = form == 0 ? count : n * count;                                     \
                EACH(index, total) {                                                              \
                    size_t skip = form == 2 ? me * count : 0;                                     \
                    CHECK(dest[index] == pattern(form == 0 ? root : index / count, skip + index % count)); \
                }                                                                                 \
                CHECK(dest[total] == -1);                                                         \
                __syncthreads();                                                                  \
            }                                                                                     \
    }
MOVES(_wave)
MOVES(_wg)

// Rank i sends rank j `i + 2 * j` elements.
KERNEL uneven(Arena arena, rocshmem_team_t team) {
    int me = rocshmem_team_my_pe(team), n = rocshmem_team_n_pes(team);
    size_t *sent = arena.words, *received = sent + n, *starts = received + n;
    int *source = reinterpret_cast<int *>(arena.a), *dest = reinterpret_cast<int *>(arena.b);
    EACH(rank, n) sent[rank] = me + 2 * rank, received[rank] = rank + 2 * me, starts[rank] = 3 * n * rank;
    EACH(index, 3 * n * n) source[index] = pattern(me, index);
    __syncthreads();
    rocshmem_int_alltoallv_wg(team, dest, received, starts, source, sent, starts);
    EACH(index, 3 * n * n) {
        size_t rank = index / (3 * n), place = index % (3 * n);
        CHECK(dest[index] == (place < received[rank] ? pattern(rank, starts[me] + place) : 0));
    }
}

TEST(broadcast_fcollect_and_alltoall) {
    rocshmem_team_t other = reversed();
    for (auto kernel : {moves_wave, moves_wg, uneven})
        for (rocshmem_team_t team : {ROCSHMEM_TEAM_WORLD, other})
            for (dim3 shape : SHAPES) LAUNCH(kernel, 1, shape, team);
    rocshmem_team_destroy(other);
}
