/* The ops along one axis on the CPU. */
#ifndef KILN_KERNELS_CPU_ROWS_H
#define KILN_KERNELS_CPU_ROWS_H

#include "kernels/core/variant.h"
#include "kernels/cpu/host.h"
#include "kernels/ops/rows_problem.h"

enum {
    CPU_ROWS_VARIANTS_PER_ISA = 2
};

/* Filled for every instruction set that host_isa can return. */
extern const struct variant CPU_ROWS_VARIANTS[ISA_COUNT][CPU_ROWS_VARIANTS_PER_ISA];

/* A row of several parts takes the last three, each after the one before has ended for all its parts. */
enum row_step {
    STEP_WHOLE,
    STEP_MEASURE, /* leaves the part's partial */
    STEP_FOLD,    /* leaves the row's in the first, or writes the row's one result */
    STEP_APPLY,
};

union row_partial {
    struct row_moments moments;
    uint64_t rank; /* of argmax: see pick_rules.h */
};

/* Some columns of one row. */
struct row_work {
    const struct rows_problem *problem;
    enum row_step step;
    char *starts[ROW_VIEWS]; /* at the first of those columns */
    int64_t first, columns;
    int64_t part, parts, part_columns;
    union row_partial *partials; /* the row's */
};

typedef void row_work_fn(const struct row_work *work, void *workspace);
row_work_fn rows_work_generic, rows_work_avx2, rows_work_avx512;
row_work_fn pick_work_generic, pick_work_avx2, pick_work_avx512;

#endif
