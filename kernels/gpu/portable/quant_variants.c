/* The host side of the portable kernels for quantized and grouped products. */
#include "kernels/gpu/quant_variants.h"

#include "kernels/gpu/gemm_variants.h"
#include "kernels/gpu/portable/quant_args.h"
#include "protocol/dtype.h"

enum {
    BLOCKS_A_UNIT = 4,          /* that splitting K aims for */
    SHORTEST_SPLIT = 512,       /* or the partial sums cost more than they gain */
    LONGEST_I8_GRAIN = 1 << 16, /* whose sum cannot overflow */
    DTYPES_E5M2 = DTYPE_BIT(KILN_E5M2) | DTYPE_BIT(KILN_E5M2FNUZ),
    DTYPES_SCALE = DTYPE_BIT(KILN_DTYPE_NONE) | DTYPES_PLAIN | DTYPE_BIT(KILN_E8M0),
    DTYPES_ZERO = DTYPES_SCALE | DTYPES_INT8 | DTYPE_BIT(KILN_I32),
};

struct quant_kernel {
    int tile_rows, tile_cols;
    unsigned native; /* the dtypes that it multiplies as they are */
    bool widens;
    bool flushes; /* its instruction takes subnormals for zero */
};

static bool uses_matrix_cores(const struct quant_kernel *kernel) {
    return kernel->native || kernel->widens;
}

/* Which has codes that are subnormal in f16. */
static bool has_e5m2(const struct quant_gemm_problem *problem) {
    return dtype_in(problem->a.values.dtype, DTYPES_E5M2) || dtype_in(problem->b.values.dtype, DTYPES_E5M2);
}

/* The 16-bit dtype that both operands are multiplied in. */
static kiln_dtype widened_dtype(const struct quant_gemm_problem *problem) {
    kiln_dtype a = problem->a.values.dtype, b = problem->b.values.dtype;
    if (dtype_in(a, DTYPES_HALF) || dtype_in(b, DTYPES_HALF))
        return dtype_in(a, DTYPES_HALF) ? a : b;
    return has_e5m2(problem) ? KILN_BF16 : KILN_F16;
}

/* Whether `dtype` holds every difference of a code and a zero. */
static bool subtracts_exactly(const struct quant_factor *factor, kiln_dtype dtype) {
    kiln_dtype codes = factor->values.dtype, zero = factor->zero.dtype;
    double limit = 1 << dtype_digits(dtype);
    return zero && dtype_is_integer(codes) && dtype_is_integer(zero) &&
           dtype_most(codes) - dtype_least(zero) <= limit && dtype_most(zero) - dtype_least(codes) <= limit;
}

static bool has_lines_aligned_to(const struct quant_gemm_problem *problem, int bytes) {
    const struct quant_view *b = &problem->b.values;
    int unit = bytes * 8 / dtype_bits(b->dtype);
    return (b->col_stride == 1 || problem->k <= 1) && b->address % (uint64_t)bytes == 0 &&
           b->row_stride % unit == 0 && b->group_stride % unit == 0;
}

static bool scales_fit(const struct quant_factor *factor, int32_t k, struct error *why) {
    if (!dtype_in(factor->scale.dtype, DTYPES_SCALE))
        return fail(why, KILN_BAD_VARIANT, "it does not take scales in %s", dtype_name(factor->scale.dtype));
    if (!dtype_in(factor->zero.dtype, DTYPES_ZERO))
        return fail(why, KILN_BAD_VARIANT, "it does not take zeros in %s", dtype_name(factor->zero.dtype));
    return factor->block_k >= k || factor->block_k % QUANT_PART == 0 ||
           fail(why, KILN_BAD_VARIANT, "it needs blocks a multiple of %d long, not %d", QUANT_PART,
                factor->block_k);
}

static bool takes_dtypes(const struct quant_kernel *kernel, const struct quant_gemm_problem *problem) {
    kiln_dtype a = problem->a.values.dtype, b = problem->b.values.dtype;
    if (!kernel->widens)
        return dtype_in(a, kernel->native) && dtype_in(b, kernel->native) && (a == KILN_I8) == (b == KILN_I8);
    bool loses_codes = kernel->flushes && has_e5m2(problem) && widened_dtype(problem) == KILN_F16;
    return b != KILN_F32 && problem->out.dtype != KILN_I32 && !loses_codes;
}

static bool dtypes_fit(const struct quant_kernel *kernel, const struct quant_gemm_problem *problem,
                       struct error *why) {
    const struct quant_factor *a = &problem->a, *b = &problem->b;
    if (!takes_dtypes(kernel, problem))
        return fail(why, KILN_BAD_VARIANT, "it does not take %s times %s to %s", dtype_name(a->values.dtype),
                    dtype_name(b->values.dtype), dtype_name(problem->out.dtype));
    if (!kernel->widens)
        return !(a->zero.dtype || b->zero.dtype) || fail(why, KILN_BAD_VARIANT, "it takes no zeros");
    return !a->zero.dtype || subtracts_exactly(a, widened_dtype(problem)) ||
           fail(why, KILN_BAD_VARIANT, "it cannot subtract %s zeros from %s activations exactly",
                dtype_name(a->zero.dtype), dtype_name(a->values.dtype));
}

static bool fits(const struct variant *variant, const void *any_problem, const int *knobs,
                 struct error *why) {
    (void)knobs;
    const struct quant_gemm_problem *problem = any_problem;
    if (dtype_in(problem->b.values.dtype, DTYPES_BLOCKED))
        return fail(why, KILN_BAD_VARIANT, "it takes no block dtype");
    if (!uses_matrix_cores(variant->detail))
        return true;
    return dtypes_fit(variant->detail, problem, why) && scales_fit(&problem->a, problem->k, why) &&
           scales_fit(&problem->b, problem->k, why) &&
           (!dtype_in(problem->b.values.dtype, DTYPES_PACKED) || has_lines_aligned_to(problem, 1) ||
            fail(why, KILN_BAD_VARIANT,
                 "it needs a packed b contiguous along K, in lines that start on a byte"));
}

static struct convert_view convert_view_of(const struct quant_view *view) {
    return (struct convert_view){view->address, view->row_stride, view->col_stride, .dtype = view->dtype};
}

/* Replaces a's codes by 16-bit floats in scratch, with the zero subtracted, once for all tiles. */
static bool add_widening_of_a(struct gpu *gpu, struct quant_gemm_problem *problem, struct plan *plan,
                              struct error *error) {
    struct quant_factor *a = &problem->a;
    struct convert_problem widening = {.step = CONVERT_DEQUANTIZE,
                                       .rows = problem->a_rows ? problem->call_rows : problem->m,
                                       .columns = problem->k,
                                       .block_rows = a->block_rows,
                                       .block_columns = a->block_k,
                                       .batch = 1,
                                       .codes = convert_view_of(&a->values),
                                       .zero = convert_view_of(&a->zero)};
    int64_t pitch = round_up(problem->k, QUANT_GEMM_A_ALIGNMENT / sizeof(uint16_t));
    a->values = (struct quant_view){
        .address = plan_claim_scratch(plan, (uint64_t)(widening.rows * pitch) * sizeof(uint16_t)),
        .row_stride = pitch,
        .col_stride = 1,
        .dtype = widened_dtype(problem)};
    a->zero = (struct quant_view){0};
    widening.plain = convert_view_of(&a->values);
    return problem->k == 0 || gpu_add_dequantize(gpu, &widening, plan, error);
}

/* 0 stands for the longest k. */
static struct part_count part_count_of(int32_t length) {
    int32_t parts = (length ? length : QUANT_GEMM_MAX_K) / QUANT_PART;
    return (struct part_count){parts, (uint32_t)divide_up((int64_t)1 << 31, parts)};
}

static int32_t common_divisor(int32_t a, int32_t b) {
    while (b) {
        int32_t remainder = a % b;
        a = b;
        b = remainder;
    }
    return a;
}

static uint32_t tasks_of(const struct quant_gemm_problem *problem) {
    const struct quant_factor *a = &problem->a, *b = &problem->b;
    uint32_t tasks = (a->scale.dtype ? SCALE_ROWS : 0) | (b->scale.dtype ? SCALE_COLS : 0);
    if (b->zero.dtype)
        tasks |= subtracts_exactly(b, a->values.dtype) ? ZERO_FROM_CODES : ZERO_FROM_SUMS;
    if (dtype_in(a->values.dtype, DTYPES_HALF))
        return tasks | (a->values.dtype == KILN_F16 ? MULTIPLY_F16 : MULTIPLY_BF16);
    if (a->values.dtype == KILN_I8)
        return tasks | MULTIPLY_I8 | (problem->out.dtype == KILN_I32 ? KEEP_INTEGERS : SUMS_TO_FLOAT);
    if (dtype_in(a->values.dtype, DTYPES_E5M2))
        return tasks | (dtype_in(b->values.dtype, DTYPES_E5M2) ? MULTIPLY_E5M2_E5M2 : MULTIPLY_E5M2_E4M3);
    return tasks | (dtype_in(b->values.dtype, DTYPES_E5M2) ? MULTIPLY_E4M3_E5M2 : MULTIPLY_E4M3_E4M3);
}

static void describe_steps(const struct quant_kernel *kernel, struct quant_gemm_args *args) {
    const struct quant_gemm_problem *problem = &args->problem;
    struct quant_steps *steps = &args->steps;
    int32_t a_block = problem->a.block_k < problem->k ? problem->a.block_k : 0;
    int32_t b_block = problem->b.block_k < problem->k ? problem->b.block_k : 0;
    args->a_block = part_count_of(a_block);
    args->b_block = part_count_of(b_block);
    steps->tasks = tasks_of(problem);
    int32_t grain = common_divisor(a_block, b_block);
    if (steps->tasks & SUMS_TO_FLOAT && (!grain || grain > LONGEST_I8_GRAIN))
        grain = common_divisor(grain, LONGEST_I8_GRAIN);
    steps->grain = part_count_of(grain);
    steps->b_dtype = problem->b.values.dtype;
    steps->b_bits = dtype_bits(steps->b_dtype);
    steps->depth = QUANT_STEP_BYTES * 8 / steps->b_bits;
    steps->slabs = kernel->widens ? steps->depth / QUANT_PART : 1;
    steps->has_short_grains = grain % steps->depth != 0;
    steps->single_slabs = steps->has_short_grains ? 1 : steps->slabs;
    if (kernel->tile_rows == QUANT_FEW_ROWS && steps->b_bits == 4 && dtype_is_integer(steps->b_dtype) &&
        !steps->has_short_grains && !(steps->tasks & ZERO_FROM_SUMS)) {
        steps->tasks |= steps->tasks & MULTIPLY_F16 ? INT4_STEPS_F16 : INT4_STEPS_BF16;
        steps->single_slabs = 0;
    }
    steps->in_order = steps->has_short_grains && steps->slabs > 1;
    steps->load_size = has_lines_aligned_to(problem, sizeof(uint32_t)) ? sizeof(uint32_t) : 1;
    if (!steps->in_order && has_lines_aligned_to(problem, QUANT_GEMM_A_ALIGNMENT))
        steps->load_size = QUANT_GEMM_A_ALIGNMENT;
}

/* The same for any number of rows up to GEMM_INVARIANT_ROWS, and for any height of tile. */
static int32_t choose_splits(const struct quant_gemm_problem *problem, int tile_cols, int units,
                             int from_table) {
    if (problem->spans || problem->out.dtype == KILN_I32)
        return 1;
    int64_t tiles = divide_up(problem->m, GEMM_INVARIANT_ROWS) * divide_up(problem->n, tile_cols);
    int64_t useful = smaller((int64_t)units * BLOCKS_A_UNIT / tiles, problem->k / SHORTEST_SPLIT);
    return from_table ? from_table : (int32_t)clamp(useful, 1, GEMM_MAX_SPLITS);
}

static struct gemm_matrix gemm_matrix_of(const struct quant_view *view) {
    return (struct gemm_matrix){view->address, view->row_stride, view->col_stride,
                                .dtype = view->dtype == KILN_I32 ? KILN_F32 : view->dtype};
}

struct gemm_problem quant_divide_k(struct quant_gemm_args *args, int step, struct plan *plan) {
    struct quant_gemm_problem *problem = &args->problem;
    args->split_length = (int32_t)round_up(divide_up(problem->k, args->splits), step);
    struct gemm_problem epilogue = {.m = problem->m,
                                    .n = problem->n,
                                    .batch = 1,
                                    .act = problem->act,
                                    .alpha = 1,
                                    .split_k = args->splits,
                                    .live_rows = problem->live_rows,
                                    .bias = gemm_matrix_of(&problem->bias),
                                    .out = gemm_matrix_of(&problem->out)};
    struct gemm_problem sum = args->splits > 1 ? gemm_divert_to_partials(&epilogue, plan) : epilogue;
    problem->act = epilogue.act;
    args->bias = epilogue.bias;
    args->out = epilogue.out;
    args->split_stride = epilogue.split_stride;
    return sum;
}

bool quant_find_workers(struct gpu *gpu, const char *source, const char *name, int tile_rows, int tile_cols,
                        struct quant_gemm_args *args, struct gpu_geometry *geometry, struct error *error) {
    const struct quant_gemm_problem *problem = &args->problem;
    int64_t down = problem->spans ? larger(problem->most_spans, 1) : divide_up(problem->m, tile_rows);
    int64_t across = divide_up(problem->n, problem->swiglu ? tile_cols / 2 : tile_cols);
    int64_t tiles = down * across * args->splits;
    if (tiles > INT32_MAX)
        return fail(error, KILN_LIMIT_EXCEEDED, "a product of %d x %d is too large for one launch",
                    problem->m, problem->n);
    if (!gpu_find_workers(gpu, source, name, tiles, geometry, error))
        return false;
    args->workers = geometry->blocks;
    return true;
}

static bool plan_product(const struct variant *variant, struct device *device, const void *any_problem,
                         const int *knobs, struct plan *plan, struct error *error) {
    const struct quant_kernel *kernel = variant->detail;
    struct gpu *gpu = gpu_of(device);
    struct quant_gemm_args args = {.problem = *(const struct quant_gemm_problem *)any_problem};
    struct quant_gemm_problem *problem = &args.problem;
    if (kernel->widens && !dtype_in(problem->a.values.dtype, DTYPES_HALF) &&
        !add_widening_of_a(gpu, problem, plan, error))
        return false;
    if (uses_matrix_cores(kernel))
        describe_steps(kernel, &args);
    args.splits = choose_splits(problem, kernel->tile_cols, device->info.units, knobs[KNOB_SPLITS]);
    struct gemm_problem sum = quant_divide_k(&args, QUANT_LONGEST_STEP, plan);
    struct gpu_geometry geometry = {.threads = PORTABLE_THREADS, .cluster = 1};
    return quant_find_workers(gpu, uses_matrix_cores(kernel) ? "quant_matrix" : "quant_fma", variant->name,
                              kernel->tile_rows, kernel->tile_cols, &args, &geometry, error) &&
           gpu_add_launch(plan, &geometry, &args, sizeof args, error) &&
           (args.splits == 1 || gemm_add_finish(gpu, &sum, plan, error));
}

static const struct knob_advice ADVICE[] = {
    {"splits", true, 5, {1, 2, 4, 8, 16}},
    {0},
};

/* 0 splits are as many as fill the device. */
#define QUANT(name_, summary_, ...)                                                                          \
    {                                                                                                        \
        .name = (name_), .family = &quant_gemm_family, .summary = (summary_), .advice = ADVICE,              \
        .knobs = {{"splits", 0, 0, GEMM_MAX_SPLITS}}, .detail = &(const struct quant_kernel){__VA_ARGS__},   \
        .fits = fits, .plan = plan_product                                                                   \
    }
#define WIDENED(rows, flushes_)                                                                              \
    QUANT("widened_" #rows "x128", "matrix cores, on weights widened in registers", rows, QUANT_TILE_COLS,   \
          .widens = true, .flushes = (flushes_))
#define NATIVE(rows, fp8, names)                                                                             \
    QUANT("native_" #rows "x128", "8-bit matrix cores, on " names, rows, QUANT_TILE_COLS,                    \
          .native = DTYPE_BIT(KILN_I8) | (fp8))
#define ON_MATRIX_CORES(flushes, fp8, names)                                                                 \
    {                                                                                                        \
        WIDENED(16, flushes), WIDENED(64, flushes), NATIVE(16, fp8, names), NATIVE(64, fp8, names), {        \
            0                                                                                                \
        }                                                                                                    \
    }

const struct variant PORTABLE_QUANT_VARIANTS[] = {
    QUANT("dequantized_64x64", "f32, any scheme and strides", QUANT_FMA_TILE, QUANT_FMA_TILE,
          .widens = false),
    {0},
};

const struct variant PORTABLE_MATRIX_VARIANTS[MATRIX_KINDS][5] = {
    [MATRIX_PLAIN] = ON_MATRIX_CORES(false, 0, "i8"),
    [MATRIX_FLUSHING] = ON_MATRIX_CORES(true, 0, "i8"),
    [MATRIX_FNUZ] =
        ON_MATRIX_CORES(false, DTYPE_BIT(KILN_E4M3FNUZ) | DTYPE_BIT(KILN_E5M2FNUZ), "i8 or FNUZ fp8"),
    [MATRIX_OCP] = ON_MATRIX_CORES(false, DTYPE_BIT(KILN_E4M3) | DTYPE_BIT(KILN_E5M2), "i8 or OCP fp8"),
};
