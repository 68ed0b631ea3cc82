/* The pieces of a vendor's product. Its kernels cannot yield, so each must be short, and its last wave of
 * tiles is rarely full, so each should be whole waves. */
#include <math.h>

#include "kernels/core/arithmetic.h"
#include "kernels/gpu/blas/variants.h"
#include "protocol/dtype.h"

enum {
    TILE = 128,    /* the vendors' tiles divide this, or are two of it */
    THINNEST = 64, /* a thinner matrix takes as long, since memory bounds it */
    DEPTH_GRAIN = 64,
    MOST_MATRICES = 65535,
};

static int64_t even_part(int64_t size, int64_t most) {
    return divide_up(size, divide_up(size, most));
}

static int64_t count_waves(int64_t down, int64_t across, int64_t rows, int64_t cols, int units) {
    const int64_t heights[] = {rows, down % rows}, widths[] = {cols, across % cols};
    int64_t waves = 0;
    for (int i = 0; i < 2; i++)
        for (int j = 0; j < 2; j++)
            waves +=
                (i ? 1 : down / rows) * (j ? 1 : across / cols) * divide_up(heights[i] * widths[j], units);
    return waves;
}

/* Of blocks with at most `tiles`: the fewest waves, then the fewest pieces, then the squarest. */
static void choose_block(const struct gemm_problem *problem, int64_t tiles, int units, struct blas_cut *cut) {
    int64_t down = divide_up(problem->m, TILE), across = divide_up(problem->n, TILE);
    double least = INFINITY;
    for (int64_t rows = 1; rows <= smaller(down, tiles); rows++) {
        int64_t cols = even_part(across, tiles / rows),
                pieces = divide_up(down, rows) * divide_up(across, cols);
        double cost = (double)count_waves(down, across, rows, cols, units) + 0.1 * (double)pieces +
                      0.01 * (double)(pieces * (rows + cols)) / units;
        if (cost < least) {
            least = cost;
            cut->rows = (int32_t)(rows * TILE);
            cut->cols = (int32_t)(cols * TILE);
        }
    }
}

struct blas_cut blas_cut_for_vendor(const struct gemm_problem *problem, int units, double flops) {
    double terms = flops * units / (dtype_in(problem->b.dtype, DTYPES_COMPLEX) ? 8 : 2);
    double height = (double)larger(problem->m, THINNEST), width = (double)larger(problem->n, THINNEST);
    double matrices = terms / (height * width * (double)larger(problem->k, THINNEST));
    struct blas_cut cut = {problem->m, problem->n, problem->k, 1};
    if (matrices >= 1) {
        int64_t batch = problem->batch_rank ? problem->batch_shape[problem->batch_rank - 1] : 1;
        cut.matrices = (int32_t)even_part(batch, (int64_t)fmin(matrices, MOST_MATRICES));
        return cut;
    }
    double tile_area = fmin(height, TILE) * fmin(width, TILE),
           wave_area = fmin(height * width, units * tile_area);
    int64_t deepest =
        (int64_t)clamp((int64_t)(terms / wave_area) / DEPTH_GRAIN * DEPTH_GRAIN, DEPTH_GRAIN, INT32_MAX / 2);
    cut.depth = (int32_t)round_up(even_part(problem->k, deepest), DEPTH_GRAIN);
    if (height * width > wave_area)
        choose_block(problem, larger((int64_t)(terms / (wave_area * cut.depth)), 1) * units, units, &cut);
    return cut;
}
