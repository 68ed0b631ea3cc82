/* The host side of the routing kernels. */
#include "kernels/gpu/portable/routing_args.h"
#include "kernels/gpu/quant_variants.h"

static bool fits(const struct variant *variant, const void *any_problem, const int *knobs,
                 struct error *why) {
    (void)knobs;
    const struct routing_problem *problem = any_problem;
    return problem->step == *(const int32_t *)variant->detail ||
           fail(why, KILN_BAD_VARIANT, "it is for another step");
}

struct steps {
    struct gpu *gpu;
    const char *kernel;
    struct routing_args args;
    struct plan *plan;
    struct error *error;
};

static bool add(struct steps *steps, int64_t tiles) {
    struct gpu_geometry geometry = {.threads = PORTABLE_THREADS, .cluster = 1};
    if (!gpu_find_workers(steps->gpu, "routing", steps->kernel, tiles, &geometry, steps->error))
        return false;
    steps->args.workers = geometry.blocks;
    return gpu_add_launch(steps->plan, &geometry, &steps->args, sizeof steps->args, steps->error);
}

static bool add_stage(struct steps *steps, enum route_stage stage, int64_t tiles) {
    steps->args.stage = (int32_t)stage;
    return add(steps, tiles);
}

static bool add_choice(struct steps *steps, const struct routing_problem *problem) {
    const bool has_ids = problem->ids.dtype != KILN_DTYPE_NONE;
    if (problem->rows <= (has_ids ? ROUTE_CHUNK_TOKENS : ROUTE_FEW_TOKENS))
        return add_stage(steps, ROUTE_ALL, 1);
    if (!has_ids && !add_stage(steps, ROUTE_PICK, divide_up(problem->rows, ROUTE_PICK_TOKENS)))
        return false;
    int64_t chunks = divide_up(problem->rows, ROUTE_CHUNK_TOKENS);
    if (chunks == 1)
        return add_stage(steps, ROUTE_SORT, 1);
    steps->args.counts =
        plan_claim_scratch(steps->plan, (uint64_t)((1 + chunks) * problem->groups) * sizeof(int32_t));
    return add_stage(steps, ROUTE_COUNT, chunks) && add_stage(steps, ROUTE_SCAN, 1) &&
           add_stage(steps, ROUTE_PLACE, chunks);
}

static bool plan_step(const struct variant *variant, struct device *device, const void *any_problem,
                      const int *knobs, struct plan *plan, struct error *error) {
    (void)knobs;
    const struct routing_problem *problem = any_problem;
    struct steps steps = {gpu_of(device), variant->name, {.problem = *problem}, plan, error};
    if (problem->step == ROUTING_CHOOSE)
        return add_choice(&steps, problem);
    if (problem->step == ROUTING_BOUND)
        return add(&steps, 1);
    int64_t quads = problem->step == ROUTING_SUM ? divide_up(problem->n, 4) : quads_to_spread(problem->k);
    return add(&steps, divide_up(problem->rows * quads, PORTABLE_THREADS));
}

#define ROUTING(name_, step, summary_)                                                                       \
    {                                                                                                        \
        .name = (name_), .family = &routing_family, .summary = (summary_), .detail = &(const int32_t){step}, \
        .fits = fits, .plan = plan_step                                                                      \
    }

const struct variant PORTABLE_ROUTING_VARIANTS[] = {
    ROUTING("route_bound", ROUTING_BOUND, "checks the offsets of groups and lists their rows"),
    ROUTING("route_choose", ROUTING_CHOOSE, "picks each token's experts and sorts the pairs"),
    ROUTING("route_sum", ROUTING_SUM, "adds up the experts' weighted results"),
    ROUTING("route_spread", ROUTING_SPREAD, "gives each pair of a token and an expert its row"),
    {0},
};
