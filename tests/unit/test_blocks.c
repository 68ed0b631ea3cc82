#include <string.h>

#include "kernels/core/block_decode.h"
#include "kernels/ops/family.h"
#include "protocol/dtype.h"
#include "tests/unit/support.h"

/* What ggml 0.12 makes of a block whose byte i is 37 * i + 11: element 21, and the sum of (i + 1) * element
 * i. */
static const struct {
    kiln_dtype dtype;
    int elements, bytes;
    float element;
    double sum;
} KNOWN[] = {
    {KILN_Q8_0, 32, 34, 0x1.7c0ap+3F, -0x1.fe6ccp+9},
    {KILN_Q4_0, 32, 18, -0x1.02cp+0F, -0x1.05c84p+6},
    {KILN_Q5_0, 32, 22, -0x1.842p-1F, 0x1.c4dp+3},
    {KILN_Q4_K, 256, 144, -0x1.42ee82p+21F, -0x1.6fb209711p+35},
    {KILN_Q5_K, 256, 176, -0x1.42ee82p+21F, -0x1.6faffff1ecp+35},
    {KILN_Q6_K, 256, 210, 0x1.cbdp+9F, 0x1.891dde6p+20},
    {KILN_MXFP4, 32, 17, -0x1p-114F, 0x1.3fp-108},
};

START_TEST(blocks_decode_as_in_ggml) {
    const kiln_dtype dtype = KNOWN[_i].dtype;
    _Alignas(16) uint8_t bytes[sizeof(struct block_q6_k)];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (uint8_t)(37 * i + 11);
    double sum = 0;
    for (int i = 0; i < KNOWN[_i].elements; i++)
        sum += (i + 1) * (double)block_value(dtype, bytes, i);
    ck_assert_int_eq(dtype_block_elements(dtype), KNOWN[_i].elements);
    ck_assert_int_eq(dtype_block_bytes(dtype), KNOWN[_i].bytes);
    ck_assert_float_eq(block_value(dtype, bytes, 21), KNOWN[_i].element);
    ck_assert_double_eq(sum, KNOWN[_i].sum);
}
END_TEST

static const struct {
    const char *words;
    kiln_status status;
    const char *message;
} CALLS[] = {
    {"gemm_quant a=f32[2,64] b=q8_0[3,64] b_scale=f32[1,1]", KILN_BAD_OPERAND,
     "b is q8_0, whose blocks hold their scales, so it takes no b_scale"},
    {"gemm_quant a=i8[2,64] b=q8_0[3,64]", KILN_BAD_DTYPE,
     "a must be f16, bf16 or f32 with no scale or zero, not i8"},
    {"gemm_quant a=f16[2,64] a_scale=f32[1,1] b=q8_0[3,64]", KILN_BAD_DTYPE, "not scaled f16"},
    {"gemm_quant a=f16[2,64] b=q8_0[3,64] out_dtype=q8_0", KILN_BAD_DTYPE, "out_dtype is q8_0 but must be"},
    {"grouped_gemm a=f16[2,64] b=q4_0[1,3,64] offsets=i32[2] sizes=i32[1,2]", KILN_BAD_OPERAND,
     "b is q4_0, whose blocks sizes could cut"},
    {"dequantize q=q4_k[256] zero=u8[1]", KILN_BAD_OPERAND, "takes no zero"},
    {"dequantize q=u8[256]", KILN_BAD_OPERAND, "operand scale is missing"},
    {"quantize x=f32[256] dtype=q4_k", KILN_BAD_DTYPE, "dtype is q4_k but must be"},
    /* Rows of 34 bytes start 340 apart. */
    {"dequantize q=q8_0[2,32]/[320,1]@4096 out=f16[2,32]@4130", KILN_OK, NULL},
    {"dequantize q=q8_0[2,32]/[320,1]@4096 out=f16[2,32]@4128", KILN_OVERLAP, "overlaps q"},
    {"dequantize q=q8_0[2,32]/[320,1]@4096 out=f16[2,32]@4308", KILN_OK, NULL},
    {"dequantize q=q8_0[2,32]/[320,1]@4096 out=f16[2,32]@4310", KILN_OVERLAP, "overlaps q"},
};

START_TEST(calls_on_blocks_are_checked) {
    struct call call;
    struct error error;
    bool ok = checked_call(CALLS[_i].words, &call, &error);
    if (CALLS[_i].status == KILN_OK)
        ck_assert_msg(ok, "%s", error.message);
    else
        assert_error(ok, &error, CALLS[_i].status, CALLS[_i].message);
}
END_TEST

static bool takes_blocks(const struct op *op, const char *operand) {
    static const char *const TAKERS[][2] = {
        {"gemm_quant", "b"}, {"grouped_gemm", "b"}, {"expert_gemm", "b"},   {"moe", "w_gate_up"},
        {"moe", "w_down"},   {"dequantize", "q"},   {"embedding", "weight"}};
    for (int i = 0; i < COUNT(TAKERS); i++)
        if (strcmp(op->name, TAKERS[i][0]) == 0 && strcmp(operand, TAKERS[i][1]) == 0)
            return true;
    return false;
}

/* One operand at a time, and then all at once, which would pass a rule that only asks them to agree. */
static void check_refusals(struct call call) {
    struct error error;
    for (int i = 0; i < call.op->operand_count; i++)
        call.operands[i].address = (uint64_t)(i + 1) << 32;
    struct call all = call;
    for (int i = 0; i < call.op->operand_count; i++) {
        if (!tensor_present(&call.operands[i]))
            continue;
        struct call one = call;
        one.operands[i].dtype = all.operands[i].dtype = KILN_Q8_0;
        ck_assert_msg(takes_blocks(call.op, call.op->operands[i].name) || !call_check(&one, &error),
                      "%s takes q8_0 as %s", call.op->name, call.op->operands[i].name);
    }
    ck_assert_msg(!call_check(&all, &error), "%s takes q8_0 throughout", call.op->name);
}

START_TEST(no_other_operand_of_a_probe_takes_blocks) {
    for (const struct family *const *family = FAMILIES; *family; family++) {
        for (int index = 0; index < (*family)->probe_count; index++) {
            struct call call;
            struct error error;
            ck_assert_msg((*family)->probe(index, &call, &error), "%s", error.message);
            if (op_find(call.op->name, &call.op, &error)) /* a tenant cannot name the others */
                check_refusals(call);
        }
    }
}
END_TEST

void add_block_tests(TCase *tests) {
    tcase_add_loop_test(tests, blocks_decode_as_in_ggml, 0, COUNT(KNOWN));
    tcase_add_loop_test(tests, calls_on_blocks_are_checked, 0, COUNT(CALLS));
    tcase_add_test(tests, no_other_operand_of_a_probe_takes_blocks);
}
