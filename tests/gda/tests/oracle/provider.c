/* Runs one of rdma-core 65's providers, unmodified, with no NIC and no kernel driver. This program
 * stands in for the kernel's command channel, which is descriptor -1, and prints what the provider
 * writes. Link it with -rdynamic.
 *
 * usage: provider mlx5|bnxt_re|ionic LIBRARY < SCRIPT
 *
 * A script's numbers are hexadecimal. Its commands are:
 *   queue PSN         makes a new queue pair, and prints its sizes
 *   work KIND BYTES REMOTE RKEY LOCAL LKEY A B C D
 *                     adds a request; A to D are inline data, or the operands
 *   post              posts those added, the last with a completion, and prints the words written
 *   complete INDEX WORD...
 *                     stores a completion, polls, and prints what the provider makes of it
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <inttypes.h>
#include <rdma/mlx5-abi.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define REQUIRE(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "%s: %s\n", #condition, strerror(errno)), exit(1)))

enum { NO_KERNEL = -1, QUEUE_NUMBER = 0x12345, COMPLETION_NUMBER = 0x6789, MOST_REQUESTS = 2 };
enum { IONIC_SEND_BELL = 3, IONIC_COMPLETION_BELL = 5 };
static enum { MLX5, BNXT, IONIC } vendor;

/* The starts of libibverbs' private structures. They may change with each release. */
struct driver {
    const char *name;
    uint32_t least_abi, most_abi;
    void *unused[5];
    struct device *(*allocate)(void *sysfs);
};
static struct device {
    struct ibv_device public;
    const struct driver *driver;
    int references;
    void *links[2], *sysfs;
} *device;
static const struct driver *driver;
static const char *driver_name;

void verbs_register_driver_65(const struct driver *found) {
    if (!strcmp(found->name, driver_name)) driver = found;
}

/* The vendors' parts of commands, where Debian's kernel headers are too old to have them. */
struct bnxt_context {
    uint32_t device, queues, page_bytes, completion_bytes, most_completions, unused;
    uint64_t abilities;
    uint32_t chip[2], has_variable_entries;
};
enum { BNXT_KNOWS_CHIP = 1, BNXT_KNOWS_MODE = 2, BNXT_ANY_LENGTH = 0x10, BNXT_MSN_TABLE = 0x40 };
struct bnxt_queue {
    uint64_t send, receive, handle, mask;
    uint32_t slots;
};
struct ionic_context {
    uint32_t unused, page_shift;
    uint64_t doorbell_offset;
    uint16_t version;
    uint8_t opcodes[2], bells[4], stride_shift, most_buffers, engines;
};
struct ionic_ring {
    uint64_t address;
    uint32_t bytes;
    uint16_t mask;
};

static struct {
    uint64_t *words;
    size_t count;
} pages[64];
static size_t page_count;

static struct {
    uint64_t *send, *completions, handle;
    uint32_t *record, *completion_record;
    size_t send_bytes, msn_entries, completion_entries;
    struct ibv_cq *cq;
    struct ibv_qp *qp;
} queue;

int ioctl(int descriptor, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if (descriptor != NO_KERNEL) return (int)syscall(SYS_ioctl, descriptor, request, argument);
    /* The library then falls back on write. */
    errno = ENOTTY;
    return -1;
}

void *mmap(void *at, size_t bytes, int protection, int flags, int descriptor, off_t offset) {
    if (descriptor != NO_KERNEL || flags & MAP_ANONYMOUS)
        return (void *)syscall(SYS_mmap, at, bytes, protection, flags, descriptor, offset);
    REQUIRE(page_count < sizeof pages / sizeof *pages);
    pages[page_count].count = bytes / 8;
    return pages[page_count++].words =
               mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void answer_context(void *answer) {
    static const struct mlx5_ib_alloc_ucontext_resp mlx5 = {
        .qp_tab_size = 1 << 18, .bf_reg_size = 512, .tot_bfregs = 16, .cache_line_size = 64,
        .max_sq_desc_sz = 512, .max_rq_desc_sz = 512, .max_send_wqebb = 32768, .max_recv_wr = 32768,
        .num_ports = 1, .log_uar_size = 12, .num_uars_per_page = 1};
    static const struct bnxt_context bnxt = {
        .queues = 1024, .page_bytes = 4096, .completion_bytes = 32, .most_completions = 65535,
        .abilities = BNXT_KNOWS_CHIP | BNXT_KNOWS_MODE | BNXT_ANY_LENGTH | BNXT_MSN_TABLE,
        .chip = {0x1760}, .has_variable_entries = 1};
    static const struct ionic_context ionic = {
        .page_shift = 12, .version = 2, .opcodes = {16},
        .bells = {IONIC_SEND_BELL, 4, IONIC_COMPLETION_BELL}, .stride_shift = 9, .engines = 1};
    if (vendor == MLX5) memcpy(answer, &mlx5, sizeof mlx5);
    if (vendor == BNXT) memcpy(answer, &bnxt, sizeof bnxt);
    if (vendor == IONIC) memcpy(answer, &ionic, sizeof ionic);
    device->sysfs = calloc(1, 4096);
}

static void answer_completion_queue(const void *request, uint32_t entries, uint32_t *answer) {
    queue.completions = *(uint64_t *const *)request;
    queue.completion_entries = vendor == IONIC ? ((const struct ionic_ring *)request)->mask + 1u : entries + 1;
    if (vendor == MLX5) queue.completion_record = (void *)((const struct mlx5_ib_create_cq *)request)->db_addr;
    answer[0] = COMPLETION_NUMBER;
    /* bnxt's first phase, and ionic's engines. */
    if (vendor != MLX5) answer[2] = 1;
}

static void answer_queue_pair(const void *request, uint32_t *answer) {
    const struct mlx5_ib_create_qp *mlx5 = request;
    const struct bnxt_queue *bnxt = request;
    queue.send = *(uint64_t *const *)request;
    if (vendor == MLX5) {
        queue.send_bytes = 64 * (size_t)mlx5->sq_wqe_count;
        queue.record = (uint32_t *)mlx5->db_addr + 1;
    } else if (vendor == BNXT) {
        queue.send_bytes = 16 * (size_t)bnxt->slots;
        queue.handle = bnxt->handle;
        for (queue.msn_entries = 1; 2 * queue.msn_entries < bnxt->slots;) queue.msn_entries *= 2;
    } else {
        queue.send_bytes = ((const struct ionic_ring *)request)->bytes;
    }
    /* mlx5's is the number of a doorbell register. */
    answer[0] = vendor == MLX5 ? 1 : QUEUE_NUMBER;
}

ssize_t write(int descriptor, const void *command, size_t bytes) {
    if (descriptor != NO_KERNEL) return syscall(SYS_write, descriptor, command, bytes);
    const struct ib_uverbs_cmd_hdr *header = command;
    const int is_extended = header->command >> 31;
    const char *in = (const char *)(header + 1) + (is_extended ? sizeof(struct ib_uverbs_ex_cmd_hdr) : 0);
    char *out = *(char *const *)(header + 1);
    if (!is_extended && header->out_words) memset(out, 0, 4 * (size_t)header->out_words);
#define VENDOR_IN(type) (in + (is_extended ? 8 * (size_t)header->in_words : sizeof(type)))
#define VENDOR_OUT(type) (void *)(out + (is_extended ? 8 * (size_t)header->out_words : sizeof(type)))
    switch (header->command & 0xff) {
    case IB_USER_VERBS_CMD_GET_CONTEXT:
        *(struct ib_uverbs_get_context_resp *)out = (struct ib_uverbs_get_context_resp){dup(2), 1};
        answer_context(VENDOR_OUT(struct ib_uverbs_get_context_resp));
        break;
    case IB_USER_VERBS_CMD_QUERY_DEVICE:
        *(struct ib_uverbs_query_device_resp *)out = (struct ib_uverbs_query_device_resp){
            .max_qp = 1024, .max_qp_wr = 4096, .max_sge = 6, .max_cq = 1024, .max_cqe = 65535,
            .atomic_cap = IBV_ATOMIC_HCA, .phys_port_cnt = 1, .max_qp_rd_atom = 16};
        if (is_extended) ((struct ib_uverbs_ex_query_device_resp *)out)->response_length = 8u * header->out_words;
        break;
    case IB_USER_VERBS_CMD_QUERY_PORT:
        ((struct ib_uverbs_query_port_resp *)out)->link_layer = IBV_LINK_LAYER_ETHERNET;
        break;
    case IB_USER_VERBS_CMD_CREATE_CQ: {
        const uint32_t entries = is_extended ? ((const struct ib_uverbs_ex_create_cq *)in)->cqe
                                             : ((const struct ib_uverbs_create_cq *)in)->cqe;
        ((struct ib_uverbs_create_cq_resp *)out)->cqe = entries;
        answer_completion_queue(VENDOR_IN(struct ib_uverbs_create_cq), entries,
                                VENDOR_OUT(struct ib_uverbs_create_cq_resp));
        break;
    }
    case IB_USER_VERBS_CMD_CREATE_QP: {
        struct ib_uverbs_create_qp_resp *answer = (void *)out;
        answer->qpn = QUEUE_NUMBER;
        if (is_extended) memcpy(&answer->max_send_wr, &((const struct ib_uverbs_ex_create_qp *)in)->max_send_wr, 20);
        /* With no device listed, the library speaks version 3, whose answer is one word. */
        answer_queue_pair(VENDOR_IN(struct ib_uverbs_create_qp), VENDOR_OUT(uint64_t));
        break;
    }
    case IB_USER_VERBS_CMD_ALLOC_PD:
    case IB_USER_VERBS_CMD_MODIFY_QP:
        break;
    default:
        errno = EOPNOTSUPP;
        return -1;
    }
    return (ssize_t)bytes;
}

static uint64_t number(void) {
    uint64_t value = 0;
    REQUIRE(scanf("%" SCNx64, &value) == 1);
    return value;
}

static uint64_t take(uint64_t *word) {
    const uint64_t value = *word;
    *word = 0;
    return value;
}

/* The first word that was written to a register since the last call. */
static uint64_t take_doorbell(void) {
    uint64_t first = 0;
    for (size_t page = 0; page < page_count; page++)
        for (size_t index = 0; index < pages[page].count; index++)
            if (pages[page].words[index]) {
                const uint64_t value = take(&pages[page].words[index]);
                first = first ? first : value;
            }
    return first;
}

/* Ends a line with what the provider has told the NIC of completions, or zero. */
static void print_acknowledgement(void) {
    printf(" | %" PRIx64 "\n", vendor == MLX5    ? *queue.completion_record
                               : vendor == IONIC ? take(&pages[0].words[IONIC_COMPLETION_BELL])
                                                 : take_doorbell());
}

static void make_queue(struct ibv_pd *domain) {
    static const struct ibv_qp_cap sizes[] = {
        [MLX5] = {16, 0, 1, 0, 28}, [BNXT] = {250, 1, 1, 1, 16}, [IONIC] = {16, 1, 1, 1, 32}};
    REQUIRE(queue.cq = ibv_create_cq(domain->context, 20, NULL, NULL, 0));
    struct ibv_qp_init_attr shape = {.send_cq = queue.cq, .recv_cq = queue.cq, .cap = sizes[vendor], .qp_type = IBV_QPT_RC};
    REQUIRE(queue.qp = ibv_create_qp(domain, &shape));
    struct ibv_qp_attr path = {.path_mtu = IBV_MTU_1024, .port_num = 1, .sq_psn = (uint32_t)number()};
    const int news[] = {[IBV_QPS_INIT] = IBV_QP_PORT, [IBV_QPS_RTR] = IBV_QP_PATH_MTU, [IBV_QPS_RTS] = IBV_QP_SQ_PSN};
    for (path.qp_state = IBV_QPS_INIT; path.qp_state <= IBV_QPS_RTS; path.qp_state++)
        REQUIRE(!ibv_modify_qp(queue.qp, &path, IBV_QP_STATE | news[path.qp_state]));
    printf("%zx %zx %zx | 0\n", queue.send_bytes, queue.completion_entries, queue.msn_entries);
}

struct request {
    struct ibv_send_wr verb;
    struct ibv_sge buffer;
    uint64_t data[4];
};

static void read_request(struct request *request, uint64_t id) {
    enum { WRITE, INLINE, READ, ADD, COMPARE_SWAP };
    static const enum ibv_wr_opcode opcodes[] = {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
                                                 IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_CMP_AND_SWP};
    const uint64_t kind = number(), bytes = number(), remote = number(), rkey = number();
    const uint64_t local = number(), lkey = number();
    REQUIRE(kind <= COMPARE_SWAP);
    for (int word = 0; word < 4; word++) request->data[word] = number();
    request->buffer = (struct ibv_sge){kind == INLINE ? (uintptr_t)request->data : local, (uint32_t)bytes, (uint32_t)lkey};
    struct ibv_send_wr *verb = &request->verb;
    *verb = (struct ibv_send_wr){.wr_id = id, .sg_list = &request->buffer, .num_sge = 1, .opcode = opcodes[kind],
                                 .send_flags = kind == INLINE ? IBV_SEND_INLINE : 0};
    if (kind < ADD)
        verb->wr.rdma = (typeof(verb->wr.rdma)){remote, (uint32_t)rkey};
    else
        verb->wr.atomic = (typeof(verb->wr.atomic)){remote, request->data[0], request->data[1], (uint32_t)rkey};
}

static void post(struct request *requests, size_t count) {
    struct ibv_send_wr *refused = NULL;
    for (size_t index = 1; index < count; index++) requests[index - 1].verb.next = &requests[index].verb;
    requests[count - 1].verb.send_flags |= IBV_SEND_SIGNALED;
    REQUIRE(!(errno = ibv_post_send(queue.qp, &requests->verb, &refused)));
    /* Zeroing the ring again shows each entry by itself. The MSN table follows the ring. */
    for (size_t index = 0; index < queue.send_bytes / 8 + queue.msn_entries; index++)
        if (queue.send[index]) printf("%zx:%" PRIx64 " ", 8 * index, take(&queue.send[index]));
    printf("record %x doorbell %" PRIx64, queue.record ? *queue.record : 0,
           vendor == IONIC ? take(&pages[0].words[IONIC_SEND_BELL]) : take_doorbell());
    print_acknowledgement();
}

static void complete(void) {
    const size_t words = vendor == MLX5 ? 8 : 4;
    uint64_t *completion = queue.completions + words * number();
    struct ibv_wc found;
    REQUIRE(ibv_poll_cq(queue.cq, 1, &found) == 0);
    for (size_t word = 0; word < words; word++) completion[word] = number();
    if (vendor == BNXT) completion[0] = queue.handle;
    REQUIRE(ibv_poll_cq(queue.cq, 1, &found) == 1);
    if (found.status == IBV_WC_SUCCESS) {
        printf("complete %" PRIx64, found.wr_id + 1);
        print_acknowledgement();
    } else {
        printf("failed %x | 0\n", found.status);
        take_doorbell();
    }
}

int main(int count, char **arguments) {
    REQUIRE(count == 3);
    driver_name = arguments[1];
    vendor = !strcmp(driver_name, "mlx5") ? MLX5 : !strcmp(driver_name, "ionic") ? IONIC : BNXT;
    REQUIRE(dlopen(arguments[2], RTLD_NOW) && driver);
    /* Providers only read the version from this record, wherever it has that. */
    static uint32_t sysfs[1024];
    for (size_t index = 0; index < sizeof sysfs / sizeof *sysfs; index++) sysfs[index] = driver->most_abi;
    REQUIRE(device = driver->allocate(sysfs));
    device->driver = driver;
    device->references = 1;
    struct ibv_context *context = ibv_open_device(&device->public);
    struct ibv_pd *domain = context ? ibv_alloc_pd(context) : NULL;
    REQUIRE(domain);

    struct request requests[MOST_REQUESTS];
    size_t waiting = 0, posted = 0;
    for (char command[16]; scanf("%15s", command) == 1;) {
        if (!strcmp(command, "queue")) {
            make_queue(domain);
            posted = 0;
        } else if (!strcmp(command, "work")) {
            REQUIRE(waiting < MOST_REQUESTS);
            read_request(&requests[waiting++], posted++);
        } else if (!strcmp(command, "post")) {
            REQUIRE(waiting > 0);
            post(requests, waiting);
            waiting = 0;
        } else {
            REQUIRE(!strcmp(command, "complete"));
            complete();
        }
    }
    return 0;
}
