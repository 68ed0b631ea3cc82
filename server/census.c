#include "server/census.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "kernels/measure/cell.h"
#include "server/stats.h"

enum {
    EVICTION_CHOICES = 8,
    TALLY_SHAPES = 256, /* so that adding a call stays quick */
};
static const double LAUNCH_SECONDS = 1.5e-6;

struct shape {
    LIST_ENTRY(shape) bucket_link;
    TAILQ_ENTRY(shape) unused_link;
    size_t tallies;
    _Atomic uint64_t calls, ns;
    char cell[];
};

struct tally_entry {
    struct shape *shape;
    uint64_t calls;
    double seconds;
};

void census_open(struct census *census) {
    *census = (struct census){.lock = PTHREAD_MUTEX_INITIALIZER};
    TAILQ_INIT(&census->unused);
}

static void forget(struct census *census, struct shape *shape) {
    TAILQ_REMOVE(&census->unused, shape, unused_link);
    LIST_REMOVE(shape, bucket_link);
    census->count--;
    free(shape);
}

void census_close(struct census *census) {
    for (struct shape *shape = TAILQ_FIRST(&census->unused), *next; shape; shape = next) {
        next = TAILQ_NEXT(shape, unused_link);
        forget(census, shape);
    }
}

/* The least of a few goes, so that a flood of shapes that run once does not push out the heavy ones. */
static bool make_room(struct census *census) {
    struct shape *least = TAILQ_FIRST(&census->unused);
    if (!least)
        return false;
    for (int i = 0; i < EVICTION_CHOICES; i++) {
        struct shape *shape = TAILQ_FIRST(&census->unused);
        least = shape->ns < least->ns ? shape : least;
        TAILQ_REMOVE(&census->unused, shape, unused_link);
        TAILQ_INSERT_TAIL(&census->unused, shape, unused_link);
    }
    forget(census, least);
    return true;
}

static struct shape *find_or_add(struct census *census, const char *cell) {
    size_t size = strlen(cell) + 1;
    struct census_bucket *bucket = &census->buckets[XXH3_64bits(cell, size) % CENSUS_SHAPES];
    struct shape *shape = LIST_FIRST(bucket);
    while (shape && strcmp(shape->cell, cell) != 0)
        shape = LIST_NEXT(shape, bucket_link);
    if (shape || size > CENSUS_LONGEST_CELL)
        return shape;
    shape = calloc(1, sizeof *shape + size);
    if (!shape)
        return NULL;
    memcpy(shape->cell, cell, size);
    LIST_INSERT_HEAD(bucket, shape, bucket_link);
    census->count++;
    bool fits = census->count <= CENSUS_SHAPES || make_room(census);
    TAILQ_INSERT_TAIL(&census->unused, shape, unused_link);
    if (fits)
        return shape;
    forget(census, shape);
    return NULL;
}

static struct tally_entry *entry_for(struct tally *tally, struct shape *shape) {
    for (size_t i = 0; i < tally->count; i++)
        if (tally->entries[i].shape == shape)
            return &tally->entries[i];
    struct tally_entry *entries =
        tally->count < TALLY_SHAPES ? realloc(tally->entries, (tally->count + 1) * sizeof *entries) : NULL;
    if (!entries)
        return NULL;
    if (shape->tallies++ == 0)
        TAILQ_REMOVE(&tally->census->unused, shape, unused_link);
    tally->entries = entries;
    entries[tally->count] = (struct tally_entry){.shape = shape};
    return &entries[tally->count++];
}

static bool is_public(const struct op *op) {
    const struct op *const *each = OPS;
    while (*each && *each != op)
        each++;
    return *each != NULL;
}

void tally_add(struct tally *tally, struct census *census, const struct call *call) {
    struct op_cost cost = call->op->cost(call);
    double seconds = census_estimate(cost);
    char cell[CELL_TEXT_SIZE];
    tally->census = census;
    tally->seconds += seconds;
    if (!is_public(call->op))
        return;
    cell_format_call(call, cell);
    pthread_mutex_lock(&census->lock);
    struct shape *shape = find_or_add(census, cell);
    struct tally_entry *entry = shape ? entry_for(tally, shape) : NULL;
    pthread_mutex_unlock(&census->lock);
    if (!entry)
        return;
    entry->calls++;
    entry->seconds += seconds;
}

double census_estimate(struct op_cost cost) {
    return LAUNCH_SECONDS + plan_estimate_seconds(cost.flops, cost.bytes);
}

void tally_spend(const struct tally *tally, double ns, bool ran_to_its_end) {
    for (size_t i = 0; i < tally->count; i++) {
        const struct tally_entry *entry = &tally->entries[i];
        stats_add(&entry->shape->ns, (uint64_t)(ns * entry->seconds / tally->seconds));
        stats_add(&entry->shape->calls, ran_to_its_end ? entry->calls : 0);
    }
}

void tally_clear(struct tally *tally) {
    if (tally->count) {
        pthread_mutex_lock(&tally->census->lock);
        for (size_t i = 0; i < tally->count; i++)
            if (--tally->entries[i].shape->tallies == 0)
                TAILQ_INSERT_TAIL(&tally->census->unused, tally->entries[i].shape, unused_link);
        pthread_mutex_unlock(&tally->census->lock);
    }
    free(tally->entries);
    *tally = (struct tally){0};
}

static int by_time(const void *one, const void *other) {
    const struct census_line *first = one, *second = other;
    return (first->ns < second->ns) - (first->ns > second->ns);
}

bool census_read(struct census *census,
                 void (*read)(void *context, const struct census_line *lines, size_t count), void *context) {
    struct census_line *lines = malloc(CENSUS_SHAPES * sizeof *lines);
    size_t count = 0;
    if (!lines)
        return false;
    pthread_mutex_lock(&census->lock);
    for (size_t i = 0; i < CENSUS_SHAPES; i++)
        for (struct shape *shape = LIST_FIRST(&census->buckets[i]); shape;
             shape = LIST_NEXT(shape, bucket_link))
            if (shape->calls)
                lines[count++] = (struct census_line){shape->cell, shape->calls, shape->ns};
    qsort(lines, count, sizeof *lines, by_time);
    read(context, lines, count);
    pthread_mutex_unlock(&census->lock);
    free(lines);
    return true;
}
