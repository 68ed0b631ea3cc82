#include "kernels/gpu/attention/steps.h"

#include <inttypes.h>

#include "kernels/gpu/attention/division.h"
#include "kernels/gpu/code.h"

enum {
    MOST_SEEN_KEYS = 1 << 22 /* an item cannot yield, and a driver's watchdog would end a longer one */
};

/* What the lengths could come to, for sizing grids and scratch. */
struct bounds {
    int64_t items[LIST_COMBINE + 1];
    int64_t partial_rows;
};

/* A shared kernel, whose object has its name, that works through at most `tiles`. */
static bool add_step(struct gpu *gpu, const char *name, const struct attention_args *args, int64_t tiles,
                     struct plan *plan, struct error *error) {
    struct gpu_geometry geometry = {.threads = ATTENTION_STEP_THREADS, .cluster = 1};
    int resident;
    if (!code_find(gpu, name, name, &geometry, &resident, error))
        return false;
    struct attention_args own = *args;
    own.workers = geometry.blocks = (uint32_t)smaller(tiles, smaller(resident, GPU_MAX_WORKERS));
    return gpu_add_launch(plan, &geometry, &own, sizeof own, error);
}

static struct attention_tiling choose_tiling(const struct attention_problem *problem, int rows) {
    int group = problem->heads / problem->kv_heads;
    if (problem->block_indices.dtype) { /* each head has its own keys */
        int64_t block_tiles = divide_up(smaller(problem->block_size, problem->queries), rows);
        return (struct attention_tiling){rows, 1, group, (int32_t)block_tiles};
    }
    int head_tiles = (int)divide_up(group, rows), heads = (int)divide_up(group, head_tiles);
    return (struct attention_tiling){rows / heads, heads, head_tiles, 1};
}

static int64_t all_queries(const struct attention_problem *problem) {
    return problem->q_offsets.dtype ? problem->queries : (int64_t)problem->batch * problem->queries;
}

/* Long sequences are split only in a call that is too small to fill the device. */
static int32_t most_long_splits(const struct attention_problem *problem, int64_t spread) {
    if (problem->block_indices.dtype)
        return 1;
    if (all_queries(problem) <= ATTENTION_INVARIANT_QUERIES)
        return ATTENTION_MAX_SPLITS;
    return (int32_t)clamp(spread * ATTENTION_SPREAD_ROWS / (all_queries(problem) * problem->heads), 1,
                          ATTENTION_MAX_SPLITS);
}

static struct attention_schedule start_schedule(const struct attention_problem *problem, const int *knobs,
                                                const struct attention_shape *shape, int units) {
    int32_t spread = (int32_t)divide_up((int64_t)units * knobs[KNOB_SPREAD], 100);
    int32_t common = problem->block_table.dtype ? problem->page_size | shape->key_tile : 1;
    return (struct attention_schedule){
        .tilings = {choose_tiling(problem, shape->tile_rows[LIST_LONG]),
                    choose_tiling(problem, shape->tile_rows[LIST_SHORT])},
        .group = problem->heads / problem->kv_heads,
        .key_tile = shape->key_tile,
        .origin_grain = common & -common,
        .least_chunk = knobs[KNOB_CHUNK],
        .spread = spread,
        .most_long_splits = most_long_splits(problem, spread),
        .table_width = problem->block_table.dtype ? (int32_t)divide_up(problem->keys, problem->page_size) : 0,
        .query_blocks =
            problem->block_indices.dtype ? (int32_t)divide_up(problem->queries, problem->block_size) : 0,
    };
}

static struct bounds divide_uniform(struct attention_args *args) {
    struct attention_schedule *schedule = &args->schedule;
    schedule->uniform.queries = args->problem.queries;
    schedule->uniform.keys = args->problem.keys;
    schedule->uniform_tally = attention_divide(args, &schedule->uniform);
    struct bounds bounds = {.partial_rows =
                                (int64_t)args->problem.batch * schedule->uniform_tally.partial_rows};
    for (int list = 0; list <= LIST_COMBINE; list++)
        bounds.items[list] = (int64_t)args->problem.batch * schedule->uniform_tally.items[list];
    return bounds;
}

/* For `sequences` on one list with `queries` in all. Each limit follows from attention_choose_splits. */
static void bound_list(const struct attention_args *args, int list, int64_t sequences, int64_t queries,
                       struct bounds *bounds) {
    const struct attention_problem *problem = &args->problem;
    const struct attention_schedule *schedule = &args->schedule;
    if (!sequences)
        return;
    int64_t splits =
        smaller(schedule->spread / problem->kv_heads, divide_up(problem->keys, schedule->least_chunk));
    splits = clamp(splits, 1, list == LIST_SHORT ? ATTENTION_MAX_SPLITS : schedule->most_long_splits);
    int64_t token_tiles = smaller(queries, sequences + queries / schedule->tilings[list].tokens);
    bounds->items[list] = token_tiles * splits * problem->kv_heads * schedule->tilings[list].head_tiles;
    if (splits == 1)
        return;
    int64_t rows = queries * problem->heads;
    int64_t partial_rows = smaller(rows * splits, sequences * schedule->spread * ATTENTION_SPREAD_ROWS);
    if (list == LIST_SHORT)
        partial_rows = smaller(partial_rows, rows + sequences * problem->kv_heads *
                                                        divide_up(problem->keys, ATTENTION_KEYS_PER_ROW));
    bounds->partial_rows += partial_rows;
    bounds->items[LIST_COMBINE] += sequences + rows * (problem->v_size / 4) / ATTENTION_STEP_THREADS;
}

static struct bounds bound_lengths(const struct attention_args *args) {
    const struct attention_problem *problem = &args->problem;
    int64_t queries = all_queries(problem), batch = problem->batch;
    struct bounds bounds = {0};
    if (!problem->q_offsets.dtype) {
        bound_list(args, attention_list_of(problem, problem->queries), batch, queries, &bounds);
        return bounds;
    }
    if (batch > 1 || queries <= ATTENTION_DECODE_QUERIES)
        bound_list(args, LIST_SHORT, smaller(batch, queries),
                   smaller(queries, batch * ATTENTION_DECODE_QUERIES), &bounds);
    bound_list(args, LIST_LONG, smaller(batch, queries / (ATTENTION_DECODE_QUERIES + 1)), queries, &bounds);
    return bounds;
}

static bool add_copy_of_lengths(struct gpu *gpu, const struct attention_args *args, struct plan *plan,
                                struct error *error) {
    struct gpu_geometry geometry = {.threads = ATTENTION_STEP_THREADS, .cluster = 1};
    int resident;
    if (!code_find(gpu, "attention_prepare", "attention_prepare", &geometry, &resident, error))
        return false;
    struct attention_args own = *args;
    int64_t pieces =
        divide_up((int64_t)args->problem.batch * args->schedule.table_width, ATTENTION_PAGE_TILE);
    own.workers = (uint32_t)smaller(pieces, clamp(resident - 1, 1, GPU_MAX_WORKERS));
    geometry.blocks = own.workers + 1;
    return gpu_add_launch(plan, &geometry, &own, sizeof own, error);
}

static int64_t count_block_lists(const struct attention_args *args) {
    return (int64_t)args->problem.batch * args->schedule.query_blocks * args->problem.heads;
}

static void claim_scratch(struct attention_args *args, int64_t partial_rows, struct plan *plan) {
    const struct attention_problem *problem = &args->problem;
    struct attention_schedule *schedule = &args->schedule;
    uint64_t batch = problem->batch;
    if (!schedule->is_uniform) {
        schedule->sequences = plan_claim_scratch(plan, batch * sizeof(struct attention_sequence));
        schedule->tallies = plan_claim_scratch(plan, batch * sizeof(struct attention_tally));
        schedule->pages = plan_claim_scratch(plan, batch * schedule->table_width * sizeof(int32_t));
    }
    schedule->block_lists = plan_claim_scratch(
        plan, count_block_lists(args) * (problem->list_length + UINT64_C(1)) * sizeof(int32_t));
    schedule->partial_values = plan_claim_scratch(plan, partial_rows * problem->v_size * sizeof(float));
    schedule->partial_logs = plan_claim_scratch(plan, partial_rows * sizeof(float));
}

static int64_t most_seen_keys(const struct attention_problem *problem) {
    if (problem->block_indices.dtype)
        return smaller(problem->keys, (int64_t)problem->list_length * problem->block_size);
    return problem->window ? smaller(problem->keys, problem->window) : problem->keys;
}

bool attention_plan_steps(const struct variant *variant, struct device *device,
                          const struct attention_problem *problem, const int *knobs,
                          const struct attention_shape *shape, attention_main_step *main_step,
                          struct plan *plan, struct error *error) {
    if (most_seen_keys(problem) > MOST_SEEN_KEYS)
        return fail(error, KILN_LIMIT_EXCEEDED,
                    "a query could see %" PRId64 " keys, and on a GPU the limit is %d",
                    most_seen_keys(problem), MOST_SEEN_KEYS);
    struct gpu *gpu = gpu_of(device);
    struct attention_args args = {*problem, start_schedule(problem, knobs, shape, device->info.units), 0};
    bool has_lengths = problem->q_offsets.dtype || problem->kv_lens.dtype;
    args.schedule.is_uniform = !has_lengths;
    struct bounds bounds = has_lengths ? bound_lengths(&args) : divide_uniform(&args);
    if (larger(bounds.items[LIST_LONG] + bounds.items[LIST_SHORT], bounds.partial_rows) > INT32_MAX)
        return fail(error, KILN_LIMIT_EXCEEDED, "the call could have over %d tiles or partial rows",
                    INT32_MAX);

    claim_scratch(&args, bounds.partial_rows, plan);
    return (!has_lengths || add_copy_of_lengths(gpu, &args, plan, error)) &&
           (!problem->block_indices.dtype ||
            add_step(gpu, "attention_block_lists", &args, count_block_lists(&args), plan, error)) &&
           main_step(variant, gpu, &args, bounds.items, knobs, plan, error) &&
           (!bounds.partial_rows ||
            add_step(gpu, "attention_combine", &args, bounds.items[LIST_COMBINE], plan, error));
}
