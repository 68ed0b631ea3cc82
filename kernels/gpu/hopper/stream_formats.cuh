// How a streaming kernel turns each format's codes into 16-bit floats, exactly and in registers.
//
// A format has BITS, and for the 16-bit dtype D:
//   Format(args, zero)    for one row of b and one block along k; the zero is whole, or 0
//   expand(words)         a lane's 8 codes, less the zero, as four pairs
//   arrange(values)       the lane's 8 values of a, in the order that expand gives. Codes stay where the
//                         tenant put them, so any order that is cheap for them serves.
#pragma once

#include "kernels/gpu/hopper/quant_args.h"
#include "kernels/gpu/portable/codecs.h"

struct InOrder {
    static DEVICE tile::Vector arrange(const tile::Vector &values) {
        return values;
    }
};

// A shift and a mask take the nibbles i and i + 4 of a word.
struct FourApart {
    static constexpr int BITS = 4;

    static DEVICE tile::Vector arrange(const tile::Vector &values) {
        tile::Vector pairs;
#pragma unroll
        for (int i = 0; i < 4; i++)
            pairs.words[i] =
                tile::pick_bytes(values.words[i / 2], values.words[i / 2 + 2], i % 2 ? 0x7632 : 0x5410);
        return pairs;
    }
};

template <kiln_dtype D> struct Halves : InOrder {
    static constexpr int BITS = 16;

    DEVICE Halves(const hopper_stream_args &, float) {
    }

    DEVICE tile::Vector expand(const uint32_t *words) const {
        return {{words[0], words[1], words[2], words[3]}};
    }
};

template <kiln_dtype D> struct Int4 : FourApart {
    uint32_t raise, lower;

    DEVICE Int4(const hopper_stream_args &args, float zero) {
        const float offset = -(args.is_signed ? NIBBLE_BASE<D> + 8 : NIBBLE_BASE<D>)-zero;
        raise = args.is_signed ? twice(NIBBLE_BASE_BITS<D> + 8) : twice(NIBBLE_BASE_BITS<D>);
        lower = tile::narrow<D>(offset, offset);
    }

    DEVICE tile::Vector expand(const uint32_t *words) const {
        tile::Vector pairs;
#pragma unroll
        for (int i = 0; i < 4; i++)
            pairs.words[i] = tile::add2<D>((words[0] >> 4 * i & twice(15)) ^ raise, lower);
        return pairs;
    }
};

// With its bits at the foot of a D's exponent, a code is its value times a power of 2.
template <kiln_dtype D> struct E2m1 : FourApart {
    DEVICE E2m1(const hopper_stream_args &, float) {
    }

    DEVICE tile::Vector expand(const uint32_t *words) const {
        tile::Vector pairs;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const uint32_t codes = words[0] >> 4 * i;
            if constexpr (D == KILN_F16)
                pairs.words[i] = tile::multiply_f16(
                    (codes << 9 & twice(0x0e00)) | (codes << 12 & twice(0x8000)), twice(0x7400));
            else
                asm("mul.rn.bf16x2 %0, %1, %2;"
                    : "=r"(pairs.words[i])
                    : "r"((codes & twice(15)) * 0x1040 & twice(0x81c0)), "r"(twice(0x7e80)));
        }
        return pairs;
    }
};

// A byte goes into the last places of an f16, or for bf16, which is too short, of an f32.
template <kiln_dtype D> struct Int8 : InOrder {
    static constexpr int BITS = 8;
    uint32_t signs;
    float offset;

    DEVICE Int8(const hopper_stream_args &args, float zero)
        : signs(args.is_signed ? 0x80808080 : 0),
          offset(-(D == KILN_F16 ? 0x1p10F : 0x1.8p23F) - (args.is_signed ? 128 : 0) - zero) {
    }

    DEVICE tile::Vector expand(const uint32_t *words) const {
        tile::Vector pairs;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const uint32_t bytes = words[i / 2] ^ signs;
            auto value = [&](int byte) {
                return tile::as<float>(tile::pick_bytes(bytes, 0x4b400000, 0x7650 + byte)) + offset;
            };
            if constexpr (D == KILN_F16)
                pairs.words[i] = tile::add2<D>(tile::pick_bytes(bytes, 0x64, i % 2 ? 0x4342 : 0x4140),
                                               tile::narrow<D>(offset, offset));
            else
                pairs.words[i] = exact_bf16_pair(value(i % 2 * 2), value(i % 2 * 2 + 1));
        }
        return pairs;
    }
};

template <kiln_dtype D> struct E4m3 : InOrder {
    static constexpr int BITS = 8;

    DEVICE E4m3(const hopper_stream_args &, float) {
    }

    DEVICE tile::Vector expand(const uint32_t *words) const {
        const tile::HalfVector low = widen_bytes<KILN_E4M3, D>(words[0]),
                               high = widen_bytes<KILN_E4M3, D>(words[1]);
        return {{low.words[0], low.words[1], high.words[0], high.words[1]}};
    }
};
