/* A variant: one compiled kernel, its constraints and its launch parameters. */
#ifndef KILN_KERNELS_VARIANT_H
#define KILN_KERNELS_VARIANT_H

#include "kernels/core/plan.h"

enum {
    VARIANT_MAX_KNOBS = 8,
    VARIANT_MAX_TRIES = 8
};

/* The kind of problem that a set of interchangeable variants solves: see kernels/ops/family.h. */
struct family;

/* A launch parameter, which a table row or a request may set. */
struct knob {
    const char *name;
    int fallback, min, max;
};

/* What the tuner should know of a knob. One with no advice is tried over its range, in powers of 2 if long.
 */
struct knob_advice {
    const char *name;
    bool sets_order; /* of summation, so rows that differ only in the batch must agree on it */
    int count, values[VARIANT_MAX_TRIES]; /* worth trying, besides the fallback */
};

struct variant {
    const char *name;
    const struct family *family;
    const char *summary;
    struct knob knobs[VARIANT_MAX_KNOBS]; /* ends at the first without a name */
    const struct knob_advice *advice;     /* optional, and ends likewise */
    const void *detail;                   /* for its two functions */
    bool needs_blas; /* it can plan only if device->blas loads, and waits for that: see library.h */

    /* Whether it can solve `problem` (the family's struct) with these knob values, which are in range and in
     * the order of `knobs`. If not, `why` gets KILN_BAD_VARIANT and the reason. Pure. */
    bool (*fits)(const struct variant *variant, const void *problem, const int *knobs, struct error *why);

    /* Appends the launches for a problem that fits. */
    bool (*plan)(const struct variant *variant, struct device *device, const void *problem, const int *knobs,
                 struct plan *plan, struct error *error);
};

/* The `fits` of a variant that takes every problem. */
bool variant_fits_all(const struct variant *variant, const void *problem, const int *knobs,
                      struct error *why);

/* Values for a variant's knobs, in their order; the rest are 0. */
struct knob_values {
    int values[VARIANT_MAX_KNOBS];
};

int variant_knob_count(const struct variant *variant);
int variant_knob_index(const struct variant *variant, const char *name); /* or -1 */
struct knob_values variant_fallbacks(const struct variant *variant);

/* Fails with KILN_BAD_PARAMETER when the variant has no such knob, or the value is out of its range. */
bool variant_set_knob(const struct variant *variant, struct knob_values *knobs, const char *name,
                      int64_t value, struct error *error);

struct variant_text {
    char text[160];
};

/* "skinny cluster_k=4", for messages. */
struct variant_text variant_text(const struct variant *variant, const struct knob_values *knobs);

/* The index in device->variants, or -1. Ignores letter case. */
int variant_find(const struct device *device, const char *name);

#endif
