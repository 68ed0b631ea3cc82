// One warp's two products over its NARROW_KEYS keys of a tile, on mma.sync, for each kind of cache.
#pragma once

#include "kernels/gpu/hopper/attention_rows.cuh"
#include "kernels/gpu/portable/codecs.h"

constexpr int NARROW_KEYS = 32, UNIT_BYTES = 16, LINE_UNITS = HOPPER_LINE_BYTES / UNIT_BYTES;
using NarrowScores = float[NARROW_KEYS / 2];

// The address that a lane gives to load_blocks, for four blocks that stand DOWN high, from a row that is a
// multiple of 8 and a 16-byte unit that is a multiple of their width.
template <int PANEL_BYTES, int DOWN>
DEVICE uint32_t blocks_at(uint32_t lane, uint32_t stage, int row, int unit) {
    const uint32_t own = lane % (8 * DOWN) * HOPPER_LINE_BYTES + (lane / (8 * DOWN) ^ lane % 8) * UNIT_BYTES;
    return stage + (own ^ unit % LINE_UNITS * UNIT_BYTES) + unit / LINE_UNITS * PANEL_BYTES +
           row * HOPPER_LINE_BYTES;
}

template <class Shape, kiln_dtype D> struct HalvesProducts {
    static constexpr int STEPS = Shape::QK / 16;
    const uint32_t lane;
    uint32_t queries[STEPS][4];
    float sums[Shape::V / 2] = {};

    DEVICE void read_queries(uint32_t stage) {
#pragma unroll
        for (int i = 0; i < STEPS; i++)
            ptx::load_blocks(blocks_at<Shape::Q_PANEL_BYTES, 2>(lane, stage, 0, 2 * i), queries[i]);
    }

    DEVICE void add_scores(uint32_t own_keys, NarrowScores &scores) const {
#pragma unroll
        for (int i = 0; i < STEPS; i += 2) {
#pragma unroll
            for (int j = 0; j < NARROW_KEYS / 8; j++) {
                uint32_t keys[4];
                ptx::load_blocks(blocks_at<Shape::KEY_PANEL_BYTES, 1>(lane, own_keys, 8 * j, 2 * i), keys);
                tile::multiply_16x8<D>(scores + 4 * j, queries[i], keys);
                tile::multiply_16x8<D>(scores + 4 * j, queries[i + 1], keys + 2);
            }
        }
    }

    DEVICE void add_values(uint32_t own_values, const NarrowScores &scores) {
        uint32_t weights[NARROW_KEYS / 4];
        round_weights<D>(scores, weights);
#pragma unroll
        for (int i = 0; i < NARROW_KEYS / 16; i++) {
#pragma unroll
            for (int j = 0; j < Shape::V / 8; j += 2) {
                uint32_t values[4];
                ptx::load_blocks<true>(blocks_at<Shape::KEY_PANEL_BYTES, 2>(lane, own_values, 16 * i, j),
                                       values);
                tile::multiply_16x8<D>(sums + 4 * j, weights + 4 * i, values);
                tile::multiply_16x8<D>(sums + 4 * j + 4, weights + 4 * i, values + 2);
            }
        }
    }

    // Calls `take(first, within, pair)` for this lane's pairs of a row, whose column is `first`, a multiple
    // of 8, plus `within`.
    template <class Take> DEVICE void for_each_pair(int h, Take take) const {
#pragma unroll
        for (int j = 0; j < Shape::V / 8; j++)
            take(8 * j, lane % 4 * 2, float2{sums[4 * j + 2 * h], sums[4 * j + 2 * h + 1]});
    }
};

// Of e4m3, widened in registers. A lane gets four neighbouring columns of a key, so it takes the same of the
// queries. Of the values it gets two columns of two keys, so even and odd columns have separate sums; those
// products are in f16, to which the hardware widens.
template <class Shape, kiln_dtype D> struct BytesProducts {
    const uint32_t lane;
    uint32_t queries[LINE_UNITS][4];
    float sums[Shape::V / 2] = {};

    DEVICE void read_queries(uint32_t stage) {
        const uint32_t row = lane / 4,
                       own = row * HOPPER_LINE_BYTES + (lane % 4 / 2 ^ row) * UNIT_BYTES + lane % 2 * 8;
#pragma unroll
        for (int i = 0; i < LINE_UNITS; i++) {
#pragma unroll
            for (int h = 0; h < 2; h++) {
                const uint2 columns =
                    *in_stage<uint2>(stage + (own ^ 2 * i % LINE_UNITS * UNIT_BYTES) +
                                     2 * i / LINE_UNITS * Shape::Q_PANEL_BYTES + 8 * h * HOPPER_LINE_BYTES);
                queries[i][h] = columns.x;
                queries[i][2 + h] = columns.y;
            }
        }
    }

    DEVICE void add_scores(uint32_t own_keys, NarrowScores &scores) const {
#pragma unroll
        for (int i = 0; i < LINE_UNITS; i++) {
            uint32_t codes[NARROW_KEYS / 8];
            ptx::load_blocks(blocks_at<0, 4>(lane, own_keys, 0, i), codes);
#pragma unroll
            for (int j = 0; j < NARROW_KEYS / 8; j++)
                tile::multiply_16x8<D>(scores + 4 * j, queries[i], widen_bytes<KILN_E4M3, D>(codes[j]).words);
        }
    }

    DEVICE void add_values(uint32_t own_values, const NarrowScores &scores) {
        uint32_t weights[NARROW_KEYS / 4];
        round_weights<KILN_F16>(scores, weights);
#pragma unroll
        for (int unit = 0; unit < LINE_UNITS; unit++) {
            uint32_t codes[NARROW_KEYS / 8];
            ptx::load_blocks<true>(blocks_at<0, 4>(lane, own_values, 0, unit), codes);
#pragma unroll
            for (int i = 0; i < NARROW_KEYS / 16; i++) {
                const tile::HalfVector low = widen_by_column(codes[2 * i]),
                                       high = widen_by_column(codes[2 * i + 1]);
#pragma unroll
                for (int odd = 0; odd < 2; odd++) {
                    const uint32_t values[] = {low.words[odd], high.words[odd]};
                    tile::multiply_16x8<KILN_F16>(sums + 8 * unit + 4 * odd, weights + 4 * i, values);
                }
            }
        }
    }

    static DEVICE tile::HalfVector widen_by_column(uint32_t codes) {
        return widen_bytes<KILN_E4M3, KILN_F16>(__byte_perm(codes, 0, 0x3120));
    }

    template <class Take> DEVICE void for_each_pair(int h, Take take) const {
#pragma unroll
        for (int i = 0; i < 2 * LINE_UNITS; i++) {
            const float *even = sums + i / 2 * 8 + 2 * h + i % 2;
            take(i / 2 * 16 + lane % 4 / 2 * 8, lane % 2 * 4 + i % 2 * 2, float2{even[0], even[4]});
        }
    }
};
