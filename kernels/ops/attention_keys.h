/* For the attention reference: one sequence's K and V, written out plainly in double precision. */
#ifndef KILN_KERNELS_ATTENTION_KEYS_H
#define KILN_KERNELS_ATTENTION_KEYS_H

#include "kernels/ops/attention.h"

/* The sizes that a key's error bounds are made of. */
struct key_sizes {
    double norm;               /* of K and k_rope together, which bounds the terms of a score */
    double value;              /* the largest column of V */
    double noise, value_noise; /* what rounding to 16 bits on the way may do to a column of K, and of V */
};

/* The keys from `first` up to `end` of one KV head. */
struct head_keys {
    int64_t first, end;
    double *k; /* a row of qk_size + rope_size for each */
    double *v;
    struct key_sizes *sizes;
    bool finite;               /* all of k and v */
    double *latents, *weights; /* working memory */
};

/* Makes room for the keys of the range. head_keys_free also takes a zeroed one. */
bool head_keys_allocate(struct head_keys *keys, const struct attention *attention, int64_t first, int64_t end,
                        struct error *error);
void head_keys_free(struct head_keys *keys);

/* The sequence's pages must be valid over the range. Its heads must be loaded in order, from 0. */
void head_keys_load(struct head_keys *keys, const struct attention *attention, int64_t sequence,
                    int64_t head);

/* Element [i0, i1, i2, i3] of a tensor that broadcasts to four axes. */
double load_broadcast(const struct tensor *tensor, int64_t i0, int64_t i1, int64_t i2, int64_t i3);

#endif
