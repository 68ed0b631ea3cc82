/* The Hopper GEMM variants and their constraints. */
#include "kernels/gpu/hopper/gemm_host.h"

enum {
    /* Times the splits and the cluster, this still fits a grid. */
    MAX_TILES = INT32_MAX / GEMM_MAX_SPLITS / HOPPER_MAX_CLUSTER,
    MAX_UNYIELDING_TILES = 256,
    MAX_UNYIELDING_PRODUCTS_LOG2 = 35,
    MAX_COPIED_ELEMENTS = 128 << 20,
};

const struct knob_advice HOPPER_ADVICE[] = {
    {"splits", true, 2, {2, 4}},     {"cluster_m", false, 2, {2, 4}},
    {"cluster_n", false, 2, {2, 4}}, {"cluster_k", true, 5, {2, 3, 4, 6, 8}},
    {"shared_kib", false, 1, {113}}, {"band", false, 3, {32, 8, 4}},
    {"lead", false, 2, {8, 24}},     {0},
};

static bool knobs_fit(const struct hopper_kernel *kernel, const int *knobs, struct error *why) {
    int down = knobs[KNOB_CLUSTER_M], across = knobs[KNOB_CLUSTER_N], deep = knobs[KNOB_CLUSTER_K];
    if (down * across * deep > HOPPER_MAX_CLUSTER)
        return fail(why, KILN_BAD_VARIANT, "a cluster of %d x %d x %d has over %d blocks", down, across, deep,
                    HOPPER_MAX_CLUSTER);
    if (__builtin_popcount(down * across) != 1)
        return fail(why, KILN_BAD_VARIANT, "cluster_m and cluster_n must be powers of 2, not %d and %d", down,
                    across);
    if (kernel->tile_rows % (across * SWIZZLE_LINES) || kernel->tile_cols % (down * SWIZZLE_LINES))
        return fail(why, KILN_BAD_VARIANT,
                    "a cluster of %d x %d cannot share its operands in groups of %d lines", down, across,
                    SWIZZLE_LINES);
    if (hopper_epilogue_bytes(kernel, deep) + HOPPER_CONTROL_BYTES > HOPPER_MAX_SHARED_KIB * 1024)
        return fail(why, KILN_BAD_VARIANT, "the sums of %d blocks do not fit in shared memory", deep);
    return true;
}

static bool may_transpose_b(const struct hopper_kernel *kernel) {
    return kernel->tile_cols % HOPPER_STEP_K == 0;
}

static bool can_map_b(const struct hopper_kernel *kernel, const struct gemm_problem *problem) {
    return hopper_can_map(&problem->b, problem->k, problem->n, ALONG_ROWS) ||
           (may_transpose_b(kernel) && hopper_can_map(&problem->b, problem->k, problem->n, ALONG_COLS));
}

/* With enough rows, aligning b for each call costs less than the portable kernel loses. */
static bool is_b_worth_copying(const struct hopper_kernel *kernel, const struct gemm_problem *problem) {
    return !kernel->is_skinny && may_transpose_b(kernel) && problem->m > GEMM_INVARIANT_ROWS &&
           (int64_t)problem->n * problem->k <= MAX_COPIED_ELEMENTS / problem->batch;
}

static bool is_short(const struct gemm_problem *problem, int64_t tiles) {
    int64_t rows = gemm_budgeted_rows(problem);
    return problem->batch <= GEMM_INVARIANT_ROWS && tiles / problem->batch <= MAX_UNYIELDING_TILES &&
           (int64_t)problem->n * problem->k <= (INT64_C(1) << MAX_UNYIELDING_PRODUCTS_LOG2) / rows;
}

bool hopper_grid_fits(const struct hopper_kernel *kernel, const struct gemm_problem *problem,
                      const int *knobs, struct error *why) {
    int64_t tiles = hopper_count_tiles(kernel, problem, knobs);
    if (tiles > MAX_TILES)
        return fail(why, KILN_BAD_VARIANT, "the output has over %d tiles", MAX_TILES);
    if (knobs[KNOB_CLUSTER_K] > 1 && !is_short(problem, tiles))
        return fail(why, KILN_BAD_VARIANT,
                    "with cluster_k it cannot yield, so it takes at most %d matrices of %d tiles, and 2^%d "
                    "products in all",
                    GEMM_INVARIANT_ROWS, MAX_UNYIELDING_TILES, MAX_UNYIELDING_PRODUCTS_LOG2);
    return knobs_fit(kernel, knobs, why);
}

static bool fits(const struct variant *variant, const void *any_problem, const int *knobs,
                 struct error *why) {
    const struct hopper_kernel *kernel = variant->detail;
    const struct gemm_problem *problem = any_problem;
    if (problem->b.dtype == KILN_F32)
        return fail(why, KILN_BAD_VARIANT, "it does not take f32");
    if (problem->k == 0)
        return fail(why, KILN_BAD_VARIANT, "it needs K of at least 1");
    if (problem->batch_rank > HOPPER_MAP_BATCH_RANK)
        return fail(why, KILN_BAD_VARIANT, "it takes %d batch axes that do not merge, not %d",
                    HOPPER_MAP_BATCH_RANK, problem->batch_rank);
    if (!can_map_b(kernel, problem) && !is_b_worth_copying(kernel, problem))
        return fail(why, KILN_BAD_VARIANT,
                    "it needs b contiguous along %s, in lines on 16-byte boundaries, with no negative stride",
                    may_transpose_b(kernel) ? "K or N" : "K");
    return hopper_grid_fits(kernel, problem, knobs, why);
}

static bool add_main(const struct variant *variant, struct gpu *gpu, const struct gemm_problem *problem,
                     const int *knobs, struct plan *plan, struct error *error) {
    struct hopper_gemm_args args = {.problem = *problem};
    struct gpu_geometry geometry;
    return hopper_map_operands(variant->detail, gpu, knobs, &args, error) &&
           hopper_size_grid(variant, gpu, knobs, 0, &args, &geometry, error) &&
           gpu_add_launch(plan, &geometry, &args, sizeof args, error);
}

static bool plan_hopper(const struct variant *variant, struct device *device, const void *any_problem,
                        const int *knobs, struct plan *plan, struct error *error) {
    const struct hopper_kernel *kernel = variant->detail;
    const struct gemm_problem *problem = any_problem;
    bool can_map_a = hopper_can_map(&problem->a, problem->m, problem->k, ALONG_COLS) ||
                     (!kernel->is_skinny && hopper_can_map(&problem->a, problem->m, problem->k, ALONG_ROWS));
    struct gemm_problem product = *problem;
    return (can_map_b(kernel, problem) ||
            gemm_add_copy_of_b(gpu_of(device), &product, problem->b.col_stride != 1, plan, error)) &&
           gemm_plan_steps(variant, device, &product, knobs, !can_map_a, add_main, plan, error);
}

#define HOPPER(name_, summary_, source, rows, cols, is_skinny)                                               \
    {                                                                                                        \
        .name = (name_), .family = &gemm_family, .summary = (summary_), .knobs = HOPPER_KNOBS,               \
        .advice = HOPPER_ADVICE, .detail = &(const struct hopper_kernel){source, rows, cols, is_skinny},     \
        .fits = fits, .plan = plan_hopper                                                                    \
    }
#define WIDE(rows, cols)                                                                                     \
    HOPPER("hopper_wide_" #rows "x" #cols, "wgmma and TMA, compute-bound", "hopper_gemm_wide", rows, cols,   \
           false)
#define SKINNY(rows, cols)                                                                                   \
    HOPPER("hopper_skinny_" #rows "x" #cols, "wgmma and TMA, few rows against streamed weights",             \
           "hopper_gemm_skinny", rows, cols, true)

const struct variant HOPPER_GEMM_VARIANTS[] = {
    WIDE(128, 256), WIDE(128, 224), WIDE(128, 192), WIDE(128, 144), WIDE(128, 128),
    WIDE(128, 96),  WIDE(128, 64),  WIDE(64, 128),  WIDE(64, 96),   WIDE(64, 64),
    SKINNY(8, 64),  SKINNY(16, 64), SKINNY(32, 64), SKINNY(64, 64), {0},
};
