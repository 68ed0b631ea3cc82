/* Multiplies the terms of integer.h by four rows of b. */
#include "kernels/cpu/quant/integer.h"

#ifdef HAS_BYTE_PRODUCTS
enum {
    CACHE_LINE = 64,
    ZERO_LIMIT = 64, /* 16 * 2^21 * 63 fits in 32 bits */
};

static const uint8_t E2M1_BYTES[16] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};

/* The usual kind, which needs no floats. Returns the union of their bits. */
INLINE vec_bits take_bytes(struct quad_blocks *to, const struct strip from[QUAD], int64_t count) {
    const char *zeros[QUAD];
    vec_bits seen = {0};
    UNROLL
    for (int j = 0; j < QUAD; j++) {
        zeros[j] = code_address(KILN_U8, &from[j], 0);
        prefetch_to_l2((uintptr_t)zeros[j] + READ_AHEAD);
    }
    for (int64_t i = 0; i < count; i += LANES) {
        UNROLL
        for (int j = 0; j < QUAD; j++) {
            vec_bits whole = vec_load_u8(zeros[j] + i);
            memcpy(&to->zeros[j][i], &whole, sizeof whole);
            seen |= whole;
        }
    }
    return seen;
}

/* A zero that is no small whole number sets high bits. */
static vec_bits take_numbers(int32_t *to, const struct strip *from, int64_t count) {
    const vec rounder = vec_splat(0x1.8p23F); /* adding it leaves the nearest integer in the low bits */
    float numbers[QUAD_BLOCKS];
    vec_bits seen = {0};
    ISA_SYMBOL(quant_read)(numbers, from, count, 0);
    for (int64_t i = 0; i < count; i += LANES) {
        vec_mask is_wanted = (vec_mask)vec_lane_numbers() < (int32_t)(count - i);
        vec zeros = vec_select(is_wanted, vec_load(KILN_F32, numbers + i), vec_splat(0));
        vec_bits whole = (vec_bits)(zeros + rounder) - (vec_bits)rounder;
        memcpy(to + i, &whole, sizeof whole);
        seen |= whole | (vec_bits)(zeros + rounder - rounder != zeros);
    }
    return seen;
}

bool ISA_SYMBOL(quant_take_zeros)(struct quad_blocks *to, const struct strip from[QUAD], int64_t count) {
    vec_bits seen = {0};
    if (from->dtype == KILN_U8 && from->stride == 1 && count % LANES == 0)
        seen = take_bytes(to, from, count);
    else
        for (int j = 0; j < QUAD; j++)
            seen |= take_numbers(to->zeros[j], &from[j], count);
    return !vec_any((vec_mask)(seen & ~(ZERO_LIMIT - 1U)));
}

INLINE vec_bits load_once(const void *from) {
    return vec_pin((vec_bits)vec_load(KILN_F32, from));
}

INLINE vec_bits load_words(kiln_dtype dtype, bool short_blocks, const char *run, int load) {
    vec_bits words = short_blocks
                         ? vec_deal(load_once(run), (vec_bits)vec_load(KILN_F32, run + sizeof(vec)), load)
                         : load_once(run + load * sizeof(vec));
    return dtype == KILN_I4 ? words ^ 0x88888888 : words;
}

/* Gives each digit's sums, in 16-bit lanes, for two rows of b. */
INLINE void multiply_digits(kiln_dtype dtype, bool short_blocks, vec_bits sums[2][DIGITS],
                            const struct term *term, const char *const runs[2]) {
    UNROLL
    for (int load = 0; load < 2; load++) {
        vec_bits words[2] = {load_words(dtype, short_blocks, runs[0], load),
                             load_words(dtype, short_blocks, runs[1], load)};
        UNROLL
        for (int nibble = 0; nibble < 2; nibble++) {
            vec_bits codes[2];
            UNROLL
            for (int j = 0; j < 2; j++) {
                codes[j] = words[j] >> 4 * nibble & 0x0f0f0f0f;
                if (dtype == KILN_E2M1)
                    codes[j] = vec_look_up_bytes(E2M1_BYTES, codes[j]);
            }
            UNROLL
            for (int d = 0; d < DIGITS; d++) {
                vec_bits digits = load_once(&term->digits[load][nibble][d]);
                UNROLL
                for (int j = 0; j < 2; j++) {
                    vec_bits products = vec_dot_bytes(codes[j], digits);
                    sums[j][d] = load || nibble ? vec_add_halves(sums[j][d], products) : products;
                }
            }
        }
    }
}

INLINE vec_bits load_blocks(bool short_blocks, const void *from, vec_bits lane_blocks) {
    float first;
    memcpy(&first, from, sizeof first);
    return short_blocks ? vec_look_up_quad(from, lane_blocks) : (vec_bits)vec_splat(first);
}

/* Each step is taken for both rows before the next: the chain is long, and a processor sees only so far
 * ahead. */
INLINE void add_term(kiln_dtype dtype, bool short_blocks, vec totals[2], vec_bits sums[2][DIGITS],
                     const struct quad_blocks *blocks, int row, vec_bits lane_blocks,
                     const struct term *term) {
    vec_mask units[2];
    UNROLL
    for (int d = 0; d < DIGITS; d++) {
        UNROLL
        for (int j = 0; j < 2; j++)
            sums[j][d] = vec_pin((vec_bits)vec_sum_halves(sums[j][d], (int16_t)(1 << d * DIGIT_BITS)));
    }
    UNROLL
    for (int j = 0; j < 2; j++) {
        vec_bits excess = term->total;
        if (dtype == KILN_U4)
            excess *= load_blocks(short_blocks, &blocks->zeros[row + j][term->block], lane_blocks);
        sums[j][0] = vec_pin(sums[j][0] - excess);
        sums[j][1] = vec_pin(sums[j][1] + sums[j][2]);
    }
    UNROLL
    for (int j = 0; j < 2; j++)
        units[j] = (vec_mask)vec_pin((vec_bits)vec_from_ints((vec_mask)(sums[j][0] + sums[j][1])));
    UNROLL
    for (int j = 0; j < 2; j++)
        units[j] = (vec_mask)vec_pin((vec_bits)((vec)units[j] * term->unit));
    UNROLL
    for (int j = 0; j < 2; j++) {
        vec scale = (vec)load_blocks(short_blocks, &blocks->scales[row + j][term->block], lane_blocks);
        totals[j] = vec_accumulate((vec)units[j], scale, totals[j]);
    }
}

INLINE quad multiply_quad(kiln_dtype dtype, bool short_blocks, const struct split_chunk *chunk,
                          const struct quad_blocks *blocks, const struct coded_row b[QUAD]) {
    const vec_bits lane_blocks = words_of_load(true, 0) * PER_LANE >> __builtin_ctz((unsigned)b->block);
    const char *codes[QUAD];
    vec totals[QUAD];
    UNROLL
    for (int j = 0; j < QUAD; j++) {
        codes[j] = code_address(dtype, &b[j].values, 0);
        totals[j] = vec_splat(0);
    }
    for (const struct term *term = chunk->terms, *end = term + chunk->count; term < end; term++) {
        UNROLL
        for (int row = 0; row < QUAD; row += 2) {
            const char *const runs[2] = {codes[row] + term->offset, codes[row + 1] + term->offset};
            vec_bits sums[2][DIGITS];
            prefetch_to_l2((uintptr_t)codes[0] + term->ahead + (uintptr_t)row * CACHE_LINE);
            prefetch_to_l2((uintptr_t)codes[0] + term->ahead + (uintptr_t)(row + 1) * CACHE_LINE);
            multiply_digits(dtype, short_blocks, sums, term, runs);
            add_term(dtype, short_blocks, totals + row, sums, blocks, row, lane_blocks, term);
            /* Keeps the compiler from holding the digits for the next pair, which would spill them. */
            __asm__ volatile("" ::: "memory");
        }
    }
    return vec_sums(totals[0], totals[1], totals[2], totals[3]) / multiplier(dtype);
}

INLINE quad multiply(kiln_dtype dtype, const struct split_chunk *chunk, const struct quad_blocks *blocks,
                     const struct coded_row b[QUAD]) {
    return has_short_blocks(b) ? multiply_quad(dtype, true, chunk, blocks, b)
                               : multiply_quad(dtype, false, chunk, blocks, b);
}

bool ISA_SYMBOL(quant_multiply_split)(float sums[QUAD], const void *a, const struct coded_row b[QUAD],
                                      const struct quad_blocks *blocks) {
    const struct split_chunk *chunk = a;
    if (chunk->count == 0)
        return false;
    quad total;
    memcpy(&total, sums, sizeof total);
    total += WITH_NIBBLE_DTYPE(b->values.dtype, multiply, chunk, blocks, b);
    memcpy(sums, &total, sizeof total);
    return true;
}
#endif
