/* The variants that stream weights past a few rows of 16-bit activations. */
#include "kernels/gpu/code.h"
#include "kernels/gpu/hopper/quant_host.h"
#include "protocol/dtype.h"

enum {
    KNOB_WARPS_K = KNOB_SPLITS + 1,
    KNOB_STAGES,
    KNOB_BLOCKS
};

enum {
    MAX_UNITS = 1 << 30,
    MAX_STREAM_SPLITS = 16,
    PIECE_BYTES = 16,
    CODE_DTYPES = DTYPES_PACKED | DTYPES_INT8 | DTYPE_BIT(KILN_E4M3),
};

static int tile_rows(const struct variant *variant) {
    return *(const int *)variant->detail;
}

static int line_k(const struct quant_gemm_problem *problem) {
    return HOPPER_LINE_BYTES * 8 / dtype_bits(problem->b.values.dtype);
}

static int tile_cols(const struct quant_gemm_problem *problem, const int *knobs) {
    return STREAM_LINES / knobs[KNOB_WARPS_K] / (problem->swiglu ? 2 : 1);
}

static int slot_k(const struct quant_gemm_problem *problem) {
    bool is_coarse =
        problem->b.values.dtype != KILN_E2M1 && has_blocks_of(&problem->b, problem->k, STREAM_COARSE_K);
    return is_coarse ? STREAM_COARSE_K : STREAM_FINE_K;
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
    int warps_k = knobs[KNOB_WARPS_K], slots = warps_k * (line_k(problem) / slot_k(problem));
    /* Each row starts where a warp's read of the row before ends in the banks. */
    int pitch = warps_k * line_k(problem) * 2 + PIECE_BYTES * 16 / dtype_bits(problem->b.values.dtype);
    int scales = tile_rows(variant) * pitch;
    int extras =
        (int)round_up(scales + slots * (STREAM_LINES / warps_k + 1) * 2 * (int)sizeof(float), PIECE_BYTES);
    int room = HOPPER_MAX_SHARED_KIB * 1024 - STREAM_SUMS_BYTES - STREAM_CONTROL_BYTES;
    int stages = (int)smaller(knobs[KNOB_STAGES], room / (STREAM_WEIGHT_BYTES + extras));
    int sums = stages * (STREAM_WEIGHT_BYTES + extras);
    return (struct stream_layout){.stages = stages,
                                  .extras = stages * STREAM_WEIGHT_BYTES,
                                  .extras_bytes = extras,
                                  .a_pitch = pitch,
                                  .scales = scales,
                                  .sums = sums,
                                  .control = sums + STREAM_SUMS_BYTES};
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
    if (problem->k % (PIECE_BYTES / 2) || !has_blocks_of(b, problem->k, STREAM_FINE_K))
        return fail(why, KILN_BAD_VARIANT,
                    "it needs K in multiples of %d, and blocks along it in multiples of %d", PIECE_BYTES / 2,
                    STREAM_FINE_K);
    return hopper_blocks_fit(b, "b", why);
}

static bool fits(const struct variant *variant, const void *any_problem, const int *knobs,
                 struct error *why) {
    const struct quant_gemm_problem *problem = any_problem;
    if (!scheme_fits(problem, why) || !hopper_quant_fits(problem, knobs[KNOB_SPLITS], why))
        return false;
    if (__builtin_popcount(knobs[KNOB_WARPS_K]) != 1)
        return fail(why, KILN_BAD_VARIANT, "warps_k must be a power of 2, not %d", knobs[KNOB_WARPS_K]);
    if (lay_out_shared(variant, problem, knobs).stages == 0)
        return fail(why, KILN_BAD_VARIANT, "the rows of %d warps along K do not fit in shared memory",
                    knobs[KNOB_WARPS_K]);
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

/* Everything but the number of workers. */
static struct stream_walk make_walk(const struct variant *variant, const struct quant_gemm_problem *problem,
                                    const int *knobs) {
    int64_t col_tiles = divide_up(problem->n, tile_cols(problem, knobs)),
            lines = divide_up(problem->k, line_k(problem));
    return (struct stream_walk){
        .row_tiles = (uint32_t)count_row_tiles(variant, problem),
        .per_row_tile = divisor_of(col_tiles * knobs[KNOB_SPLITS]),
        .col_tiles = divisor_of(col_tiles),
        .steps = divisor_of(divide_up(lines, (int64_t)knobs[KNOB_SPLITS] * knobs[KNOB_WARPS_K])),
        .splits = knobs[KNOB_SPLITS],
        .lines = (int32_t)lines,
        .spans = problem->spans,
        .a_rows = problem->a_rows};
}

static bool is_fixed(const struct quant_view *view) {
    return !view->dtype || view->is_weights;
}

static struct hopper_stream_args make_args(const struct variant *variant,
                                           const struct quant_gemm_problem *problem, const int *knobs) {
    const struct quant_factor *b = &problem->b;
    bool has_integers = dtype_is_integer(b->values.dtype);
    return (struct hopper_stream_args){.walk = make_walk(variant, problem, knobs),
                                       .layout = lay_out_shared(variant, problem, knobs),
                                       .format = choose_format(problem),
                                       .is_f16 = problem->a.values.dtype == KILN_F16,
                                       .is_signed = dtype_least(b->values.dtype) < 0,
                                       .swiglu = problem->swiglu != 0,
                                       .warps_k_log2 = __builtin_ctz(knobs[KNOB_WARPS_K]),
                                       .line_k_log2 = __builtin_ctz(line_k(problem)),
                                       .slot_k_log2 = __builtin_ctz(slot_k(problem)),
                                       .loads_early = !problem->spans && is_fixed(&b->values) &&
                                                      is_fixed(&b->scale) && is_fixed(&b->zero),
                                       .is_read_once = problem->m / problem->groups <= tile_rows(variant),
                                       .has_groups = b->values.group_stride != 0,
                                       .least_zero = has_integers ? (float)dtype_least(b->values.dtype) : 0,
                                       .most_zero = has_integers ? (float)dtype_most(b->values.dtype) + 1 : 0,
                                       .b = hopper_factor_blocks(b)};
}

static bool add_stream(const struct variant *variant, struct gpu *gpu,
                       const struct quant_gemm_problem *problem, const struct gemm_problem *product,
                       const int *knobs, struct plan *plan, struct error *error) {
    struct hopper_stream_args args = make_args(variant, problem, knobs);
    args.problem = *product;
    struct gpu_geometry geometry = {
        .threads = STREAM_THREADS, .cluster = 1, .shared_bytes = args.layout.control + STREAM_CONTROL_BYTES};
    int resident;
    if (!map_b(gpu, problem, knobs, &args.b_map, error) ||
        !code_find(gpu, "hopper_quant_stream", variant->name, &geometry, &resident, error))
        return false;
    int64_t units = count_units(variant, problem, knobs);
    int64_t available = smaller(resident, (int64_t)gpu->device.info.units * knobs[KNOB_BLOCKS]);
    /* With spans the true number of units is not known, so there is nothing to balance. */
    geometry.blocks = args.walk.workers =
        gpu_balance_workers(problem->spans ? smaller(units, available) : units, available);
    return gpu_add_launch(plan, &geometry, &args, sizeof args, error);
}

static bool plan_stream(const struct variant *variant, struct device *device, const void *problem,
                        const int *knobs, struct plan *plan, struct error *error) {
    return hopper_plan_quant(variant, device, problem, knobs, add_stream, plan, error);
}

#define STREAM(rows)                                                                                         \
    {                                                                                                        \
        .name = "hopper_stream_" #rows, .family = &quant_gemm_family,                                        \
        .summary = "few rows against streamed weights, which are expanded in registers",                     \
        .knobs = {{"splits", 1, 1, MAX_STREAM_SPLITS},                                                       \
                  {"warps_k", 1, 1, STREAM_WARPS},                                                           \
                  {"stages", STREAM_MAX_STAGES, 1, STREAM_MAX_STAGES},                                       \
                  {"blocks", 1, 1, 2}},                                                                      \
        .detail = &(const int){rows}, .fits = fits, .plan = plan_stream                                      \
    }

const struct variant HOPPER_STREAM_VARIANTS[] = {STREAM(8), STREAM(16), STREAM(32), STREAM(64), {0}};
