// What the device tests share. They compile as CUDA and as HIP.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <vector>

#include <rocshmem/rocshmem.hpp>

#ifdef __HIP__
#include <hip/hip_fp16.h>
#define GPU(name) hip##name
#if __has_include(<hip/hip_bf16.h>)
#include <hip/hip_bf16.h>
#define HAS_BFLOAT16
#endif
#if HIP_VERSION_MAJOR < 6
// The barrier in these headers calls a function that ROCm 6's device libraries no longer have.
#define __syncthreads()                                                                  \
    (__builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup"), __builtin_amdgcn_s_barrier(), \
     __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup"))
#endif
#else
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#define GPU(name) cuda##name
#define HAS_BFLOAT16
#endif

using namespace rocshmem;

#define REQUIRE(condition) \
    ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define RUN(call) REQUIRE(GPU(call) == GPU(Success))

[[noreturn]] inline void fail(const char *file, int line, const char *what) {
    std::fprintf(stderr, "PE %d: %s:%d: %s\n", rocshmem_my_pe(), file, line, what);
    std::exit(1);
}

struct Test {
    const char *name;
    void (*run)();
};

inline std::vector<Test> &tests() {
    static std::vector<Test> all;
    return all;
}

#define TEST(name)                                                       \
    static void name();                                                  \
    static const bool name##_is_listed = (tests().push_back({#name, name}), true); \
    static void name()

// Symmetric memory that starts as zeros, and a place for the first line at which a kernel failed.
struct Arena {
    static constexpr size_t BYTES = 1 << 20;
    unsigned char *a, *b;
    uint64_t *words;
    int *failed_line;

    Arena() {
        a = static_cast<unsigned char *>(rocshmem_calloc(3, BYTES));
        REQUIRE(a);
        b = a + BYTES;
        words = reinterpret_cast<uint64_t *>(b + BYTES);
        failed_line = reinterpret_cast<int *>(b + 2 * BYTES) - 1;
    }
};

#define KERNEL __global__ __launch_bounds__(1024) static void
#define CHECK(condition) ((condition) ? 0 : atomicCAS(arena.failed_line, 0, __LINE__))

// Runs `kernel` on a new arena, and fails if one of its checks did.
#define LAUNCH(kernel, blocks, threads, ...)                                                \
    do {                                                                                    \
        Arena arena;                                                                        \
        kernel<<<blocks, threads>>>(arena, ##__VA_ARGS__);                                  \
        RUN(GetLastError());                                                                \
        RUN(DeviceSynchronize());                                                           \
        int line;                                                                           \
        RUN(Memcpy(&line, arena.failed_line, sizeof line, GPU(MemcpyDeviceToHost)));        \
        if (line) fail(__FILE__, line, "failed in " #kernel);                               \
        rocshmem_free(arena.a);                                                             \
    } while (0)

// One lane, partial waves, a block of three dimensions, and the largest block.
static const dim3 SHAPES[] = {dim3(1), dim3(45), dim3(7, 5, 3), dim3(1024)};

__device__ inline int lane() { return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x; }
__device__ inline int lanes() { return blockDim.x * blockDim.y * blockDim.z; }
__device__ inline int next_pe() { return (rocshmem_my_pe() + 1) % rocshmem_n_pes(); }
__device__ inline int previous_pe() { return (rocshmem_my_pe() + rocshmem_n_pes() - 1) % rocshmem_n_pes(); }

// The lanes that make a call of each scope: the last thread, the last wave, or all.
__device__ inline bool calls() { return lane() == lanes() - 1; }
__device__ inline bool calls_wave() { return lane() / warpSize == (lanes() - 1) / warpSize; }
__device__ inline bool calls_wg() { return true; }

#define EACH(index, count) for (size_t index = lane(); index < size_t(count); index += lanes())

// Out of line, so that the tests compile quickly.
__device__ __noinline__ static void meet() { rocshmem_barrier_all_wg(); }

__host__ __device__ inline unsigned char pattern(int pe, size_t index) {
    return static_cast<unsigned char>(1 + (index * 7 + index / 251 + pe * 31) % 255);
}

// One C type for each kind of element.
#ifdef HAS_BFLOAT16
#define IF_BFLOAT16(text) text
#else
#define IF_BFLOAT16(text)
#endif
#define EACH_KIND(M)                                                                         \
    M(schar, signed char) M(uchar, unsigned char) M(short, short) M(uint16, uint16_t)        \
    M(int, int) M(uint, unsigned) M(longlong, long long) M(size, size_t) M(float, float)     \
    M(double, double) M(half, __half) IF_BFLOAT16(M(bfloat16, oxshmem_bfloat16_t))

// Small numbers go through float, which every type converts from and to.
template <class T> __device__ T number(int value) {
    if constexpr (std::is_integral_v<T>) return T(value);
    else return T(float(value));
}
template <class T> __device__ bool same(T left, T right) { return float(left) == float(right); }
