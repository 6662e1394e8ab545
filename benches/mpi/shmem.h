/* Lets the benchmarks time MPI: each call is one-sided on one allocated window, or a collective of
 * MPI_COMM_WORLD. It has no symmetric variables, no shmem_malloc, and no fair lock. */
#include <mpi.h>
#include <stddef.h>
#include <stdlib.h>

#define SHMEM_MAJOR_VERSION 1
#define SHMEM_MINOR_VERSION 4
enum { SHMEM_SYNC_SIZE = 1, SHMEM_SYNC_VALUE = 0, SHMEM_REDUCE_MIN_WRKDATA_SIZE = 1, SHMEM_CMP_GE };
#define SHMEM_THREAD_MULTIPLE MPI_THREAD_MULTIPLE

static MPI_Win window;
static char *heap;
static size_t heap_bytes, heap_used;
#define AT(address, pe) pe, (const char *)(address) - heap

static inline void shmem_init_thread(int level, int *provided) {
    const char *size = getenv("SHMEM_SYMMETRIC_HEAP_SIZE"); /* as OSHMEM reads it: a number and M */
    heap_bytes = (size ? strtoul(size, NULL, 10) : 256) << 20;
    MPI_Init_thread(NULL, NULL, level, provided);
    MPI_Win_allocate(heap_bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &heap, &window);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
    /* Windows start at multiples of 8 bytes only, but all at the same place in a page. */
    heap_used = -(size_t)heap % 4096;
    MPI_Bcast(&heap_used, 1, MPI_UNSIGNED_LONG, 0, MPI_COMM_WORLD);
}
static inline void shmem_init(void) { shmem_init_thread(MPI_THREAD_SINGLE, &(int){0}); }
static inline void shmem_finalize(void) {
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    MPI_Finalize();
}
static inline void shmem_global_exit(int status) { MPI_Abort(MPI_COMM_WORLD, status); }
static inline int shmem_my_pe(void) { int rank; return MPI_Comm_rank(MPI_COMM_WORLD, &rank), rank; }
static inline int shmem_n_pes(void) { int size; return MPI_Comm_size(MPI_COMM_WORLD, &size), size; }
static inline void shmem_quiet(void) { MPI_Win_flush_all(window); }
static inline void shmem_barrier_all(void) { shmem_quiet(), MPI_Barrier(MPI_COMM_WORLD); }

static inline void *shmem_align(size_t alignment, size_t bytes) {
    char *block = heap + heap_used;
    heap_used += (bytes + alignment - 1) / alignment * alignment;
    shmem_barrier_all();
    return heap_used <= heap_bytes ? block : NULL;
}
#define shmem_malloc(bytes) (abort(), NULL)
#define shmem_free(block) abort()
#define shmem_barrier(...) abort()

static inline void shmem_putmem(void *dest, const void *source, size_t bytes, int pe) {
    MPI_Put(source, bytes, MPI_BYTE, AT(dest, pe), bytes, MPI_BYTE, window);
    MPI_Win_flush_local(pe, window);
}
static inline void shmem_getmem(void *dest, const void *source, size_t bytes, int pe) {
    MPI_Get(dest, bytes, MPI_BYTE, AT(source, pe), bytes, MPI_BYTE, window);
    MPI_Win_flush_local(pe, window);
}
static inline void shmem_long_p(long *dest, long value, int pe) { shmem_putmem(dest, &value, sizeof value, pe); }
static inline long shmem_long_g(const long *source, int pe) {
    long value;
    return shmem_getmem(&value, source, sizeof value, pe), value;
}

/* The source is contiguous, and every call has the first one's shape. */
static inline void shmem_long_iput(long *dest, const long *source, ptrdiff_t stride, ptrdiff_t one, size_t count, int pe) {
    static MPI_Datatype spaced;
    static int is_made;
    if (!is_made++) MPI_Type_vector(count, one, stride, MPI_LONG, &spaced), MPI_Type_commit(&spaced);
    MPI_Put(source, count, MPI_LONG, AT(dest, pe), 1, spaced, window);
    MPI_Win_flush_local(pe, window);
}

static inline long fetch_and_apply(MPI_Op op, void *word, long value, int pe) {
    long earlier;
    MPI_Fetch_and_op(&value, &earlier, MPI_LONG, AT(word, pe), op, window);
    MPI_Win_flush_local(pe, window);
    return earlier;
}
#define shmem_long_atomic_fetch_add(...) fetch_and_apply(MPI_SUM, __VA_ARGS__)
#define shmem_long_atomic_add(...) fetch_and_apply(MPI_SUM, __VA_ARGS__)
#define shmem_ulong_atomic_xor(...) fetch_and_apply(MPI_BXOR, __VA_ARGS__)

static inline void shmem_long_wait_until(volatile long *word, int at_least, long value) {
    (void)at_least;
    while (*word < value) MPI_Win_sync(window);
}
static inline void shmem_set_lock(long *lock) { while (fetch_and_apply(MPI_REPLACE, lock, 1, 0)) {} }
static inline void shmem_clear_lock(long *lock) { shmem_quiet(), fetch_and_apply(MPI_REPLACE, lock, 0, 0); }

#define BROADCAST_OF(type, dest, source, count, root, ...) \
    MPI_Bcast(shmem_my_pe() == (root) ? (source) : (dest), count, type, root, MPI_COMM_WORLD)
#define DEAL_OF(call, type, dest, source, count, ...) call(source, count, type, dest, count, type, MPI_COMM_WORLD)
#define shmem_broadcast32(...) BROADCAST_OF(MPI_INT, __VA_ARGS__)
#define shmem_broadcast64(...) BROADCAST_OF(MPI_LONG, __VA_ARGS__)
#define shmem_fcollect32(...) DEAL_OF(MPI_Allgather, MPI_INT, __VA_ARGS__)
#define shmem_fcollect64(...) DEAL_OF(MPI_Allgather, MPI_LONG, __VA_ARGS__)
#define shmem_alltoall32(...) DEAL_OF(MPI_Alltoall, MPI_INT, __VA_ARGS__)
#define shmem_alltoall64(...) DEAL_OF(MPI_Alltoall, MPI_LONG, __VA_ARGS__)

#define TO_ALL(name, type, op) \
    static inline void shmem_##name##_to_all(void *dest, const void *source, int count, ...) { \
        MPI_Allreduce(source, dest, count, type, op, MPI_COMM_WORLD); \
    }
#define TO_ALLS(name, type) TO_ALL(name##_sum, type, MPI_SUM) TO_ALL(name##_prod, type, MPI_PROD) TO_ALL(name##_max, type, MPI_MAX)
TO_ALLS(short, MPI_SHORT) TO_ALLS(int, MPI_INT) TO_ALLS(long, MPI_LONG) TO_ALLS(float, MPI_FLOAT)
TO_ALLS(double, MPI_DOUBLE) TO_ALLS(longdouble, MPI_LONG_DOUBLE)
TO_ALLS(complexf, MPI_C_FLOAT_COMPLEX) TO_ALLS(complexd, MPI_C_DOUBLE_COMPLEX)
