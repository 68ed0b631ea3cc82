/* The host side of Hopper's kernels for the block dtypes. */
#include <stdio.h>

#include "kernels/gpu/gemm_variants.h"
#include "kernels/gpu/hopper/blocks_args.h"
#include "kernels/gpu/quant_variants.h"
#include "protocol/dtype.h"

enum {
    KNOB_SHARED_KIB = KNOB_SPLITS + 1,
    KNOB_ONCE,
    KNOB_SOLO_KIB,
    KNOB_LEAD,
    KNOB_PACE,
};

enum {
    KIB = 1024,
    MOST_KIB = 227,
    LEAST_KIB = 74, /* at which three blocks share a multiprocessor */
    BOX_UNIT = 16,
    STAGE_UNIT = 128,
};

static int rows_of(const struct variant *variant) {
    return *(const int *)variant->detail;
}

static int stage_bytes(const struct quant_gemm_problem *problem, bool is_thin) {
    int lines = BLOCKS_WAVE_LINES * hopper_blocks_line_pitch(problem->b.values.dtype);
    return (int)round_up(lines + (is_thin ? problem->m * HOPPER_BLOCKS_THIN_PITCH : 0), STAGE_UNIT);
}

/* The last line is read up to a word past its end. */
static int bytes_outside_rings(bool is_thin) {
    return (is_thin ? HOPPER_BLOCKS_THIN_HEAD : HOPPER_BLOCKS_WIDE_HEAD) + BOX_UNIT;
}

static int stages_in(int kib, const struct quant_gemm_problem *problem, bool is_thin) {
    return (kib * KIB - bytes_outside_rings(is_thin)) / BLOCKS_WAVES / stage_bytes(problem, is_thin);
}

static bool is_mappable(uint64_t address, int64_t pitch, int64_t width) {
    return address % BOX_UNIT == 0 && pitch % BOX_UNIT == 0 && pitch >= width && pitch < INT64_C(1) << 39;
}

static bool fits(const struct variant *variant, const void *any_problem, const int *knobs,
                 struct error *why) {
    const struct quant_gemm_problem *problem = any_problem;
    const struct quant_view *a = &problem->a.values, *b = &problem->b.values;
    bool is_thin = rows_of(variant) == BLOCKS_WAVE_ROWS;
    if (!blocks_fit(problem, knobs[KNOB_SPLITS], why))
        return false;
    if (problem->spans || a->dtype == KILN_F32)
        return fail(why, KILN_BAD_VARIANT, "it takes neither groups nor f32 activations");
    if (is_thin && problem->m > BLOCKS_WAVE_ROWS)
        return fail(why, KILN_BAD_VARIANT, "it takes up to %d rows, not %d", BLOCKS_WAVE_ROWS, problem->m);
    if (stages_in(knobs[KNOB_SHARED_KIB], problem, is_thin) < 2)
        return fail(why, KILN_BAD_VARIANT, "two stages do not fit in %d KiB", knobs[KNOB_SHARED_KIB]);
    if (problem->k == 0 || problem->k % BLOCKS_LONGEST_STEP)
        return fail(why, KILN_BAD_VARIANT, "it needs K a positive multiple of %d, not %d",
                    BLOCKS_LONGEST_STEP, problem->k);
    return (is_mappable(b->address, dtype_bytes(b->dtype, b->row_stride),
                        dtype_bytes(b->dtype, problem->k)) &&
            is_mappable(a->address, dtype_bytes(a->dtype, a->row_stride),
                        dtype_bytes(a->dtype, problem->k))) ||
           fail(why, KILN_BAD_VARIANT, "it needs several lines of b, on 16-byte boundaries");
}

/* In boxes of `box_rows` x `box_bytes`. Sets where the last one of a row starts. */
static bool map_rows(struct gpu *gpu, const struct quant_view *view, int32_t rows, int32_t k,
                     struct tensor_map_spec box, struct tensor_map *map, int32_t *last_start,
                     struct error *error) {
    uint64_t pitch = (uint64_t)dtype_bytes(view->dtype, view->row_stride);
    int64_t width = dtype_bytes(view->dtype, k);
    *last_start = (int32_t)larger(round_up(width, BOX_UNIT) - (int64_t)box.box_cols * box.element_bytes, 0);
    struct tensor_map_spec spec = {.address = view->address,
                                   .sizes = {(uint64_t)width / box.element_bytes, (uint64_t)rows, 1, 1},
                                   .byte_strides = {pitch, pitch, pitch},
                                   .box_rows = box.box_rows,
                                   .box_cols = box.box_cols,
                                   .element_bytes = box.element_bytes,
                                   .swizzle = SWIZZLE_NONE};
    return gpu_enter(gpu, error) && gpu_check(gpu, gpu->driver->encode_tensor_map(map, &spec),
                                              "describing a product's operand", error);
}

static bool map_operands(struct gpu *gpu, bool is_thin, struct hopper_blocks_args *args,
                         struct error *error) {
    const struct quant_gemm_problem *problem = &args->blocks.product.problem;
    struct tensor_map_spec lines = {.box_rows = BLOCKS_WAVE_LINES,
                                    .box_cols =
                                        (uint32_t)hopper_blocks_line_pitch(problem->b.values.dtype) / 2,
                                    .element_bytes = 2};
    struct tensor_map_spec rows = {.box_rows = (uint32_t)smaller(problem->m, BLOCKS_ROWS),
                                   .box_cols =
                                       (is_thin ? HOPPER_BLOCKS_THIN_PITCH : HOPPER_BLOCKS_WIDE_PITCH) / 4,
                                   .element_bytes = 4};
    return map_rows(gpu, &problem->b.values, problem->n, problem->k, lines, &args->lines,
                    &args->last_line_start, error) &&
           map_rows(gpu, &problem->a.values, problem->m, problem->k, rows, &args->rows, &args->last_row_start,
                    error);
}

/* Returns a block's shared memory. Blocks that could each have a multiprocessor may claim more than they use,
 * so that they do not pair up on those that are free first. */
static uint32_t size_rings(struct hopper_blocks_args *args, bool is_thin, const int *knobs, int units) {
    const struct quant_gemm_problem *problem = &args->blocks.product.problem;
    bool is_solo = args->tiles <= units && knobs[KNOB_SOLO_KIB];
    int kib = (int)larger(knobs[KNOB_SHARED_KIB], is_solo ? knobs[KNOB_SOLO_KIB] : 0);
    int64_t useful = smaller(args->blocks.slice_length / BLOCKS_LONGEST_STEP, HOPPER_BLOCKS_STAGES);
    args->stage_bytes = stage_bytes(problem, is_thin);
    args->stages = (int32_t)smaller(stages_in(kib, problem, is_thin), useful);
    return (uint32_t)(is_solo
                          ? kib * KIB
                          : bytes_outside_rings(is_thin) + BLOCKS_WAVES * args->stages * args->stage_bytes);
}

static bool plan_product(const struct variant *variant, struct device *device, const void *any_problem,
                         const int *knobs, struct plan *plan, struct error *error) {
    const struct quant_gemm_problem *problem = any_problem;
    struct gpu *gpu = gpu_of(device);
    int rows = rows_of(variant), units = device->info.units;
    bool is_thin = rows == BLOCKS_WAVE_ROWS;
    struct hopper_blocks_args args = {.blocks = blocks_divide(problem, rows, knobs[KNOB_SPLITS], units),
                                      .reads_once = knobs[KNOB_ONCE]};
    struct quant_gemm_args *product = &args.blocks.product;
    struct gemm_problem sum = quant_divide_k(product, BLOCKS_LONGEST_STEP, plan);
    int cols = BLOCKS_COLS >> args.blocks.slice_shift;
    if (is_thin) {
        args.blocks.leads = knobs[KNOB_LEAD];
        args.early_stages = args.blocks.starts_early ? knobs[KNOB_PACE] : 0;
        args.tiles = (int32_t)divide_up(problem->n, cols);
    }
    struct gpu_geometry geometry = {.threads = BLOCKS_WAVES * BLOCKS_NVIDIA_WAVE,
                                    .cluster = 1,
                                    .shared_bytes = size_rings(&args, is_thin, knobs, units)};
    char name[64];
    snprintf(name, sizeof name, "%s_%s_%s", variant->name, dtype_name(problem->b.values.dtype),
             dtype_name(problem->a.values.dtype));
    return map_operands(gpu, is_thin, &args, error) &&
           quant_find_workers(gpu, "hopper_blocks", is_thin ? name : variant->name, rows, cols, product,
                              &geometry, error) &&
           gpu_add_launch(plan, &geometry, &args, sizeof args, error) &&
           (product->splits == 1 || gemm_add_finish(gpu, &sum, plan, error));
}

#define PRODUCT(rows, ...)                                                                                   \
    {                                                                                                        \
        .name = "hopper_blocks_" #rows, .family = &quant_gemm_family,                                        \
        .summary = "blocks_" #rows "x128, fed by TMA",                                                       \
        .knobs = {{"splits", 0, 0, BLOCKS_WAVES}, {"shared_kib", 110, LEAST_KIB, MOST_KIB}, __VA_ARGS__},    \
        .detail = &(const int){rows}, .fits = fits, .plan = plan_product                                     \
    }

const struct variant HOPPER_BLOCKS_VARIANTS[] = {
    PRODUCT(8, {"once", 1, 0, 1}, {"solo_kib", 115, 0, MOST_KIB}, {"lead", 0, 0, 1},
            {"pace", 1, 0, HOPPER_BLOCKS_STAGES}),
    PRODUCT(64, {"once", 0, 0, 1}),
    {0},
};
