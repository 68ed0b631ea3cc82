/* The host side of the element-wise family and of rope. Each variant picks its kernel by the views, and all
 * its kernels give the same bits. Tiles grow until one round covers the problem, as long as they stay short.
 */
#include "kernels/core/arithmetic.h"
#include "kernels/gpu/code.h"
#include "kernels/gpu/elementwise/args.h"
#include "protocol/dtype.h"

enum {
    VECTOR_BYTES = 16,
    MOST_STEPS = 32,
    MOST_HEAD_STEPS = 16, /* heads that a thread turns in one tile */
};

static const char OBJECT[] = "elementwise";

/* Whether the view is whole vectors, of the output's dtype. */
static bool is_in_vectors(const struct walk *walk, int view) {
    return walk->views[view].dtype == walk->views[WALK_OUT].dtype &&
           walk_is_aligned(walk, view, VECTOR_BYTES) &&
           (int64_t)walk->shape[0] * walk->views[view].size % VECTOR_BYTES == 0;
}

static bool suits_halves(const struct walk *walk, int view) {
    return is_in_vectors(walk, view) ||
           (walk->views[view].dtype == walk->views[WALK_OUT].dtype && walk->views[view].strides[0] == 0);
}

/* NULL if none of them serves. */
static const char *aligned_kernel(const struct elementwise_problem *problem) {
    const struct walk *walk = &problem->walk;
    const struct walk_view *out = &walk->views[WALK_OUT];
    if (walk->rank > ALIGNED_MAX_RANK || walk->elements * out->size / VECTOR_BYTES > INT32_MAX ||
        !is_in_vectors(walk, WALK_OUT))
        return NULL;
    int function = problem->function;
    if (function == ELEMENT_COPY || function == ELEMENT_LOOK_UP)
        return !is_in_vectors(walk, WALK_A) || (problem->ids.stride | problem->ids.out_stride) % VECTOR_BYTES
                   ? NULL
                   : "elementwise_move";
    bool has_two = function == ELEMENT_ADD || function == ELEMENT_MUL || function == ELEMENT_GATE;
    if (!dtype_in(out->dtype, DTYPES_HALF) || !suits_halves(walk, WALK_A) ||
        !(has_two ? suits_halves(walk, WALK_B) : function == ELEMENT_ACTIVATE))
        return NULL;
    return out->dtype == KILN_F16 ? "elementwise_f16" : "elementwise_bf16";
}

static uint32_t packed_views(const struct elementwise_problem *problem) {
    uint32_t packed = 0;
    for (int view = 0; view < WALK_VIEWS; view++) {
        int bytes = STRIDED_PIECE * problem->walk.views[view].size;
        if (dtype_in(problem->walk.views[view].dtype, DTYPES_PLAIN) &&
            walk_is_aligned(&problem->walk, view, bytes) &&
            (view == WALK_OUT ? problem->ids.out_stride : problem->ids.stride) % bytes == 0)
            packed |= 1U << view;
    }
    return packed;
}

static bool plan_elementwise(const struct variant *variant, struct device *device, const void *erased,
                             const int *knobs, struct plan *plan, struct error *error) {
    (void)variant;
    (void)knobs;
    struct elementwise_args args = {.problem = *(const struct elementwise_problem *)erased};
    struct walk *walk = &args.problem.walk;
    const char *kernel = aligned_kernel(&args.problem);
    int width = kernel ? VECTOR_BYTES / walk->views[WALK_OUT].size : STRIDED_PIECE, resident;
    if (kernel && args.problem.function == ELEMENT_ACTIVATE) /* it always loads two inputs */
        walk->views[WALK_B] = walk->views[WALK_A];
    if (!kernel)
        kernel = args.problem.on_integers ? "elementwise_integers" : "elementwise_floats";
    struct gpu_geometry geometry = {.threads = ELEMENTWISE_THREADS, .cluster = 1};
    if (!code_find(gpu_of(device), OBJECT, kernel, &geometry, &resident, error))
        return false;
    args.packed = packed_views(&args.problem);
    args.across = (uint32_t)divide_up(walk->shape[0], width);
    args.pieces = walk->elements / walk->shape[0] * args.across;
    int64_t at_once = smaller(resident, GPU_MAX_WORKERS) * ELEMENTWISE_THREADS;
    args.steps = (uint32_t)smaller(divide_up(args.pieces, at_once), MOST_STEPS);
    args.tiles = divide_up(args.pieces, (int64_t)args.steps * ELEMENTWISE_THREADS);
    args.workers = geometry.blocks = gpu_balance_workers(args.tiles, resident);
    return gpu_add_launch(plan, &geometry, &args, sizeof args, error);
}

static bool plan_rope(const struct variant *variant, struct device *device, const void *erased,
                      const int *knobs, struct plan *plan, struct error *error) {
    (void)variant;
    (void)knobs;
    const struct rope_problem *problem = erased;
    const struct walk *walk = &problem->walk;
    kiln_dtype dtype = walk->views[WALK_OUT].dtype;
    bool is_aligned = dtype_in(dtype, DTYPES_HALF) && problem->pairs % ROPE_PIECE == 0 &&
                      is_in_vectors(walk, WALK_A) && is_in_vectors(walk, WALK_OUT);
    const char *kernel = !is_aligned ? "rope_strided" : dtype == KILN_F16 ? "rope_f16" : "rope_bf16";
    struct gpu_geometry geometry = {.threads = ROPE_THREADS, .cluster = 1};
    int resident;
    if (!code_find(gpu_of(device), OBJECT, kernel, &geometry, &resident, error))
        return false;
    struct rope_args args = {.team = (int32_t)smaller(problem->pairs, ROPE_THREADS), .problem = *problem};
    args.teams = ROPE_THREADS / args.team;
    args.pair_groups = (int32_t)divide_up(problem->pairs, args.team);
    int64_t columns_of_tiles = divide_up(problem->tokens, args.teams) * args.pair_groups;
    int64_t lanes = is_aligned ? ROPE_PIECE : 1, steps = divide_up(walk->shape[1], lanes);
    int64_t groups = clamp(smaller(resident, GPU_MAX_WORKERS) / columns_of_tiles, 1, steps);
    args.tile_heads = (int32_t)(smaller(divide_up(steps, groups), MOST_HEAD_STEPS) * lanes);
    args.head_groups = (int32_t)divide_up(walk->shape[1], args.tile_heads);
    args.tiles = columns_of_tiles * args.head_groups;
    args.workers = geometry.blocks = gpu_balance_workers(args.tiles, resident);
    return gpu_add_launch(plan, &geometry, &args, sizeof args, error);
}

const struct variant ELEMENTWISE_VARIANTS[] = {
    {.name = "elementwise",
     .family = &elementwise_family,
     .summary = "element-wise functions, copies and look-ups",
     .fits = variant_fits_all,
     .plan = plan_elementwise},
    {.name = "rope",
     .family = &rope_family,
     .summary = "turns a tile's heads by one table of sines",
     .fits = variant_fits_all,
     .plan = plan_rope},
    {0},
};
