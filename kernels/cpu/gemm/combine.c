/* Adds or multiplies blocks element by element. Edges and odd strides give the same bits. */
#include "kernels/cpu/gemm/isa.h"

enum {
    RUN = 512 /* elements of a row that wait in L1 between terms */
};

INLINE void read_run(kiln_dtype dtype, const char *from, int64_t stride, int64_t length, vec *run) {
    for (int64_t at = 0; at < length; at += LANES)
        *run++ = vec_gather(dtype, from + at * stride, stride, length - at);
}

INLINE void write_run(kiln_dtype dtype, char *to, int64_t stride, int64_t length, const vec *run) {
    for (int64_t at = 0; at < length; at += LANES)
        vec_scatter(dtype, to + at * stride, stride, length - at, *run++);
}

/* Short rows end before the hardware has noticed them. */
static char *start_run(const struct block *block, int64_t row, int64_t col, int64_t length) {
    char *start = block->data + row * block->row_stride + col * block->col_stride;
    for (int64_t byte = 0; byte < length * float_size(block->dtype); byte += 64)
        prefetch_to_l2((uintptr_t)start + (uintptr_t)(2 * block->row_stride + byte));
    return start;
}

static void load(const struct block *block, int64_t row, int64_t col, int64_t length, vec *run) {
    WITH_DTYPE(block->dtype, read_run, start_run(block, row, col, length), block->col_stride, length, run);
}

static void combine_run(const struct combining *c, int64_t row, int64_t col, int64_t length) {
    vec values[RUN / LANES], term[RUN / LANES];
    load(&c->first, row, col, length, values);
    for (int i = 0; i < c->count; i++) {
        load(&c->terms[i], row, col, length, term);
        for (int64_t at = 0; at * LANES < length; at++)
            values[at] = c->ops[i] == COMBINE_MUL ? values[at] * term[at] : values[at] + term[at];
    }
    WITH_DTYPE(c->out.dtype, write_run, start_run(&c->out, row, col, length), c->out.col_stride, length,
               values);
}

static void transpose(struct block *block) {
    *block = (struct block){block->data, block->col_stride, block->row_stride, block->dtype};
}

void ISA_SYMBOL(gemm_combine)(const struct combining *combining) {
    struct combining c = *combining;
    if (lies_by_columns(&c.first)) {
        c.rows = combining->cols;
        c.cols = combining->rows;
        transpose(&c.first);
        transpose(&c.out);
        for (int i = 0; i < c.count; i++)
            transpose(&c.terms[i]);
    }
    for (int64_t row = 0; row < c.rows; row++)
        for (int64_t col = 0; col < c.cols; col += RUN)
            combine_run(&c, row, col, smaller(c.cols - col, RUN));
}
