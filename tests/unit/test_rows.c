/* The descriptions of the ops along one axis. */
#include "kernels/ops/reference.h"
#include "tests/unit/support.h"

static const struct {
    const char *call, *counted[4];
    bool merges;
} MERGES[] = {
    {"rms_norm x=bf16[4,4] weight=bf16[4]", {"x", "out"}, true},
    {"rms_norm x=bf16[4,4] weight=bf16[4]", {"x", "out", "weight"}, false},
    {"layer_norm x=f32[4,2,8] residual=f32[4,2,8] sum=f32[4,2,8]", {"x", "out", "residual", "sum"}, true},
    {"layer_norm x=f32[4,8] residual=f32[4,8]", {"x", "out"}, false},
    {"rms_norm x=f32[4]", {"x", "out"}, false},
    {"softmax x=f32[4,3,2] dim=1", {"x", "out"}, true},
    {"softmax x=f32[4,3] dim=-2", {"x", "out"}, false},
    {"sum x=f32[4,4] dim=0", {"x", "out"}, false},
    {"argmax x=f16[4,9]", {"x", "out"}, true},
    {"sample logits=f32[4,9] seeds=i64[4] top_p=f32[4]", {"logits", "out", "seeds", "top_p"}, true},
    {"sample logits=f32[4,9] seeds=i64[4] top_p=f32[4]", {"logits", "out", "seeds"}, false},
};

START_TEST(only_independent_rows_merge) {
    struct call call;
    struct error error;
    ck_assert_msg(checked_call(MERGES[_i].call, &call, &error), "%s", error.message);
    uint32_t operands = 0;
    for (int i = 0; i < COUNT(MERGES[_i].counted) && MERGES[_i].counted[i]; i++)
        operands |= 1U << op_operand_index(call.op, MERGES[_i].counted[i]);
    ck_assert_int_eq(call.op->by_rows(&call, operands), MERGES[_i].merges);
}
END_TEST

static const struct {
    const char *call;
    kiln_status status;
    const char *message;
} REFUSALS[] = {
    {"sample logits=f16[1,16777217] seeds=i64[1]", KILN_LIMIT_EXCEEDED, "from 1 to 16777216 elements"},
    {"top_k x=f16[16777217] k=1 values=f16[1]", KILN_LIMIT_EXCEEDED, "from 1 to 16777216 elements"},
    {"top_k x=f16[9000] k=2049 values=f16[2049]", KILN_BAD_PARAMETER, "2048"},
    {"rms_norm x=f32[]", KILN_BAD_SHAPE, "at least one axis"},
    {"rms_norm x=f32[2,8] eps=-1", KILN_BAD_PARAMETER, "eps"},
    {"rms_norm x=f32[2,8] sum=i32[2,8]", KILN_BAD_DTYPE, "sum is i32"},
    {"rms_norm x=f32[8] weight=f32[8]@4096 out=f32[8]@4096", KILN_OVERLAP, "overlaps weight"},
    {"rms_norm x=f32[8]@4096 sum=f32[8]@4096 out=f32[8]@4096", KILN_OVERLAP, "overlaps sum"},
    {"argmax x=f32[2,8] out=f32[2]", KILN_BAD_DTYPE, "out is f32"},
};

START_TEST(bad_calls_are_refused) {
    struct call call;
    struct error error;
    assert_error(checked_call(REFUSALS[_i].call, &call, &error), &error, REFUSALS[_i].status,
                 REFUSALS[_i].message);
}
END_TEST

static const char *const FLOAT_CALLS[] = {"rms_norm x=f32[2,2000]", "layer_norm x=f32[2,2000]",
                                          "softmax x=f32[2,2000]",  "log_softmax x=f32[2,2000]",
                                          "sum x=f32[40,100]",      "mean x=f32[40,100]"};

START_TEST(the_tolerance_refuses_an_error_of_a_ten_thousandth) {
    static float x[4000], out[4000];
    struct call call;
    struct error error;
    ck_assert(checked_call(FLOAT_CALLS[_i], &call, &error));
    int index = op_operand_index(call.op, "out");
    call.operands[0].address = (uintptr_t)x;
    call.operands[index].address = (uintptr_t)out;
    host_fill_random(&call.operands[0], &(uint64_t){1});
    struct expected expected[OP_MAX_OPERANDS] = {0};
    ck_assert(call.op->reference(&call, expected, &error));
    for (int is_off = 0; is_off <= 1; is_off++) {
        for (int64_t i = 0; i < tensor_elements(&call.operands[index]); i++)
            out[i] = (float)(expected[index].values[i] * (1 + is_off * 1e-4));
        ck_assert_int_eq(expected_compare(&expected[index], &call.operands[index], &error), !is_off);
    }
    expected_free(&expected[index]);
}
END_TEST

void add_rows_tests(TCase *tests) {
    tcase_add_loop_test(tests, only_independent_rows_merge, 0, COUNT(MERGES));
    tcase_add_loop_test(tests, bad_calls_are_refused, 0, COUNT(REFUSALS));
    tcase_add_loop_test(tests, the_tolerance_refuses_an_error_of_a_ten_thousandth, 0, COUNT(FLOAT_CALLS));
}
