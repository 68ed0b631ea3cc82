/* The host side of the kernels for the block dtypes. */
#include "kernels/gpu/blocks/args.h"
#include "kernels/gpu/code.h"
#include "kernels/gpu/gemm_variants.h"
#include "kernels/gpu/quant_variants.h"
#include "protocol/dtype.h"

enum {
    KNOB_LEAD = KNOB_SPLITS + 1
};

enum {
    WAVES_A_UNIT = 2 * BLOCKS_WAVES, /* that dividing K aims for */
    USUAL_GROUPS = 16,               /* that few rows meet */
    MOST_UNBLOCK_ROUNDS = 32,
};

static const char OBJECT[] = "blocks";

static int rows_of(const struct variant *variant) {
    return *(const int *)variant->detail;
}

bool blocks_fit(const struct quant_gemm_problem *problem, int splits, struct error *why) {
    if (!dtype_in(problem->b.values.dtype, DTYPES_BLOCKED))
        return fail(why, KILN_BAD_VARIANT, "it takes only block dtypes, not %s",
                    dtype_name(problem->b.values.dtype));
    return !(splits & (splits - 1)) ||
           fail(why, KILN_BAD_VARIANT, "its splits must be a power of 2, not %d", splits);
}

static bool product_fits(const struct variant *variant, const void *any_problem, const int *knobs,
                         struct error *why) {
    const struct quant_gemm_problem *problem = any_problem;
    return blocks_fit(problem, knobs[KNOB_SPLITS], why) &&
           (problem->a.values.dtype != KILN_F32 || rows_of(variant) == BLOCKS_WAVE_ROWS ||
            fail(why, KILN_BAD_VARIANT, "it does not round f32 activations"));
}

/* The same for any number of rows up to GEMM_INVARIANT_ROWS, and for both heights of tile. */
static int choose_splits(const struct quant_gemm_problem *problem, int tile_rows, int units) {
    int64_t down = problem->call_rows > GEMM_INVARIANT_ROWS ? divide_up(problem->m, tile_rows)
                   : problem->spans                         ? USUAL_GROUPS
                                                            : 1;
    int64_t waves = down * divide_up(problem->n, BLOCKS_WAVE_LINES) * (problem->swiglu ? 2 : 1);
    int64_t useful =
        smaller((int64_t)units * WAVES_A_UNIT / waves, divide_up(problem->k, BLOCKS_LONGEST_STEP));
    int splits = 1;
    while (2 * splits <= smaller(useful, BLOCKS_WAVES))
        splits *= 2;
    return splits;
}

struct blocks_args blocks_divide(const struct quant_gemm_problem *problem, int rows, int splits, int units) {
    splits = splits ? splits : choose_splits(problem, rows, units);
    int slices = rows == BLOCKS_WAVE_ROWS ? splits : 1;
    return (struct blocks_args){
        .product = {.problem = *problem, .splits = problem->spans ? 1 : splits / slices},
        .steps = block_steps_of(problem->b.values.dtype),
        .slice_shift = __builtin_ctz((unsigned)slices),
        .slice_length = (int32_t)round_up(divide_up(problem->k, slices), BLOCKS_LONGEST_STEP),
        .starts_early =
            problem->b.values.is_weights && !problem->spans && (problem->m <= rows || !problem->live_rows)};
}

static bool plan_product(const struct variant *variant, struct device *device, const void *any_problem,
                         const int *knobs, struct plan *plan, struct error *error) {
    struct gpu *gpu = gpu_of(device);
    int rows = rows_of(variant);
    struct blocks_args args = blocks_divide(any_problem, rows, knobs[KNOB_SPLITS], device->info.units);
    args.leads = knobs[KNOB_LEAD];
    struct gemm_problem sum = quant_divide_k(&args.product, BLOCKS_LONGEST_STEP, plan);
    struct gpu_geometry geometry = {
        .threads =
            BLOCKS_WAVES * (uint32_t)(gpu->facts.amd ? gpu->facts.amd->isa->wave_size : BLOCKS_NVIDIA_WAVE),
        .cluster = 1,
        .shared_bytes = gpu->facts.amd ? 0 : BLOCKS_NVIDIA_SHARED};
    return quant_find_workers(gpu, OBJECT, variant->name, rows, BLOCKS_COLS >> args.slice_shift,
                              &args.product, &geometry, error) &&
           gpu_add_launch(plan, &geometry, &args, sizeof args, error) &&
           (args.product.splits == 1 || gemm_add_finish(gpu, &sum, plan, error));
}

static bool plan_unblock(const struct variant *variant, struct device *device, const void *any_problem,
                         const int *knobs, struct plan *plan, struct error *error) {
    (void)knobs;
    struct unblock_args args = {.problem = *(const struct unblock_problem *)any_problem};
    struct gpu_geometry geometry = {.threads = PORTABLE_THREADS, .cluster = 1};
    int resident;
    if (!code_find(gpu_of(device), OBJECT, variant->name, &geometry, &resident, error))
        return false;
    args.across = args.problem.walk.shape[0] / UNBLOCK_PIECE;
    args.pieces = args.problem.walk.elements / UNBLOCK_PIECE;
    int64_t rounds =
        smaller(divide_up(args.pieces, (int64_t)resident * PORTABLE_THREADS), MOST_UNBLOCK_ROUNDS);
    args.tile_pieces = (int32_t)rounds * PORTABLE_THREADS;
    args.workers = geometry.blocks = gpu_balance_workers(divide_up(args.pieces, args.tile_pieces), resident);
    return gpu_add_launch(plan, &geometry, &args, sizeof args, error);
}

/* 0 splits are as many as fill the device. */
#define PRODUCT(rows, summary_)                                                                              \
    {                                                                                                        \
        .name = "blocks_" #rows "x128", .family = &quant_gemm_family, .summary = (summary_),                 \
        .knobs = {{"splits", 0, 0, BLOCKS_WAVES}, {"lead", 0, 0, 1}}, .detail = &(const int){rows},          \
        .fits = product_fits, .plan = plan_product                                                           \
    }

const struct variant BLOCKS_VARIANTS[] = {
    PRODUCT(8, "matrix cores, on GGUF's blocks, with waves that divide K"),
    PRODUCT(64, "matrix cores, on GGUF's blocks, with waves that share the rows"),
    {.name = "unblock",
     .family = &unblock_family,
     .summary = "decodes or looks up rows of GGUF's blocks",
     .fits = variant_fits_all,
     .plan = plan_unblock},
    {0},
};
