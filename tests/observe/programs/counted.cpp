// Only the calls after the reset are in the dump.
#include <rocshmem/rocshmem.hpp>

using namespace rocshmem;

int main() {
    rocshmem_init();
    long *word = static_cast<long *>(rocshmem_calloc(1, sizeof(long)));
    for (int round = 0; round < 5; round++) rocshmem_long_atomic_add(word, 1, 0);
    rocshmem_reset_stats();
    for (int round = 0; round < 3; round++) rocshmem_long_atomic_add(word, 1, 0);
    rocshmem_dump_stats();
    rocshmem_finalize();
}
