#include "kernels/ops/op.h"

#include <string.h>

#include "kernels/ops/near_ops.h"

const struct op *const OPS[] = {&gemm_op,
                                &linear_op,
                                &gated_linear_op,
                                &gemm_multi_op,
                                &qkv_projection_op,
                                &einsum_op,
                                &factorized_matmul_op,
                                &grouped_gemm_op,
                                &gemm_quant_op,
                                &moe_op,
                                &expert_gemm_op,
                                &quantize_op,
                                &dequantize_op,
                                &attention_op,
                                &paged_attention_op,
                                &gated_attention_op,
                                &block_sparse_attention_op,
                                &mla_decode_op,
                                &mla_decode_fused_op,
                                &kv_append_op,
                                &delta_rule_op,
                                &rms_norm_op,
                                &layer_norm_op,
                                &softmax_op,
                                &log_softmax_op,
                                &sum_op,
                                &mean_op,
                                &argmax_op,
                                &top_k_op,
                                &sample_op,
                                &embedding_op,
                                &gather_op,
                                &scatter_op,
                                &rope_op,
                                &gated_act_op,
                                &clamped_swiglu_op,
                                &add_op,
                                &sub_op,
                                &mul_op,
                                &div_op,
                                &maximum_op,
                                &minimum_op,
                                &pow_op,
                                &copy_op,
                                &fill_op,
                                &where_op,
                                &clamp_op,
                                &relu_op,
                                &gelu_op,
                                &gelu_tanh_op,
                                &silu_op,
                                &sigmoid_op,
                                &tanh_op,
                                &exp_op,
                                &log_op,
                                &neg_op,
                                &abs_op,
                                &sqrt_op,
                                &rsqrt_op,
                                &reciprocal_op,
                                &sin_op,
                                &cos_op,
                                NULL};

bool op_find(const char *name, const struct op **op, struct error *error) {
    for (const struct op *const *each = OPS; *each; each++) {
        if (strcmp(name, (*each)->name) == 0 || ((*each)->alias && strcmp(name, (*each)->alias) == 0)) {
            *op = *each;
            return true;
        }
    }
    struct name_list near = near_ops(name);
    return fail(error, KILN_UNKNOWN_OP, "unknown op \"%.64s\"%s%s; `kiln ops` lists them all", name,
                near.length ? "; try " : "", near.text);
}

int op_operand_index(const struct op *op, const char *name) {
    for (int i = 0; i < op->operand_count; i++)
        if (strcmp(name, op->operands[i].name) == 0)
            return i;
    return -1;
}

bool op_may_alias(const struct op *op, int output, int other) {
    return words_include(op->operands[output].may_alias, op->operands[other].name);
}
