/* Times OpenSHMEM calls at any size, and verifies them. Prints "CASE BYTES B TIME ns".
 *
 *   oshcc -O2 -pthread sweep.c -o sweep
 *   oshrun -n 2 ./sweep put:4097 unaligned-get:65536 pair-allreduce:8 max-double:1048576
 *
 * The cases are those of `oxshmem bench`, and OPERATOR-TYPE for each reduction. A prefix changes
 * one: "unaligned-" starts the destination one element on, "pair-" runs it in teams of two PEs, and
 * "threads-" has two threads of PE 0 make the calls at once.
 */
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#ifdef ROCSHMEM_HOST
#include "rocshmem_host.hpp"
#else
#include <shmem.h>
#endif

#ifndef HAVE_TEAMS /* -DHAVE_TEAMS=0 times active sets on any library */
#define HAVE_TEAMS (SHMEM_MAJOR_VERSION * 100 + SHMEM_MINOR_VERSION >= 105)
#endif
enum { BATCHES = 5, SLOW_BATCHES = 3, SLOTS = 1024, PAGE = 4096, THREADS = 2 };
static const double BATCH_NS = 1e6, SLOW_NS = 20e6;

/* One thread's calls. The members of the team are `first` to `first + size - 1`. */
typedef struct {
    char *dest, *source;
    size_t bytes;
    long iterations;
    int first, size;
} batch;

static int me, npes, peer;

static void require(int condition, const char *what, const char *name) {
    if (condition) return;
    fprintf(stderr, "sweep: PE %d: %s: %s\n", me, name, what);
    shmem_global_exit(1);
}

static double now_ns(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1e9 + t.tv_nsec;
}

/* ---- The collectives, on teams or else on active sets, which move 4 bytes at a time ---- */

#if HAVE_TEAMS
static shmem_team_t pair;
#define TEAM (b.size == npes ? SHMEM_TEAM_WORLD : pair)
#define BARRIER() (b.size == npes ? shmem_barrier_all() : (shmem_quiet(), (void)shmem_team_sync(pair)))
#define BROADCAST(root) shmem_broadcastmem(TEAM, b.dest, b.dest, b.bytes, root)
#define DEAL(name) shmem_##name##mem(TEAM, b.dest, b.source, b.bytes)
#define REDUCE(T, name) shmem_##name##_reduce(TEAM, (T *)b.dest, (T *)b.source, b.bytes / sizeof(T))
#else
static char *work;
static long *sync_arrays;
/* Collectives in a row must not share a pSync. */
#define SET b.first, 0, b.size
#define SYNC (sync_arrays + i % (2 * b.size) * SHMEM_SYNC_SIZE)
#define BARRIER() (b.size == npes ? shmem_barrier_all() : shmem_barrier(SET, SYNC))
#define BROADCAST(root) shmem_broadcast32(b.dest, b.dest, (b.bytes + 3) / 4, root, SET, SYNC)
#define DEAL(name) shmem_##name##32(b.dest, b.source, b.bytes / 4, SET, SYNC)
#define REDUCE(T, name) \
    shmem_##name##_to_all((T *)b.dest, (T *)b.source, b.bytes / sizeof(T), SET, (T *)work, SYNC)
#endif

/* ---- Cases ---- */

#define RUN(name, calls) \
    static void run_##name(batch b) { \
        for (long i = 0; i < b.iterations; i++) calls; \
    }

RUN(p, shmem_long_p((long *)b.dest + i % SLOTS, i, peer))
RUN(p_quiet, (shmem_long_p((long *)b.dest, i, peer), shmem_quiet()))
RUN(fetch_add, shmem_long_atomic_fetch_add((long *)b.dest, 1, peer))
RUN(put, (shmem_putmem(b.dest, b.source, b.bytes, peer), shmem_quiet()))
RUN(get, shmem_getmem(b.dest, b.source, b.bytes, peer))
RUN(barrier, BARRIER())
/* The root rotates so that it cannot run ahead. */
RUN(broadcast, BROADCAST((int)(i % b.size)))

static char pattern(int pe, size_t index) { return (char)(1 + (index + (index >> 9) + 37 * pe) % 128); }

static void fill(char *buffer, size_t bytes) {
    for (size_t i = 0; i < bytes; i++) buffer[i] = pattern(me, i);
}

static int holds(const char *buffer, size_t bytes, int pe, size_t start) {
    int differs = 0;
    for (size_t i = 0; i < bytes; i++) differs |= buffer[i] ^ pattern(pe, start + i);
    return !differs;
}

static void fill_source(batch b) { fill(b.source, b.bytes); }
static void fill_dest(batch b) { fill(b.dest, b.bytes); }

/* Each gets the last batch, and the iterations of all. */
static int check_p(batch b, long total) {
    (void)total;
    return me != peer || ((long *)b.dest)[(b.iterations - 1) % SLOTS] == b.iterations - 1;
}
static int check_p_quiet(batch b, long total) { return (void)total, me != peer || *(long *)b.dest == b.iterations - 1; }
static int check_count(batch b, long total) { return me != peer || *(long *)b.dest == total; }
static int check_put(batch b, long total) { return (void)total, me != peer || holds(b.dest, b.bytes, 0, 0); }
static int check_get(batch b, long total) { return (void)total, me != 0 || holds(b.dest, b.bytes, peer, 0); }
static int check_broadcast(batch b, long total) { return (void)total, holds(b.dest, b.bytes, b.first, 0); }

#ifndef LACKS_FCOLLECT_AND_ALLTOALL
RUN(fcollect, DEAL(fcollect))
RUN(alltoall, DEAL(alltoall))

static void fill_blocks(batch b) { fill(b.source, b.bytes * b.size); }
static int holds_blocks(batch b, size_t start) {
    int right = 1;
    for (int rank = 0; rank < b.size; rank++) right &= holds(b.dest + rank * b.bytes, b.bytes, b.first + rank, start);
    return right;
}
static int check_fcollect(batch b, long total) { return (void)total, holds_blocks(b, 0); }
static int check_alltoall(batch b, long total) { return (void)total, holds_blocks(b, (me - b.first) * b.bytes); }
#endif

/* Ones and twos, so that every type has the exact result. */
static long number(int pe, size_t index) { return 1 + (index >> pe % 4 & 1); }
static long sum(long a, long b) { return a + b; }
static long prod(long a, long b) { return a * b; }
static long max(long a, long b) { return a > b ? a : b; }

#define REDUCTION(name, T, op) \
    RUN(op##_##name, REDUCE(T, name##_##op)) \
    static void fill_##op##_##name(batch b) { \
        for (size_t i = 0; i < b.bytes / sizeof(T); i++) ((T *)b.source)[i] = (T)number(me, i); \
    } \
    static int check_##op##_##name(batch b, long total) { \
        T wanted[16]; \
        for (size_t i = 0; i < 16; i++) { \
            long result = number(b.first, i); \
            for (int rank = 1; rank < b.size; rank++) result = op(result, number(b.first + rank, i)); \
            wanted[i] = (T)result; \
        } \
        int right = total > 0; \
        for (size_t i = 0; i < b.bytes / sizeof(T); i++) right &= ((T *)b.dest)[i] == wanted[i % 16]; \
        return right; \
    }

#define ORDERED(X, name, T) X(name, T, sum) X(name, T, prod) X(name, T, max)
#define UNORDERED(X, name, T) X(name, T, sum) X(name, T, prod)
#ifndef OTHER_REDUCTIONS
#define OTHER_REDUCTIONS(X) \
    ORDERED(X, longdouble, long double) UNORDERED(X, complexf, float _Complex) UNORDERED(X, complexd, double _Complex)
#endif
#if HAVE_TEAMS
#define BYTE_REDUCTIONS(X) ORDERED(X, uchar, unsigned char)
#else
#define BYTE_REDUCTIONS(X)
#endif
#define REDUCTIONS(X) \
    BYTE_REDUCTIONS(X) ORDERED(X, short, short) ORDERED(X, int, int) ORDERED(X, long, long) \
    ORDERED(X, float, float) ORDERED(X, double, double) OTHER_REDUCTIONS(X)
REDUCTIONS(REDUCTION)

typedef struct {
    const char *name;
    int is_collective;
    size_t element_bytes;
    void (*prepare)(batch), (*run)(batch);
    int (*check)(batch, long);
} bench_case;

#define REDUCTION_CASE(name, T, op) {#op "-" #name, 1, sizeof(T), fill_##op##_##name, run_##op##_##name, check_##op##_##name},
static const bench_case cases[] = {
    {"p", 0, 8, fill_source, run_p, check_p},
    {"p-quiet", 0, 8, fill_source, run_p_quiet, check_p_quiet},
    {"fetch-add", 0, 8, fill_source, run_fetch_add, check_count},
    {"put", 0, 1, fill_source, run_put, check_put},
    {"get", 0, 1, fill_source, run_get, check_get},
    {"barrier", 1, 1, fill_source, run_barrier, NULL},
    {"broadcast", 1, 4, fill_dest, run_broadcast, check_broadcast},
#ifndef LACKS_FCOLLECT_AND_ALLTOALL
    {"fcollect", 1, 4, fill_source, run_fcollect, check_fcollect},
    {"alltoall", 1, 4, fill_blocks, run_alltoall, check_alltoall},
#endif
    {"allreduce", 1, 4, fill_sum_float, run_sum_float, check_sum_float},
    REDUCTIONS(REDUCTION_CASE)
};

/* ---- Harness ---- */

typedef struct {
    const char *name;
    const bench_case *of;
    size_t bytes;
    int is_unaligned, in_pairs, threads;
} request;

static int strip(const char **name, const char *prefix) {
    int has_it = strncmp(*name, prefix, strlen(prefix)) == 0;
    *name += has_it ? strlen(prefix) : 0;
    return has_it;
}

static request parse(char *argument) {
    char *colon = strchr(argument, ':');
    request r = {argument, NULL, colon ? strtoul(colon + 1, NULL, 10) : 0, 0, 0, 0};
    if (colon) *colon = '\0';
    const char *name = argument;
    r.is_unaligned = strip(&name, "unaligned-");
    r.in_pairs = strip(&name, "pair-");
    r.threads = strip(&name, "threads-") ? THREADS : 1;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        if (strcmp(cases[i].name, name) == 0) r.of = &cases[i];
    return r;
}

/* What each thread needs of each buffer. */
static size_t room(request r) {
    size_t blocks = strstr(r.name, "fcollect") || strstr(r.name, "alltoall") ? npes : 1;
    return (r.bytes * blocks / PAGE + 1) * PAGE + SLOTS * sizeof(long);
}

static void (*helpers_case)(batch);
static void *help(void *b) { return helpers_case(*(batch *)b), (void *)NULL; }

static long *agreed;
static long value_of_pe0(long value) {
    for (int pe = 0; me == 0 && pe < npes; pe++) shmem_long_p(agreed, value, pe);
    shmem_barrier_all();
    value = *agreed;
    shmem_barrier_all();
    return value;
}

/* From a barrier to a barrier. */
static double time_batch(request r, batch *batches, long iterations) {
    for (int t = 0; t < r.threads; t++) batches[t].iterations = iterations;
    pthread_t helper;
    const int is_helped = me == 0 && r.threads > 1;
    helpers_case = r.of->run;
    shmem_barrier_all();
    const double start = now_ns();
    if (is_helped) require(pthread_create(&helper, NULL, help, &batches[1]) == 0, "no thread", r.name);
    if (me == 0 || r.of->is_collective) r.of->run(batches[0]);
    if (is_helped) pthread_join(helper, NULL);
    shmem_barrier_all();
    return now_ns() - start;
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void measure(request r, char *dest, char *source) {
    const size_t shift = r.is_unaligned ? r.of->element_bytes : 0;
    batch batches[THREADS];
    memset(dest, 0, room(r) * r.threads);
    for (int t = 0; t < r.threads; t++) {
        const batch b = {dest + t * room(r) + shift, source + t * room(r), r.bytes, 0,
                         r.in_pairs ? me - me % 2 : 0, r.in_pairs ? 2 : npes};
        r.of->prepare(batches[t] = b);
    }
    /* Starting a thread takes a good part of a millisecond. */
    const double wanted_ns = r.threads > 1 ? 10 * BATCH_NS : BATCH_NS;
    double samples[BATCHES];
    long total = 1;
    int count = 0;
    time_batch(r, batches, total);
    for (long n = 1; n > 0; n = value_of_pe0(n)) {
        const double elapsed = time_batch(r, batches, n);
        total += n;
        if (elapsed < wanted_ns / 2) {
            n *= elapsed < wanted_ns / 16 ? 16 : (long)(wanted_ns / elapsed);
            count = 0;
        } else if (me == 0) {
            samples[count++] = elapsed / n;
            if (count == BATCHES || (count >= SLOW_BATCHES && elapsed > SLOW_NS)) n = 0;
        }
    }
    for (int t = 0; t < r.threads && r.of->check; t++) require(r.of->check(batches[t], total), "wrong data", r.name);
    shmem_barrier_all();
    if (me != 0) return;
    qsort(samples, count, sizeof *samples, compare);
    printf("%-24s%10zu B%15.2f ns\n", r.name, r.bytes, samples[count / 2]);
    fflush(stdout);
}

static char *allocate(size_t bytes) {
    void *block = shmem_align(PAGE, bytes);
    require(block != NULL, "the symmetric heap is too small", "start-up");
    return (char *)block;
}

int main(int argc, char **argv) {
    int has_threads = 0, provided = SHMEM_THREAD_MULTIPLE;
    for (int i = 1; i < argc; i++) has_threads |= strstr(argv[i], "threads-") != NULL;
    if (has_threads) shmem_init_thread(SHMEM_THREAD_MULTIPLE, &provided);
    else shmem_init();
    me = shmem_my_pe(), npes = shmem_n_pes(), peer = 1 % npes;
    require(argc > 1, "usage: sweep CASE:BYTES...", "start-up");
    require(provided == SHMEM_THREAD_MULTIPLE, "the library has no threads", "start-up");

    request *requests = (request *)calloc(argc, sizeof *requests);
    size_t most = 0;
    for (int i = 1; i < argc; i++) {
        const request r = requests[i] = parse(argv[i]);
        require(r.of != NULL, "there is no such case", r.name);
        require(!r.in_pairs || npes % 2 == 0, "it needs an even number of PEs", r.name);
        require(r.threads == 1 || !r.of->is_collective, "threads run no collectives", r.name);
        if (room(r) * r.threads > most) most = room(r) * r.threads;
    }
    char *dest = allocate(most), *source = allocate(most);
    agreed = (long *)allocate(sizeof *agreed);
#if HAVE_TEAMS
    shmem_team_t column;
    shmem_team_split_2d(SHMEM_TEAM_WORLD, 2, NULL, 0, &pair, NULL, 0, &column);
#else
    work = allocate(most / 2 + PAGE);
    sync_arrays = (long *)allocate(2 * npes * SHMEM_SYNC_SIZE * sizeof(long));
    for (int i = 0; i < 2 * npes * SHMEM_SYNC_SIZE; i++) sync_arrays[i] = SHMEM_SYNC_VALUE;
#endif
    for (int i = 1; i < argc; i++) measure(requests[i], dest, source);
    free(requests);
    shmem_finalize();
    return 0;
}
