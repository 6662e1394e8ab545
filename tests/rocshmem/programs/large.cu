// Transfers of 2^31 and 2^32 + 1 bytes, and offsets past 4 GiB, by each kind of caller. Two PEs.
#include <cstdio>
#include <functional>

#include <rocshmem/rocshmem.hpp>

using namespace rocshmem;

constexpr size_t HALF = size_t{1} << 31, LONG = 2 * HALF + 1, ROOM = LONG + 4095;
constexpr unsigned char UNTOUCHED = 0xff;

// Its period is a prime, so bytes that land a power of two away from their place are wrong.
__device__ unsigned char pattern(size_t at, int pe) { return (at % 251 + pe) % 251; }

__global__ void fill(unsigned char *dest, unsigned char *source, int pe) {
    for (size_t at = blockIdx.x * size_t{1024} + threadIdx.x; at < ROOM; at += gridDim.x * size_t{1024}) {
        dest[at] = UNTOUCHED;
        source[at] = pattern(at, pe);
    }
}

// The bytes from `start` on are those of PE `from`.
__global__ void check(unsigned char *dest, size_t start, size_t bytes, int from, int *is_wrong) {
    for (size_t at = blockIdx.x * size_t{1024} + threadIdx.x; at < ROOM; at += gridDim.x * size_t{1024}) {
        if (dest[at] != (at - start < bytes ? pattern(at, from) : UNTOUCHED)) *is_wrong = 1;
    }
}

__global__ void put(void *dest, void *source, size_t bytes, int pe) { rocshmem_putmem_wg(dest, source, bytes, pe); }
__global__ void get(void *dest, void *source, size_t bytes, int pe) { rocshmem_getmem_wg(dest, source, bytes, pe); }

__global__ void words(unsigned char *dest, unsigned char *source, int pe) {
    rocshmem_uchar_p(dest, rocshmem_uchar_g(source, rocshmem_my_pe()), pe);
    rocshmem_putmem(dest + 1, source + 1, 99, pe);
}

int main() {
    rocshmem_init();
    int me = rocshmem_my_pe(), peer = 1 - me, failures = 0, *is_wrong;
    auto dest = static_cast<unsigned char *>(rocshmem_malloc(ROOM));
    auto source = static_cast<unsigned char *>(rocshmem_malloc(ROOM));
    if (!dest || !source || cudaMallocHost(&is_wrong, sizeof(int)) != cudaSuccess) return 1;

    auto settle = [] { cudaDeviceSynchronize(), rocshmem_barrier_all(); };
    auto run = [&](const char *name, size_t start, size_t bytes, int from, std::function<void()> call) {
        *is_wrong = 0;
        fill<<<64, 1024>>>(dest, source, me);
        settle(), call(), settle();
        check<<<64, 1024>>>(dest, start, bytes, from, is_wrong);
        bool has_failed = cudaDeviceSynchronize() != cudaSuccess || *is_wrong;
        if (has_failed || me == 0) std::printf("%s of %zu B: %s\n", name, bytes, has_failed ? "WRONG" : "right");
        failures += has_failed;
    };
    for (size_t bytes : {HALF, LONG}) {
        run("workgroup put", 0, bytes, peer, [&] { put<<<1, 1024>>>(dest, source, bytes, peer); });
        run("workgroup get", 3, bytes, peer, [&] { get<<<1, 1024>>>(dest + 3, source + 3, bytes, peer); });
        run("stream put", 0, bytes, peer, [&] { rocshmem_putmem_on_stream(dest, source, bytes, peer, nullptr); });
        run("stream get", 0, bytes, peer, [&] { rocshmem_getmem_on_stream(dest, source, bytes, peer, nullptr); });
    }
    run("stream broadcast", 0, LONG, 1,
        [&] { rocshmem_broadcastmem_on_stream(ROCSHMEM_TEAM_WORLD, dest, source, LONG, 1, nullptr); });
    run("host put", 0, LONG, peer, [&] { rocshmem_putmem(dest, source, LONG, peer); });
    run("thread calls past 4 GiB", LONG, 100, peer, [&] { words<<<1, 1>>>(dest + LONG, source + LONG, peer); });
    rocshmem_finalize();
    return failures != 0;
}
