/* The functions that the table in rules.c lists. lower.h has their contract. */
#ifndef KILN_GGML_RULES_H
#define KILN_GGML_RULES_H

#include "client/ggml/lower.h"

typedef bool lower_function(struct lowering *lowering, const struct gg_tensor *node);
typedef kiln_dtype rounds_function(const struct gg_tensor *node, int source, kiln_dtype own);

/* lower_attention.c */
lower_function lower_flash_attention;
rounds_function flash_attention_rounds;

/* lower_elementwise.c */
lower_function lower_add, lower_sub, lower_mul, lower_div, lower_rms_norm;
lower_function lower_swiglu, lower_geglu, lower_geglu_erf, lower_reglu;

/* The two factors of a GLU node, whether they are two sources or the halves of one. False if not floats. */
bool lower_glu_factors(struct lowering *lowering, const struct gg_tensor *node, kiln_tensor *gate,
                       kiln_tensor *up);

/* The sole reader of the node, if that is an op of this kind, such as lower_add, of the node and a vector. */
const struct gg_tensor *lower_vector_reader(struct lowering *lowering, const struct gg_tensor *node,
                                            lower_function *kind);

/* lower_experts.c */
lower_function lower_mul_mat_id, lower_add_id, lower_swiglu_oai;

/* lower_indexing.c */
lower_function lower_gather_rows, lower_set_rows, lower_concat, lower_repeat;
rounds_function set_rows_rounds;

enum {
    MOST_INDEXED = 0x7fff0000 /* elements that gather or scatter moves */
};

/* lower_moves.c */
lower_function lower_cpy, lower_get_rows;

/* lower_products.c */
lower_function lower_mul_mat;
rounds_function mul_mat_rounds; /* for any node whose source 0 is the weights, and 1 the activations */

/* lower_rope.c */
lower_function lower_rope;
rounds_function rope_rounds;

/* lower_rows.c */
lower_function lower_sum_rows, lower_mean, lower_argmax, lower_norm, lower_top_k, lower_argsort;

/* lower_softmax.c */
lower_function lower_soft_max;

enum {
    MOST_HEADS = 4096
};

/* ALiBi's factor for each head's mask, as [heads, 1, 1]. */
kiln_tensor lower_slopes(struct lowering *lowering, int64_t heads, double bias);

/* lower_unary.c */
lower_function lower_unary, lower_sqr, lower_clamp, lower_scale;

#endif
