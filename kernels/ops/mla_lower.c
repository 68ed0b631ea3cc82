/* Latent attention in absorbed form. As q . (c w_uk) = (q w_uk^T) . c, and a mix of the rows of c w_uv is a
 * mix of the rows of c, times w_uv, all heads attend to c itself, between two small products. */
#include "kernels/ops/attention.h"

#include "kernels/core/arithmetic.h"
#include "kernels/ops/family.h"
#include "kernels/ops/gemm_problem.h"

static bool multiply(struct tensor a, struct tensor b, const char *trans_b, struct tensor out,
                     struct planner *planner, struct error *error) {
    struct call gemm;
    return call_init(&gemm, "gemm", error) && call_set_operand(&gemm, "a", &a, error) &&
           call_set_operand(&gemm, "b", &b, error) && call_set_operand(&gemm, "out", &out, error) &&
           call_set_text(&gemm, "trans_b", trans_b, error) && gemm.op->lower(&gemm, planner, error);
}

/* Passes products on with their tokens as the rows of the call. Counted once for each head, a few tokens
 * would be many rows, whose bits may depend on their number. */
struct token_planner {
    struct planner planner;
    struct planner *next;
    int64_t tokens;
};

static bool solve_for_tokens(struct planner *planner, const struct family *family, const void *problem,
                             struct error *error) {
    const struct token_planner *self = (const struct token_planner *)planner;
    struct gemm_problem product = *(const struct gemm_problem *)problem;
    /* Heads whose weights are empty, or the same, have become rows of one matrix. */
    product.call_rows = larger(self->tokens, product.m);
    return self->next->solve(self->next, family, &product, error);
}

/* [B, Sq, H, X] as [B, H, Sq, X]: a matrix for each head. */
static struct tensor by_head(const struct tensor *rows) {
    struct tensor view = *rows;
    for (int axis = 1; axis <= 2; axis++) {
        view.shape[axis] = rows->shape[3 - axis];
        view.strides[axis] = rows->strides[3 - axis];
    }
    return view;
}

/* [L, H * X] as [H, L, X]. */
static struct tensor weights_by_head(const struct tensor *weights, int64_t heads) {
    int64_t size = weights->shape[1] / heads;
    return (struct tensor){weights->address,
                           weights->dtype,
                           3,
                           {heads, weights->shape[0], size},
                           {size * weights->strides[1], weights->strides[0], weights->strides[1]},
                           weights->is_weights};
}

/* [B, Sk, X] as [B, Sk, 1, X]. */
static struct tensor with_one_head(const struct tensor *keys) {
    struct tensor view = {keys->address, keys->dtype, ATTENTION_AXES, .shape[AXIS_HEAD] = 1,
                          .is_weights = keys->is_weights};
    for (int back = 1; back <= 3; back++) {
        int axis = back == 1 ? AXIS_COLUMN : 3 - back;
        view.shape[axis] = size_from_end(keys, back);
        view.strides[axis] = tensor_broadcast_stride(keys, back, 0);
    }
    return view;
}

static bool attend_to_latents(struct attention a, const struct tensor *c, const struct tensor *q,
                              const struct tensor *out, struct planner *planner, struct error *error) {
    struct tensor values = with_one_head(c), scale = with_one_head(a.k.scale), zero = with_one_head(a.k.zero),
                  k_rope = with_one_head(a.k_rope);
    a.k = a.v = (struct scaled){a.k.name, a.k.prefix, &values, &scale, &zero, 0, a.k.block_columns};
    a.k_rope = &k_rope;
    a.q = q;
    a.out = out;
    a.kv_heads = 1;
    a.qk_size = a.v_size = a.latent_size;
    return attention_solve(&a, planner, error);
}

bool mla_lower(const struct call *call, struct planner *planner, struct error *error) {
    struct attention a = attention_read(call);
    if (a.batch == 0 || a.queries == 0 || a.heads == 0)
        return true;
    struct attention_copies copies;
    if (!attention_adapt(&a, &copies, planner, error))
        return false;
    struct tensor c = *a.k.values;
    if (tensor_present(a.w_dkv)) {
        c = (struct tensor){.dtype = a.q->dtype, .rank = 3, .shape = {a.batch, a.keys, a.latent_size}};
        planner_claim(planner, &c);
        if (!multiply(*a.k.values, *a.w_dkv, "n", c, planner, error))
            return false;
    }
    struct tensor absorbed = {
        .dtype = a.q->dtype, .rank = 4, .shape = {a.batch, a.queries, a.heads, a.latent_size}};
    struct tensor mixed = absorbed;
    planner_claim(planner, &absorbed);
    planner_claim(planner, &mixed);
    struct token_planner per_head = {
        {.solve = solve_for_tokens, .plan = planner->plan}, planner, a.batch * a.queries};
    return multiply(by_head(a.q), weights_by_head(a.w_uk, a.heads), "t", by_head(&absorbed),
                    &per_head.planner, error) &&
           attend_to_latents(a, &c, &absorbed, &mixed, planner, error) &&
           multiply(by_head(&mixed), weights_by_head(a.w_uv, a.heads), "n", by_head(a.out), &per_head.planner,
                    error);
}
