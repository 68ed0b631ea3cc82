/* The small steps round a grouped product: they tell it which rows meet which matrix, and gather its results.
 * Device code includes this file too, so it holds plain data only. */
#ifndef KILN_KERNELS_ROUTING_PROBLEM_H
#define KILN_KERNELS_ROUTING_PROBLEM_H

#include "kernels/core/anywhere.h"
#include "kernels/ops/quant_gemm_problem.h"

enum {
    ROUTING_MAX_GROUPS = 1 << 16,
    MOE_MAX_EXPERTS = 512,
    MOE_MAX_TOP_K = 32,
    MOE_MAX_TOKENS = 1 << 20,
};

enum routing_step {
    ROUTING_BOUND,  /* offsets, sizes -> spans */
    ROUTING_CHOOSE, /* logits or ids -> spans, a_rows, choices */
    ROUTING_SUM,    /* choices, results -> out */
    ROUTING_SPREAD, /* a, and choices or ids -> out */
};

/* One of a token's experts. */
struct expert_choice {
    int32_t row; /* of the products */
    float weight;
};

/* rows and groups are at least 1. The plain addresses are of the daemon's own memory, aligned to 256. */
struct routing_problem {
    int32_t step;
    int32_t rows; /* of a; or the tokens */
    int32_t groups;
    int32_t n, k;      /* for every span, or the most that `sizes` may hold. ROUTING_SUM has n columns. */
    uint64_t spans;    /* a span_list, with room for every span that there can be */
    int32_t span_rows; /* where ROUTING_CHOOSE cuts an expert's rows; 0 is SPAN_MAX_ROWS */

    /* ROUTING_BOUND. Both are i32 or i64, and untrusted: see index_fault.h. Report the first bad entry,
     * offsets before sizes, and leave no spans. Here alone `rows` may be 0.
     * Entry g of offsets, along row_stride, must be from the entry before it to `rows`; but entry 0 must be 0
     * and entry `groups` must be `rows`. */
    struct quant_view offsets; /* [groups + 1]: INDEX_OFFSETS */
    struct quant_view sizes;   /* absent, or [groups, 2], each group's n and k: INDEX_SIZES */

    /* ROUTING_CHOOSE. A token takes its top_k largest logits, largest first and the lowest index on a tie; -0
     * ties with 0. A weight is exp(logit - largest) over the sum of those terms: the chosen ones with
     * `renormalize`, otherwise all. A token with a NaN, with +inf or with only -inf takes any top_k different
     * experts, with weights of NaN. The rows * top_k pairs are sorted by expert, and then by token. */
    struct quant_view logits; /* [rows, groups]: f16, bf16 or f32 */
    int32_t top_k, renormalize;
    uint64_t a_rows;    /* int32 [rows * top_k]: the token of each sorted pair */
    uint64_t choices;   /* expert_choice [rows, top_k] */
    uint64_t live_rows; /* as in gemm_problem. Later tokens take no expert, and ROUTING_SUM skips them. */

    /* ROUTING_SUM. out[t] is the sum of weight * results[row] over t's choices, in their order, in f32. */
    struct quant_view results; /* f32 [rows * top_k, n], with col_stride 1 and rows aligned to 16 bytes */
    struct quant_view out;     /* [rows, n]: f16, bf16 or f32 */

    /* Ids may stand for the logits. Each then counts as a token with a top_k of 1 and a weight of 1. They are
     * untrusted: a bad one takes expert 0, with a weight of NaN. */
    struct quant_view ids; /* [rows / slots, slots]: i32 or i64 */
    int32_t slots;

    /* ROUTING_SPREAD. Each id's row of a, times its weight, goes to its row of out, which has k columns.
     * Without choices that is row i for the ith id, which also gets a span of its own. */
    struct quant_view a; /* [rows / slots, slots, k]: f16, bf16 or f32 */
};

ANYWHERE struct expert_choice choice_by_id(int64_t id, int32_t experts) {
    const int is_valid = id >= 0 && id < experts;
    struct expert_choice choice = {is_valid ? (int32_t)id : 0, is_valid ? 1 : __builtin_nanf("")};
    return choice;
}

#ifndef __cplusplus
extern const struct family routing_family;
#endif

#endif
