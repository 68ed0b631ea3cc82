/* The kernel for decoding. Each key and value comes from memory once and meets all the rows of its KV head.
 * A task's KV heads take turns on each short block, since they share its pages of memory. */
#include "kernels/cpu/attention/bunch.h"
#include "kernels/cpu/attention/score.h"

/* With the address of each key and value in KV head 0; past the last, that one again. */
struct located_block {
    struct key_block block;
    uintptr_t keys[BLOCK_KEYS], values[BLOCK_KEYS];
};

/* The rows of one KV head. Queries and sums go on to a whole bunch. */
struct head_rows {
    const struct attention_task *task;
    int64_t first, kv_head, query_stride;
    const float *queries;
    float *sums[NARROW_MAX_ROWS];
    int32_t positions[NARROW_MAX_ROWS];
    float slopes[NARROW_MAX_ROWS];
};

/* Lanes past the block's end are hidden. */
static void score_row(const struct head_rows *head, int64_t row, const struct key_block *block,
                      float *scores) {
    const struct attention_problem *p = head->task->problem;
    float mask[BLOCK_KEYS];
    if (p->mask.dtype)
        ISA_SYMBOL(attention_load_mask)(mask, head->task, task_row(head->task, head->first + row), block);
    for (int64_t i = 0; i < block->count; i += LANES) {
        vec_mask keys;
        memcpy(&keys, block->keys + i, sizeof keys);
        vec_store(KILN_F32, scores + i,
                  make_scores(p, vec_load(KILN_F32, scores + i), head->positions[row] - keys,
                              vec_splat(head->slopes[row]), mask + i));
    }
    for (int64_t i = block->count; i < BLOCK_KEYS; i++)
        scores[i] = -INFINITY;
}

static void raise_highest(struct row_state *state, int64_t size, const float *scores) {
    vec lanes = vec_splat(state->highest);
    UNROLL
    for (int i = 0; i < BLOCK_KEYS; i += LANES)
        lanes = vec_max(vec_load(KILN_F32, scores + i), lanes);
    vec rises = vec_select(lanes > state->highest, vec_splat(1), vec_splat(0));
    if (vec_sums(rises, rises, rises, rises)[0] == 0)
        return;
    float highest = state->highest;
    for (int lane = 0; lane < LANES; lane++)
        highest = lanes[lane] > highest ? lanes[lane] : highest;
    float decay = weight_decay(state->highest, highest);
    state->highest = highest;
    state->total *= decay;
    for (int64_t i = 0; i < size; i += LANES)
        vec_store(KILN_F32, state->sums + i, vec_load(KILN_F32, state->sums + i) * decay);
}

static void weigh_row(struct row_state *state, float *scores) {
    vec base = weight_base(vec_splat(state->highest)), total = vec_splat(0);
    for (int i = 0; i < BLOCK_KEYS; i += LANES) {
        vec weight = vec_exp_negated(base - vec_load(KILN_F32, scores + i));
        vec_store(KILN_F32, scores + i, weight);
        total += weight;
    }
    state->total += vec_sums(total, total, total, total)[0];
}

static void find_rows(uintptr_t *restrict rows, const struct attention_view *view,
                      const struct key_block *block) {
    for (int64_t i = 0; i < block->count; i++)
        rows[i] = (uintptr_t)cache_row(view, block, i, 0);
    for (int64_t i = larger(block->count, 1); i < BLOCK_KEYS; i++)
        rows[i] = rows[i - 1];
}

static void locate(struct located_block *located, const struct attention_task *task, int64_t step) {
    ISA_SYMBOL(attention_locate)(&located->block, task, step, BLOCK_KEYS);
    find_rows(located->keys, &task->problem->k.values, &located->block);
    find_rows(located->values, &task->problem->v.values, &located->block);
}

static void move_to_head(uintptr_t *restrict to, const uintptr_t *rows, const struct attention_view *view,
                         int64_t kv_head) {
    const uintptr_t offset = (uintptr_t)(kv_head * view->strides[AXIS_HEAD] * element_size(view->dtype));
    for (int i = 0; i < BLOCK_KEYS; i++)
        to[i] = rows[i] + offset;
}

/* What cannot be read where it lies is converted into `staging`. */
static void open_source(struct source *source, const struct attention_cache *cache, int64_t size,
                        const struct key_block *block, const uintptr_t *rows, int64_t kv_head,
                        float *staging) {
    const struct attention_view *view = &cache->values;
    const bool in_place =
        element_size(view->dtype) == 2 && view->strides[AXIS_COLUMN] == 1 && size % LINE == 0;
    source->dtype = in_place ? view->dtype : KILN_F32;
    source->count = block->count;
    source->size = round_up(size, LINE);
    source->ahead_step = LINE * element_size(view->dtype);
    if (in_place) {
        move_to_head(source->rows, rows, view, kv_head);
        return;
    }
    ISA_SYMBOL(attention_load_cache)(staging, source->size, cache, size, block, kv_head);
    for (int64_t i = 0; i < BLOCK_KEYS; i++)
        source->rows[i] = (uintptr_t)(staging + smaller(i, block->count - 1) * source->size);
}

/* Fetches the next block's while it reads this one's. */
static void add_rope(const struct head_rows *head, const struct key_block *block,
                     const struct key_block *next, block_row *scores, float *staging) {
    const struct attention_problem *p = head->task->problem;
    const struct attention_cache cache = {.values = p->k_rope};
    uintptr_t rows[BLOCK_KEYS] = {0};
    struct source source;
    block_row products[NARROW_MAX_ROWS];
    find_rows(rows, &p->k_rope, block);
    open_source(&source, &cache, p->rope_size, block, rows, head->kv_head, staging);
    find_rows(rows, &p->k_rope, next);
    move_to_head(source.ahead, rows, &p->k_rope, head->kv_head);
    ISA_SYMBOL(attention_dot_keys)
    (&source, head->queries + round_up(p->qk_size, LINE), head->query_stride, head->task->rows, products);
    for (int64_t row = 0; row < head->task->rows; row++)
        for (int64_t i = 0; i < block->count; i++)
            scores[row][i] += products[row][i];
}

/* `after` is the block that follows this one. */
static void attend_block(const struct head_rows *head, const struct located_block *at,
                         const struct located_block *after, void *states, float *staging) {
    const struct attention_task *task = head->task;
    const struct attention_problem *p = task->problem;
    struct source source;
    _Alignas(CACHE_LINE) block_row scores[NARROW_MAX_ROWS];
    open_source(&source, &p->k, p->qk_size, &at->block, at->keys, head->kv_head, staging);
    move_to_head(source.ahead, at->values, &p->v.values, head->kv_head);
    ISA_SYMBOL(attention_dot_keys)(&source, head->queries, head->query_stride, task->rows, scores);
    if (p->rope_size)
        add_rope(head, &at->block, &after->block, scores, staging);
    for (int64_t row = 0; row < task->rows; row++)
        score_row(head, row, &at->block, scores[row]);
    memset(scores + task->rows, 0, (size_t)(round_up(task->rows, BUNCH) - task->rows) * sizeof *scores);
    for (int64_t row = 0; row < task->rows; row++) {
        struct row_state *state = row_state_at(p, states, head->first + row);
        raise_highest(state, p->v_size, scores[row]);
        weigh_row(state, scores[row]);
    }
    open_source(&source, &p->v, p->v_size, &at->block, at->values, head->kv_head, staging);
    if (head->kv_head + 1 < task->first_kv_head + task->kv_heads)
        move_to_head(source.ahead, at->keys, &p->k.values, head->kv_head + 1);
    else
        move_to_head(source.ahead, after->keys, &p->k.values, task->first_kv_head);
    ISA_SYMBOL(attention_add_values)(&source, scores, task->rows, head->sums);
}

static void start_head(struct head_rows *head, void *states, char **workspace) {
    const struct attention_task *task = head->task;
    const struct attention_problem *p = task->problem;
    const int64_t padded_rows = round_up(task->rows, BUNCH), rope_column = round_up(p->qk_size, LINE);
    head->query_stride = rope_column + round_up(p->rope_size, LINE);
    char *start = *workspace;
    float *queries = carve(workspace, padded_rows * head->query_stride * (int64_t)sizeof(float));
    float *spare_sums = carve(workspace, row_state_size(p));
    memset(start, 0, (size_t)(*workspace - start));
    head->queries = queries;
    for (int64_t i = 0; i < task->rows; i++, queries += head->query_stride) {
        struct attention_row row = task_row(task, head->first + i);
        float *rope = queries + rope_column;
        ISA_SYMBOL(attention_load_row)(queries, &p->q, query_row(task, &p->q, row), p->qk_size);
        ISA_SYMBOL(attention_load_row)(rope, &p->q_rope, query_row(task, &p->q_rope, row), p->rope_size);
        struct row_state *state = row_state_at(p, states, head->first + i);
        memset(state, 0, (size_t)row_state_size(p));
        state->highest = -INFINITY;
        head->sums[i] = state->sums;
        head->positions[i] = (int32_t)row.position;
        head->slopes[i] = head_value(&p->alibi_slopes, row.head, 0);
    }
    for (int64_t i = task->rows; i < padded_rows; i++)
        head->sums[i] = spare_sums;
}

void ISA_SYMBOL(attention_narrow)(const struct attention_task *task, void *states, void *workspace) {
    char *unused = workspace;
    struct head_rows heads[NARROW_MAX_HEADS];
    for (int64_t i = 0; i < task->kv_heads; i++) {
        heads[i] =
            (struct head_rows){.task = task, .first = i * task->rows, .kv_head = task->first_kv_head + i};
        start_head(&heads[i], states, &unused);
    }
    struct located_block blocks[2] = {0};
    locate(&blocks[0], task, task->walk.first);
    for (int64_t step = task->walk.first, turn = 0; step < task->walk.end; turn ^= 1) {
        step += blocks[turn].block.count;
        locate(&blocks[turn ^ 1], task, step);
        for (int64_t i = 0; i < task->kv_heads; i++)
            attend_block(&heads[i], &blocks[turn], &blocks[turn ^ 1], states, (float *)unused);
    }
}
