/* What the element-wise ops share. Each op's inputs come first, then its one output, and its last parameter
 * is out_dtype if it has any input. */
#ifndef KILN_KERNELS_ELEMENTWISE_H
#define KILN_KERNELS_ELEMENTWISE_H

#include "kernels/ops/elementwise_problem.h"
#include "kernels/ops/family.h"
#include "kernels/ops/gemm_problem.h"
#include "kernels/ops/scaled.h"

/* A call, as a function of three inputs. */
struct formula {
    enum element_function function;
    enum activation act;
    struct tensor tensors[WALK_VIEWS];
    double constants[WALK_OUT]; /* for absent inputs */
};

/* An op's `detail`. */
struct elementwise_op {
    enum element_function function;
    enum activation act;
    /* Optional. Completes a formula whose tensors are the op's operands in order. */
    void (*complete)(const struct call *call, struct formula *formula);
};

#define ELEMENTWISE_OUT_DTYPE_PARAM                                                                          \
    {                                                                                                        \
        .name = "out_dtype", .summary = "by default that of out, or else of the first value",                \
        .type = PARAM_DTYPE                                                                                  \
    }

/* Defines NAME_op. The arguments after its shape rule are its elementwise_op. */
#define ELEMENTWISE_OP(...) ELEMENTWISE_OP_WITH(NULL, __VA_ARGS__)
#define ELEMENTWISE_OP_WITH(op_specimen, op_name, op_summary, op_operands, op_params, op_infer, ...)         \
    const struct op op_name##_op = {.name = #op_name,                                                        \
                                    .summary = op_summary,                                                   \
                                    .operands = op_operands,                                                 \
                                    .operand_count = sizeof(op_operands) / sizeof *(op_operands),            \
                                    .params = op_params,                                                     \
                                    .param_count = sizeof(op_params) / sizeof *(op_params),                  \
                                    .detail = &(const struct elementwise_op){.function = __VA_ARGS__},       \
                                    .specimen = op_specimen,                                                 \
                                    .infer = op_infer,                                                       \
                                    .cost = elementwise_cost,                                                \
                                    .by_rows = elementwise_by_rows,                                          \
                                    .lower = elementwise_lower,                                              \
                                    .reference = elementwise_reference}

struct formula formula_of(const struct call *call);
bool formula_lower(const struct formula *formula, struct planner *planner, struct error *error);

/* For ids that must be below `count`. It has no strides yet. */
struct id_range id_range_of(const struct tensor *ids, int64_t count);

/* Lowers an embedding whose output is not empty. */
bool look_up_rows(const struct tensor *weight, const struct tensor *ids, const struct tensor *out,
                  struct planner *planner, struct error *error);

/* A shape rule: the inputs from `first_value` on, and the output, have dtypes in the set, and all broadcast.
 */
bool elementwise_infer(const struct call *call, int first_value, unsigned dtypes, struct tensor *outputs,
                       struct error *error);

struct op_cost elementwise_cost(const struct call *call);
bool elementwise_by_rows(const struct call *call, uint32_t operands);
bool elementwise_lower(const struct call *call, struct planner *planner, struct error *error);
bool elementwise_reference(const struct call *call, struct expected *outputs, struct error *error);

#endif
