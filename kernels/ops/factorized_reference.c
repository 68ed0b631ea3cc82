/* factorized_matmul without LAPACK. Jacobi rotations make the product's columns orthogonal, and the rows of
 * the result are the product's, projected on the right singular vectors of the longest columns. */
#include <math.h>
#include <stdlib.h>

#include "kernels/ops/estimate.h"
#include "kernels/ops/factorized.h"
#include "kernels/ops/numbers.h"

enum {
    MOST_SWEEPS = 60
};

/* Each column has its m elements of the product, and below them its n of the rotations so far. */
struct columns {
    double complex *values;
    int64_t m, n;
    double error; /* a bound on the norm of a kernel's error in the product */
};

static double complex *column(const struct columns *all, int64_t index) {
    return all->values + index * (all->m + all->n);
}

static double complex inner(const struct columns *all, int64_t p, int64_t q) {
    double complex sum = 0;
    for (int64_t i = 0; i < all->m; i++)
        sum += conj(column(all, p)[i]) * column(all, q)[i];
    return sum;
}

static double length(const struct columns *all, int64_t index) {
    return sqrt(creal(inner(all, index, index)));
}

static void multiply(const struct tensor *a, const struct tensor *b, struct columns *all) {
    for (int64_t j = 0; j < all->n; j++) {
        column(all, j)[all->m + j] = 1;
        for (int64_t i = 0; i < all->m; i++) {
            struct dot dot = {0};
            for (int64_t k = 0; k < a->shape[1]; k++) {
                double complex term = host_factor(a, i * a->strides[0] + k * a->strides[1], b->dtype) *
                                      host_factor(b, k * b->strides[0] + j * b->strides[1], b->dtype);
                column(all, j)[i] += term;
                dot.magnitude += cabs(term);
            }
            all->error = hypot(all->error, summation_error(dot, a->shape[1]));
        }
    }
}

/* Says whether the two were not yet orthogonal. The longer ends up first. */
static bool rotate(struct columns *all, int64_t p, int64_t q) {
    const double complex overlap = inner(all, p, q);
    const double first = length(all, p), second = length(all, q), size = cabs(overlap);
    if (!(size > 1e-15 * first * second || second > first * (1 + 1e-15)) ||
        fmax(first, second) < 1e-10 * all->error)
        return false;
    const double angle = atan2(2 * size, first * first - second * second) / 2, cosine = cos(angle),
                 sine = sin(angle);
    const double complex phase = size > 0 ? conj(overlap) / size : 1;
    for (int64_t i = 0; i < all->m + all->n; i++) {
        double complex x = column(all, p)[i], y = column(all, q)[i] * phase;
        column(all, p)[i] = cosine * x + sine * y;
        column(all, q)[i] = cosine * y - sine * x;
    }
    return true;
}

static void make_orthogonal(struct columns *all) {
    bool turned = true;
    for (int sweep = 0; turned && sweep < MOST_SWEEPS; sweep++) {
        turned = false;
        for (int64_t p = 0; p < all->n; p++)
            for (int64_t q = p + 1; q < all->n; q++)
                turned |= rotate(all, p, q);
    }
}

/* The closer the last kept value is to the next, the further an error in the product moves the result. */
static void project(const struct columns *all, int64_t rank, kiln_dtype dtype, struct expected *out) {
    const double last = rank ? length(all, rank - 1) : 0, next = rank < all->n ? length(all, rank) : 0;
    const double slack = all->error * (2 + (next > all->error && rank ? 2 * next / fabs(last - next) : 0));
    const bool is_finite = isfinite(all->error) || rank == 0;
    for (int64_t at = 0; at < all->m * all->n; at++) {
        double complex sum = 0;
        for (int64_t r = 0; r < rank; r++)
            sum += column(all, r)[at / all->n] * conj(column(all, r)[all->m + at % all->n]);
        expect_number(out, at, dtype, is_finite ? sum : 0, !is_finite ? INFINITY : rank ? slack : 0);
    }
}

bool factorized_reference(const struct call *call, struct expected *outputs, struct error *error) {
    const struct tensor *out = &call->operands[FACTORIZED_OUT];
    struct columns all = {.m = out->shape[0], .n = out->shape[1]};
    all.values = calloc((size_t)((all.m + all.n) * all.n) + 1, sizeof *all.values);
    if (!all.values)
        return fail(error, KILN_OUT_OF_MEMORY, "no host memory for the product of a reference");
    multiply(&call->operands[FACTORIZED_A], &call->operands[FACTORIZED_B], &all);
    make_orthogonal(&all);
    bool ok =
        expected_allocate(&outputs[FACTORIZED_OUT], tensor_elements(out) * dtype_parts(out->dtype), error);
    if (ok)
        project(&all, factorized_rank(call), out->dtype, &outputs[FACTORIZED_OUT]);
    free(all.values);
    return ok;
}
