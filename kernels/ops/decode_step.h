/* The operands and parameters of decode_step_op, by index. */
#ifndef KILN_KERNELS_DECODE_STEP_H
#define KILN_KERNELS_DECODE_STEP_H

#include "kernels/ops/call.h"
#include "kernels/ops/decode_problem.h"

/* Each of v's follows k's. */
enum decode_operand {
    DECODE_Q,
    DECODE_K,
    DECODE_V,
    DECODE_FREQUENCIES,
    DECODE_SEQUENCES,
    DECODE_ORIGINS,
    DECODE_PAGES,
    DECODE_K_CACHE,
    DECODE_V_CACHE,
    DECODE_OUT,
    DECODE_OPERANDS
};

enum decode_param {
    DECODE_SCALE,
    DECODE_WINDOW,
    DECODE_MOST_KEYS,
    DECODE_INTERLEAVED,
    DECODE_ROPE_SCALE,
    DECODE_PARAMS
};

struct decode_problem decode_problem_of(const struct call *call);

/* The origins must lead to places inside the caches' views, which have no gaps. */
bool decode_reference(const struct call *call, struct expected *outputs, struct error *error);

/* For probes and tests, on a call in host memory. Row r gets keys[r] keys on pages of its own, in a scrambled
 * order, and odd rows reach them through an origin. The caches need a page more than that takes. */
void decode_make_sequences(const struct call *call, const int32_t *keys);

#endif
