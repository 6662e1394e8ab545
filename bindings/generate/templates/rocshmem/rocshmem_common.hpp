// rocSHMEM's types and constants.
#ifndef OXSHMEM_ROCSHMEM_COMMON_HPP
#define OXSHMEM_ROCSHMEM_COMMON_HPP

#include <stddef.h>
#include <stdint.h>

#include "rocshmem_config.h"

#if defined(__HIP__) || defined(__CUDACC__)
#define OXSHMEM_HAS_KERNELS
#define OXSHMEM_DEVICE __attribute__((device))
#define OXSHMEM_ANYWHERE __attribute__((host)) __attribute__((device))
#else
#define OXSHMEM_ANYWHERE
#endif

#if defined(__HIP_DEVICE_COMPILE__) || defined(__CUDA_ARCH__)
#define OXSHMEM_DEVICE_PASS
#define OXSHMEM_INLINE inline __attribute__((always_inline))
#else
#define OXSHMEM_INLINE inline
#endif

// The predefined handles are constants, the same on the host and in kernels.
#if defined(__CUDA_ARCH__) && !defined(__HIP__)
#define OXSHMEM_PREDEFINED [[maybe_unused]] static OXSHMEM_DEVICE const
#else
#define OXSHMEM_PREDEFINED [[maybe_unused]] static const
#endif

#ifdef USE_FUNC_CALL
#define ATTR_NO_INLINE __attribute__((noinline))
#else
#define ATTR_NO_INLINE
#endif

#define ROCSHMEM_MAJOR_VERSION 1
#define ROCSHMEM_MINOR_VERSION 6
#define ROCSHMEM_MAX_NAME_LEN 64
#define ROCSHMEM_UNIQUE_ID_BYTES 128

// The vendors' headers define these, and only programs that use them pay for that.
struct __half;
#ifdef __HIP__
typedef struct __hip_bfloat16 oxshmem_bfloat16_t;
#else
typedef struct __nv_bfloat16 oxshmem_bfloat16_t;
#endif

namespace rocshmem {

constexpr char VERSION[] = ROCSHMEM_VERSION;

enum ROCSHMEM_STATUS { ROCSHMEM_SUCCESS, ROCSHMEM_ERROR };

enum ROCSHMEM_OP {
    ROCSHMEM_SUM,
    ROCSHMEM_MAX,
    ROCSHMEM_MIN,
    ROCSHMEM_PROD,
    ROCSHMEM_AND,
    ROCSHMEM_OR,
    ROCSHMEM_XOR,
    ROCSHMEM_REPLACE
};

enum ROCSHMEM_SIGNAL_OPS { ROCSHMEM_SIGNAL_SET, ROCSHMEM_SIGNAL_ADD };

enum rocshmem_cmps {
    ROCSHMEM_CMP_EQ,
    ROCSHMEM_CMP_NE,
    ROCSHMEM_CMP_GT,
    ROCSHMEM_CMP_GE,
    ROCSHMEM_CMP_LT,
    ROCSHMEM_CMP_LE
};

enum rocshmem_thread_ops {
    ROCSHMEM_THREAD_SINGLE,
    ROCSHMEM_THREAD_FUNNELED,
    ROCSHMEM_THREAD_WG_FUNNELED,
    ROCSHMEM_THREAD_SERIALIZED,
    ROCSHMEM_THREAD_MULTIPLE
};

enum rocshmem_team_configs { ROCSHMEM_TEAM_DEFAULT_CONFIGS, ROCSHMEM_TEAM_NUM_CONTEXTS };

enum ROCSHMEM_TILE_ELEMENT_TYPE {
    ROCSHMEM_TILE_ELEMENT_UNKNOWN,
    ROCSHMEM_TILE_ELEMENT_INT8,
    ROCSHMEM_TILE_ELEMENT_UINT8,
    ROCSHMEM_TILE_ELEMENT_INT16,
    ROCSHMEM_TILE_ELEMENT_UINT16,
    ROCSHMEM_TILE_ELEMENT_INT32,
    ROCSHMEM_TILE_ELEMENT_UINT32,
    ROCSHMEM_TILE_ELEMENT_INT64,
    ROCSHMEM_TILE_ELEMENT_UINT64,
    ROCSHMEM_TILE_ELEMENT_FLOAT,
    ROCSHMEM_TILE_ELEMENT_DOUBLE,
    ROCSHMEM_TILE_ELEMENT_SHORT,
    ROCSHMEM_TILE_ELEMENT_USHORT,
    ROCSHMEM_TILE_ELEMENT_INT,
    ROCSHMEM_TILE_ELEMENT_UINT,
    ROCSHMEM_TILE_ELEMENT_LONG,
    ROCSHMEM_TILE_ELEMENT_ULONG,
    ROCSHMEM_TILE_ELEMENT_LONGLONG,
    ROCSHMEM_TILE_ELEMENT_ULONGLONG,
    ROCSHMEM_TILE_ELEMENT_HALF,
    ROCSHMEM_TILE_ELEMENT_BFLOAT16
};
constexpr uint64_t ROCSHMEM_TILE_ELEMENT_TYPE_SHIFT = 56;
constexpr uint64_t ROCSHMEM_TILE_ELEMENT_TYPE_MASK = 0xffULL << ROCSHMEM_TILE_ELEMENT_TYPE_SHIFT;

enum class BackendType { GDA_BACKEND, RO_BACKEND, IPC_BACKEND };

constexpr size_t ROCSHMEM_BARRIER_SYNC_SIZE = 256;
constexpr size_t ROCSHMEM_BCAST_SYNC_SIZE = 256;
constexpr size_t ROCSHMEM_REDUCE_SYNC_SIZE = 256;
constexpr size_t ROCSHMEM_ALLTOALL_SYNC_SIZE = 513;
constexpr size_t ROCSHMEM_FCOLLECT_SYNC_SIZE = 513;
constexpr size_t ROCSHMEM_REDUCE_MIN_WRKDATA_SIZE = 1024;
constexpr size_t ROCSHMEM_SYNC_VALUE = 0;

constexpr int ROCSHMEM_CTX_ZERO = 0;
constexpr int ROCSHMEM_CTX_NOSTORE = 1;
constexpr int ROCSHMEM_CTX_SERIALIZED = 2;
constexpr int ROCSHMEM_CTX_WG_PRIVATE = 4;
constexpr int ROCSHMEM_CTX_SHARED = 8;

constexpr unsigned ROCSHMEM_INIT_WITH_MPI_COMM = 0;
constexpr unsigned ROCSHMEM_INIT_WITH_UNIQUEID = 1;

typedef uint64_t *rocshmem_team_t;

// rocshmem_message_send and rocshmem_message_receive are oxshmem's own. This is the length of a slot.
#define OXSHMEM_HAS_MESSAGES
OXSHMEM_ANYWHERE constexpr size_t rocshmem_message_words(size_t bytes) { return bytes ? (bytes + 7) / 8 * 2 : 2; }

struct rocshmem_team_config_t {
    int num_contexts;
};

typedef struct rocshmem_ctx {
    void *ctx_opaque;
    void *team_opaque;

    OXSHMEM_ANYWHERE bool operator==(rocshmem_ctx other) const {
        return ctx_opaque == other.ctx_opaque && team_opaque == other.team_opaque;
    }
    OXSHMEM_ANYWHERE bool operator!=(rocshmem_ctx other) const { return !(*this == other); }
} rocshmem_ctx_t;

#define OXSHMEM_DEFAULT_CTX reinterpret_cast<void *>(1), nullptr

OXSHMEM_PREDEFINED rocshmem_ctx_t ROCSHMEM_CTX_INVALID = {nullptr, nullptr};
OXSHMEM_PREDEFINED rocshmem_ctx_t ROCSHMEM_CTX_DEFAULT = {OXSHMEM_DEFAULT_CTX};
OXSHMEM_PREDEFINED rocshmem_team_t ROCSHMEM_TEAM_INVALID = nullptr;
OXSHMEM_PREDEFINED rocshmem_team_t ROCSHMEM_TEAM_WORLD = reinterpret_cast<rocshmem_team_t>(1);
OXSHMEM_PREDEFINED rocshmem_team_t ROCSHMEM_TEAM_SHARED = reinterpret_cast<rocshmem_team_t>(2);

}  // namespace rocshmem

#endif
