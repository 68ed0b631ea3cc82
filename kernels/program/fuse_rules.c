/* What each pair of ops becomes. Ops, operands and parameters go by their public names. */
#include <string.h>

#include "kernels/core/overlap.h"
#include "kernels/program/fuse.h"
#include "kernels/program/recording.h"
#include "protocol/dtype.h"

static bool is(const struct program_op *op, const char *name) {
    return strcmp(op->call.op->name, name) == 0;
}

static int index_of(const struct program_op *op, const char *operand) {
    return op_operand_index(op->call.op, operand);
}

static bool has(const struct program_op *op, const char *operand) {
    int index = index_of(op, operand);
    return index >= 0 && op->regions[index] >= 0;
}

static const struct tensor *tensor_of(const struct program_op *op, const char *operand) {
    return &op->call.operands[index_of(op, operand)];
}

/* Only for a parameter that the op has. */
static int param_index(const struct program_op *op, const char *name) {
    int index = 0;
    while (strcmp(op->call.op->params[index].name, name) != 0)
        index++;
    return index;
}

static const struct param_value *param_of(const struct program_op *op, const char *name) {
    return &op->call.params[param_index(op, name)];
}

/* Fails for a value that the op does not take. */
static bool set_param(struct program_op *op, const char *name, const char *text) {
    op->call.params[param_index(op, name)].given = false;
    return call_set_text(&op->call, name, text, &(struct error){0});
}

static bool start(struct program_op *op, const char *name, const struct program_op *successor_of) {
    recording_start_op(op, successor_of->number);
    return call_init(&op->call, name, &(struct error){0});
}

static void take(struct program_op *to, const char *as, const struct program_op *from, const char *operand) {
    int target = index_of(to, as), source = index_of(from, operand);
    to->call.operands[target] = from->call.operands[source];
    to->regions[target] = from->regions[source];
    to->row_operands &= ~(1U << target);
    to->row_operands |= (uint32_t)operand_has_rows(from, source) << target;
}

/* Whether the operand has the shape of the op's output at every row count. */
static bool spans_output(const struct program_op *op, const char *operand) {
    const struct tensor *tensor = tensor_of(op, operand), *out = tensor_of(op, "out");
    return tensor->rank == out->rank &&
           memcmp(tensor->shape, out->shape, (size_t)out->rank * sizeof *out->shape) == 0 &&
           operand_has_rows(op, index_of(op, operand)) == operand_has_rows(op, index_of(op, "out"));
}

static const char *input_name(const struct fuse_pair *pair) {
    return pair->consumer->call.op->operands[pair->input].name;
}

/* Of a consumer with the operands a and b. */
static const char *other_name(const struct fuse_pair *pair) {
    return pair->input == index_of(pair->consumer, "a") ? "b" : "a";
}

static bool is_plain_add(const struct program_op *op) {
    return is(op, "add") && has(op, "b") && param_of(op, "alpha")->real == 1;
}

static bool is_activation(const struct program_op *op) {
    return is(op, "relu") || is(op, "gelu") || is(op, "gelu_tanh") || is(op, "silu");
}

/* norm(a + b) */

static bool is_bare_norm(const struct program_op *op) {
    return (is(op, "rms_norm") || is(op, "layer_norm")) && !has(op, "residual") && !has(op, "sum");
}

static bool fold_add_into_norm(const struct fuse_pair *pair, struct program_op *fused) {
    const struct program_op *add = pair->producer;
    if (pair->input != index_of(pair->consumer, "x") || !is_plain_add(add) || !spans_output(add, "a") ||
        !spans_output(add, "b"))
        return false;
    *fused = *pair->consumer;
    take(fused, "x", add, "a");
    take(fused, "residual", add, "b");
    take(fused, "sum", add, "out");
    return true;
}

/* act(gate) * up */

static bool is_product_of_two(const struct program_op *op) {
    return is(op, "mul") && has(op, "b") && spans_output(op, "a") && spans_output(op, "b");
}

static bool fold_activation_into_mul(const struct fuse_pair *pair, struct program_op *fused) {
    const struct program_op *activation = pair->producer, *mul = pair->consumer;
    if (!is_activation(activation) || !start(fused, "gated_act", mul))
        return false;
    take(fused, "gate", activation, "x");
    take(fused, "up", mul, other_name(pair));
    take(fused, "out", mul, "out");
    return set_param(fused, "act", activation->call.op->name);
}

/* gated_act of the two halves of a linear */

static bool is_gate_in_one_dtype(const struct program_op *op) {
    return is(op, "gated_act") && spans_output(op, "gate") && spans_output(op, "up") &&
           tensor_of(op, "gate")->dtype == tensor_of(op, "out")->dtype;
}

static bool join_halves(const struct program_op *op, int input, struct tensor *whole) {
    const struct tensor *gate = tensor_of(op, "gate");
    int last = gate->rank - 1;
    if (input != index_of(op, "gate") || op->regions[input] != op->regions[index_of(op, "up")] ||
        last < (operand_has_rows(op, input) ? 1 : 0) || gate->strides[last] != 1)
        return false;
    struct tensor beside = *gate;
    beside.address += (uint64_t)(gate->shape[last] * dtype_size(gate->dtype));
    *whole = *gate;
    whole->shape[last] *= 2;
    return same_view(&beside, tensor_of(op, "up"));
}

static bool fold_linear_into_gate(const struct fuse_pair *pair, struct program_op *fused) {
    const struct program_op *linear = pair->producer, *gate = pair->consumer;
    if (!is(linear, "linear") || has(linear, "bias") || param_of(linear, "act")->integer != 0 ||
        param_of(linear, "trans_w")->integer == 0 || !start(fused, "gated_linear", linear))
        return false;
    take(fused, "x", linear, "x");
    take(fused, "w", linear, "w");
    take(fused, "out", gate, "out");
    const struct param_spec *act = &gate->call.op->params[param_index(gate, "act")];
    return set_param(fused, "act", act->choices[param_of(gate, "act")->integer]);
}

/* What follows a matrix product */

/* A product that has no activation yet, and whose result has the shape and dtype of the consumer's. */
static bool follows_product(const struct fuse_pair *pair) {
    const struct program_op *op = pair->producer;
    return (is(op, "linear") || is(op, "gemm") || is(op, "gemm_quant")) &&
           param_of(op, "act")->integer == 0 && spans_output(pair->consumer, input_name(pair)) &&
           tensor_of(op, "out")->dtype == tensor_of(pair->consumer, "out")->dtype;
}

static void extend_product(const struct fuse_pair *pair, struct program_op *fused) {
    *fused = *pair->producer;
    take(fused, "out", pair->consumer, "out");
}

/* A constant, or the same for every row. */
static bool is_bias(const struct program_op *add, const char *operand) {
    return !operand_has_rows(add, index_of(add, operand)) &&
           (tensor_of(add, operand)->is_weights || !spans_output(add, operand));
}

static bool fold_bias(const struct fuse_pair *pair, struct program_op *fused) {
    if (!follows_product(pair) || has(pair->producer, "bias") || !is_bias(pair->consumer, other_name(pair)))
        return false;
    extend_product(pair, fused);
    take(fused, "bias", pair->consumer, other_name(pair));
    return true;
}

static bool fold_activation(const struct fuse_pair *pair, struct program_op *fused) {
    if (!follows_product(pair))
        return false;
    extend_product(pair, fused);
    return set_param(fused, "act", pair->consumer->call.op->name);
}

static bool linear_as_gemm(const struct program_op *linear, struct program_op *gemm) {
    if (!start(gemm, "gemm", linear))
        return false;
    take(gemm, "a", linear, "x");
    take(gemm, "b", linear, "w");
    take(gemm, "bias", linear, "bias");
    return set_param(gemm, "trans_b", param_of(linear, "trans_w")->integer ? "t" : "n");
}

static bool fold_residual(const struct fuse_pair *pair, struct program_op *fused) {
    const struct program_op *product = pair->producer;
    if (!follows_product(pair) || is(product, "gemm_quant") || has(product, "c") ||
        !spans_output(pair->consumer, other_name(pair)))
        return false;
    if (is(product, "gemm"))
        *fused = *product;
    else if (!linear_as_gemm(product, fused))
        return false;
    take(fused, "c", pair->consumer, other_name(pair));
    take(fused, "out", pair->consumer, "out");
    return set_param(fused, "beta", "1");
}

const struct fuse_rule FUSE_RULES[] = {
    {is_bare_norm, fold_add_into_norm, .keeps_intermediate = true},
    {is_product_of_two, .fold = fold_activation_into_mul},
    {is_gate_in_one_dtype, fold_linear_into_gate, .join = join_halves},
    {is_plain_add, .fold = fold_bias},
    {is_activation, .fold = fold_activation},
    {is_plain_add, .fold = fold_residual},
    {0},
};
