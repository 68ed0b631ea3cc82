/* The launches around a GPU GEMM's main kernel. */
#include <stdlib.h>

#include "kernels/gpu/gemm_variants.h"
#include "kernels/gpu/portable/gemm_args.h"
#include "protocol/dtype.h"

enum {
    LINE_ALIGNMENT = 16,
    /* A long K is cut up only as far as the partial sums stay this small. */
    PARTIALS_BUDGET = 256 << 20,
};

static bool is_aligned_stride(int64_t stride, kiln_dtype dtype) {
    return stride % (LINE_ALIGNMENT / dtype_size(dtype)) == 0;
}

bool gemm_has_aligned_lines(const struct gemm_matrix *matrix, int32_t rows, int32_t cols,
                            enum gemm_axis axis) {
    bool contiguous =
        axis == ALONG_COLS ? cols <= 1 || matrix->col_stride == 1 : rows <= 1 || matrix->row_stride == 1;
    bool aligned =
        matrix->address % LINE_ALIGNMENT == 0 &&
        is_aligned_stride(axis == ALONG_COLS ? matrix->row_stride : matrix->col_stride, matrix->dtype);
    for (int i = 0; i < GEMM_MAX_BATCH_RANK; i++)
        aligned = aligned && is_aligned_stride(matrix->batch_strides[i], matrix->dtype);
    return contiguous && aligned;
}

static bool is_best_read_along_k(int64_t k_stride, int64_t other_stride) {
    return other_stride == 0 || (k_stride != 0 && llabs(k_stride) <= llabs(other_stride));
}

struct portable_gemm_args gemm_portable_args(const struct gemm_problem *problem, uint32_t workers) {
    return (struct portable_gemm_args){
        .problem = *problem,
        .workers = workers,
        .split_length = gemm_split_length(problem->k, problem->split_k),
        .a_along_k = is_best_read_along_k(problem->a.col_stride, problem->a.row_stride),
        .b_along_k = is_best_read_along_k(problem->b.row_stride, problem->b.col_stride),
    };
}

bool gemm_add_portable(struct gpu *gpu, const char *source, const char *name,
                       const struct gemm_problem *problem, int64_t tiles, struct plan *plan,
                       struct error *error) {
    struct gpu_geometry geometry = {.threads = PORTABLE_THREADS, .cluster = 1};
    if (!gpu_find_workers(gpu, source, name, tiles, &geometry, error))
        return false;
    struct portable_gemm_args args = gemm_portable_args(problem, geometry.blocks);
    return gpu_add_launch(plan, &geometry, &args, sizeof args, error);
}

bool gemm_add_finish(struct gpu *gpu, const struct gemm_problem *problem, struct plan *plan,
                     struct error *error) {
    int64_t tiles = divide_up(problem->batch * problem->m * divide_up(problem->n, 4), FINISH_TILE_QUADS);
    return gemm_add_portable(gpu, "gemm_finish", "gemm_finish", problem, tiles, plan, error);
}

/* Places `copies` of a batch of m x n matrices in scratch, and returns the elements in one copy. */
static int64_t claim_matrix(struct plan *plan, const struct gemm_problem *shape, kiln_dtype dtype, int copies,
                            struct gemm_matrix *matrix) {
    int64_t pitch = round_up(shape->n, LINE_ALIGNMENT / dtype_size(dtype));
    *matrix = (struct gemm_matrix){.dtype = dtype, .row_stride = pitch, .col_stride = 1};
    int64_t elements = pitch * shape->m;
    for (int axis = shape->batch_rank - 1; axis >= 0; axis--) {
        matrix->batch_strides[axis] = shape->batch_shape[axis] > 1 ? elements : 0;
        elements *= shape->batch_shape[axis];
    }
    matrix->address = plan_claim_scratch(plan, (uint64_t)elements * (uint64_t)(copies * dtype_size(dtype)));
    return elements;
}

/* Replaces a rows x cols matrix of the problem by a copy in b's dtype, with aligned rows. */
static bool add_copy(struct gpu *gpu, const struct gemm_problem *problem, struct gemm_matrix *matrix,
                     int32_t rows, int32_t cols, struct plan *plan, struct error *error) {
    struct gemm_problem copy = {.m = rows,
                                .n = cols,
                                .batch_rank = problem->batch_rank,
                                .batch = 1,
                                .alpha = 1,
                                .split_k = 1,
                                .a = *matrix};
    for (int axis = 0; axis < problem->batch_rank; axis++) {
        copy.batch_shape[axis] = matrix->batch_strides[axis] ? problem->batch_shape[axis] : 1;
        copy.batch *= copy.batch_shape[axis];
    }
    copy.live_rows = matrix == &problem->a ? problem->live_rows : 0;
    claim_matrix(plan, &copy, problem->b.dtype, 1, &copy.out);
    *matrix = copy.out;
    return problem->k == 0 || gemm_add_finish(gpu, &copy, plan, error);
}

bool gemm_add_copy_of_b(struct gpu *gpu, struct gemm_problem *problem, bool along_k, struct plan *plan,
                        struct error *error) {
    if (!along_k)
        return add_copy(gpu, problem, &problem->b, problem->k, problem->n, plan, error);
    gemm_transpose(&problem->b);
    bool ok = add_copy(gpu, problem, &problem->b, problem->n, problem->k, plan, error);
    gemm_transpose(&problem->b);
    return ok;
}

static int32_t choose_splits(const struct gemm_problem *problem, int from_table) {
    if (problem->split_k)
        return problem->split_k;
    int64_t affordable = PARTIALS_BUDGET / (int64_t)sizeof(float) / problem->n / gemm_budgeted_rows(problem);
    int64_t splits = smaller(divide_up(problem->k, GEMM_LONGEST_TILE_K), affordable);
    return (int32_t)clamp(splits, from_table, GEMM_MAX_SPLITS);
}

struct gemm_problem gemm_divert_to_partials(struct gemm_problem *product, struct plan *plan) {
    struct gemm_problem sum = *product;
    sum.split_stride = product->split_stride = claim_matrix(plan, &sum, KILN_F32, sum.split_k, &sum.a);
    product->out = sum.a;
    product->c = product->bias = (struct gemm_matrix){0};
    product->alpha = 1;
    product->act = ACT_NONE;
    product->skip_reduce = true;
    return sum;
}

bool gemm_plan_steps(const struct variant *variant, struct device *device, const struct gemm_problem *problem,
                     const int *knobs, bool copy_a, gemm_main_step *main_step, struct plan *plan,
                     struct error *error) {
    struct gpu *gpu = gpu_of(device);
    struct gemm_problem product = *problem;
    if ((copy_a || product.a.dtype != product.b.dtype) &&
        !add_copy(gpu, &product, &product.a, product.m, product.k, plan, error))
        return false;
    product.split_k = choose_splits(problem, knobs[KNOB_SPLITS]);
    if (product.split_k == 1 || product.skip_reduce)
        return main_step(variant, gpu, &product, knobs, plan, error);

    struct gemm_problem sum = gemm_divert_to_partials(&product, plan);
    return main_step(variant, gpu, &product, knobs, plan, error) && gemm_add_finish(gpu, &sum, plan, error);
}
