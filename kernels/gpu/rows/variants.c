/* The host side of the ops along one axis. */
#include "kernels/core/arithmetic.h"
#include "kernels/gpu/code.h"

#include "kernels/gpu/amd/arch.h"
#include "kernels/gpu/rows/args.h"
#include "kernels/ops/rows.h"
#include "protocol/dtype.h"

enum {
    TILE_ELEMENTS = 1 << 15, /* unless one turn has more */
    VECTOR_SIZE = 16,
};

static bool is_softmax(const struct rows_problem *problem) {
    return problem->kind == ROWS_SOFTMAX || problem->kind == ROWS_LOG_SOFTMAX;
}

/* The team and the parts follow from the op and the columns alone, and so do the bits. */
static struct rows_args args_of(const struct rows_problem *problem) {
    struct rows_args args = {.problem = *problem,
                             .share = 1 / (float)larger(problem->columns, 1),
                             .part_columns = rows_part_columns(problem->columns, ROWS_PART_COLUMNS)};
    args.row_slots = args.parts = (int32_t)larger(divide_up(problem->columns, args.part_columns), 1);
    int64_t each = ROW_PIECE * (is_softmax(problem) ? SOFTMAX_PIECES : 1);
    while (1 << args.team_bits < smaller(divide_up(problem->columns, each), ROWS_THREADS))
        args.team_bits++;
    return args;
}

/* A tile takes more turns where that spares a round, since only a launch of one round starts early. */
static bool add_launch(struct device *device, const char *kernel, struct rows_args args, struct plan *plan,
                       struct error *error) {
    bool is_pick = args.problem.kind >= ROWS_ARGMAX, is_search = is_pick && args.step == ROWS_APPLY;
    struct gpu_geometry geometry = {.threads = is_search ? PICK_ROW_THREADS : ROWS_THREADS, .cluster = 1};
    int resident;
    if (!code_find(gpu_of(device), is_pick ? "pick" : "rows", kernel, &geometry, &resident, error))
        return false;
    int64_t teams = is_search ? 1 : ROWS_THREADS >> args.team_bits;
    int64_t turn_elements = larger(teams * smaller(args.problem.columns, args.part_columns), ROWS_SWEEP);
    args.slots = args.problem.rows * args.row_slots;
    args.turns = (int32_t)clamp(divide_up(args.slots, teams * resident), 1,
                                is_search ? 1 : TILE_ELEMENTS / turn_elements);
    args.tiles = divide_up(args.slots, teams * args.turns);
    args.workers = geometry.blocks = gpu_balance_workers(args.tiles, resident);
    return gpu_add_launch(plan, &geometry, &args, sizeof args, error);
}

/* NULL if the row is too long for the registers. */
static const char *held_kernel(const struct rows_problem *problem) {
    static const char *const BF16[] = {"norm_held_bf16x1", "norm_held_bf16x2", "norm_held_bf16x4",
                                       "norm_held_bf16x4"};
    bool is_plain = problem->kind == ROWS_RMS_NORM;
    for (int i = 0; i < ROW_VIEWS; i++)
        is_plain &= problem->views[i].dtype == KILN_BF16 || !problem->views[i].dtype;
    if (is_plain && problem->columns <= 4 * ROWS_SWEEP)
        return BF16[(problem->columns - 1) / ROWS_SWEEP];
    return problem->columns <= 2 * ROWS_SWEEP ? "norm_held_mixed" : NULL;
}

static bool lies_in_vectors(const struct row_view *view) {
    uint64_t bits = view->address;
    for (int axis = 0; axis < ROW_AXES; axis++)
        bits |= (uint64_t)view->strides[axis];
    return !view->dtype || (bits % VECTOR_SIZE == 0 && view->step == dtype_size(view->dtype));
}

static bool has_whole_pieces(const struct rows_problem *problem, struct error *why) {
    for (int i = 0; i < ROW_VIEWS; i++)
        if (problem->columns % ROW_PIECE || !lies_in_vectors(&problem->views[i]))
            return fail(why, KILN_BAD_VARIANT,
                        "rows must be contiguous, on %d-byte boundaries and a multiple of %d long",
                        VECTOR_SIZE, ROW_PIECE);
    return true;
}

static bool fits_held(const struct variant *variant, const void *erased, const int *knobs,
                      struct error *why) {
    (void)variant;
    (void)knobs;
    const struct rows_problem *problem = erased;
    if (problem->kind > ROWS_LAYER_NORM || !held_kernel(problem))
        return fail(why, KILN_BAD_VARIANT,
                    "it takes norms of up to %d columns, or %d for an rms_norm in bf16", 2 * ROWS_SWEEP,
                    4 * ROWS_SWEEP);
    return has_whole_pieces(problem, why);
}

static bool fits_held_softmax(const struct variant *variant, const void *erased, const int *knobs,
                              struct error *why) {
    (void)variant;
    (void)knobs;
    const struct rows_problem *problem = erased;
    if (!is_softmax(problem) || problem->columns > SOFTMAX_PIECES * ROWS_SWEEP)
        return fail(why, KILN_BAD_VARIANT, "it takes softmaxes of up to %d columns",
                    SOFTMAX_PIECES * ROWS_SWEEP);
    return has_whole_pieces(problem, why);
}

static bool plan_held(const struct variant *variant, struct device *device, const void *problem,
                      const int *knobs, struct plan *plan, struct error *error) {
    (void)variant;
    (void)knobs;
    return add_launch(device, held_kernel(problem), args_of(problem), plan, error);
}

static bool plan_in_parts(const struct variant *variant, struct device *device, const void *problem,
                          const int *knobs, struct plan *plan, struct error *error) {
    (void)knobs;
    struct rows_args args = args_of(problem);
    if (args.parts > 1) {
        args.partials =
            plan_claim_scratch(plan, (uint64_t)(args.problem.rows * args.parts) * sizeof(struct row_moments));
        args.step = ROWS_MEASURE;
        if (!add_launch(device, variant->name, args, plan, error))
            return false;
        args.step = ROWS_APPLY;
        args.row_slots = args.problem.kind >= ROWS_SUM ? 1 : args.parts;
    }
    return add_launch(device, variant->name, args, plan, error);
}

static bool plan_pick(const struct variant *variant, struct device *device, const void *erased,
                      const int *knobs, struct plan *plan, struct error *error) {
    (void)variant;
    (void)knobs;
    const struct rows_problem *problem = erased;
    const struct amd_arch *amd = gpu_of(device)->facts.amd;
    struct rows_args args = {.problem = *problem,
                             .team_bits = __builtin_ctz(amd ? (unsigned)amd->isa->wave_size : 32),
                             .part_columns = PICK_GROUP};
    args.row_slots = args.parts = (int32_t)divide_up(problem->columns, PICK_GROUP);
    if (args.parts == 1 && problem->kind != ROWS_SAMPLE)
        return add_launch(device, "pick_groups", args, plan, error);
    args.partials =
        plan_claim_scratch(plan, (uint64_t)(problem->rows * args.parts) * sizeof(struct pick_group));
    args.step = ROWS_MEASURE;
    if (!add_launch(device, "pick_groups", args, plan, error))
        return false;
    args.step = ROWS_APPLY;
    args.row_slots = 1;
    return add_launch(device, "pick_rows", args, plan, error);
}

const struct variant ROWS_VARIANTS[] = {
    {.name = "norm_held",
     .family = &rows_family,
     .summary = "norms of aligned rows that stay in registers",
     .fits = fits_held,
     .plan = plan_held},
    {.name = "softmax_held",
     .family = &rows_family,
     .summary = "softmaxes of aligned rows that stay in registers",
     .fits = fits_held_softmax,
     .plan = plan_in_parts},
    {.name = "rows_streamed",
     .family = &rows_family,
     .summary = "norms, softmax and sums of any rows, with the same bits",
     .fits = variant_fits_all,
     .plan = plan_in_parts},
    {.name = "pick",
     .family = &pick_family,
     .summary = "argmax, top_k and sample, by selection without a sort",
     .fits = variant_fits_all,
     .plan = plan_pick},
    {0},
};
