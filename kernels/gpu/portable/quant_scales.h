// The scales and zeros of a step of a quantized product, on their way through registers to shared memory.
#pragma once

#include "kernels/gpu/portable/quant_tiles.h"

using MatrixTile = QuantTile<QUANT_TILE_COLS>;

constexpr int MOST_PARTS = QUANT_LONGEST_STEP / QUANT_PART;

DEVICE int block_at(part_count block, int k) {
    return int(uint64_t(uint32_t(k) / QUANT_PART) * block.inverse >> 31);
}

// Those of one line, for COUNT parts from one on. Whatever its dtype, each is loaded with the aligned word
// that it lies in, so that no branch stands between the loads.
template <int COUNT> class LineScales {
  public:
    DEVICE LineScales(const quant_factor &factor, const quant_view &view, part_count block, int group,
                      int line)
        : dtype(view.dtype), size(bits_of(view.dtype) / 8), block(block), stride(view.col_stride * size),
          origin(view.address +
                 (group * view.group_stride + uint32_t(line) / factor.block_rows * view.row_stride) * size) {
    }

    DEVICE bool exists() const {
        return dtype != KILN_DTYPE_NONE;
    }

    template <int PARTS> DEVICE void fetch(int k, int k_end) {
        places = 0;
#pragma unroll
        for (int i = 0; i < PARTS; i++) {
            const uint64_t address =
                origin + block_at(block, tile::min(k + i * QUANT_PART, k_end - 1)) * stride;
            held[i] = tile::load<uint32_t>(address & ~uint64_t{3});
            places |= uint32_t(address) % 4 << (8 * i + 3);
        }
    }

    // Each part's place is `pitch` after the one before.
    template <int PARTS> DEVICE void stash(float *place, int pitch) const {
        using namespace tile;
        const int spare = 32 - 8 * size;
        auto each = [&](auto decode_top) {
#pragma unroll
            for (int i = 0; i < PARTS; i++)
                store_shared<float>(place + i * pitch,
                                    decode_top(held[i] >> (places >> 8 * i & 31) << spare));
        };
        if (dtype == KILN_F32 || dtype == KILN_BF16)
            each([](uint32_t top) { return as<float>(top); });
        else if (dtype == KILN_F16)
            each([](uint32_t top) { return widen<KILN_F16>(uint16_t(top >> 16)); });
        else if (dtype == KILN_E8M0)
            each([](uint32_t top) { return decode_e8m0(top >> 24); });
        else
            each([&](uint32_t top) { return float(int(top) >> spare & (dtype == KILN_U8 ? 255 : -1)); });
    }

  private:
    kiln_dtype dtype;
    int size;
    part_count block;
    int64_t stride;
    uint64_t origin;
    uint32_t held[COUNT] = {};
    uint32_t places = 0; // a byte for each part: the first bit of its own in the word
};

// Lives in shared memory. Unless grains are short, the first part stands for the whole step.
template <int ROWS> struct ScaleTable {
    float a[MOST_PARTS][ROWS];
    float b[2][MOST_PARTS][QUANT_TILE_COLS]; // scales, then zeros
};

// Half of the waves take b's scales, and the others its zeros. A thread also takes one scale of a.
template <int ROWS> class Scales {
  public:
    DEVICE Scales(const quant_gemm_args &args, const MatrixTile &at, ScaleTable<ROWS> &table)
        : table(table), has_short_grains(args.steps.has_short_grains), k_end(at.k_end),
          a(args.problem.a, args.problem.a.scale, args.a_block, 0,
            at.a_line(args.problem, tile::opaque(tile::thread()) % ROWS)),
          b(args.problem.b, half ? args.problem.b.zero : args.problem.b.scale, args.b_block, at.group,
            at.b_line(args.problem, tile::opaque(tile::thread()) % COLS)) {
    }

    DEVICE void fetch(int k) {
        if (a.exists())
            a.template fetch<1>(k + a_part() * QUANT_PART, k_end);
        if (b.exists() && has_short_grains)
            b.template fetch<MOST_PARTS>(k, k_end);
        else if (b.exists())
            b.template fetch<1>(k, k_end);
    }

    DEVICE void stash() const {
        if (a.exists())
            a.template stash<1>(table.a[a_part()] + tile::thread() % ROWS, 0);
        float *place = table.b[half][0] + tile::thread() % COLS;
        if (b.exists() && has_short_grains)
            b.template stash<MOST_PARTS>(place, COLS);
        else if (b.exists())
            b.template stash<1>(place, COLS);
    }

  private:
    static constexpr int COLS = QUANT_TILE_COLS;
    static_assert(PORTABLE_THREADS == 2 * COLS && PORTABLE_THREADS % (MOST_PARTS * ROWS) == 0,
                  "a thread each");

    static DEVICE int a_part() {
        return tile::thread() / ROWS % MOST_PARTS;
    }

    ScaleTable<ROWS> &table;
    int half = tile::opaque_uniform(tile::wave()) / (COLS / tile::WAVE);
    bool has_short_grains;
    int k_end;
    LineScales<1> a;
    LineScales<MOST_PARTS> b;
};
