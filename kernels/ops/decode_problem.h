/* One step of generation for rows that each belong to a sequence of their own, with a cache of its own:
 * rotate the query and the key, append the key and the value, and attend. Merged runs lower their rope,
 * kv_append and paged_attention to it. Device code includes this file too, so it holds plain data only.
 *
 * A row's bits depend on nothing but that row and its sequence. Sequences, page lists and cache addresses are
 * trusted: the daemon has copied and bounded them. They, and the caches' old keys, may be read before the
 * launch ahead ends, so a shuttle must stand between this launch and any that writes them. */
#ifndef KILN_KERNELS_DECODE_PROBLEM_H
#define KILN_KERNELS_DECODE_PROBLEM_H

#include "kernels/ops/attention_problem.h"

enum {
    DECODE_MAX_ROWS = 64,
    DECODE_MAX_GROUP = 8,    /* heads for each KV head */
    DECODE_MAX_SIZE = 128,   /* of a head */
    DECODE_SHORT_KEYS = 512, /* a problem whose most_keys is no more takes one launch on a GPU */
    DECODE_MAX_KEYS = 1 << 20,
    DECODE_LEAST_PAGE = 16,
    DECODE_MAX_TOKEN_STRIDE = 1 << 24, /* of a cache, and it is positive */
};

/* Key j is token j % page_size of page pages[first_page + j / page_size]. */
struct decode_sequence {
    int32_t keys; /* with the new one, which is the last; 0 for a row that is skipped and gets no result */
    int32_t first_page;
    int32_t position; /* for rope */
    int32_t unused;
} __attribute__((aligned(16)));

/* Added to the addresses of a row's caches: multiples of 16. */
struct decode_origin {
    uint64_t k, v;
} __attribute__((aligned(16)));

/* Views are f16 or bf16, all the same but for `out`, with contiguous columns in rows on 16-byte boundaries.
 */
struct decode_problem {
    int32_t rows, heads, kv_heads;
    int32_t size;      /* of a head: a multiple of 8 */
    int32_t page_size; /* a power of 2, at least DECODE_LEAST_PAGE */
    int32_t most_keys; /* that a sequence may have */
    int32_t window;    /* 0 for none */
    float scale;       /* positive */

    /* Rope turns the first 2 * rope_pairs columns: pair i by position * frequencies[i], times rope_scale. */
    int32_t rope_pairs, interleaved;
    float rope_scale;
    uint64_t frequencies; /* f32 that no launch writes */

    uint64_t sequences, origins; /* [rows] each */
    uint64_t pages;              /* int32; the page of a new key is in its list only once */

    struct attention_view q, k, v, out; /* with no sequence axis */
    struct attention_view k_cache, v_cache;
};

#ifndef __cplusplus
#include "kernels/ops/op.h"

extern const struct family decode_family;

/* See decode_step.h. Of its caches, only the address and the strides count. `infer` refuses what the problem
 * cannot describe. No tenant can name this op. */
extern const struct op decode_step_op;
#endif

#endif
