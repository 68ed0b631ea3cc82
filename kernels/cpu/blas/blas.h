/* Products in f64, c64 and c128 on the CPU. A tile is a piece of one matrix, and a stage is a layer of
 * pieces. */
#ifndef KILN_KERNELS_CPU_BLAS_H
#define KILN_KERNELS_CPU_BLAS_H

#include "kernels/core/library.h"
#include "kernels/core/variant.h"
#include "kernels/ops/blas_call.h"

enum {
    CPU_BLAS_VARIANT_COUNT = 2,
    CPU_BLAS_LANES = 8, /* the plain kernel pads a piece's rows and columns to this */
    /* What a workspace holds, in elements of 16 bytes. */
    CPU_BLAS_MOST_SIDE = 512,
    CPU_BLAS_MOST_FACTORS = 1 << 19, /* (rows + cols) * depth */
};

extern const struct variant CPU_BLAS_VARIANTS[CPU_BLAS_VARIANT_COUNT];

/* A library's `load`. */
enum library_state cpu_blas_load(struct library *library, struct error *account);

/* Each does a whole piece. */
void cpu_blas_plainly(struct blas_problem *piece, void *workspace);
void cpu_blas_by_openblas(struct blas_problem *piece, void *workspace);

/* out = act(a + beta * c + bias), of one matrix. */
void cpu_blas_finish(const struct blas_problem *problem);

#endif
