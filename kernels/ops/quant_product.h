/* What the quantized products share: a product a * b^T of scaled operands, where a is [..., K] and
 * b is [N, K] or [G, N, K]. */
#ifndef KILN_KERNELS_QUANT_PRODUCT_H
#define KILN_KERNELS_QUANT_PRODUCT_H

#include "kernels/ops/estimate.h"
#include "kernels/ops/family.h"
#include "kernels/ops/product.h"
#include "kernels/ops/routing_problem.h"
#include "kernels/ops/scaled.h"

/* quant_product.c */

/* Checks the dtypes, scales and inner sizes of two factors. */
bool quant_check_factors(const struct scaled *a, const struct scaled *b, struct error *error);
bool quant_check_rank(const char *name, const struct tensor *tensor, int rank, const char *shape,
                      struct error *error);

/* Whether the product is one of plain integers, whose exact sums are i32. */
bool quant_is_integer(const struct scaled *a, const struct scaled *b);

/* The dtype in which a's values meet b: their own, unless they are f32 and b's are narrower. */
kiln_dtype quant_precision(kiln_dtype a, kiln_dtype b);

/* The product of all sizes but the last. */
int64_t leading_rows(const struct tensor *tensor);

/* quant_product_lower.c */

/* A tensor's last three axes. */
struct quant_view quant_view_of(const struct tensor *tensor);
/* The same with every axis but the last as its rows. False when no one stride walks them. */
bool quant_view_of_rows(const struct tensor *tensor, struct quant_view *view);

/* Scratch for a tensor of this shape, with its rows aligned as a's must be. */
struct tensor quant_claim_rows(const struct tensor *shape, kiln_dtype dtype, struct planner *planner);

/* Sets the problem's factors, n, k and groups, first copying an `a` that breaks the problem's rules. */
bool quant_set_factors(struct quant_gemm_problem *problem, const struct scaled *a, const struct scaled *b,
                       struct planner *planner, struct error *error);

/* The most rows of a span, once the problem has call_rows. */
int32_t quant_span_rows(const struct quant_gemm_problem *problem);

/* Sets spans and most_spans, once the problem has m, call_rows and groups. No group has over `busiest` rows.
 */
void quant_claim_spans(struct quant_gemm_problem *problem, int64_t busiest, struct planner *planner);

/* quant_product_reference.c */

/* Dequantized rows in host memory. */
struct dense_rows {
    double *values;
    int64_t rows, k;
};

/* Loads `rows` rows from the `first`th, with the codes rounded to `precision`. The caller frees `values`. */
bool dense_rows_load(struct dense_rows *dense, const struct scaled *operand, kiln_dtype precision,
                     int64_t first, int64_t rows, struct error *error);

/* The sum of k terms, with a bound on a kernel's error before the output is rounded. */
struct estimate quant_dot(const struct scaled *a, const struct scaled *b, const double *a_row,
                          const double *b_row, int64_t k);

/* Works out the rows, and the first n columns, that a span covers, however long it is. The rows of b's groups
 * are counted end to end. `bias` is absent or broadcasts to `out`. */
bool quant_reference_span(const struct scaled *a, const struct scaled *b, struct row_span span,
                          const struct tensor *bias, enum activation act, const struct tensor *out,
                          struct expected *expected, struct error *error);

#endif
