/* The wide kernel's two products on AMX tiles, for a bf16 cache with contiguous rows. A tile's element is a
 * pair of bf16 along the summed axis: two columns of a query or key, or the weights or values of two keys. */
#ifndef KILN_KERNELS_CPU_ATTENTION_AMX_PRODUCTS_H
#define KILN_KERNELS_CPU_ATTENTION_AMX_PRODUCTS_H

#include "kernels/cpu/attention/panel.h"
#include "kernels/cpu/simd/activation.h"
#include "kernels/cpu/simd/amx.h"

enum {
    HALF_SIZE = 2,
    TILE_DEPTH = 2 * LANES, /* bf16 in a tile's row */
    STRIP_KEYS = 2 * LANES, /* products may be written this far past a range */
};

/* A column of values for each row, along a group of TILE_DEPTH keys. */
typedef vec value_tile[LANES];

/* A block of keys and values. Strides count bytes. */
struct staged {
    char *keys, *value_rows;
    int64_t key_stride, value_stride;
    value_tile *values; /* for each group, a tile for each LANES columns */
    int64_t value_tiles;
    /* The place of the block's first key in its group. Groups start at multiples of TILE_DEPTH steps, so that
     * the order of summation is the same wherever a walk starts. */
    int64_t lead;
    panel_line *weights;
};

static void *carve_zeros(char **workspace, int64_t size) {
    return memset(carve(workspace, size), 0, (size_t)size);
}

static int64_t padded_depth(const struct attention_problem *p) {
    return round_up(p->qk_size + p->rope_size, TILE_DEPTH);
}

static void open_products(struct staged *staged, const struct attention_problem *p, char **workspace) {
    staged->key_stride = (padded_depth(p) / TILE_DEPTH | 1) * CACHE_LINE;
    staged->value_tiles = round_up(p->v_size, LINE) / LANES;
    staged->value_stride = staged->value_tiles * LANES * HALF_SIZE;
    staged->keys = carve_zeros(workspace, (KEY_BLOCK + STRIP_KEYS) * staged->key_stride);
    staged->value_rows = carve_zeros(workspace, TILE_DEPTH * staged->value_stride);
    staged->values =
        carve(workspace, KEY_BLOCK / TILE_DEPTH * staged->value_tiles * (int64_t)sizeof(value_tile));
    staged->weights = carve(workspace, KEY_BLOCK / 2 * sizeof(panel_line));
    amx_open();
}

static void close_products(void) {
    amx_close();
}

static void copy_row(char *to, const char *from, int64_t size) {
    int64_t byte = 0;
    for (; byte + CACHE_LINE <= size * HALF_SIZE; byte += CACHE_LINE)
        memcpy(to + byte, from + byte, CACHE_LINE);
    for (; byte < size * HALF_SIZE; byte += ATTENTION_SIZE_GRAIN * HALF_SIZE)
        memcpy(to + byte, from + byte, ATTENTION_SIZE_GRAIN * HALF_SIZE);
}

static void copy_query(char *to, const struct attention_task *task, const struct attention_view *view,
                       struct attention_row row, int64_t size) {
    const char *from = query_row(task, view, row);
    if (view->strides[AXIS_COLUMN] == 1)
        copy_row(to, from, size);
    else
        for (int64_t i = 0; i < size; i++)
            memcpy(to + i * HALF_SIZE, from + i * view_step(view), HALF_SIZE);
}

/* Passes through the keys' place, so it comes before any block. */
static void pack_queries(const struct attention_task *task, const struct staged *staged, struct panel *panel,
                         char **workspace) {
    const struct attention_problem *p = task->problem;
    const int64_t pairs = padded_depth(p) / 2;
    panel->queries = carve(workspace, pairs * (int64_t)sizeof(panel_line));
    for (int64_t v = 0; v < PANEL_VECTORS; v++) {
        for (int64_t lane = 0; lane < LANES; lane++) {
            struct attention_row row = panel_row(task, panel, v * LANES + lane);
            char *to = staged->keys + lane * staged->key_stride;
            copy_query(to, task, &p->q, row, p->qk_size);
            copy_query(to + p->qk_size * HALF_SIZE, task, &p->q_rope, row, p->rope_size);
        }
        transpose_into_lines(panel->queries, v, (const float *)staged->keys,
                             staged->key_stride / (int64_t)sizeof(float), pairs);
    }
}

static void transpose_values(const struct staged *staged, value_tile *tiles) {
    for (int64_t tile = 0; tile < staged->value_tiles; tile++) {
        const char *from = staged->value_rows + tile * LANES * HALF_SIZE;
        value_tile square;
        UNROLL
        for (int i = 0; i < LANES; i++, from += 2 * staged->value_stride)
            square[i] = (vec)((vec_bits)vec_load(KILN_BF16, from) >> 16 |
                              (vec_bits)vec_load(KILN_BF16, from + staged->value_stride));
        vec_transpose(square);
        memcpy(tiles[tile], square, sizeof square);
    }
}

/* A group's places outside the block get zeros, since a weight of 0 would not silence a NaN. */
static void stage_values(const struct attention_task *task, const struct staged *staged,
                         const struct key_block *block) {
    const struct attention_problem *p = task->problem;
    value_tile *tiles = staged->values;
    for (int64_t first = -staged->lead; first < block->count;
         first += TILE_DEPTH, tiles += staged->value_tiles) {
        for (int64_t i = first; i < first + TILE_DEPTH; i++) {
            char *to = staged->value_rows + (i - first) * staged->value_stride;
            if (i < 0 || i >= block->count) {
                memset(to, 0, (size_t)staged->value_stride);
                continue;
            }
            prefetch_ahead(&p->v.values, p->v_size, block, i, task->first_kv_head);
            copy_row(to, cache_row(&p->v.values, block, i, task->first_kv_head), p->v_size);
        }
        transpose_values(staged, tiles);
    }
}

static void stage_block(const struct attention_task *task, struct staged *staged,
                        const struct key_block *block) {
    const struct attention_problem *p = task->problem;
    const int64_t head = task->first_kv_head;
    for (int64_t i = 0; i < block->count; i++) {
        char *to = staged->keys + i * staged->key_stride;
        prefetch_ahead(&p->k.values, p->qk_size, block, i, head);
        copy_row(to, cache_row(&p->k.values, block, i, head), p->qk_size);
        if (p->rope_size)
            copy_row(to + p->qk_size * HALF_SIZE, cache_row(&p->k_rope, block, i, head), p->rope_size);
    }
    staged->lead = block->first_step % TILE_DEPTH;
    stage_values(task, staged, block);
}

/* products[key] = key . queries */
static void multiply_keys(const struct attention_problem *p, const struct staged *staged,
                          const struct panel *panel, struct key_range range, panel_line *products) {
    const int64_t stride = staged->key_stride, depth = padded_depth(p);
    for (int64_t key = range.first; key < range.end; key += STRIP_KEYS) {
        amx_zero_sums();
        for (int64_t k = 0; k < depth; k += TILE_DEPTH)
            amx_multiply(staged->keys + key * stride + k * HALF_SIZE, stride, panel->queries[k / 2]);
        amx_store_sums(products[key]);
    }
}

/* e^-x for x >= 0 to about 1e-7, in fewer steps than vec_exp_negated: here they outlast the products. */
INLINE vec exp_negated(vec x) {
    static const float FIT[] = {0.00186713127F, 0.00901702776F, 0.055799915F, 0.24016445F, 0.693151312F, 1};
    const float log2_e = 1.44269504F;
    vec power = x * -log2_e;
    return vec_scale_by_floor(vec_polynomial(vec_fraction(power), FIT, 6), power);
}

/* The bf16 nearest to a weight, in the upper half. A NaN may be lost, but the row's total keeps it. */
INLINE vec_bits rounded_weight(panel_line *weights, struct key_range range, int64_t key, int v) {
    return key >= range.first && key < range.end ? (vec_bits)weights[key][v] + 0x8000 : (vec_bits){0};
}

static void decay_sums(panel_line *sums, int64_t size, const vec *decay) {
    for (int v = 0; v < PANEL_VECTORS; v++)
        if (vec_any(decay[v] != 1.0F))
            for (int64_t column = 0; column < size; column++)
                sums[column][v] *= decay[v];
}

/* sums = sums * decay + values . weights */
static void add_values(const struct attention_problem *p, const struct staged *staged,
                       const struct panel *panel, struct key_range range, panel_line *weights,
                       const vec *decay) {
    const int64_t first = (staged->lead + range.first) / TILE_DEPTH;
    const int64_t end = divide_up(staged->lead + range.end, TILE_DEPTH);
    for (int64_t pair = first * LANES; pair < end * LANES; pair++) {
        const int64_t key = 2 * pair - staged->lead;
        UNROLL
        for (int v = 0; v < PANEL_VECTORS; v++)
            staged->weights[pair][v] = (vec)(rounded_weight(weights, range, key, v) >> 16 |
                                             (rounded_weight(weights, range, key + 1, v) & 0xffff0000));
    }
    decay_sums(panel->sums, p->v_size, decay);
    for (int64_t tile = 0; tile < staged->value_tiles; tile += 2) {
        amx_load_sums(panel->sums[tile * LANES]);
        for (int64_t group = first; group < end; group++)
            amx_multiply(staged->values[group * staged->value_tiles + tile], sizeof(vec),
                         staged->weights[group * LANES]);
        amx_store_sums(panel->sums[tile * LANES]);
    }
}

#endif
