/* Small containers for the tuner. It is a short-lived program that has stored all it knows, so a lack of
 * memory ends it. */
#ifndef KILN_TUNE_GROW_H
#define KILN_TUNE_GROW_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static inline void *must_have(void *memory) {
    if (memory)
        return memory;
    fputs("kiln: out_of_memory: no host memory for tuning\n", stderr);
    _Exit(EXIT_FAILURE);
}

static inline void *zeroed(size_t count, size_t size) {
    return must_have(calloc(count + 1, size));
}

/* An array's capacity is its count, rounded up to a power of 2. */
static inline void *with_room(void *items, int count, size_t size) {
    return items && count & (count - 1) ? items
                                        : must_have(realloc(items, (size_t)(count ? 2 * count : 1) * size));
}

/* The place of a new last element, in an array that only this has grown. */
#define APPEND(items, count) (*((items) = with_room((items), (count), sizeof *(items)), &(items)[(count)++]))

/* Indices, each there once. Zero it first. */
struct index_set {
    int *items, count;
};

static inline int index_set_find(const struct index_set *set, int item) {
    for (int i = 0; i < set->count; i++)
        if (set->items[i] == item)
            return i;
    return -1;
}

static inline void index_set_add(struct index_set *set, int item) {
    if (index_set_find(set, item) < 0)
        APPEND(set->items, set->count) = item;
}

/* FNV-1a, going on from `hash`. Stores keep its results, so it must not change. */
static inline uint64_t hash_text(uint64_t hash, const char *text) {
    for (; *text; text++)
        hash = (hash ^ (unsigned char)*text) * UINT64_C(0x100000001b3);
    return hash;
}

/* An index with a score, for sorting. */
struct ranked {
    int index;
    double score;
};

static inline int compare_ranked(const void *left, const void *right) {
    const struct ranked *a = left, *b = right;
    return a->score < b->score ? -1 : a->score > b->score ? 1 : a->index - b->index;
}

/* Lowest score first. */
static inline void sort_ranked(struct ranked *items, int count) {
    if (count > 1)
        qsort(items, (size_t)count, sizeof *items, compare_ranked);
}

#endif
