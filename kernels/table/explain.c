#include "kernels/table/explain.h"

#include "kernels/table/select.h"

struct explainer {
    struct planner planner;
    const struct table *table;
    struct availability availability;
    struct explanation *explanation;
};

static bool takes(const struct explainer *explainer, const struct table_row *row, const void *problem,
                  struct error *why) {
    const char *reason = explainer->availability.why_not(explainer->availability.context, row->variant_index);
    return reason ? fail(why, KILN_BAD_VARIANT, "it is out of use: %s", reason)
                  : row->variant->fits(row->variant, problem, row->knobs.values, why);
}

static void explain_step(const struct explainer *explainer, const struct family *family, const void *problem,
                         struct explained_step *step) {
    const struct table *table = explainer->table;
    *step = (struct explained_step){.family = family};
    family->key_values(problem, step->keys);
    for (const struct table_row *row = table->rows; row < table->rows + table->row_count && !step->row;
         row++) {
        struct error why;
        if (row->variant->family != family)
            continue;
        if (!select_matches(row, step->keys))
            step->unmatched++;
        else if (takes(explainer, row, problem, &why))
            step->row = row;
        else if (step->refused++ < EXPLAINED_REFUSALS)
            step->refusals[step->refused - 1] = (struct refusal){row, why};
    }
}

static bool solve(struct planner *planner, const struct family *family, const void *problem,
                  struct error *error) {
    const struct explainer *explainer = (struct explainer *)planner;
    struct explanation *explanation = explainer->explanation;
    if (explanation->step_count == EXPLAINED_STEPS)
        return fail(error, KILN_LIMIT_EXCEEDED, "it has over %d steps to explain", EXPLAINED_STEPS);
    explain_step(explainer, family, problem, &explanation->steps[explanation->step_count++]);
    return true;
}

static bool has_kernel(struct planner *planner, const struct family *family, const void *problem) {
    struct explained_step step;
    explain_step((struct explainer *)planner, family, problem, &step);
    return step.row != NULL;
}

bool explain_call(const struct table *table, struct availability availability, const struct call *call,
                  struct explanation *explanation, struct error *error) {
    if (call->variant[0] || call->knob_count)
        return fail(error, KILN_BAD_PARAMETER,
                    "%s: variant and launch parameters override the table, so leave them out",
                    call->op->name);
    struct plan plan = {.scratch = DEVICE_ALIGNMENT, .takes_host_step = true};
    struct explainer explainer = {
        {.solve = solve, .plan = &plan, .has_kernel = has_kernel}, table, availability, explanation};
    explanation->step_count = 0;
    bool lowered = call->op->lower(call, &explainer.planner, error);
    plan_clear(&plan);
    if (!lowered)
        error_prefix(error, "%s", call->op->name);
    return lowered;
}
