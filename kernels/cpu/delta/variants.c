/* A stage takes every head through one span of tokens, so that a long sequence can yield. */
#include "kernels/core/arithmetic.h"
#include "kernels/cpu/delta/delta.h"
#include "kernels/cpu/launch.h"

enum {
    SPAN_TOKENS = 256,
    LEAST_COLUMNS = 32,  /* the widest line */
    TINY_WORK = 1 << 17, /* multiply-adds */
};

struct delta_job {
    struct cpu_launch base;
    struct delta_problem problem;
    delta_tile_fn *run;
    int64_t columns, tiles_across, stage_tiles;
};

static void run_tile(const struct cpu_launch *launch, int64_t index, void *workspace) {
    const struct delta_job *job = (const struct delta_job *)launch;
    const struct delta_problem *problem = &job->problem;
    int64_t head = index % job->stage_tiles / job->tiles_across;
    struct delta_tile tile = {.problem = problem,
                              .sequence = head / problem->heads,
                              .head = head % problem->heads,
                              .first_column = index % job->tiles_across * job->columns,
                              .first_token = index / job->stage_tiles * SPAN_TOKENS};
    tile.columns = smaller(job->columns, problem->value_size - tile.first_column);
    tile.end_token = smaller(tile.first_token + SPAN_TOKENS, problem->tokens);
    job->run(&tile, workspace);
}

static int64_t stage_end(const struct cpu_launch *launch, int64_t tile) {
    return round_up(tile + 1, ((const struct delta_job *)launch)->stage_tiles);
}

static bool plan_delta(const struct variant *variant, struct device *device, const void *erased,
                       const int *knobs, struct plan *plan, struct error *error) {
    (void)knobs;
    const struct delta_problem *problem = erased;
    struct delta_job *job = (struct delta_job *)plan_add_launch(plan, sizeof *job, error);
    if (!job)
        return false;
    int64_t heads = (int64_t)problem->batch * problem->heads,
            spans = larger(divide_up(problem->tokens, SPAN_TOKENS), 1);
    job->problem = *problem;
    if (spans > 1)
        delta_claim_state(&job->problem, plan);
    job->run = *(delta_tile_fn *const *)variant->detail;
    job->columns = DELTA_TILE_COLUMNS;
    while (job->columns > LEAST_COLUMNS &&
           heads * divide_up(problem->value_size, job->columns) < device->info.units)
        job->columns /= 2;
    job->tiles_across = divide_up(problem->value_size, job->columns);
    job->stage_tiles = heads * job->tiles_across;
    job->base.tiles = spans * job->stage_tiles;
    job->base.run_tile = run_tile;
    job->base.stage_end = stage_end;
    job->base.is_tiny =
        heads * problem->value_size * problem->key_size * larger(problem->tokens, 1) < TINY_WORK;
    return true;
}

#define DELTA_VARIANT(isa, title)                                                                            \
    {                                                                                                        \
        .name = "delta_" #isa, .family = &delta_family,                                                      \
        .summary = title ": the delta rule in f32, up to 16 tokens at a time",                               \
        .detail = &(delta_tile_fn *const){delta_tile_##isa}, .fits = variant_fits_all, .plan = plan_delta    \
    }

const struct variant CPU_DELTA_VARIANTS[ISA_COUNT] = {
    [ISA_GENERIC] = DELTA_VARIANT(generic, "Portable C"),
#if defined(__x86_64__)
    [ISA_AVX2] = DELTA_VARIANT(avx2, "AVX2"),
    [ISA_AVX512] = DELTA_VARIANT(avx512, "AVX-512"),
#endif
};
