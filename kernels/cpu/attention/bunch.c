#include "kernels/cpu/attention/bunch.h"

enum {
    RUN_KEYS = 8, /* values whose lines stay in L1 together, even when all fall into one set */
    DOT_SUMS = REGISTERS / 2,
    MOST_DOT_KEYS = 4,
};

INLINE vec load_columns(kiln_dtype dtype, uintptr_t row, int64_t column) {
    return vec_load(dtype, memory_at(row + (uintptr_t)(column * float_size(dtype))));
}

INLINE void dot_some_keys(kiln_dtype dtype, int rows, int keys, const struct source *source, int64_t key,
                          const float *queries, int64_t stride, block_row *products) {
    vec sums[DOT_SUMS];
    UNROLL
    for (int i = 0; i < rows * keys; i++)
        sums[i] = vec_splat(0);
    for (int64_t line = 0, ahead = 0; line < source->size; line += LINE, ahead += source->ahead_step) {
        UNROLL
        for (int j = 0; j < keys; j++)
            prefetch_to_l2(source->ahead[key + j] + (uintptr_t)ahead);
        UNROLL
        for (int64_t half = 0; half < LINE; half += LANES) {
            vec loaded[MOST_DOT_KEYS];
            UNROLL
            for (int j = 0; j < keys; j++)
                loaded[j] = load_columns(dtype, source->rows[key + j], line + half);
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
                      int64_t stride, block_row *products) {
    const int keys = rows * MOST_DOT_KEYS <= DOT_SUMS ? MOST_DOT_KEYS : MOST_DOT_KEYS / 2;
    for (int64_t key = 0; key < source->count; key += keys)
        dot_some_keys(dtype, rows, keys, source, key, queries, stride, products);
}

void ISA_SYMBOL(attention_dot_keys)(const struct source *source, const float *queries, int64_t stride,
                                    int64_t rows, block_row *products) {
    for (int64_t row = 0; row < rows; row += BUNCH, queries += BUNCH * stride) {
        if (rows - row <= BUNCH / 2)
            WITH_DTYPE(source->dtype, dot_bunch, BUNCH / 2, source, queries, stride, products + row);
        else
            WITH_DTYPE(source->dtype, dot_bunch, BUNCH, source, queries, stride, products + row);
    }
}

/* One line of the values from `first` up to `end`. */
INLINE void add_line(kiln_dtype dtype, int rows, const struct source *source, int64_t first, int64_t end,
                     int64_t line, block_row *weights, float *const *totals) {
    const uintptr_t ahead = (uintptr_t)(line / LINE * source->ahead_step);
    vec sums[BUNCH][2];
    UNROLL
    for (int i = 0; i < rows; i++) {
        sums[i][0] = vec_load(KILN_F32, totals[i] + line);
        sums[i][1] = vec_load(KILN_F32, totals[i] + line + LANES);
    }
    const float *weight = (const float *)weights + first;
    for (int64_t key = first; key < end; key++, weight++) {
        prefetch_to_l2(source->ahead[key] + ahead);
        vec left = load_columns(dtype, source->rows[key], line);
        vec right = load_columns(dtype, source->rows[key], line + LANES);
        UNROLL
        for (int i = 0; i < rows; i++) {
            vec factor = vec_splat(weight[i * BLOCK_KEYS]);
            sums[i][0] = vec_accumulate(factor, left, sums[i][0]);
            sums[i][1] = vec_accumulate(factor, right, sums[i][1]);
        }
    }
    UNROLL
    for (int i = 0; i < rows; i++) {
        vec_store(KILN_F32, totals[i] + line, sums[i][0]);
        vec_store(KILN_F32, totals[i] + line + LANES, sums[i][1]);
    }
}

INLINE void add_bunch(kiln_dtype dtype, int rows, const struct source *source, block_row *weights,
                      float *const *totals) {
    for (int64_t run = 0; run < source->count; run += RUN_KEYS)
        for (int64_t line = 0; line < source->size; line += LINE)
            add_line(dtype, rows, source, run, smaller(run + RUN_KEYS, source->count), line, weights, totals);
}

void ISA_SYMBOL(attention_add_values)(const struct source *source, block_row *weights, int64_t rows,
                                      float *const *sums) {
    for (int64_t row = 0; row < rows; row += BUNCH) {
        if (rows - row <= BUNCH / 2)
            WITH_DTYPE(source->dtype, add_bunch, BUNCH / 2, source, weights + row, sums + row);
        else
            WITH_DTYPE(source->dtype, add_bunch, BUNCH, source, weights + row, sums + row);
    }
}
