// The cases of `oxshmem bench --device gpu` in C++, with the same launch shapes and timing, and the
// stream calls. The file that includes this first spells one library's calls in `namespace lib`.
//
// BENCH_CASES may list the cases to run, separated by commas.
#pragma once

#include <algorithm>
#include <cstdio>
#include <sstream>
#include <string>
#include <vector>

namespace bench {

enum Case {
    P, P_QUIET, FETCH_ADD, PUT_SIGNAL_THREAD, PUT_SIGNAL, PUT, PUT_WAVE, PUT_GRID, GET, GET_UNCACHED,
    BARRIER, SYNC, BROADCAST, ALLREDUCE, FCOLLECT, ALLTOALL
};

struct Batch {
    char *dest, *source;
    uint64_t *word;
    size_t bytes;
    uint64_t iterations;
};

// Each batch of a small case works at another place in the buffers.
constexpr size_t SMALL_BYTES = 64 << 10, PLACE_STEP = 33 << 10, PLACES_BYTES = 9 * PLACE_STEP;
// The words that are zero when a batch starts.
constexpr size_t WORD_BYTES = 16 << 10;
// A get that walks through this much does not find its source in the multiprocessor's own cache.
constexpr size_t WALK_BYTES = 2 << 20;

inline void require(bool holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "bench: %s failed\n", what);
    exit(1);
}

template <Case C> __device__ void send(const Batch &b, uint64_t value, int pe) {
    if constexpr (C == PUT_SIGNAL) lib::put_signal_block(b.dest, b.source, b.bytes, b.word, value, pe);
    else lib::put_signal(b.dest, b.source, b.bytes, b.word, value, pe);
}

__device__ inline void count_up(const Batch &b, uint64_t expected) {
    if (lib::fetch_add(b.word, 1, 1) + 1 != expected) __trap();
}

template <Case C> __global__ void __launch_bounds__(1024, 1) kernel(Batch b) {
    const size_t share = ((b.bytes + gridDim.x - 1) / gridDim.x + 127) / 128 * 128;
    const size_t start = min(b.bytes, share * blockIdx.x), length = min(share, b.bytes - start);
    const int me = lib::my_pe();
    float *dest = reinterpret_cast<float *>(b.dest), *source = reinterpret_cast<float *>(b.source);
    uint64_t i = 1;
    // Eight to a turn, since the loop would cost as much as the calls.
    for (; C == P && i + 7 <= b.iterations; i += 8)
#pragma unroll
        for (int next = 0; next < 8; next++) lib::p(b.word + (b.iterations - i - 7) % 64 + 7 - next, i + next, 1);
    // rustc unrolls this loop by itself, and nvcc none that holds assembly.
    for (; C == FETCH_ADD && i + 3 <= b.iterations; i += 4)
#pragma unroll
        for (int next = 0; next < 4; next++) count_up(b, i + next);
    for (; i <= b.iterations; i++) {
        if constexpr (C == P || C == P_QUIET) lib::p(b.word + (C == P ? (b.iterations - i) % 64 : 0), i, 1);
        if constexpr (C == P_QUIET) lib::quiet();
        if constexpr (C == FETCH_ADD) count_up(b, i);
        if constexpr (C == PUT_SIGNAL || C == PUT_SIGNAL_THREAD) {
            if (me == 0) send<C>(b, i, 1);
            if (C == PUT_SIGNAL_THREAD || threadIdx.x == 0) lib::wait_for(b.word, i);
            if constexpr (C == PUT_SIGNAL) __syncthreads();
            if (me == 1) send<C>(b, i, 0);
        }
        if constexpr (C == PUT || C == PUT_GRID) lib::put_nbi_block(b.dest + start, b.source + start, length, 1);
        if constexpr (C == PUT_WAVE) lib::put_nbi_warp(b.dest, b.source, b.bytes, 1);
        if constexpr (C == GET) lib::get_block(b.dest, b.source, b.bytes, 1);
        if constexpr (C == GET_UNCACHED) lib::get_block(b.dest, b.source + i * share % WALK_BYTES, b.bytes, 1);
        if constexpr (C == BARRIER) lib::barrier_block();
        if constexpr (C == SYNC) lib::sync_block();
        if constexpr (C == BROADCAST) lib::broadcast_block(dest, source, b.bytes / 4);
        if constexpr (C == ALLREDUCE) lib::sum_block(dest, source, b.bytes / 4);
        if constexpr (C == FCOLLECT) lib::fcollect_block(dest, source, b.bytes / 4);
        if constexpr (C == ALLTOALL) lib::alltoall_block(dest, source, b.bytes / 4);
    }
    __syncthreads();
    if (threadIdx.x == 0) lib::quiet();
}

inline unsigned lanes(size_t bytes) { return std::clamp<size_t>((bytes / 16 + 31) / 32 * 32, 32, 1024); }

class Rig {
    Batch buffers;
    float *times;
    cudaEvent_t start, end;

    // The longest of the PEs' times.
    float slowest(float ms) {
        cudaMemcpy(times, &ms, sizeof ms, cudaMemcpyHostToDevice);
        cudaDeviceSynchronize();
        lib::barrier();
        for (int pe = 0; pe < lib::n_pes(); pe++) ms = std::max(ms, lib::g(times, pe));
        return ms;
    }

  public:
    std::vector<size_t> sizes;
    cudaStream_t stream;

    explicit Rig(const char *size_list) {
        std::istringstream list(size_list);
        for (std::string size; std::getline(list, size, ',');) sizes.push_back(std::stoull(size));
        const size_t room = *std::max_element(sizes.begin(), sizes.end()) * lib::n_pes() + PLACES_BYTES + WALK_BYTES;
        buffers.dest = static_cast<char *>(lib::calloc(room));
        buffers.source = static_cast<char *>(lib::calloc(room));
        buffers.word = static_cast<uint64_t *>(lib::calloc(PLACES_BYTES));
        times = static_cast<float *>(lib::calloc(sizeof(float)));
        require(buffers.dest && buffers.source && buffers.word && times, "allocation");
        cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
        cudaEventCreate(&start);
        cudaEventCreate(&end);
    }

    // Prints the median of up to 9 batches of about 5 ms, each as long as its slowest PE's. An
    // iteration counts as `operations`.
    template <class Queue> void measure(const char *name, size_t bytes, int operations, Queue queue) {
        const char *wanted = getenv("BENCH_CASES");
        if (wanted && *wanted && ("," + std::string(wanted) + ",").find("," + std::string(name) + ",") == std::string::npos) return;
        std::vector<float> samples;
        float total_ms = 0;
        uint64_t iterations = 1;
        for (bool is_warm = false; samples.size() < 9 && (bytes <= SMALL_BYTES || samples.size() < 3 || total_ms < 100); is_warm = true) {
            const size_t place = bytes <= SMALL_BYTES ? samples.size() * PLACE_STEP : 0;
            const Batch batch{buffers.dest + place, buffers.source + place, buffers.word + place / 8, bytes, iterations};
            cudaMemset(batch.word, 0, WORD_BYTES);
            cudaDeviceSynchronize();
            lib::barrier();
            cudaEventRecord(start, stream);
            queue(batch);
            cudaEventRecord(end, stream);
            require(cudaDeviceSynchronize() == cudaSuccess && cudaGetLastError() == cudaSuccess, name);
            float ms;
            cudaEventElapsedTime(&ms, start, end);
            ms = slowest(ms);
            if (!is_warm) continue;
            if (samples.empty() && ms < 2.5) {
                iterations *= std::min(5 / ms, 16.0f);
            } else {
                samples.push_back(ms);
                total_ms += ms;
            }
        }
        std::sort(samples.begin(), samples.end());
        const double ns = samples[samples.size() / 2] * 1e6 / iterations / operations;
        if (lib::my_pe() == 0) printf("%-18s%10zu B%13.1f ns%10.2f GB/s\n", name, bytes, ns, bytes / ns);
    }

    template <Case C> void in_kernel(const char *name, size_t bytes) {
        const bool is_round_trip = C == PUT_SIGNAL || C == PUT_SIGNAL_THREAD;
        const int callers = C >= BARRIER ? lib::n_pes() : is_round_trip ? 2 : 1;
        const unsigned blocks = C == PUT_GRID ? std::clamp<size_t>(bytes / 1024, 1, 256) : 1;
        const unsigned threads = C <= PUT_SIGNAL_THREAD ? 1 : C == PUT_WAVE ? 32 : lanes(C > SYNC ? 16 * bytes : bytes / blocks);
        measure(name, bytes, is_round_trip ? 2 : 1, [&](const Batch &batch) {
            if (lib::my_pe() < callers) kernel<C><<<blocks, threads, 0, stream>>>(batch);
        });
    }

    template <class Call> void on_stream(const char *name, size_t bytes, Call call) {
        measure(name, bytes, 1, [&](const Batch &b) {
            for (uint64_t i = 0; i < b.iterations; i++)
                call(reinterpret_cast<float *>(b.dest), reinterpret_cast<float *>(b.source), b.bytes / 4, stream);
        });
    }

    void run_all() {
        in_kernel<P>("p", 8);
        in_kernel<P_QUIET>("p-quiet", 8);
        in_kernel<FETCH_ADD>("fetch-add", 8);
        for (size_t bytes : sizes) bytes <= 16 ? in_kernel<PUT_SIGNAL_THREAD>("put-signal", bytes) : in_kernel<PUT_SIGNAL>("put-signal", bytes);
        for (size_t bytes : sizes) in_kernel<PUT>("put", bytes);
        for (size_t bytes : sizes) in_kernel<PUT_WAVE>("put-wave", bytes);
        for (size_t bytes : sizes) in_kernel<PUT_GRID>("put-grid", bytes);
        for (size_t bytes : sizes) in_kernel<GET>("get", bytes);
        for (size_t bytes : sizes)
            if (bytes <= SMALL_BYTES) in_kernel<GET_UNCACHED>("get-uncached", bytes);
        in_kernel<BARRIER>("barrier", 0);
        in_kernel<SYNC>("sync", 0);
        for (size_t bytes : sizes) in_kernel<BROADCAST>("broadcast", bytes);
        for (size_t bytes : sizes) in_kernel<ALLREDUCE>("allreduce", bytes);
        for (size_t bytes : sizes) in_kernel<FCOLLECT>("fcollect", bytes);
        for (size_t bytes : sizes) in_kernel<ALLTOALL>("alltoall", bytes);
        on_stream("stream-barrier", 0, [](float *, float *, size_t, cudaStream_t on) { lib::barrier_on(on); });
        for (size_t bytes : sizes) on_stream("stream-broadcast", bytes, lib::broadcast_on);
        for (size_t bytes : sizes) on_stream("stream-allreduce", bytes, lib::sum_on);
        for (size_t bytes : sizes) on_stream("stream-alltoall", bytes, lib::alltoall_on);
    }
};

}  // namespace bench
