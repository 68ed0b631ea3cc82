/* The host side of the conversion kernels. */
#include "kernels/gpu/portable/convert_args.h"
#include "kernels/gpu/quant_variants.h"
#include "protocol/dtype.h"

enum {
    VECTOR_BITS = 128,
    THREADS_SHIFT = 8,
    PIECE_ROUNDS = 4,    /* a longer block is cut into pieces */
    RANGES_A_THREAD = 4, /* which bounds the pieces, since each reads the ranges of all */
    FEWEST_RANGES = 64,  /* that bound for a small team */
    LONGEST_COLUMN = 1 << 16,
    MOST_TILE_ROUNDS = 8 /* runs for each thread in a tile of dequantize */
};

_Static_assert(1 << THREADS_SHIFT == PORTABLE_THREADS, "a team is at most a block");

/* Whether every run of `run` elements lies in aligned vectors, or in one aligned part of one. */
static bool has_aligned_runs(const struct convert_view *view, int run) {
    int bits = dtype_bits(view->dtype);
    int64_t unit = smaller(run, VECTOR_BITS / bits);
    bool aligned = view->col_stride == 1 && view->row_stride % unit == 0 &&
                   view->address % (uint64_t)(unit * bits / 8) == 0;
    for (int axis = 0; axis < CONVERT_MAX_BATCH_RANK; axis++)
        aligned = aligned && view->batch_strides[axis] % unit == 0;
    return aligned;
}

static bool takes_vectors(const struct variant *variant) {
    return *(const bool *)variant->detail;
}

static int run_length(const struct variant *variant, const struct convert_problem *problem) {
    return takes_vectors(variant) ? QUANTIZE_RUN_BYTES / dtype_size(problem->plain.dtype) : 1;
}

static bool quantize_fits(const struct variant *variant, const void *any_problem, const int *knobs,
                          struct error *why) {
    (void)knobs;
    const struct convert_problem *problem = any_problem;
    if (problem->step != CONVERT_QUANTIZE)
        return fail(why, KILN_BAD_VARIANT, "it only quantizes");
    if (!takes_vectors(variant))
        return true;
    int run = run_length(variant, problem);
    if (problem->columns % run != 0 || problem->block_columns % run != 0)
        return fail(why, KILN_BAD_VARIANT, "it needs rows and blocks a multiple of %d wide, not %d and %d",
                    run, problem->columns, problem->block_columns);
    return (has_aligned_runs(&problem->plain, run) && has_aligned_runs(&problem->codes, run)) ||
           fail(why, KILN_BAD_VARIANT, "it needs contiguous rows on 16-byte boundaries");
}

/* The least shift that reaches `count`, up to `most`. */
static int shift_for(int64_t count, int most) {
    int shift = 0;
    while (shift < most && (int64_t)1 << shift < count)
        shift++;
    return shift;
}

static void shape_team(struct quantize_args *args) {
    const struct convert_problem *problem = &args->problem;
    int64_t rows = problem->block_rows, runs = problem->block_columns / args->run;
    args->goes_down = rows >= QUANTIZE_HELD_RUNS && runs <= PORTABLE_THREADS;
    int held_down = args->goes_down ? QUANTIZE_HELD_RUNS : 1, held_across = QUANTIZE_HELD_RUNS / held_down;
    args->across_shift = shift_for(divide_up(runs, held_across), THREADS_SHIFT);
    /* Neighbouring threads should read neighbouring memory, so a team is one row deep among narrow blocks. */
    bool is_flat = args->run == 1 && runs <= 4 && args->blocks_across >= 32 && rows <= LONGEST_COLUMN;
    int down_shift = is_flat ? 0 : shift_for(divide_up(rows, held_down), THREADS_SHIFT - args->across_shift);
    args->team_shift = args->across_shift + down_shift;
    args->step_shift =
        args->goes_down ? down_shift : args->across_shift + shift_for(args->run, THREADS_SHIFT);
    int64_t step = (int64_t)1 << args->step_shift;
    args->plain_step = step * (args->goes_down ? problem->plain.row_stride : problem->plain.col_stride);
    args->codes_step = step * (args->goes_down ? problem->codes.row_stride : problem->codes.col_stride);
    args->round_rows = held_down << down_shift;
    args->round_cols = held_across * args->run << args->across_shift;
}

static void divide_blocks(struct quantize_args *args) {
    const struct convert_problem *problem = &args->problem;
    args->blocks_down = (int32_t)divide_up(problem->rows, problem->block_rows);
    args->blocks_across = (int32_t)divide_up(problem->columns, problem->block_columns);
    shape_team(args);
    args->rounds_across = (int32_t)divide_up(problem->block_columns, args->round_cols);
    int64_t rounds = args->rounds_across * divide_up(problem->block_rows, args->round_rows);
    int64_t most_pieces = larger(RANGES_A_THREAD << args->team_shift, FEWEST_RANGES);
    args->piece_rounds = (int32_t)smaller(larger(divide_up(rounds, most_pieces), PIECE_ROUNDS), rounds);
    args->pieces = (int32_t)divide_up(rounds, args->piece_rounds);
    args->all_pieces = problem->batch * args->blocks_down * args->blocks_across * args->pieces;
}

static bool plan_quantize(const struct variant *variant, struct device *device, const void *any_problem,
                          const int *knobs, struct plan *plan, struct error *error) {
    (void)knobs;
    const struct convert_problem *problem = any_problem;
    struct quantize_args args = {.problem = *problem, .run = run_length(variant, problem)};
    divide_blocks(&args);
    struct gpu_geometry geometry = {.threads = PORTABLE_THREADS, .cluster = 1};
    int64_t tiles = divide_up(args.all_pieces, PORTABLE_THREADS >> args.team_shift);
    if (!gpu_find_workers(gpu_of(device), "convert", variant->name, tiles, &geometry, error))
        return false;
    args.workers = geometry.blocks;
    if (args.pieces > 1) {
        args.ranges = plan_claim_scratch(plan, (uint64_t)args.all_pieces * 2 * sizeof(uint32_t));
        args.stage = QUANTIZE_MEASURE;
        if (!gpu_add_launch(plan, &geometry, &args, sizeof args, error))
            return false;
        args.stage = QUANTIZE_ENCODE;
    }
    return gpu_add_launch(plan, &geometry, &args, sizeof args, error);
}

static bool has_vectors(const struct convert_problem *problem) {
    return problem->step == CONVERT_DEQUANTIZE &&
           dtype_in(problem->codes.dtype, DTYPES_QUANTIZED | DTYPES_PLAIN) &&
           (problem->block_columns % DEQUANTIZE_RUN == 0 || problem->block_columns == problem->columns) &&
           has_aligned_runs(&problem->plain, DEQUANTIZE_RUN) &&
           has_aligned_runs(&problem->codes, DEQUANTIZE_RUN);
}

bool gpu_add_dequantize(struct gpu *gpu, const struct convert_problem *problem, struct plan *plan,
                        struct error *error) {
    int64_t runs = problem->batch * problem->rows * divide_up(problem->columns, DEQUANTIZE_RUN);
    /* A thread takes its runs one after another, so a small tensor is spread thin. */
    int64_t rounds = clamp(runs / PORTABLE_THREADS / gpu->device.info.units / 4, 1, MOST_TILE_ROUNDS);
    struct dequantize_args args = {.problem = *problem,
                                   .tile_runs = (int32_t)rounds * PORTABLE_THREADS,
                                   .has_vectors = has_vectors(problem)};
    struct gpu_geometry geometry = {.threads = PORTABLE_THREADS, .cluster = 1};
    if (!gpu_find_workers(gpu, "convert", "dequantize_runs", divide_up(runs, args.tile_runs), &geometry,
                          error))
        return false;
    args.workers = geometry.blocks;
    return gpu_add_launch(plan, &geometry, &args, sizeof args, error);
}

static bool dequantize_fits(const struct variant *variant, const void *any_problem, const int *knobs,
                            struct error *why) {
    (void)variant, (void)knobs;
    const struct convert_problem *problem = any_problem;
    return problem->step != CONVERT_QUANTIZE || fail(why, KILN_BAD_VARIANT, "it does not quantize");
}

static bool plan_dequantize(const struct variant *variant, struct device *device, const void *any_problem,
                            const int *knobs, struct plan *plan, struct error *error) {
    (void)variant, (void)knobs;
    return gpu_add_dequantize(gpu_of(device), any_problem, plan, error);
}

#define QUANTIZE(name_, vectors, summary_)                                                                   \
    {                                                                                                        \
        .name = (name_), .family = &convert_family, .summary = (summary_), .detail = &(const bool){vectors}, \
        .fits = quantize_fits, .plan = plan_quantize                                                         \
    }

const struct variant PORTABLE_CONVERT_VARIANTS[] = {
    QUANTIZE("quantize_vectors", true, "quantizes aligned rows, reading a block of up to 32 KiB once"),
    QUANTIZE("quantize_elements", false, "quantizes with any blocks and strides"),
    {.name = "dequantize_runs",
     .family = &convert_family,
     .summary = "dequantizes or copies with any blocks and strides",
     .fits = dequantize_fits,
     .plan = plan_dequantize},
    {0},
};
