// From a line's blocks in shared memory to a lane's share of a batch: exact codes, and their scales in f32.
// kernels/core/block_decode.h says the same for one element.
#pragma once

#include <stddef.h>

#include "kernels/core/block_decode.h"
#include "kernels/gpu/blocks/args.h"
#include "kernels/gpu/portable/codecs.h"
#include "kernels/gpu/tile/quads.h"

DEVICE constexpr bool has_offsets(kiln_dtype dtype) {
    return dtype == KILN_Q4_K || dtype == KILN_Q5_K;
}

DEVICE constexpr uint32_t each_byte(uint32_t byte) {
    return byte * 0x01010101;
}

// Bytes in shared memory, from any position. Constant offsets cost no arithmetic.
struct RawBytes {
    const uint8_t *area; // aligned, and a word longer than what is read
    int position;

    DEVICE RawBytes after(int bytes) const {
        return {area, position + bytes};
    }

    template <class T> DEVICE T aligned(int offset) const {
        return tile::load_shared<T>(area + position + offset);
    }

    DEVICE uint32_t word(int offset) const {
        const int start = position + (offset & 3);
        const uint8_t *place = area + (start & ~3) + (offset & ~3);
        return tile::bytes_from(tile::load_shared<uint32_t>(place), tile::load_shared<uint32_t>(place + 4),
                                start);
    }

    DEVICE float half(int offset) const {
        return tile::widen<KILN_F16>(aligned<uint16_t>(offset));
    }
};

// One line's. A word has a quad of codes, each raised by the format's zero.
struct LineCodes {
    uint32_t words[BLOCKS_PARTS][2][tile::LANE_QUADS]; // of each half of each part
    float scales[BLOCKS_PARTS];
    float seconds[BLOCKS_PARTS]; // q6_k: the scale of the second half; q4_k and q5_k: the negated offset

    template <class Quad> DEVICE void set_words(Quad quad_of) {
#pragma unroll
        for (int i = 0; i < BLOCKS_PARTS * 2 * tile::LANE_QUADS; i++) {
            const int quad = i % tile::LANE_QUADS, half = i / tile::LANE_QUADS % 2,
                      part = i / tile::LANE_QUADS / 2;
            words[part][half][quad] = quad_of(part, half, 4 * quad);
        }
    }
};

DEVICE uint32_t nibbles(uint32_t word, int high) {
    return word >> 4 * high & each_byte(15);
}

// factor * (one of a word's bytes - zero), exactly: 2^23 + n has n in its low bits.
DEVICE float times_byte(float factor, uint32_t word, int index, int zero = 0) {
    const float raised = tile::as<float>(tile::pick_bytes(word, 0x4b000000, 0x7440 + index));
    return zero ? factor * (raised - (0x1p23F + float(zero)))
                : __builtin_fmaf(factor, raised, factor * -0x1p23F);
}

template <class Block> DEVICE void read_half_scales(RawBytes blocks, LineCodes &codes) {
#pragma unroll
    for (int part = 0; part < BLOCKS_PARTS; part++)
        codes.scales[part] = blocks.half(part * sizeof(Block));
}

template <class Block> DEVICE uint32_t small_nibbles(RawBytes blocks, int part, int half, int column) {
    return nibbles(
        blocks.after(4 * tile::first_quad()).word(part * sizeof(Block) + offsetof(Block, nibbles) + column),
        half);
}

DEVICE void unpack_q8_0(RawBytes blocks, LineCodes &codes) {
    read_half_scales<block_q8_0>(blocks, codes);
    codes.set_words([&](int part, int half, int column) {
        return each_byte(0x80) ^
               blocks.after(4 * tile::first_quad())
                   .word(part * sizeof(block_q8_0) + offsetof(block_q8_0, codes) + 16 * half + column);
    });
}

DEVICE void unpack_q4_0(RawBytes blocks, LineCodes &codes) {
    read_half_scales<block_q4_0>(blocks, codes);
    codes.set_words([&](int part, int half, int column) {
        return small_nibbles<block_q4_0>(blocks, part, half, column);
    });
}

DEVICE void unpack_q5_0(RawBytes blocks, LineCodes &codes) {
    constexpr uint32_t BIT_TO_BYTE = 1 | 1 << 7 | 1 << 14 | 1 << 21;
    read_half_scales<block_q5_0>(blocks, codes);
    codes.set_words([&](int part, int half, int column) {
        const uint32_t bits = blocks.word(part * sizeof(block_q5_0) + offsetof(block_q5_0, high_bits)) >>
                                  4 * tile::first_quad() >> (16 * half + column) &
                              15;
        return small_nibbles<block_q5_0>(blocks, part, half, column) | (bits * BIT_TO_BYTE & each_byte(1))
                                                                           << 4;
    });
}

DEVICE void unpack_mxfp4(RawBytes blocks, LineCodes &codes) {
#pragma unroll
    for (int part = 0; part < BLOCKS_PARTS; part++) {
        const block_mxfp4 block = {blocks.aligned<uint8_t>(part * sizeof(block_mxfp4)), {}};
        codes.scales[part] = block_scale(KILN_MXFP4, &block, 0);
    }
    codes.set_words([&](int part, int half, int column) {
        const uint32_t quad = small_nibbles<block_mxfp4>(blocks, part, half, column);
        const uint32_t signs = quad >> 3 & each_byte(1);
        const uint32_t raised = tile::look_up_bytes(0x13121110, 0x1c181614, quad & each_byte(7));
        return (raised ^ signs * 31) + signs; // 32 less it, where negative
    });
}

// `batch` says which half of a block. These two dtypes lie on 16 bytes.
template <class Block> DEVICE void unpack_with_offsets(RawBytes block, int batch, LineCodes &codes) {
    const tile::Vector head = block.aligned<tile::Vector>(0);
#pragma unroll
    for (int of_offset = 0; of_offset < 2; of_offset++) {
        const uint32_t own = head.words[1 + of_offset];
        const uint32_t factors =
            batch ? nibbles(head.words[3], of_offset) | (own >> 2 & each_byte(0x30)) : own & each_byte(63);
        const float whole = tile::widen<KILN_F16>(uint16_t(head.words[0] >> 16 * of_offset));
#pragma unroll
        for (int part = 0; part < BLOCKS_PARTS; part++)
            (of_offset ? codes.seconds : codes.scales)[part] =
                times_byte(of_offset ? -whole : whole, factors, part);
    }
    const RawBytes own = block.after(4 * tile::first_quad()), low = own.after(BLOCKS_BATCH / 2 * batch);
    codes.set_words([&](int part, int half, int column) {
        column += 16 * half;
        uint32_t quad =
            nibbles(low.aligned<uint32_t>(offsetof(Block, nibbles) + part / 2 * 32 + column), part % 2);
        if constexpr (sizeof(Block) == sizeof(block_q5_k))
            quad |= own.aligned<uint32_t>(offsetof(block_q5_k, high_bits) + column) >> 4 * batch
                                                                                           << (4 - part) &
                    each_byte(16);
        return quad;
    });
}

DEVICE void unpack_q6_k(RawBytes block, int batch, LineCodes &codes) {
    const float whole = block.half(offsetof(block_q6_k, scale));
#pragma unroll
    for (int i = 0; i < 2 * BLOCKS_PARTS; i++) {
        const uint32_t factors = block.after(8 * batch).word(offsetof(block_q6_k, factors) + i / 4 * 4);
        (i % 2 ? codes.seconds : codes.scales)[i / 2] =
            times_byte(whole, factors ^ each_byte(0x80), i % 4, 0x80);
    }
    const RawBytes own = block.after(4 * tile::first_quad());
    codes.set_words([&](int part, int half, int column) {
        column += 16 * half;
        const uint32_t low =
            own.after(64 * batch).word(offsetof(block_q6_k, nibbles) + part % 2 * 32 + column);
        const uint32_t high = own.after(32 * batch).word(offsetof(block_q6_k, high_pairs) + column);
        return nibbles(low, part / 2) | ((part < 3 ? high << (4 - 2 * part) : high >> 2) & each_byte(0x30));
    });
}

// `starts` are where the step begins in each of the lane's lines.
DEVICE void unpack(kiln_dtype dtype, const RawBytes (&starts)[tile::OWN_LINES], int batch,
                   LineCodes (&codes)[tile::OWN_LINES]) {
    auto each_line = [&](int batch_bytes, auto unpack_line) {
#pragma unroll
        for (int line = 0; line < tile::OWN_LINES; line++)
            unpack_line(starts[line].after(batch * batch_bytes), codes[line]);
    };
    switch (dtype) {
    case KILN_Q8_0:
        return each_line(BLOCKS_PARTS * sizeof(block_q8_0), unpack_q8_0);
    case KILN_Q4_0:
        return each_line(BLOCKS_PARTS * sizeof(block_q4_0), unpack_q4_0);
    case KILN_Q5_0:
        return each_line(BLOCKS_PARTS * sizeof(block_q5_0), unpack_q5_0);
    case KILN_Q4_K:
        return each_line(
            0, [&](RawBytes block, LineCodes &own) { unpack_with_offsets<block_q4_k>(block, batch, own); });
    case KILN_Q5_K:
        return each_line(
            0, [&](RawBytes block, LineCodes &own) { unpack_with_offsets<block_q5_k>(block, batch, own); });
    case KILN_Q6_K:
        return each_line(0, [&](RawBytes block, LineCodes &own) { unpack_q6_k(block, batch, own); });
    default:
        return each_line(BLOCKS_PARTS * sizeof(block_mxfp4), unpack_mxfp4);
    }
}
