#include "kernels/gpu/hopper/quant_host.h"

#include <stdlib.h>

#include "kernels/gpu/code.h"
#include "protocol/dtype.h"

enum {
    LINE_UNIT_BITS = 128,
    MAX_PARTIALS = 64 << 20,
    MAX_COPIED_ELEMENTS = 128 << 20, /* the copy cannot yield */
    SCALE_DTYPES = DTYPES_PLAIN | DTYPE_BIT(KILN_E8M0),
    ZERO_DTYPES = DTYPES_PLAIN | DTYPES_INT8 | DTYPE_BIT(KILN_I32),
};

static bool is_mappable_stride(int64_t stride, kiln_dtype dtype) {
    const int64_t limit = INT64_C(1) << 39;
    return stride >= 0 && stride < limit && stride * dtype_bits(dtype) % LINE_UNIT_BITS == 0;
}

static bool can_map_b(const struct quant_gemm_problem *problem) {
    const struct quant_view *b = &problem->b.values;
    return b->col_stride == 1 && b->address % (LINE_UNIT_BITS / 8) == 0 && b->row_stride != 0 &&
           is_mappable_stride(b->row_stride, b->dtype) && is_mappable_stride(b->group_stride, b->dtype);
}

bool hopper_quant_fits(const struct quant_gemm_problem *problem, int splits, struct error *why) {
    if (problem->ragged || problem->out.dtype == KILN_I32 || problem->k == 0)
        return fail(why, KILN_BAD_VARIANT, "it takes neither sizes for each group, nor i32 sums, nor K = 0");
    if (!can_map_b(problem))
        return fail(
            why, KILN_BAD_VARIANT,
            "it needs b contiguous along K, in several lines on 16-byte boundaries, with no negative stride");
    if (splits > 1 && problem->spans)
        return fail(why, KILN_BAD_VARIANT, "it cannot split K for groups");
    if (splits > 1 && larger(problem->m, GEMM_INVARIANT_ROWS) * problem->n > MAX_PARTIALS / splits)
        return fail(why, KILN_BAD_VARIANT, "%d splits would have over %d partial sums", splits, MAX_PARTIALS);
    return true;
}

static bool numbers_fit(const struct quant_view *view, unsigned dtypes) {
    const int64_t limit = INT32_MAX / sizeof(float);
    return !view->dtype || (dtype_in(view->dtype, dtypes) && llabs(view->row_stride) < limit &&
                            llabs(view->col_stride) < limit);
}

bool hopper_blocks_fit(const struct quant_factor *factor, const char *name, struct error *why) {
    if (!numbers_fit(&factor->scale, SCALE_DTYPES))
        return fail(why, KILN_BAD_VARIANT,
                    "it needs %s_scale in f32, f16, bf16 or e8m0, with strides under 2^29", name);
    if (!numbers_fit(&factor->zero, ZERO_DTYPES))
        return fail(why, KILN_BAD_VARIANT,
                    "it needs %s_zero in f32, f16, bf16, i8, u8 or i32, with strides under 2^29", name);
    return true;
}

static struct block_numbers block_numbers(const struct quant_view *view) {
    if (!view->dtype)
        return (struct block_numbers){0};
    int size = dtype_size(view->dtype);
    return (struct block_numbers){.address = view->address,
                                  .group_stride = view->group_stride * size,
                                  .row_stride = (int32_t)(view->row_stride * size),
                                  .col_stride = (int32_t)(view->col_stride * size),
                                  .dtype = view->dtype,
                                  .size = size,
                                  .shift =
                                      view->dtype == KILN_E8M0 ? dtype_digits(KILN_F32) - 1 : 32 - 8 * size,
                                  .is_integer = dtype_is_integer(view->dtype)};
}

struct factor_blocks hopper_factor_blocks(const struct quant_factor *factor) {
    return (struct factor_blocks){block_numbers(&factor->scale), block_numbers(&factor->zero),
                                  divisor_of(factor->block_rows), divisor_of(factor->block_k)};
}

static struct gemm_matrix as_matrix(const struct quant_view *view) {
    return (struct gemm_matrix){.address = view->address,
                                .row_stride = view->row_stride,
                                .col_stride = view->col_stride,
                                .dtype = view->dtype};
}

struct gemm_problem hopper_as_gemm(const struct quant_gemm_problem *problem) {
    return (struct gemm_problem){.m = problem->m,
                                 .n = problem->n,
                                 .k = problem->k,
                                 .batch = 1,
                                 .act = problem->act,
                                 .alpha = 1,
                                 .split_k = 1,
                                 .live_rows = problem->live_rows,
                                 .a = as_matrix(&problem->a.values),
                                 .bias = as_matrix(&problem->bias),
                                 .out = as_matrix(&problem->out)};
}

bool hopper_can_copy_a(const struct quant_gemm_problem *problem, struct error *why) {
    return larger(problem->m, GEMM_INVARIANT_ROWS) * round_up(problem->k, HOPPER_STEP_K) <=
               MAX_COPIED_ELEMENTS ||
           fail(why, KILN_BAD_VARIANT, "it copies a, which has over %d elements", MAX_COPIED_ELEMENTS);
}

bool hopper_add_copy_of_a(struct gpu *gpu, const struct quant_gemm_problem *problem, int bits, int64_t rows,
                          struct gemm_matrix *copy, struct plan *plan, struct error *error) {
    int64_t pitch = round_up(problem->k, HOPPER_STEP_K), chunks = pitch / STREAM_FINE_K;
    *copy = (struct gemm_matrix){.address = plan_claim_scratch(plan, rows * pitch * sizeof(uint16_t)),
                                 .row_stride = pitch,
                                 .col_stride = 1,
                                 .dtype = problem->a.values.dtype};
    struct hopper_arrange_args args = {.from = problem->a.values.address,
                                       .to = copy->address,
                                       .a_rows = problem->a_rows,
                                       .row_stride = problem->a.values.row_stride,
                                       .chunks = divisor_of(chunks),
                                       .count = (uint32_t)(problem->m * chunks),
                                       .last_row = problem->call_rows - 1,
                                       .k = problem->k,
                                       .bits = bits};
    struct gpu_geometry geometry = {
        .blocks = (uint32_t)divide_up(args.count, ARRANGE_THREADS), .threads = ARRANGE_THREADS, .cluster = 1};
    int resident;
    return code_find(gpu, "hopper_quant_arranged", "hopper_arrange", &geometry, &resident, error) &&
           gpu_add_launch(plan, &geometry, &args, sizeof args, error);
}

bool hopper_plan_quant(const struct variant *variant, struct device *device,
                       const struct quant_gemm_problem *problem, const int *knobs, hopper_quant_step *step,
                       struct plan *plan, struct error *error) {
    struct gpu *gpu = gpu_of(device);
    struct gemm_problem product = hopper_as_gemm(problem);
    product.split_k = knobs[KNOB_SPLITS];
    if (product.split_k == 1)
        return step(variant, gpu, problem, &product, knobs, plan, error);
    struct gemm_problem sum = gemm_divert_to_partials(&product, plan);
    return step(variant, gpu, problem, &product, knobs, plan, error) &&
           gemm_add_finish(gpu, &sum, plan, error);
}
