/* Cells as text: parsing, formatting, grids and presets. */
#include <stdio.h>
#include <string.h>

#include "kernels/measure/cell_set.h"
#include "kernels/ops/family.h"
#include "tests/unit/support.h"

static struct cell parsed(const char *text) {
    struct cell cell;
    struct error error = {0};
    bool ok = cell_parse(text, &cell, &error);
    ck_assert_msg(ok, "%s: %s", text, error.message);
    return cell;
}

static const struct {
    const char *text, *canonical;
} SPELLINGS[] = {
    {"linear\tact=GELU  x=8x64 w=2*48x64", "linear x=8x64@bf16 w=96x64@bf16 act=gelu"},
    {"linear_general x=8x64@float16 w=96x64:64,1 out=8x96", "linear x=8x64@f16 w=96x64@f16"},
    {"linear x=8x64:-72,1+2 w=96x64 out=8x96@f32 weights=none",
     "linear x=8x64@bf16:-72,1+2 w=96x64@bf16 out=8x96@f32 weights=none"},
    {"gemm a=4x4 b=4x4 c=@f32 beta=0.1 weights=a,b variant=v launch.nc=64",
     "gemm a=4x4@bf16 b=4x4@bf16 c=@f32 beta=0.1 weights=a,b variant=v launch.nc=64"},
    {"gemm_quant a=1x200 b=3x200@i8 b_scale=3x200/128 b_block=1,128",
     "gemm_quant a=1x200@bf16 b=3x200@i8 b_scale=3x2@bf16 b_block=1,128"},
    {"grouped_gemm offsets=[0,+2*3,+9*0,9] a=9x8 b=4x8x8",
     "grouped_gemm a=9x8@bf16 b=4x8x8@bf16 offsets=[0,+2*3,9]@i32"},
    {"copy x=4 out=3x4", "copy x=4@bf16 out=3x4@bf16"},
};

START_TEST(a_cell_has_one_canonical_text) {
    char text[CELL_TEXT_SIZE];
    struct cell cell = parsed(SPELLINGS[_i].text);
    cell_format(&cell, text);
    ck_assert_str_eq(text, SPELLINGS[_i].canonical);
    cell = parsed(SPELLINGS[_i].canonical);
    cell_format(&cell, text);
    ck_assert_str_eq(text, SPELLINGS[_i].canonical);
}
END_TEST

static const struct {
    const char *text;
    kiln_status status;
    const char *message;
} MISTAKES[] = {
    {"x=8x8", KILN_UNKNOWN_OP, "a cell starts with an op"},
    {"liner x=8x8", KILN_UNKNOWN_OP, "try linear"},
    {"relu x=8x", KILN_BAD_SHAPE, "x=8x: a number is missing"},
    {"relu x=8xK", KILN_BAD_SHAPE, "x=8xK: a number should stand at \"K\""},
    {"relu x=8/0", KILN_BAD_SHAPE, "0 is not from 1"},
    {"relu x=99999999999999999999", KILN_BAD_SHAPE, "99999999999999999999 is not from 0"},
    {"relu x=65536*65536", KILN_LIMIT_EXCEEDED, "over the limit"},
    {"relu x=1x1x1x1x1x1x1x1x1", KILN_BAD_SHAPE, "more than 8 axes"},
    {"relu x=8@bf17", KILN_BAD_DTYPE, "x=8@bf17: unknown dtype \"bf17\""},
    {"relu x=8x8:1", KILN_BAD_SHAPE, "one stride for each of its 2 axes"},
    {"relu x=8:1,1", KILN_BAD_SHAPE, "one stride for each of its 1 axes"},
    {"relu x=8@f32+2", KILN_BAD_OPERAND, "cannot start 2 bytes"},
    {"relu x=8,8", KILN_BAD_SHAPE, "\",8\" does not belong"},
    {"relu x=8 x=8", KILN_BAD_OPERAND, "given twice"},
    {"relu y=8x8", KILN_BAD_OPERAND, "the operands are x, out"},
    {"relu x=8 fast", KILN_BAD_PARAMETER, "fast: it is not NAME=VALUE"},
    {"relu x=8 weights=w", KILN_BAD_OPERAND, "\"w\" is not an operand of relu"},
    {"relu x=8 weights=out", KILN_READ_ONLY, "out"},
    {"relu x=[1,2]@f32", KILN_BAD_DTYPE, "only an input of i32 or i64"},
    {"add a=[1,2 scalar=1", KILN_BAD_SHAPE, "does not end with ]"},
    {"add a=[+2000000000*2] scalar=1", KILN_BAD_INDEX, "beyond i32"},
    {"linear x=8x64 w=8x32", KILN_BAD_SHAPE, "inner sizes 64 and 32 differ"},
    {"linear x=8x64 w=8x64 act=\x1b", KILN_BAD_PARAMETER, "act=\\x1b"},
    {"linear x=8x64 w=8x64 ACT=gelu", KILN_BAD_PARAMETER, "ACT=gelu: capitals define a name"},
    {"linear x=Mx64 W=8x64 M=8", KILN_BAD_PARAMETER, "did you mean w?"},
    {"relu\xc2\xa0x=8", KILN_BAD_PARAMETER, "no-break or zero-width space"},
    {"\xe2\x80\x8b"
     "relu x=8",
     KILN_BAD_PARAMETER, "no-break or zero-width space"},
    {"relu x={1,2", KILN_BAD_PARAMETER, "{1,2: braces must close"},
    {"relu x={1,{2,3}}", KILN_BAD_PARAMETER, "no blank or brace inside"},
    {"relu x=MxN M:N={1:2,3}", KILN_BAD_PARAMETER, "M:N=3: it needs 2 values"},
    {"relu x={1,2,3,4}x{1,2,3,4}x{1,2,3,4}x{1,2,3,4}x{1,2,3,4}x{1,2,3,4}x{1,2,3,4}x{1,2,3,4}",
     KILN_LIMIT_EXCEEDED, "more than 20000 cells"},
};

START_TEST(a_mistake_is_named) {
    struct cell_set set = {0};
    struct error error;
    assert_error(cell_set_add(&set, MISTAKES[_i].text, &error), &error, MISTAKES[_i].status,
                 MISTAKES[_i].message);
    cell_set_free(&set);
}
END_TEST

START_TEST(a_grid_gives_each_cell_once_and_in_order) {
    static const char *const EXPECTED[] = {
        "embedding weight=9x4@f16 ids=[1,2]@i32", "embedding weight=7x2@f16 ids=[1,2]@i32",
        "embedding weight=9x4@f16 ids=[3]@i32", "embedding weight=7x2@f16 ids=[3]@i32"};
    struct cell_set set = {0};
    ck_assert(cell_set_add(&set, "embedding ids={[1,2],[3],[3]} weight=VxDV@F16 V:DV={9:4,7:2}",
                           &(struct error){0}));
    ck_assert_int_eq(set.count, COUNT(EXPECTED));
    for (int i = 0; i < COUNT(EXPECTED); i++)
        ck_assert_str_eq(set.texts[i], EXPECTED[i]);
    cell_set_free(&set);
}
END_TEST

struct key_log {
    struct planner planner;
    char text[2048];
};

static bool log_keys(struct planner *planner, const struct family *family, const void *problem,
                     struct error *error) {
    (void)error;
    char *text = ((struct key_log *)planner)->text;
    int64_t keys[FAMILY_MAX_KEYS];
    family->key_values(problem, keys);
    for (int i = 0; i < family->key_count; i++)
        snprintf(text + strlen(text), sizeof((struct key_log){0}).text - strlen(text), " %s=%lld",
                 family->keys[i].name, (long long)keys[i]);
    return true;
}

static struct key_log keys_of(const struct call *call) {
    struct plan plan = {0};
    struct key_log log = {.planner = {log_keys, &plan}};
    ck_assert(call->op->lower(call, &log.planner, &(struct error){0}));
    plan_clear(&plan);
    return log;
}

static void assert_round_trip(const struct call *call) {
    char text[CELL_TEXT_SIZE];
    cell_format_call(call, text);
    struct cell cell = parsed(text);
    struct key_log before = keys_of(call), after = keys_of(&cell.call);
    ck_assert_msg(strcmp(before.text, after.text) == 0, "%s:%s, not%s", text, after.text, before.text);
    for (int i = 0; i < call->op->operand_count; i++) {
        const struct tensor *one = &call->operands[i], *other = &cell.call.operands[i];
        ck_assert_msg(one->dtype == other->dtype && one->is_weights == other->is_weights, "%s", text);
        for (int axis = 0; axis < one->rank; axis++)
            ck_assert_msg(one->shape[axis] == other->shape[axis] &&
                              (one->shape[axis] == 1 || one->strides[axis] == other->strides[axis]),
                          "%s", text);
    }
}

START_TEST(every_probe_parses_back_to_the_same_keys) {
    for (const struct family *const *family = FAMILIES; *family; family++) {
        for (int index = 0; index < (*family)->probe_count; index++) {
            struct call call;
            const struct op *listed;
            struct error error;
            ck_assert((*family)->probe(index, &call, &error));
            for (int i = 0; i < call.op->operand_count; i++)
                call.operands[i].address = tensor_present(&call.operands[i]) ? (uint64_t)(i + 1) << 24 : 0;
            if (op_find(call.op->name, &listed, &error))
                assert_round_trip(&call);
        }
    }
}
END_TEST

START_TEST(the_presets_parse_and_cover_every_op) {
    struct cell_set set = {0};
    struct error error = {0};
    ck_assert(cell_set_add_preset(&set, "GEMM", &error));
    ck_assert_int_eq(set.count, 34);
    bool ok = cell_set_add_preset(&set, "attention,cpu,dense,glue,moe,quant,quick,wide", &error);
    ck_assert_msg(ok, "%s", error.message);
    assert_error(cell_set_add_preset(&set, "gem", &error), &error, KILN_INVALID_ARGUMENT,
                 "dense, gemm, glue");
    cell_set_free(&set);

    ck_assert(cell_set_add_preset(&set, "ops", &error));
    for (const struct op *const *op = OPS; *op; op++) {
        size_t i = 0, length = strlen((*op)->name);
        while (i < set.count &&
               (strncmp(set.texts[i], (*op)->name, length) != 0 || set.texts[i][length] != ' '))
            i++;
        ck_assert_msg(i < set.count || (*op)->has_host_step, "ops.cells lacks %s", (*op)->name);
    }
    cell_set_free(&set);
}
END_TEST

void add_cell_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_cell_has_one_canonical_text, 0, COUNT(SPELLINGS));
    tcase_add_loop_test(tests, a_mistake_is_named, 0, COUNT(MISTAKES));
    tcase_add_test(tests, a_grid_gives_each_cell_once_and_in_order);
    tcase_add_test(tests, every_probe_parses_back_to_the_same_keys);
    tcase_add_test(tests, the_presets_parse_and_cover_every_op);
}
