/* Attention as its ops see it. An op only lists its operands and parameters, and each plays the part that its
 * name says. */
#ifndef KILN_KERNELS_ATTENTION_H
#define KILN_KERNELS_ATTENTION_H

#include "kernels/ops/attention_problem.h"
#include "kernels/ops/call.h"
#include "kernels/ops/scaled.h"

/* The `detail` of an attention op: the operands that hold its keys and its values. */
struct attention_sources {
    struct attention_source {
        const char *name, *prefix; /* as in struct scaled */
    } keys, values;
};

/* No pointer is NULL, but a tensor may be absent. One that the op lists lies in the call. */
struct attention {
    const struct call *call;
    const struct tensor *q, *q_rope, *k_rope, *mask, *sinks, *alibi_slopes, *gate, *out, *lse;
    const struct tensor *q_offsets, *kv_lens, *block_table, *block_indices;
    /* With w_uk, k and v are both the latent c, or both x when there is a w_dkv. They have no head axis. */
    struct scaled k, v;
    const struct tensor *w_uk, *w_uv, *w_dkv;

    bool causal;
    int64_t window, block_size;
    double scale, softcap;
    kiln_dtype out_dtype; /* KILN_DTYPE_NONE when the request names none */
    kiln_dtype precision; /* of the products: q's dtype, or the 16 bits that an f32 q is rounded to */

    /* As in attention_problem, but of the K and V that the op defines. They hold once the ranks are right. */
    int64_t batch, queries, keys, heads, kv_heads, qk_size, rope_size, v_size;
    int64_t latent_size, page_size;
};

struct attention attention_read(const struct call *call);

static inline bool attention_is_latent(const struct attention *attention) {
    return tensor_present(attention->w_uk);
}

static inline const struct operand_spec *attention_spec(const struct attention *attention,
                                                        const struct tensor *operand) {
    return &attention->call->op->operands[operand - attention->call->operands];
}

/* The part of the shape rule that judges dtypes and scales, once the ranks are right. */
bool attention_check_dtypes(const struct attention *attention, struct error *error);

/* The cost with so many scores for each head, and so many keys read, over all sequences. */
struct op_cost attention_cost_of(const struct attention *attention, double scores, double keys_read);

/* The functions of such an op. A latent one has mla_lower instead. */
bool attention_infer(const struct call *call, struct tensor *outputs, struct error *error);
struct op_cost attention_cost(const struct call *call);
bool attention_lower(const struct call *call, struct planner *planner, struct error *error);
bool mla_lower(const struct call *call, struct planner *planner, struct error *error);
bool attention_reference(const struct call *call, struct expected *outputs, struct error *error);

struct attention_copies {
    struct tensor q, q_rope;
    struct cache_copies {
        struct tensor values, scale, zero;
    } k, v;
};

/* Adds the steps that convert what an attention_problem cannot describe, and points `attention` to their
 * results in `copies`. It leaves the v of a latent op alone. */
bool attention_adapt(struct attention *attention, struct attention_copies *copies, struct planner *planner,
                     struct error *error);

/* Lowers adapted attention whose keys, values and k_rope have all four axes. */
bool attention_solve(const struct attention *attention, struct planner *planner, struct error *error);

/* The attention family's probes. */
enum {
    ATTENTION_PROBE_COUNT = 26
};
bool attention_probe(int index, struct call *call, struct error *error);
void attention_edit_probe(int index, const struct call *call);

#endif
