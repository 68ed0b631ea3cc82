/* The variants that put fp8 or grouped products on Hopper's GEMM pipeline. */
#include "kernels/gpu/hopper/quant_host.h"
#include "protocol/dtype.h"

enum {
    OCP_FP8 = DTYPE_BIT(KILN_E4M3) | DTYPE_BIT(KILN_E5M2),
    MAX_SPAN_TILES = 1 << 30,
};

/* Adds b and the groups. The copy engine only moves bytes, so two fp8 values pass for one of 16 bits. */
static struct gemm_problem as_halves(const struct quant_gemm_problem *problem, struct gemm_problem product) {
    const struct quant_view *b = &problem->b.values;
    int together = 16 / dtype_bits(b->dtype);
    product.k /= together;
    product.a.row_stride /= together;
    product.a.dtype = together == 1 ? b->dtype : KILN_BF16;
    product.b = (struct gemm_matrix){.address = b->address,
                                     .row_stride = 1,
                                     .col_stride = b->row_stride / together,
                                     .dtype = product.a.dtype,
                                     .is_weights = b->is_weights};
    if (problem->groups > 1) {
        product.batch_rank = 1;
        product.batch = product.batch_shape[0] = problem->groups;
        product.b.batch_strides[0] = b->group_stride / together;
    }
    return product;
}

static bool spans_fit(const struct hopper_kernel *kernel, const struct quant_gemm_problem *problem,
                      const int *knobs, struct error *why) {
    if (kernel->tile_rows != SPAN_MAX_ROWS || knobs[KNOB_CLUSTER_M] > 1 || knobs[KNOB_CLUSTER_K] > 1)
        return fail(why, KILN_BAD_VARIANT, "groups need tiles of %d rows, and clusters only along N",
                    SPAN_MAX_ROWS);

    if (problem->most_spans * divide_up(problem->n, kernel->tile_cols) > MAX_SPAN_TILES)
        return fail(why, KILN_BAD_VARIANT, "the output has over %d tiles", MAX_SPAN_TILES);
    return true;
}

static bool pipeline_fits(const struct variant *variant, const struct quant_gemm_problem *problem,
                          const int *knobs, struct error *why) {
    if (!hopper_quant_fits(problem, knobs[KNOB_SPLITS], why) ||
        (problem->spans && !spans_fit(variant->detail, problem, knobs, why)))
        return false;
    struct gemm_problem product = as_halves(problem, hopper_as_gemm(problem));
    product.batch = 1;
    if (!hopper_can_map(&product.a, product.m, product.k, ALONG_COLS))
        return fail(why, KILN_BAD_VARIANT, "the rows of a are too far apart");
    return hopper_grid_fits(variant->detail, &product, knobs, why);
}

static bool size_grid(const struct variant *variant, struct gpu *gpu,
                      const struct quant_gemm_problem *problem, const int *knobs,
                      struct hopper_gemm_args *args, struct gpu_geometry *geometry, struct error *error) {
    if (!hopper_size_grid(variant, gpu, knobs, problem->spans ? problem->most_spans : 0, args, geometry,
                          error))
        return false;
    args->schedule.spans = problem->spans;
    if (problem->spans)
        args->q.is_read_once = problem->m / problem->groups <= SPAN_MAX_ROWS / 2;
    return true;
}

static bool has_scales(const struct quant_factor *factor) {
    return factor->scale.dtype || factor->zero.dtype;
}

static bool halves_fit(const struct variant *variant, const struct quant_gemm_problem *problem,
                       const int *knobs, struct error *why) {
    if (!dtype_in(problem->a.values.dtype, DTYPES_HALF) ||
        problem->a.values.dtype != problem->b.values.dtype || has_scales(&problem->a) ||
        has_scales(&problem->b))
        return fail(why, KILN_BAD_VARIANT, "it takes a and b in one 16-bit dtype, with no scales or zeros");
    if (problem->a_rows && problem->k % SWIZZLE_LINES)
        return fail(why, KILN_BAD_VARIANT, "it gathers rows only when K is a multiple of %d", SWIZZLE_LINES);
    return (!problem->a_rows || hopper_can_copy_a(problem, why)) &&
           pipeline_fits(variant, problem, knobs, why);
}

static bool fits_grouped(const struct variant *variant, const void *any_problem, const int *knobs,
                         struct error *why) {
    const struct quant_gemm_problem *problem = any_problem;
    return problem->swiglu ? fail(why, KILN_BAD_VARIANT, "it does not take the first product of moe")
                           : halves_fit(variant, problem, knobs, why);
}

/* The copy engine cannot gather rows. */
static bool gather_a(struct gpu *gpu, const struct quant_gemm_problem *problem, struct hopper_gemm_args *args,
                     struct plan *plan, struct error *error) {
    return !problem->a_rows ||
           hopper_add_copy_of_a(gpu, problem, 0, problem->m, &args->problem.a, plan, error);
}

static bool add_grouped(const struct variant *variant, struct gpu *gpu,
                        const struct quant_gemm_problem *problem, const struct gemm_problem *product,
                        const int *knobs, struct plan *plan, struct error *error) {
    struct hopper_gemm_args args = {.problem = as_halves(problem, *product)};
    struct gpu_geometry geometry;
    return gather_a(gpu, problem, &args, plan, error) &&
           hopper_map_operands(variant->detail, gpu, knobs, &args, error) &&
           size_grid(variant, gpu, problem, knobs, &args, &geometry, error) &&
           gpu_add_launch(plan, &geometry, &args, sizeof args, error);
}

static bool plan_grouped(const struct variant *variant, struct device *device, const void *problem,
                         const int *knobs, struct plan *plan, struct error *error) {
    return hopper_plan_quant(variant, device, problem, knobs, add_grouped, plan, error);
}

/* As a gated_gemm problem, whose n counts the gate's columns and up's. */
static struct gemm_problem as_gated(const struct quant_gemm_problem *problem, struct gemm_problem product) {
    product = as_halves(problem, product);
    product.n *= 2;
    product.act = ACT_SILU;
    return product;
}

static bool fits_experts(const struct variant *variant, const void *any_problem, const int *knobs,
                         struct error *why) {
    const struct quant_gemm_problem *problem = any_problem;
    if (!problem->swiglu || problem->n % SWIZZLE_LINES || problem->n > INT32_MAX / 2)
        return fail(why, KILN_BAD_VARIANT, "it takes only the first product of moe, with I a multiple of %d",
                    SWIZZLE_LINES);
    if (!halves_fit(variant, problem, knobs, why))
        return false;
    struct gemm_problem product = as_gated(problem, hopper_as_gemm(problem));
    return hopper_can_map_gated(&product) ||
           fail(why, KILN_BAD_VARIANT, "it needs experts that lie a multiple of %d rows apart",
                SWIZZLE_LINES);
}

static bool plan_experts(const struct variant *variant, struct device *device, const void *any_problem,
                         const int *knobs, struct plan *plan, struct error *error) {
    const struct quant_gemm_problem *problem = any_problem;
    struct gpu *gpu = gpu_of(device);
    struct hopper_gemm_args args = {.problem = as_gated(problem, hopper_as_gemm(problem))};
    struct gpu_geometry geometry;
    if (!gather_a(gpu, problem, &args, plan, error) ||
        !hopper_map_gated(variant->detail, gpu, knobs, &args, error) ||
        !size_grid(variant, gpu, problem, knobs, &args, &geometry, error))
        return false;
    args.problem.n = problem->n; /* the epilogue counts its own columns */
    return gpu_add_launch(plan, &geometry, &args, sizeof args, error);
}

static bool parts_share_scales(const struct quant_gemm_problem *problem) {
    return problem->b.block_rows >= problem->n || problem->b.block_rows % FP8_PART_Q == 0;
}

static bool fits_fp8(const struct variant *variant, const void *any_problem, const int *knobs,
                     struct error *why) {
    const struct quant_gemm_problem *problem = any_problem;
    const struct quant_factor *a = &problem->a, *b = &problem->b;
    if (!dtype_in(a->values.dtype, OCP_FP8) || !dtype_in(b->values.dtype, OCP_FP8) || a->zero.dtype ||
        b->zero.dtype || problem->k % 2)
        return fail(why, KILN_BAD_VARIANT, "it takes a and b in e4m3 or e5m2, with no zeros and an even K");
    if (problem->a_rows || problem->swiglu)
        return fail(why, KILN_BAD_VARIANT, "it neither gathers rows nor takes the first product of moe");
    if (!has_blocks_of(a, problem->k, FP8_STEP_K) || !has_blocks_of(b, problem->k, FP8_STEP_K) ||
        (b->block_k < problem->k && !parts_share_scales(problem)))
        return fail(why, KILN_BAD_VARIANT,
                    "blocks that divide K must be multiples of %d along it, and b's then along N too",
                    FP8_STEP_K);
    return hopper_blocks_fit(a, "a", why) && hopper_blocks_fit(b, "b", why) &&
           pipeline_fits(variant, problem, knobs, why);
}

static bool add_fp8(const struct variant *variant, struct gpu *gpu, const struct quant_gemm_problem *problem,
                    const struct gemm_problem *product, const int *knobs, struct plan *plan,
                    struct error *error) {
    struct hopper_fp8_args args = {.gemm.problem = as_halves(problem, *product),
                                   .a = hopper_factor_blocks(&problem->a),
                                   .b = hopper_factor_blocks(&problem->b),
                                   .last_k = problem->k - 1,
                                   .a_is_e5m2 = problem->a.values.dtype == KILN_E5M2,
                                   .b_is_e5m2 = problem->b.values.dtype == KILN_E5M2};
    args.scales_at_end =
        !args.a_is_e5m2 && !args.b_is_e5m2 && smaller(problem->a.block_k, problem->b.block_k) >= problem->k;
    struct gpu_geometry geometry;
    if (!hopper_map_operands(variant->detail, gpu, knobs, &args.gemm, error) ||
        !size_grid(variant, gpu, problem, knobs, &args.gemm, &geometry, error))
        return false;
    if (!parts_share_scales(problem)) {
        args.column_scale = args.b.scale;
        args.b.scale = (struct block_numbers){0};
    } else if (problem->b.block_rows < problem->n) { /* a moved tile's parts would straddle the blocks */
        args.gemm.q.last_start = INT32_MAX;
    }
    return gpu_add_launch(plan, &geometry, &args, sizeof args, error);
}

static bool plan_fp8(const struct variant *variant, struct device *device, const void *problem,
                     const int *knobs, struct plan *plan, struct error *error) {
    return hopper_plan_quant(variant, device, problem, knobs, add_fp8, plan, error);
}

#define WIDE(kind, summary_, source, rows, cols)                                                             \
    {                                                                                                        \
        .name = "hopper_" #kind "_" #rows "x" #cols, .family = &quant_gemm_family, .summary = (summary_),    \
        .knobs = HOPPER_KNOBS, .advice = HOPPER_ADVICE,                                                      \
        .detail = &(const struct hopper_kernel){source, rows, cols, false}, .fits = fits_##kind,             \
        .plan = plan_##kind                                                                                  \
    }
#define FP8(rows, cols)                                                                                      \
    WIDE(fp8, "wgmma on fp8, scaled in f32 for each 128 of K", "hopper_quant_wide", rows, cols)
#define GROUPED(rows, cols) WIDE(grouped, "wgmma on groups of 16-bit rows", "hopper_quant_wide", rows, cols)
#define EXPERTS(rows, cols)                                                                                  \
    WIDE(experts, "wgmma on groups of 16-bit rows, with SwiGLU in the epilogue", "hopper_gemm_gated", rows,  \
         cols)

const struct variant HOPPER_WIDE_QUANT_VARIANTS[] = {
    FP8(128, 256),     FP8(128, 128),     FP8(128, 64),      FP8(64, 128), FP8(64, 64),
    GROUPED(128, 256), GROUPED(128, 128), EXPERTS(128, 256), {0},
};
