/* Planning the kernels of kernels.cu. */
#include <stdlib.h>

#include "kernels/gpu/blas/args.h"
#include "kernels/gpu/blas/variants.h"
#include "kernels/gpu/gemm_variants.h"

enum {
    KNOB_DEPTH,
    MOST_LAYERS = GEMM_MAX_SPLITS
};

static bool is_along_k(int64_t k_stride, int64_t other_stride) {
    return other_stride == 0 || (k_stride != 0 && llabs(k_stride) <= llabs(other_stride));
}

static bool add_kernel(struct gpu *gpu, const char *name, const struct blas_problem *problem, int64_t tiles,
                       struct plan *plan, struct error *error) {
    const struct gemm_problem *gemm = &problem->gemm;
    struct gpu_geometry geometry = {.threads = BLAS_THREADS, .cluster = 1};
    if (!gpu_find_workers(gpu, "blas", name, tiles, &geometry, error))
        return false;
    struct blas_args args = {.problem = *problem,
                             .workers = geometry.blocks,
                             .a_along_k = is_along_k(gemm->a.col_stride, gemm->a.row_stride),
                             .b_along_k = is_along_k(gemm->b.row_stride, gemm->b.col_stride)};
    return gpu_add_launch(plan, &geometry, &args, sizeof args, error);
}

bool blas_add_finish(struct gpu *gpu, struct blas_problem problem, struct plan *plan, struct error *error) {
    struct gemm_problem *gemm = &problem.gemm;
    if (gemm->n == 1 || (gemm->m > 1 && !blas_lies_by_rows(gemm)))
        blas_transpose_elements(gemm);
    if (gemm->a.dtype > KILN_F32)
        return add_kernel(gpu, "blas_finish", &problem,
                          divide_up(gemm->batch * gemm->m * gemm->n, BLAS_FINISH_TILE), plan, error);
    gemm->alpha = 1;
    gemm->split_k = 1;
    return gemm_add_finish(gpu, gemm, plan, error);
}

/* A tile cannot yield, so a long k takes several launches, each of which adds to out. */
static bool plan_fma(const struct variant *variant, struct device *device, const void *given,
                     const int *knobs, struct plan *plan, struct error *error) {
    (void)variant;
    static const char *const KERNELS[] = {"blas_fma_f64", "blas_fma_c64", "blas_fma_c128"};
    struct blas_problem problem = *(const struct blas_problem *)given;
    const struct gemm_problem *gemm = &problem.gemm;
    if (!blas_lies_by_rows(gemm))
        blas_transpose(&problem);
    int64_t tiles = gemm->batch * divide_up(gemm->m, BLAS_TILE) * divide_up(gemm->n, BLAS_TILE);
    int64_t depth = larger(knobs[KNOB_DEPTH], divide_up(gemm->k, MOST_LAYERS));
    for (int64_t first = 0; first < larger(gemm->k, 1); first += depth) {
        struct blas_problem layer = blas_layer(&problem, (int32_t)first, (int32_t)depth);
        if (!add_kernel(gpu_of(device), KERNELS[gemm->out.dtype - KILN_F64], &layer, tiles, plan, error))
            return false;
    }
    return true;
}

const struct variant PORTABLE_BLAS_VARIANTS[] = {
    {.name = "blas_fma",
     .family = &blas_family,
     .summary = "f64, c64 and c128 by fused multiply-adds, any shape and strides",
     .knobs = {{"depth", 1024, 16, 16384}},
     .fits = variant_fits_all,
     .plan = plan_fma},
    {0},
};
