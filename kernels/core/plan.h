/* A plan: the launches that carry out one call, with every address fixed. */
#ifndef KILN_KERNELS_PLAN_H
#define KILN_KERNELS_PLAN_H

#include "kernels/core/device.h"

/* Zero it, set `scratch`, and hand it to engine_plan. */
struct plan {
    uint64_t scratch;      /* the device address of its temporary memory, which may hold anything at first */
    uint64_t scratch_size; /* how much of that it uses: the owner must have this much there before it runs */
    struct launch **launches;
    size_t launch_count;           /* 0 when the outputs are empty */
    const struct variant *variant; /* of its main kernel, or NULL */
};

/* Claims temporary memory, aligned to DEVICE_ALIGNMENT. Absurd sizes saturate scratch_size. */
uint64_t plan_claim_scratch(struct plan *plan, uint64_t size);

/* Appends a zeroed launch of `size` bytes, aligned to 64, that the plan owns. NULL when memory runs out. */
struct launch *plan_add_launch(struct plan *plan, size_t size, struct error *error);

/* Frees the launches and leaves an empty plan on the same scratch. */
void plan_clear(struct plan *plan);

#endif
