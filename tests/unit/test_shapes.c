/* Shape rules, and all else that call_check decides. */
#include <stdio.h>

#include "protocol/dtype.h"
#include "tests/unit/support.h"

#define AB "gemm a=f16[4,8] b=f16[8,2] "

static const char *const VALID[][2] = {
    {AB, "f16 [4, 2]"},
    {"gemm a=bf16[8,4] b=bf16[2,8] trans_a=t trans_b=c", "bf16 [4, 2]"},
    {"gemm a=f32[5,1,4,8] b=f16[3,8,2]", "f32 [5, 3, 4, 2]"},
    {"gemm a=f32[8] b=f32[3,8,2]", "f32 [3, 2]"},
    {"gemm a=f32[3,4,8] b=f32[8] trans_b=t", "f32 [3, 4]"},
    {"gemm a=f32[8] b=f32[8] bias=f16[]", "f32 []"},
    {"gemm a=f16[0,4,8] b=f16[1,8,2]", "f16 [0, 4, 2]"},
    {"gemm a=f16[4,0] b=f16[0,2]", "f16 [4, 2]"},
    {AB "out_dtype=f32", "f32 [4, 2]"},
    {AB "out=bf16[4,2]", "bf16 [4, 2]"},
    {AB "alpha=2+0j bias=f32[2] c=bf16[4,1] beta=1", "f16 [4, 2]"},
    {AB "split_k=3 skip_reduce=1", "f32 [3, 4, 2]"},
    {"gemm a=f16[5,4,8] b=f16[8,2] split_k=3 skip_reduce=1", "f32 [3, 5, 4, 2]"},
    {"gemm a=f16[8388608] b=f16[8388608] split_k=1", "f16 []"},
    {"gemm a=f16[2147418112]/[0] b=f16[2147418112]/[0] split_k=256", "f16 []"},
    {"gemm a=f16[2147418112]/[0] b=f16[2147418112]/[0]", "f16 []"},
    {AB "c=f16[4,2]@64 out=f16[4,2]@64 beta=1", "f16 [4, 2]"},
    {"gemm a=f16[1,8] b=f16[8,2] c=f16[2]@64 out=f16[1,2]/[99,1]@64 beta=1", "f16 [1, 2]"},
    {"gemm a=f16[4,8]/[10,1]@0 b=f16[8,2] out=f16[4,2]/[10,1]@16", "f16 [4, 2]"},
    {"gemm a=f16[4,4]@0 b=f16[4,4]@0", "f16 [4, 4]"},
    {"gemm a=f16[0,8]@0 b=f16[8,2]@0 out=f16[0,2]/[0,0]@0", "f16 [0, 2]"},
    {"linear x=bf16[2,3,8] w=bf16[5,8]! bias=bf16[5]", "bf16 [2, 3, 5]"},
    {"linear_general x=f32[8] w=bf16[8,5] trans_w=n", "f32 [5]"},
};

START_TEST(valid_calls_have_their_shape) {
    struct call call;
    struct tensor out;
    struct error error = {0};
    ck_assert_msg(checked_call(VALID[_i][0], &call, &error) && call_infer(&call, "out", &out, &error), "%s",
                  error.message);
    char text[256];
    snprintf(text, sizeof text, "%s %s", dtype_name(out.dtype), shape_text(&out).text);
    ck_assert_str_eq(text, VALID[_i][1]);
}
END_TEST

static const struct {
    const char *words;
    kiln_status status;
    const char *message;
} INVALID[] = {
    {"gemm a=f16[4,96] b=f16[64,32]", KILN_BAD_SHAPE,
     "gemm: a is [4, 96] but b is [64, 32]: inner sizes 96 and 64 differ"},
    {"linear x=f16[4,96] w=f16[96,32]", KILN_BAD_SHAPE,
     "linear: x is [4, 96] but w is [96, 32] transposed: inner sizes 96 and 32 differ"},
    {"gemm a=f16[2,4,8] b=f16[3,8,2]", KILN_BAD_SHAPE, "batch sizes 2 and 3 differ"},
    {"gemm a=f16[0,4,8] b=f16[3,8,2]", KILN_BAD_SHAPE, "batch sizes 0 and 3 differ"},
    {"gemm a=f16[] b=f16[1]", KILN_BAD_SHAPE, "a is a scalar"},
    {"linear x=f16[8] w=f16[2,5,8]", KILN_BAD_SHAPE, "w is [2, 5, 8] but must have two axes"},
    {"gemm a=f16[2000000000,0] b=f16[0,2000000000]", KILN_BAD_SHAPE,
     "out: shape [2000000000, 2000000000] has more than"},
    {AB "bias=f16[4]", KILN_BAD_SHAPE, "bias is [4], which does not broadcast to the result's [4, 2]"},
    {AB "c=f16[1,4,2]", KILN_BAD_SHAPE, "c is [1, 4, 2]"},
    {AB "out=f16[2,4]", KILN_BAD_SHAPE, "out is [2, 4] but the result is [4, 2]"},
    {AB "out=f16[4,2,1]", KILN_BAD_SHAPE, "out is [4, 2, 1]"},
    {"gemm a=f16[4,8]", KILN_BAD_OPERAND, "gemm: operand b is missing"},
    {AB "beta=0.5", KILN_BAD_OPERAND, "beta is 0.5 but operand c is missing"},
    {"gemm a=f16[4,8] b=bf16[8,2]", KILN_BAD_DTYPE, "a is f16 but b is bf16"},
    {"gemm a=f16[4,8] b=f32[8,2]", KILN_BAD_DTYPE, "a is f16 but b is f32"},
    {"gemm a=i32[4,8] b=i32[8,2]", KILN_BAD_DTYPE, "a is i32 but must be f16, bf16, f32, f64, c64 or c128"},
    {"gemm a=f32[4,8] b=f64[8,2]", KILN_BAD_DTYPE, "a is f32 but b is f64: f64, c64 and c128 mix with no"},
    {"gemm a=c64[4,8] b=c64[8,2] bias=f32[2]", KILN_BAD_DTYPE, "a is c64 but bias is f32"},
    {"gemm a=c64[4,8] b=c64[8,2] out_dtype=c128", KILN_BAD_DTYPE, "a is c64 but out_dtype is c128"},
    {"gemm a=c64[4,8] b=c64[8,2] act=relu", KILN_BAD_PARAMETER, "act=relu has no meaning for complex"},
    {"gemm a=c64[4,8] b=c64[8,2] beta=2j", KILN_BAD_OPERAND, "beta is 0+2j but operand c is missing"},
    {"gemm a=c64[4,8] b=c64[8,2] alpha=1e39j", KILN_BAD_PARAMETER,
     "imaginary part is 1e+39, which is beyond"},
    {"gemm a=f64[4,8] b=f64[8,2] alpha=1j", KILN_BAD_PARAMETER, "must be real, as a is f64"},
    {"gemm a=f64[4,8] b=f64[8,2] split_k=2", KILN_UNSUPPORTED, "are for f16, bf16 and f32, but a is f64"},
    {"gated_linear x=f64[4,8] w=f64[2,8]", KILN_BAD_DTYPE, "w is f64 but must be f16, bf16 or f32"},
    {"gemm a=f32[4,8] b=i4[8,2]", KILN_BAD_DTYPE, "b is i4"},
    {AB "bias=i32[2]", KILN_BAD_DTYPE, "bias is i32"},
    {AB "c=u8[2]", KILN_BAD_DTYPE, "c is u8"},
    {AB "out=i8[4,2]", KILN_BAD_DTYPE, "out is i8"},
    {AB "out_dtype=e4m3", KILN_BAD_DTYPE, "out_dtype is e4m3"},
    {AB "out=f16[4,2] out_dtype=f32", KILN_BAD_DTYPE, "out is f16 but out_dtype is f32"},
    {AB "alpha=1+2j", KILN_BAD_PARAMETER, "alpha is 1+2j but must be real, as a is f16"},
    {AB "beta=2j", KILN_BAD_PARAMETER, "beta is 0+2j"},
    {AB "alpha=1e39", KILN_BAD_PARAMETER, "alpha is 1e+39, which is beyond the range of f32"},
    {AB "skip_reduce=1", KILN_BAD_PARAMETER, "needs an explicit split_k"},
    {AB "skip_reduce=1 split_k=2 bias=f16[2]", KILN_BAD_PARAMETER, "cannot take a bias"},
    {AB "skip_reduce=1 split_k=2 act=relu", KILN_BAD_PARAMETER, "cannot take act=relu"},
    {AB "skip_reduce=1 split_k=2 beta=1 c=f16[2]", KILN_BAD_PARAMETER, "needs beta=0"},
    {AB "skip_reduce=1 split_k=2 out_dtype=f16", KILN_BAD_DTYPE, "f32 partial sums, not f16"},
    {"gemm a=f16[1,1,1,1,1,1,4,8] b=f16[8,2] skip_reduce=1 split_k=2", KILN_BAD_SHAPE, "past the limit of 8"},
    {"gemm a=f16[8388609] b=f16[8388609] split_k=1", KILN_LIMIT_EXCEEDED,
     "split_k is 1, but K is 8388609 and one part sums at most 8388608: use 2 or more, or 0"},
    {"gemm a=f16[2147418112]/[0] b=f16[2147418112]/[0] split_k=255 skip_reduce=1", KILN_LIMIT_EXCEEDED,
     "use 256"},
    {AB "out=f16[4,2]!", KILN_READ_ONLY, "out is in a weights buffer"},
    {AB "out=f16[4,2]/[1,1]", KILN_OVERLAP, "out overlaps itself: it is [4, 2] with strides [1, 1]"},
    {AB "out=f16[4,2]/[0,1]", KILN_OVERLAP, "out overlaps itself"},
    {"gemm a=f16[4,4]@0 b=f16[4,4] out=f16[4,4]@0", KILN_OVERLAP, "overlaps a"},
    {"gemm a=f16[4,8] b=f16[8,2]@0 out=f16[4,2]@30", KILN_OVERLAP,
     "b ([8, 2], strides [2, 1]), which starts -30 bytes"},
    {AB "bias=f16[4,2]@64 out=f16[4,2]@64", KILN_OVERLAP, "overlaps bias"},
    {AB "c=f16[4,2]@66 out=f16[4,2]@64 beta=1", KILN_OVERLAP, "they may only be the very same view"},
    {AB "c=f16[4,2]/[1,4]@64 out=f16[4,2]@64 beta=1", KILN_OVERLAP, "overlaps c"},
    {AB "c=f16[2]@64 out=f16[4,2]@64 beta=1", KILN_OVERLAP, "overlaps c"},
    {AB "c=f32[4,2]@64 out=f16[4,2]@64 beta=1", KILN_OVERLAP, "overlaps c"},
};

START_TEST(invalid_calls_are_refused_with_their_numbers) {
    struct call call;
    struct error error;
    assert_error(checked_call(INVALID[_i].words, &call, &error), &error, INVALID[_i].status,
                 INVALID[_i].message);
}
END_TEST

START_TEST(an_output_is_needed_to_run_but_not_to_infer) {
    struct call call;
    struct tensor out;
    struct error error;
    ck_assert(parse_call(AB, &call, &error) && call_infer(&call, "out", &out, &error));
    ck_assert_str_eq(strides_text(&out).text, "[2, 1]");
    assert_error(call_check(&call, &error), &error, KILN_BAD_OPERAND, "gemm: operand out is missing");
    assert_error(call_infer(&call, "a", &out, &error), &error, KILN_BAD_OPERAND, "the outputs are out");
}
END_TEST

START_TEST(cost_counts_flops_and_bytes) {
    struct call call;
    struct error error;
    ck_assert(checked_call("gemm a=f16[3,4,8] b=f16[8,2] bias=f32[2] c=f32[2]", &call, &error));
    struct op_cost cost = call.op->cost(&call);
    ck_assert_double_eq(cost.flops, 2 * 3 * 4 * 2 * 8);
    ck_assert_double_eq(cost.bytes, 192 + 32 + 8 + 48);
}
END_TEST

void add_shape_tests(TCase *tests) {
    tcase_add_loop_test(tests, valid_calls_have_their_shape, 0, COUNT(VALID));
    tcase_add_loop_test(tests, invalid_calls_are_refused_with_their_numbers, 0, COUNT(INVALID));
    tcase_add_test(tests, an_output_is_needed_to_run_but_not_to_infer);
    tcase_add_test(tests, cost_counts_flops_and_bytes);
}
