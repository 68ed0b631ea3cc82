/* One connection's recipes, by the bytes of their requests. When full, it drops the one unused for longest.
 * Buffer ids are never reused, so equal bytes mean an equal request. The dispatcher's thread only. */
#ifndef KILN_SERVER_DISPATCH_PLAN_CACHE_H
#define KILN_SERVER_DISPATCH_PLAN_CACHE_H

#include "server/dispatch/recipe.h"

enum {
    PLAN_CACHE_BUCKETS = 512,
    PLAN_CACHE_LAUNCHES = 32,     /* that count as one more recipe */
    PLAN_CACHE_LONGEST_KEY = 2048 /* bounds the cache's memory; a longer request is planned each time */
};

struct plan_cache {
    size_t count, capacity; /* a recipe of many launches counts as several */
    TAILQ_HEAD(, cached_plan) by_use;
    LIST_HEAD(cache_bucket, cached_plan) buckets[PLAN_CACHE_BUCKETS];
};

void plan_cache_init(struct plan_cache *cache, size_t capacity);

/* Gives the caller a reference, or NULL. Allocates nothing. */
struct recipe *plan_cache_find(struct plan_cache *cache, const void *key, size_t size);

/* Takes a reference of its own, if it keeps the recipe. */
void plan_cache_add(struct plan_cache *cache, const void *key, size_t size, struct recipe *recipe);

/* Drops the recipes that use the buffer or the program. */
void plan_cache_forget(struct plan_cache *cache, const void *resource);

#endif
