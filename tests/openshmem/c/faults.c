/* Stalls, leaves or runs out of something, in the way that its argument names. */
#define _POSIX_C_SOURCE 200809L
#include <shmemx.h>
#include <unistd.h>

#include "check.h"
#include "entries.h"

static long word, words[3], sync_array[SHMEM_SYNC_SIZE], work[SHMEM_REDUCE_MIN_WRKDATA_SIZE + 2];
static uint64_t signal_word;
static const char *how;

static int is(const char *name) { return strcmp(how, name) == 0; }

static void deadlines(void) {
    const uint64_t brief = 1000000, ample = 60000000000;
    const long each[] = {0, 7, 1};
    const int skip_last[] = {0, 0, 1};
    size_t found[3];
    CHECK(shmemx_wait_until_timeout(&word, SHMEM_CMP_NE, 0, 0) == 0);
    CHECK(shmemx_signal_wait_until_timeout(&signal_word, SHMEM_CMP_GT, 0, brief) == 0);
    CHECK(shmemx_wait_until_any_timeout(words, 3, NULL, SHMEM_CMP_NE, 0L, brief) == SIZE_MAX);
    CHECK(shmemx_wait_until_some_timeout(words, 3, found, NULL, SHMEM_CMP_NE, 0L, brief) == 0);
    shmem_barrier_all();
    shmem_long_p(words + 1, 7, NEXT);
    CHECK(shmemx_long_wait_until_timeout(words + 1, SHMEM_CMP_EQ, 7, ample) == 1);
    CHECK(shmemx_wait_until_any_timeout(words, 3, NULL, SHMEM_CMP_NE, 0L, ample) == 1);
    CHECK(shmemx_wait_until_some_vector_timeout(words, 3, found, NULL, SHMEM_CMP_EQ, each, ample) == 2);
    CHECK(shmemx_wait_until_all_vector_timeout(words, 3, skip_last, SHMEM_CMP_EQ, each, ample) == 1);
    CHECK(shmemx_wait_until_all_vector_timeout(words, 3, NULL, SHMEM_CMP_EQ, each, brief) == 0);
}

static void limits(void) {
    shmem_team_t team;
    shmem_ctx_t ctx;
    int teams = 3; /* The predefined ones, and the pair. */
    while (shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, N_PES, NULL, 0, &team) == 0) teams++;
    CHECK(teams == 960 && team == SHMEM_TEAM_INVALID);
    for (int contexts = 0; contexts < 5000; contexts++) CHECK(shmem_ctx_create(0, &ctx) == 0);
    CHECK(!shmem_malloc((size_t)1 << 45) && shmem_malloc(8));
}

/* Descriptors, threads, mappings and resident pages. */
static void measure(long usage[4]) {
    FILE *maps = fopen("/proc/self/maps", "r"), *memory = fopen("/proc/self/statm", "r");
    usage[0] = entries("/proc/self/fd"), usage[1] = entries("/proc/self/task"), usage[2] = 0;
    for (int letter; (letter = getc(maps)) != EOF;) usage[2] += letter == '\n';
    CHECK(fscanf(memory, "%*d %ld", usage + 3) == 1);
    fclose(maps), fclose(memory);
}

static void cycles(void) {
    long early[4], late[4];
    for (int cycle = 1; cycle <= 1020; cycle++) {
        shmem_finalize();
        shmem_init();
        shmem_long_atomic_inc(&word, NEXT);
        CHECK(shmem_malloc(8) && word == cycle);
        if (cycle == 20) measure(early);
    }
    measure(late);
    CHECK(memcmp(early, late, 3 * sizeof(long)) == 0 && late[3] < early[3] + 128);
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    how = argv[1];
    for (int i = 0; i < SHMEM_SYNC_SIZE; i++) sync_array[i] = SHMEM_SYNC_VALUE;
    shmem_init();
    shmem_team_t pair;
    shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, 2, NULL, 0, &pair);
    if (is("deadlines")) deadlines();
    if (is("limits")) limits();
    if (is("cycles")) cycles();

    /* PE 1 returns from main in each of these. */
    if (is("left_wait") && ME != 1) shmem_long_wait_until(&word, SHMEM_CMP_GE, 3);
    if (is("left_barrier") && ME != 1) shmem_barrier_all();
    if (is("left_team") && ME == 0) shmem_team_sync(pair);
    if (is("left_active_set") && ME == 0) shmem_barrier(0, 0, 2, sync_array);

    if (strncmp(how, "stuck", 5) == 0) {
        if (ME == 1) shmem_set_lock(&word);
        shmem_sync_all();
        if (ME == 1) pause();
        if (is("stuck_barrier")) shmem_barrier_all();
        if (is("stuck_reduce")) shmem_long_sum_reduce(SHMEM_TEAM_WORLD, words, words, 3);
        if (is("stuck_malloc")) shmem_malloc(8);
        if (is("stuck_lock")) shmem_set_lock(&word);
        if (is("stuck_signal")) shmem_signal_wait_until(&signal_word, SHMEM_CMP_EQ, 12);
        if (is("stuck_any")) shmem_long_wait_until_any(words, 3, NULL, SHMEM_CMP_LT, -1);
    }

    if (is("other_collective") && ME == 0) shmem_barrier_all();
    if (is("other_collective") && ME == 1) shmem_long_broadcast(SHMEM_TEAM_WORLD, words, words, 2, 1);
    if (is("other_count") && ME < 2) shmem_long_sum_to_all(words, words, 2 + ME, 0, 0, 2, work, sync_array);
    if (is("left_broadcast") && ME < 2) {
        /* The first meetings of a set wait for everyone. */
        for (int i = 0; i < 16; i++) shmem_barrier(0, 0, 2, sync_array);
        if (ME == 0) shmem_broadcast64(words, words, 1, 0, 0, 0, 2, sync_array);
    }
    if (is("other_size")) shmem_malloc(100 + ME);
    return 0;
}
