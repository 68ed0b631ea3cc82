#include <math.h>
#include <string.h>

#include "kernels/ops/param.h"
#include "tests/unit/support.h"

static const struct param_value *value_of(const struct call *call, const char *name) {
    int index = 0;
    while (strcmp(call->op->params[index].name, name) != 0)
        index++;
    return &call->params[index];
}

static const struct {
    const char *name, *text;
    struct param_value right;
} TEXTS[] = {
    {"alpha", "-0.5", {.real = -0.5}},
    {"alpha", "1e-3", {.real = 1e-3}},
    {"alpha", "1+2j", {.real = 1, .imaginary = 2}},
    {"alpha", "(1e+1-2.5e-1j)", {.real = 10, .imaginary = -0.25}},
    {"beta", "-3J", {.imaginary = -3}},
    {"split_k", "010", {.integer = 10}},
    {"skip_reduce", "True", {.integer = 1}},
    {"act", "GELU_tanh", {.integer = ACT_GELU_TANH}},
    {"trans_a", "T", {.integer = 1}},
    {"out_dtype", "BF16", {.integer = KILN_BF16}},
};

START_TEST(text_serves_for_every_parameter) {
    struct call call;
    struct error error;
    ck_assert(call_init(&call, "batched_gemm", &error) &&
              call_set_text(&call, TEXTS[_i].name, TEXTS[_i].text, &error));
    const struct param_value *value = value_of(&call, TEXTS[_i].name), *right = &TEXTS[_i].right;
    ck_assert(value->given && value->integer == right->integer && value->real == right->real &&
              value->imaginary == right->imaginary);
}
END_TEST

START_TEST(typed_values_and_defaults) {
    const kiln_param params[] = {
        {"beta", KILN_VALUE_INT, .value.integer = 2},
        {"split_k", KILN_VALUE_REAL, .value.real = 4},
        {"out_dtype", KILN_VALUE_INT, .value.integer = KILN_F32},
        {"variant", KILN_VALUE_TEXT, .value.text = "fast"},
        {"launch.stages", KILN_VALUE_INT, .value.integer = -3},
    };
    struct call call;
    struct error error;
    ck_assert(call_init(&call, "gemm", &error));
    for (int i = 0; i < COUNT(params); i++)
        ck_assert(call_set_param(&call, &params[i], &error));
    ck_assert(value_of(&call, "alpha")->real == 1 && !value_of(&call, "alpha")->given);
    ck_assert(value_of(&call, "beta")->real == 2);
    ck_assert_int_eq(value_of(&call, "split_k")->integer, 4);
    ck_assert_int_eq(value_of(&call, "out_dtype")->integer, KILN_F32);
    ck_assert_str_eq(call.variant, "fast");
    ck_assert(call.knob_count == 1 && call.knobs[0].value == -3);
    ck_assert_str_eq(call.knobs[0].name, "stages");
}
END_TEST

static const struct {
    const char *words;
    kiln_status status;
    const char *message;
} BAD_WORDS[] = {
    {"gem", KILN_UNKNOWN_OP, "unknown op \"gem\"; try gemm; `kiln ops` lists them all"},
    {"RMSNorm", KILN_UNKNOWN_OP, "; try rms_norm;"},
    {"sotfmax", KILN_UNKNOWN_OP, "; try softmax;"},
    {"norm", KILN_UNKNOWN_OP, "; try rms_norm, layer_norm;"},
    {"clip", KILN_UNKNOWN_OP, "; try clamp;"},
    {"conv2d", KILN_UNKNOWN_OP, "unknown op \"conv2d\"; `kiln ops` lists them all"},
    {"gemm x=f16[1]", KILN_BAD_OPERAND, "gemm: unknown operand \"x\"; the operands are a, b, bias, c, out"},
    {"gemm a=f16[1] a=f16[1]", KILN_BAD_OPERAND, "gemm: operand a is given twice"},
    {"linear alpha=1", KILN_BAD_PARAMETER,
     "linear: unknown parameter \"alpha\"; the parameters are act, trans_w, out_dtype, variant, launch.NAME"},
    {"gemm \x1b=1", KILN_BAD_PARAMETER, "unknown parameter \"\\x1b\""},
    {"gemm act=relu act=relu", KILN_BAD_PARAMETER, "gemm: parameter act is given twice"},
    {"gemm variant=x variant=x", KILN_BAD_PARAMETER, "parameter variant is given twice"},
    {"gemm launch.x=1 launch.x=1", KILN_BAD_PARAMETER, "parameter launch.x is given twice"},
    {"gemm act=tanh", KILN_BAD_PARAMETER,
     "act is \"tanh\" but must be one of none, relu, gelu, gelu_tanh, silu, silu_exp2"},
    {"gemm alpha=nan", KILN_BAD_PARAMETER, "alpha is \"nan\" but must be a finite number"},
    {"gemm alpha=1e999", KILN_BAD_PARAMETER, "finite"},
    {"gemm alpha=1+infj", KILN_BAD_PARAMETER, "finite"},
    {"gemm alpha=", KILN_BAD_PARAMETER, "alpha is \"\""},
    {"gemm alpha=0,5", KILN_BAD_PARAMETER, "alpha is \"0,5\""},
    {"gemm alpha=1+2", KILN_BAD_PARAMETER, "alpha is \"1+2\""},
    {"gemm alpha=1+", KILN_BAD_PARAMETER, "alpha is \"1+\""},
    {"gemm alpha=(1", KILN_BAD_PARAMETER, "alpha is \"(1\""},
    {"gemm split_k=257", KILN_BAD_PARAMETER, "split_k is \"257\" but must be an integer from 0 to 256"},
    {"gemm split_k=-1", KILN_BAD_PARAMETER, "from 0 to 256"},
    {"gemm split_k=1.5", KILN_BAD_PARAMETER, "from 0 to 256"},
    {"gemm split_k=true", KILN_BAD_PARAMETER, "from 0 to 256"},
    {"gemm split_k=18446744073709551617", KILN_BAD_PARAMETER, "from 0 to 256"},
    {"gemm out_dtype=half", KILN_BAD_DTYPE, "out_dtype is \"half\" but must be a dtype"},
    {"gemm variant=", KILN_BAD_PARAMETER, "the name of a variant"},
    {"gemm variant=a23456789b23456789c23456789d23456789e23456789f23", KILN_BAD_PARAMETER,
     "the name of a variant"},
    {"gemm launch.=1", KILN_BAD_PARAMETER, "a name of 1 to 47 characters"},
    {"gemm launch.x=4294967297", KILN_BAD_PARAMETER, "launch.x is \"4294967297\""},
    {"gemm launch.a=1 launch.b=1 launch.c=1 launch.d=1 launch.e=1 launch.f=1 launch.g=1 launch.h=1 "
     "launch.i=1",
     KILN_BAD_PARAMETER, "launch.i is over the limit of 8"},
};

START_TEST(bad_names_and_text_are_refused) {
    struct call call;
    struct error error;
    assert_error(parse_call(BAD_WORDS[_i].words, &call, &error), &error, BAD_WORDS[_i].status,
                 BAD_WORDS[_i].message);
}
END_TEST

static const struct {
    kiln_param param;
    const char *message;
} BAD_VALUES[] = {
    {{"alpha", KILN_VALUE_REAL, .value.real = INFINITY}, "alpha is inf"},
    {{"alpha", KILN_VALUE_INTS, .count = 2}, "alpha is a list of 2"},
    {{"alpha", 77, .count = 0}, "alpha is of unknown type 77"},
    {{"alpha", KILN_VALUE_TEXT, .value.text = NULL}, "alpha is \"\""},
    {{"split_k", KILN_VALUE_REAL, .value.real = 1e300}, "split_k is 1e+300"},
    {{"split_k", KILN_VALUE_REAL, .value.real = NAN}, "split_k is nan"},
    {{"act", KILN_VALUE_INT, .value.integer = 1}, "act is 1 but must be one of"},
    {{"variant", KILN_VALUE_INT, .value.integer = 1}, "variant is 1"},
    {{NULL, KILN_VALUE_INT, .value.integer = 1}, "unknown parameter"},
};

START_TEST(bad_values_are_refused) {
    struct call call;
    struct error error;
    ck_assert(call_init(&call, "gemm", &error));
    assert_error(call_set_param(&call, &BAD_VALUES[_i].param, &error), &error, KILN_BAD_PARAMETER,
                 BAD_VALUES[_i].message);
}
END_TEST

static const struct param_spec REAL = {"x", .type = PARAM_REAL, .least = -1, .most = 8};
static const struct param_spec PAIR = {"x", .type = PARAM_PAIR, .max = 128};

static bool reads_text(const struct param_spec *spec, const char *text, struct param_value *value,
                       struct error *error) {
    return param_read(spec, &(kiln_param){"x", KILN_VALUE_TEXT, .value.text = text}, value, error);
}

START_TEST(a_real_is_finite_and_in_its_range) {
    static const char *const BAD[] = {"", "nan", "inf", "8.001", "-2", "1+2j", "1x", "1,2"};
    struct param_value value;
    struct error error;
    ck_assert(reads_text(&REAL, "-2.5e-1", &value, &error) && value.real == -0.25);
    ck_assert(param_read(&REAL, &(kiln_param){"x", KILN_VALUE_INT, .value.integer = 8}, &value, &error) &&
              value.real == 8);
    for (int i = 0; i < COUNT(BAD); i++)
        assert_error(reads_text(&REAL, BAD[i], &value, &error), &error, KILN_BAD_PARAMETER,
                     "must be a real number from -1 to 8");
}
END_TEST

START_TEST(a_pair_is_two_integers) {
    static const char *const GOOD[] = {"1,128", "1, 128", "(1, 128)", "[1, 128]"};
    static const char *const BAD[] = {
        "", "1", "1,", ",1", "1,2,3", "1,129", "-1,1", "1.5,2", "(1,2", "[1,2)", "1,18446744073709551617"};
    struct param_value value;
    struct error error;
    for (int i = 0; i < COUNT(GOOD); i++)
        ck_assert(reads_text(&PAIR, GOOD[i], &value, &error) && value.pair[0] == 1 && value.pair[1] == 128);
    for (int i = 0; i < COUNT(BAD); i++)
        assert_error(reads_text(&PAIR, BAD[i], &value, &error), &error, KILN_BAD_PARAMETER,
                     "must be two integers from 0 to 128");
    kiln_param list = {"x", KILN_VALUE_INTS, 2, .value.ints = (const int64_t[]){0, 32, 5}};
    ck_assert(param_read(&PAIR, &list, &value, &error) && value.pair[0] == 0 && value.pair[1] == 32);
    list.count = 3;
    assert_error(param_read(&PAIR, &list, &value, &error), &error, KILN_BAD_PARAMETER, "x is a list of 3");
}
END_TEST

static bool aliases_are_operands(const struct op *op, int output) {
    const char *names = op->operands[output].may_alias;
    int unmatched = names != NULL;
    for (; names && *names; names++)
        unmatched += *names == ' ';
    for (int other = 0; other < op->operand_count; other++)
        unmatched -= op_may_alias(op, output, other);
    return unmatched == 0;
}

START_TEST(every_op_is_fully_described) {
    for (const struct op *const *each = OPS; *each; each++) {
        const struct op *op = *each;
        struct call call;
        struct error error;
        ck_assert(call_init(&call, op->name, &error) && call.op == op);
        ck_assert(op->summary && op->infer && op->cost && op->lower && op->reference);
        ck_assert(op->operand_count <= OP_MAX_OPERANDS && op->param_count <= OP_MAX_PARAMS);
        for (int i = 0; i < op->operand_count; i++)
            ck_assert(op->operands[i].shape && op->operands[i].summary && aliases_are_operands(op, i));
        for (const struct param_spec *spec = op->params; spec < op->params + op->param_count; spec++)
            ck_assert(spec->summary && op_operand_index(op, spec->name) < 0 &&
                      (spec->type != PARAM_REAL || spec->least < spec->most));
    }
}
END_TEST

void add_param_tests(TCase *tests) {
    tcase_add_loop_test(tests, text_serves_for_every_parameter, 0, COUNT(TEXTS));
    tcase_add_test(tests, typed_values_and_defaults);
    tcase_add_loop_test(tests, bad_names_and_text_are_refused, 0, COUNT(BAD_WORDS));
    tcase_add_loop_test(tests, bad_values_are_refused, 0, COUNT(BAD_VALUES));
    tcase_add_test(tests, a_real_is_finite_and_in_its_range);
    tcase_add_test(tests, a_pair_is_two_integers);
    tcase_add_test(tests, every_op_is_fully_described);
}
