/* The Hopper variants of the gated_gemm family. They take only the plain case: two steps serve the rest. */
#include "kernels/gpu/hopper/gemm_host.h"

static bool fits(const struct variant *variant, const void *any_problem, const int *knobs,
                 struct error *why) {
    const struct gemm_problem *problem = any_problem;
    int32_t width = problem->n / 2;
    if (problem->b.dtype == KILN_F32 || problem->a.dtype != problem->b.dtype ||
        problem->out.dtype == KILN_F32)
        return fail(why, KILN_BAD_VARIANT, "it does not take f32");
    if (problem->batch_rank)
        return fail(why, KILN_BAD_VARIANT, "it needs rows that are evenly spaced");
    if (problem->k == 0 || problem->k > GEMM_LONGEST_TILE_K)
        return fail(why, KILN_BAD_VARIANT, "it needs K from 1 to %d, not %d", GEMM_LONGEST_TILE_K,
                    problem->k);
    if (width % SWIZZLE_LINES)
        return fail(why, KILN_BAD_VARIANT, "it needs I to be a multiple of %d, not %d", SWIZZLE_LINES, width);
    if (knobs[KNOB_SPLITS] > 1 || knobs[KNOB_CLUSTER_K] > 1)
        return fail(why, KILN_BAD_VARIANT, "it cannot divide K");
    if (!hopper_can_map_gated(problem))
        return fail(why, KILN_BAD_VARIANT,
                    "it needs contiguous rows on 16-byte boundaries, with no negative stride");
    return hopper_grid_fits(variant->detail, problem, knobs, why);
}

static bool plan_gated(const struct variant *variant, struct device *device, const void *problem,
                       const int *knobs, struct plan *plan, struct error *error) {
    struct hopper_gemm_args args = {.problem = *(const struct gemm_problem *)problem};
    struct gpu_geometry geometry;
    args.problem.split_k = 1;
    return hopper_map_gated(variant->detail, gpu_of(device), knobs, &args, error) &&
           hopper_size_grid(variant, gpu_of(device), knobs, 0, &args, &geometry, error) &&
           gpu_add_launch(plan, &geometry, &args, sizeof args, error);
}

#define GATED(rows, cols)                                                                                    \
    {                                                                                                        \
        .name = "hopper_gated_" #rows "x" #cols, .family = &gated_gemm_family,                               \
        .summary = "wgmma and TMA, with the gate in the epilogue", .knobs = HOPPER_KNOBS,                    \
        .advice = HOPPER_ADVICE,                                                                             \
        .detail = &(const struct hopper_kernel){"hopper_gemm_gated", rows, cols, false}, .fits = fits,       \
        .plan = plan_gated                                                                                   \
    }

const struct variant HOPPER_GATED_VARIANTS[] = {GATED(128, 256), GATED(128, 128), {0}};
