#include "kernels/ops/gemm_multi.h"

#include <string.h>

#include "kernels/core/name_list.h"
#include "kernels/ops/family.h"
#include "kernels/ops/product.h"
#include "kernels/ops/scaled.h"
#include "kernels/ops/specimen.h"

#define TERM(name, target, summary)                                                                          \
    { name, "broadcasts to " target, summary, .optional = true }

static const struct operand_spec OPERANDS[MULTI_OPERAND_COUNT] = {
    {"a0", "[M, K]", .summary = "left factor: f16, bf16 or f32"},
    TERM("a1", "a0", "f16, bf16 or f32, as are all the other terms"),
    TERM("a2", "a0", "needs a1"),
    TERM("a3", "a0", "needs a2"),
    {"b0", "[K, N]", .summary = "right factor: a0's dtype, or f16 or bf16 when a0 is f32"},
    TERM("b1", "b0", "combined with b0"),
    TERM("b2", "b0", "needs b1"),
    TERM("b3", "b0", "needs b2"),
    TERM("d0", "out", "applied to the product"),
    TERM("d1", "out", "needs d0"),
    TERM("d2", "out", "needs d1"),
    TERM("d3", "out", "needs d2"),
    {"out", "[M, N]", "the result", .is_output = true, .may_alias = "d0 d1 d2 d3"},
};

enum {
    A_OP,
    B_OP,
    D_OPS,
    OUT_DTYPE,
    PARAM_COUNT
};

static const char *const COMBINATIONS[] = {"add", "mul", NULL};

static const struct param_spec PARAMS[PARAM_COUNT] = {
    [A_OP] = {"a_op", "combines the a's", PARAM_CHOICE, "add", .choices = COMBINATIONS},
    [B_OP] = {"b_op", "combines the b's", PARAM_CHOICE, "add", .choices = COMBINATIONS},
    [D_OPS] = {"d_ops", "add or mul for each d, as in add,mul; by default all are added", .type = PARAM_TEXT},
    [OUT_DTYPE] = {"out_dtype", "f16, bf16 or f32; by default that of out, or else of a0",
                   .type = PARAM_DTYPE},
};

static struct product product_of(const struct call *call) {
    static const struct tensor ABSENT;
    return (struct product){
        .a = product_factor("a0", &call->operands[MULTI_A], 0),
        .b = product_factor("b0", &call->operands[MULTI_B], 0),
        .bias = &ABSENT,
        .c = &ABSENT,
        .out = &call->operands[MULTI_OUT],
        .alpha = 1,
        .out_dtype = (kiln_dtype)call->params[OUT_DTYPE].integer,
    };
}

/* How many ops the list names, or -1 if it is not a list of them. */
static int parse_ops(const char *list, enum combination ops[GEMM_MULTI_MOST]) {
    int count = 0;
    for (bool more = *list; more; count++) {
        char word[PARAM_TEXT_SIZE] = {0};
        size_t length = strcspn(list, ",");
        int index = name_index(COMBINATIONS, memcpy(word, list, length));
        if (index < 0)
            return -1;
        if (count < GEMM_MULTI_MOST)
            ops[count] = (enum combination)index;
        more = list[length];
        list += length + 1;
    }
    return count;
}

struct term_list gemm_multi_terms(const struct call *call, int group) {
    int first = group + (group != MULTI_D);
    struct term_list list = {.tensors = &call->operands[first]};
    while (first + list.count < group + GEMM_MULTI_MOST && tensor_present(&list.tensors[list.count]))
        list.count++;
    if (group == MULTI_D)
        parse_ops(call->params[D_OPS].text, list.ops);
    for (int i = 0; group != MULTI_D && i < list.count; i++)
        list.ops[i] = (enum combination)call->params[group == MULTI_A ? A_OP : B_OP].integer;
    return list;
}

static bool check_terms(const struct call *call, int group, const char *name, const struct tensor *target,
                        struct error *error) {
    for (int i = group; i < group + GEMM_MULTI_MOST; i++) {
        const struct tensor *term = &call->operands[i];
        if (!tensor_present(term))
            continue;
        if (i > group && !tensor_present(term - 1))
            return fail(error, KILN_BAD_OPERAND, "operand %s is given but %s is missing", OPERANDS[i].name,
                        OPERANDS[i - 1].name);
        if (!check_dtype_in(OPERANDS[i].name, term->dtype, DTYPES_PLAIN, error))
            return false;
        if (!tensor_broadcasts_to(term, target))
            return fail(error, KILN_BAD_SHAPE, "%s is %s, which does not broadcast to %s's %s",
                        OPERANDS[i].name, shape_text(term).text, name, shape_text(target).text);
    }
    return true;
}

static bool check_d_ops(const struct call *call, struct error *error) {
    const char *list = call->params[D_OPS].text;
    struct term_list d = gemm_multi_terms(call, MULTI_D);
    int named = parse_ops(list, d.ops);
    if (named < 0)
        return fail(error, KILN_BAD_PARAMETER,
                    "d_ops is \"%s\" but must list add or mul for each d, as in add,mul", list);
    return named == 0 || named == d.count ||
           fail(error, KILN_BAD_PARAMETER, "d_ops is \"%s\", a list of %d, but the number of d's is %d", list,
                named, d.count);
}

/* A tile runs through all of K, and cannot yield meanwhile. */
static bool check_depth(const struct tensor *a, struct error *error) {
    return a->shape[1] <= GEMM_LONGEST_SPLIT ||
           fail(error, KILN_LIMIT_EXCEEDED, "a0 is %s, but K may be at most %d", shape_text(a).text,
                GEMM_LONGEST_SPLIT);
}

static bool infer(const struct call *call, struct tensor *outputs, struct error *error) {
    static const char *const AXES[MULTI_OPERAND_COUNT] = {[MULTI_A] = "MK", [MULTI_B] = "KN"};
    struct product product = product_of(call);
    return check_terms(call, MULTI_A, "a0", product.a.tensor, error) &&
           check_terms(call, MULTI_B, "b0", product.b.tensor, error) &&
           product_infer(&product, &outputs[MULTI_OUT], error) && call_check_axes(call, AXES, error) &&
           check_depth(product.a.tensor, error) &&
           check_terms(call, MULTI_D, "the result", &outputs[MULTI_OUT], error) && check_d_ops(call, error);
}

static struct op_cost cost(const struct call *call) {
    struct op_cost total = product_cost(call);
    for (int i = 0; i < MULTI_OUT; i++)
        if (i != MULTI_A && i != MULTI_B)
            total.bytes += stored_bytes(&call->operands[i]);
    return total;
}

static bool by_rows(const struct call *call, uint32_t operands) {
    const struct tensor *all = call->operands;
    for (int i = 0; i < GEMM_MULTI_MOST; i++)
        if (!product_addend_by_rows(call, operands, &all[MULTI_A + i], &all[MULTI_A]) ||
            call_marks(call, operands, &all[MULTI_B + i]) ||
            !product_addend_by_rows(call, operands, &all[MULTI_D + i], &all[MULTI_OUT]))
            return false;
    return product_by_rows(call, operands);
}

static struct gemm_terms terms_of(const struct call *call, int group) {
    struct term_list list = gemm_multi_terms(call, group);
    struct gemm_terms terms = {.count = list.count};
    for (int i = 0; i < list.count; i++) {
        const struct tensor *term = &list.tensors[i];
        terms.ops[i] = (int32_t)list.ops[i];
        terms.matrices[i] = (struct gemm_matrix){.address = term->address,
                                                 .row_stride = tensor_broadcast_stride(term, 2, 0),
                                                 .col_stride = tensor_broadcast_stride(term, 2, 1),
                                                 .dtype = term->dtype,
                                                 .is_weights = term->is_weights};
    }
    return terms;
}

static bool lower(const struct call *call, struct planner *planner, struct error *error) {
    struct product product = product_of(call);
    if (tensor_elements(product.out) == 0)
        return true;
    struct gemm_multi_problem problem = {product_problem(&product), terms_of(call, MULTI_A),
                                         terms_of(call, MULTI_B), terms_of(call, MULTI_D)};
    return planner->solve(planner, &gemm_multi_family, &problem, error);
}

const struct op gemm_multi_op = {
    .name = "gemm_multi",
    .summary = "the a's combined, times the b's combined, and then each d applied in turn, in one kernel",
    .operands = OPERANDS,
    .operand_count = MULTI_OPERAND_COUNT,
    .params = PARAMS,
    .param_count = PARAM_COUNT,
    .is_product = true,
    .detail = &(const struct product_reader){product_of},
    .specimen = &GEMM_MULTI_SPECIMEN,
    .infer = infer,
    .cost = cost,
    .by_rows = by_rows,
    .lower = lower,
    .reference = gemm_multi_reference,
};
