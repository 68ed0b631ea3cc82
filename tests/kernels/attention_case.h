/* An attention case in a few words. What is left zero is the plain, fast kind. */
#ifndef KILN_TESTS_ATTENTION_CASE_H
#define KILN_TESTS_ATTENTION_CASE_H

#include "kernels/ops/attention.h"
#include "tests/kernels/gemm_case.h"
#include "tests/kernels/rig.h"

enum {
    CASE_MAX_LENGTHS = 64,
    MLA_SIZE = 512,
    MLA_ROPE = 64,
};

/* Every mask hides a third of the keys, and all or the first 70 from some rows. */
enum mask_kind {
    MASK_NONE,
    MASK_FULL,
    MASK_MATRIX, /* one for all heads */
    MASK_KEYS,   /* one row for a sequence, as padding is */
    MASK_LOWEST, /* full, with the lowest finite number for -inf */
};

enum scale_kind {
    SCALE_NONE,
    SCALE_TENSOR,
    SCALE_HEADS,
    SCALE_TOKENS, /* for each token and head */
    SCALE_GROUPS, /* for each token, 2 heads and 32 columns */
    SCALE_RAGGED, /* for each page, 3 heads and 20 columns */
};

struct length {
    int queries, keys;
};

struct attention_case {
    kiln_dtype dtype;
    int size, heads, kv_heads;
    struct length
        lengths[CASE_MAX_LENGTHS]; /* only a paged case has more than one; they repeat to fill the batch */
    int length_count, batch;       /* 0 for 1, and for length_count */
    int v_size;                    /* 0 for `size`, and -1 for 0 */
    int rope;
    bool values_are_keys;
    int page;           /* 0 when it is not paged */
    int spare_entries;  /* in each row of the table */
    int block, list;    /* block_sparse_attention */
    bool shared_lists;  /* by all sequences and heads */
    int latent, hidden; /* L of mla_decode, and E of mla_decode_fused */

    bool causal, sinks, alibi, gate, lse;
    int window;
    double softcap;
    double sharpness; /* times the scale that gives scores a deviation of 2; 0 for 1 */
    enum mask_kind mask;
    kiln_dtype out_dtype, side_dtype; /* by default `dtype`. The sides are mask, sinks, slopes and gate. */
    kiln_dtype k_dtype, v_dtype;      /* likewise */
    enum scale_kind scales;
    kiln_dtype scale_dtype, zero_dtype; /* by default f32, and no zero */
    bool wide_indices;
    enum spacing q_spacing, k_spacing, v_spacing, out_spacing, side_spacing;
    float poison; /* if not 0: one element of q, of k and of v, in three sequences, if the batch has them */
};

/* How much work a run can take. */
enum effort {
    EFFORT_QUICK,
    EFFORT_FULL,
    EFFORT_HARDWARE /* a real GPU, where the references take longer than the kernels */
};

enum effort effort_of(const struct rig *rig);

/* A sample with the case as its first call, not yet filled. Its pages lie in random order. Every slot, page
 * and scale that it must not read is NaN, and every such entry of its table is out of range. */
struct sample *attention_sample(const char *title, uint64_t seed, const struct attention_case *given);

/* The sample's `edit`, and what it needs of the case. */
void attention_edit(struct sample *sample);
const struct attention_case *case_of(const struct sample *sample);
struct length length_of(const struct attention_case *spec, int64_t sequence);
/* The pages of a sequence that are in use: from `first` up to `end`. */
struct page_range {
    int first, end;
} pages_in_use(const struct attention_case *spec, int64_t sequence);

/* The part of a tensor at one index of its first axis. */
struct tensor slice_of(const struct tensor *tensor, int64_t index);
void fill_with(const struct tensor *tensor, double value);
/* Where a key lies in a cache, a k_rope or a scale for each token. `a` is in host memory. */
struct tensor key_in(const struct attention *a, const struct tensor *cache, int64_t sequence, int64_t key);

#endif
