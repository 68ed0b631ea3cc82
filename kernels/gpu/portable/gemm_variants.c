/* The host side of the portable GEMM kernels. */
#include "kernels/gpu/gemm_variants.h"

#include <stdio.h>

#include "kernels/gpu/portable/gemm_args.h"
#include "protocol/dtype.h"

struct portable_kernel {
    const char *source;
    int tile_rows, tile_cols;
    bool takes_16_bit, takes_f32;
    bool streams_b; /* reads both operands in whole vectors along k, straight from memory */
};

static bool fits(const struct variant *variant, const void *any_problem, const int *knobs,
                 struct error *why) {
    (void)knobs;
    const struct portable_kernel *kernel = variant->detail;
    const struct gemm_problem *problem = any_problem;
    if (!(problem->b.dtype == KILN_F32 ? kernel->takes_f32 : kernel->takes_16_bit))
        return fail(why, KILN_BAD_VARIANT, "it does not take %s", dtype_name(problem->b.dtype));
    if (!kernel->streams_b)
        return true;
    if (!gemm_has_aligned_lines(&problem->b, problem->k, problem->n, ALONG_ROWS))
        return fail(why, KILN_BAD_VARIANT, "it needs b contiguous along K, in lines on 16-byte boundaries");
    int vector = 16 / dtype_size(problem->b.dtype);
    if (problem->k % vector != 0)
        return fail(why, KILN_BAD_VARIANT, "it needs K to be a multiple of %d, not %d", vector, problem->k);
    return true;
}

static bool add_main(const struct variant *variant, struct gpu *gpu, const struct gemm_problem *problem,
                     const int *knobs, struct plan *plan, struct error *error) {
    (void)knobs;
    const struct portable_kernel *kernel = variant->detail;
    char name[64];
    snprintf(name, sizeof name, "%s_%s", variant->name, dtype_name(problem->b.dtype));
    int64_t tiles = problem->batch * problem->split_k * divide_up(problem->m, kernel->tile_rows) *
                    divide_up(problem->n, kernel->tile_cols);
    return gemm_add_portable(gpu, kernel->source, name, problem, tiles, plan, error);
}

static bool plan_portable(const struct variant *variant, struct device *device, const void *any_problem,
                          const int *knobs, struct plan *plan, struct error *error) {
    const struct portable_kernel *kernel = variant->detail;
    const struct gemm_problem *problem = any_problem;
    bool copy_a =
        kernel->streams_b && !gemm_has_aligned_lines(&problem->a, problem->m, problem->k, ALONG_COLS);
    return gemm_plan_steps(variant, device, problem, knobs, copy_a, add_main, plan, error);
}

static const struct knob_advice ADVICE[] = {
    {"splits", true, 4, {2, 4, 8, 16}},
    {0},
};

#define PORTABLE(name_, summary_, ...)                                                                       \
    {                                                                                                        \
        .name = (name_), .family = &gemm_family, .summary = (summary_), .advice = ADVICE,                    \
        .knobs = {GEMM_SPLITS_KNOB}, .detail = &(const struct portable_kernel){__VA_ARGS__}, .fits = fits,   \
        .plan = plan_portable                                                                                \
    }
#define TILED(source, rows, cols)                                                                            \
    PORTABLE("tiled_" #rows "x" #cols, "matrix cores, any shape and strides", source, rows, cols,            \
             .takes_16_bit = true)
#define FMA(rows, cols)                                                                                      \
    PORTABLE("fma_" #rows "x" #cols, "f32, any shape and strides", "gemm_fma", rows, cols, .takes_f32 = true)
#define SKINNY(rows, cols)                                                                                   \
    PORTABLE("skinny_" #rows "x" #cols, "matrix cores, few rows against streamed weights", "gemm_skinny",    \
             rows, cols, .takes_16_bit = true, .streams_b = true)
#define DOT(rows)                                                                                            \
    PORTABLE("dot_" #rows, "dot products, few rows against streamed weights", "gemm_dot", rows,              \
             DOT_TILE_COLS, .takes_16_bit = true, .takes_f32 = true, .streams_b = true)

const struct variant PORTABLE_GEMM_VARIANTS[] = {
    TILED("gemm_tiled", 128, 128),
    TILED("gemm_tiled", 64, 64),
    FMA(128, 128),
    FMA(64, 64),
    SKINNY(16, 16),
    SKINNY(32, 32),
    SKINNY(64, 32),
    DOT(1),
    DOT(8),
    {0},
};

const struct variant PORTABLE_LARGE_GEMM_VARIANTS[] = {TILED("gemm_tiled_large", 256, 128), {0}};
