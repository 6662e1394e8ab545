// Gives each translation unit that can have kernels its own copy of the world's state, in constant
// memory. The library fills every copy at init, so it does not matter how the units are linked.
#ifndef OXSHMEM_ROCSHMEM_MODULE_HPP
#define OXSHMEM_ROCSHMEM_MODULE_HPP

#if defined(__HIP__)
#include <hip/hip_runtime.h>
#define OXSHMEM_RUNTIME(name) hip##name
#elif defined(__CUDACC__)
#include <cuda_runtime.h>
#define OXSHMEM_RUNTIME(name) cuda##name
#endif

#include "../rocshmem_config.h"

#if defined(__HIP__) && !defined(OXSHMEM_HAS_HIP)
#error "this oxshmem has no code for AMD GPUs; install one with `--features hip`"
#elif !defined(__HIP__) && defined(__CUDACC__) && !defined(OXSHMEM_HAS_CUDA)
#error "this oxshmem has no code for NVIDIA GPUs; install one with `--features cuda`"
#endif

#include "abi.hpp"

#if defined(OXSHMEM_INLINE_PTX)
#define OXSHMEM_HERE reinterpret_cast<const void *>(__cvta_generic_to_constant(detail::state))
#elif defined(OXSHMEM_DEVICE_PASS)
#define OXSHMEM_HERE detail::state
#else
#define OXSHMEM_HERE __func__
#endif

// Both runtimes call the thread's own default stream 2.
#if defined(CUDA_API_PER_THREAD_DEFAULT_STREAM) || defined(HIP_API_PER_THREAD_DEFAULT_STREAM)
#define OXSHMEM_STREAM(stream) (stream ? stream : reinterpret_cast<void *>(2))
#else
#define OXSHMEM_STREAM(stream) stream
#endif

#ifdef OXSHMEM_HAS_KERNELS
namespace rocshmem {
namespace detail {

static __constant__ uint64_t state[32];

static const char *fill(const void *from, size_t bytes, void *stream) {
    auto status = OXSHMEM_RUNTIME(MemcpyToSymbolAsync)(
        state, from, bytes, 0, OXSHMEM_RUNTIME(MemcpyHostToDevice),
        static_cast<OXSHMEM_RUNTIME(Stream_t)>(stream));
    if (status == OXSHMEM_RUNTIME(Success)) return nullptr;
    // The library reports the error, so the program's own checks should not find it again.
    return OXSHMEM_RUNTIME(GetErrorString)(OXSHMEM_RUNTIME(GetLastError)());
}

namespace {
const struct membership {
    membership() { oxshmem_add_module("loading a module", OXSHMEM_BUILD, OXSHMEM_HAS_NETWORK, fill); }
    ~membership() { oxshmem_remove_module("unloading a module", fill); }
} this_module;
}  // namespace

#if defined(__HIP__) && defined(OXSHMEM_DEVICE_PASS)
// AMD's device libraries define their controls in each translation unit, and not in the final link.
// So this is where the archive's code reads them.
#define OXSHMEM_CONTROL(reader, control)                                    \
    extern "C" __constant__ const int control;                              \
    extern "C" __device__ inline __attribute__((used, always_inline)) int reader() { return control; }
OXSHMEM_CONTROL(oxshmem_wavefrontsize_log2, __oclc_wavefrontsize_log2)
OXSHMEM_CONTROL(oxshmem_isa_version, __oclc_ISA_version)
OXSHMEM_CONTROL(oxshmem_abi_version, __oclc_ABI_version)
#undef OXSHMEM_CONTROL
#endif

}  // namespace detail
}  // namespace rocshmem
#endif

#endif
