// Bandwidth-bound GEMM: b's columns lie along the wgmma's 64 rows and a's few rows along its width. Neither
// the tile's size nor a row's neighbours change the order of summation.
#include "kernels/gpu/hopper/pipeline.cuh"
#include "kernels/gpu/portable/activation.h"

// Results are so few that each goes straight from its register to memory, which suits any view.
template <int Q> class SkinnyFinisher {
  public:
    static constexpr bool A_ON_P = false;

    DEVICE explicit SkinnyFinisher(const hopper_gemm_args &args) : args(args), problem(args.problem) {
    }

    DEVICE void prepare(const Tile &at) {
        row = at.q + tile::lane() % 4 * 2;
        col = at.p + tile::wave() * HOPPER_WARP_P + tile::lane() / 4;
        out = locate(problem.out, at);
        out.first += at.split * problem.split_stride * sizeof(float);
        inside = 0;
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            inside |= uint32_t{row + row_of(i) >= at.own_q && row + row_of(i) < problem.m &&
                               col + col_of(i) >= at.own_p && col + col_of(i) < problem.n}
                      << i;
    }

    DEVICE void finish(const Tile &at, float (&sums)[Q / 2]) const {
        if (!args.only_stores) {
            transform<COUNT>(sums, [&](float sum) { return sum * problem.alpha; });
#pragma unroll 1
            for (int is_bias = 0; is_bias < 2; is_bias++)
                add(sums, is_bias ? 1 : problem.beta, is_bias ? problem.bias : problem.c, at);
            activate<COUNT>(sums, problem.act);
        }
        if (problem.out.dtype == KILN_BF16)
            for_each(out, [&](int i, uint64_t to) {
                tile::store(to, uint16_t(tile::narrow<KILN_BF16>(sums[i], 0)));
            });
        else if (problem.out.dtype == KILN_F16)
            for_each(out, [&](int i, uint64_t to) {
                tile::store(to, uint16_t(tile::narrow<KILN_F16>(sums[i], 0)));
            });
        else
            for_each(out, [&](int i, uint64_t to) { tile::store(to, sums[i]); });
    }

  private:
    static constexpr int COUNT = Q / 2;
    static_assert(COUNT <= 32, "one bit of `inside` for each sum");

    // This thread's elements of a matrix, in bytes.
    struct Places {
        uint64_t first;
        int64_t row_step, col_step;
    };

    static DEVICE int row_of(int i) {
        return i / 4 * 8 + i % 2;
    }

    static DEVICE int col_of(int i) {
        return i / 2 % 2 * 8;
    }

    DEVICE Places locate(const gemm_matrix &matrix, const Tile &at) const {
        return {element_address(matrix, batch_address(problem, matrix, at.batch), row, col),
                matrix.row_stride * element_size(matrix), matrix.col_stride * element_size(matrix)};
    }

    template <class Action> DEVICE void for_each(const Places &places, Action action) const {
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            if (inside >> i & 1)
                action(i, places.first + row_of(i) * places.row_step + col_of(i) * places.col_step);
    }

    DEVICE void add(float (&sums)[COUNT], float scale, const gemm_matrix &matrix, const Tile &at) const {
        if (!matrix.dtype)
            return;
        const Places places = locate(matrix, at);
        uint32_t bits[COUNT] = {};
        if (matrix.dtype == KILN_F32)
            for_each(places, [&](int i, uint64_t from) { bits[i] = tile::load<uint32_t>(from); });
        else
            for_each(places, [&](int i, uint64_t from) { bits[i] = tile::load<uint16_t>(from); });
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            sums[i] = fmaf(
                scale, matrix.dtype == KILN_F32 ? __uint_as_float(bits[i]) : widen_as(matrix.dtype, bits[i]),
                sums[i]);
    }

    const hopper_gemm_args &args;
    const gemm_problem &problem;
    int row, col;
    uint32_t inside;
    Places out;
};

HOPPER_KERNEL(hopper_skinny_8x64, SkinnyFinisher, 1, 8, 2)
HOPPER_KERNEL(hopper_skinny_16x64, SkinnyFinisher, 1, 16, 2)
HOPPER_KERNEL(hopper_skinny_32x64, SkinnyFinisher, 1, 32, 2)
HOPPER_KERNEL(hopper_skinny_64x64, SkinnyFinisher, 1, 64, 2)
