// Operands that go from memory straight to registers: their lines (rows of a, columns of b) are contiguous
// along k, in whole aligned vectors.
#pragma once

#include "kernels/gpu/portable/gemm_tiles.h"

template <int SIZE> class Lines {
  public:
    static DEVICE Lines of_a(const gemm_problem &problem, const GemmTile &at) {
        return Lines(at.a, problem.a.row_stride, at.row, problem.m, at.k_end);
    }

    static DEVICE Lines of_b(const gemm_problem &problem, const GemmTile &at) {
        return Lines(at.b, problem.b.col_stride, at.col, problem.n, at.k_end);
    }

    // The vector `k` into the last `left` elements of a line's share. Past those it is zero, unless INSIDE
    // promises that it is not past them. Lines past the edge repeat the last one: their sums are dropped.
    template <bool INSIDE> DEVICE tile::Vector load(int line, int left, int k) const {
        uint64_t address = end + (tile::min(line, last) * stride - left + k) * SIZE;
        return INSIDE || k < left ? tile::load<tile::Vector>(address) : tile::Vector{};
    }

  private:
    DEVICE Lines(uint64_t base, int64_t stride, int first, int lines, int k_end)
        : end(base + (first * stride + k_end) * SIZE), stride(stride), last(lines - 1 - first) {
    }

    uint64_t end; // of the first line's share
    int64_t stride;
    int last;
};
