// From a block's range to its scale and zero, and from those to codes, as convert_problem.h defines them.
#pragma once

#include "kernels/gpu/portable/activation.h"
#include "kernels/gpu/portable/convert_views.h"

// The bits of how far values reach above and below zero. As integers, infinity and NaN are the largest.
struct alignas(8) Range {
    uint32_t above, below;

    DEVICE void include(Range other) {
        above = tile::max(above, other.above);
        below = tile::max(below, other.below);
    }
};

class BlockScale {
  public:
    DEVICE BlockScale(const convert_problem &problem, Range range) : format(format_of(problem.codes.dtype)) {
        scale_bits = choose_scale(problem, range);
        const kiln_dtype dtype = problem.scale.dtype;
        const float scale = dtype == KILN_E8M0 ? decode_e8m0(scale_bits) : float_from_bits(dtype, scale_bits);
        is_nan = scale != scale;
        boost = scale < 0x1p-40F ? 0x1p64F : scale > 0x1p40F ? 0x1p-64F : 1;
        divisor = scale * boost;
        inverse = 1 / divisor;
        if (problem.zero.dtype && !is_nan)
            zero = tile::min(format.least + __builtin_rintf(divide(tile::as<float>(range.below) * boost)),
                             format.most);
    }

    DEVICE void save(const convert_problem &problem, const Origins &origins, int row, int col) const {
        store_bits(problem.scale, origins.scale + offset_in(problem.scale, row, col), scale_bits);
        if (problem.zero.dtype)
            store_bits(problem.zero, origins.zero + offset_in(problem.zero, row, col),
                       is_small_integer(problem.zero.dtype) ? int(zero)
                                                            : float_bits(problem.zero.dtype, zero));
    }

    // Each word gets the codes of four values, or of the only one, side by side from its lowest bit.
    template <int COUNT> DEVICE void encode(kiln_dtype dtype, float (&values)[COUNT], uint32_t *words) const {
        if (boost != 1) {
            const float factor = tile::as<float>(tile::opaque(tile::as<int>(boost))); // or there is no branch
            transform<COUNT>(values, [&](float value) { return value * factor; });
        }
        transform<COUNT>(values, [&](float value) { return divide(value); });
        if (is_small_integer(dtype)) {
            encode_integers(values, words);
#ifdef TILE_CONVERTS_OCP
        } else if (COUNT > 1 && (dtype == KILN_E4M3 || dtype == KILN_E5M2)) {
#pragma unroll
            for (int i = 0; i < COUNT / 4; i++)
                words[i] = encode_four(dtype, values + 4 * i);
#endif
        } else {
            pack(values, words, [&](float value) { return encode_float(format, is_fnuz(dtype), value); });
        }
#pragma unroll
        for (int i = 0; i < COUNT; i += 4)
            words[i / 4] = is_nan ? nan_code(dtype) * 0x01010101 : words[i / 4];
    }

  private:
    DEVICE uint32_t choose_scale(const convert_problem &problem, Range range) const {
        using tile::as;
        constexpr uint32_t INFINITE = 0x7f800000, NOT_A_NUMBER = 0x7fc00000, BF16_MOST = 0x7f7f0000;
        const kiln_dtype dtype = problem.scale.dtype;
        const uint32_t largest = tile::max(range.above, range.below);
        if (dtype == KILN_E8M0) {
            const int code = int(largest >> 23) - int(as<uint32_t>(format.most) >> 23) + 127;
            return largest >= INFINITE ? 255 : largest == 0 ? 127 : tile::max(code, 0);
        }
        const bool has_zero = problem.zero.dtype, is_f16 = dtype == KILN_F16;
        float scale = (has_zero ? as<float>(range.above) + as<float>(range.below) : as<float>(largest)) /
                      (has_zero ? format.most - format.least : format.most);
        scale =
            tile::min(tile::max(scale, is_f16 ? 0x1p-24F : 0x1p-126F), is_f16 ? 65504 : as<float>(BF16_MOST));
        return float_bits(dtype, largest >= INFINITE ? as<float>(NOT_A_NUMBER) : largest == 0 ? 1 : scale);
    }

    // One correction of a product with the rounded inverse gives the rounded quotient, unless the remainder
    // underflows, which `boost` on both sides prevents. The signs are arranged to keep -0.
    DEVICE float divide(float value) const {
        const float guess = value * inverse;
        return __builtin_fmaf(-__builtin_fmaf(guess, divisor, -value), inverse, guess);
    }

    // A rounded float's bits are ROUNDER's plus its value. Packing is linear, so one sum then takes those
    // bits off and counts every code from the least, and the least's own bits turn them into the dtype's.
    template <int COUNT> DEVICE void encode_integers(const float (&values)[COUNT], uint32_t *words) const {
        constexpr float ROUNDER = 0x1.8p23F;
        const float least = format.least - zero, most = format.most - zero;
        pack(values, words, [&](float value) {
            return tile::as<uint32_t>(__builtin_fmaxf(__builtin_fminf(value, most), least) + ROUNDER);
        });
        const uint32_t ones = COUNT == 1 ? 1 : format.bits == 4 ? 0x1111 : 0x01010101;
#pragma unroll
        for (int i = 0; i < COUNT; i += 4)
            words[i / 4] =
                (words[i / 4] - ones * tile::as<uint32_t>(least + ROUNDER)) ^ ones * uint32_t(-format.least);
    }

    template <int COUNT, class Encode>
    DEVICE void pack(const float (&values)[COUNT], uint32_t *words, Encode encode) const {
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            words[i / 4] = (i % 4 ? words[i / 4] : 0) + encode(values[i]) * (1U << i % 4 * format.bits);
    }

    CodeFormat format;
    uint32_t scale_bits;
    float boost, divisor, inverse, zero = 0;
    bool is_nan;
};
