/* The problem that every attention variant solves. Device code includes this file too, so it holds plain
 * data only.
 *
 * Query i of a sequence with n queries and m keys sits at position m - n + i. Its score for key j is
 * scale * (q . k + q_rope . k_rope), then capped, then less alibi * |position - j|, then plus the mask. A
 * hidden key gets no weight, whatever its score. A row that sees no key gives zeros. */
#ifndef KILN_KERNELS_ATTENTION_PROBLEM_H
#define KILN_KERNELS_ATTENTION_PROBLEM_H

#include "protocol/kiln_types.h"

enum {
    ATTENTION_SIZE_GRAIN = 8, /* qk_size, rope_size and v_size are multiples of it */
    ATTENTION_MAX_SIZE = 576, /* of qk_size + rope_size, and of v_size */
    ATTENTION_MAX_HEADS = 4096,
    ATTENTION_MAX_BATCH = 1 << 16,
    ATTENTION_MAX_KEYS = 1 << 26,
    ATTENTION_MAX_ROWS = 1 << 30, /* all the queries of a call, times heads */
    ATTENTION_MAX_LIST = 1 << 16, /* of list_length; all lists together have at most ATTENTION_MAX_ROWS */
    /* A sequence with at most this many queries has the same bits in any batch. So has every sequence of a
     * call with at most ATTENTION_INVARIANT_QUERIES in all. Where its pages lie never matters. */
    ATTENTION_DECODE_QUERIES = 8,
    ATTENTION_INVARIANT_QUERIES = 64,
};

/* Every operand is seen along these four axes, whatever its own order and rank. */
enum attention_axis {
    AXIS_SEQUENCE, /* or the page, in a paged cache */
    AXIS_TOKEN,
    AXIS_HEAD,
    AXIS_COLUMN,
    ATTENTION_AXES
};

/* Strides count elements and may be negative. An axis that is absent, broadcast or of one element has 0. */
struct attention_view {
    uint64_t address;
    int64_t strides[ATTENTION_AXES];
    kiln_dtype dtype; /* KILN_DTYPE_NONE when absent */
    int32_t is_weights;
};

/* Keys or values: in q's dtype with no scale, or in an 8-bit dtype (any fp8, i8 or u8). Element [s, t, h, c]
 * is (values - zero) * scale, with those two read at [s, t, h / block_heads, c / block_columns]. */
struct attention_cache {
    struct attention_view values;
    struct attention_view scale;        /* f32, f16, bf16 or e8m0; absent means 1 */
    struct attention_view zero;         /* f32, f16, bf16, i8, u8 or i32; absent means 0 */
    int32_t block_heads, block_columns; /* at least 1, and at most the axis */
};

/* batch, heads, queries and v_size are at least 1; keys and qk_size may be 0. */
struct attention_problem {
    int32_t batch;
    int32_t heads, kv_heads; /* head h reads KV head h / (heads / kv_heads) */
    int32_t qk_size, rope_size, v_size;
    int32_t queries; /* of each sequence; with q_offsets, of all together */
    int32_t keys;    /* of each sequence; with kv_lens, the most that one may have */

    int32_t causal;
    int32_t window; /* 0 for none; otherwise causal, and at most ATTENTION_MAX_KEYS */
    float scale;    /* finite; it may be 0 or negative */
    float softcap;  /* 0 for none; otherwise positive */

    struct attention_view q; /* f16 or bf16 */
    struct attention_cache k, v;
    /* Present with a rope_size, in q's dtype. k_rope lies in pages as k does. */
    struct attention_view q_rope, k_rope;
    /* These five are f16, bf16 or f32. A mask's column is the key, and sinks and slopes have only heads. */
    struct attention_view mask, sinks, alibi_slopes, gate, out;
    struct attention_view lse; /* f32, with no column */

    /* The index operands are i32 or i64, and untrusted: see index_fault.h. A bad one leaves out and lse
     * untouched. Its report gives the position in the operand's own order of axes. */

    /* [batch + 1] along AXIS_SEQUENCE, from 0 to `queries` and never decreasing: sequence s has the tokens
     * from its entry up to the next. The views of queries then have no sequence axis, and count tokens over
     * the whole call. */
    struct attention_view q_offsets;

    /* These two come together. kv_lens is [batch], from 0 to `keys`. Key j of sequence s is token
     * j % page_size of page block_table[s, j / page_size], whose second axis is AXIS_TOKEN. Only a page that
     * holds a key within some query's window is in use: no other entry is checked or followed. */
    struct attention_view kv_lens, block_table;
    int32_t page_size, pages;

    /* [batch, query block, head, list_length], from -1 up to the last key block. With it, query i sees only
     * the keys whose block j / block_size is listed for block i / block_size. Never with the three above. */
    struct attention_view block_indices;
    int32_t block_size, list_length;
};

#ifndef __cplusplus
extern const struct family attention_family;
#endif

#endif
