#include "kernels/ops/quant_probe.h"

#include <stdio.h>

#include "kernels/core/arithmetic.h"
#include "kernels/core/random.h"
#include "kernels/ops/reference.h"
#include "kernels/ops/scaled.h"

static bool set_dense(struct call *call, const char *name, struct tensor tensor, struct error *error) {
    tensor_make_dense(&tensor);
    return !tensor.dtype || call_set_operand(call, name, &tensor, error);
}

static bool set_companion(struct call *call, const struct scaled *operand, const char *suffix,
                          kiln_dtype dtype, struct error *error) {
    char name[CALL_NAME_SIZE];
    snprintf(name, sizeof name, "%s%s", operand->prefix, suffix);
    struct tensor blocks = scaled_scale_shape(operand);
    blocks.dtype = dtype;
    blocks.is_weights = operand->values->is_weights;
    return set_dense(call, name, blocks, error);
}

static bool set_scaled(struct call *call, const char *name, const char *prefix, struct scheme scheme,
                       struct tensor values, struct error *error) {
    values.dtype = scheme.values;
    struct scaled operand = {.prefix = prefix,
                             .values = &values,
                             .block_rows = scheme.block_rows,
                             .block_columns = scheme.block_columns};
    char key[CALL_NAME_SIZE], block[CALL_NAME_SIZE];
    snprintf(key, sizeof key, "%sblock", prefix);
    snprintf(block, sizeof block, "%d,%d", scheme.block_rows, scheme.block_columns);
    return set_dense(call, name, values, error) &&
           set_companion(call, &operand, "scale", scheme.scale, error) &&
           set_companion(call, &operand, "zero", scheme.zero, error) &&
           call_set_text(call, key, block, error);
}

static struct tensor activations(const struct quant_probe *probe) {
    struct tensor a = {.dtype = probe->a.values};
    for (; a.rank < 3 && probe->batch[a.rank]; a.rank++)
        a.shape[a.rank] = probe->batch[a.rank];
    a.shape[a.rank++] = probe->m;
    a.shape[a.rank++] = probe->k;
    return a;
}

static struct tensor matrix(kiln_dtype dtype, int64_t rows, int64_t columns) {
    return (struct tensor){.dtype = dtype, .rank = 2, .shape = {rows, columns}};
}

static struct tensor vector(kiln_dtype dtype, int64_t size) {
    return (struct tensor){.dtype = dtype, .rank = 1, .shape = {size}};
}

static struct tensor stack(int64_t groups, int64_t rows, int64_t columns) {
    return (struct tensor){.rank = 3, .shape = {groups, rows, columns}, .is_weights = true};
}

static bool set_gemm_quant(const struct quant_probe *probe, struct call *call, struct error *error) {
    struct tensor b = {.rank = 2, .shape = {probe->n, probe->k}, .is_weights = true};
    return call_init(call, "gemm_quant", error) &&
           set_scaled(call, "a", "a_", probe->a, activations(probe), error) &&
           set_scaled(call, "b", "b_", probe->b, b, error) &&
           (!probe->act ||
            (call_set_text(call, "act", probe->act, error) &&
             set_dense(call, "bias", vector(plain_dtype_for(probe->a.values), probe->n), error)));
}

static bool set_grouped(const struct quant_probe *probe, struct call *call, struct error *error) {
    return call_init(call, "grouped_gemm", error) &&
           set_scaled(call, "a", "a_", probe->a, activations(probe), error) &&
           set_scaled(call, "b", "b_", probe->b, stack(probe->groups, probe->n, probe->k), error) &&
           set_dense(call, "offsets", vector(KILN_I32, probe->groups + 1), error) &&
           (probe->op != OP_LIST || set_dense(call, "sizes", matrix(KILN_I32, probe->groups, 2), error));
}

static bool set_moe(const struct quant_probe *probe, struct call *call, struct error *error) {
    kiln_param top_k = {"top_k", KILN_VALUE_INT, .value.integer = probe->top_k};
    return call_init(call, "moe", error) && call_set_param(call, &top_k, error) &&
           set_scaled(call, "x", "x_", probe->a, activations(probe), error) &&
           set_dense(call, "router_logits", matrix(plain_dtype_for(probe->a.values), probe->m, probe->groups),
                     error) &&
           set_scaled(call, "w_gate_up", "w_gate_up_", probe->b,
                      stack(probe->groups, 2 * (int64_t)probe->n, probe->k), error) &&
           set_scaled(call, "w_down", "w_down_", probe->b, stack(probe->groups, probe->k, probe->n), error);
}

static bool set_experts(const struct quant_probe *probe, struct call *call, struct error *error) {
    struct tensor a = {.dtype = probe->a.values,
                       .rank = 3,
                       .shape = {probe->m, probe->shares_rows ? 1 : probe->top_k, probe->k}};
    return call_init(call, "expert_gemm", error) && set_dense(call, "a", a, error) &&
           set_scaled(call, "b", "b_", probe->b, stack(probe->groups, probe->n, probe->k), error) &&
           set_dense(call, "ids", matrix(KILN_I32, probe->m, probe->top_k), error);
}

static bool set_conversion(const struct quant_probe *probe, struct call *call, struct error *error) {
    bool forward = probe->op == OP_QUANTIZE;
    return call_init(call, forward ? "quantize" : "dequantize", error) &&
           set_dense(call, forward ? "x" : "out", activations(probe), error) &&
           set_scaled(call, "q", "", probe->b, activations(probe), error);
}

bool quant_probe_call(const struct quant_probe *probe, struct call *call, struct error *error) {
    if (probe->op >= OP_QUANTIZE)
        return set_conversion(probe, call, error);
    struct tensor out;
    bool ok = probe->op == OP_GEMM_QUANT ? set_gemm_quant(probe, call, error)
              : probe->op == OP_EXPERTS  ? set_experts(probe, call, error)
              : probe->op == OP_MOE      ? set_moe(probe, call, error)
                                         : set_grouped(probe, call, error);
    return ok && (!probe->out || call_set_text(call, "out_dtype", dtype_name(probe->out), error)) &&
           call_infer(call, "out", &out, error) && set_dense(call, "out", out, error);
}

static const struct tensor *operand_of(const struct call *call, const char *name) {
    return &call->operands[op_operand_index(call->op, name)];
}

static void set_index(const struct tensor *tensor, int64_t index, int64_t value) {
    host_store(tensor, element_offset(tensor, index), (double)value);
}

/* Expert 1 gets none. */
static void set_ids(uint64_t random_state, const struct call *call) {
    const struct tensor *ids = operand_of(call, "ids");
    for (int64_t i = 0; i < tensor_elements(ids); i++) {
        int64_t id = random_between(&random_state, 0, operand_of(call, "b")->shape[0] - 1);
        set_index(ids, i, id == 1 ? 0 : id);
    }
}

void quant_probe_set_indices(int seed, const struct call *call) {
    if (call->op == &expert_gemm_op)
        set_ids((uint64_t)seed, call);
    if (call->op != &grouped_gemm_op)
        return;
    const struct tensor *offsets = operand_of(call, "offsets"), *sizes = operand_of(call, "sizes");
    const int64_t *shape = operand_of(call, "b")->shape;
    int64_t rows = operand_of(call, "a")->shape[0], groups = shape[0], first = 0;
    uint64_t random_state = (uint64_t)seed;
    for (int64_t group = 0; group < groups; group++) {
        set_index(offsets, group, first);
        int64_t fair = divide_up(rows - first, groups - group);
        if (group % 4 != 1)
            first = smaller(rows, first + random_between(&random_state, fair / 2, 2 * fair));
        for (int axis = 0; tensor_present(sizes) && axis < 2; axis++)
            set_index(sizes, 2 * group + axis,
                      group % 4 == 2 ? shape[1 + axis] : random_between(&random_state, 0, shape[1 + axis]));
    }
    set_index(offsets, groups, rows);
}
