// One kernel for each call that needs many registers, with no bound on its launch. The compiler's
// report shows whether each fits a block of 1024 threads.
#include <rocshmem/rocshmem.hpp>

using namespace rocshmem;

struct Coord {
    size_t at[2];
    __device__ size_t get(int axis) const { return at[axis]; }
};

struct Tensor {
    using element_type = float;
    static constexpr int ndim = 2;
    float *data;
    Coord strides;
    __device__ size_t stride(int axis) const { return strides.at[axis]; }
    __device__ float *data_handle() const { return data; }
};

#define CALL(name, T, ...)                                                                      \
    extern "C" __global__ void name(rocshmem_ctx_t ctx, rocshmem_team_t team, T *a, T *b,       \
                                    size_t *sizes, size_t n, int pe, Tensor x, Tensor y,        \
                                    Coord start, Coord end) {                                   \
        rocshmem_##name(__VA_ARGS__);                                                           \
    }

#define SHORT_CALLS(S)                                                  \
    CALL(ctx_putmem##S, char, ctx, a, b, n, pe)                         \
    CALL(ctx_getmem##S, char, ctx, a, b, n, pe)                         \
    CALL(ctx_putmem_signal##S, char, ctx, a, b, n, sizes, n, pe, pe)    \
    CALL(ctx_barrier##S, char, ctx, team)

#define EVERY_SCOPE(S)                                                  \
    SHORT_CALLS(S)                                                      \
    CALL(ctx_tile_put##S, char, ctx, x, y, start, end, pe, 0)           \
    CALL(ctx_tile_get##S, char, ctx, x, y, start, end, pe, 0)           \
    CALL(tile_allgather##S, char, team, x, y, start, end, 0)            \
    CALL(tile_broadcast##S, char, team, x, y, start, end, pe, 0)        \
    CALL(tile_sum_reduce##S, char, team, x, y, start, end, pe, 0)

#define REDUCTIONS(name, T, S)                                  \
    CALL(ctx_##name##_reduce##S, T, ctx, team, a, b, n)         \
    CALL(ctx_##name##_reduce_scatter##S, T, ctx, team, a, b, n)

#define GROUPS(S)                                       \
    EVERY_SCOPE(S)                                      \
    CALL(broadcastmem##S, char, team, a, b, n, pe)      \
    CALL(fcollectmem##S, char, team, a, b, n)           \
    CALL(alltoallmem##S, char, team, a, b, n)           \
    REDUCTIONS(schar_max, signed char, S)               \
    REDUCTIONS(half_sum, __half, S)                     \
    REDUCTIONS(bfloat16_prod, oxshmem_bfloat16_t, S)    \
    REDUCTIONS(float_sum, float, S)                     \
    REDUCTIONS(long_prod, long, S)

#ifdef ONLY_SHORT_CALLS
SHORT_CALLS()
SHORT_CALLS(_wave)
SHORT_CALLS(_wg)
#else
EVERY_SCOPE()
GROUPS(_wave)
GROUPS(_wg)
CALL(int_alltoallv_wg, int, team, a, sizes, sizes + n, b, sizes + 2 * n, sizes + 3 * n)
CALL(double_wait_until_some_vector, double, a, n, sizes, reinterpret_cast<int *>(sizes + n), pe, b)
CALL(double_wait_until_any_vector, double, a, n, reinterpret_cast<int *>(sizes), pe, b)
#endif
