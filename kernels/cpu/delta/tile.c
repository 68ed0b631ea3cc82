/* The chunked form of delta_problem.h in f32; a chunk of one token is the recurrence itself. The state stays
 * in the workspace, in panels one line wide. Compiled once per instruction set. */
#include <math.h>

#include "kernels/core/arithmetic.h"
#include "kernels/cpu/delta/delta.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/simd/vector.h"
#include "kernels/ops/attention_view.h"

enum {
    CHUNK = 16,
    LINE = 2 * LANES,
    BLOCK_ROWS = 4,                  /* of sums in registers */
    PITCH = ATTENTION_MAX_SIZE + 16, /* keeps rows apart in the cache's sets */
};

/* A smaller decay counts as 0, since subnormal products are slow. */
static const float LEAST_DECAY = 0x1p-100F;

typedef struct {
    vec halves[2];
} line;

struct work {
    line state[DELTA_TILE_COLUMNS / LINE * ATTENTION_MAX_SIZE];
    float keys[2 * CHUNK][PITCH]; /* each token's k, then its q */
    line recalled[2 * CHUNK];     /* those times a panel of the state */
    line changes[CHUNK];          /* u */
    float dots[CHUNK][2 * CHUNK]; /* [j][2 i] is decay(i, j) k_i . k_j, and the next is that of q_i */
    float since_start[CHUNK], until_end[CHUNK], betas[CHUNK];
};

_Static_assert(sizeof(struct work) <= CPU_WORKSPACE_SIZE, "a tile must fit in its workspace");

INLINE line line_scaled(float factor, line x) {
    return (line){{factor * x.halves[0], factor * x.halves[1]}};
}

INLINE line line_fma(float factor, line x, line sum) {
    vec splat = vec_splat(factor);
    return (line){{vec_fma(splat, x.halves[0], sum.halves[0]), vec_fma(splat, x.halves[1], sum.halves[1])}};
}

/* A row of a view, from a column on. */
struct run {
    char *start;
    int64_t step, count;
    kiln_dtype dtype;
};

INLINE struct run run_of(const struct delta_tile *tile, const struct attention_view *view, int64_t token,
                         int64_t column, int64_t count) {
    int64_t size = float_size(view->dtype), stride = view->strides[AXIS_COLUMN];
    int64_t offset = view_row(view, tile->sequence, token, tile->head) + column * stride;
    return (struct run){memory_at(view->address + (uint64_t)(offset * size)), stride * size, count,
                        view->dtype};
}

INLINE struct run panel_run(const struct delta_tile *tile, const struct attention_view *view, int64_t token,
                            int64_t panel) {
    return run_of(tile, view, token, tile->first_column + panel * LINE, tile->columns - panel * LINE);
}

/* Zeros past its end. */
INLINE vec load_from(struct run run, int64_t first) {
    return first < run.count
               ? vec_gather(run.dtype, run.start + first * run.step, run.step, run.count - first)
               : vec_splat(0);
}

INLINE line load_line(struct run run) {
    return (line){{load_from(run, 0), load_from(run, LANES)}};
}

INLINE void store_line(struct run run, line x) {
    vec_scatter(run.dtype, run.start, run.step, run.count, x.halves[0]);
    if (run.count > LANES)
        vec_scatter(run.dtype, run.start + LANES * run.step, run.step, run.count - LANES, x.halves[1]);
}

/* sums[r] = kept * sums[r] + the sum over d of a[r * row_step + d * depth_step] * b[d]. With `fresh` they
 * start from 0. */
struct product {
    line *sums;
    const float *a;
    const line *b;
    int64_t row_step, depth_step, depth;
    bool fresh;
    float kept;
};

INLINE void multiply_block(int rows, const struct product *p, int64_t first) {
    line sums[BLOCK_ROWS];
    UNROLL
    for (int r = 0; r < rows; r++)
        sums[r] = p->fresh ? (line){0} : line_scaled(p->kept, p->sums[first + r]);
    for (int64_t d = 0; d < p->depth; d++) {
        UNROLL
        for (int r = 0; r < rows; r++)
            sums[r] = line_fma(p->a[(first + r) * p->row_step + d * p->depth_step], p->b[d], sums[r]);
    }
    UNROLL
    for (int r = 0; r < rows; r++)
        p->sums[first + r] = sums[r];
}

/* `rows` is even. */
INLINE void multiply(struct product product, int64_t rows) {
    int64_t row = 0;
    for (; row + BLOCK_ROWS <= rows; row += BLOCK_ROWS)
        multiply_block(BLOCK_ROWS, &product, row);
    if (row < rows)
        multiply_block(2, &product, row);
}

static void load_keys(const struct delta_tile *tile, struct work *work, int64_t first, int64_t count) {
    const struct delta_problem *problem = tile->problem;
    for (int64_t row = 0; row < 2 * count; row++) {
        struct run run =
            run_of(tile, row % 2 ? &problem->q : &problem->k, first + row / 2, 0, problem->key_size);
        for (int64_t i = 0; i < run.count; i += LANES)
            vec_store(KILN_F32, work->keys[row] + i, load_from(run, i));
    }
}

/* Token i's k and q against the keys of tokens j and j + 1, or of j twice if it is i. */
static void take_dots(struct work *work, int64_t key_size, int64_t i, int64_t j) {
    int64_t next = smaller(j + 1, i);
    vec sums[4] = {0};
    for (int64_t d = 0; d < key_size; d += LANES) {
        UNROLL
        for (int s = 0; s < 4; s++)
            sums[s] = vec_fma(vec_load(KILN_F32, work->keys[2 * i + s % 2] + d),
                              vec_load(KILN_F32, work->keys[2 * (s / 2 ? next : j)] + d), sums[s]);
    }
    quad dots = vec_sums(sums[0], sums[1], sums[2], sums[3]);
    for (int s = 0; s < 4; s++)
        work->dots[s / 2 ? next : j][2 * i + s % 2] = dots[s] * work->until_end[s / 2 ? next : j];
}

static float decayed(float product, float decay) {
    return product * decay < LEAST_DECAY ? 0 : product * decay;
}

static void relate_tokens(const struct delta_tile *tile, struct work *work, int64_t first, int64_t count) {
    const struct delta_problem *problem = tile->problem;
    for (int64_t i = 0; i < count; i++) {
        float decay =
            problem->g.dtype ? expf(load_from(run_of(tile, &problem->g, first + i, 0, 1), 0)[0]) : 1;
        work->betas[i] = load_from(run_of(tile, &problem->beta, first + i, 0, 1), 0)[0];
        work->since_start[i] = decayed(i ? work->since_start[i - 1] : 1, decay);
        for (int64_t j = 0; j < i; j++)
            work->until_end[j] = decayed(work->until_end[j], decay);
        work->until_end[i] = 1;
        for (int64_t j = 0; j <= i; j += 2)
            take_dots(work, problem->key_size, i, j);
    }
}

static void solve_chunk(const struct delta_tile *tile, struct work *work, int64_t panel, int64_t first,
                        int64_t count) {
    const struct delta_problem *problem = tile->problem;
    for (int64_t i = 0; i < count; i++) {
        line known = line_scaled(work->since_start[i], work->recalled[2 * i]);
        line out = line_scaled(work->since_start[i], work->recalled[2 * i + 1]);
        for (int64_t j = 0; j < i; j++) {
            known = line_fma(work->dots[j][2 * i], work->changes[j], known);
            out = line_fma(work->dots[j][2 * i + 1], work->changes[j], out);
        }
        line value = load_line(panel_run(tile, &problem->v, first + i, panel));
        work->changes[i] = line_scaled(work->betas[i], line_fma(-1, known, value));
        out = line_fma(work->dots[i][2 * i + 1], work->changes[i], out);
        store_line(panel_run(tile, &problem->out, first + i, panel), line_scaled(problem->scale, out));
    }
}

/* A panel has an even number of rows. One that only pads it is never read for a result. */
static int64_t panel_rows(const struct delta_problem *problem) {
    return round_up(problem->key_size, 2);
}

static void run_panel(const struct delta_tile *tile, struct work *work, int64_t panel, int64_t first,
                      int64_t count) {
    int64_t rows = panel_rows(tile->problem);
    line *state = work->state + panel * rows;
    multiply((struct product){work->recalled, work->keys[0], state, PITCH, 1, tile->problem->key_size,
                              .fresh = true},
             2 * count);
    solve_chunk(tile, work, panel, first, count);
    for (int64_t j = 0; j < count; j++)
        work->changes[j] = line_scaled(work->until_end[j], work->changes[j]);
    multiply((struct product){state, work->keys[0], work->changes, 1, 2 * (int64_t)PITCH, count,
                              .kept = work->since_start[count - 1]},
             rows);
}

INLINE void move_state(const struct delta_tile *tile, struct work *work, struct attention_view view,
                       bool outwards) {
    int64_t rows = panel_rows(tile->problem), panels = divide_up(tile->columns, LINE);
    for (int64_t row = 0; row < tile->problem->key_size; row++) {
        struct run run = panel_run(tile, &view, row, 0);
        for (int64_t panel = 0; panel < panels; panel++) {
            struct run part = {run.start + panel * LINE * run.step, run.step, run.count - panel * LINE,
                               KILN_F32};
            if (outwards)
                store_line(part, work->state[panel * rows + row]);
            else
                work->state[panel * rows + row] = load_line(part);
        }
    }
}

void ISA_SYMBOL(delta_tile)(const struct delta_tile *tile, void *workspace) {
    const struct delta_problem *problem = tile->problem;
    const struct attention_view *start = tile->first_token ? &problem->state_out : &problem->state;
    struct work *work = workspace;
    int64_t panels = divide_up(tile->columns, LINE);
    if (start->dtype)
        move_state(tile, work, *start, false);
    else
        memset(work->state, 0, (size_t)(panels * panel_rows(problem)) * sizeof(line));
    for (int64_t first = tile->first_token; first < tile->end_token; first += CHUNK) {
        int64_t count = smaller(CHUNK, tile->end_token - first);
        load_keys(tile, work, first, count);
        relate_tokens(tile, work, first, count);
        for (int64_t panel = 0; panel < panels; panel++)
            run_panel(tile, work, panel, first, count);
    }
    if (problem->state_out.dtype)
        move_state(tile, work, problem->state_out, true);
}
