/* The family that decodes rows of blocks: its lowering, its table keys and its probes. */
#include "kernels/ops/reference.h"
#include "kernels/ops/unblock_problem.h"

bool unblock_lower(const struct tensor *blocks, const struct tensor *ids, const struct id_range *range,
                   const struct tensor *out, struct planner *planner, struct error *error) {
    if (tensor_elements(out) == 0)
        return true;
    struct tensor tensors[WALK_VIEWS] = {[WALK_A] = tensor_as_bytes(blocks), [WALK_OUT] = *out};
    tensors[WALK_A].shape[blocks->rank - 1] = 1;
    struct unblock_problem problem = {.dtype = blocks->dtype, .is_weights = blocks->is_weights};
    if (ids) {
        tensors[WALK_C] = *ids;
        problem.ids = *range;
    }
    problem.walk = walk_of(tensors, 1);
    return planner->solve(planner, &unblock_family, &problem, error);
}

static const struct family_key KEYS[] = {{"elements", NULL}};

static void key_values(const void *problem, int64_t *values) {
    values[0] = ((const struct unblock_problem *)problem)->walk.elements;
}

enum {
    ROWS = 3
};

static const struct probe {
    kiln_dtype blocks, out;
    int columns;
    bool looks_up;
} PROBES[] = {
    {KILN_Q8_0, KILN_F32, 96, true},    {KILN_Q4_K, KILN_BF16, 512, false}, {KILN_Q4_0, KILN_F16, 64, false},
    {KILN_Q5_0, KILN_BF16, 32, true},   {KILN_Q5_K, KILN_F32, 256, false},  {KILN_Q6_K, KILN_F32, 256, true},
    {KILN_MXFP4, KILN_F32, 160, false},
};

static bool make_probe(int index, struct call *call, struct error *error) {
    const struct probe *probe = &PROBES[index];
    const int64_t shape[] = {ROWS, probe->columns};
    return call_init(call, probe->looks_up ? "embedding" : "dequantize", error) &&
           call_set_dense(call, probe->looks_up ? "weight" : "q", probe->blocks, 2, shape, error) &&
           (!probe->looks_up || call_set_dense(call, "ids", KILN_I32, 1, shape, error)) &&
           call_set_dense(call, "out", probe->out, 2, shape, error);
}

static void edit_probe(int index, const struct call *call) {
    for (int i = 0; PROBES[index].looks_up && i < ROWS; i++)
        host_store(&call->operands[op_operand_index(call->op, "ids")], i, (i + 2) % ROWS);
}

const struct family unblock_family = {
    .name = "unblock",
    .keys = KEYS,
    .key_count = sizeof KEYS / sizeof *KEYS,
    .key_values = key_values,
    .probe_count = sizeof PROBES / sizeof *PROBES,
    .probe = make_probe,
    .edit_probe = edit_probe,
};
