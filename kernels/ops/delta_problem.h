/* The problem of the gated delta rule. Device code includes this file too, so it holds plain data only.
 *
 * Each sequence and head has a state S of key_size x value_size. For each token in turn:
 *     S = exp(g) S;   u = beta (v - S^T k);   S = S + k u^T;   out = scale S^T q
 *
 * A chunk of tokens may be taken at once. With decay(i, j) the product of exp(g) over tokens j + 1 to i, and
 * S as it was before token 0: u_i = beta_i (v_i - decay(i, -1) S^T k_i - sum over j < i of decay(i, j) (k_i .
 * k_j) u_j) out_i = scale (decay(i, -1) S^T q_i + sum over j <= i of decay(i, j) (q_i . k_j) u_j) S =
 * decay(last, -1) S + sum over j of decay(last, j) k_j u_j^T Decays are products, never quotients or
 * differences of sums, so any negative g is safe, -inf included. */
#ifndef KILN_KERNELS_DELTA_PROBLEM_H
#define KILN_KERNELS_DELTA_PROBLEM_H

#include <stdbool.h>

#include "kernels/ops/attention_problem.h"

/* batch, heads and value_size are at least 1. tokens and key_size may be 0. */
struct delta_problem {
    int32_t batch, tokens, heads;
    int32_t key_size, value_size; /* at most ATTENTION_MAX_SIZE */
    float scale;
    struct attention_view q, k, v; /* in one dtype: f16, bf16 or f32 */
    struct attention_view beta, g; /* any of those, with no column; g may be absent, which means 0 */
    struct attention_view out;     /* any of those */
    /* f32, with the rows of S along AXIS_TOKEN. They may be one view. An absent `state` is zeros. */
    struct attention_view state, state_out;
};

#ifndef __cplusplus
struct call;
struct error;
struct expected;
struct plan;

extern const struct family delta_family;

/* Gives the problem a state_out in scratch if it has none, to carry S from one tile to the next. */
void delta_claim_state(struct delta_problem *problem, struct plan *plan);

/* The order of delta_rule's operands. */
enum delta_operand {
    DELTA_Q,
    DELTA_K,
    DELTA_V,
    DELTA_BETA,
    DELTA_G,
    DELTA_STATE,
    DELTA_OUT,
    DELTA_STATE_OUT,
    DELTA_OPERANDS
};

double delta_scale(const struct call *call);
bool delta_reference(const struct call *call, struct expected *outputs, struct error *error);

/* Makes random inputs in host memory into those of a model: rows of q and k of length 1, beta from 0 to 1,
 * and g down to -`most_decay`. */
void delta_shape_inputs(const struct call *call, double most_decay);
#endif

#endif
