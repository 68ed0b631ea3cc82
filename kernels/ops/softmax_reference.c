#include "kernels/ops/softmax_reference.h"

#include <math.h>

static const double F32_ROUNDOFF = 0x1p-24;
static const double EXP_ERROR = 0x1p-20;    /* relative, of a fast exp2 and the rescalings after it */
static const double F16_SMALLEST = 0x1p-14; /* some matrix cores flush what is below it */
/* A sum of independent roundings passes this many times the root of their summed squares less than once in
 * 10^10. Their plain sum would be a certain bound, but wide enough to hide a missing key. */
static const double NOISE_MARGIN = 4;

/* How far the weights can move the mean of the values, and how far their own sum. Both are relative to the
 * sum of the weights. */
struct slack {
    double error, noise_squared;
};

static double slack_bound(struct slack slack, double total) {
    return (slack.error + NOISE_MARGIN * sqrt(slack.noise_squared)) / total;
}

static double square(double x) {
    return x * x;
}

/* Four partial sums, so that the additions need not wait for each other. */
double reference_dot(const double *a, const double *b, int64_t length) {
    double sums[4] = {0};
    int64_t i = 0;
    for (; i + 4 <= length; i += 4)
        for (int lane = 0; lane < 4; lane++)
            sums[lane] += a[i + lane] * b[i + lane];
    for (; i < length; i++)
        sums[0] += a[i] * b[i];
    return sums[0] + sums[1] + sums[2] + sums[3];
}

static double highest_score(const struct softmax_row *row) {
    double top = row->sink;
    for (int64_t j = 0; j < row->term_count && !isnan(top); j++)
        top = row->terms[j].score <= top ? top : row->terms[j].score;
    return top;
}

void softmax_reference(const struct softmax_row *row, struct expected out, struct expected lse) {
    double top = highest_score(row), roundoff = unit_roundoff(row->precision);
    for (int64_t c = 0; c < row->columns; c++)
        out.values[c] = out.bounds[c] = 0;
    *lse.values = top;
    *lse.bounds = 0;
    if (top == -INFINITY)
        return;

    /* Matrix cores truncate: see product_reference.c. */
    double common_error = EXP_ERROR + F32_ROUNDOFF * ((double)row->term_count / 4 + 16 + 4 * fabs(top));
    double total = exp(row->sink - top);
    struct slack of_values = {0}, of_total = {total * common_error, 0};
    for (const struct softmax_term *term = row->terms; term < row->terms + row->term_count; term++) {
        double weight = exp(term->score - top);
        total += weight;
        for (int64_t c = 0; c < row->columns; c++)
            out.values[c] += weight * term->value[c];
        if (weight == 0)
            continue;
        bool may_vanish = row->precision == KILN_F16 && weight < F16_SMALLEST;
        double error = weight * (common_error + term->score_error);
        double noise_squared =
            square(weight) * (square(may_vanish ? 1 : roundoff) + square(term->score_noise));
        of_total.error += error + (may_vanish ? weight : 0);
        of_total.noise_squared += noise_squared;
        of_values.error += error * term->value_size;
        of_values.noise_squared +=
            noise_squared * square(term->value_size) + square(weight * term->value_noise);
    }

    /* Equal weights all round the same way, hence one more roundoff. */
    double drift = slack_bound(of_total, total) + roundoff, spread = slack_bound(of_values, total);
    for (int64_t c = 0; c < row->columns; c++) {
        out.values[c] /= total;
        out.bounds[c] = spread + drift * fabs(out.values[c]);
    }
    *lse.values = top + log(total);
    *lse.bounds = drift;
}
