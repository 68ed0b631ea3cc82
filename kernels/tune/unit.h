/* A unit: the steps that a new row must take together. That is one step alone, or else a group, whose steps
 * differ only in their batch and must keep one order of summation. */
#ifndef KILN_TUNE_UNIT_H
#define KILN_TUNE_UNIT_H

#include "kernels/tune/evidence.h"
#include "kernels/tune/region.h"

struct unit {
    const struct family *family;
    struct step **members; /* a group's rise along its rung key */
    int member_count;
    struct step **witnesses;
    int witness_count;
    bool is_group;
    struct region region;
    double priority;
};

struct units {
    struct unit *items;
    int count;
};

/* Those of one family, in the order of their first steps. */
struct units units_of(const struct evidence *evidence, const struct family *family);
void units_free(struct units *units);

static inline const int64_t *unit_keys(const struct unit *unit) {
    return unit->members[0]->keys;
}

/* Whether the step has a row that failed, or that could not be checked. */
bool step_has_failed(const struct step *step);

#endif
