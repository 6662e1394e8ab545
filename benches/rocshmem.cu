// gpu_cases.hpp on oxshmem's C++ interface, and the floors of gpu_floor.hpp.
//
//   oxshmem cc -O3 -arch=native rocshmem.cu -o rocshmem-bench
//   oxshmem run -n 2 ./rocshmem-bench 8,65536
#include <rocshmem/rocshmem.hpp>

namespace lib {
using namespace rocshmem;
#define IN_KERNEL __device__ __forceinline__

__host__ IN_KERNEL int my_pe() { return rocshmem_my_pe(); }
IN_KERNEL void p(uint64_t *to, uint64_t value, int pe) { rocshmem_uint64_p(to, value, pe); }
IN_KERNEL void quiet() { rocshmem_quiet(); }
IN_KERNEL uint64_t fetch_add(uint64_t *word, uint64_t value, int pe) { return rocshmem_uint64_atomic_fetch_add(word, value, pe); }
IN_KERNEL void put_signal(void *to, void *from, size_t bytes, uint64_t *word, uint64_t value, int pe) { rocshmem_putmem_signal(to, from, bytes, word, value, ROCSHMEM_SIGNAL_SET, pe); }
IN_KERNEL void put_signal_block(void *to, void *from, size_t bytes, uint64_t *word, uint64_t value, int pe) { rocshmem_putmem_signal_wg(to, from, bytes, word, value, ROCSHMEM_SIGNAL_SET, pe); }
IN_KERNEL void wait_for(uint64_t *word, uint64_t value) { rocshmem_signal_wait_until(word, ROCSHMEM_CMP_EQ, value); }
IN_KERNEL void put_nbi_block(void *to, void *from, size_t bytes, int pe) { rocshmem_putmem_nbi_wg(to, from, bytes, pe); }
IN_KERNEL void put_nbi_warp(void *to, void *from, size_t bytes, int pe) { rocshmem_putmem_nbi_wave(to, from, bytes, pe); }
IN_KERNEL void get_block(void *to, void *from, size_t bytes, int pe) { rocshmem_getmem_wg(to, from, bytes, pe); }
IN_KERNEL void barrier_block() { rocshmem_barrier_all_wg(); }
IN_KERNEL void sync_block() { rocshmem_sync_all_wg(); }
IN_KERNEL void broadcast_block(float *to, float *from, size_t count) { rocshmem_float_broadcast_wg(ROCSHMEM_TEAM_WORLD, to, from, count, 0); }
IN_KERNEL void sum_block(float *to, float *from, size_t count) { rocshmem_ctx_float_sum_reduce_wg(ROCSHMEM_CTX_DEFAULT, ROCSHMEM_TEAM_WORLD, to, from, count); }
IN_KERNEL void fcollect_block(float *to, float *from, size_t count) { rocshmem_float_fcollect_wg(ROCSHMEM_TEAM_WORLD, to, from, count); }
IN_KERNEL void alltoall_block(float *to, float *from, size_t count) { rocshmem_float_alltoall_wg(ROCSHMEM_TEAM_WORLD, to, from, count); }

static int n_pes() { return rocshmem_n_pes(); }
static void *calloc(size_t bytes) { return rocshmem_calloc(bytes, 1); }
static float g(float *from, int pe) { return rocshmem_float_g(from, pe); }
static void barrier() { rocshmem_barrier_all(); }
static void barrier_on(cudaStream_t stream) { rocshmem_barrier_all_on_stream(stream); }
static void broadcast_on(float *to, float *from, size_t count, cudaStream_t stream) { rocshmem_broadcastmem_on_stream(ROCSHMEM_TEAM_WORLD, to, from, 4 * count, 0, stream); }
static void sum_on(float *to, float *from, size_t count, cudaStream_t stream) { rocshmem_ctx_float_sum_reduce_on_stream(ROCSHMEM_CTX_DEFAULT, ROCSHMEM_TEAM_WORLD, to, from, count, stream); }
static void alltoall_on(float *to, float *from, size_t count, cudaStream_t stream) { rocshmem_alltoallmem_on_stream(ROCSHMEM_TEAM_WORLD, to, from, 4 * count, stream); }
}  // namespace lib

#include "gpu_floor.hpp"

// Only oxshmem has messages. As in `oxshmem bench`, one thread sends 8 bytes, and a block any other size.
template <bool IS_WORD> __global__ void __launch_bounds__(1024, 1) exchange_messages(bench::Batch b) {
    using namespace rocshmem;
    auto send = [&](uint32_t flag, int pe) {
        if constexpr (IS_WORD) rocshmem_message_send(b.word, b.source, 8, flag, pe);
        else rocshmem_message_send_wg(b.word, b.source, b.bytes, flag, pe);
    };
    auto receive = [&](uint32_t flag) {
        if constexpr (IS_WORD) rocshmem_message_receive(b.dest, b.word, 8, flag);
        else rocshmem_message_receive_wg(b.dest, b.word, b.bytes, flag);
    };
    for (uint64_t i = 1; i <= b.iterations; i++) {
        if (rocshmem_my_pe() == 0) send(i, 1), receive(i);
        else receive(i), send(i, 0);
    }
}

static void run_messages(bench::Rig &rig, size_t bytes) {
    if (8 * rocshmem::rocshmem_message_words(bytes) > bench::WORD_BYTES) return;
    rig.measure("message", bytes, 2, [&](const bench::Batch &batch) {
        if (lib::my_pe() >= 2) return;
        if (bytes == 8) exchange_messages<true><<<1, 1, 0, rig.stream>>>(batch);
        else exchange_messages<false><<<1, bench::lanes(2 * bytes), 0, rig.stream>>>(batch);
    });
}

int main(int argc, char **argv) {
    bench::require(argc == 2, "reading the argument BYTES,BYTES,...");
    rocshmem::rocshmem_init();
    bench::Rig rig(argv[1]);
    rig.run_all();
    for (size_t bytes : rig.sizes) run_messages(rig, bytes);
    bench::run_floors(rig, [](const void *address, int pe) { return rocshmem::rocshmem_ptr(address, pe); });
    rocshmem::rocshmem_finalize();
}
