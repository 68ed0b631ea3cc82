#include <inttypes.h>

#include "kernels/ops/quant_product.h"
#include "kernels/ops/reference.h"
#include "kernels/ops/specimen.h"

enum {
    A,
    A_SCALE,
    A_ZERO,
    B,
    B_SCALE,
    B_ZERO,
    OFFSETS,
    SIZES,
    OUT,
    OPERAND_COUNT
};

static const struct operand_spec OPERANDS[OPERAND_COUNT] = {
    [A] = {"a", "[T, K]", .summary = "the rows of all groups, in the dtypes of gemm_quant"},
    SCALED_COMPANIONS("a"),
    [B] = {"b", "[G, N, K]", .summary = "a matrix for each of at most 65,536 groups"},
    SCALED_COMPANIONS("b"),
    [OFFSETS] = {"offsets", "[G + 1]", .summary = "i32 or i64, from 0 to T and never decreasing"},
    [SIZES] = {"sizes", "[G, 2]",
               "i32 or i64: each group's own N and K; a and b are padded, and out gets zeros",
               .optional = true},
    [OUT] = {"out", "[T, N]", "the result; i32 for i8 with no scale or zero", .is_output = true},
};

enum {
    A_BLOCK,
    B_BLOCK,
    OUT_DTYPE,
    PARAM_COUNT
};

static const struct param_spec PARAMS[PARAM_COUNT] = {
    [A_BLOCK] = SCALED_BLOCK_PARAM("a_"),
    [B_BLOCK] = SCALED_BLOCK_PARAM("b_"),
    [OUT_DTYPE] = SCALED_OUT_DTYPE_PARAM,
};

struct parts {
    struct scaled a, b;
    const struct tensor *offsets, *sizes, *out;
    int32_t rows, groups, n, k;
};

static struct parts parts_of(const struct call *call) {
    const struct tensor *b = &call->operands[B];
    return (struct parts){
        .a = scaled_of(call, A, "a_", A_BLOCK),
        .b = scaled_of(call, B, "b_", B_BLOCK),
        .offsets = &call->operands[OFFSETS],
        .sizes = &call->operands[SIZES],
        .out = &call->operands[OUT],
        .rows = (int32_t)size_from_end(&call->operands[A], 2),
        .groups = (int32_t)size_from_end(b, 3),
        .n = (int32_t)size_from_end(b, 2),
        .k = (int32_t)size_from_end(b, 1),
    };
}

static bool check_groups(const struct parts *parts, struct error *error) {
    const struct tensor *offsets = parts->offsets, *sizes = parts->sizes;
    struct shape_text b = shape_text(parts->b.values);
    if (parts->groups > ROUTING_MAX_GROUPS)
        return fail(error, KILN_LIMIT_EXCEEDED, "b is %s, but the limit is %d groups", b.text,
                    ROUTING_MAX_GROUPS);
    if (parts->groups == 0 && parts->rows > 0)
        return fail(error, KILN_BAD_SHAPE, "b is %s, so there is no group for the %d rows of a", b.text,
                    parts->rows);
    if (offsets->rank != 1 || offsets->shape[0] != parts->groups + 1)
        return fail(error, KILN_BAD_SHAPE, "offsets is %s but must be [%d], since b is %s",
                    shape_text(offsets).text, parts->groups + 1, b.text);
    if (tensor_present(sizes) && dtype_in(parts->b.values->dtype, DTYPES_BLOCKED))
        return fail(error, KILN_BAD_OPERAND, "b is %s, whose blocks sizes could cut, so it takes none",
                    dtype_name(parts->b.values->dtype));
    if (tensor_present(sizes) &&
        (sizes->rank != 2 || sizes->shape[0] != parts->groups || sizes->shape[1] != 2))
        return fail(error, KILN_BAD_SHAPE, "sizes is %s but must be [%d, 2], since b is %s",
                    shape_text(sizes).text, parts->groups, b.text);
    return check_dtype_in("offsets", offsets->dtype, DTYPES_INDEX, error) &&
           check_dtype_in("sizes", sizes->dtype, DTYPES_INDEX, error);
}

static bool infer(const struct call *call, struct tensor *outputs, struct error *error) {
    struct parts parts = parts_of(call);
    struct tensor *out = &outputs[OUT];
    *out = (struct tensor){
        .dtype = quant_is_integer(&parts.a, &parts.b) ? KILN_I32 : plain_dtype_for(parts.a.values->dtype),
        .rank = 2,
        .shape = {parts.rows, parts.n}};
    return quant_check_rank("a", parts.a.values, 2, "[T, K]", error) &&
           quant_check_rank("b", parts.b.values, 3, "[G, N, K]", error) &&
           quant_check_factors(&parts.a, &parts.b, error) && check_groups(&parts, error) &&
           choose_out_dtype(call, OUT, OUT_DTYPE, DTYPES_PLAIN | DTYPE_BIT(out->dtype), &out->dtype, error);
}

/* At most: the offsets decide how many groups are read. */
static struct op_cost cost(const struct call *call) {
    struct parts parts = parts_of(call);
    double touched = parts.rows < parts.groups ? (double)parts.rows / parts.groups : 1;
    return (struct op_cost){
        .flops = 2.0 * parts.rows * parts.n * parts.k,
        .bytes = scaled_bytes(&parts.a) + touched * scaled_bytes(&parts.b) + stored_bytes(parts.out),
    };
}

static bool lower(const struct call *call, struct planner *planner, struct error *error) {
    struct parts parts = parts_of(call);
    if (parts.groups == 0)
        return true;
    struct quant_gemm_problem product = {.m = parts.rows,
                                         .call_rows = parts.rows,
                                         .groups = parts.groups,
                                         .ragged = tensor_present(parts.sizes),
                                         .out = quant_view_of(parts.out)};
    quant_claim_spans(&product, product.m, planner);
    struct routing_problem bound = {
        .step = ROUTING_BOUND,
        .rows = parts.rows,
        .groups = parts.groups,
        .n = parts.n,
        .k = parts.k,
        .spans = product.spans,
        .offsets = {.address = parts.offsets->address,
                    .row_stride = parts.offsets->strides[0],
                    .dtype = parts.offsets->dtype},
        .sizes = quant_view_of(parts.sizes),
    };
    if (!planner->solve(planner, &routing_family, &bound, error))
        return false;
    return tensor_elements(parts.out) == 0 ||
           (quant_set_factors(&product, &parts.a, &parts.b, planner, error) &&
            planner->solve(planner, &quant_gemm_family, &product, error));
}

static bool read_index(const char *name, const struct tensor *tensor, int64_t index, int32_t least,
                       int32_t most, int32_t *result, struct error *error) {
    double value = host_nth(tensor, index);
    if (value < least || value > most)
        return fail(error, KILN_BAD_INDEX, "entry %" PRId64 " of %s is %.0f but must be from %d to %d", index,
                    name, value, least, most);
    *result = (int32_t)value;
    return true;
}

/* Moves `span` on to the whole of a group. */
static bool read_group(const struct parts *parts, int32_t group, struct row_span *span, struct error *error) {
    int32_t first = span->first_row + span->rows, end;
    int32_t least = group + 1 == parts->groups ? parts->rows : first;
    if (!read_index("offsets", parts->offsets, group + 1, least, parts->rows, &end, error))
        return false;
    *span = (struct row_span){
        .group = group, .first_row = first, .rows = end - first, .n = parts->n, .k = parts->k};
    return !tensor_present(parts->sizes) ||
           (read_index("sizes", parts->sizes, 2 * (int64_t)group, 0, parts->n, &span->n, error) &&
            read_index("sizes", parts->sizes, 2 * (int64_t)group + 1, 0, parts->k, &span->k, error));
}

static bool reference(const struct call *call, struct expected *outputs, struct error *error) {
    static const struct tensor NO_BIAS;
    struct parts parts = parts_of(call);
    struct row_span span = {0};
    bool ok = expected_allocate(&outputs[OUT], tensor_elements(parts.out), error) &&
              read_index("offsets", parts.offsets, 0, 0, 0, &span.first_row, error);
    for (int32_t group = 0; ok && group < parts.groups; group++)
        ok = read_group(&parts, group, &span, error) &&
             (span.rows == 0 || quant_reference_span(&parts.a, &parts.b, span, &NO_BIAS, ACT_NONE, parts.out,
                                                     &outputs[OUT], error));
    return ok;
}

const struct op grouped_gemm_op = {
    .name = "grouped_gemm",
    .summary = "a[offsets[g]:offsets[g + 1]] @ b[g].T for every group g, of the dequantized values",
    .operands = OPERANDS,
    .operand_count = OPERAND_COUNT,
    .params = PARAMS,
    .param_count = PARAM_COUNT,
    .is_product = true,
    .main_family = &quant_gemm_family,
    .specimen = &GROUPED_SPECIMEN,
    .infer = infer,
    .cost = cost,
    .lower = lower,
    .reference = reference,
};
