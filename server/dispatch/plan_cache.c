#include "server/dispatch/plan_cache.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

struct cached_plan {
    TAILQ_ENTRY(cached_plan) use_link;
    LIST_ENTRY(cached_plan) bucket_link;
    struct recipe *recipe;
    size_t size;
    char key[];
};

void plan_cache_init(struct plan_cache *cache, size_t capacity) {
    *cache = (struct plan_cache){.capacity = capacity};
    TAILQ_INIT(&cache->by_use);
}

static struct cache_bucket *bucket_of(struct plan_cache *cache, const void *key, size_t size) {
    return &cache->buckets[XXH3_64bits(key, size) % PLAN_CACHE_BUCKETS];
}

struct recipe *plan_cache_find(struct plan_cache *cache, const void *key, size_t size) {
    struct cached_plan *entry = LIST_FIRST(bucket_of(cache, key, size));
    while (entry && (entry->size != size || memcmp(entry->key, key, size) != 0))
        entry = LIST_NEXT(entry, bucket_link);
    if (!entry)
        return NULL;
    TAILQ_REMOVE(&cache->by_use, entry, use_link);
    TAILQ_INSERT_TAIL(&cache->by_use, entry, use_link);
    entry->recipe->references++;
    return entry->recipe;
}

static size_t weight_of(const struct recipe *recipe) {
    return 1 + recipe->plan.launch_count / PLAN_CACHE_LAUNCHES;
}

static void evict(struct plan_cache *cache, struct cached_plan *entry) {
    TAILQ_REMOVE(&cache->by_use, entry, use_link);
    LIST_REMOVE(entry, bucket_link);
    cache->count -= weight_of(entry->recipe);
    recipe_drop(entry->recipe);
    free(entry);
}

void plan_cache_add(struct plan_cache *cache, const void *key, size_t size, struct recipe *recipe) {
    struct cached_plan *entry = size <= PLAN_CACHE_LONGEST_KEY ? malloc(sizeof *entry + size) : NULL;
    if (!entry)
        return;
    entry->recipe = recipe;
    recipe->references++;
    entry->size = size;
    memcpy(entry->key, key, size);
    struct cache_bucket *bucket = bucket_of(cache, key, size);
    cache->count += weight_of(recipe);
    for (struct cached_plan *oldest = TAILQ_FIRST(&cache->by_use), *next;
         oldest && cache->count > cache->capacity; oldest = next) {
        next = TAILQ_NEXT(oldest, use_link);
        evict(cache, oldest);
    }
    LIST_INSERT_HEAD(bucket, entry, bucket_link);
    TAILQ_INSERT_TAIL(&cache->by_use, entry, use_link);
}

void plan_cache_forget(struct plan_cache *cache, const void *resource) {
    for (struct cached_plan *entry = TAILQ_FIRST(&cache->by_use), *next; entry; entry = next) {
        next = TAILQ_NEXT(entry, use_link);
        if (recipe_uses(entry->recipe, resource))
            evict(cache, entry);
    }
}
