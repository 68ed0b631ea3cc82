/* The kernel for decoding. Each key and value comes from memory once and meets all the rows of its KV head.
 * A task's KV heads take turns on each short block, since they share its pages of memory. */
#include "kernels/cpu/attention/score.h"

enum {
    BLOCK_KEYS = 32,
    RUN_KEYS = 8, /* values whose lines stay in L1 together, even when all fall into one set */
    BUNCH = 4,    /* rows that share a load */
    DOT_SUMS = REGISTERS / 2,
};

/* A block's rows of one cache, in whole lines. While it is read, the rows of `ahead` are fetched. */
struct source {
    kiln_dtype dtype;
    int64_t count, size;
    const char *rows[BLOCK_KEYS]; /* past `count`, the last one again */
    const char *const *ahead;
};

/* The rows of one KV head. Queries and weights go on to a whole bunch, with zeros. */
struct head_rows {
    const struct attention_task *task;
    int64_t first, query_stride;
    const float *queries;
    float (*weights)[BLOCK_KEYS];
    float *sums[NARROW_MAX_ROWS];
};

INLINE void dot_some_keys(kiln_dtype dtype, int rows, int keys, const struct source *source, int64_t key,
                          const float *queries, int64_t stride, float (*products)[BLOCK_KEYS]) {
    vec sums[DOT_SUMS];
    UNROLL
    for (int i = 0; i < rows * keys; i++)
        sums[i] = vec_splat(0);
    for (int64_t line = 0; line < source->size; line += LINE) {
        UNROLL
        for (int j = 0; j < keys; j++)
            prefetch_to_l2((uintptr_t)source->ahead[key + j] + (uintptr_t)(line * float_size(dtype)));
        UNROLL
        for (int64_t half = 0; half < LINE; half += LANES) {
            vec loaded[4];
            UNROLL
            for (int j = 0; j < keys; j++)
                loaded[j] = vec_load(dtype, source->rows[key + j] + (line + half) * float_size(dtype));
            UNROLL
            for (int i = 0; i < rows; i++) {
                vec query = vec_load(KILN_F32, queries + i * stride + line + half);
                UNROLL
                for (int j = 0; j < keys; j++)
                    sums[i * keys + j] = vec_accumulate(query, loaded[j], sums[i * keys + j]);
            }
        }
    }
    UNROLL
    for (int i = 0; i < rows * keys; i += 4) {
        quad totals = vec_sums(sums[i], sums[i + 1], sums[i + 2], sums[i + 3]);
        UNROLL
        for (int j = 0; j < 4; j += keys)
            memcpy(&products[(i + j) / keys][key], (float *)&totals + j, (size_t)keys * sizeof(float));
    }
}

INLINE void dot_bunch(kiln_dtype dtype, int rows, const struct source *source, const float *queries,
                      int64_t stride, float (*products)[BLOCK_KEYS]) {
    const int keys = rows * 4 <= DOT_SUMS ? 4 : 2;
    for (int64_t key = 0; key < source->count; key += keys)
        dot_some_keys(dtype, rows, keys, source, key, queries, stride, products);
}

static void dot_keys(const struct head_rows *head, const struct source *source, int64_t first_column,
                     float (*products)[BLOCK_KEYS]) {
    const int64_t stride = head->query_stride;
    for (int64_t row = 0; row < head->task->rows; row += BUNCH) {
        const float *queries = head->queries + row * stride + first_column;
        if (head->task->rows - row <= 2)
            WITH_DTYPE(source->dtype, dot_bunch, 2, source, queries, stride, products + row);
        else
            WITH_DTYPE(source->dtype, dot_bunch, BUNCH, source, queries, stride, products + row);
    }
}

INLINE void add_bunch(kiln_dtype dtype, int rows, const struct source *source, float (*weights)[BLOCK_KEYS],
                      float *const *totals) {
    for (int64_t run = 0; run < source->count; run += RUN_KEYS) {
        const int64_t end = smaller(run + RUN_KEYS, source->count);
        for (int64_t line = 0; line < source->size; line += LINE) {
            const int64_t offset = line * float_size(dtype);
            vec sums[BUNCH][2];
            UNROLL
            for (int i = 0; i < rows; i++) {
                sums[i][0] = vec_load(KILN_F32, totals[i] + line);
                sums[i][1] = vec_load(KILN_F32, totals[i] + line + LANES);
            }
            for (int64_t key = run; key < end; key++) {
                prefetch_to_l2((uintptr_t)source->ahead[key] + (uintptr_t)offset);
                vec left = vec_load(dtype, source->rows[key] + offset);
                vec right = vec_load(dtype, source->rows[key] + offset + LANES * float_size(dtype));
                UNROLL
                for (int i = 0; i < rows; i++) {
                    vec weight = vec_splat(weights[i][key]);
                    sums[i][0] = vec_accumulate(weight, left, sums[i][0]);
                    sums[i][1] = vec_accumulate(weight, right, sums[i][1]);
                }
            }
            UNROLL
            for (int i = 0; i < rows; i++) {
                vec_store(KILN_F32, totals[i] + line, sums[i][0]);
                vec_store(KILN_F32, totals[i] + line + LANES, sums[i][1]);
            }
        }
    }
}

static void add_values(const struct head_rows *head, const struct source *source) {
    for (int64_t row = 0; row < head->task->rows; row += BUNCH) {
        if (head->task->rows - row <= 2)
            WITH_DTYPE(source->dtype, add_bunch, 2, source, head->weights + row, head->sums + row);
        else
            WITH_DTYPE(source->dtype, add_bunch, BUNCH, source, head->weights + row, head->sums + row);
    }
}

/* Returns the highest score. Lanes past the block's end are hidden. */
static float score_row(const struct attention_task *task, int64_t index, const struct key_block *block,
                       float *scores) {
    const struct attention_problem *p = task->problem;
    const struct attention_row row = task_row(task, index);
    const vec slope = vec_splat(head_value(&p->alibi_slopes, row.head, 0));
    float mask[BLOCK_KEYS];
    if (p->mask.dtype)
        ISA_SYMBOL(attention_load_mask)(mask, task, row, block);
    vec highest = vec_splat(-INFINITY);
    for (int64_t i = 0; i < block->count; i += LANES) {
        vec_mask keys, lanes;
        memcpy(&keys, block->keys + i, sizeof keys);
        UNROLL
        for (int lane = 0; lane < LANES; lane++)
            lanes[lane] = lane;
        vec made =
            make_scores(p, vec_load(KILN_F32, scores + i), (int32_t)row.position - keys, slope, mask + i);
        made = vec_select(lanes < (int32_t)(block->count - i), made, vec_splat(-INFINITY));
        vec_store(KILN_F32, scores + i, made);
        highest = vec_max(made, highest);
    }
    float most = -INFINITY;
    for (int lane = 0; lane < LANES; lane++)
        most = highest[lane] > most ? highest[lane] : most;
    return most;
}

/* Turns a row's products into weights, and brings its state up to them. */
static void weigh_row(const struct attention_task *task, int64_t index, const struct key_block *block,
                      float *weights, struct row_state *state) {
    float highest = score_row(task, index, block, weights);
    if (highest > state->highest) {
        float decay = weight_decay(state->highest, highest);
        state->highest = highest;
        state->total *= decay;
        for (int64_t i = 0; i < task->problem->v_size; i += LANES)
            vec_store(KILN_F32, state->sums + i, vec_load(KILN_F32, state->sums + i) * decay);
    }
    vec base = weight_base(vec_splat(state->highest)), total = vec_splat(0);
    for (int64_t i = 0; i < block->count; i += LANES) {
        vec weight = vec_exp_negated(base - vec_load(KILN_F32, weights + i));
        vec_store(KILN_F32, weights + i, weight);
        total += weight;
    }
    state->total += vec_sums(total, total, total, total)[0];
}

static void find_rows(const char **rows, const struct attention_view *view, const struct key_block *block,
                      int64_t kv_head) {
    for (int64_t i = 0; i < BLOCK_KEYS; i++)
        rows[i] = cache_row(view, block, smaller(i, block->count - 1), kv_head);
}

/* What cannot be read where it lies is converted into `staging`. */
static void open_source(struct source *source, const struct attention_cache *cache, int64_t size,
                        const struct key_block *block, int64_t kv_head, float *staging) {
    const struct attention_view *view = &cache->values;
    source->count = block->count;
    source->size = round_up(size, LINE);
    if (element_size(view->dtype) == 2 && view->strides[AXIS_COLUMN] == 1 && size % LINE == 0) {
        source->dtype = view->dtype;
        find_rows(source->rows, view, block, kv_head);
        return;
    }
    source->dtype = KILN_F32;
    ISA_SYMBOL(attention_load_cache)(staging, source->size, cache, size, block, kv_head);
    for (int64_t i = 0; i < BLOCK_KEYS; i++)
        source->rows[i] = (const char *)(staging + smaller(i, block->count - 1) * source->size);
}

static void add_rope(const struct head_rows *head, const struct key_block *block, int64_t kv_head,
                     float *staging) {
    const struct attention_problem *p = head->task->problem;
    struct source rope = {.ahead = rope.rows};
    float products[NARROW_MAX_ROWS][BLOCK_KEYS];
    open_source(&rope, &(struct attention_cache){.values = p->k_rope}, p->rope_size, block, kv_head, staging);
    dot_keys(head, &rope, round_up(p->qk_size, LINE), products);
    for (int64_t row = 0; row < head->task->rows; row++)
        for (int64_t i = 0; i < block->count; i++)
            head->weights[row][i] += products[row][i];
}

static void attend_block(const struct head_rows *head, const struct key_block *block, int64_t kv_head,
                         const char *const *next_keys, void *states, float *staging) {
    const struct attention_problem *p = head->task->problem;
    const char *values[BLOCK_KEYS];
    find_rows(values, &p->v.values, block, kv_head);
    struct source source = {.ahead = values};
    open_source(&source, &p->k, p->qk_size, block, kv_head, staging);
    dot_keys(head, &source, 0, head->weights);
    if (p->rope_size)
        add_rope(head, block, kv_head, staging);
    for (int64_t row = 0; row < head->task->rows; row++)
        weigh_row(head->task, head->first + row, block, head->weights[row],
                  row_state_at(p, states, head->first + row));
    open_source(&source, &p->v, p->v_size, block, kv_head, staging);
    source.ahead = next_keys;
    add_values(head, &source);
}

static void start_head(struct head_rows *head, void *states, char **workspace) {
    const struct attention_task *task = head->task;
    const struct attention_problem *p = task->problem;
    const int64_t padded_rows = round_up(task->rows, BUNCH), rope_column = round_up(p->qk_size, LINE);
    head->query_stride = rope_column + round_up(p->rope_size, LINE);
    char *start = *workspace;
    float *queries = carve(workspace, padded_rows * head->query_stride * (int64_t)sizeof(float));
    float *spare_sums = carve(workspace, row_state_size(p));
    head->weights = carve(workspace, padded_rows * (int64_t)sizeof *head->weights);
    memset(start, 0, (size_t)(*workspace - start));
    head->queries = queries;
    for (int64_t i = 0; i < task->rows; i++, queries += head->query_stride) {
        struct attention_row row = task_row(task, head->first + i);
        ISA_SYMBOL(attention_load_row)(queries, &p->q, query_row(task, &p->q, row), p->qk_size);
        ISA_SYMBOL(attention_load_row)
        (queries + rope_column, &p->q_rope, query_row(task, &p->q_rope, row), p->rope_size);
        struct row_state *state = row_state_at(p, states, head->first + i);
        memset(state, 0, (size_t)row_state_size(p));
        state->highest = -INFINITY;
        head->sums[i] = state->sums;
    }
    for (int64_t i = task->rows; i < padded_rows; i++)
        head->sums[i] = spare_sums;
}

void ISA_SYMBOL(attention_narrow)(const struct attention_task *task, void *states, void *workspace) {
    char *unused = workspace;
    struct head_rows heads[NARROW_MAX_HEADS];
    for (int64_t i = 0; i < task->kv_heads; i++) {
        heads[i] = (struct head_rows){.task = task, .first = i * task->rows};
        start_head(&heads[i], states, &unused);
    }
    struct key_block blocks[2] = {0}, *block = &blocks[0], *next = &blocks[1];
    ISA_SYMBOL(attention_locate)(block, task, task->walk.first, BLOCK_KEYS);
    for (int64_t step = task->walk.first; block->count > 0;) {
        step += block->count;
        ISA_SYMBOL(attention_locate)(next, task, step, BLOCK_KEYS);
        for (int64_t i = 0; i < task->kv_heads; i++) {
            const bool moves_on = i + 1 == task->kv_heads && next->count > 0;
            const char *next_keys[BLOCK_KEYS];
            find_rows(next_keys, &task->problem->k.values, moves_on ? next : block,
                      task->first_kv_head + (i + 1) % task->kv_heads);
            attend_block(&heads[i], block, task->first_kv_head + i, next_keys, states, (float *)unused);
        }
        struct key_block *done = block;
        block = next;
        next = done;
    }
}
