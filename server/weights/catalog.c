#include "server/weights/catalog.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "protocol/clock.h"
#include "server/weights/names.h"

static bool is_complete(const struct weights *weights) {
    return weights->filled == weights->pieces;
}

static void destroy(struct weights *weights) {
    names_forget_locked(weights);
    LIST_REMOVE(weights, bucket_link);
    if (weights->chunk)
        store_free_weights(weights->catalog->store, weights->chunk, weights->size);
    free(weights);
}

static void leave_cache(struct weights *weights) {
    TAILQ_REMOVE(&weights->catalog->cached, weights, link);
    weights->catalog->cached_count--;
    weights->catalog->store->cached_bytes -= weights->size;
}

void weights_uncache_locked(struct weights *weights) {
    leave_cache(weights);
    destroy(weights);
}

static bool evict_locked(struct catalog *catalog) {
    struct weights *oldest = TAILQ_FIRST(&catalog->cached);
    if (!oldest)
        return false;
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses that TAILQ_REMOVE moves the head
    weights_uncache_locked(oldest);
    return true;
}

static bool evict(struct catalog *catalog, uint64_t size) {
    pthread_mutex_lock(&catalog->lock);
    bool evicted = size <= catalog->store->cached_bytes + allocator_room(catalog->store->allocator) &&
                   evict_locked(catalog);
    pthread_mutex_unlock(&catalog->lock);
    return evicted;
}

void catalog_open(struct catalog *catalog, struct store *store, uint64_t cache_limit) {
    *catalog = (struct catalog){.store = store,
                                .cache_limit = cache_limit,
                                .pieces = {.device = store->device, .lock = PTHREAD_MUTEX_INITIALIZER},
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .written = PTHREAD_COND_INITIALIZER};
    if (getrandom(&catalog->seed, sizeof catalog->seed, GRND_NONBLOCK) < 0)
        catalog->seed = (uint64_t)clock_ns();
    TAILQ_INIT(&catalog->in_use);
    TAILQ_INIT(&catalog->cached);
    store->catalog = catalog;
    store->evict = evict;
}

void catalog_limit_cache(struct catalog *catalog, uint64_t cache_limit) {
    pthread_mutex_lock(&catalog->lock);
    catalog->cache_limit = cache_limit;
    while (catalog->store->cached_bytes > cache_limit)
        evict_locked(catalog);
    pthread_mutex_unlock(&catalog->lock);
}

void catalog_close(struct catalog *catalog) {
    TAILQ_CONCAT(&catalog->cached, &catalog->in_use, link); /* only preloaded ones are still in use */
    for (struct weights *each = TAILQ_FIRST(&catalog->cached), *next; each; each = next) {
        next = TAILQ_NEXT(each, link);
        destroy(each);
    }
    piece_pool_clear(&catalog->pieces);
}

struct holding *weights_holding_locked(const struct weights *weights, const struct tenant *tenant) {
    struct holding *holding = LIST_FIRST(&weights->holdings);
    while (holding && holding->tenant != tenant)
        holding = LIST_NEXT(holding, link);
    return holding;
}

bool weights_shared_with_locked(const struct weights *weights, const struct tenant *tenant) {
    return strcmp(weights->circle, tenant->circle) == 0 || names_preloaded_for_locked(weights, tenant);
}

static bool charge(struct weights *weights, struct tenant *tenant, struct error *error) {
    struct holding *holding = weights_holding_locked(weights, tenant);
    if (!holding) {
        holding = calloc(1, sizeof *holding);
        if (!holding)
            return fail(error, KILN_OUT_OF_MEMORY, "no host memory to track weights");
        if (!quota_charge(&tenant->device_memory, weights->size, error)) {
            free(holding);
            return false;
        }
        holding->tenant = tenant;
        LIST_INSERT_HEAD(&weights->holdings, holding, link);
    }
    holding->buffers++;
    return true;
}

bool weights_hold_locked(struct weights *weights, struct tenant *tenant, struct error *error) {
    if (!charge(weights, tenant, error))
        return false;
    if (weights->users++ == 0) {
        leave_cache(weights);
        TAILQ_INSERT_TAIL(&weights->catalog->in_use, weights, link);
    }
    return true;
}

void weights_pin(struct weights *weights, struct tenant *tenant) {
    pthread_mutex_lock(&weights->catalog->lock);
    struct holding *holding = weights_holding_locked(weights, tenant);
    if (--holding->buffers == 0) {
        quota_refund(&tenant->device_memory, weights->size);
        LIST_REMOVE(holding, link);
        free(holding);
    }
    pthread_mutex_unlock(&weights->catalog->lock);
}

/* Empty weights stay out of the cache, since eviction goes by its bytes. */
static void retire(struct catalog *catalog, struct weights *weights) {
    TAILQ_REMOVE(&catalog->in_use, weights, link);
    if (!is_complete(weights) || weights->size == 0 || weights->size > catalog->cache_limit) {
        destroy(weights);
        return;
    }
    while (catalog->cached_count == CATALOG_MOST_CACHED ||
           catalog->store->cached_bytes > catalog->cache_limit - weights->size)
        evict_locked(catalog);
    TAILQ_INSERT_TAIL(&catalog->cached, weights, link);
    catalog->cached_count++;
    catalog->store->cached_bytes += weights->size;
}

void weights_unpin(struct weights *weights) {
    struct catalog *catalog = weights->catalog;
    pthread_mutex_lock(&catalog->lock);
    if (--weights->users == 0)
        retire(catalog, weights);
    pthread_mutex_unlock(&catalog->lock);
}

static size_t bucket_of(const struct prefix *prefix) {
    return (prefix->index ? prefix->before->marks[0] : prefix->mark) % CATALOG_BUCKETS;
}

/* One that the tenant holds already comes first, since it costs no quota. */
static struct weights *find(struct catalog *catalog, const struct tenant *tenant,
                            const struct prefix *prefix) {
    struct weights *found = NULL;
    for (struct weights *each = LIST_FIRST(&catalog->buckets[bucket_of(prefix)]); each;
         each = LIST_NEXT(each, bucket_link)) {
        if (each->size != prefix->size || each->marked <= prefix->index ||
            each->marks[prefix->index] != prefix->mark || (each->exclusive && !is_complete(each)))
            continue;
        if (weights_holding_locked(each, tenant))
            return each;
        if (!found && weights_shared_with_locked(each, tenant))
            found = each;
    }
    return found;
}

static bool begin(struct catalog *catalog, struct tenant *tenant, const struct prefix *prefix, bool exclusive,
                  struct weights **weights, struct error *error) {
    size_t pieces = prefix->size ? (prefix->size - 1) / PIECE_BYTES + 1 : 1;
    struct weights *made = malloc(sizeof *made + pieces * sizeof *made->marks);
    if (!made)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory to track weights");
    *made = (struct weights){.catalog = catalog,
                             .identity = ++catalog->last_identity,
                             .size = prefix->size,
                             .pieces = pieces,
                             .circle = tenant->circle,
                             .marked = prefix->index + 1,
                             .exclusive = exclusive,
                             .users = 1};
    if (!charge(made, tenant, error)) {
        free(made);
        return false;
    }
    if (prefix->index)
        memcpy(made->marks, prefix->before->marks, prefix->index * sizeof *made->marks);
    made->marks[prefix->index] = prefix->mark;
    TAILQ_INIT(&made->names);
    TAILQ_INSERT_TAIL(&catalog->in_use, made, link);
    LIST_INSERT_HEAD(&catalog->buckets[bucket_of(prefix)], made, bucket_link);
    *weights = made;
    return true;
}

bool catalog_choose(struct catalog *catalog, struct tenant *tenant, const struct prefix *prefix,
                    bool exclusive, struct weights **weights, struct error *error) {
    pthread_mutex_lock(&catalog->lock);
    struct weights *found = exclusive ? NULL : find(catalog, tenant, prefix);
    bool held = found ? weights_hold_locked(found, tenant, error)
                      : begin(catalog, tenant, prefix, exclusive, &found, error);
    pthread_mutex_unlock(&catalog->lock);
    if (held)
        *weights = found;
    return held;
}

/* The donor becomes an empty shell that nothing can find. */
static void take_over(struct weights *weights, struct weights *donor, size_t index) {
    weights->chunk = donor->chunk;
    weights->address = donor->address;
    weights->filled = index;
    names_forget_locked(donor);
    donor->chunk = NULL;
    donor->filled = 0;
    donor->exclusive = true;
}

bool weights_provide(struct weights *weights, struct weights *before, size_t index, bool *inherited,
                     struct error *error) {
    struct catalog *catalog = weights->catalog;
    struct chunk *chunk = NULL;
    uint64_t address = 0;
    *inherited = false;
    pthread_mutex_lock(&catalog->lock);
    while (!weights->chunk && weights->writing)
        pthread_cond_wait(&catalog->written, &catalog->lock);
    if (!weights->chunk) {
        weights->writing = true;
        pthread_mutex_unlock(&catalog->lock);
        bool taken = store_take_weights(catalog->store, weights->size, &chunk, &address, error);
        pthread_mutex_lock(&catalog->lock);
        weights->chunk = taken ? chunk : NULL;
        weights->address = address;
        *inherited = !taken && error->status == KILN_OUT_OF_MEMORY && before && before->users == 1;
        if (*inherited)
            take_over(weights, before, index);
        weights->writing = false;
        pthread_cond_broadcast(&catalog->written);
    }
    bool provided = weights->chunk != NULL;
    pthread_mutex_unlock(&catalog->lock);
    return provided;
}

struct weights_totals catalog_totals(struct catalog *catalog) {
    pthread_mutex_lock(&catalog->lock);
    struct weights_totals totals = {.cached = catalog->store->cached_bytes};
    totals.in_use = catalog->store->bytes[BUFFER_WEIGHTS] - totals.cached;
    for (struct weights *each = TAILQ_FIRST(&catalog->in_use); each; each = TAILQ_NEXT(each, link)) {
        uint64_t buffers = 0;
        for (struct holding *holding = LIST_FIRST(&each->holdings); holding;
             holding = LIST_NEXT(holding, link))
            buffers += holding->buffers;
        totals.saved += buffers > 1 && is_complete(each) ? (buffers - 1) * each->size : 0;
    }
    pthread_mutex_unlock(&catalog->lock);
    return totals;
}
