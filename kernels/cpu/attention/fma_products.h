/* The wide kernel's two products, in f32. Both multiply lines by single elements of the cache, so keys and
 * values are only converted, never transposed. */
#ifndef KILN_KERNELS_CPU_ATTENTION_FMA_PRODUCTS_H
#define KILN_KERNELS_CPU_ATTENTION_FMA_PRODUCTS_H

#include "kernels/cpu/attention/panel.h"
#include "kernels/cpu/simd/activation.h"

enum {
    STRIP = REGISTERS / 4, /* lines of sums in registers; it divides every size */
    STRIP_KEYS = STRIP,    /* products may be written this far past a range */
};

/* A block of keys and values. */
struct staged {
    float *keys, *values;
    int64_t key_stride, value_stride;
};

/* An odd number of cache lines keeps rows in different sets. */
static int64_t staged_stride(int64_t size) {
    const int64_t floats = CACHE_LINE / sizeof(float);
    return (divide_up(size, floats) | 1) * floats;
}

static void open_products(struct staged *staged, const struct attention_problem *p, char **workspace) {
    staged->key_stride =
        staged_stride(larger(round_up(p->qk_size, LINE), p->qk_size + round_up(p->rope_size, LINE)));
    staged->value_stride = staged_stride(round_up(p->v_size, LINE));
    staged->keys = carve(workspace, (KEY_BLOCK + STRIP) * staged->key_stride * (int64_t)sizeof(float));
    staged->values = carve(workspace, KEY_BLOCK * staged->value_stride * (int64_t)sizeof(float));
}

static void close_products(void) {
}

/* Passes through the keys' place, so it comes before any block. */
static void pack_queries(const struct attention_task *task, const struct staged *staged, struct panel *panel,
                         char **workspace) {
    const struct attention_problem *p = task->problem;
    const int64_t depth = p->qk_size + p->rope_size;
    panel->queries = carve(workspace, round_up(depth, LANES) * (int64_t)sizeof(panel_line));
    for (int64_t first = 0; first < panel->rows; first += LANES) {
        for (int64_t lane = 0; lane < LANES; lane++) {
            struct attention_row row = panel_row(task, panel, first + lane);
            float *to = staged->keys + lane * staged->key_stride;
            ISA_SYMBOL(attention_load_row)(to, &p->q, query_row(task, &p->q, row), p->qk_size);
            to += p->qk_size;
            ISA_SYMBOL(attention_load_row)(to, &p->q_rope, query_row(task, &p->q_rope, row), p->rope_size);
        }
        transpose_into_lines(panel->queries, first / LANES, staged->keys, staged->key_stride, depth);
    }
}

static void stage_block(const struct attention_task *task, const struct staged *staged,
                        const struct key_block *block) {
    const struct attention_problem *p = task->problem;
    const struct attention_cache rope = {.values = p->k_rope};
    const int64_t head = task->first_kv_head, stride = staged->key_stride;
    ISA_SYMBOL(attention_load_cache)(staged->keys, stride, &p->k, p->qk_size, block, head);
    ISA_SYMBOL(attention_load_cache)(staged->keys + p->qk_size, stride, &rope, p->rope_size, block, head);
    ISA_SYMBOL(attention_load_cache)(staged->values, staged->value_stride, &p->v, p->v_size, block, head);
}

/* sums[i] += factors[i * across + k * along] * lines[k], for each k in turn. */
INLINE void add_products(int vectors, panel_line sums[STRIP], const float *factors, int64_t across,
                         int64_t along, panel_line *lines, int64_t depth) {
#pragma GCC unroll 2
    for (int64_t k = 0; k < depth; k++, factors += along) {
        UNROLL
        for (int i = 0; i < STRIP; i++) {
            vec factor = vec_splat(factors[i * across]);
            UNROLL
            for (int v = 0; v < vectors; v++)
                sums[i][v] = vec_accumulate(factor, lines[k][v], sums[i][v]);
        }
    }
}

INLINE void multiply_keys_by(int vectors, const struct staged *staged, panel_line *queries, int64_t depth,
                             struct key_range range, panel_line *products) {
    const int64_t stride = staged->key_stride;
    for (int64_t key = range.first; key < range.end; key += STRIP) {
        panel_line sums[STRIP];
        UNROLL
        for (int i = 0; i < STRIP; i++) {
            UNROLL
            for (int v = 0; v < PANEL_VECTORS; v++)
                sums[i][v] = vec_splat(0);
        }
        add_products(vectors, sums, staged->keys + key * stride, stride, 1, queries, depth);
        UNROLL
        for (int i = 0; i < STRIP; i++) {
            UNROLL
            for (int v = 0; v < PANEL_VECTORS; v++)
                products[key + i][v] = sums[i][v];
        }
    }
}

/* products[key] = key . queries */
static void multiply_keys(const struct attention_problem *p, const struct staged *staged,
                          const struct panel *panel, struct key_range range, panel_line *products) {
    UNROLL
    for (int vectors = 1; vectors <= PANEL_VECTORS; vectors++)
        if (divide_up(panel->rows, LANES) == vectors)
            multiply_keys_by(vectors, staged, panel->queries, p->qk_size + p->rope_size, range, products);
}

INLINE vec exp_negated(vec x) {
    return vec_exp_negated(x);
}

INLINE void add_values_to(int vectors, const struct staged *staged, panel_line *totals, int64_t size,
                          struct key_range range, panel_line *weights, const vec *decay) {
    const int64_t stride = staged->value_stride;
    for (int64_t column = 0; column < size; column += STRIP) {
        panel_line sums[STRIP];
        UNROLL
        for (int i = 0; i < STRIP; i++) {
            UNROLL
            for (int v = 0; v < vectors; v++)
                sums[i][v] = totals[column + i][v] * decay[v];
        }
        add_products(vectors, sums, staged->values + range.first * stride + column, 1, stride,
                     weights + range.first, range.end - range.first);
        UNROLL
        for (int i = 0; i < STRIP; i++) {
            UNROLL
            for (int v = 0; v < vectors; v++)
                totals[column + i][v] = sums[i][v];
        }
    }
}

/* sums = sums * decay + values . weights */
static void add_values(const struct attention_problem *p, const struct staged *staged,
                       const struct panel *panel, struct key_range range, panel_line *weights,
                       const vec *decay) {
    UNROLL
    for (int vectors = 1; vectors <= PANEL_VECTORS; vectors++)
        if (divide_up(panel->rows, LANES) == vectors)
            add_values_to(vectors, staged, panel->sums, p->v_size, range, weights, decay);
}

#endif
