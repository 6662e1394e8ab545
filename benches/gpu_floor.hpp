// The floor for stream collectives: plain CUDA on 128 blocks in all, with no launch between calls.
// Block b of each PE meets only block b of the others.
#pragma once

#include <cuda/atomic>

#include "gpu_cases.hpp"

namespace bench {

constexpr int FLOOR_BLOCKS = 128, FLOOR_LANES = 1024, FLOOR_PES = 8;

// How far each PE's heap is from this one's.
struct Peers {
    ptrdiff_t distance[FLOOR_PES];
    int me, count;

    template <class T> __device__ T *at(T *address, int pe) const {
        return reinterpret_cast<T *>(reinterpret_cast<char *>(address) + distance[pe]);
    }

    __device__ void meet(uint64_t *words, uint64_t epoch, cuda::memory_order order) const {
        using Flag = cuda::atomic_ref<uint64_t, cuda::thread_scope_system>;
        constexpr int APART = WORD_BYTES / sizeof(uint64_t) / FLOOR_BLOCKS;
        uint64_t *flags = words + blockIdx.x * count * APART;
        __syncthreads();
        if (threadIdx.x < count) {
            Flag(*at(flags + me * APART, threadIdx.x)).store(epoch, order);
            for (int polls = 0; Flag(flags[threadIdx.x * APART]).load(cuda::memory_order_acquire) < epoch; polls++)
                if (polls > 1 << 23) __trap();
        }
        __syncthreads();
    }
};

// `count` is a multiple of 4 for each lane.
__device__ inline void copy(float4 *to, const float4 *from, size_t count) {
    for (size_t index = threadIdx.x; index < count; index += 4 * FLOOR_LANES) {
        float4 held[4];
        for (int row = 0; row < 4; row++) held[row] = __ldcg(from + index + row * FLOOR_LANES);
        for (int row = 0; row < 4; row++) __stcg(to + index + row * FLOOR_LANES, held[row]);
    }
}

template <Case C> __global__ void __launch_bounds__(FLOOR_LANES) floor_kernel(Batch b, const __grid_constant__ Peers peers) {
    float4 *dest = reinterpret_cast<float4 *>(b.dest), *source = reinterpret_cast<float4 *>(b.source);
    const size_t whole = b.bytes / sizeof(float4), share = whole / gridDim.x, start = blockIdx.x * share;
    for (uint64_t i = 1; i <= b.iterations; i++) {
        if constexpr (C != ALLTOALL) peers.meet(b.word, 2 * i - 1, cuda::memory_order_release);
        if constexpr (C == BROADCAST) copy(dest + start, peers.at(source, 0) + start, share);
        if constexpr (C == ALLTOALL)
            for (int pe = 0; pe < peers.count; pe++)
                copy(peers.at(dest, pe) + peers.me * whole + start, source + pe * whole + start, share);
        if constexpr (C == ALLREDUCE) {
            const size_t part = share / peers.count, first = start + peers.me * part;
            for (size_t index = first + threadIdx.x; index < first + part; index += FLOOR_LANES) {
                float4 rows[FLOOR_PES] = {}, sum = {};
                for (int pe = 0; pe < FLOOR_PES; pe++)
                    if (pe < peers.count) rows[pe] = __ldcg(peers.at(source + index, pe));
                for (const float4 &row : rows) sum = {sum.x + row.x, sum.y + row.y, sum.z + row.z, sum.w + row.w};
                for (int pe = 0; pe < peers.count; pe++) __stcg(peers.at(dest + index, pe), sum);
            }
        }
        peers.meet(b.word, 2 * i, C == BROADCAST ? cuda::memory_order_relaxed : cuda::memory_order_release);
    }
}

// For 2, 4 or 8 PEs, and those of the sizes that give every lane whole batches.
inline void run_floors(Rig &rig, void *(*pointer_on)(const void *, int)) {
    Peers peers{{}, lib::my_pe(), lib::n_pes()};
    if (FLOOR_PES % peers.count != 0) return;
    const auto measure = [&](const char *name, auto *kernel) {
        for (size_t bytes : rig.sizes) {
            if (bytes % (FLOOR_BLOCKS * FLOOR_LANES * 4 * sizeof(float4)) != 0) continue;
            rig.measure(name, bytes, 1, [&](const Batch &batch) {
                for (int pe = 0; pe < peers.count; pe++) peers.distance[pe] = static_cast<char *>(pointer_on(batch.dest, pe)) - batch.dest;
                kernel<<<FLOOR_BLOCKS / peers.count, FLOOR_LANES, 0, rig.stream>>>(batch, peers);
            });
        }
    };
    measure("floor-broadcast", floor_kernel<BROADCAST>);
    measure("floor-allreduce", floor_kernel<ALLREDUCE>);
    measure("floor-alltoall", floor_kernel<ALLTOALL>);
}

}  // namespace bench
