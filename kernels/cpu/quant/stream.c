/* Few rows: four rows of b come from memory once, a chunk of k at a time, and meet every row of a.
 *
 * One row of a meets codes that are expanded in registers. For more rows the chunk is expanded once, into L1,
 * for the dense dot kernel; both give the same bits. The integer method has other bits, so whether a row
 * takes it depends on that row's chunk and on b alone. */
#include "kernels/cpu/quant/piece.h"
#include "protocol/dtype.h"

enum {
    MAX_STEP = SPLIT_CHUNK,
    MAX_CHUNKS = MAX_STEP / DOT_CHUNK + 1,
};

struct chunk {
    struct quad_product product;
    float *a; /* in panels */
    bool in_registers;
};

struct stream {
    const struct piece *piece;
    const struct quant_kernels *kernels;
    struct stretch of_b;
    struct coded_row *b;
    float *expanded;
    bool splits; /* the first chunk */
    char *split_rows;
    struct quad_blocks *blocks;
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
    if (p->b.zero.dtype != KILN_DTYPE_NONE && !dtype_in(b->dtype, ROW_ZERO_DTYPES))
        return false;
    return dtype_in(b->dtype, DTYPES_QUANTIZED) && b->col_stride == 1 &&
           (bits == 8 || (b->row_stride | b->group_stride) % 2 == 0) &&
           (p->b.block_k % line == 0 || p->b.block_k >= p->k);
}

static bool fits_integers(const struct quant_kernels *kernels, const struct quant_gemm_problem *p) {
    const int block = p->b.block_k;
    const unsigned dtypes = p->b.zero.dtype == KILN_DTYPE_NONE ? DTYPES_PACKED : DTYPE_BIT(KILN_U4);
    return kernels->split && fits_registers(p, kernels->gemm->line) && dtype_in(p->b.values.dtype, dtypes) &&
           (block == 32 || block == 64 || block % RUN == 0 || block >= p->k);
}

static int64_t chunk_length(bool splits) {
    return splits ? SPLIT_CHUNK : DOT_CHUNK;
}

int64_t piece_stream_step(const struct piece *piece, int64_t cached_floats) {
    const int64_t chunk = chunk_length(fits_integers(piece->kernels, piece->problem));
    return clamp(cached_floats / piece->rows / chunk * chunk, chunk, MAX_STEP);
}

/* The next chunk along the same rows, or else the first of the next four. */
static uintptr_t bytes_ahead(const struct stream *s, int64_t first) {
    const struct quant_view *b = &s->piece->problem->b.values;
    const int64_t length = chunk_length(s->splits);
    int64_t elements = first + length + RUN <= s->piece->depth ? length : QUAD * b->row_stride - first;
    return (uintptr_t)dtype_bytes(b->dtype, elements);
}

/* What follows the last whole run is a chunk of its own. */
static void cut_chunks(struct stream *s, char **workspace) {
    const struct piece *piece = s->piece;
    const struct gemm_kernels *gemm = s->kernels->gemm;
    const int64_t whole = piece->depth / RUN * RUN,
                  rows = round_up(piece->rows, gemm->panel_rows[METHOD_DOT]);
    const bool in_registers = fits_registers(piece->problem, gemm->line);
    for (int64_t first = 0, depth; first < piece->depth; first += depth) {
        depth = first < whole ? smaller(whole - first, chunk_length(s->splits)) : piece->depth - first;
        struct chunk *chunk = &s->chunks[s->chunk_count++];
        *chunk = (struct chunk){.product = {s->b, first, depth, bytes_ahead(s, first)},
                                .a = carve_floats(workspace, rows * round_up(depth, gemm->line)),
                                .in_registers = in_registers && first < whole};
    }
}

static struct lines a_lines(const struct stream *s, const struct chunk *chunk, int64_t row) {
    return panel_lines(s->kernels->gemm, METHOD_DOT, chunk->a, row, chunk->product.depth);
}

static char *split_row(const struct stream *s, int64_t row) {
    return s->split_rows + (size_t)row * s->kernels->split_size;
}

static void prepare_a(const struct stream *s, char *workspace) {
    const struct piece *piece = s->piece;
    const struct stretch of_a = stretch_of(s->kernels, &piece->problem->a, 0, piece->k, piece->depth);
    struct coded_row *a = stretch_carve_rows(&of_a, 1, &workspace);
    for (int64_t row = 0; row < piece->rows; row++) {
        stretch_open_row(&of_a, piece_a_row(piece, row), a);
        for (const struct chunk *chunk = s->chunks; chunk < s->chunks + s->chunk_count; chunk++)
            s->kernels->expand(a_lines(s, chunk, row), a, chunk->product.first, chunk->product.depth);
        if (s->splits)
            s->kernels->split(split_row(s, row), a_lines(s, s->chunks, row), &s->chunks->product);
    }
}

/* Past the edge, the last one again. */
static int64_t b_row(const struct stream *s, int64_t col) {
    return s->piece->first_col + smaller(col, s->piece->cols - 1);
}

static void open_quad(const struct stream *s, int64_t col) {
    for (int j = 0; j < QUAD; j++)
        stretch_open_row(&s->of_b, b_row(s, col + j), &s->b[j]);
}

/* The first chunk. False, with nothing added, when the zeros do not allow it. */
static bool multiply_as_integers(const struct stream *s, int64_t col) {
    struct strip zeros[QUAD];
    for (int j = 0; j < QUAD; j++) {
        const struct row_strips strips = stretch_strips(&s->of_b, b_row(s, col + j));
        s->kernels->read(s->blocks->scales[j], &strips.scales, s->of_b.blocks, 1);
        s->b[j].values = strips.values;
        zeros[j] = strips.zeros;
    }
    if (s->b->values.dtype == KILN_U4 && !s->kernels->take_zeros(s->blocks, zeros, s->of_b.blocks))
        return false;
    for (int64_t row = 0; row < s->piece->rows; row++) {
        float *sums = s->piece->sums + row * s->piece->sums_stride + col;
        if (!s->kernels->multiply_split(sums, split_row(s, row), s->b, s->blocks)) {
            open_quad(s, col);
            s->kernels->multiply_row(sums, a_lines(s, s->chunks, row), &s->chunks->product);
        }
    }
    return true;
}

static void multiply_expanded(const struct stream *s, const struct chunk *chunk, float *sums) {
    const struct gemm_kernels *gemm = s->kernels->gemm;
    const struct quad_product *p = &chunk->product;
    const int64_t pitch = chunk_length(s->splits) + ROW_PADDING;
    for (int j = 0; j < QUAD; j++) {
        prefetch_codes(&s->b[j], p->first, p->depth, p->ahead);
        s->kernels->expand((struct lines){s->expanded + j * pitch, gemm->line}, &s->b[j], p->first, p->depth);
    }
    gemm->multiply[METHOD_DOT](&(struct product){
        .rows = s->piece->rows,
        .cols = QUAD,
        .depth = round_up(p->depth, gemm->line),
        .sums = sums,
        .sums_stride = s->piece->sums_stride,
        .accumulate = true,
        .a = chunk->a,
        .b = {(char *)s->expanded, sizeof(float), pitch * (int64_t)sizeof(float), KILN_F32}});
}

static void multiply_quad(const struct stream *s, int64_t col) {
    const struct chunk *chunk = s->chunks, *end = chunk + s->chunk_count;
    if (s->splits && multiply_as_integers(s, col))
        chunk++;
    if (chunk < end)
        open_quad(s, col);
    for (; chunk < end; chunk++) {
        if (chunk->in_registers && s->piece->rows == 1)
            s->kernels->multiply_row(s->piece->sums + col, a_lines(s, chunk, 0), &chunk->product);
        else
            multiply_expanded(s, chunk, s->piece->sums + col);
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
                       .expanded = carve_floats(&workspace, QUAD * (SPLIT_CHUNK + ROW_PADDING)),
                       .splits = fits_integers(piece->kernels, p) && piece->depth >= RUN};
    s.b = stretch_carve_rows(&s.of_b, QUAD, &workspace);
    s.blocks = carve(&workspace, sizeof *s.blocks);
    s.split_rows = carve(&workspace, s.splits ? piece->rows * (int64_t)s.kernels->split_size : 0);
    cut_chunks(&s, &workspace);
    prepare_a(&s, workspace);
    for (int64_t col = 0; col < piece->cols; col += QUAD)
        multiply_quad(&s, col);
}
