/* factorized_matmul: the host finds two thin factors of the result, and the device multiplies them. */
#include <inttypes.h>

#include "kernels/core/arithmetic.h"
#include "kernels/ops/elementwise.h"
#include "kernels/ops/factorized.h"
#include "kernels/ops/product.h"

enum {
    MOST_ELEMENTS = 1 << 22 /* of a matrix that LAPACK takes apart, which nothing can interrupt */
};

static const struct operand_spec OPERANDS[FACTORIZED_OPERAND_COUNT] = {
    [FACTORIZED_A] = {"a", "[M, K]", .summary = "any dtype that gemm takes"},
    [FACTORIZED_B] = {"b", "[K, N]", .summary = "a's dtype, or f16 or bf16 when a is f32"},
    [FACTORIZED_OUT] = {"out", "[M, N]", "the result", .is_output = true},
};

enum {
    RANK,
    OUT_DTYPE,
    PARAM_COUNT
};

static const struct param_spec PARAMS[PARAM_COUNT] = {
    [RANK] = {"rank", "how many singular values to keep, at most; required", PARAM_INT, .max = INT64_MAX},
    [OUT_DTYPE] = PRODUCT_OUT_DTYPE_PARAM,
};

static struct product product_of(const struct call *call) {
    const struct tensor *operands = call->operands;
    struct product product =
        product_plain(&operands[FACTORIZED_A], &operands[FACTORIZED_B], &operands[FACTORIZED_OUT]);
    product.out_dtype = (kiln_dtype)call->params[OUT_DTYPE].integer;
    return product;
}

/* The sizes of a * b, and the most that its rank can be. */
struct sizes {
    int64_t m, n, k, full_rank;
};

static struct sizes sizes_of(const struct call *call) {
    const int64_t *a = call->operands[FACTORIZED_A].shape, *b = call->operands[FACTORIZED_B].shape;
    return (struct sizes){a[0], b[1], a[1], smaller(smaller(a[0], b[1]), a[1])};
}

int64_t factorized_rank(const struct call *call) {
    return smaller(call->params[RANK].integer, sizes_of(call).full_rank);
}

static bool needs_svd(const struct call *call) {
    return factorized_rank(call) > 0 && factorized_rank(call) < sizes_of(call).full_rank;
}

static bool infer(const struct call *call, struct tensor *outputs, struct error *error) {
    static const char *const AXES[FACTORIZED_OPERAND_COUNT] = {"MK", "KN"};
    struct product product = product_of(call);
    struct sizes sizes = sizes_of(call);
    if (!call->params[RANK].given)
        return fail(error, KILN_BAD_PARAMETER, "parameter rank is missing");
    if (!product_infer(&product, &outputs[FACTORIZED_OUT], error) || !call_check_axes(call, AXES, error))
        return false;
    return !needs_svd(call) || sizes.full_rank * larger(sizes.m, sizes.n) <= MOST_ELEMENTS ||
           fail(error, KILN_LIMIT_EXCEEDED,
                "a is %s and b is %s, so the SVD would be of %" PRId64 " x %" PRId64
                " elements; the limit is %d",
                shape_text(product.a.tensor).text, shape_text(product.b.tensor).text,
                larger(sizes.m, sizes.n), sizes.full_rank, MOST_ELEMENTS);
}

/* Only the device's work counts. */
static struct op_cost cost(const struct call *call) {
    struct op_cost total = product_cost(call);
    struct sizes sizes = sizes_of(call);
    if (needs_svd(call))
        total.flops *=
            (double)(factorized_rank(call) + (sizes.k > sizes.full_rank ? sizes.k : 0)) / (double)sizes.k;
    return total;
}

static struct tensor claim_matrix(struct planner *planner, kiln_dtype dtype, int64_t rows, int64_t cols) {
    struct tensor matrix = {.dtype = dtype, .rank = 2, .shape = {rows, cols}};
    planner_claim(planner, &matrix);
    return matrix;
}

static bool multiply(const struct tensor *a, const struct tensor *b, const struct tensor *out,
                     struct planner *planner, struct error *error) {
    struct product product = product_plain(a, b, out);
    return product_solve(&product, planner, error);
}

static bool copy(const struct tensor *from, const struct tensor *to, struct planner *planner,
                 struct error *error) {
    struct formula formula = {.function = ELEMENT_COPY, .tensors = {[WALK_A] = *from, [WALK_OUT] = *to}};
    return formula_lower(&formula, planner, error);
}

/* The range of scratch from `first` to the last claim. The matrices get their offsets in it. */
static struct host_range close_range(const struct plan *plan, struct tensor *first, struct tensor *second) {
    struct host_range range = {first->address, plan->scratch + plan->scratch_size - first->address};
    second->address -= range.address;
    first->address = 0;
    return range;
}

/* With a short K, the factors are smaller than their product. */
static bool lower_with_svd(const struct call *call, struct planner *planner, struct error *error) {
    const struct tensor *a = &call->operands[FACTORIZED_A], *b = &call->operands[FACTORIZED_B];
    const struct sizes sizes = sizes_of(call);
    const kiln_dtype wide = dtype_in(b->dtype, DTYPES_HALF) ? KILN_F32 : b->dtype;
    const bool is_thin = sizes.k < smaller(sizes.m, sizes.n);
    const struct tensor left = claim_matrix(planner, wide, sizes.m, factorized_rank(call));
    const struct tensor right = claim_matrix(planner, wide, factorized_rank(call), sizes.n);
    struct truncation work = {
        .step = {.size = sizeof work, .run = truncation_run}, .left = left, .right = right};
    work.step.output = close_range(planner->plan, &work.left, &work.right);
    const struct tensor first = work.a =
        claim_matrix(planner, is_thin ? b->dtype : wide, sizes.m, is_thin ? sizes.k : sizes.n);
    const struct tensor second = work.b =
        is_thin ? claim_matrix(planner, b->dtype, sizes.k, sizes.n) : (struct tensor){0};
    work.step.input = close_range(planner->plan, &work.a, &work.b);
    return (is_thin ? copy(a, &first, planner, error) && copy(b, &second, planner, error)
                    : multiply(a, b, &first, planner, error)) &&
           plan_add_host_step(planner->plan, &work.step, error) &&
           multiply(&left, &right, &call->operands[FACTORIZED_OUT], planner, error);
}

static bool lower(const struct call *call, struct planner *planner, struct error *error) {
    struct tensor a = call->operands[FACTORIZED_A], b = call->operands[FACTORIZED_B];
    if (tensor_elements(&call->operands[FACTORIZED_OUT]) == 0)
        return true;
    if (needs_svd(call))
        return lower_with_svd(call, planner, error);
    if (factorized_rank(call) == 0)
        a.shape[1] = b.shape[0] = 0;
    return multiply(&a, &b, &call->operands[FACTORIZED_OUT], planner, error);
}

const struct op factorized_matmul_op = {
    .name = "factorized_matmul",
    .summary = "the best approximation of a @ b that has at most that rank: its truncated SVD",
    .operands = OPERANDS,
    .operand_count = FACTORIZED_OPERAND_COUNT,
    .params = PARAMS,
    .param_count = PARAM_COUNT,
    .has_host_step = true,
    .detail = &(const struct product_reader){product_of},
    .main_family = &gemm_family,
    .infer = infer,
    .cost = cost,
    .lower = lower,
    .reference = factorized_reference,
};
