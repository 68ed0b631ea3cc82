#include "client/ggml/compute.h"

#include "client/ggml/host.h"
#include "client/ggml/lowering.h"
#include "client/ggml/programs.h"

enum {
    MOST_PLANS = 256,
    MOST_NODES = 6144, /* in one program, which keeps it within the daemon's limits */
    SEEN_BYTES = offsetof(struct gg_tensor, name)
};

struct sighting {
    const struct gg_tensor *tensor;
    int uses;
    char bytes[SEEN_BYTES];
};

/* A graph as it was seen, and how to run it. */
struct plan {
    TAILQ_ENTRY(plan) link;
    struct program *program;
    chore_list chores;
    uint64_t identity;
    size_t node_count, count;
    struct sighting seen[]; /* in the order of the values */
};

/* The one used last comes first. */
static TAILQ_HEAD(plan_list, plan) plans = TAILQ_HEAD_INITIALIZER(plans);
static size_t plan_count;
static uint64_t generation; /* of the weights that the plans name */

static void drop(struct plan *plan) {
    TAILQ_REMOVE(&plans, plan, link);
    plan_count--;
    free(plan->chores.items);
    free(plan);
}

/* NULL stands for any. */
static void drop_plans_of(const struct program *program) {
    for (struct plan *plan = TAILQ_FIRST(&plans), *next; plan; plan = next) {
        next = TAILQ_NEXT(plan, link);
        if (!program || plan->program == program)
            drop(plan);
    }
}

void compute_forget(void) {
    drop_plans_of(NULL);
    programs_clear();
}

/* A tensor is read only after one that names it has been found unchanged, so it is alive. */
static bool is_unchanged(const struct plan *plan, const struct gg_graph *graph) {
    if (graph->identity && graph->identity == plan->identity)
        return true;
    for (size_t i = 0; i < plan->count; i++) {
        const struct sighting *seen = &plan->seen[i];
        if ((i < plan->node_count &&
             (graph->nodes[i] != seen->tensor || host_uses(graph, seen->tensor) != seen->uses)) ||
            memcmp(seen->bytes, (const char *)seen->tensor, SEEN_BYTES) != 0)
            return false;
    }
    return true;
}

static struct plan *find_plan(const struct gg_graph *graph) {
    struct plan *plan = TAILQ_FIRST(&plans);
    while (plan && (plan->node_count != (size_t)graph->node_count || plan->seen[0].tensor != graph->nodes[0]))
        plan = TAILQ_NEXT(plan, link);
    return plan;
}

static struct plan *keep_plan(struct lowering *lowering, const struct gg_graph *graph,
                              struct program *program, struct error *error) {
    const struct values *values = &lowering->values;
    struct plan *plan = malloc(sizeof *plan + values->count * sizeof *plan->seen);
    if (!plan) {
        no_memory(error);
        return NULL;
    }
    *plan = (struct plan){.program = program,
                          .chores = lowering->chores,
                          .identity = graph->identity,
                          .node_count = values->node_count,
                          .count = values->count};
    lowering->chores = (chore_list){0};
    for (size_t i = 0; i < values->count; i++) {
        struct sighting *seen = &plan->seen[i];
        seen->tensor = values->items[i].tensor;
        seen->uses = host_uses(graph, seen->tensor);
        memcpy(seen->bytes, seen->tensor, SEEN_BYTES);
    }
    if (plan_count == MOST_PLANS)
        drop(TAILQ_LAST(&plans, plan_list));
    TAILQ_INSERT_HEAD(&plans, plan, link);
    plan_count++;
    return plan;
}

static struct plan *make_plan(const struct gg_graph *graph, struct error *error) {
    struct lowering lowering = {0};
    session_trim_constants();
    struct program *program =
        lowering_run(&lowering, graph, error) ? programs_get(&lowering.script, drop_plans_of, error) : NULL;
    struct plan *plan = program ? keep_plan(&lowering, graph, program, error) : NULL;
    lowering_clear(&lowering);
    return plan;
}

static bool prepare(const struct plan *plan) {
    return chores_do(&plan->chores, plan->program->buffers[SITE_ANNEX]);
}

static bool run(const struct plan *plan, struct error *error) {
    return chores_send(&plan->chores, plan->program->buffers[SITE_DEPOT], error) &&
           program_run(plan->program, error);
}

static bool compute_part(const struct gg_graph *graph, struct error *error) {
    if (generation != weights_generation())
        compute_forget();
    generation = weights_generation();
    struct plan *plan = find_plan(graph);
    if (plan && is_unchanged(plan, graph) && prepare(plan)) {
        plan->identity = graph->identity;
        TAILQ_REMOVE(&plans, plan, link);
        TAILQ_INSERT_HEAD(&plans, plan, link);
        return run(plan, error);
    }
    if (plan)
        drop(plan);
    plan = make_plan(graph, error);
    return plan &&
           (prepare(plan) || fail(error, KILN_INVALID_ARGUMENT, "a graph's inputs changed while it ran")) &&
           run(plan, error);
}

bool compute_graph(const struct gg_graph *graph, struct error *error) {
    for (int first = 0; first < graph->node_count; first += MOST_NODES) {
        struct gg_graph part = {0};
        memcpy(&part, graph, host.names_graphs ? sizeof part : offsetof(struct gg_graph, identity));
        part.nodes += first;
        part.node_count = graph->node_count - first < MOST_NODES ? graph->node_count - first : MOST_NODES;
        if (!compute_part(&part, error))
            return false;
    }
    return true;
}
