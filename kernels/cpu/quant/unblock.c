/* Rows of blocks to plain floats. A tile is a range of the walk's elements. */
#include "kernels/cpu/gemm/place.h"
#include "kernels/cpu/quant/plans.h"
#include "kernels/cpu/quant/stretch.h"
#include "kernels/ops/unblock_problem.h"

enum {
    TILE_ELEMENTS = 1 << 16
};

struct unblock_job {
    struct cpu_launch base;
    const struct quant_kernels *kernels;
    struct unblock_problem problem;
};

static char *row_start(const struct walk *walk, int view, int64_t row) {
    int64_t offset = 0;
    for (int axis = 1; axis < walk->rank; axis++)
        offset += take_digit(&row, walk->shape[axis]) * walk->views[view].strides[axis];
    return memory_at(walk->views[view].address + (uint64_t)offset);
}

/* NULL, after a report, for a bad id. */
static char *find_blocks(const struct unblock_problem *p, int64_t row) {
    const kiln_dtype dtype = p->walk.views[WALK_C].dtype;
    if (dtype == KILN_DTYPE_NONE)
        return row_start(&p->walk, WALK_A, row);
    const volatile void *place = row_start(&p->walk, WALK_C, row);
    const int64_t id =
        dtype == KILN_I32 ? *(const volatile int32_t *)place : *(const volatile int64_t *)place;
    if (id >= 0 && id < p->ids.count)
        return row_start(&p->walk, WALK_A, row) + id * p->ids.stride;
    cpu_report_bad_index(bad_id(&p->ids, row, id));
    return NULL;
}

static void run_tile(const struct cpu_launch *launch, int64_t tile, void *workspace) {
    const struct unblock_job *job = (const struct unblock_job *)launch;
    const struct walk *walk = &job->problem.walk;
    const struct walk_view *out = &walk->views[WALK_OUT];
    const int64_t end = smaller((tile + 1) * TILE_ELEMENTS, walk->elements);
    for (int64_t index = tile * TILE_ELEMENTS, count; index < end; index += count) {
        const int64_t row = index / walk->shape[0], column = index % walk->shape[0];
        const struct coded_row blocks = {
            .values = {find_blocks(&job->problem, row), 0, 1, job->problem.dtype}};
        if (!blocks.values.data)
            return;
        count = smaller(smaller(walk->shape[0] - column, end - index), DOT_CHUNK);
        job->kernels->expand((struct lines){workspace, job->kernels->gemm->line}, &blocks, column, count);
        job->kernels->gemm->finish(
            &(struct epilogue){.rows = 1,
                               .cols = count,
                               .sums = workspace,
                               .alpha = 1,
                               .out = {row_start(walk, WALK_OUT, row) + column * out->strides[0], 0,
                                       out->strides[0], out->dtype}});
    }
}

bool plan_unblock(const struct variant *variant, struct device *device, const void *problem, const int *knobs,
                  struct plan *plan, struct error *error) {
    (void)device;
    (void)knobs;
    struct unblock_job *job = (struct unblock_job *)plan_add_launch(plan, sizeof *job, error);
    if (!job)
        return false;
    job->problem = *(const struct unblock_problem *)problem;
    job->kernels = variant->detail;
    job->base.run_tile = run_tile;
    job->base.tiles = divide_up(job->problem.walk.elements, TILE_ELEMENTS);
    job->base.is_tiny = job->base.tiles == 1;
    return true;
}
