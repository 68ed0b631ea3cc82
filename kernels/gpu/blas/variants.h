/* The GPU's variants for f64, c64 and c128, and the vendor's for f32. */
#ifndef KILN_GPU_BLAS_VARIANTS_H
#define KILN_GPU_BLAS_VARIANTS_H

#include "kernels/gpu/gpu.h"
#include "kernels/ops/blas_call.h"

/* Each ends with a variant that has no name. */
extern const struct variant PORTABLE_BLAS_VARIANTS[], VENDOR_BLAS_VARIANTS[];

/* The `args` of a launch that calls the vendor's BLAS, once for each piece. */
struct vendor_product {
    struct blas_problem problem;
    struct blas_cut cut;
    int64_t piece_count;
    int64_t stopped_at; /* the queue's: the piece with which it resumes */
};

/* out = act(a + beta * c + bias), in f32 too. */
bool blas_add_finish(struct gpu *gpu, struct blas_problem problem, struct plan *plan, struct error *error);

/* Cuts a problem into pieces of about `flops` for each of the device's units, which fill whole waves. */
struct blas_cut blas_cut_for_vendor(const struct gemm_problem *problem, int units, double flops);

#endif
