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
    CACHE_LINE = 64,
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

INLINE uint32_t bias(kiln_dtype dtype) {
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

INLINE void load_run(vec values[2 * PER_LANE], struct lines a, bool short_blocks) {
    UNROLL
    for (int load = 0; load < 2; load++) {
        vec_bits words = words_of_load(short_blocks, load);
        UNROLL
        for (int lane = 0; lane < LANES; lane++) {
            int64_t k = words[lane] * PER_LANE;
            values[load * PER_LANE + lane] = vec_load(KILN_F32, a.data + k / LINE * a.step + k % LINE);
        }
        vec_transpose(values + load * PER_LANE);
    }
}

static vec_mask largest_exponent(const vec values[2 * PER_LANE]) {
    vec largest = (vec)((vec_mask){0} + LEAST_EXPONENT);
    UNROLL
    for (int i = 0; i < 2 * PER_LANE; i++) /* without its mantissa, NaN is infinity */
        largest = vec_max((vec)((vec_mask)values[i] & 0xff * EXPONENT_ONE), largest);
    return (vec_mask)largest;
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

/* Each run prefetches its share of the next four rows, one row after another, as memory likes it. */
static uintptr_t bytes_ahead(const struct quad_product *product, int64_t start) {
    const uint32_t position = (uint32_t)start * QUAD, depth = (uint32_t)product->depth;
    return product->ahead + position / depth * (uintptr_t)((intptr_t)product->ahead / QUAD) +
           position % depth / 2;
}

void ISA_SYMBOL(quant_split)(void *to, struct lines a, const struct quad_product *product) {
    struct split_chunk *chunk = to;
    int64_t count = 0;
    chunk->count = 0;
    for (int64_t start = 0; start < product->depth; start += RUN) {
        vec values[2 * PER_LANE];
        struct lines run = {a.data + start / LINE * a.step, a.step};
        if (has_short_blocks(product->b))
            load_run(values, run, true);
        else
            load_run(values, run, false);
        vec_mask exponent;
        do {
            exponent = largest_exponent(values);
            if (count == MAX_TERMS || vec_any(exponent > MOST_EXPONENT))
                return;
            chunk->terms[count].ahead = bytes_ahead(product, start);
            chunk->terms[count].offset = start / 2;
            chunk->terms[count].block = start_walk(product->b, product->first + start).block;
        } while (take_term(&chunk->terms[count++], values, exponent));
    }
    chunk->count = count;
}

/* Leaves value * multiplier + bias, as for the codes. Returns bits in the lanes that do not then fit. */
INLINE vec_bits take_some_zeros(int32_t *to, vec_bits whole, kiln_dtype dtype) {
    whole = (dtype == KILN_E2M1 ? whole + whole : whole) + bias(dtype);
    memcpy(to, &whole, sizeof whole);
    return whole + MOST_ZERO;
}

bool ISA_SYMBOL(quant_take_zeros)(int32_t *to, const struct strip *from, int64_t count, kiln_dtype dtype) {
    vec_bits unfit = {0};
    int64_t i = 0;
    if (from->dtype == KILN_U8 && from->stride == 1 &&
        dtype == KILN_U4) { /* the usual kind needs no floats */
        for (const char *zeros = code_address(KILN_U8, from, 0); i + LANES <= count; i += LANES)
            unfit |= take_some_zeros(to + i, vec_load_u8(zeros + i), KILN_U4);
        prefetch_to_l2((uintptr_t)code_address(KILN_U8, from, 0) + READ_AHEAD);
    }
    float rest[QUAD_BLOCKS];
    if (i < count)
        ISA_SYMBOL(quant_read)
        (rest + i, &(struct strip){from->data, from->offset + i, from->stride, from->dtype}, count - i, 0);
    for (const vec rounder = vec_splat(0x1.8p23F); i < count;
         i += LANES) { /* which leaves an integer in the low bits */
        vec zeros = vec_select((vec_mask)vec_lane_numbers() < (int32_t)(count - i),
                               vec_load(KILN_F32, rest + i), vec_splat(0));
        vec_bits whole = (vec_bits)(zeros + rounder) - (vec_bits)rounder;
        unfit |= take_some_zeros(to + i, whole, dtype) |
                 (vec_bits)(vec_from_ints((vec_mask)(whole << 16) >> 16) != zeros);
    }
    return !vec_any((vec_mask)(unfit & ~(2U * MOST_ZERO - 1)));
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
INLINE void add_term(bool short_blocks, vec totals[2], vec_bits sums[2][DIGITS],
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
        vec_bits zero = load_blocks(short_blocks, &blocks->zeros[row + j][term->block], lane_blocks);
        sums[j][0] = vec_pin(sums[j][0] - zero * (vec_bits)term->total);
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
            add_term(short_blocks, totals + row, sums, blocks, row, lane_blocks, term);
            __asm__ volatile("" ::
                                 : "memory"); /* or the digits would be kept for the next pair, by spilling */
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
