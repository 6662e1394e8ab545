/* oxshmem's extensions to OpenSHMEM. Generated: do not edit. */
#ifndef OXSHMEM_SHMEMX_H
#define OXSHMEM_SHMEMX_H

#include "shmem.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Waits that give up after timeout_ns nanoseconds, and leave the job running. Each returns what the
 * matching shmem_test routine would: 1, an index or a count, or on a timeout 0, SIZE_MAX or 0. */
@PROTOTYPES@

#ifdef __cplusplus
}

extern "C++" {
@OVERLOADS@
}

#elif defined(__STDC_VERSION__) && __STDC_VERSION__ >= 201112L

@GENERICS@

#endif
#endif
