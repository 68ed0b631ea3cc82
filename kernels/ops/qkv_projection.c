/* qkv_projection: one product if q, k and v lie side by side or the rows are few, and otherwise three. */
#include <inttypes.h>

#include "kernels/core/overlap.h"
#include "kernels/ops/elementwise.h"
#include "kernels/ops/product.h"
#include "kernels/ops/reference.h"
#include "kernels/ops/specimen.h"

enum {
    X,
    W,
    BIAS,
    Q,
    K,
    V,
    OPERAND_COUNT
};

static const struct operand_spec OPERANDS[OPERAND_COUNT] = {
    [X] = {"x", "[..., K]", .summary = "activations: any dtype that gemm takes"},
    [W] = {"w", "[K, Nq + 2 Nkv]",
           .summary = "the columns of q, k and v: x's dtype, or f16 or bf16 when x is f32"},
    [BIAS] = {"bias", "broadcasts to [..., Nq + 2 Nkv]", "added to the product", .optional = true},
    [Q] = {"q", "[..., Nq]", "the first columns", .is_output = true},
    [K] = {"k", "[..., Nkv]", "the next", .is_output = true},
    [V] = {"v", "[..., Nkv]", "the last", .is_output = true},
};

enum {
    Q_SIZE,
    KV_SIZE,
    TRANS_W,
    OUT_DTYPE,
    PARAM_COUNT
};

static const struct param_spec PARAMS[PARAM_COUNT] = {
    [Q_SIZE] = {"q_size", "Nq; 0 takes what kv_size leaves, or else a third", PARAM_INT, "0",
                .max = TENSOR_MAX_DIM},
    [KV_SIZE] = {"kv_size", "Nkv; 0 takes half of what q leaves", PARAM_INT, "0", .max = TENSOR_MAX_DIM},
    [TRANS_W] = {"trans_w", "t when w is [Nq + 2 Nkv, K]", PARAM_CHOICE, "n",
                 .choices = (const char *const[]){"n", "t", NULL}},
    [OUT_DTYPE] = {"out_dtype", "as for gemm; by default that of the outputs, or else of x",
                   .type = PARAM_DTYPE},
};

/* Its `out` gives the right dtype, but is only a part of the product. */
static struct product product_of(const struct call *call) {
    int given = Q;
    while (given < V && !tensor_present(&call->operands[given]))
        given++;
    struct product product = product_plain(&call->operands[X], &call->operands[W], &call->operands[given]);
    product.a.name = "x";
    product.b.name = "w";
    product.b.transposed = call->params[TRANS_W].integer != 0;
    product.bias = &call->operands[BIAS];
    product.out_dtype = (kiln_dtype)call->params[OUT_DTYPE].integer;
    return product;
}

static int64_t width_of(const struct tensor *tensor) {
    return size_from_end(tensor, 1);
}

static bool split_width(const struct call *call, struct tensor *outputs, struct error *error) {
    const int64_t width = width_of(&outputs[Q]), q_size = call->params[Q_SIZE].integer,
                  kv_size = call->params[KV_SIZE].integer;
    int64_t kv = kv_size  ? kv_size
                 : q_size ? (width - q_size) / 2
                          : width / 3,
            q = q_size    ? q_size
                : kv_size ? width - 2 * kv
                          : kv;
    if (q + 2 * kv != width || (width && (q <= 0 || kv <= 0)) || kv < 0 || q < 0)
        return q_size || kv_size
                   ? fail(error, KILN_BAD_SHAPE,
                          "w is %s, whose width of %" PRId64
                          " does not split into q, k and v with q_size=%" PRId64 " and kv_size=%" PRId64,
                          shape_text(&call->operands[W]).text, width, q_size, kv_size)
                   : fail(error, KILN_BAD_SHAPE,
                          "w is %s, whose width of %" PRId64
                          " does not split into 3 equal parts; give q_size or kv_size",
                          shape_text(&call->operands[W]).text, width);
    outputs[K] = outputs[V] = outputs[Q];
    for (int part = Q; part <= V; part++)
        outputs[part].shape[outputs[part].rank - 1] = part == Q ? q : kv;
    return true;
}

static bool infer(const struct call *call, struct tensor *outputs, struct error *error) {
    struct product product = product_of(call);
    if (call->operands[W].rank != 2)
        return fail(error, KILN_BAD_SHAPE, "w is %s but must have two axes",
                    shape_text(&call->operands[W]).text);
    return product_infer(&product, &outputs[Q], error) && tensor_check_size(&outputs[Q], error) &&
           split_width(call, outputs, error);
}

/* `count` entries of the axis that is `back` places from the end, unless the tensor broadcasts along it. */
static struct tensor slice(struct tensor tensor, int back, int64_t first, int64_t count) {
    if (size_from_end(&tensor, back) == 1 || !tensor_present(&tensor))
        return tensor;
    tensor.address += (uint64_t)(first * tensor.strides[tensor.rank - back] * dtype_size(tensor.dtype));
    tensor.shape[tensor.rank - back] = count;
    if (count == 1)
        tensor.strides[tensor.rank - back] = 0;
    return tensor;
}

/* q, carried on as far as k and v are wide. */
static struct tensor widened_q(const struct call *call) {
    struct tensor whole = call->operands[Q];
    whole.shape[whole.rank - 1] += 2 * width_of(&call->operands[K]);
    whole.strides[whole.rank - 1] += whole.strides[whole.rank - 1] == 0;
    return whole;
}

static struct tensor part_of(const struct call *call, const struct tensor *whole, int back, int part) {
    int64_t first = part == Q ? 0 : width_of(&call->operands[Q]) + (part - K) * width_of(&call->operands[K]);
    return slice(*whole, back, first, width_of(&call->operands[part]));
}

static bool lie_side_by_side(const struct call *call, const struct tensor *whole) {
    for (int part = K; part <= V; part++) {
        struct tensor expected = part_of(call, whole, 1, part);
        if (!same_view(&expected, &call->operands[part]))
            return false;
    }
    return true;
}

static bool lower_whole(const struct call *call, const struct tensor *whole, struct planner *planner,
                        struct error *error) {
    struct product product = product_of(call);
    product.out = whole;
    return product_solve(&product, planner, error);
}

static bool lower_part(const struct call *call, int part, struct planner *planner, struct error *error) {
    struct product product = product_of(call);
    struct tensor w = part_of(call, product.b.tensor, product.b.transposed ? 2 : 1, part),
                  bias = part_of(call, product.bias, 1, part);
    product.b.tensor = &w;
    product.bias = &bias;
    product.out = &call->operands[part];
    return product_solve(&product, planner, error);
}

/* The order of summation may depend on N, so few rows are always one product, wherever the outputs lie. */
static bool lower(const struct call *call, struct planner *planner, struct error *error) {
    struct tensor whole = widened_q(call);
    if (tensor_elements(&whole) == 0)
        return true;
    if (lie_side_by_side(call, &whole))
        return lower_whole(call, &whole, planner, error);
    if (tensor_elements(&whole) / width_of(&whole) > GEMM_INVARIANT_ROWS)
        return lower_part(call, Q, planner, error) && lower_part(call, K, planner, error) &&
               lower_part(call, V, planner, error);
    planner_claim(planner, &whole);
    bool ok = lower_whole(call, &whole, planner, error);
    for (int part = Q; ok && part <= V; part++) {
        struct formula copy = {
            .function = ELEMENT_COPY,
            .tensors = {[WALK_A] = part_of(call, &whole, 1, part), [WALK_OUT] = call->operands[part]}};
        ok = formula_lower(&copy, planner, error);
    }
    return ok;
}

static bool take_part(const struct call *call, const struct expected *all, int part, int64_t *first,
                      struct expected *out, struct error *error) {
    const struct tensor whole = widened_q(call), *own = &call->operands[part];
    const int64_t entries = dtype_parts(own->dtype), width = width_of(own) * entries,
                  count = tensor_elements(own) * entries;
    if (!expected_allocate(out, count, error))
        return false;
    for (int64_t i = 0; i < count; i++) {
        int64_t from = i / width * width_of(&whole) * entries + *first + i % width;
        out->values[i] = all->values[from];
        out->bounds[i] = all->bounds[from];
    }
    *first += width;
    return true;
}

static bool reference(const struct call *call, struct expected *outputs, struct error *error) {
    const struct tensor whole = widened_q(call);
    struct expected results[OP_MAX_OPERANDS] = {0}, *all = &results[op_operand_index(&linear_op, "out")];
    struct call linear;
    int64_t first = 0;
    bool ok = call_begin(&linear, &linear_op, error) &&
              call_set_text(&linear, "trans_w", TRANSPOSE_NAMES[call->params[TRANS_W].integer], error) &&
              call_set_operand(&linear, "out", &whole, error);
    for (int i = X; ok && i <= BIAS; i++)
        ok = call_set_operand(&linear, OPERANDS[i].name, &call->operands[i], error);
    ok = ok && linear_op.reference(&linear, results, error);
    for (int part = Q; ok && part <= V; part++)
        ok = take_part(call, all, part, &first, &outputs[part], error);
    expected_free(all);
    return ok;
}

const struct op qkv_projection_op = {
    .name = "qkv_projection",
    .summary = "x @ w + bias, with its columns divided among q, k and v",
    .operands = OPERANDS,
    .operand_count = OPERAND_COUNT,
    .params = PARAMS,
    .param_count = PARAM_COUNT,
    .is_product = true,
    .detail = &(const struct product_reader){product_of},
    .main_family = &gemm_family,
    .specimen = &QKV_SPECIMEN,
    .infer = infer,
    .cost = product_cost,
    .by_rows = product_by_rows,
    .lower = lower,
    .reference = reference,
};
