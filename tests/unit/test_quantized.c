/* The quantized ops' checks and lowering. The kernel harness shows that they give the right values. */
#include <stdio.h>

#include "kernels/ops/convert_problem.h"
#include "kernels/ops/family.h"
#include "kernels/ops/routing_problem.h"
#include "protocol/dtype.h"
#include "tests/unit/support.h"

#define MOE "moe x=bf16[4,32] router_logits=f32[4,8] "
#define EXPERTS "w_gate_up=bf16[8,32,32] w_down=bf16[8,32,16] "
#define GROUPED "grouped_gemm a=f16[9,8] b=f16[3,4,8] "

static const struct refusal {
    const char *words;
    kiln_status status;
    const char *message;
} REFUSALS[] = {
    {"gemm_quant a=f16[] b=i8[4,8]", KILN_BAD_SHAPE, "a is a scalar"},
    {"gemm_quant a=f16[2,8] b=i8[1,4,8]", KILN_BAD_SHAPE, "b is [1, 4, 8] but must be [N, K]"},
    {"gemm_quant a=f16[2,8] b=i4[4,6]", KILN_BAD_SHAPE, "inner sizes 8 and 6 differ"},
    {"gemm_quant a=f16[2,8] b=bf16[4,8]", KILN_BAD_DTYPE, "a is f16 but b is bf16"},
    {"gemm_quant a=f16[2,8] b=e8m0[4,8]", KILN_BAD_DTYPE, "b is e8m0 but must be f16, bf16, f32, i8"},
    {"gemm_quant a=f16[2,160] b=u4[4,160] b_scale=f16[4,1] b_block=1,128", KILN_BAD_SHAPE,
     "b_scale is [4, 1] but must be [4, 2], since b is [4, 160] and b_block is 1,128"},
    {"gemm_quant a=f16[2,8] b=i8[4,8] b_scale=f32[4] b_block=1,0", KILN_BAD_SHAPE,
     "b_scale is [4] but must be [4, 1]"},
    {"gemm_quant a=f16[2,8] b=i8[4,8] b_scale=f32[4,1]", KILN_BAD_SHAPE, "b_block is 0,0"},
    {"gemm_quant a=f16[2,8] b=i8[4,8] b_scale=f32[0,1]", KILN_BAD_SHAPE, "b_scale is [0, 1]"},
    {"gemm_quant a=i8[3,2,8] b=i8[4,8] a_zero=u8[2,1,1]", KILN_BAD_SHAPE,
     "a_zero is [2, 1, 1] but must be [3, 1, 1]"},
    {"gemm_quant a=f16[2,8] b=i8[4,8] b_scale=f64[1,1]", KILN_BAD_DTYPE, "b_scale is f64 but must be"},
    {"gemm_quant a=f16[2,8] b=i8[4,8] b_zero=c64[1,1]", KILN_BAD_DTYPE, "b_zero is c64 but must be"},
    {"gemm_quant a=f16[2,8] b=i8[4,8] b_block=-1,0", KILN_BAD_PARAMETER, "b_block"},
    {"gemm_quant a=f16[2,8] b=i8[4,8] bias=f16[3]", KILN_BAD_SHAPE, "does not broadcast"},
    {"gemm_quant a=i8[2,8] b=i8[4,8] act=relu out_dtype=i32", KILN_BAD_DTYPE,
     "out_dtype is i32 but must be f16, bf16 or f32"},
    {"gemm_quant a=f16[2,8] b=i8[4,8] out=f16[2,4] out_dtype=f32", KILN_BAD_DTYPE,
     "out is f16 but out_dtype is f32"},
    {"gemm_quant a=f16[1048577] b=i8[1,1048577]", KILN_LIMIT_EXCEEDED,
     "the limit on its inner size is 1048576"},
    {"gemm_quant a=f16[65536,65536,0] b=i8[1,0]", KILN_LIMIT_EXCEEDED, "the limit on its rows"},
    {GROUPED "offsets=i32[3]", KILN_BAD_SHAPE, "offsets is [3] but must be [4]"},
    {GROUPED "offsets=f32[4]", KILN_BAD_DTYPE, "offsets is f32 but must be i32 or i64"},
    {GROUPED "offsets=i32[4] sizes=i32[3,3]", KILN_BAD_SHAPE, "sizes is [3, 3] but must be [3, 2]"},
    {"grouped_gemm a=f16[9,8] b=f16[0,4,8] offsets=i32[1]", KILN_BAD_SHAPE, "no group for the 9 rows"},
    {"grouped_gemm a=f16[9,8] b=f16[65537,4,8] offsets=i32[65538]", KILN_LIMIT_EXCEEDED,
     "the limit is 65536 groups"},
    {MOE EXPERTS, KILN_BAD_PARAMETER, "top_k is missing"},
    {MOE EXPERTS "top_k=9", KILN_BAD_PARAMETER, "top_k is 9, but there are only 8 experts"},
    {MOE EXPERTS "top_k=33", KILN_BAD_PARAMETER, "32"},
    {MOE EXPERTS "top_k=2 w_down_scale=f32[8,32,2] w_down_block=1,0", KILN_BAD_SHAPE,
     "w_down_scale is [8, 32, 2] but must be [8, 32, 1]"},
    {MOE "w_gate_up=bf16[8,31,32] w_down=bf16[8,32,15] top_k=2", KILN_BAD_SHAPE, "do not halve"},
    {MOE "w_gate_up=bf16[8,32,32] w_down=bf16[8,16,32] top_k=2", KILN_BAD_SHAPE,
     "w_down is [8, 16, 32] but must be [8, 32, 16]"},
    {MOE "w_gate_up=bf16[7,32,32] w_down=bf16[7,32,16] top_k=2", KILN_BAD_SHAPE,
     "router_logits is [4, 8] but must be [4, 7]"},
    {MOE "w_gate_up=bf16[513,32,32] w_down=bf16[513,32,16] top_k=2", KILN_LIMIT_EXCEEDED,
     "the limit is 512 experts"},
    {"moe x=bf16[1048577,32] router_logits=f32[1048577,8] " EXPERTS "top_k=1", KILN_LIMIT_EXCEEDED,
     "1048576 tokens"},
    {"quantize x=f32[2,8]", KILN_BAD_PARAMETER, "dtype is missing"},
    {"quantize x=f32[2,8] dtype=f16", KILN_BAD_DTYPE, "dtype is f16 but must be i8, u8, e4m3"},
    {"quantize x=f32[2,8] q=e4m3[2,8] scale=f32[1,1] zero=u8[1,1]", KILN_BAD_DTYPE,
     "zero needs integer codes"},
    {"quantize x=f32[2,8] q=u4[2,8] scale=e8m0[1,1] zero=u8[1,1]", KILN_BAD_DTYPE, "scale_dtype is e8m0"},
    {"quantize x=f32[2,8] q=i4[2,8] scale=f32[1,1] zero=u8[1,1]", KILN_BAD_DTYPE,
     "zero is u8 but must be f16, bf16, f32 or i8"},
    {"quantize x=f32[2,8] q=i8[2,8] scale=f32[2,1] block=1,4", KILN_BAD_SHAPE,
     "scale is [2, 1] but the result is [2, 2]"},
    {"quantize x=f32[2,8] q=i8[2,8] scale=f32[1,1] dtype=u8", KILN_BAD_DTYPE, "q is i8 but the result is u8"},
    {"dequantize q=u4[2,8] scale=f32[2,2]", KILN_BAD_SHAPE,
     "scale is [2, 2] but must be [1, 1], since q is [2, 8] and block is 0,0"},
};

static bool checked(const char *words, struct call *call, struct error *error) {
    if (!parse_call(words, call, error))
        return false;
    return call->op == &quantize_op ? call_check(call, error) : checked_call(words, call, error);
}

START_TEST(bad_calls_name_their_cause) {
    struct call call;
    struct error error;
    assert_error(checked(REFUSALS[_i].words, &call, &error), &error, REFUSALS[_i].status,
                 REFUSALS[_i].message);
}
END_TEST

struct narrator {
    struct planner planner;
    FILE *stream;
};

static bool narrate(struct planner *planner, const struct family *family, const void *problem,
                    struct error *error) {
    (void)error;
    FILE *stream = ((struct narrator *)planner)->stream;
    int64_t keys[FAMILY_MAX_KEYS];
    family->key_values(problem, keys);
    if (family == &quant_gemm_family) {
        const struct quant_gemm_problem *product = problem;
        fprintf(stream, "%s*%s>%s %dx%dx%d a/%d,%d spans %d; ", family->keys[0].choices[keys[0]],
                family->keys[1].choices[keys[1]], dtype_name(product->out.dtype), product->m, product->n,
                product->k, product->a.block_rows, product->a.block_k, product->most_spans);
    } else if (family == &convert_family) {
        const struct convert_problem *convert = problem;
        fprintf(stream, "%s %dx%dx%d; ", family->keys[0].choices[keys[0]], (int)convert->batch, convert->rows,
                convert->columns);
    } else {
        fprintf(stream, "%s; ", family->keys[0].choices ? family->keys[0].choices[keys[0]] : family->name);
    }
    return true;
}

static const char *const STEPS[][2] = {
    {"gemm_quant a=bf16[3,4,64] b=u4[5,64]", "bf16*u4>bf16 12x5x64 a/12,64 spans 0; "},
    {"gemm_quant a=i8[64] b=i8[5,64]", "i8*i8>i32 1x5x64 a/1,64 spans 0; "},
    {"gemm_quant a=f32[4,64] b=u4[5,64]", "dequantize 1x4x64; bf16*u4>f32 4x5x64 a/4,64 spans 0; "},
    {"gemm_quant a=f32[4,64] b=f16[5,64]", "dequantize 1x4x64; f16*f16>f32 4x5x64 a/4,64 spans 0; "},
    {"gemm_quant a=e4m3[4,24] b=e4m3[5,24]", "copy 1x4x24; e4m3*e4m3>bf16 4x5x24 a/4,24 spans 0; "},
    {"gemm_quant a=e4m3[3,4,64] a_scale=f32[3,2,2] a_block=2,32 b=e4m3[5,64]",
     "e4m3*e4m3>bf16 12x5x64 a/2,32 spans 0; "},
    {"gemm_quant a=e4m3[3,5,64] a_scale=f32[] b=e4m3[5,64]", "e4m3*e4m3>bf16 15x5x64 a/15,64 spans 0; "},
    {"gemm_quant a=e4m3[3,5,64] a_scale=f32[3,3,2] a_block=2,32 b=e4m3[5,64]",
     "dequantize 3x5x2; e4m3*e4m3>bf16 15x5x64 a/1,32 spans 0; "},
    {"gemm_quant a=f16[3,4,8] b=i8[5,8] out=f16[3,4,5]/[5,15,1]",
     "f16*i8>f16 12x5x8 a/12,8 spans 0; copy 3x4x5; "},
    {"gemm_quant a=f16[0,8] b=i8[5,8]", ""},
    {"grouped_gemm a=f16[258,8] b=f16[2,4,8] offsets=i64[3]", "bound; f16*f16>f16 258x4x8 a/258,8 spans 4; "},
    {"grouped_gemm a=f16[0,8] b=f16[2,4,8] offsets=i64[3]", "bound; "},
    {MOE EXPERTS "top_k=3",
     "choose; bf16*bf16>bf16 12x16x32 a/4,32 spans 8; bf16*bf16>f32 12x32x16 a/12,16 spans 8; sum; "},
    {"expert_gemm a=f32[1,1,8] b=f16[5,4,8] ids=i32[1,3]", "spread; f16*f16>f32 3x4x8 a/3,8 spans 3; "},
    {"expert_gemm a=f16[2,3,8] b=f16[2,4,8] ids=i32[2,3]",
     "choose; spread; f16*f16>f16 6x4x8 a/6,8 spans 4; elementwise; "},
    {"dequantize q=i8[2,3,4,8] scale=f32[2,3,1,1]", "dequantize 1x24x8; "},
    {"quantize x=f32[2,3,5,8] q=i8[2,3,5,8] scale=f32[2,3,3,1] block=2,0", "quantize 6x5x8; "},
};

START_TEST(calls_take_no_needless_step) {
    char text[256] = "";
    struct plan plan = {0};
    struct narrator narrator = {{.solve = narrate, .plan = &plan}, fmemopen(text, sizeof text, "w")};
    struct call call;
    struct error error = {0};
    bool ok = checked(STEPS[_i][0], &call, &error) && call.op->lower(&call, &narrator.planner, &error);
    fclose(narrator.stream);
    ck_assert_msg(ok, "%s: %s", STEPS[_i][0], error.message);
    ck_assert_str_eq(text, STEPS[_i][1]);
}
END_TEST

void add_quantized_tests(TCase *tests) {
    tcase_add_loop_test(tests, bad_calls_name_their_cause, 0, COUNT(REFUSALS));
    tcase_add_loop_test(tests, calls_take_no_needless_step, 0, COUNT(STEPS));
}
