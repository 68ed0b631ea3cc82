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

INLINE void pack_square(kiln_dtype dtype, const struct packing *p, int64_t first, int64_t col) {
    float *to[LANES];
    find_rows(p, first, to);
    int64_t count = p->rows - first, offset = col / LINE * LINE * p->panel_rows + col % LINE;
    int64_t start = first * float_size(dtype) + col * p->from.col_stride;
    vec square[LANES];
    if (count >= LANES && col + LANES <= p->cols) {
        UNROLL
        for (int i = 0; i < LANES; i++) {
            const char *source = p->from.data + start + i * p->from.col_stride;
            prefetch_to_l2((uintptr_t)source + (uintptr_t)(LANES * p->from.col_stride));
            square[i] = vec_load(dtype, source);
        }
    } else {
        for (int i = 0; i < LANES; i++)
            square[i] = col + i < p->cols ? vec_gather(dtype, p->from.data + start + i * p->from.col_stride,
                                                       float_size(dtype), count)
                                          : vec_splat(0);
    }
    vec_transpose(square);
    UNROLL
    for (int i = 0; i < LANES; i++)
        if (i < count)
            vec_store(KILN_F32, to[i] + offset, square[i]);
}

INLINE void pack_by_columns(kiln_dtype dtype, struct packing p) {
    for (int64_t col = 0; col < round_up(p.cols, LINE); col += LANES)
        for (int64_t first = 0; first < p.rows; first += LANES)
            pack_square(dtype, &p, first, col);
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

void ISA_SYMBOL(gemm_pack_a_outer)(float *to, const struct block *a, int64_t rows, int64_t depth,
                                   kiln_dtype precision) {
    struct packing p = {to, *a, rows, depth, OUTER_ROWS};
    pack(p);
    if (a->dtype != precision)
        WITH_DTYPE(precision, round_lines, p, false);
}

void ISA_SYMBOL(gemm_pack_a_dot)(float *to, const struct block *a, int64_t rows, int64_t depth,
                                 kiln_dtype precision) {
    struct packing p = {to, *a, rows, depth, DOT_ROWS};
    pack(p);
    if (a->dtype != precision || precision == KILN_BF16)
        WITH_DTYPE(precision, round_lines, p, true);
}

void ISA_SYMBOL(gemm_pack_b)(float *to, const struct block *b, int64_t depth, int64_t cols) {
    pack((struct packing){to, *b, depth, cols, depth});
}
