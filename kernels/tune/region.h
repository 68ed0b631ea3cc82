/* A region: the problems of a family that a row's conditions admit. */
#ifndef KILN_TUNE_REGION_H
#define KILN_TUNE_REGION_H

#include "kernels/table/table.h"

/* For each key a range, or else a set of choices. Unused keys and forms are 0. */
struct region {
    const struct family *family;
    int64_t low[FAMILY_MAX_KEYS], high[FAMILY_MAX_KEYS];
    uint64_t choices[FAMILY_MAX_KEYS];
};

struct key_advice key_advice_of(const struct family *family, int key);
/* Whether a region may reach beyond the measured values of this key. */
bool key_is_size(const struct family *family, int key);

/* How unlike two problems are: about 1 for each doubling of a size. */
double keys_distance(const struct family *family, const int64_t *a, const int64_t *b);
/* Whether the family's batch rule binds such a problem. */
bool keys_are_bound(const struct family *family, const int64_t *keys);
/* Whether two problems differ in nothing but their batch. */
bool keys_are_kin(const struct family *family, const int64_t *a, const int64_t *b);

struct region region_of_all(const struct family *family);
struct region region_of_row(const struct table_row *row);
/* The least that a new row must cover to serve such a problem: every batch, if the batch rule binds it. */
struct region region_of_keys(const struct family *family, const int64_t *keys);

bool region_has(const struct region *region, const int64_t *keys);
bool region_contains(const struct region *outer, const struct region *inner);
bool regions_meet(const struct region *a, const struct region *b);
/* Grows `region` to contain the other. */
void region_join(struct region *region, const struct region *other);
void region_open_key(struct region *region, int key);
/* Lets f16 follow bf16, and the reverse. */
void region_add_twins(struct region *region);

#endif
