/* The families of ops along one axis: their table keys and their probes. */
#include "kernels/ops/gemm_problem.h"
#include "kernels/ops/rows.h"

/* In the order of rows_kind. */
static const char *const KINDS[] = {"rms_norm", "layer_norm", "softmax", "log_softmax", "sum",
                                    "mean",     "argmax",     "top_k",   "sample",      NULL};

static const struct family_key KEYS[] = {{"op", KINDS}, {"rows", NULL}, {"columns", NULL}};

static const struct key_advice ADVICE[sizeof KEYS / sizeof *KEYS] = {[1] = {.is_batch = true}};

static const struct batch_rule BATCH_RULE = {.key = 1,
                                             .most = GEMM_INVARIANT_ROWS,
                                             .count_key = 1,
                                             .rung_key = 1,
                                             .sizes = {{1, 1}, {GEMM_INVARIANT_ROWS, 1}}};

static void key_values(const void *erased, int64_t *values) {
    const struct rows_problem *problem = erased;
    values[0] = problem->kind;
    values[1] = problem->rows;
    values[2] = problem->columns;
}

struct probe {
    enum rows_kind kind;
    kiln_dtype dtype;
    int64_t shape[2];
};

static const struct probe ROWS_PROBES[] = {
    {ROWS_RMS_NORM, KILN_BF16, {3, 576}},   {ROWS_RMS_NORM, KILN_BF16, {1, 2056}},
    {ROWS_RMS_NORM, KILN_BF16, {1, 4104}},  {ROWS_LAYER_NORM, KILN_F16, {5, 40}},
    {ROWS_SOFTMAX, KILN_F32, {3, 77}},      {ROWS_MEAN, KILN_F32, {1, 8200}},
    {ROWS_LOG_SOFTMAX, KILN_F16, {2, 304}},
};

static const struct probe PICK_PROBES[] = {
    {ROWS_ARGMAX, KILN_BF16, {2, 1100}},
    {ROWS_TOP_K, KILN_F16, {1, 600}},
    {ROWS_SAMPLE, KILN_F32, {2, 530}},
};

static bool add_operands(const struct probe *probe, struct call *call, struct error *error) {
    const int64_t *shape = probe->shape, top[] = {shape[0], 5};
    kiln_dtype dtype = probe->dtype;
    switch (probe->kind) {
    case ROWS_RMS_NORM:
    case ROWS_LAYER_NORM:
        return call_set_dense(call, "weight", dtype, 1, shape + 1, error) &&
               call_set_dense(call, "residual", dtype, 2, shape, error) &&
               call_set_dense(call, "sum", dtype, 2, shape, error) &&
               call_set_dense(call, "out", dtype, 2, shape, error) &&
               (probe->kind == ROWS_RMS_NORM || call_set_dense(call, "bias", KILN_F32, 1, shape + 1, error));
    case ROWS_MEAN:
        return call_set_dense(call, "out", dtype, 1, shape, error);
    case ROWS_ARGMAX:
        return call_set_dense(call, "out", KILN_I64, 1, shape, error);
    case ROWS_TOP_K:
        return call_set_text(call, "k", "5", error) && call_set_dense(call, "values", dtype, 2, top, error) &&
               call_set_dense(call, "indices", KILN_I32, 2, top, error);
    case ROWS_SAMPLE:
        return call_set_dense(call, "top_k", KILN_I32, 1, shape, error) &&
               call_set_dense(call, "top_p", KILN_F32, 1, shape, error) &&
               call_set_dense(call, "seeds", KILN_I64, 1, shape, error) &&
               call_set_dense(call, "out", KILN_I32, 1, shape, error);
    default:
        return call_set_dense(call, "out", dtype, 2, shape, error);
    }
}

static bool make_probe(const struct probe *probe, struct call *call, struct error *error) {
    return call_init(call, KINDS[probe->kind], error) &&
           call_set_dense(call, call->op->operands[0].name, probe->dtype, 2, probe->shape, error) &&
           add_operands(probe, call, error);
}

static bool make_rows_probe(int index, struct call *call, struct error *error) {
    return make_probe(&ROWS_PROBES[index], call, error);
}

static bool make_pick_probe(int index, struct call *call, struct error *error) {
    return make_probe(&PICK_PROBES[index], call, error);
}

static void edit_pick_probe(int index, const struct call *call) {
    for (int row = 0; call->op == &sample_op && row < PICK_PROBES[index].shape[0]; row++) {
        host_store(&call->operands[op_operand_index(call->op, "top_k")], row, 40 * row);
        host_store(&call->operands[op_operand_index(call->op, "top_p")], row, 0.3);
    }
}

const struct family rows_family = {
    .name = "rows",
    .keys = KEYS,
    .key_count = sizeof KEYS / sizeof *KEYS,
    .key_values = key_values,
    .key_advice = ADVICE,
    .batch_rule = &BATCH_RULE,
    .probe_count = sizeof ROWS_PROBES / sizeof *ROWS_PROBES,
    .probe = make_rows_probe,
};

const struct family pick_family = {
    .name = "pick",
    .keys = KEYS,
    .key_count = sizeof KEYS / sizeof *KEYS,
    .key_values = key_values,
    .probe_count = sizeof PICK_PROBES / sizeof *PICK_PROBES,
    .probe = make_pick_probe,
    .edit_probe = edit_pick_probe,
};
