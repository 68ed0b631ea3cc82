#include "server/dispatch/solo.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "protocol/ring.h"

/* A recipe's state while it is planned. It is one allocation. */
struct draft {
    size_t next_op, next_staged, staged_count;
    uint64_t fixed_size; /* of the image and the temporaries */
    uint64_t *addresses; /* by region */
    struct run_operand staged[];
};

static bool no_memory(struct error *error) {
    return fail(error, KILN_OUT_OF_MEMORY, "no host memory for a plan");
}

/* Lists the operands that must be staged, in order, unless `staged` is NULL. Returns their count. */
static size_t list_staged(const struct workspace *workspace, const struct recipe *recipe,
                          struct run_operand *staged) {
    const struct loaded_program *loaded = recipe->program;
    size_t count = 0;
    for (size_t at = 0; workspace->resources->stages && at < loaded->program.op_count; at++) {
        const struct program_op *op = &loaded->program.ops[at];
        for (int i = 0; i < op->call.op->operand_count; i++) {
            if (op->regions[i] < 0 || !workspace_stages(workspace, loaded->buffers[op->regions[i]]))
                continue;
            struct tensor tensor = program_operand(op, i, recipe->rows);
            if (tensor_elements(&tensor) == 0)
                continue;
            tensor.address += loaded->buffers[op->regions[i]]->address;
            if (staged)
                staged[count] = (struct run_operand){tensor, at, i, staging_use(&op->call.op->operands[i])};
            count++;
        }
    }
    return count;
}

/* Gives everything its address in the present arena, whether or not it fits there. */
static bool lay_out(struct workspace *workspace, struct recipe *recipe, struct error *error) {
    const struct loaded_program *loaded = recipe->program;
    struct draft *draft = recipe->draft;
    uint64_t base = workspace->arena->address + DEVICE_CURSORS_SIZE, image_size = 0;
    free(recipe->staging);
    recipe->staging = NULL;
    if (draft->staged_count) {
        list_staged(workspace, recipe, draft->staged);
        if (!staging_create_run(draft->staged, draft->staged_count, base, &recipe->staging, error))
            return false;
        image_size = recipe->staging->size;
    }
    draft->fixed_size = image_size + program_lay_out(&loaded->program, recipe->rows, draft->addresses);
    for (size_t i = 0; i < loaded->program.region_count; i++) {
        const struct buffer *buffer = loaded->buffers[i];
        draft->addresses[i] = buffer ? workspace_address(buffer) : base + image_size + draft->addresses[i];
    }
    recipe->plan.scratch = base + draft->fixed_size;
    return true;
}

static uint64_t scratch_needed(const struct recipe *recipe) {
    return recipe->draft->fixed_size + recipe->plan.scratch_size;
}

static bool fits_arena(const struct recipe *recipe) {
    return DEVICE_CURSORS_SIZE + scratch_needed(recipe) <= recipe->arena->size;
}

/* Starts from the first op, in an arena with at least that much scratch. */
static bool start_over(struct workspace *workspace, struct recipe *recipe, uint64_t scratch,
                       struct error *error) {
    struct draft *draft = recipe->draft;
    uint64_t limit = workspace->resources->config->scratch;
    if (scratch > limit)
        return fail(error, KILN_LIMIT_EXCEEDED,
                    "a run of %" PRId64 " rows needs at least %" PRIu64
                    " bytes of scratch, with its temporaries%s; the limit is %" PRIu64,
                    recipe->rows, scratch, recipe->staging ? " and staged operands" : "", limit);
    plan_clear(&recipe->plan);
    tally_clear(&recipe->tally);
    buffer_drop(recipe->arena);
    recipe->arena = NULL;
    recipe->cost = (struct op_cost){0};
    draft->next_op = draft->next_staged = 0;
    if (!workspace_reserve(workspace, scratch, error))
        return false;
    recipe->arena = buffer_hold(workspace->arena);
    return lay_out(workspace, recipe, error);
}

static bool begin(struct workspace *workspace, struct recipe *recipe, struct error *error) {
    size_t staged_count = list_staged(workspace, recipe, NULL);
    struct draft *draft = calloc(1, sizeof *draft + staged_count * sizeof *draft->staged +
                                        recipe->program->program.region_count * sizeof *draft->addresses);
    if (!draft)
        return no_memory(error);
    draft->staged_count = staged_count;
    draft->addresses = (uint64_t *)(draft->staged + staged_count);
    recipe->draft = draft;
    recipe->planning = true;
    return start_over(workspace, recipe, 0, error);
}

static void bind_next(struct recipe *recipe, const struct program_op *op, struct call *call) {
    struct draft *draft = recipe->draft;
    program_bind(op, recipe->rows, draft->addresses, call);
    for (; draft->next_staged < draft->staged_count; draft->next_staged++) {
        const struct run_operand *staged = &draft->staged[draft->next_staged];
        if (staged->op != draft->next_op)
            break;
        call->operands[staged->index] = staged->tensor;
    }
}

static bool note_launches(struct recipe *recipe, size_t first, const struct program_op *op,
                          struct op_cost cost, struct error *error) {
    size_t end = recipe->plan.launch_count;
    if (first == end)
        return true;
    struct launch_note *notes = realloc(recipe->notes, end * sizeof *notes);
    if (!notes)
        return no_memory(error);
    double count = (double)(end - first);
    for (size_t i = first; i < end; i++)
        notes[i] = (struct launch_note){op, {cost.flops / count, cost.bytes / count}};
    recipe->notes = notes;
    return true;
}

static bool plan_next(struct workspace *workspace, struct recipe *recipe, struct error *error) {
    const struct program_op *op = &recipe->program->program.ops[recipe->draft->next_op];
    double limit = (double)workspace->resources->config->job_flops;
    struct plan part = {.scratch = recipe->plan.scratch};
    size_t first = recipe->plan.launch_count;
    struct call call;
    if (!program_check_op(op, recipe->rows, error))
        return program_blame(op->number, error);
    bind_next(recipe, op, &call);
    struct op_cost cost = call.op->cost(&call);
    struct op_cost total = {recipe->cost.flops + cost.flops, recipe->cost.bytes + cost.bytes};
    if (total.flops > limit)
        return fail(error, KILN_LIMIT_EXCEEDED,
                    "up to op %" PRId32 ", a run of %" PRId64 " rows takes %.4g FLOPs; job_flops allows %.4g",
                    op->number, recipe->rows, total.flops, limit);
    if (!plan_expect(&recipe->plan, cost.flops, cost.bytes, error))
        return false;
    if (!engine_plan_promptly(workspace->resources->engine, &call, &part, error)) {
        recipe->awaits_blas = error->status == ENGINE_LOADING;
        return recipe->awaits_blas || program_blame(op->number, error);
    }
    recipe->cost = total;
    recipe->draft->next_op++;
    tally_add(&recipe->tally, &workspace->resources->census, &call);
    return plan_absorb(&recipe->plan, &part, error) && note_launches(recipe, first, op, cost, error);
}

static bool finish(struct workspace *workspace, struct recipe *recipe, struct error *error) {
    if (!plan_end_segment(&recipe->plan, error))
        return false;
    free(recipe->draft);
    recipe->draft = NULL;
    recipe->planning = false;
    recipe_count_steps(recipe);
    struct run_entry key = {recipe->program->id, recipe->rows};
    if (recipe->arena == workspace->arena)
        plan_cache_add(&workspace->runs, &key, sizeof key, recipe);
    return true;
}

bool solo_continue(struct workspace *workspace, struct recipe *recipe, struct error *error) {
    int64_t until = clock_ns() + PLANNING_SLICE_NS;
    recipe->awaits_blas = false;
    do {
        if (!fits_arena(recipe))
            return start_over(workspace, recipe, scratch_needed(recipe), error);
        if (recipe->draft->next_op == recipe->program->program.op_count)
            return finish(workspace, recipe, error);
        if (!plan_next(workspace, recipe, error))
            return false;
    } while (!recipe->awaits_blas && clock_ns() < until);
    return true;
}

static bool check_rows(const struct program *program, int64_t rows, struct error *error) {
    return (rows >= 0 && rows <= program->max_rows) ||
           fail(error, KILN_BAD_SHAPE, "the run has %" PRId64 " rows, but its program takes 0 to %" PRId64,
                rows, program->max_rows);
}

static bool build(struct workspace *workspace, struct run_entry entry, uint64_t job, struct recipe **recipe,
                  struct error *error) {
    struct recipe *built = calloc(1, sizeof *built);
    if (!built)
        return no_memory(error);
    built->references = 1;
    built->rows = entry.rows;
    if (!program_table_find(&workspace->programs, entry.program, job, &built->program, error) ||
        !check_rows(&built->program->program, entry.rows, error) || !begin(workspace, built, error)) {
        recipe_drop(built);
        return false;
    }
    built->offer = candidate_offer(built->program->candidate, entry.rows);
    *recipe = built;
    return true;
}

bool solo_prepare(struct workspace *workspace, const void *body, size_t size, uint64_t job,
                  struct recipe **recipe, struct error *error) {
    struct stats *stats = &workspace->resources->stats;
    struct run_entry entry;
    *recipe = NULL;
    if (size != sizeof entry)
        return fail(error, KILN_BAD_MESSAGE, "a run's entry holds %zu bytes, not %zu", size, sizeof entry);
    memcpy(&entry, body, sizeof entry);
    stats_count(&stats->program_runs);
    *recipe = workspace_find(workspace, &workspace->runs, &entry, sizeof entry);
    return *recipe || build(workspace, entry, job, recipe, error);
}
