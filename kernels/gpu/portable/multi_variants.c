/* The host side of the portable kernel for gemm_multi. */
#include "kernels/gpu/gemm_variants.h"

#include <stdio.h>

#include "kernels/gpu/portable/gemm_args.h"
#include "protocol/dtype.h"

/* `first` is rows x cols, and threads read along its columns unless it is `transposed`. */
static struct multi_factor factor_of(const struct gemm_matrix *first, const struct gemm_terms *more,
                                     int32_t rows, int32_t cols, bool transposed) {
    struct multi_factor factor = {.count = 1 + more->count, .op = more->ops[0]};
    int32_t lines = transposed ? cols : rows, length = transposed ? rows : cols;
    for (int i = 0; i < factor.count; i++) {
        struct gemm_matrix *term = &factor.terms[i];
        *term = i ? more->matrices[i - 1] : *first;
        if (transposed)
            gemm_transpose(term);
        if (term->dtype != KILN_F32 && length % 8 == 0 &&
            gemm_has_aligned_lines(term, lines, length, ALONG_COLS))
            factor.in_vectors |= 1U << i;
    }
    return factor;
}

static bool is_pair(const struct multi_factor *factor, kiln_dtype dtype) {
    return factor->count <= 2 && factor->in_vectors == (1U << factor->count) - 1 &&
           factor->terms[0].dtype == dtype && factor->terms[factor->count - 1].dtype == dtype;
}

static bool plan_multi(const struct variant *variant, struct device *device, const void *any_problem,
                       const int *knobs, struct plan *plan, struct error *error) {
    (void)knobs;
    const struct gemm_multi_problem *problem = any_problem;
    struct gemm_problem product = problem->gemm;
    product.split_k = 1;
    char name[64];
    snprintf(name, sizeof name, "%s_%s", variant->name, dtype_name(product.b.dtype));
    int side = product.b.dtype == KILN_F32 ? MULTI_F32_TILE : MULTI_TILE;
    struct gpu_geometry geometry = {.threads = PORTABLE_THREADS, .cluster = 1};
    if (!gpu_find_workers(gpu_of(device), "gemm_multi", name,
                          divide_up(product.m, side) * divide_up(product.n, side), &geometry, error))
        return false;
    struct portable_multi_args args = {
        .product = gemm_portable_args(&product, geometry.blocks),
        .lie_ready = !problem->a.count && !problem->b.count && product.a.dtype == product.b.dtype,
        .d = problem->d,
    };
    args.a = factor_of(&product.a, &problem->a, product.m, product.k, !args.product.a_along_k);
    args.b = factor_of(&product.b, &problem->b, product.k, product.n, args.product.b_along_k);
    args.in_pairs = is_pair(&args.a, product.b.dtype) && is_pair(&args.b, product.b.dtype);
    return gpu_add_launch(plan, &geometry, &args, sizeof args, error);
}

const struct variant PORTABLE_MULTI_VARIANTS[] = {
    {.name = "multi_tiled",
     .family = &gemm_multi_family,
     .summary = "any terms and strides: 16-bit on matrix cores, or f32",
     .fits = variant_fits_all,
     .plan = plan_multi},
    {0},
};
