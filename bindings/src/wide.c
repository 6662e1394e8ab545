/* What Rust has no types for: long double, and Fortran's REAL*16. */
#include <float.h>
#include <pshmem.h>

#if LDBL_MANT_DIG == 113
typedef long double quad;
#else
typedef __float128 quad;
#endif

/* x87 stores 10 bytes, and a load that reached past them would wait for the store to retire. */
#if LDBL_MANT_DIG == 64
typedef uint16_t long_double_rest;
#else
typedef uint64_t long_double_rest;
#endif
typedef uint64_t quad_rest;
typedef struct { uint64_t first, rest; } words;

#define OPERATION(name, type, operation, sign) \
    words oxshmem_##name##_##operation(const type *a, const type *b) { \
        volatile union { type value; struct { uint64_t first; name##_rest rest; }; } result; \
        result.value = *a sign *b; \
        return (words){result.first, result.rest}; \
    }
#define ARITHMETIC(name, type) \
    OPERATION(name, type, add, +) \
    OPERATION(name, type, multiply, *) \
    _Bool oxshmem_##name##_less(const type *a, const type *b) { return *a < *b; } \
    _Bool oxshmem_##name##_equal(const type *a, const type *b) { return *a == *b; }
ARITHMETIC(long_double, long double)
ARITHMETIC(quad, quad)

void oxshmem_long_double_p(shmem_ctx_t, long double *, const long double *, int, const char *);
void oxshmem_long_double_g(shmem_ctx_t, long double *, const long double *, int, const char *);

void pshmem_longdouble_p(long double *dest, long double value, int pe) {
    oxshmem_long_double_p(SHMEM_CTX_DEFAULT, dest, &value, pe, "shmem_longdouble_p");
}

void pshmem_ctx_longdouble_p(shmem_ctx_t ctx, long double *dest, long double value, int pe) {
    oxshmem_long_double_p(ctx, dest, &value, pe, "shmem_ctx_longdouble_p");
}

long double pshmem_longdouble_g(const long double *source, int pe) {
    long double value;
    oxshmem_long_double_g(SHMEM_CTX_DEFAULT, &value, source, pe, "shmem_longdouble_g");
    return value;
}

long double pshmem_ctx_longdouble_g(shmem_ctx_t ctx, const long double *source, int pe) {
    long double value;
    oxshmem_long_double_g(ctx, &value, source, pe, "shmem_ctx_longdouble_g");
    return value;
}

#define ALIAS(name) extern __typeof__(p##name) name __attribute__((weak, alias("p" #name)));
ALIAS(shmem_longdouble_p)
ALIAS(shmem_ctx_longdouble_p)
ALIAS(shmem_longdouble_g)
ALIAS(shmem_ctx_longdouble_g)
