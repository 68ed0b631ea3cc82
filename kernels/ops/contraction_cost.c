#include <math.h>

#include "kernels/core/arithmetic.h"
#include "kernels/ops/contraction_product.h"
#include "kernels/ops/gemm_problem.h"
#include "protocol/dtype.h"

static const double LAUNCH_SECONDS = 2e-6, TILE_SECONDS = 4e-9;
static const double BYTES_A_SECOND = 3e12, CACHED_BYTES_A_SECOND = 8e12, HALF_FLOPS_A_SECOND = 6e14,
                    OTHER_FLOPS_A_SECOND = 5e13;

enum {
    GRAIN = 64, /* of a tile along n and k, and along m unless there are few rows */
    FEW_ROWS_GRAIN = 16,
    TILE_ROWS = 128,
    TILE_COLS = 256,
    FAST_BATCH_RANK = 2,
    /* How many times longer these take. */
    GENERAL_KERNEL = 4,
    SCATTERED_ACCESS = 6,
    UNALIGNED_STORE = 3,
};

double copy_seconds(double bytes, bool transposes) {
    return LAUNCH_SECONDS + bytes * (transposes ? 1 + SCATTERED_ACCESS : 2) / BYTES_A_SECOND;
}

static bool is_contiguous(const struct contraction_index *axis, enum side side) {
    return axis->size == 1 || axis->strides[side] == 1;
}

static bool has_fast_lines(const struct arrangement *product, enum side side,
                           const struct contraction_index *along, const struct contraction_index *across) {
    int64_t bits = across->strides[side];
    for (int i = 0; i < product->batch_rank; i++)
        bits |= product->batch[i].strides[side];
    const struct tensor *origin = &product->origins[side];
    return is_contiguous(along, side) && bits >= 0 &&
           (origin->address | (uint64_t)bits * (uint64_t)dtype_size(origin->dtype)) %
                   ARRANGEMENT_LINE_BYTES ==
               0;
}

static double side_bytes(const struct arrangement *product, enum side side,
                         const struct contraction_index *rows, const struct contraction_index *cols) {
    double bytes = (double)rows->size * (double)cols->size * dtype_size(product->origins[side].dtype);
    for (int i = 0; i < product->batch_rank; i++)
        bytes *= product->batch[i].strides[side] ? (double)product->batch[i].size : 1;
    return bytes;
}

static double computing_seconds(const struct arrangement *product) {
    const int64_t m = product->m.size, n = product->n.size;
    bool is_half = dtype_in(product->origins[SIDE_B].dtype, DTYPES_HALF);
    double flops = 2 * (double)round_up(m, m <= GEMM_INVARIANT_ROWS ? FEW_ROWS_GRAIN : GRAIN) *
                   (double)round_up(n, GRAIN) * (double)round_up(product->k.size, GRAIN);
    const int64_t down = divide_up(m, TILE_ROWS), across = divide_up(n, TILE_COLS);
    double fetched = (double)(across * m + down * n) * (double)product->k.size *
                     dtype_size(product->origins[SIDE_B].dtype);
    double seconds = fmax(flops / (is_half ? HALF_FLOPS_A_SECOND : OTHER_FLOPS_A_SECOND),
                          fetched / CACHED_BYTES_A_SECOND) +
                     TILE_SECONDS * (double)(down * across);
    for (int i = 0; i < product->batch_rank; i++)
        seconds *= (double)product->batch[i].size;
    return seconds;
}

/* A kernel copies a factor that it cannot read as it lies. */
static double reading_seconds(const struct arrangement *product, enum side side,
                              const struct contraction_index *lines, bool is_fast) {
    double bytes = side_bytes(product, side, lines, &product->k);
    bool is_scattered = !is_contiguous(&product->k, side) && (side == SIDE_A || lines->strides[side] != 1);
    return bytes / BYTES_A_SECOND + (is_fast ? 0 : copy_seconds(bytes, is_scattered));
}

double arrangement_seconds(const struct arrangement *product) {
    const struct contraction_index *m = &product->m, *n = &product->n, *k = &product->k;
    bool has_few_rows = m->size <= GEMM_INVARIANT_ROWS;
    bool a_is_fast =
        has_fast_lines(product, SIDE_A, k, m) || (!has_few_rows && has_fast_lines(product, SIDE_A, m, k));
    bool b_is_fast = has_fast_lines(product, SIDE_B, k, n) || has_fast_lines(product, SIDE_B, n, k);
    int store = has_fast_lines(product, SIDE_OUT, n, m) ? 1
                : is_contiguous(n, SIDE_OUT)            ? UNALIGNED_STORE
                                                        : 2 * SCATTERED_ACCESS;
    bool is_general = dtype_in(product->origins[SIDE_B].dtype, DTYPES_HALF) &&
                      (product->batch_rank > FAST_BATCH_RANK || (has_few_rows && !b_is_fast));
    return computing_seconds(product) * (is_general ? GENERAL_KERNEL : 1) +
           reading_seconds(product, SIDE_A, m, a_is_fast) + reading_seconds(product, SIDE_B, n, b_is_fast) +
           store * side_bytes(product, SIDE_OUT, m, n) / BYTES_A_SECOND;
}
