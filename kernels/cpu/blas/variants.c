#include "kernels/core/arithmetic.h"
#include "kernels/cpu/blas/blas.h"
#include "kernels/cpu/launch.h"

enum {
    KNOB_SIDE,
    KNOB_PIECE,
    ENOUGH_PIECES = 16, /* in a layer: for that many, pieces shrink as far as LEAST_SIDE */
    LEAST_SIDE = 64,
    CLAIM_TERMS = 1 << 17, /* tiny pieces are claimed this many multiply-adds at a time */
};

_Static_assert((CPU_BLAS_MOST_FACTORS + CPU_BLAS_MOST_SIDE * CPU_BLAS_MOST_SIDE) *
                       sizeof(struct blas_number) <=
                   CPU_WORKSPACE_SIZE,
               "a piece must fit in its workspace");

struct blas_job {
    struct cpu_launch base;
    struct blas_problem problem;
    struct blas_cut cut;
    int64_t layer_size;
    void (*multiply)(struct blas_problem *piece, void *workspace);
};

static void run_tile(const struct cpu_launch *launch, int64_t tile, void *workspace) {
    const struct blas_job *job = (const struct blas_job *)launch;
    struct blas_problem piece = blas_piece(&job->problem, job->cut, tile);
    job->multiply(&piece, workspace);
}

static int64_t stage_end(const struct cpu_launch *launch, int64_t tile) {
    return round_up(tile + 1, ((const struct blas_job *)launch)->layer_size);
}

/* The length of the fewest equal parts that are no longer than about `most`. */
static int32_t even_part(int64_t size, int64_t most) {
    return (int32_t)round_up(divide_up(larger(size, 1), divide_up(larger(size, 1), most)), CPU_BLAS_LANES);
}

/* The number of threads plays no part, so it cannot change the bits. */
static struct blas_cut cut_of(const struct gemm_problem *problem, const int *knobs) {
    int64_t side = knobs[KNOB_SIDE];
    while (side / 2 >= LEAST_SIDE &&
           problem->batch * divide_up(problem->m, side) * divide_up(problem->n, side) < ENOUGH_PIECES)
        side /= 2;
    side -= side % CPU_BLAS_LANES;
    struct blas_cut cut = {even_part(problem->m, side), even_part(problem->n, side), .matrices = 1};
    int64_t terms = knobs[KNOB_PIECE] * INT64_C(1000000) / (problem->out.dtype == KILN_F64 ? 2 : 8);
    int64_t depth = smaller(terms / cut.rows / cut.cols, CPU_BLAS_MOST_FACTORS / (cut.rows + cut.cols));
    cut.depth = even_part(problem->k, larger(depth - depth % CPU_BLAS_LANES, CPU_BLAS_LANES));
    return cut;
}

static bool plan_job(const struct variant *variant, struct device *device, const void *problem,
                     const int *knobs, struct plan *plan, struct error *error) {
    if (variant->needs_blas && !library_wait(device->blas, error))
        return false;
    struct blas_job *job = (struct blas_job *)plan_add_launch(plan, sizeof *job, error);
    if (!job)
        return false;
    job->problem = *(const struct blas_problem *)problem;
    blas_orient(&job->problem);
    job->multiply = variant->needs_blas ? cpu_blas_by_openblas : cpu_blas_plainly;
    job->cut = cut_of(&job->problem.gemm, knobs);
    job->layer_size = blas_layer_size(&job->problem.gemm, job->cut);
    int64_t grain = divide_up(CLAIM_TERMS, (int64_t)job->cut.rows * job->cut.cols * job->cut.depth);
    int64_t tiles = blas_piece_count(&job->problem.gemm, job->cut);
    job->base = (struct cpu_launch){.tiles = tiles,
                                    .run_tile = run_tile,
                                    .stage_end = stage_end,
                                    .grain = (int32_t)grain,
                                    .is_tiny = job->layer_size <= grain};
    return true;
}

static bool openblas_fits(const struct variant *variant, const void *problem, const int *knobs,
                          struct error *why) {
    (void)variant;
    (void)knobs;
    return ((const struct blas_problem *)problem)->gemm.k > 0 || fail(why, KILN_BAD_VARIANT, "K is 0");
}

/* `piece` bounds how long work cannot yield, so speed must not choose it. */
static const struct knob_advice ADVICE[] = {{"side", false, 4, {64, 128, 192, 256}}, {.name = "piece"}, {0}};

const struct variant CPU_BLAS_VARIANTS[CPU_BLAS_VARIANT_COUNT] = {
    {.name = "blas_openblas",
     .family = &blas_family,
     .summary = "OpenBLAS, one call for each tile",
     .advice = ADVICE,
     .knobs = {{"side", 256, CPU_BLAS_LANES, CPU_BLAS_MOST_SIDE}, {"piece", 136, 1, 512}},
     .needs_blas = true,
     .fits = openblas_fits,
     .plan = plan_job},
    {.name = "blas_plain",
     .family = &blas_family,
     .summary = "Portable C, in f64",
     .advice = ADVICE,
     .knobs = {{"side", 96, CPU_BLAS_LANES, CPU_BLAS_MOST_SIDE}, {"piece", 10, 1, 64}},
     .fits = variant_fits_all,
     .plan = plan_job},
};
