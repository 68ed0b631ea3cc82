#include "kernels/ops/blas_reference.h"

#include <complex.h>
#include <math.h>

#include "kernels/ops/estimate.h"
#include "kernels/ops/reference.h"
#include "protocol/dtype.h"

static const double ACTIVATION_SLOPE = 1.13;
static const double ACTIVATION_ERROR = 2e-14; /* absolute and relative */

typedef long double complex number;

static long double size_of(number x) {
    return fabsl(creall(x)) + fabsl(cimagl(x));
}

static number addend(const struct tensor *view, int64_t index) {
    if (!tensor_present(view))
        return 0;
    int64_t offset = element_offset(view, index);
    return host_part(view, offset, 0) + (dtype_parts(view->dtype) > 1 ? host_part(view, offset, 1) * I : 0);
}

static number dot(const struct product *product, const double *a, const double *b, int64_t length,
                  double *magnitude) {
    long double re = 0, im = 0;
    if (product->out->dtype == KILN_F64) {
        for (int64_t i = 0; i < length; i++) {
            re += (long double)a[i] * b[i];
            *magnitude += fabs(a[i] * b[i]);
        }
        return re;
    }
    for (int64_t i = 0; i < 2 * length; i += 2) {
        long double a_im = product->a.conjugated ? -a[i + 1] : a[i + 1];
        long double b_im = product->b.conjugated ? -b[i + 1] : b[i + 1];
        re += (long double)a[i] * b[i] - a_im * b_im;
        im += a[i] * b_im + a_im * b[i];
        *magnitude += (fabs(a[i]) + fabs(a[i + 1])) * (fabs(b[i]) + fabs(b[i + 1]));
    }
    return re + im * I;
}

void blas_reference_element(const struct product *product, const double *row, const double *column,
                            int64_t length, const struct tensor *c, const struct tensor *bias, int64_t index,
                            struct expected *out) {
    kiln_dtype dtype = product->out->dtype;
    number alpha = product->alpha + product->alpha_imaginary * I,
           beta = product->beta + product->beta_imaginary * I;
    number of_c = addend(c, index), of_bias = addend(bias, index);
    double magnitude = 0;
    number value = alpha * dot(product, row, column, length, &magnitude) + beta * of_c + of_bias;
    double size = (double)(size_of(alpha) * magnitude + size_of(beta) * size_of(of_c) + size_of(of_bias));
    double bound = ldexp(((double)length / 4 + 16) * size, -dtype_digits(dtype));
    if (product->act != ACT_NONE) {
        bound = ACTIVATION_SLOPE * bound + ACTIVATION_ERROR * (1 + (double)size_of(value));
        value = estimate_activated(product->act, (struct estimate){(double)creall(value), 0}).value;
    }
    for (int part = 0, parts = dtype_parts(dtype); part < parts; part++) {
        out->values[index * parts + part] = (double)(part ? cimagl(value) : creall(value));
        out->bounds[index * parts + part] = bound;
    }
}
