/* The host side of the Hopper GEMM kernels. */
#include "kernels/gpu/code.h"
#include "kernels/gpu/hopper/operands.h"

enum {
    KNOB_CLUSTER_M = KNOB_SPLITS + 1,
    KNOB_CLUSTER_N,
    KNOB_CLUSTER_K,
    KNOB_SHARED_KIB,
    KNOB_BLOCKS,
    KNOB_BAND,
    KNOB_PREFETCH
};
enum {
    MIN_STAGES = 2,
    SWIZZLE_LINES = 8,
    PRODUCER_THREADS = 32
};
/* Times the splits and the cluster, this still fits a grid. */
enum {
    MAX_TILES = INT32_MAX / GEMM_MAX_SPLITS / HOPPER_MAX_CLUSTER
};

struct hopper_kernel {
    int tile_rows, tile_cols;
    bool is_skinny;
};

static int tile_p(const struct hopper_kernel *kernel) {
    return kernel->is_skinny ? kernel->tile_cols : kernel->tile_rows;
}

static int stage_bytes(const struct hopper_kernel *kernel) {
    return (kernel->tile_rows + kernel->tile_cols) * HOPPER_LINE_BYTES;
}

static int staging_bytes(const struct hopper_kernel *kernel) {
    if (kernel->is_skinny)
        return kernel->tile_rows * (kernel->tile_cols + HOPPER_PARTIAL_PADDING) * (int)sizeof(float);
    return kernel->tile_rows / HOPPER_STORE_ROWS * HOPPER_WARP_STAGING_BYTES;
}

static int64_t count_tiles(const struct hopper_kernel *kernel, const struct gemm_problem *problem,
                           const int *knobs) {
    return problem->batch * divide_up(problem->m, (int64_t)kernel->tile_rows * knobs[KNOB_CLUSTER_M]) *
           divide_up(problem->n, (int64_t)kernel->tile_cols * knobs[KNOB_CLUSTER_N]);
}

static bool knobs_fit(const struct hopper_kernel *kernel, const int *knobs, struct error *why) {
    int plane = knobs[KNOB_CLUSTER_M] * knobs[KNOB_CLUSTER_N];
    if (plane & (plane - 1) || plane * knobs[KNOB_CLUSTER_K] > HOPPER_MAX_CLUSTER)
        return fail(why, KILN_BAD_VARIANT,
                    "a cluster of %d x %d x %d is over %d blocks, or cluster_m or cluster_n is no power of 2",
                    knobs[KNOB_CLUSTER_M], knobs[KNOB_CLUSTER_N], knobs[KNOB_CLUSTER_K], HOPPER_MAX_CLUSTER);
    if (kernel->tile_rows < knobs[KNOB_CLUSTER_N] * SWIZZLE_LINES)
        return fail(why, KILN_BAD_VARIANT, "%d blocks cannot share %d rows", knobs[KNOB_CLUSTER_N],
                    kernel->tile_rows);
    return true;
}

static bool fits(const struct variant *variant, const void *any_problem, const int *knobs,
                 struct error *why) {
    const struct gemm_problem *problem = any_problem;
    if (problem->b.dtype == KILN_F32)
        return fail(why, KILN_BAD_VARIANT, "it does not take f32");
    if (problem->k == 0)
        return fail(why, KILN_BAD_VARIANT, "it needs K of at least 1");
    if (problem->batch_rank > HOPPER_MAP_BATCH_RANK)
        return fail(why, KILN_BAD_VARIANT, "it takes %d batch axes that do not merge, not %d",
                    HOPPER_MAP_BATCH_RANK, problem->batch_rank);
    if (!hopper_can_map(&problem->b, problem->k, problem->n, ALONG_ROWS) &&
        !hopper_can_map(&problem->b, problem->k, problem->n, ALONG_COLS))
        return fail(why, KILN_BAD_VARIANT,
                    "it needs b in contiguous lines on 16-byte boundaries, with no negative stride");
    if (count_tiles(variant->detail, problem, knobs) > MAX_TILES)
        return fail(why, KILN_BAD_VARIANT, "the output has more tiles than it can count");
    return knobs_fit(variant->detail, knobs, why);
}

static bool can_store_by_map(const struct hopper_kernel *kernel, const struct gemm_problem *problem) {
    return !kernel->is_skinny && !problem->c.dtype && problem->bias.row_stride == 0 &&
           hopper_can_map(&problem->out, problem->m, problem->n, ALONG_COLS);
}

static bool map_operands(const struct hopper_kernel *kernel, struct gpu *gpu, const int *knobs,
                         struct hopper_gemm_args *args, struct error *error) {
    const struct gemm_problem *problem = &args->problem;
    struct hopper_operand *a = kernel->is_skinny ? &args->q : &args->p,
                          *b = kernel->is_skinny ? &args->p : &args->q;
    a->transposed = !hopper_can_map(&problem->a, problem->m, problem->k, ALONG_COLS);
    b->transposed = !hopper_can_map(&problem->b, problem->k, problem->n, ALONG_ROWS);
    int a_box = (a->transposed ? HOPPER_STEP_K : kernel->tile_rows) / knobs[KNOB_CLUSTER_N];
    int b_box = (b->transposed ? HOPPER_STEP_K : kernel->tile_cols) / knobs[KNOB_CLUSTER_M];
    args->stores_by_map = can_store_by_map(kernel, problem);
    return gpu_enter(gpu, error) &&
           hopper_map(gpu, problem, &problem->a, problem->m, problem->k,
                      a->transposed ? ALONG_ROWS : ALONG_COLS, a_box, a, error) &&
           hopper_map(gpu, problem, &problem->b, problem->k, problem->n,
                      b->transposed ? ALONG_COLS : ALONG_ROWS, b_box, b, error) &&
           (!args->stores_by_map || hopper_map(gpu, problem, &problem->out, problem->m, problem->n,
                                               ALONG_COLS, HOPPER_STORE_ROWS, &args->out, error));
}

/* Divides shared memory into stages, staging and barriers, and returns its size. */
static uint32_t lay_out_shared(const struct hopper_kernel *kernel, int budget_kib, bool has_rounds,
                               struct hopper_gemm_args *args) {
    int staging = staging_bytes(kernel);
    int stages =
        (budget_kib * 1024 - HOPPER_CONTROL_BYTES - (has_rounds ? staging : 0)) / stage_bytes(kernel);
    int useful = has_rounds || args->block_steps > HOPPER_MAX_STAGES ? HOPPER_MAX_STAGES : args->block_steps;
    stages = stages < MIN_STAGES ? MIN_STAGES : stages;
    args->stages = stages < useful ? stages : useful;
    int ring = args->stages * stage_bytes(kernel);
    args->staging_offset = has_rounds ? ring : 0;
    args->control_offset = has_rounds ? ring + staging : ring > staging ? ring : staging;
    return args->control_offset + HOPPER_CONTROL_BYTES;
}

static bool size_grid(const struct variant *variant, struct gpu *gpu, const int *knobs,
                      struct hopper_gemm_args *args, struct gpu_geometry *geometry, struct error *error) {
    const struct hopper_kernel *kernel = variant->detail;
    const char *source = kernel->is_skinny ? "hopper_gemm_skinny" : "hopper_gemm_wide";
    int64_t tiles = count_tiles(kernel, &args->problem, knobs) * args->problem.split_k;
    int wanted = knobs[KNOB_BLOCKS] * gpu->device.info.units / (int)geometry->cluster, resident;
    for (bool has_rounds = false;; has_rounds = true) {
        geometry->shared_bytes = lay_out_shared(kernel, knobs[KNOB_SHARED_KIB], has_rounds, args);
        if (!code_find(gpu, source, variant->name, geometry, &resident, error))
            return false;
        args->workers = args->cluster_k > 1
                            ? (uint32_t)tiles
                            : gpu_balance_workers(tiles, wanted > 0 && wanted < resident ? wanted : resident);
        if (has_rounds || args->workers == tiles)
            break;
    }
    geometry->blocks = args->workers * geometry->cluster;
    return true;
}

static bool add_main(const struct variant *variant, struct gpu *gpu, const struct gemm_problem *problem,
                     const int *knobs, struct plan *plan, struct error *error) {
    const struct hopper_kernel *kernel = variant->detail;
    struct hopper_gemm_args args = {
        .problem = *problem,
        .inner_batch = problem->batch_rank ? problem->batch_shape[problem->batch_rank - 1] : 1,
        .split_steps = gemm_split_length(problem->k, problem->split_k) / HOPPER_STEP_K,
        .cluster_p = knobs[kernel->is_skinny ? KNOB_CLUSTER_N : KNOB_CLUSTER_M],
        .cluster_q = knobs[kernel->is_skinny ? KNOB_CLUSTER_M : KNOB_CLUSTER_N],
        .cluster_k = knobs[KNOB_CLUSTER_K],
        .prefetch_steps = knobs[KNOB_PREFETCH] / 2 * 2,
        .early = knobs[KNOB_PREFETCH] % 2,
    };
    args.block_steps = (int32_t)divide_up(args.split_steps, args.cluster_k);
    args.band = (int32_t)divide_up(knobs[KNOB_BAND], args.cluster_p);
    struct gpu_geometry geometry = {
        .threads = tile_p(kernel) / HOPPER_GROUP_P * HOPPER_GROUP_THREADS + PRODUCER_THREADS,
        .cluster = args.cluster_p * args.cluster_q * args.cluster_k,
    };
    return map_operands(kernel, gpu, knobs, &args, error) &&
           size_grid(variant, gpu, knobs, &args, &geometry, error) &&
           gpu_add_launch(plan, &geometry, &args, sizeof args, error);
}

static bool plan_hopper(const struct variant *variant, struct device *device, const void *any_problem,
                        const int *knobs, struct plan *plan, struct error *error) {
    const struct hopper_kernel *kernel = variant->detail;
    const struct gemm_problem *problem = any_problem;
    bool can_map_a = hopper_can_map(&problem->a, problem->m, problem->k, ALONG_COLS) ||
                     (!kernel->is_skinny && hopper_can_map(&problem->a, problem->m, problem->k, ALONG_ROWS));
    return gemm_plan_steps(variant, device, problem, knobs, !can_map_a, add_main, plan, error);
}

#define HOPPER(name_, summary_, rows, cols, is_skinny, max_cluster_k, shared_kib, band)                      \
    {                                                                                                        \
        .name = (name_), .family = &gemm_family, .summary = (summary_),                                      \
        .knobs = {GEMM_SPLITS_KNOB,                                                                          \
                  {"cluster_m", 1, 1, 4},                                                                    \
                  {"cluster_n", 1, 1, 4},                                                                    \
                  {"cluster_k", 1, 1, max_cluster_k},                                                        \
                  {"shared_kib", shared_kib, 16, 227},                                                       \
                  {"blocks", 1, 1, 4},                                                                       \
                  {"band", band, 1, 64},                                                                     \
                  {"prefetch", 0, 0, 64}},                                                                   \
        .detail = &(const struct hopper_kernel){rows, cols, is_skinny}, .fits = fits, .plan = plan_hopper    \
    }
#define WIDE(rows, cols)                                                                                     \
    HOPPER("hopper_wide_" #rows "x" #cols, "wgmma and TMA, compute-bound", rows, cols, false, 1, 227, 16)
#define SKINNY(rows, cols)                                                                                   \
    HOPPER("hopper_skinny_" #rows "x" #cols, "wgmma and TMA, few rows against streamed weights", rows, cols, \
           true, HOPPER_MAX_CLUSTER, 113, 16)

const struct variant HOPPER_GEMM_VARIANTS[] = {
    WIDE(128, 256),
    WIDE(128, 192),
    WIDE(128, 128),
    WIDE(128, 64),
    WIDE(64, 128),
    WIDE(64, 64),
    SKINNY(8, 64),
    SKINNY(16, 64),
    SKINNY(32, 64),
    SKINNY(64, 64),
    SKINNY(128, 64),
    SKINNY(8, 128),
    SKINNY(16, 128),
    SKINNY(32, 128),
    SKINNY(64, 128),
    SKINNY(128, 128),
    {0},
};
