#include "server/dispatch/workspace.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "server/dispatch/decoder.h"

#define FIRST_SCRATCH (UINT64_C(64) << 10)
#define LARGEST_HEADROOM (UINT64_C(64) << 20)

struct preparation {
    struct workspace *workspace;
    struct recipe *recipe;
};

void workspace_init(struct workspace *workspace, struct resources *resources) {
    workspace->resources = resources;
    workspace->buffers = BUFFER_TABLE_INIT;
    workspace->programs = PROGRAM_TABLE_INIT;
    workspace->arena = NULL;
    plan_cache_init(&workspace->runs, resources->config->cached_plans);
    plan_cache_init(&workspace->cache, resources->config->cached_plans);
}

/* Every cached recipe uses the arena. */
static void forget_plans(struct workspace *workspace) {
    plan_cache_forget(&workspace->cache, workspace->arena);
    plan_cache_forget(&workspace->runs, workspace->arena);
}

struct recipe *workspace_find(struct workspace *workspace, struct plan_cache *cache, const void *key,
                              size_t size) {
    struct resources *resources = workspace->resources;
    if (workspace->reloads != resources->reloads)
        forget_plans(workspace);
    workspace->reloads = resources->reloads;
    struct recipe *recipe = plan_cache_find(cache, key, size);
    stats_count(recipe ? &resources->stats.plan_cache_hits : &resources->stats.plan_cache_misses);
    return recipe;
}

/* Jobs that still need it keep it alive. */
static void drop_arena(struct workspace *workspace) {
    forget_plans(workspace);
    buffer_drop(workspace->arena);
    workspace->arena = NULL;
}

void workspace_clear(struct workspace *workspace) {
    drop_arena(workspace);
    program_table_clear(&workspace->programs);
    buffer_table_clear(&workspace->buffers);
}

void workspace_forget(struct workspace *workspace, struct buffer *buffer) {
    plan_cache_forget(&workspace->cache, buffer);
    buffer_table_remove(&workspace->buffers, buffer);
}

void workspace_forget_programs(struct workspace *workspace, uint64_t admitted) {
    for (struct loaded_program *loaded;
         (loaded = program_table_take_released(&workspace->programs, admitted));) {
        plan_cache_forget(&workspace->runs, loaded);
        loaded_drop(loaded);
    }
}

bool workspace_stages(const struct workspace *workspace, const struct buffer *buffer) {
    return workspace->resources->stages && buffer && buffer->kind == BUFFER_SHARED && !buffer->attached_at;
}

uint64_t workspace_address(const struct buffer *buffer) {
    return buffer->attached_at ? buffer->attached_at : buffer->address;
}

static bool resolve(void *context, int index, const kiln_tensor *view, struct tensor *tensor,
                    struct error *error) {
    struct preparation *preparation = context;
    if (!buffer_table_find(&preparation->workspace->buffers, view->buffer,
                           &preparation->recipe->buffers[index], error))
        return false;
    const struct buffer *buffer = preparation->recipe->buffers[index];
    if (!buffer_check_written(buffer, error) ||
        !tensor_resolve(tensor, view, workspace_address(buffer), buffer->size, error))
        return false;
    tensor->is_weights = buffer->kind == BUFFER_WEIGHTS;
    return true;
}

/* The headroom keeps a run of ever larger jobs from moving the arena, and emptying the cache, each time. */
static bool replace_arena(struct workspace *workspace, uint64_t scratch, struct error *error) {
    struct resources *resources = workspace->resources;
    uint64_t roomy = scratch + (scratch / 2 < LARGEST_HEADROOM ? scratch / 2 : LARGEST_HEADROOM);
    roomy = roomy > FIRST_SCRATCH ? roomy : FIRST_SCRATCH;
    roomy = roomy < resources->config->scratch ? roomy : resources->config->scratch;
    drop_arena(workspace);
    if (buffer_allocate_within(&resources->store, workspace->quota, BUFFER_SCRATCH,
                               DEVICE_CURSORS_SIZE + roomy, &workspace->arena, error) ||
        buffer_allocate_within(&resources->store, workspace->quota, BUFFER_SCRATCH,
                               DEVICE_CURSORS_SIZE + scratch, &workspace->arena, error))
        return true;
    error_prefix(error, "the job's scratch memory");
    return false;
}

bool workspace_reserve(struct workspace *workspace, uint64_t scratch, struct error *error) {
    return (workspace->arena && DEVICE_CURSORS_SIZE + scratch <= workspace->arena->size) ||
           replace_arena(workspace, scratch, error);
}

/* Plans on the present arena, whether or not that holds the *scratch bytes needed. */
static bool plan_steps(struct workspace *workspace, const struct call *checked, struct recipe *recipe,
                       uint64_t *scratch, struct error *error) {
    struct call call = *checked;
    bool on_host[OP_MAX_OPERANDS], staged = false;
    uint64_t base = workspace->arena->address + DEVICE_CURSORS_SIZE;
    for (int i = 0; i < OP_MAX_OPERANDS; i++) {
        on_host[i] = workspace_stages(workspace, recipe->buffers[i]);
        staged |= on_host[i];
    }
    plan_clear(&recipe->plan);
    free(recipe->staging);
    recipe->staging = NULL;
    if (staged && !staging_create(&call, on_host, base, &recipe->staging, error))
        return false;
    uint64_t image_size = staged ? recipe->staging->size : 0;
    recipe->plan.scratch = base + image_size;
    recipe->plan.takes_host_step = true;
    if (!engine_plan_promptly(workspace->resources->engine, &call, &recipe->plan, error))
        return false;
    *scratch = recipe->plan.launch_count ? image_size + recipe->plan.scratch_size : 0;
    return true;
}

static bool plan_in_arena(struct workspace *workspace, const struct call *call, struct recipe *recipe,
                          struct error *error) {
    uint64_t limit = workspace->resources->config->scratch, scratch = 0;
    do {
        if (!workspace_reserve(workspace, scratch, error) ||
            !plan_steps(workspace, call, recipe, &scratch, error))
            return false;
        if (scratch > limit)
            return fail(error, KILN_LIMIT_EXCEEDED,
                        "%s: the job needs %" PRIu64 " bytes of scratch%s; the limit is %" PRIu64,
                        call->op->name, scratch, recipe->staging ? ", with its staged operands" : "", limit);
    } while (DEVICE_CURSORS_SIZE + scratch > workspace->arena->size);
    recipe->arena = buffer_hold(workspace->arena);
    return true;
}

static void find_counter(struct resources *resources, struct recipe *recipe) {
    const struct device *device = resources->store.device;
    for (size_t i = 0; i < device->variant_count; i++)
        if (device->variants[i] == recipe->plan.variant)
            recipe->variant_jobs = &resources->stats.variant_jobs[i];
}

static bool build(struct workspace *workspace, const void *body, size_t size, struct recipe *recipe,
                  struct error *error) {
    struct call call;
    double limit = (double)workspace->resources->config->job_flops;
    if (!decode_job(body, size, resolve, &(struct preparation){workspace, recipe}, &call, error))
        return false;
    recipe->op = call.op;
    recipe->cost = call.op->cost(&call);
    if (recipe->cost.flops > limit)
        return fail(error, KILN_LIMIT_EXCEEDED, "%s: the job takes %.4g FLOPs; job_flops allows %.4g",
                    call.op->name, recipe->cost.flops, limit);
    if (!plan_in_arena(workspace, &call, recipe, error))
        return false;
    recipe_count_steps(recipe);
    tally_add(&recipe->tally, &workspace->resources->census, &call);
    find_counter(workspace->resources, recipe);
    recipe->offer = offer_of_call(workspace->resources->merger, &call, recipe->buffers);
    return true;
}

static bool postpone(struct recipe *recipe, const void *body, size_t size, struct error *error) {
    recipe->body = malloc(size);
    if (!recipe->body)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for a plan");
    memcpy(recipe->body, body, size);
    recipe->body_size = size;
    recipe->planning = recipe->awaits_blas = true;
    return true;
}

bool workspace_prepare(struct workspace *workspace, const void *body, size_t size, struct recipe **recipe,
                       struct error *error) {
    *recipe = workspace_find(workspace, &workspace->cache, body, size);
    if (*recipe)
        return true;
    struct recipe *built = calloc(1, sizeof *built);
    if (!built)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for a plan");
    built->references = 1;
    if (build(workspace, body, size, built, error)) {
        plan_cache_add(&workspace->cache, body, size, built);
    } else if (error->status != ENGINE_LOADING || !postpone(built, body, size, error)) {
        recipe_drop(built);
        return false;
    }
    *recipe = built;
    return true;
}

bool workspace_continue(struct workspace *workspace, struct recipe **recipe, struct error *error) {
    struct recipe *postponed = *recipe;
    bool prepared = workspace_prepare(workspace, postponed->body, postponed->body_size, recipe, error);
    recipe_drop(postponed);
    return prepared;
}
