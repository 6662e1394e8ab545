/* A C89 program on the deprecated API, which never calls shmem_finalize. */
#include <mpp/shmem.h>
#include <mpp/shmemx.h>

#include "check.h"

enum { GUARD = 77 };
static long sync_array[SHMEM_SYNC_SIZE + 1];
static long work[_SHMEM_REDUCE_MIN_WRKDATA_SIZE + 1];

static void settle(int start, int log_stride, int n) {
    static long barrier[_SHMEM_BARRIER_SYNC_SIZE] = {-1, -1, -1, -1};
    int i;
    shmem_barrier(start, log_stride, n, barrier);
    for (i = 0; i < SHMEM_SYNC_SIZE; i++) CHECK(sync_array[i] == _SHMEM_SYNC_VALUE);
    CHECK(sync_array[SHMEM_SYNC_SIZE] == GUARD && work[_SHMEM_REDUCE_MIN_WRKDATA_SIZE] == GUARD);
    shmem_sync(start, log_stride, n, barrier);
}

static void on_active_set(int start, int log_stride, int n) {
    static long to[4 * MAX_PES], from[4 * MAX_PES];
    int me = (_my_pe() - start) >> log_stride, i;
    for (i = 0; i < 4 * MAX_PES; i++) from[i] = 100 * me + i, to[i] = -1;
    settle(start, log_stride, n);

    shmem_broadcast64(to, from, 2, n - 1, start, log_stride, n, sync_array);
    CHECK(to[1] == (me == n - 1 ? -1 : 100 * (n - 1) + 1) && to[2] == -1);
    settle(start, log_stride, n);
    shmem_fcollect32(to, from, 2, start, log_stride, n, sync_array);
    for (i = 0; i < n; i++) CHECK(to[i] == 100 * i);
    settle(start, log_stride, n);
    shmem_collect64(to, from, me == 0 ? 3 : 1, start, log_stride, n, sync_array);
    for (i = 0; i < n + 2; i++) CHECK(to[i] == (i < 3 ? i : 100 * (i - 2)));
    settle(start, log_stride, n);
    shmem_alltoall64(to, from, 1, start, log_stride, n, sync_array);
    for (i = 0; i < n; i++) CHECK(to[i] == 100 * i + me);
    settle(start, log_stride, n);
    shmem_alltoalls64(to, from, 2, 3, 1, start, log_stride, n, sync_array);
    for (i = 0; i < n; i++) CHECK(to[2 * i] == 100 * i + 3 * me);
    settle(start, log_stride, n);
    shmem_long_max_to_all(to, from, 14, start, log_stride, n, work, sync_array);
    for (i = 0; i < 14; i++) CHECK(to[i] == 100 * (n - 1) + i);
    settle(start, log_stride, n);
    shmem_long_sum_to_all(from, from, 14, start, log_stride, n, work, sync_array);
    for (i = 0; i < 14; i++) CHECK(from[i] == 50 * n * (n - 1) + n * i);
    settle(start, log_stride, n);
}

int main(void) {
    long *word;
    int i;
    for (i = 0; i < SHMEM_SYNC_SIZE; i++) sync_array[i] = _SHMEM_SYNC_VALUE;
    sync_array[SHMEM_SYNC_SIZE] = work[_SHMEM_REDUCE_MIN_WRKDATA_SIZE] = GUARD;
#ifdef WITH_THREADS
    /* Active sets then meet through their sync arrays. */
    shmem_init_thread(SHMEM_THREAD_MULTIPLE, &i);
#endif
    start_pes(0);
    start_pes(0);

    on_active_set(0, 0, _num_pes());
    shmem_barrier_all();
    on_active_set(_my_pe() % 2, 1, (_num_pes() + 1 - _my_pe() % 2) / 2);

    shfree(shmemalign(64, 8));
    word = shrealloc(shmalloc(1), sizeof *word);
    *word = 0;
    shmem_barrier_all();
    CHECK(shmem_swap(word, 5, NEXT) == 0);
    shmem_wait(word, 0);
    shmem_udcflush();
    CHECK(*word == 5);
    return 0;
}
