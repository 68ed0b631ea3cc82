// How a streaming kernel turns each format's codes into 16-bit floats, exactly and in registers.
//
// A format has BITS, and for the 16-bit dtype D:
//   expand(words, offset)  a lane's 8 codes as four pairs, with the offset and gain of stream_codes
//   arrange(values)       the lane's 8 values of a, in the order that expand gives. Codes stay where the
//                         tenant put them, so any order that is cheap for them serves.
#pragma once

#include "kernels/gpu/hopper/quant_args.h"
#include "kernels/gpu/portable/codecs.h"

template <kiln_dtype D> DEVICE uint32_t multiply_add(uint32_t pair, uint32_t factors, uint32_t terms) {
    if constexpr (D == KILN_F16)
        asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(pair) : "r"(factors), "r"(terms));
    else
        asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(pair) : "r"(factors), "r"(terms));
    return pair;
}

// (word & mask) ^ flips, which the compiler may otherwise make two instructions.
DEVICE uint32_t mask_and_flip(uint32_t word, uint32_t mask, uint32_t flips) {
    asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(word) : "r"(mask), "r"(flips));
    return word;
}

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

    DEVICE explicit Halves(const hopper_stream_args &) {
    }

    DEVICE tile::Vector expand(const uint32_t *words, uint32_t) const {
        return {{words[0], words[1], words[2], words[3]}};
    }
};

// Both nibbles of a byte are used where they lie, which spares two shifts in three. In an f16 they are the
// last places of 1024. A bf16 is too short for that, but its lowest eight bits alone count in equal steps.
template <kiln_dtype D> struct Int4 : FourApart {
    uint32_t flips[2];

    DEVICE explicit Int4(const hopper_stream_args &args) {
#pragma unroll
        for (int high = 0; high < 2; high++)
            flips[high] =
                tile::opaque(twice(args.is_signed << (3 + 4 * high) | (D == KILN_F16 ? 0x6400 : 0)));
    }

    DEVICE tile::Vector expand(const uint32_t *words, uint32_t offset) const {
        const uint32_t offsets[] = {offset,
                                    D == KILN_F16 ? tile::add2<D>(offset, twice(0x6380)) : offset}; // + 960
        constexpr uint32_t LOW_FACTOR = D == KILN_F16 ? 0x3c00 : 0x7f00;  // 1, or 2^127
        constexpr uint32_t HIGH_FACTOR = D == KILN_F16 ? 0x2c00 : 0x7d00; // a sixteenth of that
        tile::Vector pairs;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const uint32_t mask = twice(i % 2 ? 0xf0 : 0x0f);
            pairs.words[i] = multiply_add<D>(mask_and_flip(words[0] >> i / 2 * 8, mask, flips[i % 2]),
                                             twice(i % 2 ? HIGH_FACTOR : LOW_FACTOR), offsets[i % 2]);
        }
        return pairs;
    }
};

// With its bits at the foot of a D's exponent, a code is its value times a power of 2.
template <kiln_dtype D> struct E2m1 : FourApart {
    DEVICE explicit E2m1(const hopper_stream_args &) {
    }

    DEVICE tile::Vector expand(const uint32_t *words, uint32_t) const {
        tile::Vector pairs;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const uint32_t codes = words[0] >> 4 * i;
            if constexpr (D == KILN_F16)
                pairs.words[i] = tile::multiply_f16(
                    (codes << 9 & twice(0x0e00)) | (codes << 12 & twice(0x8000)), twice(0x7400));
            else
                pairs.words[i] =
                    multiply_add<D>((codes & twice(15)) * 0x1040 & twice(0x81c0), twice(0x7e80), 0);
        }
        return pairs;
    }
};

// A byte goes into the last places of an f16, or for bf16, which is too short, of an f32.
template <kiln_dtype D> struct Int8 : InOrder {
    static constexpr int BITS = 8;
    uint32_t signs;

    DEVICE explicit Int8(const hopper_stream_args &args) : signs(args.is_signed ? 0x80808080 : 0) {
    }

    DEVICE tile::Vector expand(const uint32_t *words, uint32_t offset) const {
        tile::Vector pairs;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const uint32_t bytes = words[i / 2] ^ signs;
            auto value = [&](int byte) {
                return tile::as<float>(tile::pick_bytes(bytes, 0x4b400000, 0x7650 + byte)) +
                       tile::as<float>(offset);
            };
            if constexpr (D == KILN_F16)
                pairs.words[i] =
                    tile::add2<D>(tile::pick_bytes(bytes, 0x64, i % 2 ? 0x4342 : 0x4140), offset);
            else
                pairs.words[i] = exact_bf16_pair(value(i % 2 * 2), value(i % 2 * 2 + 1));
        }
        return pairs;
    }
};

template <kiln_dtype D> struct E4m3 : InOrder {
    static constexpr int BITS = 8;

    DEVICE explicit E4m3(const hopper_stream_args &) {
    }

    DEVICE tile::Vector expand(const uint32_t *words, uint32_t) const {
        const tile::HalfVector low = widen_bytes<KILN_E4M3, D>(words[0]),
                               high = widen_bytes<KILN_E4M3, D>(words[1]);
        return {{low.words[0], low.words[1], high.words[0], high.words[1]}};
    }
};
