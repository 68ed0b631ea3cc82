// How the portable GEMM kernels divide a problem into tiles.
#pragma once

#include "kernels/gpu/portable/epilogue.h"
#include "kernels/gpu/portable/gate.h"
#include "kernels/gpu/portable/gemm_args.h"

struct GemmTile {
    int row, col;
    int k_begin, k_end;
    int split;
    int64_t batch;
    uint64_t a, b; // this batch's matrices
};

template <int ROWS, int COLS> class GemmTiles {
  public:
    DEVICE explicit GemmTiles(const portable_gemm_args &args)
        : args(args), down(tile::divide_up(live_rows(args.problem), ROWS)),
          across(tile::divide_up(args.problem.n, COLS)) {
    }

    DEVICE int64_t count() const {
        return int64_t{down} * across * args.problem.split_k * args.problem.batch;
    }

    // Tiles go down a band of rows, then across it, so that those running together share operands in the
    // cache.
    DEVICE GemmTile operator[](int64_t index) const {
        constexpr int BAND = 16;
        const gemm_problem &problem = args.problem;
        const int down = tile::opaque_uniform(this->down), across = tile::opaque_uniform(this->across);
        int64_t whole_bands = int64_t{down / BAND * BAND} * across, per_matrix = int64_t{down} * across;
        int64_t matrix = index < per_matrix ? 0 : index / per_matrix;
        index -= matrix * per_matrix;
        bool in_last_band = index >= whole_bands;
        index -= in_last_band ? whole_bands : 0;
        int row = peel(index, in_last_band ? down % BAND : BAND);
        int col = peel(index, across);
        row += (in_last_band ? down / BAND : int(index)) * BAND;

        int split = peel(matrix, problem.split_k);
        int k_begin = int(tile::min<int64_t>(int64_t{split} * args.split_length, problem.k));
        int k_end = k_begin + tile::min(args.split_length, problem.k - k_begin);
        return {row * ROWS,
                col * COLS,
                k_begin,
                k_end,
                split,
                matrix,
                batch_address(problem, problem.a, matrix),
                batch_address(problem, problem.b, matrix)};
    }

    template <class Work> DEVICE void for_each(const gate &gate, void *spare, Work work) const {
        for_each_tile(gate, args.workers, count(), spare, [&](int64_t index) { work((*this)[index]); });
    }

    // For a `b` that is contiguous along k: starts the first tile's weights on their way during the kernel
    // ahead.
    DEVICE void prefetch_b() const {
        constexpr int LINE = 128, LINES_PER_COL = PORTABLE_THREADS / COLS;
        const gemm_matrix &b = args.problem.b;
        if (tile::block() >= count())
            return;
        GemmTile first = (*this)[tile::block()];
        int col = first.col + tile::thread() / LINES_PER_COL;
        int k = first.k_begin + tile::thread() % LINES_PER_COL * LINE / element_size(b);
        if (col < args.problem.n && k < first.k_end)
            tile::prefetch(element_address(b, first.b, k, col));
    }

  private:
    const portable_gemm_args &args;
    int down, across;
};

#define GEMM_KERNEL(name, blocks, ...) KERNEL(name, PORTABLE_THREADS, blocks, portable_gemm_args, __VA_ARGS__)
