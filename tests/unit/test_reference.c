/* The reference against values worked out on paper, and its bounds against right and wrong arithmetic. */
#include <math.h>
#include <stdlib.h>

#include "kernels/ops/reference.h"
#include "tests/unit/support.h"

static struct call call;
static struct expected expected[OP_MAX_OPERANDS];

static struct tensor *operand(const char *name) {
    return &call.operands[op_operand_index(call.op, name)];
}

/* Gives each dense operand memory, with zeros in `out` and the values 1, 2, 3... in the others. */
static void start(const char *words) {
    struct error error = {0};
    ck_assert_msg(checked_call(words, &call, &error), "%s", error.message);
    for (struct tensor *tensor = call.operands; tensor < call.operands + call.op->operand_count; tensor++) {
        if (!tensor_present(tensor))
            continue;
        tensor->address = (uintptr_t)calloc((size_t)tensor_elements(tensor), sizeof(float));
        for (int64_t i = 0; tensor != operand("out") && i < tensor_elements(tensor); i++)
            host_store(tensor, i, (float)i + 1);
    }
}

static const struct expected *work_out(void) {
    struct error error;
    ck_assert(call.op->reference(&call, expected, &error));
    return &expected[op_operand_index(call.op, "out")];
}

static void finish(void) {
    for (int i = 0; i < OP_MAX_OPERANDS; i++) {
        free((void *)(uintptr_t)call.operands[i].address);
        expected_free(&expected[i]);
    }
}

static const struct {
    const char *words;
    double right[4];
} KNOWN[] = {
    {"gemm a=f32[2,2] b=f32[2,2]", {7, 10, 15, 22}},
    {"gemm a=f16[2,2] b=f16[2,2] trans_a=t", {10, 14, 14, 20}},
    {"linear x=bf16[2,2] w=bf16[2,2] bias=f32[2]", {6, 13, 12, 27}},
    {"gemm a=f32[2,2] b=f32[2,2] alpha=2 beta=-10 c=f16[2,1]", {4, 10, 10, 24}},
    {"gemm a=f32[2,1,1,2] b=f32[2,2,1]", {5, 11, 11, 25}},
    {"gemm a=f32[2] b=f32[2,2,2]", {7, 10, 19, 22}},
    {"gemm a=f32[1,66] b=f32[66,1] split_k=4 skip_reduce=1 alpha=2",
     {2 * 89440, 2 * (65 * 65 + 66 * 66), 0, 0}},
    /* These four give -2, -1, 0 and 1 to the activation. */
    {"gemm a=f32[1] b=f32[1,4] c=f32[] beta=-3 act=relu", {0, 0, 0, 1}},
    {"gemm a=f32[1] b=f32[1,4] c=f32[] beta=-3 act=gelu", {-0.04550026, -0.15865525, 0, 0.84134475}},
    {"gemm a=f32[1] b=f32[1,4] c=f32[] beta=-3 act=gelu_tanh", {-0.04540231, -0.15880801, 0, 0.84119199}},
    {"gemm a=f32[1] b=f32[1,4] c=f32[] beta=-3 act=silu", {-0.23840584, -0.26894142, 0, 0.73105858}},
};

START_TEST(the_reference_gives_known_values) {
    start(KNOWN[_i].words);
    const struct expected *out = work_out();
    for (int i = 0; i < 4; i++)
        ck_assert_double_eq_tol(out->values[i], KNOWN[_i].right[i], 1e-8);
    finish();
}
END_TEST

START_TEST(f32_activations_are_rounded_first) {
    start("gemm a=f32[1] b=bf16[1]");
    host_store(operand("a"), 0, 259);
    ck_assert_double_eq(work_out()->values[0], 260);
    finish();
}
END_TEST

/* Sums the first `length` terms of each dot product in blocks of 8, chopping each running sum to f32. */
static bool truncated_sums_pass(const struct expected *out, int64_t length) {
    const struct tensor *x = operand("x"), *w = operand("w");
    for (int64_t column = 0; column < w->shape[0]; column++) {
        double sum = 0;
        for (int64_t k = 0; k < length; k++) {
            sum += (double)host_load(x, k) * host_load(w, column * w->shape[1] + k);
            if (k % 8 == 7)
                sum = fabsf((float)sum) > fabs(sum) ? nextafterf((float)sum, 0) : (float)sum;
        }
        host_store(operand("out"), column, (float)sum);
    }
    struct error error;
    return expected_compare(out, operand("out"), &error);
}

static const char *const LONG_SUMS[] = {
    "linear x=f16[8] w=f16[64,8]",
    "linear x=bf16[4096] w=bf16[64,4096]",
    "linear x=f32[4096] w=f32[64,4096]",
    "linear x=f16[8192] w=f16[64,8192] out_dtype=f32",
};

START_TEST(bounds_allow_truncation_but_no_missing_term) {
    start(LONG_SUMS[_i]);
    uint64_t state = 1;
    host_fill_random(operand("x"), &state);
    host_fill_random(operand("w"), &state);
    int64_t k = operand("x")->shape[0];
    host_store(operand("x"), k - 1, 1);
    const struct expected *out = work_out();
    ck_assert(!truncated_sums_pass(out, 0));
    ck_assert(!truncated_sums_pass(out, k - 1));
    ck_assert(truncated_sums_pass(out, k));
    finish();
}
END_TEST

START_TEST(nan_and_infinity_must_match) {
    static const struct {
        double value;
        float actual;
        bool right;
    } CASES[] = {
        {NAN, NAN, true},           {NAN, 0, false},          {1, NAN, false},
        {INFINITY, INFINITY, true}, {INFINITY, 65504, false}, {INFINITY, -INFINITY, false},
        {70000, INFINITY, true},    {60000, INFINITY, false}, {INFINITY, NAN, false},
    };
    start("gemm a=f16[1] b=f16[1]");
    const struct expected *out = work_out();
    for (int i = 0; i < COUNT(CASES); i++) {
        struct error error;
        out->values[0] = CASES[i].value;
        host_store(operand("out"), 0, CASES[i].actual);
        ck_assert_msg(expected_compare(out, operand("out"), &error) == CASES[i].right, "case %d", i);
    }
    finish();
}
END_TEST

void add_reference_tests(TCase *tests) {
    tcase_add_loop_test(tests, the_reference_gives_known_values, 0, COUNT(KNOWN));
    tcase_add_test(tests, f32_activations_are_rounded_first);
    tcase_add_loop_test(tests, bounds_allow_truncation_but_no_missing_term, 0, COUNT(LONG_SUMS));
    tcase_add_test(tests, nan_and_infinity_must_match);
}
