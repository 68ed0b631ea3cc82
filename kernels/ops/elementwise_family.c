/* The family of the element-wise ops: its table keys and its probes. */
#include "kernels/ops/elementwise.h"
#include "kernels/ops/reference.h"

static const struct family_key KEYS[] = {{"elements", NULL}};

static void key_values(const void *problem, int64_t *values) {
    values[0] = ((const struct elementwise_problem *)problem)->walk.elements;
}

enum {
    ROWS = 3
};

/* The operands are in the op's order. Every input but the first is one row, and ids are a list. */
static const struct probe {
    const char *op;
    kiln_dtype dtypes[WALK_VIEWS];
    int columns;
} PROBES[] = {
    {"embedding", {KILN_BF16, KILN_I32, KILN_BF16}, 24}, {"add", {KILN_BF16, KILN_BF16, KILN_BF16}, 24},
    {"gated_act", {KILN_F16, KILN_F16, KILN_F16}, 40},   {"div", {KILN_F32, KILN_F16, KILN_BF16}, 21},
    {"mul", {KILN_I32, KILN_I64, KILN_I64}, 5},          {"sin", {KILN_F32, KILN_F32}, 20},
};

static bool make_probe(int index, struct call *call, struct error *error) {
    const struct probe *probe = &PROBES[index];
    if (!call_init(call, probe->op, error))
        return false;
    for (int i = 0; i < call->op->operand_count; i++) {
        const struct operand_spec *spec = &call->op->operands[i];
        const int64_t shape[] = {ROWS, probe->columns};
        int rank = i == 0 || spec->is_output ? 2 : 1;
        if (!call_set_dense(call, spec->name, probe->dtypes[i], rank,
                            call->op == &embedding_op ? shape : shape + 2 - rank, error))
            return false;
    }
    return true;
}

static void edit_probe(int index, const struct call *call) {
    (void)index;
    for (int i = 0; call->op == &embedding_op && i < ROWS; i++)
        host_store(&call->operands[op_operand_index(call->op, "ids")], i, (i + 2) % ROWS);
}

const struct family elementwise_family = {
    .name = "elementwise",
    .keys = KEYS,
    .key_count = sizeof KEYS / sizeof *KEYS,
    .key_values = key_values,
    .probe_count = sizeof PROBES / sizeof *PROBES,
    .probe = make_probe,
    .edit_probe = edit_probe,
};
