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

/* lower_moves.c */
lower_function lower_cpy, lower_get_rows, lower_set_rows;
rounds_function set_rows_rounds;

/* lower_products.c */
lower_function lower_mul_mat;
rounds_function mul_mat_rounds; /* for any node whose source 0 is the weights, and 1 the activations */

/* lower_rope.c */
lower_function lower_rope;
rounds_function rope_rounds;

#endif
