// Lets sweep.c, compiled as C++ with -DROCSHMEM_HOST, time the host calls of rocSHMEM's interface, on the world's team.
#pragma once
#include <cstdint>
#include <cstring>
#include <rocshmem/rocshmem.hpp>

using namespace rocshmem;

// Stand-ins for the vendors' types, which hold the small positive integers that the cases use.
template <int FRACTION_BITS, int BIAS> struct Narrow {
    uint16_t bits = 0;
    Narrow() = default;
    explicit Narrow(long value) {
        const float wide = value;
        uint32_t word;
        memcpy(&word, &wide, sizeof word);
        bits = (word >> (23 - FRACTION_BITS)) - ((127 - BIAS) << FRACTION_BITS);
    }
    bool operator==(Narrow other) const { return bits == other.bits; }
};
struct __half : Narrow<10, 15> { using Narrow::Narrow; };
struct __nv_bfloat16 : Narrow<7, 127> { using Narrow::Narrow; };

#define SHMEM_MAJOR_VERSION 1
#define SHMEM_MINOR_VERSION 4
#define SHMEM_SYNC_SIZE 1
#define SHMEM_SYNC_VALUE 0
#define SHMEM_THREAD_MULTIPLE ROCSHMEM_THREAD_MULTIPLE
#define LACKS_FCOLLECT_AND_ALLTOALL
#define OTHER_REDUCTIONS(X) ORDERED(X, half, __half) ORDERED(X, bfloat16, __nv_bfloat16)

#define shmem_init rocshmem_init
#define shmem_init_thread(level, provided) (rocshmem_init(), rocshmem_query_thread(provided))
#define shmem_finalize rocshmem_finalize
#define shmem_global_exit rocshmem_global_exit
#define shmem_my_pe rocshmem_my_pe
#define shmem_n_pes rocshmem_n_pes
#define shmem_align rocshmem_align
#define shmem_quiet rocshmem_quiet
#define shmem_barrier_all rocshmem_barrier_all
#define shmem_barrier(...) rocshmem_barrier_all()
#define shmem_long_p rocshmem_long_p
#define shmem_long_atomic_fetch_add rocshmem_long_atomic_fetch_add
#define shmem_putmem rocshmem_putmem
#define shmem_getmem rocshmem_getmem
#define shmem_broadcast32(dest, source, count, root, ...) \
    rocshmem_broadcastmem(ROCSHMEM_TEAM_WORLD, dest, source, 4 * (count), root)

#define TO_ALL(name, T) \
    inline void shmem_##name##_to_all(T *dest, const T *source, size_t count, int, int, int, T *, long *) { \
        rocshmem_ctx_##name##_reduce(ROCSHMEM_CTX_DEFAULT, ROCSHMEM_TEAM_WORLD, dest, source, count); \
    }
#define TO_ALLS(name, T) TO_ALL(name##_sum, T) TO_ALL(name##_prod, T) TO_ALL(name##_max, T)
TO_ALLS(short, short) TO_ALLS(int, int) TO_ALLS(long, long) TO_ALLS(float, float) TO_ALLS(double, double)
TO_ALLS(half, __half) TO_ALLS(bfloat16, __nv_bfloat16)
