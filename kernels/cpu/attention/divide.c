/* Chooses the blocking. Work is counted in multiply-adds. */
#include "kernels/cpu/attention/job.h"

enum {
    SHORTEST_CHUNK = 256, /* starting and merging a chunk is then cheap */
    LONGEST_CHUNK = 2048, /* with a full block of rows, a few milliseconds */
    WANTED_PARTS = 64,    /* of one sequence, so that alone it keeps a large machine busy */
    ROWS_PER_PART = 256,
    NARROW_ITEM_ROWS = 64,
    NARROW_HEAD_ROWS = 24, /* wide rows that take as long as reading one more KV head */
    TILES_PER_THREAD = 4,
    WAVE_TILES_PER_THREAD = 32,
    WAVE_BYTES = 32 << 20,
    TINY_WORK = 1 << 21,  /* about what it takes to wake a worker */
    CLAIM_WORK = 1 << 19, /* makes the cost of claiming negligible */
    KEY_WORK = 8,         /* to fetch an element of the cache */
};

static int64_t row_width(const struct attention_problem *p) {
    return p->qk_size + p->rope_size + p->v_size;
}

/* The most steps that a walk can have. */
static int64_t most_steps(const struct attention_problem *p, int64_t keys) {
    return p->block_indices.dtype ? smaller(keys, (int64_t)p->list_length * p->block_size) : keys;
}

static int64_t chunk_length(const struct attention_layout *layout, int64_t queries, int64_t keys) {
    const struct attention_problem *p = &layout->problem;
    int64_t steps = smaller(most_steps(p, keys), p->window ? p->window : keys);
    int64_t parts = layout->sets * divide_up(queries * layout->group, ROWS_PER_PART);
    if (queries * layout->group <= NARROW_MAX_ROWS)
        parts = divide_up(parts, NARROW_MAX_HEADS);
    int64_t length = divide_up(steps, divide_up(WANTED_PARTS, larger(parts, 1)));
    return parts >= WANTED_PARTS ? LONGEST_CHUNK
                                 : clamp(round_up(length, KEY_BLOCK), SHORTEST_CHUNK, LONGEST_CHUNK);
}

/* Several KV heads read longer pieces of memory, while tiles stay short and every thread has some. */
static int64_t narrow_heads(const struct attention_layout *layout, int64_t rows, int64_t chunks) {
    const struct attention_problem *p = &layout->problem;
    if (p->block_indices.dtype || p->k.values.strides[AXIS_COLUMN] != 1 ||
        p->v.values.strides[AXIS_COLUMN] != 1)
        return 1;
    int64_t by_threads = p->batch * layout->sets * chunks / (TILES_PER_THREAD * layout->threads);
    int64_t by_time = layout->kernels->block_floats / (row_width(p) * NARROW_HEAD_ROWS);
    int64_t most = clamp(smaller(by_threads, by_time), 1, smaller(NARROW_MAX_HEADS, NARROW_ITEM_ROWS / rows));
    return divide_up(layout->sets, divide_up(layout->sets, most));
}

struct division attention_divide(const struct attention_layout *layout, int64_t queries, int64_t keys) {
    const struct attention_problem *p = &layout->problem;
    if (queries == 0)
        return (struct division){0};
    int64_t span_queries = p->block_indices.dtype ? smaller(p->block_size, queries) : queries;
    int64_t rows = span_queries * layout->group, blocks = divide_up(rows, layout->most_rows);
    bool is_narrow = rows <= NARROW_MAX_ROWS;
    int64_t block_rows = is_narrow ? rows : round_up(divide_up(rows, blocks), layout->kernels->panel_rows);

    int64_t length = chunk_length(layout, queries, keys), chunks = divide_up(most_steps(p, keys), length);
    if (p->window)
        chunks = smaller(chunks, divide_up(p->window + divide_up(block_rows, layout->group), length) + 1);
    chunks = larger(chunks, 1);
    int64_t heads = is_narrow ? narrow_heads(layout, rows, chunks) : 1;
    return (struct division){.is_narrow = is_narrow,
                             .heads_per_item = (int32_t)heads,
                             .head_items = (int32_t)divide_up(layout->sets, heads),
                             .span_queries = (int32_t)span_queries,
                             .spans = (int32_t)divide_up(queries, span_queries),
                             .block_rows = (int32_t)block_rows,
                             .blocks_per_span = (int32_t)divide_up(rows, block_rows),
                             .chunk_length = (int32_t)length,
                             .chunks = (int32_t)chunks};
}

static int64_t all_queries(const struct attention_problem *p) {
    return (int64_t)p->queries * (p->q_offsets.dtype ? 1 : p->batch);
}

static void choose_rows(struct attention_layout *layout, int limit) {
    const struct attention_problem *p = &layout->problem;
    const int64_t panel = layout->kernels->panel_rows;
    int64_t by_threads = larger(all_queries(p) * p->heads / (TILES_PER_THREAD * layout->threads), 2 * panel);
    int64_t most = limit ? limit : smaller(layout->kernels->block_floats / row_width(p), by_threads);
    layout->most_rows = clamp(most, panel, WIDE_MAX_ROWS) / panel * panel;
}

static void count_indices(struct attention_layout *layout) {
    const struct attention_problem *p = &layout->problem;
    if (p->block_table.dtype)
        layout->table_width = divide_up(p->keys, p->page_size);
    if (!p->block_indices.dtype)
        return;
    const int64_t sizes[] = {p->batch, divide_up(p->queries, p->block_size), p->heads};
    for (int axis = 0; axis < AXIS_COLUMN; axis++)
        layout->lists[axis] = p->block_indices.strides[axis] ? sizes[axis] : 1;
    layout->list_capacity = smaller(p->list_length, divide_up(p->keys, p->block_size));
}

/* Bounds that hold whatever lengths the first launch finds. */
struct bounds {
    int64_t tiles, item_rows, chunks;
};

static struct bounds find_bounds(const struct attention_layout *layout) {
    const struct attention_problem *p = &layout->problem;
    const int64_t rows = p->queries * layout->group;
    if (!p->kv_lens.dtype && !p->q_offsets.dtype) {
        struct division d = attention_divide(layout, p->queries, p->keys);
        return (struct bounds){p->batch * division_tiles(&d), smaller(d.block_rows, rows) * d.heads_per_item,
                               d.chunks};
    }
    int64_t blocks = p->batch + all_queries(p) * layout->group / layout->most_rows;
    int64_t chunks = larger(divide_up(p->keys, SHORTEST_CHUNK), 1);
    int64_t narrow_rows = smaller(rows * layout->sets, NARROW_ITEM_ROWS);
    return (struct bounds){blocks * layout->sets * chunks,
                           larger(narrow_rows, smaller(rows, layout->most_rows)), chunks};
}

void attention_lay_out(struct attention_layout *layout, int rows, struct cpu_launch *launch) {
    const struct attention_problem *p = &layout->problem;
    layout->sets = p->block_indices.dtype ? p->heads : p->kv_heads;
    layout->group = p->heads / layout->sets;
    choose_rows(layout, rows);
    count_indices(layout);

    struct bounds bounds = find_bounds(layout);
    launch->tiles = layout->wave = bounds.tiles;
    if (bounds.chunks > 1) {
        layout->slot_size = bounds.item_rows * row_state_size(p);
        layout->wave = smaller(bounds.tiles, clamp(WAVE_BYTES / layout->slot_size, layout->threads,
                                                   WAVE_TILES_PER_THREAD * layout->threads));
    }
    double row_work = (double)((most_steps(p, p->keys) + KEY_BLOCK) * row_width(p));
    launch->is_tiny =
        row_work * (double)(all_queries(p) * p->heads + p->batch * layout->sets * KEY_WORK) < TINY_WORK;
    launch->grain = (int32_t)(CLAIM_WORK / (row_work * (double)(bounds.item_rows + KEY_WORK)));
}
