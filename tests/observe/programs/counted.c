/* Makes a known number of calls, on two contexts. */
#include <shmem.h>

static long words[4];

int main(void) {
    shmem_init();
    int peer = 1 - shmem_my_pe();
    shmem_ctx_t context;
    if (shmem_ctx_create(0, &context) != 0) return 1;
    long *block = shmem_calloc(4, sizeof(long));
    for (int round = 0; round < 100; round++) shmem_long_p(block, round, peer);
    for (int round = 0; round < 30; round++) shmem_long_g(block, peer);
    for (int round = 0; round < 20; round++) shmem_long_atomic_add(block + 1, 1, peer);
    for (int round = 0; round < 10; round++) shmem_putmem(words, block, sizeof words, peer);
    for (int round = 0; round < 7; round++) shmem_ctx_long_get(context, words, block, 2, peer);
    shmem_ctx_destroy(context);
    /* It says why, unless errors are switched off. */
    if (shmem_malloc((size_t)1 << 60) != NULL) return 1;
    shmem_finalize();
    return 0;
}
