/* A stand-in for rocBLAS, whose products run on OpenBLAS in the order of the stand-in's streams. Its
 * declarations are its own, so that it checks kiln's, and it refuses what rocBLAS refuses.
 * docs/development.md lists its settings. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "kernels/cpu/openblas.h"
#include "tests/hip/stand_in/stand_in.h"

enum {
    OPERATION_NONE = 111,
    OPERATION_TRANSPOSE = 112,
    OPERATION_CONJUGATE_TRANSPOSE = 113,
    INVALID_POINTER = 3,
    INVALID_SIZE = 4,
    INTERNAL_ERROR = 6,
    INVALID_VALUE = 11,
};

struct handle {
    struct gpu_stream *stream;
    int atomics_allowed;
};

struct product {
    char letter, op_a, op_b;
    int m, n, k, lda, ldb, ldc, batch;
    const char *a, *b;
    char *c;
    int64_t stride_a, stride_b, stride_c;
    double alpha[2], beta[2]; /* or their bytes in a narrower dtype */
};

/* Fortran's, which is column-major whatever its caller believes. */
typedef void fortran_gemm(const char *op_a, const char *op_b, const int *m, const int *n, const int *k,
                          const void *alpha, const void *a, const int *lda, const void *b, const int *ldb,
                          const void *beta, void *c, const int *ldc);

static bool is_set(const char *name, const char *value) {
    const char *text = getenv(name);
    return text && strcmp(text, value) == 0;
}

static void wait_while(const char *name) {
    const char *path = getenv(name);
    while (path && access(path, F_OK) == 0)
        usleep(1000);
}

static int64_t size_of(char letter) {
    return letter == 's' ? 4 : letter == 'z' ? 16 : 8;
}

static void run_product(void *data) {
    struct product *p = data;
    openblas_function *gemm;
    struct error error;
    if (!openblas_find((char[]){p->letter, 'g', 'e', 'm', 'm', '_', 0}, &gemm, &error)) {
        fprintf(stderr, "the stand-in for rocBLAS: %s\n", error.message);
        abort();
    }
    wait_while("ROCBLAS_STAND_IN_HOLD_WHILE");
    openblas_enter();
    for (int64_t i = 0, size = size_of(p->letter); i < p->batch; i++)
        ((fortran_gemm *)gemm)(&p->op_a, &p->op_b, &p->m, &p->n, &p->k, p->alpha,
                               p->a + i * p->stride_a * size, &p->lda, p->b + i * p->stride_b * size, &p->ldb,
                               p->beta, p->c + i * p->stride_c * size, &p->ldc);
    openblas_leave();
    free(p);
}

static char letter_of(int operation) {
    if (operation == OPERATION_CONJUGATE_TRANSPOSE)
        return is_set("ROCBLAS_STAND_IN_FAULT", "wrong") ? 'T' : 'C';
    return (char)(operation == OPERATION_NONE ? 'N' : operation == OPERATION_TRANSPOSE ? 'T' : 0);
}

static void log_product(const struct product *p) {
    const char *path = getenv("HIP_STAND_IN_LOG");
    FILE *file = path ? fopen(path, "ae") : NULL;
    if (!file)
        return;
    fprintf(file, "gemm %c %c%c %d %d %d %d %d %d %d\n", p->letter, p->op_a, p->op_b, p->m, p->n, p->k,
            p->lda, p->ldb, p->ldc, p->batch);
    fclose(file);
}

static int submit(const struct handle *handle, struct product p, const void *alpha, const void *beta) {
    if (!p.op_a || !p.op_b || handle->atomics_allowed) /* the second is kiln's rule, not rocBLAS's */
        return INVALID_VALUE;
    if (p.m < 0 || p.n < 0 || p.k < 0 || p.batch < 0 || p.ldc < p.m || p.lda < (p.op_a == 'N' ? p.m : p.k) ||
        p.ldb < (p.op_b == 'N' ? p.k : p.n))
        return INVALID_SIZE;
    if (!alpha || !beta || !p.a || !p.b || !p.c)
        return INVALID_POINTER;
    if (p.k == 13 && is_set("ROCBLAS_STAND_IN_FAULT", "unlucky"))
        return INTERNAL_ERROR;
    struct product *queued = malloc(sizeof *queued);
    if (!queued)
        abort();
    memcpy(p.alpha, alpha, (size_t)size_of(p.letter));
    memcpy(p.beta, beta, (size_t)size_of(p.letter));
    *queued = p;
    log_product(&p);
    return hipLaunchHostFunc(handle->stream, run_product, queued);
}

#pragma GCC diagnostic ignored "-Wmissing-prototypes"

#define PRODUCTS(name)                                                                                       \
    EXPORTED int rocblas_##name##gemm_strided_batched(                                                       \
        struct handle *handle, int op_a, int op_b, int32_t m, int32_t n, int32_t k, const void *alpha,       \
        const void *a, int32_t lda, int64_t stride_a, const void *b, int32_t ldb, int64_t stride_b,          \
        const void *beta, void *c, int32_t ldc, int64_t stride_c, int32_t batch) {                           \
        struct product product = {                                                                           \
            *#name,   letter_of(op_a), letter_of(op_b),     m, n, k, lda, ldb, ldc, batch, a, b, c,          \
            stride_a, stride_b,        .stride_c = stride_c};                                                \
        return submit(handle, product, alpha, beta);                                                         \
    }                                                                                                        \
    EXPORTED int rocblas_##name##gemm(struct handle *handle, int op_a, int op_b, int32_t m, int32_t n,       \
                                      int32_t k, const void *alpha, const void *a, int32_t lda,              \
                                      const void *b, int32_t ldb, const void *beta, void *c, int32_t ldc) {  \
        return rocblas_##name##gemm_strided_batched(handle, op_a, op_b, m, n, k, alpha, a, lda, 0, b, ldb,   \
                                                    0, beta, c, ldc, 0, 1);                                  \
    }

PRODUCTS(s)
PRODUCTS(d)
PRODUCTS(c)
PRODUCTS(z)

EXPORTED void rocblas_initialize(void) {
    if (is_set("ROCBLAS_STAND_IN_FAULT", "abort")) {
        fputs("\nrocBLAS error: no kernels for this GPU\n", stderr);
        abort();
    }
    wait_while("ROCBLAS_STAND_IN_LOAD_WHILE");
}

EXPORTED int rocblas_get_version_string(char *text, size_t size) {
    return snprintf(text, size, "stand-in") < (int)size ? 0 : INVALID_SIZE;
}

EXPORTED int rocblas_create_handle(struct handle **handle) {
    *handle = malloc(sizeof **handle);
    if (!*handle)
        abort();
    **handle = (struct handle){.atomics_allowed = 1};
    return 0;
}

EXPORTED int rocblas_destroy_handle(struct handle *handle) {
    free(handle);
    return 0;
}

EXPORTED int rocblas_set_stream(struct handle *handle, struct gpu_stream *stream) {
    handle->stream = stream;
    return 0;
}

EXPORTED int rocblas_set_atomics_mode(struct handle *handle, int mode) {
    handle->atomics_allowed = mode;
    return 0;
}
