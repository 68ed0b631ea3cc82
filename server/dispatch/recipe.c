#include "server/dispatch/recipe.h"

#include <stdlib.h>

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
    double part = (double)(end - first) / (double)recipe->plan.launch_count;
    return (struct op_cost){.flops = recipe->cost.flops * part, .bytes = recipe->cost.bytes * part};
}

void recipe_explain(const struct recipe *recipe, size_t launch, const struct index_fault *fault,
                    struct error *error) {
    (void)launch;
    index_fault_explain(fault, error);
    error_prefix(error, "%s", recipe->op->name);
}

bool recipe_uses(const struct recipe *recipe, const struct buffer *buffer) {
    for (int i = 0; i < OP_MAX_OPERANDS; i++)
        if (recipe->buffers[i] == buffer)
            return true;
    return recipe->arena == buffer;
}

void recipe_drop(struct recipe *recipe) {
    if (!recipe || --recipe->references > 0)
        return;
    plan_clear(&recipe->plan);
    free(recipe->staging);
    buffer_drop(recipe->arena);
    for (int i = 0; i < OP_MAX_OPERANDS; i++)
        buffer_drop(recipe->buffers[i]);
    free(recipe);
}
