/* The live_rows of gemm_quant's and moe's problems, which no op sets. These calls are of copies of the ops
 * with one more operand, the count. */
#include <math.h>
#include <string.h>

#include "kernels/ops/family.h"
#include "kernels/ops/routing_problem.h"
#include "tests/kernels/quant_case.h"
#include "tests/kernels/suite.h"

struct live_op {
    struct op op;
    const struct op *plain;
    struct operand_spec operands[OP_MAX_OPERANDS];
};

struct amender {
    struct planner planner;
    struct planner *next;
    uint64_t live_rows;
};

static const struct op *plain_op(const struct call *call) {
    return ((const struct live_op *)call->op)->plain;
}

static const struct tensor *count_of(const struct call *call) {
    return &call->operands[plain_op(call)->operand_count];
}

static bool solve(struct planner *planner, const struct family *family, const void *problem,
                  struct error *error) {
    const struct amender *amender = (const struct amender *)planner;
    struct routing_problem routing;
    struct quant_gemm_problem product;
    if (family == &routing_family) {
        routing = *(const struct routing_problem *)problem;
        routing.live_rows = amender->live_rows;
        problem = &routing;
    } else if (family == &quant_gemm_family) {
        product = *(const struct quant_gemm_problem *)problem;
        product.live_rows = product.spans ? 0 : amender->live_rows;
        problem = &product;
    }
    return amender->next->solve(amender->next, family, problem, error);
}

static bool lower(const struct call *call, struct planner *planner, struct error *error) {
    struct amender amender = {{.solve = solve, .plan = planner->plan}, planner, count_of(call)->address};
    return plain_op(call)->lower(call, &amender.planner, error);
}

static bool reference(const struct call *call, struct expected *outputs, struct error *error) {
    if (!plain_op(call)->reference(call, outputs, error))
        return false;
    int index = op_operand_index(call->op, "out");
    const struct tensor *out = &call->operands[index];
    for (int64_t i = (int64_t)host_value(count_of(call), 0) * out->shape[1]; i < tensor_elements(out); i++)
        outputs[index].bounds[i] = INFINITY;
    return true;
}

static const struct op *make_live(struct live_op *live, const struct op *plain) {
    *live = (struct live_op){.op = *plain, .plain = plain};
    for (int i = 0; i < plain->operand_count; i++)
        live->operands[i] = plain->operands[i];
    live->operands[live->op.operand_count++].name = "count";
    live->op.operands = live->operands;
    live->op.lower = lower;
    live->op.reference = reference;
    return &live->op;
}

/* The seed is the count. */
static void put_count(struct sample *sample) {
    struct call call = sample_call_at(sample, 0, (uintptr_t)sample->image);
    sample->calls[0].op = plain_op(&call);
    quant_edit(sample);
    sample->calls[0].op = call.op;
    put_element(count_of(&call), 0, (double)sample->seed);
    const struct tensor *a = &call.operands[0];
    for (int64_t i = (int64_t)sample->seed * a->shape[1]; i < tensor_elements(a); i++)
        put_element(a, i, NAN);
}

/* How many there are, and how many of them are live. */
static const int ROWS[][2] = {{8, 3}, {72, 5}, {8, 0}, {64, 33}, {136, 129}, {16, 16}, {72, 0}};

static void add_case(struct rig *rig, const struct op *op, const struct named_scheme *scheme, int index,
                     int k) {
    const bool is_moe = strcmp(op->name, "moe") == 0;
    const int *rows = ROWS[index % COUNT(ROWS)];
    struct quant_case spec = {
        {is_moe ? OP_MOE : OP_GEMM_QUANT, scheme->a, scheme->b, rows[0], 32, k, 5, .top_k = 2},
        .scale_spacing = DENSE};
    struct sample *sample = quant_sample("live rows", (uint64_t)rows[1], &spec);
    sample->calls[0].op = op;
    set_operand(&sample->calls[0], "count",
                place_spaced(sample, matrix_view(KILN_I32, 1, 1), DENSE, ROLE_INPUT));
    sample->family = is_moe ? &routing_family : &quant_gemm_family;
    sample->edit = put_count;
    rig_add_case(rig, sample);
}

void check_quant_live_rows(struct rig *rig) {
    static struct live_op live_product, live_moe;
    const struct op *ops[] = {make_live(&live_product, &gemm_quant_op), make_live(&live_moe, &moe_op)};
    for (int i = 0; i < (rig->options.quick ? 3 : (rig_is_large(rig) ? 10 : 2) * COUNT(ROWS)); i++)
        add_case(rig, ops[i % 2], &QUANT_SCHEMES[i / 2 % 5], i / 2, 128);
    for (int i = 0; i < (rig->options.quick ? 2 : BLOCK_SCHEME_COUNT); i++)
        add_case(rig, ops[0], &BLOCK_SCHEMES[i], i, 512);
}
