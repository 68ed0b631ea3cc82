#include "server/merge/blueprint.h"

#include <stdlib.h>
#include <xxhash.h>

#include "kernels/core/arithmetic.h"
#include "kernels/cpu/host.h"
#include "server/dispatch/workspace.h"
#include "server/merge/pool.h"

enum {
    MOST_IDLE_BYTES = 1 << 30,
    IDLE_SHARE = 32 /* of the device's memory */
};

struct merger *merger_create(struct resources *resources, uint64_t device_memory) {
    struct merger *merger = calloc(1, sizeof *merger);
    if (!merger)
        return NULL;
    merger->resources = resources;
    merger->most_idle_bytes = (uint64_t)smaller((int64_t)(device_memory / IDLE_SHARE), MOST_IDLE_BYTES);
    pthread_mutex_init(&merger->blueprint_lock, NULL);
    pthread_mutex_init(&merger->pool_lock, NULL);
    TAILQ_INIT(&merger->idle);
    crew_open(&merger->crew, host_threads() / 4); /* the quarter on which nothing spins */
    resources->store.merger = merger;
    resources->store.give_way = merger_give_way;
    return merger;
}

void merger_destroy(struct merger *merger) {
    if (!merger)
        return;
    if (merger->spares)
        merger_trim(merger);
    crew_close(&merger->crew);
    pthread_mutex_destroy(&merger->blueprint_lock);
    pthread_mutex_destroy(&merger->pool_lock);
    free(merger);
}

static struct blueprint *create(struct merger *merger, struct form *form, int most_rows) {
    struct blueprint *blueprint = calloc(1, sizeof *blueprint);
    if (!blueprint)
        return NULL;
    blueprint->merger = merger;
    blueprint->form = *form;
    blueprint->most_rows = most_rows;
    *form = (struct form){0};
    return blueprint;
}

struct blueprint *blueprint_find(struct merger *merger, struct form *form, struct error *error) {
    int most_rows;
    if (!stage_most_rows(merger, form, &most_rows, error))
        return NULL;
    uint64_t hash = XXH3_64bits(form->program.ops, form->program.op_count * sizeof *form->program.ops);
    struct blueprint_bucket *bucket = &merger->buckets[hash % MERGER_BUCKETS];
    pthread_mutex_lock(&merger->blueprint_lock);
    struct blueprint *found = LIST_FIRST(bucket);
    while (found && !form_equal(&found->form, form))
        found = LIST_NEXT(found, link);
    if (!found && (found = create(merger, form, most_rows)))
        LIST_INSERT_HEAD(bucket, found, link);
    if (found)
        found->references++;
    pthread_mutex_unlock(&merger->blueprint_lock);
    if (!found)
        error_set(error, KILN_OUT_OF_MEMORY, "no host memory for a blueprint");
    return found;
}

void blueprint_drop(struct blueprint *blueprint) {
    if (!blueprint)
        return;
    pthread_mutex_lock(&blueprint->merger->blueprint_lock);
    bool last = --blueprint->references == 0;
    if (last)
        LIST_REMOVE(blueprint, link);
    pthread_mutex_unlock(&blueprint->merger->blueprint_lock);
    if (!last)
        return;
    pool_forget(blueprint);
    form_clear(&blueprint->form);
    free(blueprint);
}
