#include "server/dispatch/recipe.h"

#include <stdlib.h>

const char *recipe_name(const struct recipe *recipe) {
    static const char PROGRAM[] = "program";
    return recipe->op ? recipe->op->name : PROGRAM;
}

struct step recipe_step(const struct recipe *recipe, size_t index) {
    if (index < recipe->upload_count)
        return (struct step){NULL, COPY_TO_DEVICE, staging_piece(recipe->staging, COPY_TO_DEVICE, index)};
    index -= recipe->upload_count;
    if (index < recipe->plan.launch_count)
        return (struct step){.launch = recipe->plan.launches[index]};
    index -= recipe->plan.launch_count;
    return (struct step){NULL, COPY_TO_HOST, staging_piece(recipe->staging, COPY_TO_HOST, index)};
}

struct op_cost recipe_cost(const struct recipe *recipe, size_t first, size_t end) {
    if (!recipe->program) {
        double part = (double)(end - first) / (double)recipe->plan.launch_count;
        return (struct op_cost){.flops = recipe->cost.flops * part, .bytes = recipe->cost.bytes * part};
    }
    struct op_cost sum = {0};
    for (size_t i = first; i < end; i++) {
        sum.flops += recipe->notes[i].cost.flops;
        sum.bytes += recipe->notes[i].cost.bytes;
    }
    return sum;
}

void recipe_explain(const struct recipe *recipe, size_t launch, const struct index_fault *fault,
                    struct error *error) {
    const struct program_op *recorded = recipe->program ? recipe->notes[launch].op : NULL;
    index_fault_explain(fault, error);
    error_prefix(error, "%s", (recorded ? recorded->call.op : recipe->op)->name);
    if (recorded)
        program_blame(recorded->number, error);
}

void recipe_count_steps(struct recipe *recipe) {
    recipe->step_count = recipe->plan.launch_count;
    if (recipe->staging && recipe->plan.launch_count) {
        recipe->upload_count = staging_piece_count(recipe->staging, COPY_TO_DEVICE);
        recipe->step_count += recipe->upload_count + staging_piece_count(recipe->staging, COPY_TO_HOST);
    }
}

bool recipe_uses(const struct recipe *recipe, const void *resource) {
    for (int i = 0; i < OP_MAX_OPERANDS; i++)
        if (recipe->buffers[i] == resource)
            return true;
    return recipe->arena == resource || recipe->program == resource;
}

void recipe_drop(struct recipe *recipe) {
    if (!recipe || --recipe->references > 0)
        return;
    if (!recipe->program)
        candidate_destroy(recipe->offer.candidate);
    plan_clear(&recipe->plan);
    tally_clear(&recipe->tally);
    free(recipe->staging);
    buffer_drop(recipe->arena);
    for (int i = 0; i < OP_MAX_OPERANDS; i++)
        buffer_drop(recipe->buffers[i]);
    loaded_drop(recipe->program);
    free(recipe->notes);
    free(recipe->draft);
    free(recipe->body);
    free(recipe);
}
