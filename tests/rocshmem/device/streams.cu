// Stream calls, at once and from a graph, and the host's calls beside a kernel.
#include "check.hpp"

template <class T> static std::vector<T> read(const T *from, size_t count) {
    std::vector<T> copy(count);
    RUN(Memcpy(copy.data(), from, count * sizeof(T), GPU(MemcpyDeviceToHost)));
    return copy;
}

TEST(stream_calls_run_and_replay) {
    const int me = rocshmem_my_pe(), n = rocshmem_n_pes(), next = (me + 1) % n, previous = (me + n - 1) % n;
    GPU(Stream_t) stream;
    RUN(StreamCreate(&stream));
    for (size_t count : {size_t(3), size_t(100003)}) {
        const size_t bytes = count * sizeof(int), all = n * count;
        int *source = static_cast<int *>(rocshmem_calloc(2 * all + 5 * count, sizeof(int)));
        int *dest = source + all;
        auto *words = static_cast<uint64_t *>(rocshmem_calloc(3, sizeof(uint64_t)));
        auto queue = [&](uint64_t round) {
            rocshmem_barrier_all_on_stream(stream);
            rocshmem_putmem_on_stream(dest, source, bytes, next, stream);
            rocshmem_getmem_on_stream(dest + count, source, bytes, previous, stream);
            rocshmem_putmem_signal_on_stream(dest + 2 * count, source, bytes, words, 1, ROCSHMEM_SIGNAL_ADD, next, stream);
            rocshmem_signal_wait_until_on_stream(words, ROCSHMEM_CMP_GE, round, stream);
            rocshmem_signal_add_on_stream(words + 1, 2, next, stream);
            rocshmem_signal_set_on_stream(words + 2, 9, next, stream);
            rocshmem_broadcastmem_on_stream(ROCSHMEM_TEAM_WORLD, dest + 3 * count, source, bytes, n - 1, stream);
            REQUIRE(!rocshmem_ctx_int_sum_reduce_on_stream(ROCSHMEM_CTX_DEFAULT, ROCSHMEM_TEAM_WORLD, dest + 4 * count, source, count, stream));
            rocshmem_barrier_on_stream(ROCSHMEM_TEAM_SHARED, stream);
            rocshmem_alltoallmem_on_stream(ROCSHMEM_TEAM_WORLD, dest + 5 * count, source, bytes, stream);
            rocshmem_quiet_on_stream(stream);
            rocshmem_sync_all_on_stream(stream);
            rocshmem_team_sync_on_stream(ROCSHMEM_TEAM_WORLD, stream);
            rocshmem_barrier_on_stream(ROCSHMEM_TEAM_WORLD, stream);
        };
        GPU(Graph_t) graph;
        GPU(GraphExec_t) replay;
        RUN(StreamBeginCapture(stream, GPU(StreamCaptureModeGlobal)));
        queue(1);
        RUN(StreamEndCapture(stream, &graph));
        RUN(GraphInstantiate(&replay, graph, nullptr, nullptr, 0));
        for (uint64_t round = 1; round <= 3; round++) {
            auto value = [&](int pe, size_t index) { return int(pattern(pe, index + round)); };
            std::vector<int> values(all);
            for (size_t index = 0; index < all; index++) values[index] = value(me, index);
            rocshmem_int_put(source, values.data(), all, me);
            rocshmem_barrier_all();
            if (round == 1) queue(round);
            else RUN(GraphLaunch(replay, stream));
            RUN(StreamSynchronize(stream));
            std::vector<int> found = read(dest, all + 5 * count);
            for (size_t index = 0; index < count; index++) {
                int sum = 0;
                for (int pe = 0; pe < n; pe++) {
                    sum += value(pe, index);
                    REQUIRE(found[(5 + pe) * count + index] == value(pe, me * count + index));
                }
                for (int block = 0; block < 3; block++) REQUIRE(found[block * count + index] == value(previous, index));
                REQUIRE(found[3 * count + index] == value(n - 1, index) && found[4 * count + index] == sum);
            }
            REQUIRE(read(words, 3) == (std::vector<uint64_t>{round, 2 * round, 9}));
        }
        RUN(GraphExecDestroy(replay));
        RUN(GraphDestroy(graph));
        rocshmem_free(words);
        rocshmem_free(source);
    }
    RUN(StreamDestroy(stream));
}

__global__ static void echo(uint64_t *words) {
    rocshmem_signal_set(words + 1, rocshmem_signal_wait_until(words, ROCSHMEM_CMP_NE, 0) + 1, next_pe());
}

TEST(the_host_talks_to_a_running_kernel) {
    auto *words = static_cast<uint64_t *>(rocshmem_calloc(2, sizeof(uint64_t)));
    echo<<<1, 1>>>(words);
    rocshmem_barrier_all();
    rocshmem_uint64_atomic_add(words, 41, (rocshmem_my_pe() + 1) % rocshmem_n_pes());
    rocshmem_uint64_wait_until(words + 1, ROCSHMEM_CMP_EQ, 42);
    RUN(DeviceSynchronize());
    rocshmem_free(words);
}

KERNEL put_from(Arena arena, const unsigned char *local) {
    rocshmem_putmem_wg(arena.b, local, 5000, next_pe());
    meet();
    EACH(index, 5000) CHECK(arena.b[index] == pattern(previous_pe(), index));
}

TEST(kernels_put_from_a_registered_buffer) {
    std::vector<unsigned char> local(5000);
    for (size_t index = 0; index < local.size(); index++) local[index] = pattern(rocshmem_my_pe(), index);
    REQUIRE(rocshmem_buffer_register(local.data(), local.size()) == ROCSHMEM_SUCCESS);
    LAUNCH(put_from, 1, 45, local.data());
    REQUIRE(rocshmem_buffer_unregister(local.data()) == ROCSHMEM_SUCCESS);
    rocshmem_buffer_unregister_all();
}
