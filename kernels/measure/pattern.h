/* Random operands of any size for the price of a megabyte: one period of data, mapped again and again. The
 * period is an odd number of pages, so it does not line up with rows or tiles. */
#ifndef KILN_MEASURE_PATTERN_H
#define KILN_MEASURE_PATTERN_H

#include "kernels/ops/specimen.h"

/* A list of those made so far, which starts NULL. */
struct pattern;

struct pattern_key {
    kiln_dtype dtype;
    struct spread spread;
    uint64_t seed;
};

/* Gives at least `size` bytes that depend only on the key, and their period. They must not be written, and
 * last until that key is asked for again or the list is freed. */
bool pattern_find(struct pattern **list, struct pattern_key key, uint64_t size, const char **bytes,
                  uint64_t *period, struct error *error);

/* Whether the list holds so many mappings that it is time to free it. */
bool patterns_are_many(const struct pattern *list);
void patterns_free(struct pattern **list);

#endif
