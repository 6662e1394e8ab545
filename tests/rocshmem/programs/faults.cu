// Two PEs. PE 0 runs a kernel that waits, and PE 1 fails it in the way that the argument names.
#include <csignal>
#include <cstdio>
#include <string>
#include <unistd.h>

#include <rocshmem/rocshmem.hpp>

using namespace rocshmem;

__global__ void meet() { rocshmem_barrier_all_wg(); }

__global__ void wait(int *words) { rocshmem_int_wait_until(words, ROCSHMEM_CMP_LE, -7); }

// Never looks at the job, and ends by itself after about 10 s.
__global__ void compute() {
    for (long long start = clock64(); clock64() - start < 15000000000;) {}
}

__global__ void give_up(int *words) {
    const uint64_t brief = 2000000, ample = 10000000000;
    size_t found[2];
    bool missed = rocshmem_int_wait_until_timeout(words, ROCSHMEM_CMP_EQ, 1, brief) == 0 &&
                  rocshmem_int_wait_until_any_timeout(words, 2, nullptr, ROCSHMEM_CMP_LT, 0, brief) == SIZE_MAX &&
                  rocshmem_int_wait_until_some_timeout(words, 2, found, nullptr, ROCSHMEM_CMP_LT, 0, brief) == 0;
    rocshmem_int_p(words + 1, 5, 1 - rocshmem_my_pe());
    bool met = rocshmem_int_wait_until_any_timeout(words, 2, nullptr, ROCSHMEM_CMP_EQ, 5, ample) == 1 &&
               rocshmem_int_wait_until_timeout(words + 1, ROCSHMEM_CMP_EQ, 5, ample) == 1;
    if (!missed || !met) __trap();
}

int main(int, char **argv) {
    std::string how = argv[1];
    rocshmem_init();
    int *words = static_cast<int *>(rocshmem_calloc(2, sizeof(int)));
    bool is_first = rocshmem_my_pe() == 0;
    if (how == "deadlines") {
        give_up<<<1, 1>>>(words);
    } else if (is_first) {
        if (how == "computing") compute<<<1, 1>>>();
        else if (how == "stuck" || how == "killed") wait<<<4, 64>>>(words);
        else meet<<<1, 64>>>();
    } else {
        sleep(1);
        if (how == "killed") std::raise(SIGKILL);
        if (how == "computing") return 3;
        if (how == "leaves") return 0;
        if (how == "stuck") sleep(20);
        if (how == "slow") meet<<<1, 64>>>();
    }
    if (cudaDeviceSynchronize() == cudaSuccess && is_first) std::puts("the kernel passed");
    rocshmem_finalize();
}
