/* A call of moe as its lowering and its reference see it. */
#ifndef KILN_KERNELS_MOE_H
#define KILN_KERNELS_MOE_H

#include "kernels/ops/quant_product.h"
#include "kernels/ops/reference.h"

struct moe {
    struct scaled x, gate_up, down;
    const struct tensor *logits, *out;
    int32_t tokens, experts, k, inner, top_k;
    bool renormalize;
    kiln_dtype hidden_dtype; /* to which the SwiGLU's results are rounded */
};

struct moe moe_of(const struct call *call);

/* Both read host memory. */
int moe_experts_used(const struct moe *moe);
bool moe_reference(const struct moe *moe, struct expected *out, struct error *error);

#endif
