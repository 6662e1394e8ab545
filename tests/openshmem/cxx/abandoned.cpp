// Two processes start by unique ID, with no launcher. One is killed while the other only polls.
#include <csignal>
#include <cstdio>
#include <unistd.h>

#include <rocshmem/rocshmem.hpp>

using namespace rocshmem;

int main() {
    rocshmem_uniqueid_t id;
    rocshmem_init_attr_t attr;
    if (rocshmem_get_uniqueid(&id) != ROCSHMEM_SUCCESS) return 2;
    int rank = fork() == 0;
    alarm(60);
    rocshmem_set_attr_uniqueid_args(rank, 2, &id, &attr);
    if (rocshmem_init_attr(ROCSHMEM_INIT_WITH_UNIQUEID, &attr) != ROCSHMEM_SUCCESS) return 2;
    int *word = static_cast<int *>(rocshmem_calloc(1, sizeof(int)));
    if (rank == 0) std::puts("flushed");
    rocshmem_barrier_all();
    if (rank == 1) sleep(1), std::raise(SIGKILL);
    while (rocshmem_int_g(word, 1) == 0) usleep(1000);
}
