// gpu_cases.hpp on NVSHMEM.
//
//   oxshmem run --mps first -n 2 ./nvshmem-bench 8,65536 /tmp/a-new-file
#include "nvshmem_join.hpp"

namespace lib {
#define IN_KERNEL __device__ __forceinline__

__host__ IN_KERNEL int my_pe() { return nvshmem_my_pe(); }
IN_KERNEL void p(uint64_t *to, uint64_t value, int pe) { nvshmem_uint64_p(to, value, pe); }
IN_KERNEL void quiet() { nvshmem_quiet(); }
IN_KERNEL uint64_t fetch_add(uint64_t *word, uint64_t value, int pe) { return nvshmem_uint64_atomic_fetch_add(word, value, pe); }
IN_KERNEL void put_signal(void *to, void *from, size_t bytes, uint64_t *word, uint64_t value, int pe) { nvshmem_putmem_signal(to, from, bytes, word, value, NVSHMEM_SIGNAL_SET, pe); }
IN_KERNEL void put_signal_block(void *to, void *from, size_t bytes, uint64_t *word, uint64_t value, int pe) { nvshmemx_putmem_signal_block(to, from, bytes, word, value, NVSHMEM_SIGNAL_SET, pe); }
IN_KERNEL void wait_for(uint64_t *word, uint64_t value) { nvshmem_signal_wait_until(word, NVSHMEM_CMP_EQ, value); }
IN_KERNEL void put_nbi_block(void *to, void *from, size_t bytes, int pe) { nvshmemx_putmem_nbi_block(to, from, bytes, pe); }
IN_KERNEL void put_nbi_warp(void *to, void *from, size_t bytes, int pe) { nvshmemx_putmem_nbi_warp(to, from, bytes, pe); }
IN_KERNEL void get_block(void *to, void *from, size_t bytes, int pe) { nvshmemx_getmem_block(to, from, bytes, pe); }
IN_KERNEL void barrier_block() { nvshmemx_barrier_all_block(); }
IN_KERNEL void sync_block() { nvshmemx_sync_all_block(); }
IN_KERNEL void broadcast_block(float *to, float *from, size_t count) { nvshmemx_float_broadcast_block(NVSHMEM_TEAM_WORLD, to, from, count, 0); }
IN_KERNEL void sum_block(float *to, float *from, size_t count) { nvshmemx_float_sum_reduce_block(NVSHMEM_TEAM_WORLD, to, from, count); }
IN_KERNEL void fcollect_block(float *to, float *from, size_t count) { nvshmemx_float_fcollect_block(NVSHMEM_TEAM_WORLD, to, from, count); }
IN_KERNEL void alltoall_block(float *to, float *from, size_t count) { nvshmemx_float_alltoall_block(NVSHMEM_TEAM_WORLD, to, from, count); }

static int n_pes() { return nvshmem_n_pes(); }
static void *calloc(size_t bytes) { return nvshmem_calloc(bytes, 1); }
static float g(float *from, int pe) { return nvshmem_float_g(from, pe); }
static void barrier() { nvshmem_barrier_all(); }
static void barrier_on(cudaStream_t stream) { nvshmemx_barrier_all_on_stream(stream); }
static void broadcast_on(float *to, float *from, size_t count, cudaStream_t stream) { nvshmemx_float_broadcast_on_stream(NVSHMEM_TEAM_WORLD, to, from, count, 0, stream); }
static void sum_on(float *to, float *from, size_t count, cudaStream_t stream) { nvshmemx_float_sum_reduce_on_stream(NVSHMEM_TEAM_WORLD, to, from, count, stream); }
static void alltoall_on(float *to, float *from, size_t count, cudaStream_t stream) { nvshmemx_float_alltoall_on_stream(NVSHMEM_TEAM_WORLD, to, from, count, stream); }
}  // namespace lib

#include "gpu_cases.hpp"

int main(int argc, char **argv) {
    bench::require(argc == 3, "reading the arguments BYTES,BYTES,... ID_FILE");
    join_nvshmem(argv[2]);
    bench::Rig rig(argv[1]);
    if (nvshmem_my_pe() == 0) unlink(argv[2]);
    rig.run_all();
    nvshmem_finalize();
}
