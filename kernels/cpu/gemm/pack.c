/* Copies a block with any strides into the lines and panels that kernels.h describes. */
#include "kernels/cpu/gemm/isa.h"

/* A block of `rows` by `cols` in panels of `panel_rows`. Packed b is one such panel, `depth` rows high. */
struct packing {
    float *to;
    struct block from;
    int64_t rows, cols, panel_rows;
};

/* Where the first line of each of LANES rows goes. */
INLINE void find_rows(const struct packing *p, int64_t first, float *to[LANES]) {
    int64_t panel_size = p->panel_rows * round_up(p->cols, LINE);
    int64_t panel = first / p->panel_rows, row = first % p->panel_rows;
    for (int i = 0; i < LANES; i++) {
        to[i] = p->to + panel * panel_size + row * LINE;
        if (first + i + 1 < p->rows && ++row == p->panel_rows) {
            row = 0;
            panel++;
        }
    }
}

INLINE void pack_by_rows(kiln_dtype dtype, struct packing p) {
    const int64_t size = float_size(dtype), stride = p.from.col_stride;
    for (int64_t first = 0; first < p.rows; first += LANES) {
        float *to[LANES];
        find_rows(&p, first, to);
        int64_t count = smaller(p.rows - first, LANES);
        for (int64_t col = 0; col < p.cols; col += LINE) {
            const char *from = p.from.data + first * p.from.row_stride + col * stride;
            int64_t left = p.cols - col;
            for (int64_t i = 0; i < count; i++) {
                const char *source = from + i * p.from.row_stride;
                float *line = to[i] + col * p.panel_rows;
                if (stride == size && left >= LINE) {
                    prefetch_to_l2((uintptr_t)source + (uintptr_t)(LANES * p.from.row_stride));
                    vec_store(KILN_F32, line, vec_load(dtype, source));
                    vec_store(KILN_F32, line + LANES, vec_load(dtype, source + LANES * size));
                } else {
                    vec_store(KILN_F32, line, vec_gather(dtype, source, stride, left));
                    vec_store(KILN_F32, line + LANES,
                              left > LANES ? vec_gather(dtype, source + LANES * stride, stride, left - LANES)
                                           : vec_splat(0));
                }
            }
        }
    }
}

/* Gives LANES rows of the square at (first, col), with zeros past the edges. */
INLINE void load_square(kiln_dtype dtype, const struct packing *p, int64_t first, int64_t col,
                        vec square[LANES]) {
    const int64_t size = float_size(dtype), stride = p->from.col_stride, start = first * size + col * stride;
    if (first + LANES <= p->rows && col + LANES <= p->cols) {
        UNROLL
        for (int i = 0; i < LANES; i++) {
            const char *source = p->from.data + start + i * stride;
            prefetch_to_l2((uintptr_t)source + (uintptr_t)(LANES * stride));
            square[i] = vec_load(dtype, source);
        }
    } else {
        vec edge[LANES] = {{0}}; /* apart, so that `square` can stay in registers */
        for (int i = 0; i < smaller(p->cols - col, LANES); i++)
            edge[i] = vec_gather(dtype, p->from.data + start + i * stride, size, p->rows - first);
        UNROLL
        for (int i = 0; i < LANES; i++)
            square[i] = edge[i];
    }
    vec_transpose(square);
}

INLINE void pack_by_columns(kiln_dtype dtype, struct packing p) {
    const int64_t panel_gap = p.panel_rows * (round_up(p.cols, LINE) - LINE);
    for (int64_t col = 0; col < round_up(p.cols, LINE); col += LANES) {
        int64_t at = col / LINE * LINE * p.panel_rows + col % LINE, panel_end = p.panel_rows;
        for (int64_t first = 0; first < p.rows; first += LANES) {
            vec square[LANES];
            load_square(dtype, &p, first, col, square);
            UNROLL
            for (int i = 0; i < LANES; i++) {
                if (first + i == panel_end) {
                    panel_end += p.panel_rows;
                    at += panel_gap;
                }
                if (first + i < p.rows)
                    vec_store(KILN_F32, p.to + at, square[i]);
                at += LINE;
            }
        }
    }
}

static void pack(struct packing p) {
    int64_t size = float_size(p.from.dtype);
    if (p.from.row_stride == size && p.from.col_stride != size && p.rows >= LANES)
        WITH_DTYPE(p.from.dtype, pack_by_columns, p);
    else
        WITH_DTYPE(p.from.dtype, pack_by_rows, p);
}

/* Rounds each line to `dtype`, and may deal its elements out as the dot kernel will deal b's. */
INLINE void round_lines(kiln_dtype dtype, struct packing p, bool deal) {
    float *lines = p.to;
    for (int64_t first = 0; first < p.rows; first += p.panel_rows) {
        int64_t count = smaller(p.rows - first, p.panel_rows);
        for (int64_t col = 0; col < p.cols; col += LINE, lines += p.panel_rows * LINE) {
            for (float *line = lines; line < lines + count * LINE; line += LINE) {
                char rounded[LINE * sizeof(float)], *second = rounded + LANES * float_size(dtype);
                vec_store(dtype, rounded, vec_load(KILN_F32, line));
                vec_store(dtype, second, vec_load(KILN_F32, line + LANES));
                vec_store(KILN_F32, line,
                          deal ? vec_load_dealt(dtype, rounded, 0) : vec_load(dtype, rounded));
                vec_store(KILN_F32, line + LANES,
                          deal ? vec_load_dealt(dtype, rounded, 1) : vec_load(dtype, second));
            }
        }
    }
}

void ISA_SYMBOL(gemm_pack_a)(float *to, const struct block *a, int64_t rows, int64_t depth,
                             enum gemm_method method, kiln_dtype precision) {
    struct packing p = {to, *a, rows, depth, ISA_SYMBOL(gemm_kernels).panel_rows[method]};
    bool deal = method == METHOD_DOT && precision == KILN_BF16;
    pack(p);
    if (a->dtype != precision || deal)
        WITH_DTYPE(precision, round_lines, p, deal);
}

void ISA_SYMBOL(gemm_pack_b)(float *to, const struct block *b, int64_t depth, int64_t cols) {
    pack((struct packing){to, *b, depth, cols, depth});
}
