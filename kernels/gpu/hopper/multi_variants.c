/* The Hopper variants of gemm_multi. They take one a and one b, which the copy engine cannot combine. */
#include "kernels/gpu/hopper/gemm_host.h"
#include "kernels/gpu/hopper/multi_args.h"

enum {
    KNOB_FETCH_GAP = KNOB_LEAD + 1, /* the most steps between two boxes of the d's; 0 fetches none ahead */
};

static bool can_map_either_way(const struct gemm_matrix *matrix, int32_t rows, int32_t cols) {
    return hopper_can_map(matrix, rows, cols, ALONG_COLS) || hopper_can_map(matrix, rows, cols, ALONG_ROWS);
}

static bool are_rows_aligned(const struct gemm_multi_problem *problem) {
    const struct gemm_problem *gemm = &problem->gemm;
    bool aligned = gemm->n % MULTI_COLUMN_GRAIN == 0 && hopper_store_path(gemm) != STORE_ANY_VIEW;
    for (const struct gemm_matrix *d = problem->d.matrices; d < problem->d.matrices + problem->d.count; d++)
        aligned = aligned && (d->col_stride == 0 || gemm_has_aligned_lines(d, gemm->m, gemm->n, ALONG_COLS));
    return aligned;
}

static bool fits(const struct variant *variant, const void *any_problem, const int *knobs,
                 struct error *why) {
    const struct gemm_multi_problem *problem = any_problem;
    const struct gemm_problem *gemm = &problem->gemm;
    if (problem->a.count || problem->b.count)
        return fail(why, KILN_BAD_VARIANT, "it takes one a and one b");
    if (gemm->k == 0)
        return fail(why, KILN_BAD_VARIANT, "it needs K of at least 1");
    if (knobs[KNOB_SPLITS] > 1 || knobs[KNOB_CLUSTER_K] > 1)
        return fail(why, KILN_BAD_VARIANT, "it cannot divide K");
    if (!can_map_either_way(&gemm->a, gemm->m, gemm->k) || !can_map_either_way(&gemm->b, gemm->k, gemm->n))
        return fail(why, KILN_BAD_VARIANT,
                    "it needs a0 and b0 in 16 bits, in lines on 16-byte boundaries, with no negative stride");
    if (!are_rows_aligned(problem))
        return fail(
            why, KILN_BAD_VARIANT,
            "it needs N to be a multiple of %d, and the rows of out and the d's on 16-byte boundaries",
            MULTI_COLUMN_GRAIN);
    return hopper_grid_fits(variant->detail, gemm, knobs, why);
}

/* The fetches end with the tile's steps, so that a long tile's operands do not push them out again. */
static bool plan_fetches(const struct hopper_kernel *kernel, struct gpu *gpu, int most_gap,
                         struct hopper_multi_args *args, struct error *error) {
    const struct gemm_problem *gemm = &args->gemm.problem;
    for (const struct gemm_matrix *d = args->d.matrices; most_gap && d < args->d.matrices + args->d.count;
         d++)
        if (hopper_can_map(d, gemm->m, gemm->n, ALONG_COLS) &&
            !hopper_map_like_result(gpu, gemm, d, kernel->tile_rows, &args->d_maps[args->fetched++], error))
            return false;
    int64_t boxes = args->fetched * kernel->tile_cols / HOPPER_STEP_K,
            steps = divide_up(gemm->k, HOPPER_STEP_K);
    while (2 << args->fetch_gap_log2 <= smaller(most_gap, steps / larger(boxes, 1)))
        args->fetch_gap_log2++;
    args->first_fetch = (int32_t)larger(steps - (boxes << args->fetch_gap_log2), 0);
    return true;
}

static bool plan_multi(const struct variant *variant, struct device *device, const void *any_problem,
                       const int *knobs, struct plan *plan, struct error *error) {
    const struct gemm_multi_problem *problem = any_problem;
    struct hopper_multi_args args = {.gemm.problem = problem->gemm, .d = problem->d};
    struct gpu_geometry geometry;
    args.gemm.problem.split_k = 1;
    if (!hopper_map_operands(variant->detail, gpu_of(device), knobs, &args.gemm, error))
        return false;
    for (int i = 0; i < args.d.count; i++)
        if (args.d.matrices[i].address == problem->gemm.out.address)
            hopper_keep_tiles_apart(&args.gemm);
    return plan_fetches(variant->detail, gpu_of(device), knobs[KNOB_FETCH_GAP], &args, error) &&
           hopper_size_grid(variant, gpu_of(device), knobs, 0, &args.gemm, &geometry, error) &&
           gpu_add_launch(plan, &geometry, &args, sizeof args, error);
}

#define MULTI(rows, cols)                                                                                    \
    {                                                                                                        \
        .name = "hopper_multi_" #rows "x" #cols, .family = &gemm_multi_family,                               \
        .summary = "wgmma and TMA, with the d's in the epilogue",                                            \
        .knobs = {HOPPER_KNOB_LIST, {"fetch_gap", 2, 0, 4}}, .advice = HOPPER_ADVICE,                        \
        .detail = &(const struct hopper_kernel){"hopper_gemm_multi", rows, cols, false}, .fits = fits,       \
        .plan = plan_multi                                                                                   \
    }

const struct variant HOPPER_MULTI_VARIANTS[] = {MULTI(128, 256), MULTI(128, 128), {0}};
