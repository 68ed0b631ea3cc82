/* Dividing a Hopper GEMM among clusters, and a block's shared memory among its uses. */
#include "kernels/gpu/code.h"
#include "kernels/gpu/hopper/gemm_host.h"

enum {
    MIN_STAGES = 2
};

static int consumer_warps(const struct hopper_kernel *kernel) {
    return (kernel->is_skinny ? kernel->tile_cols : kernel->tile_rows) / HOPPER_WARP_P;
}

static int64_t tiles_down(const struct hopper_kernel *kernel, const struct gemm_problem *problem,
                          const int *knobs) {
    return divide_up(problem->m, (int64_t)kernel->tile_rows * knobs[KNOB_CLUSTER_M]);
}

static int64_t tiles_across(const struct hopper_kernel *kernel, const struct gemm_problem *problem,
                            const int *knobs) {
    return divide_up(problem->n, (int64_t)kernel->tile_cols * knobs[KNOB_CLUSTER_N]);
}

int64_t hopper_count_tiles(const struct hopper_kernel *kernel, const struct gemm_problem *problem,
                           const int *knobs) {
    return problem->batch * tiles_down(kernel, problem, knobs) * tiles_across(kernel, problem, knobs);
}

/* Everything but the number of workers. */
static struct hopper_schedule make_schedule(const struct hopper_kernel *kernel,
                                            const struct gemm_problem *problem, const int *knobs) {
    int64_t down = tiles_down(kernel, problem, knobs), across = tiles_across(kernel, problem, knobs);
    int64_t along_p = kernel->is_skinny ? across : down, along_q = kernel->is_skinny ? down : across;
    /* Live rows cut the list of tiles short by whole bands, which then have to be thin. */
    bool skips_rows = problem->live_rows && !kernel->is_skinny && problem->batch * problem->split_k == 1;
    int64_t band =
        skips_rows ? 1
                   : divide_up(knobs[KNOB_BAND], knobs[kernel->is_skinny ? KNOB_CLUSTER_N : KNOB_CLUSTER_M]);
    int32_t split_steps = gemm_split_length(problem->k, problem->split_k) / HOPPER_STEP_K;
    return (struct hopper_schedule){
        .tiles = (uint32_t)(hopper_count_tiles(kernel, problem, knobs) * problem->split_k),
        .steps = (int32_t)divide_up(problem->k, HOPPER_STEP_K),
        .split_steps = split_steps,
        .block_steps = (int32_t)divide_up(split_steps, knobs[KNOB_CLUSTER_K]),
        .whole_bands = (uint32_t)(along_p / band),
        .along_q = (uint32_t)along_q,
        .lead = knobs[KNOB_LEAD],
        .band_rows = skips_rows ? kernel->tile_rows * knobs[KNOB_CLUSTER_M] : 0,
        .per_matrix = divisor_of(along_p * along_q),
        .per_band = divisor_of(band * along_q),
        .band = divisor_of(band),
        .last_band = divisor_of(along_p % band ? along_p % band : band),
        .cluster_k = divisor_of(knobs[KNOB_CLUSTER_K]),
        .splits = divisor_of(problem->split_k),
        .inner_batch = divisor_of(problem->batch_rank ? problem->batch_shape[problem->batch_rank - 1] : 1),
    };
}

static int staging_bytes(const struct hopper_kernel *kernel) {
    return kernel->is_skinny ? 0 : consumer_warps(kernel) * HOPPER_WARP_STAGING_BYTES;
}

int hopper_epilogue_bytes(const struct hopper_kernel *kernel, int cluster_k) {
    int warps = consumer_warps(kernel),
        warp_sums = kernel->tile_rows * kernel->tile_cols / warps * (int)sizeof(float);
    int parts = cluster_k > 1 ? (int)divide_up(warps, cluster_k) * cluster_k : 0;
    return parts * warp_sums + staging_bytes(kernel);
}

/* With one tile a worker the stages are free by the epilogue, which then uses their memory. Returns the size.
 */
static uint32_t lay_out_shared(const struct hopper_kernel *kernel, const int *knobs, bool has_rounds,
                               struct hopper_gemm_args *args) {
    int stage = (kernel->tile_rows + kernel->tile_cols) * HOPPER_LINE_BYTES;
    int epilogue = hopper_epilogue_bytes(kernel, knobs[KNOB_CLUSTER_K]);
    int affordable =
        (knobs[KNOB_SHARED_KIB] * 1024 - HOPPER_CONTROL_BYTES - (has_rounds ? epilogue : 0)) / stage;
    int64_t useful = has_rounds ? HOPPER_MAX_STAGES : smaller(args->schedule.block_steps, HOPPER_MAX_STAGES);
    int stages = (int)smaller(larger(affordable, MIN_STAGES), useful);
    int epilogue_end = has_rounds ? stages * stage + epilogue : epilogue;
    args->stages = stages;
    args->staging_offset = epilogue_end - staging_bytes(kernel);
    args->staging_reuses_stages = staging_bytes(kernel) && args->staging_offset == 0;
    args->control_offset = (uint32_t)larger(stages * stage, epilogue_end);
    return args->control_offset + HOPPER_CONTROL_BYTES;
}

bool hopper_size_grid(const struct variant *variant, struct gpu *gpu, const int *knobs, int most_spans,
                      struct hopper_gemm_args *args, struct gpu_geometry *geometry, struct error *error) {
    const struct hopper_kernel *kernel = variant->detail;
    struct hopper_schedule *schedule = &args->schedule;
    *schedule = make_schedule(kernel, &args->problem, knobs);
    if (most_spans)
        schedule->tiles = most_spans * schedule->along_q;
    int cluster = knobs[KNOB_CLUSTER_M] * knobs[KNOB_CLUSTER_N] * knobs[KNOB_CLUSTER_K];
    /* One block for each multiprocessor: where two fit, the other place is for the next kernel. */
    int wanted = (int)larger(gpu->device.info.units / cluster, 1), resident;
    *geometry = (struct gpu_geometry){
        .threads = HOPPER_THREADS(consumer_warps(kernel) * HOPPER_WARP_P / HOPPER_GROUP_P),
        .cluster = cluster};
    for (bool has_rounds = false;; has_rounds = true) {
        geometry->shared_bytes = lay_out_shared(kernel, knobs, has_rounds, args);
        if (!code_find(gpu, kernel->source, variant->name, geometry, &resident, error))
            return false;
        if (knobs[KNOB_CLUSTER_K] > 1)
            schedule->workers = schedule->tiles;
        else if (most_spans) /* the true number of tiles is not known, so there is nothing to balance */
            schedule->workers = (uint32_t)smaller(schedule->tiles, smaller(wanted, resident));
        else
            schedule->workers = gpu_balance_workers(schedule->tiles, smaller(wanted, resident));
        if (has_rounds || schedule->workers == schedule->tiles)
            break;
    }
    geometry->blocks = schedule->workers * geometry->cluster;
    return true;
}
