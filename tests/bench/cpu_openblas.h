/* OpenBLAS as a peer, loaded at run time: a system build, or the one in a numpy wheel. */
#ifndef KILN_TESTS_BENCH_CPU_OPENBLAS_H
#define KILN_TESTS_BENCH_CPU_OPENBLAS_H

#include "protocol/error.h"

struct openblas {
    const char *config, *core;
    int threads;
    bool wide_integers;
    void (*sgemm)(void), (*sgemv)(void); /* their types depend on wide_integers */
};

/* It stays loaded until the process ends. */
bool openblas_load(const char *path, int threads, struct openblas *blas, struct error *error);

/* Whether the kernels that it chose use the instructions of `arch`, a CPU device's. */
bool openblas_matches(const struct openblas *blas, const char *arch);

/* out[m, n] = a[m, k] * b, all dense by rows, where b is [k, n] or, transposed, [n, k]. One row uses sgemv.
 */
void openblas_multiply(const struct openblas *blas, int m, int n, int k, const float *a, const float *b,
                       bool transposed, float *out);

#endif
