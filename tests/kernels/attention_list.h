/* What lists of attention cases are made from. */
#ifndef KILN_TESTS_ATTENTION_LIST_H
#define KILN_TESTS_ATTENTION_LIST_H

#include "tests/kernels/attention_case.h"

/* The head sizes that have kernels of their own. */
extern const int TUNED_SIZES[5];
/* Each feature alone, and then many at once. They have no sizes yet. */
extern const struct attention_case FEATURES[34];

enum shape {
    DECODE,
    PREFILL,
    PAGED_DECODE,
    MIXED,
    SHAPE_COUNT
};

/* A quick run takes one case in `quick_step` of each list. Steps are prime to the lists' periods. */
struct list {
    struct rig *rig;
    const char *title;
    int quick_step, count;
};

/* Gives the case a dtype, if it has none, and hands it to the rig. */
void list_add(struct list *list, struct attention_case spec);

void set_lengths(struct attention_case *spec, const struct length *lengths, int count);

/* Gives a case its heads and lengths. On hardware they span several tiles and splits. */
struct attention_case in_shape(const struct rig *rig, struct attention_case spec, enum shape shape, int size);

#endif
