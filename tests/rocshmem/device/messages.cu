// Messages that carry their own flag, sent and received at different scopes.
#include "check.hpp"

#define MESSAGES(name, from, to)                                                                      \
    KERNEL name(Arena arena) {                                                                        \
        const size_t lengths[] = {1001, 0, 8, 8, 3, 4096, 13};                                           \
        uint32_t flag = 0xfffffff0;                                                                   \
        for (size_t bytes : lengths) {                                                                \
            const size_t skew = ++flag % 4;                                                           \
            EACH(index, bytes + 16) arena.a[index] = pattern(rocshmem_my_pe(), index + flag);         \
            EACH(index, bytes + 16) arena.b[index] = 0;                                               \
            meet();                                                                                   \
            if (calls##from()) rocshmem_message_send##from(arena.words, arena.a + skew, bytes, flag, next_pe()); \
            __syncthreads();                                                                          \
            if (calls##to()) rocshmem_message_receive##to(arena.b + 4, arena.words, bytes, flag);     \
            __syncthreads();                                                                          \
            EACH(index, bytes + 16)                                                                   \
                CHECK(arena.b[index] == (index - 4 < bytes ? pattern(previous_pe(), index - 4 + skew + flag) : 0)); \
            EACH(index, 8) CHECK(arena.words[rocshmem_message_words(4096) + index] == 0);             \
        }                                                                                             \
    }
MESSAGES(thread_to_workgroup, , _wg)
MESSAGES(wave_to_thread, _wave, )
MESSAGES(workgroup_to_wave, _wg, _wave)

TEST(messages) {
    for (dim3 shape : SHAPES) {
        LAUNCH(thread_to_workgroup, 1, shape);
        LAUNCH(wave_to_thread, 1, shape);
        LAUNCH(workgroup_to_wave, 1, shape);
    }
}
