/* From scaled operands to the factors of a quant_gemm_problem. */
#include "kernels/core/arithmetic.h"
#include "kernels/ops/convert.h"
#include "kernels/ops/quant_product.h"

static const struct tensor ABSENT;

struct quant_view quant_view_of(const struct tensor *tensor) {
    return (struct quant_view){
        .address = tensor->address,
        .group_stride = tensor_broadcast_stride(tensor, 3, 0),
        .row_stride = tensor_broadcast_stride(tensor, 2, 0),
        .col_stride = tensor_broadcast_stride(tensor, 1, 0),
        .dtype = tensor->dtype,
        .is_weights = tensor->is_weights,
    };
}

bool quant_view_of_rows(const struct tensor *tensor, struct quant_view *view) {
    *view = quant_view_of(tensor);
    view->group_stride = 0;
    int64_t rows = 1;
    for (int axis = tensor->rank - 2; axis >= 0; rows *= tensor->shape[axis--]) {
        if (tensor->shape[axis] == 1)
            continue;
        if (rows == 1)
            view->row_stride = tensor->strides[axis];
        else if (tensor->strides[axis] != (__int128)view->row_stride * rows)
            return false;
    }
    return true;
}

static int64_t elements_per_alignment(kiln_dtype dtype) {
    return QUANT_GEMM_A_ALIGNMENT * 8 / dtype_bits(dtype);
}

static int64_t aligned_pitch(const struct tensor *tensor, kiln_dtype dtype) {
    return round_up(size_from_end(tensor, 1), elements_per_alignment(dtype));
}

struct tensor quant_claim_rows(const struct tensor *shape, kiln_dtype dtype, struct planner *planner) {
    struct tensor rows = tensor_like(shape, dtype);
    int last = rows.rank - 1;
    rows.shape[last] = aligned_pitch(shape, dtype);
    uint64_t size = tensor_make_dense(&rows);
    rows.address = plan_claim_scratch(planner->plan, size);
    rows.shape[last] = shape->shape[last];
    return rows;
}

/* Whether the values, whose rows `view` walks, may serve as a's. It gives the strides that a view leaves 0.
 */
static bool adopt_rows(const struct tensor *values, struct quant_view *view) {
    int64_t k = size_from_end(values, 1);
    if (k == 1)
        view->col_stride = 1;
    if (leading_rows(values) == 1)
        view->row_stride = aligned_pitch(values, values->dtype);
    return view->col_stride == 1 && view->address % QUANT_GEMM_A_ALIGNMENT == 0 && view->row_stride >= k &&
           view->row_stride % elements_per_alignment(values->dtype) == 0;
}

static bool set_values(struct quant_view *view, const struct tensor *values, kiln_dtype precision,
                       struct planner *planner, struct error *error) {
    if (values->dtype == precision && quant_view_of_rows(values, view) && adopt_rows(values, view))
        return true;
    struct tensor copy = quant_claim_rows(values, precision, planner);
    *view = (struct quant_view){.address = copy.address,
                                .row_stride = aligned_pitch(values, precision),
                                .col_stride = 1,
                                .dtype = precision};
    return convert_copy(values, &copy, planner, error);
}

static bool flatten_blocks(const struct scaled *a, const struct tensor *companion, struct quant_view *view) {
    struct tensor blocks = scaled_scale_shape(a), spread = tensor_spread(companion, &blocks);
    return quant_view_of_rows(tensor_present(companion) ? &spread : &ABSENT, view);
}

/* Writes out a scale or zero for each row. */
static bool repeat_for_rows(const struct scaled *a, const struct tensor *companion, struct quant_view *view,
                            struct planner *planner, struct error *error) {
    if (!tensor_present(companion))
        return true;
    struct tensor ones = tensor_like(a->values, KILN_DTYPE_NONE), blocks = scaled_scale_shape(a);
    ones.shape[ones.rank - 1] = size_from_end(&blocks, 1);
    struct tensor rows = quant_claim_rows(&ones, KILN_F32, planner);
    struct scaled source = {.values = &ones,
                            .scale = companion,
                            .zero = &ABSENT,
                            .block_rows = a->block_rows,
                            .block_columns = 1};
    return quant_view_of_rows(&rows, view) &&
           convert_lower(CONVERT_DEQUANTIZE, &source, &rows, planner, error);
}

/* The leading axes of a become rows, so its blocks must carry on from one matrix to the next. */
static bool set_row_scales(struct quant_factor *factor, const struct scaled *a, struct planner *planner,
                           struct error *error) {
    int64_t matrix_rows = size_from_end(a->values, 2);
    bool flat = flatten_blocks(a, a->scale, &factor->scale) && flatten_blocks(a, a->zero, &factor->zero);
    bool straddles = matrix_rows < leading_rows(a->values) && matrix_rows % factor->block_rows != 0 &&
                     (factor->scale.row_stride || factor->zero.row_stride);
    if (flat && !straddles)
        return true;
    factor->block_rows = 1;
    return repeat_for_rows(a, a->scale, &factor->scale, planner, error) &&
           repeat_for_rows(a, a->zero, &factor->zero, planner, error);
}

static struct quant_factor factor_of(const struct scaled *operand) {
    return (struct quant_factor){
        .values = quant_view_of(operand->values),
        .scale = quant_view_of(operand->scale),
        .zero = quant_view_of(operand->zero),
        .block_rows = (int32_t)scaled_block_rows(operand),
        .block_k = (int32_t)scaled_block_columns(operand),
    };
}

static void widen_constant_blocks(struct quant_factor *factor, int64_t rows, int64_t k) {
    if (!factor->scale.row_stride && !factor->zero.row_stride)
        factor->block_rows = (int32_t)rows;
    if (!factor->scale.col_stride && !factor->zero.col_stride)
        factor->block_k = (int32_t)larger(k, 1);
}

/* Against blocks, a kernel may round f32 rows itself, which saves a launch. */
static bool keeps_f32(struct quant_gemm_problem *problem, const struct tensor *values,
                      struct planner *planner) {
    return values->dtype == KILN_F32 && dtype_in(problem->b.values.dtype, DTYPES_BLOCKED) &&
           quant_view_of_rows(values, &problem->a.values) && adopt_rows(values, &problem->a.values) &&
           planner_has_kernel(planner, &quant_gemm_family, problem);
}

bool quant_set_factors(struct quant_gemm_problem *problem, const struct scaled *a, const struct scaled *b,
                       struct planner *planner, struct error *error) {
    int64_t b_rows = size_from_end(b->values, 2);
    problem->n = (int32_t)(problem->swiglu ? b_rows / 2 : b_rows);
    problem->k = (int32_t)size_from_end(b->values, 1);
    problem->groups = (int32_t)size_from_end(b->values, 3);
    problem->a = factor_of(a);
    problem->b = factor_of(b);
    if (problem->k == 0) /* the scales of nothing may be empty too */
        problem->a.scale = problem->a.zero = problem->b.scale = problem->b.zero = (struct quant_view){0};
    else if (!set_row_scales(&problem->a, a, planner, error))
        return false;
    widen_constant_blocks(&problem->a, leading_rows(a->values), problem->k);
    widen_constant_blocks(&problem->b, b_rows, problem->k);
    return keeps_f32(problem, a->values, planner) ||
           set_values(&problem->a.values, a->values, quant_precision(a->values->dtype, b->values->dtype),
                      planner, error);
}

int32_t quant_span_rows(const struct quant_gemm_problem *problem) {
    return (int32_t)clamp(problem->call_rows, 1, SPAN_MAX_ROWS);
}

void quant_claim_spans(struct quant_gemm_problem *problem, int64_t busiest, struct planner *planner) {
    /* Each group that has a row starts a span, and only a full span can start another. */
    int64_t started = smaller(problem->groups, problem->m), full = quant_span_rows(problem);
    int64_t most = smaller(started + (problem->m - started) / full, started * divide_up(busiest, full));
    problem->most_spans = (int32_t)most;
    problem->spans = plan_claim_scratch(planner->plan,
                                        sizeof(struct span_list) + (uint64_t)most * sizeof(struct row_span));
}
