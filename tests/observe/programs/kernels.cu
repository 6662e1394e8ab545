// Kernels make a known number of calls on two contexts or, given its name, a mistake.
#include <cstdio>
#include <string>

#include <rocshmem/rocshmem.hpp>

using namespace rocshmem;

__global__ void count(long *words, int peer) {
    __shared__ rocshmem_ctx_t context;
    rocshmem_long_p(words + threadIdx.x, 1, peer);
    rocshmem_wg_ctx_create(0, &context);
    rocshmem_ctx_putmem_wg(context, words + 64, words, 256, peer);
    rocshmem_wg_ctx_destroy(&context);
    rocshmem_barrier_all_wg();
}

// Only thread 37 is wrong.
__global__ void add(long *good, long *bad, int pe) {
    bool is_wrong = threadIdx.x == 37;
    rocshmem_long_atomic_add(is_wrong ? bad : good, 1, is_wrong ? pe : 0);
}

__global__ void add_in_team(long *word, rocshmem_team_t team) {
    __shared__ rocshmem_ctx_t context;
    rocshmem_wg_team_create_ctx(team, 0, &context);
    rocshmem_ctx_long_atomic_add(context, word, 1, 1);
}

int main(int count_of_words, char **command) {
    std::string mistake = count_of_words > 1 ? command[1] : "";
    rocshmem_init();
    long *words = static_cast<long *>(rocshmem_calloc(128, sizeof(long)));
    rocshmem_team_t alone;
    rocshmem_team_split_strided(ROCSHMEM_TEAM_WORLD, 0, 1, 1, nullptr, 0, &alone);
    if (mistake.empty()) count<<<1, 64>>>(words, 1 - rocshmem_my_pe());
    if (rocshmem_my_pe() == 0) {
        if (mistake == "pe") add<<<1, 64>>>(words, words, -3);
        if (mistake == "address") add<<<1, 64>>>(words, reinterpret_cast<long *>(0x1230), 0);
        if (mistake == "team") add_in_team<<<1, 1>>>(words, alone);
    }
    if (cudaDeviceSynchronize() != cudaSuccess) std::puts("the kernel failed");
    rocshmem_barrier_all();
    rocshmem_finalize();
}
