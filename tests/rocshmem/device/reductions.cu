// Reductions. Every kind of element and every operator has a turn.
#include "check.hpp"

// Small enough for exact sums and products in every type.
template <class T> __device__ T term(int pe, size_t index) {
    const int values[] = {1, -1, 2, 0, -2, 1, 1};
    return number<T>(values[(index + 3 * pe + index / 7 * pe) % 7]);
}

#define REDUCTION(name, T, op, form, S, blocks, combined)                                        \
    KERNEL name##_##op##_##form##S(Arena arena) {                                                \
        const size_t counts[] = {0, 1, 5, 1040, 3001};                                           \
        T *source = reinterpret_cast<T *>(arena.a), *dest = reinterpret_cast<T *>(arena.b);      \
        int me = rocshmem_my_pe(), n = rocshmem_n_pes();                                         \
        for (size_t count : counts) {                                                            \
            EACH(index, blocks * count) source[index] = term<T>(me, index);                      \
            __syncthreads();                                                                     \
            if (calls##S())                                                                      \
                CHECK(rocshmem_ctx_##name##_##op##_##form##S(ROCSHMEM_CTX_DEFAULT, ROCSHMEM_TEAM_WORLD, dest, source, count) == 0); \
            __syncthreads();                                                                     \
            EACH(index, count) {                                                                 \
                using Wide = std::conditional_t<std::is_integral_v<T>, T, float>;                \
                size_t from = index + me % blocks * count;                                       \
                Wide a = Wide(term<T>(0, from));                                                 \
                for (int pe = 1; pe < n; pe++) {                                                 \
                    Wide b = Wide(term<T>(pe, from));                                            \
                    a = combined;                                                                \
                }                                                                                \
                CHECK(Wide(dest[index]) == a);                                                   \
            }                                                                                    \
            CHECK(same(dest[count], number<T>(0)));                                              \
            __syncthreads();                                                                     \
        }                                                                                        \
    }                                                                                            \
    TEST(name##_##op##_##form##S##_is_right) {                                                   \
        for (int threads : {45, 1024}) LAUNCH(name##_##op##_##form##S, 1, threads);              \
    }

REDUCTION(schar, signed char, min, reduce, _wg, 1, b < a ? b : a)
REDUCTION(uchar, unsigned char, max, reduce, _wave, 1, b > a ? b : a)
REDUCTION(short, short, max, reduce_scatter, _wg, n, b > a ? b : a)
REDUCTION(uint16, uint16_t, xor, reduce, _wave, 1, a ^ b)
REDUCTION(int, int, sum, reduce, _wg, 1, a + b)
REDUCTION(int, int, and, reduce_scatter, _wave, n, a & b)
REDUCTION(uint, unsigned, min, reduce, _wave, 1, b < a ? b : a)
REDUCTION(longlong, long long, prod, reduce, _wg, 1, a * b)
REDUCTION(size, size_t, or, reduce_scatter, _wg, n, a | b)
REDUCTION(float, float, sum, reduce, _wg, 1, a + b)
REDUCTION(double, double, min, reduce, _wave, 1, b < a ? b : a)
REDUCTION(half, __half, sum, reduce, _wg, 1, a + b)
IF_BFLOAT16(REDUCTION(bfloat16, oxshmem_bfloat16_t, prod, reduce_scatter, _wave, n, a * b))
