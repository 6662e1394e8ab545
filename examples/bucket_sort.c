/* Sorts random integers that are spread over the PEs. It needs only OpenSHMEM 1.4.
 *
 *   oshcc -O2 bucket_sort.c -o bucket_sort
 *   oshrun -n 4 ./bucket_sort [KEYS_PER_PE [KEYS_PER_MESSAGE]]
 *
 * Each PE owns one range of keys. A PE gathers its keys into a message for each owner. When one is
 * full, it reserves room in the owner's inbox with an atomic add, and puts the keys there. After a
 * barrier each PE sorts its inbox, and PE 0 has the lowest keys.
 */
#define _POSIX_C_SOURCE 200809L
#include <shmem.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { RANGE_BITS = 12, RANGE = 1 << RANGE_BITS, ROUNDS = 5 };

static int me, npes;
static long keys_per_pe = 1 << 20, keys_per_message = 64, inbox_keys;

/* Symmetric: what has arrived, and how many keys of it are spoken for. */
static uint32_t *inbox;
static long *inbox_used;

static void require(int condition, const char *otherwise) {
    if (condition) return;
    fprintf(stderr, "bucket_sort: PE %d: %s\n", me, otherwise);
    shmem_global_exit(1);
}

static void send(const uint32_t *keys, long count, int owner) {
    const long place = shmem_long_atomic_fetch_add(inbox_used, count, owner);
    require(place + count <= inbox_keys, "an inbox is full");
    shmem_putmem(inbox + place, keys, count * sizeof *keys, owner);
}

static void send_to_owners(const uint32_t *keys) {
    uint32_t *messages = malloc(npes * keys_per_message * sizeof *messages);
    long *lengths = calloc(npes, sizeof *lengths);
    require(messages && lengths, "out of memory");
    for (long i = 0; i < keys_per_pe; i++) {
        const int owner = keys[i] >> RANGE_BITS;
        uint32_t *message = messages + owner * keys_per_message;
        message[lengths[owner]++] = keys[i];
        if (lengths[owner] == keys_per_message) {
            send(message, keys_per_message, owner);
            lengths[owner] = 0;
        }
    }
    for (int owner = 0; owner < npes; owner++) send(messages + owner * keys_per_message, lengths[owner], owner);
    free(messages);
    free(lengths);
    shmem_barrier_all();
}

/* A counting sort. */
static void sort_inbox(void) {
    long counts[RANGE] = {0}, sorted = 0;
    for (long i = 0; i < *inbox_used; i++) counts[inbox[i] % RANGE]++;
    for (uint32_t key = 0; key < RANGE; key++)
        for (long copy = 0; copy < counts[key]; copy++) inbox[sorted++] = me * RANGE + key;
}

static uint64_t scramble(uint64_t value) {
    value = (value + 1) * 0x9e3779b97f4a7c15u;
    return (value ^ value >> 32) * 0xd6e8feb86659fd93u >> 32;
}

/* The same for any order of the same keys. */
static long fingerprint(const uint32_t *keys, long count) {
    long sum = 0;
    for (long i = 0; i < count; i++) sum += scramble(keys[i]) >> 8;
    return sum;
}

/* Every PE's keys are its own and in order, and all PEs together have the keys that they began with. */
static void verify(const uint32_t *keys) {
    static long difference, total, work[SHMEM_REDUCE_MIN_WRKDATA_SIZE + 1], sync[SHMEM_REDUCE_SYNC_SIZE];
    for (long i = 0; i < *inbox_used; i++)
        require(inbox[i] / RANGE == (uint32_t)me && (i == 0 || inbox[i - 1] <= inbox[i]), "keys are out of order");
    difference = fingerprint(inbox, *inbox_used) - fingerprint(keys, keys_per_pe);
    for (int i = 0; i < SHMEM_REDUCE_SYNC_SIZE; i++) sync[i] = SHMEM_SYNC_VALUE;
    shmem_barrier_all();
    shmem_long_sum_to_all(&total, &difference, 1, 0, 0, npes, work, sync);
    require(total == 0, "keys were lost or changed");
}

static double now_ms(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1e3 + t.tv_nsec / 1e6;
}

static long parse_count(const char *text) {
    char *end;
    const long count = strtol(text, &end, 10);
    require(*end == '\0' && count > 0 && count <= 1L << 30, "usage: bucket_sort [KEYS_PER_PE [KEYS_PER_MESSAGE]], each 1 to 2^30");
    return count;
}

int main(int argc, char **argv) {
    shmem_init();
    me = shmem_my_pe();
    npes = shmem_n_pes();
    if (argc > 1) keys_per_pe = parse_count(argv[1]);
    if (argc > 2) keys_per_message = parse_count(argv[2]);

    /* Random keys give each PE about as many as it sends. */
    inbox_keys = keys_per_pe + keys_per_pe / 8 + 1024;
    inbox = shmem_malloc(inbox_keys * sizeof *inbox);
    inbox_used = shmem_malloc(sizeof *inbox_used);
    uint32_t *keys = malloc(keys_per_pe * sizeof *keys);
    require(inbox && inbox_used && keys, "out of memory");

    double best_ms = 0;
    for (long round = 0; round < ROUNDS; round++) {
        for (long i = 0; i < keys_per_pe; i++)
            keys[i] = scramble((round * npes + me) * keys_per_pe + i) * npes >> (32 - RANGE_BITS);
        *inbox_used = 0;
        shmem_barrier_all();

        const double start_ms = now_ms();
        send_to_owners(keys);
        sort_inbox();
        shmem_barrier_all();
        const double elapsed_ms = now_ms() - start_ms;

        verify(keys);
        if (round == 0 || elapsed_ms < best_ms) best_ms = elapsed_ms;
    }
    if (me == 0) printf("sorted %ld keys, %ld to a message, in %.3f ms\n", keys_per_pe * npes, keys_per_message, best_ms);
    free(keys);
    shmem_finalize();
    return 0;
}
