/* A quantized or grouped product. A tile is a block of the output over all of k, so tiles share nothing and
 * need no scratch. Work is counted in multiply-adds. */
#include <math.h>
#include <string.h>

#include "kernels/cpu/device.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/quant/piece.h"
#include "kernels/cpu/quant/plans.h"

enum {
    TILE_WORK_PER_LANE = 1 << 24, /* times the floats in a line: about 6 ms */
    TINY_WORK = 1 << 21,          /* about what it takes to wake a worker */
    SHARE_WORK = 3 << 16,         /* and to hand a tile to one that is awake */
    CLAIM_WORK = 1 << 19,
    A_WORK = 32,       /* to prepare one element of a */
    STREAM_B_WORK = 2, /* and of b */
    PACKED_B_WORK = 16,
    SCATTERED_B_WORK = 64,   /* more, when its elements or its scales are taken one by one */
    STREAMED_SPAN_ROWS = 32, /* in a call of many rows, packing b pays for a span with more */
};

/* With a quarter left for sums and padding. Packed rows may have a scale and a zero for every element. */
_Static_assert(
    GEMM_INVARIANT_ROWS *(SPLIT_CHUNK * sizeof(float) + MAX_SPLIT_SIZE) < CPU_WORKSPACE_SIZE * 3 / 4 &&
        sizeof(float) * 2 * PACKED_MAX_SIDE * (2 * DOT_CHUNK + PACKED_STEP) < CPU_WORKSPACE_SIZE * 3 / 4 &&
        GEMM_INVARIANT_ROWS * (FIXED_STEP / BLOCK_LARGE) * FIXED_RUN_SIZE < CPU_WORKSPACE_SIZE * 3 / 4,
    "a tile must fit in its workspace");

struct product_job {
    struct cpu_launch base;
    struct quant_gemm_problem problem;
    const struct quant_kernels *kernels;
    int64_t block_rows, block_cols, col_blocks;
    int64_t cached_floats; /* of a, which a streaming step keeps in L2 */
};

/* Bits follow from this choice, so up to GEMM_INVARIANT_ROWS it ignores the count of rows. */
static bool is_streamed(const struct quant_gemm_problem *p, int64_t span_rows) {
    if (is_plain(&p->b) && p->b.values.col_stride != 1)
        return false;
    return p->call_rows <= GEMM_INVARIANT_ROWS || (p->spans && span_rows <= STREAMED_SPAN_ROWS);
}

static bool is_fixed(const struct quant_kernels *kernels, const struct quant_gemm_problem *p,
                     int64_t span_rows) {
    return kernels->fix_row && dtype_in(p->b.values.dtype, DTYPES_BLOCKED) && is_streamed(p, span_rows);
}

/* Has no rows when there is nothing to do. */
static struct row_span find_span(const struct product_job *job, int64_t index) {
    const struct quant_gemm_problem *p = &job->problem;
    if (p->spans) {
        const struct span_list *list = memory_at(p->spans);
        return index < list->count ? ((const struct row_span *)(list + 1))[index] : (struct row_span){0};
    }
    int64_t m = p->live_rows ? clamp(*(const int32_t *)memory_at(p->live_rows), 0, p->m) : p->m;
    int64_t first = index * job->block_rows;
    return (struct row_span){.first_row = (int32_t)first,
                             .rows = (int32_t)clamp(m - first, 0, job->block_rows)};
}

/* Three rows may run as a panel of four. */
static int64_t count_sums(const struct piece *piece) {
    return (piece->rows + (piece->rows % FIXED_PANEL == FIXED_PANEL - 1)) * piece->sums_stride;
}

static void clear_sums(const struct piece *piece) {
    memset(piece->sums, 0, (size_t)count_sums(piece) * sizeof(float));
}

/* Leaves the sums from piece.k up to `end`. */
static void sum_range(const struct product_job *job, struct piece piece, int64_t end) {
    const bool streams = is_streamed(&job->problem, piece.rows);
    const bool fixes = is_fixed(job->kernels, &job->problem, piece.rows);
    const int64_t step = fixes     ? FIXED_STEP
                         : streams ? piece_stream_step(&piece, job->cached_floats)
                                   : DOT_CHUNK;
    clear_sums(&piece);
    for (; piece.k < end && piece.cols > 0; piece.k += step) {
        piece.depth = smaller(end - piece.k, step);
        (fixes ? piece_fixed : streams ? piece_stream : piece_pack)(&piece);
    }
}

/* A chunk's sum of products of i8 is at most 2^24, so f32 holds it exactly. */
static void write_integers(const struct product_job *job, struct piece piece, int64_t cols, int64_t end) {
    const struct block out = plain_block(&job->problem.out, 0, piece.first_row, piece.first_col);
    uint32_t *totals = carve(&piece.workspace, piece.rows * cols * (int64_t)sizeof *totals);
    memset(totals, 0, (size_t)(piece.rows * cols) * sizeof *totals);
    for (; piece.k < end; piece.k += DOT_CHUNK) {
        sum_range(job, piece, smaller(piece.k + DOT_CHUNK, end));
        for (int64_t row = 0; row < piece.rows; row++)
            for (int64_t col = 0; col < piece.cols; col++)
                totals[row * cols + col] += (uint32_t)(int32_t)piece.sums[row * piece.sums_stride + col];
    }
    for (int64_t row = 0; row < piece.rows; row++)
        for (int64_t col = 0; col < cols; col++)
            memcpy(out.data + row * out.row_stride + col * out.col_stride, &totals[row * cols + col],
                   sizeof *totals);
}

static void write_floats(const struct product_job *job, const struct piece *piece, int64_t cols,
                         int64_t end) {
    const struct quant_gemm_problem *p = &job->problem;
    sum_range(job, *piece, end);
    if (p->swiglu) {
        struct piece ups = *piece;
        ups.first_col += p->n;
        ups.sums = carve_floats(&ups.workspace, count_sums(&ups));
        sum_range(job, ups, end);
        job->kernels->gate(piece->sums, ups.sums, ups.rows * ups.sums_stride);
    }
    for (int64_t row = 0; piece->cols < cols && row < piece->rows; row++) /* kernels write past the edge */
        memset(piece->sums + row * piece->sums_stride + piece->cols, 0,
               (size_t)(cols - piece->cols) * sizeof(float));
    job->kernels->gemm->finish(
        &(struct epilogue){.rows = piece->rows,
                           .cols = cols,
                           .sums = piece->sums,
                           .sums_stride = piece->sums_stride,
                           .alpha = 1,
                           .act = (enum activation)p->act,
                           .bias = plain_block(&p->bias, 0, piece->first_row, piece->first_col),
                           .out = plain_block(&p->out, 0, piece->first_row, piece->first_col)});
}

static void run_tile(const struct cpu_launch *launch, int64_t tile, void *workspace) {
    const struct product_job *job = (const struct product_job *)launch;
    const struct quant_gemm_problem *p = &job->problem;
    const struct row_span span = find_span(job, tile / job->col_blocks);
    if (span.rows == 0)
        return;
    const int64_t line = job->kernels->gemm->line, col = tile % job->col_blocks * job->block_cols;
    const int64_t cols = smaller(p->n - col, job->block_cols);
    const int64_t n = p->ragged ? span.n : p->n, k = p->ragged ? span.k : p->k;
    struct piece piece = {.kernels = job->kernels,
                          .problem = p,
                          .group = span.group,
                          .first_row = span.first_row,
                          .rows = span.rows,
                          .first_col = col,
                          .cols = clamp(n - col, 0, cols),
                          /* An odd number of lines keeps the rows of sums in different cache sets. */
                          .sums_stride = (divide_up(cols, line) | 1) * line,
                          .workspace = workspace};
    piece.sums = carve_floats(&piece.workspace, count_sums(&piece));
    if (p->out.dtype == KILN_I32)
        write_integers(job, piece, cols, k);
    else
        write_floats(job, &piece, cols, k);
}

static double tile_work(const struct quant_gemm_problem *p, int64_t rows, int64_t cols) {
    int64_t b_work = is_streamed(p, rows) ? STREAM_B_WORK : PACKED_B_WORK;
    if (p->b.values.col_stride != 1 || (p->b.block_k % LONGEST_LINE && p->b.block_k < p->k))
        b_work += SCATTERED_B_WORK;
    return (double)(rows * cols + rows * A_WORK + cols * b_work) * (p->k + RUN) * (p->swiglu ? 2 : 1);
}

/* How many spans to expect. */
static int64_t count_spans(const struct quant_gemm_problem *p, int64_t block_rows) {
    return p->spans ? larger(smaller(p->groups, p->m), divide_up(p->m, SPAN_MAX_ROWS))
                    : divide_up(p->m, block_rows);
}

/* The fewest equal parts of at most `limit`, in whole units. */
static int64_t even_size(int64_t length, int64_t limit, int64_t unit) {
    return round_up(divide_up(length, divide_up(length, larger(limit / unit, 1) * unit)), unit);
}

/* Takes the block that ends soonest: whole waves of tiles, and a part of one more since threads drift. */
static void choose_block(struct product_job *job, int threads, int64_t most_rows, int64_t most_cols) {
    const struct quant_gemm_problem *p = &job->problem;
    const int64_t line = job->kernels->gemm->line, panel = job->kernels->gemm->panel_rows[METHOD_OUTER];
    const bool cuts_rows = !p->spans && !is_streamed(p, p->m);
    double best = INFINITY;
    for (int64_t row_limit = most_rows; row_limit > 0; row_limit = cuts_rows ? row_limit * 2 / 3 : 0) {
        int64_t rows = cuts_rows ? even_size(p->m, row_limit, panel) : p->m, spans = count_spans(p, rows);
        int64_t busiest = p->spans ? smaller(p->call_rows, SPAN_MAX_ROWS) : rows;
        for (int64_t col_limit = most_cols; col_limit > 0; col_limit /= 2) {
            int64_t cols = even_size(p->n, col_limit, line), tiles = spans * divide_up(p->n, cols);
            double time = tile_work(p, divide_up(p->m, spans), cols) *
                          ((double)divide_up(tiles, threads) + (threads > 1 ? 0.25 : 0));
            bool is_short = tile_work(p, busiest, cols) <= (double)TILE_WORK_PER_LANE * line;
            if (time < best && (is_short || cols == line)) {
                best = time;
                job->block_rows = rows;
                job->block_cols = cols;
            }
        }
    }
}

bool quant_product_fits(const struct variant *variant, const void *problem, const int *knobs,
                        struct error *why) {
    (void)knobs;
    const struct quant_gemm_problem *p = problem;
    return p->a.values.dtype != KILN_F32 || !dtype_in(p->b.values.dtype, DTYPES_BLOCKED) ||
           is_fixed(variant->detail, p, INT64_MAX) ||
           fail(why, KILN_BAD_VARIANT, "it does not round these rows to bf16");
}

bool plan_quant_product(const struct variant *variant, struct device *device, const void *problem,
                        const int *knobs, struct plan *plan, struct error *error) {
    const struct quant_gemm_problem *p = problem;
    const struct cpu_device *cpu = (const struct cpu_device *)device;
    struct product_job *job = (struct product_job *)plan_add_launch(plan, sizeof *job, error);
    if (!job)
        return false;
    job->problem = *p;
    job->kernels = variant->detail;
    job->cached_floats = cpu->l2_size / 2 / (int64_t)sizeof(float);
    job->base.run_tile = run_tile;

    const int64_t spans = count_spans(p, p->m), span_rows = divide_up(p->m, spans);
    const double work = tile_work(p, span_rows, p->n) * (double)spans;
    job->base.is_tiny = work < TINY_WORK;
    const int units = device->info.units,
              threads = job->base.is_tiny ? (int)clamp((int64_t)work / SHARE_WORK, 1, units) : units;
    /* A packed step of b takes at most half of L2. */
    int64_t most_cols = is_streamed(p, SPAN_MAX_ROWS)
                            ? QUANT_MAX_BLOCK_COLS
                            : clamp(job->cached_floats / PACKED_STEP, RUN, PACKED_MAX_SIDE);
    choose_block(job, threads, knobs[0] ? knobs[0] : PACKED_MAX_SIDE,
                 knobs[1] ? smaller(knobs[1], most_cols) : most_cols);
    job->col_blocks = divide_up(p->n, job->block_cols);
    job->base.tiles =
        larger(p->spans ? p->most_spans : divide_up(p->m, job->block_rows), 1) * job->col_blocks;
    job->base.grain = (int32_t)(fmin(CLAIM_WORK, work / threads) /
                                tile_work(p, smaller(span_rows, job->block_rows), job->block_cols));
    return true;
}
