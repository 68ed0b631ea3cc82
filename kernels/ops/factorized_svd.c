/* The host's part of factorized_matmul, through LAPACK in double precision. Matrices here are row-major, so
 * LAPACK sees their transposes, and its U and VT change places. */
#include <math.h>
#include <stddef.h>
#include <stdlib.h>

#include "kernels/core/arithmetic.h"
#include "kernels/cpu/openblas.h"
#include "kernels/ops/factorized.h"
#include "kernels/ops/numbers.h"

/* The last arguments of each are the lengths of Fortran's strings. */
typedef void real_svd(const char *job, const int *m, const int *n, double *a, const int *lda, double *s,
                      double *u, const int *ldu, double *vt, const int *ldvt, double *work, const int *lwork,
                      int *iwork, int *info, size_t);
typedef void complex_svd(const char *job, const int *m, const int *n, double *a, const int *lda, double *s,
                         double *u, const int *ldu, double *vt, const int *ldvt, double *work,
                         const int *lwork, double *rwork, int *iwork, int *info, size_t);
typedef void any_gemm(const char *trans_a, const char *trans_b, const int *m, const int *n, const int *k,
                      const double *alpha, const double *a, const int *lda, const double *b, const int *ldb,
                      const double *beta, double *c, const int *ldc, size_t, size_t);

struct block {
    struct block *older;
    max_align_t memory[];
};

struct lapack {
    openblas_function *svd, *gemm;
    int parts; /* doubles in an element */
    struct block *blocks;
    bool is_finite; /* all that it was to take apart */
    struct error *error;
};

struct matrix {
    double *values;
    int rows, cols, pitch;
};

/* It lasts until the step ends. */
static void *allocate(struct lapack *lapack, int64_t doubles) {
    struct block *block = calloc(1, sizeof *block + (size_t)doubles * sizeof(double));
    if (!block) {
        error_set(lapack->error, KILN_OUT_OF_MEMORY, "no host memory for an SVD");
        return NULL;
    }
    block->older = lapack->blocks;
    lapack->blocks = block;
    return block->memory;
}

/* With a spare row, since some of OpenBLAS's complex kernels read one element past a strided vector. */
static bool make(struct lapack *lapack, int64_t rows, int64_t cols, struct matrix *matrix) {
    *matrix =
        (struct matrix){allocate(lapack, (rows + 1) * cols * lapack->parts), (int)rows, (int)cols, (int)cols};
    return matrix->values;
}

/* The real numbers of a matrix that lies in `memory`. */
static struct tensor numbers_of(const struct tensor *matrix, const void *memory) {
    return (struct tensor){.address = (uintptr_t)memory + matrix->address,
                           .dtype = part_dtype(matrix->dtype)};
}

static bool load(struct lapack *lapack, const struct tensor *from, const void *input, struct matrix *matrix) {
    const struct tensor numbers = numbers_of(from, input);
    if (!make(lapack, from->shape[0], from->shape[1], matrix))
        return false;
    for (int64_t i = 0, count = tensor_elements(from) * lapack->parts; i < count; i++)
        matrix->values[i] = host_value(&numbers, i);
    return true;
}

static void store(const struct lapack *lapack, const struct matrix *matrix, const struct tensor *to,
                  void *output) {
    const struct tensor numbers = numbers_of(to, output);
    const int64_t width = to->shape[1] * lapack->parts;
    for (int64_t row = 0; row < to->shape[0]; row++)
        for (int64_t i = 0; i < width; i++)
            host_store(&numbers, row * width + i,
                       lapack->is_finite ? matrix->values[row * matrix->pitch * lapack->parts + i] : NAN);
}

static bool multiply(struct lapack *lapack, struct matrix a, struct matrix b, struct matrix *product) {
    static const double ONE[2] = {1, 0}, ZERO[2] = {0, 0};
    if (!make(lapack, a.rows, b.cols, product))
        return false;
    ((any_gemm *)lapack->gemm)("N", "N", &b.cols, &a.rows, &a.cols, ONE, b.values, &b.pitch, a.values,
                               &a.pitch, ZERO, product->values, &product->pitch, 1, 1);
    return true;
}

struct svd {
    struct matrix x, left, right;
    double *values, *real_work;
    int *integer_work;
};

static bool call_svd(struct lapack *lapack, const struct svd *svd, double *work, int work_size) {
    const struct matrix *x = &svd->x, *u = &svd->right, *vt = &svd->left;
    int info = 0;
    if (lapack->parts == 1)
        ((real_svd *)lapack->svd)("S", &x->cols, &x->rows, x->values, &x->pitch, svd->values, u->values,
                                  &u->pitch, vt->values, &vt->pitch, work, &work_size, svd->integer_work,
                                  &info, 1);
    else
        ((complex_svd *)lapack->svd)("S", &x->cols, &x->rows, x->values, &x->pitch, svd->values, u->values,
                                     &u->pitch, vt->values, &vt->pitch, work, &work_size, svd->real_work,
                                     svd->integer_work, &info, 1);
    return info == 0 || fail(lapack->error, KILN_BAD_OPERAND,
                             "LAPACK's SVD of %d x %d elements failed with code %d", x->rows, x->cols, info);
}

/* The sizes are those of LAPACK's manual, and it is asked for the last. */
static bool run_svd(struct lapack *lapack, struct svd *svd) {
    const int64_t least = svd->left.cols, most = larger(svd->x.rows, svd->x.cols);
    double wanted[2] = {0};
    svd->values = allocate(lapack, least);
    svd->integer_work = allocate(lapack, 4 * least);
    svd->real_work =
        allocate(lapack, lapack->parts == 1 ? 1 : least * larger(5 * least + 7, 2 * most + 2 * least + 1));
    if (!svd->values || !svd->integer_work || !svd->real_work || !call_svd(lapack, svd, wanted, -1))
        return false;
    double *work = allocate(lapack, ((int64_t)wanted[0] + most) * lapack->parts);
    return work && call_svd(lapack, svd, work, (int)wanted[0]);
}

/* x = left * right, where left has orthonormal columns and right has the singular values, greatest first. It
 * spoils x. LAPACK never sees NaN or infinity, on which it may not end. */
static bool take_apart(struct lapack *lapack, struct matrix x, struct matrix *left, struct matrix *right) {
    const int64_t least = smaller(x.rows, x.cols), width = (int64_t)x.cols * lapack->parts;
    if (!make(lapack, x.rows, least, left) || !make(lapack, least, x.cols, right))
        return false;
    for (int64_t i = 0; i < x.rows * width; i++)
        lapack->is_finite = lapack->is_finite && isfinite(x.values[i]);
    if (!lapack->is_finite)
        return true;
    struct svd svd = {.x = x, .left = *left, .right = *right};
    if (!run_svd(lapack, &svd))
        return false;
    for (int64_t i = 0; i < least * width; i++)
        right->values[i] *= svd.values[i / width];
    return true;
}

/* a * b = basis * (rest * b), and an orthonormal basis changes no singular value. */
static bool take_factors_apart(struct lapack *lapack, struct matrix a, struct matrix b, int rank,
                               struct matrix *left, struct matrix *right) {
    struct matrix basis, rest, core, turn;
    if (!take_apart(lapack, a, &basis, &rest) || !multiply(lapack, rest, b, &core) ||
        !take_apart(lapack, core, &turn, right))
        return false;
    turn.cols = rank;
    return multiply(lapack, basis, turn, left);
}

static bool truncate_product(struct lapack *lapack, const struct truncation *work, const void *input,
                             void *output) {
    struct matrix a, b, left, right;
    if (!load(lapack, &work->a, input, &a) ||
        !(tensor_present(&work->b)
              ? load(lapack, &work->b, input, &b) &&
                    take_factors_apart(lapack, a, b, (int)work->left.shape[1], &left, &right)
              : take_apart(lapack, a, &left, &right)))
        return false;
    store(lapack, &left, &work->left, output);
    store(lapack, &right, &work->right, output);
    return true;
}

bool truncation_run(const struct host_step *step, const void *input, void *output, struct error *error) {
    const struct truncation *work = (const struct truncation *)step;
    struct lapack lapack = {.parts = dtype_parts(work->a.dtype), .is_finite = true, .error = error};
    if (!openblas_find(lapack.parts == 1 ? "dgesdd_" : "zgesdd_", &lapack.svd, error) ||
        !openblas_find(lapack.parts == 1 ? "dgemm_" : "zgemm_", &lapack.gemm, error)) {
        error_prefix(error, "its SVD needs LAPACK");
        return false;
    }
    openblas_enter();
    bool ok = truncate_product(&lapack, work, input, output);
    openblas_leave();
    for (struct block *block = lapack.blocks, *older; block; block = older) {
        older = block->older;
        free(block);
    }
    return ok;
}
