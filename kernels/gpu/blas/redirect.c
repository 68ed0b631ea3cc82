/* The variants that hand a product to cuBLAS or rocBLAS: copies of what it cannot take, its call, and the
 * epilogue. */
#include <inttypes.h>

#include "kernels/core/arithmetic.h"
#include "kernels/core/library.h"
#include "kernels/gpu/blas/variants.h"
#include "protocol/dtype.h"

enum {
    KNOB_PIECE,
    LARGEST_COPY = 128 << 20, /* bytes */
    /* A batch of several axes takes a call for each step along all but one, and only a few may be this small.
     */
    SMALL_CALL_TERMS = 1 << 22,
    MOST_SMALL_CALLS = 8,
};

static struct blas_problem restated(const struct variant *variant, const void *given) {
    struct blas_problem problem;
    if (variant->family == &blas_family) {
        problem = *(const struct blas_problem *)given;
    } else {
        const struct gemm_problem *gemm = given;
        problem = (struct blas_problem){.gemm = *gemm, .alpha.re = gemm->alpha, .beta.re = gemm->beta};
    }
    blas_orient(&problem);
    return problem;
}

/* The shape of a copy of the matrix, without the batch axes over which it is broadcast. */
static struct gemm_problem copy_of(const struct gemm_problem *problem, const struct gemm_matrix *matrix,
                                   int32_t rows, int32_t cols) {
    struct gemm_problem copy = {
        .m = rows, .n = cols, .batch_rank = problem->batch_rank, .batch = 1, .a = *matrix};
    for (int axis = 0; axis < problem->batch_rank; axis++) {
        copy.batch_shape[axis] = matrix->batch_strides[axis] ? problem->batch_shape[axis] : 1;
        copy.batch *= copy.batch_shape[axis];
    }
    return copy;
}

static bool check_copy(const struct gemm_problem *problem, const struct gemm_matrix *matrix, int32_t rows,
                       int32_t cols, struct error *why) {
    double bytes =
        (double)copy_of(problem, matrix, rows, cols).batch * rows * cols * dtype_size(problem->b.dtype);
    return bytes <= LARGEST_COPY ||
           fail(why, KILN_BAD_VARIANT,
                "BLAS cannot take an operand's layout, and a copy of %.0f bytes is over %d", bytes,
                LARGEST_COPY);
}

static bool fits(const struct variant *variant, const void *given, const int *knobs, struct error *why) {
    (void)knobs;
    const struct blas_problem problem = restated(variant, given);
    const struct gemm_problem *gemm = &problem.gemm;
    int64_t calls = gemm->batch_rank ? gemm->batch / gemm->batch_shape[gemm->batch_rank - 1] : 1;
    if (gemm->k == 0)
        return fail(why, KILN_BAD_VARIANT, "K is 0");
    if (calls > MOST_SMALL_CALLS &&
        (double)gemm->batch * gemm->m * gemm->n * gemm->k < (double)calls * SMALL_CALL_TERMS)
        return fail(why, KILN_BAD_VARIANT, "its batch would take %" PRId64 " small calls", calls);
    return (blas_takes_a(&problem) || check_copy(gemm, &gemm->a, gemm->m, gemm->k, why)) &&
           (blas_takes_b(&problem) || check_copy(gemm, &gemm->b, gemm->k, gemm->n, why)) &&
           (blas_takes_out(&problem) || check_copy(gemm, &gemm->out, gemm->m, gemm->n, why));
}

static bool fits_f32(const struct variant *variant, const void *given, const int *knobs, struct error *why) {
    const struct gemm_problem *problem = given;
    if (problem->b.dtype != KILN_F32)
        return fail(why, KILN_BAD_VARIANT, "b is %s, and it takes f32", dtype_name(problem->b.dtype));
    if (gemm_rows(problem) <= GEMM_INVARIANT_ROWS)
        return fail(why, KILN_BAD_VARIANT, "the row count is %" PRId64 ", and it takes more than %d",
                    gemm_rows(problem), GEMM_INVARIANT_ROWS);
    if (problem->split_k || problem->live_rows)
        return fail(why, KILN_BAD_VARIANT, "it takes neither split_k nor a row count in device memory");
    return fits(variant, given, knobs, why);
}

/* By rows, which is how BLAS can conjugate it. */
static struct gemm_matrix claim_rows(struct plan *plan, const struct gemm_problem *shape, kiln_dtype dtype) {
    struct gemm_matrix matrix = {.row_stride = shape->n, .col_stride = 1, .dtype = dtype};
    int64_t elements = (int64_t)shape->m * shape->n;
    for (int axis = shape->batch_rank - 1; axis >= 0; axis--) {
        matrix.batch_strides[axis] = shape->batch_shape[axis] > 1 ? elements : 0;
        elements *= shape->batch_shape[axis];
    }
    matrix.address = plan_claim_scratch(plan, (uint64_t)(elements * dtype_size(dtype)));
    return matrix;
}

static bool add_copy(struct gpu *gpu, const struct gemm_problem *problem, struct gemm_matrix *matrix,
                     int32_t rows, int32_t cols, struct plan *plan, struct error *error) {
    struct blas_problem copy = {.gemm = copy_of(problem, matrix, rows, cols)};
    *matrix = copy.gemm.out = claim_rows(plan, &copy.gemm, matrix->dtype);
    return blas_add_finish(gpu, copy, plan, error);
}

static struct gemm_matrix claim_sums(struct plan *plan, struct gemm_problem shape) {
    blas_transpose_elements(&shape);
    shape.out = claim_rows(plan, &shape, shape.b.dtype);
    blas_transpose_elements(&shape);
    return shape.out;
}

/* So that small checks have several pieces too. */
static struct blas_cut halves_of(const struct gemm_problem *problem) {
    return (struct blas_cut){(problem->m + 1) / 2, (problem->n + 1) / 2, (problem->k + 1) / 2,
                             (int32_t)smaller((problem->batch + 1) / 2, INT16_MAX)};
}

static bool add_product(const struct device *device, const struct blas_problem *problem, const int *knobs,
                        struct plan *plan, struct error *error) {
    struct vendor_product product = {
        .problem = *problem,
        .cut = device->worker_limit
                   ? halves_of(&problem->gemm)
                   : blas_cut_for_vendor(&problem->gemm, device->info.units, knobs[KNOB_PIECE] * 1e6)};
    product.piece_count = blas_piece_count(&problem->gemm, product.cut);
    if (!gpu_add_launch(plan, &(struct gpu_geometry){0}, &product, sizeof product, error))
        return false;
    plan->launches[plan->launch_count - 1]->calls_vendor = true;
    return true;
}

static bool plan_steps(const struct variant *variant, struct device *device, const void *given,
                       const int *knobs, struct plan *plan, struct error *error) {
    struct gpu *gpu = gpu_of(device);
    struct blas_problem problem = restated(variant, given), rest;
    struct gemm_problem *gemm = &problem.gemm;
    if (!library_wait(device->blas, error) ||
        !(blas_takes_a(&problem) || add_copy(gpu, gemm, &gemm->a, gemm->m, gemm->k, plan, error)) ||
        !(blas_takes_b(&problem) || add_copy(gpu, gemm, &gemm->b, gemm->k, gemm->n, plan, error)))
        return false;
    bool in_place = blas_takes_out(&problem);
    struct gemm_matrix sums = in_place ? gemm->out : claim_sums(plan, *gemm);
    bool has_rest = blas_defer_epilogue(&problem, in_place ? NULL : &sums, &rest);
    return add_product(device, &problem, knobs, plan, error) &&
           (!has_rest || blas_add_finish(gpu, rest, plan, error));
}

/* Millions of FLOPs for each unit: one wave of 128 x 128 tiles, with a complex K of 2,048. */
#define PIECE_KNOB                                                                                           \
    { "piece", 272, 1, 1100 }

/* It bounds how long work cannot yield, so speed must not choose it. */
static const struct knob_advice ADVICE[] = {{.name = "piece"}, {0}};

const struct variant VENDOR_BLAS_VARIANTS[] = {
    {.name = "vendor_blas",
     .family = &blas_family,
     .summary = "cuBLAS or rocBLAS, in pieces",
     .knobs = {PIECE_KNOB},
     .advice = ADVICE,
     .needs_blas = true,
     .fits = fits,
     .plan = plan_steps},
    {.name = "vendor_f32",
     .family = &gemm_family,
     .summary = "cuBLAS or rocBLAS, in pieces: f32 with over 64 rows",
     .knobs = {PIECE_KNOB},
     .advice = ADVICE,
     .needs_blas = true,
     .fits = fits_f32,
     .plan = plan_steps},
    {0},
};
