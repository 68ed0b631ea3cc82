/* The variants that stream weights past a few rows of 16-bit activations. */
#include "kernels/gpu/code.h"
#include "kernels/gpu/hopper/quant_host.h"
#include "protocol/dtype.h"

enum {
    KNOB_DEPTH = KNOB_SPLITS + 1,
    KNOB_PACE
};

enum {
    MAX_UNITS = 1 << 30,
    MAX_STREAM_SPLITS = 16,

    CODE_DTYPES = DTYPES_PACKED | DTYPES_INT8 | DTYPE_BIT(KILN_E4M3),
};

struct stream_kernel {
    const char *source;
    int rows;
    bool arranges_a;
};

static int tile_rows(const struct variant *variant) {
    return ((const struct stream_kernel *)variant->detail)->rows;
}

static bool arranges_a(const struct variant *variant) {
    return ((const struct stream_kernel *)variant->detail)->arranges_a;
}

static int line_k(const struct quant_gemm_problem *problem) {
    return HOPPER_LINE_BYTES * 8 / dtype_bits(problem->b.values.dtype);
}

static int tile_cols(const struct quant_gemm_problem *problem, const int *knobs) {
    return STREAM_LINES / knobs[KNOB_DEPTH] / (problem->swiglu ? 2 : 1);
}

static int slot_k(const struct quant_gemm_problem *problem) {
    bool is_coarse =
        problem->b.values.dtype != KILN_E2M1 && has_blocks_of(&problem->b, problem->k, STREAM_COARSE_K);
    return is_coarse ? (int)smaller(STREAM_COARSE_K, line_k(problem)) : STREAM_FINE_K;
}

static enum stream_format choose_format(const struct quant_gemm_problem *problem) {
    bool is_fine = slot_k(problem) == STREAM_FINE_K;
    switch (problem->b.values.dtype) {
    case KILN_I4:
    case KILN_U4:
        return is_fine ? STREAM_INT4_FINE : STREAM_INT4;
    case KILN_I8:
    case KILN_U8:
        return is_fine ? STREAM_INT8_FINE : STREAM_INT8;
    case KILN_E4M3:
        return is_fine ? STREAM_E4M3_FINE : STREAM_E4M3;
    case KILN_E2M1:
        return STREAM_E2M1_FINE;
    default:
        return STREAM_HALVES;
    }
}

/* It has no stages if not even one fits. */
static struct stream_layout lay_out_shared(const struct variant *variant,
                                           const struct quant_gemm_problem *problem, const int *knobs) {
    int depth = knobs[KNOB_DEPTH],
        slots = choose_format(problem) == STREAM_HALVES ? 0 : depth * line_k(problem) / slot_k(problem);
    int pitch = depth * line_k(problem) * 2;
    if (!arranges_a(variant)) /* each row starts where a warp's read of the row before ends in the banks */
        pitch += STREAM_PIECE_BYTES * 16 / dtype_bits(problem->b.values.dtype);
    int numbers = slots * (STREAM_LINES / depth + STREAM_SLOT_PADDING) * (int)sizeof(float);
    int a = tile_rows(variant) * pitch, terms = numbers * (problem->b.zero.dtype ? 3 : 2);
    int stage = STREAM_WEIGHT_BYTES + a + terms, room = HOPPER_MAX_SHARED_KIB * 1024 - STREAM_CONTROL_BYTES;
    int stages = (int)smaller(STREAM_MAX_STAGES, room / stage);
    return (struct stream_layout){.stages = stages,
                                  .a = stages * STREAM_WEIGHT_BYTES,
                                  .a_pitch = pitch,
                                  .a_bytes = a,
                                  .terms = stages * (STREAM_WEIGHT_BYTES + a),
                                  .terms_bytes = terms,
                                  .rests = 2 * numbers,
                                  .control = stages * stage};
}

static int64_t count_row_tiles(const struct variant *variant, const struct quant_gemm_problem *problem) {
    return problem->spans ? problem->most_spans : divide_up(problem->m, tile_rows(variant));
}

static int64_t count_units(const struct variant *variant, const struct quant_gemm_problem *problem,
                           const int *knobs) {
    return count_row_tiles(variant, problem) * divide_up(problem->n, tile_cols(problem, knobs)) *
           knobs[KNOB_SPLITS];
}

static bool scheme_fits(const struct quant_gemm_problem *problem, struct error *why) {
    const struct quant_factor *a = &problem->a, *b = &problem->b;
    if (!dtype_in(a->values.dtype, DTYPES_HALF) || a->scale.dtype || a->zero.dtype)
        return fail(why, KILN_BAD_VARIANT, "it takes a in f16 or bf16, with no scale or zero");
    if (!dtype_in(b->values.dtype, CODE_DTYPES) &&
        (b->values.dtype != a->values.dtype || b->scale.dtype || b->zero.dtype))
        return fail(why, KILN_BAD_VARIANT, "it takes b in 4 bits, i8, u8, e4m3, or unscaled in a's dtype");
    if (problem->k % (STREAM_PIECE_BYTES / 2) || !has_blocks_of(b, problem->k, STREAM_FINE_K))
        return fail(why, KILN_BAD_VARIANT,
                    "it needs K in multiples of %d, and blocks along it in multiples of %d",
                    STREAM_PIECE_BYTES / 2, STREAM_FINE_K);
    if (b->block_rows > 1 && b->block_rows < (int64_t)problem->n * (problem->swiglu ? 2 : 1) &&
        (b->block_rows % STREAM_RUN || (problem->swiglu && problem->n % STREAM_RUN)))
        return fail(why, KILN_BAD_VARIANT, "it needs blocks of 1 row of b, or of a multiple of %d",
                    STREAM_RUN);
    return hopper_blocks_fit(b, "b", why);
}

static bool fits(const struct variant *variant, const void *any_problem, const int *knobs,
                 struct error *why) {
    const struct quant_gemm_problem *problem = any_problem;
    if (!scheme_fits(problem, why) || !hopper_quant_fits(problem, knobs[KNOB_SPLITS], why))
        return false;
    if (arranges_a(variant) && slot_k(problem) == STREAM_FINE_K)
        return fail(why, KILN_BAD_VARIANT, "it needs blocks in multiples of %d along K, and no e2m1",
                    STREAM_COARSE_K);
    if (arranges_a(variant) && !hopper_can_copy_a(problem, why))
        return false;
    if (__builtin_popcount(knobs[KNOB_DEPTH]) != 1)
        return fail(why, KILN_BAD_VARIANT, "depth must be a power of 2, not %d", knobs[KNOB_DEPTH]);
    if (lay_out_shared(variant, problem, knobs).stages == 0)
        return fail(why, KILN_BAD_VARIANT, "at a depth of %d, the rows do not fit in shared memory",
                    knobs[KNOB_DEPTH]);
    if (count_units(variant, problem, knobs) > MAX_UNITS || problem->n > MAX_UNITS / 2)
        return fail(why, KILN_BAD_VARIANT, "the output has over %d tiles or %d columns", MAX_UNITS,
                    MAX_UNITS / 2);
    return true;
}

/* With swiglu, a box has a layer of gates and a layer of what they multiply. */
static bool map_b(struct gpu *gpu, const struct quant_gemm_problem *problem, const int *knobs,
                  struct tensor_map *map, struct error *error) {
    const struct quant_view *b = &problem->b.values;
    int64_t bits = dtype_bits(b->dtype), pitch = b->row_stride * bits / 8, layers = problem->swiglu ? 2 : 1;
    struct tensor_map_spec spec = {
        .address = b->address,
        .sizes = {problem->k * bits / 8, problem->n, layers, b->group_stride ? problem->groups : 1},
        .byte_strides = {pitch, problem->swiglu ? problem->n * pitch : pitch,
                         b->group_stride ? b->group_stride * bits / 8 : pitch},
        .box_rows = tile_cols(problem, knobs),
        .box_layers = layers,
        .element_bytes = 1};
    return gpu_enter(gpu, error) &&
           gpu_check(gpu, gpu->driver->encode_tensor_map(map, &spec), "describing b", error);
}

/* Adds the launch that makes the arranged copy, and describes the copy in layers of one line. */
static bool add_arrangement(const struct variant *variant, struct gpu *gpu,
                            const struct quant_gemm_problem *problem, struct hopper_stream_args *product,
                            struct plan *plan, struct error *error) {
    /* The last box may reach into spare rows, which spoil only sums that are never stored. */
    int64_t rows = (int64_t)problem->m + tile_rows(variant);
    struct gemm_matrix copy;
    if (!hopper_add_copy_of_a(gpu, problem, dtype_bits(problem->b.values.dtype), rows, &copy, plan, error))
        return false;
    uint64_t pitch = copy.row_stride * sizeof(uint16_t);
    struct tensor_map_spec spec = {.address = copy.address,
                                   .sizes = {HOPPER_STEP_K, rows, pitch / HOPPER_LINE_BYTES, 1},
                                   .byte_strides = {pitch, HOPPER_LINE_BYTES, pitch},
                                   .box_rows = tile_rows(variant),
                                   .box_layers = product->layout.a_pitch / HOPPER_LINE_BYTES};
    return gpu_check(gpu, gpu->driver->encode_tensor_map(&product->a_map, &spec), "describing a", error);
}

/* Everything but the number of workers. */
static struct stream_walk make_walk(const struct variant *variant, const struct quant_gemm_problem *problem,
                                    const int *knobs) {
    int64_t col_tiles = divide_up(problem->n, tile_cols(problem, knobs)),
            lines = divide_up(problem->k, line_k(problem));
    return (struct stream_walk){
        .row_tiles = (uint32_t)count_row_tiles(variant, problem),
        .per_row_tile = divisor_of(col_tiles * knobs[KNOB_SPLITS]),
        .col_tiles = divisor_of(col_tiles),
        .steps = divisor_of(divide_up(lines, (int64_t)knobs[KNOB_SPLITS] * knobs[KNOB_DEPTH])),
        .splits = knobs[KNOB_SPLITS],
        .lines = (int32_t)lines,
        .spans = problem->spans,
        .a_rows = problem->a_rows};
}

/* The numbers follow from how stream_formats.cuh puts an integer into a float. */
static struct stream_codes describe_codes(const struct quant_gemm_problem *problem) {
    kiln_dtype dtype = problem->b.values.dtype, wide = problem->a.values.dtype;
    if (!dtype_is_integer(dtype))
        return (struct stream_codes){.per_zero = -1, .gain = 1, .offset_dtype = wide};
    bool is_nibble = dtype_bits(dtype) == 4, is_f16 = wide == KILN_F16;
    float least = (float)dtype_least(dtype), most = (float)dtype_most(dtype) + 1;
    float gain = is_nibble && !is_f16 ? 64 : 1, base = is_f16 ? 1024 : is_nibble ? 0 : 0x1.8p23F;
    return (struct stream_codes){.least_zero = least,
                                 .most_zero = most,
                                 .most_plain_zero = (uint32_t)smaller(
                                     (int64_t)most, problem->b.zero.dtype == KILN_I8 ? INT8_MAX : INT32_MAX),
                                 .per_zero = -1 / gain,
                                 .offset = least / gain - base,
                                 .gain = gain,
                                 .offset_dtype = is_f16 || is_nibble ? wide : KILN_F32};
}

static bool is_fixed(const struct quant_view *view) {
    return !view->dtype || view->is_weights;
}

static struct hopper_stream_args make_args(const struct variant *variant,
                                           const struct quant_gemm_problem *problem, const int *knobs) {
    const struct quant_factor *b = &problem->b;
    return (struct hopper_stream_args){.walk = make_walk(variant, problem, knobs),
                                       .layout = lay_out_shared(variant, problem, knobs),
                                       .format = choose_format(problem),
                                       .is_f16 = problem->a.values.dtype == KILN_F16,
                                       .is_signed = dtype_least(b->values.dtype) < 0,
                                       .swiglu = problem->swiglu != 0,
                                       .depth_log2 = __builtin_ctz(knobs[KNOB_DEPTH]),
                                       .line_k_log2 = __builtin_ctz(line_k(problem)),
                                       .slot_k_log2 = __builtin_ctz(slot_k(problem)),
                                       .pace = knobs[KNOB_PACE],
                                       .loads_early = (!problem->spans || problem->spans_are_old) &&
                                                      is_fixed(&b->values) && is_fixed(&b->scale) &&
                                                      is_fixed(&b->zero),
                                       .is_read_once = problem->m / problem->groups <= tile_rows(variant),
                                       .has_groups = b->values.group_stride != 0,
                                       .codes = describe_codes(problem),
                                       .b = hopper_factor_blocks(b)};
}

static bool add_stream(const struct variant *variant, struct gpu *gpu,
                       const struct quant_gemm_problem *problem, const struct gemm_problem *product,
                       const int *knobs, struct plan *plan, struct error *error) {
    const struct stream_kernel *kernel = variant->detail;
    struct hopper_stream_args args = make_args(variant, problem, knobs);
    args.problem = *product;
    args.stores_quads = !product->bias.dtype && product->act == ACT_NONE && product->n % 4 == 0 &&
                        gemm_has_aligned_lines(&product->out, product->m, product->n, ALONG_COLS);
    struct gpu_geometry geometry = {
        .threads = STREAM_THREADS, .cluster = 1, .shared_bytes = args.layout.control + STREAM_CONTROL_BYTES};
    int resident;
    if (!map_b(gpu, problem, knobs, &args.b_map, error) ||
        (arranges_a(variant) && !add_arrangement(variant, gpu, problem, &args, plan, error)) ||
        !code_find(gpu, kernel->source, variant->name, &geometry, &resident, error))
        return false;
    int64_t units = count_units(variant, problem, knobs);
    int64_t available = smaller(resident, gpu->device.info.units);
    /* With spans the true number of units is not known, so there is nothing to balance. */
    geometry.blocks = args.walk.workers =
        gpu_balance_workers(problem->spans ? smaller(units, available) : units, available);
    return gpu_add_launch(plan, &geometry, &args, sizeof args, error);
}

static bool plan_stream(const struct variant *variant, struct device *device, const void *problem,
                        const int *knobs, struct plan *plan, struct error *error) {
    return hopper_plan_quant(variant, device, problem, knobs, add_stream, plan, error);
}

static const struct knob_advice ADVICE[] = {
    {"splits", false, 3, {2, 4, 8}},
    {"depth", false, 3, {2, 4, 8}},
    {"pace", false, 2, {2, 4}},
    {0},
};

#define VARIANT(kind, summary_, rows, arranges, most_depth)                                                  \
    {                                                                                                        \
        .name = "hopper_" kind "_" #rows, .family = &quant_gemm_family, .summary = (summary_),               \
        .advice = ADVICE,                                                                                    \
        .knobs = {{"splits", 1, 1, MAX_STREAM_SPLITS},                                                       \
                  {"depth", 1, 1, most_depth},                                                               \
                  {"pace", 1, 1, STREAM_MAX_STAGES}},                                                        \
        .detail = &(const struct stream_kernel){"hopper_quant_" kind, rows, arranges}, .fits = fits,         \
        .plan = plan_stream                                                                                  \
    }
#define STREAM(rows)                                                                                         \
    VARIANT("stream", "mma.sync on weights that are expanded in registers", rows, false, STREAM_WARPS)
#define ARRANGED(rows) VARIANT("arranged", "wgmma on weights that are expanded in registers", rows, true, 2)

const struct variant HOPPER_STREAM_VARIANTS[] = {STREAM(8),    STREAM(16),   STREAM(32), ARRANGED(16),
                                                 ARRANGED(32), ARRANGED(64), {0}};
