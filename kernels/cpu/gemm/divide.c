/* Chooses a job's blocking. Only the method and the slabs affect the bits of a result, so only they are
 * kept clear of the thread count, the cache sizes and the knobs. Work is counted in multiply-adds. */
#include <math.h>

#include "kernels/core/arithmetic.h"
#include "kernels/cpu/gemm/job.h"

enum {
    PACKED_SLAB = 2048,
    DOT_SLAB = 8192,
    AXPY_SLAB = 1024,   /* short, so that threads share out k and each reads long pieces of b's rows */
    LONGEST_STEP = 256, /* loading and storing the sums is then negligible */
    MAX_WAVE = 64,
    WAVE_FLOATS = 1 << 20,        /* of partial sums: a larger output has blocks enough for every thread */
    TILE_WORK_PER_LANE = 1 << 23, /* times the floats in a line: about 3 ms */
    TINY_WORK = 1 << 21,          /* about what it takes to wake a worker */
    SHARE_WORK = 1 << 18,         /* and to hand a tile to one that is awake */
    CLAIM_WORK = 1 << 19,         /* makes the cost of claiming negligible */
    TILE_OVERHEAD = 1 << 13,
    OUTPUT_WORK = 32,      /* to finish one element */
    CONTIGUOUS_WORK = 8,   /* to fetch one element of an operand with a unit stride */
    SCATTERED_WORK = 64,   /* and without */
    AXPY_ROW_WORK = 128,   /* to start on a new row of b, in columns */
    AXPY_MAX_COLS = 4096,  /* with one row of sums */
    MIN_READERS = 3,       /* blocks that must read an operand before it is packed for all of them */
    MIN_SHARED_ROWS = 8,   /* fewer rows are packed sooner than threads can meet at a barrier */
    GROUP_SIDE = 2048,     /* rows and columns of a group: with a slab, 16 MiB for each operand */
    GROUP_FLOATS = 1 << 22 /* the scratch of a group of small products */
};

/* What the search for a block's size needs. */
struct shape_rules {
    int64_t row_unit, col_unit, max_rows, max_cols;
    int64_t a_work, b_work;
    bool whole_rows;
};

static int64_t fetch_work(const struct gemm_matrix *matrix) {
    bool contiguous = matrix->row_stride == 1 || matrix->col_stride == 1;
    return contiguous ? CONTIGUOUS_WORK : SCATTERED_WORK;
}

static enum gemm_method choose_method(const struct gemm_job *job, bool streaming) {
    const struct gemm_problem *p = &job->problem;
    if (job->multi && job->multi->b.count)
        return METHOD_OUTER;
    if (streaming && p->b.row_stride == 1)
        return METHOD_DOT;
    if (streaming && p->b.col_stride == 1 && p->m <= job->kernels->panel_rows[METHOD_AXPY])
        return METHOD_AXPY;
    return METHOD_OUTER;
}

static void divide_k(struct gemm_job *job, bool streaming) {
    const struct gemm_problem *p = &job->problem;
    int64_t k = larger(p->k, 1);
    job->splits = larger(p->split_k, 1);
    job->split_length = smaller(gemm_split_length((int32_t)k, (int32_t)job->splits), k);
    if (!p->skip_reduce)
        job->splits = divide_up(k, job->split_length);
    int64_t streaming_slab = job->method == METHOD_DOT ? DOT_SLAB : AXPY_SLAB;
    job->slabs_per_split = divide_up(job->split_length, streaming ? streaming_slab : PACKED_SLAB);
    job->slab_length = round_up(divide_up(job->split_length, job->slabs_per_split), GEMM_SPLIT_GRAIN);
}

/* Cuts `count` into the fewest equal parts of at most `limit`. */
static void cut_evenly(int64_t count, int64_t limit, int64_t *size, int64_t *parts) {
    *parts = divide_up(count, larger(limit, 1));
    *size = divide_up(count, *parts);
}

static void choose_wave(struct gemm_job *job, bool streaming, int threads) {
    const struct gemm_problem *p = &job->problem;
    int64_t by_sums = WAVE_FLOATS / (p->batch * p->m) / round_up(p->n, job->kernels->line);
    int64_t packed_width = round_up(p->m, job->kernels->panel_rows[job->method]) + (streaming ? 0 : p->n);
    int64_t by_packing = GROUP_FLOATS / packed_width / job->slab_length;
    int64_t most = threads > 1 ? smaller(smaller(by_sums, by_packing), MAX_WAVE) : 1;
    cut_evenly(job->slabs_per_split, most, &job->wave, &job->waves_per_split);
}

/* The dot kernel keeps all of a step's a in half of L2; the others keep one panel in a third of L1. */
static void choose_step(struct gemm_job *job, const struct cpu_device *cpu, int limit) {
    const int64_t size = sizeof(float), line = job->kernels->line;
    if (job->method == METHOD_DOT) {
        int64_t cached = smaller(cpu->l2_size / 2, CPU_WORKSPACE_SIZE / 4) / (job->problem.m * size);
        job->step_length = smaller(larger(cached / DOT_CHUNK, 1) * DOT_CHUNK, job->slab_length);
    } else {
        int64_t longest =
            limit ? limit
                  : smaller(cpu->l1_size / 3 / (job->kernels->panel_rows[METHOD_OUTER] * size), LONGEST_STEP);
        job->step_length = round_up(divide_up(job->slab_length, divide_up(job->slab_length, longest)), line);
    }
    job->steps_per_slab = divide_up(job->slab_length, job->step_length);
}

static struct shape_rules shape_rules(const struct gemm_job *job, bool streaming,
                                      const struct cpu_device *cpu, const struct gemm_tuning *tuning) {
    const struct gemm_problem *p = &job->problem;
    struct shape_rules rules = {
        .row_unit = job->kernels->panel_rows[job->method],
        .col_unit = job->kernels->line,
        .max_rows = tuning->rows ? tuning->rows : GEMM_MAX_BLOCK_ROWS,
        .max_cols = GEMM_MAX_BLOCK_COLS,
        .a_work = fetch_work(&p->a),
        .b_work = fetch_work(&p->b),
        .whole_rows = streaming,
    };
    if (job->method == METHOD_AXPY) {
        rules.max_cols = larger(AXPY_MAX_COLS / p->m, AXPY_MAX_COLS / 16);
        rules.a_work = AXPY_ROW_WORK;
    } else if (job->method == METHOD_OUTER) { /* this step's b and the next one's share half of L2 */
        rules.max_cols =
            smaller(cpu->l2_size / 4 / (job->step_length * (int64_t)sizeof(float)), rules.max_cols);
    }
    if (tuning->cols)
        rules.max_cols = tuning->cols;
    return rules;
}

static double tile_work(const struct gemm_job *job, const struct shape_rules *rules, int64_t rows,
                        int64_t cols) {
    rows = smaller(rows, job->problem.m);
    int64_t depth = smaller(job->slab_length, job->problem.k);
    int64_t per_k = rows * cols + rows * rules->a_work + cols * rules->b_work;
    if (job->method == METHOD_AXPY)
        per_k += rules->a_work * rules->b_work;
    return (double)(per_k * depth + rows * cols * OUTPUT_WORK + TILE_OVERHEAD);
}

/* The next smaller size worth trying that cuts `length` evenly; 0 after `unit`. */
static int64_t next_size(int64_t length, int64_t size, int64_t unit) {
    int64_t limit = smaller(size - unit, size * 15 / 16) / unit * unit;
    return limit < unit ? 0 : round_up(divide_up(length, divide_up(length, limit)), unit);
}

static int64_t first_size(int64_t length, int64_t limit, int64_t unit) {
    return round_up(divide_up(length, divide_up(length, larger(limit / unit, 1) * unit)), unit);
}

/* Takes the block that ends soonest: whole waves of tiles, and a part of one more since threads drift. */
static void choose_block(struct gemm_job *job, const struct shape_rules *rules, int threads) {
    const struct gemm_problem *p = &job->problem;
    double best = INFINITY, longest = (double)TILE_WORK_PER_LANE * job->kernels->line;
    int64_t rows = rules->whole_rows ? round_up(p->m, rules->row_unit)
                                     : first_size(p->m, rules->max_rows, rules->row_unit);
    for (; rows; rows = rules->whole_rows ? 0 : next_size(p->m, rows, rules->row_unit)) {
        int64_t cols = first_size(p->n, rules->max_cols, rules->col_unit);
        for (; cols; cols = next_size(p->n, cols, rules->col_unit)) {
            int64_t tiles = job->wave * p->batch * divide_up(p->m, rows) * divide_up(p->n, cols);
            double work = tile_work(job, rules, rows, cols);
            double time = work * ((double)divide_up(tiles, threads) + (threads > 1 ? 0.25 : 0));
            if (time < best && (work <= longest || cols == rules->col_unit)) {
                best = time;
                job->block_rows = rows;
                job->block_cols = cols;
            }
            if (threads == 1 && tiles == p->batch && work <= longest)
                return;
        }
    }
}

static void choose_groups(struct gemm_job *job, const struct gemm_tuning *tuning) {
    const struct gemm_problem *p = &job->problem;
    int64_t blocks_m = divide_up(p->m, job->block_rows), blocks_n = divide_up(p->n, job->block_cols);
    job->share_a = tuning->share_a < 0 ? blocks_n >= MIN_READERS && p->m >= MIN_SHARED_ROWS : tuning->share_a;
    job->share_b = tuning->share_b < 0 ? blocks_m >= MIN_READERS : tuning->share_b;
    job->share_b = job->share_b && job->method == METHOD_OUTER;

    bool carries = gemm_job_carries(job);
    int64_t most_m = job->share_a || carries ? divide_up(GROUP_SIDE, job->block_rows) + 1 : blocks_m;
    cut_evenly(blocks_m, most_m, &job->group.m, &job->groups.m);
    int64_t most_n = carries ? GROUP_FLOATS / (job->group.m * job->sums_size) : blocks_n;
    if (job->share_b)
        most_n = divide_up(GROUP_SIDE, job->block_cols) + 1;
    cut_evenly(blocks_n, most_n, &job->group.n, &job->groups.n);

    int64_t a_tiles = job->share_a ? job->group.m * job->steps_per_slab : 0;
    int64_t b_tiles = job->share_b ? job->group.n * job->steps_per_slab : 0;
    int64_t blocks = job->group.m * job->group.n;
    int64_t floats =
        job->wave * (a_tiles * job->a_size + b_tiles * job->b_size) + (carries ? blocks * job->sums_size : 0);
    cut_evenly(p->batch, floats ? GROUP_FLOATS / floats : p->batch, &job->group.batch, &job->groups.batch);
    job->a_tiles = job->group.batch * a_tiles;
    job->b_tiles = job->group.batch * b_tiles;
    job->block_tiles = job->group.batch * blocks;
}

void gemm_job_divide(struct gemm_job *job, bool streaming, const struct cpu_device *cpu,
                     const struct gemm_tuning *tuning) {
    const struct gemm_problem *p = &job->problem;
    job->method = choose_method(job, streaming);
    divide_k(job, streaming);
    choose_step(job, cpu, tuning->depth);

    struct shape_rules rules = shape_rules(job, streaming, cpu, tuning);
    double slabs = (double)(job->splits * job->slabs_per_split);
    double work = tile_work(job, &rules, p->m, p->n) * (double)p->batch * slabs;
    job->base.is_tiny = work < TINY_WORK;
    int threads = cpu->base.info.units;
    if (job->base.is_tiny)
        threads = (int)clamp((int64_t)work / SHARE_WORK, 1, threads);
    choose_wave(job, streaming, threads);
    choose_block(job, &rules, threads);
    job->a_size = job->block_rows * job->step_length;
    job->b_size = job->block_cols * job->step_length;
    /* An odd number of lines keeps the rows of sums in different cache sets. */
    job->sums_stride = (job->block_cols / rules.col_unit | 1) * rules.col_unit;
    job->sums_size = smaller(job->block_rows, p->m) * job->sums_stride;
    choose_groups(job, tuning);

    int64_t rounds = job->groups.batch * job->groups.m * job->groups.n * job->splits * job->waves_per_split;
    job->base.tiles = rounds * gemm_job_stages(job).adding;
    job->base.grain = (int32_t)(fmin(CLAIM_WORK, work / threads) /
                                tile_work(job, &rules, job->block_rows, job->block_cols));
}
