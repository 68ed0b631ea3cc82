/* The plain decoder of the block dtypes, for host and device. Element i of a block is
 *     block_scale * block_code - block_offset,
 * where the code is an integer from -128 to 127, and only the subtraction rounds in f32. Scale and offset
 * hold for 32 elements at a time, or 16 in q6_k. With a constant dtype, the switches fold away. */
#ifndef KILN_KERNELS_BLOCK_DECODE_H
#define KILN_KERNELS_BLOCK_DECODE_H

#include "kernels/core/anywhere.h"
#include "protocol/blocks.h"
#include "protocol/kiln_types.h"

ANYWHERE int block_elements(kiln_dtype dtype) {
    return dtype == KILN_Q4_K || dtype == KILN_Q5_K || dtype == KILN_Q6_K ? BLOCK_LARGE : BLOCK_SMALL;
}

ANYWHERE int block_bytes(kiln_dtype dtype) {
    switch (dtype) {
    case KILN_Q8_0:
        return sizeof(struct block_q8_0);
    case KILN_Q4_0:
        return sizeof(struct block_q4_0);
    case KILN_Q5_0:
        return sizeof(struct block_q5_0);
    case KILN_Q4_K:
        return sizeof(struct block_q4_k);
    case KILN_Q5_K:
        return sizeof(struct block_q5_k);
    case KILN_Q6_K:
        return sizeof(struct block_q6_k);
    default:
        return sizeof(struct block_mxfp4);
    }
}

ANYWHERE float block_float(uint32_t bits) {
    union {
        uint32_t bits;
        float value;
    } both = {bits};
    return both.value;
}

ANYWHERE float block_half(uint32_t bits) {
    uint32_t magnitude = bits & 0x7fff;
    float size = magnitude < 0x400
                     ? (float)magnitude * 0x1p-24F
                     : block_float((magnitude << 13) + ((magnitude < 0x7c00 ? 112U : 224U) << 23));
    return bits & 0x8000 ? -size : size;
}

/* Bytes hold two runs of `run` elements each: one in their low halves, and the next in their high ones. */
ANYWHERE int block_nibble(const uint8_t *nibbles, int run, int i) {
    return nibbles[i / (2 * run) * run + i % run] >> i / run % 2 * 4 & 15;
}

/* The 6-bit factor that part `part` of 8 in q4_k or q5_k puts on the block's scale, or on its offset. */
ANYWHERE int block_factor(const uint8_t *factors, int part, int of_offset) {
    int own = factors[part % 4 + 4 * of_offset];
    return part < 4 ? own & 63 : (factors[part + 4] >> 4 * of_offset & 15) | own >> 6 << 4;
}

/* mxfp4's codes are twice its e2m1 values, and its scale is halved to match. */
ANYWHERE int block_code(kiln_dtype dtype, const void *block, int i) {
    const struct block_q5_0 *q5_0 = (const struct block_q5_0 *)block;
    const struct block_q5_k *q5_k = (const struct block_q5_k *)block;
    const struct block_q6_k *q6_k = (const struct block_q6_k *)block;
    switch (dtype) {
    case KILN_Q8_0:
        return ((const struct block_q8_0 *)block)->codes[i];
    case KILN_Q4_0:
        return block_nibble(((const struct block_q4_0 *)block)->nibbles, 16, i) - 8;
    case KILN_Q5_0:
        return block_nibble(q5_0->nibbles, 16, i) + 16 * (q5_0->high_bits[i / 8] >> i % 8 & 1) - 16;
    case KILN_Q4_K:
        return block_nibble(((const struct block_q4_k *)block)->nibbles, 32, i);
    case KILN_Q5_K:
        return block_nibble(q5_k->nibbles, 32, i) + 16 * (q5_k->high_bits[i % 32] >> i / 32 & 1);
    case KILN_Q6_K:
        return block_nibble(q6_k->nibbles, 64, i) +
               16 * (q6_k->high_pairs[i / 128 * 32 + i % 32] >> i / 32 % 4 * 2 & 3) - 32;
    default: {
        int nibble = block_nibble(((const struct block_mxfp4 *)block)->nibbles, 16, i);
        int size = (int)(0xc8643210U >> nibble % 8 * 4 & 15);
        return nibble < 8 ? size : -size;
    }
    }
}

ANYWHERE float block_scale(kiln_dtype dtype, const void *block, int i) {
    const struct block_q4_k *q4_k = (const struct block_q4_k *)block; /* q5_k begins alike */
    const struct block_q6_k *q6_k = (const struct block_q6_k *)block;
    switch (dtype) {
    case KILN_Q4_K:
    case KILN_Q5_K:
        return block_half(q4_k->scale) * (float)block_factor(q4_k->factors, i >> 5, 0);
    case KILN_Q6_K:
        return block_half(q6_k->scale) * (float)q6_k->factors[i >> 4];
    case KILN_MXFP4: { /* 2^(exponent - 128); as in GGUF, 255 is no NaN */
        uint32_t exponent = ((const struct block_mxfp4 *)block)->exponent;
        return block_float(exponent < 2 ? 0x200000U << exponent : (exponent - 1) << 23);
    }
    default:
        return block_half(*(const uint16_t *)block);
    }
}

ANYWHERE float block_offset(kiln_dtype dtype, const void *block, int i) {
    const struct block_q4_k *q4_k = (const struct block_q4_k *)block;
    if (dtype != KILN_Q4_K && dtype != KILN_Q5_K)
        return 0;
    return block_half(q4_k->offset) * (float)block_factor(q4_k->factors, i >> 5, 1);
}

/* The block that holds the element `index` places after the start of the one at `data`. */
ANYWHERE const uint8_t *block_at(kiln_dtype dtype, const void *data, int64_t index) {
    return (const uint8_t *)data +
           (index >> (block_elements(dtype) == BLOCK_LARGE ? 8 : 5)) * block_bytes(dtype);
}

/* The value of that element. */
ANYWHERE float block_value(kiln_dtype dtype, const void *data, int64_t index) {
    const uint8_t *block = block_at(dtype, data, index);
    int i = (int)(index & (block_elements(dtype) - 1));
    return block_scale(dtype, block, i) * (float)block_code(dtype, block, i) - block_offset(dtype, block, i);
}

#endif
