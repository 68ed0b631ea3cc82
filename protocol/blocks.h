/* The layouts of the block dtypes, which are GGUF's. Device code includes this file too. Every float here is
 * the bits of an f16. kernels/core/block_decode.h says what the fields mean. */
#ifndef KILN_PROTOCOL_BLOCKS_H
#define KILN_PROTOCOL_BLOCKS_H

#include <stdint.h>

enum {
    BLOCK_SMALL = 32, /* the elements in a block of q8_0, q4_0, q5_0 or mxfp4 */
    BLOCK_LARGE = 256 /* of q4_k, q5_k or q6_k */
};

struct block_q8_0 {
    uint16_t scale;
    int8_t codes[32];
};

struct block_q4_0 {
    uint16_t scale;
    uint8_t nibbles[16];
};

struct block_q5_0 {
    uint16_t scale;
    uint8_t high_bits[4], nibbles[16];
};

struct block_mxfp4 {
    uint8_t exponent, nibbles[16];
};

struct block_q4_k {
    uint16_t scale, offset;
    uint8_t factors[12], nibbles[128];
};

struct block_q5_k {
    uint16_t scale, offset;
    uint8_t factors[12], high_bits[32], nibbles[128];
};

struct block_q6_k {
    uint8_t nibbles[128], high_pairs[64];
    int8_t factors[16];
    uint16_t scale;
};

#endif
