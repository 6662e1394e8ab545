/* Transfers of 2^31 and 2^32 + 1 bytes, and offsets past 4 GiB. Each of 2 PEs takes just over 4 GiB. */
#include <stdint.h>
#include <string.h>

#include "check.h"

#define HALF ((size_t)1 << 31)
#define LONG (2 * HALF + 1)
#define FAR (2 * HALF + 4096)
#define ROOM (FAR + 4096)
/* A prime, so that bytes which land a power of two away from their place are wrong. */
#define PERIOD 65521

static unsigned char pattern[2 * PERIOD], *arena;

/* Whether each of the `bytes` from `start` on is that of the pattern `shift` places further on. */
static int has(size_t start, size_t bytes, size_t shift) {
    for (size_t at = start, end = start + bytes; at < end; at += PERIOD) {
        size_t piece = end - at < PERIOD ? end - at : PERIOD;
        if (memcmp(arena + at, pattern + (at + shift) % PERIOD, piece) != 0) return 0;
    }
    return 1;
}

static void fill(size_t shift) {
    shmem_barrier_all();
    for (size_t at = 0; at < ROOM; at += PERIOD)
        memcpy(arena + at, pattern + (at + shift) % PERIOD, ROOM - at < PERIOD ? ROOM - at : PERIOD);
    shmem_barrier_all();
}

/* Whether only the `bytes` at `start` have changed, from shift `old` to shift `new`. */
static int has_only(size_t start, size_t bytes, size_t old, size_t new) {
    return has(0, start, old) && has(start, bytes, new) && has(start + bytes, ROOM - start - bytes, old);
}

int main(void) {
    shmem_init();
    int me = shmem_my_pe();
    size_t own = me == 0 ? 0 : 1000;
    uint32_t state = 1;
    for (size_t at = 0; at < PERIOD; at++) pattern[at] = pattern[at + PERIOD] = (state = state * 1664525 + 1013904223) >> 24;
    arena = shmem_malloc(ROOM);
    CHECK(shmem_n_pes() == 2 && arena != NULL);
    uint64_t *word = shmem_calloc(1, sizeof *word);
    fill(own);

    /* Each transfer covers the one before it, and has another shift. */
    if (me == 0) shmem_putmem(arena + 3, arena + 64, HALF, 1);
    shmem_barrier_all();
    if (me == 1) {
        CHECK(has_only(3, HALF, own, 61));
        shmem_getmem(arena + 3, arena + 19, HALF, 0);
        CHECK(has_only(3, HALF, own, 16));
        shmem_getmem(arena + 3, arena + 67, LONG, 0);
        CHECK(has_only(3, LONG, own, 64));
    }
    shmem_barrier_all();
    if (me == 0) shmem_putmem_signal_nbi(arena + 3, arena + 8, LONG, word, 1, SHMEM_SIGNAL_SET, 1);
    if (me == 1) {
        shmem_signal_wait_until(word, SHMEM_CMP_EQ, 1);
        CHECK(has(LONG, 3, 5) && has_only(3, LONG, own, 5));
    }
    shmem_barrier_all();
    shmem_broadcastmem(SHMEM_TEAM_WORLD, arena + 3, arena + 3, LONG, 0);
    CHECK(has_only(3, LONG, own, 0));

    /* Both PEs now have the same bytes, but for these. */
    arena[3 + me] ^= 1, arena[HALF + me] ^= 2, arena[LONG + 1 + me] ^= 4;
    shmem_uchar_xor_reduce(SHMEM_TEAM_WORLD, arena + 3, arena + 3, LONG);
    for (int pe = 0; pe < 2; pe++) arena[3 + pe] ^= 1, arena[HALF + pe] ^= 2, arena[LONG + 1 + pe] ^= 4;
    CHECK(arena[3] == 0 && memcmp(arena + 3, arena + 4, LONG - 1) == 0 && has(LONG + 3, 100, own));
    shmem_barrier_all();

    if (me == 0) {
        CHECK(shmem_uchar_g(arena + FAR, 1) == pattern[(FAR + 1000) % PERIOD]);
        shmem_uchar_p(arena + FAR + 1, 7, 1);
        shmem_uchar_iput(arena + 8, (unsigned char[]){1, 2, 3}, HALF, 1, 3, 1);
        CHECK(shmem_uint64_atomic_fetch_add(word, 2, 1) == 1);
    }
    shmem_barrier_all();
    if (me == 1) CHECK(arena[FAR + 1] == 7 && arena[8] == 1 && arena[HALF + 8] == 2 && arena[2 * HALF + 8] == 3 && *word == 3);
    shmem_finalize();
    return 0;
}
