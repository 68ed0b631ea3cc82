/* GEMM problems on random data, and their check in double precision. */
#ifndef KILN_TESTS_CPU_RANDOM_GEMM_H
#define KILN_TESTS_CPU_RANDOM_GEMM_H

#include <stdbool.h>
#include <stddef.h>

#include "kernels/ops/gemm_problem.h"

enum layout {
    BY_ROWS,
    BY_COLUMNS,
    SCATTERED,
    LAYOUT_COUNT
};

struct gemm_case {
    int batch, m, n, k;
    kiln_dtype a_dtype, b_dtype;
    enum layout a_layout, b_layout, out_layout;
    int split_k;
    bool skip_reduce, has_c;
};

/* Each operand has an allocation of exactly its size, with NaN in its gaps. `out` is f32. */
struct random_gemm {
    struct gemm_problem problem;
    size_t out_size;
};

/* In [0, limit), from a fixed sequence. */
int random_below(int limit);

struct random_gemm random_gemm_create(const struct gemm_case *shape);
void random_gemm_destroy(struct random_gemm *gemm);

/* Fills `out` with NaN and returns it. */
void *random_gemm_clear(const struct random_gemm *gemm);

/* Checks the first `rows` rows of each product. */
void random_gemm_check(const struct random_gemm *gemm, int rows);

#endif
