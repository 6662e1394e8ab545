// Long copies in the ways that a copy engine could get wrong. They pass without one too.
#include "check.hpp"

constexpr size_t PART = 40000, SHARED_BYTES = 2048;

// All waves of each block want its engine at once. Each reads what it will get beforehand, so that
// a stale cache would show.
KERNEL waves_compete(Arena arena) {
    const size_t wave = blockIdx.x * (lanes() / warpSize) + lane() / warpSize;
    const size_t start = wave * (PART + 1), own = lane() % warpSize;
    unsigned char *source = arena.a + start, *dest = arena.b + start;
    uint64_t *arrived = arena.words + 2 * wave, *taken = arrived + 1;
    for (uint64_t round = 1; round <= 4; round++) {
        for (size_t index = own; index < PART; index += warpSize) source[index] = pattern(rocshmem_my_pe() + round, start + index);
        rocshmem_putmem_signal_nbi_wave(dest, source, PART, arrived, 1, ROCSHMEM_SIGNAL_ADD, next_pe());
        rocshmem_signal_wait_until(arrived, ROCSHMEM_CMP_EQ, round);
        for (size_t index = own; index < PART; index += warpSize) CHECK(dest[index] == pattern(previous_pe() + round, start + index));
        rocshmem_quiet();

        for (size_t index = own; index < PART; index += warpSize) source[index] = 0;
        for (size_t index = own; index < PART; index += warpSize) CHECK(*static_cast<volatile unsigned char *>(source + index) == 0);
        rocshmem_getmem_wave(source, dest, PART, rocshmem_my_pe());
        for (size_t index = own; index < PART; index += warpSize) CHECK(source[index] == pattern(previous_pe() + round, start + index));
        rocshmem_putmem_signal_wave(dest, source, 0, taken, round, ROCSHMEM_SIGNAL_SET, previous_pe());
        rocshmem_signal_wait_until(taken, ROCSHMEM_CMP_GE, round);
    }
}

// The lanes of one wave want it at once, and then a buffer is in shared memory, which no engine reaches.
KERNEL lanes_compete(Arena arena) {
    __shared__ __attribute__((aligned(16))) unsigned char staged[SHARED_BYTES];
    const size_t start = lane() * (SHARED_BYTES + 1), all = lanes() * (SHARED_BYTES + 1);
    EACH(index, all) arena.a[index] = pattern(rocshmem_my_pe(), index);
    __syncthreads();
    rocshmem_putmem_nbi(arena.b + start, arena.a + start, SHARED_BYTES + 1, next_pe());
    meet();
    EACH(index, all) CHECK(arena.b[index] == pattern(previous_pe(), index));
    meet();
    if (calls()) {
        rocshmem_getmem(staged, arena.a + 16, SHARED_BYTES, next_pe());
        rocshmem_putmem(arena.b, staged, SHARED_BYTES, next_pe());
    }
    meet();
    EACH(index, SHARED_BYTES) CHECK(arena.b[index] == pattern(rocshmem_my_pe(), index + 16));
}

TEST(engines) {
    LAUNCH(waves_compete, 3, 256);
    LAUNCH(lanes_compete, 1, 100);
}
