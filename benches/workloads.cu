// The workloads of examples/workloads, where their algorithms are explained, on either library's calls.
//
//   oxshmem cc -O3 -arch=native workloads.cu -o workloads && oxshmem run -n 8 ./workloads - 16 256 1024
//
// The arguments are a new file for NVSHMEM's unique ID, the most blocks, and each size of block to run
// the mixture of experts with. ci/gpu.d/93-workloads.sh builds it with -DON_NVSHMEM too.
#include <cuda_bf16.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#ifdef ON_NVSHMEM
#include "nvshmem_join.hpp"
#define SHMEM(name) nvshmem_##name
#define CONSTANT(name) NVSHMEM_##name
#define BY_WARP(name) nvshmemx_##name##_warp
#define SIGNAL_ADD(word, value, pe) nvshmemx_signal_op(word, value, NVSHMEM_SIGNAL_ADD, pe)
#else
#include <rocshmem/rocshmem.hpp>
using namespace rocshmem;
#define SHMEM(name) rocshmem_##name
#define CONSTANT(name) ROCSHMEM_##name
#define BY_WARP(name) rocshmem_##name##_wave
#define SIGNAL_ADD rocshmem_signal_add
#endif

namespace workloads {

#define KERNEL __global__ void __launch_bounds__(1024)
using bf16 = __nv_bfloat16;

static void expect(bool holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "workloads: %s failed\n", what);
    exit(1);
}

static uint32_t noise(uint32_t seed, uint32_t index) {
    const uint32_t mixed = (index + (seed << 24)) * 0x9e3779b9;
    return (mixed ^ mixed >> 15) * 0x85ebca6b >> 8;
}

template <class T> static T *allocate(size_t count) {
    void *block = SHMEM(calloc)(count, sizeof(T));
    expect(block, "allocation");
    return static_cast<T *>(block);
}

template <class T> static void copy(T *to, const T *from, size_t count) {
    expect(!cudaMemcpy(to, from, count * sizeof(T), cudaMemcpyDefault) && !cudaDeviceSynchronize(), "a kernel or a copy");
}

template <class Queue> static double microseconds(Queue queue) {
    cudaEvent_t start, end;
    cudaEventCreate(&start);
    cudaEventCreate(&end);
    SHMEM(barrier_all)();
    cudaEventRecord(start);
    queue();
    cudaEventRecord(end);
    expect(!cudaDeviceSynchronize() && !cudaGetLastError(), "a kernel");
    float ms;
    cudaEventElapsedTime(&ms, start, end);
    return ms * 1e3;
}

static void report(const std::string &what, std::vector<double> times) {
    std::sort(times.begin(), times.end());
    if (SHMEM(my_pe)() == 0) printf("%s on %d PEs: %.2f us, verified\n", what.c_str(), SHMEM(n_pes)(), times[times.size() / 2]);
}

constexpr unsigned TOKENS = 128, HIDDEN = 7168, EXPERTS = 256, TOP_K = 8, PAIRS = TOKENS * TOP_K;

struct Layer {
    bf16 *tokens, *inbox, *returned, *output;
    uint32_t *choices, *origins, *counts, *next_counts;
    float *weights;
    uint64_t *arrivals, awaited;
};

__host__ __device__ float factor(uint32_t expert) { return 1 + expert % 5; }
__device__ unsigned lane() { return blockIdx.x * blockDim.x + threadIdx.x; }
__device__ unsigned lanes() { return gridDim.x * blockDim.x; }

__device__ __forceinline__ void meet(uint64_t *arrivals, uint64_t awaited) {
    __syncthreads();
    if (threadIdx.x == 0) SHMEM(quiet)();
    __syncthreads();
    for (int pe = threadIdx.x; pe < SHMEM(n_pes)(); pe += blockDim.x) SIGNAL_ADD(arrivals, 1, pe);
    if (threadIdx.x == 0) SHMEM(uint64_wait_until)(arrivals, CONSTANT(CMP_GE), awaited);
    __syncthreads();
}

template <class Visit> __device__ __forceinline__ void for_each_row(const Layer &layer, Visit visit) {
    const unsigned n_pes = SHMEM(n_pes)(), experts = (EXPERTS + n_pes - 1) / n_pes, sharers = max(lanes() / 32 / experts, 1u);
    for (unsigned share = lane() / 32; share < experts * sharers; share += lanes() / 32) {
        const unsigned expert = share % experts, count = layer.counts[expert];
        for (unsigned row = share / experts; row < count; row += sharers) visit(expert, size_t(expert) * n_pes * TOKENS + row);
    }
}

KERNEL dispatch(Layer layer) {
    const unsigned n_pes = SHMEM(n_pes)();
    for (unsigned pair = lane() / 32; pair < PAIRS; pair += lanes() / 32) {
        const unsigned pe = layer.choices[pair] % n_pes, expert = layer.choices[pair] / n_pes;
        unsigned row = 0;
        if (lane() % 32 == 0) {
            row = expert * n_pes * TOKENS + SHMEM(uint32_atomic_fetch_add)(layer.counts + expert, 1, pe);
            SHMEM(uint32_p)(layer.origins + row, SHMEM(my_pe)() * PAIRS + pair, pe);
        }
        row = __shfl_sync(~0u, row, 0);
        BY_WARP(putmem_nbi)(layer.inbox + size_t(row) * HIDDEN, layer.tokens + pair / TOP_K * HIDDEN, 2 * HIDDEN, pe);
    }
    meet(layer.arrivals, layer.awaited);
}

KERNEL run_experts(Layer layer) {
    for_each_row(layer, [&](unsigned expert, size_t row) {
        bf16 *values = layer.inbox + row * HIDDEN;
        for (unsigned index = lane() % 32; index < HIDDEN; index += 32)
            values[index] = float(values[index]) * factor(expert * SHMEM(n_pes)() + SHMEM(my_pe)());
    });
}

KERNEL combine(Layer layer) {
    for (unsigned expert = lane(); expert * SHMEM(n_pes)() < EXPERTS; expert += lanes()) layer.next_counts[expert] = 0;
    for_each_row(layer, [&](unsigned, size_t row) {
        const unsigned origin = layer.origins[row];
        BY_WARP(putmem_nbi)(layer.returned + origin % PAIRS * HIDDEN, layer.inbox + row * HIDDEN, 2 * HIDDEN, origin / PAIRS);
    });
    meet(layer.arrivals + 1, layer.awaited);
    for (unsigned start = 8 * lane(); start < TOKENS * HIDDEN; start += 8 * lanes()) {
        const unsigned first_pair = start / HIDDEN * TOP_K;
        uint4 rows[TOP_K], rounded;
        float sums[8] = {};
        for (unsigned choice = 0; choice < TOP_K; choice++)
            rows[choice] = __ldcg(reinterpret_cast<uint4 *>(layer.returned + (first_pair + choice) * HIDDEN + start % HIDDEN));
        for (unsigned choice = 0; choice < TOP_K; choice++)
            for (int index = 0; index < 8; index++)
                sums[index] += layer.weights[first_pair + choice] * float(reinterpret_cast<bf16 *>(rows + choice)[index]);
        for (int index = 0; index < 8; index++) reinterpret_cast<bf16 *>(&rounded)[index] = sums[index];
        *reinterpret_cast<uint4 *>(layer.output + start) = rounded;
    }
}

static void moe(unsigned blocks, const std::vector<unsigned> &block_sizes) {
    constexpr int ROUNDS = 50;
    const size_t n_pes = SHMEM(n_pes)(), experts = (EXPERTS + n_pes - 1) / n_pes, rows = experts * n_pes * TOKENS;
    Layer layer{allocate<bf16>(TOKENS * HIDDEN), allocate<bf16>(rows * HIDDEN), allocate<bf16>(PAIRS * HIDDEN), allocate<bf16>(TOKENS * HIDDEN),
                allocate<uint32_t>(PAIRS), allocate<uint32_t>(rows), allocate<uint32_t>(experts), allocate<uint32_t>(experts),
                allocate<float>(PAIRS), allocate<uint64_t>(2), 0};
    std::vector<bf16> tokens(TOKENS * HIDDEN), output(tokens.size());
    std::vector<uint32_t> choices(PAIRS);
    std::vector<float> weights(PAIRS);
    uint32_t seed = SHMEM(my_pe)();
    for (unsigned threads : block_sizes) {
        auto round = [&](bool has_experts) {
            std::swap(layer.counts, layer.next_counts);
            layer.awaited += blocks * n_pes;
            dispatch<<<blocks, threads>>>(layer);
            if (has_experts) run_experts<<<blocks, threads>>>(layer);
            combine<<<blocks, threads>>>(layer);
        };
        std::vector<double> times;
        for (; times.size() < 5; seed += n_pes) {
            std::vector<float> gains(TOKENS);
            for (size_t index = 0; index < tokens.size(); index++) tokens[index] = float(noise(seed, index) % 17) - 8;
            for (unsigned pair = 0; pair < PAIRS; pair++) {
                choices[pair] = (noise(seed, pair / TOP_K) + pair % TOP_K * (noise(seed, TOKENS + pair / TOP_K) | 1)) % EXPERTS;
                weights[pair] = (1 + noise(seed, PAIRS + pair) % 8) / 16.0f;
                gains[pair / TOP_K] += weights[pair] * factor(choices[pair]);
            }
            copy(layer.tokens, tokens.data(), tokens.size());
            copy(layer.choices, choices.data(), PAIRS);
            copy(layer.weights, weights.data(), PAIRS);
            round(true);
            copy(output.data(), layer.output, output.size());
            for (size_t index = 0; index < tokens.size(); index++)
                expect(float(output[index]) == float(bf16(float(tokens[index]) * gains[index / HIDDEN])), "the experts' output");
            times.push_back(microseconds([&] { for (int count = 0; count < ROUNDS; count++) round(false); }) / ROUNDS);
        }
        report("moe " + std::to_string(blocks) + "x" + std::to_string(threads), times);
    }
}

constexpr unsigned WIDTH = 1024, ROWS = 8, STRIP = (ROWS + 2) * WIDTH, ITERATIONS = 400;

KERNEL relax(float *cells, uint64_t *ready) {
    const unsigned strip = blockIdx.x, side = threadIdx.x / 32, all = gridDim.x * SHMEM(n_pes)();
    const unsigned neighbour = (SHMEM(my_pe)() * gridDim.x + strip + (side ? 1 : all - 1)) % all, theirs = neighbour % gridDim.x;
    auto copy_of = [=](unsigned strip, unsigned iteration) { return cells + (2 * strip + iteration % 2) * STRIP; };
    for (unsigned iteration = 1; iteration <= ITERATIONS; iteration++) {
        float *old = copy_of(strip, iteration - 1), *next = copy_of(strip, iteration);
        for (unsigned at = WIDTH + threadIdx.x; at < STRIP - WIDTH; at += blockDim.x)
            if (at % WIDTH - 1 < WIDTH - 2) next[at] = 0.25f * (old[at - WIDTH] + old[at + WIDTH] + old[at - 1] + old[at + 1]);
        __syncthreads();
        if (side < 2) {
            BY_WARP(putmem_signal)(copy_of(theirs, iteration) + (side ? 0 : ROWS + 1) * WIDTH, next + (side ? ROWS : 1) * WIDTH, 4 * WIDTH,
                                   ready + 2 * theirs + 1 - side, iteration, CONSTANT(SIGNAL_SET), neighbour / gridDim.x);
            if (threadIdx.x % 32 == 0) SHMEM(uint64_wait_until)(ready + 2 * strip + side, CONSTANT(CMP_GE), iteration);
        }
        __syncthreads();
    }
}

static void jacobi(size_t strips) {
    const size_t count = SHMEM(n_pes)() * strips * ROWS * WIDTH;
    auto cell_of = [&](size_t index) { return ((SHMEM(my_pe)() * strips + index / (2 * STRIP)) * ROWS * WIDTH + count - WIDTH + index % STRIP) % count; };
    std::vector<float> grid(count), start(strips * 2 * STRIP), found(start.size());
    for (size_t cell = 0; cell < count; cell++) grid[cell] = noise(0, cell) % 1000;
    for (size_t index = 0; index < start.size(); index++) start[index] = grid[cell_of(index)];
    std::vector<float> next = grid;
    for (unsigned iteration = 0; iteration < ITERATIONS; iteration++, grid.swap(next))
        for (size_t row = 0; row < count; row += WIDTH) {
            const float *up = &grid[(row + count - WIDTH) % count], *own = &grid[row], *down = &grid[(row + WIDTH) % count];
            for (size_t x = 1; x < WIDTH - 1; x++) next[row + x] = 0.25f * (up[x] + down[x] + own[x - 1] + own[x + 1]);
        }
    std::vector<double> times;
    while (times.size() < 7) {
        float *cells = allocate<float>(start.size());
        uint64_t *ready = allocate<uint64_t>(2 * strips);
        copy(cells, start.data(), start.size());
        times.push_back(microseconds([&] { relax<<<strips, 1024>>>(cells, ready); }) / ITERATIONS);
        copy(found.data(), cells, found.size());
        for (size_t index = 0; index < found.size(); index++)
            expect(index % (2 * STRIP) >= STRIP || found[index] == grid[cell_of(index)], "Jacobi's solution");
    }
    report("jacobi", times);
}

static void run(int argc, char **argv) {
    expect(argc > 3, "reading the arguments ID_FILE MOST_BLOCKS THREADS...");
#ifdef ON_NVSHMEM
    join_nvshmem(argv[1]);
#else
    rocshmem_init();
#endif
    // Blocks wait for each other, so all those of the PEs on a GPU must be resident.
    int multiprocessors, gpus;
    cudaGetDeviceCount(&gpus);
    cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0);
    const int share = (multiprocessors - 1) / ((SHMEM(n_pes)() + gpus - 1) / gpus);
    std::vector<unsigned> block_sizes;
    std::transform(argv + 3, argv + argc, std::back_inserter(block_sizes), atoi);
    moe(std::min(atoi(argv[2]), share), block_sizes);
    jacobi(std::min(16, share));
    SHMEM(finalize)();
}

} // namespace workloads

int main(int argc, char **argv) { workloads::run(argc, argv); }
