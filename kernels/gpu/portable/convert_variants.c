/* The host side of the conversion kernels. */
#include "kernels/gpu/portable/convert_args.h"
#include "kernels/gpu/quant_variants.h"
#include "protocol/dtype.h"

enum {
    VECTOR_BITS = 128,
    PIECE_ROUNDS = 4,    /* times what a team can hold: a longer block is cut into pieces */
    RANGES_A_THREAD = 4, /* which bounds the pieces, since each reads the ranges of all */
    COLUMN_RANGES = 64,  /* the same where one thread has a block to itself */
    MOST_TILE_ROUNDS = 8 /* runs for each thread in a tile of dequantize */
};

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

/* Neighbouring threads should read neighbouring memory, so narrow blocks side by side get a thread each. */
static bool is_for_one_thread(const struct quantize_args *args, int64_t runs) {
    return args->run == 1 && args->runs_across <= 4 && args->blocks_across >= 32 && runs <= 1 << 16;
}

static void divide_blocks(struct quantize_args *args) {
    const struct convert_problem *problem = &args->problem;
    args->blocks_down = (int32_t)divide_up(problem->rows, problem->block_rows);
    args->blocks_across = (int32_t)divide_up(problem->columns, problem->block_columns);
    args->runs_across = problem->block_columns / args->run;
    int64_t runs = (int64_t)problem->block_rows * args->runs_across;
    int team = 1;
    for (; team < PORTABLE_THREADS && runs > (int64_t)team * QUANTIZE_HELD_RUNS &&
           !is_for_one_thread(args, runs);
         team *= 2)
        args->team_shift++;
    args->step_rows = team / args->runs_across;
    args->step_runs = team % args->runs_across;
    int64_t round = (int64_t)team * QUANTIZE_HELD_RUNS;
    int64_t pieces =
        smaller(divide_up(runs, round * PIECE_ROUNDS), team == 1 ? COLUMN_RANGES : team * RANGES_A_THREAD);
    args->piece_runs = (int32_t)smaller(round_up(divide_up(runs, pieces), round), runs);
    args->pieces = (int32_t)divide_up(runs, args->piece_runs);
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
