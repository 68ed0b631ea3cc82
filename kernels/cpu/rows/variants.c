/* A tile is some whole rows, or one part of a long row. */
#include "kernels/core/arithmetic.h"
#include "kernels/cpu/launch.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/rows/rows.h"
#include "kernels/ops/rows.h"

enum {
    PART_COLUMNS = 1 << 14,
    ARGMAX_PART_COLUMNS = 1 << 18, /* any vocabulary is one part */
    TILE_ELEMENTS = 1 << 15,
    ROW_OVERHEAD = 64, /* in elements */
};

struct rows_job {
    struct cpu_launch base;
    struct rows_problem problem;
    row_work_fn *run;
    int64_t tile_rows, parts, part_columns;
    union row_partial *partials;
};

static void run_part(const struct rows_job *job, enum row_step step, int64_t row, int64_t part,
                     void *workspace) {
    const struct rows_problem *problem = &job->problem;
    struct row_work work = {.problem = problem,
                            .step = step,
                            .first = part * job->part_columns,
                            .part = part,
                            .parts = job->parts,
                            .part_columns = job->part_columns,
                            .partials = step == STEP_WHOLE ? NULL : job->partials + row * job->parts};
    work.columns = smaller(job->part_columns, problem->columns - work.first);
    int64_t place[ROW_AXES];
    for (int axis = 0; axis < problem->rank - 1; row /= problem->shape[axis++])
        place[axis] = row % problem->shape[axis];
    place[problem->rank - 1] = row;
    for (int i = 0; i < ROW_VIEWS; i++) {
        int64_t offset = work.first * problem->views[i].step;
        for (int axis = 0; axis < problem->rank; axis++)
            offset += place[axis] * problem->views[i].strides[axis];
        work.starts[i] = memory_at(problem->views[i].address + (uint64_t)offset);
    }
    job->run(&work, workspace);
}

static void run_rows(const struct cpu_launch *launch, int64_t tile, void *workspace) {
    const struct rows_job *job = (const struct rows_job *)launch;
    for (int64_t row = tile * job->tile_rows; row < smaller((tile + 1) * job->tile_rows, job->problem.rows);
         row++)
        run_part(job, STEP_WHOLE, row, 0, workspace);
}

static void run_step(const struct cpu_launch *launch, int64_t tile, void *workspace) {
    const struct rows_job *job = (const struct rows_job *)launch;
    int64_t measuring = job->problem.rows * job->parts, applied = tile - measuring - job->problem.rows;
    if (tile < measuring)
        run_part(job, STEP_MEASURE, tile / job->parts, tile % job->parts, workspace);
    else if (applied < 0)
        run_part(job, STEP_FOLD, tile - measuring, 0, workspace);
    else
        run_part(job, STEP_APPLY, applied / job->parts, applied % job->parts, workspace);
}

static int64_t step_end(const struct cpu_launch *launch, int64_t tile) {
    const struct rows_job *job = (const struct rows_job *)launch;
    int64_t measured = job->problem.rows * job->parts, folded = measured + job->problem.rows;
    return tile < measured ? measured : tile < folded ? folded : launch->tiles;
}

static int64_t part_columns_of(const struct rows_problem *problem) {
    if (problem->kind == ROWS_TOP_K || problem->kind == ROWS_SAMPLE)
        return problem->columns;
    return rows_part_columns(problem->columns,
                             problem->kind == ROWS_ARGMAX ? ARGMAX_PART_COLUMNS : PART_COLUMNS);
}

static bool plan_rows(const struct variant *variant, struct device *device, const void *erased,
                      const int *knobs, struct plan *plan, struct error *error) {
    (void)device;
    (void)knobs;
    const struct rows_problem *problem = erased;
    struct rows_job *job = (struct rows_job *)plan_add_launch(plan, sizeof *job, error);
    if (!job)
        return false;
    job->problem = *problem;
    job->run = *(row_work_fn *const *)variant->detail;
    job->part_columns = part_columns_of(problem);
    job->parts = divide_up(problem->columns, job->part_columns);
    if (job->parts <= 1) {
        job->tile_rows = larger(TILE_ELEMENTS / (problem->columns + ROW_OVERHEAD), 1);
        job->base.tiles = divide_up(problem->rows, job->tile_rows);
        job->base.run_tile = run_rows;
        job->base.is_tiny = job->base.tiles == 1;
        return true;
    }
    int64_t all_parts = problem->rows * job->parts;
    job->partials = memory_at(plan_claim_scratch(plan, (uint64_t)all_parts * sizeof *job->partials));
    job->base.tiles = all_parts + problem->rows + (problem->kind < ROWS_SUM ? all_parts : 0);
    job->base.run_tile = run_step;
    job->base.stage_end = step_end;
    return true;
}

#define VARIANT(kernel, isa, text)                                                                           \
    {                                                                                                        \
        .name = #kernel "_" #isa, .family = &kernel##_family, .summary = (text),                             \
        .detail = &(row_work_fn *const){kernel##_work_##isa}, .fits = variant_fits_all, .plan = plan_rows    \
    }
#define VARIANTS(isa, title)                                                                                 \
    {                                                                                                        \
        VARIANT(rows, isa, title ": norms, softmax and sums of rows that are held as f32"),                  \
            VARIANT(pick, isa, title ": argmax, top_k and sample, by selection without a sort")              \
    }

const struct variant CPU_ROWS_VARIANTS[ISA_COUNT][CPU_ROWS_VARIANTS_PER_ISA] = {
    [ISA_GENERIC] = VARIANTS(generic, "Portable C"),
#if defined(__x86_64__)
    [ISA_AVX2] = VARIANTS(avx2, "AVX2"),
    [ISA_AVX512] = VARIANTS(avx512, "AVX-512"),
#endif
};
