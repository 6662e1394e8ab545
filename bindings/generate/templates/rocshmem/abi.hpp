// The entry points of oxshmem's Rust code, on the host and in kernels. Programs do not call them.
#ifndef OXSHMEM_ROCSHMEM_ABI_HPP
#define OXSHMEM_ROCSHMEM_ABI_HPP

#include "../rocshmem_common.hpp"

#if defined(__CUDA_ARCH__) && !defined(__HIP__)
#define OXSHMEM_INLINE_PTX
#endif

// A call through the PLT would cost a good part of a small put.
#if !defined(__clang__) && !defined(__CUDACC__) && __GNUC__ >= 6
#define OXSHMEM_NO_PLT __attribute__((__noplt__))
#else
#define OXSHMEM_NO_PLT
#endif

#if defined(USE_SINGLE_NODE) || defined(OXSHMEM_NO_NETWORK)
#define OXSHMEM_HAS_NETWORK 0
#define OXSHMEM_CHOOSE(needs_network, odds, name, arguments) name##_near arguments
#else
#define OXSHMEM_HAS_NETWORK 1
#define OXSHMEM_CHOOSE(needs_network, odds, name, arguments)                \
    __builtin_expect(oxshmem_job_needs_network(here), 0) && (needs_network) \
        ? (expect_runs<odds ? 1 : 0>(), name##_far arguments)               \
        : (expect_runs<odds>(), name##_near arguments)
#endif

namespace rocshmem {
namespace detail {

enum atomic_code { FETCH_WORD, SWAP_WORD, COMPARE_SWAP_WORD, ADD_WORD, AND_WORD, OR_WORD, XOR_WORD };
enum number_code { UNSIGNED_NUMBER, SIGNED_NUMBER, FLOAT_NUMBER, BFLOAT_NUMBER };

// Queues a copy of the world's state to one module. Returns the runtime's error, or null.
typedef const char *(*fill_t)(const void *state, size_t bytes, void *stream);

// T, where a template's argument is not to be deduced.
template <class T> struct same { typedef T type; };
template <class T> using same_t = typename same<T>::type;

template <class T> OXSHMEM_ANYWHERE OXSHMEM_INLINE uint64_t to_bits(T value) {
    uint64_t bits = 0;
    __builtin_memcpy(&bits, &value, sizeof value);
    return bits;
}

template <class T> OXSHMEM_ANYWHERE OXSHMEM_INLINE T from_bits(uint64_t bits) {
    T value;
    __builtin_memcpy(static_cast<void *>(&value), &bits, sizeof value);
    return value;
}

extern "C" {
@ENTRIES@
}

#ifdef OXSHMEM_INLINE_PTX
#ifdef USE_FUNC_CALL
#define OXSHMEM_ENTRY inline __attribute__((noinline))
#else
#define OXSHMEM_ENTRY OXSHMEM_INLINE
#endif
OXSHMEM_DEVICE OXSHMEM_INLINE unsigned workgroup_word() {
    __shared__ uint64_t word;
    return static_cast<unsigned>(__cvta_generic_to_shared(&word));
}
#define OXSHMEM_WORKGROUP_WORD workgroup_word()
#if __CUDA_ARCH__ >= 900 && !defined(OXSHMEM_NO_BULK_COPY)
#define OXSHMEM_IF_BULK_COPY(instructions) instructions
template <int BYTES> OXSHMEM_DEVICE OXSHMEM_INLINE unsigned stage() {
    __shared__ __align__(128) char bytes[BYTES];
    return static_cast<unsigned>(__cvta_generic_to_shared(bytes));
}
#else
#define OXSHMEM_IF_BULK_COPY(instructions)
template <int> OXSHMEM_DEVICE OXSHMEM_INLINE unsigned stage() { return ~0u; }
#endif
// What that assembly calls. In relocatable code it must fit the launch bounds of every kernel.
template <int Align, int Size> struct alignas(Align) ptx_bytes { char bytes[Size]; };
#if defined(__CUDACC_RDC__) && defined(__local_maxnreg__)
#define OXSHMEM_PART extern "C" OXSHMEM_DEVICE inline __attribute__((noinline)) __local_maxnreg__(32)
#else
#define OXSHMEM_PART extern "C" OXSHMEM_DEVICE inline __attribute__((noinline))
#endif
// The word of the state at `address`. Both addresses are in constant memory.
OXSHMEM_DEVICE OXSHMEM_INLINE uint64_t state_at(const void *here, uint64_t address) {
    const uint64_t start = reinterpret_cast<uint64_t>(here);
    return static_cast<const uint64_t *>(__cvta_constant_to_generic(start))[(address - start) / 8];
}
OXSHMEM_DEVICE OXSHMEM_INLINE uint64_t read_constant_if(uint32_t wanted, uint64_t entry, uint64_t value) {
    asm("{.reg .pred %%wanted;setp.ne.u32 %%wanted,%1,0;@%%wanted ld.global.nc.u64 %0,[%2];}" : "+l"(value) : "r"(wanted), "l"(entry));
    return value;
}
template <class W> struct any_bits { typedef W __attribute__((__may_alias__)) type; };
template <class W> OXSHMEM_DEVICE OXSHMEM_INLINE volatile typename any_bits<W>::type *shared_word(uint64_t address) {
    return static_cast<volatile typename any_bits<W>::type *>(__cvta_global_to_generic(address));
}
#include "ptx.hpp"
// In relocatable code, a real function would not obey the launch bounds of the kernel that calls it.
#if defined(__CUDACC_RDC__) && !defined(USE_FUNC_CALL)
#define OXSHMEM_FAR_ENTRY OXSHMEM_INLINE
#else
#define OXSHMEM_FAR_ENTRY inline __attribute__((noinline))
#endif
#if OXSHMEM_HAS_NETWORK
#include "ptx_far.hpp"
#endif
#define OXSHMEM_DECLARE(...)
#else
#define OXSHMEM_DECLARE(...) extern "C" OXSHMEM_DEVICE __VA_ARGS__;
#endif

#ifdef OXSHMEM_DEVICE_PASS
// Tells ptxas how often a branch runs, unless that is 0. It ignores __builtin_expect.
template <int Times> OXSHMEM_DEVICE OXSHMEM_INLINE void expect_runs() {
#if defined(OXSHMEM_INLINE_PTX) && __CUDACC_VER_MAJOR__ >= 13
    if constexpr (Times > 0) asm volatile(".pragma \"frequency %0\";" : : "n"(Times));
#endif
}
@CHOICES@
#endif

}  // namespace detail
}  // namespace rocshmem

#endif
