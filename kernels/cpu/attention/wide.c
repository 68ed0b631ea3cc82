/* The kernel for prefill. A block of keys and values is staged once and meets every panel of rows. With a
 * lane for each row, the softmax never works across a vector. */
#include "kernels/cpu/attention/score.h"
#if defined(KILN_ISA_AMX)
#include "kernels/cpu/attention/amx_products.h"
#else
#include "kernels/cpu/attention/fma_products.h"
#endif

/* A line for each key of a block. */
struct block_lines {
    panel_line scores[KEY_BLOCK + STRIP_KEYS], mask[KEY_BLOCK];
    float mask_rows[LANES][KEY_BLOCK];
};

static void start_panel(const struct attention_task *task, struct panel *panel, int64_t first_row,
                        char **workspace) {
    const struct attention_problem *p = task->problem;
    *panel = (struct panel){.first_row = first_row, .rows = smaller(task->rows - first_row, PANEL_ROWS)};
    for (int lane = 0; lane < PANEL_ROWS; lane++) {
        struct attention_row row = panel_row(task, panel, lane);
        prefetch_row(&p->q, query_row(task, &p->q, row), p->qk_size);
        panel->highest[lane / LANES][lane % LANES] = -INFINITY;
        panel->slopes[lane / LANES][lane % LANES] = head_value(&p->alibi_slopes, row.head, 0);
        panel->positions[lane / LANES][lane % LANES] = (int32_t)row.position;
    }
    const int64_t size = round_up(p->v_size, LINE) * (int64_t)sizeof(panel_line);
    panel->sums = memset(carve(workspace, size), 0, (size_t)size);
}

static int64_t first_position(const struct panel *panel) {
    return panel->positions[0][0];
}

static int64_t last_position(const struct panel *panel) {
    return panel->positions[PANEL_VECTORS - 1][LANES - 1];
}

/* The keys that causality and the window show to any row of the panel. */
static struct key_range visible_keys(const struct attention_problem *p, const struct panel *panel,
                                     const struct key_block *block) {
    struct key_range range = {0, block->count};
    while (p->causal && range.end > 0 && block->keys[range.end - 1] > last_position(panel))
        range.end--;
    while (range.first < range.end && block->keys[range.first] < window_start(p, first_position(panel)))
        range.first++;
    return range;
}

static bool all_are_visible(const struct attention_problem *p, const struct panel *panel,
                            const struct key_block *block, struct key_range range) {
    return (!p->causal || block->keys[range.end - 1] <= first_position(panel)) &&
           block->keys[range.first] >= window_start(p, last_position(panel));
}

static bool hides_all(const panel_line mask) {
    for (int lane = 0; lane < PANEL_ROWS; lane++)
        if (mask[lane / LANES][lane % LANES] != -INFINITY)
            return false;
    return true;
}

/* Also takes from the ends of `range` the keys that the mask hides from every row. */
static void load_mask(const struct attention_task *task, const struct panel *panel,
                      const struct key_block *block, struct block_lines *lines, struct key_range *range) {
    for (int64_t v = 0; v < PANEL_VECTORS; v++) {
        for (int64_t lane = 0; lane < LANES; lane++) {
            struct attention_row row = panel_row(task, panel, v * LANES + lane);
            ISA_SYMBOL(attention_load_mask)(lines->mask_rows[lane], task, row, block);
        }
        transpose_into_lines(lines->mask, v, lines->mask_rows[0], KEY_BLOCK, block->count);
    }
    while (range->first < range->end && hides_all(lines->mask[range->end - 1]))
        range->end--;
    while (range->first < range->end && hides_all(lines->mask[range->first]))
        range->first++;
}

/* Turns the products into scores, and raises the panel's highest ones. */
INLINE void score_lines(bool plain, const struct attention_problem *p, struct panel *panel,
                        const struct key_block *block, struct key_range range, struct block_lines *lines) {
    const float scale = p->scale;
    panel_line highest;
    UNROLL
    for (int v = 0; v < PANEL_VECTORS; v++)
        highest[v] = panel->highest[v];
    for (int64_t key = range.first; key < range.end; key++) {
        UNROLL
        for (int v = 0; v < PANEL_VECTORS; v++) {
            vec *score = &lines->scores[key][v];
            *score = plain ? *score * scale
                           : make_scores(p, *score, panel->positions[v] - block->keys[key], panel->slopes[v],
                                         (const float *)&lines->mask[key][v]);
            highest[v] = vec_max(*score, highest[v]);
        }
    }
    UNROLL
    for (int v = 0; v < PANEL_VECTORS; v++)
        panel->highest[v] = highest[v];
}

/* Turns the scores into weights. `decay` comes in as the highest scores before this block. */
static void weigh_lines(struct panel *panel, struct key_range range, panel_line *scores, panel_line decay) {
    for (int v = 0; v < divide_up(panel->rows, LANES); v++) {
        vec base = weight_base(panel->highest[v]), total = vec_splat(0);
        for (int64_t key = range.first; key < range.end; key++) {
            scores[key][v] = exp_negated(base - scores[key][v]);
            total += scores[key][v];
        }
        decay[v] = vec_exp_negated(base - decay[v]);
        panel->total[v] = panel->total[v] * decay[v] + total;
    }
}

static void attend_block(const struct attention_task *task, const struct staged *staged, struct panel *panel,
                         const struct key_block *block, struct block_lines *lines) {
    const struct attention_problem *p = task->problem;
    struct key_range range = visible_keys(p, panel, block);
    if (p->mask.dtype && range.first < range.end)
        load_mask(task, panel, block, lines, &range);
    if (range.first == range.end)
        return;
    multiply_keys(p, staged, panel, range, lines->scores);
    panel_line decay;
    memcpy(decay, panel->highest, sizeof decay);
    if (scores_are_plain(p) && all_are_visible(p, panel, block, range))
        score_lines(true, p, panel, block, range, lines);
    else
        score_lines(false, p, panel, block, range, lines);
    weigh_lines(panel, range, lines->scores, decay);
    add_values(p, staged, panel, range, lines->scores, decay);
}

static void save_vector(const struct attention_problem *p, const struct panel *panel, int64_t v,
                        void *states) {
    const int64_t first = panel->first_row + v * LANES, rows = smaller(panel->rows - v * LANES, LANES);
    for (int64_t i = 0; i < rows; i++) {
        row_state_at(p, states, first + i)->highest = panel->highest[v][i];
        row_state_at(p, states, first + i)->total = panel->total[v][i];
    }
    for (int64_t column = 0; column < p->v_size; column += LANES) {
        vec square[LANES];
        UNROLL
        for (int i = 0; i < LANES; i++)
            square[i] = panel->sums[column + i][v];
        vec_transpose(square);
        for (int64_t i = 0; i < rows; i++)
            vec_store(KILN_F32, row_state_at(p, states, first + i)->sums + column, square[i]);
    }
}

void WIDE_SYMBOL(attention_wide)(const struct attention_task *task, void *states, void *workspace) {
    const int64_t count = divide_up(task->rows, PANEL_ROWS);
    char *unused = workspace;
    struct panel *panels = carve(&unused, count * (int64_t)sizeof *panels);
    struct block_lines *lines = carve(&unused, sizeof *lines);
    struct staged staged;
    open_products(&staged, task->problem, &unused);
    for (int64_t i = 0; i < count; i++) {
        start_panel(task, &panels[i], i * PANEL_ROWS, &unused);
        pack_queries(task, &staged, &panels[i], &unused);
    }
    struct key_block block;
    for (int64_t step = task->walk.first; step < task->walk.end; step += block.count) {
        ISA_SYMBOL(attention_locate)(&block, task, step, KEY_BLOCK);
        stage_block(task, &staged, &block);
        for (int64_t i = 0; i < count; i++)
            attend_block(task, &staged, &panels[i], &block, lines);
    }
    close_products();
    for (int64_t i = 0; i < count; i++)
        for (int64_t v = 0; v * LANES < panels[i].rows; v++)
            save_vector(task->problem, &panels[i], v, states);
}
