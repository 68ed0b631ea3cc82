/* The problem of kv_append. Device code includes this file too, so it holds plain data only.
 *
 * Token t goes to token slots[t] % page_size of page slots[t] / page_size, as x / scale + zero rounded to the
 * cache's dtype. A slot of -1 is skipped, and of tokens that share one the last wins. Slots are untrusted
 * (see index_fault.h): with a bad one, nothing is written. */
#ifndef KILN_KERNELS_APPEND_PROBLEM_H
#define KILN_KERNELS_APPEND_PROBLEM_H

#include "kernels/ops/attention_problem.h"

enum {
    APPEND_MAX_TOKENS = 1 << 24,
    APPEND_MAX_TOKEN_ELEMENTS = 1 << 22, /* heads times columns: a token is never divided */
};

/* The keys or the values. */
struct append_side {
    struct attention_view source; /* f16, bf16 or f32, with no sequence axis */
    struct attention_cache cache; /* those, or 8-bit with a scale and a zero in any real dtype */
    int32_t columns;              /* may be 0 */
};

struct append_problem {
    int32_t tokens; /* at least 1 */
    int32_t heads, page_size;
    int64_t slot_count;
    struct attention_view slots; /* i32 or i64, along AXIS_TOKEN */
    struct append_side sides[2];
};

#ifndef __cplusplus
extern const struct family append_family;
#endif

#endif
