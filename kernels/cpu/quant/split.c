/* Multiplies 4-bit codes as integers, which takes under half the instructions of widening them to f32.
 *
 * The sixteen activations that meet one lane of a run are split into three signed bytes each, in units of a
 * power of two that follows the largest. Whatever those 21 bits leave out becomes a further term over the
 * same run, so 16-bit activations lose nothing. Sums within a term, and its zero point, are exact in 32 bits.
 */
#include "kernels/cpu/quant/isa.h"

#ifdef HAS_BYTE_PRODUCTS
#include "kernels/cpu/simd/activation.h"

enum {
    PER_LANE = 8, /* codes, in one load */
    DIGIT_BITS = 7,
    EXPONENT_ONE = 1 << 23,
    /* Of a lane's largest activation. Beyond them, its unit or its sum could leave f32. */
    LEAST_EXPONENT = (127 - 80) * EXPONENT_ONE,
    MOST_EXPONENT = (127 + 100) * EXPONENT_ONE,
    MOST_ZERO = 32, /* 16 * 2^21 * (24 + 32) fits in 32 bits */
};

_Static_assert(RUN == 2 * LANES * PER_LANE && LANES == PER_LANE, "a load's activations must be a square");

/* No 16-bit activation has a bit this far below its first. */
static const float NEGLIGIBLE = 0x1p-12F;

/* Codes are multiplied as unsigned bytes: value * multiplier + bias. */
static const uint8_t E2M1_BYTES[16] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};

INLINE float multiplier(kiln_dtype dtype) {
    return dtype == KILN_E2M1 ? 2 : 1;
}

INLINE int bias(kiln_dtype dtype) {
    return dtype == KILN_E2M1 ? 12 : dtype == KILN_I4 ? 8 : 0;
}

/* With several blocks in a run, its two loads are dealt out so that a lane stays within one. */
INLINE bool has_short_blocks(const struct coded_row *row) {
    return row->block < RUN;
}

/* Which of a run's 32-bit words each lane of a load holds. */
INLINE vec_bits words_of_load(bool short_blocks, int load) {
    vec_bits lanes = vec_lane_numbers();
    return short_blocks ? vec_deal(lanes, lanes + LANES, load) : lanes + (uint32_t)load * LANES;
}

static void load_run(vec values[2 * PER_LANE], struct lines a, int64_t start, bool short_blocks) {
    for (int load = 0; load < 2; load++) {
        vec_bits words = words_of_load(short_blocks, load);
        for (int lane = 0; lane < LANES; lane++) {
            uint64_t k = (uint64_t)start + words[lane] * PER_LANE;
            values[load * PER_LANE + lane] =
                vec_load(KILN_F32, a.data + k / LINE * (uint64_t)a.step + k % LINE);
        }
        vec_transpose(values + load * PER_LANE);
    }
}

static vec_mask largest_exponent(const vec values[2 * PER_LANE]) {
    vec_mask largest = (vec_mask){0} + LEAST_EXPONENT;
    for (int i = 0; i < 2 * PER_LANE; i++) {
        vec_mask exponent = (vec_mask)values[i] & 0xff * EXPONENT_ONE;
        largest = (vec_mask)vec_select(exponent > largest, (vec)exponent, (vec)largest);
    }
    return largest;
}

/* Moves the leading bits of `values` into the term; false when nothing is left. */
static bool take_term(struct term *term, vec values[2 * PER_LANE], vec_mask exponent) {
    const vec unit = (vec)(exponent - (DIGITS * DIGIT_BITS - 1) * EXPONENT_ONE), inverse = 1.0F / unit;
    vec_mask total = {0}, remains = {0};
    for (int i = 0; i < 4; i++) {
        const int load = i / 2, nibble = i % 2;
        vec_bits digits[DIGITS] = {{0}};
        UNROLL
        for (int byte = 0; byte < 4; byte++) {
            vec *value = &values[load * PER_LANE + byte * 2 + nibble];
            vec_mask units = __builtin_convertvector(*value * inverse, vec_mask);
            vec rest = vec_fma(vec_from_ints(units), -unit, *value);
            *value = vec_select(vec_abs(rest) > vec_abs(*value) * NEGLIGIBLE, rest, vec_splat(0));
            remains |= (vec_mask)*value;
            total += units;
            UNROLL
            for (int d = 0; d < DIGITS; d++) /* only the last digit has a sign */
                digits[d] |= ((vec_bits)units >> d * DIGIT_BITS & (d == DIGITS - 1 ? 0xff : 0x7f))
                             << byte * 8;
        }
        memcpy(term->digits[load][nibble], digits, sizeof digits);
    }
    term->total = total;
    term->unit = unit;
    return vec_any(remains);
}

void ISA_SYMBOL(quant_split)(void *to, struct lines a, const struct quad_product *product) {
    struct split_chunk *chunk = to;
    int64_t count = 0;
    chunk->count = 0;
    for (int64_t start = 0; start < product->depth; start += RUN) {
        vec values[2 * PER_LANE];
        load_run(values, a, start, has_short_blocks(product->b));
        vec_mask exponent;
        do {
            exponent = largest_exponent(values);
            if (count == MAX_TERMS || vec_any(exponent > MOST_EXPONENT))
                return;
            chunk->places[count].offset = (int32_t)(start / 2);
            chunk->places[count].block = (int32_t)start_walk(product->b, product->first + start).block;
        } while (take_term(&chunk->terms[count++], values, exponent));
    }
    chunk->count = count;
}

bool ISA_SYMBOL(quant_take_zeros)(const struct coded_row *row, int64_t first_block, int64_t blocks) {
    const float *zeros = row->zeros + first_block, factor = multiplier(row->values.dtype);
    int32_t *whole_zeros = row->whole_zeros + first_block, offset = bias(row->values.dtype);
    const float rounder = 0x1.8p23F; /* adding it leaves the nearest integer in the low bits */
    vec_mask unfit = {0};
    for (int64_t i = 0; i < blocks; i += LANES) {
        vec zero = vec_fma(vec_load(KILN_F32, zeros + i), vec_splat(factor), vec_splat(0));
        vec shifted = zero + rounder;
        vec_bits whole = (vec_bits)shifted - (vec_bits)vec_splat(rounder) + (uint32_t)offset;
        vec_mask is_wanted = (vec_mask)vec_lane_numbers() < (int32_t)(blocks - i);
        unfit |= is_wanted & ((shifted - rounder != zero) | (whole + MOST_ZERO > 2 * MOST_ZERO));
        memcpy(whole_zeros + i, &whole, sizeof whole);
    }
    return !vec_any(unfit);
}

INLINE vec_bits load_words(kiln_dtype dtype, bool short_blocks, const char *run, int load) {
    vec_bits first = (vec_bits)vec_load(KILN_F32, run),
             second = (vec_bits)vec_load(KILN_F32, run + sizeof(vec));
    vec_bits words = short_blocks ? vec_deal(first, second, load) : load ? second : first;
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
            for (int i = 0; i < 2 * DIGITS; i++) {
                vec_bits products = vec_dot_bytes(codes[i % 2], term->digits[load][nibble][i / 2]);
                sums[i % 2][i / 2] = load || nibble ? vec_add_halves(sums[i % 2][i / 2], products) : products;
            }
        }
    }
}

INLINE vec_bits load_blocks(bool short_blocks, const void *from, vec_bits lane_blocks) {
    float first;
    memcpy(&first, from, sizeof first);
    return short_blocks ? vec_look_up_quad(from, lane_blocks) : (vec_bits)vec_splat(first);
}

INLINE void multiply_pair(kiln_dtype dtype, bool short_blocks, vec totals[2], const struct split_chunk *chunk,
                          const struct coded_row b[2], const struct quad_product *p) {
    const char *const codes[2] = {code_address(dtype, &b[0].values, p->first),
                                  code_address(dtype, &b[1].values, p->first)};
    const vec_bits lane_blocks = words_of_load(true, 0) * PER_LANE >> __builtin_ctz((unsigned)b->block);
    vec scaled[2] = {vec_splat(0), vec_splat(0)};
    for (int64_t t = 0; t < chunk->count; t++) {
        const struct term *term = &chunk->terms[t];
        const int64_t offset = chunk->places[t].offset, block = chunk->places[t].block;
        const char *const runs[2] = {codes[0] + offset, codes[1] + offset};
        vec_bits sums[2][DIGITS];
        multiply_digits(dtype, short_blocks, sums, term, runs);
        UNROLL
        for (int j = 0; j < 2; j++) {
            prefetch_to_l2((uintptr_t)runs[j] + p->ahead);
            vec_mask units =
                vec_sum_halves(sums[j][0], 1) + vec_sum_halves(sums[j][1], 1 << DIGIT_BITS) +
                vec_sum_halves(sums[j][2], 1 << 2 * DIGIT_BITS) -
                term->total * (vec_mask)load_blocks(short_blocks, b[j].whole_zeros + block, lane_blocks);
            vec scale = (vec)load_blocks(short_blocks, b[j].scales + block, lane_blocks);
            scaled[j] = vec_accumulate(vec_from_ints(units) * term->unit, scale, scaled[j]);
        }
    }
    totals[0] = scaled[0];
    totals[1] = scaled[1];
}

INLINE quad multiply(kiln_dtype dtype, const struct split_chunk *chunk, const struct quad_product *p) {
    vec totals[QUAD];
#pragma GCC unroll 1
    for (int j = 0; j < QUAD; j += 2) {
        if (has_short_blocks(p->b))
            multiply_pair(dtype, true, totals + j, chunk, p->b + j, p);
        else
            multiply_pair(dtype, false, totals + j, chunk, p->b + j, p);
    }
    return vec_sums(totals[0], totals[1], totals[2], totals[3]) / multiplier(dtype);
}

bool ISA_SYMBOL(quant_multiply_split)(float sums[QUAD], const void *a, const struct quad_product *product) {
    const struct split_chunk *chunk = a;
    if (chunk->count == 0)
        return false;
    quad total;
    memcpy(&total, sums, sizeof total);
    total += WITH_NIBBLE_DTYPE(product->b->values.dtype, multiply, chunk, product);
    memcpy(sums, &total, sizeof total);
    return true;
}
#endif
