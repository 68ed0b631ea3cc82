// From sums to stored results: act(alpha * sum + beta * c + bias), for any view.
#pragma once

#include "kernels/gpu/portable/activation.h"
#include "kernels/gpu/portable/matrix.h"

DEVICE void add_scaled(tile::Quad &sums, float scale, tile::Quad terms) {
#pragma unroll
    for (int i = 0; i < 4; i++)
        sums.values[i] = __builtin_fmaf(scale, terms.values[i], sums.values[i]);
}

// What a kernel does to its sums before the epilogue.
struct Unadjusted {
    DEVICE void adjust(tile::Quad &, int, int) const {
    }
};

class Epilogue {
  public:
    DEVICE Epilogue(const gemm_problem &problem, int64_t batch, int split)
        : problem(problem), c(problem.c.dtype ? batch_address(problem, problem.c, batch) : 0),
          bias(problem.bias.dtype ? batch_address(problem, problem.bias, batch) : 0),
          out(batch_address(problem, problem.out, batch) + split * problem.split_stride * sizeof(float)) {
    }

    // Finishes four neighbours in a row, as far as they lie inside the output.
    DEVICE void finish(int row, int col, tile::Quad sums) const {
        int count = problem.n - col;
        if (row >= problem.m || count <= 0)
            return;
        transform<4>(sums.values, [&](float sum) { return sum * problem.alpha; });
        if (problem.c.dtype)
            add_scaled(sums, problem.beta, load_quad(problem.c, c, row, col, count));
        if (problem.bias.dtype)
            add_scaled(sums, 1, load_quad(problem.bias, bias, row, col, count));
        activate<4>(sums.values, problem.act);
        store_quad(problem.out, out, row, col, count, sums);
    }

    // The same for a block's `rows` x COLS sums in shared memory, where a row starts at `offset_of(row)`.
    template <int THREADS, int COLS, class Offset, class Terms = Unadjusted>
    DEVICE void finish_all(const float *sums, Offset offset_of, int rows, int first_row, int first_col,
                           const Terms &terms = {}) const {
#pragma unroll 1
        for (int quad = tile::opaque(tile::thread()); quad < rows * (COLS / 4); quad += THREADS) {
            int row = quad / (COLS / 4), col = quad % (COLS / 4) * 4;
            auto values = tile::load_shared<tile::Quad>(sums + offset_of(row) + col);
            terms.adjust(values, first_row + row, first_col + col);
            finish(first_row + row, first_col + col, values);
        }
    }

  private:
    const gemm_problem &problem;
    uint64_t c, bias, out;
};
