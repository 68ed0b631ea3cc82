/* Few rows: four rows of b come from memory once, a chunk of k at a time, and meet every row of a.
 *
 * One row of a meets codes that are expanded in registers. For more rows the chunk is expanded once, into L1,
 * for the dense dot kernel; both give the same bits. The integer method has other bits, so whether a row
 * takes it depends on that row's chunk and on b alone. */
#include "kernels/cpu/quant/piece.h"
#include "protocol/dtype.h"

enum {
    EXPANDED_PITCH = DOT_CHUNK + ROW_PADDING,
    MAX_CHUNKS = STREAM_MAX_STEP / DOT_CHUNK + 1,
};

struct chunk {
    struct quad_product product;
    float *a;    /* in panels */
    char *split; /* for each row, or NULL */
    bool in_registers;
};

struct stream {
    const struct piece *piece;
    const struct quant_kernels *kernels;
    struct stretch of_b;
    struct coded_row *b;
    float *expanded;
    bool splits;
    int chunk_count;
    struct chunk chunks[MAX_CHUNKS];
};

/* Plain floats on both sides need nothing but the dense kernels. */
static void stream_plain(const struct piece *piece) {
    const struct gemm_kernels *gemm = piece->kernels->gemm;
    const struct block b = piece_plain_b(piece, 0);
    float *packed = (float *)piece->workspace;
    for (int64_t row = 0; row < piece->rows; row++) {
        struct block a = plain_block(&piece->problem->a.values, 0, piece_a_row(piece, row), piece->k);
        gemm->pack_a(panel_lines(gemm, METHOD_DOT, packed, row, piece->depth).data, &a, 1, piece->depth,
                     METHOD_DOT, b.dtype);
    }
    gemm->multiply[METHOD_DOT](&(struct product){.rows = piece->rows,
                                                 .cols = piece->cols,
                                                 .depth = piece->depth,
                                                 .sums = piece->sums,
                                                 .sums_stride = piece->sums_stride,
                                                 .accumulate = true,
                                                 .a = packed,
                                                 .b = b});
}

static bool fits_registers(const struct quant_gemm_problem *p, int line) {
    const struct quant_view *b = &p->b.values;
    int bits = dtype_bits(b->dtype);
    return bits <= 8 && b->col_stride == 1 && (bits == 8 || (b->row_stride | b->group_stride) % 2 == 0) &&
           (p->b.block_k % line == 0 || p->b.block_k >= p->k);
}

static bool fits_integers(const struct quant_gemm_problem *p) {
    int block = p->b.block_k;
    return dtype_bits(p->b.values.dtype) == 4 &&
           (block == 32 || block == 64 || block % RUN == 0 || block >= p->k);
}

/* The next chunk along the same rows, or else the first of the next four. */
static uintptr_t bytes_ahead(const struct piece *piece, int64_t first) {
    const struct quant_view *b = &piece->problem->b.values;
    int64_t elements = first + DOT_CHUNK < piece->depth ? DOT_CHUNK : QUAD * b->row_stride - first;
    return (uintptr_t)(elements * dtype_bits(b->dtype) / 8);
}

/* What follows the last whole run is a chunk of its own. */
static void cut_chunks(struct stream *s, char **workspace) {
    const struct piece *piece = s->piece;
    const struct gemm_kernels *gemm = s->kernels->gemm;
    const int64_t whole = piece->depth / RUN * RUN,
                  rows = round_up(piece->rows, gemm->panel_rows[METHOD_DOT]);
    const bool in_registers = fits_registers(piece->problem, gemm->line);
    s->splits = s->kernels->split && in_registers && fits_integers(piece->problem);
    for (int64_t first = 0, depth; first < piece->depth; first += depth) {
        depth = first < whole ? smaller(whole - first, DOT_CHUNK) : piece->depth - first;
        struct chunk *chunk = &s->chunks[s->chunk_count++];
        *chunk = (struct chunk){.product = {s->b, first, depth, bytes_ahead(piece, first)},
                                .a = carve_floats(workspace, rows * round_up(depth, gemm->line)),
                                .in_registers = in_registers && first < whole};
        if (s->splits && first < whole)
            chunk->split = carve(workspace, piece->rows * (int64_t)s->kernels->split_size);
    }
}

static struct lines a_lines(const struct stream *s, const struct chunk *chunk, int64_t row) {
    return panel_lines(s->kernels->gemm, METHOD_DOT, chunk->a, row, chunk->product.depth);
}

static char *split_row(const struct stream *s, const struct chunk *chunk, int64_t row) {
    return chunk->split + (size_t)row * s->kernels->split_size;
}

static void prepare_a(const struct stream *s, char *workspace) {
    const struct piece *piece = s->piece;
    const struct stretch of_a = stretch_of(s->kernels, &piece->problem->a, 0, piece->k, piece->depth);
    struct coded_row *a = stretch_carve_rows(&of_a, 1, &workspace);
    for (int64_t row = 0; row < piece->rows; row++) {
        stretch_open_row(&of_a, piece_a_row(piece, row), a);
        for (const struct chunk *chunk = s->chunks; chunk < s->chunks + s->chunk_count; chunk++) {
            s->kernels->expand(a_lines(s, chunk, row), a, chunk->product.first, chunk->product.depth);
            if (chunk->split)
                s->kernels->split(split_row(s, chunk, row), a_lines(s, chunk, row), &chunk->product);
        }
    }
}

static bool take_zeros(const struct stream *s, int64_t first_block, int64_t blocks) {
    for (int j = 0; j < QUAD; j++)
        if (!s->kernels->take_zeros(&s->b[j], first_block, blocks))
            return false;
    return true;
}

static bool take_chunk_zeros(const struct stream *s, const struct quad_product *product) {
    int64_t start = product->first + s->of_b.phase, first_block = start / s->of_b.block;
    return take_zeros(s, first_block, divide_up(start + product->depth, s->of_b.block) - first_block);
}

static void multiply_as_integers(const struct stream *s, const struct chunk *chunk, float *sums) {
    for (int64_t row = 0; row < s->piece->rows; row++, sums += s->piece->sums_stride)
        if (!s->kernels->multiply_split(sums, split_row(s, chunk, row), &chunk->product))
            s->kernels->multiply_row(sums, a_lines(s, chunk, row), &chunk->product);
}

static void multiply_expanded(const struct stream *s, const struct chunk *chunk, float *sums) {
    const struct gemm_kernels *gemm = s->kernels->gemm;
    const struct quad_product *p = &chunk->product;
    for (int j = 0; j < QUAD; j++) {
        prefetch_codes(&s->b[j], p->first, p->depth, p->ahead);
        s->kernels->expand((struct lines){s->expanded + j * EXPANDED_PITCH, gemm->line}, &s->b[j], p->first,
                           p->depth);
    }
    gemm->multiply[METHOD_DOT](&(struct product){
        .rows = s->piece->rows,
        .cols = QUAD,
        .depth = round_up(p->depth, gemm->line),
        .sums = sums,
        .sums_stride = s->piece->sums_stride,
        .accumulate = true,
        .a = chunk->a,
        .b = {(char *)s->expanded, sizeof(float), EXPANDED_PITCH * sizeof(float), KILN_F32}});
}

static void multiply_quad(const struct stream *s, int64_t col) {
    const struct piece *piece = s->piece;
    for (int j = 0; j < QUAD; j++) /* past the edge, the last row again */
        stretch_open_row(&s->of_b, piece->first_col + smaller(col + j, piece->cols - 1), &s->b[j]);
    const bool has_zeros = s->splits && take_zeros(s, 0, s->of_b.blocks);
    for (const struct chunk *chunk = s->chunks; chunk < s->chunks + s->chunk_count; chunk++) {
        if (chunk->split && (has_zeros || take_chunk_zeros(s, &chunk->product)))
            multiply_as_integers(s, chunk, piece->sums + col);
        else if (chunk->in_registers && piece->rows == 1)
            s->kernels->multiply_row(piece->sums + col, a_lines(s, chunk, 0), &chunk->product);
        else
            multiply_expanded(s, chunk, piece->sums + col);
    }
}

void piece_stream(const struct piece *piece) {
    const struct quant_gemm_problem *p = piece->problem;
    if (is_plain(&p->a) && is_plain(&p->b) && p->b.values.col_stride == 1) {
        stream_plain(piece);
        return;
    }
    char *workspace = piece->workspace;
    struct stream s = {.piece = piece,
                       .kernels = piece->kernels,
                       .of_b = stretch_of(piece->kernels, &p->b, piece->group, piece->k, piece->depth),
                       .expanded = carve_floats(&workspace, QUAD * EXPANDED_PITCH)};
    s.b = stretch_carve_rows(&s.of_b, QUAD, &workspace);
    for (int j = 0; j < QUAD; j++)
        s.b[j].whole_zeros = carve(&workspace, (s.of_b.blocks + ROW_PADDING) * (int64_t)sizeof(int32_t));
    cut_chunks(&s, &workspace);
    prepare_a(&s, workspace);
    for (int64_t col = 0; col < piece->cols; col += QUAD)
        multiply_quad(&s, col);
}
