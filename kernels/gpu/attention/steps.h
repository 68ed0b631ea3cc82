/* The GPU's attention variants, and the launches that they share. */
#ifndef KILN_GPU_ATTENTION_STEPS_H
#define KILN_GPU_ATTENTION_STEPS_H

#include "kernels/core/arithmetic.h"
#include "kernels/gpu/attention/schedule.h"
#include "kernels/gpu/gpu.h"

/* Each ends with a variant that has no name. */
extern const struct variant HOPPER_ATTENTION_VARIANTS[];
extern const struct variant PORTABLE_ATTENTION_VARIANTS[];

/* Every variant's first two launch parameters: the fewest keys in a split, and how many items to make of one
 * sequence at most, in hundredths of the device's units. Both change the bits, so rows of a table that differ
 * only in the batch must agree on them. */
// clang-format off
#define ATTENTION_SPLIT_KNOBS {"chunk", 256, 16, 1 << 20}, {"spread", 100, 1, 1600}
#define ATTENTION_SPLIT_ADVICE {"chunk", true, 4, {512, 128, 1024, 2048}}, {"spread", true, 4, {200, 300, 400, 50}}
// clang-format on
enum {
    KNOB_CHUNK,
    KNOB_SPREAD
};

struct attention_shape {
    int tile_rows[LIST_SHORT + 1]; /* the most rows in an item of each list */
    int key_tile;
};

/* Adds a variant's own launches. `most_items` bounds each list, and is 0 for one that is sure to be empty.
 * They may start the next kernel only after waiting for their inputs: it reads the descriptors at once. */
typedef bool attention_main_step(const struct variant *variant, struct gpu *gpu,
                                 const struct attention_args *args, const int64_t *most_items,
                                 const int *knobs, struct plan *plan, struct error *error);

/* Plans `main_step` with what it needs around it: before, the bounded copies of the index operands; after,
 * the combining of splits. */
bool attention_plan_steps(const struct variant *variant, struct device *device,
                          const struct attention_problem *problem, const int *knobs,
                          const struct attention_shape *shape, attention_main_step *main_step,
                          struct plan *plan, struct error *error);

/* For a variant that has only a decode kernel of its own: flash_128's launch on the long list, if that may
 * have items. Its tiles have PREFILL_ROWS_128 rows and 128 keys. */
bool flash_add_long_list(struct gpu *gpu, const struct attention_args *common, int64_t most_items,
                         struct plan *plan, struct error *error);

#endif
