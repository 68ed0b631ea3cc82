/* Why a table serves a call as it does. Pure: nothing is verified, planned or launched. */
#ifndef KILN_KERNELS_EXPLAIN_H
#define KILN_KERNELS_EXPLAIN_H

#include "kernels/table/table.h"

enum {
    EXPLAINED_STEPS = 32,
    EXPLAINED_REFUSALS = 8
};

/* A row whose keys match, but whose variant does not serve. */
struct refusal {
    const struct table_row *row;
    struct error why;
};

struct explained_step {
    const struct family *family;
    int64_t keys[FAMILY_MAX_KEYS];
    const struct table_row *row; /* NULL if none serves */
    size_t unmatched, refused;   /* how many of the family's rows stand before it */
    struct refusal refusals[EXPLAINED_REFUSALS];
};

struct explanation {
    int step_count;
    struct explained_step steps[EXPLAINED_STEPS];
};

/* Gives the reason why device->variants[index] cannot serve, or NULL. */
struct availability {
    const char *(*why_not)(void *context, size_t index);
    void *context;
};

/* For a checked call. The explanation points into the table. */
bool explain_call(const struct table *table, struct availability availability, const struct call *call,
                  struct explanation *explanation, struct error *error);

#endif
